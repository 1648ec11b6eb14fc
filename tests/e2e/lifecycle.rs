//! The life of keys and releases: rotating, yanking, revoking, purging and recovering.

use crate::support::{Run, Terminal, World, contents_under, files_under, with_changed_byte};

mod retired;

/// Runs one of the author's commands on the registry. The author owns it too.
fn govern(world: &World, line: &str) -> Run {
    world.author.kpm(&format!("{line} --registry {}", World::REGISTRY))
}

pub(crate) fn gemm(world: &World, version: &str) -> Terminal {
    world.package("acme/gemm", version).cubin("sm_90").data("version.txt", version).folder()
}

fn publish(world: &World, folder: &Terminal, flags: &str) -> Run {
    folder.kpm_with(&format!("publish {flags} --registry"), &[&world.path(World::REGISTRY)])
}

/// The user has locked the last of these versions.
fn with_versions(versions: &[&str]) -> World {
    let world = World::new();
    for version in versions {
        publish(&world, &gemm(&world, version), "").succeeds();
    }
    world.kpm("install acme/gemm@1 --profile sm_90@12.4").succeeds();
    world
}

#[track_caller]
pub(crate) fn assert_updates_to(world: &Terminal, version: &str) {
    world.kpm("update").succeeds().never_mentions("does not continue");
    assert!(world.read("kpm.lock").contains(&format!("\"{version}\"")));
}

#[test]
fn a_project_follows_a_rotation_and_ci_needs_only_the_new_key() {
    let world = with_versions(&["1.0.0"]);
    world.author.kpm("key new second").succeeds();
    govern(&world, "key add second").succeeds().prints(&world.publisher_id);
    govern(&world, "key retire default").exits(5);
    govern(&world, "key retire default --key second").succeeds();
    world.changing_nothing(|| world.kpm("install --locked").succeeds());

    let folder = gemm(&world, "1.1.0");
    publish(&world, &folder, "").exits(4).says("current keys");
    let ci = folder.env("KPM_SIGNING_KEY", folder.read(folder.kpm_home().join("keys/second")));
    fs_err::remove_dir_all(ci.kpm_home().join("publishers")).unwrap();
    ci.edit("kpm.toml", "[package]", &format!("[package]\npublisher = \"{}\"", world.publisher_id));
    publish(&world, &ci, "").succeeds();
    assert_updates_to(&world, "1.1.0");
}

#[test]
fn thresholds_take_several_keys() {
    let (world, both) = (World::new(), "--key default --key second");
    world.author.kpm("key new second").succeeds();
    for group in ["key", "registry key"] {
        govern(&world, &format!("{group} add second")).succeeds();
        govern(&world, &format!("{group} threshold 2")).exits(5);
        govern(&world, &format!("{group} threshold 2 {both}")).succeeds();
    }
    let folder = gemm(&world, "1.0.0");
    publish(&world, &folder, "").exits(4);
    publish(&world, &folder, both).succeeds();
    govern(&world, "registry revoke acme/gemm@1.0.0").exits(5);
}

#[test]
fn revoking_a_key_keeps_the_good_releases() {
    let world = with_versions(&["1.0.0"]);
    publish(&world, &gemm(&world, "1.1.0"), "").succeeds();
    world.author.kpm("key new second").succeeds();
    govern(&world, "key add second").succeeds();
    let revoke = "key revoke default --key second --bad acme/gemm@1.1.0 --yes";
    govern(&world, revoke).succeeds().says("1.0.0 again").never_mentions("1.1.0");
    world.kpm("install --locked").succeeds();
    world.load("acme/gemm", "kernels", Some("sm_90@12.4")).unwrap();
    world.kpm("install acme/gemm@1.1.0").fails().says("revoked");
}

#[test]
fn a_revoked_release_neither_installs_nor_loads() {
    for revoke in ["yank --revoke", "registry revoke"] {
        let world = with_versions(&["1.0.0"]);
        govern(&world, &format!("{revoke} acme/gemm@1.0.0")).succeeds();
        world.changing_nothing(|| world.kpm("install --locked").exits(4).says("revoked"));
        world.load("acme/gemm", "kernels", Some("sm_90@12.4")).unwrap_err().says("revoked");
    }
}

#[test]
fn the_owner_says_which_keysets_outlive_a_revoked_key() {
    let world = with_versions(&["1.0.0"]);
    world.author.kpm("key new second").succeeds();
    govern(&world, "key add second").succeeds();
    govern(&world, "registry key add second").succeeds();
    let revoke = "registry key revoke default --key second";
    govern(&world, revoke).exits(2).says("keyset 2");
    govern(&world, &format!("{revoke} --endorse 2")).succeeds().prints("endorsed");
    world.kpm("install --locked").exits(4).says("revoked key");
    govern(&world, "key revoke default --key second --yes").succeeds();
    world.kpm("install --locked").succeeds();
}

#[test]
fn what_a_thief_published_after_rotating_stops_no_mirror() {
    let world = with_versions(&["1.0.0"]);
    for line in ["key new owner", "key new thief"] {
        world.author.kpm(line).succeeds();
    }
    govern(&world, "registry key add owner").succeeds();
    govern(&world, "key add thief").succeeds();
    publish(&world, &gemm(&world, "1.1.0"), "--key thief").succeeds();
    govern(&world, "registry key revoke default --key owner --endorse 1").succeeds();

    world.kpm(&format!("mirror {} copy", World::REGISTRY)).succeeds();
    world.changing_nothing(|| world.kpm("update").exits(4));
}

#[test]
fn retiring_the_index_key_makes_another() {
    let world = with_versions(&["1.0.0"]);
    let index_key = |run: Run| run.json()["index_keys"][0].as_str().unwrap().to_owned();
    let old = index_key(govern(&world, "registry show --json"));
    assert_ne!(index_key(govern(&world, &format!("registry key retire {old} --json"))), old);
    publish(&world, &gemm(&world, "1.1.0"), "").succeeds();
    assert_updates_to(&world, "1.1.0");
}

#[test]
fn a_yanked_version_installs_only_from_a_lockfile() {
    let world = with_versions(&["1.0.0", "1.1.0"]);
    govern(&world, "yank acme/gemm@1.1.0 --reason miscompiled").succeeds();
    world.kpm("install --locked").succeeds().says("miscompiled");
    fs_err::remove_file(world.path("kpm.lock")).unwrap();
    world.kpm("install").succeeds();
    assert!(world.read("kpm.lock").contains("\"1.0.0\""));
    govern(&world, "yank acme/gemm@1.1.0 --undo").succeeds();
    assert_updates_to(&world, "1.1.0");
}

#[test]
fn another_publisher_needs_a_grant_and_the_projects_consent() {
    let world = with_versions(&["1.0.0"]);
    let heir = world.author.kpm("key new heir").succeeds().id();
    publish(&world, &gemm(&world, "1.1.0"), "--key heir").exits(4).says("grant");
    govern(&world, &format!("registry grant acme {heir}")).succeeds();
    publish(&world, &gemm(&world, "1.1.0"), "--key heir").succeeds();
    govern(&world, &format!("registry grant acme {heir} --undo")).succeeds();
    publish(&world, &gemm(&world, "1.2.0"), "--key heir").exits(4).says("grant");
    world.changing_nothing(|| world.kpm("update").fails().says("--publisher"));
    world.kpm(&format!("update --publisher {heir}")).succeeds();
    assert!(world.read("kpm.lock").contains(&heir));
}

#[test]
fn an_expired_head_blocks_only_new_resolution() {
    let world = with_versions(&["1.0.0"]);
    govern(&world, "registry expiry --max-head-age 1s").succeeds();
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let refusal = world.changing_nothing(|| world.kpm("update").exits(4).says("expired"));
    let is_time = |word: &&str| word.starts_with("20") && word.contains(':');
    assert_eq!(refusal.stderr.split_whitespace().filter(is_time).count(), 2, "{refusal}");
    for line in ["install --locked", "install", "bundle out"] {
        world.kpm(line).succeeds().says("may be hiding revocations");
    }
    govern(&world, "registry expiry --max-head-age never").succeeds();
    assert_updates_to(&world, "1.0.0");
}

#[test]
fn a_purged_release_is_gone_for_good() {
    let world = with_versions(&["1.0.0"]);
    let stored = || contents_under(&world.path(World::REGISTRY));
    let before = stored();
    let leaky = world.package("acme/gemm", "1.1.0").cubin("sm_90").ptx("compute_75").folder();
    publish(&world, &leaky, "").succeeds();
    assert_updates_to(&world, "1.1.0");
    let is_leak = |path: &&String| path.contains("/ir/") || path.contains("/releases/");
    let published = stored();
    let leaked: Vec<_> =
        published.keys().filter(is_leak).filter(|p| !before.contains_key(*p)).collect();
    assert_eq!(leaked.len(), 2);

    govern(&world, "purge acme/gemm@1.1.0 --reason leak").succeeds().says("acme/gemm@1.0.0");
    assert!(stored().values().all(|kept| leaked.iter().all(|path| published[*path] != *kept)));
    govern(&world, "purge acme/gemm@1.1.0").succeeds().says("0 files");
    world.kpm("install --locked").exits(4).says("purged this release: leak");
    publish(&world, &leaky, "").fails().says("purged");
    publish(&world, &gemm(&world, "1.1.0"), "").fails().says("purged");
    govern(&world, "registry recover").succeeds();
    world.kpm("install acme/gemm@1.0.0").succeeds();
}

#[test]
fn clients_work_again_after_a_restore_and_recover() {
    let world = with_versions(&["1.0.0"]);
    let registry = world.path(World::REGISTRY);
    let backup: Vec<_> = files_under(&registry).into_iter().map(|f| (world.bytes(&f), f)).collect();
    let grant = format!("registry grant labs {}", world.publisher_id);
    govern(&world, &grant).succeeds();
    world.kpm("install --locked").succeeds();
    fs_err::remove_dir_all(&registry).unwrap();
    backup.iter().for_each(|(bytes, file)| world.write(file, bytes));

    world.kpm("install --locked").succeeds().says("does not continue");
    govern(&world, &grant).fails().says("recover");
    govern(&world, "registry recover").succeeds().prints("labs");
    publish(&world, &gemm(&world, "1.1.0"), "").succeeds();
    assert_updates_to(&world, "1.1.0");
}

#[test]
fn neither_an_older_head_nor_a_fork_nor_going_offline_hides_a_revocation() {
    for revoke in ["yank --revoke", "registry revoke"] {
        let world = with_versions(&["1.0.0"]);
        world.kpm("install --locked --offline").succeeds().says("last refreshed");
        world.kpm(&format!("mirror {} ../../old", World::REGISTRY)).succeeds();
        govern(&world, &format!("{revoke} acme/gemm@1.0.0")).succeeds();
        world.kpm("install --locked").exits(4).says("revoked");
        world.kpm("install --locked --offline").exits(4).says("revoked");

        world.kpm("registry add main ../../old").succeeds();
        // The fork is behind the remembered head at first, then level with it, then ahead.
        for reason in ["a", "b", "c", "d"] {
            world.changing_nothing(|| world.kpm("install --locked").exits(4).says("revoked"));
            let yank = format!("yank acme/gemm@1.0.0 --reason {reason} --registry ../../old");
            world.author.kpm(&yank).succeeds();
        }
        world.load("acme/gemm", "kernels", Some("sm_90@12.4")).unwrap_err().says("revoked");
    }
}

#[test]
fn recover_stops_at_a_damaged_blob() {
    let world = World::unconnected();
    let hex = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish().frame_of("sm_90");
    let registry = world.cd(World::REGISTRY);
    with_changed_byte(&registry.path(format!("packages/acme/gemm/blobs/{hex}")), 9, || {
        registry.changing_nothing(|| govern(&world, "registry recover").exits(4).says(&hex));
        govern(&world, "registry recover --allow-damage").succeeds().says("acme/gemm");
    });
}

#[test]
fn an_archive_in_a_bound_namespace_must_match_its_grant() {
    let world = World::unconnected();
    world.kpm(&format!("registry add main {} --namespace acme", World::REGISTRY)).succeeds();
    let (folder, archive) = (gemm(&world, "1.0.0"), world.path("gemm.kpkg"));
    let install = || world.kpm("install gemm.kpkg --profile sm_90@12.4");
    world.author.kpm("key new stranger").succeeds();
    folder.kpm_with("pack --key stranger -o", &[&archive]).succeeds();
    world.changing_nothing(|| install().exits(4).says("grant"));
    folder.kpm_with("pack -o", &[&archive]).succeeds();
    install().succeeds();
}

#[test]
fn only_an_owner_changes_the_root() {
    let world = with_versions(&["1.0.0"]);
    let stranger = world.author.kpm("key new stranger").succeeds().id();
    let grant = format!("registry grant acme {stranger}");
    world.cd(World::REGISTRY).changing_nothing(|| {
        for line in ["purge acme/gemm@1.0.0", "registry recover", &grant] {
            govern(&world, &format!("{line} --key stranger")).exits(5);
        }
    });
}

#[test]
fn a_purge_names_a_release_that_shares_only_its_readme() {
    let world = World::unconnected();
    for (version, target, readme) in
        [("1.0.0", "sm_70", "harmless"), ("1.1.0", "sm_80", "leak"), ("1.2.0", "sm_90", "leak")]
    {
        let folder = world.package("acme/gemm", version).cubin(target).folder();
        folder.write("README.md", readme);
        publish(&world, &folder, "").succeeds();
    }
    let dry_run = || govern(&world, "purge acme/gemm@1.2.0 --dry-run").succeeds();
    world.cd(World::REGISTRY).changing_nothing(dry_run).says("@1.1.0").never_mentions("@1.0.0");
}

#[test]
fn a_name_means_the_version_that_install_takes() {
    let world = World::new();
    for version in ["1.0.0", "1.1.0", "2.0.0", "2.2.0", "2.3.0", "2.4.0", "3.0.0-rc.1"] {
        world.package("acme/gemm", version).cubin("sm_90").any_cpu().publish_tested("");
    }
    world.package("acme/gemm", "2.1.0").cubin("sm_80").any_cpu().publish_tested("");
    for withdraw in ["yank acme/gemm@2.2.0", "registry revoke acme/gemm@2.3.0"] {
        govern(&world, withdraw).succeeds();
    }
    govern(&world, "yank --revoke acme/gemm@2.4.0").succeeds();
    let assert_means = |version: &str| {
        world.changing_nothing(|| {
            assert_eq!(world.kpm("inspect acme/gemm --json").succeeds().json()["version"], version);
            world
                .kpm("diff acme/gemm@1.0.0 acme/gemm")
                .succeeds()
                .prints(&format!("-> acme/gemm {version}"));
        });
    };
    assert_means("2.1.0");
    world.kpm("test acme/gemm").succeeds().prints("1 passed");
    world
        .kpm("explain acme/gemm --profile sm_90@12.4")
        .succeeds()
        .says("passed over `acme/gemm` 2.1.0");
    world.kpm("inspect acme/gemm@2.2.0").succeeds().says("yanked");
    world.kpm("inspect acme/gemm@2.4.0").exits(4).says("revoked");

    world.kpm("profile add gpu sm_90@12.4").succeeds();
    assert_means("2.0.0");
    world.kpm("install acme/gemm").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 2.0.0"]);
    world.edit("kpm.toml", "\"2.0.0\"", "\"1\"");
    assert_means("1.1.0");
}

#[test]
fn adding_a_registry_replaces_none_and_takes_no_namespace_from_another() {
    let world = with_versions(&["1.0.0"]);
    let id = world.author.kpm("registry init ../../other --namespace acme,labs").succeeds().id();
    world.changing_nothing(|| {
        for flags in [String::new(), format!("--id {id}")] {
            let add = format!("registry add main ../../other {flags}");
            world.kpm(&add).exits(4).says("another registry").says(&id);
        }
        world.kpm("registry add other ../../other --namespace acme").exits(1).says("would move");
        let narrow = format!("registry add main {} --namespace labs", World::REGISTRY);
        world.kpm(&narrow).exits(1).says("would move to no registry");
    });
    // Nothing is locked from it yet, and it is still `main` that grants the namespace.
    world.kpm("remove acme/gemm").succeeds();
    world.kpm("registry add other ../../other --namespace acme").exits(1).says("would move");
    world.kpm("registry add other ../../other --namespace labs").succeeds();
    world.kpm("registry add other ../../other --namespace more").exits(1).says("move to `main`");
}
