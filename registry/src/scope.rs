//! The part of a registry that a mirror holds, and the record by which it remembers that.

use std::collections::BTreeSet;
use std::fmt;

use kpm_format::blob::Blob;
use kpm_format::document::{Document, is_default};
use kpm_format::release::{Release, TableRef};
use kpm_format::{Digest, Namespace, PackageName, Profile};
use kpm_resolver::{Options, builds};
use kpm_signing::{TrustError, VerifiedHead};
use serde::{Deserialize, Serialize};

use crate::RegistryError;
use crate::storage::Storage;

const RECORD: &str = ".kpm-mirror";

/// The default is the whole registry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    #[serde(flatten)]
    pub names: Names,
    /// The code that any of these can load. If there are none, all code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub profiles: BTreeSet<Profile>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_ir: bool,
}

/// These, and what they depend on. If both are empty, every package.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    #[serde(default, skip_serializing_if = "is_default")]
    pub packages: BTreeSet<PackageName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespaces: BTreeSet<Namespace>,
}

/// What one run asks for. `None` keeps what the mirror remembers.
#[derive(Default)]
pub struct ScopeChange {
    pub names: Option<Names>,
    pub profiles: Option<BTreeSet<Profile>>,
    pub no_ir: Option<bool>,
    /// Whether files outside the scope may be deleted.
    pub prune: bool,
}

impl ScopeChange {
    pub(crate) fn applied_to(&self, scope: Scope) -> Scope {
        Scope {
            names: self.names.clone().unwrap_or(scope.names),
            profiles: self.profiles.clone().unwrap_or(scope.profiles),
            no_ir: self.no_ir.unwrap_or(scope.no_ir),
        }
    }
}

impl Names {
    pub(crate) fn is_everything(&self) -> bool {
        is_default(self)
    }

    pub(crate) fn covers(&self, namespace: &Namespace) -> bool {
        self.is_everything() || self.namespaces.contains(namespace)
    }
}

impl Scope {
    pub fn is_whole(&self) -> bool {
        is_default(self)
    }

    /// The frames of whole libraries' entries that no profile would install.
    fn unwanted_entries(&self, release: &Release) -> BTreeSet<Digest> {
        let profiles: Vec<_> = self.profiles.iter().cloned().collect();
        let groups = release.library_code.iter().flat_map(|code| &code.groups);
        let all =
            groups.flat_map(|it| it.parts.iter().flat_map(|it| &it.frames).chain(&it.originals));
        let all = all.filter(|_| !profiles.is_empty());
        let mut unwanted: BTreeSet<_> = all.map(|&frame| release.blobs[frame].digest).collect();
        for build in &release.builds {
            let kept = builds::kept(release, build, &profiles, Options::default());
            let frames = kept.iter().flat_map(|id| &release.part(*id).frames).chain(&build.frames);
            let frames =
                frames.map(|&frame| &release.blobs[frame]).chain(release.frames_of_parts(&kept));
            frames.for_each(|frame| _ = unwanted.remove(&frame.digest));
        }
        unwanted
    }

    /// Splits a release's blobs into those in the scope and the rest. Every variant that fits a
    /// profile is in, not only the best, since a lockfile may pin any of them.
    pub(crate) fn split<'a>(&self, release: &'a Release) -> (Vec<&'a Blob>, Vec<&'a Blob>) {
        let fits = |table: &&TableRef| {
            let loads = |profile| kpm_resolver::check(&table.requirement, profile).is_ok();
            self.profiles.is_empty() || self.profiles.iter().any(loads)
        };
        let (wanted, others): (Vec<_>, _) = release.tables().map(|(_, it)| it).partition(fits);
        let frames = |tables: Vec<&TableRef>| -> BTreeSet<_> {
            let positions = tables.into_iter().flat_map(|table| &table.frames);
            positions.map(|&position| release.blobs[position].digest).collect()
        };
        let left_out = &(&frames(others) - &frames(wanted)) | &self.unwanted_entries(release);
        let patches = release.blobs.iter().filter(|blob| left_out.contains(&blob.digest));
        let patches = patches.filter_map(|blob| Some(blob.patch.as_ref()?.blob.digest)).collect();
        let left_out = &left_out | &patches;
        release.blobs.iter().partition(|blob| {
            !(left_out.contains(&blob.digest) || (self.no_ir && blob.class.is_restricted()))
        })
    }
}

/// Formats the scope as command-line flags.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Names { packages, namespaces } = &self.names;
        let flags = (namespaces.iter().map(|name| format!("--package {name}")))
            .chain(packages.iter().map(|name| format!("--package {name}")))
            .chain(self.profiles.iter().map(|profile| format!("--profile {profile}")))
            .chain(self.no_ir.then(|| "--no-ir".into()));
        f.write_str(&flags.collect::<Vec<_>>().join(" "))
    }
}

/// It names only what the mirror holds, since a static web server may expose it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(flatten)]
    pub(crate) scope: Scope,
    /// The sequence of the last head that a sync started to copy.
    pub(crate) sequence: u64,
    /// Whether a sync has yet to finish deleting what is outside the scope.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) pruning: bool,
}

impl Document for Record {
    const NAME: &'static str = "mirror's record `.kpm-mirror`";
}

impl Record {
    pub(crate) async fn read(storage: &dyn Storage) -> Result<Option<Self>, RegistryError> {
        let Some(stored) = storage.read_path(RECORD).await? else { return Ok(None) };
        let record = Self::from_json(&stored).map_err(TrustError::from)?;
        // A field from a newer kpm may narrow the scope.
        record.check_rewritable(&stored).map_err(TrustError::from)?;
        Ok(Some(record))
    }

    pub(crate) async fn write(&self, storage: &dyn Storage) -> Result<(), RegistryError> {
        storage.replace_path(RECORD, self.to_json().into()).await
    }
}

/// Whether `head` was copied here. A commit, as after a restore, makes the mirror a registry.
pub async fn is_copy(storage: &dyn Storage, head: &VerifiedHead) -> Result<bool, RegistryError> {
    Ok(Record::read(storage).await?.is_some_and(|it| head.head().sequence <= it.sequence))
}

pub(crate) async fn leaves_out_packages(storage: &dyn Storage) -> Result<bool, RegistryError> {
    Ok(Record::read(storage).await?.is_some_and(|it| !it.scope.names.is_everything()))
}
