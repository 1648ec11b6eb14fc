//! The error that every operation returns: what failed, the evidence, and the next step.
//!
//! If callers need to tell a module's failures apart, the module has its own error enum. That
//! implements [`Diagnostic`], so it converts with `?`.

use std::fmt::Display;

use crate::text;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of a failure. The CLI's exit codes follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Any failure that has no class of its own.
    Failure,
    /// The request itself is malformed.
    Usage,
    /// No variant fits the device.
    NothingFits,
    /// A signature or digest is wrong.
    Integrity,
    /// A registry refused access.
    Denied,
    /// There is no such project, package, module or kernel.
    NotFound,
    /// It is in the lockfile, but not in the store or bundle.
    NotInstalled,
    /// A driver refused to load or launch the code.
    Driver,
    /// A newer kpm wrote it. It must not be treated as damaged.
    NeedsUpgrade,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// The first line says what failed, and later lines give the evidence.
    pub message: String,
    /// One suggestion on each line.
    pub hint: Option<String>,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self::of_kind(ErrorKind::Failure, message)
    }

    pub fn of_kind(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hint: None }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::of_kind(ErrorKind::Usage, message)
    }

    /// For an unknown name. The hint is the nearest known one.
    pub fn not_found<'a>(
        message: String,
        typed: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self { kind: ErrorKind::NotFound, message, hint: text::did_you_mean(typed, known) }
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn with_hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn or_hint(self, hint: impl Display) -> Self {
        if self.hint.is_some() { self } else { self.with_hint(hint) }
    }

    /// For a name that is not among `known`.
    pub fn with_known(self, known: impl IntoIterator<Item: Display>) -> Self {
        let known = text::join(known);
        self.with_hint(format!("it has {}", if known.is_empty() { "none" } else { &known }))
    }

    /// Puts what was being attempted above the message.
    pub fn context(self, attempt: impl Display) -> Self {
        Self { message: format!("{attempt}\n{}", self.message), ..self }
    }
}

pub trait ResultExt<T> {
    /// See [`Error::context`].
    fn context(self, attempt: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn context(self, attempt: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| error.into().context(attempt()))
    }
}

/// An error that knows its class and the user's next step.
pub trait Diagnostic: std::error::Error {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Failure
    }

    fn hint(&self) -> Option<String> {
        None
    }
}

impl<E: Diagnostic> From<E> for Error {
    fn from(error: E) -> Self {
        Self { kind: error.kind(), message: error.to_string(), hint: error.hint() }
    }
}

impl Diagnostic for std::io::Error {}

impl Diagnostic for text::EncodingError {
    fn hint(&self) -> Option<String> {
        Some("save the file as UTF-8".into())
    }
}

impl<T: Diagnostic> Diagnostic for Box<T> {
    fn kind(&self) -> ErrorKind {
        T::kind(self)
    }

    fn hint(&self) -> Option<String> {
        T::hint(self)
    }
}

/// Text that does not parse as the expected name, version or target.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {expected}: {problem}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
    problem: String,
}

impl ParseError {
    pub fn new(text: &str, expected: &'static str, problem: impl Into<String>) -> Self {
        Self { text: text::excerpt(text), expected, problem: problem.into() }
    }

    pub fn problem(&self) -> &str {
        &self.problem
    }
}

impl Diagnostic for ParseError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Usage
    }
}
