//! `kpm check PATH`, and `inspect`, `explain` and `diff` of the same inputs.

use serde_json::Value;

use crate::support::{Run, Terminal, World, contents_under, cubin, fatbin, fixture, tool};

const THREE: &str = "-p a100@12.9 -p h100@12.9 -p b200@12.9";

/// `FILE: STATUS...` for each library.
fn grid(report: &Value) -> Vec<String> {
    let row = |library: &Value| {
        let file = library["path"].as_str().unwrap().rsplit('/').next().unwrap();
        let cells = library["profiles"].as_array().unwrap().iter();
        format!(
            "{file}:{}",
            cells.map(|it| format!(" {}", it["status"].as_str().unwrap())).collect::<String>()
        )
    };
    report["libraries"].as_array().unwrap().iter().map(row).collect()
}

/// An environment with a distribution of two libraries, and one of three alternatives.
fn environment() -> Terminal {
    let user = World::empty();
    user.cuda_library("site/ops/libgemm.so", &["sm_80 sm_90 compute_75", "sm_90a"]);
    user.cuda_library("site/ops/libconv.so", &["sm_80 sm_90", "sm_80"]);
    user.write("site/ops/__init__.py", "");
    user.record("site", "acme_ops-1.0", &["ops/libgemm.so", "ops/libconv.so", "ops/__init__.py"]);
    user.cuda_library("site/quant/libquant_cuda118.so", &["sm_80"]);
    user.cuda_library("site/quant/libquant_cuda129.so", &["sm_80 sm_90"]);
    let bundle = fs_err::read(fixture("amd/llvm22/kernels.compressed.hipfb")).unwrap();
    user.link("site/quant/libquant_rocm64.so", &[(".hip_fatbin", bundle)]);
    let files = ["cuda118", "cuda129", "rocm64"].map(|it| format!("quant/libquant_{it}.so"));
    user.record("site", "quant-2.1", &files.each_ref().map(String::as_str));
    user
}

#[test]
fn the_grid_says_what_runs_where_and_why_not() {
    let user = environment();
    let before = contents_under(&user.path(".."));
    let run = user.kpm(&format!("check site {THREE}")).exits(3);
    insta::assert_snapshot!(run.stdout + &run.stderr);
    assert_eq!(contents_under(&user.path("..")), before);

    let report = user.kpm(&format!("check site {THREE} --json")).exits(3).json();
    assert_eq!(
        grid(&report),
        [
            "libconv.so: binary partial cannot-run",
            "libgemm.so: binary binary ir",
            "libquant_cuda118.so: binary cannot-run cannot-run",
            "libquant_cuda129.so: binary binary cannot-run",
            "libquant_rocm64.so: cannot-run cannot-run cannot-run",
        ]
    );
    assert_eq!(report["libraries"][0]["distribution"], "acme-ops");
    let excused = &report["libraries"][2]["profiles"][1];
    assert_eq!(
        (&excused["gap"], &excused["alternative"]),
        (&false.into(), &report["libraries"][3]["path"])
    );
}

#[test]
fn only_alternatives_of_one_distribution_cover_for_each_other() {
    let user = environment();
    user.kpm("check site/quant -p h100@12.9 -p mi300x@6.4")
        .succeeds()
        .prints("libquant_cuda129.so");
    user.kpm("check site/ops/../quant -p h100@12.9").succeeds();
    user.kpm("check site/quant/libquant_cuda118.so -p h100@12.9").exits(3);
    fs_err::remove_dir_all(user.path("site/quant-2.1.dist-info")).unwrap();
    user.kpm("check site/quant -p h100@12.9").exits(3).says("libquant_cuda118.so");
}

#[test]
fn ignore_takes_a_file_a_folder_or_a_distribution() {
    let user = environment();
    for pattern in
        ["libconv.so", "libconv*", "ops/libconv.so", "./site/ops/", "acme-ops", "ACME_OPS"]
    {
        user.kpm(&format!("check site -p h100@12.9 --ignore {pattern}"))
            .succeeds()
            .never_mentions("libconv");
    }
    user.kpm("check ../project/site -p h100@12.9 --ignore project").exits(3);
    user.kpm("check site -p h100@12.9 --ignore conv").exits(3).says("`--ignore conv` matches no");
}

#[test]
fn with_no_profile_it_is_this_machine_or_else_the_common_gpus() {
    let user = environment();
    user.kpm("check site")
        .succeeds()
        .says("no GPU")
        .prints("H100")
        .prints("MI300")
        .prints("partial");
    user.with_nvidia("sm_80", "12.9", "575.51.03")
        .kpm("check site")
        .succeeds()
        .prints("sm_80@12.9");
    user.with_nvidia("sm_90", "12.9", "575.51.03").kpm("check site").exits(3).says("libconv.so");
}

#[test]
fn unlinked_code_covers_nothing_and_is_not_imported() {
    let user = World::empty();
    let unlinked = ("__nv_relfatbin", fatbin("sm_80 compute_75"));
    user.link("liblinked.so", &[(".nv_fatbin", fatbin("sm_80")), unlinked.clone()]);
    user.link("libnever.so", &[unlinked]);
    let run = user.kpm("check . -p a100@12.9 -p b200@12.9 --json").exits(3);
    assert_eq!(
        grid(&run.json()),
        ["liblinked.so: binary cannot-run", "libnever.so: cannot-run cannot-run"]
    );
    run.says("passed over unlinked code").says("nvcc -dlink");
    let import = "--name a/b --version 1.0.0 -o out --json";
    user.kpm(&format!("import libnever.so {import}")).exits(1).says("passed over unlinked code");
    let imported = user.kpm(&format!("import liblinked.so {import}")).succeeds().json();
    assert_eq!(imported["entries"], serde_json::json!({ "cubin": 1 }));
}

#[test]
fn a_library_for_another_api_fails_only_if_nothing_serves_the_profile() {
    let user = World::empty();
    user.link("libshaders.so", &[(".rodata", fs_err::read(fixture("vulkan/saxpy.spv")).unwrap())]);
    user.kpm("check . -p h100@12.9").exits(3).says("has no CUDA code").says("--profile vulkan");
    user.cuda_library("libgemm.so", &["sm_90"]);
    user.kpm("check . -p h100@12.9 -p vulkan@1.3").succeeds().prints("other API");
    user.kpm("check . -p mi300x@6.4").exits(3);
    user.link(
        "libintel.so",
        &[(".rodata", fs_err::read(fixture("intel/kernels.dg2.zebin")).unwrap())],
    );
    user.kpm("check . -p dg2@3.0").exits(3).says("libgemm.so");
}

#[test]
fn kernel_files_for_single_targets_count_together() {
    let user = World::empty();
    for target in ["sm_80", "sm_90"] {
        user.write(
            format!("cubins/gemm.{target}.cubin"),
            fs_err::read(fixture(&cubin(target))).unwrap(),
        );
    }
    let report = user.kpm(&format!("check cubins {THREE} --json")).exits(3).json();
    assert_eq!(grid(&report), ["cubins: binary binary cannot-run"]);
}

#[test]
fn every_kind_of_package_gives_the_verdict_of_its_files() {
    let user = environment();
    let shell = |script: &str| drop(Run::of(user.command("sh").args(["-ec", script])).succeeds());
    user.zip("renamed.whl", "site", &["ops/libconv.so", "acme_ops-1.0.dist-info/RECORD"]);
    shell(
        "for end in tar tar.gz tar.bz2 tar.xz tar.zst; do tar caf acme-ops-1.0-0.$end -C site ops/libconv.so; done
         cp acme-ops-1.0-0.tar.zst pkg-acme-ops-1.0-0.tar.zst
         cp acme-ops-1.0-0.tar.xz data.tar.xz && echo 2.0 >debian-binary
         ar rc acme-ops_1.0_amd64.deb debian-binary data.tar.xz",
    );
    user.zip("renamed.conda", ".", &["pkg-acme-ops-1.0-0.tar.zst"]);
    let tars =
        ["tar", "tar.gz", "tar.bz2", "tar.xz", "tar.zst"].map(|it| format!("acme-ops-1.0-0.{it}"));
    let packages = ["renamed.whl", "renamed.conda", "acme-ops_1.0_amd64.deb"];
    for (number, file) in tars.iter().map(String::as_str).chain(packages).enumerate() {
        let report = user.kpm(&format!("check {file} {THREE} --json")).exits(3).json();
        assert_eq!(grid(&report), ["libconv.so: binary partial cannot-run"], "{file}");
        assert_eq!(report["libraries"][0]["distribution"], "acme-ops", "{file}");
        user.kpm(&format!("import {file} --name a/b --version 1.0.0 -o out{number}")).succeeds();
    }
    let report =
        user.kpm("check . -p a100@12.9 --ignore site --ignore out* --ignore *.zst --json").json();
    assert_eq!(grid(&report).len(), packages.len());
}

#[test]
fn damage_is_reported_and_stops_nothing() {
    let user = environment();
    user.write("site/cut.so", &user.bytes("site/ops/libgemm.so")[..20_000]);
    user.write("site/cut.whl", "<html>404</html>");
    std::os::unix::fs::symlink("gone", user.path("site/dangling")).unwrap();
    std::os::unix::fs::symlink("..", user.path("site/ops/loop")).unwrap();
    std::os::unix::fs::symlink("libgemm.so", user.path("site/ops/libgemm.so.1")).unwrap();
    Run::of(user.command("mkfifo").arg("site/pipe.so")).succeeds();
    let run = user.kpm("check site -p a100@12.9 --json").exits(1).says("cut.so").says("cut.whl");
    assert_eq!(grid(&run.json()).len(), 5);
    user.kpm("check site -p b200@12.9").exits(3).says("cut.so");
    user.kpm("check site -p a100@12.9 --ignore cut.*").succeeds();
    user.kpm("check absent.so").exits(1).says("no such file");
}

#[test]
fn finding_nothing_comes_with_what_was_passed_over() {
    let user = World::empty();
    user.link("pkg/libhost.so", &[]);
    user.write("pkg/kernel.cu", "__global__ void k() {}");
    user.kpm("check pkg -p h100@12.4").succeeds().prints("searched 1 file").prints("kernel source");
    user.kpm("inspect pkg").exits(1).says("found no GPU code").says("kernel source");
}

#[test]
fn inspect_explain_and_diff_take_libraries_wheels_and_folders() {
    let user = environment();
    user.zip("ops.whl", "site", &["ops/libgemm.so"]);
    for path in ["site/ops/libgemm.so", "ops.whl", "site/ops"] {
        user.kpm(&format!("inspect {path}")).succeeds().prints("cubin sm_90a").prints("saxpy");
        user.kpm(&format!("explain {path} -p a100@12.9")).succeeds().prints("chosen  cubin sm_80");
    }
    user.kpm("explain site/ops -p h100@12.9").exits(3).says("libconv.so");
    user.kpm("diff ops.whl site/ops/libgemm.so --fail-on targets,modules,kernels,code").succeeds();
    user.cuda_library("libnew.so", &["sm_80 compute_75", "sm_90a"]);
    user.kpm("diff ops.whl libnew.so --fail-on modules,kernels,code").succeeds();
    user.kpm("diff ops.whl libnew.so --fail-on targets").exits(1);
}

#[test]
fn bitsandbytes_runs_where_one_of_its_linked_builds_does() {
    let Some(wheel) = tool("BITSANDBYTES") else { return };
    let user = World::empty();
    let check = "check -p h100@r535 -p b200@570 -p mi300x@6.4 --json";
    let rows = grid(&user.kpm_with(check, &[&wheel]).succeeds().json());
    assert_eq!(rows.len(), 14);
    for row in [
        "cuda124.so: binary cannot-run cannot-run",
        "cuda128.so: binary binary cannot-run",
        "cuda130.so: cannot-run cannot-run cannot-run",
        "rocm64.so: cannot-run cannot-run binary",
    ] {
        assert!(rows.contains(&format!("libbitsandbytes_{row}")), "{rows:?}");
    }
}
