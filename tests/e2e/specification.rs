//! A reader that was written from `docs/reference/formats.md` alone agrees with kpm.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Run, World, contents_under, repository, tool, with_changed_byte};

fn variants(report: &Value) -> BTreeSet<(&str, &str)> {
    let variants = report["variants"].as_array().unwrap().iter();
    variants.map(|it| (it["module"].as_str().unwrap(), it["digest"].as_str().unwrap())).collect()
}

#[test]
fn an_independent_reader_extracts_what_kpm_packed() {
    let Some(python) = tool("PYTHON") else { return };
    let world = World::unconnected();
    let package = world.package("acme/gemm", "1.0.0").data("include/gemm.h", "void gemm();");
    let package = package.file("nvidia/cuda12.9/kernels.speed.fatbin").hsaco("gfx942").any_cpu();
    let archive = package.module("hopper").optional().cubin("sm_90a").pack();
    let reader = repository().join("tests/spec/read_archive.py");
    let read = || Run::of(world.command(&python).arg(&reader).arg(&archive.path).arg("out"));

    let theirs = read().succeeds().json();
    let ours = world.kpm_with("inspect --json", &[&archive.path]).succeeds().json();
    assert_eq!(theirs["publisher"], world.publisher_id);
    assert_eq!(theirs["release"], ours["release"]);
    let mut code = variants(&theirs);
    code.retain(|(module, _)| *module != "include/gemm.h");
    assert_eq!(code.len(), 9);
    assert!(variants(&ours).is_superset(&code));
    let extracted: Vec<_> = contents_under(&world.path("out")).into_values().collect();
    assert!(variants(&ours).iter().all(|(_, digest)| extracted.iter().any(|it| it == digest)));

    for (_, contents) in &archive.members[..3] {
        with_changed_byte(&archive.path, contents.start.midpoint(contents.end), || {
            read().exits(1).says("invalid archive");
        });
    }
}

#[test]
fn it_puts_the_files_of_whole_libraries_together() {
    let (Some(python), user) = (tool("PYTHON"), World::empty()) else { return };
    let (reader, golden) =
        (repository().join("tests/spec/read_archive.py"), repository().join("tests/golden/2"));
    for (archive, sums) in [("ops-1.1", "ops-1.1.original"), ("sdk-1.0.0", "sdk.original")] {
        let archive = golden.join(format!("archives/{archive}.kpkg"));
        let run = Run::of(user.command(&python).arg(&reader).arg(archive).arg("out")).succeeds();
        let line = |file: &Value| format!("{}  {}", file["digest"], file["path"]);
        let found = Vec::from_iter(run.json()["files"].as_array().unwrap().iter().map(line));
        let found = found.join("\n").replace('"', "").replace("sha256:", "");
        let expected = fs_err::read_to_string(golden.join("expected").join(sums)).unwrap();
        assert_eq!(BTreeSet::from_iter(found.lines()), BTreeSet::from_iter(expected.lines()));
    }
}
