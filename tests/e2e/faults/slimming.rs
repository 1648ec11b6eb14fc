//! `kpm slim`, under every fault.

use super::sweep::{EVERY_KIND, Job, Outcome, all, sparingly, under};
use super::{PROFILE, contents};
use crate::support::World;

#[test]
fn an_environment() {
    let world = World::in_memory();
    for (name, licence) in [("open", "MIT"), ("closed", "Proprietary")] {
        let library = format!("{name}/lib.so");
        world.cuda_library(&format!("site/{library}"), &["sm_80 sm_90"]);
        world.record("site", &format!("{name}-1.0"), &[&library]);
        world.write(format!("site/{name}-1.0.dist-info/METADATA"), format!("License: {licence}\n"));
    }
    let files = [
        "open/lib.so",
        "open-1.0.dist-info/RECORD",
        "open-1.0.dist-info/KPM_SLIM",
        "closed/lib.so",
    ];
    Job {
        world: &world,
        run: &|disk| match disk.kpm(&world, &format!("slim site --profile {PROFILE}")) {
            // A file that cannot be read stops no other.
            run if run.code == Some(0) && run.stderr.contains("stays as it is") => {
                Outcome::Failed(run.stderr)
            }
            run => run.into(),
        },
        view: &|| files.map(|file| contents(&world, &format!("site/{file}"))).into(),
        results: &["user/project/site"],
        promise: &under(&["user/project/site"]),
        agree_after: &[],
        only: &sparingly,
    }
    .under_every_fault();
}

/// Slims `input` into `written`, where the result for another GPU lies.
fn over_an_earlier_one(world: &World, input: &str, output: &str, written: &str) {
    world.kpm(&format!("slim {input} -p sm_80@12.4 -o {output}")).succeeds();
    let results = ["user/project/out"];
    Job {
        world,
        run: &|disk| disk.kpm(world, &format!("slim {input} -p {PROFILE} -o {output}")).into(),
        view: &|| vec![contents(world, written), contents(world, input)],
        results: &results,
        promise: &under(&results),
        agree_after: EVERY_KIND,
        only: &all,
    }
    .under_every_fault();
}

#[test]
fn a_file() {
    let world = World::in_memory();
    world.cuda_library("lib.so", &["sm_80 sm_90"]);
    over_an_earlier_one(&world, "lib.so", "out/lib.so", "out/lib.so");
}

#[test]
fn a_wheel() {
    let world = World::in_memory();
    world.cuda_library("tree/ops/lib.so", &["sm_80 sm_90"]);
    let wheel = world.wheel("ops-1-py3-none-any", "", &["ops/lib.so"]);
    over_an_earlier_one(&world, &wheel, "out", &wheel.replace("dist", "out"));
}
