//! A package's pages: its overview, its kernels and its versions.

use std::collections::btree_map::{BTreeMap, Entry};

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use indicatif::DecimalBytes;
use kpm_format::index::IndexedVersion;
use kpm_library::python_index::project_of;
use kpm_resolver::common_gpus::Support;
use kpm_signing::Authority;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::grid::{self, Grid};
use super::installs::{self, Install, Installs};
use super::paging::Paged;
use super::shown::Shown;
use super::targets::{self, KernelRow, Target};
use super::{Site, markdown, page, query_prefix};
use crate::{AppState, Problem};

const ROWS_ON_A_PAGE: usize = 100;

/// Each tab's path, relative to the version's page, and its label.
const TABS: [(&str, &str); 3] =
    [("", "Overview"), ("/kernels", "Kernels"), ("/versions", "Versions")];

/// A large library's kernel details take much memory, so only a few are open at once.
static OPEN_DETAILS: Semaphore = Semaphore::const_new(4);

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    site: Site,
    shown: Shown,
    setup: String,
    installs: Installs,
    grids: Vec<Grid>,
    targets: Vec<Target>,
    /// HTML.
    readme: Option<String>,
}

impl Overview {
    const TAB: &str = "Overview";

    fn kpm_command(&self, install: &Install) -> String {
        format!("{} --profile {}", self.shown.install(), install.profile)
    }

    fn pip_command(&self, install: &Install) -> Option<String> {
        let (project, url) = (install.project.as_ref()?, self.site.url());
        let url =
            if self.site.is_public { url } else { url.replacen("://", "://token:$TOKEN@", 1) };
        // From a wheel's name, which was parsed, so it is safe in a shell.
        let version = self.shown.release.builds.iter().find_map(|it| {
            it.name.split('-').nth(1)?.split('+').next().filter(|_| project_of(it).is_some())
        });
        Some(format!(
            "pip install '{project}=={}' --extra-index-url \"{url}/simple/{}/\"",
            version?, install.profile
        ))
    }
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
    let setup = shown.setup(&state, &site);
    off_the_reactor(move || {
        let plain = readme.map(|(blob, stored)| blob.open(&stored)).transpose();
        let plain = plain.map_err(Problem::internal)?;
        let readme = plain.map(|plain| markdown::render(&String::from_utf8_lossy(&plain)));
        let installs = installs::of(&state, &shown.access, &shown.head, &release);
        let installs = installs.map_err(|error| Problem::internal(error.message))?;
        let (grids, targets) = (grid::of(&installs.coverage), targets::of(&release));
        page(&Overview { site, shown, setup, installs, grids, targets, readme })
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

    fn is_for_a_device(&self) -> bool {
        self.targets.iter().all(|target| target.label != self.chosen)
    }
}

pub(super) async fn kernels(
    State(state): State<AppState>,
    site: Site,
    shown: Shown,
    Query(asked): Query<Asked>,
) -> Result<Response, Problem> {
    let targets = targets::of(&shown.release);
    let (release, typed) = (shown.release.shared(), asked.target.trim());
    let listed = targets.iter().find(|target| typed.is_empty() || target.label == typed).cloned();
    let target = listed.or_else(|| targets::of_device(&release, typed));
    let _turn = OPEN_DETAILS.acquire().await.map_err(Problem::internal)?;
    let mut rows = Vec::new();
    for (code, index) in target.iter().flat_map(|it| it.details.clone()).collect::<Vec<_>>() {
        let stored = state.client.blob(&release.name, &release.blobs[index]).await?;
        let (release, filter) = (release.clone(), asked.q.clone());
        let read =
            move || targets::kernels(&release, &code, &release.blobs[index], &stored, &filter);
        rows.extend(off_the_reactor(move || read().map_err(Problem::internal)).await?);
    }
    rows.sort_by(|a, b| (&a.module, &a.name).cmp(&(&b.module, &b.name)));
    let (chosen, filter) = (target.as_ref().map_or(typed, |target| &target.label), asked.q.trim());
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
