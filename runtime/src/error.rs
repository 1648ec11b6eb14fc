//! The error that applications see. It wraps kpm's own, so that no inner crate's type is public.

use std::fmt;

use kpm_format::ErrorKind as Inner;

/// Why something could not be loaded. It prints what failed, the evidence and the next step. The
/// wording is for people and may change, so programs should match on [`Self::kind`].
#[derive(Clone)]
pub struct Error(pub(crate) kpm_format::Error);

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such project, package, module or kernel.
    NotFound,
    /// It is in the lockfile, but not in the store or bundle. The error gives the command to run.
    NotInstalled,
    /// No variant fits the device, or the project's policy forbids the one that does.
    NothingFits,
    /// A signature or digest is wrong, or the release was revoked.
    Integrity,
    /// An argument is malformed.
    InvalidArgument,
    /// A driver refused to load or launch the code.
    Driver,
    /// Anything else, such as a file that cannot be read.
    Other,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        match self.0.kind {
            Inner::NotFound => ErrorKind::NotFound,
            Inner::NotInstalled => ErrorKind::NotInstalled,
            Inner::NothingFits => ErrorKind::NothingFits,
            Inner::Integrity => ErrorKind::Integrity,
            Inner::Usage => ErrorKind::InvalidArgument,
            Inner::Driver => ErrorKind::Driver,
            Inner::Failure | Inner::Denied | Inner::NeedsUpgrade => ErrorKind::Other,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message.replace('\n', "\n  "))?;
        let mut hints = self.0.hint.iter().flat_map(|hint| hint.lines());
        hints.try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

/// `main` prints an error through `Debug`, and the explanation is what its reader needs.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Error> for kpm_format::Error {
    fn from(error: Error) -> Self {
        error.0
    }
}
