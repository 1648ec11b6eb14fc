//! Whole libraries, in the shapes that real ones have.

use kpm_format::library::{Modules, Variant};

use super::*;
use crate::library::judge;
use crate::{check, newest, select};

/// `COUNT: TARGET...` for each class of modules. `p80` is PTX, and CUDA 12.8 built it all.
fn library(classes: &str, is_registered: bool) -> Vec<Modules> {
    let class = |text: &str| {
        let (count, targets) = text.split_once(": ").unwrap();
        let variants = targets.split(' ').map(|target| {
            let requirement = variant(&match target.split_at(1) {
                ("p", sm) => format!("ptx:{sm}@8.7"),
                ("g", _) => format!("hsaco:{target}@5"),
                _ => format!("cubin:{target}@12.8"),
            });
            Variant { requirement, has_new_compression: false }
        });
        let (variants, count): (Vec<_>, usize) = (variants.collect(), count.parse().unwrap());
        let api = variants[0].requirement.code.api().unwrap();
        Modules {
            api,
            is_registered,
            variants,
            count,
            bytes: count as u64,
            variant_bytes: Vec::new(),
        }
    };
    classes.split(", ").map(class).collect()
}

fn statuses(library: &[Modules], profiles: &str) -> String {
    let status = |profile| judge(library, &newest(&parse(profile))).status.as_str();
    profiles.split(' ').map(status).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_module_must_load_unless_it_is_for_other_gpus_on_purpose() {
    for (classes, expected) in [
        ("9: 80 90", "cannot-run binary binary cannot-run"),
        ("9: 86 89 120a p75 p80 p90", "ir ir ir ir"),
        // One part was built with an older list of GPUs.
        ("1: 80 90, 1: 80", "cannot-run binary partial cannot-run"),
        ("1: 75 80 90 100, 1: 75 80 90", "binary binary binary partial"),
        ("20: 80 p80, 1: 80", "cannot-run binary partial partial"),
        ("1: 80 90, 1: 80 p80", "cannot-run binary ir partial"),
        ("20: 80 90 100, 1: p52", "cannot-run ir ir ir"),
        ("1: 80, 1: 90", "cannot-run partial partial cannot-run"),
        // Kernels that need newer hardware, or one chip's own instructions.
        ("1: 75 80 90 100, 1: 80 90 100", "binary binary binary binary"),
        ("1: 75 80 90 100, 99: 90a", "binary binary binary binary"),
        ("1: 80, 1: 90a", "cannot-run binary partial cannot-run"),
        // Kernels tuned for older GPUs, as in cuBLASLt and cuDNN.
        ("5: 75 80 90 100, 9: 75, 9: 80 p80, 9: 90a", "binary binary binary binary"),
        ("7: 75 80 90 100, 2: 75", "binary binary binary binary"),
        // A leftover from a default compiler flag covers nothing.
        ("60: 90a, 1: p75", "cannot-run cannot-run ir cannot-run"),
        ("99: 80 90, 1: 52 p52", "cannot-run ir ir cannot-run"),
    ] {
        assert_eq!(statuses(&library(classes, true), "t4 a100 h100 b200"), expected, "{classes}");
    }
    let amd = library("9: gfx908 gfx90a gfx942 gfx1100, 1: gfx90a gfx942", true);
    assert_eq!(
        statuses(&amd, "mi100 mi300x rx7900xt mi355x h100"),
        "binary binary binary cannot-run cannot-run"
    );
}

#[test]
fn a_library_that_picks_its_own_code_needs_a_fair_share_of_it() {
    let menu = library("99: 80, 99: 90, 1: 75, 50: p90", false);
    assert_eq!(statuses(&menu, "t4 a100 h100 b200"), "cannot-run binary binary ir");
    let mut newer = library("1: p75, 9: p75", false);
    newer[1].variants[0].requirement = variant("ptx:75@9.0");
    assert_eq!(statuses(&newer, "h100@12.8 h100@13.0"), "partial ir");
}

#[test]
fn an_old_driver_is_no_builders_intent_and_the_advice_says_so() {
    let mut library = library("1: 80 90, 1: 90", true);
    library[1].variants[0].has_new_compression = true;
    let profile = newest(&parse("h100@12.2"));
    let verdict = judge(&library, &profile);
    let no_match = verdict.no_match("it", &library, &profile, Default::default());
    assert!(no_match.to_string().contains("for 1 of its 2 modules"), "{no_match}");
    assert!(no_match.hint().unwrap().starts_with("update the NVIDIA driver to 550.54.14"));
}

#[test]
fn tile_ir_needs_the_driver_that_brought_it_to_the_gpu() {
    let loads = |ir, profile| check(&variant(ir), &newest(&parse(profile))).is_ok();
    for (ir, profile, expected) in [
        ("tileir@13.1", "b200@13.1", true),
        ("tileir@13.2", "b200@13.1", false),
        ("tileir@13.1", "a100@13.1", false),
        ("tileir@13.1", "a100@13.2", true),
        ("tileir@13.1", "h100@13.2", false),
        ("tileir@13.1", "h100@13.3", true),
        ("tileir@13.1", "t4@13.5", false),
    ] {
        assert_eq!(loads(ir, profile), expected, "{ir} on {profile}");
    }
}

#[test]
fn related_gpus_share_code_in_one_direction() {
    let chosen = |codes: &[&str], profile| {
        let variants: Vec<_> = codes.iter().map(|code| variant(code)).collect();
        select(&variants, &newest(&parse(profile)), ANY).chosen()
    };
    for (code, device) in [
        ("dg2", "dg2-g11"),
        ("dg2", "dg2-g12"),
        ("bmg", "bmg-g31"),
        ("bmg", "lnl"),
        ("mtl", "mtl-h"),
        ("ptl", "ptl-u"),
    ] {
        let [shared, own] = [code, device].map(|target| format!("zebin:{target}"));
        assert_eq!(chosen(&[&shared], device), Some(0), "{device}");
        assert_eq!((chosen(&[&shared, &own], device), chosen(&[&own], code)), (Some(1), None));
    }
    let generic = ["hsaco:gfx11-generic@6", "hsaco:gfx11-7-generic@6"];
    let members = ["gfx1154", "gfx1170", "gfx1171", "gfx1172", "gfx1200"];
    assert_eq!(members.map(|it| chosen(&generic, it)), [Some(0), Some(1), Some(1), Some(1), None]);
}
