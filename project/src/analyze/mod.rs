//! Answering questions about code without installing it.

pub mod check;
pub mod diff;
pub mod explain;
pub mod listing;
