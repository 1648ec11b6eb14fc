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
        None => ProfileSpec::Complete(this_machine(shell, name)?),
    };
    let mut specs = project.profiles()?;
    let replaced = specs.insert(name.to_owned(), spec.clone());
    let profile = devices::complete(shell, &spec, &groups_of(&locker.solve(&project, &specs)?.0));
    project.set_profile(name, &profile)?;
    let resolution = locker.lock(&project)?;
    budgets::enforce(&sources, &project.manifest, &old, &resolution)?;
    project.save(Some(&resolution.lock))?;
    shell.status(
        if replaced.is_some() { "Replaced" } else { "Added" },
        format!("profile `{name}`; `kpm install --profile {name}` fetches its code"),
    );
    Ok(project)
}

/// The preferred device, unless `name` spells another: whoever types `profile add h100` on a laptop
/// has left out the name, and does not mean the laptop.
fn this_machine(shell: &Shell, name: &str) -> Result<Profile> {
    let device = devices::preferred(devices::local(shell, &Api::ALL.into()))?
        .ok_or_else(|| Error::usage("this machine has no device that kpm knows"))?;
    let (profile, api) = (&device.profile, device.profile.api().as_str());
    match name.parse().map(|spec| kpm_resolver::newest(&spec)) {
        Ok(spelled) if name != api && !spelled.is_same_hardware(profile) => {
            let problem = format!("`{name}` is the name of another device than this `{profile}`");
            let hint = format!(
                "for that device, run `kpm profile add {name} {name}`\n\
                 for this machine's, choose another name"
            );
            Err(Error::usage(problem).with_hint(hint))
        }
        _ => Ok(profile.for_lockfile()),
    }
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
