//! Which kernel binary loads on which device, and why.
//!
//! `check` judges one variant, `select` ranks a module's variants, `plan` does so for a whole
//! release, and `assign` honours a lockfile's pins. When nothing fits, `NoMatch` says why and what
//! would help. `docs/choosing.md` states the rules.
//!
//! This crate is pure: no network, clock or environment.
//!
//! **Not offered.** It is a part of the `kpm` command and of `kpm-runtime`, which pin it exactly.
//! Any release may change these Rust items.

#![doc(hidden)]

mod assign;
pub mod common_gpus;
mod complete;
mod coverage;
mod no_match;
mod occupancy;
mod plan;
mod rules;
mod select;
#[cfg(feature = "solve")]
pub mod solve;
#[cfg(test)]
mod tests;

pub use assign::{AssignError, Assignment, assign};
pub use complete::{complete, newest};
pub use coverage::{best_table, frozen_from, serves};
pub use no_match::NoMatch;
pub use occupancy::Occupancy;
pub use plan::plan;
pub use rules::check;
pub use rules::cuda::CudaRejection;
pub use rules::rejection::Rejection;
pub use select::{Options, Ranking, select, why_chosen, why_outranked};
