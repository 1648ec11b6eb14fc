//! The `kpm registry` commands for a registry's owners.

use jiff::Timestamp;
use kpm_author::keys;
use kpm_author::owner::Owner;
use kpm_author::registry::{OpenRegistry, writer};
use kpm_format::text::columns;
use kpm_format::{Digest, Error, Namespace, Result};
use kpm_project::Context;
use kpm_project::registry::NamedRegistry;
use kpm_project::spec::ReleaseSpec;
use kpm_signing::{Root, VerifiedHead};
use serde_json::json;

use crate::commands::flags::{OwnerFlags, RegistryFlag, parse_duration};
use crate::shell::Shell;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Print a registry's owners, index keys, grants and expiry
    Show(RegistryFlag),
    /// Let a publisher publish in a namespace
    Grant {
        /// The first half of their packages' names
        namespace: Namespace,
        /// The ID that their `kpm key show` prints
        publisher: Digest,
        /// Take the grant back. Their releases stay valid
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        flags: OwnerFlags,
    },
    /// Change the owner and index keys, or revoke anyone's key
    #[command(subcommand)]
    Key(KeyAction),
    /// Make every install refuse a release, for ever
    Revoke {
        /// The release, such as acme/blas@1.2.0
        #[arg(value_name = "PKG@VERSION")]
        release: ReleaseSpec,
        #[command(flatten)]
        flags: OwnerFlags,
    },
    /// Limit how long a server can hide revocations
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Expiry {
        /// When the root expires, as in 2030-01-01T00:00Z, or `never`
        #[arg(long, value_name = "TIME", group = "limit")]
        root: Option<String>,
        /// How long each head lasts, as in 24h, or `never`
        #[arg(long, value_name = "DURATION", group = "limit")]
        max_head_age: Option<String>,
        #[command(flatten)]
        flags: OwnerFlags,
    },
    /// Sign the head again if half of its lifetime is over, as `kpm serve` does by itself
    Refresh {
        /// How long heads last from now on, as in 7d, or `never`; the root's limit overrides it
        #[arg(long, value_name = "DURATION")]
        lifetime: Option<String>,
        #[command(flatten)]
        registry: RegistryFlag,
    },
    /// After a restore from backup, check every blob and sign a root that clients accept
    Recover {
        /// Continue even if some releases are damaged
        #[arg(long)]
        allow_damage: bool,
        #[command(flatten)]
        flags: OwnerFlags,
    },
}

#[derive(clap::Subcommand)]
pub(super) enum KeyAction {
    /// Add an owner's key, or an index key
    Add {
        /// A public key, or a private key's name or file [with --index: a new one, kept here]
        #[arg(value_name = "KEY", required_unless_present = "index")]
        subject: Option<String>,
        /// Add an index key, which signs heads and is not an owner
        #[arg(long)]
        index: bool,
        #[command(flatten)]
        flags: OwnerFlags,
    },
    /// Remove an owner's key or an index key
    Retire {
        /// A public key, or a private key's name or file
        #[arg(value_name = "KEY")]
        subject: String,
        #[command(flatten)]
        flags: OwnerFlags,
    },
    /// Revoke an owner's, index or publisher's key, for ever
    Revoke {
        /// A public key, or a private key's name or file
        #[arg(value_name = "KEY")]
        subject: String,
        /// The last legitimate version of its publisher's keysets
        #[arg(long, value_name = "VERSION")]
        endorse: Option<usize>,
        #[command(flatten)]
        flags: OwnerFlags,
    },
    /// Set how many owners must sign
    Threshold {
        /// How many different keys
        count: usize,
        #[command(flatten)]
        flags: OwnerFlags,
    },
}

impl Action {
    pub(super) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        match self {
            Self::Show(registry) => show(shell, &OpenRegistry::open(cx, registry.typed())?.head),
            Self::Key(action) => action.run(shell, cx),
            Self::Grant { namespace, publisher, undo: false, flags } => {
                as_owner(shell, cx, &flags, |owner| owner.grant(namespace, publisher))
            }
            Self::Grant { namespace, publisher, undo: true, flags } => {
                as_owner(shell, cx, &flags, |owner| owner.ungrant(namespace, publisher))
            }
            Self::Revoke { release, flags } => {
                as_owner(shell, cx, &flags, |owner| owner.revoke_release(&release))
            }
            Self::Expiry { root, max_head_age, flags } => {
                let expires = root.map(|typed| unless_never(&typed, future_time)).transpose()?;
                let age = max_head_age.map(|typed| unless_never(&typed, seconds)).transpose()?;
                as_owner(shell, cx, &flags, |owner| {
                    owner.change(|root| {
                        root.expires = expires.unwrap_or(root.expires);
                        root.max_head_age = age.unwrap_or(root.max_head_age);
                    })
                })
            }
            Self::Refresh { lifetime, registry } => {
                let chosen = lifetime.map(|typed| unless_never(&typed, seconds)).transpose()?;
                let chosen = chosen.map(|seconds| seconds.unwrap_or(0));
                let lifetime = |head: &VerifiedHead| chosen.or(head.head().lifetime);
                let writer = writer(cx, &NamedRegistry::find(cx, registry.typed())?)?;
                let changed = cx.block_on(writer.renew_head(Timestamp::now(), lifetime))?;
                shell.status(if changed { "Signed" } else { "Unchanged" }, "the head");
                shell.print(&json!({ "changed": changed }), String::new)
            }
            Self::Recover { allow_damage, flags } => as_owner(shell, cx, &flags, |owner| {
                owner.recover(allow_damage)?.into_iter().for_each(|damage| shell.warn(damage));
                shell.status("Recovered", "publish again whatever is newer than the backup");
                Ok(())
            }),
        }
    }
}

impl KeyAction {
    fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        match self {
            Self::Add { subject: None, flags, .. } => {
                as_owner(shell, cx, &flags, |owner| owner.change_with_new_index_key(|_| {}))
            }
            Self::Add { subject: Some(subject), index, flags } => {
                as_owner(shell, cx, &flags, |owner| {
                    owner.add_key(keys::public(cx, &subject)?, index)
                })
            }
            Self::Threshold { count, flags } => as_owner(shell, cx, &flags, |owner| {
                owner.change(|root| root.link.quorum.threshold = count)
            }),
            Self::Retire { subject, flags } => {
                as_owner(shell, cx, &flags, |owner| owner.retire_key(&keys::public(cx, &subject)?))
            }
            Self::Revoke { subject, endorse, flags } => as_owner(shell, cx, &flags, |owner| {
                owner.revoke_key(&keys::public(cx, &subject)?, endorse)
            }),
        }
    }
}

/// Makes a change, and shows the root that results.
fn as_owner(
    shell: &Shell,
    cx: &Context,
    flags: &OwnerFlags,
    change: impl FnOnce(&mut Owner) -> Result<()>,
) -> Result<()> {
    let mut owner = flags.owner(cx)?;
    change(&mut owner)?;
    show(shell, &owner.head)
}

fn unless_never<T>(typed: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    let typed = typed.trim();
    (!typed.eq_ignore_ascii_case("never")).then(|| parse(typed)).transpose()
}

fn future_time(typed: &str) -> Result<Timestamp> {
    let time = typed.parse().or_else(|_| format!("{typed}T00:00Z").parse::<Timestamp>());
    time.ok().filter(|time| *time > Timestamp::now()).ok_or_else(|| {
        Error::usage(format!("`{typed}` is not a time in the future"))
            .with_hint("write `2030-01-01`, `2030-01-01T12:00Z` or `never`")
    })
}

fn seconds(typed: &str) -> Result<u32> {
    let seconds = parse_duration(typed).ok().and_then(|it| it.as_secs().try_into().ok());
    seconds.filter(|seconds| *seconds > 0).ok_or_else(|| {
        Error::usage(format!("`{typed}` is not a duration"))
            .with_hint("write `30m`, `7d` or `never`")
    })
}

fn show(shell: &Shell, head: &VerifiedHead) -> Result<()> {
    let (roots, sequence) = (head.roots(), head.head().sequence);
    let Root { link, index_keys, grants, endorsed, expires, max_head_age, .. } = roots.latest();
    let revocations = || roots.history().map(|(_, root)| &root.link.revoked);
    let revoked_keys: Vec<_> = revocations().flat_map(|revoked| &revoked.keys).collect();
    let revoked_releases: Vec<_> = revocations().flat_map(|revoked| &revoked.releases).collect();
    let data = json!({
        "id": roots.id(), "root_version": roots.version(), "sequence": sequence,
        "owners": link.quorum.keys, "threshold": link.quorum.threshold, "index_keys": index_keys,
        "grants": grants, "endorsed": endorsed, "expires": expires, "max_head_age": max_head_age,
        "head_expires": head.head().expires, "head_lifetime": head.lifetime(),
        "revoked": { "keys": revoked_keys, "releases": revoked_releases },
    });
    shell.print(&data, || {
        let row = |label: &str, value: &dyn std::fmt::Display| [label.into(), value.to_string()];
        let mut rows = vec![
            row("registry", &roots.id()),
            row("root", &roots.version()),
            row("sequence", &sequence),
            row("threshold", &link.quorum.threshold),
        ];
        rows.extend(link.quorum.keys.iter().map(|key| row("owner", key)));
        rows.extend(index_keys.iter().map(|key| row("index key", key)));
        for (namespace, publishers) in grants {
            rows.extend(publishers.iter().map(|id| row("grant", &format!("{namespace} to {id}"))));
        }
        rows.extend(revoked_keys.iter().map(|key| row("revoked key", key)));
        rows.extend(revoked_releases.iter().map(|digest| row("revoked release", digest)));
        rows.extend(endorsed.iter().map(|digest| row("endorsed keyset", digest)));
        rows.extend(expires.map(|time| row("root expires", &time)));
        rows.extend(head.head().expires.map(|time| row("head expires", &format!("{time:.0}"))));
        rows.extend(head.lifetime().map(|age| row("heads last", &format!("{age}s"))));
        columns(&rows)
    })
}
