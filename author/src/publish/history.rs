//! A registry's existing releases of the package that is being published.

use std::collections::HashSet;

use kpm_format::index::{IndexedVersion, PackageIndex};
use kpm_format::{Diagnostic, Digest, ErrorKind, PackageName, Result};
use kpm_project::Context;
use kpm_project::registry::NamedRegistry;
use kpm_registry::{Client, RegistryError};
use kpm_signing::{Authority, Publisher, VerifiedHead, VerifiedRelease};
use semver::Version;

use crate::pack::Base;

pub(super) struct History {
    client: Client,
    head: VerifiedHead,
    /// As the registry lists it.
    publisher: Publisher,
    index: PackageIndex,
    /// The releases that are yanked, revoked or purged.
    withdrawn: HashSet<Digest>,
}

impl History {
    /// `None` if `own` has published nothing there, or may not read what it has.
    pub(super) fn read(
        cx: &Context,
        registry: &NamedRegistry,
        name: &PackageName,
        own: &Publisher,
    ) -> Result<Option<Self>> {
        let client = cx.client(&registry.location)?;
        let read = async {
            let head = client.head(registry.id).await?;
            let Some(publisher) = client.publisher(&head, own.id()).await? else { return Ok(None) };
            let namespace = client.namespace(&head, name.namespace()).await?;
            let index = client.package(&namespace, name).await?;
            Ok::<_, RegistryError>(Some((head, publisher, index)))
        };
        let (head, publisher, index) = match cx.wait(read) {
            Ok(Some(found)) => found,
            Err(error) if error.kind() != ErrorKind::Denied => return Err(error.into()),
            _ => return Ok(None),
        };
        let authorities =
            [&publisher, own].map(|publisher| Authority { publisher, roots: Some(head.roots()) });
        let is_withdrawn = |entry: &&IndexedVersion| {
            entry.yanked.is_some()
                || authorities.iter().any(|it| it.revoker(entry.release).is_some())
        };
        let withdrawn = index.versions.iter().filter(is_withdrawn).map(|it| it.release).collect();
        Ok(Some(Self { client, head, publisher, index, withdrawn }))
    }

    /// The highest earlier version by this publisher that is not withdrawn. A version that is
    /// already published is its own base, so the same files give the same release and different
    /// files are refused, whatever has been published or yanked since.
    pub(super) fn base_for(&self, cx: &Context, version: &Version) -> Result<Option<Base>> {
        let is_fit = |entry: &&IndexedVersion| {
            let is_earlier = entry.version < *version && !self.withdrawn.contains(&entry.release);
            entry.publisher == self.publisher.id() && (is_earlier || entry.version == *version)
        };
        for entry in self.index.versions.iter().rev().filter(is_fit) {
            match self.base(cx, entry) {
                Ok(base) => return Ok(Some(base)),
                Err(error) if error.is_unavailable() => return Err(error.into()),
                Err(error) => cx.warn(format!("not packing on {}\n{error}", entry.version)),
            }
        }
        Ok(None)
    }

    fn base(&self, cx: &Context, entry: &IndexedVersion) -> Result<Base, RegistryError> {
        let name = &self.index.name;
        let envelope = cx.wait(self.client.release(name, entry.release))?;
        let authority = Authority { publisher: &self.publisher, roots: Some(self.head.roots()) };
        let release = authority.verify(envelope)?.expect(name, &entry.version, entry.release)?;
        Base::of_registry(cx, &self.client, release)
    }

    pub(super) fn has(&self, release: &VerifiedRelease) -> bool {
        self.index.get(&release.version).is_some_and(|entry| entry.release == release.digest())
    }
}
