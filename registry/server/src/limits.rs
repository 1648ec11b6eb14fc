//! Limits on how much a client may send, and how slowly.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::Problem;

/// Each byte of a body extends the deadline by this much, so the slowest upload allowed is 10 kB/s.
const TIME_PER_BYTE: Duration = Duration::from_micros(100);
/// Enough for a release and its keysets.
const MAX_JSON_BYTES: u64 = 2 * kpm_format::limits::DOCUMENT_BYTES.max;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For each token, or for each address if there is no token.
    pub requests_per_second: NonZeroU32,
    /// How many may be open at once.
    pub connections: NonZeroU32,
    /// How long to wait for a client to send or read more, and for requests to end at shutdown.
    pub timeout: Duration,
    /// The stored size of the largest release that may be published.
    pub release_bytes: u64,
}

/// A request's body, with limits on its size and its speed.
pub(crate) struct Incoming {
    chunks: axum::body::BodyDataStream,
    max_bytes: u64,
    received: u64,
    timeout: Duration,
    deadline: Instant,
}

impl Incoming {
    pub(crate) fn new(body: Body, max_bytes: u64, limits: &Limits) -> Result<Self, Problem> {
        if body.size_hint().lower() > max_bytes {
            return Err(too_long(max_bytes));
        }
        let (chunks, timeout) = (body.into_data_stream(), limits.timeout);
        Ok(Self { chunks, max_bytes, received: 0, timeout, deadline: Instant::now() + timeout })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Problem> {
        let chunk = tokio::time::timeout_at(self.deadline.into(), self.chunks.next()).await;
        let chunk = chunk.map_err(|_| too_slow())?.transpose().map_err(|_| {
            Problem::new(StatusCode::BAD_REQUEST, "the request ended before its body did")
        })?;
        let length = chunk.as_ref().map_or(0, Bytes::len);
        self.received += length as u64;
        if self.received > self.max_bytes {
            return Err(too_long(self.max_bytes));
        }
        let earned = TIME_PER_BYTE * length.try_into().unwrap_or(u32::MAX);
        self.deadline = (self.deadline + earned).min(Instant::now() + self.timeout);
        Ok(chunk)
    }

    pub(crate) async fn whole(mut self) -> Result<Vec<u8>, Problem> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// Call this only after checking the token, so that strangers cannot make the server buffer a body.
pub(crate) async fn json<T: DeserializeOwned>(body: Body, limits: &Limits) -> Result<T, Problem> {
    let bytes = Incoming::new(body, MAX_JSON_BYTES, limits)?.whole().await?;
    serde_json::from_slice(&bytes).map_err(|error| {
        let problem = kpm_format::text::excerpt(&error.to_string());
        Problem::new(StatusCode::BAD_REQUEST, format!("the body is not as expected: {problem}"))
    })
}

fn too_long(max: u64) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body may have at most {max} bytes"))
}

fn too_slow() -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
}
