//! The pages that people browse. They are rendered here, from `templates/`, and run no script.

mod grid;
mod home;
mod installs;
mod login;
mod markdown;
mod package;
mod paging;
mod shown;
mod site;
mod targets;

use askama::Template;
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use kpm_format::PackageName;
use semver::Version;
use site::Site;

use crate::{AppState, Problem};

const STYLE: &str = include_str!("../../templates/style.css");
const ICON: &str = include_str!("../../templates/icon.svg");

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
                      base-uri 'none'; frame-ancestors 'none'";
const PAGE_HEADERS: [(HeaderName, &str); 3] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    // A link in a README must not tell its host the name of a private package.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) fn routes() -> Router<AppState> {
    let asset = |kind, body| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=86400")];
        get(async move || (headers, body))
    };
    Router::new()
        .route("/", get(home::search))
        .route("/p/{namespace}", get(home::namespace))
        .route("/p/{namespace}/{name}", get(package::overview))
        .route("/p/{namespace}/{name}/{version}", get(package::overview))
        .route("/p/{namespace}/{name}/{version}/kernels", get(package::kernels))
        .route("/p/{namespace}/{name}/{version}/versions", get(package::versions))
        .route("/login", get(login::form).post(login::log_in))
        .route("/logout", post(login::log_out))
        .route("/assets/style.css", asset("text/css; charset=utf-8", STYLE))
        .route("/assets/icon.svg", asset("image/svg+xml", ICON))
}

fn page(template: &impl Template) -> Result<Response, Problem> {
    let html = Html(template.render().map_err(Problem::internal)?);
    Ok((PAGE_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))), html)
        .into_response())
}

/// `name=value&` for each pair, ready for a page number.
fn query_prefix(pairs: &[(&str, &str)]) -> String {
    let pair = |(name, value): &(&str, &str)| {
        let Ok(value) = askama::filters::urlencode_strict(value);
        format!("{name}={}&", value.0)
    };
    pairs.iter().filter(|(_, value)| !value.is_empty()).map(pair).collect()
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    site: Site,
    status: StatusCode,
    title: &'static str,
    advice: &'static str,
    instead: Option<(PackageName, Version)>,
}

pub(crate) fn is_browser(headers: &HeaderMap) -> bool {
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    accepted.is_some_and(|types| types.contains("text/html"))
}

/// Turns JSON errors into pages for a browser, and redirects it to log in when needed.
pub(crate) async fn errors_as_pages(
    site: Site,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (is_browser, path) = (is_browser(request.headers()), request.uri().path());
    if path.starts_with("/p/") && path.ends_with('/') {
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let page = format!("{}{}{query}", site.base, path.trim_end_matches('/'));
        return Ok(Redirect::permanent(&page).into_response());
    }
    let response = next.run(request).await;
    let status = response.status();
    let is_page = response.headers().contains_key(header::CONTENT_SECURITY_POLICY);
    if !is_browser || is_page || status < StatusCode::BAD_REQUEST {
        return Ok(response);
    }
    let (title, advice) = match status {
        StatusCode::UNAUTHORIZED => {
            let query = query_prefix(&[("next", &site.here)]);
            let login = format!("{}/login?{}", site.base, query.trim_end_matches('&'));
            return Ok(Redirect::to(&login).into_response());
        }
        StatusCode::FORBIDDEN => (
            "You may not see this",
            "Your token does not cover it. Ask the registry's operator for one that does.",
        ),
        StatusCode::NOT_FOUND => {
            ("There is no such page", "Check the package's name and version, or search for it.")
        }
        _ if status.is_client_error() => {
            ("That request was refused", "Go back, and try again in a moment.")
        }
        _ => ("The registry cannot answer", "Try again. The server's log has the cause."),
    };
    Ok((status, page(&ProblemPage { site, status, title, advice, instead: None })?).into_response())
}
