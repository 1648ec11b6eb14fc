use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_format::{Result, text};
use kpm_project::export::bundle::{Bundled, Options, bundle};
use kpm_project::{Context, Project};
use serde_json::json;

use super::flags::OfflineFlag;
use super::json::ReleaseJson;
use crate::shell::Shell;

/// Write the locked code as a folder or one file that loads anywhere, with no store
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder, or a file that ends in .kbundle. An earlier bundle there is replaced
    #[arg(value_name = "DIR|FILE")]
    destination: PathBuf,
    /// Include only this device's code [default: that of every profile]
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// Fail if a profile needs fallback IR, and leave out data files that hold IR
    #[arg(long)]
    no_ir: bool,
    #[command(flatten)]
    offline: OfflineFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let cx = &self.offline.apply(cx);
        let options = Options { profiles: self.profiles, no_ir: self.no_ir };
        let Bundled { lock, profiles, size: bytes, fetched_bytes } =
            bundle(cx, &Project::find(cx)?, &self.destination, &options)?;
        let path = self.destination.display().to_string();
        let contents = format!(
            "{} for {}",
            text::count(lock.packages.len(), "package"),
            text::count(profiles.len(), "profile")
        );
        shell.status("Bundled", format!("{contents} ({}) in {path}", DecimalBytes(bytes)));

        let packages = lock.packages.iter().map(|(name, it)| ReleaseJson::of_locked(name, it));
        let profiles = profiles.iter().map(|(profile, pinned_by)| {
            let profile = profile.to_string();
            json!({ "profile": profile, "pinned_by": pinned_by })
        });
        let report = json!({
            "path": path,
            "size": bytes,
            "packages": packages.collect::<Vec<_>>(),
            "profiles": profiles.collect::<Vec<_>>(),
            "fetched_bytes": fetched_bytes,
        });
        shell.print(&report, String::new)
    }
}
