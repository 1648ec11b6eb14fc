use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Source, Storage};
use crate::durable::{self, Staged};
use crate::{Key, RegistryError};

/// A repository on a local or network disk.
#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub(crate) fn path(&self, key: &Key) -> PathBuf {
        self.root.join(key.to_string())
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[async_trait]
impl Source for Folder {
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError> {
        let path = self.path(key);
        let read = blocking(move || {
            let file = fs_err::File::open(path)?;
            let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
            file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
            Ok(bytes)
        });
        match read.await {
            Ok(bytes) if bytes.len() as u64 > limit => {
                Err(RegistryError::TooLong { location: self.to_string(), key: key.clone(), limit })
            }
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

#[async_trait]
impl Storage for Folder {
    async fn create(&self, key: &Key, contents: Bytes) -> Result<bool, RegistryError> {
        let path = self.path(key);
        Ok(blocking(move || Staged::new(&path)?.with_contents(&contents)?.create()).await?)
    }

    async fn replace(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError> {
        let path = self.path(key);
        Ok(blocking(move || durable::write(&path, &contents)).await?)
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}
