//! Changing a repository, with no database, leader or lock.
//!
//! Everything that a change refers to is written first. Creating the next log entry, which
//! succeeds for one writer only, then commits it. A loser starts over from the winner's head.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::index::{self, NamespaceIndex, PackageIndex};
use kpm_format::{Digest, limits};
use kpm_signing::{Envelope, PrivateKey, Publisher, Roots, TrustError, VerifiedHead};

use crate::storage::Storage;
use crate::{Client, Key, RegistryError};

mod disaster;
mod publish;
mod renew;
mod upkeep;

pub use publish::{Admitted, BlobSupplier, Published};

/// Each lost race is another writer's success, so this many means far more writers than expected.
const MAX_ATTEMPTS: usize = 500;
/// Indexes are mostly digests, which no higher level makes smaller.
const INDEX_LEVEL: i32 = 1;

pub struct Writer {
    storage: Arc<dyn Storage>,
    client: Client,
    registry: Digest,
    index_key: PrivateKey,
}

/// A pending commit: the next head, while it is being built.
struct Pending {
    roots: Roots,
    blobs: Vec<Blob>,
    lifetime: Option<u32>,
    /// The files that it adds to the repository, whether newly written or already there.
    files: Vec<Key>,
}

impl Pending {
    fn after(head: &VerifiedHead) -> Self {
        let (blobs, lifetime) = (head.head().blobs.clone(), head.head().lifetime);
        Self { roots: head.roots().clone(), blobs, lifetime, files: Vec::new() }
    }

    fn changes(&self, head: &VerifiedHead) -> bool {
        self.blobs != head.head().blobs || self.lifetime != head.head().lifetime
    }
}

impl Writer {
    pub fn new(storage: Arc<dyn Storage>, registry: Digest, index_key: PrivateKey) -> Self {
        Self { client: Client::new(storage.clone()).for_rewriting(), storage, registry, index_key }
    }

    /// Makes the repository whose first root is `roots`.
    pub async fn init(&self, roots: Roots) -> Result<(), RegistryError> {
        let mut pending =
            Pending { roots: roots.clone(), blobs: Vec::new(), lifetime: None, files: Vec::new() };
        self.put_roots(&mut pending, roots).await?;
        if !self.try_commit(1, pending, Timestamp::now()).await? {
            return Err(RegistryError::AlreadyExists(self.storage.to_string()));
        }
        Ok(())
    }

    /// The head that the next commit follows.
    async fn head(&self) -> Result<VerifiedHead, RegistryError> {
        let head = self.client.head(Some(self.registry)).await?;
        head.check_rewritable()?;
        Ok(head)
    }

    async fn put_roots(&self, pending: &mut Pending, roots: Roots) -> Result<(), RegistryError> {
        let blob = self.put(pending, Class::Root, None, &roots.to_json(), Key::Trust).await?;
        index::insert(&mut pending.blobs, blob);
        pending.roots = roots;
        Ok(())
    }

    async fn put_keysets(
        &self,
        pending: &mut Pending,
        publisher: &Publisher,
    ) -> Result<(), RegistryError> {
        let name = Some(publisher.id().to_string());
        let blob =
            self.put(pending, Class::Publisher, name, &publisher.to_json(), Key::Trust).await?;
        index::insert(&mut pending.blobs, blob);
        Ok(())
    }

    async fn put_indexes(
        &self,
        pending: &mut Pending,
        mut namespace: NamespaceIndex,
        package: &PackageIndex,
    ) -> Result<(), RegistryError> {
        let (name, key) = (&package.name, |digest| Key::Blob(package.name.clone(), digest));
        let short_name = Some(name.short_name().into());
        let blob = self.put(pending, Class::Package, short_name, &package.to_json(), key).await?;
        index::insert(&mut namespace.blobs, blob);

        let key = |digest| Key::NamespaceIndex(name.namespace().clone(), digest);
        let label = Some(name.namespace().to_string());
        let blob = self.put(pending, Class::Namespace, label, &namespace.to_json(), key).await?;
        let packages = Some(namespace.packages_digest());
        index::insert(&mut pending.blobs, Blob { packages, ..blob });
        Ok(())
    }

    /// Stores a chain or an index.
    async fn put(
        &self,
        pending: &mut Pending,
        class: Class,
        name: Option<String>,
        plain: &[u8],
        key: impl FnOnce(Digest) -> Key,
    ) -> Result<Blob, RegistryError> {
        if matches!(class, Class::Root | Class::Publisher) {
            limits::DOCUMENT_BYTES.check(plain.len() as u64).map_err(TrustError::from)?;
        }
        let (blob, stored) = Blob::seal(class, plain, INDEX_LEVEL)?;
        let (key, blob) = (key(blob.digest), Blob { name, ..blob });
        if pending.blobs.contains(&blob) {
            self.ensure(&key, stored.into()).await?;
        } else {
            // An older head may have used it. Writing it again tells `registry gc` to keep it.
            self.storage.replace(&key, stored.into()).await?;
        }
        pending.files.push(key);
        Ok(blob)
    }

    /// Makes a file hold `contents`, and returns whether it had to write.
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
    async fn commit_after(
        &self,
        head: &VerifiedHead,
        pending: Pending,
    ) -> Result<bool, RegistryError> {
        let sequence = head.head().sequence;
        if pending.changes(head) {
            return self.try_commit(sequence.saturating_add(1), pending, Timestamp::now()).await;
        }
        // Nothing to commit, but an earlier attempt may have died before it copied its entry.
        self.storage.settle(&pending.files).await?;
        self.copy_to_head(sequence, head.envelope().clone()).await.map(|()| true)
    }

    async fn try_commit(
        &self,
        sequence: u64,
        Pending { roots, blobs, lifetime, files }: Pending,
        now: Timestamp,
    ) -> Result<bool, RegistryError> {
        if !roots.latest().index_keys.contains(&self.index_key.public()) {
            return Err(RegistryError::UnlistedIndexKey(self.index_key.public()));
        }
        let head = VerifiedHead::sign_with_lifetime(
            roots,
            sequence,
            blobs,
            lifetime,
            &self.index_key,
            now,
        )?;
        let (key, entry) = (Key::Log(sequence), Bytes::from(head.envelope().to_json()));
        // Readers could not get past an oversized entry, and entries are never deleted.
        limits::DOCUMENT_BYTES.check(entry.len() as u64).map_err(TrustError::from)?;
        self.storage.settle(&files).await?;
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
            self.storage.settle(&[Key::Log(sequence), Key::Head]).await?;
            self.ensure(&Key::Head, envelope.to_json().into()).await?;
            match self.client.last_entry_after(sequence).await? {
                Some(later) => (sequence, envelope) = later,
                None => return Ok(()),
            }
        }
    }
}
