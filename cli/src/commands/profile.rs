use kpm_format::api::Api;
use kpm_format::{Profile, ProfileSpec};
use serde_json::json;

use super::shared::OfflineFlag;
use crate::error::{Error, Result};
use crate::ops::budgets;
use crate::ops::devices::{self, Requested};
use crate::ops::lock::{Locker, groups_of};
use crate::ops::project::Project;
use crate::ops::sources::Sources;
use crate::shell::{Shell, columns};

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
        /// A spelling such as sm_90@12.4, or a saved file [default: this machine's device]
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
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let project = match self.action.unwrap_or(Action::List) {
            Action::List => Project::find()?,
            Action::Add { name, profile, offline } => add(shell, &name, profile, offline.offline)?,
            Action::Remove { name } => remove(shell, &name)?,
        };
        let rows: Vec<_> =
            project.profiles()?.into_iter().map(|(name, spec)| [name, spec.to_string()]).collect();
        let profiles: Vec<_> = rows
            .iter()
            .map(|[name, profile]| json!({ "name": name, "profile": profile }))
            .collect();
        shell.report(&json!({ "profiles": profiles }), || columns(&rows))
    }
}

fn add(shell: &Shell, name: &str, typed: Option<String>, offline: bool) -> Result<Project> {
    if name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    {
        return Err(Error::usage(format!("`{name}` is not a profile name")).with_hint(
            "use letters, digits, `-` and `_`, as in `kpm profile add train sm_90@12.4`",
        ));
    }
    let mut project = Project::find_or_start()?;
    let old = project.read_lock()?.unwrap_or_default();
    let sources = Sources::new(shell, &project, offline)?;
    let locker = Locker::new(&sources, &old);
    let spec = match Requested::parse_all(typed.as_slice(), Some(&project))?.pop() {
        Some(requested) => requested.spec,
        None => {
            let device = devices::preferred(devices::local(shell, &Api::ALL.into()))?;
            ProfileSpec::Complete(
                device
                    .ok_or_else(|| Error::usage("this machine has no device that kpm knows"))?
                    .profile
                    .for_lockfile(),
            )
        }
    };
    let mut specs = project.profiles()?;
    specs.insert(name.to_owned(), spec.clone());
    let profile = devices::complete(shell, &spec, &groups_of(&locker.solve(&project, &specs)?.0));
    project.set_profile(name, &profile)?;
    let resolution = locker.lock(&project)?;
    budgets::enforce(&sources, &project.manifest, &old, &resolution)?;
    project.save(Some(&resolution.lock))?;
    shell.status(
        "Added",
        format!("profile `{name}`; `kpm install --profile {name}` fetches its code"),
    );
    Ok(project)
}

fn remove(shell: &Shell, name: &str) -> Result<Project> {
    let mut project = Project::find()?;
    if !project.manifest.profiles.contains_key(name) {
        return Err(Error::new(format!("kpm.toml has no profile `{name}`"))
            .with_known(project.manifest.profiles.keys()));
    }
    project.remove_profile(name)?;
    let mut lock = project.read_lock()?;
    if let Some(lock) = &mut lock {
        lock.profiles.remove(name);
        lock.packages.values_mut().for_each(|locked| drop(locked.pins.remove(name)));
    }
    project.save(lock.as_ref())?;
    shell.status("Removed", format!("profile `{name}`"));
    Ok(project)
}
