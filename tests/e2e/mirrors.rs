//! `kpm mirror`.

use std::collections::BTreeMap;

use crate::support::{Fault, Http, Run, World, contents_under, files_under};

mod collecting;

const REGISTRY: &str = World::REGISTRY;

fn mirror(world: &World, arguments: &str) -> Run {
    world.kpm(&format!("mirror {REGISTRY} {arguments}"))
}

/// All but a mirror's record.
pub(crate) fn repository_files(world: &World, folder: &str) -> BTreeMap<String, String> {
    let mut files = contents_under(&world.path(folder));
    files.remove(".kpm-mirror");
    files
}

#[test]
fn a_sync_waits_for_another_into_the_same_folder() {
    let world = World::unconnected();
    mirror(&world, "copy").succeeds();
    let other = std::fs::File::open(world.path("copy")).unwrap();
    other.lock().unwrap();
    let mut sync = world.start(&format!("mirror {REGISTRY} copy"));
    sync.until("it to wait", |it| it.stderr().contains("waiting for another").then_some(()));
    drop(other);
    sync.wait().succeeds();
}

#[test]
fn a_mirror_fetches_only_what_is_new_and_survives_a_bad_source() {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").publish();
    let http = Http::folder(world.path(REGISTRY));
    let sync = || world.kpm(&format!("mirror {} copy", http.url()));
    sync().succeeds();
    assert_eq!(repository_files(&world, "copy"), repository_files(&world, REGISTRY));
    world.cd("copy").changing_nothing(|| sync().succeeds().says("up to date"));
    world.kpm("registry add main copy").succeeds();

    let newer = world.package("acme/gemm", "1.1.0").cubin("sm_80").cubin("sm_90").publish();
    world.package("acme/other", "1.0.0").any_cpu().publish();
    for part in ["/blobs/", "/releases/", "/log/3"] {
        http.with_fault(part, Fault::ChangeByte, || sync().fails());
    }
    world.kpm("install acme/gemm --profile sm_80@12.4").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.0.0"]);
    http.take_requests();
    sync().succeeds();
    assert_eq!(newer.targets_among(&http.take_requests()), ["sm_90"]);
    world.kpm("install acme/gemm@1.1.0 --profile sm_80@12.4").succeeds();
}

#[test]
fn another_registry_an_older_head_and_a_fork_are_refused() {
    let world = World::unconnected();
    mirror(&world, "old").succeeds();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    mirror(&world, "copy").succeeds();
    world.author.kpm_with("registry init --namespace acme", &[&world.path("other")]).succeeds();

    world.cd("copy").changing_nothing(|| {
        world.kpm("mirror other copy").exits(4).says("another registry");
        world.kpm("mirror old copy").exits(4).says("does not continue");
        for name in ["acme/a", "acme/b"] {
            let archive = world.package(name, "1.0.0").cubin("sm_90").pack();
            world
                .author
                .kpm_with("publish --registry", &[&world.path("old"), &archive.path])
                .succeeds();
            world.kpm("mirror old copy").exits(4).says("does not continue");
        }
    });
    mirror(&world, &format!("new --id {}", world.publisher_id)).exits(4);
    assert!(!world.has("new"));
}

#[test]
fn a_partial_mirror_serves_its_part_and_names_what_it_lacks() {
    let world = World::unconnected();
    world.package("acme/base", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    let gemm = world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").ptx("compute_75");
    gemm.depends_on("acme/base", "1").publish();
    world.package("acme/other", "1.0.0").cubin("sm_90").publish();
    mirror(&world, "copy --package acme/gem").exits(1).says("acme/gem");
    mirror(&world, "copy --package acme/gemm --profile sm_90 --no-ir").succeeds();
    assert!(!world.has("copy/packages/acme/gemm/ir") && !world.has("copy/packages/acme/other"));

    world.kpm("registry add main copy").succeeds();
    world.kpm("install acme/gemm --profile sm_80@12.4").exits(1).says("partial mirror");
    world.kpm("install acme/other --profile sm_90@12.4").fails().says("partial mirror");
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    mirror(&world, "copy --package acme").succeeds();
    world.kpm("install acme/other --profile sm_90@12.4").succeeds();
}

/// Two namespaces, with machine code for two devices and IR.
fn vendor() -> World {
    let world = World::unconnected();
    let grant = format!("registry grant secret {} --registry {REGISTRY}", world.publisher_id);
    world.author.kpm(&grant).succeeds();
    for name in ["acme/gemm", "acme/unannounced", "secret/plan"] {
        world.package(name, "1.0.0").cubin("sm_80").cubin("sm_90").ptx("compute_75").publish();
    }
    world
}

const NARROW: &str = "--package acme/gemm --profile sm_90 --no-ir";

#[test]
fn a_mirror_remembers_each_limit_until_a_flag_lifts_it() {
    let world = vendor();
    mirror(&world, &format!("copy {NARROW}")).succeeds();
    world.package("acme/gemm", "1.1.0").cubin("sm_70").cubin("sm_90").ptx("compute_75").publish();
    for (number, (lift, left)) in [
        ("", NARROW),
        ("--all-profiles", "--package acme/gemm --no-ir"),
        ("--all-packages", "--no-ir"),
        ("--with-ir", ""),
    ]
    .into_iter()
    .enumerate()
    {
        mirror(&world, &format!("copy {lift}")).succeeds();
        mirror(&world, &format!("fresh{number} {left}")).succeeds();
        // The copy also has the indexes of an earlier head.
        let of = |top: &str| {
            let mut files = contents_under(&world.path(top).join("packages"));
            files.retain(|path, _| !path.contains("/_"));
            files
        };
        let (copy, fresh) = (of("copy"), of(&format!("fresh{number}")));
        assert!(fresh.keys().all(|path| copy.contains_key(path)), "{lift}");
        assert_eq!(copy.len(), fresh.len() + 1, "{lift}");
    }
    assert_eq!(mirror(&world, "copy --json").succeeds().json()["partial"], false);
}

#[test]
fn narrowing_is_refused_or_leaves_no_trace_of_the_rest() {
    let world = vendor();
    mirror(&world, "copy").succeeds();
    for flag in ["--package acme", "--profile sm_90", "--no-ir"] {
        let narrow = || mirror(&world, &format!("copy {flag}"));
        world.cd("copy").changing_nothing(narrow).exits(1).says("--prune");
    }
    mirror(&world, &format!("copy {NARROW} --prune")).succeeds().says("Pruned");
    mirror(&world, &format!("fresh {NARROW}")).succeeds();
    assert_eq!(contents_under(&world.path("copy")), contents_under(&world.path("fresh")));
    for folder in ["secret", "acme/unannounced", "acme/gemm/ir", "acme/_index"] {
        assert!(!world.has(format!("copy/packages/{folder}")), "{folder}");
    }
    for file in files_under(&world.path("copy")) {
        assert!(!String::from_utf8_lossy(&world.bytes(file)).contains("unannounced"));
    }
    world.kpm("registry add main copy").succeeds();
    world.kpm("install acme/unanounced --profile sm_90@12.4").fails().never_mentions("unannounced");
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
    world
        .kpm("mirror copy second --profile sm_90 --no-ir --package acme")
        .succeeds()
        .says("no backup");
}

#[test]
fn a_copy_with_no_record_is_not_widened_without_a_flag() {
    let world = vendor();
    let cases = [
        ("--no-ir", "--with-ir"),
        ("--package acme", "--all-packages"),
        ("--package acme/gemm", "--all-packages"),
        ("--profile sm_90", "--all-profiles"),
        ("", ""),
    ];
    for (number, (flags, lift)) in cases.into_iter().enumerate() {
        let copy = format!("copy{number}");
        let forget = || fs_err::remove_file(world.path(&copy).join(".kpm-mirror")).unwrap();
        mirror(&world, &format!("{copy} {flags}")).succeeds();
        forget();
        if !flags.is_empty() {
            world.cd(&copy).changing_nothing(|| mirror(&world, &copy)).exits(1).says(lift);
        }
        mirror(&world, &format!("{copy} {flags}")).succeeds().says("up to date");
        mirror(&world, &copy).succeeds().says("up to date");
        forget();
        mirror(&world, &format!("{copy} {lift}")).succeeds();
        assert!(world.has(format!("{copy}/packages/secret/plan/ir")));
    }
    // One flag does not answer for another.
    mirror(&world, "both --package acme --no-ir").succeeds();
    fs_err::remove_file(world.path("both/.kpm-mirror")).unwrap();
    mirror(&world, "both --package acme").exits(1).says("--with-ir");
    world.write("both/.kpm-mirror", r#"{"format":1,"sequence":1,"no_tests":true}"#);
    mirror(&world, "both").exits(1).says("upgrade kpm");
}

#[test]
fn a_token_for_one_package_mirrors_it() {
    let world = vendor();
    let token = world.author.kpm(&format!("token create a --read acme/gemm --registry {REGISTRY}"));
    let (token, server) = (token.succeeds().stdout, world.author.serve(REGISTRY));
    let user = world.env("KPM_TOKENS", format!("{}={}", server.url, token.trim()));
    user.kpm(&format!("mirror {} copy --package acme/gemm", server.url)).succeeds();
    world.kpm("registry add main copy").succeeds();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();
}

#[test]
fn a_backup_keeps_a_release_that_can_be_signed_again() {
    let world = World::unconnected();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let govern = |line: &str, at: &str| world.author.kpm(&format!("{line} --registry {at}"));
    world.author.kpm("key new second").succeeds();
    govern("key add second", REGISTRY).succeeds();
    govern("registry key add second", REGISTRY).succeeds();
    govern("registry key revoke default --key second --endorse 2", REGISTRY).succeeds();
    for copy in ["../../copy", "../../older"] {
        mirror(&world, copy).succeeds();
    }
    govern("registry recover --key second", "../../copy").succeeds();
    govern("key revoke default --key second --yes", "../../copy").succeeds();
    world.kpm("registry add main ../../copy").succeeds();
    world.kpm("install acme/gemm --profile sm_90@12.4").succeeds();

    // A backup by kpm 0.1.0 lacks it. That stops no mirror, and a restore reports it.
    let frame = format!("../../older/packages/acme/gemm/blobs/{}", archive.frame_of("sm_90"));
    fs_err::remove_file(world.path(frame)).unwrap();
    world.kpm("mirror ../../older second").succeeds().says("1 blob of revoked releases");
    govern("registry recover --key second", "../../older").exits(4).says("acme/gemm 1.0.0");
}

#[test]
fn a_backup_keeps_what_a_thief_revoked_and_no_code_that_an_owner_did() {
    let world = World::unconnected();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let bad = world.package("acme/gemm", "1.1.0").cubin("sm_80").publish();
    let govern =
        |line: &str, at: &str| world.author.kpm(&format!("{line} --registry {at}")).succeeds();
    world.author.kpm("key new second").succeeds();
    govern("key add second", REGISTRY);
    govern("registry key add second", REGISTRY);
    govern("yank acme/gemm@1.0.0 --revoke", REGISTRY);
    govern("registry revoke acme/gemm@1.1.0", REGISTRY);
    mirror(&world, "../../copy").succeeds();
    assert!(!world.has(format!("../../copy/packages/acme/gemm/blobs/{}", bad.frame_of("sm_80"))));
    govern("purge acme/gemm@1.1.0 --dry-run", "../../copy").never_mentions("tables are gone");

    govern("registry key revoke default --key second --endorse 2", "../../copy");
    let owner = world.author.other_machine("clean");
    let second = world.author.kpm_home().join("keys/second");
    owner.write(owner.kpm_home().join("keys/second"), world.bytes(second));
    let index_key = files_under(&world.author.kpm_home().join("index-keys")).remove(0);
    let name = index_key.strip_prefix(world.author.kpm_home()).unwrap();
    owner.write(owner.kpm_home().join(name), world.bytes(&index_key));
    let leaked = world.author.kpm("key show --public").succeeds().stdout;
    let publisher = &world.publisher_id;
    let revoke = format!("key revoke {leaked} --key second --publisher {publisher} --yes");
    for line in [&revoke, "yank acme/gemm@1.0.0 --undo"] {
        owner.kpm(&format!("{line} --registry ../../copy")).succeeds();
    }
    world.kpm("registry add main ../../copy").succeeds();
    world.kpm("install acme/gemm@=1.0.0 --profile sm_90@12.4").succeeds();
}

#[test]
fn a_purge_names_the_same_bytes_in_other_frames_and_packages() {
    let world = World::unconnected();
    let publish = |name, version, files: [(&str, &str); 2]| {
        let package = world.package(name, version);
        files.iter().fold(package, |it, (path, text)| it.data(path, text)).publish()
    };
    publish("acme/a", "1.0.0", [("config", "SECRET"), ("table", "1")]);
    publish("acme/a", "1.0.1", [("config", "SECRET"), ("table", "2")]);
    publish("acme/a", "1.0.2", [("config", "clean"), ("table", "3")]);
    publish("acme/b", "1.0.0", [("settings", "SECRET"), ("table", "4")]);
    let purge = format!("purge acme/a@1.0.0 --registry {REGISTRY}");
    let run = world.author.kpm(&purge).succeeds().never_mentions("1.0.2");
    run.says("acme/a@1.0.1 lists config").says("acme/b@1.0.0 lists settings");
}
