use serde_json::json;

use super::shared::KeyFlag;
use crate::error::Result;
use crate::ops::blocking::block_on;
use crate::ops::keysets::{self, Venue};
use crate::ops::publish::Channel;
use crate::ops::spec::ReleaseSpec;
use crate::shell::Shell;

/// Keep new projects from choosing a version
#[derive(clap::Args)]
#[command(after_help = "Example: kpm yank acme/blas@1.2.0 --reason \"wrong results on sm_90\"")]
pub(crate) struct Args {
    #[arg(value_name = "PKG@VERSION")]
    release: ReleaseSpec,
    /// What those who have locked it are told
    #[arg(long)]
    reason: Option<String>,
    /// Take a yank back
    #[arg(long, conflicts_with_all = ["reason", "revoke"])]
    undo: bool,
    /// Also make lockfiles refuse it, for ever. This takes your signing key
    #[arg(long)]
    revoke: bool,
    /// A name from kpm.toml, or a location [default: the only one in kpm.toml]
    #[arg(long, value_name = "NAME|LOCATION")]
    registry: Option<String>,
    #[command(flatten)]
    key: KeyFlag,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let (venue, release) = (Venue::open(self.registry.as_deref())?, &self.release);
        let reason = (!self.undo).then(|| self.reason.as_deref().unwrap_or_default());
        kpm_format::limits::REASON_BYTES.check(reason.map_or(0, str::len) as u64)?;
        if self.revoke {
            let mut signer = self.key.signer_at(shell, self.registry.as_deref(), false)?;
            signer.publisher = venue.newest(&signer.publisher)?;
            let digest = venue.own_release(release, signer.publisher.id())?;
            let is_new = !signer.publisher.revokes_release(digest);
            let next = keysets::extend(&signer, |keyset| {
                keyset.link.revoked.releases.extend(is_new.then_some(digest));
            })?;
            venue.put_keysets(&next)?;
            keysets::keep(&next)?;
        }
        let ReleaseSpec { name, version } = release;
        let changed = match venue.destination.channel()? {
            Channel::Storage(writer) => block_on(writer.yank(name, version, reason))?,
            Channel::Server(remote) => block_on(remote.yank(name, version, reason))?,
        };
        let verb = match (self.revoke, changed, self.undo) {
            (true, ..) => "Revoked",
            (_, false, _) => "Unchanged",
            (.., true) => "Restored",
            _ => "Yanked",
        };
        shell.status(verb, release);
        shell.report(&json!({ "name": name, "version": version, "yanked": reason }), String::new)
    }
}
