//! The CPU. A kernel is a plain C function, called once; the grid and block play no part.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Mutex;

use kpm_format::Code;
use libloading::Library;

use self::abi::{AnyKernel, Frame};
use super::library::cause;
use super::{Call, Driver, DriverError, Loaded, LocalDevice, NoDevice};
use crate::sync::lock;

mod abi;
mod probe;

pub(super) struct Cpu;

impl Driver for Cpu {
    fn probe(&self) -> Result<Vec<LocalDevice>, NoDevice> {
        let unknown = || {
            NoDevice::Absent(format!(
                "kpm does not know {} on {}",
                std::env::consts::ARCH,
                std::env::consts::OS
            ))
        };
        Ok(vec![probe::probe().ok_or_else(unknown)?])
    }

    fn load(
        &self,
        _: &LocalDevice,
        code: &Code,
        bytes: &[u8],
    ) -> Result<Box<dyn Loaded>, DriverError> {
        if !matches!(code, Code::Cpu(_)) {
            return Err(DriverError(format!("{code} must be compiled before a CPU can run it")));
        }
        Ok(Box::new(SharedObject { library: open_from_memory(bytes)?, kernels: Mutex::default() }))
    }
}

/// Uses a memfd, so that loading writes nothing to disk and exactly the verified bytes run.
#[cfg(target_os = "linux")]
fn open_from_memory(bytes: &[u8]) -> Result<Library, DriverError> {
    use std::io::Write;
    use std::os::fd::FromRawFd;
    use std::sync::atomic::{AtomicU64, Ordering};

    let failed =
        |error: std::io::Error| DriverError(format!("cannot make a file in memory: {error}"));
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"kpm-module".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(failed(std::io::Error::last_os_error()));
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut file = unsafe { std::fs::File::from_raw_fd(descriptor) };
    file.write_all(bytes).map_err(failed)?;

    // `dlopen` returns any library already opened by the same path, and descriptors are reused. So
    // each load makes its path unique, by encoding a counter as redundant `/` and `./` segments.
    static LOADS: AtomicU64 = AtomicU64::new(0);
    let unique =
        format!("{:b}", LOADS.fetch_add(1, Ordering::Relaxed)).replace('0', "/").replace('1', "./");
    // SAFETY: this runs the module's initialisers, which the caller asked for by launching it.
    unsafe { Library::new(format!("/proc/self/fd/{unique}{descriptor}")) }
        .map_err(|error| DriverError(format!("dlopen failed: {}", cause(&error))))
}

#[cfg(not(target_os = "linux"))]
fn open_from_memory(_: &[u8]) -> Result<Library, DriverError> {
    Err(DriverError("kpm launches CPU kernels on Linux only".into()))
}

struct SharedObject {
    library: Library,
    /// `dlsym` takes longer than the rest of a launch.
    kernels: Mutex<BTreeMap<String, AnyKernel>>,
}

impl SharedObject {
    fn kernel(&self, symbol: &str) -> Result<AnyKernel, DriverError> {
        let mut kernels = lock(&self.kernels);
        if let Some(kernel) = kernels.get(symbol) {
            return Ok(*kernel);
        }
        // SAFETY: see `AnyKernel`. The pointer is dropped with the library.
        let kernel = unsafe { self.library.get::<AnyKernel>(symbol) };
        let kernel = *kernel.map_err(|error| DriverError(cause(&error)))?;
        Ok(*kernels.entry(symbol.to_owned()).or_insert(kernel))
    }
}

impl Loaded for SharedObject {
    unsafe fn launch(&self, call: Call<'_, '_>) -> Result<(), DriverError> {
        let facts = &call.kernel.launch;
        let mut declared =
            facts.arguments.iter().flat_map(|it| it.iter().chain(&facts.hidden_arguments));
        let mut frame = Frame::default();
        for value in call.arguments {
            frame.push(value, declared.next().map(|argument| &argument.kind))?;
        }
        let kernel = self.kernel(call.kernel.symbol())?;
        // SAFETY: the caller vouches for the arguments, whose buffers are borrowed past this call.
        unsafe { frame.call(kernel) };
        Ok(())
    }
}
