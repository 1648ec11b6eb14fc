//! Temporary files and folders, tracked so that an interrupted process can remove them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use super::{STAGING_PREFIX, cannot_write, platform};

struct Work {
    paths: BTreeSet<PathBuf>,
    uninterrupted: usize,
    is_stopping: bool,
}

static WORK: Mutex<Work> =
    Mutex::new(Work { paths: BTreeSet::new(), uninterrupted: 0, is_stopping: false });
static STEP_ENDED: Condvar = Condvar::new();

fn work() -> MutexGuard<'static, Work> {
    WORK.lock().unwrap_or_else(PoisonError::into_inner)
}

fn work_once(is_ready: impl Fn(&Work) -> bool) -> MutexGuard<'static, Work> {
    STEP_ENDED.wait_while(work(), |work| !is_ready(work)).unwrap_or_else(PoisonError::into_inner)
}

/// Removes every temporary file and folder. The caller must then exit: any thread that creates or
/// drops another one blocks for ever.
pub fn abandon_all() {
    work().is_stopping = true;
    let work = work_once(|work| work.uninterrupted == 0);
    work.paths.iter().for_each(|path| remove(path));
    std::mem::forget(work);
}

/// Whether [`abandon_all`] is waiting.
pub fn is_stopping() -> bool {
    work().is_stopping
}

/// Delays [`abandon_all`], for steps that must not be separated.
#[must_use = "it lasts until it is dropped"]
pub struct Uninterrupted(());

pub fn uninterrupted() -> Uninterrupted {
    work_once(|work| !work.is_stopping || work.uninterrupted > 0).uninterrupted += 1;
    Uninterrupted(())
}

impl Drop for Uninterrupted {
    fn drop(&mut self) {
        work().uninterrupted -= 1;
        STEP_ENDED.notify_all();
    }
}

/// A path that [`abandon_all`] removes, until this is dropped.
pub(super) struct Listed(PathBuf);

impl Listed {
    pub(super) fn new(path: &Path) -> Self {
        work().paths.insert(path.to_owned());
        Self(path.to_owned())
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        work().paths.remove(&self.0);
    }
}

/// A file or folder that is removed when this is dropped, or by [`abandon_all`].
pub struct Temporary(Option<Listed>);

impl Temporary {
    /// For a file that the caller is about to write.
    pub fn at(path: &Path) -> Self {
        Self(Some(Listed::new(path)))
    }

    /// An empty folder in the system's temporary folder.
    pub fn folder() -> io::Result<Self> {
        Self::folder_in(&std::env::temp_dir())
    }

    /// An empty folder that only its owner may enter.
    pub fn folder_in(parent: &Path) -> io::Result<Self> {
        let (_step, mut builder) = (uninterrupted(), tempfile::Builder::new());
        platform::set_mode(builder.prefix(STAGING_PREFIX), 0o700);
        let folder = builder.tempdir_in(parent).map_err(|error| cannot_write(parent, &error))?;
        Ok(Self::at(&folder.keep()))
    }

    pub fn path(&self) -> &Path {
        self.0.as_ref().map_or(Path::new(""), |listed| &listed.0)
    }

    /// Leaves it on the disk.
    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.0.iter().for_each(|listed| remove(&listed.0));
    }
}

/// Ignores errors, since a leftover file is harmless.
fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        // Another thread may put a file in it meanwhile.
        (0..3).find(|_| fs::remove_dir_all(path).is_ok());
    }
}
