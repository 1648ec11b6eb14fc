//! Filling in the runtime of a profile that was written without one.

use kpm_format::library::Modules;
use kpm_format::release::Release;
use kpm_format::{Profile, ProfileSpec, Requirement};

use crate::library::judge;
use crate::{Options, newest, rules, select};

/// All the code among which a device chooses.
#[derive(Default)]
pub struct Choices<'a> {
    /// The requirements of each group of modules.
    pub groups: Vec<Vec<&'a Requirement>>,
    pub libraries: Vec<&'a [Modules]>,
}

impl<'a> Choices<'a> {
    pub fn of(releases: impl IntoIterator<Item = &'a Release>) -> Self {
        let mut choices = Self::default();
        for release in releases {
            choices.groups.extend(release.requirements());
            choices.libraries.extend(release.library_code.iter().map(|code| &*code.modules));
        }
        choices
    }
}

impl<'a> From<Vec<Vec<&'a Requirement>>> for Choices<'a> {
    fn from(groups: Vec<Vec<&'a Requirement>>) -> Self {
        Self { groups, libraries: Vec::new() }
    }
}

/// The full profile for `spec`. Without `@RUNTIME`, it uses the oldest runtime that supports the
/// device and makes the same choices as the newest known one.
pub fn complete(spec: &ProfileSpec, Choices { groups, libraries }: &Choices<'_>) -> Profile {
    let device = newest(spec);
    if let ProfileSpec::Complete(_) = spec {
        return device;
    }
    let choices = |profile: &Profile| -> (Vec<_>, Vec<_>) {
        let choose = |group: &Vec<_>| select(group.iter().copied(), profile, Options::default());
        let statuses = libraries.iter().map(|library| judge(library, profile).status);
        (groups.iter().map(|group| choose(group).chosen()).collect(), statuses.collect())
    };
    let codes: Vec<_> = groups.iter().flatten().map(|requirement| &requirement.code).collect();
    let runtimes = rules::of(&device).runtimes(&codes);
    let newest_choices = runtimes.last().map(|runtime| choices(&runtime.profile));
    let mut profiles = runtimes.into_iter().map(|runtime| runtime.profile);
    profiles.find(|profile| Some(choices(profile)) == newest_choices).unwrap_or(device)
}
