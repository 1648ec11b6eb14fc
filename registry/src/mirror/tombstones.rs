//! Deleting from a mirror what the registry's owners have purged.

use std::collections::{BTreeMap, BTreeSet};

use kpm_signing::Roots;

use super::{Mirror, Plan};
use crate::{Key, RegistryError};

impl Mirror {
    /// Returns how many files were deleted. It does not read the source, so it also reaches
    /// packages that this run's scope or token leaves out.
    pub(super) async fn apply_tombstones(
        &self,
        roots: &Roots,
        plan: &Plan,
        present: &BTreeSet<Key>,
    ) -> Result<usize, RegistryError> {
        let mut packages = BTreeMap::<_, Vec<_>>::new();
        for key in present {
            let Key::Release(name, digest) = key else { continue };
            // A release that the source lost in a restore must keep no purged blob alive.
            let is_unlisted = plan.packages.contains(name) && !plan.releases.contains_key(key);
            if !is_unlisted || roots.tombstone(*digest).is_some() {
                packages.entry(name).or_default().push(*digest);
            }
        }
        let mut deleted = 0;
        for (name, releases) in packages {
            for key in self.to.condemned(roots, name, releases).await? {
                if present.contains(&key) {
                    self.storage.delete(&key).await?;
                    deleted += 1;
                }
            }
        }
        Ok(deleted)
    }
}
