use kpm_format::{PackageName, Result};
use kpm_project::edit::remove::remove;
use kpm_project::{Context, Project};
use serde_json::json;

use super::flags::PythonFlag;
use crate::shell::Shell;

/// Take packages out of the project, and their wheels out of its environment
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Dependencies that kpm.toml lists
    #[arg(required = true, value_name = "PKG")]
    packages: Vec<PackageName>,
    #[command(flatten)]
    python: PythonFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let removed = Project::find(cx)?.change(cx, |project| {
            remove(cx, project, &self.packages, self.python.python.as_deref())
        })?;
        shell.print(&json!({ "removed": removed }), String::new)
    }
}
