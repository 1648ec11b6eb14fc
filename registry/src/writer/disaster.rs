//! Finishing purges, and checking a repository that was restored from a backup.

use kpm_format::index::{IndexedVersion, PackageIndex};
use kpm_signing::{Authority, Roots, TrustError, VerifiedHead};

use super::Writer;
use crate::{Key, RegistryError};

impl Writer {
    /// Deletes the files of purged releases, and returns how many there were.
    pub async fn apply_tombstones(&self) -> Result<usize, RegistryError> {
        let (head, mut deleted) = (self.head().await?, 0);
        for package in self.client.all_packages(&head).await? {
            let releases: Vec<_> = package.versions.iter().map(|entry| entry.release).collect();
            let condemned = self.client.condemned(head.roots(), &package.name, releases).await?;
            for key in &condemned {
                if self.storage.size(key).await?.is_some() {
                    self.storage.delete(key).await?;
                    deleted += 1;
                }
            }
            self.storage.settle(&condemned).await?;
        }
        Ok(deleted)
    }

    /// Hashes every blob, and describes each damaged release. Releases that `roots` purge are
    /// skipped.
    pub async fn damaged_releases(&self, roots: &Roots) -> Result<Vec<String>, RegistryError> {
        let (head, mut damaged) = (self.head().await?, Vec::new());
        for package in self.client.all_packages(&head).await? {
            for entry in package.versions.iter().filter(|e| roots.tombstone(e.release).is_none()) {
                match self.check_release(&head, &package, entry).await {
                    Err(error) if error.is_about_a_file() => {
                        damaged.push(format!("{} {}: {error}", package.name, entry.version));
                    }
                    checked => checked?,
                }
            }
        }
        Ok(damaged)
    }

    async fn check_release(
        &self,
        head: &VerifiedHead,
        package: &PackageIndex,
        entry: &IndexedVersion,
    ) -> Result<(), RegistryError> {
        let publisher = self.client.publisher(head, entry.publisher).await?;
        let publisher = publisher.ok_or(RegistryError::UnknownPublisher(entry.publisher))?;
        let envelope = self.client.release(&package.name, entry.release).await?;
        let authority = Authority { publisher: &publisher, roots: Some(head.roots()) };
        let key = Key::Release(package.name.clone(), entry.release);
        let blame = || self.client.blame(&key);
        let blobs = match authority.verify(envelope.clone()) {
            // Its publisher can still sign it again.
            Err(TrustError::RevokedKey { .. }) if authority.revoker(entry.release).is_none() => {
                envelope.peek_release().map_err(blame())?.blobs
            }
            Err(error) if error.is_revocation() => return Ok(()),
            release => release.map_err(blame())?.blobs.clone(),
        };
        for blob in &blobs {
            self.client.blob(&package.name, blob).await?;
        }
        Ok(())
    }
}
