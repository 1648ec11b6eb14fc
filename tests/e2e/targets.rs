//! Targets and names that `kpm pack` checks before anything ships.

use kpm_format::TargetList;

use crate::support::{World, cubin};

#[test]
fn a_build_that_lost_a_target_or_its_suffix_is_not_packed() {
    let world = World::unconnected();
    let plain = world.package("acme/gemm", "1.0.0").file_as(&cubin("sm_90"), "9.0a").folder();
    plain.kpm("pack").exits(1).says("sm_90a").says("kernels.sm_90.cubin");

    let folder = world.package("acme/gemm", "1.1.0").cubin("sm_80").cubin("sm_90").folder();
    folder.edit("kpm.toml", "optional = false", "targets = '8.0;9.0;9.0a'");
    folder.kpm("pack").exits(1).says("declares the target `sm_90a`, and no file is built for it");
}

#[test]
fn lists_of_targets_are_read_as_build_scripts_hold_them() {
    for (typed, meant) in [
        ("6.0 6.1 7.0 7.5 8.0 8.6+PTX", "sm_60 sm_61 sm_70 sm_75 sm_80 sm_86 compute_86"),
        ("35-real;50-real;60-real;70-real;75", "sm_35 sm_50 sm_60 sm_70 sm_75 compute_75"),
        ("75-virtual", "compute_75"),
        ("120-real;75-virtual", "sm_120 compute_75"),
        ("86;89;120", "sm_86 compute_86 sm_89 compute_89 sm_120 compute_120"),
        ("native ALL all-major", "native all all-major"),
        ("arch=compute_80,code=sm_80 arch=compute_80,code=compute_80", "sm_80 compute_80"),
        ("sm121 12.1 10.0 90a", "sm_121 sm_100 sm_90a compute_90a"),
        ("gfx900;gfx906", "gfx900 gfx906"),
        ("gfx803;gfx900:xnack-;gfx906:xnack-", "gfx803 gfx900:xnack- gfx906:xnack-"),
        ("gfx942:sramecc+:xnack-", "gfx942:sramecc+:xnack-"),
        ("gfx11-generic,gfx12-generic 11.0.0", "gfx11-generic gfx12-generic gfx1100"),
    ] {
        let list: TargetList = typed.parse().unwrap();
        assert_eq!(kpm_format::text::join(list.items()).replace(',', ""), meant);
    }
    assert!("gfx110X-dgpu".parse::<TargetList>().unwrap_err().problem().contains("wheels"));
}

#[test]
fn a_stub_with_no_kernels_is_not_packed() {
    let world = World::unconnected();
    let stub = |version| world.package("acme/gemm", version).made("stub.ptx", ptx_of([]));
    stub("1.0.0").cubin("sm_90").folder().kpm("pack").exits(1).says("stub.ptx").says("lacks");
    let declared = stub("1.1.0").folder();
    declared.append("kpm.toml", "kernels.saxpy = { block = [256] }");
    declared.kpm("pack").exits(1).says("lacks the declared kernel `saxpy`").says("no kernels");
}

#[test]
fn names_and_paths_that_could_collide_are_one_or_are_refused() {
    let world = World::new();
    world.package("acme/fast_fft", "1.0.0").cubin("sm_90").publish();
    let twin = world.package("Acme/Fast-FFT", "1.0.0").cubin("sm_80").folder();
    twin.kpm_with("publish --registry", &[&world.path(World::REGISTRY)])
        .exits(1)
        .says("published already");
    world.kpm("install ACME/fast_fft acme/fast-fft --profile sm_90@12.4").succeeds();
    assert_eq!(world.locked(), ["acme/fast-fft 1.0.0"]);

    let paths = world.package("acme/paths", "1.0.0").data("Tune.json", "1").data("tune.json", "2");
    paths.folder().kpm("pack").exits(1).says("ignores letter case");
    let modules = world.package("acme/modules", "1.0.0").cubin("sm_90").module("Kernels");
    modules.cubin("sm_80").folder().kpm("pack").exits(1).says("ignores letter case");
}

fn ptx_of(kernels: impl IntoIterator<Item = String>) -> String {
    let entries = kernels.into_iter().map(|name| format!(".visible .entry {name}() {{ ret; }}\n"));
    format!(".version 7.0\n.target sm_75\n{}", entries.collect::<String>())
}
