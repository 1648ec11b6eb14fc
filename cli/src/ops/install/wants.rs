//! Which tables each device needs. All of this is settled before any code is fetched.

use std::collections::BTreeSet;

use kpm_format::blob::Blob;
use kpm_format::manifest::Policy;
use kpm_format::release::TableId;
use kpm_format::{Error, PackageName, Profile, Result, text};
use kpm_resolver::Assignment;
use kpm_runtime::internal::LocalDevice;
use kpm_signing::VerifiedRelease;

use super::Options;
use crate::ops::devices::{self, Device, Requested};
use crate::ops::lock::{Resolution, groups_of};
use crate::ops::variants::modules_by_code;
use crate::shell::Shell;

/// What one device gets of one package.
pub(crate) struct Want {
    pub(crate) package: PackageName,
    pub(crate) profile: Profile,
    pub(crate) assignment: Assignment,
    /// The device, if it is in this machine.
    pub(crate) local: Option<&'static LocalDevice>,
}

struct Decider<'a> {
    shell: &'a Shell,
    policy: Policy,
    resolution: &'a Resolution,
}

pub(super) fn decide(
    shell: &Shell,
    policy: Policy,
    resolution: &Resolution,
    requested: &[Requested],
    options: &Options,
) -> Result<Vec<Want>> {
    let decider = Decider { shell, policy, resolution };
    let wants = if requested.is_empty() {
        decider.for_this_machine(options)?
    } else {
        decider.for_stand_ins(requested)?
    };
    wants.iter().for_each(|want| decider.announce(want));
    Ok(wants)
}

/// The requested profiles, or else all of the project's. This machine's devices play no part.
pub(crate) fn for_bundle(
    shell: &Shell,
    policy: Policy,
    resolution: &Resolution,
    requested: &[Requested],
) -> Result<Vec<Want>> {
    let decider = Decider { shell, policy, resolution };
    let mut wants = decider.for_stand_ins(requested)?;
    for release in decider.with_code().filter(|_| requested.is_empty()) {
        wants.extend(decider.every_pin(release)?);
    }
    wants.iter().for_each(|want| decider.announce(want));
    Ok(wants)
}

/// Every blob that the wants need, and every package's data files.
pub(crate) fn blobs<'a>(
    resolution: &'a Resolution,
    wants: &'a [Want],
) -> impl Iterator<Item = (&'a PackageName, &'a Blob)> {
    resolution.releases.iter().flat_map(move |(name, release)| {
        let wanted = wants
            .iter()
            .filter(|want| want.package == *name)
            .flat_map(|want| want.assignment.tables.iter().copied());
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

impl Decider<'_> {
    fn assign(
        &self,
        release: &VerifiedRelease,
        device: &Device,
    ) -> Result<Want, kpm_resolver::AssignError> {
        let lock = &self.resolution.lock;
        let assignment = kpm_resolver::assign(
            lock,
            &lock.packages[&release.name],
            release,
            &device.profile,
            device.named.as_deref(),
            self.policy,
        )?;
        Ok(Want {
            package: release.name.clone(),
            profile: device.profile.clone(),
            assignment,
            local: device.local,
        })
    }

    fn with_code(&self) -> impl Iterator<Item = &VerifiedRelease> {
        self.resolution.releases.values().filter(|release| !release.apis().is_empty())
    }

    fn for_stand_ins(&self, requested: &[Requested]) -> Result<Vec<Want>> {
        let mut wants = Vec::new();
        for request in requested {
            let device = match request
                .named
                .as_ref()
                .and_then(|name| self.resolution.lock.profiles.get(name))
            {
                Some(profile) => Device::stand_in(profile, request.named.as_ref()),
                None => request.complete(self.shell, &groups_of(&self.resolution.releases)),
            };
            let (serving, others): (Vec<_>, Vec<_>) = self
                .with_code()
                .partition(|release| release.apis().contains(&device.profile.api()));
            // Where no package has code for it, the first one's refusal says so.
            for release in if serving.is_empty() { others } else { serving } {
                wants.push(self.assign(release, &device)?);
            }
        }
        Ok(wants)
    }

    fn for_this_machine(&self, options: &Options) -> Result<Vec<Want>> {
        let local = devices::local(
            self.shell,
            &devices::apis_of(self.with_code().map(|release| &**release)),
        );
        let mut wants = Vec::new();
        for release in self.with_code() {
            let served =
                local.iter().filter(|device| release.apis().contains(&device.profile.api()));
            let attempts = served.map(|device| {
                (*device, self.assign(release, &Device::from(*device)).map_err(Error::from))
            });
            let (here, mut refusals) = devices::sift(attempts, options.software)?;
            if here.is_empty() && !refusals.is_empty() && !options.locked {
                return Err(refusals.swap_remove(0));
            }
            refusals.iter().for_each(|refusal| self.shell.warn(refusal));
            let here: Vec<_> = here.into_iter().map(|(_, want)| want).collect();
            let is_here = |pin: &Want| {
                here.iter().any(|want| want.assignment.pinned_by == pin.assignment.pinned_by)
            };
            // A machine that is none of the project's is likely building an image for them.
            if options.locked || here.iter().all(|want| want.assignment.pinned_by.is_none()) {
                wants.extend(self.every_pin(release)?.into_iter().filter(|pin| !is_here(pin)));
            }
            wants.extend(here);
        }
        Ok(wants)
    }

    fn every_pin(&self, release: &VerifiedRelease) -> Result<Vec<Want>> {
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

    fn announce(&self, Want { package, profile, assignment, .. }: &Want) {
        if assignment.pinned_by.is_none() {
            let near: String = assignment.near.iter().map(|near| format!("{near}\n")).collect();
            let spelled = profile.as_argument(" ");
            self.shell.warn(format!(
                "`{profile}` matches none of the project's profiles, so its code from `{package}` \
                 is not pinned\n{near}a driver update could change it; to pin it, run `kpm \
                 profile add NAME{spelled}`"
            ));
        }
        let release = &self.resolution.releases[package];
        let kinds = modules_by_code(release, assignment.tables.iter().copied());
        for (code, modules) in kinds.into_iter().filter(|(code, _)| code.is_fallback()) {
            self.shell.warn(format!(
                "IR fallback on `{profile}`: `{package}` uses {code} for {}\n\
                 it is compiled on the machine, so the code can change with the driver; \
                 `kpm freeze` compiles it once",
                text::count(modules, "module")
            ));
        }
    }
}
