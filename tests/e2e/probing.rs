//! Finding GPUs. The drivers and the kernel's topology are stand-ins.

use std::os::unix::fs::PermissionsExt;

use crate::support::World;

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
