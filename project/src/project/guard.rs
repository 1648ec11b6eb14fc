//! Keeping a command from overwriting another's changes, or the user's.
//!
//! Commands exclude each other by locking the project's folder. That needs no lock file or write
//! access, and is released when the process exits. Editors take no lock and some file systems have
//! none, so a command also restarts if the manifest or lockfile changes while it runs.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use kpm_format::{Digest, Error, Result, lockfile, manifest};
use kpm_store::files::read_document;

use super::Project;
use crate::Context;

const GUARDED: [&str; 2] = [manifest::FILE_NAME, lockfile::FILE_NAME];
const MAX_ATTEMPTS: usize = 20;
const CONFLICT_HINT: &str = "run the command again, once nothing else is changing the project";

/// The digests of [`GUARDED`], where they exist.
pub(super) type Snapshot = [Option<Digest>; 2];

impl Project {
    /// Locks and rereads the project, then runs a command that may [save](Self::save) it.
    pub fn change<T>(self, cx: &Context, mut command: impl FnMut(Self) -> Result<T>) -> Result<T> {
        let _lock = lock_folder(cx, &self.dir);
        let mut attempt = || {
            let snapshot = Some(snapshot(&self.dir)?);
            command(Self { snapshot, ..Self::at(&self.dir)? })
        };
        for _ in 1..MAX_ATTEMPTS {
            match attempt() {
                Err(error) if error.hint.as_deref() == Some(CONFLICT_HINT) => {
                    cx.note(format!("{error}; starting again"));
                }
                outcome => return outcome,
            }
        }
        attempt()
    }

    /// Runs a command that needs the manifest and lockfile to agree, and changes neither.
    pub fn read_only<T>(self, cx: &Context, command: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let _lock = lock(cx, &self.dir, File::try_lock_shared, File::lock_shared);
        command(Self::at(&self.dir)?)
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        let Some(before) = self.snapshot else { return Ok(()) };
        let now = snapshot(&self.dir)?;
        let edited = (0..GUARDED.len()).find(|&at| before[at] != now[at]).map(|at| GUARDED[at]);
        let mut new = self.new_profiles.keys().map(String::as_str);
        match edited.or_else(|| new.find(|path| self.dir.join(path).exists())) {
            Some(file) => Err(Error::new(format!("`{file}` changed while this command ran"))
                .with_hint(CONFLICT_HINT)),
            None => Ok(()),
        }
    }
}

fn snapshot(dir: &Path) -> Result<Snapshot> {
    let digest = |bytes: &[u8]| io::Result::Ok(Digest::of(bytes));
    let [manifest, lock] = GUARDED.map(|file| read_document(&dir.join(file), digest));
    Ok([manifest?, lock?])
}

/// Keeps other kpm commands out of a folder, where that can be done.
pub fn lock_folder(cx: &Context, dir: &Path) -> Option<File> {
    lock(cx, dir, File::try_lock, File::lock)
}

/// `None` where a folder cannot be locked.
fn lock(
    cx: &Context,
    dir: &Path,
    try_lock: fn(&File) -> Result<(), TryLockError>,
    wait: fn(&File) -> io::Result<()>,
) -> Option<File> {
    let folder = File::open(dir).ok()?;
    if let Err(TryLockError::WouldBlock) = try_lock(&folder) {
        cx.note(format!("waiting for another command in `{}`", dir.display()));
        while wait(&folder).is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
    }
    Some(folder)
}
