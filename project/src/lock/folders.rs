//! Packages from folders can change while the lockfile does not: it has only paths and versions.

use kpm_format::lockfile::Lockfile;
use kpm_format::{ErrorKind, Result};

use super::Locker;
use crate::Project;
use crate::sources::{Origin, ReleaseId};

impl Locker<'_> {
    /// The old lockfile with each folder's current draft, or else why it is out of date.
    pub(super) fn with_fresh_drafts(&self, project: &Project) -> Result<Result<Lockfile, String>> {
        let (sources, mut lock) = (self.sources, self.old.clone());
        let is_moved = |name: &&_| self.old.folders.get(*name) != sources.folders.locked(name);
        let mut names = self.old.folders.keys().chain(self.old.packages.keys());
        if let Some(name) = names.find(is_moved) {
            return Ok(Err(format!(
                "the folder, version or dependencies of `{name}` have changed"
            )));
        }
        for name in self.old.folders.keys() {
            let Origin::Archive(draft) = sources.origin(name)? else { continue };
            let release = sources.own_release(name, &ReleaseId::from(&draft.release))?;
            let release = sources.supplemented(release, self.old, false)?;
            match self.lock_package(project, &release, &self.old.profiles) {
                Ok(locked) => lock.packages.insert(name.clone(), locked),
                // The manifest may have dropped that profile.
                Err(error) if error.kind == ErrorKind::NothingFits => {
                    return Ok(Err(error.message));
                }
                Err(error) => return Err(error),
            };
        }
        Ok(Ok(lock))
    }
}
