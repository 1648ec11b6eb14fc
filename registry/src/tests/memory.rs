//! A repository in memory, whose operations can be made to fail.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;

use crate::storage::{Source, Storage};
use crate::{Key, RegistryError};

#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    /// The first operation to fail, counted from 0.
    pub(super) at: usize,
    /// Whether every later one fails too, which is also what a killed writer leaves behind.
    pub(super) persists: bool,
    /// Whether the first happens and only its answer is lost, as after a timeout.
    pub(super) takes_effect: bool,
}

/// One party's connection to a set of files.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) files: Arc<Mutex<BTreeMap<Key, Bytes>>>,
    pub(super) fault: Option<Fault>,
    /// As behind a static web server, where a reader sees `head` and does not follow the log.
    pub(super) is_static: bool,
    pub(super) operations: AtomicUsize,
}

impl Memory {
    async fn operate<T>(
        &self,
        operation: impl FnOnce(&mut BTreeMap<Key, Bytes>) -> T,
    ) -> Result<T, RegistryError> {
        // Lets racing writers interleave at every operation.
        tokio::task::yield_now().await;
        let number = self.operations.fetch_add(1, Ordering::Relaxed);
        let mut files = self.files.lock().unwrap();
        match self.fault {
            Some(fault) if number == fault.at || (fault.persists && number > fault.at) => {
                if fault.takes_effect && number == fault.at {
                    operation(&mut files);
                }
                Err(io::Error::other("injected fault").into())
            }
            _ => Ok(operation(&mut files)),
        }
    }
}

#[async_trait]
impl Source for Memory {
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError> {
        match self.operate(|files| files.get(key).cloned()).await? {
            Some(bytes) if bytes.len() as u64 > limit => {
                Err(RegistryError::TooLong { location: self.to_string(), key: key.clone(), limit })
            }
            found => Ok(found),
        }
    }

    fn head_may_lag(&self) -> bool {
        !self.is_static
    }
}

#[async_trait]
impl Storage for Memory {
    async fn create(&self, key: &Key, contents: Bytes) -> Result<bool, RegistryError> {
        self.operate(|files| {
            let absent = !files.contains_key(key);
            files.entry(key.clone()).or_insert(contents);
            absent
        })
        .await
    }

    async fn replace(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError> {
        self.operate(|files| drop(files.insert(key.clone(), contents))).await
    }

    async fn replace_from_file(&self, key: &Key, file: &Path) -> Result<(), RegistryError> {
        self.replace(key, fs_err::read(file)?.into()).await
    }

    async fn delete(&self, key: &Key) -> Result<(), RegistryError> {
        self.operate(|files| drop(files.remove(key))).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Key>, RegistryError> {
        let is_under = |key: &&Key| Path::new(&key.to_string()).starts_with(prefix);
        self.operate(|files| files.keys().filter(is_under).cloned().collect()).await
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}
