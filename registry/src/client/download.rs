//! Fetching a blob straight into a file, so that memory does not grow with its size.

use std::io::{self, Seek, Write};

use kpm_format::blob::{Blob, BlobError};
use kpm_format::{Hasher, PackageName};
use kpm_signing::TrustError;
use kpm_store::atomic::Staged;

use super::Client;
use crate::storage::Sink;
use crate::{Key, RegistryError};

/// Each piece is hashed and written while it is still in the CPU's cache.
struct Download<'a, F> {
    file: &'a mut Staged,
    hasher: Hasher,
    length: u64,
    furthest: u64,
    on_progress: F,
}

impl<F: FnMut(u64) + Send> Sink for Download<'_, F> {
    fn length(&self) -> u64 {
        self.length
    }

    fn append(&mut self, piece: &[u8]) -> io::Result<()> {
        self.file.write_all(piece)?;
        self.hasher.update(piece);
        self.length += piece.len() as u64;
        (self.on_progress)(self.length.saturating_sub(self.furthest));
        self.furthest = self.furthest.max(self.length);
        Ok(())
    }

    fn start_over(&mut self) -> io::Result<()> {
        if self.length > 0 {
            self.file.file().set_len(0)?;
            self.file.file().rewind()?;
            (self.hasher, self.length) = (Hasher::default(), 0);
        }
        Ok(())
    }
}

impl Client {
    /// Fills `file` with the verified stored bytes of one of a package's blobs. `on_progress` is
    /// told how many more bytes have come.
    pub async fn download(
        &self,
        name: &PackageName,
        blob: &Blob,
        file: &mut Staged,
        on_progress: impl FnMut(u64) + Send,
    ) -> Result<(), RegistryError> {
        blob.check_limits().map_err(TrustError::from)?;
        let key = Key::of_package_blob(name, blob);
        let hasher = Hasher::default();
        let mut download = Download { file, hasher, length: 0, furthest: 0, on_progress };
        if !self.source.copy(&key, blob.size, &mut download).await? {
            return Err(RegistryError::Missing { location: self.location(), key });
        }
        match download.hasher.finish() {
            actual if actual == blob.digest && download.length == blob.size => Ok(()),
            actual => {
                Err(self.blame(&key)(BlobError::WrongDigest { expected: blob.digest, actual }))
            }
        }
    }
}
