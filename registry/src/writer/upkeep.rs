//! Every change but publishing: yanks, keysets, roots, fresh heads and purges. Each is idempotent,
//! so repeating it finishes an interrupted attempt and otherwise changes nothing.

use jiff::Timestamp;
use kpm_format::PackageName;
use kpm_signing::{Authority, Publisher, Roots, Succession};
use semver::Version;

use super::{MAX_ATTEMPTS, Pending, Writer};
use crate::{RegistryError, gc};

impl Writer {
    /// Yanks a version with a reason, which may be empty, or undoes a yank with `None`. Returns
    /// whether anything changed.
    pub async fn yank(
        &self,
        name: &PackageName,
        version: &Version,
        reason: Option<&str>,
    ) -> Result<bool, RegistryError> {
        let length = reason.map_or(0, str::len) as u64;
        kpm_format::limits::REASON_BYTES.check(length).map_err(kpm_signing::TrustError::from)?;
        for _ in 0..MAX_ATTEMPTS {
            let head = self.head().await?;
            let namespace = self.client.namespace(&head, name.namespace()).await?;
            let mut package = self.client.package(&namespace, name).await?;
            let entry = package.versions.iter_mut().find(|entry| entry.version == *version);
            let entry = entry.ok_or_else(|| RegistryError::no_such_version(name, version))?;
            let (mut pending, changes) = (Pending::after(&head), entry.yanked.as_deref() != reason);
            if changes {
                entry.yanked = reason.map(String::from);
                self.put_indexes(&mut pending, namespace, &package).await?;
                if !gc::confirm(&*self.storage, &pending.files).await? {
                    continue;
                }
            }
            if self.commit_after(&head, pending).await? {
                return Ok(changes);
            }
        }
        Err(RegistryError::Contention(MAX_ATTEMPTS))
    }

    /// Stores newer keysets of a publisher who has, or once had, a grant. Returns whether anything
    /// changed.
    pub async fn update_keysets(&self, offered: &Publisher) -> Result<bool, RegistryError> {
        for _ in 0..MAX_ATTEMPTS {
            let head = self.head().await?;
            if !head.roots().ever_granted_anything(offered.id()) {
                return Err(RegistryError::NoGrant(offered.id()));
            }
            let trusted =
                Authority { publisher: offered, roots: Some(head.roots()) }.trusted_keysets();
            if trusted.version() < offered.version() {
                return Err(RegistryError::KeysetDisowned(trusted.version() + 1));
            }
            let mut pending = Pending::after(&head);
            self.put_keysets(&mut pending, &self.newest_keysets(&head, offered).await?).await?;
            let changes = pending.blobs != head.head().blobs;
            if self.commit_after(&head, pending).await? {
                return Ok(changes);
            }
        }
        Err(RegistryError::Contention(MAX_ATTEMPTS))
    }

    /// Stores a chain of roots that extends the registry's. Returns whether anything changed.
    pub async fn update_roots(&self, offered: &Roots) -> Result<bool, RegistryError> {
        for _ in 0..MAX_ATTEMPTS {
            let head = self.head().await?;
            let (mut pending, succession) = (Pending::after(&head), offered.compare(head.roots()));
            match succession {
                Succession::Newer => self.put_roots(&mut pending, offered.clone()).await?,
                Succession::Same | Succession::Older => {}
                Succession::Conflict => return Err(RegistryError::RootConflict),
            }
            if self.commit_after(&head, pending).await? {
                return Ok(succession == Succession::Newer);
            }
        }
        Err(RegistryError::Contention(MAX_ATTEMPTS))
    }

    /// Signs the head again once half of its lifetime is over, and returns whether it did.
    pub async fn refresh_head(&self, now: Timestamp) -> Result<bool, RegistryError> {
        for _ in 0..MAX_ATTEMPTS {
            let head = self.head().await?;
            let (pending, next) = (Pending::after(&head), head.head().sequence.saturating_add(1));
            if !head.is_due(now) {
                return self.commit_after(&head, pending).await.map(|_| false);
            }
            if self.try_commit(next, pending, now).await? {
                return Ok(true);
            }
        }
        Err(RegistryError::Contention(MAX_ATTEMPTS))
    }
}
