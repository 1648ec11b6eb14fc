//! The part of the HIP runtime that kpm uses, from `hip_runtime_api.h`.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;

use kpm_format::api::hip::AmdTarget;
use kpm_format::{DriverVersion, MajorMinor};

use super::rocm;
use crate::driver::library::{self, functions};
use crate::driver::stream_api::{Stream, StreamApi};
use crate::driver::{DriverError, NoDevice};
use crate::sync::OnceOk;

type Status = c_int;
pub(super) type Handle = *mut c_void;

functions! {
    pub(super) struct Functions {
        fn hipRuntimeGetVersion(*mut c_int) -> Status;
        fn hipGetErrorName(Status) -> *const c_char;
        fn hipGetDeviceCount(*mut c_int) -> Status;
        fn hipGetDevice(*mut c_int) -> Status;
        fn hipSetDevice(c_int) -> Status;
        fn hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> Status;
        fn hipDeviceGetAttribute(*mut c_int, c_int, c_int) -> Status;
        fn hipModuleLoadData(*mut Handle, *const c_void) -> Status;
        fn hipModuleUnload(Handle) -> Status;
        fn hipModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
        fn hipModuleLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Stream,
            *mut *mut c_void, *mut *mut c_void,
        ) -> Status;
        fn hipStreamSynchronize(Stream) -> Status;
        fn hipDeviceSynchronize() -> Status;
        fn hipMalloc(*mut u64, usize) -> Status;
        fn hipFree(u64) -> Status;
        fn hipMemcpyHtoD(u64, *const c_void, usize) -> Status;
        fn hipMemcpyDtoH(*mut c_void, u64, usize) -> Status;
    }
}

functions! {
    /// Early releases of ROCm 5 lack it.
    pub(super) struct Cooperative {
        fn hipModuleLaunchCooperativeKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Stream,
            *mut *mut c_void,
        ) -> Status;
    }
}

functions! {
    struct SinceRocm6 {
        fn hipGetDevicePropertiesR0600(*mut Properties, c_int) -> Status;
    }
}

functions! {
    struct BeforeRocm6 {
        fn hipGetDeviceProperties(*mut Properties, c_int) -> Status;
    }
}

/// Room for `hipDeviceProp_t`, whose layout differs between releases. In each it starts with the
/// device's name, and holds the target ID further on.
#[repr(C, align(8))]
struct Properties([u8; 4096]);

const NAME_BYTES: usize = 256; // sizeof(hipDeviceProp_t::name)
const ATTRIBUTE_INTEGRATED: c_int = 16; // hipDeviceAttributeIntegrated
const NO_DEVICE: Status = 100; // hipErrorNoDevice

const LIBRARIES: &[&str] = if cfg!(windows) {
    &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
} else {
    &["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"]
};

pub(super) struct Runtime {
    pub(super) functions: Functions,
    pub(super) cooperative: Result<Cooperative, NoDevice>,
    properties: unsafe extern "C" fn(*mut Properties, c_int) -> Status,
}

/// What the runtime says of one GPU.
pub(super) struct Reported {
    pub(super) name: String,
    pub(super) target: Option<AmdTarget>,
    pub(super) pci: String,
    pub(super) is_integrated: bool,
}

impl Runtime {
    pub(super) fn get() -> Result<&'static Self, NoDevice> {
        static RUNTIME: OnceOk<Runtime> = OnceOk::new();
        RUNTIME.get_or_try(Self::open)
    }

    /// Prefers a runtime that the application has loaded, since its pointers and streams are
    /// invalid in any other. Next is the one that PyTorch would load.
    fn open() -> Result<Self, NoDevice> {
        let files_in = |folders: &[PathBuf]| -> Vec<String> {
            let paths = folders.iter().flat_map(|it| LIBRARIES.iter().map(|name| it.join(name)));
            paths.filter(|path| path.exists()).filter_map(|it| Some(it.to_str()?.into())).collect()
        };
        let library = match LIBRARIES.iter().find(|name| is_loaded(name)) {
            Some(loaded) => library::open(&[loaded])?,
            None => match files_in(&rocm::bundled_folders()).first() {
                // It may open only after PyTorch has loaded what it depends on.
                Some(bundled) => library::open(&[bundled]).map_err(|error| match error {
                    NoDevice::Absent(why) | NoDevice::Failed(why) => NoDevice::Absent(why),
                })?,
                None => {
                    let in_rocm = files_in(&[rocm::rocm_folder().join("lib")]);
                    let names = LIBRARIES.iter().copied().chain(in_rocm.iter().map(String::as_str));
                    library::open(&names.collect::<Vec<_>>())?
                }
            },
        };
        let properties =
            SinceRocm6::load(library).map(|table| table.hipGetDevicePropertiesR0600).or_else(
                |_| BeforeRocm6::load(library).map(|table| table.hipGetDeviceProperties),
            )?;
        let cooperative = Cooperative::load(library);
        Ok(Self { functions: Functions::load(library)?, cooperative, properties })
    }

    pub(super) fn check(&self, call: &str, status: Status) -> Result<(), DriverError> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it takes any number, and returns a static C string.
        let name = unsafe {
            (self.functions.hipGetErrorName)(status).as_ref().map(|name| CStr::from_ptr(name))
        };
        let name = name.unwrap_or(c"an unknown error").to_string_lossy();
        Err(DriverError(format!("{call} failed with {name} ({status})")))
    }

    pub(super) fn device_count(&self) -> Result<usize, DriverError> {
        let mut count = 0;
        // SAFETY: it writes one int.
        match unsafe { (self.functions.hipGetDeviceCount)(&mut count) } {
            NO_DEVICE => Ok(0),
            status => self.check("hipGetDeviceCount", status).map(|()| count.max(0) as usize),
        }
    }

    /// The ROCm version, and the runtime's build, such as `6.2.41134`.
    pub(super) fn version(&self) -> Result<(MajorMinor, Option<DriverVersion>), DriverError> {
        let mut number = 0;
        // SAFETY: it writes one int.
        let status = unsafe { (self.functions.hipRuntimeGetVersion)(&mut number) };
        self.check("hipRuntimeGetVersion", status)?;
        let version =
            MajorMinor::new((number / 10_000_000) as u16, (number / 100_000 % 100) as u16);
        Ok((version, format!("{version}.{}", number % 100_000).parse().ok()))
    }

    pub(super) fn describe(&self, ordinal: usize) -> Result<Reported, DriverError> {
        let (hip, device) = (&self.functions, ordinal as c_int);
        let (mut properties, mut pci, mut integrated) = (Properties([0; _]), [0u8; 32], 0);
        // SAFETY: each buffer is as large as its call is told, or larger than it expects.
        unsafe {
            self.check("hipGetDeviceProperties", (self.properties)(&mut properties, device))?;
            let status =
                (hip.hipDeviceGetPCIBusId)(pci.as_mut_ptr().cast(), pci.len() as c_int, device);
            self.check("hipDeviceGetPCIBusId", status)?;
            (hip.hipDeviceGetAttribute)(&mut integrated, ATTRIBUTE_INTEGRATED, device);
        }
        let (name, rest) = properties.0.split_at(NAME_BYTES);
        let mut candidates =
            (0..rest.len()).map(|at| &rest[at..]).filter(|s| s.starts_with(b"gfx"));
        Ok(Reported {
            name: text_of(name),
            target: candidates.find_map(|id| text_of(id).parse().ok()),
            pci: text_of(&pci).to_ascii_lowercase(),
            is_integrated: integrated == 1,
        })
    }

    /// Makes the device current for the call, then restores the thread's previous one.
    pub(super) fn on_device<T>(
        &self,
        ordinal: usize,
        work: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        let (hip, mut previous) = (&self.functions, 0);
        // SAFETY: the first call writes one int, and the second takes any number.
        unsafe {
            self.check("hipGetDevice", (hip.hipGetDevice)(&mut previous))?;
            self.check("hipSetDevice", (hip.hipSetDevice)(ordinal as c_int))?;
        }
        let result = work();
        // SAFETY: as above.
        unsafe { (hip.hipSetDevice)(previous) };
        result
    }
}

fn text_of(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().trim().to_owned()
}

#[cfg(unix)]
fn is_loaded(name: &str) -> bool {
    let flags = libc::RTLD_NOLOAD | libc::RTLD_LAZY;
    // SAFETY: with these flags nothing is loaded, so no initialiser runs.
    unsafe { libloading::os::unix::Library::open(Some(name), flags) }.is_ok()
}

#[cfg(windows)]
fn is_loaded(name: &str) -> bool {
    libloading::os::windows::Library::open_already_loaded(name).is_ok()
}

impl StreamApi for Runtime {
    fn allocate(&self, bytes: usize) -> Result<u64, DriverError> {
        let mut address = 0;
        // SAFETY: it writes one pointer.
        let status = unsafe { (self.functions.hipMalloc)(&mut address, bytes) };
        self.check("hipMalloc", status).map(|()| address)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: the caller vouches for the address.
        unsafe { (self.functions.hipFree)(address) };
    }

    unsafe fn upload(&self, address: u64, host: &[u8]) -> Result<(), DriverError> {
        // SAFETY: the caller vouches for the allocation's size.
        let status =
            unsafe { (self.functions.hipMemcpyHtoD)(address, host.as_ptr().cast(), host.len()) };
        self.check("hipMemcpyHtoD", status)
    }

    unsafe fn download(&self, host: &mut [u8], address: u64) -> Result<(), DriverError> {
        // SAFETY: the caller vouches for the allocation's size.
        let status = unsafe {
            (self.functions.hipMemcpyDtoH)(host.as_mut_ptr().cast(), address, host.len())
        };
        self.check("hipMemcpyDtoH", status)
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<(), DriverError> {
        // SAFETY: the caller vouches for the stream.
        self.check("the kernel", unsafe { (self.functions.hipStreamSynchronize)(stream) })
    }
}
