//! A Python index for each profile, from which pip and uv get slim wheels.

mod offers;
mod response;
mod wheels;

use std::collections::BTreeSet;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use futures_util::TryStreamExt;
use kpm_format::{PackageName, ProfileSpec, text};
use kpm_library::python_index::{ListedWheel, Page, metadata_of, project_of};
use kpm_registry::RegistryError;
use kpm_registry::search::{Summary, unrevoked_release};
use kpm_registry::storage::pieces;
use kpm_resolver::Options;
use uv_normalize::PackageName as ProjectName;

use self::offers::Offer;
use self::response::Format;
use crate::{Access, AppState, Problem};

pub(crate) fn routes() -> Router<AppState> {
    let add_slash = async |State(state): State<AppState>, uri: Uri| {
        Redirect::permanent(&format!("{}{}/", state.base_path, uri.path()))
    };
    let name_a_profile = async || {
        Problem::new(StatusCode::NOT_FOUND, "each GPU has an index of its own")
            .with_hint("name yours and its driver, as in /simple/h100@12.4/")
    };
    Router::new()
        .route("/simple", get(name_a_profile))
        .route("/simple/", get(name_a_profile))
        .route("/simple/{profile}", get(add_slash))
        .route("/simple/{profile}/", get(projects))
        .route("/simple/{profile}/{project}", get(add_slash))
        .route("/simple/{profile}/{project}/", get(project))
        .route("/simple/{profile}/{project}/{version}/{ir}/{file}", get(file))
        .layer(map_response(response::finish))
}

fn parse_profile(typed: &str) -> Result<ProfileSpec, Problem> {
    let refuse = |why: String| {
        Problem::new(StatusCode::BAD_REQUEST, text::escape_controls(&why))
            .with_hint("name a GPU and its driver, as in /simple/h100@12.4/")
    };
    let spec = typed.parse::<ProfileSpec>().map_err(|error| refuse(error.to_string()))?;
    spec.check_possible(&Default::default())
        .map_err(|why| refuse(format!("{spec} is impossible: {why}")))?;
    Ok(spec)
}

/// After a 404 uv looks for the name on PyPI, so failing storage must not look like no package.
async fn readable(state: &AppState, access: &Access) -> Result<Vec<Summary>, Problem> {
    let (head, may_read) = (state.head().await?, |name: &_| access.may_read(name));
    let found = state.search.find(&state.client, &head, "", may_read).await?;
    // Lasting damage to one package must not stop the others.
    match found.damaged.into_iter().find(|(_, cause)| matches!(cause, RegistryError::Io(_))) {
        Some((_, cause)) => Err(Problem::internal(cause)),
        None => Ok(found.packages),
    }
}

/// The one package that has a project's wheels. With two, neither may answer for the other.
async fn package_of(
    state: &AppState,
    access: &Access,
    project: &str,
) -> Result<PackageName, Problem> {
    let mut packages = readable(state, access).await?;
    packages.retain(|it| {
        it.release.builds.iter().any(|it| project_of(it).is_some_and(|it| it == project))
    });
    match &packages[..] {
        [] => Err(Problem::new(StatusCode::NOT_FOUND, "no package here has this project's wheels")),
        [only] => Ok(only.name.clone()),
        several => {
            let names = text::join(several.iter().map(|it| &it.name));
            Err(Problem::new(
                StatusCode::CONFLICT,
                format!("`{project}` is in several packages: {names}"),
            )
            .with_hint("use a token that reads only one, or ask the operator to revoke the others"))
        }
    }
}

async fn projects(
    State(state): State<AppState>,
    access: Access,
    Path(profile): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let profile = kpm_resolver::newest_supported(&parse_profile(&profile)?);
    let (mut projects, mut reasons) = (BTreeSet::new(), Vec::new());
    for Summary { release, .. } in readable(&state, &access).await? {
        let own: Vec<_> = release.builds.iter().filter_map(project_of).collect();
        if !own.is_empty() {
            reasons.push(kpm_resolver::plan(&release, &profile, Options::default()).err());
            projects.extend(own);
        }
    }
    // A project stays listed beside one that fits, since an older version of it may fit too.
    if let Some(reasons) = reasons.into_iter().collect::<Option<Vec<_>>>() {
        let none = || Problem::new(StatusCode::NOT_FOUND, "no package here has wheels");
        return Err(reasons.into_iter().next().map_or_else(none, offers::nothing_fits));
    }
    let format = Format::accepted(&headers);
    Ok((format.headers(), format.render(&Page::of_projects(&projects))).into_response())
}

async fn project(
    State(state): State<AppState>,
    access: Access,
    Path((profile, project)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let project = project.parse::<ProjectName>().map_err(|_| Problem::not_found())?.to_string();
    let (spec, name) = (parse_profile(&profile)?, package_of(&state, &access, &project).await?);
    let (client, head) = (&state.client, state.head().await?);
    let index = client.package(&client.namespace(&head, name.namespace()).await?, &name).await?;
    let (mut offers, mut refusal, mut seen) = (Vec::new(), None, BTreeSet::new());
    for entry in index.versions.iter().rev() {
        let Some(release) = unrevoked_release(client, &head, &name, entry).await? else { continue };
        for (position, build) in release.builds.iter().enumerate() {
            if project_of(build).as_ref() == Some(&project) && !seen.contains(&build.name) {
                match Offer::new(&state, &release, position, &spec, access.may_read_ir()).await? {
                    Ok(offer) => {
                        seen.insert(build.name.clone());
                        offers.push((offer, entry.yanked.clone()));
                    }
                    Err(why) => refusal = refusal.or(Some(why)),
                }
            }
        }
    }
    if offers.is_empty() {
        return Err(refusal.unwrap_or_else(Problem::not_found));
    }
    let format = Format::accepted(&headers);
    let page = async move {
        let mut listed = Vec::new();
        for (offer, yanked) in offers {
            let (built, build) = (wheels::describe(&state, &offer).await?, offer.build());
            listed.push(ListedWheel {
                name: build.name.clone(),
                folder: format!("{}/{}/", offer.release.version, ir_folder(offer.has_ir)),
                digest: built.digest,
                size: built.size,
                metadata: built.metadata,
                requires_python: build.wheel.as_ref().and_then(|it| it.requires_python.clone()),
                yanked,
            });
        }
        Ok(format.render(&Page::of_wheels(&project, &listed)))
    };
    Ok((format.headers(), response::patiently(page).await?).into_response())
}

/// It is in the URL, so that a URL has the same bytes for every token.
fn ir_folder(has_ir: bool) -> &'static str {
    if has_ir { "ir" } else { "no-ir" }
}

async fn file(
    State(state): State<AppState>,
    access: Access,
    Path((profile, project, version, ir, file)): Path<(String, String, String, String, String)>,
) -> Result<Response, Problem> {
    let (spec, name) = (parse_profile(&profile)?, package_of(&state, &access, &project).await?);
    let has_ir = ir == ir_folder(true);
    if has_ir && !access.may_read_ir() {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "the token excludes IR, and this wheel has some",
        )
        .with_hint("lock it again with this token, to get the wheel that has none"));
    }
    let (head, version) = (state.head().await?, version.parse().map_err(|_| Problem::not_found())?);
    let entry = state.client.entry(&head, &name, &version).await?;
    let release = unrevoked_release(&state.client, &head, &name, &entry).await?;
    let release =
        release.ok_or_else(|| Problem::new(StatusCode::GONE, "the release was revoked"))?;
    let wheel = file.strip_suffix(".metadata").unwrap_or(&file);
    let position = release.builds.iter().position(|it| it.name == wheel && it.wheel.is_some());
    let offer =
        Offer::new(&state, &release, position.ok_or_else(Problem::not_found)?, &spec, has_ir);
    let offer = Some(offer.await??)
        .filter(|it| ir == ir_folder(it.has_ir))
        .ok_or_else(Problem::not_found)?;

    let (path, opened) = wheels::open(&state, &offer).await?;
    let kind = [(header::CONTENT_TYPE, "application/octet-stream")];
    if wheel != file {
        let read =
            tokio::task::spawn_blocking(move || metadata_of(&path).map_err(Problem::internal));
        return Ok((kind, read.await.map_err(Problem::internal)??).into_response());
    }
    let length = [(header::CONTENT_LENGTH, opened.metadata().map_err(Problem::internal)?.len())];
    // By then the status has been sent, so only the log can say why the body ends early.
    let body = pieces(opened, 256 << 10)
        .inspect_err(|cause| tracing::error!(target: "server", %cause, "cannot read a wheel"));
    Ok((kind, length, Body::from_stream(body)).into_response())
}
