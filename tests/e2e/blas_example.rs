//! `examples/blas`, on every device that runs here.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::{Run, Terminal, World, example_program, kpm_program, repository, tool};

fn copied_example(user: &Terminal) -> Terminal {
    Run::of(user.command("cp").arg("-R").arg(repository().join("examples/blas")).arg("../blas"))
        .succeeds();
    user.cd("../blas")
}

#[test]
fn one_package_gives_right_numbers_on_pocl_lavapipe_and_the_cpu() {
    let (Some(pocl), Some(lavapipe)) = (tool("POCL_7"), tool("LAVAPIPE")) else { return };
    let author = copied_example(&World::empty())
        .env("OCL_ICD_VENDORS", pocl)
        .env("VK_ICD_FILENAMES", lavapipe);

    let report = author.kpm("test --json").succeeds().json();
    let results = report["results"].as_array().unwrap();
    let ran: BTreeSet<_> = results
        .iter()
        .map(|result| (result["api"].as_str().unwrap(), result["test"].as_str().unwrap()))
        .collect();
    assert_eq!(
        (ran.len(), &report["passed"]),
        (9, &9.into()),
        "three kernels under three APIs: {report}"
    );

    author.edit("kpm.toml", "[511, 512, 177]", "[511, 512, 178]");
    author
        .kpm("test --api cpu,vulkan")
        .fails()
        .prints("sums[2] is 177.0, not 178")
        .prints("4 passed, 2 failed");
}

#[test]
fn each_x86_64_cpu_gets_the_level_that_runs_on_it() {
    let Some(qemu) = tool("QEMU_X86_64") else { return };
    let user = World::empty();
    let author = copied_example(&user);
    author.edit("kpm.toml", "\"native\"", "\"x86-64 x86-64-v2 x86-64-v3\"");
    author.kpm("key new").succeeds();
    author.kpm("pack -o ../blas.kpkg").succeeds();

    let saxpy = example_program("saxpy");
    for (cpu, level) in [("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")] {
        let project = user.cd(format!("../{cpu}"));
        let emulate = |program: &Path, arguments: &[&str]| {
            Run::of(project.command(&qemu).args(["-cpu", cpu]).arg(program).args(arguments))
        };
        emulate(&kpm_program(), &["install", "../blas.kpkg", "--profile", "cpu"])
            .succeeds()
            .prints(&format!("CPU {level} for 3 modules"));
        emulate(&saxpy, &[])
            .succeeds()
            .prints(&format!("saxpy on {level}: all 100000 results are right"));
    }
}
