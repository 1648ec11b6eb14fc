//! Bringing blobs into the store.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_format::PackageName;
use kpm_format::blob::Blob;
use tokio::sync::Semaphore;

use super::{Origin, Sources};
use crate::error::{Context, Error, Result};
use crate::ops::blocking::block_on;

const PARALLEL_FETCHES: usize = 32;
/// Bounds the bytes held in memory at once. One larger blob is fetched alone.
const BYTES_IN_FLIGHT: u32 = 48 << 20;

impl Sources<'_> {
    /// Fetches and verifies those of the blobs that the store lacks. Returns how many bytes.
    pub(crate) fn fetch<'b>(
        &self,
        wanted: impl IntoIterator<Item = (&'b PackageName, &'b Blob)>,
    ) -> Result<u64> {
        let mut seen = HashSet::new();
        let lacking = wanted
            .into_iter()
            .filter(|(_, blob)| seen.insert(blob.digest) && !self.store.has_blob(blob));
        let supplied_by = self.supplied_by.borrow();
        let missing: Vec<_> = lacking
            .map(|(name, blob)| (supplied_by.get(&blob.digest).unwrap_or(name), blob))
            .map(|(name, blob)| Ok((self.origin(name)?, name, blob)))
            .collect::<Result<_>>()?;
        let total = missing.iter().map(|(_, _, blob)| blob.size).sum();
        let (bar, memory) =
            (&self.shell.progress("Fetching", total), &Semaphore::new(BYTES_IN_FLIGHT as usize));
        let fetches = stream::iter(missing).map(|(origin, name, blob)| async move {
            let _held = memory
                .acquire_many(blob.size.min(BYTES_IN_FLIGHT.into()) as u32)
                .await
                .map_err(Error::new)?;
            self.fetch_one(origin, name, blob)
                .await
                .context(|| format!("cannot fetch `{name}`"))?;
            bar.inc(blob.size);
            Ok::<_, Error>(())
        });
        if total > 0 {
            block_on(fetches.buffer_unordered(PARALLEL_FETCHES).try_collect::<()>())?;
        }
        Ok(total)
    }

    async fn fetch_one(&self, origin: Origin, name: &PackageName, blob: &Blob) -> Result<()> {
        let (store, owned) = (self.store.clone(), blob.clone());
        let writing = match origin {
            Origin::Registry(connection) => {
                let stored = connection.client.blob(name, blob).await?;
                tokio::task::spawn_blocking(move || Ok(store.put_blob(&owned, &stored)?))
            }
            Origin::Archive(archive) => tokio::task::spawn_blocking(move || {
                Ok(store.put_blob(&owned, &archive.stored(&owned)?)?)
            }),
        };
        writing.await.map_err(Error::new)?
    }

    /// The plain bytes of a blob that has been fetched.
    pub(crate) fn plain(&self, blob: &Blob) -> Result<Vec<u8>> {
        let vanished = || {
            Error::new(format!("blob {} left the store while it was in use", blob.digest))
                .with_hint("run the command again")
        };
        self.store.store.blob(blob)?.ok_or_else(vanished)
    }
}
