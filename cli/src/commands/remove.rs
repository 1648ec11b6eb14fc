use kpm_format::{PackageName, Result};
use serde_json::json;

use crate::ops::project::Project;
use crate::ops::remove::remove;
use crate::shell::Shell;

/// Take packages out of the project
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Dependencies that kpm.toml lists
    #[arg(required = true, value_name = "PKG")]
    packages: Vec<PackageName>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let removed =
            Project::find()?.change(shell, |project| remove(shell, project, &self.packages))?;
        shell.report(&json!({ "removed": removed }), String::new)
    }
}
