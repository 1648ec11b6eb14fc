//! NVIDIA GPUs under CUDA.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::document::is_default;
use crate::{DriverVersion, MajorMinor, ParseError};

/// A compute capability. The last digit is the minor: 121 is 12.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sm(pub u16);

impl Sm {
    pub fn major(self) -> u16 {
        self.0 / 10
    }
}

/// How far beyond its own architecture code may run, from least to most specific.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    Plain,
    /// `f`: later members of the same family.
    Family,
    /// `a`: this architecture alone.
    Exact,
}

/// What a cubin or PTX file was compiled for, such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CudaTarget {
    pub sm: Sm,
    pub suffix: Suffix,
}

impl CudaTarget {
    /// `compute_90a`: the name of this target as PTX.
    pub(crate) fn virtual_name(self) -> String {
        self.to_string().replace("sm_", "compute_")
    }
}

impl FromStr for CudaTarget {
    type Err = ParseError;

    /// Accepts `sm_90a`, `SM90a`, `cc90`, `90a` and `9.0a`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| ParseError::new(text, "an NVIDIA target", why);
        let lower = text.trim().to_ascii_lowercase();
        let bare = ["sm", "cc"].iter().find_map(|p| lower.strip_prefix(p)).unwrap_or(&lower);
        let bare = bare.strip_prefix(['_', '-']).unwrap_or(bare);
        let (digits, suffix) = match (bare.strip_suffix('a'), bare.strip_suffix('f')) {
            (Some(digits), _) => (digits, Suffix::Exact),
            (_, Some(digits)) => (digits, Suffix::Family),
            _ => (bare, Suffix::Plain),
        };
        let digits = match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => digits.to_owned(),
        };
        let number = digits.parse().ok().filter(|_| digits.bytes().all(|b| b.is_ascii_digit()));
        match (number, suffix) {
            (Some(major @ 2..=19), _) => Err(invalid(format!("did you mean `{major}.0`?"))),
            (Some(20..90), Suffix::Exact) => Err(invalid("`a` targets start at sm_90a".into())),
            (Some(20..100), Suffix::Family) => Err(invalid("`f` targets start at sm_100f".into())),
            (Some(number @ 20..=999), _) => Ok(Self { sm: Sm(number), suffix }),
            _ => Err(invalid("write it like `sm_86`, `8.6` or `sm_90a`".into())),
        }
    }
}

impl fmt::Display for CudaTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.suffix {
            Suffix::Plain => "",
            Suffix::Family => "f",
            Suffix::Exact => "a",
        };
        write!(f, "{}{suffix}", self.sm)
    }
}

impl FromStr for Sm {
    type Err = ParseError;

    /// A suffix is accepted and dropped: suffixes belong to code, not to devices.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(|target: CudaTarget| target.sm)
    }
}

impl fmt::Display for Sm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

serde_as_text!(Sm, CudaTarget);

/// Machine code for one architecture.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cubin {
    pub target: CudaTarget,
    /// The CUDA toolkit that assembled it.
    pub toolkit: MajorMinor,
}

/// IR that the driver compiles.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ptx {
    pub target: CudaTarget,
    /// Its `.version` directive.
    pub isa: MajorMinor,
}

/// CUDA's tile-level IR. The driver compiles it, and it is not tied to one architecture.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TileIr {
    /// The bytecode's version, which is that of the first CUDA to read it.
    pub version: MajorMinor,
    /// It uses features that only a compiler with a preview flag accepts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preview: bool,
}

/// Link-time IR. kpm packages it, but it must be linked before a driver can load it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LtoIr {
    pub target: CudaTarget,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CudaProfile {
    pub arch: Sm,
    /// The CUDA version that the driver reports.
    pub runtime: MajorMinor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<DriverVersion>,
    /// The most shared memory a block can opt in to. When absent, the architecture decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_bytes: Option<u32>,
    /// Set for a Jetson chip that kpm's own table lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tegra: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree() {
        for text in ["sm_121a", "SM121A", "12.1a", "121a", "cc121a"] {
            assert_eq!(text.parse::<CudaTarget>().unwrap().to_string(), "sm_121a");
        }
    }

    #[test]
    fn mistakes_are_refused() {
        for text in ["8", "9.0.a", "sm_80a", "sm_90f", "8.10", "sm_+80", "12.1(2.0)", ""] {
            assert!(text.parse::<CudaTarget>().is_err(), "{text}");
        }
    }
}
