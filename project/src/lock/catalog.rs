//! What the version solver sees of a project's sources.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::lockfile::Lockfile;
use kpm_format::release::Release;
use kpm_format::{Error, ErrorKind, PackageName, Result, ResultExt, text};
use kpm_resolver::solve::{Candidate, Catalog, Withdrawn};
use kpm_signing::{Authority, VerifiedRelease};
use semver::Version;

use crate::sources::{Origin, ReleaseId, Sources};

pub(super) struct ProjectCatalog<'a> {
    pub(super) sources: &'a Sources<'a>,
    pub(super) old: &'a Lockfile,
    pub(super) moving: &'a BTreeSet<PackageName>,
    /// The packages that are fixed at one version.
    pub(super) held: BTreeMap<&'a PackageName, &'a Version>,
}

impl ProjectCatalog<'_> {
    /// The locked release, as long as its package still comes from the same registry.
    fn locked(&self, name: &PackageName) -> Result<Option<ReleaseId>> {
        let registry = self.sources.registry_id(name)?;
        Ok(self
            .old
            .packages
            .get(name)
            .filter(|locked| registry.is_some() && locked.registry == registry)
            .map(ReleaseId::from))
    }

    /// The most similar package name in the same namespace, for a "did you mean" hint.
    pub(super) fn closest_to(&self, name: &PackageName) -> Option<String> {
        let Origin::Registry(connection) = self.sources.origin(name).ok()? else { return None };
        let index = connection.namespace(name.namespace()).ok()?;
        let listed = index.blobs.iter().filter_map(|blob| blob.name.as_deref());
        let near = text::closest(name.short_name(), listed)?;
        Some(format!("{}/{near}", name.namespace()))
    }

    pub(super) fn verified(
        &self,
        name: &PackageName,
        version: &Version,
    ) -> Result<VerifiedRelease> {
        let id = match (self.sources.origin(name)?, self.locked(name)?) {
            (Origin::Archive(archive), _) => ReleaseId::from(&archive.release),
            // The lockfile's digest wins over whatever the index says of that version today.
            (_, Some(locked)) if locked.version == *version => locked,
            (Origin::Registry(connection), _) => {
                let listed = connection.package(name)?.get(version).map(ReleaseId::from);
                listed.ok_or_else(|| {
                    Error::new(format!("registry `{}` has no `{name}` {version}", connection.name))
                })?
            }
        };
        let original = self.sources.own_release(name, &id)?;
        self.sources.supplemented(original, self.old, self.moving.contains(name))
    }
}

impl Catalog for ProjectCatalog<'_> {
    type Error = Error;

    fn versions(&self, name: &PackageName) -> Result<Vec<Candidate>> {
        let connection = match self.sources.origin(name)? {
            Origin::Archive(archive) => {
                return Ok(vec![Candidate {
                    version: archive.release.version.clone(),
                    withdrawn: None,
                }]);
            }
            Origin::Registry(connection) => connection,
        };
        connection
            .head
            .check_fresh(jiff::Timestamp::now())
            .context(|| format!("cannot choose versions from registry `{}`", connection.name))?;
        let index = connection.package(name)?;
        let unlisted = self.locked(name)?.filter(|locked| index.get(&locked.version).is_none());
        // An update must be able to move off a version that is refused for being unlisted.
        let unlisted = unlisted.filter(|locked| {
            let is_refused = |error: Error| error.kind == ErrorKind::Integrity;
            !(self.moving.contains(name)
                && self.sources.own_release(name, locked).is_err_and(is_refused))
        });
        let listed =
            index.versions.iter().map(|entry| (ReleaseId::from(entry), entry.yanked.clone()));
        let candidate = |(id, yanked): (ReleaseId, Option<String>)| {
            let publisher = self.sources.publisher(&connection, id.publisher)?;
            let revoker = Authority { publisher: &publisher, roots: Some(connection.head.roots()) }
                .revoker(id.digest);
            let tombstone = connection.head.roots().tombstone(id.digest);
            let purged = tombstone.map(|tombstone| Withdrawn::Purged(tombstone.reason.clone()));
            Ok(Candidate {
                version: id.version,
                withdrawn: purged
                    .or(revoker.map(|_| Withdrawn::Revoked))
                    .or(yanked.map(Withdrawn::Yanked)),
            })
        };
        let allowed =
            |(id, _): &(ReleaseId, _)| self.held.get(name).is_none_or(|held| **held == id.version);
        listed.chain(unlisted.map(|id| (id, None))).filter(allowed).map(candidate).collect()
    }

    fn release(&self, name: &PackageName, version: &Version) -> Result<std::sync::Arc<Release>> {
        Ok(self.verified(name, version)?.shared())
    }
}
