use kpm_format::{PackageName, Result};
use kpm_project::export::data_files::unpack;
use kpm_project::{Context, Project, bundle_to_read};
use serde_json::json;

use crate::shell::Shell;

/// Print the path of an installed package's data files, or a folder build's prefix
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
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let part = self.file.as_deref().unwrap_or_default();
        let dir =
            bundle_to_read(cx)?.map_or_else(|| Project::find_to_read(cx).map(|it| it.dir), Ok)?;
        let path = unpack(cx, &dir, &self.package, part)?.display().to_string();
        shell.print(&json!({ "path": path }), || path.clone())
    }
}
