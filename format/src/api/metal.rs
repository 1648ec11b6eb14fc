//! Metal: metallib files. kpm packages and resolves them, but does not run them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::MajorMinor;
use crate::document::is_default;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    Macos,
    Ios,
    IosSimulator,
}

impl Platform {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [Self::Macos, Self::Ios, Self::IosSimulator];
        all.into_iter().find(|platform| platform.to_string() == name.replace('_', "-"))
    }

    /// As Apple writes it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Macos => "macOS",
            Self::Ios => "iOS",
            Self::IosSimulator => "iOS Simulator",
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.title().to_lowercase().replace(' ', "-"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metallib {
    pub target: Platform,
    /// The deployment target, which older compilers do not record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub os_version: Option<MajorMinor>,
}

impl fmt::Display for Metallib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "metallib {}", self.target)?;
        self.os_version.iter().try_for_each(|version| write!(f, " ({version} or later)"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MetalProfile {
    pub arch: Platform,
    /// The version of the operating system.
    pub runtime: MajorMinor,
}
