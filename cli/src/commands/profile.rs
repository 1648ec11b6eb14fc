use kpm_format::Result;
use kpm_format::text::columns;
use kpm_project::edit::profiles::{add, remove};
use kpm_project::{Context, Project};
use serde_json::json;

use super::flags::OfflineFlag;
use crate::shell::Shell;

/// Show or change the devices that the project is locked for
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the profiles (the default)
    List,
    /// Add or replace a profile, and pin every package for it
    #[command(after_help = "Example: kpm profile add train h100@12.4")]
    Add {
        /// What kpm.toml will call it
        name: String,
        /// A profile such as sm_90@12.4, or a saved file [default: this machine's device]
        #[arg(value_name = "P")]
        profile: Option<String>,
        #[command(flatten)]
        offline: OfflineFlag,
    },
    /// Remove a profile and its pins
    Remove {
        /// Its name in kpm.toml
        name: String,
    },
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let project = match self.action.unwrap_or(Action::List) {
            Action::List => Project::find(cx)?,
            Action::Add { name, profile, offline } => Project::find_or_start(cx)?
                .change(cx, |project| add(&offline.apply(cx), project, &name, profile.clone()))?,
            Action::Remove { name } => {
                Project::find(cx)?.change(cx, |project| remove(cx, project, &name))?
            }
        };
        let rows: Vec<_> =
            project.profiles()?.into_iter().map(|(name, spec)| [name, spec.to_string()]).collect();
        let profiles: Vec<_> = rows
            .iter()
            .map(|[name, profile]| json!({ "name": name, "profile": profile }))
            .collect();
        shell.print(&json!({ "profiles": profiles }), || columns(&rows))
    }
}
