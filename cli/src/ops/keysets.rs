//! A publisher's chain of keysets: finding the current one, and changing it.

use std::path::PathBuf;

use kpm_format::{Digest, ErrorKind, text};
use kpm_registry::{BlobFile, Client, RegistryError, durable};
use kpm_runtime::internal::{home, read_document};
use kpm_signing::{
    Authority, Keyset, PrivateKey, PublicKey, Publisher, Succession, TrustError, VerifiedHead,
    VerifiedRelease,
};

use crate::error::{Context, Error, Result};
use crate::ops::blocking::block_on;
use crate::ops::keys::Signer;
use crate::ops::logins;
use crate::ops::project::Project;
use crate::ops::publish::{Channel, Destination};
use crate::ops::spec::ReleaseSpec;

/// A registry that a publisher changes, as it was when the command began.
pub(crate) struct Venue {
    pub(crate) client: Client,
    pub(crate) head: VerifiedHead,
    pub(crate) destination: Destination,
}

impl Venue {
    pub(crate) fn open(typed: Option<&str>) -> Result<Self> {
        let destination = Destination::find(typed)?;
        let client = Client::new(logins::source(&destination.location)?);
        Ok(Self { head: block_on(client.head(destination.id))?, client, destination })
    }

    /// `None` where none is named and the project has none.
    pub(crate) fn open_if_any(typed: Option<&str>) -> Result<Option<Self>> {
        let has_one = Project::try_find()?.is_some_and(|p| !p.manifest.registries.is_empty());
        (typed.is_some() || has_one).then(|| Self::open(typed)).transpose()
    }

    fn authority<'a>(&'a self, publisher: &'a Publisher) -> Authority<'a> {
        Authority { publisher, roots: Some(self.head.roots()) }
    }

    fn keysets(&self, id: Digest) -> Result<Option<Publisher>> {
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
        let stored = match self.destination.channel()? {
            Channel::Storage(writer) => block_on(async {
                writer.commit(writer.admit(release.envelope(), publisher).await?).await.map(drop)
            }),
            Channel::Server(remote) => {
                let lacking = |blob: &kpm_format::blob::Blob| {
                    let key = kpm_registry::Key::of_package_blob(&release.name, blob);
                    Err(RegistryError::Missing { location: self.client.location(), key })
                };
                let file = BlobFile { path: "".as_ref(), offset_of: &lacking, done: &|_| {} };
                block_on(remote.publish(release, publisher, &file)).map(drop)
            }
        };
        stored.context(|| format!("cannot sign `{}` {} again", release.name, release.version))
    }

    pub(crate) fn put_keysets(&self, publisher: &Publisher) -> Result<()> {
        match self.destination.channel()? {
            Channel::Storage(writer) => block_on(writer.update_keysets(publisher)).map(drop),
            Channel::Server(remote) => block_on(remote.update_keysets(publisher)).map(drop),
        }
    }
}

/// Signs the next keyset, unless `edit` changes nothing.
pub(crate) fn extend(signer: &Signer, edit: impl FnOnce(&mut Keyset)) -> Result<Publisher> {
    signer.publisher.amend(&signer.keys, edit).map_err(unsigned_change)
}

pub(crate) fn unsigned_change(error: TrustError) -> Error {
    match error {
        TrustError::TooFewSignatures { .. } => Error::from(error)
            .with_kind(ErrorKind::Denied)
            .with_hint("give a `--key` for each key needed, both before the change and after it"),
        TrustError::Document(kpm_format::document::DocumentError::Malformed { .. }) => {
            Error::from(error).with_hint("add another key, or lower the threshold, first")
        }
        other => other.into(),
    }
}

fn folder() -> Result<PathBuf> {
    Ok(home()?.join("publishers"))
}

fn kept(id: Digest) -> Result<Option<Publisher>> {
    let parse = |bytes: &[u8]| Publisher::from_json(bytes)?.expect_id(id);
    Ok(read_document(&folder()?.join(id.hex()), parse)?)
}

pub(crate) fn keep(publisher: &Publisher) -> Result<()> {
    Ok(durable::write(&folder()?.join(publisher.id().hex()), &publisher.to_json())?)
}

/// The publisher that a key signs for when none is named: the one on this machine that lists
/// it, else its own. A registry is never searched, since anyone can list a public key.
pub(crate) fn of_key(key: &PrivateKey) -> Result<Publisher> {
    let mut found = Vec::new();
    for entry in fs_err::read_dir(folder()?).into_iter().flatten() {
        let id = Digest::from_hex(&entry?.file_name().to_string_lossy());
        let publisher = id.map(kept).transpose()?.flatten();
        found.extend(publisher.filter(|publisher| publisher.ever_listed(&key.public())));
    }
    if found.len() > 1 {
        let ids = text::join(found.iter().map(Publisher::id));
        return Err(Error::usage(format!("this key signs for more than one publisher\n{ids}"))
            .with_hint("name one with `--publisher ID`, or `publisher` in [package]"));
    }
    found.pop().map_or_else(|| Ok(Publisher::of_key(key)?), Ok)
}

/// A named publisher's chain: this machine's if it lists the key, else the registry's.
pub(crate) fn of_id(id: Digest, key: &PrivateKey, registry: Option<&str>) -> Result<Publisher> {
    let own = Some(Publisher::of_key(key)?).filter(|own| own.id() == id);
    let lists_key = |publisher: &Publisher| publisher.ever_listed(&key.public());
    if let Some(publisher) = kept(id)?.or(own).filter(lists_key) {
        return Ok(publisher);
    }
    let listed = Venue::open_if_any(registry)?.map(|venue| venue.keysets(id)).transpose()?;
    listed.flatten().filter(lists_key).ok_or_else(|| {
        Error::new(format!("no keyset that kpm can find lists this key\npublisher: {id}"))
            .with_kind(ErrorKind::Denied)
            .with_hint("name the publisher's registry, or have them `kpm key add` this key there")
    })
}
