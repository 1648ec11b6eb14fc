use kpm_author::registry::OpenRegistry;
use kpm_author::signer::rotation::Rotation;
use kpm_format::Result;
use kpm_project::Context;
use kpm_project::spec::ReleaseSpec;
use serde_json::json;

use super::flags::{KeyFlag, RegistryFlag};
use crate::shell::Shell;

/// Keep new projects from choosing a version
#[derive(clap::Args)]
#[command(after_help = "Example: kpm yank acme/blas@1.2.0 --reason \"wrong results on sm_90\"")]
pub(crate) struct Args {
    /// The release, such as acme/blas@1.2.0
    #[arg(value_name = "PKG@VERSION")]
    release: ReleaseSpec,
    /// The reason, shown to projects that have locked it
    #[arg(long)]
    reason: Option<String>,
    /// Undo a yank
    #[arg(long, conflicts_with_all = ["reason", "revoke"])]
    undo: bool,
    /// Also make lockfiles refuse it, for ever. This needs your signing key
    #[arg(long)]
    revoke: bool,
    #[command(flatten)]
    registry: RegistryFlag,
    #[command(flatten)]
    key: KeyFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let (registry, release) = (OpenRegistry::open(cx, self.registry.typed())?, &self.release);
        let reason = (!self.undo).then(|| self.reason.as_deref().unwrap_or_default());
        kpm_format::limits::REASON_BYTES.check(reason.map_or(0, str::len) as u64)?;
        let mut changed = false;
        if self.revoke {
            let signer = self.key.signer_at(cx, self.registry.typed(), false)?;
            changed = Rotation::new(cx, signer, Some(&registry))?.revoke_release(release)?;
        }
        changed |= registry.yank(release, reason)?;
        let verb = match (self.revoke, changed, self.undo) {
            (true, ..) => "Revoked",
            (_, false, _) => "Unchanged",
            (.., true) => "Restored",
            _ => "Yanked",
        };
        shell.status(verb, release);
        let report = json!({
            "name": release.name,
            "version": release.version,
            "yanked": !self.undo,
            "reason": reason,
            "changed": changed,
        });
        shell.print(&report, String::new)
    }
}
