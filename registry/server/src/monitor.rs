//! Health, metrics and the log of requests.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::Instant;

use axum::Json;
use axum::extract::{ConnectInfo, MatchedPath, RawQuery, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use kpm_format::text;
use prometheus_client::encoding::text::encode;
use serde_json::json;
use tracing::{Instrument, Level, Span};

use crate::{Access, AppState, Problem, tokens};

/// [`observe`], for the router.
pub(crate) async fn layer(
    State(state): State<AppState>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let (parts, body) = request.into_parts();
    let route = parts.extensions.get().map_or("other", MatchedPath::as_str).to_owned();
    let answer = |mut parts: Parts, access| {
        parts.extensions.insert(access);
        next.run(Request::from_parts(parts, body))
    };
    observe(&state, peer, route.into(), parts, answer).await
}

/// Wraps every request: checks the token and the rate limit, then counts and logs the response.
pub(crate) async fn observe<Answer: Future<Output = Response>>(
    state: &AppState,
    peer: SocketAddr,
    route: Cow<'static, str>,
    parts: Parts,
    answer: impl FnOnce(Parts, Result<Access, Problem>) -> Answer,
) -> Response {
    let start = Instant::now();
    let access = Access::of_request(state, &parts).await;
    let token = access.as_ref().ok().and_then(Access::token_name);
    let method = match parts.method {
        Method::GET => "GET",
        Method::HEAD => "HEAD",
        Method::POST => "POST",
        Method::PUT => "PUT",
        _ => "other",
    };
    let is_logged = tracing::enabled!(target: "request", Level::INFO);
    // Queries and headers are never logged, nor is a path that someone pasted a token into.
    let path = parts.uri.path();
    let path =
        is_logged.then(|| text::excerpt(if path.contains(tokens::MARK) { &route } else { path }));
    // The audit log names who made a change, even when requests are not logged.
    let span = match is_logged || !parts.method.is_safe() {
        true => {
            let token = token.map(tracing::field::display);
            tracing::info_span!(target: "server", "request", %peer, token)
        }
        false => Span::none(),
    };

    let mut response = match state.rate.admit(token, peer.ip()) {
        Ok(()) => answer(parts, access).instrument(span.clone()).await,
        Err(problem) => problem.into_response(),
    };
    let nosniff = HeaderValue::from_static("nosniff");
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, nosniff);

    let (status, seconds) = (response.status().as_u16(), start.elapsed().as_secs_f64());
    span.in_scope(|| tracing::info!(target: "request", method, %route, path, status, seconds));
    let labels = [("route", route), ("method", method.into())];
    state.metrics.seconds.get_or_create(&labels).observe(seconds);
    state.metrics.requests.get_or_create(&(labels, [("status", status)])).inc();
    response
}

/// Healthy means that the storage returns a valid head, and has room for a publish.
pub(crate) async fn health(
    State(state): State<AppState>,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    state.head().await.map_err(Problem::internal)?;
    let is_for_reading = query.is_some_and(|it| it.split('&').any(|pair| pair == "check=read"));
    if !is_for_reading && state.writer.is_some() && state.space.is_full().await {
        return Err(Problem::disk_full());
    }
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(json!({ "status": "ok" }))).into_response())
}

pub(crate) async fn metrics(State(state): State<AppState>, _: Access) -> Result<Response, Problem> {
    // The counters matter most when the storage is down, so that is no error here.
    if let Ok(head) = state.head().await {
        let expiries = [head.head().expires, head.roots().latest().expires];
        let soonest = expiries.into_iter().flatten().min();
        state.metrics.expiry.set(soonest.map_or(0, |time| time.as_second()));
        state.metrics.sequence.set(head.head().sequence.try_into().unwrap_or(i64::MAX));
    }
    let mut text = String::new();
    encode(&mut text, &state.metrics.registry).map_err(Problem::internal)?;
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-store")], text).into_response())
}
