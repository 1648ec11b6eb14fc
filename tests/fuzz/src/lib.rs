//! The bodies of the fuzz targets. `tests/fuzz/run` gives them to libFuzzer, and `cargo test` runs
//! each over its seeds and over the findings that were kept.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "how a check fails")]

mod builds;
pub mod campaign;
mod checks;
mod choosing;
pub mod forgery;
pub mod libraries;
#[cfg(test)]
mod properties;
mod seeds;
pub mod targets;
