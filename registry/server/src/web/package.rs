//! A package's pages: its overview, its kernels and its versions.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use indicatif::DecimalBytes;
use kpm_format::PackageName;
use kpm_format::index::{IndexedVersion, PackageIndex};
use kpm_registry::search::{default_release, unrevoked_release};
use kpm_resolver::common_gpus::Support;
use kpm_signing::{Authority, VerifiedHead, VerifiedRelease};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::grid::{self, Grid};
use super::paging::Paged;
use super::targets::{self, KernelRow, Target};
use super::{Site, markdown, page, query_prefix};
use crate::{Access, AppState, Problem};

const ROWS_ON_A_PAGE: usize = 100;

/// Each tab's path, relative to the version's page, and its label.
const TABS: [(&str, &str); 3] =
    [("", "Overview"), ("/kernels", "Kernels"), ("/versions", "Versions")];

/// A large library's kernel details take much memory, so only a few are open at once.
static OPEN_DETAILS: Semaphore = Semaphore::const_new(4);

/// The release that the path names, verified, for a reader who may see it.
pub(super) struct Shown {
    release: VerifiedRelease,
    index: PackageIndex,
    head: Arc<VerifiedHead>,
    may_read_ir: bool,
}

#[derive(Deserialize)]
struct Named {
    namespace: String,
    name: String,
    version: Option<String>,
}

impl FromRequestParts<AppState> for Shown {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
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
        let release = match version {
            None if index.versions.is_empty() => return Err(Problem::not_found()),
            None => default_release(client, &head, &index).await?.map(|(_, release)| release),
            Some(version) => {
                let entry = version.parse().ok().and_then(|version| index.get(&version));
                unrevoked_release(client, &head, &name, entry.ok_or_else(Problem::not_found)?)
                    .await?
            }
        };
        let revoked = || Problem::new(StatusCode::GONE, "the release was revoked");
        Ok(Self {
            release: release.ok_or_else(revoked)?,
            index,
            head,
            may_read_ir: access.may_read_ir(),
        })
    }
}

impl Shown {
    fn yanked(&self) -> Option<&str> {
        self.index.get(&self.release.version)?.yanked.as_deref()
    }

    fn commands(&self, state: &AppState, site: &Site) -> Vec<String> {
        let (url, name, version) = (site.url(), &self.release.name, &self.release.version);
        // Named after the host, so that it cannot replace another registry in the reader's project.
        let alias = site.host.rsplit_once(':').map_or(&*site.host, |(host, _port)| host);
        let alias = alias.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let is_usual = |it: &&IndexedVersion| it.yanked.is_none() && it.version.pre.is_empty();
        let newest = self.index.versions.iter().filter(is_usual).map(|it| &it.version).max();
        let exactly = if newest == Some(version) { String::new() } else { format!("@={version}") };
        let login = (!state.is_public).then(|| format!("kpm login {url}"));
        let add =
            format!("kpm registry add {} {url} --id {}", alias.trim_matches('-'), state.registry);
        // A supplement is listed in kpm.toml, as the template shows, and its original is installed.
        let install = match &self.release.original {
            Some(base) => format!("kpm install {}@={}", base.name, base.version),
            None => format!("kpm install {name}{exactly}"),
        };
        login.into_iter().chain([add, install]).collect()
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    site: Site,
    shown: Shown,
    commands: Vec<String>,
    grids: Vec<Grid>,
    targets: Vec<Target>,
    /// HTML.
    readme: Option<String>,
}

impl Overview {
    const TAB: &str = "Overview";
}

pub(super) async fn overview(
    State(state): State<AppState>,
    site: Site,
    shown: Shown,
) -> Result<Response, Problem> {
    let release = shown.release.shared();
    let mut readme = None;
    if let Some(blob) = release.readme.map(|index| &release.blobs[index]) {
        readme = Some((blob.clone(), state.client.blob(&release.name, blob).await?));
    }
    let commands = shown.commands(&state, &site);
    off_the_reactor(move || {
        let plain = readme.map(|(blob, stored)| blob.open(&stored)).transpose();
        let plain = plain.map_err(Problem::internal)?;
        let readme = plain.map(|plain| markdown::render(&String::from_utf8_lossy(&plain)));
        let (grids, targets) = (grid::of(&release), targets::of(&release));
        page(&Overview { site, shown, commands, grids, targets, readme })
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    target: String,
    q: String,
    page: String,
}

#[derive(Template)]
#[template(path = "kernels.html")]
struct Kernels<'a> {
    site: Site,
    shown: Shown,
    targets: &'a [Target],
    chosen: &'a str,
    filter: &'a str,
    query: String,
    kernels: Paged<KernelRow>,
}

impl Kernels<'_> {
    const TAB: &'static str = "Kernels";
}

pub(super) async fn kernels(
    State(state): State<AppState>,
    site: Site,
    shown: Shown,
    Query(asked): Query<Asked>,
) -> Result<Response, Problem> {
    let targets = targets::of(&shown.release);
    let target = targets.iter().find(|target| target.label == asked.target).or(targets.first());
    let _turn = OPEN_DETAILS.acquire().await.map_err(Problem::internal)?;
    let mut rows = Vec::new();
    if let Some(target) = target {
        for blob in target.details(&shown.release) {
            let stored = state.client.blob(&shown.release.name, blob).await?;
            let (code, blob, filter) = (target.code.clone(), blob.clone(), asked.q.clone());
            let read = move || targets::kernels(&code, &blob, &stored, &filter);
            rows.extend(off_the_reactor(move || read().map_err(Problem::internal)).await?);
        }
    }
    rows.sort_by(|a, b| (&a.module, &a.name).cmp(&(&b.module, &b.name)));
    let (chosen, filter) = (target.map_or("", |target| &target.label), asked.q.trim());
    let query = query_prefix(&[("target", chosen), ("q", filter)]);
    let kernels = Paged::new(rows, ROWS_ON_A_PAGE, &asked.page);
    page(&Kernels { site, shown, targets: &targets, chosen, filter, query, kernels })
}

#[derive(Template)]
#[template(path = "versions.html")]
struct Versions {
    site: Site,
    shown: Shown,
    /// Newest first, each with whoever revoked it.
    versions: Paged<(IndexedVersion, Option<&'static str>)>,
}

impl Versions {
    const TAB: &str = "Versions";
}

pub(super) async fn versions(
    State(state): State<AppState>,
    site: Site,
    shown: Shown,
    Query(asked): Query<Asked>,
) -> Result<Response, Problem> {
    let (mut publishers, mut rows) = (BTreeMap::new(), Vec::new());
    for entry in shown.index.versions.iter().rev() {
        let publisher = match publishers.entry(entry.publisher) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(state.client.publisher(&shown.head, entry.publisher).await?)
            }
        };
        let roots = Some(shown.head.roots());
        let authority = publisher.as_ref().map(|publisher| Authority { publisher, roots });
        rows.push((entry.clone(), authority.and_then(|it| it.revoker(entry.release))));
    }
    let versions = Paged::new(rows, ROWS_ON_A_PAGE, &asked.page);
    page(&Versions { site, shown, versions })
}

async fn off_the_reactor<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(Problem::internal)?
}
