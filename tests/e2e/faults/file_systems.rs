//! File systems that lack something, and many processes on one store.

use super::disk::{Disk, Fault, Kind};
use super::scene::{Scene, world_folder};
use super::{PROFILE, gemm, installed, loaded};
use crate::locking::concurrency::Gate;
use crate::support::{Terminal, World, contents_under, cubin, files_under, fixture_digest};

const REGISTRY: &str = World::REGISTRY;

fn disk(world: &Terminal, quirks: &str) -> Disk {
    Disk::new(&world_folder(world), quirks, None)
}

/// From a new key to a collection, with everything that writes on the way.
fn whole_life(world: &World, user: &Terminal, disk: &Disk) {
    let (author, registry) = (world.other_machine("another"), "../../second");
    disk.kpm(&author, "key new").succeeds();
    disk.kpm(&author, &format!("registry init {registry} --namespace acme")).succeeds();
    disk.kpm(&author, &format!("token create ci --registry {registry}")).succeeds();
    for (version, target) in [("1.0.0", "sm_90"), ("2.0.0", "sm_90a")] {
        let package = crate::support::Package::new(&author, "acme/gemm", version).cubin(target);
        disk.kpm(&package.folder(), &format!("publish --registry ../{registry}")).succeeds();
        disk.kpm(user, &format!("mirror {registry} ../../copy")).succeeds();
        for line in [
            "registry add main ../../copy".into(),
            format!("install acme/gemm@{version} --profile {PROFILE}"),
            "bundle out".into(),
            "bundle out.kbundle".into(),
            format!("export files --profile {PROFILE}"),
            "store gc".into(),
        ] {
            disk.kpm(user, &line).succeeds();
        }
        let code = fixture_digest(&cubin(target));
        for place in [user.clone(), user.cd("out")] {
            assert_eq!(place.exported(PROFILE), [code.clone()].into());
        }
        assert!(contents_under(&user.path("files")).into_values().eq([code]));
    }
}

#[test]
fn any_one_missing_feature_stops_nothing() {
    for quirks in ["no-links,no-locks", "plain-renames", "busy"] {
        let world = World::in_memory();
        let disk = disk(&world, quirks);
        whole_life(&world, &world.other_machine("consumer"), &disk);
        assert!(disk.quirks_met() > 0, "{quirks}");
    }
}

#[test]
fn the_store_and_temporary_files_may_be_on_another_file_system() {
    use std::os::unix::fs::MetadataExt;
    let world = World::in_memory();
    let elsewhere = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let device = |path: &std::path::Path| path.metadata().unwrap().dev();
    assert_ne!(device(elsewhere.path()), device(&world.path("")));
    let user = world.other_machine("consumer").env("TMPDIR", elsewhere.path());
    let user = user.env("KPM_STORE", elsewhere.path().join("store"));
    whole_life(&world, &user, &disk(&world, ""));
    drop(elsewhere);
    assert!(loaded(&user.cd("out")).starts_with("Ok"));
}

#[test]
fn with_no_way_to_create_a_file_only_if_absent_only_a_registry_is_refused() {
    let (world, _) = installed();
    let (disk, archive) = (disk(&world, "no-links,plain-renames"), gemm(&world, "2.0.0").pack());
    disk.kpm(&world, "key new").succeeds();
    world.kpm("key show").succeeds();
    disk.kpm(&world, "bundle out").succeeds();
    let publish = format!("publish {} --registry {REGISTRY}", archive.path.display());
    disk.kpm(&world.author, &publish).exits(1).says("hard links");
    world.author.kpm(&publish).succeeds().says("Published");
    disk.kpm(&world, "install acme/gemm@2").succeeds();
}

#[test]
fn a_bundle_that_can_neither_be_swapped_nor_put_back_is_kept() {
    let (world, _) = installed();
    world.kpm("bundle out").succeeds();
    let earlier = contents_under(&world.path("out"));
    let fault = Fault { kind: Kind::Onwards, step: "rename user/project/out".into(), nth: 1 };
    let disk = Disk::new(&world_folder(&world), "plain-renames", Some(fault));
    let said = disk.kpm(&world, "bundle out").exits(1).says("the earlier folder is now").stderr;
    assert_eq!(contents_under(said.rsplit('`').nth(1).unwrap().as_ref()), earlier);
}

#[test]
fn a_build_needs_no_file_locks() {
    let world = World::in_memory();
    let source = "void saxpy(int n, float *y) { while (n--) y[n] *= 2; }";
    let manifest = format!(
        "[package]\nname = 'acme/c'\nversion = '1.0.0'\n\
         [modules.saxpy]\nsource = 'saxpy.c'\ntargets = ['{}']\n",
        std::env::consts::ARCH.replace('_', "-")
    );
    for quirk in ["no-locks", "no-flock"] {
        let (author, disk) = (world.author.cd(quirk), disk(&world, quirk));
        author.write("saxpy.c", source);
        author.write("kpm.toml", &manifest);
        disk.kpm(&author, "build").succeeds();
        assert!(disk.quirks_met() > 0);
    }
}

#[test]
fn two_installs_in_one_project_need_no_file_locks() {
    let world = World::in_memory();
    let gate = Gate::before_acme_slow(&world);
    let disk = disk(&world, "no-locks");
    let mut slow = disk.start(&world, "install acme/slow");
    gate.wait_for(&mut slow);
    disk.kpm(&world, "install acme/fast").succeeds();
    gate.open();
    slow.wait().succeeds().says("starting again");
    assert_eq!(world.locked(), ["acme/fast 1.0.0", "acme/slow 1.0.0"]);
}

#[test]
fn a_collection_frees_a_disk_that_has_no_room_for_a_folder() {
    let (world, _) = installed();
    gemm(&world, "2.0.0").publish();
    world.kpm("install acme/gemm@2").succeeds();
    let step = "mkdir user/kpm-home/store/v1/trash".into();
    let full = Disk::new(&world_folder(&world), "", Some(Fault { kind: Kind::Full, step, nth: 1 }));
    full.kpm(&world, "store gc").succeeds().never_mentions("removed 0 files");
    assert!(full.calls().iter().any(|call| call.outcome == "fault"));
    world.kpm("store gc --dry-run").succeeds().prints("would remove 0 files");
    assert!(loaded(&world).starts_with("Ok"));
}

#[test]
fn the_loser_of_a_race_waits_until_it_sees_the_winners_file() {
    let (world, _) = installed();
    let archive = gemm(&world, "2.0.0").pack();
    // Another machine has committed the next entry, and has not copied it to `head` yet.
    let head = world.bytes(format!("{REGISTRY}/head"));
    gemm(&world, "1.1.0").publish();
    world.write(format!("{REGISTRY}/head"), head);
    let stale = disk(&world, "stale=registry/log/3");
    let publish = format!("publish {} --registry {REGISTRY}", archive.path.display());
    stale.kpm(&world.author, &publish).succeeds();
    let lost = stale.calls().iter().filter(|call| call.step == "futile registry/log/3").count();
    assert_eq!((lost, world.has(format!("{REGISTRY}/log/4"))), (1, true));

    let package = gemm(&world, "3.0.0").folder();
    package.kpm("install --profile sm_90@12.4").succeeds();
    let stale = disk(&world, "stale=author/kpm-home/draft-key");
    stale.kpm(&package, "install").succeeds();
    assert!(stale.quirks_met() > 1);
}

#[test]
fn thirty_two_installs_race_collections_on_one_store() {
    let (world, _) = installed();
    let versions = ["1.0.0", "2.0.0"];
    gemm(&world, versions[1]).publish();
    let disk = disk(&world, "no-locks,no-links,plain-renames");
    let users: Vec<_> = (0..32)
        .map(|number| world.checkout(&format!("rank{number}")).env("KPM_STORE", world.store()))
        .collect();
    // All that the store holds is now unused, and half of the installs are about to want it.
    world.kpm("remove acme/gemm").succeeds();
    let start = |(number, user): (usize, &Terminal)| match number % 4 {
        0 => disk.start(user, "install --locked"),
        _ => disk.start(user, &format!("install acme/gemm@={}", versions[number % 2])),
    };
    let mut collections = 0;
    std::thread::scope(|scope| {
        let installs = scope.spawn(|| {
            let running: Vec<_> = users.iter().enumerate().map(start).collect();
            running.into_iter().for_each(|install| drop(install.wait().succeeds()));
        });
        while !installs.is_finished() {
            let pair = [(); 2].map(|()| disk.start(&world, "store gc"));
            pair.into_iter().for_each(|gc| drop(gc.wait().succeeds()));
            collections += 2;
        }
    });
    world.kpm("store gc").succeeds();
    for (number, user) in users.iter().enumerate() {
        let code = fixture_digest(&cubin(["sm_90", "sm_90a"][number % 2]));
        assert_eq!(user.exported(PROFILE), [code].into(), "after {collections} collections");
    }
    world.kpm("store verify").succeeds().prints("all are intact");
    assert_eq!(files_under(&world.store().join("v1/trash")).len(), 0);
    assert_eq!(Scene::of(&world.store()).temporary_files(), [].into());
}
