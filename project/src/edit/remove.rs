//! Removing packages from a project. No other version or pin changes, so no registry is needed.

use std::collections::BTreeSet;
use std::path::Path;

use kpm_format::{Error, PackageName, Result, text};

use crate::libraries::{self, Destination};
use crate::lock::needed;
use crate::{Context, Project};

/// Returns the named packages, and those that were locked only as their dependencies.
pub fn remove(
    cx: &Context,
    mut project: Project,
    names: &[PackageName],
    python: Option<&Path>,
) -> Result<BTreeSet<PackageName>> {
    let (listed, mut lock) = (project.manifest.dependencies.clone(), project.read_lock()?);
    // A removal that was killed may have saved kpm.toml, and not kpm.lock.
    let is_left_over = |name: &PackageName| {
        lock.as_ref().is_some_and(|lock| {
            (lock.packages.contains_key(name) || lock.folders.contains_key(name))
                && !needed(lock, &project.manifest).contains(name)
        })
    };
    if let Some(name) = names.iter().find(|it| !listed.contains_key(it) && !is_left_over(it)) {
        let problem = format!("`{name}` is not among the dependencies in kpm.toml");
        return Err(Error::new(problem).with_known(listed.keys()));
    }
    for name in names.iter().filter(|name| listed.contains_key(name)) {
        project.remove_dependency(name)?;
    }

    let needed = lock.as_ref().map(|lock| needed(lock, &project.manifest)).unwrap_or_default();
    let mut removed = BTreeSet::from_iter(names.iter().cloned());
    let mut installed = Vec::new();
    if let Some(lock) = &mut lock {
        lock.folders.retain(|name, _| needed.contains(name));
        for (name, locked) in lock.packages.extract_if(.., |name, _| !needed.contains(name)) {
            installed.extend(locked.host_code.then(|| name.clone()));
            removed.insert(name);
            for supplement in locked.supplements.into_keys() {
                project.remove_supplement(&supplement)?;
                removed.insert(supplement);
            }
        }
    }
    let (staying, gone): (Vec<_>, Vec<_>) = removed.iter().partition(|name| needed.contains(name));
    // A budget that names no locked package is an error.
    let budgeted: Vec<_> =
        gone.into_iter().filter(|name| project.manifest.budgets.contains_key(name)).collect();
    budgeted.iter().try_for_each(|name| project.remove_budget(name))?;
    libraries::uninstall(
        cx,
        &Destination { project: &project.dir, python, cpu: None },
        &installed,
    )?;
    project.save(lock.as_ref())?;
    cx.status("Removed", text::join(&removed));
    for name in budgeted {
        cx.note(format!("the budget of `{name}` went with it"));
    }
    for name in staying {
        cx.note(format!("`{name}` stays in kpm.lock, since another package depends on it"));
    }
    Ok(removed)
}
