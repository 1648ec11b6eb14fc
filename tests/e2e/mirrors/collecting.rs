//! `kpm registry gc`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::REGISTRY;
use crate::support::{Fault, Http, Response, S3, World, contents_under, files_under};

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

fn age(folder: &Path, days: u64) {
    let then = SystemTime::now() - Duration::from_hours(24 * days);
    for file in files_under(folder) {
        std::fs::File::open(file).unwrap().set_modified(then).unwrap();
    }
}

/// Three versions, and an upload that a server never finished.
fn littered() -> World {
    let world = World::unconnected();
    for version in ["1.0.0", "1.1.0", "1.2.0"] {
        world.package("acme/gemm", version).cubin("sm_90").publish();
    }
    let archive = world.package("acme/draft", "1.0.0").cubin("sm_80").cubin("sm_90").pack();
    let token = world.author.kpm(&format!("token create ci --publish acme --registry {REGISTRY}"));
    let token = token.succeeds().stdout;
    let server = world.author.serve(REGISTRY);
    let proxy = Http::in_front_of(&server);
    let author = world.author.env("KPM_TOKENS", format!("{}={}", proxy.url(), token.trim()));
    proxy.with_fault("draft/releases", Fault::Status(400), || {
        author.kpm_with(&format!("publish --registry {}", proxy.url()), &[&archive.path]).fails()
    });
    assert!(!files_under(&world.path(REGISTRY).join("packages/acme/draft/blobs")).is_empty());
    world
}

/// What a fresh mirror holds is all that the head uses.
fn assert_only_live_packages(world: &World) {
    world.kpm(&format!("mirror {REGISTRY} fresh")).succeeds();
    let packages = |top: &str| contents_under(&world.path(top).join("packages"));
    assert_eq!(packages(REGISTRY), packages("fresh"));
}

#[test]
fn gc_removes_what_has_been_unused_for_a_week_and_nothing_that_it_does_not_know() {
    let world = littered();
    let registry = world.cd(REGISTRY);
    let gc = |flags: &str| world.kpm(&format!("registry gc --registry {REGISTRY} {flags}"));
    let temporary = [".kpm-tmp-a", "log/.kpm-tmp-b", "packages/acme/gemm/blobs/.kpm-tmp-c"];
    let foreign = ["index.html", "trust/notes", "other/.kpm-tmp-d"];
    temporary.iter().chain(&foreign).for_each(|path| registry.write(path, "x"));
    age(&world.path(REGISTRY), 6);
    registry.changing_nothing(|| gc("").succeeds().says("0 files"));
    gc("--older-than 5m").exits(2).says("1h");
    gc("--older-than 5d --dry-run").succeeds().prints("packages/acme/draft/releases/");

    age(&world.path(REGISTRY), 8);
    let before = contents_under(&world.path(REGISTRY));
    let planned = registry.changing_nothing(|| gc("--dry-run --json").succeeds().json());
    let done = gc("--json").succeeds().json();
    let gone: Vec<_> = before.keys().filter(|path| !registry.has(path)).collect();
    assert_eq!([&planned["paths"], &done["paths"]], [&serde_json::json!(gone); 2]);
    assert_eq!(done["deleted_files"], gone.len());
    assert!(temporary.iter().all(|path| !registry.has(path)));
    assert!(foreign.iter().all(|path| registry.has(path)));
    assert_only_live_packages(&world);
    registry.changing_nothing(|| gc("").succeeds().says("0 files"));
    world.author.kpm(&format!("registry recover --registry {REGISTRY}")).succeeds();
}

#[test]
fn clients_and_mirrors_that_knew_an_older_head_go_on_after_gc() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75").publish();
    world.package("acme/other", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    world.kpm(&format!("mirror {REGISTRY} ../../copy --package acme/gemm --no-ir")).succeeds();
    for version in ["1.1.0", "1.2.0"] {
        world.package("acme/gemm", version).cubin("sm_90").publish();
    }
    let collect = |place: &str| {
        age(&world.path(place), 8);
        world.kpm(&format!("registry gc --registry {place} --json")).succeeds().json()
    };
    assert_eq!(collect(REGISTRY)["deleted_files"], 5);
    world.kpm("install --locked").succeeds();
    world.kpm("update").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.2.0"]);

    world.kpm(&format!("mirror {REGISTRY} ../../copy")).succeeds();
    assert_eq!(collect("../../copy")["deleted_files"], 2);
    world.kpm(&format!("mirror {REGISTRY} ../../copy")).succeeds().says("up to date");
}

/// As much of S3 as a collection needs, over a folder, whose files a test can make old.
fn bucket_over(root: PathBuf) -> Http {
    Http::new(move |request| {
        let headers = vec![("etag".into(), "\"1\"".into())];
        let answer = |status, body| Ok(Response { status, headers, body });
        if request.path.contains("list-type") {
            let describe = |file: PathBuf| {
                let metadata = fs_err::metadata(&file).unwrap();
                let time = jiff::Timestamp::try_from(metadata.modified().unwrap()).unwrap();
                let (key, size) = (file.strip_prefix(&root).unwrap().display(), metadata.len());
                format!(
                    "<Contents><Key>x/{key}</Key><Size>{size}</Size>\
                     <LastModified>{time}</LastModified></Contents>"
                )
            };
            let files: String = files_under(&root).into_iter().map(describe).collect();
            return answer(200, format!("<ListBucketResult>{files}</ListBucketResult>").into());
        }
        let file = root.join(request.path.trim_start_matches("/kpm/x/"));
        match request.method.as_str() {
            "PUT" if file.ends_with(".kpm-probe") => answer(412, Vec::new()),
            "PUT" => {
                fs_err::create_dir_all(file.parent().unwrap())?;
                fs_err::write(file, &request.body).and_then(|()| answer(200, Vec::new()))
            }
            "DELETE" => fs_err::remove_file(file).and_then(|()| answer(204, Vec::new())),
            _ if file.is_file() => answer(200, fs_err::read(file)?),
            _ => answer(404, Vec::new()),
        }
    })
}

#[test]
fn gc_goes_by_a_buckets_own_times() {
    let world = littered();
    let bucket = bucket_over(world.path(REGISTRY));
    let operator = world.env("AWS_ENDPOINT_URL", bucket.url());
    let operator = operator.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
    operator.kpm("registry gc --registry s3://kpm/x").succeeds().says("0 files");
    age(&world.path(REGISTRY), 8);
    operator.kpm("registry gc --registry s3://kpm/x").succeeds();
    assert_only_live_packages(&world);
    assert!(files_under(&world.path(REGISTRY).join(".kpm-gc")).is_empty());
}

#[test]
fn a_mirror_in_a_bucket_remembers_prunes_and_is_collected() {
    let Some(s3) = S3::shared() else { return };
    let world = World::unconnected();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75").publish();
    let ir = format!("narrowed/packages/acme/gemm/ir/{}", archive.frame_of("compute_75"));
    let user = s3.grant(&world);
    for (flags, has_ir) in [("", true), ("--no-ir --prune", false), ("", false)] {
        user.kpm(&format!("mirror {REGISTRY} s3://kpm/narrowed {flags}")).succeeds();
        assert_eq!(s3.has(&ir), has_ir, "{flags}");
    }
    user.kpm("registry gc --registry s3://kpm/narrowed").succeeds().says("0 files");
}
