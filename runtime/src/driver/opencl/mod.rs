//! OpenCL, through the ICD loader.

#![expect(unsafe_code)]

use std::ptr::{null, null_mut};
use std::sync::Mutex;

use kpm_format::api::opencl::OpenClProfile;
use kpm_format::{Code, MajorMinor, Profile};

use self::ffi::{Cl, CreateProgramWithIl, Handle, create};
use self::probe::Found;
use self::program::Program;
use super::{Driver, DriverError, Loaded, LocalDevice, NoDevice, library};
use crate::sync::{OnceOk, lock};

mod ffi;
mod pocl;
mod probe;
mod program;

const LOADERS: &[&str] = cfg_select! {
    windows => &["OpenCL.dll"],
    target_os = "macos" => &["/System/Library/Frameworks/OpenCL.framework/OpenCL"],
    _ => &["libOpenCL.so.1", "libOpenCL.so"],
};

const CONTEXT_PLATFORM: isize = 0x1084; // CL_CONTEXT_PLATFORM

pub(super) struct OpenCl;

impl Driver for OpenCl {
    fn probe(&self) -> Result<Vec<LocalDevice>, NoDevice> {
        Ok(Loader::get()?.devices.iter().map(|device| device.found.local.clone()).collect())
    }

    fn load(
        &self,
        device: &LocalDevice,
        code: &Code,
        bytes: &[u8],
    ) -> Result<Box<dyn Loaded>, DriverError> {
        Ok(Box::new(Program::build(Session::on(device)?, code, bytes)?))
    }

    fn compiles(&self, code: &Code) -> bool {
        matches!(code, Code::OpenClSpirv(_))
    }

    fn compile(
        &self,
        device: &LocalDevice,
        code: &Code,
        bytes: &[u8],
    ) -> Result<(Code, Vec<u8>), DriverError> {
        let session = Session::on(device)?;
        let build = session.profile.build.clone().ok_or_else(|| gone(device))?;
        Ok((Code::OpenClBinary(build), binary_of(&Program::build(session, code, bytes)?, device)?))
    }

    fn build_source(
        &self,
        device: &LocalDevice,
        source: &[u8],
        options: &str,
    ) -> Result<Vec<u8>, DriverError> {
        binary_of(&Program::from_source(Session::on(device)?, source, options)?, device)
    }
}

fn binary_of(program: &Program, device: &LocalDevice) -> Result<Vec<u8>, DriverError> {
    let binary = program.binary()?;
    if cfg!(target_os = "linux") && !device.class.is_gpu() && binary.starts_with(pocl::MAGIC) {
        return pocl::machine_code_only(binary);
    }
    Ok(binary)
}

/// The loader and its devices. It reads its list of platforms only once, so kpm does too.
struct Loader {
    cl: Cl,
    /// A loader from before OpenCL 2.1 lacks it.
    create_program_with_il: Option<CreateProgramWithIl>,
    devices: Vec<Device>,
}

struct Device {
    found: Found,
    /// Made on first use and kept: on a GPU, each context costs much time and memory.
    context: Mutex<Option<Handle>>,
}

impl Loader {
    fn get() -> Result<&'static Self, NoDevice> {
        static LOADER: OnceOk<Loader> = OnceOk::new();
        LOADER.get_or_try(Self::open)
    }

    fn open() -> Result<Self, NoDevice> {
        let library = library::open(LOADERS)?;
        let cl = Cl::load(library)?;
        // SAFETY: the signature is the one in `cl.h`, and the library is never closed.
        let with_il = unsafe { library.get::<CreateProgramWithIl>("clCreateProgramWithIL") };
        let unused = |found| Device { found, context: Mutex::new(None) };
        let devices = probe::devices(&cl)?.into_iter().map(unused).collect();
        Ok(Self { cl, create_program_with_il: with_il.ok().map(|function| *function), devices })
    }
}

/// A device with its context.
#[derive(Clone, Copy)]
struct Session {
    cl: &'static Cl,
    profile: &'static OpenClProfile,
    device: Handle,
    context: Handle,
    create_program_with_il: Option<CreateProgramWithIl>,
}

impl Session {
    fn on(local: &LocalDevice) -> Result<Self, DriverError> {
        let loader = Loader::get().map_err(|error| DriverError(error.to_string()))?;
        let Device { found, context } = (loader.devices.get(local.ordinal))
            .filter(|device| device.found.local.profile == local.profile)
            .ok_or_else(|| gone(local))?;
        let Profile::OpenCl(profile) = &found.local.profile else { return Err(gone(local)) };
        let (cl, device) = (&loader.cl, found.device);

        // If no platform is named, the implementation picks one.
        let properties = [CONTEXT_PLATFORM, found.platform.as_property(), 0];
        let mut kept = lock(context);
        let context = match *kept {
            Some(context) => context,
            // SAFETY: the properties end in zero, the list holds one device, and the rest is null.
            None => *kept.insert(create("clCreateContext", |status| unsafe {
                (cl.clCreateContext)(properties.as_ptr(), 1, &device, null(), null_mut(), status)
            })?),
        };

        // The loader would jump through an older platform's table, which has no such entry.
        let core =
            loader.create_program_with_il.filter(|_| profile.runtime >= MajorMinor::new(2, 1));
        // SAFETY: the name is a C string, and the result is null or a function of this type.
        let extension = || unsafe {
            let name = c"clCreateProgramWithILKHR".as_ptr();
            let address = (cl.clGetExtensionFunctionAddressForPlatform)(found.platform, name);
            std::mem::transmute::<*mut std::ffi::c_void, Option<CreateProgramWithIl>>(address)
        };
        let create_program_with_il =
            if profile.spirv.is_empty() { None } else { core.or_else(extension) };
        Ok(Self { cl, profile, device, context, create_program_with_il })
    }
}

fn gone(device: &LocalDevice) -> DriverError {
    DriverError(format!("`{}` is no longer among the OpenCL devices", device.name))
}
