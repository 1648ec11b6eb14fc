//! The server's settings, which its operator chooses.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use axum_server::tls_rustls::RustlsConfig;
use kpm_format::{Digest, ParseError};
use kpm_registry::RegistryError;
use kpm_registry::storage::Storage;
use kpm_signing::PrivateKey;

use crate::limits::Limits;
use crate::tokens::Tokens;
use crate::wheel_cache::Wheels;

pub struct Settings {
    pub storage: Arc<dyn Storage>,
    pub registry: Digest,
    /// Without one, the server is read-only.
    pub index_key: Option<PrivateKey>,
    pub tokens: Tokens,
    /// Whether reading needs no token.
    pub is_public: bool,
    pub base_path: BasePath,
    pub tls: Option<Tls>,
    pub limits: Limits,
    pub wheels: Wheels,
}

/// A certificate chain and its private key, from PEM files.
#[derive(Clone)]
pub struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) config: RustlsConfig,
}

impl Tls {
    pub async fn load(certificate: PathBuf, key: PathBuf) -> Result<Self, RegistryError> {
        let config = RustlsConfig::from_pem_file(&certificate, &key).await?;
        Ok(Self { certificate, key, config })
    }
}

/// The path under which a proxy exposes the server: empty, or a path such as `/kernels`.
#[derive(Clone, Debug, Default)]
pub struct BasePath(String);

impl FromStr for BasePath {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_plain = |part: &str| {
            !part.starts_with('.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte))
        };
        let parts = text.trim().split('/').filter(|part| !part.is_empty());
        if !parts.clone().all(is_plain) {
            let why = "write one such as `/kernels`, in letters, digits, `-`, `_` and `.`";
            return Err(ParseError::new(text, "a base path", why));
        }
        Ok(Self(parts.flat_map(|part| ["/", part]).collect()))
    }
}

impl fmt::Display for BasePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_path_has_one_spelling_and_stays_text() {
        assert_eq!("kernels/v1/".parse::<BasePath>().unwrap().0, "/kernels/v1");
        assert_eq!("/".parse::<BasePath>().unwrap().0, "");
        for bad in ["/a/../b", "/a\"b", "/a;b", "https://example.com/a"] {
            assert!(bad.parse::<BasePath>().is_err(), "{bad}");
        }
    }
}
