//! Deleting from a mirror what the registry's owners have purged.

use std::collections::BTreeSet;

use kpm_signing::Roots;

use super::Mirror;
use crate::{Key, RegistryError};

impl Mirror {
    /// Returns how many files went. It asks the source nothing, so it reaches packages that this
    /// run's scope or token leaves out.
    pub(super) async fn apply_tombstones(
        &self,
        roots: &Roots,
        present: &BTreeSet<Key>,
    ) -> Result<usize, RegistryError> {
        let releases = present.iter().filter_map(|key| match key {
            Key::Release(name, digest) => Some((key, name, roots.tombstone(*digest))),
            _ => None,
        });
        let (mut blobs, mut envelopes, mut packages) = (BTreeSet::new(), Vec::new(), Vec::new());
        for (key, name, tombstone) in releases.clone() {
            let Some(tombstone) = tombstone else { continue };
            for &digest in &tombstone.blobs {
                blobs.extend([Key::Blob(name.clone(), digest), Key::Ir(name.clone(), digest)]);
            }
            envelopes.push(key);
            packages.push(name);
        }
        for (key, name, tombstone) in releases {
            if tombstone.is_none()
                && packages.contains(&name)
                && let Some(living) = self.stored_envelope(key).await?
            {
                for blob in &living.peek_release()?.blobs {
                    blobs.remove(&Key::of_package_blob(name, blob));
                }
            }
        }
        // Envelopes go last: they are how the next run finds what this one did not finish.
        let condemned: Vec<_> = blobs.intersection(present).chain(envelopes).collect();
        for key in &condemned {
            self.storage.delete(key).await?;
        }
        Ok(condemned.len())
    }
}
