//! Mirroring to and from a real OCI registry, with a fault at each request.

use super::network::Exchange;
use super::{PROFILE, gemm, loaded};
use crate::support::{OciRegistry, World, cubin, fixture_digest};

const REGISTRY: &str = World::REGISTRY;
const STORAGE: &str = "oci/docker/registry/v2/repositories";

fn registry(world: &World) -> Option<OciRegistry> {
    OciRegistry::start_in(&world.cd("../../oci").path(""))
}

#[test]
fn a_sync_that_adds_a_release_and_deletes_a_purged_one() {
    let world = World::in_memory();
    let Some(oci) = registry(&world) else { return };
    let leak = gemm(&world, "1.0.0").ptx("compute_75").publish();
    world.kpm(&format!("mirror {REGISTRY} oci://{}/k", oci.host)).succeeds();
    world.package("acme/gemm", "2.0.0").ptx("compute_90a").publish();
    world.author.kpm(&format!("purge acme/gemm@1.0.0 --registry {REGISTRY}")).succeeds();

    // A reader who fetches and verifies every file.
    let view = || {
        let copy = tempfile::tempdir_in("/dev/shm").unwrap();
        let walk = world.kpm_with(&format!("mirror --json oci://{}/k", oci.host), &[&copy.path()]);
        vec![if walk.code == Some(0) { walk.stdout } else { walk.stderr }]
    };
    let tags = ["k", "k-ir"].map(|name| format!("{STORAGE}/{name}/_manifests/tags/kpm/current"));
    // While these exist, anyone who knows the digest can fetch the purged code.
    let purged = [("k", "sm_90"), ("k-ir", "compute_75")].map(|(name, target)| {
        format!("{STORAGE}/{name}/_layers/sha256/{}/link", leak.frame_of(target))
    });
    let are_there = || purged.each_ref().map(|path| world.has(format!("../../{path}")));
    assert_eq!(are_there(), [true; 2]);
    Exchange {
        world: &world,
        server: oci.host.clone(),
        start: &|host| world.start(&format!("mirror {REGISTRY} oci://{host}/k")),
        view: &view,
        results: &Vec::from_iter(tags.iter().chain(&purged).map(String::as_str)),
    }
    .under_every_fault();
    assert_eq!(are_there(), [false; 2]);
}

#[test]
fn an_install() {
    let world = World::in_memory();
    let Some(oci) = registry(&world) else { return };
    gemm(&world, "1.0.0").publish();
    world.kpm(&format!("mirror {REGISTRY} oci://{}/k", oci.host)).succeeds();
    world.kpm(&format!("registry add main oci://{}/k", oci.host)).succeeds();
    let manifest = world.read("kpm.toml");
    let start = |host: &str| {
        world.write("kpm.toml", manifest.replace(&oci.host, host));
        world.start(&format!("install acme/gemm --profile {PROFILE}"))
    };
    Exchange {
        world: &world,
        server: oci.host.clone(),
        start: &start,
        view: &|| vec![loaded(&world)],
        results: &["user/project/kpm.lock"],
    }
    .under_every_fault();
    assert_eq!(world.exported(PROFILE), [fixture_digest(&cubin("sm_90"))].into());
}
