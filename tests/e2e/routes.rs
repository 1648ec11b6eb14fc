//! The server's routes, metrics and log fields are kept for ever. These lists may only grow.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::serving::{events, holding, token};
use crate::support::World;

const OPERATIONS: [&str; 16] = [
    "GET /api/v1/health",
    "GET /api/v1/metrics",
    "GET /api/v1/openapi.json",
    "GET /head",
    "GET /log/{sequence}",
    "GET /packages/{namespace}/_index/{digest}",
    "GET /packages/{namespace}/_view/{digest}",
    "GET /packages/{namespace}/{name}/blobs/{digest}",
    "GET /packages/{namespace}/{name}/ir/{digest}",
    "GET /packages/{namespace}/{name}/releases/{digest}",
    "GET /trust/{digest}",
    "POST /api/v1/keysets",
    "POST /api/v1/packages/{namespace}/{name}/releases",
    "POST /api/v1/packages/{namespace}/{name}/uploads",
    "PUT /api/v1/packages/{namespace}/{name}/uploads/{release}/{digest}",
    "PUT /api/v1/packages/{namespace}/{name}/yanks/{version}",
];

/// A path that fits the route.
pub(crate) fn example_of(route: &str, package: &str) -> String {
    let hex = "0".repeat(64);
    let path = route.replace("{namespace}", "acme").replace("{name}", package);
    let path = path.replace("{digest}", &hex).replace("{release}", &hex);
    path.replace("{version}", "1.0.0").replace("{sequence}", "1")
}

#[test]
fn the_server_has_exactly_the_operations_that_it_describes() {
    let world = World::unconnected();
    let (server, token) = (world.author.serve(World::REGISTRY), token(&world, "ci --publish acme"));
    let document = server.get("/api/v1/openapi.json", "").json();
    let (mut described, mut served) = (BTreeSet::new(), BTreeSet::new());
    for (route, methods) in document["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().keys();
        described.extend(methods.map(|method| format!("{} {route}", method.to_uppercase())));
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
            if server.ask(method, &example_of(route, "gemm"), &token, &[], b"").status != 405 {
                served.insert(format!("{method} {route}"));
            }
        }
    }
    assert_eq!(Vec::from_iter(&described), OPERATIONS);
    assert_eq!(served, described);
}

#[test]
fn metrics_and_log_fields_keep_their_names() {
    let world = World::unconnected();
    let (server, token) = (world.author.serve(World::REGISTRY), token(&world, "ci --publish acme"));
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    for line in ["publish", "yank acme/gemm@1.0.0 --revoke", "yank acme/gemm@1.0.0 --undo"] {
        let line = format!("{line} --registry {}", server.url);
        holding(&folder, &server.url, &token).kpm(&line).succeeds();
    }
    // A later kpm may say more in a request.
    let yank = "/api/v1/packages/acme/gemm/yanks/1.0.0";
    assert_eq!(server.ask("PUT", yank, &token, &[], br#"{"yanked":false,"more":1}"#).status, 200);

    let metrics = server.get("/api/v1/metrics", &token).text();
    let types = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let mut seen: BTreeSet<_> = types.map(|it| format!("metric {it}")).collect();
    let names = |object: &Value| {
        let names = object.as_object().unwrap().keys().map(String::as_str);
        names.filter(|name| !["action", "target"].contains(name)).collect::<Vec<_>>().join(" ")
    };
    for target in ["request", "audit"] {
        for event in events(&server, target) {
            let action = event["action"].as_str().unwrap_or("-");
            seen.insert(format!("{target} {action}: {}", names(&event)));
            seen.extend(event.get("span").map(|span| format!("span: {}", names(span))));
        }
    }
    insta::assert_snapshot!(Vec::from_iter(seen).join("\n"), @r"
    audit begin-upload: level package release span timestamp
    audit publish: changed level package publisher release span timestamp version
    audit refresh-head: level timestamp
    audit unyank: changed level package span timestamp version
    audit update-keysets: changed keyset_version level publisher span timestamp
    audit upload: bytes key level span timestamp
    audit yank: changed level package reason span timestamp version
    metric kpm_expiry_timestamp_seconds gauge
    metric kpm_head_sequence gauge
    metric kpm_request_duration_seconds histogram
    metric kpm_requests counter
    request -: level method path route seconds span status timestamp
    span: name peer token
    ");
}
