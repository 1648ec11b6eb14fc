use std::ffi::OsString;
use std::path::PathBuf;

use kpm_author::record::{Options, record};
use kpm_format::manifest::Package;
use kpm_format::{PackageName, Result};
use kpm_project::Context;
use semver::Version;

use crate::shell::Shell;

/// Run a Triton program, and write a package folder of all that it compiled
///
/// Recording again adds to the folder. Run `kpm publish` there next.
#[derive(clap::Args)]
#[command(after_help = "\
Example: kpm record --name acme/model --version 1.0.0 -o kernels -p b200 -- python serve.py")]
pub(crate) struct Args {
    /// The package's name
    #[arg(long, value_name = "NS/NAME")]
    name: PackageName,
    /// The package's version, such as 1.2.0
    #[arg(long, value_parser = Package::parse_version)]
    version: Version,
    /// The folder to write or add to
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// Also compile for this GPU, which need not be here, such as h100 or mi300x
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// The program and its arguments
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { name, version, output: folder, profiles, command } = &self;
        let keep_stdout_free = shell.is_json();
        let recorded =
            record(cx, &Options { name, version, folder, profiles, command, keep_stdout_free })?;
        shell.print(&recorded, String::new)
    }
}
