//! `kpm key revoke` signs again only what its user confirmed.

use crate::support::{Run, World, contents_under, kpm_program, tool};

const REVOKE: &str = "key revoke default --key second --registry ../../registry";

/// The author published 1.0.0, and a thief 1.0.1 with the same key.
fn after_a_theft() -> World {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.author.kpm("key new second").succeeds();
    world.author.kpm(&format!("key add second --registry {}", World::REGISTRY)).succeeds();
    world.package("acme/gemm", "1.0.1").cubin("sm_90").publish();
    world
}

fn assert_only_the_good_release_installs(world: &World) {
    world.kpm("install acme/gemm@1.0.1 -p sm_90@12.4").fails().says("revoked");
    world.kpm("install acme/gemm@1.0.0 -p sm_90@12.4").succeeds();
}

#[test]
fn without_a_terminal_it_lists_the_releases_and_needs_yes() {
    let world = after_a_theft();
    let before = contents_under(&world.path(World::REGISTRY));
    world.author.kpm(REVOKE).exits(2).says("acme/gemm@1.0.0").says("acme/gemm@1.0.1").says("--yes");
    assert_eq!(contents_under(&world.path(World::REGISTRY)), before);

    world.author.kpm(&format!("{REVOKE} --bad acme/gemm@1.0.1 --yes")).succeeds();
    assert_only_the_good_release_installs(&world);
}

#[test]
fn a_terminal_is_asked() {
    let Some(python) = tool("PYTHON") else { return };
    const TYPIST: &str = "
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], sys.argv[2:])
seen = b''
while b'[y/N]' not in seen:
    seen += os.read(terminal, 4096)
os.write(terminal, sys.argv[1].encode() + b'\\n')
print(seen.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
";
    let world = after_a_theft();
    let answering = |answer: &str, more: &[&str]| {
        let mut typist = world.author.command(&python);
        typist.args(["-c", TYPIST, answer]).arg(kpm_program()).args(REVOKE.split(' ')).args(more);
        Run::of(&mut typist)
    };
    let before = contents_under(&world.path(World::REGISTRY));
    answering("", &[]).exits(1).prints("acme/gemm@1.0.1");
    assert_eq!(contents_under(&world.path(World::REGISTRY)), before);

    answering("Y", &["--bad", "acme/gemm@1.0.1"]).succeeds().never_mentions("1.0.1");
    assert_only_the_good_release_installs(&world);
}
