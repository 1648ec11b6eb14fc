//! Keys, signed documents and the trust rules. `docs/trust.md` explains them.
//!
//! A [`Chain`], a [`VerifiedHead`] or a [`VerifiedRelease`] can be had only by verifying, so code
//! that holds one cannot have skipped a check. This crate is pure: time and randomness are passed
//! in. It is internal to kpm, and its Rust items are not stable.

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
