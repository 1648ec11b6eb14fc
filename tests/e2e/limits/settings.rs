//! Files that describe GPUs, kernels and logins, and what an OCI registry answers.

use std::os::unix::fs::PermissionsExt;

use kpm_format::Digest;
use serde_json::json;

use super::{GIB, PACKAGE, author, refused, sparse};
use crate::support::{Http, Response, World};

const LOGIN_BYTES: &str = "1048576 bytes in a .netrc, Docker's config or a helper's login";

#[test]
fn in_a_fleet_or_a_table_of_gpus() {
    let user = World::empty();
    sparse(&user, "fleet.csv", b"name, compute_cap, driver_version\n", 100 * GIB);
    refused(&user, "check . -p fleet.csv", "16777216 bytes in a fleet");
    let rows = (0..400_000).map(|number| format!("NVIDIA H100 {number}, , 550.54\n"));
    user.write("fleet.csv", String::from_iter(rows));
    refused(&user, "check . -p fleet.csv", "1000 different rows in a fleet");

    let user = user.env("KPM_DEVICES", "devices.toml");
    user.write(
        "devices.toml",
        format!("amd = {{ name = 'gfx1190', products = [{}] }}", "'a',".repeat(1000)),
    );
    refused(&user, "check . -p h100", "1000 rows and names in a table of GPUs");
    sparse(&user, "devices.toml", b"", 100 * GIB);
    refused(&user, "check . -p h100", super::DOCUMENT_BYTES);
}

#[test]
fn in_a_launch_declaration() {
    let author = author();
    author.write("k.ptx", ".version 8.0\n.target sm_80\n.entry k() { ret; }\n");
    let refuses = |argument: String, count, limit| {
        let (table, list) = ("files = 'k.ptx'\nkernels.k.arguments", vec![argument; count]);
        author.write("kpm.toml", format!("{PACKAGE}[modules.m]\n{table} = {list:?}"));
        refused(&author, "pack", limit);
    };
    refuses("a: i8[32764]".into(), 20_000, "32764 bytes in a kernel's arguments");
    refuses(
        format!("a: *i8[{}1]", "1+".repeat(8192)),
        1,
        "16384 bytes in an argument or assumption",
    );
    refuses(
        format!("a: *i8[{}", "(".repeat(10_000)),
        1,
        "8 levels of brackets in an argument or assumption",
    );
}

#[test]
fn in_a_login() {
    let challenge = vec![("www-authenticate".into(), "Basic realm=\"a\"".into())];
    let site =
        Http::new(move |_| Ok(Response { headers: challenge.clone(), ..Response::empty(401) }));
    let (user, url) = (World::empty(), site.url());
    let oci = format!("search --registry {}/kernels", url.replace("http", "oci"));
    sparse(&user, "big", b"", 100 * GIB);
    refused(&user.env("NETRC", "big"), &format!("search --registry {url}"), LOGIN_BYTES);
    refused(&user.env("REGISTRY_AUTH_FILE", "big"), &oci, LOGIN_BYTES);

    user.write("auth.json", r#"{"credsStore": "endless"}"#);
    user.write("bin/docker-credential-endless", "#!/bin/sh\nexec yes\n");
    let helper = user.path("bin/docker-credential-endless");
    fs_err::set_permissions(helper, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", user.path("bin").display());
    refused(&user.env("REGISTRY_AUTH_FILE", "auth.json").env("PATH", path), &oci, LOGIN_BYTES);
}

#[test]
fn in_an_oci_registrys_answers() {
    let entry = json!({ "mediaType": "a", "digest": Digest::of(b""), "size": 0 });
    let listing = |list: &str, count| json!({ list: vec![&entry; count] }).to_string();
    for (answer, limit) in [
        (" ".repeat(17 << 20), "16777216 bytes in an API's answer"),
        (listing("manifests", 10_001), "10000 manifests in an OCI index"),
        (listing("layers", 501), "500 layers in an OCI manifest"),
    ] {
        let site = Http::new(move |_| {
            Ok(Response { body: answer.clone().into(), ..Response::empty(200) })
        });
        let line = format!("search --registry {}/kernels", site.url().replace("http", "oci"));
        refused(&World::empty(), &line, limit);
    }
}

#[test]
fn in_a_triton_record() {
    let user = World::empty();
    let record = "record --name acme/a --version 1.0.0 -o out -p h100 -- sh record.sh";
    let script = "mkdir $KPM_RECORD/kernels && truncate -s 100G $KPM_RECORD/kernels/k.json";
    user.write("record.sh", script);
    refused(&user, record, "268435456 bytes in a Triton record");
}
