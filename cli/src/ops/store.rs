//! Writing to the store, and checking it. The runtime holds its layout and reads it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kpm_format::blob::Blob;
use kpm_format::{Diagnostic, Digest, ErrorKind};
use kpm_registry::BlobCache;
use kpm_registry::durable::{self, Staged};
use kpm_runtime::internal::{Fault, Store};
use kpm_signing::{Envelope, Publisher, VerifiedHead, VerifiedRelease};
use rayon::prelude::*;
use serde::Serialize;

use crate::error::Result;

/// Every blob gets this time stamp, so an install sees an edited one without hashing them all.
fn blob_stamp() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

#[derive(Clone)]
pub(crate) struct StoreWriter {
    pub(crate) store: Store,
}

#[derive(Default, Serialize)]
pub(crate) struct Verification {
    pub(crate) checked: usize,
    pub(crate) removed: Vec<PathBuf>,
}

impl StoreWriter {
    pub(crate) fn locate() -> Result<Self> {
        Ok(Self { store: Store::locate()? })
    }

    pub(crate) fn has_blob(&self, blob: &Blob) -> bool {
        let path = self.store.blob_path(blob.digest);
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.len() == blob.size)
        else {
            return false;
        };
        if metadata.modified().is_ok_and(|modified| modified == blob_stamp()) {
            return true;
        }
        // Copying a store changes its stamps and not its bytes.
        let sound = fs_err::read(&path).is_ok_and(|stored| blob.verify(&stored).is_ok());
        if sound {
            let _ = std::fs::File::open(&path).and_then(|file| file.set_modified(blob_stamp()));
        }
        sound
    }

    /// The caller has verified `stored`.
    pub(crate) fn put_blob(&self, blob: &Blob, stored: &[u8]) -> io::Result<()> {
        let staged = Staged::new(&self.store.blob_path(blob.digest))?.with_contents(stored)?;
        // Without a stamp, the next install only hashes the blob once more.
        let _ = staged.file().set_modified(blob_stamp());
        staged.replace()
    }

    pub(crate) fn put_release(&self, release: &VerifiedRelease) -> Result<()> {
        if self.store.release(release.digest()).ok().flatten().as_ref() != Some(release.envelope())
        {
            durable::write(
                &self.store.release_path(release.digest()),
                &release.envelope().to_json(),
            )?;
        }
        Ok(())
    }

    pub(crate) fn remember_head(&self, head: &VerifiedHead) -> Result<()> {
        advance(&self.store.head_path(head), &head.to_json())
    }

    pub(crate) fn remember_publisher(&self, publisher: &Publisher) -> Result<()> {
        advance(&self.store.publisher_path(publisher), &publisher.to_json())
    }

    /// Drops what is remembered of a publisher, when a registry's owner has disowned it.
    pub(crate) fn forget_publisher(&self, publisher: &Publisher) -> Result<()> {
        Ok(fs_err::remove_file(self.store.publisher_path(publisher))?)
    }

    /// Notes that the registry has just confirmed this head. A read-only store cannot.
    pub(crate) fn confirm_head(&self, head: &VerifiedHead) {
        let _ = std::fs::File::open(self.store.head_path(head))
            .and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// How long ago the registry last confirmed this head.
    pub(crate) fn age_of(&self, head: &VerifiedHead) -> Option<Duration> {
        self.store.head_path(head).metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    /// Hashes or verifies every file, and removes the damaged ones for an install to fetch again.
    pub(crate) fn verify(&self, on_bytes: impl Fn(u64) + Sync) -> Result<Verification> {
        let store = &self.store;
        let blobs = named_by_digest(&store.blobs_folder())?;
        let check_blob = |(digest, path): &(Digest, PathBuf)| {
            let stored = fs_err::read(path)?;
            on_bytes(stored.len() as u64);
            Ok((path.clone(), Digest::of(&stored) == *digest))
        };
        let mut verdicts: Vec<(PathBuf, bool)> =
            blobs.par_iter().map(check_blob).collect::<Result<_>>()?;
        for (digest, path) in named_by_digest(&store.releases_folder())? {
            let sound =
                |envelope: Envelope| envelope.digest() == digest && envelope.is_intact_release();
            verdicts.push((path, tolerate_damage(store.release(digest))?.is_some_and(sound)));
        }
        for (id, folder) in named_by_digest(&store.publishers_folder())? {
            let sound = tolerate_damage(store.publisher(id))?.is_some();
            verdicts.extend(Store::states(&folder)?.pop().map(|newest| (newest, sound)));
        }
        for (id, folder) in named_by_digest(&store.registries_folder())? {
            let sound = tolerate_damage(store.head(id))?.is_some();
            verdicts.extend(Store::states(&folder)?.pop().map(|newest| (newest, sound)));
        }

        let checked = verdicts.len();
        let removed: Vec<_> =
            verdicts.into_iter().filter(|(_, sound)| !sound).map(|(path, _)| path).collect();
        removed.iter().try_for_each(fs_err::remove_file)?;
        Ok(Verification { checked, removed })
    }

    pub(crate) fn blob_bytes(&self) -> Result<u64> {
        let blobs = named_by_digest(&self.store.blobs_folder())?;
        Ok(blobs
            .iter()
            .filter_map(|(_, path)| path.metadata().ok())
            .map(|metadata| metadata.len())
            .sum())
    }
}

/// Treats a damaged file as absent.
fn tolerate_damage<T>(read: Result<Option<T>, Fault>) -> Result<Option<T>> {
    match read {
        Err(fault) if fault.kind() == ErrorKind::Integrity => Ok(None),
        read => Ok(read?),
    }
}

/// Writes a state, then drops the earlier ones in its folder.
fn advance(path: &Path, contents: &[u8]) -> Result<()> {
    durable::write(path, contents)?;
    for earlier in
        Store::states(durable::folder_of(path))?.iter().filter(|state| state.as_path() < path)
    {
        // Another install may have removed it first, and one left behind does no harm.
        let _ = std::fs::remove_file(earlier);
    }
    Ok(())
}

fn named_by_digest(folder: &Path) -> Result<Vec<(Digest, PathBuf)>> {
    let entries = match fs_err::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let named = |entry: &fs_err::DirEntry| {
        Some((Digest::from_hex(entry.file_name().to_str()?)?, entry.path()))
    };
    Ok(entries.iter().filter_map(named).collect())
}

impl BlobCache for StoreWriter {
    fn get(&self, blob: &Blob) -> Option<Vec<u8>> {
        let path = self.store.blob_path(blob.digest);
        path.metadata()
            .is_ok_and(|metadata| metadata.len() == blob.size)
            .then(|| std::fs::read(path).ok())?
    }

    fn put(&self, blob: &Blob, stored: &[u8]) {
        // An index that cannot be cached is fetched again next time.
        let _ = self.put_blob(blob, stored);
    }
}
