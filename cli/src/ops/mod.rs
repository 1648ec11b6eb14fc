//! The operations behind the commands. They report through a `Shell` and return data.

pub(crate) mod archive;
pub(crate) mod blocking;
pub(crate) mod budgets;
pub(crate) mod check;
pub(crate) mod clang;
pub(crate) mod compile;
pub(crate) mod devices;
pub(crate) mod diff;
pub(crate) mod explain;
pub(crate) mod export;
pub(crate) mod import;
pub(crate) mod install;
pub(crate) mod keys;
pub(crate) mod listing;
pub(crate) mod lock;
pub(crate) mod pack;
pub(crate) mod probe;
pub(crate) mod project;
pub(crate) mod publish;
pub(crate) mod sources;
pub(crate) mod spec;
pub(crate) mod store;
pub(crate) mod test;
pub(crate) mod update;
pub(crate) mod variants;
pub(crate) mod worker;
