//! Blobs that were made from a patch. Compressed here, they differ from the publisher's bytes, so
//! they are named by the digest of their plain bytes.

use std::io;
use std::path::PathBuf;

use kpm_format::blob::{Blob, Class};
use kpm_format::{Digest, Result, limits};
use rayon::prelude::*;

use super::{StoreWriter, blob_stamp, named_by_digest};
use crate::atomic::Staged;

/// The fastest that still compresses well.
const COPY_LEVEL: i32 = 1;
/// A higher one would take longer than most downloads.
const MAX_LEVEL: i32 = 12;

impl StoreWriter {
    /// Applies a blob's patch. Returns false if the store lacks a base.
    pub fn put_patched(&self, blob: &Blob, stored_patch: &[u8]) -> Result<bool> {
        let (Some(patch), Some(path)) = (&blob.patch, self.store.copy_path(blob)) else {
            return Ok(false);
        };
        let (mut bases, mut memory) = (Vec::with_capacity(patch.base_bytes() as usize), Vec::new());
        for base in &patch.bases {
            let Some(plain) = self.store.blob_into(base, memory)? else { return Ok(false) };
            bases.extend_from_slice(&plain);
            memory = plain;
        }
        let plain = blob.patched(&patch.blob.open(stored_patch)?, &bases, memory)?;
        drop(bases);
        let level = patch.level.filter(|level| (1..=MAX_LEVEL).contains(level));
        let (made, stored) = Blob::seal(blob.class.clone(), &plain, level.unwrap_or(COPY_LEVEL))?;
        // With the same zstd it is the very blob, which bundles and older loaders need.
        match made.digest == blob.digest {
            true => self.put_blob(blob, &stored)?,
            false => Staged::new(&path)?.with_contents(&stored)?.replace_among_many()?,
        }
        Ok(true)
    }

    pub fn is_copy_settled(&self, blob: &Blob) -> bool {
        let modified =
            self.store.copy_path(blob).and_then(|it| it.metadata().ok()?.modified().ok());
        modified == Some(blob_stamp())
    }

    /// Hashes it.
    pub fn has_copy(&self, blob: &Blob) -> bool {
        let stored = self.store.copy_path(blob).and_then(|path| std::fs::read(path).ok());
        stored.is_some_and(|stored| blob.open_copy(&stored, Vec::new()).is_ok())
    }

    /// Each copy, with whether it matches its name.
    pub(super) fn verify_copies(&self) -> Result<Vec<(PathBuf, bool)>> {
        let check = |(content, path): (Digest, PathBuf)| -> io::Result<_> {
            let Some(stored) = self.store.read(&path, 2 * limits::PATCH_BYTES.max)? else {
                return Ok((path, true));
            };
            let blob =
                Blob { content: Some(content), ..Blob::of_stored(Class::File, content, &stored) };
            Ok((path, blob.open_copy(&stored, Vec::new()).is_ok()))
        };
        let copies = named_by_digest(&self.store.copies_folder())?;
        Ok(copies.into_par_iter().map(check).collect::<io::Result<_>>()?)
    }
}
