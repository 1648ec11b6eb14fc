//! The part of the CUDA driver API that kpm uses, from `cuda.h`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::driver::library::{self, functions};
use crate::driver::stream_api::{Stream, StreamApi};
use crate::driver::{DriverError, NoDevice, system_path};
use crate::sync::OnceOk;

pub(super) type Status = c_int;
pub(super) type Handle = *mut c_void;

functions! {
    pub(super) struct Api {
        fn cuInit(c_uint) -> Status;
        fn cuDriverGetVersion(*mut c_int) -> Status;
        fn cuGetErrorName(Status, *mut *const c_char) -> Status;
        fn cuDeviceGetCount(*mut c_int) -> Status;
        fn cuDeviceGet(*mut c_int, c_int) -> Status;
        fn cuDeviceGetName(*mut c_char, c_int, c_int) -> Status;
        fn cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> Status;
        fn cuDeviceGetUuid(*mut [u8; 16], c_int) -> Status;
        fn cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> Status;
        fn cuCtxPushCurrent_v2(Handle) -> Status;
        fn cuCtxPopCurrent_v2(*mut Handle) -> Status;
        fn cuCtxSynchronize() -> Status;
        fn cuModuleLoadDataEx(
            *mut Handle, *const c_void, c_uint, *mut c_int, *mut *mut c_void,
        ) -> Status;
        fn cuModuleUnload(Handle) -> Status;
        fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
        fn cuFuncSetAttribute(Handle, c_int, c_int) -> Status;
        fn cuLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Stream,
            *mut *mut c_void, *mut *mut c_void,
        ) -> Status;
        fn cuLaunchCooperativeKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Stream,
            *mut *mut c_void,
        ) -> Status;
        fn cuStreamSynchronize(Stream) -> Status;
        fn cuMemAlloc_v2(*mut u64, usize) -> Status;
        fn cuMemFree_v2(u64) -> Status;
        fn cuMemcpyHtoD_v2(u64, *const c_void, usize) -> Status;
        fn cuMemcpyDtoH_v2(*mut c_void, u64, usize) -> Status;
        fn cuLinkCreate_v2(c_uint, *mut c_int, *mut *mut c_void, *mut Handle) -> Status;
        fn cuLinkAddData_v2(
            Handle, c_int, *mut c_void, usize, *const c_char, c_uint, *mut c_int, *mut *mut c_void,
        ) -> Status;
        fn cuLinkComplete(Handle, *mut *mut c_void, *mut usize) -> Status;
        fn cuLinkDestroy(Handle) -> Status;
    }
}

functions! {
    /// From CUDA 11.4 on. It gives a MIG instance's own UUID, and not its parent's.
    struct InstanceUuid {
        fn cuDeviceGetUuid_v2(*mut [u8; 16], c_int) -> Status;
    }
}

functions! {
    /// From CUDA 11.8 on, like clusters themselves.
    pub(super) struct Clusters {
        fn cuLaunchKernelEx(*const Config, Handle, *mut *mut c_void, *mut *mut c_void) -> Status;
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct Config {
    pub(super) grid: [c_uint; 3],
    pub(super) block: [c_uint; 3],
    pub(super) dynamic_shared_bytes: c_uint,
    pub(super) stream: Stream,
    pub(super) attributes: *const Attribute,
    pub(super) attribute_count: c_uint,
}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
pub(super) struct Attribute {
    id: c_uint,
    padding: c_uint,
    value: [c_uint; 16],
}

const _: () = assert!(size_of::<Config>() == 56 && size_of::<Attribute>() == 72);

impl Attribute {
    pub(super) fn new(id: c_uint, words: &[c_uint]) -> Self {
        Self { id, padding: 0, value: std::array::from_fn(|at| words.get(at).map_or(0, |it| *it)) }
    }
}

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

pub(super) fn clusters() -> Result<&'static Clusters, NoDevice> {
    static CLUSTERS: OnceOk<Clusters> = OnceOk::new();
    CLUSTERS.get_or_try(|| Clusters::load(library::open(&[LIBRARY])?))
}

const STUB_LIBRARY: Status = 34; // CUDA_ERROR_STUB_LIBRARY
const NO_DEVICE: Status = 100; // CUDA_ERROR_NO_DEVICE
const NO_PTX_COMPILER: Status = 221; // CUDA_ERROR_JIT_COMPILER_NOT_FOUND
const DRIVER_MISMATCH: Status = 803; // CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
const GRID_TOO_LARGE: Status = 720; // CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
const NO_COMPAT: Status = 804; // CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE

/// The driver, opened and initialised once.
pub(super) fn api() -> Result<&'static Api, NoDevice> {
    static API: OnceOk<Api> = OnceOk::new();
    API.get_or_try(initialise)
}

fn initialise() -> Result<Api, NoDevice> {
    let library = match library::open(&[LIBRARY]) {
        Err(NoDevice::Absent(why)) if system_path("dev/nvidiactl").exists() => {
            return Err(NoDevice::Failed(format!("there is a /dev/nvidiactl, but {why}")));
        }
        library => library?,
    };
    let mut api = Api::load(library)?;
    if let Ok(newer) = InstanceUuid::load(library) {
        api.cuDeviceGetUuid = newer.cuDeviceGetUuid_v2;
    }
    // SAFETY: the flags must be zero.
    match unsafe { (api.cuInit)(0) } {
        0 => Ok(api),
        NO_DEVICE => Err(none_visible()),
        STUB_LIBRARY => Err(NoDevice::Failed(
            "libcuda.so.1 is the toolkit's stub, not a driver; take its `stubs` folder off \
             LD_LIBRARY_PATH"
                .into(),
        )),
        status => Err(NoDevice::Failed(api.error("cuInit", status).0)),
    }
}

pub(super) fn none_visible() -> NoDevice {
    NoDevice::Absent(match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(visible) => format!("the driver shows no GPU under CUDA_VISIBLE_DEVICES={visible:?}"),
        Err(_) => "the driver sees no GPU".into(),
    })
}

impl Api {
    pub(super) fn check(&self, call: &str, status: Status) -> Result<(), DriverError> {
        if status == 0 { Ok(()) } else { Err(self.error(call, status)) }
    }

    fn error(&self, call: &str, status: Status) -> DriverError {
        let mut name = std::ptr::null();
        // SAFETY: the driver sets `name` to a static C string, or leaves it null.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            if name.is_null() {
                "an unknown error".into()
            } else {
                CStr::from_ptr(name).to_string_lossy()
            }
        };
        let meaning = match status {
            DRIVER_MISMATCH => {
                "; libcuda and the kernel module are from different drivers, which a reboot often \
                 fixes"
            }
            GRID_TOO_LARGE => "; all its blocks must fit on the GPU at once, so use a smaller grid",
            NO_COMPAT => "; this GPU cannot use a cuda-compat package",
            NO_PTX_COMPILER => "; the driver's PTX compiler, libnvidia-ptxjitcompiler, is missing",
            _ => "",
        };
        DriverError(format!("{call} failed with {name} ({status}){meaning}"))
    }
}

impl StreamApi for Api {
    fn allocate(&self, bytes: usize) -> Result<u64, DriverError> {
        let mut address = 0;
        // SAFETY: `address` outlives the call.
        self.check("cuMemAlloc", unsafe { (self.cuMemAlloc_v2)(&mut address, bytes) })
            .map(|()| address)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: the caller vouches for the address.
        unsafe { (self.cuMemFree_v2)(address) };
    }

    unsafe fn upload(&self, address: u64, host: &[u8]) -> Result<(), DriverError> {
        // SAFETY: the caller vouches for the allocation's size.
        self.check("cuMemcpyHtoD", unsafe {
            (self.cuMemcpyHtoD_v2)(address, host.as_ptr().cast(), host.len())
        })
    }

    unsafe fn download(&self, host: &mut [u8], address: u64) -> Result<(), DriverError> {
        // SAFETY: the caller vouches for the allocation's size.
        self.check("cuMemcpyDtoH", unsafe {
            (self.cuMemcpyDtoH_v2)(host.as_mut_ptr().cast(), address, host.len())
        })
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<(), DriverError> {
        // SAFETY: the caller vouches for the stream.
        self.check("the kernel", unsafe { (self.cuStreamSynchronize)(stream) })
    }
}
