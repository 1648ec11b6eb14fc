//! NVIDIA GPUs. Code is loaded into the device's primary context, the one that the CUDA runtime
//! and so every framework uses, which makes their pointers and streams valid here.

#![expect(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr;
use std::sync::Mutex;

use kpm_format::Code;

use self::api::{Api, Handle};
use super::stream_api::Launcher;
use super::{Call, Driver, DriverError, Loaded, LocalDevice, NoDevice};
use crate::sync::lock;

mod api;
mod launch;
mod probe;

const JIT_ERROR_LOG: c_int = 5; // CU_JIT_ERROR_LOG_BUFFER
const JIT_ERROR_LOG_BYTES: c_int = 6; // CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
const INPUT_PTX: c_int = 1; // CU_JIT_INPUT_PTX
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8; // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

pub(super) struct Cuda;

impl Driver for Cuda {
    fn probe(&self) -> Result<Vec<LocalDevice>, NoDevice> {
        probe::probe()
    }

    fn load(
        &self,
        device: &LocalDevice,
        _: &Code,
        bytes: &[u8],
    ) -> Result<Box<dyn Loaded>, DriverError> {
        let (context, image) = (Context::of(device)?, [bytes, &[0]].concat());
        let (api, mut module) = (context.api, ptr::null_mut());
        context.with_log(|count, options, values| {
            // SAFETY: the image is verified and ends in the NUL that PTX needs.
            api.check("cuModuleLoadData", unsafe {
                (api.cuModuleLoadDataEx)(&mut module, image.as_ptr().cast(), count, options, values)
            })
        })?;
        let (functions, launcher) = Default::default();
        Ok(Box::new(Module { context, module: Shared(module), functions, launcher }))
    }

    fn compiles(&self, code: &Code) -> bool {
        matches!(code, Code::Ptx(_))
    }

    fn compile(
        &self,
        device: &LocalDevice,
        _: &Code,
        bytes: &[u8],
    ) -> Result<(Code, Vec<u8>), DriverError> {
        let (context, mut ptx) = (Context::of(device)?, [bytes, &[0]].concat());
        let api = context.api;
        let cubin = context.with_log(|count, options, values| {
            let (mut link, mut cubin, mut size) = (ptr::null_mut(), ptr::null_mut(), 0);
            // SAFETY: the options outlive the link, and the cubin is copied before the link frees
            // it.
            unsafe {
                api.check(
                    "cuLinkCreate",
                    (api.cuLinkCreate_v2)(count, options, values, &mut link),
                )?;
                let added = (api.cuLinkAddData_v2)(
                    link,
                    INPUT_PTX,
                    ptx.as_mut_ptr().cast(),
                    ptx.len(),
                    c"ptx".as_ptr(),
                    0,
                    ptr::null_mut(),
                    ptr::null_mut(),
                );
                let linked = api.check("compiling the PTX", added).and_then(|()| {
                    api.check("linking the PTX", (api.cuLinkComplete)(link, &mut cubin, &mut size))
                });
                let copy =
                    linked.map(|()| std::slice::from_raw_parts(cubin.cast::<u8>(), size).to_vec());
                (api.cuLinkDestroy)(link);
                copy
            }
        })?;
        let read = kpm_binary::entries(&cubin)
            .and_then(|entries| entries.first().map(|entry| Ok(entry.read()?.1.code)).transpose());
        match read {
            Ok(Some(code)) => Ok((code, cubin)),
            Ok(None) => Err(DriverError("the driver's compiler gave no output".into())),
            Err(error) => Err(DriverError(format!(
                "the driver's compiler gave a cubin that kpm cannot read: {error}"
            ))),
        }
    }
}

#[derive(Clone, Copy)]
struct Shared(Handle);

// SAFETY: the driver API lets any thread use any of its handles.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

struct Context {
    api: &'static Api,
    context: Shared,
}

impl Context {
    /// The context is never released: making one takes hundreds of milliseconds.
    fn of(device: &LocalDevice) -> Result<Self, DriverError> {
        let (api, mut context) =
            (api::api().map_err(|error| DriverError(error.to_string()))?, ptr::null_mut());
        let handle = probe::handle(api, device.ordinal)?;
        // SAFETY: it writes one handle.
        api.check("cuDevicePrimaryCtxRetain", unsafe {
            (api.cuDevicePrimaryCtxRetain)(&mut context, handle)
        })?;
        Ok(Self { api, context: Shared(context) })
    }

    /// Runs `work` in this context, then restores the thread's previous one.
    fn enter<T>(&self, work: impl FnOnce() -> Result<T, DriverError>) -> Result<T, DriverError> {
        // SAFETY: the context is retained.
        let pushed = unsafe { (self.api.cuCtxPushCurrent_v2)(self.context.0) };
        self.api.check("cuCtxPushCurrent", pushed)?;
        let result = work();
        // SAFETY: this undoes the push.
        unsafe { (self.api.cuCtxPopCurrent_v2)(&mut ptr::null_mut()) };
        result
    }

    /// Gives `work` the JIT options that capture the compiler's log, and adds the log to its error.
    fn with_log<T>(
        &self,
        work: impl FnOnce(u32, *mut c_int, *mut *mut c_void) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        let mut log = vec![0u8; 8192];
        let mut options = [JIT_ERROR_LOG, JIT_ERROR_LOG_BYTES];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        self.enter(|| work(2, options.as_mut_ptr(), values.as_mut_ptr())).map_err(
            |DriverError(error)| {
                DriverError(
                    format!(
                        "{error}\n{}",
                        CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy()
                    )
                    .trim_end()
                    .into(),
                )
            },
        )
    }
}

struct Module {
    context: Context,
    module: Shared,
    /// Each with the dynamic shared memory that it has been allowed so far.
    functions: Mutex<HashMap<String, (Shared, u32)>>,
    launcher: Launcher,
}

impl Module {
    fn function(&self, symbol: &str, dynamic_shared_bytes: u32) -> Result<Handle, DriverError> {
        let (api, mut functions) = (self.context.api, lock(&self.functions));
        let (function, allowed) = match functions.get(symbol) {
            Some(known) => *known,
            None => {
                let (name, mut function) =
                    (CString::new(symbol).unwrap_or_default(), ptr::null_mut());
                // SAFETY: the module is loaded, and the name is a C string.
                api.check("cuModuleGetFunction", unsafe {
                    (api.cuModuleGetFunction)(&mut function, self.module.0, name.as_ptr())
                })?;
                *functions.entry(symbol.to_owned()).or_insert((Shared(function), 0))
            }
        };
        if dynamic_shared_bytes > allowed {
            // SAFETY: the function belongs to this module. Past 48 KiB, a kernel must opt in.
            let status = unsafe {
                (api.cuFuncSetAttribute)(
                    function.0,
                    MAX_DYNAMIC_SHARED_BYTES,
                    dynamic_shared_bytes as c_int,
                )
            };
            api.check(
                &format!("asking for {dynamic_shared_bytes} bytes of shared memory"),
                status,
            )?;
            functions.insert(symbol.to_owned(), (function, dynamic_shared_bytes));
        }
        Ok(function.0)
    }
}

impl Loaded for Module {
    unsafe fn launch(&self, call: Call<'_, '_>) -> Result<(), DriverError> {
        let api = self.context.api;
        self.context.enter(|| {
            let function = self.function(call.kernel.symbol(), call.dynamic_shared_bytes)?;
            // SAFETY: the caller vouches for the arguments and the stream.
            unsafe {
                self.launcher.launch(api, call, |call, stream, parameters| {
                    launch::start(api, function, call, stream, parameters)
                })
            }
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let api = self.context.api;
        // SAFETY: nothing else holds the module. At exit the driver may be gone, which is harmless.
        let _ = self.context.enter(|| unsafe {
            if self.launcher.may_be_running() {
                (api.cuCtxSynchronize)();
            }
            api.check("cuModuleUnload", (api.cuModuleUnload)(self.module.0))
        });
    }
}
