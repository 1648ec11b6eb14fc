use kpm_format::text::columns;
use kpm_format::{Digest, PackageName, Result};
use kpm_project::Context;
use kpm_project::edit::update::{Accepted, Change, Relocked, changes, lock, update};
use serde_json::json;

use super::flags::{HostCodeFlag, OfflineFlag};
use crate::shell::Shell;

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
    host_code: HostCodeFlag,
    #[command(flatten)]
    offline: OfflineFlag,
}

/// Bring kpm.lock up to date with kpm.toml, moving as little as possible
///
/// This needs no GPU and fetches no code.
#[derive(clap::Args)]
pub(crate) struct LockArgs {
    #[command(flatten)]
    host_code: HostCodeFlag,
    #[command(flatten)]
    offline: OfflineFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { packages, publisher, dry_run, host_code, offline } = self;
        let accepted = Accepted { publisher, host_code: host_code.allow_host_code };
        report(shell, update(&offline.apply(cx), &packages, accepted, dry_run)?, dry_run)
    }
}

impl LockArgs {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        report(shell, lock(&self.offline.apply(cx), self.host_code.allow_host_code)?, false)
    }
}

fn report(shell: &Shell, Relocked { old, new }: Relocked, dry_run: bool) -> Result<()> {
    let (is_first, old) = (old.is_none(), old.unwrap_or_default());
    let changes = changes(&old, &new);
    let changed = is_first || new.without_drafts() != old.without_drafts();
    shell.print(&json!({ "changes": changes, "changed": changed, "dry_run": dry_run }), || {
        columns(&changes.iter().map(row).collect::<Vec<_>>())
    })?;
    if new.profiles.is_empty() && !new.packages.is_empty() {
        shell.warn(
            "the project has no profiles, so no code is pinned; add one with `kpm profile add`",
        );
    }
    if dry_run {
        shell.note("this was a dry run, so kpm.lock is unchanged");
    } else if changed {
        shell.status("Locked", "kpm.lock has changed; `kpm install` fetches the code");
    } else if new == old {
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
