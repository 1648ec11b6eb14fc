//! The heads that a server signs expire.

use jiff::{SignedDuration, Timestamp};

use super::{REGISTRY, gemm};
use crate::support::World;

const DAY: i64 = 24 * 3600;

fn operator(world: &World, line: &str) -> serde_json::Value {
    world.author.kpm(&format!("registry {line} --registry {REGISTRY} --json")).succeeds().json()
}

/// The days until the head expires, to the nearest.
fn days_left(world: &World) -> Option<i64> {
    let expires: Timestamp = operator(world, "show")["head_expires"].as_str()?.parse().unwrap();
    Some((expires.duration_since(Timestamp::now()).as_secs() + DAY / 2) / DAY)
}

fn serve_once(world: &World, location: &str) {
    assert_eq!(world.author.serve(&format!("{location} --public")).get("/head", "").status, 200);
}

#[test]
fn heads_last_thirty_days_unless_the_operator_or_the_root_says_otherwise() {
    let world = World::unconnected();
    assert_eq!(days_left(&world), None);
    serve_once(&world, REGISTRY);
    assert_eq!(days_left(&world), Some(30));
    gemm(&world);
    assert_eq!(days_left(&world), Some(30), "a direct publish keeps the lifetime");

    for (line, days) in [
        ("refresh --lifetime 7d", Some(7)),
        ("expiry --max-head-age 90d", Some(90)),
        ("refresh --lifetime never", Some(90)),
        ("expiry --max-head-age never", None),
    ] {
        operator(&world, line);
        let sequence = operator(&world, "show")["sequence"].clone();
        serve_once(&world, REGISTRY);
        assert_eq!(days_left(&world), days, "{line}");
        assert_eq!(operator(&world, "show")["sequence"], sequence, "{line}");
    }
}

/// Signs the head as a server did that stopped 40 days ago.
#[tokio::main(flavor = "current_thread")]
async fn expire(world: &World) {
    let key = crate::support::files_under(&world.author.kpm_home().join("index-keys")).remove(0);
    let key = kpm_signing::PrivateKey::from_openssh(&world.read(key), None).unwrap();
    let storage = std::sync::Arc::new(kpm_registry::storage::Folder::new(world.path(REGISTRY)));
    let id = operator(world, "show")["id"].as_str().unwrap().parse().unwrap();
    let then = Timestamp::now() - SignedDuration::from_secs(40 * DAY);
    let writer = kpm_registry::Writer::new(storage, id, key);
    assert!(writer.renew_head(then, |_| Some(30 * DAY as u32)).await.unwrap());
}

#[test]
fn an_expired_head_blocks_new_versions_and_nothing_that_is_locked() {
    let world = World::new();
    gemm(&world);
    world.package("acme/other", "1.0.0").cubin("sm_80").publish();
    world.kpm("install acme/gemm --profile sm_80@12.9").succeeds();
    expire(&world);

    let cold = world.checkout("cold");
    for line in ["install --locked", "install", "install --offline", "bundle out.kbundle"] {
        cold.kpm(line).succeeds();
    }
    cold.load("acme/gemm", "kernels", Some("sm_80@12.9")).unwrap();
    for line in ["update", "install acme/other"] {
        world.kpm(line).fails().says("expired").says("`kpm registry refresh`");
    }
    assert_eq!(operator(&world, "refresh")["changed"], true);
    assert_eq!(days_left(&world), Some(30));
    world.kpm("install acme/other").succeeds();
}
