//! The places that hold a repository's files. Nothing read from one is trusted.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use jiff::Timestamp;
use kpm_format::Environment;

use crate::{Key, Location, RegistryError};

mod certificates;
mod folder;
mod http;
mod logins;
mod oci;
pub mod page_cache;
mod proxies;
mod retry;
mod s3;
mod transport;

pub use folder::Folder;
pub(crate) use http::Answer;
pub use http::Http;
pub use logins::{Login, Logins};
pub use oci::{Credentials, FindCredentials, Oci, manifest as oci_manifest};

/// A folder or a bucket. A URL can only be read, through [`Http`].
pub fn open(
    location: &Location,
    environment: &Environment,
) -> Result<Arc<dyn Storage>, RegistryError> {
    match location {
        Location::Folder(path) => Ok(Arc::new(Folder::new(path.clone()))),
        Location::S3 { bucket, prefix } => {
            Ok(Arc::new(s3::Bucket::new(bucket, prefix, environment)?))
        }
        Location::Http(_) => Err(RegistryError::NotStorage(location.to_string())),
        Location::Oci { .. } => Err(RegistryError::OnlyAMirror(location.to_string())),
    }
}

/// A file that is being read.
pub struct Object {
    /// The size of the whole file, whatever range was asked for.
    pub size: u64,
    pub stream: BoxStream<'static, io::Result<Bytes>>,
}

/// A file in a listing.
pub struct FileInfo {
    /// From the top of the repository, with `/` between its parts.
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) modified: Timestamp,
}

/// Where a file goes as it arrives.
pub trait Sink: Send {
    fn length(&self) -> u64;
    fn append(&mut self, piece: &[u8]) -> io::Result<()>;
    /// Discards what was received so far.
    fn start_over(&mut self) -> io::Result<()>;
}

impl Sink for Vec<u8> {
    fn length(&self) -> u64 {
        self.len() as u64
    }

    fn append(&mut self, piece: &[u8]) -> io::Result<()> {
        self.extend_from_slice(piece);
        Ok(())
    }

    fn start_over(&mut self) -> io::Result<()> {
        self.clear();
        Ok(())
    }
}

/// Files that can be read. `Display` gives the location.
#[async_trait]
pub trait Source: fmt::Display + Send + Sync {
    /// The file's bytes, or `None` if there is no such file. More than `limit` bytes is an error.
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError>;

    /// The file, or the part of `range` that lies within it. Folders and buckets stream it.
    async fn open(
        &self,
        key: &Key,
        range: Option<Range<u64>>,
    ) -> Result<Option<Object>, RegistryError> {
        let max_stored = 2 * kpm_format::limits::VARIANT_BYTES.max;
        Ok(self.read(key, max_stored).await?.map(|bytes| {
            let size = bytes.len() as u64;
            let Range { start, end } = within(range, size);
            let part = bytes.slice(start as usize..end as usize);
            Object { size, stream: stream::iter([Ok(part)]).boxed() }
        }))
    }

    /// Like [`Self::read`], into an empty `sink`. Returns whether there is such a file.
    async fn copy(
        &self,
        key: &Key,
        limit: u64,
        sink: &mut dyn Sink,
    ) -> Result<bool, RegistryError> {
        let Some(Object { size, mut stream }) = self.open(key, None).await? else {
            return Ok(false);
        };
        let location = self.to_string();
        if size > limit {
            return Err(RegistryError::TooLong { location, key: key.clone(), limit });
        }
        while let Some(piece) = stream.next().await {
            sink.append(&piece?)?;
        }
        Ok(true)
    }

    async fn size(&self, key: &Key) -> Result<Option<u64>, RegistryError> {
        Ok(self.open(key, None).await?.map(|object| object.size))
    }

    /// Whether a reader must look past `head` into the log. A server has done that already.
    fn head_may_lag(&self) -> bool {
        true
    }
}

/// Files that can be written too. A write is atomic, and durable once it returns.
#[async_trait]
pub trait Storage: Source {
    /// Writes the file only if there is none, and returns whether it did.
    async fn create(&self, key: &Key, contents: Bytes) -> Result<bool, RegistryError>;

    async fn replace(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError>;

    /// Like [`Self::replace`], with a copy of a local file that need not fit in memory.
    async fn replace_from_file(&self, key: &Key, file: &Path) -> Result<(), RegistryError>;

    /// Succeeds if there is no such file.
    async fn delete(&self, key: &Key) -> Result<(), RegistryError>;

    /// The files at any depth in a folder such as `packages/acme`. `""` is the top.
    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>, RegistryError>;

    /// Reads a file that has no [`Key`], which `kpm serve` therefore never serves.
    async fn read_path(&self, path: &str) -> Result<Option<Bytes>, RegistryError>;

    async fn replace_path(&self, path: &str, contents: Bytes) -> Result<(), RegistryError>;

    /// Succeeds if there is no such file. A power cut may bring it back.
    async fn delete_path(&self, path: &str) -> Result<(), RegistryError>;

    /// Where the file would be, if this machine can open it directly.
    fn local_path(&self, _: &Key) -> Option<PathBuf> {
        None
    }

    /// Ends a mirror's sync, which an OCI registry shows only then. Returns how many deleted files
    /// the service still keeps.
    async fn finish(&self) -> Result<usize, RegistryError> {
        Ok(0)
    }

    /// Checks that [`Self::create`] refuses to overwrite. The first write does so too.
    async fn probe(&self) -> Result<(), RegistryError> {
        Ok(())
    }
}

/// The folder in which garbage collection says what it is about to delete.
pub(crate) const NOTICES: &str = ".kpm-gc";

/// Whether the path lies in one of a repository's own folders.
pub(crate) fn is_in_layout(path: &str) -> bool {
    matches!(path.split('/').next(), Some("log" | "trust" | "packages" | NOTICES))
}

fn within(range: Option<Range<u64>>, size: u64) -> Range<u64> {
    let Range { start, end } = range.unwrap_or(0..size);
    start.min(end).min(size)..end.min(size)
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// What is left to read, in pieces of `piece_bytes`.
pub fn pieces(
    reader: impl io::Read + Send + 'static,
    piece_bytes: usize,
) -> BoxStream<'static, io::Result<Bytes>> {
    let next = move |mut reader| {
        blocking(move || {
            let mut piece = Vec::with_capacity(piece_bytes);
            io::Read::read_to_end(
                &mut io::Read::take(&mut reader, piece_bytes as u64),
                &mut piece,
            )?;
            Ok((!piece.is_empty()).then(|| (piece.into(), reader)))
        })
    };
    stream::try_unfold(reader, next).boxed()
}
