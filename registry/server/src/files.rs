//! The repository's files, under the paths that they have in storage.

use std::ops::Bound::{Included, Unbounded};
use std::ops::Range;

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use headers::{HeaderMapExt, IfNoneMatch, IfRange};
use kpm_format::limits;
use kpm_registry::Key;

use crate::{Access, AppState, Problem, view};

pub(crate) fn key_of(uri: &Uri) -> Option<Key> {
    Key::parse(uri.path().trim_start_matches('/'))
}

/// [`read`], for the router.
pub(crate) async fn route(
    State(state): State<AppState>,
    access: Access,
    request: Parts,
) -> Result<Response, Problem> {
    let key = key_of(&request.uri).ok_or_else(Problem::not_found)?;
    read(&state, &access, &key, &request).await
}

pub(crate) async fn read(
    state: &AppState,
    access: &Access,
    key: &Key,
    request: &Parts,
) -> Result<Response, Problem> {
    access.require_read(key)?;
    let mut response = match key.is_immutable() {
        true => blob(state, key, request).await?,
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
) -> Result<Response, Problem> {
    let tag = ["\"", uri.path().rsplit('/').next().unwrap_or_default(), "\""].concat();
    let is_changed = |known: IfRange| known.is_modified(tag.parse().ok().as_ref(), None);
    let is_same =
        !headers.contains_key(header::IF_RANGE) || !headers.typed_get().is_none_or(is_changed);
    let asked = headers.typed_get().filter(|_| is_same && method == Method::GET);
    let response = if is_cached(headers, &tag) {
        size(state, key).await?;
        StatusCode::NOT_MODIFIED.into_response()
    } else if method == Method::HEAD {
        [(header::CONTENT_LENGTH, size(state, key).await?)].into_response()
    } else if let Some(asked) = asked {
        let size = size(state, key).await?;
        match byte_range(&asked, size) {
            None => contents(state, key, None).await?,
            Some(range) if range.is_empty() => {
                let why = format!("the file has {size} bytes");
                let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
                let whole = [(header::CONTENT_RANGE, format!("bytes */{size}"))];
                return Ok((whole, problem).into_response());
            }
            Some(range) => {
                let place = format!("bytes {}-{}/{size}", range.start, range.end - 1);
                let part = contents(state, key, Some(range)).await?;
                (StatusCode::PARTIAL_CONTENT, [(header::CONTENT_RANGE, place)], part)
                    .into_response()
            }
        }
    } else {
        contents(state, key, None).await?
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
) -> Result<Response, Problem> {
    let object = state.storage.open(key, range.clone()).await?.ok_or_else(Problem::not_found)?;
    let length = range.map_or(object.size, |range| range.end - range.start);
    Ok(([(header::CONTENT_LENGTH, length)], Body::from_stream(object.stream)).into_response())
}

fn is_cached(headers: &HeaderMap, tag: &str) -> bool {
    let matches =
        |known: IfNoneMatch| tag.parse().is_ok_and(|tag| !known.precondition_passes(&tag));
    headers.typed_get().is_some_and(matches)
}

/// The one range that a header asks for, which is empty if it lies past the end. Anything else
/// is `None`, and gets the whole file (RFC 9110, 14.2).
fn byte_range(header: &headers::Range, size: u64) -> Option<Range<u64>> {
    match header.satisfiable_ranges(size).collect::<Vec<_>>()[..] {
        [(Included(first), Unbounded)] => Some(first..size),
        [(Included(first), Included(last))] if first <= last => {
            Some(first..last.saturating_add(1).min(size))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_clamped_or_ignored() {
        let byte_range = |text: &str, size| {
            let headers = HeaderMap::from_iter([(header::RANGE, text.parse().unwrap())]);
            byte_range(&headers.typed_get()?, size)
        };
        for (header, range) in [("2-4", 2..5), ("2-", 2..10), ("-3", 7..10), ("8-99", 8..10)] {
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
