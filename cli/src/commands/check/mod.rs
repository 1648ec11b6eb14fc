use std::path::PathBuf;

use kpm_format::Result;
use kpm_project::Context;

use super::flags::OfflineFlag;
use crate::shell::Shell;

mod libraries;
mod project;

const AFTER_HELP: &str = "\
Example: kpm check .venv --profile h100@535.104.05 --profile b200@570

Exits 3 if something cannot run on a profile, and 1 on a damaged file or a broken budget.";

/// Show whether libraries, wheels or the project's packages run on your GPUs. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Libraries, programs, wheels, .conda or .deb packages, or folders [default: the project]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A device to try: a profile such as h100@12.4 or h100@r535, a name from kpm.toml, a saved
    /// file, or a fleet as CSV from nvidia-smi [default: this machine's GPUs, else common ones; for
    /// the project, the profiles in kpm.toml]
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// Leave out a distribution, a folder or files that the application never loads, such as
    /// 'libcufile*'
    #[arg(long, value_name = "PATTERN", requires = "paths")]
    ignore: Vec<String>,
    /// The environment to compare Triton packages with [default: $VIRTUAL_ENV, else the project's .venv]
    #[arg(long, value_name = "VENV", conflicts_with = "paths")]
    python: Option<PathBuf>,
    #[command(flatten)]
    offline: OfflineFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let cx = &self.offline.apply(cx);
        if self.paths.is_empty() {
            project::run(shell, cx, &self.profiles, self.python.as_deref())
        } else {
            libraries::run(shell, cx, &self)
        }
    }
}
