//! Which kernel binary loads on which device, and why.
//!
//! `check` tests one variant, `select` ranks a module's variants, `plan` does so for a whole
//! release, and `assign` applies a lockfile's pins. When nothing fits, `NoMatch` says why and what
//! would help. `docs/reference/choosing.md` states the rules.
//!
//! This crate is pure: no network, clock or environment.
//!
//! **Internal.** The `kpm` command and `kpm-runtime` pin this crate exactly, and any release may
//! change its items.

#![doc(hidden)]

pub mod alternatives;
mod assign;
pub mod builds;
pub mod common_gpus;
mod complete;
mod coverage;
pub mod library;
mod newest;
mod no_match;
mod occupancy;
mod plan;
mod rules;
mod select;
mod slimming;
#[cfg(feature = "solve")]
pub mod solve;
#[cfg(test)]
mod tests;

pub use assign::{AssignError, Assignment, assign};
pub use complete::{Choices, complete};
pub use coverage::{best_table, covers, frozen_from, serves};
pub use newest::{newest, newest_supported};
pub use no_match::NoMatch;
pub use occupancy::Occupancy;
pub use plan::plan;
pub use rules::check;
pub use rules::cuda::CudaRejection;
pub use rules::rejection::Rejection;
pub use select::{Options, Ranking, select, why_chosen, why_outranked};
pub use slimming::Slimming;
