//! Logging in and out. The cookie holds the token itself, so replicas share no sessions, and
//! deleting a token logs its holder out.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::{Site, page};
use crate::{Access, AppState, Problem};

const LOGIN_SECONDS: u32 = 30 * 24 * 60 * 60;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    token: String,
    next: String,
}

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    site: Site,
    next: &'a str,
    refused: bool,
}

pub(super) async fn form(site: Site, Query(fields): Query<Fields>) -> Result<Response, Problem> {
    page(&Login { site, next: own_page(&fields.next), refused: false })
}

pub(super) async fn log_in(
    State(state): State<AppState>,
    site: Site,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Result<Response, Problem> {
    require_own_form(&site, &headers)?;
    let (token, next) = (fields.token.trim(), own_page(&fields.next));
    match Access::of_token(&state, Some(token)).await {
        Ok(access) if access.token_name().is_some() => {
            Ok(with_cookie(&state, &site, token, LOGIN_SECONDS, next))
        }
        Err(problem) if problem.status.is_server_error() => Err(problem),
        _ => {
            let again = page(&Login { site, next, refused: true })?;
            Ok((StatusCode::FORBIDDEN, again).into_response())
        }
    }
}

pub(super) async fn log_out(
    State(state): State<AppState>,
    site: Site,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    require_own_form(&site, &headers)?;
    Ok(with_cookie(&state, &site, "", 0, "/"))
}

fn with_cookie(state: &AppState, site: &Site, token: &str, seconds: u32, next: &str) -> Response {
    let path = if site.base.is_empty() { "/" } else { &site.base };
    let secure = if site.is_https { "; Secure" } else { "" };
    let cookie = format!(
        "{}={token}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}",
        state.login_cookie
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(&format!("{}{next}", site.base))).into_response()
}

/// Another site must not log a browser out, or in as someone else.
fn require_own_form(site: &Site, headers: &HeaderMap) -> Result<(), Problem> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text("origin")) {
        (Some(relation), _) => relation == "same-origin",
        // Over plain HTTP, browsers send only `Origin`.
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| host == site.host),
        (None, None) => true,
    };
    let refusal = || Problem::new(StatusCode::BAD_REQUEST, "the form came from another site");
    is_own.then_some(()).ok_or_else(refusal)
}

/// `next` if it is one of these pages, and otherwise the home page.
fn own_page(next: &str) -> &str {
    let (path, _) = next.split_once('?').unwrap_or((next, ""));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
    let is_package = path.starts_with("/p/") && path.chars().all(is_plain) && !path.contains("..");
    let fits_a_header = next.chars().all(|c| c.is_ascii_graphic());
    if (path == "/" || is_package) && fits_a_header { next } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::own_page;

    #[test]
    fn a_login_leads_only_to_these_pages() {
        for own in ["/", "/?q=a%20b", "/p/acme/blas/1.0.0-rc.1/kernels?page=2"] {
            assert_eq!(own_page(own), own);
        }
        let elsewhere = ["//a.test", "/\\a.test", "https://a.test", "/p/../../a", "/p/%2e%2e/a"];
        for other in elsewhere.into_iter().chain(["", "/?\r\nA: b", "/?é", "/logout"]) {
            assert_eq!(own_page(other), "/", "{other}");
        }
    }
}
