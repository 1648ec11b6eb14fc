//! Which files a mirror should hold. Every document is verified on the way.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_format::blob::Blob;
use kpm_format::index::{IndexedVersion, NamespaceIndex};
use kpm_format::release::{Release, TableRef};
use kpm_format::{Digest, Namespace, PackageName, Profile};
use kpm_signing::{Authority, Envelope, Publisher, TrustError, VerifiedHead, VerifiedRelease};

use super::PARALLEL_COPIES;
use crate::{Client, Key, RegistryError};

/// The part of a registry to copy. The default is all of it.
#[derive(Default)]
pub struct Scope {
    /// With `namespaces`, and what they all depend on. If both are empty, every package.
    pub packages: BTreeSet<PackageName>,
    pub namespaces: BTreeSet<Namespace>,
    /// The code that any of these can load. If there are none, all code.
    pub profiles: Vec<Profile>,
    pub no_ir: bool,
}

impl Scope {
    /// All that fits is kept, not only the best: a lockfile may pin any of it.
    fn blobs_of<'a>(&self, release: &'a Release) -> impl Iterator<Item = &'a Blob> {
        let fits = |table: &&TableRef| {
            let loads = |profile| kpm_resolver::check(&table.requirement, profile).is_ok();
            self.profiles.is_empty() || self.profiles.iter().any(loads)
        };
        let (wanted, others): (Vec<_>, _) = release.tables().map(|(_, it)| it).partition(fits);
        let frames = |tables: Vec<&TableRef>| -> BTreeSet<usize> {
            tables.iter().flat_map(|table| table.frames.iter().copied()).collect()
        };
        let (left_out, no_ir) = (&frames(others) - &frames(wanted), self.no_ir);
        let blobs = release.blobs.iter().enumerate();
        blobs
            .filter(move |(index, _)| !left_out.contains(index))
            .map(|(_, blob)| blob)
            .filter(move |blob| !(no_ir && blob.class.is_restricted()))
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) packages: BTreeSet<PackageName>,
    pub(super) releases: BTreeMap<Key, Envelope>,
    pub(super) blobs: BTreeMap<Key, Blob>,
    /// Chains of keys too.
    pub(super) indexes: BTreeMap<Key, Blob>,
}

struct Planner<'a> {
    from: &'a Client,
    head: &'a VerifiedHead,
    scope: &'a Scope,
    plan: Plan,
    namespaces: BTreeMap<Namespace, NamespaceIndex>,
    publishers: BTreeMap<Digest, Publisher>,
}

impl Plan {
    pub(super) async fn make(
        from: &Client,
        head: &VerifiedHead,
        scope: &Scope,
    ) -> Result<Self, RegistryError> {
        let (namespaces, publishers) = Default::default();
        let mut planner =
            Planner { from, head, scope, plan: Self::default(), namespaces, publishers };
        let mut pending = planner.named_packages().await?;
        let mut seen = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if seen.insert(name.clone()) {
                pending.extend(planner.add_package(&name).await?);
            }
        }
        let mut plan = planner.plan;
        for blob in &head.head().blobs {
            match Key::of_head_blob(blob) {
                Key::NamespaceIndex(name, _) if !planner.namespaces.contains_key(&name) => None,
                key => plan.indexes.insert(key, blob.clone()),
            };
        }
        for (namespace, index) in &planner.namespaces {
            for blob in &index.blobs {
                if Key::package_of(namespace, blob).is_none_or(|name| seen.contains(&name)) {
                    plan.indexes.insert(Key::of_namespace_blob(namespace, blob), blob.clone());
                }
            }
        }
        Ok(Self { packages: seen, ..plan })
    }
}

impl Planner<'_> {
    async fn named_packages(&mut self) -> Result<Vec<PackageName>, RegistryError> {
        let (Scope { packages, namespaces, .. }, from) = (self.scope, self.from);
        let unknown =
            |name: String| RegistryError::NothingNamed { location: from.location(), name };
        let mut named = Vec::new();
        for name in packages {
            if !self.packages_in(name.namespace()).await?.contains(name) {
                return Err(unknown(name.to_string()));
            }
            named.push(name.clone());
        }
        for namespace in namespaces {
            let found = self.packages_in(namespace).await?;
            if found.is_empty() {
                return Err(unknown(namespace.to_string()));
            }
            named.extend(found);
        }
        if named.is_empty() {
            for key in self.head.head().blobs.iter().map(Key::of_head_blob) {
                if let Key::NamespaceIndex(namespace, _) = key {
                    named.extend(self.packages_in(&namespace).await?);
                }
            }
        }
        Ok(named)
    }

    async fn namespace(&mut self, name: &Namespace) -> Result<&NamespaceIndex, RegistryError> {
        if !self.namespaces.contains_key(name) {
            self.namespaces.insert(name.clone(), self.from.namespace(self.head, name).await?);
        }
        Ok(&self.namespaces[name])
    }

    async fn packages_in(&mut self, name: &Namespace) -> Result<Vec<PackageName>, RegistryError> {
        let blobs = &self.namespace(name).await?.blobs;
        Ok(blobs.iter().filter_map(|blob| Key::package_of(name, blob)).collect())
    }

    /// Returns what its releases depend on. A package from another registry has no releases here.
    async fn add_package(&mut self, name: &PackageName) -> Result<Vec<PackageName>, RegistryError> {
        let from = self.from;
        let mut versions =
            from.package(self.namespace(name.namespace()).await?, name).await?.versions;
        versions.retain(|entry| self.head.roots().tombstone(entry.release).is_none());
        let fetches = stream::iter(&versions).map(|entry| from.release(name, entry.release));
        let envelopes: Vec<_> = fetches.buffered(PARALLEL_COPIES).try_collect().await?;

        let mut needed = Vec::new();
        for (entry, envelope) in versions.iter().zip(envelopes) {
            self.plan.releases.insert(Key::Release(name.clone(), entry.release), envelope.clone());
            let Some(release) = self.verify(name, entry, envelope).await? else { continue };
            for blob in self.scope.blobs_of(&release) {
                self.plan.blobs.insert(Key::of_package_blob(name, blob), blob.clone());
            }
            needed.extend(release.dependencies.keys().cloned());
            needed.extend(release.base.iter().map(|base| base.name.clone()));
        }
        Ok(needed)
    }

    /// `None` if it is revoked. Its envelope alone lets the copy's readers say so.
    async fn verify(
        &mut self,
        name: &PackageName,
        entry: &IndexedVersion,
        envelope: Envelope,
    ) -> Result<Option<VerifiedRelease>, RegistryError> {
        let id = entry.publisher;
        if !self.publishers.contains_key(&id) {
            let publisher = self.from.publisher(self.head, id).await?;
            self.publishers.insert(id, publisher.ok_or(RegistryError::UnknownPublisher(id))?);
        }
        let authority =
            Authority { publisher: &self.publishers[&id], roots: Some(self.head.roots()) };
        match authority
            .verify(envelope)
            .and_then(|it| it.expect(name, &entry.version, entry.release))
        {
            Err(TrustError::RevokedKey { .. } | TrustError::RevokedRelease { .. }) => Ok(None),
            verified => verified
                .map(Some)
                .map_err(self.from.blame(&Key::Release(name.clone(), entry.release))),
        }
    }
}
