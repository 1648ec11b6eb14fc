//! The repository's files, under the paths that they have in storage.

use std::ops::Range;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use kpm_format::{Digest, limits};

use super::{Access, AppState, Problem};
use crate::Key;

pub(super) async fn read(
    State(state): State<AppState>,
    access: Access,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let key = Key::parse(uri.path().trim_start_matches('/')).ok_or_else(Problem::not_found)?;
    access.require_read(&key)?;
    let audience = if state.is_public { "public" } else { "private" };
    let (caching, response) = match key.is_immutable() {
        true => ("max-age=31536000, immutable", blob(&state, &key, &method, &headers).await?),
        false => ("no-cache", document(&state, &key, &headers).await?),
    };
    if response.status().is_client_error() {
        return Ok(response);
    }
    Ok(([(header::CACHE_CONTROL, format!("{audience}, {caching}"))], response).into_response())
}

async fn document(state: &AppState, key: &Key, headers: &HeaderMap) -> Result<Response, Problem> {
    let bytes = match key {
        Key::Head => Some(state.client.newest_envelope().await?.1.to_json().into()),
        _ => state.storage.read(key, limits::DOCUMENT_BYTES.max).await?,
    };
    let bytes = bytes.ok_or_else(Problem::not_found)?;
    let tag = format!("\"{}\"", Digest::of(&bytes).hex());
    let response = match is_cached(headers, &tag) {
        true => StatusCode::NOT_MODIFIED.into_response(),
        false => ([(header::CONTENT_TYPE, "application/json")], bytes).into_response(),
    };
    Ok(([(header::ETAG, tag)], response).into_response())
}

async fn blob(
    state: &AppState,
    key: &Key,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    let tag = format!("\"{}\"", key.to_string().rsplit('/').next().unwrap_or_default());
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
            None => stream(state, key, None).await?,
            Some(range) if range.is_empty() => {
                let why = format!("the file has {size} bytes");
                let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
                let whole = [(header::CONTENT_RANGE, format!("bytes */{size}"))];
                return Ok((whole, problem).into_response());
            }
            Some(range) => {
                let place = format!("bytes {}-{}/{size}", range.start, range.end - 1);
                let part = stream(state, key, Some(range)).await?;
                (StatusCode::PARTIAL_CONTENT, [(header::CONTENT_RANGE, place)], part)
                    .into_response()
            }
        }
    } else {
        stream(state, key, None).await?
    };
    let kind = [(header::CONTENT_TYPE, "application/zstd"), (header::ACCEPT_RANGES, "bytes")];
    Ok((kind, [(header::ETAG, tag)], response).into_response())
}

async fn size(state: &AppState, key: &Key) -> Result<u64, Problem> {
    state.storage.size(key).await?.ok_or_else(Problem::not_found)
}

async fn stream(
    state: &AppState,
    key: &Key,
    range: Option<Range<u64>>,
) -> Result<Response, Problem> {
    let object = state.storage.open(key, range.clone()).await?.ok_or_else(Problem::not_found)?;
    let length = range.map_or(object.size, |range| range.end - range.start);
    Ok(([(header::CONTENT_LENGTH, length)], Body::from_stream(object.stream)).into_response())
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
