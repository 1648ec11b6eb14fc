//! Profiles as people have them: drivers' numbers, fleets, and GPUs that are newer than kpm.

use crate::support::{World, fixture};

const FLEET: &str = "name, compute_cap, driver_version\nNVIDIA H100 80GB HBM3, 9.0, 535.104.05\n\
                     NVIDIA H100 80GB HBM3, 9.0, 535.104.05\nNVIDIA A800-SXM4-80GB, 8.0, 550.54.14\n";

#[test]
fn a_fleet_is_checked_and_installed_for() {
    let world = World::new();
    world.kpm("check . -p fleet.csv").exits(2).says("there is no file `fleet.csv`");
    world.write("fleet.csv", FLEET);
    world.cuda_library("libgemm.so", &["sm_80"]);
    let run = world.kpm("check libgemm.so -p fleet.csv").exits(3).says("runs on sm_90@12.2");
    run.prints("H100 80GB HBM3@535.104.05  A800-SXM4-80GB@550.54.14");

    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.kpm("install acme/gemm -p fleet.csv").succeeds();
    world.kpm("profile").succeeds().prints("sm_80@12.4").prints("sm_90@12.2");
    world.kpm("profile add all fleet.csv").exits(2).says("sm_90@12.2, sm_80@12.4");
}

#[test]
fn a_drivers_number_is_recorded_as_its_cuda_version_and_checked_against_avoid_drivers() {
    let world = World::new();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    folder.edit("kpm.toml", "files =", "avoid_drivers = [\"535.100..535.129\"]\nfiles =");
    folder.kpm("pack -o gemm.kpkg").succeeds();
    folder
        .kpm("explain gemm.kpkg -p h100@535.104.05")
        .exits(3)
        .says("update the driver to 535.129");
    folder.kpm("explain gemm.kpkg -p h100@535.129.03 -p h100@r535").succeeds();

    world.kpm_with("profile add train", &[&"NVIDIA H100 80GB HBM3@535.104.05"]).succeeds();
    assert!(world.read("kpm.toml").contains("train = \"sm_90@12.2\""));
}

#[test]
fn an_impossible_profile_is_an_error_wherever_it_is_typed() {
    let world = World::new();
    for line in ["check . -p b200@12.2", "profile add new b200@r535", "install -p b200@12.2"] {
        world.changing_nothing(|| world.kpm(line).exits(2).says("570.26 (CUDA 12.8)"));
    }
    world.append("kpm.toml", "\n[profiles]\nnew = \"b200@12.2\"\n");
    world.kpm("lock").exits(1).says("570.26").says("profile `new`");
}

#[test]
fn a_gpu_from_the_users_table_loads_on_a_machine_that_lacks_the_table() {
    let world = World::new();
    let generic = fs_err::read(fixture("amd/llvm22/kernels.gfx11-generic.v6.hsaco")).unwrap();
    world.package("acme/gemm", "1.0.0").made("generic.hsaco", generic).publish();
    world.kpm("install acme/gemm -p gfx1190@6.4").exits(3);

    let row = "[[amd]]\nname = 'gfx1190'\ngeneric = 'gfx11-generic'\nproducts = ['RX 11900']\n";
    world.write(world.kpm_home().join("devices.toml"), row);
    world.kpm("install acme/gemm -p rx11900@6.4").succeeds().prints("gfx11-generic");

    let node = world.checkout("node").with_amd("gfx1190", "6.4");
    node.write("profiles/gfx1190.toml", world.bytes("profiles/gfx1190.toml"));
    node.kpm("install --locked").succeeds().never_mentions("warning");
    assert_eq!(node.load("acme/gemm", "kernels", None).unwrap().target, "gfx11-generic");

    world.write("mine.toml", row.replace("generic =", "generc ="));
    world
        .env("KPM_DEVICES", "mine.toml")
        .kpm("check . -p h100")
        .exits(1)
        .says("line 3")
        .says("generic");
}
