//! Registries in S3 buckets, on SeaweedFS.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::mirrors::repository_files;
use crate::serving::events;
use crate::support::{Http, Response, S3, World, cubin, files_under, fixture_digest};

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

#[test]
fn a_bucket_is_made_published_to_and_installed_from() {
    let Some(s3) = S3::shared() else { return };
    let world = World::unconnected();
    let (author, user) = (s3.grant(&world.author), s3.grant(&world));
    author.kpm("registry init s3://kpm/a/b/ --namespace acme").succeeds();
    author.kpm("registry init s3://kpm/a/b --namespace acme").exits(1).says("already");
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").pack();
    author.kpm_with("publish --registry s3://kpm/a/b", &[&archive.path]).succeeds();
    assert!(s3.has("a/b/log/2"));

    let stranger = user.env("AWS_SECRET_ACCESS_KEY", "wrongsecret");
    stranger.kpm("registry add main s3://kpm/a/b").exits(5).never_mentions("wrongsecret");
    user.env("KPM_S3_CREDENTIALS", "anonymous").kpm("registry add main s3://kpm/a/b").exits(5);
    user.kpm("registry add main s3://absent/a").exits(1).says("NoSuchBucket").says("bucket's name");
    user.kpm("registry add main s3://kpm/a").exits(1).says("no registry");
    user.kpm("registry add main s3://kpm/a/b").succeeds();
    user.kpm(INSTALL).succeeds();
    assert_eq!(user.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn a_registry_with_a_large_file_goes_through_a_bucket_unchanged() {
    let Some(s3) = S3::shared() else { return };
    let world = World::unconnected();
    // Digests do not compress, so this takes two parts.
    let noise = (0..300_000_u32).map(|n| kpm_format::Digest::of(&n.to_le_bytes()).hex());
    let noise: String = noise.collect();
    let package = world.package("acme/gemm", "1.0.0").cubin("sm_90").data("table.txt", &noise);
    package.publish();
    let user = s3.grant(&world);
    let mirror = format!("mirror {} s3://kpm/large", World::REGISTRY);
    user.kpm(&mirror).succeeds();
    user.kpm(&mirror).succeeds().says("up to date");
    user.kpm("mirror s3://kpm/large copy").succeeds();
    assert_eq!(repository_files(&world, "copy"), repository_files(&world, World::REGISTRY));
}

#[test]
fn a_service_that_ignores_create_if_absent_is_not_written_to() {
    let world = World::unconnected();
    let stand_in = Http::new(|request| {
        let status = if request.method == "PUT" { 200 } else { 404 };
        Ok(Response { headers: vec![("etag".into(), "\"1\"".into())], ..Response::empty(status) })
    });
    let author = world.author.env("AWS_ENDPOINT_URL", stand_in.url());
    let author = author.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
    author.kpm("registry init s3://kpm/x --namespace acme").exits(1).says("If-None-Match");
    assert_eq!(stand_in.take_requests().last().unwrap(), "/kpm/x/.kpm-probe");

    // A server finds out when it starts, and not at its first commit.
    let registry = world.path(World::REGISTRY);
    let stand_in = Http::new(move |request| {
        let file = fs_err::read(registry.join(request.path.trim_start_matches("/kpm/x/"))).ok();
        let status = if request.method == "PUT" || file.is_some() { 200 } else { 404 };
        let headers = vec![("etag".into(), "\"1\"".into())];
        Ok(Response { status, headers, body: file.unwrap_or_default() })
    });
    let author = author.env("AWS_ENDPOINT_URL", stand_in.url());
    author.kpm("serve s3://kpm/x --listen 127.0.0.1:0").exits(1).says("If-None-Match");
}

/// SeaweedFS gives neither answer, and Amazon documents both.
#[test]
fn a_conditional_write_that_conflicts_or_fails_late_is_not_taken_for_a_lost_race() {
    for (status, takes_effect) in [(409, false), (500, true)] {
        let world = World::unconnected();
        let (files, has_failed) = (Mutex::new(BTreeMap::new()), AtomicBool::default());
        let stand_in = Http::new(move |request| {
            let mut files = files.lock().unwrap();
            let stored: Option<Vec<u8>> = files.get(&request.path).cloned();
            let is_conditional = request.headers.iter().any(|(name, _)| name == "if-none-match");
            let (status, body) = match (request.method.as_str(), stored) {
                ("PUT", Some(_)) if is_conditional => (412, Vec::new()),
                ("PUT", _) => {
                    let fails = request.path.ends_with("log/1") && !has_failed.swap(true, SeqCst);
                    if !fails || takes_effect {
                        files.insert(request.path.clone(), request.body.clone());
                    }
                    (if fails { status } else { 200 }, Vec::new())
                }
                (_, stored) => stored.map_or((404, Vec::new()), |body| (200, body)),
            };
            Ok(Response { status, headers: vec![("etag".into(), "\"1\"".into())], body })
        });
        let author = world.author.env("AWS_ENDPOINT_URL", stand_in.url());
        let author = author.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
        author.kpm("registry init s3://kpm/x --namespace acme").succeeds();
        author.kpm("registry add main s3://kpm/x").succeeds();
    }
}

/// A stand-in for answers that Amazon documents. It is a proxy, so that no name is looked up.
#[test]
fn a_virtual_host_gets_checksums_and_each_refusal_has_its_own_hint() {
    let world = World::unconnected();
    let stand_in = Http::new(|request| {
        let error = |status, code: &str, message: &str| {
            let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
            Response { body: body.into(), ..Response::empty(status) }
        };
        Ok(if !request.path.starts_with("http://kpm.s3.test/x/") {
            error(403, "SecondLevelDomainForbidden", "Please use virtual hosted style")
        } else if !request.header("authorization").contains("/eu-west-1/") {
            let headers = vec![("x-amz-bucket-region".into(), "eu-west-1".into())];
            Response { headers, ..Response::empty(301) }
        } else if request.method != "PUT" {
            Response::empty(404)
        } else if request.header("x-amz-checksum-sha256").is_empty() {
            error(400, "InvalidRequest", "A checksum is required with Object Lock parameters")
        } else {
            error(403, "AccessDenied", "Access Denied")
        })
    });
    let mut author =
        world.author.env("AWS_ENDPOINT_URL", "http://s3.test").env("HTTP_PROXY", stand_in.url());
    author = author.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
    for (variable, value, said) in [
        ("AWS_REGION", "us-east-1", "set KPM_S3_ADDRESSING=virtual"),
        ("KPM_S3_ADDRESSING", "Virtual", "set AWS_REGION=eu-west-1"),
        ("AWS_REGION", "eu-west-1", "cannot write to s3://kpm/x"),
        ("AWS_REQUEST_CHECKSUM_CALCULATION", "WHEN_REQUIRED", "unset $AWS_REQUEST_CHECKSUM"),
    ] {
        author = author.env(variable, value);
        author.kpm("registry init s3://kpm/x --namespace acme").fails().says(said);
    }
}

#[test]
fn without_credentials_a_bucket_is_never_asked() {
    let world = World::unconnected();
    let endpoint = Http::new(|_| Ok(Response::empty(404)));
    let operator = world.author.env("AWS_ENDPOINT_URL", endpoint.url());
    for line in ["serve s3://kpm/x --listen 127.0.0.1:0", "registry init s3://kpm/x --namespace a"]
    {
        operator.kpm(line).fails().says("no credentials").says("AWS_ACCESS_KEY_ID");
        operator.env("AWS_ACCESS_KEY_ID", "test").kpm(line).fails().says("credentials lack");
    }
    assert_eq!(endpoint.take_requests(), [""; 0]);
}

#[test]
fn replicas_take_racing_publishes_while_one_is_killed() {
    let Some(s3) = S3::shared() else { return };
    let world = World::unconnected();
    let operator = s3.grant(&world.author);
    operator.kpm("registry init s3://kpm/race --namespace acme").succeeds();
    let created = operator.kpm("token create ci --publish acme --registry s3://kpm/race");
    let token = created.succeeds().stdout.trim().to_owned();
    let [survivor, victim] = [(); 2].map(|()| operator.serve("s3://kpm/race --public"));
    let urls = [survivor.url.clone(), victim.url.clone()];
    let author = world.author.env("KPM_TOKENS", format!("{}={token} {}={token}", urls[0], urls[1]));

    let names: Vec<_> = (0..40).map(|number| format!("acme/p{number}")).collect();
    for name in &names {
        let archive = world.package(name, "1.0.0").cubin("sm_90").pack();
        author.write(format!("{name}.kpkg"), world.bytes(archive.path));
    }
    let publish = |(name, url)| author.start(&format!("publish {name}.kpkg --registry {url}"));
    let mut racers: Vec<_> = names.iter().zip(urls.iter().cycle()).map(publish).collect();
    racers[0].until("the victim's first commit", |_| events(&victim, "audit").pop());
    drop(victim);
    let acknowledged: Vec<_> = racers.into_iter().map(|it| it.wait().code == Some(0)).collect();
    assert!(acknowledged.iter().step_by(2).all(|it| *it), "the survivor failed: {acknowledged:?}");
    assert!(acknowledged.contains(&false), "the kill interrupted nothing");

    // A mirror verifies every file of every listed release, so none is half there.
    operator.kpm("mirror s3://kpm/race whole").succeeds();
    let listed = |name: &&String| operator.has(format!("whole/packages/{name}"));
    for (name, acknowledged) in names.iter().zip(acknowledged) {
        assert!(listed(&name) || !acknowledged, "{name} was acknowledged, and is lost");
    }
    let listed: Vec<_> = names.iter().filter(listed).cloned().collect();
    world.kpm(&format!("registry add main {}", survivor.url)).succeeds();
    world.kpm(&format!("install {} --profile sm_90@12.4", listed.join(" "))).succeeds();
    assert_eq!(world.locked().len(), listed.len());

    let blob = files_under(&operator.path("whole/packages/acme/p0/blobs")).remove(0);
    let path = format!("/packages/acme/p0/blobs/{}", blob.file_name().unwrap().display());
    let part = survivor.ask("GET", &path, &token, &[("range", "bytes=5-9")], b"");
    assert_eq!(part.body, operator.bytes(blob)[5..10]);
}
