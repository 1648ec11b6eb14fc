//! `kpm new`: each template builds with the real compiler, packs, and runs where it can.

use crate::support::{Terminal, World, tool};

/// Makes the package, and checks which kinds of code it packs to.
fn packed(user: &Terminal, template: &str, kinds: &[&str]) -> Terminal {
    user.kpm(&format!("new acme/blas --template {template}")).succeeds();
    let folder = user.cd("blas");
    folder.kpm("pack -o blas.kpkg").succeeds();
    let report = folder.kpm("inspect blas.kpkg --json").succeeds().json();
    let variants = report["variants"].as_array().unwrap().iter();
    let mut found: Vec<_> = variants.map(|variant| variant["kind"].as_str().unwrap()).collect();
    found.sort();
    found.dedup();
    assert_eq!(found, kinds);
    folder
}

fn passes(folder: &Terminal, api: &str) {
    let report = folder.kpm(&format!("test --api {api} --json")).succeeds().json();
    assert_eq!(report["results"][0]["test"], "saxpy");
    assert_eq!(report["results"][0]["api"], api);
}

/// With the folder of a tool from `tests/setup` first on `PATH`.
fn with_tool(name: &str) -> Option<Terminal> {
    let (program, path) = (tool(name)?, std::env::var_os("PATH")?);
    let folders = [program.parent()?.to_owned()].into_iter().chain(std::env::split_paths(&path));
    Some(World::empty().env("PATH", std::env::join_paths(folders).unwrap()))
}

#[test]
fn a_new_package_tests_and_loads_itself_at_once() {
    let user = World::empty();
    user.kpm("new Acme/My_Blas").succeeds().says("cd my-blas");
    let folder = user.cd("my-blas");
    folder.kpm("test").succeeds().prints("1 passed");
    folder.kpm("install").succeeds();
    let first = folder.load("acme/my-blas", "saxpy", None).unwrap();

    folder.edit("src/saxpy.c", "+=", "-=");
    folder.kpm("test").exits(1).prints("y[0] is 8");
    folder.kpm("install --locked").succeeds();
    assert_ne!(folder.load("acme/my-blas", "saxpy", None).unwrap().digest, first.digest);

    user.changing_nothing(|| {
        user.kpm("new other/my-blas").exits(1).says("exists already");
        user.kpm("new blas").exits(2).says("NAMESPACE/NAME");
    });
}

#[test]
fn the_cuda_template_builds() {
    let Some(user) = with_tool("NVCC_13") else { return };
    passes(&packed(&user, "cuda", &["cpu", "cubin", "ptx"]), "cpu");
}

#[test]
fn the_cuda_template_never_quietly_runs_on_the_cpu() {
    let user = World::empty();
    user.kpm("new acme/blas --template cuda").succeeds();
    // With no nvcc, the draft has only CPU code. With one, its GPU code does not fit an sm_60.
    let builder = user.cd("blas");
    builder.kpm("install").exits(3).says("is for GPUs").says("`--profile cpu`");
    builder.kpm("install --profile cpu").succeeds();
    assert_eq!(builder.load("acme/blas", "saxpy", None).unwrap().kind, "cpu");

    let beside_gpu = builder.with_nvidia("sm_60", "12.9", "575.51.03");
    beside_gpu.load("acme/blas", "saxpy", None).unwrap_err().says("sm_60").says("device `cpu`");
    assert_eq!(beside_gpu.load("acme/blas", "saxpy", Some("cpu")).unwrap().kind, "cpu");
}

#[test]
fn the_hip_template_builds() {
    let Some(user) = with_tool("CLANG") else { return };
    passes(&packed(&user, "hip", &["cpu", "hsaco"]), "cpu");
}

#[test]
fn the_opencl_template_runs_on_pocl() {
    let (Some(user), Some(pocl)) = (with_tool("CLANG"), tool("POCL_7")) else { return };
    let folder = packed(&user, "opencl", &["cpu", "opencl-spirv"]);
    passes(&folder.env("OCL_ICD_VENDORS", pocl), "opencl");
}

#[test]
fn the_vulkan_template_runs_on_lavapipe() {
    let (Some(user), Some(lavapipe)) = (with_tool("GLSLANG"), tool("LAVAPIPE")) else { return };
    let folder = packed(&user, "vulkan", &["cpu", "vulkan-spirv"]);
    passes(&folder.env("VK_ICD_FILENAMES", lavapipe), "vulkan");
}
