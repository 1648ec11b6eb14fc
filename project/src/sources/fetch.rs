//! Bringing blobs into the store.

use std::cmp::Reverse;
use std::collections::HashSet;

use indicatif::ProgressBar;
use kpm_format::blob::Blob;
use kpm_format::{Diagnostic, Error, ErrorKind, PackageName, Result, ResultExt};
use kpm_registry::RegistryError;
use tokio::task::{JoinSet, block_in_place};

use super::{Origin, Sources};

/// Enough to fetch one device's share of a large library in one round trip, and within the number
/// of streams that RFC 9113 asks HTTP/2 servers to allow.
const PARALLEL_DOWNLOADS: usize = 100;
/// Low, because each blob of an archive is read into memory whole.
const PARALLEL_COPIES: usize = 4;

impl Sources<'_> {
    /// Fetches and verifies those of the blobs that the store lacks. Returns how many bytes.
    pub fn fetch<'b>(
        &self,
        wanted: impl IntoIterator<Item = (&'b PackageName, &'b Blob)>,
    ) -> Result<u64> {
        let mut seen = HashSet::new();
        let unsettled: Vec<_> = wanted
            .into_iter()
            .filter(|(_, blob)| seen.insert(blob.digest) && !self.store.is_settled(blob))
            .collect();
        if unsettled.is_empty() {
            return Ok(0);
        }
        let lacking = unsettled.iter().copied().filter(|(_, blob)| !self.store.has_blob(blob));
        let supplied_by = self.supplied_by.borrow();
        let mut missing: Vec<_> = lacking
            .map(|(name, blob)| (supplied_by.get(&blob.digest).unwrap_or(name), blob))
            .map(|(name, blob)| Ok((self.origin(name)?, name, blob)))
            .collect::<Result<_>>()?;
        // The longest downloads start first, so that none is left running alone.
        missing.sort_by_key(|(_, _, blob)| Reverse(blob.size));
        let total: u64 = missing.iter().map(|(_, _, blob)| blob.size).sum();
        let _span = tracing::debug_span!("fetch", blobs = missing.len(), bytes = total).entered();
        let bar = self.cx.progress("Fetching", total);
        self.cx.block_on(async {
            let mut running = JoinSet::new();
            let outcome = self.fetch_all(missing, &bar, &mut running).await;
            // Cancelled downloads remove their staged files.
            running.shutdown().await;
            outcome
        })?;
        self.store.settle(unsettled.iter().map(|(_, blob)| *blob))?;
        Ok(total)
    }

    async fn fetch_all(
        &self,
        missing: Vec<(Origin, &PackageName, &Blob)>,
        bar: &ProgressBar,
        running: &mut JoinSet<Result<()>>,
    ) -> Result<()> {
        for (origin, name, blob) in missing {
            let max = match origin {
                Origin::Registry(_) => PARALLEL_DOWNLOADS,
                Origin::Archive(_) => PARALLEL_COPIES,
            };
            wait_until_at_most(max - 1, running).await?;
            let (store, name, blob, bar) =
                (self.store.clone(), name.clone(), blob.clone(), bar.clone());
            let failed = format!("cannot fetch `{name}`");
            match origin {
                Origin::Registry(connection) => {
                    let client = connection.client.clone();
                    let download = async move {
                        let mut file = store.stage_blob(&blob)?;
                        client.download(&name, &blob, &mut file, |bytes| bar.inc(bytes)).await?;
                        // A separate task and its staged file would outlive a failed install.
                        Ok(block_in_place(|| file.replace_among_many())?)
                    };
                    running.spawn(async move { Result::<()>::context(download.await, || failed) })
                }
                Origin::Archive(archive) => running.spawn_blocking(move || {
                    let copied = archive.stored(&blob).and_then(|stored| {
                        bar.inc(blob.size);
                        Ok(store.put_blob(&blob, &stored)?)
                    });
                    copied.context(|| failed)
                }),
            };
        }
        wait_until_at_most(0, running).await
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

async fn wait_until_at_most(left: usize, running: &mut JoinSet<Result<()>>) -> Result<()> {
    while running.len() > left
        && let Some(outcome) = running.join_next().await
    {
        outcome.map_err(Error::new)??;
    }
    Ok(())
}
