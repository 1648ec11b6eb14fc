//! Changing a repository, with no database, leader or lock.
//!
//! Everything that a change refers to is written first. Creating the next log entry, which
//! succeeds for one writer only, then commits it. A loser starts over from the winner's head.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::index::{self, IndexedVersion, NamespaceIndex, PackageIndex};
use kpm_format::{Digest, limits};
use kpm_signing::{
    Authority, Envelope, PrivateKey, Publisher, Roots, Succession, VerifiedHead, VerifiedRelease,
};

use crate::storage::Storage;
use crate::{Client, Key, RegistryError};

/// Each lost race is another writer's success, so this many means far more writers than expected.
const MOST_ATTEMPTS: usize = 500;
const INDEX_LEVEL: i32 = 3;

/// Gives the stored bytes of a release's blobs.
pub type BlobSupplier<'a> = dyn FnMut(&Blob) -> Result<Vec<u8>, RegistryError> + Send + 'a;

#[derive(Debug)]
pub struct Published {
    /// False if this very release was there already.
    pub is_new: bool,
    pub written_bytes: u64,
}

pub struct Writer {
    storage: Arc<dyn Storage>,
    client: Client,
    registry: Digest,
    index_key: PrivateKey,
}

/// The next head, while it is being put together.
struct Draft {
    roots: Roots,
    blobs: Vec<Blob>,
}

/// A release that may be published after `head`, with the indexes that it would join.
struct Admitted {
    head: VerifiedHead,
    publisher: Publisher,
    release: VerifiedRelease,
    namespace: NamespaceIndex,
    package: PackageIndex,
}

impl Writer {
    pub fn new(storage: Arc<dyn Storage>, registry: Digest, index_key: PrivateKey) -> Self {
        Self { client: Client::new(storage.clone()), storage, registry, index_key }
    }

    /// Makes the repository whose first root is `roots`.
    pub async fn init(&self, roots: Roots) -> Result<(), RegistryError> {
        let mut draft = Draft { roots, blobs: Vec::new() };
        let blob = self.put(Class::Root, None, &draft.roots.to_json(), Key::Trust).await?;
        index::insert(&mut draft.blobs, blob);
        if !self.try_commit(1, draft).await? {
            return Err(RegistryError::AlreadyExists(self.storage.to_string()));
        }
        Ok(())
    }

    /// Publishes a release. Doing so again mends any of its files that are missing or damaged.
    pub async fn publish(
        &self,
        release: &Envelope,
        publisher: &Publisher,
        supply: &mut BlobSupplier<'_>,
    ) -> Result<Published, RegistryError> {
        let mut written_bytes = None;
        for _ in 0..MOST_ATTEMPTS {
            let Admitted { head, publisher, release, mut namespace, mut package } =
                self.admit(release, publisher).await?;
            let name = &release.name;
            let is_new = package.get(&release.version).is_none();

            let written_bytes = match written_bytes {
                Some(bytes) => bytes,
                None => *written_bytes.insert(self.put_release(&release, supply).await?),
            };
            let mut draft = Draft { roots: head.roots().clone(), blobs: head.head().blobs.clone() };
            let keysets = self
                .put(
                    Class::Publisher,
                    Some(publisher.id().to_string()),
                    &publisher.to_json(),
                    Key::Trust,
                )
                .await?;
            index::insert(&mut draft.blobs, keysets);
            if is_new {
                let entry = IndexedVersion {
                    version: release.version.clone(),
                    release: release.digest(),
                    publisher: release.publisher,
                    yanked: None,
                };
                package.versions.push(entry);
                package.versions.sort_by(|a, b| a.version.cmp(&b.version));
                let key = |digest| Key::Blob(name.clone(), digest);
                let blob = self
                    .put(Class::Package, Some(name.short_name().into()), &package.to_json(), key)
                    .await?;
                index::insert(&mut namespace.blobs, blob);
                let key = |digest| Key::NamespaceIndex(name.namespace().clone(), digest);
                let blob = self
                    .put(
                        Class::Namespace,
                        Some(name.namespace().to_string()),
                        &namespace.to_json(),
                        key,
                    )
                    .await?;
                index::insert(&mut draft.blobs, blob);
            }
            if self.commit_after(&head, draft).await? {
                return Ok(Published { is_new, written_bytes });
            }
        }
        Err(RegistryError::Contention(MOST_ATTEMPTS))
    }

    /// What [`Self::publish`] would do, with the same checks and no write.
    pub async fn rehearse(
        &self,
        release: &Envelope,
        publisher: &Publisher,
    ) -> Result<Published, RegistryError> {
        let Admitted { release, package, .. } = self.admit(release, publisher).await?;
        let mut written_bytes = 0;
        for blob in &release.blobs {
            match self.storage.read(&Key::of_package_blob(&release.name, blob), blob.size).await {
                Ok(Some(stored)) if blob.verify(&stored).is_ok() => {}
                Ok(_) | Err(RegistryError::TooLong { .. }) => written_bytes += blob.size,
                Err(error) => return Err(error),
            }
        }
        Ok(Published { is_new: package.get(&release.version).is_none(), written_bytes })
    }

    /// Checks the keys, the grant and the version against the newest head.
    async fn admit(
        &self,
        release: &Envelope,
        publisher: &Publisher,
    ) -> Result<Admitted, RegistryError> {
        let head = self.client.head(Some(self.registry)).await?;
        let publisher = self.newest_keysets(&head, publisher).await?;
        let release = Authority { publisher: &publisher, roots: Some(head.roots()) }
            .verify_new(release.clone())?;
        let name = &release.name;
        let namespace = self.client.namespace(&head, name.namespace()).await?;
        let package = self.client.package(&namespace, name).await?;
        let published = package.get(&release.version).map(|entry| entry.release);
        if let Some(published) = published.filter(|published| *published != release.digest()) {
            return Err(RegistryError::VersionExists {
                release: format!("`{name}` {}", release.version),
                published,
                offered: release.digest(),
            });
        }
        Ok(Admitted { head, publisher, release, namespace, package })
    }

    /// The longer of the offered chain and the registry's, so that an old archive undoes no rotation.
    async fn newest_keysets(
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

    async fn put_release(
        &self,
        release: &VerifiedRelease,
        supply: &mut BlobSupplier<'_>,
    ) -> Result<u64, RegistryError> {
        let mut written = 0;
        for blob in &release.blobs {
            let stored = supply(blob)?;
            blob.verify(&stored)?;
            if self.ensure(&Key::of_package_blob(&release.name, blob), stored.into()).await? {
                written += blob.size;
            }
        }
        self.put_envelope(release).await?;
        Ok(written)
    }

    /// Keeps the signatures that are stored. Until the keysets that list a new key are committed,
    /// which may never happen, readers can verify only those.
    async fn put_envelope(&self, release: &VerifiedRelease) -> Result<(), RegistryError> {
        let key = Key::Release(release.name.clone(), release.digest());
        let offered = release.envelope().clone();
        let envelope = match self.client.envelope(&key).await {
            Ok(Some(stored)) => offered.with_signatures_of(stored),
            Ok(None) | Err(RegistryError::Damaged { .. } | RegistryError::TooLong { .. }) => {
                offered
            }
            Err(error) => return Err(error),
        };
        self.ensure(&key, envelope.to_json().into()).await.map(drop)
    }

    /// Stores a chain or an index.
    async fn put(
        &self,
        class: Class,
        name: Option<String>,
        plain: &[u8],
        key: impl FnOnce(Digest) -> Key,
    ) -> Result<Blob, RegistryError> {
        let (blob, stored) = Blob::seal(class, plain, INDEX_LEVEL)?;
        self.ensure(&key(blob.digest), stored.into()).await?;
        Ok(Blob { name, ..blob })
    }

    /// Makes a file hold `contents`, and says whether that took a write.
    async fn ensure(&self, key: &Key, contents: Bytes) -> Result<bool, RegistryError> {
        match self.storage.read(key, contents.len() as u64).await {
            Ok(Some(stored)) if stored == contents => Ok(false),
            Ok(_) | Err(RegistryError::TooLong { .. }) => {
                self.storage.replace(key, contents).await.map(|()| true)
            }
            Err(error) => Err(error),
        }
    }

    /// False if another writer came first.
    async fn commit_after(&self, head: &VerifiedHead, draft: Draft) -> Result<bool, RegistryError> {
        let sequence = head.head().sequence;
        if draft.blobs != head.head().blobs {
            return self.try_commit(sequence.saturating_add(1), draft).await;
        }
        // Nothing to commit, but an earlier attempt may have died before it copied its entry.
        self.copy_to_head(sequence, head.envelope().clone()).await.map(|()| true)
    }

    async fn try_commit(&self, sequence: u64, draft: Draft) -> Result<bool, RegistryError> {
        let head = VerifiedHead::sign(
            draft.roots,
            sequence,
            draft.blobs,
            &self.index_key,
            Timestamp::now(),
        )?;
        let (key, entry) = (Key::Log(sequence), Bytes::from(head.envelope().to_json()));
        let won = match self.storage.create(&key, entry.clone()).await {
            Ok(won) => won,
            // A write that timed out may still have happened.
            Err(error) => match self.storage.read(&key, limits::DOCUMENT_BYTES.max).await {
                Ok(Some(stored)) => stored == entry,
                _ => return Err(error),
            },
        };
        if won {
            self.copy_to_head(sequence, head.envelope().clone()).await?;
        }
        Ok(won)
    }

    /// A slow writer may overwrite a later head, so it looks for later entries afterwards.
    async fn copy_to_head(
        &self,
        mut sequence: u64,
        mut envelope: Envelope,
    ) -> Result<(), RegistryError> {
        loop {
            self.ensure(&Key::Head, envelope.to_json().into()).await?;
            sequence = sequence.saturating_add(1);
            match self.client.envelope(&Key::Log(sequence)).await? {
                Some(later) if later != envelope => envelope = later,
                _ => return Ok(()),
            }
        }
    }
}
