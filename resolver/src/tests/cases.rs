//! The rules, case by case.

use serde::Deserialize;

use super::*;
use crate::{check, complete, select, why_chosen, why_outranked};

#[derive(Deserialize)]
struct Case {
    id: String,
    device: Device,
    artifacts: Vec<String>,
    expect: Option<String>,
    why: String,
}

#[derive(Deserialize)]
struct Device {
    arch: String,
    #[serde(alias = "cuda", alias = "rocm")]
    runtime: String,
}

fn from_checkout(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_model_labelled_case_gets_its_expected_choice() {
    let json = &from_checkout("tests/fixtures/resolver-cases.json");
    let cases: Vec<Case> = serde_json::from_str(json).unwrap();
    assert!(cases.len() > 70);
    for case in cases {
        let profile = device(&format!("{}@{}", case.device.arch, case.device.runtime));
        let ranking = select(&variants(&case.artifacts.join(" ")), &profile, ANY);
        let chosen = ranking.chosen().map(|index| &case.artifacts[index]);
        assert_eq!(chosen, case.expect.as_ref(), "{}: {}", case.id, case.why);
    }
}

/// A variant, a device, and the code of the rejection.
const REJECTED: &[(&str, &str, &str)] = &[
    ("cubin:sm_90@12.4", "gfx942@6.2", "other-api"),
    ("ltoir", "sm_90@12.4", "not-loadable"),
    ("future", "sm_90@12.4", "unknown-kind"),
    ("ptx:sm_80@10.0", "sm_90@13.5", "ptx-too-new"),
    ("ptx:sm_80@8.0,shared=50176,static=50176", "sm_90@12.4", "shared-memory"),
    ("hsaco:gfx1100@7", "gfx1100@7.2", "unknown-kind"),
    ("ptx:sm_80@8.0,shared=101377", "sm_120@12.8", "shared-memory"),
    ("zebin:dg2@exact,shared=65537", "dg2@3.0", "shared-memory"),
    ("hsaco:gfx942@5,shared=65537", "gfx942@6.2", "shared-memory"),
    ("hsaco:gfx1250@6,shared=327681", "gfx1250@7.2", "shared-memory"),
    ("cubin:sm_90@12.4,avoid=550..555", "sm_90@12.4/550.54.14", "avoided-driver"),
    ("cubin:sm_89@12.4", "sm_86@12.4", "later-architecture"),
    ("ptx:sm_100f@8.8", "sm_120@13.0", "earlier-generation"),
    ("ptx:sm_90a@8.0", "sm_100@13.0", "exact-architecture"),
    ("cubin:sm_87@12.4", "sm_89@12.4", "tegra-code"),
    ("cubin:sm_80@13.1", "sm_87@13.2", "tegra-device"),
    ("cubin:sm_80@13.2", "sm_87@13.1", "toolkit-too-new"),
    ("cubin:sm_100f@12.9", "sm_100@12.8", "toolkit-too-new"),
    ("cubin:sm_70@10.2", "sm_70@10.1", "toolkit-too-new"),
    ("ptx:sm_90@9.1", "sm_90@13.0", "ptx-too-new"),
    ("hsaco:gfx940@5", "gfx942@6.2", "other-processor"),
    ("hsaco:gfx9-generic@6", "gfx90a@7.0", "outside-generic-target"),
    ("hsaco:gfx90a:sramecc+:xnack+@5", "gfx90a:xnack-@6.2", "feature-mismatch"),
    ("hsaco:gfx90a:xnack-@5", "gfx90a@6.2", "feature-unknown"),
    ("hsaco:gfx1100@6", "gfx1100@6.2", "code-object-too-new"),
    ("hsaco:gfx11-generic@6", "gfx1100@6.3", "generic-target-too-new"),
    ("amdgcnspirv", "gfx1100@6.3", "spirv-too-new"),
    ("cpu:aarch64", "x86-64-v4@2.36", "other-machine"),
    ("cpu:x86-64-v4", "x86-64-v3@2.36", "cpu-level"),
    ("cpu:aarch64+sve2", "aarch64+sve@2.36", "cpu-features"),
    ("cpu:x86-64@2.17", "x86-64@musl", "other-libc"),
    ("cpu:x86-64@2.34", "x86-64@2.4", "glibc-too-new"),
];

/// A device, the winner, the loser, and the code of the reason.
const OUTRANKED: &[(&str, &str, &str, &str)] = &[
    ("sm_90@12.4", "ptx:sm_90a@8.0,priority=1", "cubin:sm_90@12.4", "lower-priority"),
    ("sm_86@12.4", "cubin:sm_80@12.4", "ptx:sm_86@8.4", "binary-preferred"),
    ("sm_110@13.0", "ptx:sm_80@8.0", "cubin:sm_101@12.9", "unconfirmed"),
    ("sm_87@13.2", "ptx:sm_80@8.0", "cubin:sm_86@13.2", "unconfirmed"),
    ("gfx1100@7.0", "hsaco:gfx1100@4", "hsaco:gfx11-generic@6", "farther-target"),
    ("x86-64-v4@2.36", "cpu:x86-64-v3", "cpu:x86-64-v2@2.34", "farther-target"),
    ("gfx90a:xnack-@6.2", "hsaco:gfx90a:xnack-@4", "hsaco:gfx90a@5", "less-specific"),
    ("aarch64+sve2@2.36", "cpu:aarch64+sve2", "cpu:aarch64+sve", "less-specific"),
    ("sm_90@12.4", "cubin:sm_90@11.8", "cubin:sm_90@12.5", "version-preferred"),
    ("sm_90@12.4", "cubin:sm_90@12.4", "cubin:sm_90@12.1", "version-preferred"),
    ("sm_90@12.4", "cubin:sm_90@12.5", "cubin:sm_90@12.9", "version-preferred"),
    ("sm_90@14.0", "ptx:sm_75@9.5", "ptx:sm_90@10.0", "unconfirmed"),
    ("sm_90@14.0", "ptx:sm_90@9.6", "ptx:sm_90@10.0", "version-preferred"),
    ("sm_90@12.4", "ptx:sm_80@8.0,shared=131072", "ptx:sm_80@8.0,shared=1", "less-shared-memory"),
    ("sm_90@12.4", "ptx:sm_80@8.0,avoid=1..2", "ptx:sm_80@8.0", "tie"),
];

#[test]
fn each_rejection_has_its_code() {
    for (code, profile, expected) in REJECTED {
        let verdict = check(&variant(code), &device(profile)).map_err(|reason| reason.code());
        assert_eq!(verdict, Err(*expected), "{code} on {profile}");
    }
}

#[test]
fn a_variant_that_loads_is_told_why_it_lost() {
    for (profile, winner, loser, expected) in OUTRANKED {
        let (profile, pair) = (device(profile), [variant(loser), variant(winner)]);
        assert_eq!(select(&pair, &profile, ANY).ranked, [1, 0], "{winner} over {loser}");
        assert_eq!(why_outranked(&pair[0], &pair[1], &profile).code(), *expected);
    }
}

#[test]
fn the_manual_lists_every_code() {
    let manual = from_checkout("docs/reference/choosing.md");
    let codes = REJECTED.iter().map(|row| row.2).chain(OUTRANKED.iter().map(|row| row.3));
    for code in codes.chain(["ir-denied", "not-supported", "other-os"]) {
        assert!(manual.contains(&format!("| `{code}` |")), "{code}");
    }
}

#[test]
fn what_is_not_known_to_fail_loads() {
    for (code, profile) in [
        ("file", "gfx1100@6.2"),
        ("cubin:sm_90@12.4,avoid=550..555", "sm_90@12.4"),
        ("cubin:sm_90@12.4,avoid=550..555", "sm_90@12.5/555.42.02"),
        ("ptx:sm_80@8.0,shared=101376", "sm_120@12.8"),
        ("ptx:sm_80@10.0", "sm_90@14.0"),
        ("zebin:pvc@exact,shared=131072", "pvc@3.0"),
        ("ptx:sm_80@9.5,shared=999999", "sm_150@15.0"),
        ("cubin:sm_120@13.0", "sm_125@13.5"),
        ("cpu:aarch64+sve", "aarch64+sve2@musl"),
    ] {
        assert_eq!(check(&variant(code), &device(profile)), Ok(()), "{code} on {profile}");
    }
}

#[test]
fn a_profile_overrides_what_its_architecture_implies() {
    let Profile::Cuda(mut probed) = device("sm_90@12.4") else { panic!() };
    probed.shared_bytes = Some(1000);
    let reason = check(&variant("cubin:sm_90@12.4,shared=1001"), &Profile::Cuda(probed));
    assert_eq!(reason, Err(crate::Rejection::SharedMemory { needed: 1001, available: 1000 }));

    let Profile::Cpu(mut mac) = device("aarch64@2.36") else { panic!() };
    mac.os = Os::Macos;
    assert_eq!(check(&variant("cpu:aarch64"), &Profile::Cpu(mac)).unwrap_err().code(), "other-os");
}

#[test]
fn ir_is_announced_and_is_called_denied_only_where_it_would_load() {
    let (all, profile) = (variants("ptx:sm_80@8.0 ptx:sm_80@9.0"), device("sm_90@12.4"));
    assert_eq!(why_chosen(&all[0], &profile), "no binary fits, so the driver compiles this IR");
    let rejected = select(&all, &profile, NO_IR).rejected;
    assert_eq!([rejected[0].1.code(), rejected[1].1.code()], ["ir-denied", "ptx-too-new"]);
}

#[test]
fn a_missing_runtime_becomes_the_oldest_that_changes_no_choice() {
    for (spec, groups, expected) in [
        ("h100@12.4", &["cubin:sm_90@13.0"][..], "sm_90@12.4"),
        ("h100", &[], "sm_90@11.8"),
        ("h100", &["cubin:sm_90@12.9 ptx:sm_80@8.8"], "sm_90@12.0"),
        ("h100", &["cubin:sm_90@12.9", "ptx:sm_80@8.7"], "sm_90@12.8"),
        ("sm_86", &["cubin:sm_80@12.4 cubin:sm_86@13.0"], "sm_86@13.0"),
        ("sm_35", &["cubin:sm_35@11.0 ptx:sm_35@7.8,priority=1"], "sm_35@11.0"),
        ("sm_150", &["ptx:sm_80@7.0"], "sm_150@13.5"),
        ("gfx942", &["hsaco:gfx942@5"], "gfx942@5.7"),
        ("gfx1100", &["hsaco:gfx11-generic@6"], "gfx1100@6.4"),
        ("x86-64-v3", &["cpu:x86-64@2.2"], "x86-64-v3@2.17"),
        ("x86-64-v3", &["cpu:x86-64-v3@2.28 cpu:x86-64-v4@2.38 cpu:x86-64"], "x86-64-v3@2.28"),
    ] {
        let owned: Vec<_> = groups.iter().map(|group| variants(group)).collect();
        let groups: Vec<_> = owned.iter().map(|group| group.iter().collect()).collect();
        assert_eq!(complete(&parse(spec), &Vec::clone(&groups).into()).to_string(), expected);
    }
}
