use proptest::prelude::*;

use super::paths::{Place, find};
use super::*;
use crate::binary::tests::{fixture, fixture_names};

#[test]
fn of_all_plain_builds_only_zebins_hold_anything() {
    for name in fixture_names() {
        let file = fixture(&name);
        for entry in binary::entries(&file).unwrap() {
            let Ok((bytes, inspected)) = entry.read() else { continue };
            let findings = scan(&inspected.code, &bytes);
            let concerns: Vec<_> = findings.iter().map(|finding| finding.concern).collect();
            let expected = name.ends_with(".zebin").then_some(Concern::EmbeddedIr);
            assert_eq!(concerns, expected.as_slice(), "{name}: {findings:?}");
        }
    }
}

#[test]
fn compressed_ir_inside_a_cpu_object_is_found() {
    let file = ["cpu/kernels.x86-64.so", "nvidia/cuda13.5/kernels.size.fatbin"].map(fixture);
    let findings = scan(&Code::file(), &file.concat());
    assert!(findings[0].evidence.starts_with("PTX compute_75"), "{findings:?}");
}

#[test]
fn paths_are_told_from_what_looks_like_them() {
    let found = |text: &'static str| find(text.as_bytes(), Place::Data);
    for path in ["/srv/build/my kernels/k.cu", "/home/a", r"C:\work\secret\k.cu"] {
        let text = format!("\0\"{path}\"\0");
        assert_eq!(find(text.as_bytes(), Place::Data), Some(path.as_bytes()));
    }
    for text in ["https://example.org/a/b.c", "/usr/include/math.h", "src/deep/k.cu", "/ab/c.h"] {
        assert_eq!(found(text), None, "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn damage_gives_at_most_one_finding_of_each_concern(
        name in proptest::sample::select(fixture_names()),
        changes in proptest::collection::vec(any::<(proptest::sample::Index, u8)>(), 1..20),
    ) {
        let mut file = fixture(&name);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut file) = *byte);
        prop_assert!(scan(&Code::file(), &file).is_sorted_by(|a, b| a.concern < b.concern));
    }
}
