//! Reading a view of a namespace's index, which names only the packages that the reader may see.

use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::index::NamespaceIndex;
use kpm_format::{Namespace, limits};
use kpm_signing::TrustError;

use super::Client;
use crate::{Key, RegistryError};

impl Client {
    /// The fallback when reading `index` failed with `cause`. Returns `cause` if there is no view.
    pub(super) async fn view(
        &self,
        namespace: &Namespace,
        index: &Blob,
        cause: RegistryError,
    ) -> Result<NamespaceIndex, RegistryError> {
        if cause.is_unavailable() {
            let cached = self.cache.as_ref().and_then(|cache| cache.cached_view(index.digest));
            return cached.and_then(|json| verify(index, &json).ok()).ok_or(cause);
        }
        if !matches!(
            cause,
            RegistryError::Denied { status: 403, .. } | RegistryError::Missing { .. }
        ) {
            return Err(cause);
        }
        // Skip the cache, since the token's rights may have changed.
        let key = Key::NamespaceView(namespace.clone(), index.digest);
        let json = match self.read(&key, limits::DOCUMENT_BYTES.max).await {
            Ok(None) | Err(RegistryError::Denied { .. }) => return Err(cause),
            Ok(Some(json)) => json,
            Err(error) => return Err(error),
        };
        if index.packages.is_none() {
            let (location, namespace) = (self.location(), namespace.clone());
            return Err(RegistryError::HeadLacksPackages { location, namespace });
        }
        let view = verify(index, &json).map_err(self.blame(&key))?;
        if let Some(cache) = &self.cache {
            cache.cache_view(index.digest, &json);
        }
        Ok(view)
    }
}

fn verify(index: &Blob, json: &[u8]) -> Result<NamespaceIndex, TrustError> {
    // Drop what the digest does not cover, and mark the result as a view, not a whole index.
    let view = NamespaceIndex::from_json(json)?.view(|_| true);
    match (index.packages, view.packages_digest()) {
        (Some(expected), actual) if expected == actual => Ok(view),
        (expected, actual) => {
            let expected = expected.map_or("none".into(), |digest| digest.to_string());
            Err(TrustError::mismatch("digest of the namespace's packages", expected, actual))
        }
    }
}
