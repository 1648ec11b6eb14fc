//! Asking a device for its optional features, and enabling them.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::{mem, ptr};

use ash::prelude::VkResult;
use ash::{Instance, vk};

use super::tables::{CORE, GROUPS, MAX_FLAGS};

pub(super) type Features = BTreeSet<&'static str>;

/// A feature's position among its structure's flags, its name, and whether kpm enables it.
pub(super) type Flag = (usize, &'static str, bool);

type CoreFlags = [vk::Bool32; size_of::<vk::PhysicalDeviceFeatures>() / size_of::<vk::Bool32>()];

/// Every structure of features has this layout, so those newer than `ash` need no type.
#[repr(C)]
struct Group {
    s_type: i32,
    next: *mut c_void,
    flags: [vk::Bool32; MAX_FLAGS],
}

fn supported<'a>(
    flags: &'static [Flag],
    values: &'a [vk::Bool32],
) -> impl Iterator<Item = &'static str> + 'a {
    flags.iter().filter(|(position, ..)| values[*position] == vk::TRUE).map(|(_, name, _)| *name)
}

fn to_enable<const N: usize>(flags: &[Flag], features: &Features) -> [vk::Bool32; N] {
    let mut values = [vk::FALSE; N];
    for (position, name, is_enabled) in flags {
        values[*position] = (*is_enabled && features.contains(name)).into();
    }
    values
}

/// The features that a device supports. `offers` says whether it has an extension.
pub(super) fn query(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    offers: impl Fn(&str) -> bool,
) -> Features {
    // SAFETY: the device belongs to the instance, and the structure holds only flags.
    let core = unsafe {
        let core = instance.get_physical_device_features(physical);
        mem::transmute::<vk::PhysicalDeviceFeatures, CoreFlags>(core)
    };
    let mut found: Features = supported(CORE, &core).collect();
    for &(_, s_type, flags) in GROUPS.iter().filter(|(extension, ..)| offers(extension)) {
        let mut group = Group { s_type, next: ptr::null_mut(), flags: [vk::FALSE; MAX_FLAGS] };
        let p_next = (&raw mut group).cast();
        let mut chain = vk::PhysicalDeviceFeatures2 { p_next, ..Default::default() };
        // SAFETY: the device knows this structure, and so has at least Vulkan 1.1. `Group` is at
        // least as long as the structure.
        unsafe { instance.get_physical_device_features2(physical, &mut chain) };
        found.extend(supported(flags, &group.flags));
    }
    found
}

/// # Safety
/// `info` must be valid for the device and have no chain, and `features` must come from [`query`].
pub(super) unsafe fn create_device(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    info: vk::DeviceCreateInfo<'_>,
    features: &Features,
) -> VkResult<ash::Device> {
    // SAFETY: the structure holds only flags.
    let core = unsafe {
        mem::transmute::<CoreFlags, vk::PhysicalDeviceFeatures>(to_enable(CORE, features))
    };
    let group = |&(_, s_type, flags): &(&str, i32, &[Flag])| Group {
        s_type,
        next: ptr::null_mut(),
        flags: to_enable(flags, features),
    };
    let mut groups: Vec<_> =
        GROUPS.iter().map(group).filter(|group| group.flags.contains(&vk::TRUE)).collect();
    let mut info = info.enabled_features(&core);
    for group in &mut groups {
        group.next = info.p_next.cast_mut();
        info.p_next = ptr::from_mut(group).cast();
    }
    // SAFETY: the caller vouches for `info`, only supported features were added, and `groups`
    // outlives the call.
    unsafe { instance.create_device(physical, &info, None) }
}
