use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use kpm_format::ParseError;
use reqwest::Url;

/// Where a repository is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// Its path ends in a slash.
    Http(Url),
    S3 {
        bucket: String,
        /// With no slash at either end. It may be empty.
        prefix: String,
    },
    Oci {
        /// Such as `https://ghcr.io/`.
        origin: Url,
        repository: String,
    },
}

impl Location {
    /// Resolves a relative folder against `dir`.
    pub fn relative_to(self, dir: &Path) -> Self {
        match self {
            Self::Folder(path) => Self::Folder(dir.join(path)),
            remote => remote,
        }
    }
}

impl FromStr for Location {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let invalid = |why: &str| ParseError::new(text, "a registry location", why);
        if text.is_empty() {
            return Err(invalid("it is empty"));
        }
        if !text.contains("://") {
            return Ok(Self::Folder(kpm_format::manifest::portable_path(text).into()));
        }
        let mut url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("it holds credentials; give a token to `kpm login` instead"));
        }
        match url.scheme() {
            "file" => {
                url.to_file_path().map(Self::Folder).map_err(|()| invalid("it is not a local path"))
            }
            "http" | "https" if url.query().is_none() && url.fragment().is_none() => {
                url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
                Ok(Self::Http(url))
            }
            "s3" if url.query().is_none() && url.fragment().is_none() && url.port().is_none() => {
                let (bucket, prefix) = (url.host_str().unwrap_or_default(), url.path());
                let is_safe = |c: char| c.is_ascii_alphanumeric() || "-_./=+".contains(c);
                if bucket.is_empty() || !bucket.chars().chain(prefix.chars()).all(is_safe) {
                    return Err(invalid(
                        "write s3://BUCKET/PREFIX in letters, digits and `-_./=+`",
                    ));
                }
                Ok(Self::S3 { bucket: bucket.into(), prefix: prefix.trim_matches('/').into() })
            }
            "oci" if url.query().is_none() && url.fragment().is_none() => oci(&url)
                .ok_or_else(|| invalid("write oci://HOST/REPOSITORY in lower case, with no tag")),
            _ => Err(invalid(
                "give a folder, s3://BUCKET/PREFIX, oci://HOST/REPOSITORY, or a URL with no `?` or `#`",
            )),
        }
    }
}

fn oci(url: &Url) -> Option<Location> {
    let repository = url.path().trim_matches('/');
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_plain)
            && part.ends_with(is_plain)
            && part.chars().all(|c| is_plain(c) || "-_.".contains(c))
    };
    let host =
        if url.authority() == "docker.io" { "registry-1.docker.io" } else { url.authority() };
    let scheme = if is_loopback(url) { "http" } else { "https" };
    let origin = format!("{scheme}://{host}/").parse().ok()?;
    (url.has_host() && repository.split('/').all(is_part))
        .then(|| Location::Oci { origin, repository: repository.into() })
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } => {
                f.write_str(format!("s3://{bucket}/{prefix}").trim_end_matches('/'))
            }
            Self::Oci { origin, repository } => {
                write!(f, "oci://{}/{repository}", origin.authority())
            }
            Self::Http(url) => f.write_str(url.as_str().trim_end_matches('/')),
        }
    }
}
