//! Building a program, and running its kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

use kpm_format::{Code, limits};

use super::Session;
use super::ffi::{Handle, Info, Owned, check, create};
use crate::driver::{Call, DriverError, Loaded, Value};

const DEVICE_LOCAL_MEM_SIZE: u32 = 0x1023; // CL_DEVICE_LOCAL_MEM_SIZE
const PROGRAM_BINARY_SIZES: u32 = 0x1165; // CL_PROGRAM_BINARY_SIZES
const PROGRAM_BINARIES: u32 = 0x1166; // CL_PROGRAM_BINARIES
const PROGRAM_BUILD_LOG: u32 = 0x1183; // CL_PROGRAM_BUILD_LOG
const KERNEL_NUM_ARGS: u32 = 0x1191; // CL_KERNEL_NUM_ARGS
const KERNEL_LOCAL_MEM_SIZE: u32 = 0x11b2; // CL_KERNEL_LOCAL_MEM_SIZE
const MEM_READ_WRITE: u64 = 1; // CL_MEM_READ_WRITE
const MEM_COPY_HOST_PTR: u64 = 1 << 5; // CL_MEM_COPY_HOST_PTR
const BLOCKING: u32 = 1; // CL_BLOCKING

pub(super) struct Program {
    session: Session,
    program: Owned,
    queue: Owned,
}

impl Program {
    pub(super) fn build(session: Session, code: &Code, bytes: &[u8]) -> Result<Self, DriverError> {
        let Session { cl, device, context, .. } = session;
        let (start, length) = (bytes.as_ptr(), bytes.len());
        let handle = match (code, session.create_program_with_il) {
            (Code::OpenClSpirv(_), Some(with_il)) => {
                // SAFETY: the driver copies the bytes.
                create("clCreateProgramWithIL", |status| unsafe {
                    with_il(context, start.cast(), length, status)
                })
            }
            (Code::OpenClBinary(_) | Code::Zebin(_), _) => {
                // SAFETY: each list has one item, and the driver copies the bytes.
                create("clCreateProgramWithBinary", |status| unsafe {
                    (cl.clCreateProgramWithBinary)(
                        context,
                        1,
                        &device,
                        &length,
                        &start,
                        null_mut(),
                        status,
                    )
                })
            }
            _ => Err(DriverError(format!("this OpenCL driver does not take {code}"))),
        }?;
        Self::finish(session, handle, c"")
    }

    pub(super) fn from_source(
        session: Session,
        source: &[u8],
        options: &str,
    ) -> Result<Self, DriverError> {
        let options = CString::new(options).map_err(|error| DriverError(error.to_string()))?;
        // A length of zero would mean a C string, which this is not.
        let source = if source.is_empty() { b"\n" } else { source };
        let (start, length) = (source.as_ptr(), source.len());
        // SAFETY: each list has one item, and the driver copies the text.
        let handle = create("clCreateProgramWithSource", |status| unsafe {
            (session.cl.clCreateProgramWithSource)(session.context, 1, &start, &length, status)
        })?;
        Self::finish(session, handle, &options)
    }

    /// Takes over a program that was just created, and builds it.
    fn finish(session: Session, handle: Handle, options: &CStr) -> Result<Self, DriverError> {
        let Session { cl, device, context, .. } = session;
        let program = Owned { handle, release: cl.clReleaseProgram };

        // SAFETY: the list holds one device. With no callback, the build ends before the call does.
        let status = unsafe {
            (cl.clBuildProgram)(handle, 1, &device, options.as_ptr(), null(), null_mut())
        };
        check("clBuildProgram", status).map_err(|error| {
            // SAFETY: `query` passes a buffer of the size that it states.
            let log = Info::query("clGetProgramBuildInfo", |size, out, needed| unsafe {
                (cl.clGetProgramBuildInfo)(handle, device, PROGRAM_BUILD_LOG, size, out, needed)
            });
            let log = log.map(|log| log.text()).unwrap_or_default();
            DriverError(format!("{error}\n{log}").trim_end().into())
        })?;

        // SAFETY: the context was made for this device.
        let queue = create("clCreateCommandQueue", |status| unsafe {
            (cl.clCreateCommandQueue)(context, device, 0, status)
        })?;
        Ok(Self {
            session,
            program,
            queue: Owned { handle: queue, release: cl.clReleaseCommandQueue },
        })
    }

    pub(super) fn binary(&self) -> Result<Vec<u8>, DriverError> {
        let (get, program) = (self.session.cl.clGetProgramInfo, self.program.handle);
        // SAFETY: `query` passes a buffer of the size that it states.
        let size = Info::query("clGetProgramInfo", |size, out, needed| unsafe {
            get(program, PROGRAM_BINARY_SIZES, size, out, needed)
        })?
        .number();
        if size == 0 {
            return Err(DriverError("the driver built the program, and gives no binary".into()));
        }
        limits::VARIANT_BYTES.check(size).map_err(|error| DriverError(error.to_string()))?;
        let mut binary = vec![0_u8; size as usize];
        let mut buffers = [binary.as_mut_ptr()];
        let (size, out) = (size_of_val(&buffers), buffers.as_mut_ptr().cast());
        // SAFETY: the program has one device, whose buffer has the size that the driver asked for.
        check("clGetProgramInfo", unsafe {
            get(program, PROGRAM_BINARIES, size, out, null_mut())
        })?;
        Ok(binary)
    }

    /// A kernel holds its arguments, so each launch has its own.
    fn kernel(&self, symbol: &str) -> Result<Owned, DriverError> {
        let cl = self.session.cl;
        let call = format!("clCreateKernel for `{symbol}`");
        let name = CString::new(symbol).map_err(|error| DriverError(format!("{call}: {error}")))?;
        // SAFETY: the name is a C string.
        let handle = create(&call, |status| unsafe {
            (cl.clCreateKernel)(self.program.handle, name.as_ptr(), status)
        })?;
        Ok(Owned { handle, release: cl.clReleaseKernel })
    }

    /// OpenCL has no empty buffers, so a kernel gets a null pointer for one.
    fn upload(&self, bytes: &[u8]) -> Result<Option<Owned>, DriverError> {
        if bytes.is_empty() {
            return Ok(None);
        }
        let Session { cl, context, .. } = self.session;
        let flags = MEM_READ_WRITE | MEM_COPY_HOST_PTR;
        // SAFETY: with these flags the driver only reads the bytes, and before it returns.
        let handle = create("clCreateBuffer", |status| unsafe {
            (cl.clCreateBuffer)(context, flags, bytes.len(), bytes.as_ptr().cast(), status)
        })?;
        Ok(Some(Owned { handle, release: cl.clReleaseMemObject }))
    }

    /// Sets the arguments, and returns the buffer of each.
    fn bind(&self, kernel: Handle, call: &Call<'_, '_>) -> Result<Vec<Option<Owned>>, DriverError> {
        let cl = self.session.cl;
        let set = |index: usize, size: usize, value: *const c_void| {
            // SAFETY: `value` is null or points to `size` bytes, which the driver copies.
            let status = unsafe { (cl.clSetKernelArg)(kernel, index as u32, size, value) };
            check(&format!("clSetKernelArg for argument {}", index + 1), status)
        };
        let mut buffers = Vec::new();
        for (index, value) in call.arguments.iter().enumerate() {
            let buffer = match value {
                Value::Input(bytes) => self.upload(bytes)?,
                Value::Output(bytes) => self.upload(bytes)?,
                Value::Struct(_, buffers) if !buffers.is_empty() => {
                    return Err(DriverError("OpenCL takes no pointer inside a struct".into()));
                }
                Value::Scalar(..) | Value::Struct(..) | Value::Pointer(0, _) => None,
                Value::Pointer(..) => {
                    return Err(DriverError(
                        "OpenCL takes host buffers, not device addresses".into(),
                    ));
                }
            };
            if let Value::Scalar(scalar, bytes) = value {
                let aligned = u64::from_ne_bytes(*bytes);
                set(index, scalar.size(), (&raw const aligned).cast())?;
            } else if let Value::Struct(bytes, _) = value {
                set(index, bytes.len(), bytes.as_ptr().cast())?;
            } else {
                let memory = buffer.as_ref().map_or(Handle::NULL, |buffer| buffer.handle);
                set(index, size_of::<Handle>(), (&raw const memory).cast())?;
            }
            buffers.push(buffer);
        }
        // Dynamic shared memory is a last, `local` argument that the caller does not pass.
        if call.dynamic_shared_bytes > 0 {
            // SAFETY: `query` passes a buffer of the size that it states.
            let count = Info::query("clGetKernelInfo", |size, out, needed| unsafe {
                (cl.clGetKernelInfo)(kernel, KERNEL_NUM_ARGS, size, out, needed)
            })?;
            if count.number() > buffers.len() as u64 {
                set(buffers.len(), call.dynamic_shared_bytes as usize, null())?;
            }
        }
        Ok(buffers)
    }

    /// Not every driver refuses a kernel that overruns local memory. The arguments must be set.
    fn check_local_memory(&self, kernel: Handle, call: &Call<'_, '_>) -> Result<(), DriverError> {
        let Session { cl, device, .. } = self.session;
        // SAFETY: `query` passes a buffer of the size that it states.
        let reported = Info::query("clGetKernelWorkGroupInfo", |size, out, needed| unsafe {
            (cl.clGetKernelWorkGroupInfo)(kernel, device, KERNEL_LOCAL_MEM_SIZE, size, out, needed)
        })?;
        // SAFETY: as above.
        let offered = Info::query("clGetDeviceInfo", |size, out, needed| unsafe {
            (cl.clGetDeviceInfo)(device, DEVICE_LOCAL_MEM_SIZE, size, out, needed)
        })?;
        let known =
            u64::from(call.kernel.shared_bytes.unwrap_or(0)) + u64::from(call.dynamic_shared_bytes);
        let (needed, offered) = (reported.number().max(known), offered.number());
        if needed > offered {
            return Err(DriverError(format!(
                "it needs {needed} bytes of local memory, and the device offers {offered}"
            )));
        }
        Ok(())
    }
}

impl Loaded for Program {
    unsafe fn launch(&self, call: Call<'_, '_>) -> Result<(), DriverError> {
        let (cl, queue) = (self.session.cl, self.queue.handle);
        let kernel = self.kernel(call.kernel.symbol())?;
        let buffers = self.bind(kernel.handle, &call)?;
        self.check_local_memory(kernel.handle, &call)?;
        let local = call.block.map(|threads| threads as usize);
        let global = [0, 1, 2].map(|axis| local[axis].saturating_mul(call.grid[axis] as usize));

        let mut event = Handle::NULL;
        // SAFETY: both sizes have three dimensions, and the caller vouches for the arguments.
        check("clEnqueueNDRangeKernel", unsafe {
            let (global, local) = (global.as_ptr(), local.as_ptr());
            (cl.clEnqueueNDRangeKernel)(
                queue,
                kernel.handle,
                3,
                null(),
                global,
                local,
                0,
                null(),
                &mut event,
            )
        })?;
        let event = Owned { handle: event, release: cl.clReleaseEvent };
        // SAFETY: the list holds one event.
        check("clWaitForEvents", unsafe { (cl.clWaitForEvents)(1, &event.handle) })?;

        for (value, buffer) in call.arguments.into_iter().zip(&buffers) {
            if let (Value::Output(bytes), Some(Owned { handle, .. })) = (value, buffer) {
                let (size, out) = (bytes.len(), bytes.as_mut_ptr().cast());
                // SAFETY: the buffer was made with this size, and the read ends before the call
                // does.
                check("clEnqueueReadBuffer", unsafe {
                    (cl.clEnqueueReadBuffer)(
                        queue,
                        *handle,
                        BLOCKING,
                        0,
                        size,
                        out,
                        0,
                        null(),
                        null_mut(),
                    )
                })?;
            }
        }
        Ok(())
    }
}
