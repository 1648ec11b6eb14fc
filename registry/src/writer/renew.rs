//! Bringing a head up to date, as `kpm registry refresh` and a server do.

use jiff::Timestamp;
use kpm_signing::VerifiedHead;

use super::{MAX_ATTEMPTS, Pending, Writer};
use crate::{Key, RegistryError};

impl Writer {
    /// Signs the head again if it is due, lacks a digest that views need, or its lifetime changes.
    /// `lifetime` computes the lifetime from the newest head. Returns whether it signed.
    pub async fn renew_head(
        &self,
        now: Timestamp,
        lifetime: impl Fn(&VerifiedHead) -> Option<u32>,
    ) -> Result<bool, RegistryError> {
        for _ in 0..MAX_ATTEMPTS {
            let head = self.head().await?;
            let mut pending = Pending { lifetime: lifetime(&head), ..Pending::after(&head) };
            for blob in pending.blobs.iter_mut().filter(|blob| blob.packages.is_none()) {
                let Key::NamespaceIndex(namespace, _) = Key::of_head_blob(blob) else { continue };
                match self.client.namespace(&head, &namespace).await {
                    // One damaged namespace must not make the head expire for all.
                    Err(error) if error.is_about_a_file() => {}
                    index => blob.packages = Some(index?.packages_digest()),
                }
            }
            if !pending.changes(&head) {
                return self.refresh_head(now).await;
            }
            if self.try_commit(head.head().sequence.saturating_add(1), pending, now).await? {
                return Ok(true);
            }
        }
        Err(RegistryError::Contention(MAX_ATTEMPTS))
    }
}
