//! Which builds of a release run on a device, and which of their entries it needs.

use std::collections::BTreeSet;

use kpm_format::library::{Build, Modules, PartId};
use kpm_format::release::Release;
use kpm_format::{Code, Profile};

use crate::alternatives::{self, Cell};
use crate::library::Status;
use crate::{Options, Slimming};

pub(crate) fn modules_of<'a>(release: &'a Release, build: &Build) -> Vec<&'a [Modules]> {
    build.libraries.iter().map(|it| &*release.library_code[it.code].modules).collect()
}

/// Each library that the device needs, by its position in the build.
pub(crate) fn needed<'a>(
    release: &'a Release,
    build: &Build,
    profile: &Profile,
) -> Vec<(usize, Cell<'a>)> {
    let sets = alternatives::sets(build.libraries.iter().map(|it| (Some(()), &*it.path)));
    let cells = alternatives::cells(&modules_of(release, build), &sets, profile);
    let best = |set: &Vec<usize>| {
        let required = set.iter().copied().filter(|it| !build.libraries[*it].optional);
        // Of alternatives that all fail, one for this API has the most useful reason.
        required.max_by_key(|it| (cells[*it].verdict.status, cells[*it].verdict.needed > 0))
    };
    let best = sets.iter().filter_map(best).filter(|it| cells[*it].excuse.is_none());
    best.map(|position| (position, cells[position].clone())).collect()
}

/// The worst status among the libraries that the device needs.
pub fn status(release: &Release, build: &Build, profile: &Profile) -> Status {
    let apis = release.apis_of(build);
    if !apis.is_empty() && !apis.contains(&profile.api()) {
        return Status::CannotRun;
    }
    let statuses = needed(release, build, profile).into_iter().map(|(_, it)| it.verdict.status);
    statuses.min().unwrap_or(Status::Binary)
}

/// That of the best build.
pub fn best_status(release: &Release, profile: &Profile) -> Status {
    let statuses = release.builds.iter().map(|build| status(release, build, profile));
    statuses.max().unwrap_or(Status::Binary)
}

pub fn covers(release: &Release, build: &Build, profile: &Profile, options: Options) -> bool {
    status(release, build, profile).suffices(options)
}

/// The build that is nearest to covering the device.
pub(crate) fn nearest<'a>(release: &'a Release, profile: &Profile) -> Option<&'a Build> {
    let rank = |build: &&Build| {
        (status(release, build, profile), release.apis_of(build).contains(&profile.api()))
    };
    release.builds.iter().max_by_key(rank)
}

/// The parts of a build that `kpm slim` would keep for these devices, less the IR that the policy
/// denies.
pub fn kept(
    release: &Release,
    build: &Build,
    profiles: &[Profile],
    options: Options,
) -> BTreeSet<PartId> {
    let mut kept = BTreeSet::new();
    for library in &build.libraries {
        let code = &release.library_code[library.code];
        // A static library is linked later, for GPUs that only its user knows.
        let slimming = Slimming::of(&code.modules, profiles).filter(|_| !code.modules.is_empty());
        for (group, contents) in code.groups.iter().enumerate() {
            let codes: Vec<_> = contents.parts.iter().flat_map(|it| it.codes()).cloned().collect();
            let mut stays = match &slimming {
                Some(slimming) => slimming.keeps(&codes).into_iter(),
                None => vec![true; codes.len()].into_iter(),
            };
            let is_denied = |it: &Code| !options.allow_ir && it.is_fallback() && it.api().is_some();
            for (part, contents) in contents.parts.iter().enumerate() {
                let wanted =
                    contents.codes().zip(&mut stays).filter(|(it, stays)| *stays && !is_denied(it));
                kept.extend((wanted.count() > 0).then_some(PartId {
                    code: library.code,
                    group,
                    part,
                }));
            }
        }
    }
    kept
}

/// What a lockfile pins for a device: its parts in every build that covers it.
pub fn pin(release: &Release, profile: &Profile, options: Options) -> BTreeSet<PartId> {
    let covering = release.builds.iter().filter(|it| covers(release, it, profile, options));
    covering.flat_map(|it| kept(release, it, std::slice::from_ref(profile), options)).collect()
}
