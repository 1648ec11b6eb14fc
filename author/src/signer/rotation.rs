//! A publisher's changes to their own keysets. Each is sent to the registry, then saved locally.

use kpm_format::{Error, Result};
use kpm_project::Context;
use kpm_project::spec::ReleaseSpec;
use kpm_signing::{Keyset, PublicKey, Publisher, VerifiedRelease};

use crate::keys;
use crate::registry::OpenRegistry;
use crate::signer::Signer;

pub struct Rotation<'a> {
    cx: &'a Context,
    signer: Signer,
    registry: Option<&'a OpenRegistry>,
}

pub struct Revocation {
    pub next: Publisher,
    /// The releases that relied on the key, with their new signatures.
    pub releases: Vec<VerifiedRelease>,
}

impl<'a> Rotation<'a> {
    /// Starts from the newer of this machine's chain and the registry's.
    pub fn new(
        cx: &'a Context,
        mut signer: Signer,
        registry: Option<&'a OpenRegistry>,
    ) -> Result<Self> {
        if let Some(registry) = registry {
            signer.publisher = registry.newest(&signer.publisher)?;
        }
        Ok(Self { cx, signer, registry })
    }

    pub fn add_key(&self, typed: &str) -> Result<Publisher> {
        let key = keys::public(self.cx, typed)?;
        self.change(|keyset| keyset.link.quorum.keys.extend([key]))
    }

    pub fn retire_key(&self, typed: &str) -> Result<Publisher> {
        let key = self.own_key(typed)?;
        self.change(|keyset| keyset.link.quorum.keys.retain(|other| *other != key))
    }

    pub fn set_threshold(&self, count: usize) -> Result<Publisher> {
        self.change(|keyset| keyset.link.quorum.threshold = count)
    }

    /// Works out how to revoke the key and the `bad` releases. It writes nothing.
    pub fn plan_revocation(
        &self,
        typed: &str,
        bad: &[ReleaseSpec],
        threshold: Option<usize>,
    ) -> Result<Revocation> {
        let (registry, now) = (self.registry()?, &self.signer.publisher);
        let key = self.own_key(typed)?;
        let bad = bad.iter().map(|spec| registry.own_release(spec, now.id()));
        let mut bad = bad.collect::<Result<Vec<_>>>()?;
        bad.retain(|digest| !now.revokes_release(*digest));
        let next = super::extend(&self.signer, |Keyset { link, .. }| {
            link.quorum.keys.remove(&key);
            link.quorum.threshold = threshold.unwrap_or(link.quorum.threshold);
            if !now.revokes_key(&key) {
                link.revoked.keys.insert(key.clone());
            }
            link.revoked.releases.extend(bad);
        })?;
        let releases = registry.signed_again(&next, &key, &self.signer.keys)?;
        Ok(Revocation { next, releases })
    }

    /// Signs exactly the planned releases again, whatever has been published since.
    pub fn revoke_key(&self, revocation: Revocation) -> Result<Publisher> {
        // Signatures go first, so that no good release is ever invalid.
        for release in &revocation.releases {
            self.registry()?.put_signatures(release, &self.signer.publisher)?;
            self.cx.status("Signed", format!("{} {} again", release.name, release.version));
        }
        self.commit(revocation.next)
    }

    pub fn publisher(&self) -> &Publisher {
        &self.signer.publisher
    }

    /// Returns false if it was already revoked.
    pub fn revoke_release(&self, release: &ReleaseSpec) -> Result<bool> {
        let now = &self.signer.publisher;
        let digest = self.registry()?.own_release(release, now.id())?;
        let is_new = !now.revokes_release(digest);
        self.change(|keyset| keyset.link.revoked.releases.extend(is_new.then_some(digest)))?;
        Ok(is_new)
    }

    fn registry(&self) -> Result<&OpenRegistry> {
        self.registry.ok_or_else(|| Error::usage("revoking needs `--registry`"))
    }

    fn own_key(&self, typed: &str) -> Result<PublicKey> {
        let (key, now) = (keys::public(self.cx, typed)?, &self.signer.publisher);
        if !now.ever_listed(&key) {
            return Err(Error::new(format!("publisher {} never had the key {key}", now.id())));
        }
        Ok(key)
    }

    fn change(&self, edit: impl FnOnce(&mut Keyset)) -> Result<Publisher> {
        self.commit(super::extend(&self.signer, edit)?)
    }

    fn commit(&self, next: Publisher) -> Result<Publisher> {
        match self.registry {
            Some(registry) => registry.put_keysets(&next)?,
            None => self.cx.note("a registry learns of this with your next release"),
        }
        super::keep(self.cx, &next).map(|()| next)
    }
}
