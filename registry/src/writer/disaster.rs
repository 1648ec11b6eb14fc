//! Finishing purges, and checking a repository that was restored from a backup.

use kpm_format::Digest;
use kpm_format::blob::Blob;
use kpm_format::index::{IndexedVersion, PackageIndex};
use kpm_format::release::Release;
use kpm_signing::{Authority, Roots, TrustError, VerifiedHead};

use super::Writer;
use crate::{Key, RegistryError};

impl Writer {
    /// Deletes the files of purged releases, and returns how many there were. With `beside`, it
    /// keeps to that release's package, whose publishers know that a purge is running.
    pub async fn apply_tombstones(&self, beside: Option<Digest>) -> Result<usize, RegistryError> {
        let (head, mut deleted) = (self.head().await?, 0);
        for package in self.client.all_packages(&head).await? {
            let releases: Vec<_> = package.versions.iter().map(|entry| entry.release).collect();
            if beside.is_some_and(|release| !releases.contains(&release)) {
                continue;
            }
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

    /// A purge keeps the blobs of the releases that were committed before it, and knows of no later
    /// one. It deletes its release's envelope last, so while that is there, a shared blob may go.
    pub(super) async fn check_no_purge_runs(
        &self,
        roots: &Roots,
        package: &PackageIndex,
        new: &Release,
    ) -> Result<(), RegistryError> {
        let releases = package.versions.iter().map(|entry| entry.release);
        let purged: Vec<_> = releases.filter_map(|it| Some((it, roots.tombstone(it)?))).collect();
        let is_buried = |blob: &Blob| purged.iter().any(|(_, it)| it.blobs.contains(&blob.digest));
        if !new.blobs.iter().any(is_buried) {
            return Ok(());
        }
        for (release, _) in &purged {
            if self.storage.size(&Key::Release(new.name.clone(), *release)).await?.is_some() {
                return Err(RegistryError::PurgeRunning(new.name.clone()));
            }
        }
        Ok(())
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
