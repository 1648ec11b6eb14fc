//! The devices that a command works for: this machine's, or those that `--profile` stands in for.

use std::collections::BTreeSet;

use kpm_format::api::Api;
use kpm_format::release::Release;
use kpm_format::{ErrorKind, Profile, ProfileSpec, Requirement, text};
use kpm_runtime::internal::{probe, read_profile};

use crate::error::{Error, Result};
use crate::ops::project::Project;
use crate::shell::Shell;

#[derive(Clone)]
pub(crate) struct Device {
    pub(crate) profile: Profile,
    /// The project's profile that was asked for by name.
    pub(crate) named: Option<String>,
}

/// A `--profile`, which may still lack its runtime.
#[derive(Clone)]
pub(crate) struct Requested {
    pub(crate) spec: ProfileSpec,
    pub(crate) named: Option<String>,
}

impl Requested {
    pub(crate) fn parse_all(typed: &[String], project: Option<&Project>) -> Result<Vec<Self>> {
        let profiles = project.map(Project::profiles).transpose()?.unwrap_or_default();
        let parse = |typed: &String| match profiles.get_key_value(typed.trim()) {
            Some((name, spec)) => Ok(Self { spec: spec.clone(), named: Some(name.clone()) }),
            None => Ok(Self { spec: read_profile(typed, profiles.keys())?, named: None }),
        };
        typed.iter().map(parse).collect()
    }

    pub(crate) fn complete(&self, shell: &Shell, groups: &[Vec<&Requirement>]) -> Device {
        Device { profile: complete(shell, &self.spec, groups), named: self.named.clone() }
    }
}

/// Fills in a missing runtime, and says which.
pub(crate) fn complete(shell: &Shell, spec: &ProfileSpec, groups: &[Vec<&Requirement>]) -> Profile {
    let profile = kpm_resolver::complete(spec, groups);
    if !matches!(spec, ProfileSpec::Complete(_)) {
        shell.note(format!("taking `{spec}` as `{profile}`, the oldest runtime that gets the same code as the newest"));
    }
    profile
}

pub(crate) fn apis_of<'a>(releases: impl IntoIterator<Item = &'a Release>) -> BTreeSet<Api> {
    releases.into_iter().flat_map(Release::apis).collect()
}

/// This machine's distinct devices under these APIs, GPUs first. Other APIs' drivers stay unopened.
pub(crate) fn local(_shell: &Shell, apis: &BTreeSet<Api>) -> Vec<Device> {
    let mut seen = BTreeSet::new();
    let profiles =
        apis.iter().flat_map(|api| probe(*api).unwrap_or_default()).map(|device| device.profile);
    profiles
        .filter(|profile| seen.insert(profile.clone()))
        .map(|profile| Device { profile, named: None })
        .collect()
}

/// This machine's one kind of GPU or, if it has none, its CPU.
pub(crate) fn only_local(shell: &Shell) -> Result<Profile> {
    let local = local(shell, &Api::ALL.into());
    let first_api = local.first().map(|device| device.profile.api());
    let candidates: Vec<_> = local
        .iter()
        .map(|device| &device.profile)
        .filter(|profile| Some(profile.api()) == first_api)
        .collect();
    match candidates[..] {
        [only] => Ok(only.clone()),
        _ => Err(Error::usage(format!(
            "this machine has several devices: {}",
            text::join(candidates)
        ))
        .with_hint("name one of them")),
    }
}

/// The error for code that no device in this machine could load, whatever its target.
pub(crate) fn none_here<'a>(
    subject: &str,
    requirements: impl IntoIterator<Item = &'a Requirement>,
) -> Error {
    let targets: BTreeSet<_> =
        requirements.into_iter().filter_map(|requirement| requirement.code.target()).collect();
    let apis: BTreeSet<_> = targets.iter().map(kpm_format::Target::api).collect();
    let evidence = apis.iter().map(|api| {
        format!(
            "\n{api}: none found; it has {}",
            text::join(targets.iter().filter(|target| target.api() == *api))
        )
    });
    let example = targets
        .iter()
        .rev()
        .map(ToString::to_string)
        .find(|target| target.parse::<ProfileSpec>().is_ok());
    Error::new(format!(
        "this machine has no device that {subject} has code for{}",
        evidence.collect::<String>()
    ))
    .with_kind(ErrorKind::NothingFits)
    .with_hint(format!(
        "name the device that will run it, as in `--profile {}`",
        example.as_deref().unwrap_or("sm_90@12.4")
    ))
}
