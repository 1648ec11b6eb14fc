//! Authentication and authorisation. Rights never depend on whether a package exists.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, Cookie, HeaderMapExt};
use jiff::Timestamp;
use kpm_format::{Namespace, PackageName};
use kpm_registry::Key;

use crate::state::Holder;
use crate::tokens::{Prefix, Rights, TokenName};
use crate::{AppState, Problem};

/// A reader that the server admits. The extractor rejects anyone else with 401.
#[derive(Clone)]
pub(crate) struct Access {
    is_public: bool,
    /// The error says why there is no valid token.
    token: Result<Holder, Problem>,
}

impl Access {
    /// Checks a token. On a public server, an invalid token counts as anonymous.
    pub(crate) async fn of_token(state: &AppState, token: Option<&str>) -> Result<Self, Problem> {
        let refuse = |why: String| {
            Err(Problem::new(StatusCode::UNAUTHORIZED, why)
                .with_hint("get a token from the registry's operator, and run `kpm login URL`"))
        };
        let token = match token {
            None => refuse("this needs a token, and none was sent".into()),
            Some(token) => match state.holder_of(token.trim()).await.map_err(Problem::internal)? {
                None => refuse("the token is not one of this registry's".into()),
                Some(holder) if holder.1.has_expired(Timestamp::now()) => {
                    refuse(format!("the token `{}` has expired", holder.0))
                }
                Some(valid) => Ok(valid),
            },
        };
        match token {
            Err(problem) if !state.is_public => Err(problem),
            token => Ok(Self { is_public: state.is_public, token }),
        }
    }

    pub(crate) async fn of_request(state: &AppState, parts: &Parts) -> Result<Self, Problem> {
        Self::of_token(state, offered_token(state, parts).as_deref()).await
    }

    /// `None` for an anonymous reader.
    pub(crate) fn token_name(&self) -> Option<&TokenName> {
        self.token.as_deref().ok().map(|(name, _)| name)
    }

    pub(crate) fn may_read(&self, package: &PackageName) -> bool {
        self.reads(|prefix| prefix.covers(package))
    }

    /// Whether it may see the names of all of a namespace's packages.
    fn may_list(&self, namespace: &Namespace) -> bool {
        self.reads(|prefix| !matches!(prefix, Prefix::Package(_)) && prefix.touches(namespace))
    }

    /// Whether it may read the IR of the packages that it may read.
    pub(crate) fn may_read_ir(&self) -> bool {
        self.is_public || self.token.as_deref().is_ok_and(|(_, rights)| rights.ir)
    }

    fn reads(&self, wanted: impl Fn(&Prefix) -> bool) -> bool {
        let has = |rights: &Rights| rights.read.iter().chain(&rights.publish).any(&wanted);
        self.is_public || self.token.as_deref().is_ok_and(|(_, rights)| has(rights))
    }

    pub(crate) fn require_read(&self, key: &Key) -> Result<(), Problem> {
        match key {
            Key::NamespaceIndex(namespace, _) if !self.may_list(namespace) => {
                Err(forbidden(format!("the token may not read all of `{namespace}`")))
            }
            Key::NamespaceView(namespace, _) if !self.reads(|it| it.touches(namespace)) => {
                Err(forbidden(format!("the token may not read the namespace `{namespace}`")))
            }
            Key::Release(package, _) | Key::Blob(package, _) | Key::Ir(package, _)
                if !self.may_read(package) =>
            {
                Err(forbidden(format!("the token may not read `{package}`")))
            }
            _ if self.is_public => Ok(()),
            _ => self.require_ir_right(key),
        }
    }

    /// Refuses a token that excludes IR, if the file is IR.
    pub(crate) fn require_ir_right(&self, key: &Key) -> Result<(), Problem> {
        match key {
            Key::Ir(package, _) if !self.token.as_deref().is_ok_and(|(_, rights)| rights.ir) => {
                Err(forbidden(format!("the token excludes IR, and this is IR of `{package}`")))
            }
            _ => Ok(()),
        }
    }

    /// Refuses unless the token may publish under some prefix that `wanted` accepts.
    pub(crate) fn require_publish(
        &self,
        what: &str,
        wanted: impl Fn(&Prefix) -> bool,
    ) -> Result<(), Problem> {
        let (name, rights) = self.token.as_deref().map_err(Problem::clone)?;
        match rights.publish.iter().any(wanted) {
            true => Ok(()),
            false => Err(forbidden(format!("the token `{name}` may not publish {what}"))),
        }
    }
}

fn forbidden(why: String) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, why)
        .with_hint("ask the registry's operator for a token with that right")
}

fn offered_token(state: &AppState, parts: &Parts) -> Option<String> {
    if let Some(Authorization(bearer)) = parts.headers.typed_get::<Authorization<Bearer>>() {
        return Some(bearer.token().into());
    }
    // As pip, uv and `.netrc` send it: as the password, or as a user name with none.
    if let Some(Authorization(basic)) = parts.headers.typed_get::<Authorization<Basic>>() {
        return Some(
            if basic.password().is_empty() { basic.username() } else { basic.password() }.into(),
        );
    }
    // Only for reads, so that another site cannot make a browser change anything.
    let cookies = parts.headers.typed_get::<Cookie>().filter(|_| parts.method.is_safe())?;
    cookies.get(&state.login_cookie).map(Into::into)
}

impl FromRequestParts<AppState> for Access {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        // The rate limiter has already checked the token, so reuse its result.
        match parts.extensions.get::<Result<Self, Problem>>() {
            Some(known) => known.clone(),
            None => Self::of_request(state, parts).await,
        }
    }
}
