//! `kpm serve`: the repository's files under their own paths, an API, and web pages.
//!
//! A server keeps nothing that its storage does not, so any number of them can share one.
//!
//! **Internal.** The `kpm` command pins this crate exactly. The routes are stable, and any release
//! may change these Rust items.

#![doc(hidden)]

mod access;
mod changes;
mod coalesce;
mod connection;
mod etags;
mod files;
mod limits;
mod metrics;
mod monitor;
mod problem;
mod python_index;
mod rate;
mod routes;
mod session;
mod settings;
mod slots;
mod space;
mod state;
pub mod tokens;
mod upkeep;
mod upload;
mod view;
mod web;
mod wheel_cache;

use std::net::TcpListener;

pub(crate) use access::Access;
use axum_server::Handle;
use axum_server::tls_rustls::RustlsAcceptor;
use futures_util::future::{Either, select};
use kpm_format::Result;
pub use limits::Limits;
pub(crate) use problem::Problem;
pub use settings::{BasePath, Settings, Tls};
pub(crate) use state::AppState;
pub use wheel_cache::Wheels;

/// Serves until `shutdown` completes, then lets the requests in progress end. It calls `on_ready`
/// once it is about to answer requests.
pub async fn serve(
    listener: TcpListener,
    settings: Settings,
    on_ready: impl FnOnce() -> Result<()>,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<()> {
    let (tls, timeout) = (settings.tls.clone(), settings.limits.timeout);
    let plain = connection::Acceptor::new(&settings.limits);
    let state = AppState::new(settings);
    let service = session::Sessions::new(state.clone());

    let handle = Handle::new();
    let mut server =
        axum_server::from_tcp(listener)?.handle(handle.clone()).first_request_timeout(timeout);
    server.http_builder().http1().header_read_timeout(timeout).max_buf_size(256 << 10);
    server.http_builder().http2().adaptive_window(true).keep_alive_interval(timeout);
    let serving = match &tls {
        None => Either::Left(server.acceptor(plain).serve(service)),
        Some(tls) => {
            let secure = RustlsAcceptor::new(tls.config.clone()).handshake_timeout(timeout);
            Either::Right(server.acceptor(secure.acceptor(plain)).serve(service))
        }
    };

    // Before the first request, so that no client gets a head that is about to be replaced.
    let pause = upkeep::tend_head(&state).await;
    upkeep::sweep_wheels(&state).await;
    on_ready()?;
    let upkeep = tokio::spawn(upkeep::run(state, tls, pause));
    let outcome = match select(Box::pin(serving), Box::pin(shutdown)).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right(((), serving)) => {
            tracing::info!(target: "server", connections = handle.connection_count(), "stopping");
            handle.graceful_shutdown(Some(timeout));
            serving.await
        }
    };
    upkeep.abort();
    Ok(outcome?)
}
