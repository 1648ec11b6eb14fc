//! How garbage collection and a writer that needs the same file coordinate without a lock.
//!
//! A collection writes a notice of what it will delete, and then surveys the repository again. A
//! writer writes its envelope and indexes, and then reads the notices. So either the survey sees
//! the writer's new files and keeps them, or the writer sees the notice, waits for it to go, and
//! writes again whatever is then missing.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kpm_format::Digest;
use kpm_format::document::Document;
use serde::{Deserialize, Serialize};

use super::PARALLEL_REQUESTS;
use crate::storage::{FileInfo, NOTICES, Storage};
use crate::{Key, RegistryError};

const RENEWAL: Duration = Duration::from_mins(1);
/// A collection stops deleting this long after it last renewed its notice.
const LEASE: SignedDuration = SignedDuration::from_mins(3);
/// Writers ignore an older notice. The margin over the lease covers slow requests and clock skew.
const EXPIRY: SignedDuration = SignedDuration::from_mins(10);
/// Shorter than the timeout of a client of `kpm serve`.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Condemned {
    /// Hashes of paths, since a static web server may expose the notice.
    files: BTreeSet<String>,
}

impl Document for Condemned {
    const NAME: &'static str = "notice of a collection";
}

/// A hash collision only makes a writer wait.
fn hash(path: &str) -> String {
    Digest::of(path.as_bytes()).hex()[..16].to_owned()
}

pub(super) fn is_notice(path: &str) -> bool {
    path.strip_prefix(NOTICES).is_some_and(|rest| rest.starts_with('/'))
}

pub(super) struct Notice<'a> {
    storage: &'a dyn Storage,
    path: String,
    contents: Bytes,
    renewed: Cell<Timestamp>,
}

impl<'a> Notice<'a> {
    pub(super) async fn post(
        storage: &'a dyn Storage,
        files: &[FileInfo],
    ) -> Result<Self, RegistryError> {
        let name = getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()))?;
        let condemned = Condemned { files: files.iter().map(|file| hash(&file.path)).collect() };
        let (path, contents) = (format!("{NOTICES}/{name:016x}"), condemned.to_json().into());
        let notice = Self { storage, path, contents, renewed: Timestamp::now().into() };
        notice.renew().await.map(|()| notice)
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }

    async fn renew(&self) -> Result<(), RegistryError> {
        let started = Timestamp::now();
        self.storage.replace_path(&self.path, self.contents.clone()).await?;
        self.check_lease().map(|()| self.renewed.set(started))
    }

    /// Ends only if a renewal fails.
    pub(super) async fn keep_renewed(&self) -> RegistryError {
        loop {
            tokio::time::sleep(RENEWAL).await;
            if let Err(error) = self.renew().await {
                return error;
            }
        }
    }

    /// Uses the wall clock, which keeps running while the machine sleeps.
    pub(super) fn check_lease(&self) -> Result<(), RegistryError> {
        match Timestamp::now().duration_since(self.renewed.get()) <= LEASE {
            true => Ok(()),
            false => Err(RegistryError::GcStalled),
        }
    }
}

/// Waits until no collection is about to delete any of these files.
pub(crate) async fn wait_for(storage: &dyn Storage, keys: &[Key]) -> Result<(), RegistryError> {
    let (mut waited, mut pause) = (Duration::ZERO, Duration::from_millis(2));
    while is_any_condemned(storage, keys).await? {
        if waited >= MAX_WAIT {
            return Err(RegistryError::GcRunning);
        }
        tokio::time::sleep(pause).await;
        (waited, pause) = (waited + pause, Duration::from_secs(1).min(2 * pause));
    }
    Ok(())
}

async fn is_any_condemned(storage: &dyn Storage, keys: &[Key]) -> Result<bool, RegistryError> {
    for file in storage.list(NOTICES).await? {
        // A collection deletes nothing until its notice is in place.
        if Timestamp::now().duration_since(file.modified) <= EXPIRY
            && !kpm_store::atomic::is_staged(file.path.as_ref())
            && let Some(stored) = storage.read_path(&file.path).await?
        {
            let Ok(Condemned { files }) = Condemned::from_json(&stored) else { return Ok(true) };
            if keys.iter().any(|key| files.contains(&hash(&key.to_string()))) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether all of these files exist and are safe from collection. The caller has just written each
/// of them, or an envelope that lists it.
pub(crate) async fn confirm(storage: &dyn Storage, keys: &[Key]) -> Result<bool, RegistryError> {
    wait_for(storage, keys).await?;
    let lookups: Vec<_> = keys.iter().map(|key| storage.size(key)).collect();
    let sizes: Vec<_> = stream::iter(lookups).buffered(PARALLEL_REQUESTS).try_collect().await?;
    Ok(sizes.iter().all(Option::is_some))
}
