//! Reading a repository. Whatever comes back has been checked against a signature or a digest.

use std::sync::Arc;

use bytes::Bytes;
use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::index::{self, NamespaceIndex, PackageIndex};
use kpm_format::{Digest, Namespace, PackageName, limits, text};
use kpm_signing::{Envelope, Head, Publisher, Roots, TrustError, VerifiedHead};
use kpm_store::StoreWriter;

use crate::storage::Source;
use crate::{Key, RegistryError};

mod download;
mod read_ahead;
mod view;

pub use read_ahead::Expected;

#[derive(Clone)]
pub struct Client {
    source: Arc<dyn Source>,
    /// Keeps indexes and chains between runs.
    cache: Option<StoreWriter>,
    is_for_rewriting: bool,
    started: Arc<read_ahead::Started>,
}

impl Client {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, cache: None, is_for_rewriting: false, started: Arc::default() }
    }

    /// Refuses an index that holds a newer kpm's fields, which writing it again would drop.
    pub(crate) fn for_rewriting(self) -> Self {
        Self { is_for_rewriting: true, ..self }
    }

    pub fn with_cache(self, cache: StoreWriter) -> Self {
        Self { cache: Some(cache), ..self }
    }

    pub fn location(&self) -> String {
        self.source.to_string()
    }

    /// The newest head. Without an `id`, as on first contact, only self-consistency is checked.
    pub async fn head(&self, id: Option<Digest>) -> Result<VerifiedHead, RegistryError> {
        let (key, envelope) = self.newest_envelope().await?;
        let (blob, _) = Head::peek(&envelope).map_err(self.blame(&key))?;
        let mut roots = self.roots(&blob).await?;
        if let Some(id) = id {
            roots = roots.expect_id(id)?;
        }
        VerifiedHead::verify(envelope, roots).map_err(self.blame(&key))
    }

    pub(crate) async fn roots(&self, blob: &Blob) -> Result<Roots, RegistryError> {
        let key = Key::Trust(blob.digest);
        Roots::from_json(&self.open(&key, blob).await?).map_err(self.blame(&key))
    }

    /// The last log entry. `head` only says where to start looking, so damage to it blocks nothing.
    pub async fn newest_envelope(&self) -> Result<(Key, Envelope), RegistryError> {
        let no_registry = || RegistryError::NoRegistry(self.location());
        let hint = match self.numbered(&Key::Head).await {
            Err(error) if !error.is_about_a_file() => return Err(error),
            hint => hint,
        };
        if self.source.head_may_lag() {
            let mut last = None;
            if let Ok(Some((sequence, copy))) = &hint {
                last = self.last_entry_after(*sequence).await?;
                if last.is_none() {
                    last = match self.log_entry(*sequence).await {
                        Ok(entry) => entry.map(|entry| (*sequence, entry)),
                        Err(error) if error.is_about_a_file() => {
                            return Ok((Key::Head, copy.clone()));
                        }
                        Err(error) => return Err(error),
                    };
                }
            }
            if last.is_none() {
                last = self.last_entry_after(0).await?;
            }
            if let Some((sequence, envelope)) = last {
                return Ok((Key::Log(sequence), envelope));
            }
        }
        hint?.map(|(_, envelope)| (Key::Head, envelope)).ok_or_else(no_registry)
    }

    /// Finds the end of the log by exponential search, which works because it has no gaps.
    pub(crate) async fn last_entry_after(
        &self,
        mut sequence: u64,
    ) -> Result<Option<(u64, Envelope)>, RegistryError> {
        let (mut last, mut stride) = (None, 1_u64);
        while let Some(next) = sequence.checked_add(stride) {
            match self.log_entry(next).await? {
                Some(entry) => {
                    (sequence, last, stride) =
                        (next, Some((next, entry)), stride.saturating_mul(2));
                }
                None if stride == 1 => break,
                None => stride = 1,
            }
        }
        Ok(last)
    }

    async fn log_entry(&self, sequence: u64) -> Result<Option<Envelope>, RegistryError> {
        let key = Key::Log(sequence);
        match self.numbered(&key).await? {
            Some((found, _)) if found != sequence => {
                Err(self.blame(&key)(TrustError::mismatch("sequence", sequence, found)))
            }
            entry => Ok(entry.map(|(_, envelope)| envelope)),
        }
    }

    /// A head that has not been checked, with the sequence that it claims.
    async fn numbered(&self, key: &Key) -> Result<Option<(u64, Envelope)>, RegistryError> {
        let Some(envelope) = self.envelope(key).await? else { return Ok(None) };
        Ok(Some((Head::peek(&envelope).map_err(self.blame(key))?.1, envelope)))
    }

    /// `None` if the publisher has published nothing here.
    pub async fn publisher(
        &self,
        head: &VerifiedHead,
        id: Digest,
    ) -> Result<Option<Publisher>, RegistryError> {
        let Some(blob) = index::find(&head.head().blobs, &Class::Publisher, &id.to_string()) else {
            return Ok(None);
        };
        let key = Key::Trust(blob.digest);
        let chain = Publisher::from_json(&self.open(&key, blob).await?);
        chain.and_then(|chain| chain.expect_id(id)).map(Some).map_err(self.blame(&key))
    }

    /// Empty if the namespace holds nothing. A reader who may not see all of it gets a view.
    pub async fn namespace(
        &self,
        head: &VerifiedHead,
        namespace: &Namespace,
    ) -> Result<NamespaceIndex, RegistryError> {
        let Some(blob) = index::find(&head.head().blobs, &Class::Namespace, namespace.as_str())
        else {
            return Ok(NamespaceIndex::empty(namespace.clone()));
        };
        let key = Key::NamespaceIndex(namespace.clone(), blob.digest);
        let found = match self.document::<NamespaceIndex>(&key, blob).await {
            Err(error) if !self.is_for_rewriting => self.view(namespace, blob, error).await?,
            found => found?,
        };
        if found.namespace != *namespace {
            return Err(self.blame(&key)(TrustError::mismatch(
                "namespace",
                namespace,
                found.namespace,
            )));
        }
        Ok(found)
    }

    /// Empty if there is no such package. A view cannot prove absence, so it gives an error.
    pub async fn package(
        &self,
        namespace: &NamespaceIndex,
        name: &PackageName,
    ) -> Result<PackageIndex, RegistryError> {
        let Some(blob) = index::find(&namespace.blobs, &Class::Package, name.short_name()) else {
            if namespace.is_view() {
                let shown = namespace.blobs.iter().filter_map(|blob| blob.name.as_deref());
                let closest = text::closest(name.short_name(), shown);
                let closest = closest.map(|near| format!("{}/{near}", name.namespace()));
                let (location, name) = (self.location(), name.to_string());
                return Err(RegistryError::Hidden { location, name, closest });
            }
            return Ok(PackageIndex { name: name.clone(), versions: Vec::new() });
        };
        let key = Key::of_package_blob(name, blob);
        let found: PackageIndex = self.document(&key, blob).await?;
        if found.name != *name {
            return Err(self.blame(&key)(TrustError::mismatch("package", name, found.name)));
        }
        Ok(found)
    }

    /// The envelope whose payload has this digest. The caller must verify its signatures.
    pub async fn release(
        &self,
        name: &PackageName,
        digest: Digest,
    ) -> Result<Envelope, RegistryError> {
        let key = Key::Release(name.clone(), digest);
        match self.envelope(&key).await? {
            Some(envelope) if envelope.digest() == digest => Ok(envelope),
            Some(other) => {
                Err(self.blame(&key)(TrustError::mismatch("release", digest, other.digest())))
            }
            None => Err(RegistryError::Missing { location: self.location(), key }),
        }
    }

    /// The stored bytes of one of a package's blobs.
    pub async fn blob(&self, name: &PackageName, blob: &Blob) -> Result<Bytes, RegistryError> {
        self.fetch(&Key::of_package_blob(name, blob), blob).await
    }

    pub(crate) async fn fetch(&self, key: &Key, blob: &Blob) -> Result<Bytes, RegistryError> {
        blob.check_limits().map_err(TrustError::from)?;
        let stored = self.read(key, blob.size).await?;
        let stored = stored.ok_or_else(|| RegistryError::Missing {
            location: self.location(),
            key: key.clone(),
        })?;
        let blob = blob.clone();
        let hashing = tokio::task::spawn_blocking(move || blob.verify(&stored).map(|()| stored));
        hashing.await.map_err(std::io::Error::from)?.map_err(self.blame(key))
    }

    async fn open(&self, key: &Key, blob: &Blob) -> Result<Vec<u8>, RegistryError> {
        if let Some(plain) =
            self.cache.as_ref().and_then(|cache| blob.open(&cache.cached(blob)?).ok())
        {
            return Ok(plain);
        }
        let stored = self.fetch(key, blob).await?;
        let plain = blob.open(&stored).map_err(self.blame(key))?;
        if let Some(cache) = &self.cache {
            cache.cache(blob, &stored);
        }
        Ok(plain)
    }

    async fn document<T: Document>(&self, key: &Key, blob: &Blob) -> Result<T, RegistryError> {
        let plain = self.open(key, blob).await?;
        let document = T::from_json(&plain).map_err(TrustError::from).map_err(self.blame(key))?;
        if self.is_for_rewriting {
            document.check_rewritable(&plain).map_err(TrustError::from)?;
        }
        Ok(document)
    }

    pub async fn envelope(&self, key: &Key) -> Result<Option<Envelope>, RegistryError> {
        let bytes = self.read(key, limits::DOCUMENT_BYTES.max).await?;
        bytes.map(|bytes| Envelope::from_json(&bytes)).transpose().map_err(self.blame(key))
    }

    /// Names the file that an error is about.
    pub(crate) fn blame<E: Into<RegistryError>>(
        &self,
        key: &Key,
    ) -> impl FnOnce(E) -> RegistryError {
        move |cause| RegistryError::Damaged {
            location: self.location(),
            key: key.clone(),
            cause: Box::new(cause.into()),
        }
    }
}
