//! Bundles, and collecting from the store.

use std::process::Command;

use kpm_runtime::{ErrorKind, Project};
use kpm_signing::{PrivateKey, Publisher};

use crate::support::{
    Run, Terminal, World, contents_under, cubin, digest, files_under, fixture_digest, kpm_program,
    skip, with_changed_byte,
};

const H100: &str = "sm_90@12.9";
const FORMS: [&str; 2] = ["app", "app.kbundle"];

/// A project with a binary for one profile, and IR for another.
fn installed() -> World {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75").publish();
    world.kpm(&format!("install acme/gemm -p {H100} -p sm_80@12.9")).succeeds();
    world
}

fn bundle_bytes(world: &World) -> Vec<u8> {
    world.kpm(&format!("bundle app.kbundle -p {H100}")).succeeds();
    world.bytes("app.kbundle")
}

fn load(project: Result<Project, kpm_runtime::Error>) -> Result<String, kpm_runtime::Error> {
    let project = project?;
    let module = project.package("acme/gemm")?.module_for("kernels", &project.device(H100)?)?;
    Ok(digest(module.bytes()))
}

#[track_caller]
fn assert_loads(user: &Terminal) {
    let loaded = user.load("acme/gemm", "kernels", Some(H100)).unwrap();
    assert_eq!(loaded.digest, fixture_digest(&cubin("sm_90")));
}

#[test]
fn a_moved_bundle_loads_with_no_home_and_says_what_it_lacks() {
    let world = installed();
    for form in FORMS {
        world.kpm(&format!("bundle {form} -p {H100}")).succeeds();
        let node = world.other_machine(form).without_env("HOME").without_env("KPM_HOME");
        fs_err::rename(world.path(form), node.path(form)).unwrap();
        assert_loads(&if form == "app" { node.cd(form) } else { node.clone() });

        let node = node.env("KPM_PROJECT", form);
        node.changing_nothing(|| {
            assert_eq!(node.exported(H100), [fixture_digest(&cubin("sm_90"))].into());
            node.kpm("list").succeeds().prints(H100).never_mentions("sm_80");
            node.kpm("install acme/gemm").fails().says("is a bundle");
            let lacking = node.load("acme/gemm", "kernels", Some("sm_80@12.9")).unwrap_err();
            lacking.is(ErrorKind::NotInstalled).says("kpm bundle --profile sm_80");
        });
    }
}

#[test]
#[cfg(unix)]
fn a_bundle_is_as_private_as_the_umask_says() {
    use std::os::unix::fs::PermissionsExt;
    let world = installed();
    for form in FORMS {
        let script = r#"umask 077; "$0" bundle "$1""#;
        Run::of(world.command("sh").args(["-c", script]).arg(kpm_program()).arg(form)).succeeds();
        assert_eq!(world.path(form).metadata().unwrap().permissions().mode() & 0o77, 0, "{form}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn another_user_reads_a_bundle_with_no_network() {
    let as_nobody = ["--net", "--setuid=65534", "--setgid=65534"];
    let probe = Command::new("unshare").args(as_nobody).arg("true").output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        return skip("becoming another user with no network takes root and `unshare`");
    }
    let (world, public) = (installed(), tempfile::tempdir().unwrap());
    let script = r#"umask 022; "$0" bundle "$1/$2" && cp "$0" "$1/kpm" && mkdir -p "$1/out" &&
        chmod 755 "$1" "$1/kpm" && chmod 777 "$1/out""#;
    for form in FORMS {
        let mut build = world.command("sh");
        Run::of(build.args(["-c", script]).arg(kpm_program()).arg(public.path()).arg(form))
            .succeeds();
        let node = world.cd(public.path()).without_env("HOME").without_env("KPM_HOME");
        let mut export = node.env("KPM_PROJECT", form).command("unshare");
        let out = format!("out/{form}");
        Run::of(export.args(as_nobody).args(["./kpm", "export", &out, "-p", H100])).succeeds();
        let exported: Vec<_> = contents_under(&node.path(out)).into_values().collect();
        assert_eq!(exported, [fixture_digest(&cubin("sm_90"))]);
    }
}

#[test]
fn a_bundle_is_reproducible_and_replaces_only_a_bundle() {
    let world = installed();
    let other = world.checkout("other");
    for _ in 0..2 {
        world.kpm("bundle app").succeeds();
        assert_eq!(bundle_bytes(&world), {
            other.kpm(&format!("bundle app.kbundle -p {H100}")).succeeds();
            other.bytes("app.kbundle")
        });
    }
    world.write("app/notes.txt", "mine");
    world.write("app.kbundle", "mine");
    world.changing_nothing(|| {
        for destination in ["app", "app.kbundle", ".", "kpm.toml"] {
            world.kpm(&format!("bundle {destination}")).fails().says("earlier bundle");
        }
        world.kpm("bundle thin --no-ir").exits(3).says("sm_80");
    });
}

#[test]
fn a_changed_byte_never_reaches_the_caller() {
    let (world, expected) = (installed(), fixture_digest(&cubin("sm_90")));
    let whole = bundle_bytes(&world);
    assert_eq!(load(Project::from_bytes(whole.clone())).unwrap(), expected);
    for offset in (0..whole.len()).step_by(61) {
        let mut changed = whole.clone();
        changed[offset] ^= 1;
        match load(Project::from_bytes(changed)) {
            Ok(loaded) => assert_eq!(loaded, expected),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Integrity, "{offset}: {error}"),
        }
    }
    world.kpm(&format!("bundle app -p {H100}")).succeeds();
    for file in files_under(&world.path("app")) {
        with_changed_byte(&file, world.bytes(&file).len() / 2, || {
            let error = load(Project::open(world.path("app"))).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Integrity, "{error}");
        });
    }
}

/// Adds a keyset that revokes the locked release, beside the one keyset that `store` has.
fn revoke(world: &World, store: &std::path::Path) -> std::path::PathBuf {
    let key = world.author.read(&files_under(&world.author.kpm_home().join("keys"))[0]);
    let key = PrivateKey::from_openssh(&key, None).unwrap();
    let lock = kpm_format::lockfile::Lockfile::parse(&world.bytes("kpm.lock")).unwrap();
    let releases = lock.packages.values().map(|locked| locked.release).collect();
    let first = files_under(&store.join("v1/publishers")).remove(0);
    let publisher = Publisher::from_json(&world.bytes(&first)).unwrap();
    let revoking = publisher.extend(&[key], |next| next.link.revoked.releases = releases);
    let second = first.with_file_name(format!("{:020}", 2));
    world.write(&second, revoking.unwrap().to_json());
    second
}

#[test]
fn a_revoked_release_neither_loads_from_a_bundle_nor_enters_one() {
    let world = installed();
    world.kpm("bundle app").succeeds();
    revoke(&world, &world.path("app"));
    let refusal = world.cd("app").load("acme/gemm", "kernels", Some(H100)).unwrap_err();
    refusal.is(ErrorKind::Integrity).says("revoked");
    revoke(&world, &world.store());
    world.kpm("bundle again").exits(4).says("revoked");
    assert!(!world.has("again"));
}

#[test]
fn an_archive_answers_at_load_to_its_own_registry_alone() {
    let world = World::new();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let install = |user: &Terminal| user.kpm_with("install", &[&archive.path, &"-p", &H100]);
    install(&world).succeeds();
    revoke(&world, &world.store());
    let refusal = world.load("acme/gemm", "kernels", Some(H100)).unwrap_err();
    refusal.is(ErrorKind::Integrity).says("revoked");

    let unbound = world.cd("../unbound");
    install(&unbound).succeeds();
    assert_loads(&unbound);
}

#[test]
fn gc_takes_only_what_no_project_uses() {
    let world = installed();
    let elsewhere = world.other_machine("elsewhere").env("KPM_STORE", world.store());
    let stored = || files_under(&world.store().join("v1/releases"));
    world.kpm("store gc").succeeds();
    world.kpm("install --locked --offline").succeeds().says("nothing to fetch");
    assert_eq!(world.kpm("store --json").json()["projects"].as_array().unwrap().len(), 1);

    world.write("kpm.lock", "<<<<<<< ours");
    world.kpm("store gc").succeeds().says("keeping everything");
    fs_err::remove_dir_all(world.path("")).unwrap();
    elsewhere.kpm("store gc --dry-run").succeeds().prints("would remove");
    assert_eq!(stored().len(), 1);
    elsewhere.kpm("store gc").succeeds();
    assert_eq!(stored().len(), 0);
    for (folder, files) in [("projects", 0), ("publishers", 1), ("registries", 1)] {
        assert_eq!(files_under(&world.store().join("v1").join(folder)).len(), files);
    }
}

#[test]
fn an_install_that_races_gc_leaves_a_project_that_loads() {
    let world = installed();
    for _ in 0..10 {
        fs_err::remove_file(world.path("kpm.lock")).unwrap();
        let racers = ["store gc", "install", "store gc"].map(|line| world.start(line));
        for racer in racers {
            racer.wait().succeeds();
        }
        assert_loads(&world);
    }
}
