//! Changing the manifest and the lockfile, without fetching any code.

pub mod profiles;
pub mod registries;
pub mod remove;
pub mod update;
