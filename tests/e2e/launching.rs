//! Structs, clusters and cooperative launches. `runtime/python/tests` has more, on the same kernels.

use std::path::{Path, PathBuf};

use crate::native_api::with_libkpm;
use crate::support::{Run, Terminal, World, fixture, tool};

fn nvcc(user: &Terminal, nvcc: &Path, arguments: &str) {
    let source = fixture("launch/device.cu");
    Run::of(user.command(nvcc).args(arguments.split(' ')).arg(source)).succeeds();
}

/// Installs `test/launch`, and returns the PTX that nvcc makes of its GPU kernels.
pub(crate) fn install_launch_package(user: &Terminal, profiles: &str) -> Option<PathBuf> {
    let author = user.other_machine("author").cd("launch");
    Run::of(author.command("cp").arg("-R").arg(fixture("launch/.")).arg(".")).succeeds();
    nvcc(&author, &tool("NVCC_13")?, "-arch=sm_90 -ptx -o device.ptx");
    author.kpm("key new").succeeds();
    author.kpm("test --api cpu").succeeds().prints("1 passed");
    author.kpm("pack -o launch.kpkg").succeeds();
    user.kpm_with(&format!("install {profiles}"), &[&author.path("launch.kpkg")]).succeeds();
    Some(author.path("device.ptx"))
}

#[test]
fn cpp_passes_structs_as_its_own_compiler_does() {
    let user = with_libkpm(&World::empty()).with_nvidia("sm_90", "13.0", "580.65.06");
    let Some(_) = install_launch_package(&user, "-p cuda -p cpu") else { return };
    let mut cc = user.command("c++");
    cc.args("-std=c++17 -Wall -Werror -o app -I../prefix/include".split(' '))
        .arg(fixture("src/launch.cpp"));
    Run::of(cc.args(["-L../prefix/lib", "-lkpm", "-Wl,-rpath,$ORIGIN/../prefix/lib"])).succeeds();
    Run::of(user.command("./app").env("STAND_IN_KERNELS", ""))
        .succeeds()
        .prints("cuda:0 is sm_90@13.0\ncpu:0 is ");
    assert_eq!(
        user.driver_did("launch"),
        ["ranked <<<4x1x1, 1x1x1, 0, 0>>> cooperative cluster 4x1x1 on GPU 0"]
    );
}

/// The kernels that are cooperative, then those that have a cluster size.
fn special_kernels(user: &Terminal, file: &str) -> [Vec<String>; 2] {
    let report = user.kpm(&format!("inspect {file} --json")).succeeds().json();
    let kernels = report["variants"][0]["kernels"].as_array().unwrap();
    [("cooperative", serde_json::json!(true)), ("cluster", serde_json::json!([2, 1, 1]))].map(
        |(fact, value)| {
            let having = kernels.iter().filter(|kernel| kernel["launch"][fact] == value);
            having.map(|kernel| kernel["name"].as_str().unwrap().to_owned()).collect()
        },
    )
}

#[test]
fn binaries_say_which_kernels_sync_their_grid_or_have_clusters() {
    let (Some(compiler), Some(older)) = (tool("NVCC_13"), tool("PTXAS_12")) else { return };
    let user = World::empty();
    for options in ["-arch=sm_90 -ptx", "-arch=sm_90 -cubin", "-arch=sm_120 -cubin"] {
        nvcc(&user, &compiler, &format!("{options} -o device.out"));
        assert_eq!(special_kernels(&user, "device.out"), [["synced"], ["clustered"]], "{options}");
    }
    let kernel = |name, [high, low]: [u8; 2]| {
        format!(
            ".visible .entry {name}(.param .u64 out) {{\n.reg .b32 a, b; .reg .b64 p;\n\
             mov.u32 a, %envreg{high}; mov.u32 b, %envreg{low}; ld.param.u64 p, [out];\n\
             st.volatile.global.u32 [p], a; st.volatile.global.u32 [p+8], b; ret; }}\n"
        )
    };
    let header = ".version 7.0\n.target sm_70\n.address_size 64\n";
    user.write(
        "k.ptx",
        format!("{header}{}{}", kernel("synced", [1, 2]), kernel("other", [10, 20])),
    );
    assert_eq!(special_kernels(&user, "k.ptx")[0], ["synced"]);
    for sm in [70, 75, 80, 89, 90, 100, 120] {
        Run::of(user.command(&older).args([&format!("-arch=sm_{sm}"), "k.ptx", "-o", "k.cubin"]))
            .succeeds();
        assert_eq!(special_kernels(&user, "k.cubin")[0], ["synced"], "sm_{sm}");
    }
}

#[test]
fn an_amd_kernel_that_syncs_its_grid_gets_a_cooperative_launch() {
    let Some(clang) = tool("CLANG") else { return };
    let user = World::empty().with_amd("gfx90a", "6.4").env("STAND_IN_KERNELS", "");
    // The device library reads the barrier's address from this hidden argument.
    user.write(
        "k.cl",
        "kernel void synced(global ulong *out) { *out = ((constant ulong *)__builtin_amdgcn_implicitarg_ptr())[11]; }
         kernel void plain(global ulong *out) { *out = ((constant ulong *)__builtin_amdgcn_implicitarg_ptr())[0]; }",
    );
    let options = "-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -O2 k.cl -o k.hsaco";
    Run::of(user.command(clang).args(options.split(' '))).succeeds();
    assert_eq!(special_kernels(&user, "k.hsaco")[0], ["synced"]);
    user.write(
        "kpm.toml",
        "package = { name = 'a/k', version = '1.0.0' }
         tests = [{ module = 'k', kernel = 'synced', block = [1], expect.out = [0] }]
         modules.k = { files = ['k.hsaco'], kernels.synced.arguments = ['out: *u64'] }",
    );
    user.kpm("test --api hip").succeeds();
    assert_eq!(user.driver_did("launch"), ["synced <<<1x1x1, 1x1x1, 0, 0>>> cooperative on GPU 0"]);
}

#[test]
fn pack_checks_structs_lengths_and_clusters_against_the_binary() {
    let user = World::empty();
    user.kpm("key new").succeeds();
    user.write("k.cubin", fs_err::read(fixture("launch/device.sm_90.cubin")).unwrap());
    for (declaration, problem) in [
        ("mapped.arguments = ['at: i32', 'map: bytes[64]', 'out: *f64']", "4, 128, 8"),
        ("ranked.arguments = ['out: *i32[n]']", "`n` is not among the arguments"),
        ("ranked = { arguments = ['out: *i32'], assumes = ['out'] }", "write a comparison"),
        ("clustered.cluster = [4]", "required cluster: [2, 1, 1]"),
    ] {
        let header =
            "package = { name = 'a/k', version = '1.0.0' }\n[modules.k]\nfiles = ['k.cubin']";
        user.write("kpm.toml", format!("{header}\nkernels.{declaration}"));
        user.kpm("pack").fails().says(problem);
    }
}
