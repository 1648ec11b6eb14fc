//! The owners' commands: most of `kpm registry`, and `kpm purge`.

use jiff::{SignedDuration, Timestamp};
use kpm_format::{Digest, Namespace, text};
use kpm_signing::{PublicKey, Root, VerifiedHead};
use serde_json::json;

use crate::error::{Error, Result};
use crate::ops::blocking::block_on;
use crate::ops::keys;
use crate::ops::keysets::Venue;
use crate::ops::owner::Owner;
use crate::ops::publish::Destination;
use crate::ops::spec::ReleaseSpec;
use crate::shell::{Shell, columns};

#[derive(clap::Args)]
pub(super) struct Place {
    /// A name from kpm.toml, or a location [default: the only one in kpm.toml]
    #[arg(long, value_name = "NAME|LOCATION")]
    registry: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Flags {
    #[command(flatten)]
    place: Place,
    /// An owner's key; repeat it to meet a threshold [default: $KPM_SIGNING_KEY, else the default]
    #[arg(long = "key", value_name = "NAME|FILE")]
    keys: Vec<String>,
}

impl Flags {
    fn owner(&self, shell: &Shell) -> Result<Owner> {
        Owner::open(self.place.registry.as_deref(), keys::load_all(shell, &self.keys)?)
    }

    /// Runs a change, and shows the root that results.
    fn run(&self, shell: &Shell, change: impl FnOnce(&mut Owner) -> Result<()>) -> Result<()> {
        let mut owner = self.owner(shell)?;
        change(&mut owner)?;
        show(shell, &owner.head)
    }
}

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Print a registry's owners, index keys, grants and expiry
    Show(Place),
    /// Let a publisher publish in a namespace
    Grant {
        namespace: Namespace,
        /// The ID that their `kpm key show` prints
        publisher: Digest,
        /// Take the grant back. Their releases stay valid
        #[arg(long)]
        undo: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Change the owner and index keys, or revoke anyone's key
    #[command(subcommand)]
    Key(KeyAction),
    /// Make every install refuse a release, for ever
    Revoke {
        #[arg(value_name = "PKG@VERSION")]
        release: ReleaseSpec,
        #[command(flatten)]
        flags: Flags,
    },
    /// Bound how long a server can hide revocations
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Expiry {
        /// When the root expires, as in 2030-01-01T00:00Z, or `never`
        #[arg(long, value_name = "TIME", group = "limit")]
        root: Option<String>,
        /// How long each head lasts, as in 24h, or `never`
        #[arg(long, value_name = "DURATION", group = "limit")]
        max_head_age: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Sign the head again if half of its life is over, as `kpm serve` does by itself
    Refresh(Place),
    /// After a restore from backup, check every blob and sign a root that clients accept
    Recover {
        /// Go on although some releases are not whole
        #[arg(long)]
        allow_damage: bool,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Subcommand)]
pub(super) enum KeyAction {
    /// Add an owner's key, or an index key
    Add {
        /// A public key, or a private key's name or file [with --index: a new one, for this machine]
        #[arg(value_name = "KEY", required_unless_present = "index")]
        subject: Option<String>,
        /// It signs heads, and is no owner
        #[arg(long)]
        index: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Remove an owner's key or an index key
    Retire {
        #[arg(value_name = "KEY")]
        subject: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Disown an owner's, index or publisher's key, for ever
    Revoke {
        #[arg(value_name = "KEY")]
        subject: String,
        /// The last rightful version of its publisher's keysets
        #[arg(long, value_name = "VERSION")]
        endorse: Option<usize>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Set how many owners must sign
    Threshold {
        count: usize,
        #[command(flatten)]
        flags: Flags,
    },
}

impl Action {
    pub(super) fn run(self, shell: &Shell) -> Result<()> {
        match self {
            Self::Show(place) => show(shell, &Venue::open(place.registry.as_deref())?.head),
            Self::Key(action) => action.run(shell),
            Self::Grant { namespace, publisher, undo, flags } => flags.run(shell, |owner| {
                if undo && !owner.head.roots().ever_granted(&namespace, publisher) {
                    return Err(Error::new(format!("{publisher} never had `{namespace}`")));
                }
                owner.change(|root| {
                    // An empty grant stays, so that the registry still speaks for the namespace.
                    let granted = root.grants.entry(namespace).or_default();
                    granted.remove(&publisher);
                    granted.extend((!undo).then_some(publisher));
                })
            }),
            Self::Revoke { release, flags } => flags.run(shell, |owner| {
                let digest = owner.digest_of(&release)?;
                let is_new = !owner.head.roots().revokes_release(digest);
                owner.change(|root| root.link.revoked.releases.extend(is_new.then_some(digest)))
            }),
            Self::Expiry { root, max_head_age, flags } => {
                let expires = root.map(|typed| unless_never(&typed, future_time)).transpose()?;
                let age = max_head_age.map(|typed| unless_never(&typed, seconds)).transpose()?;
                flags.run(shell, |owner| {
                    owner.change(|root| {
                        root.expires = expires.unwrap_or(root.expires);
                        root.max_head_age = age.unwrap_or(root.max_head_age);
                    })
                })
            }
            Self::Refresh(place) => {
                let writer = Destination::find(place.registry.as_deref())?.writer()?;
                let signed = block_on(writer.refresh_head(Timestamp::now()))?;
                shell.status(if signed { "Signed" } else { "Unchanged" }, "the head");
                shell.report(&json!({ "signed": signed }), String::new)
            }
            Self::Recover { allow_damage, flags } => flags.run(shell, |owner| {
                owner.recover(allow_damage)?.into_iter().for_each(|damage| shell.warn(damage));
                shell.status("Recovered", "publish again whatever is newer than the backup");
                Ok(())
            }),
        }
    }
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
    let seconds = typed.parse::<SignedDuration>().ok().and_then(|d| d.as_secs().try_into().ok());
    seconds.filter(|seconds| *seconds > 0).ok_or_else(|| {
        Error::usage(format!("`{typed}` is not a duration"))
            .with_hint("write `30m`, `168h` or `never`")
    })
}

impl KeyAction {
    fn run(self, shell: &Shell) -> Result<()> {
        match self {
            Self::Add { subject: None, flags, .. } => {
                flags.run(shell, |owner| owner.change_with_new_index_key(|_| {}))
            }
            Self::Add { subject: Some(subject), index, flags } => flags.run(shell, |owner| {
                let key = keys::public(&subject)?;
                if owner.head.roots().revokes_key(&key) {
                    return Err(Error::new(format!("{key} was revoked, for ever")));
                }
                owner.change(|root| match index {
                    true => root.index_keys.extend([key]),
                    false => root.link.quorum.keys.extend([key]),
                })
            }),
            Self::Threshold { count, flags } => {
                flags.run(shell, |owner| owner.change(|root| root.link.quorum.threshold = count))
            }
            Self::Retire { subject, flags } => flags.run(shell, |owner| {
                let (key, roots) = (keys::public(&subject)?, owner.head.roots());
                let signed_heads = roots.history().any(|(_, root)| root.index_keys.contains(&key));
                if !signed_heads && !roots.ever_listed(&key) {
                    return Err(Error::new(format!("the root has never listed {key}")));
                }
                remove(shell, owner, &key, |_| {})
            }),
            Self::Revoke { subject, endorse, flags } => flags.run(shell, |owner| {
                let key = keys::public(&subject)?;
                let (keysets, endorsed) = endorsement(shell, owner, &key, endorse)?;
                let is_new = !owner.head.roots().revokes_key(&key);
                remove(shell, owner, &key, |root| {
                    root.link.revoked.keys.extend(is_new.then(|| key.clone()));
                    root.endorsed.retain(|digest| !keysets.contains(digest));
                    root.endorsed.extend(endorsed);
                })
            }),
        }
    }
}

/// Takes a key out of the root. This machine's own index key is replaced by a new one.
fn remove(
    shell: &Shell,
    owner: &mut Owner,
    key: &PublicKey,
    also: impl FnOnce(&mut Root),
) -> Result<()> {
    let edit = |root: &mut Root| {
        root.link.quorum.keys.remove(key);
        root.index_keys.remove(key);
        also(root);
    };
    let id = owner.head.roots().id();
    if keys::index_key(id)?.public() != *key {
        return owner.change(edit);
    }
    owner.change_with_new_index_key(edit)?;
    let path = keys::index_key_path(id)?;
    shell.note(format!(
        "{} is a new index key; give it to servers and restart them",
        path.display()
    ));
    Ok(())
}

/// Every keyset of the key's holders, and those to endorse. A thief can rotate too, so the
/// owner must say which version is the last rightful one.
fn endorsement(
    shell: &Shell,
    owner: &Owner,
    key: &PublicKey,
    chosen: Option<usize>,
) -> Result<(Vec<Digest>, Vec<Digest>)> {
    let (mut all, mut endorsed) = (Vec::new(), Vec::new());
    for publisher in owner.holders_of(key)?.iter().filter(|holder| holder.version() > 1) {
        let describe = |(index, (digest, keyset)): (usize, (Digest, &kpm_signing::Keyset))| {
            (digest, format!("keyset {}: {}", index + 1, text::join(&keyset.link.quorum.keys)))
        };
        let (digests, lines): (Vec<_>, Vec<_>) =
            publisher.history().enumerate().map(describe).unzip();
        let Some(last) = chosen.filter(|last| (1..=digests.len()).contains(last)) else {
            let (id, lines) = (publisher.id(), lines.join("\n"));
            return Err(Error::usage(format!("publisher {id} has changed its keysets\n{lines}"))
                .with_hint(
                    "ask them which is the last that they made, and give `--endorse VERSION`",
                ));
        };
        shell.status("Endorsing", format!("{}\n{}", publisher.id(), lines[..last].join("\n")));
        endorsed.push(digests[last - 1]);
        all.extend(digests);
    }
    Ok((all, endorsed))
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
        "revoked": { "keys": revoked_keys, "releases": revoked_releases },
    });
    shell.report(&data, || {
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
        rows.extend(max_head_age.map(|age| row("heads last", &format!("{age}s"))));
        columns(&rows)
    })
}

/// Delete a release that leaked something, as the registry's owner
#[derive(clap::Args)]
#[command(after_help = "Example: kpm purge acme/blas@1.2.0 --registry /srv/kernels --dry-run")]
pub(crate) struct PurgeArgs {
    #[arg(value_name = "PKG@VERSION")]
    release: ReleaseSpec,
    /// Why it is gone. Every reader of the registry can see this
    #[arg(long)]
    reason: Option<String>,
    /// Only list the releases that share its blobs
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: Flags,
}

impl PurgeArgs {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let (mut owner, release) = (self.flags.owner(shell)?, &self.release);
        let (digest, tombstone, sharers) =
            owner.plan_purge(release, self.reason.unwrap_or_default())?;
        if !sharers.is_empty() {
            shell.warn(format!(
                "these share blobs with it, which stay; purge them too if the leak is there\n{}",
                sharers.join("\n")
            ));
        }
        let deleted = if self.dry_run { 0 } else { owner.purge(digest, tombstone)? };
        match self.dry_run {
            true => shell.status("Would purge", release),
            false => {
                shell.status("Purged", format!("{release} ({})", text::count(deleted, "file")))
            }
        }
        let data = json!({ "release": digest, "shared_with": sharers, "deleted_files": deleted });
        shell.report(&data, String::new)
    }
}
