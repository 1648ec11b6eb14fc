//! Packing on a base: what an upgrade costs, and that no old byte ships again.

use std::collections::BTreeSet;

use base64::Engine;
use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::release::{Release, TableRef};
use kpm_format::table::Table;

use crate::serving::{holding, token};
use crate::support::{
    Http, Kpkg, Package, Run, Terminal, World, cubin, digest, fixture, repository,
    with_changed_byte,
};

const PUBLISH: &str = "publish --json --registry ../../../registry";
const NAMES: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
const ABSENT: &str = "";

/// PTX whose comment is `mark`, padded so that all are of one size.
fn code(mark: &str) -> String {
    format!(".version 7.0\n.target sm_75\n.visible .entry k() {{ ret; }}\n// {mark:<200}\n")
}

/// Ten modules in one frame. Module `a` is marked `old-a`, unless `marks` says otherwise.
fn library(world: &World, version: &str, marks: &[(&str, &str)]) -> Terminal {
    let mut package = world.package("acme/k", version);
    for name in NAMES {
        let mark = marks.iter().find(|(module, _)| *module == name).map(|(_, mark)| *mark);
        if mark != Some(ABSENT) {
            let code = code(mark.unwrap_or(&format!("old-{name}")));
            package = package.module(name).made(&format!("{name}.ptx"), code);
        }
    }
    package.folder()
}

/// Adds a module with a target, and so a frame, of its own.
fn with_wide(folder: Terminal, mark: &str) -> Terminal {
    folder.write("wide.ptx", code(mark).replace("sm_75", "sm_80"));
    folder.append("kpm.toml", "[modules.wide]\nfiles = [\"wide.ptx\"]\n");
    folder
}

fn try_pack(folder: &Terminal, base: &Kpkg) -> Run {
    folder.kpm_with("pack -o next.kpkg --base", &[&base.path])
}

fn pack_on(folder: &Terminal, base: &Kpkg) -> Kpkg {
    try_pack(folder, base).succeeds();
    folder.kpm("verify next.kpkg").succeeds();
    Kpkg::open(folder.path("next.kpkg"))
}

fn pack(folder: &Terminal) -> Kpkg {
    folder.kpm("pack -o first.kpkg").succeeds();
    Kpkg::open(folder.path("first.kpkg"))
}

fn frames(release: &Release) -> Vec<&Blob> {
    release.blobs.iter().filter(|blob| blob.class != Class::Meta).collect()
}

/// Everything in its frames, used or not.
fn shipped(archive: &Kpkg) -> String {
    let file = fs_err::read(&archive.path).unwrap();
    text_of(&archive.release, |blob| {
        let mut members = archive.members.iter();
        let (_, range) = members.find(|(name, _)| name.ends_with(&blob.digest.hex())).unwrap();
        file[range.clone()].to_vec()
    })
}

fn text_of(release: &Release, stored: impl Fn(&Blob) -> Vec<u8>) -> String {
    let plain = frames(release).into_iter().flat_map(|blob| blob.open(&stored(blob)).unwrap());
    String::from_utf8_lossy(&plain.collect::<Vec<_>>()).into_owned()
}

fn frame_path(blob: &Blob) -> String {
    format!("{}/packages/acme/k/ir/{}", World::REGISTRY, blob.digest.hex())
}

/// The release that a `publish --json` reported, as the registry has it.
fn published(world: &World, run: Run) -> Release {
    let hex = run.succeeds().json()["release"].as_str().unwrap().replace("sha256:", "");
    let envelope = world.bytes(format!("{}/packages/acme/k/releases/{hex}", World::REGISTRY));
    let envelope: serde_json::Value = serde_json::from_slice(&envelope).unwrap();
    let payload =
        base64::engine::general_purpose::STANDARD.decode(envelope["payload"].as_str().unwrap());
    Release::from_json(&payload.unwrap()).unwrap()
}

/// Everything in the frames of the release that this publishes.
fn publish(world: &World, folder: &Terminal, flags: &str) -> String {
    let release = published(world, folder.kpm(&format!("{PUBLISH} {flags}")));
    text_of(&release, |blob| world.bytes(frame_path(blob)))
}

fn yank(world: &World, arguments: &str) {
    world.author.kpm(&format!("yank acme/k@{arguments} --registry {}", World::REGISTRY)).succeeds();
}

#[test]
fn an_upgrade_fetches_only_the_frames_that_changed() {
    let (world, http) = World::over_http();
    let release =
        |version, marks| with_wide(library(&world, version, marks), "steady").kpm(PUBLISH);
    let old = published(&world, release("1.0.0", &[]));
    world.kpm("install acme/k --profile sm_90@12.4").succeeds();
    let new = published(&world, release("1.1.0", &[("c", "new-c")]).says("Reused"));
    assert_eq!(frames(&new)[1], frames(&old)[1]);

    http.take_requests();
    world.kpm("update").succeeds();
    world.kpm("install").succeeds();
    let requests = http.take_requests().join("\n");
    let fetched = new.blobs.iter().filter(|blob| requests.contains(&blob.digest.hex()));
    let table = &new.groups[0].tables[0];
    let expected = [table.table, table.frames[0]].map(|index| &new.blobs[index]);
    assert_eq!(fetched.collect::<Vec<_>>(), expected);
    assert!(world.exported("sm_90@12.4").contains(&digest(code("new-c").as_bytes())));
}

#[test]
fn equal_files_and_base_give_the_same_archive() {
    let world = World::unconnected();
    let first = pack(&library(&world, "1.0.0", &[]));
    let folder = library(&world, "1.1.0", &[("c", "new-c")]);
    let next = pack_on(&folder, &first);
    let bytes = folder.bytes("next.kpkg");
    for base in [&first, &next] {
        try_pack(&folder.env("RAYON_NUM_THREADS", "1"), base).succeeds();
        assert_eq!(folder.bytes("next.kpkg"), bytes);
    }
    let unchanged = pack_on(&library(&world, "1.2.0", &[("c", "new-c")]), &next);
    assert_eq!(unchanged.release.blobs, next.release.blobs);
}

#[test]
fn a_frame_is_kept_as_it_was_compressed_unless_there_is_no_base() {
    let world = World::unconnected();
    let publish = |version, flags| {
        let run = library(&world, version, &[]).kpm(&format!("{PUBLISH} {flags}"));
        frames(&published(&world, run))[0].clone()
    };
    let first = publish("1.0.0", "--level 1");
    assert_eq!(publish("1.1.0", "--level 19"), first);
    assert_ne!(publish("1.2.0", "--level 19 --no-base"), first);
}

#[test]
fn a_changed_or_removed_variant_never_ships_again() {
    let world = World::unconnected();
    let first = pack(&library(&world, "1.0.0", &[]));
    for (version, mark) in [("1.1.0", "new-c"), ("1.2.0", ABSENT)] {
        let text = shipped(&pack_on(&library(&world, version, &[("c", mark)]), &first));
        assert!(text.contains("old-d") && !text.contains("old-c"));
    }
    let folder = library(&world, "1.3.0", &[]);
    folder.write("c.ptx", fs_err::read(fixture(&cubin("sm_90"))).unwrap());
    assert!(!shipped(&pack_on(&folder, &first)).contains("old-c"));
}

#[test]
fn a_changed_data_file_never_ships_again() {
    let world = World::unconnected();
    let package = |version, config| {
        let package = world.package("acme/k", version).data("large.bin", &"weights ".repeat(100));
        package.data("config.json", config).folder()
    };
    let first = pack(&package("1.0.0", "SECRET"));
    assert!(!shipped(&pack_on(&package("1.1.0", "{}"), &first)).contains("SECRET"));
}

#[test]
fn a_table_carries_no_variant_that_went_to_another() {
    let world = World::unconnected();
    let first = pack(&library(&world, "1.0.0", &[]));
    let folder = library(&world, "1.1.0", &[]);
    folder.write("c.80.ptx", code("wider").replace("sm_75", "sm_80"));
    folder.edit("kpm.toml", "\"c.ptx\"", "\"c.ptx\", \"c.80.ptx\"");
    assert_eq!(shipped(&pack_on(&folder, &first)).matches("old-c").count(), 1);
    assert!(!frames(&pack_on(&folder, &first).release).contains(&frames(&first.release)[0]));
}

#[test]
fn the_superseded_bytes_of_an_old_archive_are_neither_passed_on_nor_published() {
    let (world, golden) = (World::unconnected(), repository().join("tests/golden/1"));
    let old = Kpkg::open(golden.join("archives/blas-1.1.0.kpkg"));
    let publishing =
        || world.author.kpm_with("publish", &[&old.path, &"--registry", &World::REGISTRY]);
    world.cd(World::REGISTRY).changing_nothing(publishing).exits(1).says("does not list");

    let plain = |blob: &Blob| {
        let mut members = old.members.iter();
        let (_, range) = members.find(|(name, _)| name.ends_with(&blob.digest.hex())).unwrap();
        blob.open(&world.bytes(&old.path)[range.clone()]).unwrap()
    };
    let table = |it: &TableRef| Table::from_json(&plain(&old.release.blobs[it.table])).unwrap();
    let (id, stale) = old.release.tables().find(|it| !table(it.1).superseded.is_empty()).unwrap();
    let folder = world.cd("blas");
    let mut manifest = "[package]\nname = 'golden/blas'\nversion = '1.2.0'\n".to_owned();
    let mut listed = 0;
    for (module, location) in table(stale).modules {
        let frame = plain(old.release.frames(id).nth(location.frame).unwrap());
        folder.write(format!("{module}.ptx"), location.extract(&frame).unwrap());
        manifest += &format!("[modules.{module}]\nfiles = ['{module}.ptx']\n");
        listed += location.length;
    }
    folder.write("kpm.toml", manifest);
    let key = golden.join("throwaway-author/keys/throwaway-first");
    folder.kpm_with("pack -o next.kpkg --base", &[&old.path, &"--key", &key]).succeeds();
    let next = Kpkg::open(folder.path("next.kpkg"));
    assert_eq!(frames(&next.release).iter().map(|frame| frame.plain).sum::<u64>(), listed);
}

#[test]
fn a_frame_that_must_now_be_guarded_as_ir_is_not_kept_as_a_binary() {
    let world = World::unconnected();
    let package = |version| {
        let package = world.package("acme/k", version).file("intel/kernels.pvc.zebin");
        package.file("opencl/kernels.spirv1.0.spv")
    };
    let classes = |it: &Kpkg| Vec::from_iter(frames(&it.release).iter().map(|it| it.class.clone()));
    let open = package("1.0.0").allow("embedded-ir").pack();
    assert!(classes(&open).contains(&Class::Binary));
    assert_eq!(classes(&pack_on(&package("1.1.0").folder(), &open)), [Class::Ir, Class::Ir]);
}

#[test]
fn a_base_must_be_a_sound_archive_of_this_package_and_publisher() {
    let world = World::unconnected();
    let folder = library(&world, "1.1.0", &[]);
    let other = world.package("acme/other", "1.0.0").cubin("sm_90").pack();
    try_pack(&folder, &other).exits(1).says("`acme/other`");

    let stranger = library(&world, "0.9.0", &[]).env("KPM_HOME", world.kpm_home());
    stranger.kpm("key new").succeeds();
    try_pack(&folder, &pack(&stranger)).exits(1).says("its publisher");

    let first = pack(&library(&world, "1.0.0", &[]));
    let (_, frame) = first.members.last().unwrap();
    with_changed_byte(&first.path, frame.start + 9, || drop(try_pack(&folder, &first).exits(4)));
    assert!(!folder.has("next.kpkg"));
}

#[test]
fn a_withdrawn_release_is_no_base() {
    for withdrawal in ["1.1.0", "1.1.0 --revoke"] {
        let world = World::unconnected();
        publish(&world, &library(&world, "1.0.0", &[]), "");
        publish(&world, &library(&world, "1.1.0", &[("c", "bad-c")]), "--no-base");
        publish(&world, &library(&world, "2.0.0", &[("c", "later-c")]), "--no-base");
        yank(&world, withdrawal);
        library(&world, "1.2.0", &[]).kpm(PUBLISH).succeeds().says("of 1.0.0");
    }
}

#[test]
fn a_revoked_archive_is_no_base() {
    let world = World::unconnected();
    let first = pack(&library(&world, "1.0.0", &[]));
    let folder = library(&world, "1.1.0", &[]);
    folder.kpm_with(PUBLISH, &[&first.path]).succeeds();
    yank(&world, "1.0.0 --revoke");
    try_pack(&folder, &first).exits(4).says("revoked");
}

#[test]
fn a_publish_can_be_repeated_whatever_happened_since() {
    let world = World::unconnected();
    publish(&world, &library(&world, "1.0.0", &[]), "");
    let folder = library(&world, "1.2.0", &[("c", "new-c")]);
    let first = folder.kpm(PUBLISH).succeeds().json();
    publish(&world, &library(&world, "1.1.0", &[("d", "new-d")]), "");
    yank(&world, "1.0.0");

    let again =
        world.cd(World::REGISTRY).changing_nothing(|| folder.kpm(PUBLISH).succeeds()).json();
    assert_eq!((&again["release"], &again["changed"]), (&first["release"], &false.into()));
    library(&world, "1.2.0", &[("c", "other-c")]).kpm(PUBLISH).fails().says("1.2.0");
}

#[test]
fn a_frame_that_the_registry_lost_is_packed_again() {
    let world = World::unconnected();
    let folder = library(&world, "1.0.0", &[]);
    let frame = world.path(frame_path(frames(&published(&world, folder.kpm(PUBLISH)))[0]));
    let next = [library(&world, "1.1.0", &[]), library(&world, "1.2.0", &[("c", "new-c")])];
    for folder in [&folder].into_iter().chain(&next) {
        fs_err::remove_file(&frame).unwrap();
        assert!(publish(&world, folder, "").contains("old-a"));
    }
}

#[test]
fn publishing_to_a_server_moves_no_frame_that_it_can_avoid() {
    let world = World::unconnected();
    let (server, token) = (world.author.serve(World::REGISTRY), token(&world, "ci --publish acme"));
    let http = Http::in_front_of(&server);
    let publish = |version, marks| {
        let folder = with_wide(library(&world, version, marks), "steady");
        let line = format!("publish --json --registry {}", http.url());
        published(&world, holding(&folder, &http.url(), &token).kpm(&line))
    };
    publish("1.0.0", &[]);
    http.take_requests();
    let new = publish("1.1.0", &[("c", "new-c")]);

    let requests = http.take_requests();
    let moved = |part: &str| {
        let is_moved = |blob: &&Blob| {
            requests.iter().any(|it| it.contains(part) && it.ends_with(&blob.digest.hex()))
        };
        Vec::from_iter(frames(&new).into_iter().filter(is_moved))
    };
    assert!(moved("/ir/").is_empty());
    assert_eq!(moved("/uploads/"), [frames(&new)[0]]);
}

#[test]
fn one_changed_module_leaves_most_of_a_large_tables_details_as_they_were() {
    let world = World::unconnected();
    let folder = |version, changed: &str| {
        let module = |package: Package, number: usize| {
            let stem = if number == 7 { changed } else { "k" };
            let kernels = (0..200).map(|k| format!(".entry {stem}{number}_{k}() {{ ret; }}\n"));
            let text = code("") + &kernels.collect::<String>();
            package.module(&format!("m{number}")).made(&format!("{number}.ptx"), text)
        };
        (0..60).fold(world.package("acme/k", version), module).folder()
    };
    let first = pack(&folder("1.0.0", "k"));
    let next = pack_on(&folder("1.1.0", "renamed"), &first);
    let [old, new] = [&first, &next].map(|Kpkg { release, .. }| {
        BTreeSet::from_iter(
            release.groups[0].tables[0].details.iter().map(|&it| release.blobs[it].digest),
        )
    });
    assert!(new.len() > 2);
    assert_eq!(new.difference(&old).count(), 1);

    world.kpm_with("install --profile sm_90@12.4", &[&next.path]).succeeds();
    let listing = world.kpm("inspect acme/k --json").succeeds().json();
    let variants = listing["variants"].as_array().unwrap().iter();
    assert_eq!(variants.map(|it| it["kernels"].as_array().unwrap().len()).sum::<usize>(), 60 * 201);
}
