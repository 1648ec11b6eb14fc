//! The calls that kpm makes to one repository of an OCI registry, with its login.

use std::sync::Arc;

use bytes::Bytes;
use http_auth::parse_challenges;
use kpm_format::{Digest, Environment, text};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::manifest::{INDEX, MANIFEST};
use crate::storage::http::Answer;
use crate::storage::{Http, Login, Sink};
use crate::{Key, RegistryError};

/// What `docker login` or `podman login` stored. It has no `Debug`, so no message can hold it.
#[derive(Clone)]
pub enum Credentials {
    Password { user: String, password: String },
    IdentityToken(String),
}

/// Called only if the registry asks for a login.
pub type FindCredentials =
    Arc<dyn Fn() -> Result<Option<Credentials>, RegistryError> + Send + Sync>;

pub(super) struct Repository {
    http: Http,
    origin: Url,
    name: String,
    actions: &'static str,
    credentials: FindCredentials,
    environment: Environment,
    /// How many times it has logged in. Requests that are refused together share one login.
    logins: Mutex<u32>,
}

#[derive(Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

#[derive(Deserialize)]
struct Errors {
    errors: Vec<Complaint>,
}

#[derive(Deserialize)]
struct Complaint {
    code: String,
    #[serde(default)]
    message: String,
}

impl Repository {
    pub(super) fn new(
        origin: &Url,
        name: String,
        actions: &'static str,
        credentials: FindCredentials,
        environment: &Environment,
    ) -> Result<Self, RegistryError> {
        let title = format!("oci://{}/{name}", origin.authority());
        let http = Http::new(origin.clone(), None, environment)?.titled(title);
        let (origin, environment, logins) = (origin.clone(), environment.clone(), Mutex::default());
        Ok(Self { http, origin, name, actions, credentials, environment, logins })
    }

    pub(super) fn title(&self) -> String {
        self.http.to_string()
    }

    /// `None` if there is none. `reference` is a tag or a digest.
    pub(super) async fn manifest(&self, reference: &str) -> Result<Option<Bytes>, RegistryError> {
        self.get(&format!("manifests/{reference}")).await
    }

    /// For small blobs.
    pub(super) async fn blob(&self, digest: Digest) -> Result<Option<Bytes>, RegistryError> {
        self.get(&format!("blobs/{digest}")).await
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>, RegistryError> {
        let answer = self.ask(Method::GET, &self.path(path), None).await?;
        match answer.status {
            StatusCode::NOT_FOUND => Ok(None),
            _ => Ok(Some(self.expect("read from", path, answer)?.body.into())),
        }
    }

    /// Returns whether there is such a blob.
    pub(super) async fn copy_blob(
        &self,
        key: &Key,
        digest: Digest,
        limit: u64,
        sink: &mut dyn Sink,
    ) -> Result<bool, RegistryError> {
        let (path, seen) = (self.path(&format!("blobs/{digest}")), *self.logins.lock().await);
        let mut copied = self.http.copy_path(&path, key, limit, sink).await;
        if let Err(RegistryError::Denied { status: 401, .. }) = copied {
            // It renews the login, for which it needs the refusal's headers.
            self.ask_since(seen, Method::HEAD, &path, None).await?;
            copied = self.http.copy_path(&path, key, limit, sink).await;
        }
        copied.map_err(|error| match error {
            RegistryError::Denied { status, .. } => {
                self.denied("read from", format!("it answered {status} for `{key}`"))
            }
            error => error,
        })
    }

    pub(super) async fn put_blob(&self, digest: Digest, bytes: Bytes) -> Result<(), RegistryError> {
        let attempt = async || match self.blob_status(digest).await?.is_success() {
            true => Ok(()),
            false => self.upload(digest, bytes.clone()).await,
        };
        match attempt().await {
            // An upload takes one request. If that broke, its retries find the upload gone.
            Err(error) if error.is_unavailable() => attempt().await,
            outcome => outcome,
        }
    }

    async fn blob_status(&self, digest: Digest) -> Result<StatusCode, RegistryError> {
        Ok(self.ask(Method::HEAD, &self.path(&format!("blobs/{digest}")), None).await?.status)
    }

    async fn upload(&self, digest: Digest, bytes: Bytes) -> Result<(), RegistryError> {
        let (path, kind) = (self.path("blobs/uploads/"), "application/octet-stream");
        let started = self.ask(Method::POST, &path, Some((kind, Bytes::new()))).await?;
        let started = self.expect("push to", "a new upload", started)?;
        let place = started.headers.get(LOCATION).and_then(|it| it.to_str().ok());
        let place = place.and_then(|place| self.origin.join(&path).ok()?.join(place).ok());
        let mut place =
            (place.filter(|it| it.scheme() == self.origin.scheme())).ok_or_else(|| {
                self.refused("push to", "it named no safe place for an upload".into())
            })?;
        place.query_pairs_mut().append_pair("digest", &digest.to_string());
        let answer = self.ask(Method::PUT, place.as_str(), Some((kind, bytes))).await?;
        self.expect("push to", "a blob", answer).map(drop)
    }

    pub(super) async fn put_manifest(
        &self,
        reference: &str,
        kind: &'static str,
        json: Bytes,
    ) -> Result<(), RegistryError> {
        let path = self.path(&format!("manifests/{reference}"));
        let answer = self.ask(Method::PUT, &path, Some((kind, json))).await?;
        self.expect("push to", "a manifest", answer).map(drop)
    }

    /// Returns whether it is gone. Many registries let only their own collector delete.
    pub(super) async fn delete_blob(&self, digest: Digest) -> bool {
        let answer = self.ask(Method::DELETE, &self.path(&format!("blobs/{digest}")), None).await;
        answer.is_ok_and(|it| it.status.is_success())
            || self.blob_status(digest).await.is_ok_and(|it| it == StatusCode::NOT_FOUND)
    }

    fn path(&self, rest: &str) -> String {
        format!("v2/{}/{rest}", self.name)
    }

    async fn ask(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, Bytes)>,
    ) -> Result<Answer, RegistryError> {
        let seen = *self.logins.lock().await;
        self.ask_since(seen, method, path, body).await
    }

    /// After a 401 it logs in, unless another request has done so since `seen`, and asks again.
    async fn ask_since(
        &self,
        seen: u32,
        method: Method,
        path: &str,
        body: Option<(&str, Bytes)>,
    ) -> Result<Answer, RegistryError> {
        let send = || {
            self.http.call(method.clone(), path, |request| {
                Ok(match &body {
                    Some((kind, body)) => request.header(CONTENT_TYPE, *kind).body(body.clone()),
                    None => request.header(ACCEPT, format!("{INDEX}, {MANIFEST}, */*")),
                })
            })
        };
        let answer = send().await?;
        if answer.status != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        {
            let mut logins = self.logins.lock().await;
            if *logins == seen {
                self.http.set_login(self.log_in(&answer).await?);
                *logins += 1;
            }
        }
        send().await
    }

    async fn log_in(&self, refusal: &Answer) -> Result<Option<Login>, RegistryError> {
        // A host that the registry redirected to gets no say in where the password goes.
        if refusal.url.origin() != self.origin.origin() {
            return Ok(None);
        }
        let credentials = (self.credentials)()?;
        let bearer = (refusal.headers.get_all(WWW_AUTHENTICATE).into_iter())
            .flat_map(|it| parse_challenges(it.to_str().unwrap_or_default()).unwrap_or_default())
            .find(|it| it.scheme.eq_ignore_ascii_case("bearer"));
        let password = |url: &Url| match &credentials {
            Some(Credentials::Password { user, password }) => {
                Some(Login::basic(url, user, password))
            }
            _ => None,
        };
        let Some(bearer) = bearer else {
            return Ok(password(&self.origin));
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let mut realm = (realm.filter(|it| ["https", self.origin.scheme()].contains(&it.scheme())))
            .ok_or_else(|| self.refused("log in to", "its token service is not HTTPS".into()))?;
        let mut service = realm.clone();
        service.set_path("/");
        service.set_query(None);
        let title = format!("{}, the token service of {}", service.authority(), self.title());
        let service =
            Http::new(service.clone(), password(&service), &self.environment)?.titled(title);

        let scope = format!("repository:{}:{}", self.name, self.actions);
        realm.query_pairs_mut().append_pair("scope", &scope);
        // Deleting takes a right that only the refusal names.
        let more = parameter("scope")
            .filter(|it| !it.ends_with("pull") && *it != scope)
            .map(|it| ("scope", it));
        realm
            .query_pairs_mut()
            .extend_pairs(more)
            .extend_pairs(parameter("service").map(|it| ("service", it)));
        let answer = if let Some(Credentials::IdentityToken(token)) = &credentials {
            let grant =
                [("grant_type", "refresh_token"), ("client_id", "kpm"), ("refresh_token", token)];
            realm.query_pairs_mut().extend_pairs(grant);
            let (form, kind) =
                (realm.query().unwrap_or_default(), "application/x-www-form-urlencoded");
            let fill = |it: reqwest::RequestBuilder| {
                Ok(it.header(CONTENT_TYPE, kind).body(form.to_owned()))
            };
            service.call(Method::POST, realm.path(), fill).await?
        } else {
            service.call(Method::GET, realm.as_str(), Ok).await?
        };
        let granted =
            serde_json::from_slice(&answer.body).ok().filter(|_| answer.status.is_success());
        match granted.and_then(|it: Granted| it.token.or(it.access_token)) {
            Some(token) => Login::new(self.origin.clone(), &token).map(Some),
            None => Err(self.denied("log in to", format!("{service} answered {}", answer.status))),
        }
    }

    fn expect(&self, action: &str, what: &str, answer: Answer) -> Result<Answer, RegistryError> {
        if answer.status.is_success() {
            return Ok(answer);
        }
        let errors =
            serde_json::from_slice(&answer.body).map_or(Vec::new(), |it: Errors| it.errors);
        let said =
            errors.first().map(|it| text::excerpt(&format!(": {}, {}", it.code, it.message)));
        let cause = format!("it answered {} for {what}{}", answer.status, said.unwrap_or_default());
        Err(match answer.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => self.denied(action, cause),
            _ => self.refused(action, cause),
        })
    }

    fn denied(&self, action: &str, cause: String) -> RegistryError {
        let hint = format!(
            "run `docker login {}`, or Podman's, as a user who may {} `{}`",
            self.origin.authority(),
            self.actions.replace(',', ", "),
            self.name
        );
        RegistryError::Service {
            action: format!("{action} {}", self.title()),
            cause,
            hint,
            is_denied: true,
        }
    }

    pub(super) fn refused(&self, action: &str, cause: String) -> RegistryError {
        let hint = format!("check that `{}` exists there, and takes OCI artifacts", self.name);
        RegistryError::Service {
            action: format!("{action} {}", self.title()),
            cause,
            hint,
            is_denied: false,
        }
    }
}
