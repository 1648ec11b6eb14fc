//! Registries in S3 buckets, on SeaweedFS.

use crate::support::{Http, Response, S3, World, contents_under, cubin, fixture_digest};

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
    let original = contents_under(&world.path(World::REGISTRY));
    assert_eq!(contents_under(&world.path("copy")), original);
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
}
