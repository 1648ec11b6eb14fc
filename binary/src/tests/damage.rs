//! Seeded damage to every fixture: a reader may refuse it, but never panics.

use kpm_format::Requirement;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

fn seeded() -> TestRng {
    TestRng::deterministic_rng(RngAlgorithm::ChaCha)
}

#[test]
fn a_truncated_binary_is_refused() {
    let mut random = seeded();
    for name in fixture_names() {
        let file = fixture(&name);
        let anywhere: Vec<_> = (0..12).map(|_| random.random_range(0..file.len())).collect();
        for length in (0..72).chain(anywhere).chain([file.len() - 1]) {
            let outcome = read_all(&file[..length]);
            // Neither format records its own length.
            assert!(
                outcome.is_err() || name.ends_with(".ptx") || name.ends_with(".ltoir"),
                "{name}"
            );
            find_containers(&file[..length]);
        }
    }
}

#[test]
fn whatever_is_read_from_changed_bytes_can_be_stored() {
    let mut random = seeded();
    for name in fixture_names() {
        let original = fixture(&name);
        for _ in 0..60 {
            let mut file = original.clone();
            // Most structure lies at the two ends.
            let distance = [128, 2048, file.len()][random.random_range(0..3)].min(file.len());
            let distance = random.random_range(0..distance);
            let at = if random.random() { distance } else { file.len() - 1 - distance };
            let value = [0, 0xff, random.random()][random.random_range(0..3)];
            let width = [1, 1, 4, 8][random.random_range(0..4)];
            file[at..].iter_mut().take(width).for_each(|byte| *byte = value);

            find_containers(&file);
            for entry in entries(&file).unwrap_or_default() {
                let Ok((_, inspected)) = entry.read() else { continue };
                let requirement = Requirement::from(inspected.code);
                let stored = serde_json::to_string(&requirement).unwrap();
                assert_eq!(serde_json::from_str::<Requirement>(&stored).unwrap(), requirement);
            }
        }
    }
}
