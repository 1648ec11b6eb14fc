//! What every page needs to know of the request.

use std::convert::Infallible;
use std::sync::LazyLock;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use kpm_format::Digest;

use crate::{Access, AppState};

pub(crate) struct Site {
    /// What links start with.
    pub(super) base: String,
    /// This page's path and query, without `base`.
    pub(super) here: String,
    /// As the browser knows it, with any port.
    pub(super) host: String,
    pub(super) is_https: bool,
    pub(super) is_public: bool,
    pub(super) logged_in: bool,
}

impl Site {
    pub(super) fn url(&self) -> String {
        let scheme = if self.is_https { "https" } else { "http" };
        format!("{scheme}://{}{}", self.host, self.base)
    }

    /// Changes with the style sheet, so that browsers may cache it.
    pub(super) fn style_version(&self) -> &'static str {
        static VERSION: LazyLock<String> =
            LazyLock::new(|| Digest::of(super::STYLE.as_bytes()).short());
        &VERSION
    }
}

impl FromRequestParts<AppState> for Site {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Infallible> {
        let access = Access::from_request_parts(parts, state).await;
        // Forging these headers affects only the sender's own page, since pages are not cached.
        let header = |name| parts.headers.get(name)?.to_str().ok()?.split(',').next();
        let in_uri = parts.uri.authority().map(|authority| authority.as_str());
        let mut hosts = [header("x-forwarded-host"), header("host"), in_uri].into_iter().flatten();
        // The host goes into commands that people paste into a shell.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
        let host = hosts.find(|host| !host.is_empty() && host.chars().all(is_plain));
        Ok(Self {
            base: state.base_path.clone(),
            here: parts.uri.path_and_query().map_or("/".into(), ToString::to_string),
            host: host.unwrap_or("HOST").into(),
            is_https: state.has_tls || header("x-forwarded-proto") == Some("https"),
            is_public: state.is_public,
            logged_in: access.is_ok_and(|access| access.token_name().is_some()),
        })
    }
}
