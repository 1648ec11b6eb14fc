//! kpm's repository: its layout, its storage, and the client, writer and mirror over them.
//!
//! A repository is only files and holds no secrets. `docs/reference/formats.md` specifies it.
//!
//! **Internal.** The `kpm` command pins this crate exactly. The layout and the routes are stable,
//! and any release may change these Rust items.

#![doc(hidden)]

pub mod api;
mod client;
mod error;
pub mod gc;
mod layout;
mod location;
pub mod mirror;
mod remote;
pub mod scope;
pub mod search;
pub mod storage;
mod survey;
#[cfg(test)]
mod tests;
mod writer;

pub use client::{Client, Expected};
pub use error::RegistryError;
pub use layout::Key;
pub use location::{Location, is_loopback};
pub use remote::{BlobFile, Remote};
pub use reqwest::Url;
pub use writer::{Admitted, BlobSupplier, Published, Writer};
