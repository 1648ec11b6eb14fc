//! Whether a release covers a device, and with which tables.

use kpm_format::api::Api;
use kpm_format::release::{Group, Release, TableId};
use kpm_format::{Profile, Requirement};

use crate::select::admit;
use crate::{Misfit, Options, Rejection, select};

/// The best table of each group that has one for the device, data files included.
pub fn plan(
    release: &Release,
    profile: &Profile,
    options: Options,
) -> Result<Vec<TableId>, Box<Misfit>> {
    if !covers(release, profile, options) {
        return Err(Box::new(Misfit::of_release(release, profile, options)));
    }
    let best = |(group, contents): (usize, &Group)| {
        let table = select(contents.requirements(), profile, options).chosen()?;
        Some(TableId { group, table })
    };
    Ok(release.groups.iter().enumerate().filter_map(best).collect())
}

/// Whether the release has code for `api`. One with no code at all serves every API.
pub fn serves(release: &Release, api: Api) -> bool {
    !has_code(release) || release.groups.iter().any(|group| has_api(group, api))
}

pub(crate) fn covers(release: &Release, profile: &Profile, options: Options) -> bool {
    let mut required = required_groups(release, profile.api()).peekable();
    if required.peek().is_some() {
        return required.all(|(_, group)| any_loads(group, profile, options));
    }
    let supported = |variant| check_supported(release, variant, profile, options).is_ok();
    !has_code(release) || code_variants(release).any(supported)
}

/// The groups that must load under `api`, with their positions.
pub(crate) fn required_groups(
    release: &Release,
    api: Api,
) -> impl Iterator<Item = (usize, &Group)> {
    let groups = release.groups.iter().enumerate();
    groups.filter(move |(_, group)| !group.optional && has_api(group, api))
}

pub(crate) fn any_loads(group: &Group, profile: &Profile, options: Options) -> bool {
    group.requirements().any(|variant| admit(variant, profile, options).is_ok())
}

/// The requirement of every table that is not a data file's.
pub(crate) fn code_variants(release: &Release) -> impl Iterator<Item = &Requirement> {
    let all = release.groups.iter().flat_map(Group::requirements);
    all.filter(|variant| !variant.code.is_file())
}

/// Whether a variant counts as coverage where no module is required. Without `supports`, one
/// stub of old PTX would cover every GPU.
pub(crate) fn check_supported(
    release: &Release,
    variant: &Requirement,
    profile: &Profile,
    options: Options,
) -> Result<(), Rejection> {
    let verdict = admit(variant, profile, options);
    let listed =
        || release.supports.is_empty() || release.supports.contains(&variant.code.target_name());
    match verdict {
        Ok(()) | Err(Rejection::IrDenied) if !listed() => Err(Rejection::NotSupported),
        verdict => verdict,
    }
}

fn has_code(release: &Release) -> bool {
    code_variants(release).next().is_some()
}

fn has_api(group: &Group, api: Api) -> bool {
    group.requirements().any(|variant| variant.code.api() == Some(api))
}
