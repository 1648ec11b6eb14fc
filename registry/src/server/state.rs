//! What every request shares.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use kpm_format::Digest;
use kpm_signing::VerifiedHead;

use super::limits::RateLimiter;
use super::monitor::Metrics;
use super::{Limits, Settings};
use crate::storage::Storage;
use crate::tokens::Tokens;
use crate::{Client, RegistryError, Writer};

#[derive(Clone)]
pub(crate) struct AppState(Arc<Shared>);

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
    pub(super) limits: Limits,
    pub(super) rate: RateLimiter,
    pub(super) metrics: Metrics,
    /// `None` on a read-only server.
    pub(super) writer: Option<Writer>,
    /// Held while committing, so that only replicas race each other.
    pub(super) commits: tokio::sync::Mutex<()>,
    verified: Mutex<Option<Arc<VerifiedHead>>>,
}

impl AppState {
    pub(super) fn new(settings: Settings) -> Self {
        let Settings { storage, registry, index_key, tokens, is_public, base_path, tls, limits } =
            settings;
        Self(Arc::new(Shared {
            client: Client::new(storage.clone()),
            writer: index_key.map(|key| Writer::new(storage.clone(), registry, key)),
            storage,
            registry,
            is_public,
            base_path: base_path.to_string(),
            has_tls: tls.is_some(),
            tokens,
            limits,
            rate: RateLimiter::new(limits.requests_per_second),
            metrics: Metrics::new(),
            commits: tokio::sync::Mutex::default(),
            verified: Mutex::default(),
        }))
    }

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
