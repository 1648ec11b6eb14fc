//! Choosing versions, and pinning each package's tables for each profile.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::lockfile::{LockedPackage, Lockfile, PinnedTable};
use kpm_format::manifest::Dependency;
use kpm_format::{Digest, ErrorKind, PackageName, Profile, ProfileSpec, Requirement};
use kpm_resolver::solve::{NoSolution, PassedOver, Request, SolveError, solve};
use kpm_signing::VerifiedRelease;

use crate::error::{Error, Result};
use crate::ops::devices;
use crate::ops::project::Project;
use crate::ops::sources::{Origin, ReleaseId, Sources};
use crate::ops::spec::exactly;

mod catalog;
mod folders;
mod stale;

use catalog::ProjectCatalog;
pub(crate) use stale::needed;

pub(crate) type Releases = BTreeMap<PackageName, VerifiedRelease>;

/// A lockfile with its releases.
pub(crate) struct Resolution {
    pub(crate) lock: Lockfile,
    pub(crate) releases: Releases,
}

pub(crate) struct Locker<'a> {
    sources: &'a Sources<'a>,
    /// What it says is kept wherever the manifest allows.
    old: &'a Lockfile,
    /// The packages whose locked versions do not count.
    moving: BTreeSet<PackageName>,
    /// Whether every other locked version is a must, and not a preference.
    holds_the_rest: bool,
    /// A publisher who may take the place of a pinned one.
    accepted: Option<Digest>,
}

pub(crate) fn groups_of(releases: &Releases) -> Vec<Vec<&Requirement>> {
    releases.values().flat_map(|release| release.requirements()).collect()
}

/// Adds the advice that takes more than the solver knows.
fn explain(explanation: NoSolution, catalog: &ProjectCatalog, project: &Project) -> Error {
    let near = explanation.unknown_package().and_then(|name| catalog.closest_to(name));
    let devices = explanation.misfit().map_or(&[][..], |misfit| misfit.other_devices());
    let hint = match near {
        Some(near) => format!("did you mean `{near}`?"),
        // Only a project's first install records its `--profile`.
        None if !devices.is_empty() && !project.manifest.profiles.is_empty() => {
            let commands: Vec<_> =
                devices.iter().map(|spec| format!("`kpm profile add NAME {spec}`")).collect();
            format!("first add a device that will run it, as in {}", commands.join(" or "))
        }
        None => return explanation.into(),
    };
    Error::from(explanation).with_hint(hint)
}

impl<'a> Locker<'a> {
    pub(crate) fn new(sources: &'a Sources<'a>, old: &'a Lockfile) -> Self {
        Self { sources, old, moving: BTreeSet::new(), holds_the_rest: false, accepted: None }
    }

    pub(crate) fn moving(self, moving: BTreeSet<PackageName>) -> Self {
        Self { moving, ..self }
    }

    pub(crate) fn holding_the_rest(self) -> Self {
        Self { holds_the_rest: true, ..self }
    }

    pub(crate) fn accepting(self, accepted: Option<Digest>) -> Self {
        Self { accepted, ..self }
    }

    /// The old lockfile if it is current, and otherwise the first way in which it is not.
    pub(crate) fn reuse(&self, project: &Project) -> Result<Result<Resolution, String>> {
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
        let mut releases = Releases::new();
        for (name, locked) in &self.old.packages {
            let base = self.sources.own_release(name, &ReleaseId::from(locked))?;
            let release = self.sources.supplemented(base, self.old, false)?;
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

    /// The old lockfile if it is current, and otherwise a new one that changes as little as it can.
    pub(crate) fn lock(&self, project: &Project) -> Result<Resolution> {
        match self.reuse(project)? {
            Ok(resolution) => Ok(resolution),
            Err(_) => self.resolve(project),
        }
    }

    pub(crate) fn resolve(&self, project: &Project) -> Result<Resolution> {
        let shell = self.sources.shell;
        let mut specs = project.profiles()?;
        for (name, spec) in &mut specs {
            if let Some(locked) = stale::as_locked(self.old, name, spec) {
                *spec = ProfileSpec::Complete(locked.clone());
            }
        }
        let (releases, passed_over) = self.solve(project, &specs)?;
        passed_over.iter().for_each(|version| shell.note(format!("passed over {version}")));
        let groups = groups_of(&releases);
        let profiles: BTreeMap<_, _> = specs
            .iter()
            .map(|(name, spec)| (name.clone(), devices::complete(shell, spec, &groups)))
            .collect();
        let lock_package = |(name, release): (&PackageName, _)| {
            Ok((name.clone(), self.lock_package(project, release, &profiles)?))
        };
        let packages = releases.iter().map(lock_package).collect::<Result<_>>()?;
        let folder =
            |name: &PackageName| Some((name.clone(), self.sources.folders.locked(name)?.clone()));
        let folders = releases.keys().filter_map(folder).collect();
        let lock = Lockfile { profiles, packages, folders };
        self.sources.warn_of_unused_supplements(&lock)?;
        for (name, new) in lock.packages.values().flat_map(|locked| &locked.supplements) {
            let old = self.old.releases().find(|(other, _)| *other == name).map(|(_, old)| old);
            if let Some(old) =
                old.filter(|old| old.version != new.version && new.registry.is_some())
            {
                shell.note(format!("supplement `{name}` {} -> {}", old.version, new.version));
            }
        }
        Ok(Resolution { lock, releases })
    }

    /// The releases that suit these profiles. One without a runtime counts as having the newest.
    pub(crate) fn solve(
        &self,
        project: &Project,
        specs: &BTreeMap<String, ProfileSpec>,
    ) -> Result<(Releases, Vec<PassedOver>)> {
        let requirement = |(name, dependency): (&PackageName, &Dependency)| {
            let requirement = match (dependency, self.sources.origin(name)?) {
                (_, Origin::Archive(archive)) => exactly(&archive.release.version),
                (Dependency::Registry(requirement), _) => requirement.clone(),
                (_, Origin::Registry(_)) => semver::VersionReq::STAR,
            };
            Ok((name.clone(), requirement))
        };
        let still_covered = |locked: &LockedPackage| {
            let unchanged = |name: &&String| {
                specs
                    .get(*name)
                    .is_some_and(|spec| stale::as_locked(self.old, name, spec).is_some())
            };
            locked.pins.keys().filter(unchanged).cloned().collect()
        };
        let request = Request {
            dependencies: project
                .manifest
                .wanted()
                .iter()
                .map(requirement)
                .collect::<Result<_>>()?,
            locked: self
                .old
                .packages
                .iter()
                .filter(|(name, _)| !self.moving.contains(name))
                .map(|(name, locked)| (name.clone(), locked.version.clone()))
                .collect(),
            profiles: specs
                .iter()
                .map(|(name, spec)| (name.clone(), kpm_resolver::newest(spec)))
                .collect(),
            must_cover: self
                .old
                .packages
                .iter()
                .map(|(name, locked)| (name.clone(), still_covered(locked)))
                .collect(),
            options: project.manifest.policy.into(),
        };
        let held = request.locked.iter().filter(|_| self.holds_the_rest).collect();
        let catalog =
            ProjectCatalog { moving: &self.moving, sources: self.sources, old: self.old, held };
        let solution = solve(&request, &catalog).map_err(|error| match error {
            SolveError::Catalog(error) => error,
            SolveError::NoSolution(explanation) => explain(*explanation, &catalog, project),
        })?;
        let verified = solution
            .releases
            .iter()
            .map(|(name, release)| Ok((name.clone(), catalog.verified(name, &release.version)?)));
        Ok((verified.collect::<Result<_>>()?, solution.passed_over))
    }

    fn lock_package(
        &self,
        project: &Project,
        release: &VerifiedRelease,
        profiles: &BTreeMap<String, Profile>,
    ) -> Result<LockedPackage> {
        let registry = self.sources.registry_id(&release.name)?;
        self.check_publisher(release, registry)?;
        if let Some(base) = &release.base {
            self.sources.shell.warn(format!(
                "`{}` is a supplement of `{}`, and applies only under [supplements] in kpm.toml",
                release.name, base.name
            ));
        }
        let mut pins = BTreeMap::new();
        for (name, profile) in profiles {
            if let Some(pin) = self.kept_pin(project, release, name, profile) {
                pins.insert(name.clone(), pin);
            } else if kpm_resolver::serves(release, profile.api()) {
                let tables = kpm_resolver::plan(release, profile, project.manifest.policy.into())?;
                pins.insert(
                    name.clone(),
                    tables.into_iter().map(|id| PinnedTable::new(release, id)).collect(),
                );
            } else if !(self.old.profiles.contains_key(name)
                && self.old.packages.contains_key(&release.name))
            {
                self.sources.shell.warn(format!(
                    "`{}` has no {} code, so profile `{name}` goes without it",
                    release.name,
                    profile.api()
                ));
            }
        }
        Ok(LockedPackage {
            version: release.version.clone(),
            registry,
            publisher: release.publisher,
            release: release.digest(),
            dependencies: release.dependencies.keys().cloned().collect(),
            pins,
            supplements: self.sources.locked_supplements(release)?,
        })
    }

    /// A pin stays as long as its release and profile do, even if a newer kpm would rank otherwise.
    /// Only its IR moves, to the binary that a supplement has for it.
    fn kept_pin(
        &self,
        project: &Project,
        release: &VerifiedRelease,
        name: &str,
        profile: &Profile,
    ) -> Option<Vec<PinnedTable>> {
        let locked = self
            .old
            .packages
            .get(&release.name)
            .filter(|locked| locked.release == release.digest())?;
        let pin = locked.pins.get(name).filter(|_| self.old.profiles.get(name) == Some(profile))?;
        let keep = |pinned: &PinnedTable| match release.find_table(pinned.table) {
            // It left with its supplement. Otherwise the lockfile is damaged, as using it will say.
            None => locked.supplements.is_empty().then(|| pinned.clone()),
            Some(ir) if release.table(ir).requirement.code.is_fallback() => {
                let frozen = kpm_resolver::frozen_from(release, ir, profile);
                let as_it_is = project.manifest.policy.allows_ir().then(|| pinned.clone());
                frozen.map(|id| PinnedTable::new(release, id)).or(as_it_is)
            }
            Some(_) => Some(pinned.clone()),
        };
        pin.iter().map(keep).collect()
    }

    /// An archive's publisher is pinned in the manifest, and a registry package's here.
    fn check_publisher(&self, release: &VerifiedRelease, registry: Option<Digest>) -> Result<()> {
        let (name, offered) = (&release.name, release.publisher);
        match self.old.packages.get(name).filter(|_| !self.old.folders.contains_key(name)) {
            Some(locked)
                if registry.is_some()
                    && locked.publisher != offered
                    && self.accepted != Some(offered) =>
            {
                Err(Error::new(format!(
                    "`{name}` {} is from another publisher than kpm.lock pins\npinned:  \
                     {}\noffered: {offered}",
                    release.version, locked.publisher
                ))
                .with_kind(ErrorKind::Integrity)
                .with_hint(format!(
                    "if the change is genuine, run `kpm update {name} --publisher {offered}`"
                )))
            }
            _ => Ok(()),
        }
    }
}
