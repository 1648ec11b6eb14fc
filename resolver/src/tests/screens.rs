//! The full error messages, as a user reads them.

use insta::assert_snapshot;
use kpm_format::table::Directory;

use super::*;
use crate::{NoMatch, plan};

fn no_match(release: &Release, profile: &str, options: Options) -> Box<NoMatch> {
    plan(release, &device(profile), options).unwrap_err()
}

/// One message for each module and device.
fn screens(cases: &[(&str, &str, Options)]) -> String {
    let each = cases.iter().map(|(module, profile, options)| {
        let mut no_match = no_match(&release(&[module]), profile, *options);
        no_match.name_modules(&Directory { groups: vec![vec![parse("gemm")]] });
        screen(&*no_match)
    });
    each.collect::<Vec<_>>().join("\n\n")
}

fn cubins(targets: &str) -> String {
    targets.split(' ').map(|target| format!("cubin:{target}@12.9 ")).collect()
}

#[test]
fn nvidia() {
    let old_build = cubins("50 60 70 75 80 86 90 90a") + "hsaco:gfx942@5 cpu:x86-64-v3";
    assert_snapshot!(screens(&[
        (&old_build, "rtx5090@12.8/570.124.06", ANY),
        ("cubin:sm_80@13.1 ptx:sm_80@9.1", "h100@13.0/580.126.09", ANY),
        ("cubin:sm_90@13.0 ptx:sm_80@8.7 ptx:sm_75@8.0", "h100@12.4", NO_IR),
        ("ptx:sm_80@8.7", "h100@12.4", NO_IR),
        ("cubin:sm_80@12.6 cubin:sm_86@12.6", "orin@12.6", ANY),
        ("ptx:sm_80@8.0,shared=131072", "rtx5090@12.8", ANY),
        ("ptx:sm_70@9.1", "v100@13.0", ANY),
        ("cubin:sm_90@12.4,avoid=550..550.90.07", "h100@12.4/550.54.14", ANY),
        ("cubin:sm_90@12.4,avoid=570..", "h100@12.8/570.26", ANY),
    ]));
}

#[test]
fn amd() {
    assert_snapshot!(screens(&[
        ("hsaco:gfx1030@5 hsaco:gfx1100@5 hsaco:gfx11-generic@6 amdgcnspirv", "gfx1031@6.2", ANY),
        ("hsaco:gfx90a:xnack+@5 hsaco:gfx942@5", "gfx90a:sramecc+:xnack-@6.2", ANY),
        ("hsaco:gfx90a:xnack+@5 hsaco:gfx90a:xnack-@5", "gfx90a@6.2", ANY),
        ("hsaco:gfx90a:xnack-@6", "gfx90a:sramecc+:xnack+@6.2", ANY),
        ("hsaco:gfx1100@6", "gfx1100@6.2", ANY),
    ]));
}

#[test]
fn cpu() {
    assert_snapshot!(screens(&[
        ("cubin:sm_80@12.4 cubin:sm_90a@12.4 hsaco:gfx942@5", "x86-64-v3@2.36", ANY),
        ("cpu:x86-64-v4@2.17 cpu:x86-64-v2@2.34 cpu:aarch64", "x86-64-v3@2.28", ANY),
        ("future ltoir", "x86-64-v3@2.28", ANY),
    ]));
}

#[test]
fn a_large_release_fits_on_one_screen() {
    let targets = "50 52 60 61 70 75 80 86 87 89 90 90a 100 100a 100f 101 103 103a";
    let targets: Vec<_> = targets.split(' ').collect();
    let group = |n: usize| cubins(&targets[n % 9..18 - n / 9].join(" "));
    let groups: Vec<_> = (0..36).map(group).chain(["ptx:sm_52@7.0".into()]).collect();
    let mut release = release(&groups.iter().map(String::as_str).collect::<Vec<_>>());
    release.groups[0].modules = 1200;
    let required = no_match(&release, "sm_120@12.8", ANY);

    release.groups.iter_mut().for_each(|group| group.optional = true);
    release.supports = targets.iter().map(|target| format!("sm_{target}")).collect();
    let imported = no_match(&release, "sm_120@12.8", ANY);
    assert_snapshot!(
        [screen(&*required), screen(&*imported), imported.nearest_miss().unwrap()].join("\n\n")
    );
}

#[test]
fn modules_that_fail_differently_are_shown_apart_up_to_a_bound() {
    let groups = [
        "ptx:sm_80@8.7",
        "cubin:sm_90@13.0",
        "cubin:sm_80@12.4",
        "ptx:sm_100@8.7",
        "ptx:sm_80@8.0",
    ];
    let mut release = release(&groups);
    release.groups[0].modules = 4;
    let mut no_match = no_match(&release, "sm_90@12.4", ANY);
    let names = ["gemm gemv syrk trsm", "scan", "sort", "fft", "fill"];
    let groups = names.iter().map(|names| names.split(' ').map(parse).collect()).collect();
    no_match.name_modules(&Directory { groups });
    assert_snapshot!(screen(&*no_match));
}

#[test]
fn advice_must_mend_every_required_module() {
    let hint = |groups| no_match(&release(groups), "sm_90@12.0", ANY).hint().unwrap();
    assert!(hint(&["ptx:sm_80@8.2", "ptx:sm_80@8.4"]).contains("550.54.14 or later (CUDA 12.4)"));
    assert!(!hint(&["ptx:sm_80@8.2", "cubin:sm_80@12.0"]).contains("update"));
}

#[test]
fn a_publishers_text_cannot_add_lines_or_escapes() {
    let all = [serde_json::from_str(r#"{"kind":"a\nhint: \u001b[2J"}"#).unwrap()];
    let no_match = NoMatch::of_module("it", &[&all[0]], &device("sm_90@12.4"), ANY);
    assert_eq!(no_match.to_string().matches(char::is_control).count(), 3);
    assert!(!no_match.nearest_miss().unwrap().contains(char::is_control));
}
