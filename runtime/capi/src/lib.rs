//! The C API: a thin layer over `kpm-runtime`. The comments on public items become `kpm.h`.

#![allow(unsafe_code, reason = "this crate is an FFI edge")]
#![allow(non_camel_case_types, reason = "the names are C's")]
#![allow(
    clippy::missing_safety_doc,
    reason = "C's rules for pointers hold, and kpm.h has the rest"
)]

mod boundary;
pub mod devices;
pub mod kernel;
pub mod launch;
pub mod module;
pub mod project;
pub mod status;
