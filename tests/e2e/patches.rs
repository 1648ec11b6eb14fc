//! Upgrades that fetch a patch, and all that must stay right around them.

use kpm_format::Digest;
use kpm_format::blob::{Blob, Class};

use crate::support::{Terminal, World, files_under, with_changed_byte};

const SECRET: &str = "a line that only the first version has";
const INSTALL: &str = "install acme/gemm@1.0.0 --profile sm_90@12.4";

/// 256 kB that compress to half, after a line that moves them.
fn table(first_line: &str) -> String {
    let noise = (0..4000_u32).map(|n| Digest::of(&n.to_le_bytes()).hex());
    format!("{first_line}\n{}", noise.collect::<String>())
}

fn publish(world: &World, version: &str, first_line: &str) -> Terminal {
    let package = world.package("acme/gemm", version).cubin("sm_90");
    let folder = package.data("table.txt", &table(first_line)).folder();
    folder.kpm_with("publish --registry", &[&world.path(World::REGISTRY)]).succeeds();
    folder
}

fn upgrade(user: &Terminal, arguments: &str) -> u64 {
    user.kpm(&format!("install {arguments} --json")).succeeds().json()["fetched_bytes"]
        .as_u64()
        .unwrap()
}

fn first_line(user: &Terminal) -> String {
    let path = user.kpm("path acme/gemm table.txt").succeeds().stdout;
    user.read(path.trim()).lines().next().unwrap().into()
}

fn plain(stored: &[u8]) -> Option<Vec<u8>> {
    Blob::of_stored(Class::File, Digest::of(stored), stored).open(stored).ok()
}

/// A blob whose plain bytes are a zstd frame.
fn patch_in(world: &World) -> std::path::PathBuf {
    let is_patch = |path: &std::path::PathBuf| {
        plain(&world.bytes(path)).is_some_and(|it| it.starts_with(&[0x28, 0xb5]))
    };
    files_under(&world.path(World::REGISTRY)).into_iter().find(is_patch).unwrap()
}

#[test]
fn an_upgrade_costs_what_changed_and_shows_nothing_of_the_old_release() {
    let world = World::new();
    publish(&world, "1.0.0", SECRET);
    world.kpm(INSTALL).succeeds();
    let folder = publish(&world, "1.1.0", "new");
    folder
        .kpm_with("publish --registry", &[&world.path(World::REGISTRY)])
        .succeeds()
        .says("already");
    let patch = plain(&world.bytes(patch_in(&world))).unwrap();
    assert!(patch.len() < 200 && !String::from_utf8_lossy(&patch).contains("first version"));

    // The patch needs nothing of the old release but what the store has.
    world.author.kpm(&format!("purge acme/gemm@1.0.0 --registry {}", World::REGISTRY)).succeeds();
    world.kpm(&format!("mirror {} copy -p sm_90", World::REGISTRY)).succeeds();
    world.kpm("registry add main copy").succeeds();
    assert!(upgrade(&world, "acme/gemm@1.1.0") < 1000);
    assert_eq!(first_line(&world), "new");
    // It came out as the publisher's own bytes, which older loaders read too.
    assert!(!world.store().join("v1/patched").exists());

    let newcomer = world.other_machine("newcomer");
    newcomer.kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();
    assert!(upgrade(&newcomer, "acme/gemm --profile sm_90@12.4") > 100_000);
    assert_eq!(first_line(&newcomer), "new");
}

#[test]
fn a_bad_patch_or_a_bad_base_costs_only_the_whole_blob() {
    for is_base_damaged in [true, false] {
        let world = World::new();
        publish(&world, "1.0.0", "old");
        world.kpm(INSTALL).succeeds();
        publish(&world, "1.1.0", "new");
        let largest =
            files_under(&world.store()).into_iter().max_by_key(|it| it.metadata().unwrap().len());
        let damaged = if is_base_damaged { largest.unwrap() } else { patch_in(&world) };
        with_changed_byte(&damaged, 20, || assert!(upgrade(&world, "acme/gemm@1.1.0") > 100_000));
        assert_eq!(first_line(&world), "new");
    }
}

#[test]
fn a_patched_wheel_is_kept_verified_bundled_and_patched_again() {
    let world = World::new();
    let Some(_) = world.venv(".venv") else { return };
    let release = |version: &str, line: &str| {
        world.author.cuda_library("tree/ops/lib.so", &["sm_80 sm_90 compute_75"]);
        world.author.write("tree/ops/table.txt", table(line));
        let name = format!("acme_ops-{version}-py3-none-any");
        let wheel = world.author.wheel(&name, "", &["ops/lib.so", "ops/table.txt"]);
        world.author.kpm(&format!("publish {wheel} --registry {}", World::REGISTRY)).succeeds()
    };
    let installed = |user: &Terminal| user.read(format!("{}/ops/table.txt", user.site(".venv")));
    let copies = || files_under(&world.store().join("v1/patched"));
    release("1.0", "first");
    assert!(upgrade(&world, "acme/ops -p h100@12.4") > 100_000);
    for version in ["1.1", "1.2"] {
        release(version, version).says("Patched");
        assert!(upgrade(&world, &format!("acme/ops@{version}")) < 3000);
        assert_eq!(installed(&world), table(version));
        world.kpm("store gc").succeeds();
        assert_eq!(copies().len(), 1);
    }
    world.kpm("store verify").succeeds();
    assert_eq!(upgrade(&world, "--offline"), 0);

    world.write(&copies()[0], &world.bytes(&copies()[0])[..1000]);
    assert_eq!(world.kpm("store verify --json").json()["damaged"].as_array().unwrap().len(), 1);
    world.kpm("bundle ../../ops.kbundle").succeeds();
    let node = world.other_machine("node");
    node.venv(".venv");
    node.kpm("install ../../ops.kbundle").succeeds();
    assert_eq!(installed(&node), table("1.2"));
}

#[test]
fn a_patch_of_ir_or_of_another_gpus_code_stays_out_of_a_partial_mirror() {
    let world = World::new();
    let added = |version, first: &str| {
        let entry = |name: String| format!(".entry k{}() {{ ret; }}\n", &name[..32]);
        let entries =
            (0..500_u32).map(|n| entry(Digest::of(&n.to_le_bytes()).hex())).collect::<String>();
        let ptx = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.entry {first}() {{ ret; }}\n{entries}"
        );
        let folder = world.package("acme/gemm", version).made("many.ptx", ptx).folder();
        folder.kpm_with("publish --registry", &[&world.path(World::REGISTRY)]).succeeds();
    };
    added("1.0.0", "a");
    added("1.1.0", "b");
    let ir =
        |registry: &str| files_under(&world.path(registry).join("packages/acme/gemm/ir")).len();
    assert_eq!(ir(World::REGISTRY), 3);
    for (copy, flags, count) in [("all", "", 3), ("binaries", "--no-ir", 0), ("old", "-p sm_80", 0)]
    {
        world.kpm(&format!("mirror {} {copy} {flags}", World::REGISTRY)).succeeds();
        assert_eq!(ir(copy), count, "{flags}");
    }
}
