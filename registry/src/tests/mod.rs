//! The writer and the client, over a repository in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use kpm_format::blob::{Blob, Class};
use kpm_format::release::Release;
use kpm_format::table::Directory;
use kpm_format::{Digest, PackageName};
use kpm_signing::{Authority, Envelope, PrivateKey, Publisher, Quorum, Root, Roots};
use memory::{Extras, Memory};

use crate::{Client, Key, Published, RegistryError, Writer};

mod collecting;
mod faults;
mod memory;
mod mirroring;
mod publishing;
mod reading;

const OWNER: u8 = 1;
const INDEX: u8 = 2;
const AUTHOR: u8 = 3;
const SUCCESSOR: u8 = 4;
const STRANGER: u8 = 5;

fn key(seed: u8) -> PrivateKey {
    PrivateKey::from_seed(&[seed; 32])
}

pub(crate) fn run<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// What an archive holds.
#[derive(Clone)]
struct Offer {
    envelope: Envelope,
    publisher: Publisher,
    blobs: BTreeMap<Digest, Vec<u8>>,
}

impl Offer {
    fn new(name: &str, version: &str) -> Self {
        Self::by(AUTHOR, name, version, "code")
    }

    fn by(signer: u8, name: &str, version: &str, code: &str) -> Self {
        let publisher = Publisher::of_key(&key(signer)).unwrap();
        let (directory, stored) = Blob::seal_document(Class::Meta, &Directory::default()).unwrap();
        let mut blobs = BTreeMap::from([(directory.digest, stored)]);
        let mut release = Release::new(
            name.parse().unwrap(),
            version.parse().unwrap(),
            publisher.id(),
            directory,
        );
        for class in [Class::Binary, Class::Ir] {
            let plain = format!("{class:?} {version} {code}");
            let (blob, stored) = Blob::seal(class, plain.as_bytes(), 1).unwrap();
            blobs.insert(blob.digest, stored);
            release.blobs.push(blob);
        }
        Self { envelope: Envelope::sign(&release, &[key(signer)]), publisher, blobs }
    }

    /// The same release, signed only by the key that the author has rotated to.
    fn after_rotation(&self) -> Self {
        let authority = Authority { publisher: &self.publisher, roots: None };
        let release = authority.verify(self.envelope.clone()).unwrap();
        let publisher = self.publisher.extend(&[key(AUTHOR), key(SUCCESSOR)], |keyset| {
            keyset.link.quorum = Quorum::single(key(SUCCESSOR).public());
        });
        Self {
            envelope: Envelope::sign::<Release>(&release, &[key(SUCCESSOR)]),
            publisher: publisher.unwrap(),
            blobs: self.blobs.clone(),
        }
    }

    async fn publish(&self, writer: &Writer) -> Result<Published, RegistryError> {
        let mut supply = |blob: &Blob| Ok(self.blobs[&blob.digest].clone());
        writer.publish(&self.envelope, &self.publisher, &mut supply).await
    }
}

/// A repository that grants `acme` and `labs` to the author.
struct Repository {
    files: Arc<Mutex<BTreeMap<Key, Bytes>>>,
    extras: Arc<Mutex<Extras>>,
    roots: Roots,
}

impl Repository {
    fn uninitialised() -> Self {
        let author = Publisher::of_key(&key(AUTHOR)).unwrap().id();
        let grants = ["acme", "labs"].map(|name| (name.parse().unwrap(), [author].into())).into();
        let root = Root::first(key(OWNER).public(), key(INDEX).public(), grants);
        Self {
            files: Arc::default(),
            extras: Arc::default(),
            roots: Roots::start(&root, &key(OWNER)).unwrap(),
        }
    }

    fn with(offers: &[Offer]) -> Self {
        let repository = Self::uninitialised();
        run(repository.writer().init(repository.roots.clone())).unwrap();
        for offer in offers {
            repository.publish(offer).unwrap();
        }
        repository
    }

    fn copy(&self) -> Self {
        let extras = Arc::new(self.extras.lock().unwrap().clone().into());
        Self { files: Arc::new(self.files().into()), extras, roots: self.roots.clone() }
    }

    fn files(&self) -> BTreeMap<Key, Bytes> {
        self.files.lock().unwrap().clone()
    }

    fn overwrite(&self, key: &Key, contents: impl Into<Bytes>) {
        self.files.lock().unwrap().insert(key.clone(), contents.into());
    }

    fn storage(&self) -> Memory {
        Memory {
            files: Arc::clone(&self.files),
            extras: Arc::clone(&self.extras),
            ..Memory::default()
        }
    }

    fn writer(&self) -> Writer {
        self.writer_over(Arc::new(self.storage()))
    }

    fn writer_over(&self, storage: Arc<Memory>) -> Writer {
        Writer::new(storage, self.roots.id(), key(INDEX))
    }

    fn client(&self) -> Client {
        Client::new(Arc::new(self.storage()))
    }

    fn publish(&self, offer: &Offer) -> Result<Published, RegistryError> {
        run(offer.publish(&self.writer()))
    }

    /// Every release, once all that an install of it could need has been fetched and verified.
    fn releases(&self) -> Result<Vec<String>, RegistryError> {
        run(self.walk(self.client()))
    }

    /// The same, for a reader that sees only `head`.
    fn static_releases(&self) -> Result<Vec<String>, RegistryError> {
        run(self.walk(Client::new(Arc::new(Memory { is_static: true, ..self.storage() }))))
    }

    async fn walk(&self, client: Client) -> Result<Vec<String>, RegistryError> {
        let head = client.head(Some(self.roots.id())).await?;
        let mut found = Vec::new();
        for namespace in head.roots().latest().grants.keys() {
            let index = client.namespace(&head, namespace).await?;
            for short_name in index.blobs.iter().filter_map(|blob| blob.name.as_ref()) {
                let name: PackageName = format!("{namespace}/{short_name}").parse().unwrap();
                for entry in client.package(&index, &name).await?.versions {
                    let publisher = client.publisher(&head, entry.publisher).await?.unwrap();
                    let release = Authority { publisher: &publisher, roots: Some(head.roots()) }
                        .verify(client.release(&name, entry.release).await?)?
                        .expect(&name, &entry.version, entry.release)?;
                    for blob in &release.blobs {
                        client.blob(&name, blob).await?;
                    }
                    found.push(format!("{name} {}", entry.version));
                }
            }
        }
        Ok(found)
    }
}
