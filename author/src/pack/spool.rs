//! Holds finished blobs on disk, because the release comes first in an archive but is made last.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use fs_err::File;
use kpm_format::Digest;
use kpm_format::blob::Blob;
use kpm_store::atomic::{cannot_write, create_folders, folder_of};

pub(crate) struct Spool(Mutex<Contents>, PathBuf);

struct Contents {
    file: File,
    offsets: HashMap<Digest, u64>,
}

impl Spool {
    /// Beside the output, since the system's temporary folder is often held in memory.
    pub(crate) fn beside(output: &Path) -> io::Result<Self> {
        create_folders(folder_of(output))?;
        let file = tempfile::tempfile_in(folder_of(output))
            .map_err(|error| cannot_write(output, &error))?;
        Ok(Self::new(File::from_parts(file, output)))
    }

    pub(crate) fn new(file: File) -> Self {
        let folder = folder_of(file.path()).to_owned();
        Self(Mutex::new(Contents { file, offsets: HashMap::new() }), folder)
    }

    /// Where other large scratch files go.
    pub(crate) fn folder(&self) -> &Path {
        &self.1
    }

    /// Where in the file a blob's stored bytes begin.
    pub(crate) fn offset_of(&self, blob: &Blob) -> Option<u64> {
        self.lock().offsets.get(&blob.digest).copied()
    }

    pub(crate) fn keep(&self, (blob, stored): (Blob, Vec<u8>)) -> io::Result<Blob> {
        let mut contents = self.lock();
        let offset = contents.file.seek(SeekFrom::End(0))?;
        contents.file.write_all(&stored)?;
        contents.offsets.insert(blob.digest, offset);
        Ok(blob)
    }

    pub(crate) fn read(&self, blob: &Blob) -> io::Result<Vec<u8>> {
        let mut contents = self.lock();
        let offset = *contents.offsets.get(&blob.digest).ok_or(io::ErrorKind::NotFound)?;
        let mut stored = vec![0; blob.size as usize];
        contents.file.seek(SeekFrom::Start(offset))?;
        contents.file.read_exact(&mut stored)?;
        Ok(stored)
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
