//! A consumer's work: editing a project, locking it, installing it, and explaining the result.
//!
//! Every operation takes a [`Context`], and tells its [`Reporter`] what happens. Start reading at
//! [`install::install`]. Each module below uses only those that come before it.
//!
//! | Module | Holds |
//! |---|---|
//! | [`machine`] | this machine's devices and compilers, and the worker process |
//! | [`spec`], [`variants`], [`archive`], [`inputs`], [`module_names`] | what users name, and reading it |
//! | [`Project`], [`registry`], [`devices`] | the manifest and lockfile, and what they refer to |
//! | [`sources`] | registries, archives and folders, read through the store |
//! | [`lock`] | solving versions, pinning code, and enforcing budgets |
//! | [`libraries`] | choosing a whole library's build, unpacking it, and installing it for Python |
//! | [`triton`] | whether a recorded package serves an environment |
//! | [`install`] | choosing each device's code, fetching it, and compiling IR |
//! | [`analyze`], [`export`], [`edit`], [`slim`] | the other commands |
//!
//! **Internal.** The `kpm` command pins this crate exactly, and any release may change its items.

#![doc(hidden)]

pub mod analyze;
pub mod archive;
mod context;
pub mod devices;
pub mod docker_login;
pub mod edit;
pub mod export;
pub mod inputs;
pub mod install;
pub mod libraries;
pub mod lock;
pub mod machine;
pub mod module_names;
mod project;
pub mod registry;
mod reporter;
pub mod slim;
pub mod sources;
pub mod spec;
pub mod triton;
pub mod variants;

pub use context::{Context, Draft, DraftPacker, Settings};
pub use project::{Project, bundle_to_read, lock_folder};
pub use reporter::{Event, Level, Reporter, Silent, Unit};
