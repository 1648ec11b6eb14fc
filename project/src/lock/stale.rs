//! Whether a lockfile still matches its manifest. This needs no registry.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::{Dependency, Manifest};
use kpm_format::{PackageName, Profile, ProfileSpec, Result};

use crate::sources::{Origin, Sources};

/// The first reason why `lock` is out of date.
pub(super) fn reason(
    lock: &Lockfile,
    manifest: &Manifest,
    profiles: &BTreeMap<String, ProfileSpec>,
    sources: &Sources,
) -> Result<Option<String>> {
    for (name, dependency) in &manifest.wanted() {
        let Some(locked) = lock.packages.get(name) else {
            return Ok(Some(format!("it lacks `{name}`")));
        };
        match dependency {
            Dependency::Registry(requirement) if !requirement.matches(&locked.version) => {
                return Ok(Some(format!(
                    "it has `{name}` {}, and kpm.toml asks for {requirement}",
                    locked.version
                )));
            }
            Dependency::Registry(_) | Dependency::Path { .. } => {}
            Dependency::Archive { path, .. } => {
                if let Origin::Archive(archive) = sources.origin(name)?
                    && archive.release.digest() != locked.release
                {
                    return Ok(Some(format!(
                        "`{path}` is not the release of `{name}` that it has"
                    )));
                }
            }
        }
    }
    let needed = needed(lock, manifest);
    if let Some(name) = needed.iter().find(|name| !lock.packages.contains_key(name)) {
        return Ok(Some(format!("it lacks `{name}`")));
    }
    for (name, locked) in &lock.packages {
        if !needed.contains(name) {
            return Ok(Some(format!("it has `{name}`, which nothing depends on")));
        }
        if locked.registry != sources.registry_id(name)? {
            return Ok(Some(format!("it has `{name}` from another source than kpm.toml does")));
        }
    }
    let changed =
        |name: &&String| profiles.get(*name).and_then(|spec| as_locked(lock, name, spec)).is_none();
    Ok(profiles
        .keys()
        .chain(lock.profiles.keys())
        .find(changed)
        .map(|name| format!("profile `{name}` has changed")))
}

/// The locked profile, if the manifest's still matches it. One written without a runtime keeps the
/// runtime that it was locked with.
pub fn as_locked<'a>(lock: &'a Lockfile, name: &str, spec: &ProfileSpec) -> Option<&'a Profile> {
    lock.profiles.get(name).filter(|locked| spec.describes(locked))
}

/// The manifest's direct and transitive dependencies.
pub fn needed(lock: &Lockfile, manifest: &Manifest) -> BTreeSet<PackageName> {
    reachable(lock, manifest.wanted().keys().collect())
}

/// These packages, and all that they depend on.
pub(super) fn reachable<'a>(
    lock: &'a Lockfile,
    mut waiting: Vec<&'a PackageName>,
) -> BTreeSet<PackageName> {
    let mut needed = BTreeSet::new();
    while let Some(name) = waiting.pop() {
        if needed.insert(name.clone()) {
            waiting.extend(lock.packages.get(name).iter().flat_map(|locked| &locked.dependencies));
            waiting.extend(lock.folders.get(name).iter().flat_map(|locked| &locked.dependencies));
        }
    }
    needed
}
