use kpm_format::text;

use crate::error::Result;
use crate::ops::store::StoreWriter;
use crate::shell::Shell;

/// Look after the store that holds installed code
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check every file, and remove damaged ones so that `kpm install` fetches them again
    Verify,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let store = StoreWriter::locate()?;
        match self.action {
            Action::Verify => {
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
