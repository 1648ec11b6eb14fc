//! Changing the lockfile without fetching any code.

use std::collections::BTreeSet;

use kpm_format::lockfile::Lockfile;
use kpm_format::{Digest, Error, PackageName, Result};
use semver::Version;
use serde::Serialize;

use crate::ops::lock::{Locker, Resolution};
use crate::ops::project::Project;
use crate::ops::sources::Sources;

/// A package that came, went or moved.
#[derive(Serialize)]
pub(crate) struct Change {
    pub(crate) name: PackageName,
    pub(crate) old: Option<Version>,
    pub(crate) new: Option<Version>,
}

/// Moves the named packages, or all if none is named, to the newest versions that cover the fleet.
pub(crate) fn update(
    sources: &Sources,
    project: &Project,
    old: &Lockfile,
    names: &[PackageName],
    publisher: Option<Digest>,
) -> Result<Resolution> {
    let known: BTreeSet<_> =
        old.packages.keys().chain(project.manifest.dependencies.keys()).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(Error::new(format!("the project has no package `{name}`")).with_known(known));
    }
    let mut moving = known.iter().filter(|name| names.is_empty() || names.contains(name));
    moving.try_for_each(|name| sources.require_answer(name))?;
    let everything = || {
        Locker::new(sources, old)
            .accepting(publisher)
            .moving(old.packages.keys().cloned().collect())
    };
    if names.is_empty() {
        return everything().resolve(project);
    }
    let named =
        || Locker::new(sources, old).accepting(publisher).moving(names.iter().cloned().collect());
    // The others are held still, unless an edit to the manifest leaves no such solution.
    let resolution = match named().holding_the_rest().solve(project, &project.profiles()?) {
        Ok(_) => named().holding_the_rest().resolve(project)?,
        Err(_) => named().resolve(project)?,
    };
    if let Ok((newest, _)) = everything().solve(project, &project.profiles()?) {
        for name in names {
            if let (Some(got), Some(possible)) = (resolution.releases.get(name), newest.get(name))
                && possible.version > got.version
            {
                sources.shell.note(format!(
                    "`{name}` {} would need other packages to move too; `kpm update` lets them",
                    possible.version
                ));
            }
        }
    }
    Ok(resolution)
}

pub(crate) fn changes(old: &Lockfile, new: &Lockfile) -> Vec<Change> {
    let names: BTreeSet<_> = old.packages.keys().chain(new.packages.keys()).collect();
    let change = |name: &PackageName| {
        let (before, after) = (old.packages.get(name), new.packages.get(name));
        let differs = before.map(|locked| locked.release) != after.map(|locked| locked.release);
        let [old, new] = [before, after].map(|locked| Some(locked?.version.clone()));
        differs.then(|| Change { name: name.clone(), old, new })
    };
    names.into_iter().filter_map(change).collect()
}
