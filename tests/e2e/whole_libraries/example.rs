//! `examples/ops`, built by nvcc and run unchanged on a stand-in for the CUDA runtime.

use std::path::Path;

use super::publish;
use crate::support::{Run, Terminal, World, repository, tool};

/// nvcc from PyPI has no `libcudart.so`, and keeps its libraries where it does not look.
fn with_nvcc(author: &Terminal, nvcc: &Path) -> Terminal {
    let libraries = nvcc.parent().unwrap().join("../lib");
    author.write(
        "cudart/libcudart.so",
        format!("INPUT({})", libraries.join("libcudart.so.13").display()),
    );
    let search = std::env::join_paths([libraries, author.path("cudart")]).unwrap();
    author.env("CUDACXX", nvcc).env("LIBRARY_PATH", search)
}

fn with_cudart(user: &Terminal) -> Terminal {
    let build = user.cd("../cudart");
    build.write("versions", "libcudart.so.13 { global: *; };");
    let mut cc = build.command("cc");
    cc.args(["-shared", "-fPIC", "-Wl,--version-script=versions", "-o", "library.so"]);
    Run::of(cc.arg(repository().join("tests/stand-ins/cudart.c"))).succeeds();
    user.with_library("libcudart.so", "libcudart.so.13", &build.bytes("library.so"))
}

#[test]
fn a_wheel_is_imported_unchanged_and_registers_only_one_gpus_entries() {
    let (Some(nvcc), Some(builder), Some(uv)) =
        (tool("NVCC_13"), tool("WHEEL_BUILDER"), tool("UV"))
    else {
        return;
    };
    let world = World::new();
    let author = with_nvcc(&world.author, &nvcc);
    let mut pip = author.command(&builder);
    pip.args("-m pip wheel --no-build-isolation --no-index -w dist".split(' '));
    Run::of(pip.arg(repository().join("examples/ops"))).succeeds();
    let wheel = "dist/acme_ops-1.0.0-py3-none-linux_x86_64.whl";
    publish(&world, wheel);

    let Some(python) = world.venv(".venv") else { return };
    world.kpm("install acme/ops --profile h100@13.0").succeeds();
    let user = with_cudart(&world).env("UV_OFFLINE", "1");
    let program = "import acme_ops, array; acme_ops.scale(array.array('d', range(5000)), 2)";
    Run::of(user.command(&python).args(["-c", program])).succeeds();
    assert_eq!(user.driver_did("register"), ["compute_80", "sm_90"]);
    assert_eq!(user.driver_did("launch"), ["_Z5scaleIdLi4EEvPT_iS0_ 5 256"]);

    let line = format!("token create customer --no-ir --registry {}", World::REGISTRY);
    let (token, server) = (author.kpm(&line).succeeds().stdout, author.serve(World::REGISTRY));
    let index =
        server.url.replace("//", &format!("//token:{}@", token.trim())) + "/simple/h100@13.0/";
    for installer in ["pip", "uv"] {
        let Some(run) = super::python_index::install(&world, installer, &index) else { return };
        run.succeeds();
        let python = user.path(installer).join("bin/python");
        Run::of(user.command(python).args(["-c", program])).succeeds();
    }
    assert_eq!(user.driver_did("register")[2..], ["sm_90", "sm_90"]);

    // uv's lock has the original wheel's hash.
    user.write(wheel, author.bytes(wheel));
    let project = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['acme-ops']\n";
    user.write(
        "pyproject.toml",
        format!("{project}[tool.uv]\nno-index = true\nfind-links = ['dist']"),
    );
    Run::of(user.command(&uv).arg("lock")).succeeds();
    Run::of(user.command(&uv).args(["sync", "--locked"])).succeeds().never_mentions("acme-ops");
    assert_eq!(
        user.targets(&format!("{}/acme_ops/libacme_ops.so", user.site(".venv"))),
        "compute_80 sm_90"
    );

    let pip = |line: &str| {
        Run::of(
            user.command(&builder).args(["-m", "pip", "--python", ".venv"]).args(line.split(' ')),
        )
    };
    pip("list").succeeds().prints("acme-ops");
    pip("uninstall --yes acme-ops").succeeds();
    assert!(fs_err::read_dir(user.path(user.site(".venv"))).unwrap().next().is_none());
}

#[test]
fn a_cmake_project_finds_a_folder_build_and_registers_only_one_gpus_entries() {
    let (Some(nvcc), Some(cmake)) = (tool("NVCC_13"), tool("CMAKE")) else { return };
    let (world, source) = (World::new(), repository().join("examples/ops"));
    let run = |terminal: &Terminal, line: &str| {
        Run::of(terminal.command(&cmake).args(line.split(' '))).succeeds()
    };
    let author = with_nvcc(&world.author, &nvcc);
    run(&author, &format!("-S {} -B build -DCMAKE_BUILD_TYPE=Release", source.display()));
    run(&author, "--build build");
    run(&author, "--install build --prefix linux-x86-64");
    publish(&world, "linux-x86-64 --name acme/ops --version 1.0.0");

    world.kpm("install acme/ops --profile rtx5090@13.0").succeeds();
    let (user, prefix) = (with_cudart(&world), world.kpm("path acme/ops").succeeds().stdout);
    run(
        &user,
        &format!("-S {}/app -B build -DCMAKE_PREFIX_PATH={}", source.display(), prefix.trim()),
    );
    run(&user, "--build build");
    Run::of(&mut user.command(user.path("build/app"))).succeeds();
    assert_eq!(user.driver_did("register"), ["compute_80", "sm_120"]);
    assert_eq!(user.driver_did("launch"), ["_Z5scaleIfLi1EEvPT_iS0_ 1 128"]);

    let header = format!("{}/include/acme/ops.h", prefix.trim());
    user.append(&header, "#error");
    user.write(format!("{}/include/stray.h", prefix.trim()), "");
    user.kpm("path acme/ops").succeeds().prints(prefix.trim());
    assert_eq!(user.bytes(header), fs_err::read(source.join("include/acme/ops.h")).unwrap());
    assert!(!user.has(format!("{}/include/stray.h", prefix.trim())));
}
