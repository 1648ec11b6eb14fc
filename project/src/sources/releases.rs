//! Finding a release, and verifying it against the newest revocations.

use std::collections::BTreeMap;
use std::rc::Rc;

use kpm_format::index::IndexedVersion;
use kpm_format::lockfile::{LockedPackage, Lockfile};
use kpm_format::manifest::Binding;
use kpm_format::{Digest, PackageName, Result, ResultExt};
use kpm_signing::{Authority, VerifiedRelease};
use kpm_store::files::read_lockfile;
use kpm_store::{Claim, unless_read_only};
use semver::Version;

use super::{Connection, Origin, Sources, cached};
use crate::archive::OpenArchive;

/// Everything needed to find and verify one release.
#[derive(Clone)]
pub struct ReleaseId {
    pub version: Version,
    pub publisher: Digest,
    pub digest: Digest,
    pub supplements: BTreeMap<PackageName, LockedPackage>,
}

impl From<&LockedPackage> for ReleaseId {
    fn from(locked: &LockedPackage) -> Self {
        Self {
            version: locked.version.clone(),
            publisher: locked.publisher,
            digest: locked.release,
            supplements: locked.supplements.clone(),
        }
    }
}

impl From<&VerifiedRelease> for ReleaseId {
    fn from(release: &VerifiedRelease) -> Self {
        Self {
            version: release.version.clone(),
            publisher: release.publisher,
            digest: release.digest(),
            supplements: BTreeMap::new(),
        }
    }
}

impl From<&IndexedVersion> for ReleaseId {
    fn from(entry: &IndexedVersion) -> Self {
        Self {
            version: entry.version.clone(),
            publisher: entry.publisher,
            digest: entry.release,
            supplements: BTreeMap::new(),
        }
    }
}

enum Found {
    /// It was read from the store, so it need not be written there.
    Stored(VerifiedRelease),
    New(VerifiedRelease),
}

impl Sources<'_> {
    /// A release, merged with the lockfile's supplements that the manifest still lists.
    pub fn release(&self, name: &PackageName, id: &ReleaseId) -> Result<VerifiedRelease> {
        let mut listed =
            id.supplements.iter().filter(|(name, _)| self.supplements.contains_key(name));
        listed.try_fold(self.own_release(name, id)?, |original, (name, locked)| {
            self.merge(original, self.own_release(name, &locked.into())?)
        })
    }

    /// Verifies a release against the newest revocations, and keeps it in the store.
    pub fn own_release(&self, name: &PackageName, id: &ReleaseId) -> Result<VerifiedRelease> {
        let verify = || {
            let found = match self.origin(name)? {
                Origin::Registry(connection) => self.release_from_registry(&connection, name, id),
                Origin::Archive(archive) => self.release_from_archive(&archive).map(Found::New),
            };
            let unusable = || format!("cannot use `{name}` {}", id.version);
            let found = found.context(unusable)?;
            let is_new = matches!(found, Found::New(_));
            let (Found::Stored(release) | Found::New(release)) = found;
            let release = release.expect(name, &id.version, id.digest).context(unusable)?;
            if release.needs_listing() {
                self.check_listed(&release).context(unusable)?;
            }
            if is_new {
                self.keep(&release)?;
            }
            Ok(release)
        };
        cached(&self.releases, &(name.clone(), id.digest), verify)
    }

    /// Protects what a lockfile needs from garbage collection. Call it before fetching any of that.
    pub fn claim(&self, lock: &Lockfile) -> Result<Claim> {
        let claim = self.store.claim(&self.dir, lock)?;
        // Garbage collection may have removed one since it was verified.
        for release in self.releases.borrow().values() {
            if !self.store.has_release(release.digest()) {
                self.store.put_release(release)?;
            }
        }
        Ok(claim)
    }

    fn release_from_registry(
        &self,
        connection: &Connection,
        name: &PackageName,
        id: &ReleaseId,
    ) -> Result<Found> {
        connection.head.roots().check_not_purged(id.digest)?;
        let publisher = self.publisher(connection, id.publisher)?;
        let authority = Authority { publisher: &publisher, roots: Some(connection.head.roots()) };
        let stored = self.store.store.release(id.digest).ok().flatten();
        let stored = stored.filter(|stored| stored.digest() == id.digest);
        // A stored copy that fails may be damaged, or may have been signed again since.
        match stored.map(|stored| authority.verify(stored)) {
            Some(Ok(release)) => Ok(Found::Stored(release)),
            Some(Err(error)) if !connection.is_live || authority.revoker(id.digest).is_some() => {
                Err(error.into())
            }
            _ => {
                let fetched = self.cx.block_on(connection.client.release(name, id.digest))?;
                Ok(Found::New(authority.verify(fetched)?))
            }
        }
    }

    fn release_from_archive(&self, archive: &OpenArchive) -> Result<VerifiedRelease> {
        let connection = self.registry_over(&archive.release.name)?;
        if let Some(connection) = &connection {
            // The archive's own keysets may be out of date.
            self.known_publisher(connection, archive.publisher.id())?;
        }
        let roots = connection.as_ref().map(|connection| connection.head.roots());
        let publisher = self.newest_keysets(archive.publisher.clone(), roots)?;
        Ok(Authority { publisher: &publisher, roots }.verify(archive.release.envelope().clone())?)
    }

    /// The registry whose revocations apply to a package. A draft has none, since it never leaves
    /// this project.
    fn registry_over(&self, name: &PackageName) -> Result<Option<Rc<Connection>>> {
        if self.folders.locked(name).is_some() {
            return Ok(None);
        }
        let Some(bound) = self.binding(name.namespace())? else { return Ok(None) };
        let connection = self.connect(bound)?;
        let grants = &connection.head.roots().latest().grants;
        let speaks = Binding::from(bound.1).speaks_for(name.namespace(), grants);
        Ok((speaks || !self.is_archive(name)).then_some(connection))
    }

    /// A retired key or a former grantee can still sign, so only the index vouches for their work.
    fn check_listed(&self, release: &VerifiedRelease) -> Result<()> {
        let (name, digest) = (&release.name, release.digest());
        let Some(connection) = self.registry_over(name)? else { return Ok(()) };
        let is_installed = self.store.has_release(digest)
            && read_lockfile(&self.dir)?
                .is_some_and(|lock| lock.releases().any(|(_, locked)| locked.release == digest));
        let index =
            if is_installed { connection.try_package(name) } else { connection.package(name) };
        let is_listed = match index {
            Ok(index) => {
                let is_listed = release.is_listed_in(&index);
                self.store.remember_listing(connection.head.roots().id(), digest, is_listed)?;
                is_listed
            }
            // As with revocations, an outage does not invalidate what is already installed.
            Err(_) if is_installed => {
                !self.store.store.knows_unlisted(&connection.head, release)?
            }
            Err(error) => {
                return Err(error.context(
                    "its keys or grant are no longer current, so the registry must list it",
                ));
            }
        };
        if is_listed { Ok(()) } else { Err(release.unlisted().into()) }
    }

    /// A read-only store may keep other signatures, so long as loading accepts those.
    fn keep(&self, release: &VerifiedRelease) -> Result<()> {
        let Err(error) = self.store.put_release(release) else { return Ok(()) };
        let registries: Vec<_> = self.registries.values().map(Binding::from).collect();
        let (name, locked) = (&release.name, self.locked_alone(release)?);
        match self.store.store.trust_documents(name, &locked, &registries) {
            Ok(Some(_)) => Ok(unless_read_only(Err(error)).map(drop)?),
            _ => Err(error.into()),
        }
    }
}
