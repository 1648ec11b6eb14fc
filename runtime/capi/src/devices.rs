//! The devices in this machine.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use kpm_runtime::Device;

use crate::boundary::{Texts, create, free};
use crate::status::kpm_status;

/// A list of this machine's devices.
pub struct kpm_devices {
    facts: Vec<kpm_device_facts>,
    _texts: Texts,
}

/// One device. Later versions add fields at the end.
#[repr(C)]
pub struct kpm_device_facts {
    /// What to pass as a `device`, such as `cuda:1`.
    pub id: *const c_char,
    /// Such as `cuda`, `opencl` or `cpu`.
    pub api: *const c_char,
    /// The product's name.
    pub name: *const c_char,
    /// Such as `sm_90@12.4`.
    pub profile: *const c_char,
}

/// Lists this machine's devices, the preferred first. One GPU appears once for each API.
/// This opens each installed driver.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_devices_list(out: Option<&mut MaybeUninit<*mut kpm_devices>>) -> kpm_status {
    create(out, || {
        let mut texts = Texts::default();
        let describe = |device: Device| kpm_device_facts {
            id: texts.keep_if_any(device.id()),
            api: texts.keep(device.api()),
            name: texts.keep_if_any(device.name()),
            profile: texts.keep(device.to_string()),
        };
        Ok(kpm_devices {
            facts: Device::local().into_iter().map(describe).collect(),
            _texts: texts,
        })
    })
}

/// The device at `index`, which lasts until the list is freed. NULL past the end, or for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_devices_describe(
    devices: Option<&kpm_devices>,
    index: usize,
) -> Option<&kpm_device_facts> {
    devices?.facts.get(index)
}

/// Frees a list of devices. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_devices_free(devices: Option<Box<kpm_devices>>) {
    free(devices)
}
