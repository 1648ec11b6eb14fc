use std::path::PathBuf;

use kpm_format::text;

use super::shared::OfflineFlag;
use crate::error::Result;
use crate::ops::bundle::{Options, bundle};
use crate::ops::project::Project;
use crate::shell::{Shell, size};

/// Write the locked code as a folder or one file that loads anywhere, with no store
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder, or a file that ends in .kbundle. An earlier bundle there is replaced
    #[arg(value_name = "DIR|FILE")]
    destination: PathBuf,
    /// Hold only this device's code [default: that of every profile]
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// Fail if a profile needs fallback IR
    #[arg(long)]
    no_ir: bool,
    #[command(flatten)]
    offline: OfflineFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let options =
            Options { profiles: self.profiles, no_ir: self.no_ir, offline: self.offline.offline };
        let bundled = bundle(shell, &Project::find()?, &self.destination, &options)?;
        let packages = text::count(bundled.packages.len(), "package");
        let profiles = text::count(bundled.profiles.len(), "profile");
        let (size, path) = (size(bundled.bytes), self.destination.display());
        shell.status("Bundled", format!("{packages} for {profiles} ({size}) in {path}"));
        shell.report(&bundled, String::new)
    }
}
