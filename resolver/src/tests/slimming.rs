//! The laws of slimming, over seeded libraries. `kpm-fuzz` tries them on real files.

use kpm_format::api::Api;
use kpm_format::library::{ModuleSets, Modules, Variant};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select as one_of, subsequence};

use super::*;
use crate::library::judge;
use crate::{Slimming, newest};

const CODE: &[&str] = &[
    "cubin:75@12.8",
    "cubin:80@12.8",
    "cubin:86@12.8",
    "cubin:90@12.8",
    "cubin:90a@12.8",
    "cubin:100@12.8",
    "cubin:100f@12.9",
    "cubin:120@13.0",
    "ptx:75@8.7",
    "ptx:90@8.7",
    "ptx:90a@8.7",
];
const GPUS: &[&str] = &["sm_75", "sm_80", "sm_86", "sm_90@12.4", "sm_100", "sm_120"];

/// Modules that are alike: how many there are, and each variant with its size.
type Class = (usize, Vec<(&'static str, u64)>);

fn libraries() -> impl Strategy<Value = Vec<Class>> {
    let sizes = vec(one_of(&[1, 1, 1, 5, 40][..]), CODE.len());
    let variants = (subsequence(CODE, 1..=5), sizes);
    let variants = variants.prop_map(|(code, sizes)| code.into_iter().zip(sizes).collect());
    vec((one_of(&[1, 1, 4, 30][..]), variants), 1..=5)
}

/// What a survey of the file would say.
fn survey(library: &[Class]) -> Vec<Modules> {
    let mut sets = ModuleSets::default();
    for (count, variants) in library.iter().filter(|(_, variants)| !variants.is_empty()) {
        let stored = |&(code, size): &(&str, u64)| {
            (
                Variant { requirement: variant(code), has_new_compression: false },
                *count as u64 * size,
            )
        };
        sets.add(Api::Cuda, true, *count, variants.iter().map(stored).collect());
    }
    sets.finish()
}

fn slim(library: &[Class], profiles: &[Profile]) -> Vec<Class> {
    let mut slim = library.to_vec();
    let Some(way) = Slimming::of(&survey(library), profiles) else { return slim };
    for (_, variants) in &mut slim {
        let codes: Vec<_> = variants.iter().map(|(code, _)| variant(code).code).collect();
        let mut kept = way.keeps(&codes).into_iter();
        variants.retain(|_| kept.next().unwrap());
    }
    slim
}

fn profiles(gpus: &[&str]) -> Vec<Profile> {
    gpus.iter().map(|gpu| newest(&parse(gpu))).collect()
}

fn check(library: &[Class], gpus: &[&str]) {
    let profiles = profiles(gpus);
    let once = slim(library, &profiles);
    assert_eq!(slim(&once, &profiles), once);
    let [before, after] = [survey(library), survey(&once)];
    for profile in &profiles {
        assert_eq!(judge(&before, profile).status, judge(&after, profile).status, "{profile}");
    }
}

#[test]
fn slimming_for_every_target_changes_nothing() {
    proptest!(seeded(100), |(library in libraries())| {
        prop_assert_eq!(slim(&library, &profiles(GPUS)), library);
    });
}

#[test]
fn slimming_twice_equals_slimming_once_and_changes_no_verdict() {
    proptest!(seeded(400), |(library in libraries(), gpus in subsequence(GPUS, 1..=3))| {
        check(&library, &gpus);
    });
}

#[test]
fn the_laws_hold_where_a_modules_largest_variant_is_dropped() {
    let small = (1, vec![("cubin:75@12.8", 5), ("cubin:86@12.8", 1)]);
    check(&[small, (1, vec![("ptx:90@8.7", 40)])], &["sm_86"]);
    let ir =
        vec![("cubin:75@12.8", 1), ("cubin:100@12.8", 1), ("ptx:75@8.7", 1), ("ptx:90a@8.7", 40)];
    check(
        &[(1, ir), (30, vec![("cubin:80@12.8", 1), ("cubin:120@13.0", 1), ("ptx:90a@8.7", 40)])],
        &["sm_86"],
    );
}
