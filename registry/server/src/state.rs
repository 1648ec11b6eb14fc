//! What every request shares.

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use kpm_format::Digest;
use kpm_registry::search::Search;
use kpm_registry::storage::Storage;
use kpm_registry::{Client, Key, RegistryError, Writer};
use kpm_signing::{Head, VerifiedHead};
use tokio::sync::OnceCell;

use crate::coalesce::Coalescer;
use crate::etags::ETags;
use crate::metrics::Metrics;
use crate::rate::RateLimiter;
use crate::space::Space;
use crate::tokens::{Rights, TokenError, TokenName, Tokens};
use crate::wheel_cache::Wheels;
use crate::{Limits, Settings};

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
    /// Whether this process itself terminates TLS.
    pub(crate) has_tls: bool,
    tokens: Tokens,
    /// By the digest of the token.
    holders: Coalescer<Digest, Option<Holder>>,
    pub(crate) limits: Limits,
    pub(crate) rate: RateLimiter,
    pub(crate) metrics: Metrics,
    /// `None` on a read-only server.
    pub(crate) writer: Option<Writer>,
    /// Held while committing, so that only replicas race each other.
    pub(crate) commits: tokio::sync::Mutex<()>,
    pub(crate) tags: ETags,
    pub(crate) space: Space,
    pub(crate) search: Search,
    pub(crate) wheels: Wheels,
    /// Browsers send a cookie to every port of a host, so its name has the registry in it.
    pub(crate) login_cookie: String,
    newest: Coalescer<(), Arc<Entry>>,
}

/// The name and rights of an authenticated token.
pub(crate) type Holder = Arc<(TokenName, Rights)>;

/// An entry of the log.
struct Entry {
    json: Bytes,
    sequence: u64,
    verified: OnceCell<Arc<VerifiedHead>>,
}

impl AppState {
    pub(crate) fn new(settings: Settings) -> Self {
        let Settings {
            storage,
            registry,
            index_key,
            tokens,
            is_public,
            base_path,
            tls,
            limits,
            wheels,
        } = settings;
        Self(Arc::new(Shared {
            client: Client::new(storage.clone()),
            writer: index_key.map(|key| Writer::new(storage.clone(), registry, key)),
            space: Space::new(&*storage),
            storage,
            registry,
            is_public,
            base_path: base_path.to_string(),
            has_tls: tls.is_some(),
            tokens,
            holders: Coalescer::new(),
            limits,
            rate: RateLimiter::new(limits.requests_per_second),
            metrics: Metrics::new(),
            commits: tokio::sync::Mutex::default(),
            tags: ETags::default(),
            search: Search::default(),
            wheels,
            login_cookie: format!("kpm_token_{}", &registry.hex()[..12]),
            newest: Coalescer::new(),
        }))
    }

    pub(crate) async fn holder_of(&self, token: &str) -> Result<Option<Holder>, TokenError> {
        let look = |_| async { Ok(self.tokens.find(token).await?.map(Arc::new)) };
        self.holders.get(Digest::of(token.as_bytes()), look).await
    }

    /// The newest head. It is verified again only when it changes.
    pub(crate) async fn head(&self) -> Result<Arc<VerifiedHead>, RegistryError> {
        let verify = || async { self.client.head(Some(self.registry)).await.map(Arc::new) };
        self.newest().await?.verified.get_or_try_init(verify).await.cloned()
    }

    /// The newest head's envelope, for a client to verify.
    pub(crate) async fn head_json(&self) -> Result<Bytes, RegistryError> {
        Ok(self.newest().await?.json.clone())
    }

    /// Always checks the storage, so that no replica lags behind another's commit.
    async fn newest(&self) -> Result<Arc<Entry>, RegistryError> {
        self.newest.get((), |known| self.find_newest(known)).await
    }

    async fn find_newest(&self, known: Option<Arc<Entry>>) -> Result<Arc<Entry>, RegistryError> {
        if let Some(known) = &known
            && self.is_still_newest(known).await?
        {
            return Ok(known.clone());
        }
        let (_, envelope) = self.client.newest_envelope().await?;
        let (json, (_, sequence)) = (Bytes::from(envelope.to_json()), Head::peek(&envelope)?);
        let same = known.filter(|known| known.json == json);
        Ok(same.unwrap_or_else(|| Arc::new(Entry { json, sequence, verified: OnceCell::new() })))
    }

    /// A commit adds the next entry. A restore, or a mirror that skips entries, changes `head`.
    async fn is_still_newest(&self, entry: &Entry) -> Result<bool, RegistryError> {
        let next = Key::Log(entry.sequence.saturating_add(1));
        Ok(self.holds(&Key::Head, Some(&entry.json)).await? && self.holds(&next, None).await?)
    }

    async fn holds(&self, key: &Key, expected: Option<&Bytes>) -> Result<bool, RegistryError> {
        match self.storage.read(key, expected.map_or(0, |bytes| bytes.len() as u64)).await {
            Err(RegistryError::TooLong { .. }) => Ok(false),
            found => Ok(found?.as_ref() == expected),
        }
    }
}

impl Deref for AppState {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
