//! Readers for kernel binaries and the containers they come in.
//!
//! [`entries`] splits a file into variants, and [`Entry::read`] says what each one is. What it
//! says comes from the variant's own bytes: a container's label, like an author's declaration, is
//! only checked against them. Readers borrow their input, check every bound and do no I/O.

pub(crate) mod bitcode;
mod bundle;
mod codec;
mod container;
mod cpu;
mod cubin;
mod dxil;
pub(crate) mod elf;
mod entry;
mod error;
mod fatbin;
mod hsaco;
mod inspected;
mod ltoir;
mod metallib;
mod ptx;
pub(crate) mod region;
pub(crate) mod sniff;
pub(crate) mod spirv;
#[cfg(test)]
pub(crate) mod tests;
mod zebin;

pub use container::{ContainerFormat, Found, find_containers};
pub use entry::{Entry, entries};
pub use error::BinaryError;
pub use inspected::Inspected;
pub use sniff::is_device_code;
pub use spirv::vulkan::{Binding, Descriptor, ShaderInterface, shader_interfaces};
