//! `kpm registry gc`, under every fault.

use std::time::{Duration, SystemTime};

use super::gemm;
use super::publishing::readers;
use super::scene::{Scene, world_folder};
use super::sweep::{EVERY_KIND, Job, sparingly};
use crate::support::{World, files_under};

#[test]
fn a_registry_keeps_all_that_its_head_uses() {
    let world = World::in_memory();
    let (folder, registry) = (world_folder(&world), world.cd(World::REGISTRY));
    gemm(&world, "1.0.0").publish();
    world.package("acme/gemm", "1.1.0").cubin("sm_90").publish();
    // A publish that was killed just before its commit.
    let head = registry.bytes("head");
    let abandoned = gemm(&world, "2.0.0").publish();
    fs_err::remove_file(registry.path("log/4")).unwrap();
    registry.write("head", head);
    let litter = ["log/.kpm-tmp-killed", ".kpm-gc/0123456789abcdef"];
    litter.iter().for_each(|file| registry.write(file, ""));
    let last_month = SystemTime::now() - Duration::from_hours(30 * 24);
    for file in files_under(&registry.path("")) {
        std::fs::File::open(file).unwrap().set_modified(last_month).unwrap();
    }
    let (start, line) = (Scene::of(&folder), format!("registry gc --registry {}", World::REGISTRY));
    world.kpm(&line).succeeds();
    assert!(!registry.has(format!("packages/acme/gemm/blobs/{}", abandoned.frame_of("sm_90a"))));
    assert!(!litter.iter().any(|file| registry.has(file)));
    start.restore(&folder, &Scene::of(&folder));
    Job {
        world: &world,
        run: &|disk| disk.kpm(&world, &line).into(),
        view: &|| readers(&world, "registry"),
        results: &["registry"],
        promise: &|_| false,
        agree_after: EVERY_KIND,
        only: &sparingly,
    }
    .under_every_fault();
}
