//! Limits on how much, how slowly and how often a client may ask.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use super::{AppState, Problem};
use crate::tokens::TokenName;

/// A client may use this long's allowance at once.
const BURST: Duration = Duration::from_secs(10);
const MOST_CLIENTS: usize = 100_000;
/// Each byte of a body buys this much more time, so the slowest upload allowed is 10 kB/s.
const TIME_PER_BYTE: Duration = Duration::from_micros(100);
/// A release and its keysets.
const MOST_JSON_BYTES: u64 = 2 * kpm_format::limits::DOCUMENT_BYTES.max;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For each token, and for each address that has none.
    pub requests_per_second: NonZeroU32,
    /// How many may be open at once.
    pub connections: NonZeroU32,
    /// How long to wait for a client to send or read more, and for requests to end at shutdown.
    pub timeout: Duration,
    /// The stored size of the largest release that may be published.
    pub release_bytes: u64,
}

#[derive(PartialEq, Eq, Hash)]
enum Caller {
    Token(TokenName),
    Address(IpAddr),
}

/// What counts as one address. One machine commonly has a whole IPv6 /64.
pub(super) fn client_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

/// A leaky bucket for each caller, kept as the time at which it will be empty.
pub(super) struct RateLimiter {
    cost: Duration,
    empty_at: Mutex<HashMap<Caller, Instant>>,
}

impl RateLimiter {
    pub(super) fn new(per_second: NonZeroU32) -> Self {
        Self { cost: Duration::from_secs(1) / per_second.get(), empty_at: Mutex::default() }
    }

    pub(super) fn admit(
        &self,
        token: Option<&TokenName>,
        address: IpAddr,
        now: Instant,
    ) -> Result<(), Problem> {
        let caller = match token {
            Some(name) => Caller::Token(name.clone()),
            None => Caller::Address(client_address(address)),
        };
        let mut buckets = self.empty_at.lock().unwrap_or_else(PoisonError::into_inner);
        if buckets.len() >= MOST_CLIENTS {
            buckets.clear();
        }
        let empty_at = buckets.entry(caller).or_insert(now);
        let after = (*empty_at).max(now) + self.cost;
        if after > now + BURST {
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many requests")
                .with_hint("wait a moment; the operator sets the limit with `--rate-limit`"));
        }
        *empty_at = after;
        Ok(())
    }
}

/// A request's body, which may be neither too long nor too slow.
pub(super) struct Incoming {
    chunks: axum::body::BodyDataStream,
    most_bytes: u64,
    received: u64,
    timeout: Duration,
    deadline: Instant,
}

impl Incoming {
    pub(super) fn new(body: Body, most_bytes: u64, limits: &Limits) -> Result<Self, Problem> {
        if body.size_hint().lower() > most_bytes {
            return Err(too_long(most_bytes));
        }
        let (chunks, timeout) = (body.into_data_stream(), limits.timeout);
        Ok(Self { chunks, most_bytes, received: 0, timeout, deadline: Instant::now() + timeout })
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Problem> {
        let chunk = tokio::time::timeout_at(self.deadline.into(), self.chunks.next()).await;
        let chunk = chunk.map_err(|_| too_slow())?.transpose().map_err(|_| {
            Problem::new(StatusCode::BAD_REQUEST, "the request ended before its body did")
        })?;
        let length = chunk.as_ref().map_or(0, Bytes::len);
        self.received += length as u64;
        if self.received > self.most_bytes {
            return Err(too_long(self.most_bytes));
        }
        let earned = TIME_PER_BYTE * length.try_into().unwrap_or(u32::MAX);
        self.deadline = (self.deadline + earned).min(Instant::now() + self.timeout);
        Ok(chunk)
    }

    async fn whole(mut self) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// Handlers call this once the token is checked, so that strangers make the server hold nothing.
pub(super) async fn json<T: DeserializeOwned>(body: Body, limits: &Limits) -> Result<T, Problem> {
    let bytes = Incoming::new(body, MOST_JSON_BYTES, limits)?.whole().await?;
    serde_json::from_slice(&bytes).map_err(|error| {
        let problem = kpm_format::text::excerpt(&error.to_string());
        Problem::new(StatusCode::BAD_REQUEST, format!("the body is not as expected: {problem}"))
    })
}

/// Wraps the pages, whose forms are small and may come from anyone.
pub(super) async fn small_body(
    State(state): State<AppState>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let body = Incoming::new(body, 16 << 10, &state.limits)?.whole().await?;
    Ok(next.run(Request::from_parts(parts, body.into())).await.into_response())
}

fn too_long(most: u64) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body may have at most {most} bytes"))
}

fn too_slow() -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_gets_a_burst_and_then_the_rate() {
        let (limiter, start) = (RateLimiter::new(2.try_into().unwrap()), Instant::now());
        let admitted = |token: Option<&TokenName>, address: &str, seconds| {
            let (address, now) = (address.parse().unwrap(), start + Duration::from_secs(seconds));
            (0..100).filter(|_| limiter.admit(token, address, now).is_ok()).count()
        };
        assert_eq!(admitted(None, "2001:db8::1", 0), 20);
        assert_eq!(admitted(None, "2001:db8::2", 0), 0);
        assert_eq!(admitted(Some(&"ci".parse().unwrap()), "2001:db8::1", 0), 20);
        assert_eq!(admitted(None, "2001:db8::1", 3), 6);
    }
}
