//! Keys, signed documents and the trust rules. `docs/concepts/trust.md` explains them.
//!
//! Only verifying creates a [`Chain`], a [`VerifiedHead`] or a [`VerifiedRelease`], so code that
//! holds one cannot have skipped a check. This crate is pure: time and randomness are passed in.
//!
//! **Internal.** The `kpm` command and `kpm-runtime` pin this crate exactly. The signed documents
//! are stable, and any release may change these Rust items.

#![doc(hidden)]

mod chain;
mod envelope;
mod error;
mod head;
mod key;
mod keyset;
mod release;
mod root;
mod supplement;
#[cfg(test)]
mod tests;

pub use chain::{Chain, Link, Quorum, Revocations, Succession};
pub use envelope::Envelope;
pub use error::TrustError;
pub use head::{Head, VerifiedHead};
pub use key::{KeyError, PrivateKey, PublicKey};
pub use keyset::{Keyset, Publisher};
pub use release::{Authority, VerifiedRelease};
pub use root::{Root, Roots, Tombstone};
