//! Scanning a whole repository: what it holds, what is damaged, and what must be deleted.

use std::collections::BTreeSet;

use kpm_format::index::{IndexedVersion, PackageIndex};
use kpm_format::release::Release;
use kpm_format::{Digest, Namespace, PackageName};
use kpm_signing::{Roots, VerifiedHead};
use semver::Version;

use crate::{Client, Key, RegistryError};

impl Client {
    /// The index of every package in a namespace.
    pub async fn packages_in(
        &self,
        head: &VerifiedHead,
        namespace: &Namespace,
    ) -> Result<Vec<PackageIndex>, RegistryError> {
        let index = self.namespace(head, namespace).await?;
        let mut packages = Vec::new();
        for blob in &index.blobs {
            if let Some(name) = Key::package_of(namespace, blob) {
                packages.push(self.package(&index, &name).await?);
            }
        }
        Ok(packages)
    }

    /// The index of every package.
    pub async fn all_packages(
        &self,
        head: &VerifiedHead,
    ) -> Result<Vec<PackageIndex>, RegistryError> {
        let mut packages = Vec::new();
        for blob in &head.head().blobs {
            if let Key::NamespaceIndex(namespace, _) = Key::of_head_blob(blob) {
                packages.extend(self.packages_in(head, &namespace).await?);
            }
        }
        Ok(packages)
    }

    /// What the index says of one version.
    pub async fn entry(
        &self,
        head: &VerifiedHead,
        name: &PackageName,
        version: &Version,
    ) -> Result<IndexedVersion, RegistryError> {
        let package = self.package(&self.namespace(head, name.namespace()).await?, name).await?;
        package.get(version).cloned().ok_or_else(|| RegistryError::no_such_version(name, version))
    }

    /// A listed release, checked by digest alone, so that a revoked one's files are found too.
    pub async fn listed_release(
        &self,
        name: &PackageName,
        entry: &IndexedVersion,
    ) -> Result<Release, RegistryError> {
        Ok(self.release(name, entry.release).await?.peek_release()?)
    }

    /// The files of a package that tombstones require deleting: each purged release, and its blobs
    /// that no other release lists. They may be gone already. Envelopes come last, since they are
    /// how a mirror finds what an interrupted run did not delete.
    pub(crate) async fn condemned(
        &self,
        roots: &Roots,
        name: &PackageName,
        releases: impl IntoIterator<Item = Digest>,
    ) -> Result<Vec<Key>, RegistryError> {
        let (mut blobs, mut envelopes, mut living) = (BTreeSet::new(), Vec::new(), Vec::new());
        for release in releases {
            let Some(tombstone) = roots.tombstone(release) else {
                living.push(release);
                continue;
            };
            envelopes.push(Key::Release(name.clone(), release));
            for &digest in &tombstone.blobs {
                blobs.extend([Key::Blob(name.clone(), digest), Key::Ir(name.clone(), digest)]);
            }
        }
        if !blobs.is_empty() {
            for release in living {
                for blob in &self.release(name, release).await?.peek_release()?.blobs {
                    blobs.remove(&Key::of_package_blob(name, blob));
                }
            }
        }
        Ok(blobs.into_iter().chain(envelopes).collect())
    }
}
