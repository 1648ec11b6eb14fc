//! Answering questions about code without installing it.

pub mod check;
pub mod diff;
pub mod explain;
pub mod libraries;
mod library_listing;
pub mod listing;
