//! Launching.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;

use kpm_runtime::internal::{Scalar, Value, argument_of};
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
/// NULL is nothing, for an optional pointer.
pub const KPM_DEVICE: u32 = 4;
/// Like `KPM_DEVICE`, with a type and a count that are checked.
pub const KPM_DEVICE_ARRAY: u32 = 5;
/// `data` is a struct, or raw bytes, to pass by value. The count is its size; the type is not used.
pub const KPM_BYTES: u32 = 6;
/// `data` is `count` more arguments: a struct's fields, which kpm lays out as they are declared.
pub const KPM_FIELDS: u32 = 7;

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
pub const KPM_BOOL: u32 = 11;

/// One argument of a launch. Host memory is copied to a GPU, and an output is copied back.
/// It never grows: later versions add ways of passing.
#[repr(C)]
pub struct kpm_argument {
    /// Such as `KPM_VALUE` or `KPM_INPUT`.
    pub passing: u32,
    /// The type of the number or of the buffer's elements, such as `KPM_F32`.
    pub element: u32,
    pub data: *const c_void,
    /// The elements in a buffer.
    pub count: usize,
}

/// The shape of a launch. Start from zeros: later versions add fields at the end.
#[repr(C)]
pub struct kpm_launch {
    /// `sizeof(kpm_launch)`.
    pub size: usize,
    /// The blocks. A zero after the first counts as 1, and if the first is zero nothing runs.
    /// For any other grid, a CPU kernel is called once.
    pub grid: [u32; 3],
    /// The threads in each block, filled likewise. All zeros is the size that the kernel declares.
    pub block: [u32; 3],
    /// For each block. Zero is what the kernel declares.
    pub dynamic_shared_bytes: u32,
    /// Queue on `stream` even though it is NULL, which is the default stream.
    pub use_stream: bool,
    /// A CUDA or HIP stream to queue on. Without host buffers, the launch then does not wait.
    pub stream: *mut c_void,
    /// The blocks in each cluster, filled likewise. All zeros is what the kernel declares.
    pub cluster: [u32; 3],
    /// Not zero: run all blocks at once. A kernel that is known to need this gets it anyway.
    pub cooperative: u32,
}

/// Runs a kernel on its module's device. The arguments are checked against what the package
/// declares. A buffer with no declared length, or given as `KPM_DEVICE`, must be long enough.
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
            let arguments = Buffers::default().convert_all(arguments, count, "arguments")?;
            Ok(kernel.launch(launch, arguments)?)
        }
    })
}

/// No version's `kpm_launch` is larger.
const MAX_LAUNCH_BYTES: usize = 4096;
const FIRST_LAUNCH_BYTES: usize = std::mem::offset_of!(kpm_launch, cluster);
/// Fields nest no deeper than a declaration does, so more means a cycle.
const MAX_DEPTH: usize = 48;

/// # Safety
/// `launch` is NULL, or points to as many bytes as its first field says.
unsafe fn read_launch(launch: *const kpm_launch) -> Result<Launch, Failure> {
    // SAFETY: every version starts with its size.
    let size = unsafe { slice(launch.cast::<usize>(), 1, "launch") }?[0];
    if !(FIRST_LAUNCH_BYTES..=MAX_LAUNCH_BYTES).contains(&size) {
        let message = format!("`launch->size` is {size}\nhint: set it to sizeof(kpm_launch)");
        return Err(Failure::invalid(message));
    }
    // SAFETY: the caller's promise.
    let bytes = unsafe { slice(launch.cast::<u8>(), size, "launch") }?;
    let (known, later) = bytes.split_at(size.min(size_of::<kpm_launch>()));
    let mut given = MaybeUninit::<kpm_launch>::zeroed();
    // SAFETY: zero is valid for every field, and the first ones are copied from a `kpm_launch`.
    let given = unsafe {
        known.as_ptr().copy_to(given.as_mut_ptr().cast(), known.len());
        given.assume_init()
    };
    if later.iter().any(|byte| *byte != 0) {
        return Err(Failure::invalid("`launch` sets a field that needs a newer libkpm".into()));
    }
    let filled = |[x, y, z]: [u32; 3]| [x, y.max(1), z.max(1)];
    let mut launch = Launch::grid(filled(given.grid));
    if given.block != [0; 3] {
        launch = launch.block(filled(given.block));
    }
    if given.cluster != [0; 3] {
        launch = launch.cluster(filled(given.cluster));
    }
    if given.cooperative != 0 {
        launch = launch.cooperative();
    }
    if given.dynamic_shared_bytes != 0 {
        launch = launch.dynamic_shared_bytes(given.dynamic_shared_bytes);
    }
    if given.use_stream || !given.stream.is_null() {
        launch = launch.stream(given.stream);
    }
    Ok(launch)
}

/// In the order of their numbers, from `KPM_I8` on.
const ELEMENTS: [Scalar; 11] = {
    use Scalar::{Bool, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    [I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, Bool]
};

/// The host buffers so far, and whether each is an output.
#[derive(Default)]
struct Buffers(Vec<(Range<usize>, bool)>);

impl Buffers {
    /// # Safety
    /// `list` is NULL or has `count` arguments, whose `data` is NULL or what they say for `'a`.
    unsafe fn convert_all<'a>(
        &mut self,
        list: *const kpm_argument,
        count: usize,
        name: &str,
    ) -> Result<Vec<Argument<'a>>, Failure> {
        if name.matches('[').count() > MAX_DEPTH {
            return Err(Failure::invalid("the `KPM_FIELDS` of an argument hold themselves".into()));
        }
        // SAFETY: the caller's promise.
        unsafe {
            let list = slice(list, count, name)?.iter().enumerate();
            list.map(|(index, given)| self.convert(given, &format!("{name}[{index}]"))).collect()
        }
    }

    /// # Safety
    /// `given.data` is NULL, or is what the other fields say for `'a`.
    unsafe fn convert<'a>(
        &mut self,
        given: &kpm_argument,
        name: &str,
    ) -> Result<Argument<'a>, Failure> {
        let kpm_argument { passing, element, data, count } = *given;
        // SAFETY: the caller's promise.
        unsafe {
            match passing {
                KPM_DEVICE => return Ok(Argument::device_pointer(data as u64)),
                KPM_BYTES => return Ok(Argument::bytes(slice(data.cast(), count, name)?)),
                KPM_FIELDS => {
                    return self.convert_all(data.cast(), count, name).map(Argument::fields);
                }
                _ => {}
            }
        }
        let kind = ELEMENTS.get((element as usize).wrapping_sub(1));
        let kind = *kind.ok_or_else(|| unknown(name, "element", element))?;
        let size = kind.size().saturating_mul(if passing == KPM_VALUE { 1 } else { count });
        let is_output = match passing {
            KPM_DEVICE_ARRAY => {
                return Ok(argument_of(Value::Pointer(data as u64, Some(size)), kind));
            }
            KPM_VALUE | KPM_INPUT => false,
            KPM_OUTPUT => true,
            other => return Err(unknown(name, "passing", other)),
        };
        let buffer = checked(data.cast::<u8>(), size, name)?;
        if size > 0 && !data.addr().is_multiple_of(kind.size()) {
            return Err(Failure::invalid(format!("`{name}` is not aligned for its type")));
        }
        if passing == KPM_VALUE {
            let mut bytes = [0; 8];
            // SAFETY: the caller's promise.
            bytes[..size].copy_from_slice(unsafe { &*buffer });
            return Ok(argument_of(Value::Scalar(kind, bytes), kind));
        }
        let span = data.addr()..data.addr().saturating_add(size);
        let overlaps = |other: &Range<usize>| span.start.max(other.start) < span.end.min(other.end);
        if self.0.iter().any(|(other, written)| (is_output || *written) && overlaps(other)) {
            let message = format!("`{name}` overlaps an earlier buffer, and one is an output");
            return Err(Failure::invalid(message));
        }
        self.0.push((span, is_output));
        // SAFETY: the caller's promise, and no other argument refers to what an output does.
        let value =
            unsafe { if is_output { Value::Output(&mut *buffer) } else { Value::Input(&*buffer) } };
        Ok(argument_of(value, kind))
    }
}

fn unknown(name: &str, field: &str, value: u32) -> Failure {
    Failure::invalid(format!("`{name}.{field}` is {value}, which kpm.h does not define"))
}
