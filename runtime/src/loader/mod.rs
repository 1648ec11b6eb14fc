//! The handles that an application holds. Each is opened from the one before it, and keeps that
//! one alive: project, package, module, kernel.

pub(crate) mod kernel;
pub(crate) mod module;
pub(crate) mod package;
pub(crate) mod project;
