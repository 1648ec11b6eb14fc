//! The main flows with all that they print, so that a stray warning or a lost line fails.

use crate::support::{Terminal, World};

const REGISTRY: &str = World::REGISTRY;

fn transcript(terminal: &Terminal, lines: &[&str]) -> String {
    let run = |line: &&str| {
        let run = terminal.kpm(line);
        format!("$ kpm {line}\n{}{}[exit {}]\n\n", run.stderr, run.stdout, run.code.unwrap())
    };
    lines.iter().map(run).collect()
}

/// Keys differ from run to run, and with them digests and compressed sizes.
fn assert_snapshot(name: &str, transcript: &str) {
    let filters = vec![
        ("sha256:[0-9a-f]{64}", "[DIGEST]"),
        (r"[\d.]+ k?B\b", "[SIZE]"),
        (r"/\S*kpm-test-\w+", "[SCRATCH]"),
        (r"index-keys/[0-9a-f]+", "index-keys/[ID]"),
        (r"refreshed .* ago", "refreshed [AGE] ago"),
    ];
    insta::with_settings!({ filters => filters }, { insta::assert_snapshot!(name, transcript) });
}

#[test]
fn a_publisher_packs_publishes_and_yanks() {
    let world = World::unconnected();
    let author = world.package("acme/gemm", "1.0.0").cubin("sm_80").ptx("compute_75").folder();
    let lines = [
        "pack -o gemm.kpkg",
        "verify gemm.kpkg",
        "inspect gemm.kpkg",
        "registry init registry --namespace acme",
        "publish --registry registry --dry-run",
        "publish --registry registry",
        "publish gemm.kpkg --registry registry",
        "yank acme/gemm@1.0.0 --registry registry --reason slow",
    ];
    assert_snapshot("publishing", &transcript(&author, &lines));
}

#[test]
fn a_consumer_installs_updates_and_bundles() {
    let world = World::unconnected();
    let gemm = |version| world.package("acme/gemm", version).cubin("sm_80").ptx("compute_75");
    gemm("1.0.0").publish();
    let first = [
        &format!("registry add main {REGISTRY}"),
        "install acme/gemm --profile a100@12.9",
        "install --locked --offline",
        "profile add train h100@12.9",
        "install",
        "list",
        "check",
        "explain acme/gemm --profile train",
        "install --profile t4@12.4",
    ];
    let before = transcript(&world, &first);
    gemm("1.1.0").cubin("sm_90").publish();
    let then = ["update", "install", "bundle app", "export out -p train", "remove acme/gemm"];
    assert_snapshot("consuming", &(before + &transcript(&world, &then)));
}
