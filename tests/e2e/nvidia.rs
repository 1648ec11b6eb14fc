//! NVIDIA GPUs. The driver is a stand-in, which runs no GPU code, except where a test says so.

use crate::support::{Terminal, World, fixture, ptx, tool};

/// The `compute_75` fixture, as another toolkit would label it.
fn ptx_labelled(target: &str, isa: &str) -> String {
    let text = fs_err::read_to_string(fixture(&ptx("compute_75"))).unwrap();
    text.replace(".target sm_75", &format!(".target {target}"))
        .replace(".version 8.8", &format!(".version {isa}"))
}

fn h100(terminal: &Terminal) -> Terminal {
    terminal.with_nvidia("sm_90", "12.9", "575.51.03")
}

fn world_with_only_ptx() -> World {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").ptx("compute_75").publish_tested("");
    world
}

#[test]
fn a_gpu_newer_than_the_package_is_refused_until_there_is_ptx() {
    let world = World::new();
    let user = world.with_nvidia("sm_120", "12.8", "570.124.06");
    let package = |version| world.package("acme/gemm", version).cubin("sm_80").cubin("sm_90");
    package("1.0.0").publish();
    let refused = user.kpm("install acme/gemm").exits(3);
    refused.says("sm_120").says("sm_80").says("sm_90").says("earlier generation");
    assert_eq!(user.driver_log(), [""; 0]);

    package("1.1.0").made("k.ptx", ptx_labelled("sm_90", "8.7")).publish_tested("");
    user.kpm("install acme/gemm").succeeds().says("warning:").says("compute_90");
    user.kpm("test acme/gemm").succeeds();
    assert_eq!(
        user.driver_log(),
        ["compile PTX on GPU 0", "load sm_120 on GPU 0", "launch saxpy on GPU 0"]
    );
}

#[test]
fn ptx_newer_than_the_driver_is_refused_and_a_cubin_of_that_toolkit_is_not() {
    let world = World::new();
    let user = world.with_nvidia("sm_90", "13.0", "580.126.09");
    let package =
        |version| world.package("acme/gemm", version).made("k.ptx", ptx_labelled("sm_75", "9.1"));
    package("1.0.0").publish();
    user.kpm("install acme/gemm").exits(3).says("PTX 9.1").says("590.44.01");

    package("1.1.0").file("nvidia/cuda13.5/kernels.sm_90.cubin").publish_tested("");
    user.kpm("install acme/gemm").succeeds();
    user.kpm("test acme/gemm --all-variants").succeeds();
    assert_eq!(user.driver_log(), ["load sm_90 on GPU 0", "launch saxpy on GPU 0"]);
}

#[test]
fn a_jetson_takes_ptx_and_not_a_desktop_cubin() {
    let world = World::new();
    let orin = world.with_nvidia("sm_87", "12.6", "1.1");
    assert_eq!(orin.listed("cuda", "class"), ["integrated"]);
    let package = |version| world.package("acme/gemm", version).cubin("sm_80");
    package("1.0.0").publish();
    orin.kpm("install acme/gemm").exits(3).says("Jetson");

    package("1.1.0").made("k.ptx", ptx_labelled("sm_80", "8.5")).publish();
    orin.kpm("install acme/gemm").succeeds();
    assert_eq!(orin.load("acme/gemm", "kernels", None).unwrap().target, "compute_80");
}

#[test]
fn thor_is_outside_the_sm_100_family_under_either_name() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_100f").publish();
    for (name, cuda) in [("sm_101", "12.9"), ("sm_110", "13.0")] {
        let thor = world.with_nvidia(name, cuda, "1.1");
        assert_eq!(thor.listed("cuda", "profile"), [format!("{name}@{cuda}")]);
        thor.kpm("install acme/gemm").exits(3).says("sm_100f");
    }
    world.with_nvidia("sm_103", "13.0", "580.65.06").kpm("install acme/gemm").succeeds();
}

#[test]
fn ir_that_needs_more_shared_memory_than_the_gpu_has_is_refused() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").ptx("compute_75").publish_tested("shared_bytes = 131072");
    let install = |gpu| world.with_nvidia(gpu, "12.9", "575.51.03").kpm("install acme/gemm");
    install("sm_120/101376").exits(3).says("131072").says("101376");
    install("sm_90/232448").succeeds();
}

#[test]
fn each_generation_in_one_host_gets_its_own_code() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").cubin("sm_86");
    package.file("nvidia/cuda13.5/kernels.sm_120.cubin").publish_tested("");
    let host = world.with_nvidia("sm_120 sm_86 sm_86", "13.0", "580.65.06");
    host.kpm("install acme/gemm").succeeds();
    for (device, target) in [("cuda:0", "sm_120"), ("cuda:2", "sm_86")] {
        assert_eq!(host.load("acme/gemm", "kernels", Some(device)).unwrap().target, target);
    }
    let worker = host.env("CUDA_VISIBLE_DEVICES", "1");
    assert_eq!(worker.load("acme/gemm", "kernels", None).unwrap().target, "sm_86");
    host.kpm("test acme/gemm").succeeds();
    assert_eq!(host.driver_did("load"), ["sm_120 on GPU 0", "sm_86 on GPU 1", "sm_86 on GPU 2"]);
}

#[test]
fn a_uuid_or_pci_address_names_one_card_in_any_order() {
    let host = World::empty().with_nvidia("sm_70 sm_89", "12.8", "570.86.15");
    let swapped = host.env("CUDA_VISIBLE_DEVICES", "1,0");
    assert_eq!(host.listed("cuda", "profile"), ["sm_70@12.8", "sm_89@12.8"]);
    assert_eq!(swapped.listed("cuda", "profile"), ["sm_89@12.8", "sm_70@12.8"]);
    for name in ["uuid", "pci"].map(|field| host.listed("cuda", field).remove(1)) {
        for terminal in [&host, &swapped] {
            terminal
                .kpm(&format!("device {name}"))
                .succeeds()
                .prints("sm_89")
                .never_mentions("sm_70");
        }
    }
}

#[test]
fn ptx_is_compiled_once_and_again_only_when_the_driver_changes() {
    let world = world_with_only_ptx();
    let user = h100(&world);
    user.kpm("install acme/gemm").succeeds().says("warning:").says("Compiled");
    user.kpm("install --locked").succeeds().never_mentions("Compiled");
    user.kpm("test acme/gemm").succeeds();
    assert_eq!(user.driver_did("compile").len(), 1);
    assert_eq!(user.driver_did("load"), ["sm_90 on GPU 0"]);

    let updated = world.with_nvidia("sm_90", "12.9", "575.57.08");
    updated.kpm("install --locked").succeeds().says("575.51.03").says("575.57.08");
    assert_eq!(user.driver_did("compile").len(), 2);
}

#[test]
fn a_newer_driver_keeps_the_locked_binary() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").cubin("sm_86").ptx("compute_75");
    package.file("nvidia/cuda13.5/kernels.sm_89.cubin").publish_tested("");
    world.with_nvidia("sm_89", "12.4", "550.54.14").kpm("install acme/gemm").succeeds();

    let updated = world.with_nvidia("sm_89", "13.0", "580.65.06");
    updated.changing_nothing(|| updated.kpm("install").succeeds());
    updated.kpm("test acme/gemm").succeeds();
    assert_eq!(updated.driver_log(), ["load sm_86 on GPU 0", "launch saxpy on GPU 0"]);
}

#[test]
fn a_range_of_drivers_that_miscompile_is_avoided() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").made("k.ptx", ptx_labelled("sm_75", "7.2"));
    package.publish_tested("avoid_drivers = [\"470..515\"]");
    let on = |cuda, driver| world.with_nvidia("sm_86", cuda, driver);
    on("11.4", "470.57.02").kpm("install acme/gemm").exits(3).says("470.57.02");
    on("11.2", "460.56").kpm("install acme/gemm").succeeds();
    on("11.4", "470.57.02").kpm("install").exits(3).says("470.57.02");
    on("11.7", "515.43.04").kpm("install").succeeds();
}

#[test]
fn wrong_numbers_and_a_refused_binary_fail_the_test() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish_tested("");
    let test = |fault| h100(&world).with_fault(fault).kpm("test acme/gemm").exits(1);
    test("saxpy:wrong").prints("FAILED").prints("12").prints("13");
    test("cuModuleLoadDataEx:209").prints("CUDA_ERROR_NO_BINARY_FOR_GPU");
    test("cuLaunchKernel:crash").prints("crashed");
}

#[test]
fn ranks_that_start_cold_together_all_succeed() {
    let world = world_with_only_ptx();
    let node = h100(&world);
    node.kpm("install acme/gemm --no-compile").succeeds();
    fs_err::remove_dir_all(node.store()).unwrap();

    let ranks: Vec<_> = (0..6).map(|_| node.start("install --locked")).collect();
    for rank in ranks {
        rank.wait().succeeds();
    }
    node.kpm("install --locked").succeeds().never_mentions("Compiled");
    node.kpm("test acme/gemm").succeeds();
}

#[test]
fn an_install_killed_while_compiling_holds_up_no_other() {
    let world = world_with_only_ptx();
    let user = h100(&world);
    let mut stuck = user.with_fault("cuLinkComplete:hang").start("install acme/gemm");
    stuck.until("the compiler to hang", |_| user.driver_did("hang").pop());
    drop(stuck);
    user.kpm("install acme/gemm").succeeds().says("Compiled");
    user.kpm("test acme/gemm").succeeds();
}

#[test]
fn a_compiler_that_crashes_fails_the_install_in_order() {
    let world = world_with_only_ptx();
    let user = h100(&world).with_fault("cuLinkAddData_v2:crash");
    user.changing_nothing(|| {
        user.kpm("install acme/gemm").exits(1).says("crashed").says("kernels")
    });
}

#[test]
fn no_gpu_is_told_from_a_probe_that_failed() {
    let user = h100(&World::empty());
    for (terminal, verdict, evidence) in [
        (user.env("STAND_IN_CUDA_GPUS", ""), "absent", "no GPU"),
        (user.env("CUDA_VISIBLE_DEVICES", ""), "absent", "CUDA_VISIBLE_DEVICES"),
        (user.with_fault("cuInit:803"), "failed", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        (user.with_fault("cuInit:crash"), "failed", "crashed"),
        (user.with_fault("cuInit:hang").env("KPM_DRIVER_TIMEOUT", "0.2"), "failed", "no answer"),
    ] {
        let why = terminal.why_no_device("cuda");
        assert!(why.starts_with(verdict) && why.contains(evidence), "{why}");
    }
}

#[test]
fn a_driver_that_crashes_leaves_the_other_devices_usable() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").any_cpu().publish();
    let user = h100(&world).with_fault("cuInit:crash");
    user.kpm("install acme/gemm").exits(3).says("crashed").says("--profile cpu");
    user.kpm("install acme/gemm --profile cpu").succeeds();
    user.kpm("install").succeeds().says("warning:").says("crashed");
}

#[test]
fn nvidias_real_stub_library_is_named_as_one() {
    let Some(stub) = tool("CUDA_STUB") else { return };
    let stub = fs_err::read(stub).unwrap();
    let why =
        World::empty().with_library("libcuda.so.1", "libcuda.so", &stub).why_no_device("cuda");
    assert!(why.starts_with("failed") && why.contains("stub"), "{why}");
}
