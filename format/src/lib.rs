//! What kpm stores: its documents, names, targets and manifest, and the shared error type.
//!
//! This crate is pure: no network, clock or environment. `docs/reference/formats.md` specifies the
//! bytes.
//!
//! **Internal.** The `kpm` command and `kpm-runtime` pin this crate exactly. The stored formats are
//! stable, and any release may change these Rust items.

#![doc(hidden)]

#[macro_use]
mod macros;

pub mod api;
pub mod archive;
pub mod blob;
mod code;
mod digest;
pub mod document;
mod environment;
mod error;
pub mod index;
pub mod kernel;
pub mod known_answer;
pub mod launch;
pub mod library;
pub mod limits;
pub mod lockfile;
pub mod manifest;
mod name;
mod profile;
mod redact;
pub mod release;
mod requirement;
pub mod symbol;
pub mod table;
pub mod tarball;
mod target;
mod target_list;
pub mod text;
mod toml_file;
pub mod triton;
mod version;

pub use code::{Code, Opaque};
pub use digest::{Digest, Hasher};
pub use environment::Environment;
pub use error::{Diagnostic, Error, ErrorKind, ParseError, Result, ResultExt};
pub use name::{ModuleName, Namespace, PackageName};
pub use profile::{Fleet, Profile, ProfileSpec, TypedProfile};
pub use redact::redact;
pub use requirement::{Declared, Requirement};
pub use target::Target;
pub use target_list::{TargetList, Wanted};
pub use version::{DriverRange, DriverVersion, MajorMinor};
