//! How an operation tells its caller what happens.

use std::fmt;
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar};
use kpm_format::{Code, PackageName, Profile, Result, text};
use semver::Version;

pub trait Reporter: Send + Sync {
    fn report(&self, event: Event);

    /// A bar that the operation advances, and drops when it is done.
    fn progress(&self, _verb: &'static str, _total: u64, _unit: Unit) -> ProgressBar {
        ProgressBar::hidden()
    }

    /// Asks for a secret. `None` if there is nobody to ask.
    fn ask_secret(&self, _prompt: &str) -> Result<Option<String>> {
        Ok(None)
    }
}

/// Drops every event.
pub struct Silent;

impl Reporter for Silent {
    fn report(&self, _: Event) {}
}

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Steps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Something was done. The verb is like `Packed`.
    Status(&'static str),
    Note,
    Warning,
}

/// Events that a program may act on have their own variants. The rest are a `Message`, for people.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Message(Level, String),
    /// No binary fits, so some modules will be compiled on the machine.
    IrFallback {
        package: PackageName,
        profile: Profile,
        code: Code,
        modules: usize,
    },
    /// The device matches no profile. `near` says why each similar one does not apply.
    Unpinned {
        package: PackageName,
        profile: Profile,
        near: Vec<String>,
    },
    Yanked {
        package: PackageName,
        version: Version,
        reason: String,
    },
    /// A registry or publisher could not be refreshed. `cause` is `None` when working offline.
    StaleRevocations {
        source: String,
        age: Option<Duration>,
        cause: Option<String>,
    },
}

impl Event {
    pub fn level(&self) -> Level {
        match self {
            Self::Message(level, _) => *level,
            Self::StaleRevocations { cause: None, .. } => Level::Note,
            _ => Level::Warning,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(_, message) => f.write_str(message),
            Self::IrFallback { package, profile, code, modules } => write!(
                f,
                "IR fallback on `{profile}`: `{package}` uses {code} for {}\n\
                 it is compiled on the machine, so the code can change with the driver; \
                 `kpm freeze` compiles it once",
                text::count(*modules, "module")
            ),
            Self::Unpinned { package, profile, near } => write!(
                f,
                "`{profile}` matches none of the project's profiles, so its code from `{package}` \
                 is not pinned\n{}a driver update could change it; to pin it, run `kpm profile add \
                 NAME{}`",
                near.iter().map(|reason| format!("{reason}\n")).collect::<String>(),
                profile.as_argument(" ")
            ),
            Self::Yanked { package, version, reason } => {
                let colon = if reason.is_empty() { "" } else { ": " };
                let reason = text::escape_controls(reason);
                write!(f, "`{package}` {version} has been yanked{colon}{reason}")
            }
            Self::StaleRevocations { source, age, cause } => {
                let age = age.map_or("an unknown time".into(), |it| HumanDuration(it).to_string());
                write!(f, "revocations from {source} were last refreshed {age} ago")?;
                cause.iter().try_for_each(|cause| write!(f, "\n{cause}"))
            }
        }
    }
}
