//! `kpm serve`: the repository's files under their own paths, an API, and web pages.
//!
//! A server keeps nothing that its storage does not, so any number of them can share one.

mod access;
mod changes;
mod connection;
mod files;
mod limits;
mod lookups;
mod monitor;
mod problem;
mod routes;
mod sendfile;
mod session;
mod slots;
mod space;
mod state;
mod upkeep;
mod upload;
mod view;
mod web;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use access::Access;
use axum_server::Handle;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use futures_util::future::{Either, select};
use kpm_format::Digest;
use kpm_signing::PrivateKey;
pub use limits::Limits;
pub(crate) use problem::Problem;
pub use routes::BasePath;
pub(crate) use state::AppState;

use crate::RegistryError;
use crate::storage::Storage;
use crate::tokens::Tokens;

pub struct Settings {
    pub storage: Arc<dyn Storage>,
    pub registry: Digest,
    /// Without one, the server is read-only.
    pub index_key: Option<PrivateKey>,
    pub tokens: Tokens,
    /// Whether reading takes no token.
    pub is_public: bool,
    pub base_path: BasePath,
    pub tls: Option<Tls>,
    pub limits: Limits,
}

/// A certificate chain and its private key, from PEM files.
#[derive(Clone)]
pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    config: RustlsConfig,
}

impl Tls {
    pub async fn load(certificate: PathBuf, key: PathBuf) -> Result<Self, RegistryError> {
        let config = RustlsConfig::from_pem_file(&certificate, &key).await?;
        Ok(Self { certificate, key, config })
    }
}

/// Serves until `shutdown` completes, then lets the requests in progress end.
pub async fn serve(
    listener: TcpListener,
    settings: Settings,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<(), RegistryError> {
    let (tls, timeout) = (settings.tls.clone(), settings.limits.timeout);
    let plain = connection::Acceptor::new(&settings.limits);
    let state = AppState::new(settings);
    let service = session::Sessions::new(state.clone());

    let handle = Handle::new();
    let mut server =
        axum_server::from_tcp(listener)?.handle(handle.clone()).first_request_timeout(timeout);
    server.http_builder().http1().header_read_timeout(timeout).max_buf_size(256 << 10);
    // `sendfile` relies on this.
    server.http_builder().http1().writev(true);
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
