//! Downloading one blob into the store: as a patch where that works, and otherwise whole.

use std::sync::Arc;

use indicatif::ProgressBar;
use kpm_format::blob::{Blob, Patch};
use kpm_format::{PackageName, Result};
use kpm_registry::Client;
use kpm_store::StoreWriter;
use rayon::ThreadPool;
use tokio::task::block_in_place;

pub(super) struct Download {
    pub(super) client: Client,
    pub(super) store: StoreWriter,
    pub(super) name: PackageName,
    pub(super) blob: Blob,
    pub(super) bar: ProgressBar,
}

impl Download {
    /// Returns how many bytes it fetched. `patcher` is given if the store has the patch's bases.
    pub(super) async fn run(self, patcher: Option<Arc<ThreadPool>>) -> Result<u64> {
        if let Some((patch, patcher)) = self.blob.patch.as_ref().zip(patcher) {
            match self.patch(patch, &patcher).await {
                Ok(true) => return Ok(patch.blob.size),
                outcome => {
                    let cause = outcome.err().map(|error| error.message);
                    tracing::debug!(blob = %self.blob.digest, cause, "fetching it whole");
                    self.bar.inc_length(self.blob.size);
                }
            }
        }
        let mut file = self.store.stage_blob(&self.blob)?;
        self.client
            .download(&self.name, &self.blob, &mut file, |bytes| self.bar.inc(bytes))
            .await?;
        // A separate task and its staged file would outlive a failed install.
        block_in_place(|| file.replace_among_many())?;
        Ok(self.blob.size)
    }

    async fn patch(&self, patch: &Patch, patcher: &ThreadPool) -> Result<bool> {
        let stored = self.client.blob(&self.name, &patch.blob).await;
        self.bar.inc(patch.blob.size);
        block_in_place(|| patcher.install(|| self.store.put_patched(&self.blob, &stored?)))
    }
}
