//! An install records new devices as the project's profiles, so that their code is pinned.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::lockfile::Lockfile;
use kpm_format::release::Release;
use kpm_format::{Error, ErrorKind, Profile, ProfileSpec, Result};
use kpm_resolver::assign;
use kpm_runtime::internal::{DeviceClass, LocalDevice};
use kpm_signing::VerifiedRelease;

use crate::devices::Requested;
use crate::lock::{Locker, Releases, Resolution, choices_in};
use crate::{Context, Project, devices};

/// Locks the project, with a new profile for each requested device that matches none. `requested`
/// then refers to those by name.
pub(super) fn lock(
    cx: &Context,
    locker: &Locker,
    project: &mut Project,
    requested: &mut Vec<Requested>,
    software: bool,
) -> Result<Resolution> {
    if project.manifest.wanted().is_empty() {
        return locker.lock(project);
    }
    record_architectures(cx, locker, project, requested, software)?;
    let resolution = locker.lock(project)?;

    // Only the pins tell whether an older driver or another mode of a GPU matches a profile.
    let (Resolution { lock, releases }, policy) = (&resolution, project.manifest.policy);
    let is_unpinned = |request: &Requested| {
        let device = kpm_resolver::complete(&request.spec, &choices_in(releases));
        let mut serving = releases.values().filter(|it| it.apis().contains(&device.api()));
        serving.any(|release| {
            assign(lock, &lock.packages[&release.name], release, &device, None, policy)
                .is_ok_and(|assignment| assignment.pinned_by.is_none())
        })
    };
    match record_requested(cx, locker, project, requested, is_unpinned)? {
        true => locker.lock(project),
        false => Ok(resolution),
    }
}

/// Records the requested devices whose architecture no profile has. With no profile and no
/// request, it records the local devices that the packages cover.
pub(super) fn record_architectures(
    cx: &Context,
    locker: &Locker,
    project: &mut Project,
    requested: &mut Vec<Requested>,
    software: bool,
) -> Result<()> {
    let architecture = |spec: &ProfileSpec| (spec.api(), kpm_resolver::newest(spec).architecture());
    let known: BTreeSet<_> = project.profiles()?.values().map(architecture).collect();
    if known.is_empty() && requested.is_empty() {
        let here = covered_here(cx, locker, project, software)?;
        record(project, here)?;
    } else if known.is_empty() || project.manifest.policy.allows_unpinned() {
        let is_new = |request: &Requested| !known.contains(&architecture(&request.spec));
        record_requested(cx, locker, project, requested, is_new)?;
    }
    Ok(())
}

/// Returns whether any was new.
fn record_requested(
    cx: &Context,
    locker: &Locker,
    project: &mut Project,
    requested: &mut Vec<Requested>,
    is_new: impl Fn(&Requested) -> bool,
) -> Result<bool> {
    let new: Vec<_> = requested.extract_if(.., |it| it.named.is_none() && is_new(it)).collect();
    if new.is_empty() {
        return Ok(false);
    }
    let mut specs = project.profiles()?;
    let is_first = specs.is_empty();
    specs.extend(by_text(new.iter().map(|request| request.spec.clone())));
    let (releases, _) = locker.solve(project, &specs)?;
    let choices = choices_in(&releases);
    let profiles = new.iter().map(|request| request.complete(cx, &choices).profile).collect();
    for added in record(project, profiles)? {
        if !is_first {
            cx.status("Adding", format!("profile `{}` ({}) to kpm.toml", added.label, added.spec));
        }
        requested.push(added);
    }
    Ok(true)
}

fn record(project: &mut Project, profiles: BTreeSet<Profile>) -> Result<Vec<Requested>> {
    let mut recorded = Vec::new();
    for profile in profiles {
        let name = project.name_for(&profile);
        project.set_profile(&name, &profile)?;
        recorded.push(Requested::named(name, ProfileSpec::Complete(profile)));
    }
    Ok(recorded)
}

fn by_text(specs: impl IntoIterator<Item = ProfileSpec>) -> BTreeMap<String, ProfileSpec> {
    specs.into_iter().map(|spec| (spec.to_string(), spec)).collect()
}

fn covered_here(
    cx: &Context,
    locker: &Locker,
    project: &Project,
    software: bool,
) -> Result<BTreeSet<Profile>> {
    let (newest, _) = locker.solve(project, &BTreeMap::new())?;
    let local =
        cx.machine.distinct_devices(&devices::apis_of(newest.values().map(|release| &**release)));
    for release in newest.values() {
        if !release.apis().is_empty()
            && !local.iter().any(|device| release.apis().contains(&device.profile.api()))
        {
            return Err(devices::none_here(cx, &release.title(), release.requirements().concat()));
        }
    }

    let covers = |releases: &Releases, profile: &Profile| {
        let mut serving =
            releases.values().filter(|release| release.apis().contains(&profile.api())).peekable();
        serving.peek().is_some()
            && serving.all(|release| {
                kpm_resolver::plan(release, profile, project.manifest.policy.into()).is_ok()
            })
    };
    let (mut covered, uncovered): (Vec<_>, Vec<_>) =
        local.into_iter().partition(|device| covers(&newest, &device.profile));

    // Fall back to an older version to cover the only GPU, but not to cover a second one.
    let mut first_failure = None;
    for device in uncovered {
        if covered.iter().any(|covered| covered.class.is_gpu() || !device.class.is_gpu()) {
            break;
        }
        let with_it = covered
            .iter()
            .chain([&device])
            .map(|device| ProfileSpec::Complete(device.profile.clone()));
        match locker.solve(project, &by_text(with_it)) {
            Ok((older, _)) if covers(&older, &device.profile) => covered.push(device),
            Ok(_) => {}
            Err(error) if error.kind == ErrorKind::NothingFits => {
                first_failure = first_failure.or(Some(error))
            }
            Err(error) => return Err(error),
        }
    }
    if let Some(error) = first_failure.take_if(|_| covered.is_empty()) {
        return Err(error);
    }
    // With code for several APIs and no GPU here, kpm cannot tell which API the user wants.
    for release in newest.values() {
        let gpu_apis = devices::gpu_apis(release);
        let stands_for_a_gpu = |device: &&LocalDevice| {
            (device.class.is_gpu() || software) && gpu_apis.contains(&device.profile.api())
        };
        let has_choice = gpu_apis.union(&release.apis()).count() > 1;
        if has_choice && !covered.iter().any(stands_for_a_gpu) {
            return Err(no_gpu(cx, release, &covered, first_failure));
        }
    }
    // Keep a software device if some package has code for no GPU in this machine.
    let is_used = |device: &LocalDevice| {
        let gpu_for = |release: &VerifiedRelease| {
            covered
                .iter()
                .any(|other| other.class.is_gpu() && release.apis().contains(&other.profile.api()))
        };
        let needed = newest
            .values()
            .any(|release| release.apis().contains(&device.profile.api()) && !gpu_for(release));
        software || needed || device.class != DeviceClass::Software
    };
    let used = covered.iter().filter(|device| is_used(device));
    Ok(used.map(|device| device.profile.for_lockfile()).collect())
}

/// The error that asks for a profile. `no_match` is why a GPU in this machine gets nothing.
fn no_gpu(
    cx: &Context,
    release: &Release,
    covered: &[&LocalDevice],
    no_match: Option<Error>,
) -> Error {
    let (built, example) = (release.apis(), devices::example_gpu(release));
    let evidence =
        cx.machine.probe(&devices::gpu_apis(release)).into_iter().map(|(api, probed)| {
            let why = probed.as_ref().map_or_else(ToString::to_string, |_| "no GPU fits".into());
            let unbuilt = if built.contains(&api) { "" } else { "; its code was not built here" };
            format!("\n{api}: {why}{unbuilt}")
        });
    let error = no_match.unwrap_or_else(|| {
        let (title, evidence) = (release.title(), evidence.collect::<String>());
        Error::new(format!("{title} is for GPUs, and this machine has none for it{evidence}"))
            .with_kind(ErrorKind::NothingFits)
    });
    let mut hints: Vec<_> = error.hint.iter().cloned().collect();
    hints.push(format!("name the device that will run it, as in `--profile {example}`"));
    let others: BTreeSet<_> = covered.iter().map(|device| device.profile.api()).collect();
    hints.extend(others.intersection(&built).map(|api| {
        format!("or, if this machine's {api} device is meant, use `--profile {}`", api.as_str())
    }));
    error.with_hint(hints.join("\n"))
}

/// Profiles recorded for CPU packages do not say which GPU a project's first GPU package is for.
pub(super) fn check_additions(
    old: &Lockfile,
    Resolution { lock, releases }: &Resolution,
    requested: &[Requested],
) -> Result<()> {
    let is_old = |name| old.packages.contains_key(name) || old.folders.contains_key(name);
    if !requested.is_empty() || !releases.keys().any(is_old) {
        return Ok(());
    }
    let on_cpus = releases.values().filter(|it| devices::is_pinned_for_cpus_only(lock, it));
    let (known, added): (Vec<_>, Vec<_>) = on_cpus.partition(|release| is_old(&release.name));
    let Some(release) = added.first().filter(|_| known.is_empty()) else { return Ok(()) };
    let (title, example) = (release.title(), devices::example_gpu(release));
    Err(Error::new(format!("{title} is for GPUs, and the project would pin it only for the CPU"))
        .with_kind(ErrorKind::NothingFits)
        .with_hint(format!(
            "name the device that will run it, as in `--profile {example}`\n\
             or, if the CPU is meant, use `--profile cpu`"
        )))
}
