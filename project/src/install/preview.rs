//! Resolving a package's name for `inspect`, `explain`, `diff` and `test`. It means the release
//! that an install would choose.

use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::Dependency;
use kpm_format::{Error, ErrorKind, PackageName, Result};
use kpm_signing::{Authority, VerifiedRelease};
use semver::Version;

use super::new_profiles;
use crate::devices::Requested;
use crate::lock::Locker;
use crate::sources::{Origin, ReleaseId, Sources};
use crate::spec::PackageSpec;
use crate::{Event, Project};

/// The release, with the lockfile if that pins it. `project` is edited as by an install, and must
/// not be saved.
pub fn release_for(
    sources: &Sources,
    project: &mut Project,
    spec: &PackageSpec,
    requested: &[Requested],
) -> Result<(VerifiedRelease, Option<Lockfile>)> {
    let name = &spec.name;
    let required = spec.requirement.clone().or(match project.manifest.dependencies.get(name) {
        Some(Dependency::Registry(requirement)) => Some(requirement.clone()),
        _ => match project.manifest.supplements.get(name) {
            Some(Dependency::Registry(requirement)) => Some(requirement.clone()),
            _ => None,
        },
    });
    let (lock, origin) = (project.read_lock()?.unwrap_or_default(), sources.origin(name)?);
    let is_current = |locked: &ReleaseId, registry| match &origin {
        Origin::Archive(archive) => archive.release.digest() == locked.digest,
        Origin::Registry(connection) => {
            registry == Some(connection.head.roots().id())
                && required.as_ref().is_none_or(|required| required.matches(&locked.version))
        }
    };
    let locked = lock.releases().find(|(other, _)| *other == name);
    if let Some((id, registry)) = locked.map(|(_, it)| (ReleaseId::from(it), it.registry))
        && sources.folders.locked(name).is_none()
        && is_current(&id, registry)
    {
        let release = sources.release(name, &id)?;
        return Ok((release, lock.packages.contains_key(name).then_some(lock)));
    }
    let connection = match origin {
        Origin::Archive(archive) => {
            return Ok((sources.release(name, &ReleaseId::from(&archive.release))?, None));
        }
        Origin::Registry(connection) => connection,
    };

    let (index, required) = (connection.package(name)?, required.unwrap_or_default());
    let mut ranked = Vec::new();
    for entry in index.versions.iter().filter(|entry| required.matches(&entry.version)) {
        let publisher = sources.publisher(&connection, entry.publisher)?;
        let authority = Authority { publisher: &publisher, roots: Some(connection.head.roots()) };
        ranked.push(((authority.revoker(entry.release).is_none(), entry.yanked.is_none()), entry));
    }
    // If all are withdrawn, show a yanked one, or else report why a revoked one is refused.
    let newest = ranked.iter().max_by_key(|(rank, entry)| (*rank, &entry.version));
    let Some(&(_, newest)) = newest else {
        let registry = &connection.name;
        return Err(Error::new(format!(
            "registry `{registry}` has no `{name}` that matches {required}"
        )));
    };
    let mut chosen = newest;
    let usable = ranked.iter().filter(|(rank, _)| *rank == (true, true));
    if usable.count() > 1 && !project.manifest.supplements.contains_key(name) {
        project.set_dependency(name, &Dependency::Registry(required))?;
        match solve(sources, project, &lock, name, requested) {
            Ok(version) => chosen = index.get(&version).unwrap_or(newest),
            // A package that cannot be installed is the one that most needs explaining.
            Err(error) => sources.cx.note(format!(
                "taking the newest `{name}`, since an install would fail\n{}",
                error.message.lines().next().unwrap_or_default()
            )),
        }
    }
    let release = sources.release(name, &chosen.into())?;
    if let Some(reason) = &chosen.yanked {
        let (package, version) = (name.clone(), chosen.version.clone());
        sources.cx.report(Event::Yanked { package, version, reason: reason.clone() });
    }
    Ok((release, None))
}

fn solve(
    sources: &Sources,
    project: &mut Project,
    lock: &Lockfile,
    name: &PackageName,
    requested: &[Requested],
) -> Result<Version> {
    let locker = Locker::new(sources, lock);
    let (quiet, requested) = (sources.cx.silent(), &mut requested.to_vec());
    match new_profiles::record_architectures(&quiet, &locker, project, requested, false) {
        // A machine with no device for it still gets the version that suits the other packages.
        Err(error) if error.kind != ErrorKind::NothingFits => return Err(error),
        _ => {}
    }
    let (releases, passed_over) = locker.solve(project, &project.profiles()?)?;
    passed_over.iter().for_each(|version| sources.cx.note(format!("passed over {version}")));
    Ok(releases[name].version.clone())
}
