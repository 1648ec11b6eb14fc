//! What operators keep: heads with a lifetime, served wheels, mirrors, and a collection's notice.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{Golden, LIBRARIES};
use crate::support::{
    Http, OciRegistry, Response, Run, Server, Terminal, contents_under, digest, files_under, tool,
};

const LIBRARY: &str = "ops/lib.so";

#[track_caller]
fn assert_serves_the_same_wheels(golden: &Golden, server: &Server) {
    let wheels = golden.expected("wheels");
    assert_eq!(wheels.len(), 6);
    for (url, hash) in wheels {
        let token = golden.token(if url.contains("/ir/") { "reader" } else { "binaries" });
        let page = server.get(&format!("{}/", url.rsplitn(4, '/').last().unwrap()), &token);
        assert!(page.text().contains(&hash.replace(':', "=")), "{url}");
        assert_eq!(digest(&server.get(&url, &token).body), hash, "{url}");
    }
}

#[test]
fn a_served_wheel_keeps_its_bytes_and_its_record() {
    let golden = Golden::copy(LIBRARIES);
    let records = golden.top.path("repository/packages/golden/ops/wheels");
    let before = contents_under(&golden.top.path("repository"));
    // The first has only the registry's records, and the second only its own.
    assert_serves_the_same_wheels(&golden, &golden.author.serve("repository --wheels empty"));
    assert_eq!(contents_under(&golden.top.path("repository")), before);
    fs_err::remove_dir_all(&records).unwrap();
    assert_serves_the_same_wheels(&golden, &golden.author.serve("repository"));
    assert_eq!(contents_under(&golden.top.path("repository")), before);
}

#[test]
fn a_wheels_record_is_found_and_obeyed() {
    let golden = Golden::copy(LIBRARIES);
    for (folder, flags) in [
        ("repository/packages/golden/ops/wheels", "--wheels empty"),
        ("throwaway-author/server-wheels", ""),
    ] {
        let changed = if flags.is_empty() { "1" } else { "0" }.repeat(64);
        for file in files_under(&golden.top.path(folder)) {
            let mut record: Value = serde_json::from_slice(&golden.bytes(&file)).unwrap();
            record["digest"] = format!("sha256:{changed}").into();
            golden.write(file, record.to_string());
        }
        let server = golden.author.serve(&format!("repository --public {flags}"));
        let page = server.get("/simple/sm_90@13.0/golden-ops/", "").text();
        assert_eq!(page.matches(&changed).count(), 2, "{folder}");
        let url = golden.expected("wheels").into_keys().next().unwrap();
        assert_eq!(server.get(&url, "").status, 503);
    }
}

#[test]
fn a_head_keeps_its_lifetime_and_a_notice_holds_up_no_other_writer() {
    let golden = Golden::copy(LIBRARIES);
    let owner = |line: &str| golden.author.kpm(&format!("{line} --registry repository")).succeeds();
    let lifetime = || owner("registry show --json").json()["head_lifetime"].as_u64().unwrap();
    let before = lifetime();
    assert_eq!(before / (365 * 24 * 3600), 130);

    let notice = golden.file_in("repository/.kpm-gc");
    let unused = golden.top.read("expected/unused");
    let mut hashes =
        Vec::from_iter(unused.lines().map(|it| digest(it.as_bytes())[7..23].to_owned()));
    hashes.sort();
    assert_eq!(
        serde_json::from_slice::<Value>(&golden.bytes(&notice)).unwrap()["files"],
        json!(hashes)
    );
    // A notice that it could not read would stop it.
    owner("yank golden/ops@1.0.0");
    assert_eq!(lifetime(), before);

    let last_month = SystemTime::now() - Duration::from_hours(30 * 24);
    for file in files_under(&golden.top.path("repository")) {
        std::fs::File::open(file).unwrap().set_modified(last_month).unwrap();
    }
    owner("registry gc");
    assert!(!notice.exists() && !unused.lines().any(|it| golden.top.cd("repository").has(it)));
    assert_eq!(files_under(&golden.top.path("repository/packages/golden/ops/wheels")).len(), 6);
}

/// Both mirrors have only `golden/ops`, for sm_90.
#[track_caller]
fn assert_installs_only_ops(user: &Terminal, targets: &str) {
    let Some(_) = user.venv(".venv") else { return };
    user.kpm("install golden/sdk -p sm_90@13.0").fails().says("partial mirror");
    user.kpm("install golden/ops -p gfx942@7.0").fails().says("lacks");
    user.kpm("install golden/ops -p sm_90@13.0").succeeds();
    assert_eq!(user.targets(&format!("{}/{LIBRARY}", user.site(".venv"))), targets);
}

#[test]
fn a_partial_mirror_remembers_its_flags() {
    let golden = Golden::copy(LIBRARIES);
    let mirror = golden.top.path("mirror");
    assert_installs_only_ops(&golden.newcomer("reader", mirror.to_str().unwrap()), "sm_90a");
    let run = golden.top.changing_nothing(|| golden.top.kpm("mirror repository mirror")).succeeds();
    run.says("`--package golden/ops --profile sm_90@13.0 --no-ir`");

    // The store's view answers when the mirror is gone.
    let viewer = golden.top.env("KPM_HOME", golden.top.path("throwaway-viewer")).cd("viewer");
    viewer.kpm("registry add main ../mirror").succeeds();
    fs_err::remove_dir_all(mirror).unwrap();
    viewer.append("kpm.toml", "[dependencies]\n'golden/ops' = '1'\n[profiles]\nh = 'sm_90@13.0'");
    assert_eq!(files_under(&viewer.store().join("v1/views")).len(), 1);
    viewer.kpm("lock --offline").succeeds();
    assert_eq!(viewer.locked(), ["golden/ops 1.1.0"]);
}

/// As much of an OCI registry as a reader needs, over the layouts that oras wrote.
fn registry_over(layouts: PathBuf) -> Http {
    Http::new(move |request| {
        let [_, _, name, _, reference] = Vec::from_iter(request.path.split('/'))[..] else {
            return Ok(Response::empty(404));
        };
        let index: Value =
            serde_json::from_slice(&fs_err::read(layouts.join(name).join("index.json"))?)?;
        let is_tagged =
            |it: &&Value| it["annotations"]["org.opencontainers.image.ref.name"] == reference;
        let tagged = index["manifests"].as_array().unwrap().iter().find(is_tagged);
        let digest = tagged.map_or(reference, |it| it["digest"].as_str().unwrap());
        let body = fs_err::read(layouts.join(name).join("blobs").join(digest.replace(':', "/")));
        Ok(body.map_or(Response::empty(404), |body| Response { body, ..Response::empty(200) }))
    })
}

#[test]
fn an_oci_mirror_is_read() {
    let golden = Golden::copy(LIBRARIES);
    let oci = registry_over(golden.top.path("oci"));
    let location = format!("{}/golden", oci.url().replace("http", "oci"));
    assert_installs_only_ops(&golden.newcomer("reader", &location), "sm_90a compute_75");
}

#[test]
fn an_oci_mirror_is_synced_again_and_its_deletes_are_finished() {
    let (Some(oci), Some(oras)) = (OciRegistry::start(false), tool("ORAS")) else { return };
    let golden = Golden::copy(LIBRARIES);
    let oras = |line: String| Run::of(golden.top.command(&oras).args(line.split(' '))).succeeds();
    for name in ["golden", "golden-ir"] {
        oras(format!(
            "cp --from-oci-layout --to-plain-http oci/{name}:kpm {}/{name}:kpm",
            oci.host
        ));
    }
    let first = || oras(format!("manifest fetch --plain-http {}/golden:kpm", oci.host));
    first().prints(".kpm-deleting");
    let sync = golden.top.kpm(&format!("mirror repository oci://{}/golden", oci.host)).succeeds();
    sync.says("up to date").says("`--package golden/ops --profile sm_90@13.0`");
    first().never_mentions(".kpm-deleting");
}
