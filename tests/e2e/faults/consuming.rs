//! Installing, bundling, exporting and collecting, under every fault.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::disk::{Call, Kind};
use super::sweep::{EVERY_KIND, Job, all, under};
use super::{PROFILE, contents, gemm, installed, loaded};
use crate::support::{Kpkg, World, contents_under, files_under};

const STORE: &str = "user/kpm-home/store";

/// For a command whose reading another test fails.
fn changes(_: Kind, call: &Call) -> bool {
    call.changes_the_disk()
}

fn install(world: &World, archive: &Kpkg, line: &str, only: &dyn Fn(Kind, &Call) -> bool) {
    let hexes: Vec<_> = archive.release.blobs.iter().map(|blob| blob.digest.hex()).collect();
    let is_cache = |path: &Path| {
        let is_blob = path.parent().is_some_and(|folder| folder.ends_with("blobs"));
        path.iter().any(|part| part == "compiled" || part == "claims")
            || (is_blob && !hexes.iter().any(|hex| path.ends_with(hex)))
    };
    Job {
        world,
        run: &|disk| disk.kpm(world, line).into(),
        view: &|| {
            // What is missing differs from one moment to the next, and the remedy does not.
            let loads = world.try_export(PROFILE).map_err(|run| drop(run.says("kpm install")));
            vec![format!("{loads:?}"), contents(world, "kpm.toml"), contents(world, "kpm.lock")]
        },
        results: &[],
        promise: &|path| under(&[STORE, "user/project"])(path) && !is_cache(path),
        // Two files cannot be replaced in one step. The manifest goes first, as if by hand.
        agree_after: &[Kind::Once, Kind::Full, Kind::Interrupt],
        only,
    }
    .under_every_fault();
}

#[test]
fn a_first_install() {
    let world = World::in_memory();
    let archive = gemm(&world, "1.0.0").publish();
    install(&world, &archive, &format!("install acme/gemm --profile {PROFILE}"), &all);
}

#[test]
fn an_upgrade() {
    let (world, _) = installed();
    let archive = gemm(&world, "2.0.0").publish();
    install(&world, &archive, "install acme/gemm@2", &all);
}

#[test]
fn a_locked_install_into_an_empty_store() {
    let (world, archive) = installed();
    fs_err::remove_dir_all(world.store()).unwrap();
    let kills = |kind, call: &Call| kind == Kind::Kill && call.name() == "sync";
    install(&world, &archive, "install --locked", &kills);
}

#[test]
fn compiling_into_the_cache() {
    let world = World::in_memory();
    world.package("acme/gemm", "1.0.0").ptx("compute_75").publish();
    let user = world.with_nvidia("sm_90", "12.9", "575.57.08");
    user.kpm("install acme/gemm").succeeds();
    let cache = world.store().join("v1/compiled");
    fs_err::remove_dir_all(&cache).unwrap();
    Job {
        world: &world,
        run: &|disk| disk.kpm(&user, "install").into(),
        view: &|| {
            let is_cached = |name: &String| !name.contains(".kpm-tmp-");
            vec![format!("{:?}", contents_under(&cache).into_iter().find(|it| is_cached(&it.0)))]
        },
        results: &[],
        promise: &|_| false,
        agree_after: EVERY_KIND,
        only: &|_, call| call.step.contains("compiled") && call.changes_the_disk(),
    }
    .under_every_fault();
}

/// Runs `line`, which writes `out`, for 2.0.0. With `over`, it has been run for 1.0.0 before.
fn write_out(line: &str, out: &str, over: bool, only: &dyn Fn(Kind, &Call) -> bool) {
    let (world, _) = installed();
    if over {
        world.kpm(line).succeeds();
    }
    gemm(&world, "2.0.0").publish();
    world.kpm("install acme/gemm@2").succeeds();
    let (path, results) = (world.path(out), format!("user/project/{out}"));
    let results = [results.as_str()];
    Job {
        world: &world,
        run: &|disk| disk.kpm(&world, line).into(),
        view: &|| {
            let mut files = if path.is_dir() { contents_under(&path) } else { [].into() };
            files.retain(|name, _| !name.contains(".kpm-tmp-"));
            vec![format!("{files:?} {}", contents(&world, out))]
        },
        results: &results,
        promise: &under(&results),
        agree_after: EVERY_KIND,
        only,
    }
    .under_every_fault();
}

#[test]
fn a_bundle_folder_over_an_earlier_one() {
    write_out("bundle out", "out", true, &|_, call| !call.path.starts_with("registry"));
}

#[test]
fn a_bundle_file_over_an_earlier_one() {
    let writing = |_, call: &Call| call.path.starts_with("user/project");
    write_out("bundle out.kbundle", "out.kbundle", true, &writing);
}

#[test]
fn an_export() {
    write_out(&format!("export out --profile {PROFILE}"), "out", false, &all);
}

#[test]
fn an_export_over_an_earlier_one() {
    write_out(&format!("export out --profile {PROFILE}"), "out", true, &changes);
}

#[test]
fn a_collection() {
    let (world, _) = installed();
    gemm(&world, "2.0.0").publish();
    world.kpm("install acme/gemm@2").succeeds();
    let store = world.cd(world.store().join("v1"));
    let (unused, fresh) = (format!("compiled/{0}/{0}", "a".repeat(64)), "blobs/.kpm-tmp-fresh");
    let stale = ["blobs/.kpm-tmp-stale".into(), format!("claims/{}", "b".repeat(64))];
    for file in stale.iter().map(String::as_str).chain([fresh, &unused]) {
        store.write(file, "[]");
    }
    for file in &stale {
        let last_week = SystemTime::now() - Duration::from_hours(7 * 24);
        std::fs::File::open(store.path(file)).unwrap().set_modified(last_week).unwrap();
    }
    // A collection that was killed had set all the releases aside.
    fs_err::create_dir_all(store.path("trash/killed")).unwrap();
    fs_err::rename(store.path("releases"), store.path("trash/killed/releases")).unwrap();
    Job {
        world: &world,
        run: &|disk| disk.kpm(&world, "store gc").into(),
        view: &|| vec![loaded(&world), store.has(fresh).to_string()],
        results: &[STORE],
        promise: &|_| false,
        agree_after: EVERY_KIND,
        only: &all,
    }
    .under_every_fault();

    world.kpm("store gc").succeeds();
    assert!(loaded(&world).starts_with("Ok"));
    assert!(store.has(fresh) && !store.has(unused) && !stale.iter().any(|file| store.has(file)));
    assert_eq!(files_under(&store.path("releases")).len(), 1);
    assert_eq!(files_under(&store.path("trash")), [] as [&Path; 0]);
}
