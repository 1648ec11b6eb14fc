//! Blobs: one zstd frame each, named by the digest of the stored bytes.

use std::io;

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{self, CParameter};

use crate::document::{Document, DocumentError, is_default};
use crate::limits::{self, Limit, LimitError};
use crate::{Diagnostic, Digest, ErrorKind};

mod patch;
mod x86;

pub use patch::Patch;

/// A position in a release's list of blobs.
pub type BlobIndex = usize;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const METADATA_LEVEL: i32 = 9;

/// What a blob holds, which decides where a repository keeps it and who may read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Tables, kernel details and the list of modules.
    Meta,
    Binary,
    Ir,
    File,
    /// A registry's chain of roots.
    Root,
    /// A publisher's chain of keysets.
    Publisher,
    /// A namespace's index.
    Namespace,
    /// A package's index.
    Package,
    /// From a newer kpm. It is copied like any other, and restricted like IR.
    #[serde(untagged)]
    Other(String),
}

impl Class {
    /// Whether reading it needs permission to read IR.
    pub fn is_restricted(&self) -> bool {
        matches!(self, Self::Ir | Self::Other(_))
    }

    fn limit(&self) -> Limit {
        match self {
            Self::Binary | Self::Ir | Self::File | Self::Other(_) => limits::VARIANT_BYTES,
            _ => limits::METADATA_BYTES,
        }
    }
}

/// A document's reference to a blob.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub class: Class,
    /// Which publisher, namespace or package it is about, in a head or an index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub digest: Digest,
    pub size: u64,
    /// Its size once decompressed.
    pub plain: u64,
    /// For a namespace's index in a head, its [`packages_digest`], which verifies views of it.
    ///
    /// [`packages_digest`]: crate::index::NamespaceIndex::packages_digest
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<Digest>,
    /// The digest of its plain bytes, if it has a patch, or had one in an earlier release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Box<Patch>>,
    /// Whether the filter for x86 code was applied before compressing. Only builds use it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub x86: bool,
}

impl Blob {
    /// Compresses `plain`, and returns its reference and its stored bytes.
    pub fn seal(class: Class, plain: &[u8], level: i32) -> Result<(Self, Vec<u8>), BlobError> {
        class.limit().check(plain.len() as u64)?;
        let stored = compress(&class, plain, level).map_err(BlobError::Compress)?;
        Ok((Self::new(class, Digest::of(&stored), stored.len() as u64, plain.len() as u64), stored))
    }

    /// Like [`Self::seal`], for bytes that may be x86 code.
    pub fn seal_host_code(
        class: Class,
        mut plain: Vec<u8>,
        level: i32,
    ) -> Result<(Self, Vec<u8>), BlobError> {
        let x86 = x86::apply(&mut plain);
        Self::seal(class, &plain, level).map(|(blob, stored)| (Self { x86, ..blob }, stored))
    }

    /// Builds a reference from stored bytes and their expected digest, when no document has one.
    pub fn of_stored(class: Class, digest: Digest, stored: &[u8]) -> Self {
        let plain = zstd_safe::get_frame_content_size(stored).ok().flatten();
        Self::new(class, digest, stored.len() as u64, plain.unwrap_or(0))
    }

    pub fn new(class: Class, digest: Digest, size: u64, plain: u64) -> Self {
        let (name, packages, content, patch, x86) = Default::default();
        Self { class, name, digest, size, plain, packages, content, patch, x86 }
    }

    pub fn seal_document(
        class: Class,
        document: &impl Document,
    ) -> Result<(Self, Vec<u8>), BlobError> {
        Self::seal(class, &document.to_json(), METADATA_LEVEL)
    }

    /// Refuses sizes past the limits, before anything is fetched.
    pub fn check_limits(&self) -> Result<(), LimitError> {
        self.class.limit().check(self.plain)?;
        // zstd adds a little to what it cannot compress.
        let max_stored = self.plain + self.plain / 128 + 1024;
        Limit::new("stored bytes for a blob of its plain size", max_stored).check(self.size)
    }

    pub fn verify(&self, stored: &[u8]) -> Result<(), BlobError> {
        let actual = Digest::of(stored);
        if actual != self.digest || stored.len() as u64 != self.size {
            return Err(BlobError::WrongDigest { expected: self.digest, actual });
        }
        Ok(())
    }

    /// Verifies the stored bytes, then decompresses them.
    pub fn open(&self, stored: &[u8]) -> Result<Vec<u8>, BlobError> {
        self.open_into(stored, Vec::new())
    }

    /// Like [`Self::open`], but reuses the allocation of `memory`.
    pub fn open_into(&self, stored: &[u8], memory: Vec<u8>) -> Result<Vec<u8>, BlobError> {
        self.check_limits()?;
        self.verify(stored)?;
        let mut plain = decode(stored, self.plain, memory).map_err(|why| self.invalid(why))?;
        if self.x86 {
            x86::undo(&mut plain);
        }
        Ok(plain)
    }

    fn invalid(&self, problem: impl Into<String>) -> BlobError {
        BlobError::Invalid { digest: self.digest, problem: problem.into() }
    }

    pub fn open_document<T: Document>(&self, stored: &[u8]) -> Result<T, BlobError> {
        Ok(T::from_json(&self.open(stored)?)?)
    }
}

fn decode(stored: &[u8], size: u64, mut plain: Vec<u8>) -> Result<Vec<u8>, String> {
    // zstd itself would concatenate several frames and ignore skippable ones.
    if !stored.starts_with(&ZSTD_MAGIC)
        || zstd_safe::find_frame_compressed_size(stored) != Ok(stored.len())
    {
        return Err("it is not exactly one zstd frame".into());
    }
    limits::ZSTD_WINDOW
        .check(window_size(stored).unwrap_or(0))
        .map_err(|limit| limit.to_string())?;
    plain.clear();
    plain.try_reserve_exact(size as usize).map_err(|error| error.to_string())?;
    zstd_safe::decompress(&mut plain, stored).map_err(zstd_safe::get_error_name)?;
    match plain.len() as u64 == size {
        true => Ok(plain),
        false => Err(format!("it holds {} bytes, not {size}", plain.len())),
    }
}

fn compress(class: &Class, plain: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    // Long-distance matching helps with similar variants, but not with an index's digests.
    if !matches!(class, Class::Namespace | Class::Package) {
        // In a frame of the usual size, the middle levels find those matches faster without it.
        let reaches_far = (9..16).contains(&level) && plain.len() <= 32 << 20;
        compressor.set_parameter(CParameter::EnableLongDistanceMatching(!reaches_far))?;
        compressor.set_parameter(CParameter::WindowLog(limits::ZSTD_WINDOW.max.ilog2()))?;
    }
    let mut stored = compressor.compress(plain)?;
    stored.shrink_to_fit();
    Ok(stored)
}

/// The window that a frame's header asks for (RFC 8878, 3.1.1.1).
fn window_size(frame: &[u8]) -> Option<u64> {
    let single_segment = frame.get(4)? & 0x20 != 0;
    if single_segment {
        return zstd_safe::get_frame_content_size(frame).ok()?;
    }
    let descriptor = u64::from(*frame.get(5)?);
    let base = 1 << (10 + (descriptor >> 3));
    Some(base + base / 8 * (descriptor & 7))
}

#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    #[error("the bytes do not match their signed digest\nexpected: {expected}\nfound:    {actual}")]
    WrongDigest { expected: Digest, actual: Digest },
    #[error("blob {digest} is invalid: {problem}")]
    Invalid { digest: Digest, problem: String },
    #[error("compression failed: {0}")]
    Compress(io::Error),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Document(#[from] DocumentError),
}

impl Diagnostic for BlobError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::WrongDigest { .. } | Self::Invalid { .. } => ErrorKind::Integrity,
            Self::Document(error) => error.kind(),
            _ => ErrorKind::Failure,
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::Document(error) => error.hint(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vouch_for(stored: &[u8], plain: u64) -> Blob {
        Blob::new(Class::Binary, Digest::of(stored), stored.len() as u64, plain)
    }

    #[test]
    fn every_changed_byte_is_noticed() {
        let (blob, stored) = Blob::seal(Class::Binary, &[7; 500], 3).unwrap();
        assert_eq!(blob.open(&stored).unwrap(), [7; 500]);
        for index in 0..stored.len() {
            let mut damaged = stored.clone();
            damaged[index] ^= 1;
            assert!(matches!(blob.open(&damaged), Err(BlobError::WrongDigest { .. })));
        }
    }

    #[test]
    fn a_signed_blob_must_still_be_one_frame_of_the_stated_size() {
        let (_, frame) = Blob::seal(Class::Binary, &[7; 500], 3).unwrap();
        let twice = frame.repeat(2);
        let skippable = [&[0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0], &frame[..]].concat();
        let huge_window = [&ZSTD_MAGIC[..], &[0, 18 << 3, 1, 0, 0]].concat();
        for (stored, plain) in
            [(&twice, 1000), (&skippable, 500), (&frame, 499), (&frame, 501), (&huge_window, 0)]
        {
            assert!(matches!(
                vouch_for(stored, plain).open(stored),
                Err(BlobError::Invalid { .. })
            ));
        }
        assert!(matches!(vouch_for(&frame, u64::MAX).open(&frame), Err(BlobError::Limit(_))));
    }
}
