//! A repository in memory, whose operations can be made to fail.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use crate::storage::{FileInfo, Source, Storage};
use crate::{Key, RegistryError};

#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    /// The first operation to fail, counted from 0.
    pub(super) at: usize,
    /// Whether every later one fails too, which is also what a killed writer leaves behind.
    pub(super) persists: bool,
    /// Whether the first one takes effect and only its response is lost, as after a timeout.
    pub(super) takes_effect: bool,
}

/// What a repository has beside the contents of its keys.
#[derive(Clone, Default)]
pub(super) struct Extras {
    pub(super) files: BTreeMap<String, Bytes>,
    /// The paths that were last written long ago.
    pub(super) old: BTreeSet<String>,
}

/// One party's connection to a set of files.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) files: Arc<Mutex<BTreeMap<Key, Bytes>>>,
    pub(super) extras: Arc<Mutex<Extras>>,
    pub(super) fault: Option<Fault>,
    /// As behind a static web server, where a reader sees `head` and does not follow the log.
    pub(super) is_static: bool,
    pub(super) operations: AtomicUsize,
    pub(super) path_reads: AtomicUsize,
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
        self.replace_path(&key.to_string(), contents).await
    }

    async fn replace_from_file(&self, key: &Key, file: &Path) -> Result<(), RegistryError> {
        self.replace(key, fs_err::read(file)?.into()).await
    }

    async fn delete(&self, key: &Key) -> Result<(), RegistryError> {
        self.delete_path(&key.to_string()).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>, RegistryError> {
        self.operate(|files| {
            let extras = self.extras.lock().unwrap();
            let keyed = files.iter().map(|(key, bytes)| (key.to_string(), bytes.clone()));
            let describe = |(path, bytes): (String, Bytes)| {
                let is_old = extras.old.contains(&path);
                let modified = if is_old { Timestamp::UNIX_EPOCH } else { Timestamp::now() };
                FileInfo { path, size: bytes.len() as u64, modified }
            };
            let all = keyed.chain(extras.files.clone());
            all.filter(|(path, _)| Path::new(path).starts_with(folder)).map(describe).collect()
        })
        .await
    }

    async fn read_path(&self, path: &str) -> Result<Option<Bytes>, RegistryError> {
        self.path_reads.fetch_add(1, Ordering::Relaxed);
        self.operate(|_| self.extras.lock().unwrap().files.get(path).cloned()).await
    }

    async fn replace_path(&self, path: &str, contents: Bytes) -> Result<(), RegistryError> {
        self.operate(|files| {
            let mut extras = self.extras.lock().unwrap();
            extras.old.remove(path);
            match Key::parse(path) {
                Some(key) => files.insert(key, contents),
                None => extras.files.insert(path.into(), contents),
            };
        })
        .await
    }

    async fn delete_path(&self, path: &str) -> Result<(), RegistryError> {
        self.operate(|files| {
            match Key::parse(path) {
                Some(key) => files.remove(&key),
                None => self.extras.lock().unwrap().files.remove(path),
            };
        })
        .await
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}
