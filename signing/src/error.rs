//! Why a signed document is refused, and what to do about it.

use std::fmt::Display;

use jiff::Timestamp;
use kpm_format::document::DocumentError;
use kpm_format::limits::LimitError;
use kpm_format::{Diagnostic, Digest, ErrorKind, Namespace, text};

use crate::PublicKey;

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("a signed document is damaged: {0}")]
    Malformed(serde_json::Error),
    #[error("the {document} has {valid} of the {threshold} valid signatures that it needs")]
    TooFewSignatures { document: &'static str, valid: usize, threshold: usize },
    #[error("the {document} is signed with `{algorithm}`, which this kpm cannot verify")]
    UnknownAlgorithm { document: &'static str, algorithm: String },
    #[error("{document} version {version} is missing, or does not follow the one before")]
    BrokenChain { document: &'static str, version: u64 },
    #[error(
        "the {} ID is not the pinned one\nexpected: {expected}\nfound:    {found}",
        owner_of(document)
    )]
    WrongId { document: &'static str, expected: Digest, found: Digest },
    #[error("wrong {what}\nexpected: {expected}\nfound:    {found}")]
    Mismatch { what: &'static str, expected: String, found: String },
    #[error("the {document} relies on a revoked key, {key}")]
    RevokedKey { document: &'static str, key: PublicKey },
    #[error("{release} was revoked by {by}")]
    RevokedRelease { release: String, by: &'static str },
    #[error("the registry's owner purged this release{}", after_colon(_0))]
    Purged(String),
    #[error("the release is not signed by enough of its publisher's current keys")]
    RetiredKeys,
    #[error("the registry does not list {release}, and it is signed only by {signer}")]
    Unlisted { release: String, signer: &'static str },
    #[error(
        "the registry does not grant the namespace `{namespace}` to this publisher\npublisher: \
         {publisher}"
    )]
    NotGranted { namespace: Namespace, publisher: Digest },
    #[error("the registry's {document} has expired\nexpired: {expires:.0}\nnow:     {now:.0}")]
    Expired { document: &'static str, expires: Timestamp, now: Timestamp },
    #[error(
        "the registry's head does not expire within the {seconds} seconds that its root \
         allows\nnow: {now:.0}"
    )]
    HeadLivesTooLong { seconds: u32, now: Timestamp },
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Limit(#[from] LimitError),
}

fn after_colon(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(": {}", text::escape_controls(reason)) }
}

fn owner_of(document: &str) -> &'static str {
    if document == "root" { "registry" } else { "publisher" }
}

impl TrustError {
    pub fn mismatch(what: &'static str, expected: impl Display, found: impl Display) -> Self {
        Self::Mismatch {
            what,
            expected: expected.to_string(),
            found: text::excerpt(&found.to_string()),
        }
    }

    pub(crate) fn unsigned(document: &'static str) -> Self {
        Self::TooFewSignatures { document, valid: 0, threshold: 1 }
    }

    /// The JSON around envelopes is unsigned, so an error in it is damage, not a publisher's error.
    pub(crate) fn in_wrapper(error: DocumentError) -> Self {
        match error {
            DocumentError::Malformed { problem, .. } => {
                Self::Malformed(serde::de::Error::custom(problem))
            }
            newer => Self::Document(newer),
        }
    }

    /// Whether the document is valid, but was withdrawn by someone with the right to do so.
    pub fn is_revocation(&self) -> bool {
        matches!(self, Self::RevokedKey { .. } | Self::RevokedRelease { .. } | Self::Purged(_))
    }
}

impl Diagnostic for TrustError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Document(error) => error.kind(),
            Self::Limit(_) => ErrorKind::Failure,
            _ => ErrorKind::Integrity,
        }
    }

    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Document(error) => return error.hint(),
            Self::Limit(_) => return None,
            Self::UnknownAlgorithm { .. } => {
                "upgrade kpm; if this is the newest, get a fresh copy".into()
            }
            Self::WrongId { document, .. } => {
                format!("check the ID with the {}, by a route that you trust", owner_of(document))
            }
            Self::RevokedKey { .. } => {
                "the publisher can sign a good release again with a current key".into()
            }
            Self::RevokedRelease { .. } | Self::Purged(_) => {
                "move to another version, with `kpm update PKG`".into()
            }
            Self::RetiredKeys => "sign with enough current keys, each as `--key NAME`".into(),
            Self::Unlisted { .. } => {
                "ask the publisher for a copy signed with current keys, or take a version that \
                 the registry lists"
                    .into()
            }
            Self::NotGranted { .. } => {
                "sign with the key that holds the grant, or ask the registry's owner for one".into()
            }
            Self::Expired { document: "head", .. } | Self::HeadLivesTooLong { .. } => {
                "check this machine's clock; `kpm install --locked` still works\nto renew the \
                 head, the registry's operator runs `kpm registry refresh`, and a mirror's `kpm \
                 mirror`; offline, connect once"
                    .into()
            }
            Self::Expired { .. } => {
                "check this machine's clock, then tell the registry's operator; `kpm install \
                 --locked` still works"
                    .into()
            }
            _ => "it was damaged or altered after signing: get a fresh copy, and tell its source"
                .into(),
        })
    }
}
