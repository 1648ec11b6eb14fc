//! `install`, `list`, `remove` and `export`.

use std::path::PathBuf;

use crate::support::{Fault, World, contents_under, cubin, digest, files_under, fixture_digest};

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

#[test]
fn a_package_is_installed_listed_and_removed() {
    let world = World::new();
    world.package("acme/gemm", "1.2.3").cubin("sm_90").publish();

    world.kpm(INSTALL).succeeds();
    world.kpm("list").succeeds().prints("acme/gemm").prints("1.2.3");
    assert!(world.kpm("list --json").succeeds().json().to_string().contains("1.2.3"));

    world.kpm("remove acme/gemm").succeeds();
    world.kpm("list").succeeds().never_mentions("acme/gemm");
    assert!(!world.read("kpm.toml").contains("acme/gemm"));
    assert_eq!(world.locked(), [""; 0]);
}

#[test]
fn without_a_profile_it_installs_for_this_machine() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").any_cpu().publish();
    world.kpm("install acme/gemm").succeeds();

    assert!(world.read("kpm.toml").contains("[profiles]"));
    world.kpm("export out").succeeds();
    let loaded = world.load("acme/gemm", "kernels", None).unwrap();
    assert_eq!(loaded.kind, "cpu");
    assert!(loaded.pinned_by.is_some());
    assert_eq!(Vec::from_iter(contents_under(&world.path("out")).into_values()), [loaded.digest]);
}

#[test]
fn an_archive_installs_with_no_registry_and_its_publisher_is_remembered() {
    let world = World::unconnected();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").pack();
    world.write("vendor/gemm.kpkg", world.bytes(&archive.path));

    world.kpm("install vendor/gemm.kpkg --profile sm_90@12.4").succeeds().says(&world.publisher_id);
    assert!(world.read("kpm.toml").contains(&world.publisher_id));
    assert_eq!(world.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
    let stored: Vec<_> = contents_under(&world.store()).into_keys().collect();
    assert_eq!(archive.targets_among(&stored), ["sm_90"]);

    let forger = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    let forger = forger.env("KPM_HOME", world.other_machine("forger").kpm_home());
    forger.kpm("key new").succeeds();
    forger.kpm_with("pack -o", &[&world.path("vendor/gemm.kpkg")]).succeeds();
    world.changing_nothing(|| {
        world.kpm("install").exits(4);
        world.kpm("install vendor/gemm.kpkg").exits(4);
    });
}

#[test]
fn data_files_go_to_every_device_under_their_own_paths() {
    let world = World::new();
    let package = world.package("acme/gemm", "1.0.0").cubin("sm_90");
    package.data("include/gemm.h", "void gemm();").publish();
    world.kpm(INSTALL).succeeds();

    world.kpm("export out --profile sm_90@12.4").succeeds();
    let exported = contents_under(&world.path("out"));
    let header = exported.iter().find(|(path, _)| path.ends_with("include/gemm.h"));
    assert_eq!(*header.unwrap().1, digest(b"void gemm();"));
}

#[test]
fn commands_find_the_project_from_a_folder_below() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let below = world.cd("src/deep");
    below.changing_nothing(|| below.kpm(INSTALL).succeeds());
    assert_eq!(world.locked(), ["acme/gemm 1.0.0"]);
}

#[test]
fn the_manifest_keeps_its_comments() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.write("kpm.toml", format!("# Ask before editing.\n{}", world.read("kpm.toml")));
    for line in [INSTALL, "remove acme/gemm"] {
        world.kpm(line).succeeds();
        assert!(world.read("kpm.toml").starts_with("# Ask before editing.\n"));
    }
}

#[test]
fn a_manifest_saved_on_windows_gives_the_same_lockfile() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let windows = world.checkout("windows");
    windows.write("kpm.toml", format!("\u{feff}{}", world.read("kpm.toml").replace('\n', "\r\n")));

    world.kpm(INSTALL).succeeds();
    windows.kpm(INSTALL).succeeds();
    assert_eq!(windows.read("kpm.lock"), world.read("kpm.lock"));
}

#[test]
fn code_in_the_store_is_not_downloaded_again() {
    let (world, http) = World::over_http();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let colleague = world.checkout("colleague").env("KPM_STORE", world.store());
    world.kpm(INSTALL).succeeds();
    assert_eq!(archive.targets_among(&http.take_requests()), ["sm_90"]);

    colleague.kpm(INSTALL).succeeds();
    assert_eq!(archive.targets_among(&http.take_requests()), [""; 0]);
    assert_eq!(files_under(&colleague.kpm_home()).len(), 0);
}

#[test]
fn installs_that_share_a_store_can_run_at_once() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let users =
        ["a", "b", "c", "d"].map(|name| world.checkout(name).env("KPM_STORE", world.store()));
    for process in users.each_ref().map(|user| user.start(INSTALL)) {
        process.wait().succeeds();
    }
    for user in users {
        assert_eq!(user.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
    }
}

#[test]
fn a_failed_command_leaves_the_manifest_and_lockfile_as_they_were() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.package("acme/scan", "1.0.0").cubin("sm_90").publish();
    world.package("acme/old", "1.0.0").cubin("sm_70").publish();
    world.kpm(INSTALL).succeeds();
    world.write("junk.kpkg", "not an archive");

    world.changing_nothing(|| {
        world.kpm("install acme/scan acme/gem").exits(1).says("acme/gemm");
        world.kpm("install acme/scan@2").exits(1).says("1.0.0");
        world.kpm("install acme/scan acme/old").exits(3);
        world.kpm("install acme/scan junk.kpkg").fails().says("junk.kpkg");
        world.kpm("remove acme/gemm acme/scan").exits(1).says("acme/scan");
        world.kpm("registry add other ../nowhere").exits(1);
    });
}

#[test]
fn a_failed_download_changes_nothing_and_can_be_retried() {
    let (world, http) = World::over_http();
    let frame = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish().frame_of("sm_90");

    for (fault, code) in [
        (Fault::ChangeByte, 4),
        (Fault::CutShort, 1),
        (Fault::HangUp, 1),
        (Fault::Status(404), 1),
        (Fault::Status(500), 1),
        (Fault::Status(403), 5),
    ] {
        println!("{fault:?}");
        let install = || world.changing_nothing(|| world.kpm(INSTALL));
        http.with_fault(&frame, fault, install).exits(code);
        assert!(!files_under(&world.store()).iter().any(|file| file.ends_with(&frame)));
    }
    world.kpm(INSTALL).succeeds();
    assert_eq!(world.exported("sm_90@12.4"), [fixture_digest(&cubin("sm_90"))].into());
}

#[test]
fn path_gives_real_files_and_mends_them() {
    let world = World::new();
    let package = |version| {
        world.package("acme/gemm", version).data("include/gemm.h", "int n;").data("tune.json", "{}")
    };
    package("1.0.0").cubin("sm_90").publish();
    world.package("acme/bare", "1.0.0").cubin("sm_90").publish();
    world.kpm("install acme/gemm acme/bare --profile sm_90@12.4").succeeds();
    let path = |line: &str| PathBuf::from(world.kpm(line).succeeds().stdout.trim());

    let header = path("path acme/gemm include/gemm.h");
    assert_eq!(world.read(&header), "int n;");
    let folder = path("path acme/gemm");
    let sound = contents_under(&folder);
    assert_eq!(sound.len(), 2);

    world.write(&header, "int m;");
    world.write(folder.join("include/stdio.h"), "");
    assert_eq!(path("path acme/gemm .\\include\\"), folder.join("include"));
    assert_eq!(contents_under(&folder), sound);

    package("1.0.1").cubin("sm_80").cubin("sm_90").publish();
    world.kpm("install acme/gemm@1.0.1 --profile sm_90").succeeds();
    assert_eq!(path("path acme/gemm"), folder);

    world.kpm("path acme/gemm include/gem.h").exits(1).says("did you mean `include/gemm.h`");
    world.kpm("path acme/gemm ..").exits(1).says("no data file");
    world.kpm("path acme/bare").exits(1).says("no data files");
    world.checkout("fresh").kpm("path acme/gemm").exits(1).says("kpm install");

    world.kpm("store gc").succeeds();
    assert_eq!(contents_under(&folder), sound);
    world.kpm("remove acme/gemm").succeeds();
    world.kpm("store gc").succeeds();
    assert!(!world.has(&header));
}
