//! Yanks and keysets, and what every change has in common.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use kpm_format::PackageName;
use kpm_registry::Writer;
use kpm_registry::api::{Committed, Keysets, Yank};
use semver::Version;
use tracing::Instrument;

use crate::{Access, AppState, Problem, limits};

pub(crate) async fn yank(
    State(state): State<AppState>,
    access: Access,
    Path((namespace, name, version)): Path<(String, String, String)>,
    body: Body,
) -> Result<Json<Committed>, Problem> {
    let package = publishable(&access, &namespace, &name)?;
    let version: Version = version.parse().map_err(|_| Problem::not_found())?;
    let Yank { yanked, reason } = limits::json(body, &state.limits).await?;
    to_the_end(async move {
        let _turn = state.commits.lock().await;
        let reason = yanked.then_some(reason.as_str());
        let changed = writer(&state)?.yank(&package, &version, reason).await?;
        let action = if yanked { "yank" } else { "unyank" };
        tracing::info!(target: "audit", action, %package, %version, reason, changed);
        Ok(changed)
    })
    .await
}

pub(crate) async fn keysets(
    State(state): State<AppState>,
    access: Access,
    body: Body,
) -> Result<Json<Committed>, Problem> {
    access.require_publish("anything", |_| true)?;
    let offered = limits::json::<Keysets>(body, &state.limits).await?.verify()?;
    let (head, publisher) = (state.head().await?, offered.id());
    access.require_publish("where this publisher was ever granted", |prefix| {
        prefix.namespace().is_none_or(|namespace| head.roots().ever_granted(namespace, publisher))
    })?;
    to_the_end(async move {
        let _turn = state.commits.lock().await;
        let changed = writer(&state)?.update_keysets(&offered).await?;
        let (action, keyset_version) = ("update-keysets", offered.version());
        tracing::info!(target: "audit", action, %publisher, keyset_version, changed);
        Ok(changed)
    })
    .await
}

/// The package that a path names, if the token may publish it.
pub(crate) fn publishable(
    access: &Access,
    namespace: &str,
    name: &str,
) -> Result<PackageName, Problem> {
    let package = format!("{namespace}/{name}").parse().map_err(|_| Problem::not_found())?;
    access.require_publish(&format!("`{package}`"), |prefix| prefix.covers(&package))?;
    Ok(package)
}

pub(crate) fn writer(state: &AppState) -> Result<&Writer, Problem> {
    state.writer.as_ref().ok_or_else(|| {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "it is read-only, since it has no index key")
            .with_hint("if it is a mirror, use the registry that it copies")
    })
}

/// Finishes a commit even if its client disconnects, so that every change is in the audit log.
pub(crate) async fn to_the_end(
    commit: impl Future<Output = Result<bool, Problem>> + Send + 'static,
) -> Result<Json<Committed>, Problem> {
    let changed = tokio::spawn(commit.in_current_span()).await.map_err(Problem::internal)??;
    Ok(Json(Committed { changed }))
}
