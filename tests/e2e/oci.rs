//! Mirrors in a real OCI registry, and a stand-in for the token service of a hosted one.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use crate::mirrors::repository_files;
use crate::support::{
    Http, OciRegistry, Response, Run, Terminal, World, cubin, fixture_digest, tool,
};

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";
/// `test:test-password`
const AUTH: &str = "dGVzdDp0ZXN0LXBhc3N3b3Jk";

fn world() -> World {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75").publish();
    world
}

fn mirror(user: &Terminal, to: &str) -> Run {
    user.kpm(&format!("mirror {} {to}", World::REGISTRY))
}

#[test]
fn a_locked_install_works_from_a_copy_that_oras_made_with_the_origin_gone() {
    let (Some(first), Some(second), Some(oras)) =
        (OciRegistry::start(false), OciRegistry::start(false), tool("ORAS"))
    else {
        return;
    };
    let (world, location) = (world(), format!("oci://{}/team/kernels", first.host));
    world.kpm(&format!("registry add main {location}")).exits(1).says("no registry");
    mirror(&world, &location).succeeds();
    mirror(&world, &location).succeeds().says("up to date");
    world.package("acme/gemm", "1.1.0").cubin("sm_90").ptx("compute_75").publish();
    mirror(&world, &location).succeeds().says("2 releases");
    world.kpm(&format!("registry add main {}", World::REGISTRY)).succeeds();
    world.kpm(&format!("{INSTALL} --profile sm_120@13.0")).succeeds();

    for name in ["kernels", "kernels-ir"] {
        let places = [&first, &second].map(|it| format!("{}/team/{name}:kpm", it.host));
        let mut copy = world.command(&oras);
        Run::of(copy.args(["cp", "--from-plain-http", "--to-plain-http"]).args(places)).succeeds();
    }
    drop(first);
    let location = format!("oci://{}/team/kernels", second.host);
    world.kpm(&format!("mirror {location} back")).succeeds();
    let (back, origin) =
        (repository_files(&world, "back"), repository_files(&world, World::REGISTRY));
    assert!(
        origin
            .iter()
            .filter(|(path, _)| path.contains("/ir/"))
            .all(|(it, _)| back.contains_key(it))
    );
    assert_eq!(back["head"], origin["head"]);

    let author = world.author.kpm(&format!("yank acme/gemm@1.0.0 --registry {location}"));
    author.exits(1).says("only a mirror");
    fs_err::remove_dir_all(world.path(World::REGISTRY)).unwrap();
    let node = world.checkout("node");
    node.kpm(&format!("registry add main {location}")).succeeds();
    node.kpm("install --locked").succeeds();
    assert_eq!(node.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn pruned_and_changed_blobs_cannot_be_installed() {
    let Some(registry) = OciRegistry::start(false) else { return };
    let (world, location) = (world(), format!("oci://{}/kernels", registry.host));
    let archive = world.package("acme/fft", "1.0.0").cubin("sm_80").ptx("compute_75").publish();
    mirror(&world, &location).succeeds();
    mirror(&world, &format!("{location} --no-ir")).exits(1).says("--prune");
    mirror(&world, &format!("{location} --no-ir --prune")).succeeds().never_mentions("refused");
    world.kpm(&format!("registry add main {location}")).succeeds();
    world.kpm("install acme/gemm --profile sm_120@13.0").fails().says("lacks");
    world.kpm(INSTALL).succeeds();
    registry.change_a_byte_of(&archive.frame_of("sm_80"));
    let other = world.other_machine("other");
    other.kpm(&format!("registry add main {location}")).succeeds();
    other.kpm("install acme/fft --profile sm_80@12.4").exits(4);
}

#[test]
fn logins_come_from_docker_podman_or_a_helper() {
    let Some(registry) = OciRegistry::start(true) else { return };
    let (world, host) = (world(), &registry.host);
    let location = format!("oci://{host}/team/kernels");
    mirror(&world, &location).exits(5).says(&format!("docker login {host}"));

    let docker = json!({ "auths": { format!("https://{host}/v1/"): { "auth": AUTH } } });
    world.write("docker/config.json", format!("\u{feff}{docker:#}").replace('\n', "\r\n"));
    mirror(&world.env("DOCKER_CONFIG", "docker"), &location).succeeds();

    let add = format!("registry add main {location}");
    let podman =
        json!({ "auths": { host: { "auth": "eDp4" }, format!("{host}/team"): { "auth": AUTH } } });
    world.write("run/containers/auth.json", podman.to_string());
    world.env("XDG_RUNTIME_DIR", "run").kpm(&add).succeeds();

    let answer = json!({ "Username": "test", "Secret": "test-password" });
    world.write("bin/docker-credential-vault", format!("#!/bin/sh\nset >seen\necho '{answer}'\n"));
    Run::of(world.command("chmod").args(["+x", "bin/docker-credential-vault"])).succeeds();
    world.write("docker/config.json", r#"{"credsStore": "vault"}"#);
    let user = world.env("DOCKER_CONFIG", "docker").env("PATH", world.path("bin"));
    user.env("KPM_KEY_PASSPHRASE", "made-up-secret").kpm(INSTALL).succeeds();
    assert!(!world.read("seen").contains("made-up-secret"));

    world.write("docker/config.json", r#"{"auths": "test-password"}"#);
    user.kpm(&add).fails().says("config.json").never_mentions("test-password");
}

#[test]
fn tokens_are_renewed_and_no_other_host_gets_one() {
    let Some(registry) = OciRegistry::start(false) else { return };
    let (world, address) = (world(), registry.host.parse().unwrap());
    mirror(&world, &format!("oci://{}/kernels", registry.host)).succeeds();
    let storage = Http::new(move |request| {
        assert_eq!(request.header("authorization"), "");
        request.forward(address)
    });
    let (storage_url, requests) = (storage.url(), AtomicU32::new(0));
    let front = Http::new(move |request| {
        let with = |status, name: &str, value| Response {
            headers: vec![(name.into(), value)],
            ..Response::empty(status)
        };
        // A token lasts until the third blob has been asked for.
        let token = format!("t{}", u8::from(requests.load(SeqCst) >= 3));
        Ok(if request.path.starts_with("/token?") {
            let is_known = request.header("authorization") == format!("Basic {AUTH}")
                && request.path.contains("scope=repository%3Akernels%3Apull&service=front");
            let body = json!({ "token": token }).to_string().into();
            if is_known { Response { body, ..Response::empty(200) } } else { Response::empty(401) }
        } else if request.header("authorization") != format!("Bearer {token}") {
            let realm = format!("http://{}/token", request.header("host"));
            with(401, "www-authenticate", format!("Bearer realm=\"{realm}\",service=\"front\""))
        } else if request.path.contains("/blobs/") {
            requests.fetch_add(1, SeqCst);
            with(307, "location", format!("{storage_url}{}", request.path))
        } else {
            request.forward(address)?
        })
    });
    let host = front.url().replace("http://", "");
    let add = format!("registry add main oci://{host}/kernels");
    world.kpm(&add).exits(5).says("token service");
    world.write("auth.json", json!({ "auths": { host: { "auth": AUTH } } }).to_string());
    let user = world.env("REGISTRY_AUTH_FILE", "auth.json");
    user.kpm(&add).succeeds();
    user.kpm(INSTALL).succeeds();
    assert!(!storage.take_requests().is_empty());
}
