//! The places that hold a repository's files. Nothing read from one is trusted.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Key, RegistryError};

mod folder;
mod http;

pub use folder::Folder;
pub use http::Http;

/// Files that can be read. `Display` gives the location.
#[async_trait]
pub trait Source: fmt::Display + Send + Sync {
    /// The file's bytes, or `None` if there is no such file. More than `limit` bytes is an error.
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError>;

    /// Whether a reader must look past `head` into the log. A server has done that already.
    fn head_may_lag(&self) -> bool {
        true
    }
}

/// Files that can be written too. A write is whole and durable once it returns.
#[async_trait]
pub trait Storage: Source {
    /// Writes the file only if there is none, and says whether it did.
    async fn create(&self, key: &Key, contents: Bytes) -> Result<bool, RegistryError>;

    async fn replace(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError>;
}
