//! The laws of slimming, over seeded libraries of real cubins, PTX and code objects.

use kpm_binary::library::survey;
use kpm_format::Profile;
use kpm_resolver::library::judge;
use kpm_resolver::{Slimming, newest_supported};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};

use crate::libraries::{bundle, bundle_of, compressed, fatbin_of, host_library, slim};
use crate::targets::wheels;

const NVIDIA: &[&str] =
    &["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_75", "compute_90"];
const AMD: &[&str] = &["gfx90a", "gfx942", "gfx1100"];
const GPUS: &[&str] =
    &["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "gfx90a", "gfx942", "gfx1100"];

#[derive(Clone, Debug)]
enum Module {
    /// Targets, and the padding of each.
    Fatbin(Vec<(&'static str, usize)>),
    /// Processors, and the version of the compression.
    Bundle(Vec<&'static str>, Option<u8>),
}

fn modules() -> impl Strategy<Value = Vec<Module>> {
    let padding = vec(select(&[0, 0, 0, 100_000][..]), NVIDIA.len());
    let fatbin = (subsequence(NVIDIA, 1..=5).prop_shuffle(), padding)
        .prop_map(|(targets, padding)| Module::Fatbin(targets.into_iter().zip(padding).collect()));
    let offload = (subsequence(AMD, 1..=3), proptest::option::of(1..=3_u8))
        .prop_map(|(processors, version)| Module::Bundle(processors, version));
    vec(prop_oneof![3 => fatbin, 1 => offload], 1..=4)
}

fn section(modules: &[Module]) -> Vec<u8> {
    let container = |module: &Module| match module {
        Module::Fatbin(targets) => fatbin_of(targets),
        Module::Bundle(processors, None) => bundle_of(processors),
        Module::Bundle(processors, Some(version)) => {
            compressed(&bundle_of(processors), *version, 1)
        }
    };
    modules.iter().map(container).collect::<Vec<_>>().concat()
}

fn profiles(gpus: &[&str]) -> Vec<Profile> {
    gpus.iter().map(|gpu| newest_supported(&gpu.parse().unwrap())).collect()
}

/// As `kpm slim` goes about it.
fn slim_for(file: &[u8], profiles: &[Profile]) -> Vec<u8> {
    let survey = survey(file, &|_| ());
    assert_eq!(survey.damage, []);
    match Slimming::of(&survey.modules, profiles) {
        Some(way) => slim(file, &|labels| way.keeps(labels)).unwrap(),
        None => file.into(),
    }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

#[test]
fn slimming_for_every_target_changes_nothing() {
    proptest!(seeded(32), |(modules in modules())| {
        let file = host_library(&section(&modules));
        prop_assert!(slim_for(&file, &profiles(GPUS)) == file);
    });
}

#[test]
fn slimming_twice_equals_slimming_once_and_changes_no_verdict() {
    let changed = std::cell::Cell::new(0);
    proptest!(seeded(64), |(modules in modules(), gpus in subsequence(GPUS, 1..=3))| {
        let (file, profiles) = (host_library(&section(&modules)), profiles(&gpus));
        let once = slim_for(&file, &profiles);
        prop_assert!(slim_for(&once, &profiles) == once);
        let [before, after] = [&file, &once].map(|file| {
            let modules = survey(file, &|_| ()).modules;
            Vec::from_iter(profiles.iter().map(|profile| judge(&modules, profile).status))
        });
        prop_assert_eq!(before, after);
        changed.update(|count| count + u32::from(once != file));
    });
    assert!(changed.get() > 32, "only {} libraries were slimmed", changed.get());
}

#[test]
fn an_install_gives_what_slimming_gives() {
    proptest!(seeded(12), |(modules in modules())| {
        prop_assert!(wheels::run(&wheels::input_with(&section(&modules))));
    });
}

#[test]
fn a_bundle_with_more_entries_than_a_release_may_list_is_packed_whole() {
    let ids = Vec::from_iter((0..1001).map(|number| number.to_string()));
    let entries = Vec::from_iter(ids.iter().map(|id| (&**id, &b"a"[..])));
    assert!(wheels::run(&wheels::input_with(&bundle(&entries))));
}
