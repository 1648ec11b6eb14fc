//! A publisher's text can neither start a line of kpm's output nor command a terminal.

use kpm_format::release::Release;
use kpm_fuzz::forgery::{Forgery, tar};
use serde_json::json;

use crate::support::{Run, Terminal, World};

const TEXT: &str = "a\nFORGED\r\u{1b}[2J\u{9b}2J\u{2028}FORGED\u{202e}";

#[track_caller]
fn assert_stays_text(run: &Run) {
    for line in run.stdout.split('\n').chain(run.stderr.split('\n')) {
        let acts = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{202e}');
        let start = line.trim_start().trim_start_matches("hint: ");
        assert!(!start.starts_with("FORGED") && !line.contains(acts), "{line:?}\n{run}");
    }
}

/// Runs each line with and without `--json`, and counts those that showed the text.
fn shown_by(user: &Terminal, lines: &[&str]) -> usize {
    let shows = |line: String| {
        let run = user.kpm(&line);
        assert_stays_text(&run);
        run.stdout.contains("FORGED") || run.stderr.contains("FORGED")
    };
    let count =
        |line: &&str| usize::from(shows(format!("{line} --json")) | shows(line.to_string()));
    lines.iter().map(count).sum()
}

#[test]
fn in_a_release() {
    let mut package = Forgery::with_files(&["a"]);
    let user = World::empty();
    user.write("clean.kpkg", tar(&package.archive()));

    let kernels = [json!({ "name": TEXT, "registers": 8 })];
    let details =
        json!({ "format": 1, "modules": { "gemm": { "compiler": TEXT, "kernels": kernels } } });
    let first = package.release.groups[0].tables[0].clone();
    package.set_plain(first.details[0], details.to_string().as_bytes());
    for requirement in [
        json!({ "kind": TEXT }),
        json!({ "kind": "opaque", "label": TEXT }),
        json!({ "kind": "vulkan-spirv", "version": "1.0", "capabilities": [1], "extensions": [TEXT] }),
    ] {
        let mut table: serde_json::Value =
            serde_json::from_slice(&package.plain(first.table)).unwrap();
        table["requirement"] = requirement.clone();
        let mut added = first.clone();
        added.requirement = serde_json::from_value(requirement).unwrap();
        added.table = package.add(kpm_format::blob::Class::Meta, table.to_string().as_bytes());
        package.release.groups[0].tables.push(added);
    }
    let Release { description, license, .. } = &mut package.release;
    (*description, *license) = (Some(TEXT.into()), Some(TEXT.into()));
    user.write("odd.kpkg", tar(&package.archive()));

    assert_eq!(user.kpm("inspect odd.kpkg --json").succeeds().json()["name"], "acme/gemm");
    let lines = [
        "inspect odd.kpkg",
        "verify odd.kpkg",
        "diff clean.kpkg odd.kpkg",
        "explain odd.kpkg -p sm_90@12.4 -p sm_80@12.4 -p vulkan@1.3",
        "install odd.kpkg -p vulkan@1.3",
        "install odd.kpkg -p sm_80@12.4",
        "install odd.kpkg -p sm_90@12.4",
        "check",
        "list",
        "test acme/gemm",
    ];
    assert!(shown_by(&user, &lines) >= 4);
}

#[test]
fn in_a_reason_for_a_yank_or_purge() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm("install acme/gemm -p sm_90@12.4").succeeds();
    for command in ["yank", "purge"] {
        let line = format!("{command} acme/gemm@1.0.0 --registry {} --reason", World::REGISTRY);
        assert_stays_text(&world.author.kpm_with(&line, &[&TEXT]).succeeds());
        let lines = ["install --locked", "update", "inspect acme/gemm", "check", "search"];
        assert!(shown_by(&world, &lines) >= 1);
    }
}
