//! Why a file could not be read.

use kpm_format::limits::LimitError;
use kpm_format::{Diagnostic, Target, symbol, text};

pub(super) type Result<T, E = BinaryError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BinaryError {
    #[error("not a kernel file: {evidence}")]
    Unrecognised { evidence: String },

    /// A file type that kpm recognises, but cannot ship to a device.
    #[error("kpm cannot use {what}")]
    Unsupported { what: String, hint: &'static str },

    /// Code that a driver loads only after a linker has run.
    #[error("kpm cannot use {what}")]
    Unlinked { what: String, hint: &'static str },

    #[error("damaged {format} at byte {offset}: {problem}")]
    Damaged { format: &'static str, offset: usize, problem: String },

    #[error(
        "the bitcode is tied to one processor by {attribute}, \
         so clang would silently build wrong or slow code for any other"
    )]
    TargetInBitcode { attribute: String, llvm: u16 },

    #[error("the container holds no device code")]
    EmptyContainer,

    #[error("declared as `{declared}`, but its bytes say {actual}")]
    Contradiction { declared: Target, actual: String },

    #[error("its container's label is wrong: the bytes say {actual}")]
    Mislabelled { actual: String },

    /// Offsets in `problem` count from the start of the entry's plain bytes.
    #[error("entry `{label}` at byte {offset}: {problem}")]
    InEntry { label: String, offset: usize, problem: Box<BinaryError> },

    #[error(transparent)]
    Limit(#[from] LimitError),
}

impl BinaryError {
    pub(super) fn unsupported(what: impl Into<String>, hint: &'static str) -> Self {
        Self::Unsupported { what: what.into(), hint }
    }

    /// `undefined` are the symbols that the code needs, of which the message names the first.
    pub(super) fn unlinked(code: &str, undefined: &[&[u8]], hint: &'static str) -> Self {
        let what = match undefined.first().map(|name| String::from_utf8_lossy(name)) {
            Some(name) => {
                let name = text::excerpt(&symbol::demangled(&name));
                format!("{code} that needs `{name}` and does not define it")
            }
            None => code.into(),
        };
        Self::Unlinked { what, hint }
    }

    /// What it is, if it is sound code that no driver loads.
    pub fn unusable(&self) -> Option<&str> {
        match self {
            Self::Unsupported { what, .. } | Self::Unlinked { what, .. } => Some(what),
            _ => None,
        }
    }

    /// For a version or value that was not defined when this kpm was written.
    pub(super) fn too_new(what: impl Into<String>) -> Self {
        Self::unsupported(what, "if the file comes from a newer toolchain, upgrade kpm")
    }
}

impl Diagnostic for BinaryError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Unrecognised { .. } => {
                "kpm reads cubins, PTX, Tile IR, LTO IR, fat binaries, AMD code objects, offload bundles, \
                 SPIR-V, LLVM bitcode, zebins, DXIL, metallibs and CPU shared objects"
            }
            Self::Unsupported { hint, .. } | Self::Unlinked { hint, .. } => hint,
            Self::Damaged { .. } => "the file may be cut short or altered; build or copy it again",
            Self::TargetInBitcode { llvm, .. } => {
                return Some(format!(
                    "if it uses no built-in or wavefront size of that processor, strip it:\n\
                     llvm-dis-{llvm} IN.bc -o - \
                     | sed -E 's/\"(target-cpu|target-features|tune-cpu)\"=\"[^\"]*\"//g' \
                     | llvm-as-{llvm} -o OUT.bc"
                ));
            }
            Self::EmptyContainer => "build it with at least one GPU target",
            Self::Contradiction { .. } => "correct the `target`, or build the file for it",
            Self::Mislabelled { .. } => "build the container again, with the entry's real target",
            Self::InEntry { problem, .. } => return problem.hint(),
            Self::Limit(limit) => return limit.hint(),
        };
        Some(hint.into())
    }
}
