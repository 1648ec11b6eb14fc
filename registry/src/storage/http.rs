use std::error::Error;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{StatusCode, Url};

use super::Source;
use crate::{Key, RegistryError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_REDIRECTS: usize = 10;

/// A repository behind `kpm serve` or any static web server.
pub struct Http {
    base: Url,
    client: reqwest::Client,
}

impl Http {
    pub fn new(base: Url) -> Result<Self, RegistryError> {
        let client = reqwest::Client::builder()
            .user_agent(concat!("kpm/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .redirect(Policy::custom(follow_unless_downgraded))
            // The bytes that are hashed must be the bytes that were stored.
            .no_gzip()
            .no_zstd()
            .build()
            .map_err(|error| unreachable(&base, &error))?;
        Ok(Self { base, client })
    }
}

fn follow_unless_downgraded(attempt: Attempt) -> Action {
    if attempt.previous().len() > MOST_REDIRECTS {
        attempt.error("too many redirects")
    } else if attempt.url().scheme() != "https"
        && attempt.previous().iter().any(|url| url.scheme() == "https")
    {
        attempt.error("it redirects from HTTPS to HTTP")
    } else {
        attempt.follow()
    }
}

/// reqwest's outer errors say only that a request failed; the innermost says why.
fn unreachable(base: &Url, error: &(dyn Error + 'static)) -> RegistryError {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    RegistryError::Unreachable {
        location: base.as_str().trim_end_matches('/').into(),
        cause: cause.to_string(),
    }
}

#[async_trait]
impl Source for Http {
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError> {
        let failed = |error: reqwest::Error| unreachable(&self.base, &error);
        let mut response =
            self.client.get(format!("{}{key}", self.base)).send().await.map_err(failed)?;
        let location = self.to_string();
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND | StatusCode::GONE => return Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                return Err(RegistryError::Denied {
                    location,
                    key: key.clone(),
                    status: status.as_u16(),
                });
            }
            status => {
                return Err(RegistryError::Unreachable {
                    location,
                    cause: format!("it answered {status} for `{key}`"),
                });
            }
        }
        let mut bytes =
            Vec::with_capacity(response.content_length().unwrap_or(0).min(limit) as usize);
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if (bytes.len() + chunk.len()) as u64 > limit {
                return Err(RegistryError::TooLong { location, key: key.clone(), limit });
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Some(bytes.into()))
    }

    fn head_may_lag(&self) -> bool {
        false
    }
}

impl fmt::Display for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.base.as_str().trim_end_matches('/'))
    }
}
