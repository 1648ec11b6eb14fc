//! One changed byte, in any file of an archive, a registry or a store, never reaches the caller.

use std::ops::Range;
use std::path::Path;

use kpm_runtime::ErrorKind;

use crate::support::{
    Kpkg, Run, Terminal, World, cubin, digest, files_under, fixture_digest, with_changed_byte,
};

const PROFILE: &str = "sm_90@12.4";
const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

fn publish(world: &World) -> Kpkg {
    let package = world.package("acme/gemm", "1.0.0").data("tuning.json", "{}");
    package.cubin("sm_80").cubin("sm_90").ptx("compute_75").publish()
}

fn start_middle_end(range: Range<usize>) -> [usize; 3] {
    [range.start, range.start.midpoint(range.end), range.end - 1]
}

fn whole(file: &Path) -> Range<usize> {
    0..file.metadata().unwrap().len() as usize
}

#[track_caller]
fn assert_intact(user: &Terminal) {
    assert_eq!(user.exported(PROFILE), [fixture_digest(&cubin("sm_90")), digest(b"{}")].into());
}

/// An install may succeed, since it reads only part of a package. Returns whether it was refused.
#[track_caller]
fn refused_or_intact(user: &Terminal, install: impl FnOnce() -> Run) -> bool {
    let manifest = user.has("kpm.toml").then(|| user.read("kpm.toml"));
    let run = install();
    if run.code == Some(0) {
        assert_intact(user);
        return false;
    }
    run.fails();
    assert_eq!(user.has("kpm.toml").then(|| user.read("kpm.toml")), manifest);
    assert!(!user.has("kpm.lock"));
    true
}

#[test]
fn in_any_member_of_an_archive() {
    let world = World::unconnected();
    let archive = publish(&world);
    let needed = archive.frame_of("sm_90");
    let publish = format!("publish --registry {}", World::REGISTRY);

    for (name, range) in &archive.members {
        for offset in start_middle_end(range.clone()) {
            with_changed_byte(&archive.path, offset, || {
                world.kpm_with("verify", &[&archive.path]).exits(4);
                world.author.kpm_with(&publish, &[&archive.path]).exits(4);
                let user = world.other_machine(&format!("user-{offset}"));
                let install = || user.kpm_with("install", &[&archive.path, &"--profile", &PROFILE]);
                let is_needed = name.ends_with(&needed) || name.ends_with(".json");
                assert!(refused_or_intact(&user, install) || !is_needed);
            });
        }
    }
}

#[test]
fn in_any_header_of_an_archive() {
    let world = World::unconnected();
    let archive = publish(&world);
    for (_, contents) in &archive.members {
        // The name, the size and the checksum.
        for offset in [3, 134, 150].map(|field| contents.start - 512 + field) {
            with_changed_byte(&archive.path, offset, || {
                world.kpm_with("verify", &[&archive.path]).fails();
            });
        }
    }
}

#[test]
fn in_any_file_of_a_registry() {
    let (world, http) = World::over_http();
    publish(&world);
    http.take_requests();
    world.checkout("undamaged").kpm(INSTALL).succeeds();
    let needed = http.take_requests();
    assert!(needed.len() > 5, "{needed:?}");

    let files = files_under(&world.path(World::REGISTRY));
    for (index, file) in files.iter().filter(|it| !it.ends_with(".nojekyll")).enumerate() {
        let is_needed = needed.iter().any(|path| file.ends_with(path.trim_start_matches('/')));
        for offset in start_middle_end(whole(file)) {
            with_changed_byte(file, offset, || {
                let user = world.checkout(&format!("user-{index}-{offset}"));
                let refused = refused_or_intact(&user, || {
                    let run = user.kpm(INSTALL);
                    if run.code == Some(0) { run } else { run.exits(4) }
                });
                assert_eq!(refused, is_needed);
            });
        }
    }
}

#[test]
fn in_any_file_of_a_store() {
    let world = World::new();
    let archive = publish(&world);
    world.kpm(INSTALL).succeeds();
    let load = || world.load("acme/gemm", "kernels", Some(PROFILE));

    let files = files_under(&world.store());
    let frame = archive.frame_of("sm_90");
    assert!(files.iter().any(|file| file.ends_with(&frame)));
    for file in files {
        for offset in start_middle_end(whole(&file)) {
            with_changed_byte(&file, offset, || {
                match load() {
                    Ok(module) => {
                        assert_eq!(module.digest, fixture_digest(&cubin("sm_90")));
                        assert!(!file.ends_with(&frame));
                    }
                    Err(refusal) => drop(refusal.is(ErrorKind::Integrity).says("kpm store verify")),
                }
                match world.try_export(PROFILE) {
                    Ok(_) => assert_intact(&world),
                    Err(run) => drop(run.exits(4)),
                }
            });
        }
    }
}

#[test]
fn store_verify_and_an_install_mend_any_file() {
    let world = World::new();
    publish(&world);
    world.kpm(INSTALL).succeeds();

    for file in files_under(&world.store()) {
        let original = world.bytes(&file);
        with_changed_byte(&file, original.len() / 2, || {
            let verify = world.kpm("store verify");
            assert!(!file.exists() || world.bytes(&file) == original, "{verify}");
            world.kpm("install --locked").succeeds();
            assert_intact(&world);
        });
    }
}

#[test]
fn an_install_fetches_again_what_was_edited_or_cut_short() {
    let world = World::new();
    let frame = publish(&world).frame_of("sm_90");
    world.kpm(INSTALL).succeeds();
    let file = files_under(&world.store()).into_iter().find(|file| file.ends_with(&frame)).unwrap();

    let size = whole(&file).end;
    for damaged in [vec![0; size], world.bytes(&file)[..size / 2].to_vec()] {
        fs_err::remove_file(&file).unwrap();
        world.write(&file, damaged);
        world.kpm("install --locked").succeeds();
        assert_intact(&world);
    }
}

#[test]
fn in_any_digest_of_a_lockfile() {
    let world = World::new();
    publish(&world);
    world.kpm(INSTALL).succeeds();
    let lock = world.read("kpm.lock");

    for (start, label) in lock.match_indices("sha256:") {
        let digit = start + label.len();
        let other = if lock[digit..].starts_with('0') { "1" } else { "0" };
        world.write("kpm.lock", [&lock[..digit], other, &lock[digit + 1..]].concat());
        println!("{}", world.read("kpm.lock"));
        world.changing_nothing(|| world.kpm("install --locked").fails());
        world.load("acme/gemm", "kernels", Some(PROFILE)).unwrap_err();
    }
}
