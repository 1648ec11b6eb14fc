//! The CPU. A kernel is a plain C function, called once; the grid and block play no part.

#![expect(unsafe_code)]

use kpm_format::Code;
use kpm_format::launch::{Number, Scalar};
use libloading::Library;

use super::library::cause;
use super::{Call, Driver, DriverError, Loaded, LocalDevice, NoDevice, Value};

mod probe;

const MAX_FLOATS: usize = 8;
const MAX_WORDS: usize = 24;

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
        Ok(Box::new(SharedObject(open_from_memory(bytes)?)))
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

struct SharedObject(Library);

type Word = u64;

/// On x86-64 and aarch64 Linux, integers and floats fill separate registers in order, further
/// integers go on the stack in whole words, and the caller cleans up. So a call of this type
/// passes the right arguments to any function that takes no more of either.
#[rustfmt::skip]
type AnyKernel = unsafe extern "C" fn(
    f64, f64, f64, f64, f64, f64, f64, f64,
    Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
    Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
);

impl Loaded for SharedObject {
    unsafe fn launch(&self, call: Call<'_, '_>) -> Result<(), DriverError> {
        let (mut floats, mut words) = (Vec::new(), Vec::new());
        for value in call.arguments {
            match value {
                // A narrower float lies in the low bits of its register.
                Value::Scalar(scalar, bytes) if scalar.is_float() => {
                    floats.push(f64::from_le_bytes(bytes))
                }
                Value::Scalar(scalar, bytes) => words.push(widen(scalar, bytes)),
                Value::Input(buffer) => words.push(buffer.as_ptr().expose_provenance() as Word),
                Value::Output(buffer) => {
                    words.push(buffer.as_mut_ptr().expose_provenance() as Word)
                }
                Value::Pointer(address) => words.push(address),
            }
        }
        if floats.len() > MAX_FLOATS || words.len() > MAX_WORDS {
            return Err(DriverError(format!(
                "the limit for a CPU kernel is {MAX_FLOATS} float arguments and {MAX_WORDS} \
                 others"
            )));
        }
        floats.resize(MAX_FLOATS, 0.0);
        words.resize(MAX_WORDS, 0);
        let (f, w) = (floats, words);
        // SAFETY: see `AnyKernel`.
        let kernel = unsafe { self.0.get::<AnyKernel>(call.kernel.symbol()) }
            .map_err(|error| DriverError(cause(&error)))?;
        // SAFETY: the caller vouches for the arguments, whose buffers are borrowed past this call.
        #[rustfmt::skip]
        unsafe {
            kernel(
                f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7],
                w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
                w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21], w[22], w[23],
            );
        };
        Ok(())
    }
}

/// Compilers expect a narrow integer to arrive sign-extended.
fn widen(scalar: Scalar, bytes: [u8; 8]) -> Word {
    match scalar.decode(&bytes) {
        Number::Integer(integer) => integer as Word,
        Number::Float(_) => Word::from_le_bytes(bytes),
    }
}
