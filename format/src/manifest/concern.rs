//! The values of `allow`.

use std::fmt;

use serde::Deserialize;

/// Something that `kpm pack` refuses, unless the manifest names it under `allow`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Concern {
    Source,
    Paths,
    DebugInfo,
    EmbeddedIr,
    KernelMismatch,
    PrivateKey,
    /// Content that the audit could not read.
    Unreadable,
}

impl Concern {
    pub const ALL: [Self; 7] = [
        Self::Source,
        Self::Paths,
        Self::DebugInfo,
        Self::EmbeddedIr,
        Self::KernelMismatch,
        Self::PrivateKey,
        Self::Unreadable,
    ];
}

impl fmt::Display for Concern {
    /// As written under `allow`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Source => "source",
            Self::Paths => "paths",
            Self::DebugInfo => "debug-info",
            Self::EmbeddedIr => "embedded-ir",
            Self::KernelMismatch => "kernel-mismatch",
            Self::PrivateKey => "private-key",
            Self::Unreadable => "unreadable",
        })
    }
}
