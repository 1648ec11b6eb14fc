use kpm_format::{PackageName, Result};
use kpm_project::edit::remove::remove;
use kpm_project::{Context, Project};
use serde_json::json;

use crate::shell::Shell;

/// Take packages out of the project
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Dependencies that kpm.toml lists
    #[arg(required = true, value_name = "PKG")]
    packages: Vec<PackageName>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let removed =
            Project::find(cx)?.change(cx, |project| remove(cx, project, &self.packages))?;
        shell.print(&json!({ "removed": removed }), String::new)
    }
}
