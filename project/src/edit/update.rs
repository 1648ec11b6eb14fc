//! Changing the lockfile without fetching any code.

use std::collections::BTreeSet;

use kpm_format::lockfile::Lockfile;
use kpm_format::{Digest, Error, PackageName, Result};
use semver::Version;
use serde::Serialize;

use crate::analyze::diff;
use crate::lock::{Locker, Resolution, budgets};
use crate::sources::Sources;
use crate::{Context, Project};

/// A package that was added, removed or updated.
#[derive(Serialize)]
pub struct Change {
    pub name: PackageName,
    pub old: Option<Version>,
    pub new: Option<Version>,
}

/// The changes that an update makes only on the user's word.
#[derive(Clone, Copy, Default)]
pub struct Accepted {
    /// May replace a pinned publisher.
    pub publisher: Option<Digest>,
    pub host_code: bool,
}

/// The lockfile before and after.
pub struct Relocked {
    pub old: Option<Lockfile>,
    pub new: Lockfile,
}

/// `kpm lock`: moves as little as possible.
pub fn lock(cx: &Context, allow_host_code: bool) -> Result<Relocked> {
    relock(cx, false, |sources, project, old| {
        Locker::new(sources, old).allowing_host_code(allow_host_code).lock(project)
    })
}

/// Moves the named packages, or all if none is named, to the newest versions that cover every
/// profile.
pub fn update(
    cx: &Context,
    names: &[PackageName],
    accepted: Accepted,
    dry_run: bool,
) -> Result<Relocked> {
    relock(cx, dry_run, |sources, project, old| newest(sources, project, old, names, accepted))
}

fn relock(
    cx: &Context,
    dry_run: bool,
    resolve: impl Fn(&Sources, &Project, &Lockfile) -> Result<Resolution>,
) -> Result<Relocked> {
    Project::find(cx)?.change(cx, |project| {
        let (sources, saved) = (Sources::new(cx, &project)?, project.read_lock()?);
        let old = saved.clone().unwrap_or_default();
        let new = resolve(&sources, &project, &old)?;
        diff::of_pins(&sources, &old, &new)?
            .iter()
            .for_each(|summary| cx.status("Compared", summary));
        budgets::enforce(&sources, &project.manifest, &old, &new)?;
        if !dry_run {
            project.save(Some(&new.lock))?;
        }
        Ok(Relocked { old: saved, new: new.lock })
    })
}

fn newest(
    sources: &Sources,
    project: &Project,
    old: &Lockfile,
    names: &[PackageName],
    accepted: Accepted,
) -> Result<Resolution> {
    let known: BTreeSet<_> =
        old.packages.keys().chain(project.manifest.dependencies.keys()).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(Error::new(format!("the project has no package `{name}`")).with_known(known));
    }
    let mut moving = known.iter().filter(|name| names.is_empty() || names.contains(name));
    moving.try_for_each(|name| sources.require_answer(name))?;
    let locker = || {
        Locker::new(sources, old)
            .accepting(accepted.publisher)
            .allowing_host_code(accepted.host_code)
    };
    let everything = || locker().moving(old.packages.keys().cloned().collect());
    if names.is_empty() {
        return everything().resolve(project);
    }
    let named = || locker().moving(names.iter().cloned().collect());
    // The others keep their versions, unless an edit to the manifest makes that impossible.
    let resolution = match named().holding_the_rest().solve(project, &project.profiles()?) {
        Ok(_) => named().holding_the_rest().resolve(project)?,
        Err(_) => named().resolve(project)?,
    };
    if let Ok((newest, _)) = everything().solve(project, &project.profiles()?) {
        for name in names {
            if let (Some(got), Some(possible)) = (resolution.releases.get(name), newest.get(name))
                && possible.version > got.version
            {
                sources.cx.note(format!(
                    "`{name}` {} would need other packages to move too; `kpm update` allows that",
                    possible.version
                ));
            }
        }
    }
    Ok(resolution)
}

pub fn changes(old: &Lockfile, new: &Lockfile) -> Vec<Change> {
    let names: BTreeSet<_> = old.packages.keys().chain(new.packages.keys()).collect();
    let change = |name: &PackageName| {
        let (before, after) = (old.packages.get(name), new.packages.get(name));
        let differs = before.map(|locked| locked.release) != after.map(|locked| locked.release);
        let [old, new] = [before, after].map(|locked| Some(locked?.version.clone()));
        differs.then(|| Change { name: name.clone(), old, new })
    };
    names.into_iter().filter_map(change).collect()
}
