//! Choosing versions, and pinning each package's tables for each profile.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::lockfile::Lockfile;
use kpm_format::{Digest, PackageName, ProfileSpec, Result};
use kpm_resolver::Choices;
use kpm_signing::VerifiedRelease;

use crate::sources::Sources;
use crate::{Project, devices};

pub mod budgets;
mod catalog;
mod folders;
mod host_code;
mod pins;
mod reuse;
mod stale;
mod versions;

pub use stale::{as_locked, needed};

pub type Releases = BTreeMap<PackageName, VerifiedRelease>;

/// A lockfile with its releases.
pub struct Resolution {
    pub lock: Lockfile,
    pub releases: Releases,
}

pub struct Locker<'a> {
    sources: &'a Sources<'a>,
    /// The existing lockfile. Its choices are kept wherever the manifest allows.
    old: &'a Lockfile,
    /// The packages whose locked versions are ignored.
    moving: BTreeSet<PackageName>,
    /// Whether every other locked version is required, and not only preferred.
    holds_the_rest: bool,
    /// A publisher who may replace a pinned one.
    accepted: Option<Digest>,
    /// Whether a package may gain host code.
    allows_host_code: bool,
}

pub fn choices_in(releases: &Releases) -> Choices<'_> {
    Choices::of(releases.values().map(|release| &**release))
}

impl<'a> Locker<'a> {
    pub fn new(sources: &'a Sources<'a>, old: &'a Lockfile) -> Self {
        Self {
            sources,
            old,
            moving: BTreeSet::new(),
            holds_the_rest: false,
            accepted: None,
            allows_host_code: false,
        }
    }

    pub fn moving(self, moving: BTreeSet<PackageName>) -> Self {
        Self { moving, ..self }
    }

    pub fn holding_the_rest(self) -> Self {
        Self { holds_the_rest: true, ..self }
    }

    pub fn accepting(self, accepted: Option<Digest>) -> Self {
        Self { accepted, ..self }
    }

    pub fn allowing_host_code(self, allows_host_code: bool) -> Self {
        Self { allows_host_code, ..self }
    }

    /// The old lockfile if it is current, and otherwise a new one that changes as little as it can.
    pub fn lock(&self, project: &Project) -> Result<Resolution> {
        match self.reuse(project)? {
            Ok(resolution) => Ok(resolution),
            Err(reason) => {
                tracing::debug!(reason, "kpm.lock is out of date");
                self.resolve(project)
            }
        }
    }

    pub fn resolve(&self, project: &Project) -> Result<Resolution> {
        let cx = self.sources.cx;
        let mut specs = project.profiles()?;
        for (name, spec) in &mut specs {
            if let Some(locked) = as_locked(self.old, name, spec) {
                *spec = ProfileSpec::Complete(locked.clone());
            }
        }
        let (releases, passed_over) = self.solve(project, &specs)?;
        passed_over.iter().for_each(|version| cx.note(format!("passed over {version}")));
        let groups = choices_in(&releases);
        let profiles: BTreeMap<_, _> = specs
            .iter()
            .map(|(name, spec)| (name.clone(), devices::complete(cx, spec, &groups)))
            .collect();
        let lock_package = |(name, release): (&PackageName, _)| {
            Ok((name.clone(), self.lock_package(project, release, &profiles)?))
        };
        let packages = releases.iter().map(lock_package).collect::<Result<_>>()?;
        let folder =
            |name: &PackageName| Some((name.clone(), self.sources.folders.locked(name)?.clone()));
        let folders = releases.keys().filter_map(folder).collect();
        let lock = Lockfile { profiles, packages, folders };
        if !self.allows_host_code {
            host_code::check_none_gained(&project.manifest, self.old, &lock)?;
        }
        self.sources.warn_of_unused_supplements(&lock)?;
        for (name, new) in lock.packages.values().flat_map(|locked| &locked.supplements) {
            let old = self.old.releases().find(|(other, _)| *other == name).map(|(_, old)| old);
            if let Some(old) =
                old.filter(|old| old.version != new.version && new.registry.is_some())
            {
                cx.note(format!("supplement `{name}` {} -> {}", old.version, new.version));
            }
        }
        Ok(Resolution { lock, releases })
    }
}
