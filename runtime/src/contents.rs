//! Walking from a release down to a variant's bytes, with each digest checked on the way.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kpm_format::Digest;
use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::release::TableId;
use kpm_format::table::{Details, Location, Table, VariantDetails};
use kpm_signing::VerifiedRelease;

use crate::error::{ErrorKind, Fault};
use crate::store::Store;

/// Neighbouring modules share a frame, and one may repeat a variant from an earlier frame.
const FRAMES_KEPT: usize = 2;

#[derive(Debug)]
pub(crate) struct Contents {
    pub(crate) release: VerifiedRelease,
    store: Store,
    tables: Mutex<HashMap<TableId, Arc<(Table, Details)>>>,
    frames: Mutex<VecDeque<(Digest, Arc<Vec<u8>>)>>,
}

pub(crate) struct Variant {
    pub(crate) bytes: Vec<u8>,
    pub(crate) digest: Digest,
    pub(crate) details: VariantDetails,
}

/// These locks guard only caches, which a panic elsewhere cannot leave wrong.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Contents {
    pub(crate) fn new(release: VerifiedRelease, store: Store) -> Self {
        Self { release, store, tables: Mutex::default(), frames: Mutex::default() }
    }

    pub(crate) fn document<T: Document>(&self, index: usize) -> Result<T, Fault> {
        T::from_json(&self.plain(&self.release.blobs[index])?).map_err(Fault::of)
    }

    pub(crate) fn variant(&self, id: TableId, module: &str) -> Result<Variant, Fault> {
        let metadata = self.metadata(id)?;
        let (table, details) = &*metadata;
        let location = table.modules.get(module).ok_or_else(|| {
            Fault::new(
                ErrorKind::Integrity,
                format!("the release lists `{module}`, but its table does not"),
            )
        })?;
        Ok(Variant {
            bytes: location.extract(&self.frame(id, location)?).map_err(Fault::of)?.to_vec(),
            digest: location.digest,
            details: details.modules.get(module).cloned().unwrap_or_default(),
        })
    }

    pub(crate) fn metadata(&self, id: TableId) -> Result<Arc<(Table, Details)>, Fault> {
        if let Some(known) = lock(&self.tables).get(&id) {
            return Ok(Arc::clone(known));
        }
        let reference = self.release.table(id);
        let details = reference.details.map(|index| self.document(index)).transpose()?;
        let metadata = Arc::new((self.document(reference.table)?, details.unwrap_or_default()));
        lock(&self.tables).insert(id, Arc::clone(&metadata));
        Ok(metadata)
    }

    fn frame(&self, id: TableId, location: &Location) -> Result<Arc<Vec<u8>>, Fault> {
        let blob = self
            .release
            .frames(id)
            .nth(location.frame)
            .ok_or_else(|| Fault::of(location.outside()))?;
        if let Some((_, frame)) =
            lock(&self.frames).iter().find(|(digest, _)| *digest == blob.digest)
        {
            return Ok(Arc::clone(frame));
        }
        let frame = Arc::new(self.plain(blob)?);
        let mut frames = lock(&self.frames);
        frames.push_front((blob.digest, Arc::clone(&frame)));
        frames.truncate(FRAMES_KEPT);
        Ok(frame)
    }

    fn plain(&self, blob: &Blob) -> Result<Vec<u8>, Fault> {
        let missing = || format!("`{}` is missing", self.store.blob_path(blob.digest).display());
        self.store.blob(blob)?.ok_or_else(|| Fault::new(ErrorKind::NotInstalled, missing()))
    }
}
