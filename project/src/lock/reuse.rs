//! Reusing the old lockfile unchanged, after checking it against its releases.

use kpm_format::{PackageName, Profile, Result};

use super::{Locker, Releases, Resolution, stale};
use crate::Project;
use crate::sources::ReleaseId;

impl Locker<'_> {
    /// The old lockfile if it is current, or else the first reason why it is not.
    pub fn reuse(&self, project: &Project) -> Result<Result<Resolution, String>> {
        match self.with_fresh_drafts(project)? {
            Ok(lock) => Locker::new(self.sources, &lock).reuse_unchanged(project),
            Err(reason) => Ok(Err(reason)),
        }
    }

    fn reuse_unchanged(&self, project: &Project) -> Result<Result<Resolution, String>> {
        if let Some(reason) =
            stale::reason(self.old, &project.manifest, &project.profiles()?, self.sources)?
        {
            return Ok(Err(reason));
        }
        self.sources.use_lockfile(self.old);
        let mut releases = Releases::new();
        for (name, locked) in &self.old.packages {
            let original = self.sources.own_release(name, &ReleaseId::from(locked))?;
            let release = self.sources.supplemented(original, self.old, false)?;
            if self.sources.locked_supplements(&release)? != locked.supplements {
                return Ok(Err(format!(
                    "it has other supplements of `{name}` than kpm.toml lists"
                )));
            }
            releases.insert(name.clone(), release);
        }
        // A merge can leave a lockfile that is well formed and disagrees with its releases.
        for (name, release) in &releases {
            let locked = &self.old.packages[name];
            if locked.host_code != release.has_builds()
                || locked.triton == release.triton.is_empty()
            {
                return Ok(Err(format!("it is wrong about whether `{name}` has host code")));
            }
            let unmet = |(dependency, requirement): &(&PackageName, &semver::VersionReq)| {
                !locked.dependencies.contains(dependency)
                    || !releases
                        .get(dependency)
                        .is_some_and(|found| requirement.matches(&found.version))
            };
            if let Some((dependency, requirement)) = release.dependencies.iter().find(unmet) {
                return Ok(Err(format!(
                    "`{name}` needs `{dependency}` {requirement}, which it lacks"
                )));
            }
            let unpinned = |(profile_name, profile): &(&String, &Profile)| {
                kpm_resolver::serves(release, profile.api())
                    && self.kept_pin(project, release, profile_name, profile).is_none()
            };
            if let Some((profile, _)) = self.old.profiles.iter().find(unpinned) {
                return Ok(Err(format!(
                    "it has no pin of `{name}` for profile `{profile}` that the policy allows"
                )));
            }
        }
        self.sources.warn_of_unused_supplements(self.old)?;
        Ok(Ok(Resolution { lock: self.old.clone(), releases }))
    }
}
