use kpm_format::text;

use crate::error::Result;
use crate::ops::store::StoreWriter;
use crate::shell::{Shell, size};

/// Show the size of the store that holds installed code, or look after it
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
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let store = StoreWriter::locate()?;
        match self.action {
            None => {
                let summary = store.summary()?;
                shell.report(&summary, || {
                    let known = text::count(summary.projects.len(), "project");
                    let head = format!("{}: {}, {known}", summary.location, size(summary.bytes));
                    summary.projects.iter().fold(head, |text, path| format!("{text}\n  {path}"))
                })
            }
            Some(Action::Gc { dry_run }) => {
                let collected = store.collect(shell, dry_run)?;
                shell.report(&collected, || {
                    let verb = if dry_run { "would remove" } else { "removed" };
                    let files = text::count(collected.files, "file");
                    format!("{verb} {files} ({})", size(collected.bytes))
                })
            }
            Some(Action::Verify) => {
                let bar = shell.progress("Verifying", store.blob_bytes()?);
                let verification = store.verify(|bytes| bar.inc(bytes))?;
                drop(bar);
                for path in &verification.removed {
                    shell.warn(format!("removed the damaged file `{}`", path.display()));
                }
                shell.report(&verification, || {
                    let outcome = match verification.removed.len() {
                        0 => "all are intact".into(),
                        removed => format!(
                            "{removed} removed; `kpm install` fetches what a project needs again"
                        ),
                    };
                    format!("checked {}: {outcome}", text::count(verification.checked, "file"))
                })
            }
        }
    }
}
