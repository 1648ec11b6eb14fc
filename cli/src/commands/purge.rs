use kpm_author::owner::{Carrier, PurgePlan};
use kpm_format::{Result, text};
use kpm_project::Context;
use kpm_project::spec::ReleaseSpec;
use serde_json::json;

use super::flags::OwnerFlags;
use crate::shell::Shell;

const MAX_MODULES_SHOWN: usize = 5;

/// Delete a release that leaked something, as the registry's owner
#[derive(clap::Args)]
#[command(after_help = "Example: kpm purge acme/blas@1.2.0 --registry /srv/kernels --dry-run")]
pub(crate) struct Args {
    /// The release, such as acme/blas@1.2.0
    #[arg(value_name = "PKG@VERSION")]
    release: ReleaseSpec,
    /// Why it is gone. Every reader of the registry can see this
    #[arg(long)]
    reason: Option<String>,
    /// Only list the releases that contain its bytes
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: OwnerFlags,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { release, reason, dry_run, flags } = self;
        let mut owner = flags.owner(cx)?;
        let PurgePlan { digest, tombstone, carriers, is_complete } =
            owner.plan_purge(&release, reason.unwrap_or_default())?;
        if !carriers.is_empty() {
            shell.warn(format!(
                "these carry some of its bytes, which stay; purge them too if the leak is there{}",
                carriers.iter().map(describe).collect::<String>()
            ));
        }
        if !is_complete {
            shell.note("its tables are gone, so only releases that share its frames can be found");
        }
        let mut deleted = 0;
        if dry_run {
            shell.status("Would purge", &release);
        } else {
            deleted = owner.purge(digest, tombstone)?;
            shell.status("Purged", format!("{release} ({})", text::count(deleted, "file")));
        }
        let report = json!({
            "name": release.name,
            "version": release.version,
            "release": digest,
            "shared_with": carriers,
            "deleted_files": deleted,
            "dry_run": dry_run,
        });
        shell.print(&report, String::new)
    }
}

fn describe(carrier: &Carrier) -> String {
    let mut parts = Vec::new();
    for (label, modules) in [("holds, unlisted,", &carrier.superseded), ("lists", &carrier.modules)]
    {
        if !modules.is_empty() {
            let names = text::abridge(modules, modules.len(), MAX_MODULES_SHOWN);
            parts.push(format!("{label} {names}"));
        }
    }
    parts.extend(carrier.readme.then(|| "has it as its README".into()));
    parts.extend(carrier.incomplete.then(|| "has a table that cannot be read".into()));
    format!("\n{}@{} {}", carrier.name, carrier.version, parts.join("; "))
}
