//! What a registry's owners do. They work on its own storage, and each change is a new root.

use kpm_format::{Digest, Error, Namespace, Result};
use kpm_project::Context;
use kpm_project::registry::NamedRegistry;
use kpm_project::spec::ReleaseSpec;
use kpm_registry::{Client, Writer};
use kpm_signing::{PrivateKey, Root, Roots, Succession, Tombstone, VerifiedHead};
use kpm_store::StoreWriter;

use crate::keys;
use crate::registry::writer;
use crate::signer::unsigned_change;

mod carriers;
mod init;
mod rotation;

pub use carriers::Carrier;
pub use init::init;

pub struct PurgePlan {
    pub digest: Digest,
    pub tombstone: Tombstone,
    pub carriers: Vec<Carrier>,
    /// False if the release's tables are gone, so that bytes in other frames cannot be recognised.
    pub is_complete: bool,
}

pub struct Owner {
    cx: Context,
    registry: NamedRegistry,
    client: Client,
    pub head: VerifiedHead,
    keys: Vec<PrivateKey>,
    store: StoreWriter,
}

impl Owner {
    pub fn open(cx: &Context, registry: Option<&str>, keys: Vec<PrivateKey>) -> Result<Self> {
        let registry = NamedRegistry::find(cx, registry)?;
        let client = Client::new(cx.storage(&registry.location)?);
        let head = cx.block_on(client.head(registry.id))?;
        keys::adopt_next_index_key(cx, head.roots())?;
        Ok(Self { registry, client, head, keys, store: cx.store()?, cx: cx.clone() })
    }

    /// The newer of two chains of roots: the registry's, and the one that this machine remembers.
    fn latest_roots(&self) -> Result<Roots> {
        let own = self.head.roots();
        let Some(seen) = self.store.store.head(own.id())? else { return Ok(own.clone()) };
        match seen.roots().compare(own) {
            Succession::Newer => Ok(seen.roots().clone()),
            Succession::Same | Succession::Older => Ok(own.clone()),
            Succession::Conflict => Err(Error::new(
                "the registry's roots have forked from those that this machine remembers",
            )
            .with_hint("restore the backup again, and run `kpm registry recover` here first")),
        }
    }

    /// Signs the next root, unless `edit` changes nothing.
    fn sign(&self, edit: impl FnOnce(&mut Root)) -> Result<Roots> {
        // A root signed now would fork from the one that clients remember.
        if self.latest_roots()?.version() > self.head.roots().version() {
            return Err(Error::new("the registry has lost roots that this machine remembers")
                .with_hint("after a restore, run `kpm registry recover` first"));
        }
        self.head.roots().amend(&self.keys, edit).map_err(unsigned_change)
    }

    fn commit(&mut self, writer: &Writer, roots: &Roots) -> Result<()> {
        self.cx.block_on(writer.update_roots(roots))?;
        self.head = self.cx.block_on(self.client.head(Some(roots.id())))?;
        self.store.remember_head(&self.head)
    }

    pub fn change(&mut self, edit: impl FnOnce(&mut Root)) -> Result<()> {
        let roots = self.sign(edit)?;
        self.commit(&writer(&self.cx, &self.registry)?, &roots)
    }

    pub fn grant(&mut self, namespace: Namespace, publisher: Digest) -> Result<()> {
        self.change(|root| root.grants.entry(namespace).or_default().extend([publisher]))
    }

    pub fn ungrant(&mut self, namespace: Namespace, publisher: Digest) -> Result<()> {
        if !self.head.roots().ever_granted(&namespace, publisher) {
            return Err(Error::new(format!("{publisher} never had `{namespace}`")));
        }
        // An empty grant stays, so that the registry is still the authority for the namespace.
        self.change(|root| root.grants.entry(namespace).or_default().retain(|id| *id != publisher))
    }

    pub fn revoke_release(&mut self, spec: &ReleaseSpec) -> Result<()> {
        let digest = self.digest_of(spec)?;
        let is_new = !self.head.roots().revokes_release(digest);
        self.change(|root| root.link.revoked.releases.extend(is_new.then_some(digest)))
    }

    fn digest_of(&self, spec: &ReleaseSpec) -> Result<Digest> {
        Ok(self.cx.block_on(self.client.entry(&self.head, &spec.name, &spec.version))?.release)
    }

    pub fn plan_purge(&self, spec: &ReleaseSpec, reason: String) -> Result<PurgePlan> {
        kpm_format::limits::REASON_BYTES.check(reason.len() as u64)?;
        let digest = self.digest_of(spec)?;
        let read = || {
            Ok::<_, Error>(
                self.cx.block_on(self.client.release(&spec.name, digest))?.peek_release()?,
            )
        };
        let (release, tombstone) = match self.head.roots().tombstone(digest) {
            Some(tombstone) => (read().ok(), tombstone.clone()),
            None => {
                let release = read()?;
                let blobs = release.blobs.iter().map(|blob| blob.digest).collect();
                (Some(release), Tombstone { reason, blobs })
            }
        };
        let search =
            carriers::find(&self.client, &self.head, (digest, release.as_ref()), &tombstone);
        let (carriers, is_complete) = self.cx.block_on(search)?;
        Ok(PurgePlan { digest, tombstone, carriers, is_complete })
    }

    /// Commits the tombstone, then deletes the files. Returns how many were deleted.
    pub fn purge(&mut self, digest: Digest, tombstone: Tombstone) -> Result<usize> {
        let is_new = self.head.roots().tombstone(digest).is_none();
        self.change(|root| {
            if is_new {
                root.link.revoked.releases.insert(digest);
                root.purged.insert(digest, tombstone);
            }
        })?;
        self.cx.block_on(writer(&self.cx, &self.registry)?.apply_tombstones(Some(digest)))
    }

    /// Signs a root that follows every one known here. Returns the releases that are damaged.
    pub fn recover(&mut self, allow_damage: bool) -> Result<Vec<String>> {
        let (writer, latest) = (writer(&self.cx, &self.registry)?, self.latest_roots()?);
        let roots = latest.extend(&self.keys, |_| {}).map_err(unsigned_change)?;
        let damaged = self.cx.block_on(writer.damaged_releases(&roots))?;
        if !damaged.is_empty() && !allow_damage {
            let listed = kpm_format::text::first_lines(damaged, 20);
            return Err(Error::new(format!("the registry has damaged releases\n{listed}"))
                .with_kind(kpm_format::ErrorKind::Integrity)
                .with_hint("publish those archives again, or give `--allow-damage`"));
        }
        self.commit(&writer, &roots)?;
        // The backup may be older than a purge.
        self.cx.block_on(writer.apply_tombstones(None)).map(|_| damaged)
    }
}
