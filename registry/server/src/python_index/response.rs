//! Answering as pip and uv expect.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::response::Response;
use futures_util::stream;
use kpm_library::python_index::Page;

use crate::Problem;

const JSON: &str = "application/vnd.pypi.simple.v1+json";
const HTML: &str = "application/vnd.pypi.simple.v1+html";
/// pip gives up after 15 seconds of silence.
const MAX_SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) struct Format(&'static str);

impl Format {
    /// The one with the highest quality, and the first of those.
    pub(super) fn accepted(headers: &HeaderMap) -> Self {
        let accepted =
            headers.get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let known = accepted.rsplit(',').filter_map(|entry| {
            let (kind, quality) = entry.split_once(';').unwrap_or((entry, "q=1"));
            let kind = kind.trim().replace(".latest+", ".v1+");
            let quality: f32 =
                quality.trim().strip_prefix("q=").map_or(Ok(1.0), str::parse).ok()?;
            Some(([JSON, HTML, "text/html"].into_iter().find(|it| *it == kind)?, quality))
        });
        Self(known.max_by(|a, b| a.1.total_cmp(&b.1)).map_or("text/html", |(kind, _)| kind))
    }

    pub(super) fn headers(self) -> [(HeaderName, &'static str); 3] {
        // The last asks nginx to pass on each space of a slow page.
        let unbuffered = HeaderName::from_static("x-accel-buffering");
        [(header::CONTENT_TYPE, self.0), (header::VARY, "accept"), (unbuffered, "no")]
    }

    pub(super) fn render(self, page: &Page<'_>) -> String {
        if self.0 == JSON { page.json() } else { page.html() }
    }
}

/// A page has hashes, so it may wait for wheels to be built. Spaces keep the client from giving up
/// meanwhile. A failure after the first of them breaks the connection.
pub(super) async fn patiently(
    page: impl Future<Output = Result<String, Problem>> + Send + 'static,
) -> Result<Body, Problem> {
    let mut page = Box::pin(page);
    if let Ok(done) = tokio::time::timeout(MAX_SILENCE, &mut page).await {
        return done.map(Body::from);
    }
    Ok(Body::from_stream(stream::unfold(Some(page), async |page| {
        let mut page = page?;
        Some(match tokio::time::timeout(MAX_SILENCE, &mut page).await {
            Ok(done) => (done.map_err(|problem| problem.message), None),
            Err(_) => (Ok(" ".into()), Some(page)),
        })
    })))
}

/// What a page lists depends on the token. uv shows an error's reason only under this type.
pub(super) async fn finish(mut response: Response) -> Response {
    let is_error = response.status().as_u16() >= 400;
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));
    if is_error {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_page_starts_with_spaces() {
        let page = async {
            tokio::time::sleep(Duration::from_secs(10)).await;
            Ok("{}".to_owned())
        };
        assert_eq!(axum::body::to_bytes(patiently(page).await.unwrap(), 99).await.unwrap(), "  {}");
    }
}
