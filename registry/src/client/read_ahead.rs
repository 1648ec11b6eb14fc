//! Prefetching what a locked install will read, so that its round trips overlap.
//!
//! Nothing here is trusted. It only starts reads, and the client checks their answers as usual.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use kpm_format::blob::{Blob, Class};
use kpm_format::index::{self, NamespaceIndex};
use kpm_format::{Digest, Namespace, PackageName, limits};
use kpm_signing::{Envelope, Head};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::Client;
use crate::{Key, RegistryError};

const READS_AT_ONCE: usize = 32;

type Answer = Result<Option<Bytes>, RegistryError>;

/// A package that is about to be installed.
pub struct Expected {
    pub name: PackageName,
    pub publisher: Digest,
    /// Its release, unless the caller has that already.
    pub release: Option<Digest>,
}

/// Reads that have been started and not yet asked for.
pub(super) struct Started {
    reads: Mutex<HashMap<Key, JoinHandle<Answer>>>,
    turns: Semaphore,
}

impl Default for Started {
    fn default() -> Self {
        Self { reads: Mutex::default(), turns: Semaphore::new(READS_AT_ONCE) }
    }
}

impl Client {
    /// Starts reading the head and the releases, then whatever the head refers to for these
    /// packages. Call it within a Tokio runtime.
    pub fn read_ahead(&self, expected: &[Expected]) {
        let publishers: BTreeSet<_> = expected.iter().map(|it| it.publisher).collect();
        let mut packages = BTreeMap::<_, Vec<_>>::new();
        for Expected { name, .. } in expected {
            packages.entry(name.namespace().clone()).or_default().push(name.clone());
        }
        self.start(Key::Head, limits::DOCUMENT_BYTES.max, move |client, stored| {
            if let Ok(head) = Envelope::from_json(stored).and_then(|it| Head::unchecked(&it)) {
                client.follow_head(&head, &publishers, packages);
            }
        });
        for Expected { name, release, .. } in expected {
            if let Some(digest) = release {
                let key = Key::Release(name.clone(), *digest);
                self.start(key, limits::DOCUMENT_BYTES.max, |_, _| {});
            }
        }
    }

    /// Every read of a whole file goes through here. A prefetched result is used once.
    pub(super) async fn read(&self, key: &Key, limit: u64) -> Answer {
        let started = self.started.reads.lock().unwrap_or_else(PoisonError::into_inner).remove(key);
        match started {
            Some(read) => read.await.map_err(std::io::Error::from)?,
            None => self.source.read(key, limit).await,
        }
    }

    fn follow_head(
        &self,
        head: &Head,
        publishers: &BTreeSet<Digest>,
        packages: BTreeMap<Namespace, Vec<PackageName>>,
    ) {
        if self.source.head_may_lag() {
            for sequence in [head.sequence.saturating_add(1), head.sequence] {
                self.start(Key::Log(sequence), limits::DOCUMENT_BYTES.max, |_, _| {});
            }
        }
        let roots = head.blobs.iter().find(|blob| blob.class == Class::Root);
        let keysets = |id: &Digest| index::find(&head.blobs, &Class::Publisher, &id.to_string());
        for blob in roots.into_iter().chain(publishers.iter().filter_map(keysets)) {
            self.start_blob(Key::Trust(blob.digest), blob, |_, _| {});
        }
        for (namespace, names) in packages {
            if let Some(blob) = index::find(&head.blobs, &Class::Namespace, namespace.as_str()) {
                let (key, listed) = (Key::NamespaceIndex(namespace, blob.digest), blob.clone());
                self.start_blob(key, blob, move |client, stored| {
                    if let Ok(found) = listed.open_document(stored) {
                        client.follow_namespace(&found, &names);
                    }
                });
            }
        }
    }

    fn follow_namespace(&self, namespace: &NamespaceIndex, names: &[PackageName]) {
        for name in names {
            if let Some(blob) = index::find(&namespace.blobs, &Class::Package, name.short_name()) {
                self.start_blob(Key::of_package_blob(name, blob), blob, |_, _| {});
            }
        }
    }

    /// Skips a cached blob, since what it refers to was fetched along with it.
    fn start_blob(&self, key: Key, blob: &Blob, then: impl FnOnce(&Self, &[u8]) + Send + 'static) {
        let is_cached = self.cache.as_ref().is_some_and(|cache| cache.has_cached(blob));
        if !is_cached && blob.check_limits().is_ok() {
            self.start(key, blob.size, then);
        }
    }

    /// `then` runs before the result is returned, so a reader finds the next reads started.
    fn start(&self, key: Key, limit: u64, then: impl FnOnce(&Self, &[u8]) + Send + 'static) {
        let (client, wanted) = (self.clone(), key.clone());
        let read = tokio::spawn(async move {
            let started = Arc::clone(&client.started);
            // The head must not queue behind many releases.
            let _turn = if wanted == Key::Head { None } else { started.turns.acquire().await.ok() };
            let answer = client.source.read(&wanted, limit).await;
            if let Ok(Some(stored)) = &answer {
                then(&client, stored);
            }
            answer
        });
        self.started.reads.lock().unwrap_or_else(PoisonError::into_inner).insert(key, read);
    }
}
