//! `kpm key add`, `retire`, `revoke` and `threshold`.

use kpm_author::registry::OpenRegistry;
use kpm_author::signer::rotation::{Revocation, Rotation};
use kpm_format::{Error, Result};
use kpm_project::Context;
use kpm_project::spec::ReleaseSpec;
use kpm_signing::{Publisher, Quorum};
use serde_json::json;

use crate::commands::flags::KeyFlag;
use crate::shell::Shell;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Let another key sign for your publisher ID
    Add(OneKey),
    /// Stop a key from publishing. What it signed stays valid
    Retire(OneKey),
    /// Revoke a key that leaked, and sign the good releases again
    Revoke {
        #[command(flatten)]
        one: OneKey,
        /// A release that is not good: revoke it, and do not sign it again
        #[arg(long, value_name = "PKG@VERSION")]
        bad: Vec<ReleaseSpec>,
        /// The new threshold, if too few keys would be left for the current one
        #[arg(long)]
        threshold: Option<usize>,
        /// List what would be signed again, and write nothing
        #[arg(long)]
        dry_run: bool,
        /// Sign every release that is not `--bad` again, without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// Set how many of your keys must sign
    Threshold {
        /// How many different keys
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
    /// The registry to update [default: the only one in kpm.toml, if it has any]
    #[arg(long, value_name = "NAME|LOCATION")]
    registry: Option<String>,
    #[command(flatten)]
    key: KeyFlag,
}

impl Action {
    pub(super) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let (Self::Add(OneKey { flags, .. })
        | Self::Retire(OneKey { flags, .. })
        | Self::Revoke { one: OneKey { flags, .. }, .. }
        | Self::Threshold { flags, .. }) = &self;
        let typed = flags.registry.as_deref();
        let registry = match self {
            Self::Revoke { .. } => Some(OpenRegistry::open(cx, typed)?),
            _ => OpenRegistry::open_if_any(cx, typed)?,
        };
        let signer = flags.key.signer_at(cx, typed, false)?;
        let rotation = Rotation::new(cx, signer, registry.as_ref())?;
        let publisher = match &self {
            Self::Add(one) => rotation.add_key(&one.subject)?,
            Self::Retire(one) => rotation.retire_key(&one.subject)?,
            Self::Threshold { count, .. } => rotation.set_threshold(*count)?,
            Self::Revoke { one, bad, threshold, dry_run, yes } => {
                let revocation = rotation.plan_revocation(&one.subject, bad, *threshold)?;
                if *dry_run {
                    for release in &revocation.releases {
                        let release = format!("{} {} again", release.name, release.version);
                        shell.status("Would sign", release);
                    }
                    return report(shell, rotation.publisher(), true);
                }
                if !yes && !revocation.releases.is_empty() {
                    confirm(shell, &revocation)?;
                }
                rotation.revoke_key(revocation)?
            }
        };
        report(shell, &publisher, false)
    }
}

/// A thief's releases look like the publisher's own, so only a person can tell them apart.
fn confirm(shell: &Shell, Revocation { next, releases }: &Revocation) -> Result<()> {
    let names: String =
        releases.iter().map(|it| format!("\n  {}@{}", it.name, it.version)).collect();
    let keys = next.latest().link.quorum.keys.iter();
    let keys: String = keys.map(|key| format!("\n  {key}")).collect();
    let plan =
        format!("these releases would be signed again:{names}\nthese keys would stay:{keys}");
    let hint = "name each release that you did not publish with `--bad PKG@VERSION`";
    match shell.confirm(format!("{plan}\nDid you publish every one of these releases?"))? {
        Some(true) => Ok(()),
        Some(false) => Err(Error::new("nothing was revoked or signed").with_hint(hint)),
        None => Err(Error::usage(format!(
            "nothing was revoked: there is no terminal to confirm at\n{plan}"
        ))
        .with_hint(format!("{hint}, and add `--yes`"))),
    }
}

fn report(shell: &Shell, publisher: &Publisher, dry_run: bool) -> Result<()> {
    let (id, version) = (publisher.id(), publisher.version());
    let Quorum { keys, threshold } = &publisher.latest().link.quorum;
    let data = json!({
        "publisher": id,
        "keyset_version": version,
        "keys": keys,
        "threshold": threshold,
        "dry_run": dry_run,
    });
    shell.print(&data, || {
        let keys: String = keys.iter().map(|key| format!("\nkey        {key}")).collect();
        format!("publisher  {id}\nkeyset     {version}\nthreshold  {threshold}{keys}")
    })
}
