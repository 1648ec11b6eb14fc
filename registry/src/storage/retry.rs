//! When to retry a request, and after how long.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use tokio::sync::{Semaphore, SemaphorePermit};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(2);
/// A server that wants a longer pause is reported, not waited for.
const MAX_REQUESTED_PAUSE: Duration = Duration::from_secs(60);
const RETRY_BUDGET: u32 = 12;
const MAX_PARALLEL_RETRIES: usize = 2;

/// A failure that a retry may fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retryable {
    /// A 5xx, a reset or a body cut short.
    Fault,
    Silence,
    /// The server is healthy, and has said when to retry.
    Busy(Duration),
}

impl Retryable {
    pub(super) fn of(response: &Response) -> Option<Self> {
        let pause = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let pause = pause.and_then(|value| requested_pause(value, SystemTime::now()));
        match response.status() {
            StatusCode::TOO_MANY_REQUESTS => Some(Self::Busy(pause.unwrap_or_default())),
            StatusCode::NOT_IMPLEMENTED | StatusCode::INSUFFICIENT_STORAGE => None,
            status if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
                Some(pause.map_or(Self::Fault, Self::Busy))
            }
            _ => None,
        }
    }

    /// Its share of [`RETRY_BUDGET`], which allows four faults or one timeout.
    fn cost(self) -> u32 {
        match self {
            Self::Fault => 3,
            Self::Silence => 7,
            Self::Busy(pause) if pause > MAX_REQUESTED_PAUSE => u32::MAX,
            Self::Busy(_) => 2,
        }
    }
}

/// `Retry-After` holds seconds or a date.
fn requested_pause(value: &str, now: SystemTime) -> Option<Duration> {
    value.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
    })
}

/// The retries that one request has left.
pub(super) struct Retries<'a> {
    budget: u32,
    delays: ExponentialBackoff,
    limit: &'a RetryLimit,
    permit: Option<SemaphorePermit<'a>>,
}

/// Limits concurrent retries to one server, since it may be refusing further connections. A request
/// holds its permit until it ends, so none may be left unpolled while another is awaited.
pub(super) struct RetryLimit(Semaphore);

impl RetryLimit {
    pub(super) fn new() -> Self {
        Self(Semaphore::new(MAX_PARALLEL_RETRIES))
    }

    pub(super) fn start(&self) -> Retries<'_> {
        let delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_DELAY)
            .with_max_delay(MAX_DELAY)
            .without_max_times()
            .with_jitter();
        Retries { budget: RETRY_BUDGET, delays: delays.build(), limit: self, permit: None }
    }
}

impl Retries<'_> {
    /// Waits until the next attempt is due. Returns false at once if there is none.
    pub(super) async fn wait(&mut self, error: Option<Retryable>) -> bool {
        let Some(delay) = error.and_then(|error| self.next_delay(error)) else { return false };
        tracing::debug!(?error, ?delay, "retrying");
        tokio::time::sleep(delay).await;
        if self.permit.is_none() {
            self.permit = self.limit.0.acquire().await.ok();
        }
        true
    }

    fn next_delay(&mut self, error: Retryable) -> Option<Duration> {
        self.budget = self.budget.checked_sub(error.cost())?;
        // Jitter comes on top of a requested pause, so that clients do not return together.
        let pause = if let Retryable::Busy(pause) = error { pause } else { Duration::ZERO };
        Some(pause + self.delays.next()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(retryable: Retryable) -> Vec<Duration> {
        let limit = RetryLimit::new();
        let mut retries = limit.start();
        std::iter::from_fn(|| retries.next_delay(retryable)).collect()
    }

    #[test]
    fn retries_are_bounded_and_never_sooner_than_asked() {
        assert_eq!((delays(Retryable::Fault).len(), delays(Retryable::Silence).len()), (4, 1));
        assert!(delays(Retryable::Fault).is_sorted());
        let pause = Duration::from_secs(7);
        assert!(delays(Retryable::Busy(pause)).iter().min().unwrap() > &pause);
        assert_eq!(delays(Retryable::Busy(Duration::MAX)), []);
    }

    #[test]
    fn a_pause_is_given_in_seconds_or_as_a_date() {
        let now = httpdate::parse_http_date("Wed, 21 Oct 2015 07:28:00 GMT").unwrap();
        let seconds = |value| requested_pause(value, now).map(|pause| pause.as_secs());
        assert_eq!(seconds("5"), Some(5));
        assert_eq!(seconds("Wed, 21 Oct 2015 07:28:09 GMT"), Some(9));
        assert_eq!(seconds("Wed, 21 Oct 2015 07:00:00 GMT"), Some(0));
        assert_eq!(seconds("Wednesday, 21-Oct-15 07:28:09 GMT"), Some(9));
        assert_eq!(seconds("Wed Oct 21 07:28:09 2015"), Some(9));
        assert_eq!(seconds("soon"), None);
    }
}
