//! The router. `openapi.json` describes these routes to other programs.

use axum::extract::{Request, State};
use axum::http::Uri;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post, put};
use axum::{Json, Router};
use kpm_registry::Key;
use serde_json::{Value, json};

use crate::limits::Incoming;
use crate::{AppState, Problem, changes, files, monitor, python_index, upload, web};

const OPENAPI: &str = include_str!("openapi.json");

const HEAD: &str = "/head";
const LOG: &str = "/log/{sequence}";
const TRUST: &str = "/trust/{digest}";
const NAMESPACE_INDEX: &str = "/packages/{namespace}/_index/{digest}";
const NAMESPACE_VIEW: &str = "/packages/{namespace}/_view/{digest}";
const RELEASE: &str = "/packages/{namespace}/{name}/releases/{digest}";
const BLOB: &str = "/packages/{namespace}/{name}/blobs/{digest}";
const IR: &str = "/packages/{namespace}/{name}/ir/{digest}";

pub(crate) fn of_file(key: &Key) -> &'static str {
    match key {
        Key::Head => HEAD,
        Key::Log(_) => LOG,
        Key::Trust(_) => TRUST,
        Key::NamespaceIndex(..) => NAMESPACE_INDEX,
        Key::NamespaceView(..) => NAMESPACE_VIEW,
        Key::Release(..) => RELEASE,
        Key::Blob(..) => BLOB,
        Key::Ir(..) => IR,
    }
}

fn documented() -> impl Iterator<Item = (&'static str, MethodRouter<AppState>)> {
    let files = [HEAD, LOG, TRUST, NAMESPACE_INDEX, NAMESPACE_VIEW, RELEASE, BLOB, IR];
    files.into_iter().map(|path| (path, get(files::route))).chain([
        ("/api/v1/health", get(monitor::health)),
        ("/api/v1/metrics", get(monitor::metrics)),
        ("/api/v1/openapi.json", get(openapi)),
        ("/api/v1/keysets", post(changes::keysets)),
        ("/api/v1/packages/{namespace}/{name}/uploads", post(upload::begin)),
        ("/api/v1/packages/{namespace}/{name}/uploads/{release}/{digest}", put(upload::blob)),
        ("/api/v1/packages/{namespace}/{name}/releases", post(upload::commit)),
        ("/api/v1/packages/{namespace}/{name}/yanks/{version}", put(changes::yank)),
    ])
}

pub(crate) fn all(state: AppState) -> Router {
    let pages = web::routes().layer(from_fn_with_state(state.clone(), small_body));
    documented()
        .fold(pages, |routes, (path, methods)| routes.route(path, methods))
        .fallback(get(files::route))
        .layer(from_fn_with_state(state.clone(), web::errors_as_pages))
        // pip accepts HTML too, and must not be sent to a login page.
        .merge(python_index::routes())
        .layer(from_fn_with_state(state.clone(), monitor::layer))
        .with_state(state)
}

/// Limits the body size for web pages, whose forms are small and may come from anyone.
async fn small_body(
    State(state): State<AppState>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let body = Incoming::new(body, 16 << 10, &state.limits)?.whole().await?;
    Ok(next.run(Request::from_parts(parts, body.into())).await.into_response())
}

/// Some proxies strip the base path themselves, so a path without it is left unchanged.
pub(crate) fn strip_base_path(base_path: &str, uri: &mut Uri) {
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let rest = target.strip_prefix(base_path).filter(|_| !base_path.is_empty());
    let stripped = match rest {
        Some(rest) if rest.starts_with('/') => rest.parse().ok(),
        Some(rest) if rest.is_empty() || rest.starts_with('?') => format!("/{rest}").parse().ok(),
        _ => None,
    };
    if let Some(stripped) = stripped {
        *uri = stripped;
    }
}

async fn openapi(State(state): State<AppState>) -> Result<Json<Value>, Problem> {
    let mut document: Value = serde_json::from_str(OPENAPI).map_err(Problem::internal)?;
    if !state.base_path.is_empty() {
        document["servers"] = json!([{ "url": state.base_path }]);
    }
    Ok(Json(document))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The end-to-end tests check the converse, that each documented operation has a route.
    #[test]
    fn every_route_is_documented() {
        let document: Value = serde_json::from_str(OPENAPI).unwrap();
        for (path, _) in documented() {
            assert!(document["paths"][path].is_object(), "{path}");
        }
    }
}
