//! Upgrades that fetch patches, under every fault of the disk and of the network.

use kpm_format::Digest;

use super::disk::{Call, Kind};
use super::network::Exchange;
use super::sweep::{Job, View, sparingly, under};
use super::{PROFILE, contents};
use crate::support::{Http, Run, World, contents_under, files_under};

const STORE: &str = "user/kpm-home/store";
const UPGRADE: &str = "install acme/gemm@2 acme/sdk@2";

/// 12 kB that compress to half, after a line that moves them.
fn table(package: &str, version: &str) -> String {
    let noise = (0..200).map(|n| Digest::of(format!("{package}{n}").as_bytes()).hex());
    format!("{version}\n{}", noise.collect::<String>())
}

/// The store holds version 1 of two packages, and version 2 has a patch for each. The kernels'
/// comes out as the publisher's blob, and the library's as a copy.
fn patchable() -> World {
    let world = World::in_memory();
    let registry = world.path(World::REGISTRY);
    world.author.cuda_library("sdk/lib/libsdk.so", &["sm_80 sm_90"]);
    for version in ["1.0.0", "2.0.0"] {
        let gemm = world.package("acme/gemm", version).cubin("sm_90");
        let gemm = gemm.data("table.txt", &table("gemm", version)).folder();
        world.author.write("sdk/table.txt", table("sdk", version));
        let sdk = format!("publish sdk --name acme/sdk --version {version} --level 3 --registry");
        let runs = [
            gemm.kpm_with("publish --level 3 --registry", &[&registry]),
            world.author.kpm_with(&sdk, &[&registry]),
        ];
        let runs = runs.map(Run::succeeds);
        if version == "1.0.0" {
            world.kpm(&format!("install acme/gemm@1 acme/sdk@1 -p {PROFILE}")).succeeds();
        } else {
            runs.into_iter().for_each(|run| drop(run.says("Patched")));
        }
    }
    world
}

/// What an application gets of each package.
fn installed(world: &World) -> View {
    let files = |package: &str| {
        let run = world.kpm(&format!("path acme/{package}"));
        match run.code {
            Some(0) => format!("{:?}", contents_under(run.stdout.trim().as_ref())),
            _ => run.stderr,
        }
    };
    vec![files("gemm"), files("sdk"), contents(world, "kpm.lock")]
}

#[test]
fn on_a_failing_disk() {
    let world = patchable();
    // `consuming` sweeps the rest of an install.
    let only = |kind, call: &Call| {
        let is_in = |folder: &str| call.path.starts_with(format!("{STORE}/v1/{folder}"));
        let reads_a_base = is_in("blobs") && kind == Kind::Once && !call.changes_the_disk();
        is_in("patched") || (is_in("builds") && sparingly(kind, call)) || reads_a_base
    };
    let patched = format!("{STORE}/v1/patched");
    Job {
        world: &world,
        run: &|disk| disk.kpm(&world, UPGRADE).into(),
        view: &|| installed(&world),
        results: &[],
        promise: &under(&[&patched]),
        agree_after: &[Kind::Once, Kind::Full, Kind::Interrupt],
        only: &only,
    }
    .under_every_fault();
}

#[test]
fn over_a_failing_network() {
    let world = patchable();
    let server = Http::folder(world.path(World::REGISTRY));
    let manifest = world.read("kpm.toml");
    let url = manifest.split("url = \"").nth(1).unwrap().split('"').next().unwrap();
    let start = |host: &str| {
        world.write("kpm.toml", manifest.replace(url, &format!("http://{host}")));
        world.start(UPGRADE)
    };
    Exchange {
        world: &world,
        server: server.url().replace("http://", ""),
        start: &start,
        view: &|| installed(&world),
        results: &["user/project/kpm.lock"],
    }
    .under_every_fault();
    assert_eq!(files_under(&world.store().join("v1/patched")).len(), 1);
}
