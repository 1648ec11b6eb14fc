use kpm_format::lockfile::Lockfile;
use kpm_format::{Digest, PackageName, Result};
use serde_json::json;

use super::flags::OfflineFlag;
use crate::ops::lock::{Locker, Resolution};
use crate::ops::project::Project;
use crate::ops::sources::Sources;
use crate::ops::update::{Change, changes, update};
use crate::ops::{budgets, diff};
use crate::shell::{Shell, columns};

/// Move packages to the newest versions that cover every profile
///
/// This changes kpm.lock and fetches no code; `kpm install` does that.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The packages to move; the others stay [default: all]
    #[arg(value_name = "PKG")]
    packages: Vec<PackageName>,
    /// Accept this publisher in place of the one that kpm.lock pins
    #[arg(long, value_name = "ID")]
    publisher: Option<Digest>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    offline: OfflineFlag,
}

/// Bring kpm.lock up to date with kpm.toml, moving as little as possible
///
/// This needs no GPU and fetches no code.
#[derive(clap::Args)]
pub(crate) struct LockArgs {
    #[command(flatten)]
    offline: OfflineFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        Project::find()?.change(shell, |project| {
            let sources = Sources::new(shell, &project, self.offline.offline)?;
            let old = project.read_lock()?.unwrap_or_default();
            let new = update(&sources, &project, &old, &self.packages, self.publisher)?;
            finish(&sources, &project, &old, &new, self.dry_run)
        })
    }
}

impl LockArgs {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        Project::find()?.change(shell, |project| {
            let sources = Sources::new(shell, &project, self.offline.offline)?;
            let old = project.read_lock()?.unwrap_or_default();
            finish(&sources, &project, &old, &Locker::new(&sources, &old).lock(&project)?, false)
        })
    }
}

fn finish(
    sources: &Sources,
    project: &Project,
    old: &Lockfile,
    new: &Resolution,
    dry_run: bool,
) -> Result<()> {
    let (shell, changes) = (sources.shell, changes(old, &new.lock));
    diff::of_pins(sources, old, new)?.iter().for_each(|summary| shell.status("Compared", summary));
    budgets::enforce(sources, &project.manifest, old, new)?;
    let is_first = project.read_lock()?.is_none();
    if !dry_run {
        project.save(Some(&new.lock))?;
    }
    let changed = is_first || new.lock.without_drafts() != old.without_drafts();
    shell.report(&json!({ "changes": changes, "changed": changed, "dry_run": dry_run }), || {
        columns(&changes.iter().map(row).collect::<Vec<_>>())
    })?;
    if new.lock.profiles.is_empty() && !new.lock.packages.is_empty() {
        shell.warn(
            "the project has no profiles, so no code is pinned; add one with `kpm profile add`",
        );
    }
    if dry_run {
        shell.note("this was a dry run, so kpm.lock is as it was");
    } else if changed {
        shell.status("Locked", "kpm.lock has changed; `kpm install` fetches the code");
    } else if new.lock == *old {
        shell.status("Unchanged", "kpm.lock is up to date");
    } else {
        let message = "kpm.lock is up to date; `kpm install` takes a folder's new code";
        shell.status("Unchanged", message);
    }
    Ok(())
}

fn row(Change { name, old, new }: &Change) -> [String; 2] {
    let change = match (old, new) {
        (Some(old), Some(new)) => format!("{old} -> {new}"),
        (None, Some(new)) => format!("{new} (added)"),
        (_, None) => "(removed)".into(),
    };
    [name.to_string(), change]
}
