//! One person's shell: a home, a current folder and an environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::process::Process;
use super::{Run, contents_under, kpm_program};

/// Its methods that change something return a new terminal, as a subshell would.
#[derive(Clone)]
pub(crate) struct Terminal {
    scratch: Arc<TempDir>,
    folder: PathBuf,
    environment: BTreeMap<String, OsString>,
}

impl Terminal {
    /// The first terminal on a new machine. It starts in an empty folder, and sees no GPU.
    pub(super) fn on_new_machine(scratch: Arc<TempDir>, name: &str) -> Self {
        let machine = scratch.path().join(name);
        fs_err::create_dir(&machine).unwrap();
        let mut terminal = Self { scratch, folder: machine.clone(), environment: BTreeMap::new() };
        for (variable, folder) in
            [("HOME", "home"), ("KPM_HOME", "kpm-home"), ("TMPDIR", "tmp"), ("KPM_SYSROOT", "root")]
        {
            terminal = terminal.env(variable, machine.join(folder));
        }
        fs_err::create_dir(machine.join("home")).unwrap();
        fs_err::create_dir(machine.join("tmp")).unwrap();
        fs_err::create_dir(machine.join("no-opencl")).unwrap();
        terminal
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("ROCR_VISIBLE_DEVICES", "")
            .env("VK_ICD_FILENAMES", machine.join("no-vulkan-driver.json"))
            .env("OCL_ICD_VENDORS", machine.join("no-opencl"))
            .cd("project")
    }

    /// Someone else in the same world, with no keys and an empty store.
    pub(crate) fn other_machine(&self, name: &str) -> Self {
        Self::on_new_machine(self.scratch.clone(), name)
    }

    /// A new machine that has this project's `kpm.toml` and `kpm.lock`, as after `git clone`.
    pub(crate) fn checkout(&self, name: &str) -> Self {
        let other = self.other_machine(name);
        for file in ["kpm.toml", "kpm.lock"].into_iter().filter(|file| self.has(file)) {
            other.write(file, self.bytes(file));
        }
        other
    }

    /// Makes the folder if it is not there.
    pub(crate) fn cd(&self, folder: impl AsRef<Path>) -> Self {
        let folder = self.path(folder);
        fs_err::create_dir_all(&folder).unwrap();
        Self { folder, ..self.clone() }
    }

    pub(crate) fn env(&self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        let mut terminal = self.clone();
        terminal.environment.insert(variable.into(), value.as_ref().into());
        terminal
    }

    pub(crate) fn without_env(&self, variable: &str) -> Self {
        let mut terminal = self.clone();
        terminal.environment.remove(variable);
        terminal
    }

    /// Where kpm looks for this machine's `/sys` and `/dev`.
    pub(super) fn sysroot(&self) -> PathBuf {
        self.path(&self.environment["KPM_SYSROOT"])
    }

    /// Runs kpm. The line is split at spaces; [`Self::kpm_with`] takes arguments that hold any.
    #[must_use = "check how it ended"]
    pub(crate) fn kpm(&self, line: &str) -> Run {
        self.start(line).wait()
    }

    #[must_use = "check how it ended"]
    pub(crate) fn kpm_with(&self, line: &str, more: &[&dyn AsRef<OsStr>]) -> Run {
        Run::of(self.command(kpm_program()).args(line.split_whitespace()).args(more))
    }

    /// Starts kpm in the background.
    pub(crate) fn start(&self, line: &str) -> Process {
        Process::start(self.command(kpm_program()).args(line.split_whitespace()))
    }

    /// Starts `kpm serve ARGUMENTS` on a free loopback port.
    pub(crate) fn serve(&self, arguments: &str) -> Server {
        let mut process = self.start(&format!("serve {arguments} --listen 127.0.0.1:0"));
        let line = process.first_line();
        let url = line.split_whitespace().find(|word| word.contains("://127.0.0.1:"));
        let url = url.unwrap_or_else(|| panic!("`kpm serve` printed no URL: {line}"));
        Server { url: url.trim_end_matches('/').to_owned(), process }
    }

    /// Any program, in this folder and environment. [`Run::of`] runs it.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear().envs(&self.environment);
        command
    }

    /// The digests of the files that `kpm export` writes for a profile.
    #[track_caller]
    pub(crate) fn exported(&self, profile: &str) -> BTreeSet<String> {
        self.try_export(profile).unwrap_or_else(|run| panic!("the export failed\n{run}"))
    }

    /// Like [`Self::exported`]. A failed export must leave no file.
    pub(crate) fn try_export(&self, profile: &str) -> Result<BTreeSet<String>, Run> {
        let scratch = TempDir::new_in(self.scratch.path()).unwrap();
        let folder = scratch.path().join("exported");
        let run = self.kpm_with("export", &[&folder, &"--profile", &profile]);
        let files: BTreeSet<_> = contents_under(&folder).into_values().collect();
        assert!(run.code == Some(0) || files.is_empty(), "a failed export left files\n{run}");
        if run.code == Some(0) { Ok(files) } else { Err(run) }
    }

    /// Runs `action`, and checks that no file under the current folder came, went or changed.
    #[track_caller]
    pub(crate) fn changing_nothing<T>(&self, action: impl FnOnce() -> T) -> T {
        let before = contents_under(&self.folder);
        let outcome = action();
        assert_eq!(before, contents_under(&self.folder), "the project's files changed");
        outcome
    }

    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.join(relative)
    }

    pub(crate) fn kpm_home(&self) -> PathBuf {
        self.path(&self.environment["KPM_HOME"])
    }

    pub(crate) fn store(&self) -> PathBuf {
        let moved = self.environment.get("KPM_STORE");
        moved.map_or_else(|| self.kpm_home().join("store"), |store| self.path(store))
    }

    pub(crate) fn has(&self, file: impl AsRef<Path>) -> bool {
        self.path(file).exists()
    }

    pub(crate) fn bytes(&self, file: impl AsRef<Path>) -> Vec<u8> {
        fs_err::read(self.path(file)).unwrap()
    }

    pub(crate) fn read(&self, file: impl AsRef<Path>) -> String {
        fs_err::read_to_string(self.path(file)).unwrap()
    }

    pub(crate) fn write(&self, file: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(file);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, contents).unwrap();
    }

    pub(crate) fn append(&self, file: &str, text: &str) {
        self.write(file, format!("{}\n{text}\n", self.read(file)));
    }

    /// Replaces text that must be in the file.
    #[track_caller]
    pub(crate) fn edit(&self, file: &str, from: &str, to: &str) {
        let text = self.read(file);
        assert!(text.contains(from), "`{from}` is not in {file}:\n{text}");
        self.write(file, text.replace(from, to));
    }

    /// The version of each package in `kpm.lock`, as `NAME VERSION`.
    pub(crate) fn locked(&self) -> Vec<String> {
        let lock = kpm_format::lockfile::Lockfile::parse(&self.bytes("kpm.lock")).unwrap();
        lock.packages.iter().map(|(name, locked)| format!("{name} {}", locked.version)).collect()
    }
}

/// A running `kpm serve`. Dropping it stops it.
pub(crate) struct Server {
    /// With no `/` at its end.
    pub(crate) url: String,
    pub(crate) process: Process,
}
