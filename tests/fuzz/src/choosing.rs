//! The resolver's laws, which hold for whatever the parsers let through.

use std::collections::BTreeSet;
use std::sync::Mutex;

use kpm_format::manifest::Policy;
use kpm_format::release::{Release, TableId};
use kpm_format::{Profile, ProfileSpec, Requirement};
use kpm_resolver::{NoMatch, Options, check, complete, plan, select, why_chosen, why_outranked};

use crate::checks::{accepted, explain};
use crate::seeds::{DEVICES, EVERY_KIND};

pub(crate) fn policies() -> [Policy; 2] {
    let strict = Policy::of_manifest(b"policy = { fallback = 'deny', unpinned = 'deny' }");
    [Policy::default(), strict.unwrap()]
}

/// One module's variants, on one device.
pub(crate) fn rank(variants: &[&Requirement], device: &Profile, options: Options) {
    let selection = select(variants.iter().copied(), device, options);
    let rejected = selection.rejected.iter().map(|(index, _)| index);
    let judged: Vec<_> = selection.ranked.iter().chain(rejected).copied().collect();
    assert_eq!(judged.len(), variants.len());
    assert!(BTreeSet::from_iter(judged).into_iter().eq(0..variants.len()));
    assert!(selection.rejected.iter().all(|(_, reason)| !reason.to_string().is_empty()));

    let backwards = select(variants.iter().rev().copied(), device, options).chosen();
    let chosen = selection.chosen().map(|index| variants[index]);
    assert_eq!(chosen, backwards.map(|index| variants[variants.len() - 1 - index]));
    let Some(chosen) = chosen else {
        return explain(&NoMatch::of_module("the module", variants, device, options));
    };
    assert!(chosen.code.is_file() || chosen.code.api() == Some(device.api()));
    assert!(options.allow_ir || !chosen.code.is_fallback());
    assert!(!why_chosen(chosen, device).is_empty());
    for &loser in &selection.ranked[1..] {
        assert!(!why_outranked(variants[loser], chosen, device).to_string().is_empty());
    }
}

/// One variant, on each device of its API.
pub(crate) fn variant(requirement: &Requirement) {
    for device in DEVICES.iter().filter(|device| requirement.code.api() == Some(device.api())) {
        rank(&[requirement], device, Options::default());
    }
}

/// One device, under every kind of code.
pub(crate) fn device(device: &Profile) {
    let all = EVERY_KIND.release.groups[0].requirements();
    let own: Vec<_> = all.filter(|variant| variant.code.api() == Some(device.api())).collect();
    rank(&own, device, Options { allow_ir: false });
    rank(&own[own.len() / 2..], device, Options::default());
}

/// Tries each device once. It has many spellings, and resolving costs far more than parsing.
pub(crate) fn spelled_device(spec: &ProfileSpec) {
    static TRIED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if !TRIED.lock().unwrap().insert(spec.to_string()) {
        return;
    }
    let profile = complete(spec, &EVERY_KIND.release.requirements().into());
    // CUDA 13 renamed this one.
    assert!(spec.describes(&profile) || spec.to_string() == "sm_101");
    device(&profile);
}

pub(crate) fn release(release: &Release) {
    let apis = release.apis();
    for (index, device) in DEVICES.iter().filter(|it| apis.contains(&it.api())).enumerate() {
        let options = Options { allow_ir: index % 2 == 0 };
        for variants in release.requirements() {
            rank(&variants, device, options);
        }
        if let Some(tables) = accepted(plan(release, device, options)) {
            assert!(tables.is_sorted_by(|a, b| a.group < b.group));
            all_load(release, &tables, device);
        }
    }
    // It costs as much as all the rest.
    if release.tables().count() <= 4 {
        for row in kpm_resolver::common_gpus::coverage(release) {
            assert!(row.spans.is_sorted_by_key(|span| span.from));
        }
    }
}

pub(crate) fn all_load(release: &Release, tables: &[TableId], device: &Profile) {
    for &id in tables {
        assert_eq!(check(&release.table(id).requirement, device), Ok(()));
    }
}
