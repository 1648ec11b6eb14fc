//! The release that a page's path names.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use kpm_format::PackageName;
use kpm_format::index::PackageIndex;
use kpm_registry::search::{default_release, unrevoked_release};
use kpm_signing::{VerifiedHead, VerifiedRelease};
use semver::Version;
use serde::Deserialize;

use super::{ProblemPage, Site, page};
use crate::{Access, AppState, Problem};

/// Verified, and for a reader who may see it.
pub(super) struct Shown {
    pub(super) release: VerifiedRelease,
    pub(super) index: PackageIndex,
    pub(super) head: Arc<VerifiedHead>,
    pub(super) access: Access,
    /// The version to use, if that is another.
    pub(super) better: Option<Version>,
}

#[derive(Deserialize)]
struct Named {
    namespace: String,
    name: String,
    version: Option<String>,
}

impl FromRequestParts<AppState> for Shown {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Response> {
        Self::find(parts, state).await.map_err(IntoResponse::into_response)?.map_err(|it| *it)
    }
}

impl Shown {
    /// The inner error is the page of a revoked release.
    async fn find(
        parts: &mut Parts,
        state: &AppState,
    ) -> Result<Result<Self, Box<Response>>, Problem> {
        let access = Access::from_request_parts(parts, state).await?;
        let path = Path::<Named>::from_request_parts(parts, state).await;
        let Path(Named { namespace, name, version }) = path.map_err(|_| Problem::not_found())?;
        let name: PackageName =
            format!("{namespace}/{name}").parse().map_err(|_| Problem::not_found())?;
        if !access.may_read(&name) {
            let why = format!("the token may not read `{name}`");
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }

        let (client, head) = (&state.client, state.head().await?);
        let index =
            client.package(&client.namespace(&head, name.namespace()).await?, &name).await?;
        let default = default_release(client, &head, &index).await?;
        let usable = default.as_ref().map(|it| it.0).filter(|entry| entry.yanked.is_none());
        let usable = usable.map(|entry| entry.version.clone());
        let release = match version {
            None if index.versions.is_empty() => return Err(Problem::not_found()),
            None => default.map(|(_, release)| release),
            Some(version) => {
                let entry = version.parse().ok().and_then(|version| index.get(&version));
                unrevoked_release(client, &head, &name, entry.ok_or_else(Problem::not_found)?)
                    .await?
            }
        };
        let Some(release) = release else {
            let (Ok(site), status) =
                (Site::from_request_parts(parts, state).await, StatusCode::GONE);
            let (title, advice) = ("This release was revoked", "It can no longer be installed.");
            let instead = usable.map(|version| (name, version));
            let page = page(&ProblemPage { site, status, title, advice, instead })?;
            return Ok(Err((status, page).into_response().into()));
        };
        let is_yanked = index.get(&release.version).is_some_and(|it| it.yanked.is_some());
        let better = usable.filter(|it| is_yanked || *it > release.version);
        Ok(Ok(Self { release, index, head, access, better }))
    }

    pub(super) fn yanked(&self) -> Option<&str> {
        self.index.get(&self.release.version)?.yanked.as_deref()
    }

    /// One command to paste, which adds this registry to a project.
    pub(super) fn setup(&self, state: &AppState, site: &Site) -> String {
        // After the host and the ID, so that it cannot replace another registry in the project.
        let host = site.host.rsplit_once(':').map_or(&*site.host, |(host, _port)| host);
        let host = host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let (url, id) = (site.url(), state.registry);
        let add = format!(
            "kpm registry add {}-{} {url} --id {id}",
            host.trim_matches('-'),
            &id.hex()[..6]
        );
        let login = (!state.is_public).then(|| format!("kpm login {url}"));
        Vec::from_iter(login.into_iter().chain([add, self.install()])).join(" &&\n")
    }

    /// A supplement is listed in kpm.toml, as the template shows, and its original is installed.
    pub(super) fn install(&self) -> String {
        let (name, version) = (&self.release.name, &self.release.version);
        match &self.release.original {
            Some(base) => format!("kpm install {}@={}", base.name, base.version),
            None if self.better.is_none() && version.pre.is_empty() => {
                format!("kpm install {name}")
            }
            None => format!("kpm install {name}@={version}"),
        }
    }
}
