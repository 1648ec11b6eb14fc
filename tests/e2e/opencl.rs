//! OpenCL on real drivers. PoCL 7.1 takes SPIR-V, PoCL 3.1 does not, and each CPU level of either
//! is a device that loads only its own program binaries.

use std::path::PathBuf;

use crate::support::{Run, Terminal, World, fixture, skip, tool};

const SPIRV: &str = r#""kernels.spv""#;
const BINARY: &str =
    r#"{ path = "kernels.bin", profile = "device.toml", allow = ["paths", "embedded-ir"] }"#;
const MANIFEST: &str = r#"
[package]
name = "acme/blas"
version = "1.0.0"

[modules.kernels]
files = [FILES]
kernels.saxpy = { arguments = ["n: i32", "a: f32", "x: *const f32", "y: *f32"], block = [2] }
kernels.reduce_sum = { arguments = ["n: i32", "x: *const f32", "out: *f32"], block = [256] }

[[tests]]
module = "kernels"
kernel = "saxpy"
grid = [2]
arguments = { n = 4, a = 2.0, x = [1, 2, 3, 4], y = { repeat = [10], length = 4 } }
expect = { y = [12, 14, 16, 18] }

[[tests]]
module = "kernels"
kernel = "reduce_sum"
grid = [2]
arguments = { n = 300, x = { repeat = [1], length = 300 }, out = [0, 0] }
expect = { out = [256, 44] }
"#;

struct Pocl {
    new: PathBuf,
    old: PathBuf,
    poclcc: PathBuf,
}

impl Pocl {
    fn find() -> Option<Self> {
        let pocl = Self { new: tool("POCL_7")?, old: tool("POCL_3")?, poclcc: tool("POCLCC")? };
        if !std::fs::read_to_string("/proc/cpuinfo").is_ok_and(|cpus| cpus.contains(" avx2")) {
            skip("PoCL's three levels need an x86-64 CPU with AVX2");
            return None;
        }
        Some(pocl)
    }

    /// PoCL 7.1 at a CPU level: `sse2`, `avx` or `avx2`.
    fn on(&self, terminal: &Terminal, level: &str) -> Terminal {
        // PoCL's own cache would hide whether kpm's works.
        let terminal = terminal.env("OCL_ICD_VENDORS", &self.new).env("POCL_KERNEL_CACHE", "0");
        terminal.env("POCL_KERNELLIB_NAME", level)
    }

    fn old_on(&self, terminal: &Terminal) -> Terminal {
        self.on(terminal, "avx2").env("OCL_ICD_VENDORS", &self.old)
    }

    /// A package of these files, whose binary the author's own driver builds.
    fn package(&self, author: &Terminal, files: &[&str]) -> Terminal {
        let folder = package(author, files);
        let mut poclcc = folder.command(&self.poclcc);
        Run::of(poclcc.args(["-o", "kernels.bin"]).arg(fixture("src/kernels.cl"))).succeeds();
        folder.kpm("device --api opencl --save device.toml").succeeds();
        folder
    }
}

fn package(author: &Terminal, files: &[&str]) -> Terminal {
    let folder = author.cd("blas");
    folder.write("kernels.spv", fs_err::read(fixture("opencl/kernels.clang22.spv")).unwrap());
    folder.write("kpm.toml", MANIFEST.replace("FILES", &files.join(", ")));
    folder
}

fn publish(folder: &Terminal) {
    folder.kpm(&format!("publish --registry ../{}", World::REGISTRY)).succeeds();
}

fn newcomer(world: &World, name: &str) -> Terminal {
    let terminal = world.other_machine(name);
    terminal.kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();
    terminal
}

/// Runs the installed package's tests, and returns the kind of variant that passed them.
fn kind_that_passes(terminal: &Terminal) -> String {
    let report = terminal.kpm("test acme/blas --json").succeeds().json();
    assert_eq!(report["passed"], 2, "{report}");
    report["results"][0]["kind"].as_str().unwrap().into()
}

#[test]
fn one_device_gets_its_binary_another_compiles_spirv_once_and_a_third_is_refused() {
    let Some(pocl) = Pocl::find() else { return };
    let world = World::new();
    publish(&pocl.package(&pocl.on(&world.author, "avx2"), &[BINARY, SPIRV]));

    let same = pocl.on(&world, "avx2");
    same.kpm("install acme/blas").succeeds().never_mentions("IR fallback");
    assert_eq!(kind_that_passes(&same), "opencl-binary");

    let other = pocl.on(&newcomer(&world, "other"), "avx");
    other.kpm("install acme/blas").succeeds().says("IR fallback").says("Compiled");
    // With no linker on PATH, only the cached machine code can give the right numbers.
    let other = other.env("PATH", "");
    other.kpm("install").succeeds().says("IR fallback").never_mentions("Compiled");
    assert_eq!(kind_that_passes(&other), "opencl-spirv");

    let third = pocl.on(&newcomer(&world, "third"), "sse2");
    third.append("kpm.toml", "[policy]\nfallback = \"deny\"");
    third.kpm("install acme/blas").exits(3).says("built for the device `cpu-haswell");

    (pocl.old_on(&newcomer(&world, "old")).kpm("install acme/blas").exits(3))
        .says("this driver takes no SPIR-V")
        .says("driver 7.1`, and this is `pthread-haswell");
}

#[test]
fn two_devices_in_one_project_each_keep_their_own_pin() {
    let Some(pocl) = Pocl::find() else { return };
    let world = World::new();
    publish(&pocl.package(&pocl.on(&world.author, "avx2"), &[BINARY, SPIRV]));
    pocl.on(&world, "sse2").kpm("device --api opencl --save a.toml").succeeds();
    let here = pocl.on(&world, "avx2");
    here.kpm("device --api opencl --save b.toml").succeeds();
    here.kpm("profile add a a.toml").succeeds();
    here.kpm("profile add b b.toml").succeeds();

    here.kpm("install acme/blas").succeeds();
    let loaded = here.load("acme/blas", "kernels", None).unwrap();
    assert_eq!((&*loaded.kind, loaded.pinned_by.as_deref()), ("opencl-binary", Some("b")));
}

#[test]
fn a_driver_with_no_spirv_runs_its_binary_until_an_update_makes_it_stale() {
    let Some(pocl) = Pocl::find() else { return };
    let world = World::new();
    publish(&pocl.package(&pocl.old_on(&world.author), &[BINARY, SPIRV]));
    let before = pocl.old_on(&world);
    before.kpm("install acme/blas").succeeds();
    assert_eq!(kind_that_passes(&before), "opencl-binary");

    let after = pocl.on(&world, "avx2");
    let run = after.changing_nothing(|| after.kpm("install --locked").succeeds());
    run.says("not pinned").says("driver 3.1+debian`, and this is").says("driver 7.1`");
    assert_eq!(kind_that_passes(&after), "opencl-spirv");
}

#[test]
fn a_change_of_only_the_driver_version_is_reported_as_drift() {
    let Some(pocl) = Pocl::find() else { return };
    let world = World::new();
    let folder = pocl.package(&pocl.on(&world.author, "avx2"), &[BINARY, SPIRV]);
    folder.edit("device.toml", "driver_version = \"7.1\"", "driver_version = \"7.0\"");
    publish(&folder);
    world.write("before.toml", folder.read("device.toml"));
    world.kpm("install acme/blas --profile before.toml").succeeds().never_mentions("IR fallback");

    let drift = "built by driver `7.0`, and this is `7.1`";
    let updated = pocl.on(&world, "avx2");
    updated.kpm("install --locked").succeeds().says(drift).says("IR fallback");
    updated.append("kpm.toml", "[policy]\nunpinned = \"deny\"");
    updated.kpm("install").exits(3).says(drift).says("`kpm profile add NAME`");
}

#[test]
fn a_driver_that_fails_silently_fails_the_test_and_leaves_nothing_cached() {
    let Some(pocl) = Pocl::find() else { return };
    let author = pocl.package(&pocl.on(&World::new().author, "avx2"), &[BINARY, SPIRV]);
    // With no `ld`, PoCL 7.1 builds, enqueues and reads back without an error, and runs nothing.
    let run = author.env("PATH", "").kpm("test --all-variants").exits(1);
    run.prints("0 passed, 4 failed").prints("needs `ld`").prints("linker command failed");
    author.kpm("test --all-variants").succeeds().prints("4 passed");
    author.edit("kpm.toml", "[256, 44]", "[256, 45]");
    author.kpm("test").exits(1).prints("1 passed, 1 failed").prints("44");
}

#[test]
fn doubles_a_subgroup_size_and_dynamic_local_memory_are_required_and_run() {
    let (Some(pocl), Some(clang)) = (Pocl::find(), tool("CLANG")) else { return };
    let author = pocl.on(&World::new().author, "avx2");
    author.write(
        "reverse.cl",
        r"
        __attribute__((intel_reqd_sub_group_size(4), reqd_work_group_size(4, 1, 1)))
        kernel void reverse(global double *y, local double *copy) {
            int i = get_local_id(0);
            copy[i] = y[i];
            barrier(CLK_LOCAL_MEM_FENCE);
            y[i] = copy[3 - i] / 2;
        }",
    );
    let build = "--target=spirv64 -cl-std=CL3.0 -O2 -c reverse.cl -o reverse.spv";
    Run::of(author.command(clang).args(build.split(' '))).succeeds();
    author.write(
        "kpm.toml",
        r#"
        package = { name = "acme/reverse", version = "1.0.0" }
        [modules.reverse]
        files = ["reverse.spv"]
        kernels.reverse = { arguments = ["y: *f64"], dynamic_shared_bytes = 32 }
        [[tests]]
        module = "reverse"
        kernel = "reverse"
        grid = [1]
        arguments = { y = [2, 4, 6, 8] }
        expect = { y = [4, 3, 2, 1] }"#,
    );
    author.kpm("test").succeeds().prints("1 passed");

    author.kpm("device --api opencl --save device.toml").succeeds();
    let explain = || author.kpm("explain reverse.spv --profile device.toml").exits(3);
    author.edit("device.toml", " 4, 8,", " 8,");
    explain().prints("needs subgroups of 4");
    author.edit("device.toml", "\"cl_khr_fp64\", ", "");
    explain().prints("uses Float64, which needs cl_khr_fp64");
}

#[test]
fn a_broken_platform_hides_no_other_platforms_device() {
    let (Some(pocl), Some(clang)) = (Pocl::find(), tool("CLANG")) else { return };
    let user = World::empty();
    let mut build = user.command(clang);
    build.args(["-shared", "-fPIC", "-o", "broken.so"]).arg(fixture("src/broken_icd.c"));
    Run::of(&mut build).succeeds();
    user.write("vendors/broken.icd", user.path("broken.so").to_str().unwrap());
    user.write("vendors/missing.icd", user.path("missing.so").to_str().unwrap());
    let user = user.env("OCL_ICD_VENDORS", user.path("vendors"));
    let failure = "clGetDeviceIDs failed with CL_OUT_OF_RESOURCES";
    user.kpm("device --api opencl").succeeds().prints("the probe failed").prints(failure);

    user.write("vendors/pocl.icd", fs_err::read(&pocl.new).unwrap());
    let report = user.kpm("device --api opencl --json").succeeds().json();
    assert_eq!(report["devices"][0]["class"], "software");
    assert!(report["devices"][0]["warnings"][0].as_str().unwrap().contains(failure), "{report}");
}

#[test]
fn a_world_has_no_opencl_device_unless_a_test_asks() {
    let report = World::empty().kpm("device --api opencl --json").succeeds().json();
    assert_eq!(report["devices"], serde_json::json!([]));
    assert_eq!(report["unavailable"][0]["failed"], false);
}

#[test]
fn a_program_binary_is_any_bytes_with_a_probed_profile() {
    let world = World::new();
    let folder = package(&world.author, &[r#""kernels.bin""#]);
    folder.write("kernels.bin", b"poclbin\0 and the rest");
    folder.kpm("inspect kernels.bin").exits(1).says("--save device.toml");
    folder.kpm("pack").exits(1).says("profile = \"device.toml\"");

    // NVIDIA's driver gives PTX text as its binary, which must reach it unchanged.
    let folder = package(&world.author, &[BINARY]);
    let ptx = fs_err::read_to_string(fixture(&crate::support::ptx("compute_75"))).unwrap();
    folder.write("kernels.bin", ptx.replace('\n', "\r\n") + "\0");
    folder.kpm("pack").exits(1).says("`device.toml`, is missing");
    folder.write("device.toml", "format = 1\napi = 'opencl'\nruntime = '3.0'\naddress_bits = 64");
    folder.kpm("pack").exits(1).says("names no OpenCL device and driver build");
    let build =
        "device = 'H100'\ndevice_version = 'a'\ndriver_version = 'b'\nplatform_version = 'c'";
    folder.append("device.toml", build);
    publish(&folder);

    world.write("h100.toml", folder.read("device.toml"));
    world.kpm("install acme/blas --profile h100.toml").succeeds();
    let digest = crate::support::digest(&folder.bytes("kernels.bin"));
    assert_eq!(world.exported("h100.toml"), [digest].into());
}

#[test]
fn an_intel_gpu_gets_its_zebin_or_else_spirv() {
    let world = World::new();
    let package = world.package("acme/blas", "1.0.0").file("opencl/kernels.spirv1.0.spv");
    package.file_as("intel/kernels.dg2.zebin", "dg2").file("intel/kernels.pvc.zebin").publish();
    world.kpm("install acme/blas --profile dg2@3.0 --profile tgllp@3.0").succeeds();
    let kind = |profile| world.load("acme/blas", "kernels", Some(profile)).unwrap().kind;
    assert_eq!(["dg2@3.0", "tgllp@3.0"].map(kind), ["zebin", "opencl-spirv"]);
}

#[test]
fn spirv_is_frozen_by_the_profiles_own_driver_and_by_no_other() {
    let Some(pocl) = Pocl::find() else { return };
    let world = World::new();
    publish(&package(&world.author, &[SPIRV]));
    let user = pocl.on(&world, "avx");
    user.kpm("key new").succeeds();
    user.kpm("install acme/blas --no-compile").succeeds().says("IR fallback");
    let elsewhere = pocl.on(&world, "avx2");
    elsewhere.changing_nothing(|| elsewhere.kpm("freeze").exits(3).says("own driver"));

    user.append("kpm.toml", "\n[policy]\nfallback = \"deny\"\n");
    user.kpm("freeze --allow paths").succeeds().prints("the driver of");
    let fresh = user.env("KPM_HOME", user.path("../fresh")).env("PATH", "");
    fresh.kpm("install --locked").succeeds().never_mentions("IR fallback");
    assert_eq!(kind_that_passes(&fresh), "opencl-binary");
}

#[test]
fn local_memory_counts_in_choosing_and_at_launch() {
    let (Some(pocl), Some(clang)) = (Pocl::find(), tool("CLANG")) else { return };
    let author = pocl.on(&World::empty(), "avx2");
    author.write(
        "k.cl",
        "kernel void k(global int *y, local int *more) {
            volatile local int tile[INTS];
            tile[y[0]] = 7;
            y[0] = tile[0];
        }",
    );
    for (name, ints) in [("big", 10240), ("k", 16)] {
        let build =
            format!("--target=spirv64 -cl-std=CL3.0 -O2 -DINTS={ints} -c k.cl -o {name}.spv");
        Run::of(author.command(&clang).args(build.split(' '))).succeeds();
    }
    author.kpm("explain big.spv --profile opencl@3.1").exits(3).prints("needs 40960 bytes");
    author.kpm("explain big.spv --profile opencl:0").succeeds();

    author.write(
        "kpm.toml",
        "package = { name = 'acme/k', version = '1.0.0' }
        [modules.k]
        files = ['k.spv']
        shared_bytes = 68
        kernels.k = { arguments = ['y: *i32'], block = [1], dynamic_shared_bytes = 4 }
        [[tests]]
        module = 'k'
        grid = [1]
        arguments = { y = [0] }
        expect = { y = [7] }",
    );
    author.kpm("test").succeeds().prints("1 passed");
    author.edit("kpm.toml", "dynamic_shared_bytes = 4", "dynamic_shared_bytes = 2000000000");
    author.kpm("test").exits(1).prints("bytes of local memory");
}
