//! Publishing: a release is admitted, its blobs are staged, and then it is committed.

use futures_util::TryStreamExt;
use kpm_format::Hasher;
use kpm_format::blob::Blob;
use kpm_format::index::{IndexedVersion, NamespaceIndex, PackageIndex};
use kpm_signing::{Authority, Envelope, Publisher, Succession, VerifiedHead, VerifiedRelease};

use super::{MAX_ATTEMPTS, Pending, Writer};
use crate::{Key, RegistryError, gc};

/// How often a publish may restart because a purge or `registry gc` deleted a blob that it needs.
const MAX_RESTARTS: usize = 2;

/// Supplies the stored bytes of each blob that the registry lacks.
pub type BlobSupplier<'a> = dyn FnMut(&Blob) -> Result<Vec<u8>, RegistryError> + Send + 'a;

#[derive(Debug)]
pub struct Published {
    /// False if the same release was already published.
    pub is_new: bool,
    pub written_bytes: u64,
}

/// A release that may be published after `head`, with the indexes that it would join.
pub struct Admitted {
    head: VerifiedHead,
    publisher: Publisher,
    release: VerifiedRelease,
    namespace: NamespaceIndex,
    package: PackageIndex,
}

impl Admitted {
    pub fn release(&self) -> &VerifiedRelease {
        &self.release
    }

    pub fn head(&self) -> &VerifiedHead {
        &self.head
    }

    /// False if the same release is already published.
    pub fn is_new(&self) -> bool {
        self.package.get(&self.release.version).is_none()
    }
}

impl Writer {
    /// Publishes a release. Doing so again repairs any of its files that are missing or damaged.
    pub async fn publish(
        &self,
        release: &Envelope,
        publisher: &Publisher,
        supply: &mut BlobSupplier<'_>,
    ) -> Result<Published, RegistryError> {
        let (mut written_bytes, mut restarts) = (0, 0);
        loop {
            let admitted = self.admit(release, publisher).await?;
            for blob in &admitted.release.blobs {
                let key = Key::of_package_blob(&admitted.release.name, blob);
                if self.holds(&key, blob).await? {
                    continue;
                }
                let stored = supply(blob)?;
                blob.verify(&stored)?;
                if self.ensure(&key, stored.into()).await? {
                    written_bytes += blob.size;
                }
            }
            match self.commit(admitted).await {
                Err(RegistryError::Missing { .. }) if restarts < MAX_RESTARTS => restarts += 1,
                committed => return Ok(Published { is_new: committed?, written_bytes }),
            }
        }
    }

    /// What [`Self::publish`] would do, with the same checks and no write.
    pub async fn dry_run(
        &self,
        release: &Envelope,
        publisher: &Publisher,
    ) -> Result<Published, RegistryError> {
        let admitted = self.admit(release, publisher).await?;
        let missing = self.missing_blobs(&admitted.release).await?;
        let written_bytes = missing.iter().map(|blob| blob.size).sum();
        Ok(Published { is_new: admitted.is_new(), written_bytes })
    }

    /// Checks the keys, the grant and the version against the newest head. It writes nothing.
    pub async fn admit(
        &self,
        release: &Envelope,
        publisher: &Publisher,
    ) -> Result<Admitted, RegistryError> {
        let head = self.head().await?;
        let publisher = self.newest_keysets(&head, publisher).await?;
        let authority = Authority { publisher: &publisher, roots: Some(head.roots()) };
        let release = authority.verify(release.clone())?;
        let name = &release.name;
        let namespace = self.client.namespace(&head, name.namespace()).await?;
        let package = self.client.package(&namespace, name).await?;
        match package.get(&release.version).map(|entry| entry.release) {
            // Repairing a release, or signing it again, publishes nothing.
            Some(published) if published == release.digest() => {}
            Some(published) => {
                let (offered, label) = (release.digest(), format!("`{name}` {}", release.version));
                return Err(match head.roots().tombstone(published) {
                    Some(_) => RegistryError::VersionPurged(label),
                    None => RegistryError::VersionExists { release: label, published, offered },
                });
            }
            None => drop(authority.verify_new(release.envelope().clone())?),
        }
        Ok(Admitted { head, publisher, release, namespace, package })
    }

    /// Those of a release's blobs that are absent or damaged. It hashes every one.
    pub async fn missing_blobs(
        &self,
        release: &VerifiedRelease,
    ) -> Result<Vec<Blob>, RegistryError> {
        let mut missing = Vec::new();
        for blob in &release.blobs {
            if !self.holds(&Key::of_package_blob(&release.name, blob), blob).await? {
                missing.push(blob.clone());
            }
        }
        Ok(missing)
    }

    /// Hashes as it reads, since a server checks many large blobs at once.
    async fn holds(&self, key: &Key, blob: &Blob) -> Result<bool, RegistryError> {
        let object = self.storage.open(key, None).await?;
        let Some(mut object) = object.filter(|it| it.size == blob.size) else { return Ok(false) };
        let mut hasher = Hasher::default();
        while let Some(piece) = object.stream.try_next().await? {
            hasher.update(&piece);
        }
        Ok(hasher.finish() == blob.digest)
    }

    /// Commits a release whose blobs the caller has staged and checked. Returns whether it was new.
    pub async fn commit(&self, mut admitted: Admitted) -> Result<bool, RegistryError> {
        self.put_envelope(&admitted).await?;
        for _ in 0..MAX_ATTEMPTS {
            let is_new = admitted.is_new();
            let Admitted { head, publisher, release, namespace, mut package } = admitted;
            let mut pending = Pending::after(&head);
            let name = &release.name;
            pending.files.extend(release.blobs.iter().map(|blob| Key::of_package_blob(name, blob)));
            pending.files.push(Key::Release(name.clone(), release.digest()));
            self.put_keysets(&mut pending, &publisher).await?;
            if is_new {
                self.check_no_purge_runs(head.roots(), &package, &release).await?;
                package.versions.push(IndexedVersion {
                    version: release.version.clone(),
                    release: release.digest(),
                    publisher: release.publisher,
                    yanked: None,
                });
                package.versions.sort_by(|a, b| a.version.cmp(&b.version));
                self.put_indexes(&mut pending, namespace, &package).await?;
            }
            let is_whole = !is_new || gc::confirm(&*self.storage, &pending.files).await?;
            if is_whole && self.commit_after(&head, pending).await? {
                return Ok(is_new);
            }
            admitted = self.admit(release.envelope(), &publisher).await?;
            if !is_whole {
                self.put_envelope(&admitted).await?;
            }
            // A purge may have deleted a blob that this release shares with the purged one.
            if (!is_whole || admitted.head.roots().version() != head.roots().version())
                && let Some(blob) = self.missing_blobs(&release).await?.first()
            {
                let key = Key::of_package_blob(&release.name, blob);
                return Err(RegistryError::Missing { location: self.storage.to_string(), key });
            }
        }
        Err(RegistryError::Contention(MAX_ATTEMPTS))
    }

    /// The longer of the offered chain and the registry's, so an old archive undoes no rotation.
    pub(super) async fn newest_keysets(
        &self,
        head: &VerifiedHead,
        offered: &Publisher,
    ) -> Result<Publisher, RegistryError> {
        let trusted =
            |publisher| Authority { publisher, roots: Some(head.roots()) }.trusted_keysets();
        let Some(stored) = self.client.publisher(head, offered.id()).await? else {
            return Ok(trusted(offered));
        };
        let (offered, stored) = (trusted(offered), trusted(&stored));
        match offered.compare(&stored) {
            Succession::Newer => Ok(offered),
            Succession::Same | Succession::Older => Ok(stored),
            Succession::Conflict => Err(RegistryError::KeysetConflict),
        }
    }

    /// Keeps the signatures that are stored. Until the keysets that list a new key are committed,
    /// which may never happen, readers can verify only those.
    pub async fn put_envelope(&self, admitted: &Admitted) -> Result<(), RegistryError> {
        let Admitted { release, publisher, .. } = admitted;
        let key = Key::Release(release.name.clone(), release.digest());
        // Unknown keys' signatures could fill the limit, and displace the ones that count.
        let offered = release.envelope().clone().signed_only_by(|key| publisher.ever_listed(key));
        let envelope = match self.client.envelope(&key).await {
            Ok(Some(stored)) => offered.with_signatures_of(stored),
            Err(error) if !error.is_about_a_file() => return Err(error),
            _ => offered,
        };
        // An earlier attempt may have left it. A new timestamp protects its blobs from gc.
        if admitted.is_new() {
            return self.storage.replace(&key, envelope.to_json().into()).await;
        }
        self.ensure(&key, envelope.to_json().into()).await.map(drop)
    }
}
