//! Changing the keys that a root lists or revokes.

use kpm_format::{Digest, Error, Result, text};
use kpm_registry::Writer;
use kpm_signing::{Keyset, PublicKey, Publisher, Root};

use super::Owner;
use crate::keys;

impl Owner {
    pub fn add_key(&mut self, key: PublicKey, signs_heads: bool) -> Result<()> {
        if self.head.roots().revokes_key(&key) {
            return Err(Error::new(format!("{key} was revoked, for ever")));
        }
        self.change(|root| {
            let keys = if signs_heads { &mut root.index_keys } else { &mut root.link.quorum.keys };
            keys.insert(key);
        })
    }

    pub fn retire_key(&mut self, key: &PublicKey) -> Result<()> {
        let roots = self.head.roots();
        let signed_heads = roots.history().any(|(_, root)| root.index_keys.contains(key));
        if !signed_heads && !roots.ever_listed(key) {
            return Err(Error::new(format!("the root has never listed {key}")));
        }
        self.remove_key(key, |_| {})
    }

    /// `endorse` is the last legitimate keyset version of the key's publisher.
    pub fn revoke_key(&mut self, key: &PublicKey, endorse: Option<usize>) -> Result<()> {
        let (keysets, endorsed) = self.endorsement(key, endorse)?;
        let is_new = !self.head.roots().revokes_key(key);
        self.remove_key(key, |root| {
            if is_new {
                root.link.revoked.keys.insert(key.clone());
            }
            root.endorsed.retain(|digest| !keysets.contains(digest));
            root.endorsed.extend(endorsed);
        })
    }

    /// Makes a change that also lists a new index key, which replaces this machine's.
    pub fn change_with_new_index_key(&mut self, edit: impl FnOnce(&mut Root)) -> Result<()> {
        let id = self.head.roots().id();
        let key = keys::next_index_key(&self.cx, id)?;
        let roots = self.sign(|root| {
            edit(root);
            root.index_keys.insert(key.public());
        })?;
        self.commit(&Writer::new(self.cx.storage(&self.registry.location)?, id, key), &roots)?;
        keys::adopt_next_index_key(&self.cx, &roots)
    }

    /// Takes a key out of the root. This machine's own index key is replaced by a new one.
    fn remove_key(&mut self, key: &PublicKey, also: impl FnOnce(&mut Root)) -> Result<()> {
        let edit = |root: &mut Root| {
            root.link.quorum.keys.remove(key);
            root.index_keys.remove(key);
            also(root);
        };
        let id = self.head.roots().id();
        if keys::index_key(&self.cx, id)?.public() != *key {
            return self.change(edit);
        }
        self.change_with_new_index_key(edit)?;
        let path = keys::index_key_path(&self.cx, id)?;
        let path = path.display();
        self.cx.note(format!("{path} is a new index key; give it to servers and restart them"));
        Ok(())
    }

    /// Every keyset of the key's holders, and those to endorse. A thief can rotate too, so the
    /// owner must say which version is the last legitimate one.
    fn endorsement(
        &self,
        key: &PublicKey,
        chosen: Option<usize>,
    ) -> Result<(Vec<Digest>, Vec<Digest>)> {
        let describe = |(index, (digest, keyset)): (usize, (Digest, &Keyset))| {
            (digest, format!("keyset {}: {}", index + 1, text::join(&keyset.link.quorum.keys)))
        };
        let (mut all, mut endorsed) = (Vec::new(), Vec::new());
        for publisher in self.holders_of(key)?.iter().filter(|holder| holder.version() > 1) {
            let id = publisher.id();
            let (digests, lines): (Vec<_>, Vec<_>) =
                publisher.history().enumerate().map(describe).unzip();
            let Some(last) = chosen.filter(|last| (1..=digests.len()).contains(last)) else {
                let lines = lines.join("\n");
                let problem = format!("publisher {id} has changed its keysets\n{lines}");
                return Err(Error::usage(problem).with_hint(
                    "ask them which is the last that they made, and give `--endorse VERSION`",
                ));
            };
            self.cx.status("Endorsing", format!("{id}\n{}", lines[..last].join("\n")));
            endorsed.push(digests[last - 1]);
            all.extend(digests);
        }
        Ok((all, endorsed))
    }

    /// The publishers who have, or once had, this key.
    fn holders_of(&self, key: &PublicKey) -> Result<Vec<Publisher>> {
        let names = self.head.head().blobs.iter().filter_map(|blob| blob.name.as_deref());
        let mut holders = Vec::new();
        for id in names.filter_map(|name| name.parse::<Digest>().ok()) {
            let publisher = self.cx.block_on(self.client.publisher(&self.head, id))?;
            holders.extend(publisher.filter(|publisher| publisher.ever_listed(key)));
        }
        Ok(holders)
    }
}
