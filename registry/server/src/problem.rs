//! The server's error responses.

use std::io;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use kpm_format::{Diagnostic, ErrorKind};
use kpm_registry::RegistryError;
use kpm_registry::api::Refusal;

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
    hint: Option<String>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), hint: None }
    }

    pub(crate) fn with_hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is nothing at this path")
    }

    /// The cause is only logged, since it names the server's own files and services.
    pub(crate) fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(target: "server", %cause, "failed");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server cannot use its storage")
            .with_hint("try again; the server's log has the cause")
    }

    pub(crate) fn disk_full() -> Self {
        Self::new(StatusCode::INSUFFICIENT_STORAGE, "the server's disk is full").with_hint(
            "ask its operator to free space, as `kpm registry gc` does, then run the command again",
        )
    }
}

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl From<RegistryError> for Problem {
    fn from(error: RegistryError) -> Self {
        use RegistryError as E;
        let status = match &error {
            E::Trust(_) | E::Blob(_) if error.kind() != ErrorKind::Integrity => {
                StatusCode::BAD_REQUEST
            }
            E::Trust(_) | E::Blob(_) | E::KeysetConflict | E::KeysetDisowned(_) => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            E::NoGrant(_) => StatusCode::FORBIDDEN,
            E::NoSuchVersion(_) => StatusCode::NOT_FOUND,
            E::Hidden { .. } => return Self::not_found(),
            E::UnlistedIndexKey(_) => {
                let message = "it is read-only, since its index key has been retired";
                return Self::new(StatusCode::METHOD_NOT_ALLOWED, message)
                    .with_hint("its operator must give it a current index key, and restart it");
            }
            E::VersionExists { .. } | E::VersionPurged(_) => StatusCode::CONFLICT,
            E::Io(cause) if is_disk_full(cause) => {
                tracing::error!(target: "server", %cause, "the disk is full");
                return Self::disk_full();
            }
            _ => return Self::internal(error),
        };
        Self { status, message: error.to_string(), hint: error.hint() }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        // uv shows `detail`, from RFC 9457.
        let detail =
            Vec::from_iter([&self.message].into_iter().chain(&self.hint).cloned()).join("\n");
        let mut body = serde_json::json!(Refusal { error: self.message, hint: self.hint });
        body["detail"] = detail.into();
        let mut response = (self.status, Json(body)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        match self.status {
            StatusCode::UNAUTHORIZED => {
                let challenge = HeaderValue::from_static("Bearer realm=\"kpm\"");
                headers.insert(header::WWW_AUTHENTICATE, challenge)
            }
            // On a read-only server, the routes for changes allow no method (RFC 9110, 10.2.1).
            StatusCode::METHOD_NOT_ALLOWED => {
                headers.insert(header::ALLOW, HeaderValue::from_static(""))
            }
            StatusCode::TOO_MANY_REQUESTS => headers.insert(header::RETRY_AFTER, 1.into()),
            _ => None,
        };
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_has_the_header_that_its_status_requires() {
        let header =
            |status, name| Problem::new(status, "").into_response().headers()[&name].clone();
        assert_eq!(
            header(StatusCode::UNAUTHORIZED, header::WWW_AUTHENTICATE),
            "Bearer realm=\"kpm\""
        );
        assert_eq!(header(StatusCode::METHOD_NOT_ALLOWED, header::ALLOW), "");
    }
}
