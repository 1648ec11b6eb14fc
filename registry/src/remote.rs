//! Changing a registry through its server. Every call is safe to repeat.

use std::collections::HashSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_format::PackageName;
use kpm_format::blob::Blob;
use kpm_signing::{Publisher, VerifiedRelease};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method, RequestBuilder, StatusCode};
use semver::Version;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::{Committed, Keysets, Offer, Refusal, Wanted, Yank};
use crate::storage::{Answer, Http, pieces};
use crate::{Published, RegistryError};

const PARALLEL_UPLOADS: usize = 8;
const PIECE_BYTES: usize = 256 << 10;

/// The file that holds a release's blobs, such as its archive.
pub struct BlobFile<'a> {
    pub path: &'a Path,
    pub offset_of: &'a dyn Fn(&Blob) -> Result<u64, RegistryError>,
    /// Called for each blob once the server has it.
    pub done: &'a dyn Fn(&Blob),
}

/// What a [`Writer`](crate::Writer) does, for those who have a token and no index key.
pub struct Remote(Http);

impl Remote {
    pub fn new(http: Http) -> Self {
        Self(http)
    }

    /// Uploads the blobs that the server lacks, and commits the release.
    pub async fn publish(
        &self,
        release: &VerifiedRelease,
        publisher: &Publisher,
        file: &BlobFile<'_>,
    ) -> Result<Published, RegistryError> {
        let offer = offer(release, publisher, false)?;
        let (_, missing) = self.begin(release, &offer).await?;
        let written_bytes = missing.iter().map(|blob| blob.size).sum();
        let uploads = stream::iter(missing).map(|blob| self.upload(release, blob, file));
        uploads.buffer_unordered(PARALLEL_UPLOADS).try_collect::<()>().await?;
        let path = format!("api/v1/packages/{}/releases", release.name);
        Ok(Published { is_new: self.change(Method::POST, &path, &offer).await?, written_bytes })
    }

    /// What [`Self::publish`] would do, with the same checks and no write.
    pub async fn dry_run(
        &self,
        release: &VerifiedRelease,
        publisher: &Publisher,
    ) -> Result<Published, RegistryError> {
        let (is_new, missing) = self.begin(release, &offer(release, publisher, true)?).await?;
        Ok(Published { is_new, written_bytes: missing.iter().map(|blob| blob.size).sum() })
    }

    /// See [`Writer::yank`](crate::Writer::yank).
    pub async fn yank(
        &self,
        name: &PackageName,
        version: &Version,
        reason: Option<&str>,
    ) -> Result<bool, RegistryError> {
        let yank = Yank { yanked: reason.is_some(), reason: reason.unwrap_or_default().into() };
        self.change(Method::PUT, &format!("api/v1/packages/{name}/yanks/{version}"), &yank).await
    }

    /// See [`Writer::update_keysets`](crate::Writer::update_keysets).
    pub async fn update_keysets(&self, publisher: &Publisher) -> Result<bool, RegistryError> {
        self.change(Method::POST, "api/v1/keysets", &Keysets::of(publisher)?).await
    }

    /// Whether the release is new, and the blobs to upload.
    async fn begin<'r>(
        &self,
        release: &'r VerifiedRelease,
        offer: &Offer,
    ) -> Result<(bool, Vec<&'r Blob>), RegistryError> {
        let path = format!("api/v1/packages/{}/uploads", release.name);
        let Wanted { new, missing } = self.call(Method::POST, &path, offer).await?;
        let missing: HashSet<_> = missing.into_iter().collect();
        Ok((new, release.blobs.iter().filter(|blob| missing.contains(&blob.digest)).collect()))
    }

    async fn upload(
        &self,
        release: &VerifiedRelease,
        blob: &Blob,
        file: &BlobFile<'_>,
    ) -> Result<(), RegistryError> {
        let (name, offered) = (&release.name, release.digest().hex());
        let path = format!("api/v1/packages/{name}/uploads/{offered}/{}", blob.digest.hex());
        let fill = |request: RequestBuilder| {
            let mut input = fs_err::File::open(file.path)?;
            input.seek(SeekFrom::Start((file.offset_of)(blob)?))?;
            let body = Body::wrap_stream(pieces(input.take(blob.size), PIECE_BYTES));
            Ok(request.header(CONTENT_LENGTH, blob.size).body(body))
        };
        self.send(Method::PUT, &path, fill).await?;
        (file.done)(blob);
        Ok(())
    }

    async fn change(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<bool, RegistryError> {
        self.call(method, path, body).await.map(|Committed { changed }| changed)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, RegistryError> {
        let answer = self.send(method, path, |request| Ok(request.json(body))).await?;
        serde_json::from_slice(&answer).map_err(|_| self.not_the_api(StatusCode::OK))
    }

    /// The body of a successful response.
    async fn send(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder, RegistryError>,
    ) -> Result<Vec<u8>, RegistryError> {
        let Answer { status, body, .. } = self.0.call(method, path, fill).await?;
        match (status.as_u16(), serde_json::from_slice(&body)) {
            (200..300, _) => Ok(body),
            (507, Ok(Refusal { error, hint })) => Err(self.refused(status, error, hint)),
            (401 | 500..=599, _) => Err(self.0.refusal(path, status)),
            (_, Ok(Refusal { error, hint })) => Err(self.refused(status, error, hint)),
            (_, Err(_)) => Err(self.not_the_api(status)),
        }
    }

    fn not_the_api(&self, status: StatusCode) -> RegistryError {
        let hint = match status {
            StatusCode::PAYLOAD_TOO_LARGE => "raise the proxy's limit on the size of a request",
            _ if status.is_redirection() => {
                "give the URL that it redirects to; a sign-in page before it must let kpm in"
            }
            _ => "check the URL; a static web server takes no changes, so give its folder instead",
        };
        let reason = format!("it answered {status}, and not as `kpm serve` does");
        self.refused(status, reason, Some(hint.into()))
    }

    fn refused(&self, status: StatusCode, reason: String, hint: Option<String>) -> RegistryError {
        let (location, status) = (self.0.to_string(), status.as_u16());
        RegistryError::Refused { location, status, reason, hint }
    }
}

fn offer(
    release: &VerifiedRelease,
    publisher: &Publisher,
    dry_run: bool,
) -> Result<Offer, RegistryError> {
    Ok(Offer { release: release.envelope().clone(), keysets: Keysets::of(publisher)?, dry_run })
}
