//! The repository's files, under the paths that they have in storage.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use kpm_format::{Digest, limits};

use super::sendfile::Outbox;
use super::{Access, AppState, Problem, view};
use crate::Key;
use crate::page_cache::{self, Opened};

/// Up to this size, one write of headers and body is cheaper than sending the file after them.
const MOST_BYTES_COPIED: u64 = 64 << 10;
const MOST_TAGGED: usize = 64;

pub(super) fn key_of(uri: &Uri) -> Option<Key> {
    Key::parse(uri.path().trim_start_matches('/'))
}

/// [`read`], for the router.
pub(super) async fn route(
    State(state): State<AppState>,
    access: Access,
    request: Parts,
) -> Result<Response, Problem> {
    let key = key_of(&request.uri).ok_or_else(Problem::not_found)?;
    read(&state, &access, &key, &request, None).await
}

/// `outbox` is the connection's, if a file can be sent straight to it.
pub(super) async fn read(
    state: &AppState,
    access: &Access,
    key: &Key,
    request: &Parts,
    outbox: Option<Outbox>,
) -> Result<Response, Problem> {
    access.require_read(key)?;
    let mut response = match key.is_immutable() {
        true => blob(state, key, request, outbox).await?,
        false => document(state, access, key, &request.headers).await?,
    };
    let caching = match (state.is_public, key.is_immutable()) {
        (true, true) => "public, max-age=31536000, immutable",
        (false, true) => "private, max-age=31536000, immutable",
        (true, false) => "public, no-cache",
        (false, false) => "private, no-cache",
    };
    if !response.status().is_client_error() {
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static(caching));
    }
    Ok(response)
}

/// The ETags of the documents last sent. Comparing bytes is far quicker than hashing them.
#[derive(Default)]
pub(super) struct Tags(Mutex<HashMap<Key, (Bytes, String)>>);

impl Tags {
    fn of(&self, key: &Key, bytes: &Bytes) -> String {
        let tagged = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, tag)) = tagged().get(key).filter(|(known, _)| known == bytes) {
            return tag.clone();
        }
        let tag = format!("\"{}\"", Digest::of(bytes).hex());
        if bytes.len() as u64 <= page_cache::MOST_BYTES_AT_ONCE {
            let mut tagged = tagged();
            if tagged.len() >= MOST_TAGGED {
                tagged.clear();
            }
            tagged.insert(key.clone(), (bytes.clone(), tag.clone()));
        }
        tag
    }
}

async fn document(
    state: &AppState,
    access: &Access,
    key: &Key,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    let bytes = match key {
        Key::Head => Some(state.head_json().await?),
        Key::NamespaceView(namespace, index) => {
            view::read(state, access, namespace, *index).await?
        }
        _ => state.storage.read(key, limits::DOCUMENT_BYTES.max).await?,
    };
    let bytes = bytes.ok_or_else(Problem::not_found)?;
    let tag = state.tags.of(key, &bytes);
    let kind = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    let response = match is_cached(headers, &tag) {
        true => StatusCode::NOT_MODIFIED.into_response(),
        false => (kind, Body::from(bytes)).into_response(),
    };
    Ok(([(header::ETAG, tag)], response).into_response())
}

async fn blob(
    state: &AppState,
    key: &Key,
    Parts { method, uri, headers, .. }: &Parts,
    outbox: Option<Outbox>,
) -> Result<Response, Problem> {
    let tag = ["\"", uri.path().rsplit('/').next().unwrap_or_default(), "\""].concat();
    let is_same = text(headers, header::IF_RANGE).is_none_or(|known| known == tag);
    let asked = text(headers, header::RANGE).filter(|_| is_same && method == Method::GET);
    let response = if is_cached(headers, &tag) {
        size(state, key).await?;
        StatusCode::NOT_MODIFIED.into_response()
    } else if method == Method::HEAD {
        [(header::CONTENT_LENGTH, size(state, key).await?)].into_response()
    } else if let Some(asked) = asked {
        let size = size(state, key).await?;
        match byte_range(asked, size) {
            None => contents(state, key, None, outbox).await?,
            Some(range) if range.is_empty() => {
                let why = format!("the file has {size} bytes");
                let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
                let whole = [(header::CONTENT_RANGE, format!("bytes */{size}"))];
                return Ok((whole, problem).into_response());
            }
            Some(range) => {
                let place = format!("bytes {}-{}/{size}", range.start, range.end - 1);
                let part = contents(state, key, Some(range), outbox).await?;
                (StatusCode::PARTIAL_CONTENT, [(header::CONTENT_RANGE, place)], part)
                    .into_response()
            }
        }
    } else {
        contents(state, key, None, outbox).await?
    };
    let kind = [(header::CONTENT_TYPE, "application/zstd"), (header::ACCEPT_RANGES, "bytes")];
    let kind = kind.map(|(name, value)| (name, HeaderValue::from_static(value)));
    Ok((kind, [(header::ETAG, tag)], response).into_response())
}

async fn size(state: &AppState, key: &Key) -> Result<u64, Problem> {
    state.storage.size(key).await?.ok_or_else(Problem::not_found)
}

async fn contents(
    state: &AppState,
    key: &Key,
    range: Option<Range<u64>>,
    outbox: Option<Outbox>,
) -> Result<Response, Problem> {
    let (length, body) = match from_page_cache(state, key, range.clone(), outbox) {
        Some(at_hand) => at_hand,
        None => {
            let object = state.storage.open(key, range.clone()).await?;
            let object = object.ok_or_else(Problem::not_found)?;
            let length = range.map_or(object.size, |range| range.end - range.start);
            (length, Body::from_stream(object.stream))
        }
    };
    Ok(([(header::CONTENT_LENGTH, length)], body).into_response())
}

/// A body and its length, if the file is local and opens without waiting.
fn from_page_cache(
    state: &AppState,
    key: &Key,
    range: Option<Range<u64>>,
    outbox: Option<Outbox>,
) -> Option<(u64, Body)> {
    let Opened { file, size } = page_cache::open(&state.storage.local_path(key)?).ok()??;
    let range = range.unwrap_or(0..size);
    let length = range.end - range.start;
    let body = match length <= MOST_BYTES_COPIED {
        true => page_cache::read_at(&file, range.start, length as usize)?.into(),
        false => outbox?.body(file, range),
    };
    Some((length, body))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn is_cached(headers: &HeaderMap, tag: &str) -> bool {
    let mut known = text(headers, header::IF_NONE_MATCH).unwrap_or_default().split(',');
    known.any(|known| [tag, "*"].contains(&known.trim().trim_start_matches("W/")))
}

/// The one range that a header asks for, which is empty if it lies past the end. Anything else
/// is `None`, and gets the whole file (RFC 9110, 14.2).
fn byte_range(header: &str, size: u64) -> Option<Range<u64>> {
    let (first, last) = header.strip_prefix("bytes=")?.trim().split_once('-')?;
    if first.is_empty() {
        return Some(size.saturating_sub(last.parse().ok()?)..size);
    }
    let first = first.parse().ok()?;
    let last: u64 = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
    (first <= last).then(|| first..last.saturating_add(1).min(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_clamped_or_ignored() {
        for (header, range) in [("2-4", 2..5), ("2-", 2..10), ("-3", 7..10), ("-99", 0..10)] {
            assert_eq!(byte_range(&format!("bytes={header}"), 10), Some(range));
        }
        for past in ["bytes=10-", "bytes=-0", "bytes=18446744073709551615-"] {
            assert!(byte_range(past, 10).unwrap().is_empty(), "{past}");
        }
        for ignored in ["bytes=4-2", "bytes=0-1,3-4", "bytes=-", "lines=1-2"] {
            assert_eq!(byte_range(ignored, 10), None, "{ignored}");
        }
    }
}
