//! A publisher's work: starting, building, importing, packing, testing, freezing and publishing a
//! package, and managing keys and registries.
//!
//! Every operation takes a [`kpm_project::Context`]. Each module uses only those above it.
//!
//! | Module | Holds |
//! |---|---|
//! | `files`, [`keys`], `triton` | the files that a manifest's patterns name; private keys; Triton's launch facts |
//! | [`registry`], [`signer`] | writing to a registry; a publisher's keysets |
//! | [`build`], [`pack`] | sources to variants; variants to a signed archive |
//! | [`new`], [`import`], [`record`], [`mod@test`], [`freeze`], [`publish`], [`owner`] | the other commands |
//!
//! **Internal.** The `kpm` command pins this crate exactly, and any release may change its items.

#![doc(hidden)]

pub mod build;
mod files;
pub mod freeze;
pub mod import;
pub mod keys;
pub mod new;
pub mod owner;
pub mod pack;
pub mod publish;
pub mod record;
pub mod registry;
pub mod signer;
pub mod test;
mod triton;
