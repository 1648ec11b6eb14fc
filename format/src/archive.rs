//! The `.kpkg` archive: the signed release, the publisher's keysets, then the blobs.

use std::collections::HashMap;
use std::io::{self, Read, Seek, Write};

use crate::blob::Blob;
use crate::limits::{self, LimitError};
use crate::release::Release;
use crate::tarball::{self, Member, TarError};
use crate::{Diagnostic, Digest, ErrorKind, text};

pub const EXTENSION: &str = "kpkg";

const RELEASE: &str = "release.json";
const KEYSETS: &str = "keysets.json";
const BLOBS: &str = "blobs/sha256/";

/// Whether a file that begins with these bytes is an archive.
pub fn is_archive(start: &[u8]) -> bool {
    start.strip_prefix(RELEASE.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]))
}

pub struct ArchiveWriter<W: Write>(tarball::Writer<W>);

impl<W: Write> ArchiveWriter<W> {
    pub fn new(output: W, release: &[u8], keysets: &[u8]) -> io::Result<Self> {
        let mut writer = tarball::Writer::new(output);
        writer.append(RELEASE, release)?;
        writer.append(KEYSETS, keysets)?;
        Ok(Self(writer))
    }

    pub fn add_blob(&mut self, digest: Digest, stored: &[u8]) -> io::Result<()> {
        self.0.append(&format!("{BLOBS}{}", digest.hex()), stored)
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.finish()
    }
}

/// An archive with a valid layout. No signature or digest has been checked.
pub struct Archive<R> {
    input: R,
    pub release: Vec<u8>,
    pub keysets: Vec<u8>,
    blobs: HashMap<Digest, Member>,
    /// An unexpected member. It is refused only after the release is read, which may be newer.
    stray: Option<String>,
}

impl<R: Read + Seek> Archive<R> {
    pub fn open(mut input: R) -> Result<Self, ArchiveError> {
        let mut members = tarball::members(&mut input)?.into_iter();
        let mut document = |name: &str| {
            let member = members.next().filter(|member| member.name == name);
            let member = member.ok_or_else(|| ArchiveError::Missing(name.into()))?;
            limits::DOCUMENT_BYTES.check(member.size)?;
            Ok::<_, ArchiveError>(member.read(&mut input).map_err(TarError::Io)?)
        };
        let (release, keysets) = (document(RELEASE)?, document(KEYSETS)?);
        let (mut blobs, mut stray) = (HashMap::new(), None);
        for member in members {
            let name = text::excerpt(&member.name);
            let digest = name
                .strip_prefix(BLOBS)
                .and_then(|hex| Digest::from_hex(hex).filter(|d| d.hex() == hex));
            match digest {
                Some(digest) => drop(blobs.insert(digest, member)),
                None => stray = stray.or(Some(name)),
            }
        }
        Ok(Self { input, release, keysets, blobs, stray })
    }

    /// Checks that it holds exactly the blobs that its release lists.
    pub fn expect_blobs_of(&self, release: &Release) -> Result<(), ArchiveError> {
        if let Some(name) = &self.stray {
            return Err(ArchiveError::Unexpected(name.clone()));
        }
        let mut unlisted = self.blobs.clone();
        for blob in &release.blobs {
            self.member(blob)?;
            unlisted.remove(&blob.digest);
        }
        match unlisted.into_values().map(|member| member.name).min() {
            Some(name) => Err(ArchiveError::Unexpected(name)),
            None => Ok(()),
        }
    }

    /// A blob's stored bytes.
    pub fn read(&mut self, blob: &Blob) -> Result<Vec<u8>, ArchiveError> {
        Ok(self.member(blob)?.clone().read(&mut self.input).map_err(TarError::Io)?)
    }

    /// Where a blob's stored bytes begin.
    pub fn offset_of(&self, blob: &Blob) -> Result<u64, ArchiveError> {
        Ok(self.member(blob)?.offset)
    }

    fn member(&self, blob: &Blob) -> Result<&Member, ArchiveError> {
        let member = self.blobs.get(&blob.digest).filter(|member| member.size == blob.size);
        member.ok_or_else(|| ArchiveError::Missing(format!("{BLOBS}{}", blob.digest.hex())))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("`{0}` is missing, out of place or of the wrong size")]
    Missing(String),
    #[error("it holds `{0}`, which its release does not list")]
    Unexpected(String),
    #[error(transparent)]
    Tar(#[from] TarError),
    #[error(transparent)]
    Limit(#[from] LimitError),
}

impl Diagnostic for ArchiveError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Tar(error) => error.kind(),
            Self::Limit(_) => ErrorKind::Failure,
            _ => ErrorKind::Integrity,
        }
    }

    fn hint(&self) -> Option<String> {
        (self.kind() == ErrorKind::Integrity)
            .then(|| "get a fresh copy of the file that `kpm pack` wrote".into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn archive_with(names: &[&str]) -> Vec<u8> {
        let mut writer = ArchiveWriter::new(Vec::new(), b"release", b"keysets").unwrap();
        names.iter().for_each(|name| writer.0.append(name, b"blob").unwrap());
        writer.finish().unwrap()
    }

    #[test]
    fn only_blobs_may_follow_the_documents_and_each_only_once() {
        let blob = format!("{BLOBS}{}", Digest::of(b"blob").hex());
        let objection = |names: &[&str]| {
            Archive::open(Cursor::new(archive_with(names)))
                .map_or_else(|error| Some(error.to_string()), |archive| archive.stray)
        };
        assert_eq!(objection(&[&blob]), None);
        let shouted = format!("{BLOBS}{}", Digest::of(b"blob").hex().to_uppercase());
        for names in [&["notes.txt"][..], &[RELEASE], &[&blob, &blob], &[&shouted]] {
            assert!(objection(names).is_some_and(|it| it.contains(names[0])), "{names:?}");
        }
    }

    #[test]
    fn every_truncation_and_every_change_outside_the_contents_is_noticed() {
        let whole = archive_with(&[]);
        for index in 0..whole.len() {
            assert!(Archive::open(Cursor::new(&whole[..index])).is_err(), "cut at {index}");
            let mut damaged = whole.clone();
            damaged[index] ^= 1;
            if let Ok(archive) = Archive::open(Cursor::new(damaged)) {
                assert!(
                    archive.release != b"release" || archive.keysets != b"keysets",
                    "byte {index}"
                );
            }
        }
    }
}
