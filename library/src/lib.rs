//! Putting a release's builds together: slim or as they were, as files or as wheels.
//!
//! **Internal.** The `kpm` command pins this crate exactly, and any release may change its items.

#![doc(hidden)]

mod copies;
pub mod python_index;
pub mod record;
mod served;
mod slim_build;
mod unpack;
mod wheel;
mod zip_output;

pub use served::{Built, Recipe};
pub use slim_build::SlimBuild;
pub use unpack::{Frames, Unpacked, Written};
pub use wheel::is_written_by_kpm;
pub use zip_output::{ZipOutput, zip_writer};
