//! Writing to the store, and checking it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kpm_format::blob::Blob;
use kpm_format::{Digest, ErrorKind, Result, limits};
use kpm_signing::{Envelope, Publisher, VerifiedHead, VerifiedRelease};
use rayon::prelude::*;

use crate::atomic::{self, Staged};
use crate::{Compiled, Store};

mod builds;
mod copies;
mod gc;
mod usage;

pub use builds::{BuildIndex, IndexedFile, StoredBuild};
pub use usage::Claim;

/// A running process is assumed to touch its temporary files at least this often.
const STALE_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// A blob gets this modification time once it is synced. So an install can detect one that was
/// edited, or left by a killed install, without hashing them all.
fn blob_stamp() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

#[derive(Clone)]
pub struct StoreWriter {
    pub store: Store,
}

#[derive(Default)]
pub struct Verification {
    pub checked: usize,
    pub removed: Vec<PathBuf>,
}

impl StoreWriter {
    /// Whether a blob is as [`Self::settle`] left it.
    pub fn is_settled(&self, blob: &Blob) -> bool {
        self.store.blob_path(blob.digest).metadata().is_ok_and(|metadata| {
            metadata.len() == blob.size && metadata.modified().is_ok_and(|at| at == blob_stamp())
        })
    }

    /// Hashes the blob, since copying a store changes modification times but not bytes.
    pub fn has_blob(&self, blob: &Blob) -> bool {
        self.cached(blob).is_some_and(|stored| blob.verify(&stored).is_ok())
    }

    /// The caller has verified `stored`.
    pub fn put_blob(&self, blob: &Blob, stored: &[u8]) -> io::Result<()> {
        self.stage_blob(blob)?.with_contents(stored)?.replace_among_many()
    }

    pub fn stage_blob(&self, blob: &Blob) -> io::Result<Staged> {
        Staged::new(&self.store.blob_path(blob.digest))
    }

    /// Syncs the store and these blobs, which the caller has verified, to survive a power cut.
    pub fn settle<'a>(&self, blobs: impl Iterator<Item = &'a Blob>) -> Result<()> {
        atomic::sync_folders(self.lasting_folders()?)?;
        for blob in blobs {
            // Without a stamp, the next install only hashes the blob once more.
            let _ = std::fs::File::open(self.store.blob_path(blob.digest))
                .or_else(|error| std::fs::File::open(self.store.copy_path(blob).ok_or(error)?))
                .and_then(|file| file.set_modified(blob_stamp()));
        }
        Ok(())
    }

    /// The folders whose files are more than a cache.
    fn lasting_folders(&self) -> Result<Vec<PathBuf>> {
        let store = &self.store;
        let mut folders =
            vec![store.blobs_folder(), store.releases_folder(), store.projects_folder()];
        folders.push(store.copies_folder());
        folders.extend(named_by_digest(&store.registries_folder())?.into_iter().map(|it| it.1));
        for (_, publisher) in named_by_digest(&store.publishers_folder())? {
            folders.extend(entries(&publisher)?.iter().map(fs_err::DirEntry::path));
        }
        Ok(folders)
    }

    pub fn put_release(&self, release: &VerifiedRelease) -> io::Result<()> {
        // A copy in the garbage collector's trash is readable, but may be about to be deleted.
        if !self.has_release(release.digest())
            || self.store.release(release.digest()).ok().flatten().as_ref()
                != Some(release.envelope())
        {
            atomic::write(
                &self.store.release_path(release.digest()),
                &release.envelope().to_json(),
            )?;
        }
        Ok(())
    }

    pub fn remember_head(&self, head: &VerifiedHead) -> Result<()> {
        Ok(advance(&self.store, &self.store.head_path(head), &head.to_json())?)
    }

    /// Returns whether the store was writable.
    pub fn try_remember_head(&self, head: &VerifiedHead) -> io::Result<bool> {
        unless_read_only(advance(&self.store, &self.store.head_path(head), &head.to_json()))
    }

    pub fn remember_publisher(
        &self,
        publisher: &Publisher,
        registry: Option<Digest>,
    ) -> io::Result<()> {
        advance(&self.store, &self.store.publisher_path(publisher, registry), &publisher.to_json())
    }

    /// Drops a publisher's stored keysets for a registry whose owner no longer trusts them.
    pub fn forget_publisher(
        &self,
        publisher: &Publisher,
        registry: Option<Digest>,
    ) -> io::Result<()> {
        unless_gone(fs_err::remove_file(self.store.publisher_path(publisher, registry)))
    }

    /// Records whether the index lists a stored release, since loading may have no index to check.
    pub fn remember_listing(
        &self,
        registry: Digest,
        release: Digest,
        is_listed: bool,
    ) -> io::Result<()> {
        let mark = self.store.unlisted_path(registry, release);
        let written = match (is_listed, mark.exists()) {
            (true, true) => unless_gone(fs_err::remove_file(mark)),
            (false, false) if self.has_release(release) => atomic::write(&mark, b""),
            _ => Ok(()),
        };
        unless_read_only(written).map(drop)
    }

    pub fn has_release(&self, digest: Digest) -> bool {
        self.store.release_path(digest).exists()
    }

    /// Notes that the registry has just confirmed a head or keysets. A read-only store cannot.
    pub fn confirm(&self, state: &Path) {
        let _ = std::fs::File::open(state).and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// How long ago the registry last confirmed a head or keysets.
    pub fn age_of(&self, state: &Path) -> Option<Duration> {
        state.metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    /// Hashes or verifies every file, and removes the damaged ones for an install to fetch again.
    pub fn verify(&self, on_bytes: impl Fn(u64) + Sync) -> Result<Verification> {
        let store = &self.store;
        let blobs = named_by_digest(&store.blobs_folder())?;
        let check_blob = |(digest, path): &(Digest, PathBuf)| {
            let Some(stored) = store.read(path, u64::MAX)? else { return Ok((path.clone(), true)) };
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
            let registries = named_by_digest(&folder)?.into_iter().map(|(id, _)| Some(id));
            for registry in registries.chain([None]) {
                let sound = tolerate_damage(store.publisher(id, registry))?.is_some();
                let newest = store.states(&store.keysets_folder(id, registry))?.pop();
                verdicts.extend(newest.map(|newest| (newest, sound)));
            }
        }
        for (id, folder) in named_by_digest(&store.registries_folder())? {
            let sound = tolerate_damage(store.head(id))?.is_some();
            verdicts.extend(store.states(&folder)?.pop().map(|newest| (newest, sound)));
        }
        for path in self.compiled_files()? {
            let place = |found: Compiled| Compiled::path(store, found.key.ir, &found.key.profile);
            let sound = Compiled::read(store, &path).map(place).as_ref() == Some(&path);
            verdicts.push((path, sound));
        }
        verdicts.extend(self.verify_copies()?);
        verdicts.extend(self.verify_builds()?);
        for (record, folder) in usage::projects(store)? {
            verdicts.push((record, folder.is_some()));
        }
        for (_, path) in named_by_digest(&store.claims_folder())? {
            let sound = match usage::read_claim(store, &path) {
                Err(error) if error.kind == kpm_format::ErrorKind::NeedsUpgrade => {
                    return Err(error);
                }
                read => read.is_ok(),
            };
            verdicts.push((path, sound));
        }

        let checked = verdicts.len();
        let removed: Vec<_> =
            verdicts.into_iter().filter(|(_, sound)| !sound).map(|(path, _)| path).collect();
        removed.iter().try_for_each(|path| unless_gone(fs_err::remove_file(path)))?;
        Ok(Verification { checked, removed })
    }

    fn compiled_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for (_, folder) in named_by_digest(&self.store.compiled_folder())? {
            files.extend(named_by_digest(&folder)?.into_iter().map(|(_, path)| path));
        }
        Ok(files)
    }

    pub fn blob_bytes(&self) -> Result<u64> {
        let blobs = named_by_digest(&self.store.blobs_folder())?;
        Ok(blobs.iter().map(|(_, path)| size_of(path)).sum())
    }
}

fn size_of(file: &Path) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

fn is_stale(path: &Path) -> bool {
    let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
    age().is_some_and(|age| age > STALE_AFTER)
}

/// Another process may have moved or removed the file first.
fn unless_gone<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        outcome => outcome,
    }
}

/// Returns whether it was written. Installing from a read-only store still works.
pub fn unless_read_only(written: io::Result<()>) -> io::Result<bool> {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
    match written {
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => Ok(false),
        written => written.map(|()| true),
    }
}

fn entries(folder: &Path) -> io::Result<Vec<fs_err::DirEntry>> {
    unless_gone(fs_err::read_dir(folder).and_then(Iterator::collect))
}

/// Everything but folders, at any depth. Links are not followed.
pub fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let file = |entry: walkdir::DirEntry| (!entry.file_type().is_dir()).then(|| entry.into_path());
    let explain = |error: walkdir::Error| {
        let path = error.path().unwrap_or(folder).display().to_string();
        let cause = error.into_io_error().unwrap_or_else(|| io::Error::other("links form a loop"));
        io::Error::new(cause.kind(), format!("failed to list `{path}`: {cause}"))
    };
    let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
    entries.filter_map(|entry| unless_gone(entry.map(file).map_err(explain)).transpose()).collect()
}

/// Treats a damaged file as absent.
fn tolerate_damage<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind == ErrorKind::Integrity => Ok(None),
        read => read,
    }
}

/// Writes a state, then drops the earlier ones in its folder.
fn advance(store: &Store, path: &Path, contents: &[u8]) -> io::Result<()> {
    atomic::write(path, contents)?;
    let states = store.states(atomic::folder_of(path)).map_err(io::Error::other)?;
    for earlier in states.iter().filter(|state| state.as_path() < path) {
        // Another install may have removed it first, and one left behind does no harm.
        let _ = std::fs::remove_file(earlier);
    }
    Ok(())
}

fn named_by_digest(folder: &Path) -> Result<Vec<(Digest, PathBuf)>> {
    let named = |entry: &fs_err::DirEntry| {
        Some((Digest::from_hex(entry.file_name().to_str()?)?, entry.path()))
    };
    Ok(entries(folder)?.iter().filter_map(named).collect())
}

/// The cache of a registry client, which checks what it gets from here.
impl StoreWriter {
    pub fn has_cached(&self, blob: &Blob) -> bool {
        let metadata = self.store.blob_path(blob.digest).metadata();
        metadata.is_ok_and(|metadata| metadata.len() == blob.size)
    }

    pub fn cached(&self, blob: &Blob) -> Option<Vec<u8>> {
        self.has_cached(blob).then(|| std::fs::read(self.store.blob_path(blob.digest)).ok())?
    }

    pub fn cache(&self, blob: &Blob, stored: &[u8]) {
        // An index that cannot be cached is fetched again next time.
        let _ = self.put_blob(blob, stored);
    }

    /// The last view of the namespace index with this digest.
    pub fn cached_view(&self, index: Digest) -> Option<Vec<u8>> {
        self.store.read(&self.store.view_path(index), limits::DOCUMENT_BYTES.max).ok()?
    }

    pub fn cache_view(&self, index: Digest, json: &[u8]) {
        if self.cached_view(index).as_deref() != Some(json) {
            let _ = atomic::write(&self.store.view_path(index), json);
        }
    }
}
