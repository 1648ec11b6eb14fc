//! The GPU code inside whole libraries and programs: finding, summarising and slimming it.

mod containers;
mod embedded;
mod host;
mod passed_over;
mod search;
mod slim;
mod survey;
#[cfg(test)]
mod tests;

pub use containers::{Container, Contents, bundle_of, containers};
pub use host::{FileKind, Placement, host_of};
pub use passed_over::PassedOver;
pub use search::{Found, Packaging, Search, find_containers};
pub use slim::{Span, slim};
pub use survey::{Survey, survey};

pub use crate::fatbin::header as fatbin_header;
