//! `kpm lock`, `kpm update` and `kpm profile`.

use crate::support::{World, cubin, fixture_digest};

#[test]
fn update_moves_only_the_named_package() {
    let world = World::new();
    for name in ["acme/gemm", "acme/scan"] {
        world.package(name, "1.0.0").cubin("sm_90").publish();
    }
    world.kpm("install acme/gemm acme/scan --profile sm_90@12.4").succeeds();
    for name in ["acme/gemm", "acme/scan"] {
        world.package(name, "1.1.0").cubin("sm_90a").publish();
    }

    world.changing_nothing(|| world.kpm("lock").succeeds());
    world.changing_nothing(|| world.kpm("update --dry-run").succeeds().prints("1.0.0 -> 1.1.0"));
    world.kpm("update acme/gemm").succeeds().prints("acme/gemm").never_mentions("acme/scan");
    assert_eq!(world.locked(), ["acme/gemm 1.1.0", "acme/scan 1.0.0"]);
    world.kpm("update").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.1.0", "acme/scan 1.1.0"]);
    world.changing_nothing(|| world.kpm("update acme/gem").fails().says("acme/gemm"));
}

#[test]
fn a_version_that_needs_another_package_to_move_is_named_and_left() {
    let world = World::new();
    world.package("acme/core", "1.0.0").cubin("sm_90").publish();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").depends_on("acme/core", "1").publish();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    world.package("acme/core", "2.0.0").cubin("sm_90").publish();
    world.package("acme/gemm", "1.1.0").cubin("sm_90").depends_on("acme/core", "2").publish();

    world.changing_nothing(|| {
        world.kpm("update acme/gemm").succeeds().says("1.1.0 would need other")
    });
    world.kpm("update acme/gemm acme/core").succeeds();
    assert_eq!(world.locked(), ["acme/core 2.0.0", "acme/gemm 1.1.0"]);
}

#[test]
fn an_update_never_drops_a_gpu_of_the_fleet() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").hsaco("gfx942").publish();
    world.kpm("install acme/gemm -p a100@12.4 -p h100@12.4 -p mi300x@6.2").succeeds();
    world.package("acme/gemm", "1.1.0").cubin("sm_90").hsaco("gfx942").publish();
    world.package("acme/gemm", "1.2.0").cubin("sm_80").cubin("sm_90").publish();

    let run = world.changing_nothing(|| world.kpm("update").succeeds());
    run.says("passed over `acme/gemm` 1.2.0")
        .says("gfx942")
        .says("passed over `acme/gemm` 1.1.0")
        .says("sm_80");
}

#[test]
fn pre_releases_are_taken_only_on_request() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.package("acme/gemm", "1.1.0-rc.1").cubin("sm_90").publish();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    world.kpm("update").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.0.0"]);
    world.kpm("install acme/gemm@1.1.0-rc.1").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.1.0-rc.1"]);
}

#[test]
fn profiles_come_and_go_and_the_manifest_keeps_its_comments_and_line_ends() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.append(
        "kpm.toml",
        "\n[profiles]\n# The cluster.\ntrain   = \"h100@12.4\" # rack \
         4\n\n[dependencies]\n'Acme/Gemm' = '1' # ours\n",
    );
    world.write("kpm.toml", world.read("kpm.toml").replace('\n', "\r\n"));
    world.kpm("lock").succeeds();
    let (manifest, lock) = (world.read("kpm.toml"), world.read("kpm.lock"));

    world.changing_nothing(|| world.kpm("profile add old v100@12.2").exits(3).says("sm_70"));
    world.kpm("profile add render rtx4090@12.4").succeeds().prints("sm_89@12.4");
    world.kpm("install --locked --profile render").succeeds();
    assert_eq!(world.exported("render"), [fixture_digest(&cubin("sm_80"))].into());
    world.kpm("profile remove render").succeeds();
    world.kpm("update").succeeds();
    assert_eq!((world.read("kpm.toml"), world.read("kpm.lock")), (manifest, lock));
}

#[test]
fn each_namespace_comes_from_one_registry_and_never_falls_through() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let stranger = world.other_machine("stranger");
    stranger.kpm("key new").succeeds();
    stranger.kpm("registry init public --namespace acme --namespace open").succeeds();
    for name in ["acme/gemm", "acme/secret", "open/fft"] {
        stranger
            .write("k.cubin", std::fs::read(crate::support::fixture(&cubin("sm_90a"))).unwrap());
        stranger.write(
            "kpm.toml",
            format!(
                "[package]\nname = '{name}'\nversion = '9.0.0'\n[modules.k]\nfiles = ['k.cubin']"
            ),
        );
        stranger.kpm("publish --registry public").succeeds();
    }
    let public = stranger.path("public");

    world.changing_nothing(|| {
        world.kpm_with("registry add public", &[&public]).exits(2).says("--namespace")
    });
    world.kpm_with("registry add public --namespace open", &[&public]).succeeds();
    world.kpm("install acme/gemm open/fft --profile sm_90@12.4").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.0.0", "open/fft 9.0.0"]);
    world.changing_nothing(|| {
        world.kpm("install acme/secret").fails().says("no package `acme/secret`")
    });
}

#[test]
fn a_recorded_profile_does_not_take_the_name_of_this_machines_device() {
    let world = World::new();
    let package = world.package("acme/k", "1.0.0").file("vulkan/saxpy.spv").module("cl");
    package.file("opencl/kernels.spirv1.0.spv").publish();
    world.kpm("install acme/k --profile vulkan@1.3 --profile dg2").succeeds();
    world.kpm("profile").succeeds().prints("vulkan-device  vulkan@1.3");
    world.load("acme/k", "kernels", Some("vulkan-device")).unwrap();
    let local = world.load("acme/k", "kernels", Some("vulkan")).unwrap_err();
    local.says("this machine has no device `vulkan`");
}
