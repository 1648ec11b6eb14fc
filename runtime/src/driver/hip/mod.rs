//! AMD GPUs, through the HIP runtime.

#![expect(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use kpm_format::Code;

use self::api::{Handle, Runtime};
use super::stream_api::Launcher;
use super::{Call, Driver, DriverError, Loaded, LocalDevice, NoDevice};

mod api;
mod environment;
mod kfd;
mod probe;
mod rocm;

pub use rocm::{rocm_folder, set_python_path};

pub(super) struct Hip;

impl Driver for Hip {
    fn probe(&self) -> Result<Vec<LocalDevice>, NoDevice> {
        probe::probe()
    }

    fn load(
        &self,
        device: &LocalDevice,
        code: &Code,
        bytes: &[u8],
    ) -> Result<Box<dyn Loaded>, DriverError> {
        let image = match code {
            Code::Hsaco(_) => bytes.to_vec(),
            Code::AmdgcnSpirv(_) => bundled(bytes),
            _ => {
                return Err(DriverError(format!("{code} must be compiled before HIP can load it")));
            }
        };
        let runtime = Runtime::get().map_err(|error| DriverError(error.to_string()))?;
        let mut handle = ptr::null_mut();
        runtime.on_device(device.ordinal, || {
            // SAFETY: the image is verified, and lives as long as the module.
            let status = unsafe {
                (runtime.functions.hipModuleLoadData)(&mut handle, image.as_ptr().cast())
            };
            runtime.check("hipModuleLoadData", status)
        })?;
        let (ordinal, launcher) = (device.ordinal, Launcher::default());
        Ok(Box::new(Module { runtime, ordinal, handle, launcher, _image: image }))
    }
}

/// HIP accepts SPIR-V only as an entry of an offload bundle. ROCm 6.4.0 knows only this entry ID.
fn bundled(spirv: &[u8]) -> Vec<u8> {
    const ID: &[u8] = b"hip-spirv64-amd-amdhsa--amdgcnspirv";
    const OFFSET: usize = 4096;
    let count_and_row =
        [1, OFFSET, spirv.len(), ID.len()].map(|field| (field as u64).to_le_bytes());
    let mut bundle = [b"__CLANG_OFFLOAD_BUNDLE__", count_and_row.as_flattened(), ID].concat();
    bundle.resize(OFFSET, 0);
    bundle.extend(spirv);
    bundle
}

struct Module {
    runtime: &'static Runtime,
    ordinal: usize,
    handle: Handle,
    launcher: Launcher,
    /// The runtime may read it again after loading.
    _image: Vec<u8>,
}

// SAFETY: HIP lets any thread use any of its handles.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Loaded for Module {
    unsafe fn launch(&self, call: Call<'_, '_>) -> Result<(), DriverError> {
        let (runtime, hip) = (self.runtime, &self.runtime.functions);
        let name = CString::new(call.kernel.symbol()).unwrap_or_default();
        // SAFETY: the module is loaded, and the caller vouches for the arguments and the stream.
        runtime.on_device(self.ordinal, || unsafe {
            let mut function = ptr::null_mut();
            let status = (hip.hipModuleGetFunction)(&mut function, self.handle, name.as_ptr());
            runtime.check("hipModuleGetFunction", status)?;
            self.launcher.launch(runtime, call, |call, stream, parameters| {
                let ([gx, gy, gz], [bx, by, bz]) = (call.grid, call.block);
                let (shared, extra) = (call.dynamic_shared_bytes, ptr::null_mut());
                if call.is_cooperative {
                    let api =
                        runtime.cooperative.as_ref().map_err(|it| DriverError(it.to_string()));
                    let launch = api?.hipModuleLaunchCooperativeKernel;
                    let status =
                        launch(function, gx, gy, gz, bx, by, bz, shared, stream, parameters);
                    return runtime.check("hipModuleLaunchCooperativeKernel", status);
                }
                #[rustfmt::skip]
                let status = (hip.hipModuleLaunchKernel)(
                    function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra,
                );
                runtime.check("hipModuleLaunchKernel", status)
            })
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let (runtime, hip) = (self.runtime, &self.runtime.functions);
        // SAFETY: nothing else holds the module.
        let _ = runtime.on_device(self.ordinal, || unsafe {
            if self.launcher.may_be_running() {
                (hip.hipDeviceSynchronize)();
            }
            runtime.check("hipModuleUnload", (hip.hipModuleUnload)(self.handle))
        });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn bundled_spirv_reads_back_under_its_own_label() {
        let spirv = &std::fs::read("../tests/fixtures/amd/llvm22/kernels.amdgcnspirv.spv").unwrap();
        let bundle = super::bundled(spirv);
        let [entry] = &kpm_binary::entries(&bundle).unwrap()[..] else { unreachable!() };
        let (bytes, inspected) = entry.read().unwrap();
        assert_eq!((&*bytes, inspected.code.kind()), (&spirv[..], "amdgcnspirv"));
    }
}
