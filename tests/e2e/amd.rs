//! AMD GPUs. The runtime and the kernel's topology are stand-ins, and no GPU code runs.

use kpm_runtime::Project;

use crate::support::{Run, Terminal, World};

const MI250: &str = "gfx90a:sramecc+:xnack-";

fn profiles(terminal: &Terminal) -> String {
    terminal.listed("hip", "profile").join(" ")
}

/// Only its version file, and no runtime.
fn install_rocm_6_4(terminal: &Terminal) {
    terminal.write("../root/opt/rocm/.info/version", "6.4.1-83\n");
}

#[test]
fn a_machine_without_the_driver_has_no_gpu() {
    assert_eq!(World::empty().why_no_device("hip"), "absent: the amdgpu driver is not loaded");
}

#[test]
fn the_topology_is_decoded_with_no_runtime() {
    let user = World::empty().with_kfd(&[
        "gfx_target_version 90010\ncapability 67108864",
        "gfx_target_version 90402",
        "gfx_target_version 110501",
    ]);
    user.write("../root/opt/rocm/.info/version", "6.1.0-82\n");
    assert_eq!(profiles(&user), "gfx90a:sramecc+@6.1 gfx942:sramecc-@6.1 gfx1151@6.1");
    assert_eq!(user.listed("hip", "pci")[2], "0000:c2:00.0");
    assert_eq!(user.listed("hip", "class"), ["discrete", "discrete", "integrated"]);
    assert!(user.listed("hip", "warnings")[0].contains("cannot run code"));

    user.write("rocm/.info/version", "6.2.4-139\n");
    let set = user.env("ROCM_PATH", "rocm").env("HSA_XNACK", "1").env("HSA_ENABLE_SRAMECC", "0");
    assert_eq!(profiles(&set), "gfx90a:sramecc-:xnack+@6.2 gfx942:sramecc-:xnack+@6.2 gfx1151@6.2");
    assert!(set.listed("hip", "warnings")[0].contains("HSA_ENABLE_SRAMECC"));
}

#[test]
fn visibility_variables_filter_and_reorder() {
    let user = World::empty().with_kfd(&[
        "gfx_target_version 100300\nunique_id 1",
        "gfx_target_version 110000\nunique_id 12379813738877118345",
        "gfx_target_version 120001",
    ]);
    install_rocm_6_4(&user);
    for (settings, expected) in [
        ("ROCR_VISIBLE_DEVICES=2,0", "gfx1201 gfx1030"),
        ("ROCR_VISIBLE_DEVICES=GPU-abcd,0", "gfx1100 gfx1030"),
        ("ROCR_VISIBLE_DEVICES=1,7,0", "gfx1100"),
        ("ROCR_VISIBLE_DEVICES=1,1,0", "gfx1100"),
        ("ROCR_VISIBLE_DEVICES=2,0 HIP_VISIBLE_DEVICES=1", "gfx1030"),
        ("CUDA_VISIBLE_DEVICES=2", "gfx1201"),
        ("HIP_VISIBLE_DEVICES=0 CUDA_VISIBLE_DEVICES=2", "gfx1030"),
    ] {
        let pairs = settings.split(' ').map(|setting| setting.split_once('=').unwrap());
        let terminal =
            pairs.fold(user.clone(), |terminal, (name, value)| terminal.env(name, value));
        assert_eq!(profiles(&terminal).replace("@6.4", ""), expected, "{settings}");
    }
    for name in ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"] {
        let hidden = user.env(name, "").why_no_device("hip");
        assert_eq!(hidden, format!("absent: `{name}=` hides every AMD GPU"));
    }
}

#[test]
fn a_container_sees_only_the_gpus_that_it_was_given() {
    let user = World::empty().with_kfd(&["gfx_target_version 100300", "gfx_target_version 110000"]);
    install_rocm_6_4(&user);
    fs_err::remove_file(user.path("../root/dev/dri/renderD128")).unwrap();
    assert_eq!(profiles(&user), "gfx1100@6.4");
    fs_err::remove_file(user.path("../root/dev/kfd")).unwrap();
    assert!(user.why_no_device("hip").contains("--device /dev/kfd"));
}

#[test]
fn an_override_shows_the_physical_and_the_effective_target() {
    let with_runtime = World::empty().with_amd("gfx1200 gfx1032", "6.4");
    let without = with_runtime.without_env("LD_LIBRARY_PATH");
    install_rocm_6_4(&without);
    for user in [&with_runtime, &without] {
        let set = |value| user.env("HSA_OVERRIDE_GFX_VERSION", value);
        assert_eq!(profiles(&set("10.3.0")), "gfx1030@6.4 gfx1030@6.4");
        set("10.3.0").kpm("device --api hip").prints("gfx1200 count as gfx1030");
        assert_eq!(profiles(&set("")), "gfx1200@6.4 gfx1032@6.4");
        let malformed = set("gfx1030").why_no_device("hip");
        assert!(malformed.starts_with("failed") && malformed.contains("10.3.0"), "{malformed}");
    }
    let second_node = without.env("HSA_OVERRIDE_GFX_VERSION_2", "10.3.0");
    assert_eq!(profiles(&second_node), "gfx1200@6.4 gfx1030@6.4");
}

#[test]
fn a_sibling_chips_code_is_never_taken() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").hsaco("gfx1100").publish();
    let user = world.with_amd("gfx1103", "6.1");
    user.kpm("install acme/gemm").exits(3).says("gfx1100").says("gfx1103");
    assert_eq!(user.driver_log(), [""; 0]);
}

#[test]
fn an_older_rocm_gets_the_older_code_object() {
    let world = World::new();
    let user = world.with_amd(MI250, "6.2");
    let package =
        |version| world.package("acme/gemm", version).file("amd/llvm22/kernels.gfx90a.v6.hsaco");
    package("1.0.0").publish();
    user.kpm("install acme/gemm").exits(3).says("v6 needs ROCm 6.3");

    package("1.1.0").hsaco("gfx90a").publish_tested("");
    user.kpm("install acme/gemm").succeeds();
    user.kpm("test acme/gemm").succeeds().prints("(v5)");
    assert_eq!(user.driver_log(), ["load gfx90a on GPU 0", "launch saxpy on GPU 0"]);
}

#[test]
fn the_runtimes_xnack_mode_decides() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0");
    package.hsaco("gfx90a:xnack+").hsaco("gfx90a:xnack-").publish_tested("");
    let user = world.with_amd(MI250, "6.2");
    user.kpm("test acme/gemm").succeeds();
    user.env("HSA_XNACK", "1").kpm("test acme/gemm").succeeds();
    assert_eq!(user.driver_did("load"), ["gfx90a:xnack- on GPU 0", "gfx90a:xnack+ on GPU 0"]);
}

#[test]
fn an_uncovered_igpu_does_not_block_the_dgpu() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").hsaco("gfx1100").publish_tested("");
    let user = world.with_amd("gfx1036 gfx1100", "6.4");
    user.kpm("install acme/gemm").succeeds().says("warning:").says("gfx1036");
    assert_eq!(user.load("acme/gemm", "kernels", None).unwrap().target, "gfx1100");
    user.kpm("test acme/gemm").succeeds();

    let only_dgpu = user.env("HIP_VISIBLE_DEVICES", "1");
    only_dgpu.kpm("test acme/gemm").succeeds().never_mentions("gfx1036");
    assert_eq!(user.driver_did("launch"), ["saxpy on GPU 1"; 2]);
}

#[test]
fn spirv_reaches_the_runtime_in_a_bundle() {
    let world = World::new();
    world
        .package("acme/gemm", "1.0.0")
        .file("amd/llvm22/kernels.amdgcnspirv.spv")
        .publish_tested("");
    let user = world.with_amd("gfx1201", "6.4");
    user.kpm("test acme/gemm").succeeds();
    assert_eq!(user.driver_did("load"), ["SPIR-V on GPU 0"]);
}

#[test]
fn a_runtime_that_fails_is_not_taken_for_no_gpu() {
    let user = World::empty().with_amd("gfx1201", "6.1");
    for (terminal, evidence) in [
        (user.env("STAND_IN_HIP_GPUS", ""), "0000:c0:00.0"),
        (user.with_fault("hipGetDeviceCount:999"), "hipErrorUnknown (999)"),
        (user.with_fault("hipGetDeviceCount:crash"), "crashed"),
    ] {
        let why = terminal.why_no_device("hip");
        assert!(why.starts_with("failed") && why.contains(evidence), "{why}");
    }
}

#[test]
fn an_unknown_rocm_version_is_never_recorded() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").hsaco("gfx1100").publish();
    let user = world.with_kfd(&["gfx_target_version 110000"]);
    let why = user.why_no_device("hip");
    assert!(why.contains("ROCm version for the gfx1100") && why.contains("unknown"), "{why}");
    user.changing_nothing(|| user.kpm("profile add gpu hip:0").fails());
    user.kpm("install acme/gemm").exits(3).says("--profile gfx1100@VERSION");
    assert!(!user.has("kpm.lock") && !user.read("kpm.toml").contains("gfx1100"));
}

#[test]
fn the_environments_pytorch_brings_its_rocm() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").hsaco("gfx1100").publish_tested("");
    let user = world.with_amd("gfx1100", "6.2").without_env("LD_LIBRARY_PATH");
    install_rocm_6_4(&user);
    let torch = user.cd("../venv/lib/python3.12/site-packages/torch");
    torch.write("version.py", "cuda = None\nhip: Optional[str] = '6.1.40091-a8dbc0c19'\n");
    let user = user.env("VIRTUAL_ENV", user.path("../venv"));
    assert_eq!(profiles(&user), "gfx1100@6.1");

    torch.write("lib/libamdhip64.so", user.bytes("../root/lib/libamdhip64.so"));
    user.kpm("install acme/gemm").succeeds();
    assert!(user.read("kpm.toml").contains("gfx1100@6.2"));
    user.kpm("test acme/gemm").succeeds();
    assert_eq!(user.driver_did("launch"), ["saxpy on GPU 0"]);
}

#[test]
fn a_runtime_that_arrives_later_is_found() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").hsaco("gfx1100").publish();
    let user = world.with_amd("gfx1100", "6.2");
    user.kpm("install acme/gemm").succeeds();
    let user = user.without_env("LD_LIBRARY_PATH").env("ROCM_PATH", user.path("../late"));
    let mut application = user.env(LATE_RUNTIME, "1").command(std::env::current_exe().unwrap());
    application.args(["--ignored", "--exact", "amd::application_with_a_late_runtime"]);
    Run::of(&mut application).succeeds().prints("1 passed");
}

const LATE_RUNTIME: &str = "KPM_TEST_LATE_RUNTIME";

#[test]
#[ignore = "not a test: the one above runs it as its application"]
fn application_with_a_late_runtime() {
    if std::env::var_os(LATE_RUNTIME).is_none() {
        return;
    }
    let package = Project::discover().unwrap().package("acme/gemm").unwrap();
    let device = || package.module("kernels").map(|it| it.device().unwrap().to_string());
    assert!(device().unwrap_err().to_string().contains("unknown"));

    fs_err::create_dir_all("../late/.info").unwrap();
    fs_err::write("../late/.info/version", "6.3.0").unwrap();
    assert_eq!(device().unwrap(), "gfx1100@6.3");

    fs_err::rename("../root/lib", "../late/lib").unwrap();
    assert_eq!(device().unwrap(), "gfx1100@6.2");
}
