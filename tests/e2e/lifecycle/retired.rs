//! A retired key and a former grantee can still sign. Only what the registry lists is accepted.

use super::{gemm, govern, publish};
use crate::support::{Kpkg, Terminal, World};

const PROFILE: &str = "sm_90@12.4";
const UNLISTED: &str = "does not list";

/// Each ends the right of the author's default key, and leaves the key `second` able to publish.
const ENDINGS: [fn(&World); 2] = [
    |world| {
        world.author.kpm("key new second").succeeds();
        govern(world, "key add second").succeeds();
        govern(world, "key retire default --key second").succeeds();
    },
    |world| {
        let heir = world.author.kpm("key new second").succeeds().id();
        govern(world, &format!("registry grant acme {heir}")).succeeds();
        govern(world, &format!("registry grant acme {} --undo", world.publisher_id)).succeeds();
    },
];

/// 1.0.0 is published. The others, one under the same version, are only signed.
fn archives(world: &World) -> [Kpkg; 3] {
    let listed = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let path = world.author.path("listed.kpkg");
    fs_err::copy(&listed.path, &path).unwrap();
    let other = |version| world.package("acme/gemm", version).cubin("sm_90a").pack();
    [Kpkg::open(path), other("1.0.0"), other("9.0.0")]
}

fn install(archive: &Kpkg) -> String {
    format!("install {} --profile {PROFILE}", archive.path.display())
}

/// Another project on the user's machine sees a newer head, and none of the indexes of `acme/gemm`.
fn advance_head(world: &World, user: &Terminal) {
    let later = world.package("acme/later", "1.0.0").data("later.txt", "").folder();
    publish(world, &later, "--key second").succeeds();
    let other = user.cd("../other");
    other.kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();
    other.kpm("install acme/none").fails();
    for index in crate::support::files_under(&world.path(World::REGISTRY)) {
        if index.to_string_lossy().contains("_index") {
            let _ =
                fs_err::remove_file(user.store().join("v1/blobs").join(index.file_name().unwrap()));
        }
    }
}

#[test]
fn an_archive_is_accepted_only_if_it_is_listed() {
    for end in ENDINGS {
        let world = World::new();
        let [listed, twin, newer] = archives(&world);
        end(&world);
        for archive in [&twin, &newer] {
            for flags in ["", "--offline"] {
                let line = format!("{} {flags}", install(archive));
                world.changing_nothing(|| world.kpm(&line).exits(4).says(UNLISTED));
            }
        }
        world.kpm(&install(&listed)).succeeds();

        advance_head(&world, &world);
        world.kpm("install --locked --offline").succeeds();
        world.kpm("bundle out --offline").succeeds();
        for place in [&*world, &world.cd("out")] {
            place.load("acme/gemm", "kernels", Some(PROFILE)).unwrap();
        }
        world.kpm(&format!("{} --offline", install(&newer))).exits(1).says("must list it");
    }
}

#[test]
fn what_was_installed_and_never_listed_stops_installing_and_loading() {
    for end in ENDINGS {
        let world = World::new();
        let [.., unlisted] = archives(&world);
        world.kpm(&install(&unlisted)).succeeds();
        end(&world);
        let assert_refused = |flags: &str| {
            for line in ["install --locked", "bundle out", "inspect acme/gemm"] {
                world.kpm(&format!("{line} {flags}")).exits(4).says(UNLISTED);
            }
            world.load("acme/gemm", "kernels", Some(PROFILE)).unwrap_err().says(UNLISTED);
        };
        assert_refused("");
        advance_head(&world, &world);
        assert_refused("--offline");
    }
}

#[test]
fn a_lockfile_cannot_name_a_release_that_is_served_and_not_listed() {
    for end in ENDINGS {
        let world = World::new();
        publish(&world, &gemm(&world, "1.0.0"), "").succeeds();
        // A fork of the registry gives the lockfile, and its files are slipped into the real one.
        world.kpm(&format!("mirror {} ../../fork", World::REGISTRY)).succeeds();
        gemm(&world, "1.1.0").kpm("publish --registry ../../../fork").succeeds();
        let thief = world.other_machine("thief");
        thief.kpm("registry add main ../../fork").succeeds();
        thief.kpm(&format!("install acme/gemm@1 --profile {PROFILE}")).succeeds();
        for file in crate::support::contents_under(&world.path("../../fork/packages")).keys() {
            let bytes = world.bytes(format!("../../fork/packages/{file}"));
            world.write(format!("{}/packages/{file}", World::REGISTRY), bytes);
        }
        end(&world);

        let user = thief.checkout("victim");
        user.edit("kpm.toml", "../../fork", World::REGISTRY);
        user.kpm("install --locked").exits(4).says(UNLISTED);
        super::assert_updates_to(&user, "1.0.0");
        user.kpm("install --locked").succeeds();
    }
}
