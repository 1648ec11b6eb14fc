use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_format::{Result, text};
use kpm_project::export::export;
use kpm_project::{Context, Project, bundle_to_read};
use serde_json::json;

use crate::shell::Shell;

/// Write the installed variants that a device gets as plain files
///
/// Each module becomes DIR/NAMESPACE/NAME/MODULE.EXTENSION, and each data file keeps its path.
/// Files that an earlier export wrote there, and this one lacks, are removed.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to write to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The device [default: this machine's]
    #[arg(long, short, value_name = "P")]
    profile: Option<String>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let dir = match bundle_to_read(cx)? {
            Some(bundle) => bundle,
            None => Project::find_to_read(cx)?.dir,
        };
        let files = export(cx, &dir, self.profile.as_deref(), &self.folder)?;
        let total = DecimalBytes(files.iter().map(|file| file.size).sum());
        shell.status(
            "Exported",
            format!("{} ({total}) to {}", text::count(files.len(), "file"), self.folder.display()),
        );
        shell.print(&json!({ "files": files }), String::new)
    }
}
