//! Which variant a device gets, and what is said when none fits.

use crate::support::{Terminal, World, cubin, fixture, fixture_digest, hsaco, ptx};

#[test]
fn each_device_downloads_only_its_own_code() {
    let (world, http) = World::over_http();
    let package = world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").cubin("sm_90a");
    let archive = package.ptx("compute_75").hsaco("gfx942").hsaco("gfx90a:xnack-").publish();

    for (profile, target, file) in [
        ("h100@12.4", "sm_90a", cubin("sm_90a")),
        ("sm_89@12.4", "sm_80", cubin("sm_80")),
        ("sm_120@12.9", "compute_75", ptx("compute_75")),
        ("mi300x@6.2", "gfx942", hsaco("gfx942")),
        ("gfx90a:xnack-@6.2", "gfx90a:xnack-", hsaco("gfx90a:xnack-")),
    ] {
        let user = world.checkout(&target.replace(':', "_"));
        user.kpm(&format!("install acme/gemm --profile {profile}")).succeeds();
        assert_eq!(user.exported(profile), [fixture_digest(&file)].into(), "{profile}");
        assert_eq!(archive.targets_among(&http.take_requests()), [target]);
    }
}

#[test]
fn falling_back_to_ptx_is_announced_every_time() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").ptx("compute_75").publish();
    for line in ["install acme/gemm --profile sm_90@12.9", "install --locked --quiet"] {
        world.kpm(line).succeeds().says("warning:").says("compute_75");
    }
    assert_eq!(world.exported("sm_90@12.9"), [fixture_digest(&ptx("compute_75"))].into());
}

#[test]
fn a_binary_installs_without_a_warning() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").ptx("compute_75").publish();
    world.kpm("install acme/gemm --profile sm_80@12.9").succeeds().never_mentions("warning");
}

#[test]
fn when_nothing_fits_no_code_is_downloaded() {
    let (world, http) = World::over_http();
    let package = world.package("acme/gemm", "1.0.0").data("tuning.json", "{}");
    let archive = package.cubin("sm_80").ptx("compute_75").publish();

    world.changing_nothing(|| {
        let ptx_too_new = world.kpm("install acme/gemm --profile sm_90@12.4").exits(3);
        ptx_too_new.says("sm_90").says("sm_80").says("compute_75").says("12.9").says("hint:");
        let no_gpu = world.kpm("install acme/gemm").exits(3);
        no_gpu.says("--profile");
        world.kpm("install acme/gemm --profile gfx942@6.2").exits(3);
    });
    let requests = http.take_requests();
    assert!(requests.iter().any(|path| path.contains("/releases/")), "{requests:?}");
    assert_eq!(archive.targets_among(&requests), [""; 0]);
}

#[test]
fn a_policy_can_forbid_falling_back() {
    let (world, http) = World::over_http();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_80").ptx("compute_75").publish();
    world.append("kpm.toml", "[policy]\nfallback = \"deny\"");

    world.kpm("install acme/gemm --profile sm_90@12.9").exits(3).says("fallback");
    assert_eq!(archive.targets_among(&http.take_requests()), [""; 0]);
}

#[test]
fn only_a_required_module_must_fit() {
    let world = World::new();
    let package =
        |name| world.package(name, "1.0.0").cubin("sm_80").module("hopper").cubin("sm_90a");
    package("acme/strict").publish();
    package("acme/lenient").optional().publish();

    world.kpm("install acme/strict --profile sm_80@12.4").exits(3).says("sm_90a");
    world.kpm("install acme/lenient --profile sm_80@12.4").succeeds();
    assert_eq!(world.exported("sm_80@12.4"), [fixture_digest(&cubin("sm_80"))].into());
}

#[test]
fn explain_gives_the_choice_and_why_each_other_variant_lost() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0");
    let archive = package.cubin("sm_80").cubin("sm_90").ptx("compute_75").publish();
    let files = [cubin("sm_80"), cubin("sm_90"), ptx("compute_75")].map(|name| fixture(&name));

    let explain = "explain --json --profile sm_90@12.4";
    for run in [
        world.kpm_with(explain, &[&files[0], &files[1], &files[2]]),
        world.kpm_with(explain, &[&archive.path]),
        world.kpm_with(explain, &[&"acme/gemm"]),
    ] {
        let report = run.succeeds().json();
        assert_eq!(report["profiles"][0]["profile"], "sm_90@12.4");
        let module = &report["profiles"][0]["modules"][0];
        assert_eq!(module["chosen"]["digest"], fixture_digest(&cubin("sm_90")));
        let rejected = module["rejected"].as_array().unwrap();
        let mut losers: Vec<_> = rejected.iter().map(|it| it["target"].as_str().unwrap()).collect();
        losers.sort();
        assert_eq!(losers, ["compute_75", "sm_80"]);
        assert!(rejected.iter().all(|it| !it["reason"].as_str().unwrap().is_empty()));
    }
}

#[test]
fn explain_still_reports_when_nothing_fits() {
    let user = World::empty();
    let file = fixture(&cubin("sm_90a"));
    let explain = "explain --profile sm_90@12.4 --profile sm_100@12.9";
    user.kpm_with(explain, &[&file]).exits(3).prints("sm_100");

    let report = user.kpm_with(explain, &[&file, &"--json"]).exits(3).json();
    let module = |profile: usize| &report["profiles"][profile]["modules"][0];
    assert_eq!(module(0)["chosen"]["target"], "sm_90a");
    assert!(module(1)["chosen"].is_null());
    assert_eq!(module(1)["rejected"][0]["target"], "sm_90a");
}

/// A package with a cubin and CPU code, on a machine with no GPU.
fn with_mixed_package() -> World {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").any_cpu().publish();
    world
}

#[test]
fn a_gpu_package_is_pinned_for_the_cpu_only_on_request() {
    let world = with_mixed_package();
    let old_gpu = world.with_nvidia("sm_75", "12.9", "575.51.03");
    for (user, cause) in [(&*world, "is for GPUs"), (&old_gpu, "sm_75")] {
        let run = user.kpm("install acme/gemm").exits(3).says(cause);
        run.says("`--profile sm_90`").says("`--profile cpu`");
        assert!(!user.has("kpm.lock"));
    }
    world.kpm("install acme/gemm --profile cpu").succeeds();
    world.kpm("install").succeeds();
    world.kpm("check").succeeds().says("pinned only for the CPU");
    assert_eq!(world.load("acme/gemm", "kernels", None).unwrap().kind, "cpu");
}

#[test]
fn a_cpu_packages_profile_does_not_choose_for_a_gpu_package() {
    let world = with_mixed_package();
    world.package("acme/host", "1.0.0").any_cpu().publish();
    world.kpm("install acme/host").succeeds();
    world.kpm("install acme/gemm").exits(3).says("--profile sm_90").says("--profile cpu");
    world.kpm("install acme/gemm --profile cpu").succeeds();

    let beside_gpu = world.with_nvidia("sm_90", "12.9", "575.51.03");
    assert_eq!(beside_gpu.load("acme/host", "kernels", None).unwrap().kind, "cpu");
}

#[test]
fn a_gpus_trouble_is_the_error_unless_the_caller_names_the_cpu() {
    let world = with_mixed_package();
    world.kpm("install acme/gemm --profile cpu").succeeds();
    let h100 = world.with_nvidia("sm_90", "12.9", "575.51.03");
    let refuses = |user: &Terminal, cause: &str| {
        user.load("acme/gemm", "kernels", None).unwrap_err().says(cause).says("device `cpu`");
        assert_eq!(user.load("acme/gemm", "kernels", Some("cpu")).unwrap().kind, "cpu");
    };
    refuses(&h100, "not installed for `sm_90@12.9`");
    refuses(&h100.env("STAND_IN_CUDA_GPUS", "sm_75"), "no code that runs on sm_75");
    refuses(&h100.with_fault("cuInit:803"), "cuInit failed");
    world.write("../root/dev/nvidiactl", "");
    let libcuda_is_missing = world.why_no_device("cuda").contains("not installed");
    if libcuda_is_missing {
        refuses(&world, "there is a /dev/nvidiactl");
    }
    world.append("kpm.toml", "[policy]\nunpinned = 'deny'");
    refuses(&h100, "not pinned for sm_90");

    let hidden = h100.env("CUDA_VISIBLE_DEVICES", "");
    assert_eq!(hidden.load("acme/gemm", "kernels", None).unwrap().kind, "cpu");
}

#[test]
fn a_project_for_gpus_does_not_run_on_the_cpu_where_the_gpu_is_missing() {
    let world = with_mixed_package();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    world.kpm("install").succeeds();
    let refusal = world.load("acme/gemm", "kernels", None).unwrap_err();
    refusal.says("CUDA: ").says("CPU: the project has no profile");
    assert_eq!(world.load("acme/gemm", "kernels", Some("cpu")).unwrap().kind, "cpu");
}

#[test]
fn a_sibling_chip_takes_the_generic_code_that_covers_it() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").hsaco("gfx1100");
    package.file("amd/llvm22/kernels.gfx11-generic.v6.hsaco").publish();
    for gpu in ["gfx1103", "gfx1151"] {
        let user = world.checkout(gpu).with_amd(gpu, "6.4");
        user.kpm("install acme/gemm").succeeds();
        assert_eq!(user.load("acme/gemm", "kernels", None).unwrap().target, "gfx11-generic");
    }
    world.with_amd("gfx1201", "6.4").kpm("install acme/gemm").exits(3).says("gfx1201");
}

#[test]
fn a_shader_for_32_lanes_is_refused_where_only_64_are_granted() {
    let folder = World::unconnected().package("acme/k", "1.0.0").file("vulkan/reduce.spv").folder();
    folder.edit("kpm.toml", "optional = false", "subgroup_size = 32");
    folder.kpm("pack -o k.kpkg").succeeds();
    let explain = |profile| folder.kpm(&format!("explain k.kpkg --profile {profile}"));
    explain("vulkan+subgroup64@1.2").exits(3).prints("needs subgroups of 32");
    explain("vulkan+subgroup32+subgroup64@1.2").succeeds();
}
