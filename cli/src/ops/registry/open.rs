//! What a publisher reads from a registry, and changes there short of publishing.

use kpm_format::blob::Blob;
use kpm_format::{Digest, Error, ErrorKind, Result, ResultExt};
use kpm_registry::{BlobFile, Client, Key, RegistryError};
use kpm_signing::{
    Authority, PrivateKey, PublicKey, Publisher, Succession, VerifiedHead, VerifiedRelease,
};

use super::{Channel, NamedRegistry};
use crate::ops::blocking::block_on;
use crate::ops::logins;
use crate::ops::project::Project;
use crate::ops::spec::ReleaseSpec;

/// A registry as it was when the command began.
pub(crate) struct OpenRegistry {
    client: Client,
    pub(crate) head: VerifiedHead,
    named: NamedRegistry,
}

impl OpenRegistry {
    pub(crate) fn open(typed: Option<&str>) -> Result<Self> {
        let named = NamedRegistry::find(typed)?;
        let client = logins::client(&named.location)?;
        Ok(Self { head: block_on(client.head(named.id))?, client, named })
    }

    /// `None` where none is named and the project has none.
    pub(crate) fn open_if_any(typed: Option<&str>) -> Result<Option<Self>> {
        let has_one = Project::try_find()?.is_some_and(|p| !p.manifest.registries.is_empty());
        (typed.is_some() || has_one).then(|| Self::open(typed)).transpose()
    }

    fn authority<'a>(&'a self, publisher: &'a Publisher) -> Authority<'a> {
        Authority { publisher, roots: Some(self.head.roots()) }
    }

    pub(crate) fn keysets(&self, id: Digest) -> Result<Option<Publisher>> {
        let listed = block_on(self.client.publisher(&self.head, id))?;
        Ok(listed.map(|listed| self.authority(&listed).trusted_keysets()))
    }

    /// The later of this chain and the registry's.
    pub(crate) fn newest(&self, own: &Publisher) -> Result<Publisher> {
        let Some(listed) = self.keysets(own.id())? else { return Ok(own.clone()) };
        match listed.compare(own) {
            Succession::Newer => Ok(listed),
            Succession::Same | Succession::Older => Ok(own.clone()),
            Succession::Conflict => Err(RegistryError::KeysetConflict.into()),
        }
    }

    /// The digest of one of this publisher's releases.
    pub(crate) fn own_release(&self, spec: &ReleaseSpec, publisher: Digest) -> Result<Digest> {
        let entry = block_on(self.client.entry(&self.head, &spec.name, &spec.version))?;
        if entry.publisher != publisher {
            let theirs = entry.publisher;
            return Err(Error::new(format!("{spec} is another publisher's\npublisher: {theirs}"))
                .with_kind(ErrorKind::Denied)
                .with_hint("sign with their key; an owner can run `kpm registry revoke`"));
        }
        Ok(entry.release)
    }

    /// The releases that `next` leaves invalid only for relying on `revoked`, signed again.
    pub(crate) fn signed_again(
        &self,
        next: &Publisher,
        revoked: &PublicKey,
        keys: &[PrivateKey],
    ) -> Result<Vec<VerifiedRelease>> {
        let (authority, mut releases) = (self.authority(next), Vec::new());
        let namespaces = self.head.roots().latest().grants.keys();
        for namespace in namespaces.filter(|ns| self.head.roots().ever_granted(ns, next.id())) {
            // Good releases of the packages that it cannot see would silently become invalid.
            if block_on(self.client.namespace(&self.head, namespace))?.hides_any() {
                let problem = format!(
                    "cannot find every release that the key signed\n\
                     the registry shows only some packages of `{namespace}`"
                );
                return Err(Error::new(problem)
                    .with_kind(ErrorKind::Denied)
                    .with_hint("use a token for the whole namespace"));
            }
            for package in block_on(self.client.packages_in(&self.head, namespace))? {
                for entry in package.versions.iter().filter(|e| e.publisher == next.id()) {
                    if authority.revoker(entry.release).is_some() {
                        continue;
                    }
                    let envelope = block_on(self.client.release(&package.name, entry.release))?;
                    // What never met a threshold with that key must not gain a signature now.
                    if authority.verify(envelope.clone()).is_err()
                        && next.accepted_with(revoked, &envelope)
                    {
                        let release = authority.verify(envelope.signed_by(keys))?;
                        releases.push(release.expect(
                            &package.name,
                            &entry.version,
                            entry.release,
                        )?);
                    }
                }
            }
        }
        Ok(releases)
    }

    /// Adds a listed release's new signatures, which `publisher` must accept.
    pub(crate) fn put_signatures(
        &self,
        release: &VerifiedRelease,
        publisher: &Publisher,
    ) -> Result<()> {
        let stored = match self.named.channel()? {
            Channel::Storage(writer) => block_on(async {
                writer.commit(writer.admit(release.envelope(), publisher).await?).await.map(drop)
            }),
            Channel::Server(remote) => {
                let lacking = |blob: &Blob| {
                    let key = Key::of_package_blob(&release.name, blob);
                    Err(RegistryError::Missing { location: self.client.location(), key })
                };
                let file = BlobFile { path: "".as_ref(), offset_of: &lacking, done: &|_| {} };
                block_on(remote.publish(release, publisher, &file)).map(drop)
            }
        };
        stored.context(|| format!("cannot sign `{}` {} again", release.name, release.version))
    }

    pub(crate) fn put_keysets(&self, publisher: &Publisher) -> Result<()> {
        match self.named.channel()? {
            Channel::Storage(writer) => block_on(writer.update_keysets(publisher)).map(drop),
            Channel::Server(remote) => block_on(remote.update_keysets(publisher)).map(drop),
        }
    }

    /// Yanks for a reason, or with `None` takes that back. Says whether anything changed.
    pub(crate) fn yank(&self, release: &ReleaseSpec, reason: Option<&str>) -> Result<bool> {
        let ReleaseSpec { name, version } = release;
        match self.named.channel()? {
            Channel::Storage(writer) => block_on(writer.yank(name, version, reason)),
            Channel::Server(remote) => block_on(remote.yank(name, version, reason)),
        }
    }
}
