//! CPUs, whose kernels are plain C functions in a shared object.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{MajorMinor, ParseError, text};

/// Features beyond the x86-64 levels.
pub(crate) const X86_64_FEATURES: &[&str] = &[
    "avxvnni",
    "avx512vnni",
    "avx512vbmi",
    "avx512bf16",
    "avx512fp16",
    "amx-tile",
    "amx-int8",
    "amx-bf16",
];

/// aarch64 has no levels, so code lists the features that it needs, by their Linux names.
pub(crate) const AARCH64_FEATURES: &[&str] =
    &["atomics", "asimdhp", "asimddp", "i8mm", "bf16", "sve", "sve2", "sme"];

/// Features whose compiler name differs from their Linux name.
const FEATURE_ALIASES: &[(&str, &str)] =
    &[("lse", "atomics"), ("fp16", "asimdhp"), ("dotprod", "asimddp")];

/// A feature's name in `-march`.
pub fn compilers_name(feature: &str) -> &str {
    FEATURE_ALIASES.iter().find(|(_, linux)| *linux == feature).map_or(feature, |alias| alias.0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Machine {
    /// With its level, 1 to 4. Each level includes those below it.
    X86_64 {
        level: u8,
    },
    Aarch64,
}

impl Machine {
    /// The name without a level.
    pub fn family(self) -> &'static str {
        match self {
            Self::X86_64 { .. } => "x86-64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub(crate) fn known_features(self) -> &'static [&'static str] {
        match self {
            Self::X86_64 { .. } => X86_64_FEATURES,
            Self::Aarch64 => AARCH64_FEATURES,
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86_64 { level: level @ 2.. } => write!(f, "x86-64-v{level}"),
            _ => f.write_str(self.family()),
        }
    }
}

/// An instruction set, such as `x86-64-v3` or `aarch64+sve`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuTarget {
    pub machine: Machine,
    pub features: BTreeSet<&'static str>,
}

impl From<Machine> for CpuTarget {
    fn from(machine: Machine) -> Self {
        Self { machine, features: BTreeSet::new() }
    }
}

impl FromStr for CpuTarget {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| ParseError::new(text, "a CPU target", why);
        let lower = text.trim().to_ascii_lowercase().replace('_', "-");
        let mut parts = lower.split('+');
        let machine = match parts.next().unwrap_or_default().replace("amd64", "x86-64").as_str() {
            "x86-64" | "x86-64-v1" => Machine::X86_64 { level: 1 },
            "x86-64-v2" => Machine::X86_64 { level: 2 },
            "x86-64-v3" => Machine::X86_64 { level: 3 },
            "x86-64-v4" => Machine::X86_64 { level: 4 },
            "aarch64" | "arm64" | "armv8-a" => Machine::Aarch64,
            _ => {
                let shape =
                    "write `x86-64`, `x86-64-v2` to `-v4`, or `aarch64` with features like `+sve`";
                return Err(invalid(shape.into()));
            }
        };
        let known = machine.known_features();
        let features = parts.map(|typed| {
            let name =
                FEATURE_ALIASES.iter().find(|(alias, _)| *alias == typed).map_or(typed, |a| a.1);
            known.iter().copied().find(|feature| *feature == name).ok_or_else(|| {
                invalid(format!("the features of {} are {}", machine.family(), text::join(known)))
            })
        });
        Ok(Self { machine, features: features.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for CpuTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.machine)?;
        self.features.iter().try_for_each(|feature| write!(f, "+{feature}"))
    }
}

/// The C library that code needs, or that a machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Libc {
    Glibc(MajorMinor),
    Musl,
}

impl FromStr for Libc {
    type Err = ParseError;

    /// Accepts `musl`, `glibc-2.36` and `2.36`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.trim().to_ascii_lowercase();
        if lower == "musl" {
            return Ok(Self::Musl);
        }
        let version = lower.trim_start_matches("glibc").trim_start_matches(['-', '_', ' ']).parse();
        version.map(Self::Glibc).map_err(|_| {
            ParseError::new(text, "a C library", "write `musl` or a glibc version, such as `2.36`")
        })
    }
}

impl fmt::Display for Libc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Glibc(version) => write!(f, "glibc-{version}"),
            Self::Musl => f.write_str("musl"),
        }
    }
}

serde_as_text!(CpuTarget, Libc);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Os {
    #[default]
    Linux,
    Macos,
    Windows,
}

/// A shared object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharedObject {
    pub target: CpuTarget,
    pub os: Os,
    /// The oldest C library that has every symbol it uses. Absent when it uses none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub libc: Option<Libc>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CpuProfile {
    pub arch: CpuTarget,
    pub runtime: Libc,
    #[serde(default)]
    pub os: Os,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree() {
        let canonical = |text: &str| text.parse::<CpuTarget>().unwrap().to_string();
        assert_eq!(canonical("X86_64_V3"), "x86-64-v3");
        assert_eq!(canonical("arm64+sve+dotprod"), "aarch64+asimddp+sve");
        assert!("x86-64-v3+sve".parse::<CpuTarget>().is_err());
    }
}
