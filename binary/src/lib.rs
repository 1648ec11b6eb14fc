//! Readers for kernel binaries and the containers they come in.
//!
//! [`entries`] splits a file into variants, and [`Entry::read`] identifies each one from its own
//! bytes. A container's label and an author's declaration are only checked against those bytes.
//! Readers borrow their input, check every bound and do no I/O.
//!
//! **Internal.** The `kpm` command and `kpm-runtime` pin this crate exactly, and any release may
//! change its items.

#![doc(hidden)]

pub mod audit;
mod bitcode;
mod codec;
mod container;
mod cpu;
mod cubin;
mod driver_symbols;
mod dxil;
mod elf;
mod entry;
mod error;
mod fatbin;
mod grid_sync;
mod hsaco;
mod inspected;
pub mod library;
mod ltoir;
mod metallib;
mod offload;
mod ptx;
mod region;
mod sniff;
mod spirv;
#[cfg(test)]
mod tests;
mod tile_ir;
mod zebin;

pub use container::ContainerFormat;
pub use entry::{Entry, entries};
pub use error::BinaryError;
pub use inspected::Inspected;
pub use sniff::is_device_code;
pub use spirv::vulkan::{Binding, Descriptor, ShaderInterface, shader_interfaces};
