//! Making keys, archives and registries, publishing, mirroring and purging, under every fault.

use std::io::{Read, Write};
use std::net::TcpStream;

use kpm_registry::Key;

use super::disk::{Call, Disk, Kind};
use super::gemm;
use super::sweep::{EVERY_KIND, Job, Outcome, View, all, under};
use crate::serving::token;
use crate::support::{Kpkg, World, digest, files_under};
use crate::uploading::{API, member, offer};

const REGISTRY: &str = World::REGISTRY;

/// What a reader sees who follows the log and verifies every file, and one behind a static server.
pub(super) fn readers(world: &World, registry: &str) -> View {
    let copy = tempfile::tempdir_in("/dev/shm").unwrap();
    let walk = world.kpm_with(&format!("mirror --json ../../{registry}"), &[&copy.path()]);
    let walked = match walk.code {
        Some(0) => ["sequence", "releases"].map(|field| walk.json()[field].to_string()).join(" "),
        _ => walk.stderr,
    };
    let head = fs_err::read(world.path(format!("../../{registry}/head")));
    vec![walked, head.map_or("absent".into(), |head| digest(&head))]
}

fn change(
    world: &World,
    registry: &str,
    run: &dyn Fn(&Disk) -> Outcome,
    only: &dyn Fn(Kind, &Call) -> bool,
) {
    let (view, results) = (&|| readers(world, registry), &[registry]);
    Job { world, run, view, results, promise: &under(results), agree_after: &[], only }
        .under_every_fault();
}

#[test]
fn a_publish_to_a_folder() {
    let world = World::in_memory();
    let line =
        format!("publish {} --registry {REGISTRY}", gemm(&world, "1.0.0").pack().path.display());
    change(&world, "registry", &|disk| disk.kpm(&world.author, &line).into(), &all);
}

#[test]
fn a_publish_that_packs_on_the_version_before() {
    let world = World::in_memory();
    gemm(&world, "1.0.0").publish();
    let author = gemm(&world, "2.0.0").folder();
    let line = format!("publish --level 1 --registry ../{REGISTRY}");
    let only = |kind, call: &Call| {
        call.path.starts_with("author/tmp") || (kind == Kind::Kill && call.name() == "sync")
    };
    change(&world, "registry", &|disk| disk.kpm(&author, &line).into(), &only);
}

/// The status, or `None` if no answer came. kpm's own client would spend seconds on retries.
fn ask(address: &str, request: &str, token: &str, body: &[u8]) -> Option<u16> {
    let mut stream = TcpStream::connect(address).ok()?;
    let head = format!(
        "{request} HTTP/1.0\r\nauthorization: Bearer {token}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat()).ok()?;
    let mut opening = *b"HTTP/1.0 000";
    stream.read_exact(&mut opening).ok()?;
    str::from_utf8(&opening[9..]).ok()?.parse().ok()
}

fn upload(world: &World, disk: &Disk, archive: &Kpkg, token: &str) -> Outcome {
    let mut server = disk.start(&world.author, &format!("serve {REGISTRY} --listen 127.0.0.1:0"));
    let url = server.first_line();
    let envelope = kpm_signing::Envelope::from_json(&member(archive, "release.json")).unwrap();
    let uploads = archive.release.blobs.iter().map(|blob| {
        let (release, hex) = (envelope.digest().hex(), blob.digest.hex());
        (format!("PUT {API}/uploads/{release}/{hex}"), member(archive, &hex))
    });
    let [begin, commit] =
        ["uploads", "releases"].map(|it| (format!("POST {API}/{it}"), offer(archive)));
    for (request, body) in [begin].into_iter().chain(uploads).chain([commit]) {
        match ask(url.trim_start_matches("http://").trim_end_matches('/'), &request, token, &body) {
            Some(200..300) => {}
            Some(503 | 507) => return Outcome::Failed(server.stderr()),
            Some(status) => return Outcome::Crashed(format!("{request}: {status}")),
            None => return server.wait().into(),
        }
    }
    Outcome::Done
}

#[test]
fn a_server_that_takes_a_publish() {
    let world = World::in_memory();
    let (archive, token) = (gemm(&world, "1.0.0").pack(), token(&world, "ci --publish acme"));
    // Otherwise each start would sign a head with another expiry.
    world
        .author
        .kpm(&format!("registry refresh --lifetime never --registry {REGISTRY}"))
        .succeeds();
    let is_serving = std::cell::Cell::new(false);
    let only = |kind, call: &Call| {
        // The first request is the first thing to touch a package.
        is_serving.set(is_serving.get() || call.path.starts_with("registry/packages"));
        is_serving.get() && kind != Kind::Interrupt
    };
    change(&world, "registry", &|disk| upload(&world, disk, &archive, &token), &only);
}

#[test]
fn a_first_mirror() {
    let world = World::in_memory();
    gemm(&world, "1.0.0").publish();
    let line = format!("mirror {REGISTRY} ../../copy");
    let kills = |kind, call: &Call| kind == Kind::Kill && call.name() == "sync";
    change(&world, "copy", &|disk| disk.kpm(&world, &line).into(), &kills);
}

#[test]
fn a_mirror_that_catches_up() {
    let world = World::in_memory();
    gemm(&world, "1.0.0").publish();
    let line = format!("mirror {REGISTRY} ../../copy");
    world.kpm(&line).succeeds();
    gemm(&world, "2.0.0").publish();
    world.author.kpm(&format!("purge acme/gemm@1.0.0 --registry {REGISTRY}")).succeeds();
    change(&world, "copy", &|disk| disk.kpm(&world, &line).into(), &all);
}

#[test]
fn a_purge() {
    let world = World::in_memory();
    gemm(&world, "1.0.0").publish();
    let leak = gemm(&world, "2.0.0").publish();
    let is_frame = |blob: &&kpm_format::blob::Blob| blob.digest.hex() == leak.frame_of("sm_90a");
    let frame = leak.release.blobs.iter().find(is_frame).unwrap();
    let path =
        world.path(REGISTRY).join(Key::of_package_blob(&leak.release.name, frame).to_string());
    let leaked = fs_err::read(&path).unwrap();
    // As a publish leaves it that is killed before its rename.
    fs_err::write(path.with_file_name(".kpm-tmp-killed"), &leaked).unwrap();
    let is_there = || files_under(&world.path(REGISTRY)).iter().any(|it| world.bytes(it) == leaked);
    let line = format!("purge acme/gemm@2.0.0 --registry {REGISTRY}");
    Job {
        world: &world,
        run: &|disk| disk.kpm(&world.author, &line).into(),
        view: &|| [readers(&world, "registry"), vec![is_there().to_string()]].concat(),
        results: &["registry"],
        promise: &under(&["registry"]),
        agree_after: &[],
        only: &all,
    }
    .under_every_fault();
    world.author.kpm(&line).succeeds();
    assert!(!is_there());
}

#[test]
fn a_new_registry() {
    let world = World::in_memory();
    let archive = gemm(&world, "1.0.0").pack();
    let dry_run =
        || world.author.kpm_with("publish --dry-run --registry ../../new", &[&archive.path]);
    Job {
        world: &world,
        run: &|disk| disk.kpm(&world.author, "registry init ../../new --namespace acme").into(),
        view: &|| vec![dry_run().stderr, world.has("../../new/head").to_string()],
        results: &[],
        promise: &under(&["new", "author/kpm-home/index-keys"]),
        agree_after: &[],
        only: &|_, call| matches!(call.name(), "write" | "sync" | "rename"),
    }
    .under_every_fault();
}

#[test]
fn a_new_key() {
    let world = World::in_memory();
    let user = world.other_machine("newcomer");
    Job {
        world: &world,
        run: &|disk| disk.kpm(&user, "key new").into(),
        view: &|| vec![user.kpm("key show").stderr],
        results: &[],
        promise: &under(&["newcomer/kpm-home"]),
        agree_after: EVERY_KIND,
        only: &all,
    }
    .under_every_fault();
}

#[test]
fn a_pack_over_an_earlier_archive() {
    let world = World::in_memory();
    let author = gemm(&world, "1.0.0").data("a.json", "1").data("b.json", "2").folder();
    // A file that is found by its name or a pattern must not go missing unnoticed.
    author.edit("kpm.toml", r#""a.json", "b.json""#, r#""*.json""#);
    author.write("README.md", "Multiplies.");
    author.kpm("pack -o ../out.kpkg").succeeds();
    author.edit("kpm.toml", "1.0.0", "1.0.1");
    Job {
        world: &world,
        run: &|disk| disk.kpm(&author, "pack --level 1 -o ../out.kpkg").into(),
        view: &|| vec![digest(&author.bytes("../out.kpkg"))],
        results: &[],
        promise: &under(&["author/project/out.kpkg"]),
        agree_after: EVERY_KIND,
        only: &all,
    }
    .under_every_fault();
}
