//! Bringing blobs into the store.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use indicatif::ProgressBar;
use kpm_format::blob::Blob;
use kpm_format::{Diagnostic, Error, ErrorKind, PackageName, Result, ResultExt};
use kpm_registry::RegistryError;
use rayon::ThreadPoolBuilder;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::download::Download;
use super::{Origin, Sources};

/// Enough to fetch one device's share of a large library in one round trip, and within the number
/// of streams that RFC 9113 asks HTTP/2 servers to allow.
const PARALLEL_DOWNLOADS: usize = 100;
/// Low, because each blob of an archive is read into memory whole.
const PARALLEL_COPIES: usize = 4;

/// What a fetch may use at once.
#[derive(Clone, Copy)]
struct Budget {
    /// Of patches, which wait in memory, and of whole blobs if their order matters.
    bytes_in_flight: u32,
    is_ordered: bool,
    /// Each holds up to 100 MB, and keeps that for its next patch.
    patching_threads: usize,
}

const ALONE: Budget = Budget { bytes_in_flight: 48 << 20, is_ordered: false, patching_threads: 2 };
const BESIDE_UNPACKING: Budget =
    Budget { bytes_in_flight: 16 << 20, is_ordered: true, patching_threads: 1 };

type Wanted<'a> = (&'a PackageName, &'a Blob);

impl Sources<'_> {
    /// From now on it fetches the publisher's own stored bytes, as a bundle holds them.
    pub fn use_no_patches(&self) {
        self.may_patch.set(false);
    }

    /// Fetches and verifies those of the blobs that the store lacks. Returns how many bytes.
    pub fn fetch<'b>(&self, wanted: impl IntoIterator<Item = Wanted<'b>>) -> Result<u64> {
        let mut wanted = Vec::from_iter(wanted);
        // The longest downloads start first, so that none is left running alone.
        wanted.sort_by_key(|(_, blob)| Reverse(blob.size));
        self.fetch_within(ALONE, wanted)
    }

    pub(crate) fn is_settled(&self, blob: &Blob) -> bool {
        self.store.is_settled(blob) || (self.uses_copy(blob) && self.store.is_copy_settled(blob))
    }

    /// A reader prefers the blob itself, so one that is there must be sound.
    fn uses_copy(&self, blob: &Blob) -> bool {
        self.may_patch.get()
            && blob.content.is_some()
            && !self.store.store.blob_path(blob.digest).exists()
    }

    /// Few blobs are under way at once, so that the first can be used while the rest arrive.
    pub(crate) fn fetch_in_order(&self, wanted: Vec<Wanted<'_>>) -> Result<u64> {
        self.fetch_within(BESIDE_UNPACKING, wanted)
    }

    fn fetch_within(&self, budget: Budget, mut unsettled: Vec<Wanted<'_>>) -> Result<u64> {
        let mut seen = HashSet::new();
        unsettled.retain(|(_, blob)| seen.insert(blob.digest) && !self.is_settled(blob));
        if unsettled.is_empty() {
            return Ok(0);
        }
        let has =
            |blob| self.store.has_blob(blob) || (self.uses_copy(blob) && self.store.has_copy(blob));
        let supplied_by = self.supplied_by.borrow();
        let missing: Vec<_> = (unsettled.iter().copied().filter(|(_, blob)| !has(blob)))
            .map(|(name, blob)| (supplied_by.get(&blob.digest).unwrap_or(name), blob))
            .map(|(name, blob)| {
                let origin = self.origin(name)?;
                let patch = blob.patch.as_ref().filter(|patch| {
                    let has_bases = || patch.bases.iter().all(|base| self.store.store.holds(base));
                    matches!(origin, Origin::Registry(_)) && self.uses_copy(blob) && has_bases()
                });
                Ok(Missing { origin, name, blob, patch_size: patch.map(|it| it.blob.size) })
            })
            .collect::<Result<_>>()?;
        let total: u64 = missing.iter().map(Missing::size).sum();
        let _span = tracing::debug_span!("fetch", blobs = missing.len(), bytes = total).entered();
        let bar = self.cx.progress("Fetching", total);
        let fetched = self.cx.block_on(async {
            let mut running = JoinSet::new();
            let outcome = self.fetch_all(missing, budget, &bar, &mut running).await;
            // Cancelled downloads remove their staged files.
            running.shutdown().await;
            outcome
        })?;
        self.store.settle(unsettled.iter().map(|(_, blob)| *blob))?;
        Ok(fetched)
    }

    async fn fetch_all(
        &self,
        missing: Vec<Missing<'_>>,
        budget: Budget,
        bar: &ProgressBar,
        running: &mut JoinSet<Result<u64>>,
    ) -> Result<u64> {
        let in_flight = Arc::new(Semaphore::new(budget.bytes_in_flight as usize));
        let patcher = || ThreadPoolBuilder::new().num_threads(budget.patching_threads).build();
        let patcher = missing.iter().any(|it| it.patch_size.is_some()).then(patcher);
        let patcher = patcher.transpose().map_err(Error::new)?.map(Arc::new);
        let mut fetched = 0;
        for missing in missing {
            let max = match missing.origin {
                Origin::Registry(_) => PARALLEL_DOWNLOADS,
                Origin::Archive(_) => PARALLEL_COPIES,
            };
            // A quarter at most, so that several large blobs share a distant link.
            let counted =
                if budget.is_ordered { missing.size() } else { missing.patch_size.unwrap_or(0) };
            let share = counted.min((budget.bytes_in_flight / 4).into()) as u32;
            let room = loop {
                match in_flight.clone().try_acquire_many_owned(share) {
                    Ok(room) if running.len() < max => break room,
                    _ => fetched += next(running).await?,
                }
            };
            let (store, name, blob, bar) =
                (self.store.clone(), missing.name.clone(), missing.blob.clone(), bar.clone());
            let failed = format!("cannot fetch `{name}`");
            match missing.origin {
                Origin::Registry(connection) => {
                    let download =
                        Download { client: connection.client.clone(), store, name, blob, bar };
                    let download = download.run(missing.patch_size.and(patcher.clone()));
                    running.spawn(async move { (download.await.context(|| failed), room).0 })
                }
                Origin::Archive(archive) => running.spawn_blocking(move || {
                    let copied = archive.stored(&blob).and_then(|stored| {
                        bar.inc(blob.size);
                        Ok(store.put_blob(&blob, &stored).map(|()| blob.size)?)
                    });
                    (copied.context(|| failed), room).0
                }),
            };
        }
        while !running.is_empty() {
            fetched += next(running).await?;
        }
        Ok(fetched)
    }

    /// Whether a token or a mirror keeps this frame of IR from the user. Offline, any absent one is.
    pub(crate) fn is_withheld(&self, name: &PackageName, frame: &Blob) -> bool {
        let Ok(Origin::Registry(connection)) = self.origin(name) else { return false };
        // IR is fetched first, so if the store has all the rest, it was withheld.
        !connection.is_live
            || self.cx.wait(connection.client.blob(name, frame)).is_err_and(|error| {
                matches!(error, RegistryError::Missing { .. }) || error.kind() == ErrorKind::Denied
            })
    }

    /// The decompressed bytes of a blob that has been fetched.
    pub fn plain(&self, blob: &Blob) -> Result<Vec<u8>> {
        let vanished = || {
            Error::new(format!("blob {} left the store while it was in use", blob.digest))
                .with_hint("run the command again")
        };
        self.store.store.blob(blob)?.ok_or_else(vanished)
    }
}

struct Missing<'a> {
    origin: Origin,
    name: &'a PackageName,
    blob: &'a Blob,
    /// If the store has what its patch needs.
    patch_size: Option<u64>,
}

impl Missing<'_> {
    fn size(&self) -> u64 {
        self.patch_size.unwrap_or(self.blob.size)
    }
}

async fn next(running: &mut JoinSet<Result<u64>>) -> Result<u64> {
    running.join_next().await.map_or(Ok(0), |outcome| outcome.map_err(Error::new)?)
}
