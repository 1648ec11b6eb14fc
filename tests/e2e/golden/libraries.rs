//! Wheels and folders: as archives, in a repository, a store and a bundle, and once installed.

use std::collections::BTreeMap;

use kpm_format::lockfile::Lockfile;

use super::{Golden, LIBRARIES};
use crate::support::{Run, Terminal, contents_under, files_under, with_changed_byte};

const GPUS: &str = "-p sm_90@13.0 -p gfx942@7.0";
/// The CPU is named, since the folder is for x86-64.
const INSTALL: &str = "install --locked -p hopper -p mi300 -p intel";

fn installed_wheel(user: &Terminal) -> BTreeMap<String, String> {
    contents_under(&user.path(user.site(".venv")).join("ops"))
}

#[track_caller]
fn assert_is_the_folder(user: &Terminal, prefix: &str, expected: BTreeMap<String, String>) {
    let (prefix, mut files) = (user.path(prefix), contents_under(&user.path(prefix)));
    assert_eq!(files.remove("lib/libsdk.so").as_ref(), expected.get("lib/libsdk.so.1"));
    assert_eq!(files, expected);
    assert!(prefix.join("lib/libsdk.so").is_symlink() && prefix.join("empty").is_dir());
    Run::of(&mut user.command(prefix.join("bin/hello"))).succeeds().prints("golden");
}

#[track_caller]
fn assert_has_installed_both(golden: &Golden) {
    assert_eq!(installed_wheel(golden), golden.expected("ops-1.1.slim"));
    let prefix = golden.kpm("path golden/sdk").succeeds().stdout;
    assert_is_the_folder(golden, prefix.trim(), golden.expected("sdk.slim"));
}

#[test]
fn archives_verify_and_give_back_every_file_that_was_packed() {
    let golden = Golden::copy(LIBRARIES);
    let user = golden.top.other_machine("archives");
    let Some(_) = user.venv(".venv") else { return };
    for archive in files_under(&golden.top.path("archives")) {
        user.kpm_with("verify", &[&archive]).succeeds();
    }
    let sdk = golden.top.path("archives/sdk-1.0.0.kpkg");
    for version in ["1.0", "1.1"] {
        let ops = golden.top.path(format!("archives/ops-{version}.kpkg"));
        user.kpm_with(&format!("install {GPUS} -p x86-64@2.28"), &[&ops, &sdk]).succeeds();
        assert_eq!(installed_wheel(&user), golden.expected(&format!("ops-{version}.slim")));
        user.kpm("export house --original").succeeds();
        user.unzip(&format!("house/golden_ops-{version}-py3-none-any.whl"), version);
        let original = golden.expected(&format!("ops-{version}.original"));
        assert_eq!(contents_under(&user.path(version)), original);
    }
    assert_is_the_folder(&user, "house/golden/sdk/sdk", golden.expected("sdk.original"));
    let report = user.kpm_with("inspect --json", &[&sdk]).succeeds().json();
    let variants = report["variants"].as_array().unwrap().iter();
    let mut targets = Vec::from_iter(variants.map(|it| it["target"].as_str().unwrap()));
    targets.sort_unstable();
    assert_eq!(
        targets.join(" "),
        "compute_75 gfx1100 gfx90a:xnack+ gfx90a:xnack- gfx942 sm_100 sm_100f sm_80 sm_90a"
    );
}

#[test]
fn the_store_installs_offline_from_its_patched_blob_and_its_unpacked_build() {
    let golden = Golden::copy(LIBRARIES);
    let Some(_) = golden.venv(".venv") else { return };
    fs_err::remove_dir_all(golden.repository()).unwrap();
    golden.kpm("store verify").succeeds().prints("all are intact");
    let unpacked = files_under(&golden.store().join("v1/builds"));
    let table = unpacked.iter().find(|it| it.ends_with("table.txt")).unwrap();
    let patched = golden.file_in("throwaway-user/store/v1/patched");
    for (file, named) in [(table, "index.json"), (&patched, "patched")] {
        let whole = golden.bytes(file);
        with_changed_byte(file, 20, || drop(golden.kpm("store verify").says(named)));
        golden.write(file, whole);
    }
    golden.kpm(&format!("{INSTALL} --offline")).succeeds().says("absent>=1");
    assert_has_installed_both(&golden);
}

#[test]
fn an_empty_store_fills_from_the_repository_and_the_lockfile_stays() {
    let golden = Golden::copy(LIBRARIES);
    let Some(_) = golden.venv(".venv") else { return };
    fs_err::remove_dir_all(golden.kpm_home()).unwrap();
    let lock = golden.read("kpm.lock");
    assert_eq!(Lockfile::parse(lock.as_bytes()).unwrap().render(), lock);
    for command in [INSTALL, "lock", "update"] {
        golden.kpm(command).succeeds();
        assert_eq!(golden.read("kpm.lock"), lock, "{command}");
    }
    assert_has_installed_both(&golden);
}

#[test]
fn the_bundle_installs_on_a_machine_with_nothing_else() {
    let golden = Golden::copy(LIBRARIES);
    let node = golden.top.other_machine("node");
    let Some(_) = node.venv(".venv") else { return };
    let bundle = golden.top.path("project.kbundle");
    node.kpm_with("install -p hopper -p mi300 -p intel", &[&bundle]).succeeds();
    assert_eq!(installed_wheel(&node), golden.expected("ops-1.1.slim"));
}

#[test]
fn an_installed_wheel_is_known_by_its_marks() {
    let golden = Golden::copy(LIBRARIES);
    for folder in ["installed", "slimmed"] {
        golden.top.kpm(&format!("check {folder} {GPUS}")).succeeds();
        for command in ["check", "slim"] {
            let run = golden.top.kpm(&format!("{command} {folder} -p sm_80@13.0")).exits(3);
            run.says("it was slimmed for sm_90@13.0, gfx942@7.0");
        }
    }
    let Some(_) = golden.venv(".venv") else { return };
    let site = golden.path(golden.site(".venv"));
    fs_err::rename(golden.top.path("installed"), &site).unwrap();
    golden.kpm(INSTALL).succeeds().never_mentions("Replaced").never_mentions("restored");
    golden.kpm("remove golden/ops").succeeds().says("Uninstalled golden-ops");
    assert_eq!(fs_err::read_dir(site).unwrap().count(), 0);
}

#[test]
fn patches_upgrade_a_library_and_a_package_of_kernels() {
    let golden = Golden::copy(LIBRARIES);
    let user = golden.newcomer("upgrader", &golden.repository());
    let Some(_) = user.venv(".venv") else { return };
    user.kpm(&format!("install golden/ops@=1.0.0 golden/launch@=1.0.0 {GPUS}")).succeeds();
    let report = user.kpm(&format!("install golden/ops@1.1 golden/launch@1.1 {GPUS} --json"));
    // Each package's changed frame alone is over 5,000 bytes.
    assert!(report.succeeds().json()["fetched_bytes"].as_u64().unwrap() < 2000);
    assert_eq!(installed_wheel(&user), golden.expected("ops-1.1.slim"));
    let table = &golden.expected("launch-1.1.0")["table.txt"];
    user.kpm("export files -p sm_90").succeeds();
    assert_eq!(&contents_under(&user.path("files/golden/launch"))["table.txt"], table);
}
