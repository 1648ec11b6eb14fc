use kpm_format::{PackageName, Result};
use serde_json::json;

use crate::ops::data_files::unpack;
use crate::ops::project::Project;
use crate::shell::Shell;

/// Print the path of an installed package's data files, such as its headers
///
/// The files are checked against kpm.lock each time, and written again if they differ.
#[derive(clap::Args)]
#[command(after_help = "Example: cc -I \"$(kpm path acme/blas include)\" main.c")]
pub(crate) struct Args {
    /// A package in kpm.lock
    #[arg(value_name = "PKG")]
    package: PackageName,
    /// A data file, or a folder of them [default: the folder that holds them all]
    file: Option<String>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let part = self.file.as_deref().unwrap_or_default();
        let path =
            unpack(&Project::find_to_read()?.root, &self.package, part)?.display().to_string();
        shell.report(&json!({ "path": path }), || path.clone())
    }
}
