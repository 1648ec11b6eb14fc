//! The home page, which is also the page of search results.

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::{Redirect, Response};
use kpm_registry::search::Summary;
use serde::Deserialize;

use super::paging::Paged;
use super::{Site, page, query_prefix};
use crate::{Access, AppState, Problem};

const PACKAGES_ON_A_PAGE: usize = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    q: String,
    page: String,
}

#[derive(Template)]
#[template(path = "search.html")]
struct Results<'a> {
    site: Site,
    words: &'a str,
    query: String,
    packages: Paged<Summary>,
}

pub(super) async fn namespace(site: Site, Path(namespace): Path<String>) -> Redirect {
    let query = query_prefix(&[("q", &format!("{namespace}/"))]);
    Redirect::to(&format!("{}/?{}", site.base, query.trim_end_matches('&')))
}

pub(super) async fn search(
    State(state): State<AppState>,
    access: Access,
    site: Site,
    Query(asked): Query<Asked>,
) -> Result<Response, Problem> {
    let (head, words) = (state.head().await.map_err(Problem::internal)?, asked.q.trim());
    let found = state.search.find(&state.client, &head, words, |name| access.may_read(name)).await;
    let found = found.map_err(Problem::internal)?;
    for (package, cause) in &found.damaged {
        tracing::warn!(target: "server", %package, %cause, "left out of search");
    }
    let packages = Paged::new(found.packages, PACKAGES_ON_A_PAGE, &asked.page);
    page(&Results { site, words, query: query_prefix(&[("q", words)]), packages })
}
