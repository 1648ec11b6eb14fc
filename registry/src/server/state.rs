//! What every request shares.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use kpm_format::Digest;
use kpm_signing::VerifiedHead;

use crate::storage::Storage;
use crate::tokens::Tokens;
use crate::{Client, RegistryError};

#[derive(Clone)]
pub(crate) struct AppState(pub(super) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) storage: Arc<dyn Storage>,
    /// Reads `storage`.
    pub(crate) client: Client,
    pub(crate) registry: Digest,
    pub(crate) is_public: bool,
    /// What links start with: empty, or a path such as `/kernels`. Routes never see it.
    pub(crate) base_path: String,
    /// Whether this process itself speaks TLS.
    pub(crate) has_tls: bool,
    pub(super) tokens: Tokens,
    pub(super) verified: Mutex<Option<Arc<VerifiedHead>>>,
}

impl AppState {
    /// The newest head. Storage is always asked, so that no replica lags behind another's commit,
    /// and only a head that changed is verified.
    pub(crate) async fn head(&self) -> Result<Arc<VerifiedHead>, RegistryError> {
        let verified = || self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, newest) = self.client.newest_envelope().await?;
        let known = verified().clone();
        if let Some(head) = known.filter(|head| *head.envelope() == newest) {
            return Ok(head);
        }
        let head = Arc::new(self.client.head(Some(self.registry)).await?);
        *verified() = Some(head.clone());
        Ok(head)
    }
}

impl Deref for AppState {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
