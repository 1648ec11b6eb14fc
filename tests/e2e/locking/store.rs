//! What a locked project can count on from a store that was collected, or is read-only.

use super::INSTALL;
use crate::support::{World, files_under};

#[test]
fn a_collection_keeps_what_choosing_needs_offline() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").cubin("sm_80").publish();
    world.package("acme/gemm", "1.1.0").cubin("sm_80").publish();
    world.package("acme/gone", "1.0.0").data("gone.txt", "").publish();
    world.kpm(&format!("{INSTALL} acme/gone")).succeeds();
    world.kpm("remove acme/gone").succeeds();
    world.kpm("store gc").succeeds().never_mentions("removed 0 files");

    world.kpm("update --offline").succeeds().says("passed over `acme/gemm` 1.1.0");
    world.kpm("profile add other sm_80@12.4 --offline").succeeds();
    world.kpm("install acme/gone --offline").exits(1).says("store lacks");

    world.kpm("remove acme/gemm").succeeds();
    world.kpm("store gc").succeeds();
    assert_eq!(files_under(&world.store().join("v1/releases")).len(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_only_store_and_project_outlast_changes_to_the_registry_but_no_revocation() {
    use crate::support::{Run, kpm_program};

    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    let chmod = |mode| Run::of(world.command("chmod").args(["-R", mode, "."]).arg(world.store()));
    let install = || {
        let drop_root = "[ $(id -u) != 0 ] || set -- setpriv --bounding-set=-dac_override \
                         --inh-caps=-dac_override \"$@\"; \"$@\" install --locked";
        chmod("a-w").succeeds();
        let run = Run::of(world.command("sh").args(["-c", drop_root, "sh"]).arg(kpm_program()));
        chmod("u+w").succeeds();
        run
    };
    let govern = |line: &str| {
        world.author.kpm(&format!("{line} --registry {}", World::REGISTRY)).succeeds();
    };

    world.package("acme/other", "1.0.0").cubin("sm_90").publish();
    install().succeeds().says("read-only");
    world.author.kpm("key new second").succeeds();
    govern("key add second");
    install().succeeds();
    govern("key revoke default --key second --yes");
    install().succeeds();
    govern("yank --revoke acme/gemm@1.0.0 --key second");
    install().exits(4).says("revoked");
}
