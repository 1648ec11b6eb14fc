use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use kpm_format::Environment;
use kpm_format::limits::{self, Limit};
use reqwest::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderName, LOCATION,
    RANGE,
};
use reqwest::{Method, Request, RequestBuilder, Response, StatusCode, Url};

use super::retry::{RetryLimit, Retryable};
use super::transport::{Pace, TooSlow, Transport, root_cause};
use super::{Login, Sink, Source};
use crate::{Key, RegistryError};

const ANSWER_BYTES: Limit = Limit::new("bytes in an API's answer", limits::DOCUMENT_BYTES.max);
const MAX_REDIRECTS: usize = 10;
/// An API call may take this many timeouts: a commit waits for the other writers.
const TIMEOUTS_FOR_A_CALL: u32 = 10;
const TIMEOUTS_FOR_A_DOCUMENT: u32 = 10;
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 16 << 10;

/// A repository behind `kpm serve` or any static web server.
pub struct Http {
    url: Url,
    title: String,
    login: RwLock<Option<Login>>,
    transport: Transport,
    client: reqwest::Client,
    has_answered: AtomicBool,
    retry_limit: RetryLimit,
}

/// A whole response.
pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) body: Vec<u8>,
    pub(super) headers: HeaderMap,
    /// After any redirects.
    pub(super) url: Url,
}

/// Why an attempt failed, and whether it can be retried.
struct Failure(RegistryError, Option<Retryable>);

impl From<RegistryError> for Failure {
    fn from(error: RegistryError) -> Self {
        Self(error, None)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self(error.into(), None)
    }
}

impl Http {
    pub fn new(
        url: Url,
        login: Option<Login>,
        environment: &Environment,
    ) -> Result<Self, RegistryError> {
        let transport = Transport::new(environment)?;
        let client = transport.client(&url)?.clone();
        let (has_answered, retry_limit) = (AtomicBool::new(false), RetryLimit::new());
        let (title, login) = (url.as_str().trim_end_matches('/').into(), login.into());
        Ok(Self { url, title, login, transport, client, has_answered, retry_limit })
    }

    /// How messages name it, in place of its URL.
    pub(super) fn titled(self, title: String) -> Self {
        Self { title, ..self }
    }

    pub(super) fn set_login(&self, login: Option<Login>) {
        *self.login.write().unwrap_or_else(PoisonError::into_inner) = login;
    }

    fn login(&self) -> Option<Login> {
        self.login.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// `path` may be a whole URL.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let whole = || format!("{}{}", self.url, path.trim_start_matches('/'));
        self.client.request(method, Url::parse(path).map_or_else(|_| whole(), String::from))
    }

    /// Calls the API at a path such as `api/v1/keysets`, and returns the response.
    /// `fill` adds the request's body for each attempt, so the call must be safe to repeat.
    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder, RegistryError>,
    ) -> Result<Answer, RegistryError> {
        let mut retries = self.retry_limit.start();
        loop {
            match self.exchange(path, fill(self.request(method.clone(), path))?).await {
                Ok(answer) => return Ok(answer),
                Err(Failure(_, retryable)) if retries.wait(retryable).await => {}
                Err(Failure(error, _)) => return Err(error),
            }
        }
    }

    /// One attempt at a call.
    async fn exchange(&self, path: &str, request: RequestBuilder) -> Result<Answer, Failure> {
        let request = request.build().map_err(|error| self.broken(&error))?;
        let stated = request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok());
        let held = request.body().and_then(|body| body.as_bytes()).map(|body| body.len() as u64);
        let length = held.or_else(|| stated?.parse().ok()).unwrap_or(0);
        let deadline = self.transport.timeout * TIMEOUTS_FOR_A_CALL
            + Duration::from_secs(length / SLOWEST_UPLOAD_BYTES_PER_SECOND);
        let mut response = self.within(deadline, self.follow(request)).await??;
        let (status, mut body) = (response.status(), Vec::new());
        if let Some(retryable) = Retryable::of(&response) {
            return Err(Failure(self.refusal_by(&response, path), Some(retryable)));
        }
        let mut pace = Pace::new(self.transport.timeout);
        while body.len() as u64 <= ANSWER_BYTES.max
            && let Some(piece) = self.next_piece(&mut response, &mut pace).await?
        {
            body.extend_from_slice(&piece);
        }
        if status.is_success() && is_markup(&body) {
            return Err(self.web_page(&response).into());
        }
        if let Err(limit) = ANSWER_BYTES.check(body.len() as u64)
            && status.is_success()
        {
            let path = path.split('?').next().unwrap_or_default();
            return Err(self
                .unreachable(format!("its answer for `{path}` is too long: {limit}"))
                .into());
        }
        Ok(Answer {
            status,
            body,
            headers: response.headers().clone(),
            url: response.url().clone(),
        })
    }

    /// The error for a response status that the caller does not handle.
    pub(crate) fn refusal(&self, path: &str, status: StatusCode) -> RegistryError {
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => RegistryError::Denied {
                location: self.to_string(),
                path: path.into(),
                status: status.as_u16(),
                has_token: self.login().is_some(),
            },
            _ => self.unreachable_at(&self.url, format!("it answered {status} for `{path}`")),
        }
    }

    /// The same, where a redirect may have led to another host, which had no token to refuse.
    fn refusal_by(&self, response: &Response, path: &str) -> RegistryError {
        let (path, status) = (path.split('?').next().unwrap_or_default(), response.status());
        match response.url().origin() == self.url.origin() || status == StatusCode::UNAUTHORIZED {
            true => self.refusal(path, status),
            false => {
                self.unreachable_at(response.url(), format!("it answered {status} for `{path}`"))
            }
        }
    }

    /// Redirects are followed here, because each hop needs its own decision about the token.
    async fn follow(&self, mut request: Request) -> Result<Response, Failure> {
        for _ in 0..=MAX_REDIRECTS {
            let spare = request.try_clone();
            if let Some(token) = self.login().and_then(|it| it.header_for(request.url())) {
                request.headers_mut().insert(AUTHORIZATION, token);
            }
            let client = self.transport.client(request.url())?;
            // A redirect's query may hold a signature, so it stays out of the log.
            let (method, start) = (request.method().clone(), Instant::now());
            let url = without_query(request.url());
            let response = client.execute(request).await;
            let status = response.as_ref().ok().map(|it| it.status().as_u16());
            tracing::debug!(%method, url, status, elapsed = ?start.elapsed(), "request");
            let response = response.map_err(|error| self.broken(&error))?;
            self.has_answered.store(true, Ordering::Relaxed);

            let Some(next) = spare.filter(|it| redirects(response.status(), it.method())) else {
                return Ok(response);
            };
            let target = header(&response, LOCATION).and_then(|to| response.url().join(to).ok());
            let Some(target) = target else { return Ok(response) };
            if !matches!((next.url().scheme(), target.scheme()), (_, "https") | ("http", "http")) {
                return Err(self.unreachable("it redirects to a URL that is not HTTPS").into());
            }
            request = next;
            *request.url_mut() = target;
        }
        Err(self.unreachable("it redirects too many times").into())
    }

    /// Like [`Source::copy`], for a file that lies at `path`.
    pub(super) async fn copy_path(
        &self,
        path: &str,
        key: &Key,
        limit: u64,
        sink: &mut dyn Sink,
    ) -> Result<bool, RegistryError> {
        let (mut furthest, mut retries) = (0, self.retry_limit.start());
        loop {
            let Failure(error, retryable) = match self.download(path, key, limit, sink).await {
                Ok(exists) => return Ok(exists),
                Err(failure) => failure,
            };
            // A download may resume any number of times, as long as each attempt gets further.
            if sink.length() >= furthest + (64 << 10) {
                (furthest, retries) = (sink.length(), self.retry_limit.start());
            }
            if !retries.wait(retryable).await {
                return Err(error);
            }
        }
    }

    /// One attempt to download the rest of a file. Returns whether the file exists.
    async fn download(
        &self,
        path: &str,
        key: &Key,
        limit: u64,
        sink: &mut dyn Sink,
    ) -> Result<bool, Failure> {
        let mut request = self.request(Method::GET, path);
        if !key.is_immutable() {
            // A plain web server states no lifetime, so a proxy may guess one (RFC 9111, 4.2.2).
            request = request.header(CACHE_CONTROL, "no-cache");
        } else if sink.length() > 0 {
            request = request.header(RANGE, format!("bytes={}-", sink.length()));
        }
        let request = request.build().map_err(|error| self.broken(&error))?;
        let mut response = self.within(self.transport.timeout, self.follow(request)).await??;
        let continues = header(&response, CONTENT_RANGE)
            .is_some_and(|range| range.starts_with(&format!("bytes {}-", sink.length())));
        match response.status() {
            // A server is free to ignore `Range`.
            StatusCode::OK => sink.start_over()?,
            StatusCode::PARTIAL_CONTENT if continues => {}
            StatusCode::NOT_FOUND | StatusCode::GONE => return Ok(false),
            status @ (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE) => {
                sink.start_over()?;
                return Err(Failure(self.refusal(path, status), Some(Retryable::Fault)));
            }
            _ => return Err(Failure(self.refusal_by(&response, path), Retryable::of(&response))),
        }
        let (mut pace, start) = (Pace::new(self.transport.timeout), Instant::now());
        while let Some(chunk) = self.next_piece(&mut response, &mut pace).await? {
            // A head or a release has no signed length, so a minimum speed alone sets no deadline.
            let deadline = self.transport.timeout * TIMEOUTS_FOR_A_DOCUMENT;
            if !key.is_immutable() && start.elapsed() > deadline {
                let cause = format!("it took more than {} s over `{path}`", deadline.as_secs());
                return Err(self.unreachable(cause).into());
            }
            if sink.length() == 0 && is_markup(&chunk) {
                return Err(self.web_page(&response).into());
            }
            if sink.length() + chunk.len() as u64 > limit {
                let location = self.to_string();
                return Err(RegistryError::TooLong { location, key: key.clone(), limit }.into());
            }
            sink.append(&chunk)?;
        }
        // A server may send less than was asked for (RFC 9110, 15.3.7).
        let whole =
            header(&response, CONTENT_RANGE).and_then(|it| it.split_once('/')?.1.parse().ok());
        if continues && whole.is_some_and(|whole: u64| sink.length() < whole) {
            let cause = format!("it sent only a part of `{path}`");
            return Err(Failure(self.unreachable(cause), Some(Retryable::Fault)));
        }
        Ok(true)
    }

    async fn next_piece(
        &self,
        response: &mut Response,
        pace: &mut Pace,
    ) -> Result<Option<Bytes>, Failure> {
        let too_slow =
            |slow: TooSlow| Failure(self.unreachable(slow.to_string()), Some(Retryable::Silence));
        let piece = pace.next(response.chunk()).await.map_err(too_slow)?;
        piece.map_err(|error| {
            let cause = format!("its answer was cut short: {}", root_cause(&error));
            Failure(self.unreachable(cause), Some(Retryable::Fault))
        })
    }

    /// Only the host and path are named: a sign-in URL's query can hold secrets.
    fn web_page(&self, response: &Response) -> RegistryError {
        RegistryError::WebPage { location: self.to_string(), page: without_query(response.url()) }
    }

    async fn within<T>(
        &self,
        timeout: Duration,
        step: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        tokio::time::timeout(timeout, step).await.map_err(|_| {
            let cause = format!("it sent nothing for {} s", timeout.as_secs());
            Failure(self.unreachable_at(&self.url, cause), Some(Retryable::Silence))
        })
    }

    fn broken(&self, error: &reqwest::Error) -> Failure {
        // A server that answered before is probably restarting. Otherwise fall back to the store.
        let is_absent = error.is_connect() && !self.has_answered.load(Ordering::Relaxed);
        let retryable = if error.is_timeout() { Retryable::Silence } else { Retryable::Fault };
        let may_pass = !is_absent && !error.is_builder();
        let error = self.unreachable_at(error.url().unwrap_or(&self.url), root_cause(error));
        Failure(error, may_pass.then_some(retryable))
    }

    /// Names each hop on the way to `url`.
    fn unreachable_at(&self, url: &Url, mut cause: String) -> RegistryError {
        if url.origin() != self.url.origin() {
            cause += &format!("\nafter a redirect to {}", url.origin().ascii_serialization());
        }
        self.unreachable(self.transport.with_proxy(url, cause))
    }

    fn unreachable(&self, cause: impl Into<String>) -> RegistryError {
        RegistryError::Unreachable { location: self.to_string(), cause: cause.into() }
    }
}

/// Only 307 and 308 promise that the same method and body are wanted at the new place.
fn redirects(status: StatusCode, method: &Method) -> bool {
    matches!(status.as_u16(), 307 | 308)
        || (matches!(status.as_u16(), 301..=303) && method.is_safe())
}

fn without_query(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// A repository's files and the API's responses are JSON or zstd, so none starts with `<`.
fn is_markup(start: &[u8]) -> bool {
    start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().starts_with(b"<")
}

#[async_trait]
impl Source for Http {
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError> {
        let mut bytes = Vec::new();
        Ok(self.copy(key, limit, &mut bytes).await?.then(|| bytes.into()))
    }

    async fn copy(
        &self,
        key: &Key,
        limit: u64,
        sink: &mut dyn Sink,
    ) -> Result<bool, RegistryError> {
        self.copy_path(&key.to_string(), key, limit, sink).await
    }

    fn head_may_lag(&self) -> bool {
        false
    }
}

impl fmt::Display for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)
    }
}
