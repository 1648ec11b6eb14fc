//! Load the compute kernels that `kpm install` fetched.
//!
//! ```no_run
//! let project = kpm_runtime::Project::discover()?;
//! let gemm = project.package("acme/blas")?.module("gemm")?;
//! println!("{} for {}: {} bytes", gemm.kind(), gemm.target(), gemm.bytes().len());
//! # Ok::<(), kpm_runtime::Error>(())
//! ```
//!
//! Every byte is verified from the lockfile down. Loading uses no network and no clock, writes
//! nothing, and links no vendor's library.

mod bundle;
mod compiled;
mod contents;
mod device;
mod driver;
mod error;
mod launch;
mod module;
mod package;
mod project;
mod store;

pub use device::Device;
pub use error::{Error, ErrorKind};
pub use launch::{Argument, Launch};
pub use module::{Kernel, Module};
pub use package::Package;
pub use project::Project;

/// For the `kpm` command alone. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    pub mod bundle {
        pub use crate::bundle::{DESCRIPTION, Description, has_extension, is_bundle, is_packed};
        pub use crate::project::{bundle_of, named_project, sole_bundle_in};
    }
    pub use crate::compiled::{CompileKey, Compiled};
    pub use crate::device::{Selector, api_of, device_with_profile, read_profile};
    pub use crate::driver::{
        DeviceClass, Driver, LocalDevice, NoDevice, driver, probe, rocm_folder,
    };
    pub use crate::error::Fault;
    pub use crate::launch::{argument_from_bytes, bind};
    pub use crate::module::code_of;
    pub use crate::package::{apis_of, files_digest};
    pub use crate::project::{find_upwards, read_document, read_lockfile};
    pub use crate::store::{Store, home};
}
