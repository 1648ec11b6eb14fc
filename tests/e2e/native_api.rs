//! Applications in C, C++ and Rust, built as their authors would build them.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::support::{
    Run, Terminal, World, c_libraries, digest, example_program, fixture, kpm_program, repository,
    tool, with_changed_byte,
};

const RIGHT: &str = "y = 2.5 4.5 6.5 8.5";

/// Valgrind emulates an older CPU than the machine may have.
const CPU: &str = if cfg!(target_arch = "aarch64") { "aarch64" } else { "x86-64" };

/// A user who has the examples' package as `../blas.kpkg`.
fn packed() -> Terminal {
    let user = World::empty();
    let example = repository().join("examples/blas");
    Run::of(user.command("cp").arg("-R").arg(example).arg("../blas")).succeeds();
    user.kpm("key new").succeeds();
    user.edit("../blas/kpm.toml", "\"native\"", &format!("\"{CPU}\""));
    user.cd("../blas").kpm("pack -o ../blas.kpkg").succeeds();
    user
}

/// Installs libkpm and then moves it, to `../prefix`.
pub(crate) fn with_libkpm(user: &Terminal) -> Terminal {
    let mut install = user.command(repository().join("runtime/capi/install"));
    Run::of(install.arg("../staged here").arg(c_libraries())).succeeds();
    fs_err::rename(user.path("../staged here"), user.path("../prefix")).unwrap();
    user.env("PKG_CONFIG_PATH", user.path("../prefix/lib/pkgconfig"))
}

/// Compiles `./app` with the flags that pkg-config gives.
fn compile(user: &Terminal, pkg_config: &Path, source: &Path) {
    let flags = Run::of(user.command(pkg_config).args(["--cflags", "--libs", "kpm"])).succeeds();
    let mut cc = user.command("cc");
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-o", "app"]).arg(source);
    Run::of(cc.args(flags.stdout.split_whitespace()).arg("-Wl,-rpath,$ORIGIN/../prefix/lib"))
        .succeeds();
    // Only linking needs the name with no version.
    fs_err::remove_file(user.path("../prefix/lib/libkpm.so")).unwrap();
}

fn under_valgrind(user: &Terminal, valgrind: &Path, argument: &str) -> Run {
    let options = ["--quiet", "--leak-check=full", "--error-exitcode=99"];
    Run::of(user.command(valgrind).args(options).args(["./app", argument]))
}

#[test]
fn the_c_example_is_clean_under_valgrind_and_reports_a_bad_bundle() {
    let (Some(pkg_config), Some(valgrind)) = (tool("PKG_CONFIG"), tool("VALGRIND")) else { return };
    let user = with_libkpm(&packed());
    user.kpm(&format!("install ../blas.kpkg -p {CPU}")).succeeds();
    compile(&user, &pkg_config, &repository().join("examples/c/saxpy.c"));
    under_valgrind(&user, &valgrind, "cpu").succeeds().prints(RIGHT);

    let run = |bundle| Run::of(user.command("./app").env("KPM_PROJECT", bundle));
    run("app.kbundle").exits(1).says("there is no bundle");
    user.kpm("bundle app.kbundle").succeeds();
    run("app.kbundle").succeeds().prints(RIGHT);
    // The first member's contents follow its header.
    with_changed_byte(&user.path("app.kbundle"), 512, || {
        run("app.kbundle").exits(4).says("has been changed");
    });
}

#[test]
fn c_names_a_stand_in_gpu_by_position_uuid_or_pci_address() {
    let Some(pkg_config) = tool("PKG_CONFIG") else { return };
    let user = with_libkpm(&packed()).with_nvidia("sm_80 sm_90", "12.9", "575.57.08");
    user.kpm("install ../blas.kpkg -p sm_80@12.9 -p sm_90@12.9").succeeds();
    compile(&user, &pkg_config, &repository().join("examples/c/saxpy.c"));

    let [uuid, pci] = ["uuid", "pci"].map(|field| user.listed("cuda", field).remove(1));
    for device in ["cuda:1", &uuid, &pci] {
        Run::of(user.command("./app").arg(device)).succeeds().prints(RIGHT);
    }
    assert_eq!(user.driver_did("load"), ["sm_90 on GPU 1"; 3]);
    let failing = user.with_fault("cuLaunchKernel:1");
    Run::of(&mut failing.command("./app")).exits(6).says("kernel `saxpy` failed");
}

#[test]
fn the_c_api_gives_facts_and_refuses_nulls_and_bad_arguments() {
    let (Some(pkg_config), Some(valgrind)) = (tool("PKG_CONFIG"), tool("VALGRIND")) else { return };
    let user = with_libkpm(&packed());
    user.kpm(&format!("install ../blas.kpkg -p {CPU} -p sm_90@12.9 -p sm_120@13.5")).succeeds();
    user.kpm("bundle app.kbundle").succeeds();
    compile(&user, &pkg_config, &fixture("src/capi.c"));

    let cubin = user.bytes("../blas/prebuilt/saxpy.sm_90.cubin");
    let facts = format!("{}, {} bytes", digest(&cubin), cubin.len());
    under_valgrind(&user, &valgrind, "app.kbundle").succeeds().prints(&facts);
}

#[test]
fn a_c_launch_reaches_stand_in_drivers_as_it_was_given() {
    let Some(pkg_config) = tool("PKG_CONFIG") else { return };
    let user = with_libkpm(&packed()).with_nvidia("sm_90", "12.9", "575.57.08");
    let user = user.with_amd("gfx1100", "6.4");
    user.kpm("install ../blas.kpkg -p sm_90@12.9 -p gfx1100@6.4").succeeds();
    compile(&user, &pkg_config, &fixture("src/capi_streams.c"));

    let expected = [
        "queue <<<2x1x1, 256x1x1, 0, 0>>>",
        "wait for stream",
        "queue <<<2x3x4, 8x2x1, 65536, 0xabc>>>",
        "queue <<<2x3x4, 8x2x1, 65536, 0>>>",
        // The uploads, and then the kernel.
        "wait for stream",
        "queue <<<2x3x4, 8x2x1, 65536, 0xabc>>>",
        "wait for stream",
        "wait for device",
        "unload module",
    ];
    for api in ["cuda", "hip"] {
        let before = user.driver_log().len();
        Run::of(user.command("./app").arg(api).env("STAND_IN_TRACE", "1")).succeeds();
        let log = user.driver_log().split_off(before);
        let log = log.iter().filter_map(|line| line.strip_suffix(" on GPU 0"));
        let traced = log.filter(|line| !line.starts_with("load") && !line.starts_with("launch"));
        assert_eq!(traced.collect::<Vec<_>>(), expected, "{api}");
    }
}

#[test]
fn the_c_and_cpp_apis_are_those_that_were_released() {
    let Some(clang) = tool("CLANG") else { return };
    let (user, released) = (World::empty(), fixture("src/capi_released.c"));
    for language in [["-xc", "-std=c11"], ["-xc++", "-std=c++17"]] {
        let mut check = user.command(&clang);
        check.args(language).args(["-fsyntax-only", "-fshort-enums", "-Wall", "-Werror", "-I"]);
        Run::of(check.arg(repository().join("runtime/capi/include")).arg(&released)).succeeds();
    }

    let released = fs_err::read_to_string(released).unwrap();
    let declared = released.lines().filter_map(|line| line.strip_prefix("FUNCTION("));
    let declared: Vec<_> = declared.filter_map(|line| line.split(',').next()).collect();
    let mut nm = user.command("nm");
    nm.args(["--dynamic", "--defined-only", "--format=just-symbols"]);
    let exported = Run::of(nm.arg(c_libraries().join("libkpm_capi.so"))).succeeds().stdout;
    assert_eq!(BTreeSet::from_iter(exported.lines()), BTreeSet::from_iter(declared));
}

#[test]
fn the_cmake_project_runs_on_pocl_with_either_library() {
    let (Some(cmake), Some(pocl)) = (tool("CMAKE"), tool("POCL_7")) else { return };
    let user = with_libkpm(&packed()).env("OCL_ICD_VENDORS", pocl);
    user.kpm("install ../blas.kpkg --software").succeeds();
    let mut configure = user.command(&cmake);
    configure.args(["-B", "build", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Werror", "-S"]);
    configure.arg(repository().join("examples/cpp"));
    Run::of(configure.env("CMAKE_PREFIX_PATH", user.path("../prefix"))).succeeds();
    Run::of(user.command(&cmake).args(["--build", "build"])).succeeds();

    let run = |program, device| Run::of(user.command(program).arg(device));
    run("build/saxpy", "opencl").succeeds().prints("on opencl").prints(RIGHT);
    run("build/saxpy", "opencl:7").exits(1).says("no device `opencl:7`");
    fs_err::remove_dir_all(user.path("../prefix")).unwrap();
    run("build/saxpy-static", "opencl").succeeds().prints("on opencl").prints(RIGHT);
}

#[test]
fn the_header_is_what_cbindgen_makes() {
    let Some(cbindgen) = tool("CBINDGEN") else { return };
    let folder = repository().join("runtime/capi");
    let mut cbindgen = Command::new(cbindgen);
    let made = Run::of(cbindgen.args(["src/lib.rs", "-c", "cbindgen.toml"]).current_dir(&folder));
    let committed = fs_err::read_to_string(folder.join("include/kpm.h")).unwrap();
    assert!(made.succeeds().stdout == committed, "kpm.h is stale, and says how to remake it");
}

#[test]
fn a_rust_application_with_an_embedded_bundle_is_one_file() {
    let node = World::empty().without_env("HOME").without_env("KPM_HOME");
    fs_err::copy(example_program("embedded"), node.path("app")).unwrap();
    let run = node.cd("..").changing_nothing(|| Run::of(node.command("sh").args(["-c", "./app"])));
    run.succeeds().prints("[2.5, 4.5, 6.5, 8.5]");
}

#[test]
fn the_documentations_bundle_can_be_made_again() {
    let Some(clang) = tool("CLANG") else { return };
    let user = World::empty().env("KPM", kpm_program()).env("CLANG", clang);
    Run::of(user.command(repository().join("runtime/doc/remake")).arg("new.kbundle")).succeeds();
    for family in ["x86-64", "aarch64"] {
        let module = user.load("example/blas", "saxpy", Some(family)).unwrap();
        assert_eq!(module.kernels, ["saxpy"]);
    }
}

#[test]
fn the_loader_carries_no_http_stack_async_runtime_or_version_solver() {
    let crates_of = |package| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["tree", "--offline", "--edges=normal", "--prefix=none", "--package", package]);
        let tree = Run::of(cargo.current_dir(repository())).succeeds().stdout;
        tree.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect::<Vec<_>>()
    };
    let (command, loader) = (crates_of("kpm-kernels"), crates_of("kpm-capi"));
    assert!(loader.contains(&"kpm-runtime".into()));
    for heavy in ["http", "hyper", "reqwest", "rustls", "tokio", "futures-core", "pubgrub"] {
        assert!(command.contains(&heavy.into()), "nothing uses `{heavy}`, so this list is stale");
        assert!(!loader.contains(&heavy.into()), "the loader depends on `{heavy}`");
    }
}

/// Each machine stands in for a stage of the image. No Docker engine takes part.
#[test]
fn the_dockerfiles_commands_work_with_no_gpu() {
    let page = fs_err::read_to_string(repository().join("docs/guides/deploying.md")).unwrap();
    let world = World::new();
    world.package("acme/blas", "1.0.0").cubin("sm_90").publish();
    world.kpm("install acme/blas -p h100@12.9").succeeds();

    let builder = world.checkout("builder");
    let commands: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("RUN kpm ")).collect();
    assert!(!commands.is_empty());
    for command in commands {
        builder.kpm(command).succeeds();
    }
    let image = world.other_machine("image").without_env("HOME").without_env("KPM_HOME");
    let bundle = page.lines().find_map(|line| line.strip_prefix("ENV KPM_PROJECT=/app/")).unwrap();
    image.write(bundle, builder.bytes(bundle));
    let image = image.env("KPM_PROJECT", image.path(bundle));
    assert_eq!(image.load("acme/blas", "kernels", Some("h100@12.9")).unwrap().target, "sm_90");
}
