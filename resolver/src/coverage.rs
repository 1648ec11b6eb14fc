//! Whether a release covers a device, and with which tables.

use kpm_format::api::Api;
use kpm_format::release::{Group, Release, TableId};
use kpm_format::{Profile, Requirement};

use crate::select::admit;
use crate::{Options, Rejection, builds, select};

/// The publisher's best table in a group, unless that is IR which a supplement replaces.
pub fn best_table(
    release: &Release,
    group: usize,
    profile: &Profile,
    options: Options,
) -> Option<TableId> {
    let ranked = |options| ranked_tables(release, group, profile, options);
    let is_own = |id: &TableId| release.table(*id).replaces.is_none();
    let replacement = |ir| frozen_from(release, ir, profile);
    if let Some(own) = ranked(options).find(is_own) {
        return replacement(own).or(Some(own));
    }
    // If the policy denies the publisher's IR, binaries compiled from it are still allowed.
    let frozen = ranked(Options::default()).filter(is_own).find_map(replacement);
    frozen.or_else(|| ranked(options).next())
}

/// The best of the binaries that supplements compiled from this table of IR.
pub fn frozen_from(release: &Release, ir: TableId, profile: &Profile) -> Option<TableId> {
    let mut ranked = ranked_tables(release, ir.group, profile, Options::default());
    ranked.find(|&id| release.table(id).replaces == Some(release.table_digest(ir)))
}

/// A group's tables that load, best first.
fn ranked_tables(
    release: &Release,
    group: usize,
    profile: &Profile,
    options: Options,
) -> impl Iterator<Item = TableId> {
    let ranking = select(release.groups[group].requirements(), profile, options);
    ranking.ranked.into_iter().map(move |table| TableId { group, table })
}

/// Whether the release has code for `api`. One with no code at all serves every API.
pub fn serves(release: &Release, api: Api) -> bool {
    !has_code(release) || release.apis().contains(&api)
}

pub fn covers(release: &Release, profile: &Profile, options: Options) -> bool {
    if release.has_builds() {
        return builds::best_status(release, profile).suffices(options);
    }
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
    release.requirements().into_iter().flatten().filter(|variant| !variant.code.is_file())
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
