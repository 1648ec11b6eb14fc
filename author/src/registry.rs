//! What a publisher reads from a registry, and every change to it other than publishing.

use kpm_format::blob::Blob;
use kpm_format::{Digest, Error, ErrorKind, Result, ResultExt};
use kpm_project::registry::NamedRegistry;
use kpm_project::spec::ReleaseSpec;
use kpm_project::{Context, Project};
use kpm_registry::{BlobFile, Client, Key, Location, RegistryError, Remote, Writer};
use kpm_signing::{
    Authority, PrivateKey, PublicKey, Publisher, Succession, VerifiedHead, VerifiedRelease,
};

use crate::keys;

/// How a publisher's changes reach a registry.
pub enum Channel {
    Storage(Box<Writer>),
    Server(Box<Remote>),
}

impl Channel {
    /// A server needs a token, and a folder or bucket needs the index key.
    pub fn open(cx: &Context, registry: &NamedRegistry) -> Result<Self> {
        let Location::Http(url) = &registry.location else {
            return Ok(Self::Storage(Box::new(writer(cx, registry)?)));
        };
        // Nothing is sent to a registry that is not the pinned one.
        cx.block_on(cx.client(&registry.location)?.head(registry.id))?;
        Ok(Self::Server(Box::new(Remote::new(cx.server(url)?))))
    }
}

pub fn writer(cx: &Context, registry: &NamedRegistry) -> Result<Writer> {
    let storage = cx.storage(&registry.location)?;
    let id = cx.block_on(Client::new(storage.clone()).head(registry.id))?.roots().id();
    Ok(Writer::new(storage, id, keys::index_key(cx, id)?))
}

/// A registry as it was when the command began.
pub struct OpenRegistry {
    cx: Context,
    client: Client,
    pub head: VerifiedHead,
    named: NamedRegistry,
}

impl OpenRegistry {
    pub fn open(cx: &Context, typed: Option<&str>) -> Result<Self> {
        let named = NamedRegistry::find(cx, typed)?;
        let client = cx.client(&named.location)?;
        Ok(Self { head: cx.block_on(client.head(named.id))?, client, named, cx: cx.clone() })
    }

    /// `None` where none is named and the project has none.
    pub fn open_if_any(cx: &Context, typed: Option<&str>) -> Result<Option<Self>> {
        let has_one = Project::try_find(cx)?.is_some_and(|p| !p.manifest.registries.is_empty());
        (typed.is_some() || has_one).then(|| Self::open(cx, typed)).transpose()
    }

    fn authority<'a>(&'a self, publisher: &'a Publisher) -> Authority<'a> {
        Authority { publisher, roots: Some(self.head.roots()) }
    }

    pub fn keysets(&self, id: Digest) -> Result<Option<Publisher>> {
        let listed = self.cx.block_on(self.client.publisher(&self.head, id))?;
        Ok(listed.map(|listed| self.authority(&listed).trusted_keysets()))
    }

    /// The newer of this chain of keysets and the registry's.
    pub fn newest(&self, own: &Publisher) -> Result<Publisher> {
        let Some(listed) = self.keysets(own.id())? else { return Ok(own.clone()) };
        match listed.compare(own) {
            Succession::Newer => Ok(listed),
            Succession::Same | Succession::Older => Ok(own.clone()),
            Succession::Conflict => Err(RegistryError::KeysetConflict.into()),
        }
    }

    /// The digest of one of this publisher's releases.
    pub fn own_release(&self, spec: &ReleaseSpec, publisher: Digest) -> Result<Digest> {
        let entry = self.cx.block_on(self.client.entry(&self.head, &spec.name, &spec.version))?;
        if entry.publisher != publisher {
            let theirs = entry.publisher;
            return Err(Error::new(format!("{spec} is another publisher's\npublisher: {theirs}"))
                .with_kind(ErrorKind::Denied)
                .with_hint("sign with their key; an owner can run `kpm registry revoke`"));
        }
        Ok(entry.release)
    }

    /// Signs again the releases that are invalid under `next` only because they rely on `revoked`.
    pub fn signed_again(
        &self,
        next: &Publisher,
        revoked: &PublicKey,
        keys: &[PrivateKey],
    ) -> Result<Vec<VerifiedRelease>> {
        let (authority, mut releases) = (self.authority(next), Vec::new());
        let namespaces = self.head.roots().latest().grants.keys();
        for namespace in namespaces.filter(|ns| self.head.roots().ever_granted(ns, next.id())) {
            // Good releases of packages that this token cannot see would silently become invalid.
            if self.cx.block_on(self.client.namespace(&self.head, namespace))?.hides_any() {
                let problem = format!(
                    "cannot find every release that the key signed\n\
                     the registry shows only some packages of `{namespace}`"
                );
                return Err(Error::new(problem)
                    .with_kind(ErrorKind::Denied)
                    .with_hint("use a token for the whole namespace"));
            }
            for package in self.cx.block_on(self.client.packages_in(&self.head, namespace))? {
                for entry in package.versions.iter().filter(|e| e.publisher == next.id()) {
                    if authority.revoker(entry.release).is_some() {
                        continue;
                    }
                    let envelope =
                        self.cx.block_on(self.client.release(&package.name, entry.release))?;
                    // A release that never met the threshold with that key must not be signed now.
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
    pub fn put_signatures(&self, release: &VerifiedRelease, publisher: &Publisher) -> Result<()> {
        let stored = match Channel::open(&self.cx, &self.named)? {
            Channel::Storage(writer) => self.cx.block_on(async {
                writer.commit(writer.admit(release.envelope(), publisher).await?).await.map(drop)
            }),
            Channel::Server(remote) => {
                let lacking = |blob: &Blob| {
                    let key = Key::of_package_blob(&release.name, blob);
                    Err(RegistryError::Missing { location: self.client.location(), key })
                };
                let file = BlobFile { path: "".as_ref(), offset_of: &lacking, done: &|_| {} };
                self.cx.block_on(remote.publish(release, publisher, &file)).map(drop)
            }
        };
        stored.context(|| format!("cannot sign `{}` {} again", release.name, release.version))
    }

    pub fn put_keysets(&self, publisher: &Publisher) -> Result<()> {
        match Channel::open(&self.cx, &self.named)? {
            Channel::Storage(writer) => {
                self.cx.block_on(writer.update_keysets(publisher)).map(drop)
            }
            Channel::Server(remote) => self.cx.block_on(remote.update_keysets(publisher)).map(drop),
        }
    }

    /// Yanks with a reason, or undoes a yank with `None`. Returns whether anything changed.
    pub fn yank(&self, release: &ReleaseSpec, reason: Option<&str>) -> Result<bool> {
        let ReleaseSpec { name, version } = release;
        match Channel::open(&self.cx, &self.named)? {
            Channel::Storage(writer) => self.cx.block_on(writer.yank(name, version, reason)),
            Channel::Server(remote) => self.cx.block_on(remote.yank(name, version, reason)),
        }
    }
}
