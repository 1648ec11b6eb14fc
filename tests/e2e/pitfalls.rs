//! Ways in which kernels' distribution commonly goes wrong, and must not here.

use std::os::unix::fs::PermissionsExt;

use kpm_format::TargetList;

use crate::support::{
    Fault, Http, Kpkg, World, cubin, files_under, fixture_digest, with_changed_byte,
};

const REGISTRY: &str = World::REGISTRY;
const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

fn ptx_of(kernels: impl IntoIterator<Item = String>) -> String {
    let entries = kernels.into_iter().map(|name| format!(".visible .entry {name}() {{ ret; }}\n"));
    format!(".version 7.0\n.target sm_75\n{}", entries.collect::<String>())
}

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
    twin.kpm_with("publish --registry", &[&world.path(REGISTRY)])
        .exits(1)
        .says("published already");
    world.kpm("install ACME/fast_fft acme/fast-fft --profile sm_90@12.4").succeeds();
    assert_eq!(world.locked(), ["acme/fast-fft 1.0.0"]);

    let paths = world.package("acme/paths", "1.0.0").data("Tune.json", "1").data("tune.json", "2");
    paths.folder().kpm("pack").exits(1).says("ignores letter case");
    let modules = world.package("acme/modules", "1.0.0").cubin("sm_90").module("Kernels");
    modules.cubin("sm_80").folder().kpm("pack").exits(1).says("ignores letter case");
}

#[test]
fn an_offline_install_still_checks_signatures() {
    let (world, http) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    http.take_requests();

    let stored = files_under(&world.store());
    let release = stored.iter().find(|file| file.to_string_lossy().contains("/releases/")).unwrap();
    let signature = world.read(release).find("\"sig\":\"").unwrap() + 20;
    with_changed_byte(release, signature, || drop(world.kpm("install --locked --offline").fails()));
    world.kpm("install --locked --offline").succeeds();
    assert_eq!(http.take_requests(), [""; 0]);
}

#[test]
fn a_file_that_is_missing_from_a_bundle_or_an_archive_is_named() {
    let world = World::new();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let frame = archive.frame_of("sm_90");
    world.kpm(INSTALL).succeeds();
    world.kpm("bundle app").succeeds();
    let files = files_under(&world.path("app"));
    fs_err::remove_file(files.iter().find(|file| file.ends_with(&frame)).unwrap()).unwrap();
    let Err(refused) = world.env("KPM_PROJECT", "app").try_export("sm_90@12.4") else { panic!() };
    refused.fails().says("acme/gemm").says(&frame);

    let (bytes, mut short) = (world.bytes(&archive.path), tar::Builder::new(Vec::new()));
    for entry in tar::Archive::new(&bytes[..]).entries().unwrap().map(Result::unwrap) {
        if !entry.path().unwrap().ends_with(&frame) {
            short.append(&entry.header().clone(), entry).unwrap();
        }
    }
    world.write("short.kpkg", short.into_inner().unwrap());
    assert_eq!(Kpkg::open(world.path("short.kpkg")).members.len(), archive.members.len() - 1);
    world.kpm("verify short.kpkg").fails().says(&frame);
}

#[test]
fn a_yank_is_named_and_moves_no_other_package() {
    let world = World::new();
    for (name, version) in [("acme/gemm", "1.0.0"), ("acme/gemm", "1.1.0"), ("acme/scan", "1.0.0")]
    {
        world.package(name, version).cubin("sm_90").publish();
    }
    world.kpm("install acme/gemm@1 acme/scan --profile sm_90@12.4").succeeds();
    let yank = format!("yank acme/gemm@1.1.0 --reason miscompiled --registry {REGISTRY}");
    world.author.kpm(&yank).succeeds();
    world.package("acme/scan", "1.1.0").cubin("sm_90").publish();

    world.kpm("update acme/scan").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.1.0", "acme/scan 1.1.0"]);
    fs_err::remove_file(world.path("kpm.lock")).unwrap();
    world.kpm("install acme/gemm@1.1.0").fails().says("yanked").says("miscompiled");
}

#[test]
fn machines_with_different_gpus_write_one_lockfile_and_keep_each_others_pins() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").hsaco("gfx942").publish();
    world.append("kpm.toml", "[profiles]\na = 'a100@12.4'\nh = 'h100@12.4'\nm = 'mi300x@6.2'");
    let machines = [
        world.checkout("laptop"),
        world.checkout("hopper").with_nvidia("sm_90", "13.0", "580.65.06"),
        world.checkout("instinct").with_amd("gfx942:sramecc+:xnack-", "6.4"),
    ];
    for machine in &machines {
        machine.kpm("install acme/gemm").succeeds();
        machine.changing_nothing(|| machine.kpm("install").succeeds());
        assert_eq!(machine.read("kpm.lock"), machines[0].read("kpm.lock"));
    }
    assert_eq!(machines[0].read("kpm.lock").matches("pins.").count(), 3);
}

#[test]
fn whatever_a_private_registry_answers_a_public_one_is_not_asked() {
    let (world, private) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let stranger = World::unconnected();
    stranger.package("acme/gemm", "9.0.0").cubin("sm_90").publish();
    let public = Http::folder(stranger.path(REGISTRY));
    world.edit("kpm.toml", " }", ", namespaces = ['acme'] }");
    let id = stranger.author.kpm(&format!("registry show --json --registry {REGISTRY}")).json();
    world
        .append("kpm.toml", &format!("public = {{ url = '{}', id = {} }}", public.url(), id["id"]));

    let faults = [Fault::Status(401), Fault::Status(403), Fault::Status(404), Fault::Stall];
    for (number, fault) in faults.into_iter().enumerate() {
        let part = if matches!(fault, Fault::Status(404)) { "/packages/" } else { "" };
        let user = world.checkout(&format!("user-{number}")).env("KPM_HTTP_TIMEOUT", "1");
        private.with_fault(part, fault, || user.kpm(INSTALL)).fails().says(&private.url());
    }
    assert_eq!(public.take_requests(), [""; 0]);
}

#[test]
fn while_two_keys_overlap_either_signs_for_a_machine_that_knew_only_one() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    world.author.kpm("key new second").succeeds();
    world.author.kpm(&format!("key add second --registry {REGISTRY}")).succeeds();
    for (version, key) in [("1.1.0", "second"), ("1.2.0", "default")] {
        let folder = world.package("acme/gemm", version).cubin("sm_90").folder();
        let line = format!("publish --key {key} --registry");
        folder.kpm_with(&line, &[&world.path(REGISTRY)]).succeeds();
        world.kpm(&format!("install acme/gemm@{version}")).succeeds().never_mentions("warning");
        world.checkout(version).kpm("install --locked").succeeds();
    }
}

#[test]
fn a_second_host_with_other_bytes_for_a_version_never_changes_a_locked_install() {
    let world = World::new();
    world.kpm(&format!("mirror {REGISTRY} ../../second")).succeeds();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    let wider = world.package("acme/gemm", "1.0.0").cubin("sm_90").cubin("sm_90a").folder();
    wider.kpm_with("publish --registry", &[&world.path(REGISTRY)]).exits(1).says("never changes");
    wider.kpm_with("publish --registry", &[&world.path("../../second")]).succeeds();

    let user = world.checkout("customer");
    user.edit("kpm.toml", REGISTRY, "../../second");
    for line in ["install --locked", "install"] {
        user.changing_nothing(|| user.kpm(line).fails().says("acme/gemm"));
    }
    assert_eq!(world.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn requests_grow_with_neither_kernels_nor_modules() {
    let (world, http) = World::over_http();
    let requests = |count: usize| {
        let name = format!("acme/of{count}");
        let package = (0..count).fold(world.package(&name, "1.0.0"), |package, module| {
            let code = ptx_of((0..count).map(|kernel| format!("k{module}_{kernel}")));
            package.module(&format!("m{module}")).made(&format!("{module}.ptx"), code)
        });
        package.publish();
        http.take_requests();
        world.checkout(&count.to_string()).kpm(&format!("install {name} -p h100@12.4")).succeeds();
        http.take_requests().len()
    };
    assert_eq!(requests(1), requests(40));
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

#[test]
fn gpus_are_found_whatever_the_vendors_listing_tools_say() {
    let user = World::empty();
    for tool in ["bin/nvidia-smi", "bin/rocminfo"] {
        user.write(tool, "#!/bin/sh\n: >\"$HOME/asked\"\necho '[N/A]'\nexit 2\n");
        fs_err::set_permissions(user.path(tool), PermissionsExt::from_mode(0o755)).unwrap();
    }
    for path in ["bin", "none"] {
        let user = user.env("PATH", user.path(path));
        let nvidia = user.with_nvidia("sm_70 sm_89", "13.0", "580.95.05");
        assert_eq!(nvidia.listed("cuda", "profile"), ["sm_70@13.0", "sm_89@13.0"]);
        assert_eq!(user.with_amd("gfx1201", "6.4").listed("hip", "profile"), ["gfx1201@6.4"]);
    }
    assert!(!user.has("../home/asked"));
}

#[test]
fn what_a_driver_does_not_say_is_unknown_and_not_zero() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").ptx("compute_75").publish_tested("shared_bytes = 65536");
    // Tegra's library is numbered 1.1, which tells nothing of the driver or of CUDA.
    let silent = world.with_nvidia("sm_87/0", "12.9", "1.1");
    let details = silent.listed("cuda", "details").remove(0);
    assert!(!details.contains("shared_bytes") && !details.contains("1.1"), "{details}");
    assert_eq!(silent.listed("cuda", "profile"), ["sm_87@12.9"]);
    silent.kpm("install acme/gemm").succeeds();
}

#[test]
fn the_topology_is_read_by_what_nodes_are_and_not_by_their_numbers_or_names() {
    let user = World::empty().with_kfd(&[""; 0]);
    let nodes = user.cd("../root/sys/devices/virtual/kfd/kfd/topology/nodes");
    nodes.write("0/name", "AMD Ryzen 7 with Radeon 780M Graphics\n");
    for cpu in ["2", "3"] {
        nodes.write(format!("{cpu}/properties"), nodes.read("0/properties"));
    }
    nodes.write(
        "1/properties",
        "cpu_cores_count 0\nsimd_count 64\nsimd_per_cu 2\nwave_front_size 32\nlds_size_in_kb 64\n\
         gfx_target_version 110501 \nvendor_id 4098\ndevice_id 5510\nlocation_id 49664\ndomain 0\n\
         drm_render_minor 128\nlocal_mem_size 0\nunique_id 0\n",
    );
    let mi300x = nodes.read("1/properties").replace("110501", "90402").replace("49664", "1280");
    nodes.write("4/properties", mi300x);
    nodes.write("4/gpu_id", "28851\n");
    user.write("../root/dev/dri/renderD128", "");
    user.write("../root/opt/rocm/.info/version", "6.4.1-83\n");

    assert_eq!(user.listed("hip", "id"), ["hip:0", "hip:1"]);
    assert_eq!(user.listed("hip", "profile"), ["gfx1151@6.4", "gfx942:sramecc-@6.4"]);
    assert_eq!(user.listed("hip", "pci"), ["0000:c2:00.0", "0000:05:00.0"]);
    // Two cards with the same placeholder have no UUID, and their addresses tell them apart.
    assert_eq!(user.listed("hip", "uuid"), ["null"; 2]);
    user.kpm("device c2:00.0").succeeds().prints("gfx1151").never_mentions("gfx942");
    let first = user.env("HSA_OVERRIDE_GFX_VERSION_1", "11.0.0");
    assert_eq!(first.listed("hip", "profile"), ["gfx1100@6.4", "gfx942:sramecc-@6.4"]);
}

#[test]
fn under_wsl_the_runtime_is_asked_though_there_is_no_topology() {
    let user = World::empty().with_amd("gfx1100", "6.4");
    for folder in ["../root/sys", "../root/dev"] {
        fs_err::remove_dir_all(user.path(folder)).unwrap();
    }
    user.write("../root/dev/dxg", "");
    assert_eq!(user.listed("hip", "profile"), ["gfx1100@6.4"]);
}
