//! The folder that holds the wheels which the server has built.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kpm_format::Digest;
use kpm_store::atomic::{self, Temporary};
use kpm_store::files_under;
use tokio::sync::Mutex;

const SCRATCH: &str = "scratch";
const MAX_BUILD_TIME: Duration = Duration::from_hours(24);

/// It has one folder for each release.
pub struct Wheels {
    folder: PathBuf,
    max_bytes: u64,
    /// Held while building. One build already uses several cores.
    pub(crate) turn: Arc<Mutex<()>>,
}

impl Wheels {
    pub fn new(folder: PathBuf, max_bytes: u64) -> Self {
        Self { folder, max_bytes, turn: Arc::default() }
    }

    pub(crate) fn folder_of(&self, release: Digest) -> PathBuf {
        self.folder.join(release.hex())
    }

    pub(crate) fn scratch(&self) -> io::Result<Temporary> {
        atomic::create_folders(&self.folder.join(SCRATCH))?;
        Temporary::folder_in(&self.folder.join(SCRATCH))
    }

    /// Removes the wheels of purged releases, and what a killed build left.
    pub(crate) fn sweep(&self, is_purged: impl Fn(Digest) -> bool) -> io::Result<()> {
        let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
        let purged = entries(&self.folder).filter(|it| {
            Digest::from_hex(&it.file_name().to_string_lossy()).is_some_and(&is_purged)
        });
        let age =
            |entry: &std::fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        let abandoned =
            entries(&self.folder.join(SCRATCH)).filter(|it| age(it) > Some(MAX_BUILD_TIME));
        purged.chain(abandoned).try_for_each(|entry| fs_err::remove_dir_all(entry.path()))
    }

    /// Removes the wheels that were used longest ago, until the rest fit.
    pub(crate) fn trim(&self, newest: &Path) -> io::Result<()> {
        let mut wheels = Vec::new();
        for path in files_under(&self.folder)? {
            if path.extension().is_some_and(|it| it == "whl")
                && !path.starts_with(self.folder.join(SCRATCH))
                && let Ok(facts) = path.metadata()
            {
                wheels.push((path == newest, facts.modified()?, facts.len(), path));
            }
        }
        wheels.sort();
        let mut total = 0;
        for (is_newest, _, size, path) in wheels.into_iter().rev() {
            total += size;
            if total > self.max_bytes && !is_newest {
                fs_err::remove_file(path)?;
            }
        }
        Ok(())
    }
}
