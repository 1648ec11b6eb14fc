//! NVIDIA GPUs, as the `libcuda` of this process sees them. That library is what will load the
//! code, so it is the authority even where the kernel module is older.

use std::ffi::{CStr, c_int};

use kpm_format::api::cuda::{CudaProfile, Sm};
use kpm_format::{DriverVersion, MajorMinor, Profile};

use super::api::{Api, api, none_visible};
use crate::driver::{DeviceClass, DriverError, LocalDevice, NoDevice};

const INTEGRATED: c_int = 18; // CU_DEVICE_ATTRIBUTE_INTEGRATED
const PCI_BUS: c_int = 33; // CU_DEVICE_ATTRIBUTE_PCI_BUS_ID
const PCI_DEVICE: c_int = 34; // CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID
const PCI_DOMAIN: c_int = 50; // CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID
const CAPABILITY_MAJOR: c_int = 75; // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
const CAPABILITY_MINOR: c_int = 76; // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
const MAX_SHARED_BYTES: c_int = 97; // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN

pub(super) fn probe() -> Result<Vec<LocalDevice>, NoDevice> {
    let api = api()?;
    let devices = devices(api).map_err(|error| NoDevice::Failed(error.0))?;
    if devices.is_empty() { Err(none_visible()) } else { Ok(devices) }
}

fn devices(api: &Api) -> Result<Vec<LocalDevice>, DriverError> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: each call writes one int.
    unsafe {
        api.check("cuDriverGetVersion", (api.cuDriverGetVersion)(&mut version))?;
        api.check("cuDeviceGetCount", (api.cuDeviceGetCount)(&mut count))?;
    }
    let (runtime, driver) =
        (MajorMinor::new((version / 1000) as u16, (version % 1000 / 10) as u16), driver_build());
    (0..count as usize).map(|ordinal| describe(api, ordinal, runtime, driver.clone())).collect()
}

pub(super) fn handle(api: &Api, ordinal: usize) -> Result<c_int, DriverError> {
    let mut device = 0;
    // SAFETY: it writes one int.
    api.check("cuDeviceGet", unsafe { (api.cuDeviceGet)(&mut device, ordinal as c_int) })
        .map(|()| device)
}

fn describe(
    api: &Api,
    ordinal: usize,
    runtime: MajorMinor,
    driver: Option<DriverVersion>,
) -> Result<LocalDevice, DriverError> {
    let device = handle(api, ordinal)?;
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: it writes one int.
        api.check("cuDeviceGetAttribute", unsafe {
            (api.cuDeviceGetAttribute)(&mut value, attribute, device)
        })
        .map(|()| value as u32)
    };
    let (mut name, mut uuid) = ([0u8; 256], [0; 16]);
    // SAFETY: each buffer has the size that its call is told of, or expects.
    let has_uuid = unsafe {
        api.check(
            "cuDeviceGetName",
            (api.cuDeviceGetName)(name.as_mut_ptr().cast(), name.len() as c_int - 1, device),
        )?;
        (api.cuDeviceGetUuid)(&mut uuid, device) == 0
    };
    let arch = Sm(attribute(CAPABILITY_MAJOR)?
        .saturating_mul(10)
        .saturating_add(attribute(CAPABILITY_MINOR)?) as u16);
    let shared_bytes = attribute(MAX_SHARED_BYTES).ok().filter(|bytes| *bytes > 0);
    let pci = || {
        Ok::<_, DriverError>(format!(
            "{:04x}:{:02x}:{:02x}.0",
            attribute(PCI_DOMAIN)?,
            attribute(PCI_BUS)?,
            attribute(PCI_DEVICE)?
        ))
    };
    Ok(LocalDevice {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        profile: Profile::Cuda(CudaProfile { arch, runtime, driver, shared_bytes, tegra: false }),
        class: if attribute(INTEGRATED)? == 0 {
            DeviceClass::Discrete
        } else {
            DeviceClass::Integrated
        },
        ordinal,
        uuid: has_uuid.then(|| format!("GPU-{}", crate::driver::format_uuid(uuid))),
        pci: pci().ok(),
        warnings: Vec::new(),
    })
}

/// Read from the mapped library's name, `libcuda.so.580.95.05`, which is right for cuda-compat too.
/// On Tegra and WSL the name ends in `.1.1`, so the kernel module's version is used, if any.
fn driver_build() -> Option<DriverVersion> {
    let is_build = |text: &&str| text.split_once('.').is_some_and(|(series, _)| series.len() >= 3);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let from_library = maps
        .lines()
        .filter_map(|line| Some(line.rsplit_once("/libcuda.so.")?.1))
        .filter(is_build)
        .find_map(|build| build.parse().ok());
    from_library.or_else(|| {
        let module = std::fs::read_to_string("/proc/driver/nvidia/version").ok()?;
        module
            .lines()
            .next()?
            .split_whitespace()
            .filter(is_build)
            .find_map(|word| word.parse().ok())
    })
}
