//! Gives a bucket the same certificates, proxies and time limits as a server.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::header::IF_NONE_MATCH;
use reqwest::{StatusCode, Url};

use super::failure::WrongRegion;
use crate::storage::transport::{Pace, Transport, root_cause};

#[derive(Clone)]
pub(super) struct Connector {
    pub(super) transport: Arc<Transport>,
    pub(super) region: Option<String>,
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// The library does not retry it.
fn fatal(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

#[async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let url = Url::parse(&request.uri().to_string()).map_err(fatal)?;
        let client = self.transport.client(&url).map_err(fatal)?;
        let is_conditional = request.headers().contains_key(IF_NONE_MATCH);
        let mut response = client.call(request).await.map_err(|error| {
            let cause = format!("{}: {}", url.authority(), root_cause(&error));
            let cause = std::io::Error::other(self.transport.with_proxy(&url, cause));
            HttpError::new(error.kind(), cause)
        })?;
        let region = response.headers().get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
        if let Some(region) = region.filter(|it| Some(*it) != self.region.as_deref())
            && matches!(response.status().as_u16(), 301 | 307 | 400)
        {
            return Err(fatal(WrongRegion(kpm_format::text::excerpt(region))));
        }
        // In S3 a 409 means "try again", and only a 412 means that the file exists. The library
        // treats both as the latter, but it does retry a 503.
        if is_conditional && response.status() == StatusCode::CONFLICT {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        }
        Ok(response.map(|body| Pace::new(self.transport.timeout * 4).watch(body)))
    }
}
