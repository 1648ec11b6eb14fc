//! The supplements that the project's own manifest lists. They are outside version solving: each
//! release gets those that were made for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kpm_format::lockfile::{LockedPackage, Lockfile};
use kpm_format::manifest::Dependency;
use kpm_format::{Error, ErrorKind, PackageName, Result, ResultExt};
use kpm_signing::{Authority, VerifiedRelease};

use super::{Origin, ReleaseId, Sources, archive_paths};
use crate::Project;
use crate::archive::OpenArchive;

impl Sources<'_> {
    pub fn supplement_names(&self) -> impl Iterator<Item = &PackageName> {
        self.supplements.keys()
    }

    pub fn is_archive(&self, name: &PackageName) -> bool {
        self.archive_paths.contains_key(name)
    }

    /// Applies the project's unsaved edits to `[supplements]`, whose archives are not on disk yet.
    pub fn with_unsaved_supplements(
        mut self,
        project: &Project,
        archives: Vec<OpenArchive>,
    ) -> Self {
        self.supplements = project.manifest.supplements.clone();
        self.archive_paths = archive_paths(&project.manifest, &self.folders);
        let named = |archive: OpenArchive| (archive.release.name.clone(), Arc::new(archive));
        self.archives.get_mut().extend(archives.into_iter().map(named));
        self
    }

    /// `original` merged with its listed supplements. Those in `lock` keep their versions, unless
    /// `may_move` is set.
    pub fn supplemented(
        &self,
        mut original: VerifiedRelease,
        lock: &Lockfile,
        may_move: bool,
    ) -> Result<VerifiedRelease> {
        for name in self.supplements.keys() {
            if let Some(supplement) = self.supplement_of(&original, name, lock, may_move)? {
                original = self.merge(original, supplement)?;
            }
        }
        Ok(original)
    }

    pub(super) fn merge(
        &self,
        original: VerifiedRelease,
        supplement: VerifiedRelease,
    ) -> Result<VerifiedRelease> {
        let (name, own) = (supplement.name.clone(), original.blobs.len());
        let merged = original.with_supplement(supplement);
        let merged = merged.context(|| format!("cannot use the supplement `{name}`"))?;
        let added = merged.blobs[own..].iter().map(|blob| (blob.digest, name.clone()));
        self.supplied_by.borrow_mut().extend(added);
        Ok(merged)
    }

    /// What a lockfile records of the supplements in a merged view.
    pub fn locked_supplements(
        &self,
        merged: &VerifiedRelease,
    ) -> Result<BTreeMap<PackageName, LockedPackage>> {
        let record = |supplement: &VerifiedRelease| {
            Ok((supplement.name.clone(), self.locked_alone(supplement)?))
        };
        merged.supplements().iter().map(record).collect()
    }

    /// A lockfile's entry for a release, with no dependencies, pins or supplements.
    pub(super) fn locked_alone(&self, release: &VerifiedRelease) -> Result<LockedPackage> {
        Ok(LockedPackage {
            host_code: false,
            triton: false,
            version: release.version.clone(),
            registry: self.registry_id(&release.name)?,
            publisher: release.publisher,
            release: release.digest(),
            dependencies: Vec::new(),
            pins: BTreeMap::new(),
            supplements: BTreeMap::new(),
        })
    }

    /// Warns about listed supplements that `lock` does not use.
    pub fn warn_of_unused_supplements(&self, lock: &Lockfile) -> Result<()> {
        for name in self.supplements.keys().filter(|name| locked(lock, name).is_none()) {
            let Some(original) = self.newest_supplement(name)?.original.clone() else { continue };
            let why = match lock.packages.get(&original.name) {
                Some(locked) => format!(
                    "the project has another release, {}; `kpm freeze {}` compiles that one's IR",
                    locked.version, original.name
                ),
                None => "the project does not depend on that package".into(),
            };
            self.cx.warn(format!(
                "the supplement `{name}` is ignored: it is for `{}` {}\n{why}",
                original.name, original.version
            ));
        }
        Ok(())
    }

    pub fn newest_supplement(&self, name: &PackageName) -> Result<VerifiedRelease> {
        self.supplement(name, &self.supplement_versions(name)?[0])
    }

    fn supplement_of(
        &self,
        original: &VerifiedRelease,
        name: &PackageName,
        lock: &Lockfile,
        may_move: bool,
    ) -> Result<Option<VerifiedRelease>> {
        let registry = self.registry_id(name)?;
        let pinned =
            locked(lock, name).filter(|(.., old)| registry.is_some() && old.registry == registry);
        if let (Some((package, of, old)), Some(Dependency::Registry(requirement))) =
            (pinned, self.supplements.get(name))
            && requirement.matches(&old.version)
        {
            if *package != original.name {
                return Ok(None);
            } else if of.release == original.digest() && !may_move {
                return self.supplement(name, &old.into()).map(Some);
            }
        }
        for id in self.supplement_versions(name)? {
            let supplement = self.supplement(name, &id)?;
            if supplement.original.as_ref().is_some_and(|of| of.name != original.name) {
                break;
            } else if supplement.supplements_release(original) {
                self.check_new_choice(&supplement, pinned.map(|(.., old)| old))?;
                return Ok(Some(supplement));
            }
        }
        Ok(None)
    }

    /// As for a dependency: the index is current, and the publisher is the one that was pinned.
    fn check_new_choice(&self, new: &VerifiedRelease, old: Option<&LockedPackage>) -> Result<()> {
        let name = &new.name;
        if let Origin::Registry(connection) = self.origin(name)? {
            let fresh = connection.head.check_fresh(jiff::Timestamp::now());
            fresh.context(|| format!("cannot choose a version of `{name}`"))?;
        }
        let Some(old) = old.filter(|old| old.publisher != new.publisher) else { return Ok(()) };
        Err(Error::new(format!(
            "the supplement `{name}` {} is from another publisher than kpm.lock pins\n\
             pinned:  {}\noffered: {}",
            new.version, old.publisher, new.publisher
        ))
        .with_kind(ErrorKind::Integrity)
        .with_hint("if the change is genuine, delete the supplement's table from kpm.lock"))
    }

    /// The allowed versions that are not withdrawn, newest first. There is at least one.
    fn supplement_versions(&self, name: &PackageName) -> Result<Vec<ReleaseId>> {
        let connection = match self.origin(name)? {
            Origin::Archive(archive) => return Ok(vec![ReleaseId::from(&archive.release)]),
            Origin::Registry(connection) => connection,
        };
        let requirement = match self.supplements.get(name) {
            Some(Dependency::Registry(requirement)) => requirement,
            _ => &semver::VersionReq::STAR,
        };
        let mut versions = Vec::new();
        for entry in connection.package(name)?.versions.iter().rev() {
            if requirement.matches(&entry.version) && entry.yanked.is_none() {
                let publisher = self.publisher(&connection, entry.publisher)?;
                let roots = Some(connection.head.roots());
                let revoker = Authority { publisher: &publisher, roots }.revoker(entry.release);
                versions.extend(revoker.is_none().then(|| ReleaseId::from(entry)));
            }
        }
        if versions.is_empty() {
            return Err(Error::new(format!(
                "registry `{}` has no supplement `{name}` that matches {requirement}",
                connection.name
            ))
            .with_hint("fix its line under [supplements] in kpm.toml"));
        }
        Ok(versions)
    }

    fn supplement(&self, name: &PackageName, id: &ReleaseId) -> Result<VerifiedRelease> {
        let release = self.own_release(name, id)?;
        if release.original.is_none() {
            return Err(Error::new(format!("`{name}` {} is not a supplement", release.version))
                .with_hint("move it from [supplements] to [dependencies] in kpm.toml"));
        }
        Ok(release)
    }
}

/// Finds a supplement in `lock`. Returns its original's name and entry, then its own entry.
fn locked<'a>(
    lock: &'a Lockfile,
    name: &PackageName,
) -> Option<(&'a PackageName, &'a LockedPackage, &'a LockedPackage)> {
    lock.packages.iter().find_map(|(package, of)| Some((package, of, of.supplements.get(name)?)))
}
