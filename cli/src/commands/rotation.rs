//! `kpm key add`, `retire`, `revoke` and `threshold`.

use kpm_signing::Publisher;
use serde_json::json;

use super::shared::KeyFlag;
use crate::error::{Error, Result};
use crate::ops::keys;
use crate::ops::keysets::{self, Venue};
use crate::ops::spec::ReleaseSpec;
use crate::shell::Shell;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Let another key sign for your publisher ID
    Add(OneKey),
    /// Stop a key from publishing. What it signed stays valid
    Retire(OneKey),
    /// Disown a key that leaked, and sign the good releases again
    Revoke {
        #[command(flatten)]
        one: OneKey,
        /// A release that is not good: revoke it, and do not sign it again
        #[arg(long, value_name = "PKG@VERSION")]
        bad: Vec<ReleaseSpec>,
        /// The threshold from now on, if too few keys would be left for the present one
        #[arg(long)]
        threshold: Option<usize>,
        /// List what would be signed again, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Set how many of your keys must sign
    Threshold {
        count: usize,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Args)]
pub(super) struct OneKey {
    /// A public key (`ed25519:...`), or a private key's name or file
    #[arg(value_name = "KEY")]
    subject: String,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
pub(super) struct Flags {
    /// The registry to tell [default: the only one in kpm.toml, if it has any]
    #[arg(long, value_name = "NAME|LOCATION")]
    registry: Option<String>,
    #[command(flatten)]
    key: KeyFlag,
}

impl Action {
    pub(super) fn run(self, shell: &Shell) -> Result<()> {
        let (Self::Add(OneKey { flags, .. })
        | Self::Retire(OneKey { flags, .. })
        | Self::Revoke { one: OneKey { flags, .. }, .. }
        | Self::Threshold { flags, .. }) = &self;
        let registry = flags.registry.as_deref();
        let venue = match self {
            Self::Revoke { .. } => Some(Venue::open(registry)?),
            _ => Venue::open_if_any(registry)?,
        };
        let mut signer = flags.key.signer_at(shell, registry, false)?;
        if let Some(venue) = &venue {
            signer.publisher = venue.newest(&signer.publisher)?;
        }
        let now = &signer.publisher;
        let listed = |typed: &str| match keys::public(typed)? {
            key if now.ever_listed(&key) => Ok(key),
            key => Err(Error::new(format!("publisher {} never had the key {key}", now.id()))),
        };
        let next = match (&self, &venue) {
            (Self::Add(one), _) => {
                let key = keys::public(&one.subject)?;
                keysets::extend(&signer, |keyset| keyset.link.quorum.keys.extend([key]))?
            }
            (Self::Retire(one), _) => {
                let key = listed(&one.subject)?;
                keysets::extend(&signer, |keyset| keyset.link.quorum.keys.retain(|k| *k != key))?
            }
            (Self::Threshold { count, .. }, _) => {
                keysets::extend(&signer, |keyset| keyset.link.quorum.threshold = *count)?
            }
            (Self::Revoke { .. }, None) => return Err(Error::usage("revoking needs `--registry`")),
            (Self::Revoke { one, bad, threshold, dry_run }, Some(venue)) => {
                let key = listed(&one.subject)?;
                let bad = bad.iter().map(|spec| venue.own_release(spec, now.id()));
                let mut bad = bad.collect::<Result<Vec<_>>>()?;
                bad.retain(|digest| !now.revokes_release(*digest));
                let next = keysets::extend(&signer, |keyset| {
                    let link = &mut keyset.link;
                    link.quorum.keys.remove(&key);
                    link.quorum.threshold = threshold.unwrap_or(link.quorum.threshold);
                    link.revoked.keys.extend((!now.revokes_key(&key)).then(|| key.clone()));
                    link.revoked.releases.extend(bad);
                })?;
                // Signatures go first, so that no good release is ever invalid.
                for release in venue.signed_again(&next, &key, &signer.keys)? {
                    if !dry_run {
                        venue.put_signatures(&release, now)?;
                    }
                    let verb = if *dry_run { "Would sign" } else { "Signed" };
                    shell.status(verb, format!("{} {} again", release.name, release.version));
                }
                if *dry_run {
                    return report(shell, now);
                }
                next
            }
        };
        match &venue {
            Some(venue) => venue.put_keysets(&next)?,
            None => shell.note("a registry learns of this with your next release"),
        }
        keysets::keep(&next)?;
        report(shell, &next)
    }
}

fn report(shell: &Shell, publisher: &Publisher) -> Result<()> {
    let (id, version) = (publisher.id(), publisher.version());
    let kpm_signing::Quorum { keys, threshold } = &publisher.latest().link.quorum;
    let data = json!({ "publisher": id, "version": version, "keys": keys, "threshold": threshold });
    shell.report(&data, || {
        let keys: String = keys.iter().map(|key| format!("\nkey        {key}")).collect();
        format!("publisher  {id}\nkeyset     {version}\nthreshold  {threshold}{keys}")
    })
}
