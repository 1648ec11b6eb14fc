//! LLVM bitcode that is not tied to a processor. Its triple says whether it is for HIP or the CPU.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Api;
use crate::{ParseError, text};

/// The processors that clang can compile a bitcode file for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BitcodeTarget {
    Amdgcn,
    /// Linux only, like `Aarch64`.
    X86_64,
    Aarch64,
}

impl BitcodeTarget {
    const ALL: [Self; 3] = [Self::Amdgcn, Self::X86_64, Self::Aarch64];

    pub(crate) fn api(self) -> Api {
        if self == Self::Amdgcn { Api::Hip } else { Api::Cpu }
    }

    /// For a CPU, this is its [`Machine::family`](super::cpu::Machine::family).
    pub fn family(self) -> &'static str {
        match self {
            Self::Amdgcn => "amdgcn",
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "aarch64",
        }
    }
}

impl FromStr for BitcodeTarget {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.trim().to_ascii_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|target| target.to_string() == lower).ok_or_else(|| {
            let choices = format!("write one of {}", text::join(Self::ALL));
            ParseError::new(text, "a bitcode target", choices)
        })
    }
}

impl fmt::Display for BitcodeTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "llvm-{}", self.family())
    }
}

serde_as_text!(BitcodeTarget);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bitcode {
    pub target: BitcodeTarget,
    /// The major version of the LLVM that wrote it. No older one can read it.
    pub llvm: u16,
    /// The AMD code object version whose hidden arguments it reads. It compiles only to that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_version: Option<u8>,
}
