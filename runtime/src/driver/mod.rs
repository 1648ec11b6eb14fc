//! Finding this machine's devices and running code on them, with no SDK and nothing linked.
//!
//! Each API implements [`Driver`] over a vendor's library, which is opened on first use and never
//! closed. All of that runs the vendor's code, so the CLI does it in a child process.

use std::ffi::c_void;
use std::path::PathBuf;

use kpm_format::api::Api;
use kpm_format::kernel::Kernel;
use kpm_format::launch::Scalar;
use kpm_format::{Code, Profile};
use kpm_store::files::path_from_env;
use serde::{Deserialize, Serialize};

mod cpu;
mod cuda;
mod hip;
mod library;
mod opencl;
mod stream_api;
mod vulkan;

pub use hip::{rocm_folder, set_python_path};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalDevice {
    pub name: String,
    pub profile: Profile,
    pub class: DeviceClass,
    /// How its driver finds it again, in a process with the same environment.
    pub(crate) ordinal: usize,
    pub uuid: Option<String>,
    /// Such as `0000:c2:00.0`.
    pub pci: Option<String>,
    /// What a user should know about it, such as an override that is in force.
    pub warnings: Vec<String>,
}

impl LocalDevice {
    /// Whether it is an AMD GPU described from files, because no HIP runtime was available yet.
    pub(crate) fn is_predicted(&self) -> bool {
        matches!(&self.profile, Profile::Hip(gpu) if gpu.driver.is_none())
    }
}

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceClass {
    Discrete,
    Integrated,
    Cpu,
    /// A GPU API implemented on the CPU, such as PoCL or lavapipe.
    Software,
}

impl DeviceClass {
    pub fn is_gpu(self) -> bool {
        self < Self::Cpu
    }
}

/// Why an API has no device. Each holds a clause with the evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum NoDevice {
    /// There is no driver, it sees no device, or a variable hides them all.
    #[error("{0}")]
    Absent(String),
    /// There may be a device, but querying it failed.
    #[error("the probe failed: {0}")]
    Failed(String),
}

/// A driver's error: the call, the error's name, and any log.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct DriverError(pub String);

pub trait Driver: Sync {
    /// The devices that the environment leaves visible. Never an empty list.
    fn probe(&self) -> Result<Vec<LocalDevice>, NoDevice>;

    /// Gives verified bytes to the device. IR that the driver takes is compiled on the way.
    fn load(
        &self,
        device: &LocalDevice,
        code: &Code,
        bytes: &[u8],
    ) -> Result<Box<dyn Loaded>, DriverError>;

    /// Whether [`Self::compile`] can turn this IR into a binary that is worth keeping.
    fn compiles(&self, _code: &Code) -> bool {
        false
    }

    /// Compiles IR to a binary for this device and driver, and says what kind of binary it is.
    fn compile(
        &self,
        _device: &LocalDevice,
        code: &Code,
        _bytes: &[u8],
    ) -> Result<(Code, Vec<u8>), DriverError> {
        Err(DriverError(format!("this driver gives no binary for {code}")))
    }

    /// Compiles the API's own source language to a binary for this device and driver.
    fn build_source(
        &self,
        _device: &LocalDevice,
        _source: &[u8],
        _options: &str,
    ) -> Result<Vec<u8>, DriverError> {
        Err(DriverError("this driver compiles no source".into()))
    }
}

/// A module on a device. Dropping it unloads it.
pub trait Loaded: Send + Sync {
    /// Runs a kernel. With host buffers, or with no stream, it has finished when this returns.
    ///
    /// # Safety
    /// The arguments must be those that the kernel expects, and its buffers large enough.
    #[expect(unsafe_code)]
    unsafe fn launch(&self, call: Call<'_, '_>) -> Result<(), DriverError>;
}

pub struct Call<'call, 'data> {
    pub(crate) kernel: &'call Kernel,
    /// Blocks, not threads, under every API.
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) is_cooperative: bool,
    pub(crate) dynamic_shared_bytes: u32,
    /// A CUDA or HIP stream.
    pub(crate) stream: Option<*mut c_void>,
    /// Hidden ones included.
    pub(crate) arguments: Vec<Value<'data>>,
}

pub enum Value<'a> {
    /// Its little-endian bytes, then zeros.
    Scalar(Scalar, [u8; 8]),
    /// Host memory that is copied to the device.
    Input(&'a [u8]),
    /// Host memory that is copied to the device, and back afterwards.
    Output(&'a mut [u8]),
    /// An address on the device, with its size in bytes if that is known.
    Pointer(u64, Option<usize>),
    /// Bytes that are passed by value, and buffers whose addresses go into them at these offsets.
    Struct(Vec<u8>, Vec<(usize, Value<'a>)>),
}

impl Value<'_> {
    /// Every API takes this.
    pub(crate) const NULL: Self = Self::Pointer(0, None);
}

/// `None` for an API that kpm packages and resolves, but cannot run.
pub fn driver(api: Api) -> Option<&'static dyn Driver> {
    match api {
        Api::OpenCl => Some(&opencl::OpenCl),
        Api::Cuda => Some(&cuda::Cuda),
        Api::Vulkan => Some(&vulkan::Vulkan),
        Api::Hip => Some(&hip::Hip),
        Api::Cpu => Some(&cpu::Cpu),
        _ => None,
    }
}

pub fn probe(api: Api) -> Result<Vec<LocalDevice>, NoDevice> {
    driver(api)
        .ok_or_else(|| NoDevice::Absent(format!("kpm does not detect {api} devices")))?
        .probe()
}

/// `$KPM_SYSROOT` relocates `/sys`, `/dev` and `/opt`.
fn system_path(path: &str) -> PathBuf {
    path_from_env("KPM_SYSROOT").unwrap_or_else(|| "/".into()).join(path)
}

/// The usual groups of 8, 4, 4, 4 and 12 digits.
fn format_uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
