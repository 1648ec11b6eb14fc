//! Which files a mirror should hold. Every document is verified on the way.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::index::{IndexedVersion, NamespaceIndex};
use kpm_format::release::Release;
use kpm_format::{Digest, Namespace, PackageName};
use kpm_signing::{Authority, Envelope, Publisher, TrustError, VerifiedHead, VerifiedRelease};

use super::PARALLEL_COPIES;
use crate::scope::{Names, Scope};
use crate::{Client, Key, RegistryError};

#[derive(Default)]
pub(super) struct Plan {
    pub(super) packages: BTreeSet<PackageName>,
    pub(super) releases: BTreeMap<Key, Envelope>,
    pub(super) blobs: BTreeMap<Key, Blob>,
    /// Those of `blobs` that only revoked releases list. The source may be a mirror without them.
    pub(super) optional: BTreeSet<Key>,
    /// The blobs that some release has outside the scope. Another may have them inside it.
    pub(super) left_out: BTreeSet<Key>,
    /// Includes the chains of keys.
    pub(super) indexes: BTreeMap<Key, Blob>,
    /// Each replaces a namespace's index, and names only the packages that are copied.
    pub(super) views: BTreeMap<Key, Vec<u8>>,
    /// The namespaces whose index names other packages, and for which the head allows no view.
    pub(super) exposed: Vec<Namespace>,
    pub(super) incomplete: Vec<Namespace>,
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
            let key = Key::of_head_blob(blob);
            let Key::NamespaceIndex(namespace, digest) = key.clone() else {
                plan.indexes.insert(key, blob.clone());
                continue;
            };
            let Some(index) = planner.namespaces.get(&namespace) else { continue };
            let (copied, others): (Vec<_>, Vec<_>) = index.blobs.iter().partition(|blob| {
                Key::package_of(&namespace, blob).is_none_or(|name| seen.contains(&name))
            });
            for &blob in &copied {
                plan.indexes.insert(Key::of_namespace_blob(&namespace, blob), blob.clone());
            }
            if index.is_view() && scope.names.covers(&namespace) {
                plan.incomplete.push(namespace.clone());
            }
            if index.is_view() || (!others.is_empty() && blob.packages.is_some()) {
                let shown: BTreeSet<_> =
                    copied.iter().filter_map(|it| it.name.as_deref()).collect();
                let view = index.view(|name| shown.contains(name)).to_json();
                plan.views.insert(Key::NamespaceView(namespace, digest), view);
            } else {
                plan.indexes.insert(key, blob.clone());
                plan.exposed.extend((!others.is_empty()).then_some(namespace));
            }
        }
        Ok(Self { packages: seen, ..plan })
    }
}

impl Planner<'_> {
    async fn named_packages(&mut self) -> Result<Vec<PackageName>, RegistryError> {
        let (Names { packages, namespaces }, from) = (&self.scope.names, self.from);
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
            let Some(release) = self.verify(name, entry, envelope.clone()).await? else {
                // Its dependencies are not copied, since a key thief may have chosen them.
                if let Ok(release) = envelope.peek_release() {
                    self.add_revoked(name, entry, &release);
                }
                continue;
            };
            for blob in self.in_scope(name, &release) {
                let key = Key::of_package_blob(name, blob);
                self.plan.optional.remove(&key);
                self.plan.blobs.insert(key, blob.clone());
            }
            needed.extend(release.dependencies.keys().cloned());
            needed.extend(release.original.iter().map(|base| base.name.clone()));
        }
        Ok(needed)
    }

    fn in_scope<'r>(&mut self, name: &PackageName, release: &'r Release) -> Vec<&'r Blob> {
        let (inside, outside) = self.scope.split(release);
        self.plan.left_out.extend(outside.iter().map(|blob| Key::of_package_blob(name, blob)));
        inside
    }

    /// Revoked releases are copied too. One whose key was revoked can be signed again, and a
    /// publisher's revocation ends if the owners disown the keyset that made it. Only the owners'
    /// revocation is final, and even then a purge reads the release's tables.
    fn add_revoked(&mut self, name: &PackageName, entry: &IndexedVersion, release: &Release) {
        let is_final = self.head.roots().revokes_release(entry.release);
        for blob in self.in_scope(name, release) {
            let key = Key::of_package_blob(name, blob);
            if (!is_final || blob.class == Class::Meta) && !self.plan.blobs.contains_key(&key) {
                self.plan.optional.insert(key.clone());
                self.plan.blobs.insert(key, blob.clone());
            }
        }
    }

    /// `None` if it or its key is revoked.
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
