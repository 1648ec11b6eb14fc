//! The operations behind the commands. They report through a `Shell` and return data.

pub(crate) mod import;
