//! Walking from a release down to a variant's bytes, with each blob verified on the way.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::release::TableId;
use kpm_format::table::{Directory, Table, UnparsedDetails, VariantDetails};
use kpm_format::{Digest, Error, ErrorKind, Result};
use kpm_signing::VerifiedRelease;
use kpm_store::Store;

use crate::frames::Frames;
use crate::lookup::Listed;
use crate::sync::lock;

type ByTable<T> = Mutex<HashMap<TableId, Arc<T>>>;

#[derive(Debug)]
pub(crate) struct Contents {
    pub(crate) release: VerifiedRelease,
    store: Store,
    tables: ByTable<Table>,
    details: ByTable<UnparsedDetails>,
    kernels: ByTable<Vec<Listed>>,
    frames: Frames,
}

pub(crate) struct Variant {
    pub(crate) bytes: Vec<u8>,
    pub(crate) digest: Digest,
    pub(crate) details: VariantDetails,
}

fn cached<T>(cache: &ByTable<T>, id: TableId, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    if let Some(known) = lock(cache).get(&id) {
        return Ok(Arc::clone(known));
    }
    let made = Arc::new(make()?);
    lock(cache).insert(id, Arc::clone(&made));
    Ok(made)
}

impl Contents {
    pub(crate) fn new(release: VerifiedRelease, store: Store) -> Self {
        let (tables, details, kernels, frames) = Default::default();
        Self { release, store, tables, details, kernels, frames }
    }

    pub(crate) fn directory(&self) -> Result<Directory> {
        let plain = self.plain(&self.release.blobs[self.release.directory], Vec::new())?;
        Directory::of(&self.release, &plain).map_err(Error::from)
    }

    fn document<T: Document>(&self, index: usize) -> Result<T> {
        T::from_json(&self.plain(&self.release.blobs[index], Vec::new())?).map_err(Error::from)
    }

    pub(crate) fn variant(&self, id: TableId, module: &str) -> Result<Variant> {
        let location = *self.table(id)?.modules.get(module).ok_or_else(|| {
            let message = format!("the release lists `{module}`, but its table does not");
            Error::of_kind(ErrorKind::Integrity, message)
        })?;
        let details = self.details(id)?.of(module)?;
        let frame = self.release.frames(id).nth(location.frame);
        let frame = frame.ok_or_else(|| Error::from(location.outside()))?;
        // Compiled IR is shared between packages by its digest, so that one must be true.
        let is_ir = self.release.table(id).requirement.code.is_ir();
        let extract = |frame: &[u8]| {
            Ok(if is_ir { location.extract(frame) } else { location.within(frame) }?.to_vec())
        };
        let bytes = match self.frame_to_decode_early(id, location.frame) {
            // No scope here: it leaves a handle on a C main thread, which leak checkers report.
            None => self.with_frame(frame, extract),
            // The thread ends with the call, so a process can fork between two loads.
            Some(next) => thread::scope(|scope| {
                // If this fails, so will the load that needs it.
                let decode = || self.with_frame(next, |_| Ok(())).is_ok();
                let _ = thread::Builder::new().spawn_scoped(scope, decode);
                self.with_frame(frame, extract)
            }),
        }?;
        Ok(Variant { bytes, digest: location.digest, details })
    }

    /// A caller that moves from one frame to the next is probably loading the whole table.
    fn frame_to_decode_early(&self, id: TableId, position: usize) -> Option<&Blob> {
        let mut frames = self.release.frames(id).skip(position.checked_sub(1)?);
        let (before, this, after) = (frames.next()?, frames.next()?, frames.next()?);
        (self.frames.has(before.digest) && !self.frames.has(this.digest)).then_some(after)
    }

    fn with_frame<T>(&self, frame: &Blob, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.frames.with(frame.digest, |memory| self.plain(frame, memory), read)
    }

    pub(crate) fn table(&self, id: TableId) -> Result<Arc<Table>> {
        cached(&self.tables, id, || self.document(self.release.table(id).table))
    }

    pub(crate) fn kernels(&self, id: TableId) -> Result<Arc<Vec<Listed>>> {
        cached(&self.kernels, id, || {
            let (details, mut listed) = (self.details(id)?, Vec::new());
            for module in self.table(id)?.modules.keys() {
                listed.extend(details.of(module.as_str())?.kernels.into_iter().map(|it| Listed {
                    module: module.clone(),
                    name: it.name,
                    constants: it.launch.constants,
                    assumes: it.launch.assumes.unwrap_or_default(),
                }));
            }
            Ok(listed)
        })
    }

    fn details(&self, id: TableId) -> Result<Arc<UnparsedDetails>> {
        cached(&self.details, id, || {
            let parts = &self.release.table(id).details;
            parts.iter().map(|&index| self.document::<UnparsedDetails>(index)).collect()
        })
    }

    fn plain(&self, blob: &Blob, memory: Vec<u8>) -> Result<Vec<u8>> {
        let missing = || format!("`{}` is missing", self.store.blob_path(blob.digest).display());
        let plain = self.store.blob_into(blob, memory)?;
        plain.ok_or_else(|| Error::of_kind(ErrorKind::NotInstalled, missing()))
    }
}
