//! `kpm serve`: the repository's files over HTTP, under the same paths.

mod access;
mod problem;
mod state;

pub(crate) use access::Access;
pub(crate) use problem::Problem;
pub(crate) use state::AppState;

use std::future::Future;
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tower_http::services::ServeFile;

use crate::storage::Folder;
use crate::{Client, Key};

const CHUNK_BYTES: usize = 256 << 10;

/// Serves `folder` to everyone who can connect, until `shutdown` completes.
pub async fn serve(
    listener: TcpListener,
    folder: Folder,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let routes = Router::new().route("/{*path}", get(read)).with_state(folder);
    // Without this, a small file waits for the acknowledgement of its headers.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, routes).with_graceful_shutdown(shutdown).await
}

async fn read(
    State(folder): State<Folder>,
    Path(path): Path<String>,
    request: Request,
) -> Response {
    let Some(key) = Key::parse(&path) else { return StatusCode::NOT_FOUND.into_response() };
    let response = match key {
        Key::Head => {
            let newest = Client::new(Arc::new(folder)).newest_envelope().await;
            newest.map(|(_, envelope)| envelope.to_json().into_response()).ok()
        }
        _ => {
            let mut file = ServeFile::new(folder.path(&key)).with_buf_chunk_size(CHUNK_BYTES);
            file.try_call(request).await.map(|response| response.map(Body::new)).ok()
        }
    };
    let mut response =
        response.unwrap_or_else(|| StatusCode::INTERNAL_SERVER_ERROR.into_response());
    let lasting = key.is_immutable() && response.status().is_success();
    let caching = if lasting { "public, max-age=31536000, immutable" } else { "no-cache" };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static(caching));
    response
}
