//! Which tables each device needs. All of this is settled before any code is fetched.

use std::collections::BTreeSet;

use kpm_format::api::Api;
use kpm_format::blob::Blob;
use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::Policy;
use kpm_format::release::TableId;
use kpm_format::{Error, PackageName, Profile, Result};
use kpm_resolver::library::Status;
use kpm_resolver::{Assignment, builds};
use kpm_runtime::internal::LocalDevice;
use kpm_signing::VerifiedRelease;

use super::Options;
use crate::devices::{Device, Requested};
use crate::libraries::{Target, Wanted};
use crate::lock::{Resolution, choices_in};
use crate::variants::modules_by_code;
use crate::{Context, Event, devices};

/// What one device gets of one package.
pub struct Selection {
    pub package: PackageName,
    pub profile: Profile,
    pub assignment: Assignment,
    /// The device, if it is in this machine.
    pub local: Option<LocalDevice>,
}

impl Selection {
    /// The profile that pins it, so that a driver update changes no installed file.
    fn as_locked(&self, lock: &Lockfile) -> Profile {
        let locked = self.assignment.pinned_by.as_ref().and_then(|name| lock.profiles.get(name));
        locked.cloned().unwrap_or_else(|| self.profile.for_lockfile())
    }
}

struct Chooser<'a> {
    cx: &'a Context,
    policy: Policy,
    resolution: &'a Resolution,
}

pub(crate) fn for_install(
    cx: &Context,
    policy: Policy,
    resolution: &Resolution,
    requested: &[Requested],
    options: &Options,
) -> Result<Vec<Selection>> {
    let chooser = Chooser { cx, policy, resolution };
    let selections = if requested.is_empty() {
        chooser.for_this_machine(options)?
    } else {
        chooser.for_stand_ins(requested)?
    };
    selections.iter().for_each(|selection| chooser.announce(selection));
    Ok(selections)
}

/// The requested profiles, or else all of the project's. This machine's devices play no part.
pub(crate) fn for_bundle(
    cx: &Context,
    policy: Policy,
    resolution: &Resolution,
    requested: &[Requested],
) -> Result<Vec<Selection>> {
    let chooser = Chooser { cx, policy, resolution };
    let mut selections = chooser.for_stand_ins(requested)?;
    for release in chooser.with_code().filter(|_| requested.is_empty()) {
        selections.extend(chooser.every_pin(release)?);
    }
    selections.iter().for_each(|selection| chooser.announce(selection));
    Ok(selections)
}

/// What the selections want of each whole library.
pub(crate) fn libraries<'a>(
    resolution: &'a Resolution,
    selections: &[Selection],
    policy: Policy,
) -> Vec<Wanted<'a>> {
    let wanted = |(name, release): (&PackageName, &'a VerifiedRelease)| {
        let targets = selections.iter().filter(|it| it.package == *name).map(|it| Target {
            profile: it
                .local
                .as_ref()
                .map_or(it.profile.clone(), |_| it.as_locked(&resolution.lock)),
            pinned_by: it.assignment.pinned_by.clone(),
            is_local: it.local.is_some(),
        });
        let locked = &resolution.lock.packages[name];
        Wanted { release, locked, targets: targets.collect(), options: policy.into() }
    };
    let libraries =
        resolution.releases.iter().filter(|(_, release)| release.has_builds()).map(wanted);
    // A library for NVIDIA's GPUs is of no use on an AMD node.
    libraries.filter(|it| !it.targets.is_empty() || it.release.apis().is_empty()).collect()
}

/// The CPU that was asked for, if any was.
pub(crate) fn cpu_among(requested: &[Requested]) -> Option<Profile> {
    requested.iter().find(|it| it.spec.api() == Api::Cpu).map(|it| kpm_resolver::newest(&it.spec))
}

/// Every blob that the selections need, and every package's data files.
pub(crate) fn blobs<'a>(
    resolution: &'a Resolution,
    selections: &'a [Selection],
) -> impl Iterator<Item = (&'a PackageName, &'a Blob)> {
    resolution.releases.iter().flat_map(move |(name, release)| {
        let wanted = selections
            .iter()
            .filter(|selection| selection.package == *name)
            .flat_map(|selection| selection.assignment.tables.iter().copied());
        let files = release
            .tables()
            .filter(|(_, table)| table.requirement.code.is_file())
            .map(|(id, _)| id);
        release
            .blobs_for(wanted.chain(files).collect::<BTreeSet<TableId>>())
            .into_iter()
            .map(move |blob| (name, blob))
    })
}

impl Chooser<'_> {
    fn assign(
        &self,
        release: &VerifiedRelease,
        device: &Device,
    ) -> Result<Selection, kpm_resolver::AssignError> {
        let lock = &self.resolution.lock;
        let assignment = kpm_resolver::assign(
            lock,
            &lock.packages[&release.name],
            release,
            &device.profile,
            device.named.as_deref(),
            self.policy,
        )?;
        Ok(Selection {
            package: release.name.clone(),
            profile: device.profile.clone(),
            assignment,
            local: device.local.clone(),
        })
    }

    fn with_code(&self) -> impl Iterator<Item = &VerifiedRelease> {
        self.resolution.releases.values().filter(|release| !release.apis().is_empty())
    }

    fn for_stand_ins(&self, requested: &[Requested]) -> Result<Vec<Selection>> {
        let mut selections = Vec::new();
        for request in requested {
            let device = match request
                .named
                .as_ref()
                .and_then(|name| self.resolution.lock.profiles.get(name))
            {
                Some(profile) => Device::stand_in(profile, request.named.as_ref()),
                None => request.complete(self.cx, &choices_in(&self.resolution.releases)),
            };
            let (serving, others): (Vec<_>, Vec<_>) = self
                .with_code()
                .partition(|release| release.apis().contains(&device.profile.api()));
            // If no package has code for the device, this reports the first one's error.
            // A CPU says which of a library's builds is wanted, and needs none of its code.
            let is_host = |it: &&VerifiedRelease| {
                device.profile.api() == Api::Cpu && it.has_builds() && requested.len() > 1
            };
            let others = others.into_iter().filter(|it| !is_host(it)).collect();
            for release in if serving.is_empty() { others } else { serving } {
                selections.push(self.assign(release, &device)?);
            }
        }
        Ok(selections)
    }

    fn for_this_machine(&self, options: &Options) -> Result<Vec<Selection>> {
        let local = self
            .cx
            .machine
            .distinct_devices(&devices::apis_of(self.with_code().map(|release| &**release)));
        let mut selections = Vec::new();
        for release in self.with_code() {
            let served =
                local.iter().filter(|device| release.apis().contains(&device.profile.api()));
            let attempts = served.map(|device| {
                (*device, self.assign(release, &Device::from(*device)).map_err(Error::from))
            });
            let (here, mut refusals) = devices::partition_covered(attempts, options.software)?;
            if here.is_empty() && !refusals.is_empty() && !options.locked {
                return Err(refusals.swap_remove(0));
            }
            refusals.iter().for_each(|refusal| self.cx.warn(refusal));
            let here: Vec<_> = here.into_iter().map(|(_, selection)| selection).collect();
            let is_here = |pin: &Selection| {
                here.iter()
                    .any(|selection| selection.assignment.pinned_by == pin.assignment.pinned_by)
            };
            // No profile matches this machine, so assume an image build and fetch every profile.
            if options.locked
                || here.iter().all(|selection| selection.assignment.pinned_by.is_none())
            {
                selections.extend(self.every_pin(release)?.into_iter().filter(|pin| !is_here(pin)));
            }
            selections.extend(here);
        }
        Ok(selections)
    }

    fn every_pin(&self, release: &VerifiedRelease) -> Result<Vec<Selection>> {
        let lock = &self.resolution.lock;
        let pinned = lock
            .profiles
            .iter()
            .filter(|(name, _)| lock.packages[&release.name].pins.contains_key(*name));
        pinned
            .map(
                |(name, profile)| Ok(self.assign(release, &Device::stand_in(profile, Some(name)))?),
            )
            .collect()
    }

    fn announce(&self, Selection { package, profile, assignment, .. }: &Selection) {
        let pinned_by = assignment.pinned_by.as_deref();
        if pinned_by.is_none() {
            let near = assignment.near.iter().map(ToString::to_string).collect();
            self.cx.report(Event::Unpinned {
                package: package.clone(),
                profile: profile.clone(),
                near,
            });
        }
        let release = &self.resolution.releases[package];
        if release.has_builds() && builds::best_status(release, profile) == Status::Ir {
            self.cx.warn(format!(
                "IR fallback: some of `{package}` has no binary for {profile}\n\
                 the driver compiles it when the application first runs"
            ));
        }
        for (code, modules) in modules_by_code(release, assignment.tables.iter().copied()) {
            tracing::debug!(%package, %profile, pinned_by, %code, modules, "chose code");
            if code.is_fallback() {
                let (package, profile, code) = (package.clone(), profile.clone(), code.clone());
                self.cx.report(Event::IrFallback { package, profile, code, modules });
            }
        }
    }
}
