//! The part of OpenCL 1.2 that kpm calls, through the ICD loader.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use crate::driver::DriverError;
use crate::driver::library::functions;

/// A platform, device, context or other object of the driver's.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle(*mut c_void);

// SAFETY: every OpenCL call is thread-safe but `clSetKernelArg`, and no kernel is ever shared.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub(super) const NULL: Self = Self(null_mut());

    pub(super) fn as_property(self) -> isize {
        self.0.expose_provenance().cast_signed()
    }
}

pub(super) type Status = i32;
type Void = *const c_void;
type Out = *mut c_void;

pub(super) type CreateProgramWithIl =
    unsafe extern "C" fn(Handle, Void, usize, *mut Status) -> Handle;

functions! {
    pub(super) struct Cl {
        fn clGetPlatformIDs(u32, *mut Handle, *mut u32) -> Status;
        fn clGetPlatformInfo(Handle, u32, usize, Out, *mut usize) -> Status;
        fn clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> Status;
        fn clGetDeviceInfo(Handle, u32, usize, Out, *mut usize) -> Status;
        fn clGetExtensionFunctionAddressForPlatform(Handle, *const c_char) -> Out;
        fn clCreateContext(*const isize, u32, *const Handle, Void, Out, *mut Status) -> Handle;
        fn clCreateCommandQueue(Handle, Handle, u64, *mut Status) -> Handle;
        fn clReleaseCommandQueue(Handle) -> Status;
        fn clCreateProgramWithSource(
            Handle, u32, *const *const u8, *const usize, *mut Status,
        ) -> Handle;
        fn clCreateProgramWithBinary(
            Handle, u32, *const Handle, *const usize, *const *const u8, *mut Status, *mut Status,
        ) -> Handle;
        fn clBuildProgram(Handle, u32, *const Handle, *const c_char, Void, Out) -> Status;
        fn clGetProgramInfo(Handle, u32, usize, Out, *mut usize) -> Status;
        fn clGetProgramBuildInfo(Handle, Handle, u32, usize, Out, *mut usize) -> Status;
        fn clReleaseProgram(Handle) -> Status;
        fn clCreateKernel(Handle, *const c_char, *mut Status) -> Handle;
        fn clGetKernelInfo(Handle, u32, usize, Out, *mut usize) -> Status;
        fn clGetKernelWorkGroupInfo(Handle, Handle, u32, usize, Out, *mut usize) -> Status;
        fn clSetKernelArg(Handle, u32, usize, Void) -> Status;
        fn clReleaseKernel(Handle) -> Status;
        fn clCreateBuffer(Handle, u64, usize, Void, *mut Status) -> Handle;
        fn clReleaseMemObject(Handle) -> Status;
        fn clEnqueueNDRangeKernel(
            Handle, Handle, u32, *const usize, *const usize, *const usize, u32, *const Handle,
            *mut Handle,
        ) -> Status;
        fn clEnqueueReadBuffer(
            Handle, Handle, u32, usize, usize, Out, u32, *const Handle, *mut Handle,
        ) -> Status;
        fn clWaitForEvents(u32, *const Handle) -> Status;
        fn clReleaseEvent(Handle) -> Status;
    }
}

pub(super) const DEVICE_NOT_FOUND: Status = -1; // CL_DEVICE_NOT_FOUND
pub(super) const PLATFORM_NOT_FOUND: Status = -1001; // CL_PLATFORM_NOT_FOUND_KHR

#[rustfmt::skip]
const ERRORS: &[(Status, &str)] = &[
    (-1, "DEVICE_NOT_FOUND"), (-2, "DEVICE_NOT_AVAILABLE"), (-3, "COMPILER_NOT_AVAILABLE"),
    (-4, "MEM_OBJECT_ALLOCATION_FAILURE"), (-5, "OUT_OF_RESOURCES"), (-6, "OUT_OF_HOST_MEMORY"),
    (-11, "BUILD_PROGRAM_FAILURE"), (-14, "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST"),
    (-30, "INVALID_VALUE"), (-32, "INVALID_PLATFORM"), (-33, "INVALID_DEVICE"),
    (-34, "INVALID_CONTEXT"), (-36, "INVALID_COMMAND_QUEUE"), (-38, "INVALID_MEM_OBJECT"),
    (-42, "INVALID_BINARY"), (-44, "INVALID_PROGRAM"), (-45, "INVALID_PROGRAM_EXECUTABLE"),
    (-46, "INVALID_KERNEL_NAME"), (-49, "INVALID_ARG_INDEX"), (-50, "INVALID_ARG_VALUE"),
    (-51, "INVALID_ARG_SIZE"), (-52, "INVALID_KERNEL_ARGS"), (-54, "INVALID_WORK_GROUP_SIZE"),
    (-55, "INVALID_WORK_ITEM_SIZE"), (-59, "INVALID_OPERATION"), (-61, "INVALID_BUFFER_SIZE"),
    (-63, "INVALID_GLOBAL_WORK_SIZE"),
];

pub(super) fn check(call: &str, status: Status) -> Result<(), DriverError> {
    if status == 0 {
        return Ok(());
    }
    Err(DriverError(match ERRORS.iter().find(|row| row.0 == status) {
        Some((_, name)) => format!("{call} failed with CL_{name}"),
        None => format!("{call} failed with error {status}"),
    }))
}

/// Makes a call that returns an object, and its status through a pointer.
pub(super) fn create(
    call: &str,
    make: impl FnOnce(*mut Status) -> Handle,
) -> Result<Handle, DriverError> {
    let mut status = 0;
    let handle = make(&raw mut status);
    check(call, status).map(|()| handle)
}

/// An object that is released on drop.
pub(super) struct Owned {
    pub(super) handle: Handle,
    pub(super) release: unsafe extern "C" fn(Handle) -> Status,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the one reference that creating the object gave.
        unsafe { (self.release)(self.handle) };
    }
}

/// The answer to a `clGet...Info` call.
pub(super) struct Info(pub(super) Vec<u8>);

impl Info {
    const MAX_BYTES: usize = 1 << 24;

    /// `ask` gets a buffer's size, the buffer, and where to put the size that is needed.
    pub(super) fn query(
        call: &str,
        ask: impl Fn(usize, Out, *mut usize) -> Status,
    ) -> Result<Self, DriverError> {
        let mut size = 0;
        check(call, ask(0, null_mut(), &raw mut size))?;
        if size > Self::MAX_BYTES {
            return Err(DriverError(format!("{call} claims an answer of {size} bytes")));
        }
        // Drivers store whole words, so the buffer is aligned for them.
        let mut words = vec![0_u64; size.div_ceil(8)];
        if size > 0 {
            check(call, ask(size, words.as_mut_ptr().cast(), null_mut()))?;
        }
        Ok(Self(words.iter().flat_map(|word| word.to_ne_bytes()).take(size).collect()))
    }

    pub(super) fn text(&self) -> String {
        text(&self.0)
    }

    /// An integer of any width, on the little-endian hosts that kpm knows.
    pub(super) fn number(&self) -> u64 {
        self.0.iter().take(8).rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }
}

pub(super) fn text(bytes: &[u8]) -> String {
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().to_owned()
}
