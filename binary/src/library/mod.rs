//! The GPU code inside whole libraries and programs: finding, summarising and slimming it.

mod embedded;
mod host;
mod passed_over;
mod search;
mod slim;
mod survey;
#[cfg(test)]
mod tests;

pub use host::{FileKind, Placement};
pub use passed_over::PassedOver;
pub use search::{Found, Packaging, Search, find_containers};
pub use slim::{Span, slim};
pub use survey::{Survey, survey};
