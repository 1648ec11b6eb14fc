use kpm_format::{PackageName, text};
use serde_json::json;

use crate::error::{Error, Result};
use crate::ops::lock::needed;
use crate::ops::project::Project;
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
        let mut project = Project::find()?;
        let listed: Vec<_> =
            project.manifest.dependencies.keys().map(ToString::to_string).collect();
        for name in &self.packages {
            if !listed.contains(&name.to_string()) {
                return Err(Error::new(format!(
                    "`{name}` is not among the dependencies in kpm.toml"
                ))
                .with_known(&listed));
            }
            project.remove_dependency(name)?;
        }
        // Dropping packages changes no other's version or pin, so this needs no registry.
        let mut lock = project.read_lock()?;
        let mut removed = std::collections::BTreeSet::from_iter(self.packages);
        if let Some(lock) = &mut lock {
            let needed = needed(lock, &project.manifest);
            lock.folders.retain(|name, _| needed.contains(name));
            for (name, locked) in lock.packages.extract_if(.., |name, _| !needed.contains(name)) {
                removed.insert(name);
                for supplement in locked.supplements.into_keys() {
                    project.remove_supplement(&supplement)?;
                    removed.insert(supplement);
                }
            }
        }
        let stays = |name: &&PackageName| {
            lock.as_ref().is_some_and(|lock| needed(lock, &project.manifest).contains(*name))
        };
        let (staying, gone): (Vec<_>, Vec<_>) = removed.iter().partition(stays);
        // A budget that names no locked package is an error.
        let budgeted: Vec<_> =
            gone.into_iter().filter(|name| project.manifest.budgets.contains_key(name)).collect();
        budgeted.iter().try_for_each(|name| project.remove_budget(name))?;
        project.save(lock.as_ref())?;
        shell.status("Removed", text::join(&removed));
        for name in budgeted {
            shell.note(format!("the budget of `{name}` went with it"));
        }
        for name in staying {
            shell.note(format!("`{name}` stays in kpm.lock, since another package depends on it"));
        }
        shell.report(&json!({ "removed": removed }), String::new)
    }
}
