//! Writing one slim file.

use std::fs::Metadata;
use std::io::{self, Seek, Write};
use std::path::Path;

use kpm_binary::library::{Span, slim};
use kpm_format::{Digest, Hasher, Result};
use kpm_resolver::Slimming;
use kpm_store::atomic::{Staged, cannot_write};

use crate::inputs::Contents;

const CHUNK_BYTES: usize = 64 << 10;
static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];

pub(super) struct SlimFile<'a> {
    contents: &'a Contents,
    spans: Vec<Span<'a>>,
}

impl<'a> SlimFile<'a> {
    /// With no `way`, it is the file as it is.
    pub(super) fn new(contents: &'a Contents, way: Option<&Slimming<'_>>) -> Result<Self> {
        let spans = match way {
            Some(way) => {
                slim(contents, &|codes| way.keeps(codes), &|bytes| contents.done_with(bytes))?
            }
            None => vec![Span::Bytes(contents[..].into())],
        };
        Ok(Self { contents, spans })
    }

    fn len(&self) -> u64 {
        let length = |span: &Span<'_>| match span {
            Span::Bytes(bytes) => bytes.len() as u64,
            Span::Zeros(length) => *length as u64,
        };
        self.spans.iter().map(length).sum()
    }

    pub(super) fn removed_bytes(&self) -> u64 {
        let zeros =
            |span: &Span<'_>| if let Span::Zeros(length) = span { *length as u64 } else { 0 };
        self.spans.iter().map(zeros).sum::<u64>() + (self.contents.len() as u64 - self.len())
    }

    /// Passes on its bytes in order, and returns their digest.
    pub(super) fn read(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Digest> {
        let mut hasher = Hasher::default();
        let mut pass = |chunk: &[u8]| {
            hasher.update(chunk);
            take(chunk).map(|()| self.contents.done_with(chunk.len()))
        };
        for span in &self.spans {
            match *span {
                Span::Bytes(ref bytes) => bytes.chunks(CHUNK_BYTES).try_for_each(&mut pass)?,
                Span::Zeros(length) => (0..length)
                    .step_by(CHUNK_BYTES)
                    .try_for_each(|start| pass(&ZEROS[..CHUNK_BYTES.min(length - start)]))?,
            }
        }
        Ok(hasher.finish())
    }

    /// Writes it sparse, with the original's mode. It replaces `path` by renaming: uv links
    /// installed files to its cache, and writing into one would change every other environment.
    pub(super) fn save(&self, path: &Path, original: &Metadata) -> Result<Digest> {
        let staged = Staged::new(path)?;
        let mut file = staged.file();
        let mut write = || {
            let digest = self.read(|chunk| match *chunk == ZEROS[..chunk.len()] {
                true => file.seek_relative(chunk.len() as i64),
                false => file.write_all(chunk),
            })?;
            file.set_len(self.len())?;
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may, and only root needs to.
                let _ = fchown(file, Some(original.uid()), Some(original.gid()));
            }
            file.set_permissions(original.permissions()).map(|()| digest)
        };
        let digest = write().map_err(|error| cannot_write(path, &error))?;
        staged.replace()?;
        Ok(digest)
    }
}
