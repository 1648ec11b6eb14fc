//! The other commands, on packages of whole libraries.

use super::{EVERY_GPU, LIBRARY, ops, publish, published};
use crate::support::{Run, World, files_under, tool};

const WHEEL: &str = "acme_ops-1.0-py3-none-any.whl";

#[test]
fn lock_check_diff_and_update_need_no_environment() {
    let Some(world) = published() else { return };
    fs_err::remove_dir_all(world.path(".venv")).unwrap();
    world.append("kpm.toml", "[dependencies]\n'acme/ops' = '1'\n[profiles]\ntrain = 'h100@12.4'\n");
    world.kpm("lock").succeeds();
    assert!(world.read("kpm.lock").contains("host_code = true"));
    world.kpm("list").succeeds().prints("sm_90a for 1 module");
    world.kpm("check").succeeds().prints("binary");
    world.kpm("check -p rtx5090@13.0").succeeds().prints("IR");
    world.kpm("check -p p100@12.4").exits(3).says("`ops/lib.so`");
    world.kpm("explain acme/ops -p a100@12.4").succeeds().prints("sm_80");
    world.kpm("inspect acme/ops").succeeds().prints(WHEEL).prints("registers");
    world.kpm("test acme/ops").fails().says("whole library");

    publish(&world, &ops(&world.author, "1.1", &["sm_90 compute_75"]));
    world
        .kpm("diff acme/ops@1.0.0 acme/ops@1.1.0 --fail-on targets")
        .fails()
        .prints("sm_80: target lost");
    world
        .kpm(&format!("diff acme/ops ../../author/project/dist/{WHEEL}"))
        .succeeds()
        .prints("sm_90: unchanged");
    world.append("kpm.toml", "[budgets.'acme/ops']\nregisters = 1\n");
    world
        .kpm("update")
        .fails()
        .says("`acme/ops` 1.1.0 on `train`")
        .says("registers, over the budget");
    world.edit("kpm.toml", "registers = 1", "registers = 255");
    world.kpm("update").succeeds().prints("1.0.0 -> 1.1.0");
}

#[test]
fn a_package_gains_host_code_only_on_the_users_word() {
    let Some(world) = published() else { return };
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm("install acme/gemm -p h100@12.4").succeeds();
    world.package("acme/gemm", "1.1.0").cubin("sm_90").depends_on("acme/ops", "1").publish();
    world.changing_nothing(|| world.kpm("update").fails().says("has host code through `acme/ops`"));
    publish(&world, &format!("dist/{WHEEL} --name acme/gemm --version 1.2.0"));
    for command in ["update", "install acme/gemm@1.2"] {
        world.changing_nothing(|| world.kpm(command).fails().says("--allow-host-code"));
    }
    world.kpm("update --allow-host-code").succeeds().prints("1.2.0");
}

#[test]
fn a_bundle_installs_and_exports_on_a_machine_with_nothing_else() {
    let Some(world) = published() else { return };
    world.kpm("install acme/ops -p h100@12.4 -p a100@12.4").succeeds();
    world.kpm("bundle ../../ops.kbundle -p sm_90 --no-ir").succeeds();
    let node = world.other_machine("node");
    node.venv(".venv");
    node.kpm("install ../../ops.kbundle").succeeds();
    assert_eq!(node.targets(&format!("{}/{LIBRARY}", node.site(".venv"))), "sm_90 sm_90a");
    node.kpm("install ../../ops.kbundle -p a100@12.4").fails().says("the bundle lacks");
    node.env("KPM_PROJECT", "../../ops.kbundle").kpm("export house").succeeds();
    assert_eq!(node.targets(&format!("house/{WHEEL}")), "sm_90 sm_90a");
}

#[test]
fn an_exported_wheel_is_always_the_same_and_replaces_no_other() {
    let (Some(world), Some(python)) = (published(), tool("PYTHON_TESTS")) else { return };
    world.kpm("install acme/ops -p h100@12.4").succeeds();
    world.kpm("export house").succeeds();
    let first = world.bytes(format!("house/{WHEEL}"));
    world.kpm("export house -p a100@12.4 -p h100@12.4").succeeds();
    assert_eq!(world.targets(&format!("house/{WHEEL}")), EVERY_GPU);
    world.kpm("export house -p sm_90").succeeds();
    assert!(world.bytes(format!("house/{WHEEL}")) == first);
    let pip = "-m pip install --no-index --find-links house --target site acme-ops";
    Run::of(world.command(python).args(pip.split(' '))).succeeds();
    assert_eq!(world.read("site/acme_ops-1.0.dist-info/KPM_SLIM"), "sm_90@12.4\n");
    world.kpm("export ../../author/project/dist").fails().says("kpm did not write it");
}

#[test]
fn a_mirror_for_one_gpu_holds_only_its_entries() {
    let Some(world) = published() else { return };
    world.kpm(&format!("mirror {} ../../mirror -p h100@12.4", World::REGISTRY)).succeeds();
    world.edit("kpm.toml", "/registry\"", "/mirror\"");
    world.kpm("install acme/ops -p h100@12.4").succeeds();
    world.kpm("install -p a100@12.4").fails().says("cannot fetch");
}

#[test]
fn garbage_collection_keeps_what_is_locked_and_no_environment_suffers() {
    let Some(world) = published() else { return };
    world.kpm("install acme/ops -p h100@12.4").succeeds();
    let builds = world.store().join("v1/builds");
    let unpacked = files_under(&builds);
    world.kpm("store gc").succeeds();
    assert_eq!(files_under(&builds), unpacked);
    fs_err::remove_file(world.path("kpm.lock")).unwrap();
    world.kpm("store gc").succeeds();
    assert!(fs_err::read_dir(builds).unwrap().next().is_none());
    world.kpm("check .venv -p h100@12.4").succeeds();
}

#[test]
fn a_yanked_wheel_is_passed_over_and_a_purge_names_the_files_that_live_on() {
    let Some(world) = published() else { return };
    publish(&world, &ops(&world.author, "1.1", &[EVERY_GPU]));
    let owner = |line: &str| world.author.kpm(&format!("{line} --registry {}", World::REGISTRY));
    owner("yank acme/ops@1.1.0").succeeds();
    world.kpm("install acme/ops -p h100@12.4").succeeds().prints("1.0.0");
    owner("purge acme/ops@1.1.0").succeeds().says("1.0.0").says(LIBRARY).never_mentions("__init__");
    world.other_machine("other").kpm("registry add main ../../registry").succeeds();
    fs_err::remove_dir_all(world.store()).unwrap();
    world.kpm("install --locked").succeeds();
}
