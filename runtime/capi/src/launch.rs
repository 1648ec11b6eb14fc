//! Launching.

use std::ffi::c_void;
use std::ops::Range;

use kpm_runtime::{Argument, Launch};

use crate::boundary::{checked, required, slice};
use crate::kernel::kpm_kernel;
use crate::status::{Failure, guard, kpm_status};

/// `data` points to one number. The count is not used.
pub const KPM_VALUE: u32 = 1;
/// `data` is host memory that the kernel reads.
pub const KPM_INPUT: u32 = 2;
/// `data` is host memory that the kernel may read and write. It overlaps no other host buffer.
pub const KPM_OUTPUT: u32 = 3;
/// `data` is an address on the CUDA or HIP device, or the CPU. The type and count are not used.
pub const KPM_DEVICE: u32 = 4;

pub const KPM_I8: u32 = 1;
pub const KPM_I16: u32 = 2;
pub const KPM_I32: u32 = 3;
pub const KPM_I64: u32 = 4;
pub const KPM_U8: u32 = 5;
/// Also the bits of an `f16` or a `bf16`.
pub const KPM_U16: u32 = 6;
pub const KPM_U32: u32 = 7;
pub const KPM_U64: u32 = 8;
pub const KPM_F32: u32 = 9;
pub const KPM_F64: u32 = 10;

/// One argument of a launch. Host memory is copied to a GPU, and an output is copied back.
/// It never grows: later versions add ways of passing.
#[repr(C)]
pub struct kpm_argument {
    /// `KPM_VALUE`, `KPM_INPUT`, `KPM_OUTPUT` or `KPM_DEVICE`.
    pub passing: u32,
    /// The type of the number or of the buffer's elements, such as `KPM_F32`.
    pub element: u32,
    pub data: *const c_void,
    /// The elements in an input or an output.
    pub count: usize,
}

/// The shape of a launch. Start from zeros: later versions add fields at the end.
#[repr(C)]
pub struct kpm_launch {
    /// `sizeof(kpm_launch)`.
    pub size: usize,
    /// The blocks. A zero after the first counts as 1. A CPU kernel is called once.
    pub grid: [u32; 3],
    /// The threads in each block, likewise. All zeros is the size that the kernel declares.
    pub block: [u32; 3],
    /// For each block. Zero is what the kernel declares.
    pub dynamic_shared_bytes: u32,
    /// Queue on `stream` even though it is NULL, which is the default stream.
    pub use_stream: bool,
    /// A CUDA or HIP stream to queue on. Without host buffers, the launch then does not wait.
    pub stream: *mut c_void,
}

/// Runs a kernel on its module's device. The arguments are checked against what the package
/// declares, but for their lengths: each buffer must be as large as the kernel takes it to be.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_kernel_launch(
    kernel: Option<&kpm_kernel>,
    launch: *const kpm_launch,
    arguments: *const kpm_argument,
    count: usize,
) -> kpm_status {
    guard(|| {
        let kernel = &required(kernel, "kernel")?.kernel;
        // SAFETY: the caller vouches for each pointer that is not NULL, and for the kernel.
        unsafe {
            let launch = read_launch(launch)?;
            let mut buffers = Buffers::default();
            let arguments = slice(arguments, count, "arguments")?.iter().enumerate();
            let arguments = arguments.map(|(index, given)| buffers.convert(given, index));
            Ok(kernel.launch(launch, arguments.collect::<Result<Vec<_>, _>>()?)?)
        }
    })
}

/// No version's `kpm_launch` is larger.
const MAX_LAUNCH_BYTES: usize = 4096;

/// # Safety
/// `launch` is NULL, or points to as many bytes as its first field says.
unsafe fn read_launch(launch: *const kpm_launch) -> Result<Launch, Failure> {
    // SAFETY: every version starts with its size.
    let size = unsafe { slice(launch.cast::<usize>(), 1, "launch") }?[0];
    if !(size_of::<kpm_launch>()..=MAX_LAUNCH_BYTES).contains(&size) {
        let message = format!("`launch->size` is {size}\nhint: set it to sizeof(kpm_launch)");
        return Err(Failure::invalid(message));
    }
    // SAFETY: it holds this version's fields, and then those of later ones.
    let (given, later) = unsafe {
        (&*launch, slice(launch.add(1).cast::<u8>(), size - size_of::<kpm_launch>(), "launch")?)
    };
    if later.iter().any(|byte| *byte != 0) {
        return Err(Failure::invalid("`launch` sets a field that needs a newer libkpm".into()));
    }
    let filled = |[x, y, z]: [u32; 3]| [x, y.max(1), z.max(1)];
    let mut launch = Launch::grid(filled(given.grid));
    if given.block != [0; 3] {
        launch = launch.block(filled(given.block));
    }
    if given.dynamic_shared_bytes != 0 {
        launch = launch.dynamic_shared_bytes(given.dynamic_shared_bytes);
    }
    if given.use_stream || !given.stream.is_null() {
        launch = launch.stream(given.stream);
    }
    Ok(launch)
}

/// The host buffers so far, and whether each is an output.
#[derive(Default)]
struct Buffers(Vec<(Range<usize>, bool)>);

impl Buffers {
    /// # Safety
    /// `given.data` is NULL, or is what the other fields say for `'a`.
    unsafe fn convert<'a>(
        &mut self,
        given: &kpm_argument,
        index: usize,
    ) -> Result<Argument<'a>, Failure> {
        let name = &format!("arguments[{index}]");
        let typed = match (given.passing, given.element) {
            (KPM_DEVICE, _) => return Ok(Argument::device_pointer(given.data as u64)),
            (_, KPM_I8) => Self::typed::<i8>,
            (_, KPM_I16) => Self::typed::<i16>,
            (_, KPM_I32) => Self::typed::<i32>,
            (_, KPM_I64) => Self::typed::<i64>,
            (_, KPM_U8) => Self::typed::<u8>,
            (_, KPM_U16) => Self::typed::<u16>,
            (_, KPM_U32) => Self::typed::<u32>,
            (_, KPM_U64) => Self::typed::<u64>,
            (_, KPM_F32) => Self::typed::<f32>,
            (_, KPM_F64) => Self::typed::<f64>,
            (_, other) => return Err(unknown(name, "element", other)),
        };
        // SAFETY: the caller's promise.
        unsafe { typed(self, given, name) }
    }

    /// # Safety
    /// As for `convert`, with elements of `T`.
    unsafe fn typed<'a, T: Copy + 'a>(
        &mut self,
        given: &kpm_argument,
        name: &str,
    ) -> Result<Argument<'a>, Failure>
    where
        Argument<'a>: From<T> + From<&'a [T]> + From<&'a mut [T]>,
    {
        let data = given.data.cast::<T>();
        let is_output = match given.passing {
            // SAFETY: the caller's promise.
            KPM_VALUE => return Ok(unsafe { slice(data, 1, name) }?[0].into()),
            KPM_INPUT => false,
            KPM_OUTPUT => true,
            other => return Err(unknown(name, "passing", other)),
        };
        let buffer = checked(data, given.count, name)?;
        let span = data.addr()..data.addr().saturating_add(given.count * size_of::<T>());
        let overlaps = |other: &Range<usize>| span.start.max(other.start) < span.end.min(other.end);
        if self.0.iter().any(|(other, written)| (is_output || *written) && overlaps(other)) {
            let message = format!("`{name}` overlaps an earlier buffer, and one is an output");
            return Err(Failure::invalid(message));
        }
        self.0.push((span, is_output));
        // SAFETY: the caller's promise, and no other argument refers to what an output does.
        Ok(unsafe { if is_output { (&mut *buffer).into() } else { (&*buffer).into() } })
    }
}

fn unknown(name: &str, field: &str, value: u32) -> Failure {
    Failure::invalid(format!("`{name}.{field}` is {value}, which kpm.h does not define"))
}
