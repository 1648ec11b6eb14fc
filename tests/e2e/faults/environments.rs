//! Installing wheels into a Python environment and removing them, under every fault.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kpm_format::Digest;
use tempfile::TempDir;

use super::PROFILE;
use super::disk::{Disk, Fault, Kind};
use super::scene::{Scene, world_folder};
use super::sweep::{Job, Outcome, View, sparingly};
use crate::support::{Run, World, files_under, repository};

const VENV: &str = "user/project/.venv";

/// A project whose environment has version 1 of a wheel, and whose lockfile has version 2.
struct Project {
    world: World,
    site: PathBuf,
    /// The environment's files before the first install.
    empty: Vec<PathBuf>,
    _interpreter: TempDir,
}

impl Project {
    fn new() -> Option<Self> {
        let world = World::in_memory();
        let interpreter = answer_for(&world, world.venv(".venv")?);
        let (site, empty) = (world.path(world.site(".venv")), files_under(&world.path(".venv")));
        publish(&world, 1);
        world.kpm(&format!("install acme/ops@1 --profile {PROFILE}")).succeeds();
        publish(&world, 2);
        world.edit("kpm.toml", "\"acme/ops\" = \"1\"", "\"acme/ops\" = \"2\"");
        world.kpm("lock").succeeds();
        Some(Self { world, site, empty, _interpreter: interpreter })
    }

    /// For each version, whether pip lists it, and which of its files are then wrong.
    fn listed(&self) -> View {
        let state = |version| {
            let dist_info = self.site.join(format!("ops-{version}.dist-info"));
            let Ok(rows) = fs_err::read_to_string(dist_info.join("RECORD")) else {
                return if dist_info.exists() { "no RECORD" } else { "absent" }.into();
            };
            let is_wrong = |row: &&str| {
                let [path, hash, _] = Vec::from_iter(row.split(','))[..] else { return true };
                let Ok(bytes) = fs_err::read(self.site.join(path)) else { return true };
                !hash.is_empty()
                    && !hash.ends_with(&URL_SAFE_NO_PAD.encode(Digest::of(&bytes).as_bytes()))
            };
            let wrong = Vec::from_iter(rows.lines().filter(is_wrong));
            format!("{} files, of which these are wrong: {wrong:?}", rows.lines().count())
        };
        [1, 2].map(state).into()
    }
}

/// Replaces the interpreter by a script with its answer. That starts faster, and no fault can make
/// it name a folder outside the world.
fn answer_for(world: &World, python: PathBuf) -> TempDir {
    let question = repository().join("project/src/libraries/interpreter.py");
    let answer = Run::of(world.command(&python).arg("-I").arg(question)).succeeds().stdout;
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("python");
    // A file that this process wrote may still be open in another test's child, and so not run.
    world.write("../answer", format!("#!/bin/sh\nprintf %s '{answer}'\n"));
    Run::of(world.command("cp").arg("../answer").arg(&script)).succeeds();
    fs_err::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    for link in files_under(python.parent().unwrap()).iter().filter(|it| it.is_symlink()) {
        fs_err::remove_file(link).unwrap();
        symlink(&script, link).unwrap();
    }
    folder
}

/// Each version has a script and a data file of its own, which land outside `site-packages`.
fn publish(world: &World, version: u32) {
    let (author, library) = (&world.author, "ops/lib.so");
    let scripts = format!("ops-{version}.dist-info/entry_points.txt");
    let data = format!("ops-{version}.data/data/share/ops{version}.txt");
    author.cuda_library(&format!("tree/{library}"), &vec!["sm_80 sm_90"; version as usize]);
    author.write(format!("tree/{scripts}"), format!("[console_scripts]\nops{version} = ops:run\n"));
    author.write(format!("tree/{data}"), "data");
    let name = format!("ops-{version}-py3-none-any");
    let wheel = author.wheel(&name, "", &[library, &scripts, &data]);
    author.kpm(&format!("publish {wheel} --level 1 --registry {}", World::REGISTRY)).succeeds();
}

#[test]
fn an_upgrade() {
    let Some(project @ Project { world, .. }) = &Project::new() else { return };
    // The store then has the build already.
    world.venv("other");
    world.kpm("install --locked --python other").succeeds();
    fs_err::remove_dir_all(world.path("other")).unwrap();
    Job {
        world,
        run: &|disk| disk.kpm(world, "install --locked --offline").into(),
        view: &|| project.listed(),
        results: &[VENV],
        promise: &|_| false,
        // After any other, the environment may have neither version.
        agree_after: &[Kind::Full, Kind::Interrupt],
        // `patching` sweeps what comes before, in the store.
        only: &|kind, call| call.path.starts_with(VENV) && sparingly(kind, call),
    }
    .under_every_fault();
}

#[test]
fn a_removal() {
    let Some(project @ Project { world, .. }) = &Project::new() else { return };
    let is_locked = || world.read("kpm.lock").contains("acme/ops");
    Job {
        world,
        run: &|disk| match disk.kpm(world, "remove acme/ops") {
            run if run.stderr.contains("is not among") && !is_locked() => Outcome::Done,
            run => run.into(),
        },
        view: &|| [project.listed(), vec![is_locked().to_string()]].concat(),
        results: &["user/project"],
        promise: &|_| false,
        agree_after: &[],
        only: &|kind, call| call.path.starts_with("user/project") && sparingly(kind, call),
    }
    .under_every_fault();
}

#[test]
fn an_install_that_was_killed_can_be_removed_instead() {
    let Some(Project { world, empty, .. }) = &Project::new() else { return };
    let folder = world_folder(world);
    let (start, site) = (Scene::of(&folder), format!("user/project/{}", world.site(".venv")));
    // Before any file has moved, among the moves, and after the last.
    for path in [
        format!("{site}/.kpm-undo-acme.ops"),
        format!("{VENV}/bin/ops2"),
        format!("{site}/ops-2.dist-info"),
    ] {
        start.restore(&folder, &Scene::of(&folder));
        let fault = Fault { kind: Kind::Kill, step: format!("rename {path}"), nth: 1 };
        Disk::new(&folder, "", Some(fault)).kpm(world, "install --locked").exits(137);
        world.kpm("remove acme/ops").succeeds();
        assert_eq!(&files_under(&world.path(".venv")), empty, "{path}");
    }
}

#[test]
fn a_folder_of_the_environment_may_be_on_another_file_system() {
    let Some(project @ Project { world, .. }) = &Project::new() else { return };
    let elsewhere = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs_err::remove_dir_all(world.path(".venv/share")).unwrap();
    symlink(elsewhere.path(), world.path(".venv/share")).unwrap();
    world.kpm("install --locked").succeeds();
    assert_eq!(world.read(elsewhere.path().join("ops2.txt")), "data");
    assert_eq!(project.listed(), ["absent", "11 files, of which these are wrong: []"]);
}
