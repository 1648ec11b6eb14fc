//! Load and launch the compute kernels that `kpm install` fetched.
//!
//! A [`Project`] has [`Package`]s. A package gives the [`Module`] that suits a [`Device`], and a
//! module has [`Kernel`]s. Every byte is verified from the lockfile down. Loading uses no network
//! and no clock, writes nothing, and links no vendor's library.
//!
//! # Launch a kernel
//!
//! ```
//! use kpm_runtime::{Launch, Project};
//!
//! # std::env::set_current_dir("doc").unwrap();
//! let saxpy = Project::discover()?.package("example/blas")?.kernel("saxpy")?;
//!
//! let (x, mut y) = ([1f32, 2., 3.], [10f32; 3]);
//! let arguments = [3i32.into(), 2f32.into(), x[..].into(), (&mut y[..]).into()];
//! // SAFETY: saxpy touches only the first three elements of each buffer.
//! unsafe { saxpy.launch(Launch::grid([1, 1, 1]), arguments) }?;
//! assert_eq!(y, [12., 14., 16.]);
//! # Ok::<(), kpm_runtime::Error>(())
//! ```
//!
//! # Take the bytes, for any device
//!
//! ```
//! let project = kpm_runtime::Project::open("doc/kernels.kbundle")?;
//! let device = project.device("aarch64")?; // or `cuda:1`, `sm_90@12.4`, a UUID
//! let module = project.package("example/blas")?.module_for("saxpy", &device)?;
//!
//! assert_eq!(module.kind(), "cpu");
//! assert!(module.bytes().starts_with(b"\x7fELF"));
//! assert_eq!(module.kernel("saxpy")?.arguments().unwrap()[2], "x: *const f32");
//! # Ok::<(), kpm_runtime::Error>(())
//! ```
//!
//! # Ship one file
//!
//! `kpm bundle kernels.kbundle` writes all that loading needs, and the executable can hold it.
//!
//! ```
//! static KERNELS: &[u8] = include_bytes!("../doc/kernels.kbundle");
//!
//! let blas = kpm_runtime::Project::from_bytes(KERNELS)?.package("example/blas")?;
//! assert_eq!(blas.version(), "1.0.0");
//! # Ok::<(), kpm_runtime::Error>(())
//! ```
//!
//! # Handle a failure
//!
//! An [`Error`] has a kind for programs, and prints an explanation for people.
//!
//! ```
//! use kpm_runtime::{ErrorKind, Project};
//!
//! let blas = Project::open("doc/kernels.kbundle")?.package("example/blas")?;
//! let error = blas.module("saxpi").unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::NotFound);
//! assert!(error.to_string().ends_with("hint: did you mean `saxpy`?"));
//! # Ok::<(), kpm_runtime::Error>(())
//! ```
//!
//! # What is stable
//!
//! Everything on these pages follows SemVer, apart from the wording of messages and of `Debug`.
//! Every type is `Send` and `Sync`, and none belongs to another crate. The hidden module `internal`
//! and the other `kpm-*` crates are not stable: any release may change them.

#![warn(missing_docs)]

mod contents;
mod default_device;
mod device;
mod error;
mod frames;
mod launch;
mod loader;
mod lookup;
mod sync;

// The `pub` items of these modules are reachable only through `internal`.
#[allow(missing_docs)]
mod driver;
#[allow(missing_docs)]
mod selector;

pub use device::Device;
pub use error::{Error, ErrorKind};
pub use launch::{Argument, Launch};
pub use loader::kernel::Kernel;
pub use loader::module::Module;
pub use loader::package::Package;
pub use loader::project::Project;

/// Only for the `kpm` command and the bindings, which pin this crate exactly. Nothing here is
/// stable, and any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use kpm_format::launch::Scalar;

    pub use crate::device::{api_of, device_with_profile, is_started, read_profile};
    pub use crate::driver::{
        DeviceClass, Driver, LocalDevice, NoDevice, Value, driver, probe, rocm_folder,
        set_python_path,
    };
    pub use crate::launch::{add_binary_facts, argument_from_bytes, argument_of, bind};
    pub use crate::loader::kernel::facts_of;
    pub use crate::loader::module::code_of;
    pub use crate::loader::package::{apis_of, files_digest, is_ir_file, triton_binary};
    pub use crate::loader::project::{
        bundle_of, nearest_project, open_project, parts_of, triton_packages,
    };
    pub use crate::selector::Selector;
}
