//! Which files recent heads and unfinished uploads use. If unsure, it keeps the file or fails.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use kpm_format::blob::{Blob, Class};
use kpm_format::{Digest, Namespace, PackageName};
use kpm_signing::{Head, VerifiedHead};
use kpm_store::atomic;

use super::{PARALLEL_REQUESTS, notice};
use crate::storage::{FileInfo, Storage, is_in_layout};
use crate::{Client, Key, RegistryError, scope};

/// Those of `listing` that nothing has written or used since `cutoff`. The head is read after the
/// listing, so it is at least as new.
pub(super) async fn unused(
    storage: &Arc<dyn Storage>,
    id: Option<Digest>,
    mut listing: Vec<FileInfo>,
    cutoff: Timestamp,
) -> Result<Vec<FileInfo>, RegistryError> {
    // A field that this kpm does not know could refer to a file.
    let client = Client::new(storage.clone()).for_rewriting();
    let head = client.head(id).await?;
    head.check_rewritable()?;
    let is_recent = |file: &FileInfo| Some((Key::parse(&file.path)?, file.modified >= cutoff));
    let keys: HashMap<_, _> = listing.iter().filter_map(is_recent).collect();
    let next = head.head().sequence.saturating_add(1);
    if keys.keys().any(|key| matches!(key, Key::Log(sequence) if *sequence >= next)) {
        return Err(RegistryError::Missing { location: client.location(), key: Key::Log(next) });
    }

    let mut usage = Usage {
        client,
        reader: Client::new(storage.clone()),
        newest: &head,
        used: HashSet::new(),
        surveyed: HashSet::new(),
        unreadable: HashSet::new(),
        may_lack_indexes: scope::leaves_out_packages(&**storage).await?,
        is_partial: false,
    };
    usage.add_head(&head, true).await?;
    // Behind a static web server this is what readers get, however far it lags.
    usage.add_earlier_head(&Key::Head).await?;
    // A head was in use until the next one was written.
    let mut sequence = head.head().sequence;
    while sequence > 1 && keys.get(&Key::Log(sequence)) != Some(&false) {
        sequence -= 1;
        if !usage.add_earlier_head(&Key::Log(sequence)).await? {
            break;
        }
    }
    for (key, is_recent) in &keys {
        if let Key::Release(name, digest) = key
            && !usage.used.contains(key)
        {
            usage.add_upload(name, *digest, *is_recent).await?;
        }
    }
    listing.retain(|file| file.modified < cutoff && usage.is_unused(&file.path));
    Ok(listing)
}

struct Usage<'a> {
    client: Client,
    reader: Client,
    newest: &'a VerifiedHead,
    used: HashSet<Key>,
    /// The packages whose newest index was read.
    surveyed: HashSet<PackageName>,
    /// The packages with an upload whose list of blobs could not be read.
    unreadable: HashSet<PackageName>,
    may_lack_indexes: bool,
    /// Whether the newest head leads to packages that could not be surveyed.
    is_partial: bool,
}

impl Usage<'_> {
    fn is_unused(&self, path: &str) -> bool {
        let Some(key) = Key::parse(path) else {
            let is_ours = is_in_layout(path) || !path.contains('/');
            return notice::is_notice(path) || (is_ours && atomic::is_staged(path.as_ref()));
        };
        match &key {
            Key::Head | Key::Log(_) | Key::Trust(_) => false,
            Key::NamespaceIndex(name, digest) | Key::NamespaceView(name, digest) => {
                !self.used.contains(&Key::NamespaceIndex(name.clone(), *digest))
            }
            Key::Release(name, _) | Key::Blob(name, _) | Key::Ir(name, _) => {
                let is_known = !self.is_partial || self.surveyed.contains(name);
                is_known && !self.unreadable.contains(name) && !self.used.contains(&key)
            }
        }
    }

    /// Returns whether there is such a head.
    async fn add_earlier_head(&mut self, key: &Key) -> Result<bool, RegistryError> {
        let Some(envelope) = self.client.envelope(key).await? else { return Ok(false) };
        let version = Head::unchecked(&envelope).map_err(self.client.blame(key))?.root_version;
        // A commit happened during the survey. Its files are new, so they are safe.
        if version <= self.newest.roots().version() {
            let head = VerifiedHead::verify(envelope, self.newest.roots().up_to(version));
            self.add_head(&head.map_err(self.client.blame(key))?, false).await?;
        }
        Ok(true)
    }

    async fn add_head(
        &mut self,
        head: &VerifiedHead,
        is_newest: bool,
    ) -> Result<(), RegistryError> {
        for blob in &head.head().blobs {
            match Key::of_head_blob(blob) {
                Key::NamespaceIndex(name, digest) => {
                    if self.used.insert(Key::NamespaceIndex(name.clone(), digest)) {
                        self.add_namespace(head, &name, is_newest).await?;
                    }
                }
                _ if matches!(blob.class, Class::Root | Class::Publisher) => {}
                _ => return Err(self.unknown(blob)),
            }
        }
        Ok(())
    }

    async fn add_namespace(
        &mut self,
        head: &VerifiedHead,
        namespace: &Namespace,
        is_newest: bool,
    ) -> Result<(), RegistryError> {
        let index = match self.client.namespace(head, namespace).await {
            // A mirror may hold a view instead.
            Err(RegistryError::Missing { .. }) => self.reader.namespace(head, namespace).await,
            index => index,
        };
        let Some(index) = self.if_held(index, is_newest)? else { return Ok(()) };
        self.is_partial |= is_newest && index.is_view();
        for blob in &index.blobs {
            let name = Key::package_of(namespace, blob).ok_or_else(|| self.unknown(blob))?;
            if !self.used.insert(Key::of_package_blob(&name, blob)) {
                continue;
            }
            let package = self.client.package(&index, &name).await;
            let Some(package) = self.if_held(package, is_newest)? else { continue };
            let mut releases: Vec<_> = package.versions.iter().map(|it| it.release).collect();
            releases.retain(|&digest| {
                self.newest.roots().tombstone(digest).is_none()
                    && self.used.insert(Key::Release(name.clone(), digest))
            });
            let reads = stream::iter(releases).map(|it| blobs_of(&self.client, &name, it));
            let mut reads = reads.buffer_unordered(PARALLEL_REQUESTS);
            while let Some(blobs) = reads.next().await {
                match blobs {
                    Err(RegistryError::Missing { .. }) if !is_newest => {}
                    blobs => self.used.extend(blobs?),
                }
            }
            drop(reads);
            self.surveyed.extend(is_newest.then_some(name));
        }
        Ok(())
    }

    /// An earlier head's indexes may never have been mirrored, or have been removed already.
    fn if_held<T>(
        &mut self,
        index: Result<T, RegistryError>,
        is_newest: bool,
    ) -> Result<Option<T>, RegistryError> {
        match index {
            Err(RegistryError::Missing { .. }) if !is_newest || self.may_lack_indexes => {
                self.is_partial |= is_newest;
                Ok(None)
            }
            index => index.map(Some),
        }
    }

    /// A release that no recent head lists. If it is new, its publisher may be about to commit.
    async fn add_upload(
        &mut self,
        name: &PackageName,
        digest: Digest,
        is_recent: bool,
    ) -> Result<(), RegistryError> {
        match blobs_of(&self.client, name, digest).await {
            Ok(blobs) if is_recent => self.used.extend(blobs),
            Ok(_) | Err(RegistryError::Missing { .. }) => {}
            Err(error) if error.is_about_a_file() => drop(self.unreadable.insert(name.clone())),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn unknown(&self, blob: &Blob) -> RegistryError {
        RegistryError::UnknownBlob { location: self.client.location(), digest: blob.digest }
    }
}

/// Checks only the digest, so that a revoked release keeps its files.
async fn blobs_of(
    client: &Client,
    name: &PackageName,
    digest: Digest,
) -> Result<Vec<Key>, RegistryError> {
    let release = client.release(name, digest).await?.peek_release();
    let release = release.map_err(client.blame(&Key::Release(name.clone(), digest)))?;
    Ok(release.blobs.iter().map(|blob| Key::of_package_blob(name, blob)).collect())
}
