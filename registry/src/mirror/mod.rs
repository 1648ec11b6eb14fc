//! Copying a repository, with no keys.
//!
//! Blobs go first, then indexes, the log and the head, so that a reader of the copy sees the old
//! state or the new one wherever the copying stops. Only the documents' lists of blobs are
//! followed, so what a newer kpm adds is copied too.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_format::blob::Blob;
use kpm_format::{Digest, Namespace, limits};
use kpm_signing::Envelope;
use tokio::sync::Semaphore;

use crate::scope::{Scope, ScopeChange};
use crate::storage::{Source, Storage};
use crate::{Client, Key, RegistryError, gc};

mod log;
mod plan;
mod prune;
mod tombstones;
mod unrecorded;

use plan::Plan;

use crate::scope::Record;

const PARALLEL_COPIES: usize = 16;
/// Bounds the bytes held in memory at once. One larger blob is copied alone.
const BYTES_IN_FLIGHT: u32 = 64 << 20;

/// What one run did.
#[derive(Debug)]
pub struct Mirrored {
    pub id: Digest,
    pub sequence: u64,
    pub releases: usize,
    pub copied_files: u64,
    pub copied_bytes: u64,
    /// Files of purged releases.
    pub deleted_files: usize,
    /// Files outside the scope.
    pub pruned_files: usize,
    /// Those of both kinds that an OCI registry refused to delete.
    pub undeleted_files: usize,
    /// The blobs of revoked releases that the source lacks, or holds damaged.
    pub unavailable_files: usize,
    pub scope: Scope,
    /// Whether there was a copy with no record of its scope.
    pub was_unrecorded: bool,
    /// The namespaces whose index in the copy names packages that are left out.
    pub exposed: Vec<Namespace>,
    /// The namespaces that were requested in full, but that the source shows only in part.
    pub incomplete: Vec<Namespace>,
}

pub struct Mirror {
    from: Client,
    to: Client,
    storage: Arc<dyn Storage>,
    copied_files: AtomicU64,
    copied_bytes: AtomicU64,
}

/// Called with the bytes of blobs copied so far, and the total to copy.
pub type Progress<'a> = dyn Fn(u64, u64) + 'a;

impl Mirror {
    pub fn new(from: Arc<dyn Source>, to: Arc<dyn Storage>) -> Self {
        Self {
            from: Client::new(from),
            to: Client::new(to.clone()),
            storage: to,
            copied_files: AtomicU64::default(),
            copied_bytes: AtomicU64::default(),
        }
    }

    /// Brings the copy up to date. Without an `id`, a first run trusts what the source shows.
    pub async fn sync(
        self,
        id: Option<Digest>,
        change: &ScopeChange,
        progress: &Progress<'_>,
    ) -> Result<Mirrored, RegistryError> {
        let head = self.from.head(id).await?;
        let held = match self.to.head(None).await {
            Err(RegistryError::NoRegistry(_)) => None,
            held => Some(held?),
        };
        let entries = self.entries_to_copy(&head, held.as_ref()).await?;
        let record = Record::read(&*self.storage).await?;
        let mut present = self.present().await?;
        let unrecorded = held.as_ref().filter(|_| record.is_none());
        if let Some(held) = unrecorded {
            self.refuse_silent_widening(held, change, &present).await?;
        }
        let scope = change.applied_to(record.clone().map(|it| it.scope).unwrap_or_default());
        let plan = Plan::make(&self.from, &head, &scope).await?;

        let may_prune =
            change.prune || record.as_ref().is_some_and(|it| it.pruning && it.scope == scope);
        let is_new_scope = may_prune || record.as_ref().is_none_or(|it| it.scope != scope);
        let is_outside = |key: &&Key| is_new_scope && plan.excludes(&scope, key);
        let mut outside: BTreeSet<_> = present.iter().filter(is_outside).cloned().collect();
        if let Some(example) = outside.first().filter(|_| !may_prune) {
            let (location, example) = (self.to.location(), example.clone());
            return Err(RegistryError::OutsideScope { location, count: outside.len(), example });
        }
        outside.extend(present.iter().filter(|it| plan.hides(&scope, it, is_new_scope)).cloned());
        // The record is written first, so that a run after a crash has the same scope.
        let pruning = is_new_scope && !outside.is_empty();
        let next = Record { scope, sequence: head.head().sequence, pruning };
        if record.as_ref() != Some(&next) {
            next.write(&*self.storage).await?;
        }

        // Envelopes come before their blobs, so that a purge can find those of a crashed run.
        let envelopes = plan.releases.iter().map(|(key, envelope)| self.put_release(key, envelope));
        stream::iter(envelopes).buffer_unordered(PARALLEL_COPIES).try_collect::<()>().await?;
        let unavailable_files = self.put_blobs(&plan, &present, progress).await?;
        let planned = plan.releases.keys().chain(plan.blobs.keys()).chain(plan.indexes.keys());
        let planned = Vec::from_iter(planned.chain(plan.views.keys()).cloned());
        self.storage.settle(&Vec::from_iter(planned.iter().chain(&present).cloned())).await?;
        self.put_log(&head, entries, &present).await?;
        // `registry gc` may have removed an old file that this head reuses. It now sees the head.
        if held.as_ref().is_some_and(|held| held.envelope() != head.envelope()) {
            gc::wait_for(&*self.storage, &planned).await?;
            let left = self.present().await?;
            if planned.iter().any(|key| !left.contains(key) && present.contains(key)) {
                for (key, envelope) in &plan.releases {
                    self.put_release(key, envelope).await?;
                }
                self.put_blobs(&plan, &left, &|_, _| ()).await?;
            }
        }

        present.extend(plan.releases.keys().cloned());
        let deleted_files = self.apply_tombstones(head.roots(), &plan, &present).await?;
        self.prune(&outside).await?;
        if pruning {
            Record { pruning: false, ..next.clone() }.write(&*self.storage).await?;
        }
        Ok(Mirrored {
            undeleted_files: self.storage.finish().await?,
            id: head.roots().id(),
            sequence: head.head().sequence,
            releases: plan.releases.len(),
            copied_files: self.copied_files.into_inner(),
            copied_bytes: self.copied_bytes.into_inner(),
            deleted_files,
            pruned_files: outside.len(),
            unavailable_files,
            scope: next.scope,
            was_unrecorded: unrecorded.is_some(),
            exposed: plan.exposed,
            incomplete: plan.incomplete,
        })
    }

    async fn present(&self) -> Result<BTreeSet<Key>, RegistryError> {
        Ok(self.storage.list("").await?.iter().filter_map(|file| Key::parse(&file.path)).collect())
    }

    /// Copies the blobs, then the indexes. Returns how many optional blobs were unavailable.
    async fn put_blobs(
        &self,
        plan: &Plan,
        present: &BTreeSet<Key>,
        progress: &Progress<'_>,
    ) -> Result<usize, RegistryError> {
        let lacking = |(key, _): &(&Key, &Blob)| !present.contains(key);
        let blobs = plan.blobs.iter().filter(lacking).collect();
        let unavailable = self.copy(blobs, &plan.optional, progress).await?;
        self.copy(plan.indexes.iter().filter(lacking).collect(), &plan.optional, &|_, _| ())
            .await?;
        for (key, view) in &plan.views {
            let stored = self.storage.read(key, limits::METADATA_BYTES.max).await?;
            if stored.as_deref() != Some(view) {
                self.put(key, view.clone().into()).await?;
            }
        }
        Ok(unavailable)
    }

    async fn copy(
        &self,
        blobs: Vec<(&Key, &Blob)>,
        optional: &BTreeSet<Key>,
        progress: &Progress<'_>,
    ) -> Result<usize, RegistryError> {
        let total = blobs.iter().fold(0, |total: u64, (_, blob)| total.saturating_add(blob.size));
        let (memory, done) = (&Semaphore::new(BYTES_IN_FLIGHT as usize), &AtomicU64::new(0));
        let fetches = stream::iter(blobs).map(|(key, blob)| async move {
            let held = memory.acquire_many(blob.size.min(BYTES_IN_FLIGHT.into()) as u32).await;
            match self.from.fetch(key, blob).await {
                Err(error) if optional.contains(key) && error.is_about_a_file() => Ok(None),
                stored => Ok(Some((key, stored?, held))),
            }
        });
        // A failure drops the other downloads. Writes go on, or they would leave staged files.
        let failure = OnceLock::<RegistryError>::new();
        let note = |error| drop(failure.set(error));
        let fetched = fetches.buffer_unordered(PARALLEL_COPIES).scan((), |(), fetched| {
            ready(Result::map_err(fetched, note).ok().filter(|_| failure.get().is_none()))
        });
        let unavailable = &AtomicUsize::new(0);
        let write = |fetched: Option<(_, Bytes, _)>| async move {
            let Some((key, stored, held)) = fetched else {
                unavailable.fetch_add(1, Ordering::Relaxed);
                return;
            };
            let size = stored.len() as u64;
            match self.put(key, stored).await {
                Ok(()) => progress(done.fetch_add(size, Ordering::Relaxed) + size, total),
                Err(error) => note(error),
            }
            drop(held);
        };
        fetched.for_each_concurrent(PARALLEL_COPIES, write).await;
        failure.into_inner().map_or(Ok(unavailable.load(Ordering::Relaxed)), Err)
    }

    /// Signing again changes no index, so every envelope is compared. The signatures that the
    /// copy holds are kept: until its head is replaced, its readers can verify only those.
    async fn put_release(&self, key: &Key, offered: &Envelope) -> Result<(), RegistryError> {
        let stored = self.stored_envelope(key).await?;
        let merged = stored.iter().cloned().fold(offered.clone(), Envelope::with_signatures_of);
        if stored.as_ref() == Some(&merged) {
            return Ok(());
        }
        self.put(key, merged.to_json().into()).await
    }

    /// A damaged envelope counts as missing, so it is copied again.
    async fn stored_envelope(&self, key: &Key) -> Result<Option<Envelope>, RegistryError> {
        match self.to.envelope(key).await {
            Err(RegistryError::Damaged { .. } | RegistryError::TooLong { .. }) => Ok(None),
            stored => stored,
        }
    }

    async fn put(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError> {
        self.copied_files.fetch_add(1, Ordering::Relaxed);
        self.copied_bytes.fetch_add(contents.len() as u64, Ordering::Relaxed);
        self.storage.replace(key, contents).await
    }
}
