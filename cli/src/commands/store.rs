use indicatif::DecimalBytes;
use kpm_format::{Result, text};
use kpm_project::Context;
use kpm_store::StoreWriter;
use serde_json::json;

use crate::shell::Shell;

/// Show the size of the store that holds installed code, or verify or clean it
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check every file, and remove damaged ones so that `kpm install` fetches them again
    Verify,
    /// Remove what no known project uses
    Gc {
        /// Only say how much would be removed
        #[arg(long)]
        dry_run: bool,
    },
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let store = cx.store()?;
        match self.action {
            None => show(shell, &store),
            Some(Action::Gc { dry_run }) => collect(shell, &store, dry_run),
            Some(Action::Verify) => verify(shell, cx, &store),
        }
    }
}

fn show(shell: &Shell, store: &StoreWriter) -> Result<()> {
    let summary = store.summary()?;
    let (path, projects) = (&summary.location, &summary.projects);
    shell.print(&json!({ "path": path, "size": summary.bytes, "projects": projects }), || {
        let known = text::count(projects.len(), "project");
        let lines: String = projects.iter().map(|project| format!("\n  {project}")).collect();
        format!("{path}: {}, {known}{lines}", DecimalBytes(summary.bytes))
    })
}

fn collect(shell: &Shell, store: &StoreWriter, dry_run: bool) -> Result<()> {
    let collected = store.collect(dry_run)?;
    for error in &collected.unreadable {
        shell.warn(format!("keeping everything, since a project's needs are unknown\n{error}"));
    }
    let (files, bytes) = (collected.files, collected.bytes);
    let report = json!({ "deleted_files": files, "deleted_bytes": bytes, "dry_run": dry_run });
    shell.print(&report, || {
        let verb = if dry_run { "would remove" } else { "removed" };
        format!("{verb} {} ({})", text::count(files, "file"), DecimalBytes(bytes))
    })
}

fn verify(shell: &Shell, cx: &Context, store: &StoreWriter) -> Result<()> {
    let bar = cx.progress("Verifying", store.blob_bytes()?);
    let verification = store.verify(|bytes| bar.inc(bytes))?;
    drop(bar);
    let damaged: Vec<_> = verification.removed.iter().map(|path| path.to_string_lossy()).collect();
    for path in &damaged {
        shell.warn(format!("removed the damaged file `{path}`"));
    }
    shell.print(&json!({ "checked_files": verification.checked, "damaged": damaged }), || {
        let outcome = match damaged.len() {
            0 => "all are intact".into(),
            count => format!("{count} removed; `kpm install` fetches what a project needs again"),
        };
        format!("checked {}: {outcome}", text::count(verification.checked, "file"))
    })
}
