//! Running kpm on the stand-in for a failing disk, and reading what it did there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use tempfile::NamedTempFile;

use crate::support::{Process, Run, Terminal, kpm_program, repository};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Once,
    Onwards,
    Full,
    Kill,
    Interrupt,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    pub(super) step: String,
    /// Counted from 1, among the calls that are this step.
    pub(super) nth: usize,
}

/// One line of the stand-in's log. Paths start at the world's folder.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) outcome: String,
    /// Such as `rename registry/trust/#`.
    pub(super) step: String,
    pub(super) path: PathBuf,
    pub(super) source: PathBuf,
}

impl Call {
    pub(super) fn name(&self) -> &str {
        self.step.split(' ').next().unwrap()
    }

    pub(super) fn needs_space(&self) -> bool {
        matches!(self.name(), "create" | "write" | "mkdir")
    }

    pub(super) fn changes_the_disk(&self) -> bool {
        let others = ["rename", "exchange", "link", "unlink", "chmod", "touch", "sync", "syncfs"];
        self.needs_space() || others.contains(&self.name())
    }
}

/// The disk under one world, for one or more runs.
pub(super) struct Disk {
    folder: PathBuf,
    log: NamedTempFile,
    quirks: String,
    fault: Option<Fault>,
}

impl Disk {
    pub(super) fn new(folder: &Path, quirks: &str, fault: Option<Fault>) -> Self {
        let log = NamedTempFile::new().unwrap();
        Self { folder: folder.into(), log, quirks: quirks.into(), fault }
    }

    pub(super) fn start(&self, terminal: &Terminal, line: &str) -> Process {
        let fault = self.fault.as_ref().map(|Fault { kind, step, nth }| {
            [format!("{kind:?}").to_lowercase(), step.clone(), nth.to_string()]
        });
        let mut command = terminal.command(stand_in());
        command.arg(&self.folder).arg(self.log.path()).arg(&self.quirks);
        command.args(fault.unwrap_or_default()).arg(kpm_program());
        Process::start(command.args(line.split_whitespace()))
    }

    #[must_use = "check how it ended"]
    pub(super) fn kpm(&self, terminal: &Terminal, line: &str) -> Run {
        self.start(terminal, line).wait()
    }

    pub(super) fn calls(&self) -> Vec<Call> {
        let call = |line: &str| {
            let [outcome, step, path, source] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("the stand-in logged `{line}`");
            };
            let (outcome, step) = (outcome.into(), step.into());
            Call { outcome, step, path: path.into(), source: source.into() }
        };
        fs_err::read_to_string(self.log.path()).unwrap().lines().map(call).collect()
    }

    pub(super) fn has_killed(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.kind == Kind::Kill)
            && self.calls().iter().any(|call| call.outcome == "fault")
    }

    /// How many calls a quirk has changed.
    pub(super) fn quirks_met(&self) -> usize {
        self.calls().iter().filter(|call| call.outcome == "quirk").count()
    }
}

fn stand_in() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let (built, program) = (tempfile::tempdir_in(folder).unwrap(), folder.join("disk"));
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-Wall", "-pthread", "-o"]).arg(built.path().join("disk"));
        Run::of(cc.arg(repository().join("tests/stand-ins/disk.c"))).succeeds();
        // Another run of the tests may be using the one that is there.
        fs_err::rename(built.path().join("disk"), &program).unwrap();
        program
    })
}
