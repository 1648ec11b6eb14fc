//! The store, which holds what is installed on a machine, and bundles, which carry part of one.
//!
//! Reading verifies every byte and writes nothing. The `write` feature adds the rest.
//!
//! **Internal.** The `kpm` command and `kpm-runtime` pin this crate exactly. The stored formats are
//! stable, and any release may change these Rust items.

#![doc(hidden)]

#[cfg(feature = "write")]
pub mod atomic;
pub mod bundle;
#[cfg(feature = "write")]
pub mod bundle_writer;
mod compiled;
pub mod files;
mod packed;
mod reader;
#[cfg(feature = "write")]
mod writer;

pub use compiled::{CompileKey, Compiled};
pub use packed::Packed;
pub use reader::{Store, home};
#[cfg(feature = "write")]
pub use writer::{
    BuildIndex, Claim, IndexedFile, StoreWriter, StoredBuild, files_under, unless_read_only,
};
