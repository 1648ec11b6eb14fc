//! Access tokens, as a server keeps them: a folder with one file for each, holding its hash.
//!
//! A token begins with its name, so checking one reads one file. Nothing is cached, and so a
//! change takes effect at once on every replica that shares the folder.

use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, io};

use jiff::Timestamp;
use kpm_format::document::{Document, DocumentError, is_default};
use kpm_format::{Diagnostic, Digest, Namespace, PackageName, ParseError, limits, text};
use kpm_registry::storage::page_cache;
use kpm_store::atomic::{self, Staged};
use kpm_store::files::read_at_most;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// What every token starts with, so that secret scanners can find one.
pub(crate) const MARK: &str = "kpm_";

/// The packages that a right covers. Only whole names match: `acme` is not a prefix of `acme-labs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Prefix {
    Everything,
    Namespace(Namespace),
    Package(PackageName),
}

impl Prefix {
    pub(crate) fn covers(&self, name: &PackageName) -> bool {
        match self {
            Self::Package(package) => package == name,
            _ => self.touches(name.namespace()),
        }
    }

    /// Whether it covers any package of the namespace.
    pub(crate) fn touches(&self, namespace: &Namespace) -> bool {
        self.namespace().is_none_or(|own| own == namespace)
    }

    /// `None` if it covers them all.
    pub(crate) fn namespace(&self) -> Option<&Namespace> {
        match self {
            Self::Everything => None,
            Self::Namespace(namespace) => Some(namespace),
            Self::Package(package) => Some(package.namespace()),
        }
    }
}

impl FromStr for Prefix {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        match text.strip_suffix("/*").or(text.strip_suffix('/')).unwrap_or(text) {
            "*" => Ok(Self::Everything),
            name if name.contains('/') => name.parse().map(Self::Package),
            name => name.parse().map(Self::Namespace),
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("*"),
            Self::Namespace(namespace) => namespace.fmt(f),
            Self::Package(package) => package.fmt(f),
        }
    }
}

impl TryFrom<String> for Prefix {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl From<Prefix> for String {
    fn from(prefix: Prefix) -> Self {
        prefix.to_string()
    }
}

/// It has a namespace's syntax, which makes it a safe file name with no `_` in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct TokenName(Namespace);

impl FromStr for TokenName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |error: ParseError| ParseError::new(text, "a token's name", error.problem());
        text.parse().map(Self).map_err(invalid)
    }
}

impl fmt::Display for TokenName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a token allows. It may also read whatever it may publish.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rights {
    pub read: Vec<Prefix>,
    pub publish: Vec<Prefix>,
    pub ir: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
}

impl Rights {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    registry: Digest,
    /// A token holds 256 random bits, so a fast hash is enough.
    hash: Digest,
    #[serde(flatten)]
    rights: Rights,
}

impl Document for Record {
    const NAME: &'static str = "token file";
}

/// One registry's tokens.
#[derive(Clone)]
pub struct Tokens {
    folder: PathBuf,
    registry: Digest,
}

impl Tokens {
    pub fn new(folder: PathBuf, registry: Digest) -> Self {
        Self { folder, registry }
    }

    /// Returns the token. Only its hash is stored, so it cannot be shown again.
    pub fn create(&self, name: &TokenName, rights: Rights) -> Result<String, TokenError> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
        let token = format!("{MARK}{name}_{}", Digest::of(&seed).hex());
        let record = Record { registry: self.registry, hash: Digest::of(token.as_bytes()), rights };
        match Staged::private(&self.path(name))?.with_contents(&record.to_json())?.create()? {
            true => Ok(token),
            false => Err(TokenError::Exists(name.clone())),
        }
    }

    pub fn list(&self) -> Result<Vec<(TokenName, Rights)>, TokenError> {
        let entries = match fs_err::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut tokens = Vec::new();
        for entry in entries {
            let file = entry?.file_name();
            let name = file.to_str().and_then(|file| file.strip_suffix(".json")?.parse().ok());
            if let Some(name) = name
                && let Some(record) = self.record(&name)?
            {
                tokens.push((name, record.rights));
            }
        }
        tokens.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(tokens)
    }

    pub fn delete(&self, name: &TokenName) -> Result<(), TokenError> {
        match self.record(name) {
            Ok(None) => Err(TokenError::Unknown(name.clone())),
            Ok(Some(_)) | Err(TokenError::Damaged { .. } | TokenError::Newer { .. }) => {
                Ok(atomic::remove(&self.path(name))?)
            }
            Err(error) => Err(error),
        }
    }

    /// The name and rights of a genuine token, even if it has expired.
    pub(crate) async fn find(
        &self,
        token: &str,
    ) -> Result<Option<(TokenName, Rights)>, TokenError> {
        let name = token.strip_prefix(MARK).and_then(|rest| rest.split_once('_')?.0.parse().ok());
        let Some(name) = name else { return Ok(None) };
        let offered = Digest::of(token.as_bytes()).hex();
        let matches =
            |record: &Record| record.hash.hex().as_bytes().ct_eq(offered.as_bytes()).into();
        let read = page_cache::read(self.path(&name), limits::DOCUMENT_BYTES.max).await;
        Ok(self.parse(&name, read)?.filter(matches).map(|record| (name, record.rights)))
    }

    fn record(&self, name: &TokenName) -> Result<Option<Record>, TokenError> {
        self.parse(name, read_at_most(&self.path(name), limits::DOCUMENT_BYTES.max + 1))
    }

    fn parse(
        &self,
        name: &TokenName,
        read: io::Result<Vec<u8>>,
    ) -> Result<Option<Record>, TokenError> {
        let bytes = match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let damaged = |problem: String| TokenError::Damaged { path: self.path(name), problem };
        let text = text::decode(&bytes).map_err(|error| damaged(error.to_string()))?;
        let record = Record::from_json(text.as_bytes()).map_err(|error| match error {
            DocumentError::Malformed { .. } => damaged(error.to_string()),
            error => TokenError::Newer { path: self.path(name), error },
        })?;
        Ok((record.registry == self.registry).then_some(record))
    }

    fn path(&self, name: &TokenName) -> PathBuf {
        self.folder.join(format!("{name}.json"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("there is a token named `{0}` already")]
    Exists(TokenName),
    #[error("this registry has no token named `{0}`")]
    Unknown(TokenName),
    #[error("cannot use `{}`\n{problem}", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("cannot use `{}`\n{error}", path.display())]
    Newer { path: PathBuf, error: DocumentError },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Diagnostic for TokenError {
    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Exists(_) => "choose another name, or run `kpm token delete` first".into(),
            Self::Unknown(_) => "`kpm token list` shows the names".into(),
            Self::Damaged { .. } => "delete that token, and create it again".into(),
            Self::Newer { error, .. } => return error.hint(),
            Self::Io(_) => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_match_whole_segments() {
        let covers = |prefix: &str, name: &str| {
            prefix.parse::<Prefix>().unwrap().covers(&name.parse().unwrap())
        };
        for prefix in ["*", "acme", "Acme/", "acme/*", "acme/blas"] {
            assert!(covers(prefix, "acme/blas"), "{prefix}");
        }
        assert!(!covers("acme", "acme-labs/blas") && !covers("acme/blas", "acme/blas-pro"));
        for bad in ["", "/", "acme/b*", "../x"] {
            assert!(bad.parse::<Prefix>().is_err(), "{bad}");
        }
    }

    #[test]
    fn only_the_very_token_is_found_and_only_by_its_own_registry() {
        let folder = tempfile::tempdir().unwrap();
        let tokens = |id: &[u8]| Tokens::new(folder.path().into(), Digest::of(id));
        let rights = Rights { read: vec![], publish: vec![], ir: true, expires: None };
        let token = tokens(b"a").create(&"ci".parse().unwrap(), rights).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let finds = |id, token: &str| runtime.block_on(tokens(id).find(token)).unwrap().is_some();
        assert!(finds(b"a", &token) && !finds(b"b", &token));
        for wrong in [&token[..token.len() - 1], "kpm_ci_", "kpm_../ci_0", ""] {
            assert!(!finds(b"a", wrong), "{wrong}");
        }
    }
}
