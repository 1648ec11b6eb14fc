//! The last steps of a sync, which make it visible: the log, then the head.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_signing::{Envelope, Head, Succession, TrustError, VerifiedHead};

use super::{Mirror, PARALLEL_COPIES};
use crate::{Key, RegistryError};

/// Log entries with their sequence numbers, newest first.
type Entries = Vec<(u64, Envelope)>;

impl Mirror {
    /// The verified entries that the copy lacks. Refuses a `head` that does not continue `held`.
    pub(super) async fn entries_to_copy(
        &self,
        head: &VerifiedHead,
        held: Option<&VerifiedHead>,
    ) -> Result<Entries, RegistryError> {
        let shared = match held {
            Some(held) => self.shared_entries(head, held).await?,
            None => 0,
        };
        let newest = head.head().sequence;
        let mut entries = vec![(newest, head.envelope().clone())];
        let read = |sequence| async move {
            let entry = self.from.envelope(&Key::Log(sequence)).await?;
            Ok::<_, RegistryError>(entry.map(|entry| (sequence, entry)))
        };
        let older = stream::iter((shared.saturating_add(1)..newest).rev());
        let mut older = pin!(older.map(read).buffered(PARALLEL_COPIES));
        // A source that lacks its older entries is still a registry.
        while let Some(Some((sequence, entry))) = older.try_next().await? {
            let key = Key::Log(sequence);
            let claimed = Head::unchecked(&entry).map_err(self.from.blame(&key))?;
            if claimed.sequence != sequence {
                let mismatch = TrustError::mismatch("sequence", sequence, claimed.sequence);
                return Err(self.from.blame(&key)(mismatch));
            }
            // The source may be a mirror, which stores only the chains that it has served.
            let roots = head.roots().up_to(claimed.root_version);
            VerifiedHead::verify(entry.clone(), roots).map_err(self.from.blame(&key))?;
            entries.push((sequence, entry));
        }
        Ok(entries)
    }

    /// How many of the copy's entries are known to be the source's too.
    async fn shared_entries(
        &self,
        head: &VerifiedHead,
        held: &VerifiedHead,
    ) -> Result<u64, RegistryError> {
        let location = self.to.location();
        let (offered_id, held_id) = (head.roots().id(), held.roots().id());
        if offered_id != held_id {
            return Err(RegistryError::OtherRegistry {
                location,
                offered: offered_id,
                held: held_id,
            });
        }
        let sequence = held.head().sequence;
        match head.compare(held) {
            Succession::Same => return Ok(sequence),
            Succession::Newer => {
                let entry = self.from.envelope(&Key::Log(sequence)).await?;
                if entry.is_some_and(|entry| entry.digest() == held.envelope().digest()) {
                    return Ok(sequence);
                }
                // Only a new root from the owners lets a registry continue from a restored backup.
                if head.roots().version() > held.roots().version() {
                    return Ok(0);
                }
            }
            Succession::Older | Succession::Conflict => {}
        }
        let position =
            |head: &Head| format!("root {}, sequence {}", head.root_version, head.sequence);
        let (offered, held) = (position(head.head()), position(held.head()));
        Err(RegistryError::RolledBack { location, offered, held })
    }

    /// Writes the newest first. The indexes of intermediate entries are not copied, so a reader who
    /// reaches one must be able to continue to the last.
    pub(super) async fn put_log(
        &self,
        head: &VerifiedHead,
        entries: Entries,
        present: &BTreeSet<Key>,
    ) -> Result<(), RegistryError> {
        let entries = entries.into_iter().map(|(sequence, entry)| (Key::Log(sequence), entry));
        for (key, entry) in entries.chain([(Key::Head, head.envelope().clone())]) {
            if !present.contains(&key) || self.stored_envelope(&key).await?.as_ref() != Some(&entry)
            {
                self.put(&key, entry.to_json().into()).await?;
            }
        }
        // Entries that a restored registry has lost would lead readers past its head. Deleting the
        // oldest first makes the rest unreachable at once.
        for key in present {
            if matches!(key, Key::Log(sequence) if *sequence > head.head().sequence)
                && let Some(entry) = self.stored_envelope(key).await?
                && VerifiedHead::verify(entry, head.roots().clone()).is_err()
            {
                self.storage.delete(key).await?;
            }
        }
        Ok(())
    }
}
