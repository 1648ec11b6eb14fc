use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use kpm_format::ParseError;
use reqwest::Url;

use crate::RegistryError;
use crate::storage::{Folder, Http, Source, Storage};

/// Where a repository is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// Its path ends in a slash.
    Http(Url),
}

impl Location {
    /// Takes a relative folder to be relative to `base`.
    pub fn relative_to(self, base: &Path) -> Self {
        match self {
            Self::Folder(path) => Self::Folder(base.join(path)),
            remote => remote,
        }
    }

    pub fn source(&self) -> Result<Arc<dyn Source>, RegistryError> {
        Ok(match self {
            Self::Folder(path) => Arc::new(Folder::new(path.clone())),
            Self::Http(url) => Arc::new(Http::new(url.clone())?),
        })
    }

    pub fn storage(&self) -> Result<Arc<dyn Storage>, RegistryError> {
        match self {
            Self::Folder(path) => Ok(Arc::new(Folder::new(path.clone()))),
            Self::Http(_) => Err(RegistryError::NotStorage(self.to_string())),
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
            let host = url.host_str().unwrap_or_default();
            return Err(ParseError::new(
                host,
                "a registry location",
                "its URL must hold no credentials",
            ));
        }
        match url.scheme() {
            "file" => {
                url.to_file_path().map(Self::Folder).map_err(|()| invalid("it is not a local path"))
            }
            "http" | "https" if url.query().is_none() && url.fragment().is_none() => {
                url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
                Ok(Self::Http(url))
            }
            _ => Err(invalid("give a folder, or an http:// or https:// URL with no `?` or `#`")),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Http(url) => f.write_str(url.as_str().trim_end_matches('/')),
        }
    }
}
