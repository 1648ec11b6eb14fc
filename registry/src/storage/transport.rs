//! Connections, as the environment configures them: certificates, proxies and time limits.

use std::error::Error;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use kpm_format::{Environment, text};
use object_store::client::{HttpError, HttpErrorKind, HttpResponseBody};
use reqwest::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Proxy, Url};

use super::certificates::{self, CA_FILE};
use super::proxies::Proxies;
use crate::RegistryError;

const TIMEOUT: &str = "KPM_HTTP_TIMEOUT";
const DEFAULT_TIMEOUT_SECONDS: u16 = 30;
const MIN_BYTES_PER_SECOND: f64 = 1024.0;
const IDENTITY: HeaderValue = HeaderValue::from_static("identity");

/// Follows no redirect and retries nothing: its users decide both.
pub(super) struct Transport {
    /// How long the other side may stay silent.
    pub(super) timeout: Duration,
    read_timeout: Option<Duration>,
    ca_file: Option<String>,
    proxies: Proxies,
    plain: OnceLock<Client>,
    secure: OnceLock<Client>,
}

impl Transport {
    pub(super) fn new(environment: &Environment) -> Result<Self, RegistryError> {
        let seconds = environment.text(TIMEOUT).map_or(Ok(DEFAULT_TIMEOUT_SECONDS), |value| {
            let seconds = value.trim_end_matches('s').parse().ok().filter(|seconds| *seconds > 0);
            seconds.ok_or_else(|| RegistryError::Setting {
                problem: format!("${TIMEOUT} is `{}`", text::excerpt(&value)),
                hint: "give a whole number of seconds, from 1 to 65535".into(),
            })
        })?;
        let timeout = Duration::from_secs(seconds.into());
        let proxies = Proxies::new(environment);
        let (ca_file, (plain, secure)) = (environment.text(CA_FILE), Default::default());
        Ok(Self { timeout, read_timeout: None, ca_file, proxies, plain, secure })
    }

    /// For a caller that cannot time its own reads. The limit also covers sending a request body.
    pub(super) fn timing_reads(self) -> Self {
        Self { read_timeout: Some(self.timeout * 4), ..self }
    }

    /// Plain HTTP loads no certificates: that takes time, and a bare container has none.
    pub(super) fn client(&self, url: &Url) -> Result<&Client, RegistryError> {
        let proxy = self.proxies.for_url(url).map(|proxy| proxy.check()).transpose()?;
        let is_secure = proxy.into_iter().chain([url]).any(|url| url.scheme() == "https");
        let cell = if is_secure { &self.secure } else { &self.plain };
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        let mut builder = Client::builder()
            .user_agent(concat!("kpm/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(self.timeout / 2)
            .redirect(Policy::none())
            // The bytes that are hashed must be the bytes that were stored. A request that names
            // no coding accepts any (RFC 9110, 12.5.3).
            .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, IDENTITY)]))
            .no_gzip()
            .no_zstd();
        if let Some(timeout) = self.read_timeout {
            builder = builder.read_timeout(timeout);
        }
        // With no variable, the library asks the system's settings.
        if !self.proxies.is_empty() {
            let proxies = self.proxies.clone();
            builder = builder.proxy(Proxy::custom(move |url| proxies.for_url(url)?.url.clone()));
        }
        builder = match is_secure {
            true => builder
                .tls_backend_preconfigured(certificates::configuration(self.ca_file.as_deref())?),
            false => builder.tls_certs_only([]),
        };
        let client = builder.build().map_err(|error| std::io::Error::other(root_cause(&error)))?;
        Ok(cell.get_or_init(|| client))
    }

    /// Adds the proxy to a failure's cause, if the request went through one.
    pub(super) fn with_proxy(&self, url: &Url, cause: String) -> String {
        match self.proxies.for_url(url) {
            Some(proxy) => format!("{cause}\nthrough {}", proxy.describe()),
            None => cause,
        }
    }
}

/// The outer errors say only that a request failed; the innermost says why.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let cause = chain.last().unwrap_or(error).to_string();
    cause.trim_start_matches("unexpected error: ").into()
}

/// A minimum speed for a response's body, so that a server cannot stall by trickling bytes. Waiting
/// uses up an allowance of time, and bytes earn it back, up to the timeout.
pub(super) struct Pace {
    timeout: Duration,
    allowance: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("it sent nothing, or less than 1 KiB a second, for {} s", .0.as_secs())]
pub(super) struct TooSlow(Duration);

impl Pace {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, allowance: timeout }
    }

    /// Waits for the next piece of a body. Time that the reader spends between calls is free.
    pub(super) async fn next<E>(
        &mut self,
        piece: impl Future<Output = Result<Option<Bytes>, E>>,
    ) -> Result<Result<Option<Bytes>, E>, TooSlow> {
        let start = Instant::now();
        let piece = tokio::time::timeout(self.allowance, piece).await;
        let piece = piece.map_err(|_| TooSlow(self.timeout))?;
        let length = piece.iter().flatten().map(Bytes::len).sum::<usize>();
        let earned = Duration::from_secs_f64(length as f64 / MIN_BYTES_PER_SECOND);
        let left = (self.allowance + earned).checked_sub(start.elapsed());
        self.allowance = left.ok_or(TooSlow(self.timeout))?.min(self.timeout);
        Ok(piece)
    }

    /// The same for a body that the S3 library reads.
    pub(super) fn watch(self, body: HttpResponseBody) -> HttpResponseBody {
        let next = |(mut pace, mut body): (Self, HttpResponseBody)| async move {
            let frame = async { body.frame().await.transpose() };
            let data = async { Ok(frame.await?.map(|it| it.into_data().unwrap_or_default())) };
            let piece: Result<_, HttpError> = pace
                .next(data)
                .await
                .map_err(|slow| HttpError::new(HttpErrorKind::Timeout, slow))?;
            Ok(piece?.map(|piece| (http_body::Frame::data(piece), (pace, body))))
        };
        HttpResponseBody::new(StreamBody::new(futures_util::stream::try_unfold((self, body), next)))
    }
}
