use indicatif::DecimalBytes;
use jiff::SignedDuration;
use kpm_format::{Result, ResultExt, text};
use kpm_project::Context;
use kpm_project::registry::NamedRegistry;
use kpm_registry::gc;
use serde_json::json;

use crate::commands::flags::{RegistryFlag, parse_duration};
use crate::shell::Shell;

/// Remove abandoned uploads, temporary files and old indexes. It needs no keys
#[derive(clap::Args)]
#[command(after_help = "Example: kpm registry gc --registry /srv/kernels --dry-run")]
pub(super) struct Args {
    /// Keep whatever was written or in use within this time, which is at least 1h
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_age)]
    older_than: SignedDuration,
    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    registry: RegistryFlag,
}

fn parse_age(typed: &str) -> Result<SignedDuration, &'static str> {
    let age = Some(parse_duration(typed)?).filter(|age| *age >= gc::MIN_AGE);
    age.ok_or("give at least `1h`, since newer files may belong to a publish in progress")
}

impl Args {
    pub(super) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { older_than, dry_run, registry } = self;
        let NamedRegistry { location, id } = NamedRegistry::find(cx, registry.typed())?;
        let removed = cx
            .block_on(gc::collect(cx.storage(&location)?, id, older_than, dry_run))
            .context(|| format!("cannot remove unused files from {location}"))?;
        let bytes = removed.iter().map(|(_, size)| size).sum();
        let paths: Vec<_> = removed.iter().map(|(path, _)| path.as_str()).collect();
        let verb = if dry_run { "Would remove" } else { "Removed" };
        shell.status(
            verb,
            format!("{} ({})", text::count(paths.len(), "file"), DecimalBytes(bytes)),
        );
        let report = json!({
            "deleted_files": paths.len(),
            "deleted_bytes": bytes,
            "paths": paths,
            "dry_run": dry_run,
        });
        shell.print(&report, || if dry_run { paths.join("\n") } else { String::new() })
    }
}
