use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_format::{Result, text};
use kpm_project::export::{Options, export};
use kpm_project::{Context, Project, bundle_to_read};
use serde_json::json;

use crate::shell::Shell;

/// Write what a device gets as plain files, and whole libraries as slim wheels
///
/// Each module becomes DIR/NAMESPACE/NAME/MODULE.EXTENSION, and each data file keeps its path. A
/// wheel goes into DIR itself, for `pip install --find-links DIR`.
/// Files that an earlier export wrote there, and this one lacks, are removed.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to write to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The device; repeat it for wheels and folders [default: this machine's]
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// Write wheels and folders with the very files that were packed, for every GPU
    #[arg(long)]
    original: bool,
    /// Write only wheels, as a Python index for each profile in DIR/simple/PROFILE
    #[arg(long, requires = "profiles", conflicts_with = "original")]
    index: bool,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let dir = match bundle_to_read(cx)? {
            Some(bundle) => bundle,
            None => Project::find_to_read(cx)?.dir,
        };
        let options =
            Options { profiles: self.profiles, original: self.original, index: self.index };
        let files = export(cx, &dir, &options, &self.folder)?;
        let total = DecimalBytes(files.iter().map(|file| file.size).sum());
        shell.status(
            "Exported",
            format!("{} ({total}) to {}", text::count(files.len(), "file"), self.folder.display()),
        );
        shell.print(&json!({ "files": files }), String::new)
    }
}
