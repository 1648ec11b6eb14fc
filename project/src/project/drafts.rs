//! This machine's half of the lockfile: the releases that it packed from folders.

use kpm_format::Result;
use kpm_format::lockfile::{DRAFTS_PATH, Lockfile};
use kpm_store::atomic::{self, folder_of};

use super::Project;

impl Project {
    /// Unlike kpm.lock, this is written under `--locked` too.
    pub fn save_drafts(&self, lock: &Lockfile) -> Result<()> {
        let (path, text) = (self.dir.join(DRAFTS_PATH), lock.render_drafts());
        if lock.folders.is_empty() || std::fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        atomic::write(&folder_of(&path).join(".gitignore"), b"*\n")?;
        Ok(atomic::write(&path, text.as_bytes())?)
    }
}
