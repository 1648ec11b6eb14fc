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
use reqwest::{Certificate, Client};

use crate::RegistryError;

const CA_FILE: &str = "KPM_CA_FILE";
const TIMEOUT: &str = "KPM_HTTP_TIMEOUT";
const DEFAULT_TIMEOUT_SECONDS: u16 = 30;
const MIN_BYTES_PER_SECOND: f64 = 1024.0;
const IDENTITY: HeaderValue = HeaderValue::from_static("identity");

/// Follows no redirect and retries nothing: its users decide both.
#[derive(Debug)]
pub(super) struct Transport {
    /// How long the other side may stay silent.
    pub(super) timeout: Duration,
    read_timeout: Option<Duration>,
    ca_file: Option<String>,
    proxy_uses_tls: bool,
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
        let proxies = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
        let proxy_uses_tls = (proxies.iter().filter_map(|name| environment.text(name)))
            .any(|proxy| proxy.to_ascii_lowercase().starts_with("https:"));
        let (ca_file, (plain, secure)) = (environment.text(CA_FILE), Default::default());
        Ok(Self { timeout, read_timeout: None, ca_file, proxy_uses_tls, plain, secure })
    }

    /// For a caller that cannot time its own reads. The limit also covers sending a request body.
    pub(super) fn timing_reads(self) -> Self {
        Self { read_timeout: Some(self.timeout * 4), ..self }
    }

    /// Plain HTTP loads no certificates: that takes time, and a bare container has none.
    pub(super) fn client(&self, scheme: &str) -> Result<&Client, RegistryError> {
        let is_secure = scheme == "https" || self.proxy_uses_tls;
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
        builder = match is_secure {
            true => builder.tls_certs_merge(private_authorities(self.ca_file.as_deref())?),
            false => builder.tls_certs_only([]),
        };
        let client = builder.build().map_err(|error| RegistryError::Setting {
            problem: format!("cannot set up HTTPS\n{}", root_cause(&error)),
            hint: format!("install the system's CA certificates, or name a PEM file in ${CA_FILE}"),
        })?;
        Ok(cell.get_or_init(|| client))
    }
}

fn private_authorities(ca_file: Option<&str>) -> Result<Vec<Certificate>, RegistryError> {
    let Some(path) = ca_file else { return Ok(Vec::new()) };
    let unusable = |why: String| RegistryError::Setting {
        problem: format!("cannot use ${CA_FILE}\n{why}"),
        hint: "name a file that holds your CA's certificate, in PEM or DER form".into(),
    };
    let bytes = fs_err::read(path).map_err(|error| unusable(error.to_string()))?;
    const DER_SEQUENCE: [u8; 2] = [0x30, 0x82];
    let certificates = match bytes.starts_with(&DER_SEQUENCE) {
        true => Certificate::from_der(&bytes).map(|certificate| vec![certificate]),
        false => Certificate::from_pem_bundle(text::decode(&bytes).unwrap_or_default().as_bytes()),
    };
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| unusable(format!("`{path}` holds no certificate")))
}

/// The outer errors say only that a request failed; the innermost says why.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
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
