//! The physical devices that can compute, and what each offers.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, FromBytesUntilNulError};

use ash::{Entry, Instance, vk};
use kpm_format::api::vulkan::{VulkanProfile, guaranteed, is_known};
use kpm_format::{DriverVersion, MajorMinor, Profile};

use super::failed;
use super::features::{self, Features};
use super::tables::EXTENSIONS;
use crate::driver::library::{self, cause};
use crate::driver::{DeviceClass, LocalDevice, NoDevice, format_uuid};
use crate::sync::OnceOk;

const LOADERS: &[&str] = if cfg!(windows) {
    &["vulkan-1.dll"]
} else if cfg!(target_os = "macos") {
    &["libvulkan.1.dylib", "libMoltenVK.dylib"]
} else {
    &["libvulkan.so.1"]
};
const FIRST: MajorMinor = MajorMinor::new(1, 0);
/// The version that kpm asks for. A newer device counts as having this one.
const NEWEST: MajorMinor = MajorMinor::new(1, 4);

const SUBGROUP_OPERATIONS: [&str; 8] = [
    "VK_SUBGROUP_FEATURE_BASIC_BIT",
    "VK_SUBGROUP_FEATURE_VOTE_BIT",
    "VK_SUBGROUP_FEATURE_ARITHMETIC_BIT",
    "VK_SUBGROUP_FEATURE_BALLOT_BIT",
    "VK_SUBGROUP_FEATURE_SHUFFLE_BIT",
    "VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT",
    "VK_SUBGROUP_FEATURE_CLUSTERED_BIT",
    "VK_SUBGROUP_FEATURE_QUAD_BIT",
];

/// A physical device.
pub(super) struct Adapter {
    pub(super) local: LocalDevice,
    pub(super) instance: Instance,
    pub(super) physical: vk::PhysicalDevice,
    pub(super) queue_family: u32,
    pub(super) limits: vk::PhysicalDeviceLimits,
    pub(super) features: Features,
    /// The extensions to enable.
    pub(super) extensions: Vec<CString>,
    pub(super) subgroups: Subgroups,
}

#[derive(Default)]
pub(super) struct Subgroups {
    pub(super) sizes: BTreeSet<u32>,
    /// `maxComputeWorkgroupSubgroups`, where a pipeline can ask for a size.
    pub(super) most_when_requested: Option<u32>,
}

/// Never an empty list.
pub(super) fn adapters() -> Result<&'static [Adapter], NoDevice> {
    static ADAPTERS: OnceOk<Vec<Adapter>> = OnceOk::new();
    ADAPTERS.get_or_try(find_adapters).map(Vec::as_slice)
}

fn find_adapters() -> Result<Vec<Adapter>, NoDevice> {
    static INSTANCE: OnceOk<(Instance, MajorMinor)> = OnceOk::new();
    let (instance, newest) = INSTANCE.get_or_try(create_instance)?;
    // SAFETY: the instance is never destroyed.
    let physicals = match unsafe { instance.enumerate_physical_devices() } {
        // The loader's answer when drivers are installed for hardware that is not there.
        Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
        physicals => physicals.map_err(broken("vkEnumeratePhysicalDevices"))?,
    };
    let mut adapters = Vec::new();
    for physical in physicals {
        adapters.extend(describe(instance, physical, *newest, adapters.len())?);
    }
    if adapters.is_empty() {
        return Err(absent("no Vulkan driver sees a device"));
    }
    Ok(adapters)
}

fn broken(call: &str) -> impl Fn(vk::Result) -> NoDevice {
    move |error| NoDevice::Failed(failed(call)(error).0)
}

fn absent(why: &str) -> NoDevice {
    let mut variables = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter();
    NoDevice::Absent(match variables.find(|name| std::env::var_os(name).is_some()) {
        Some(variable) => format!("{why}, and {variable} is set"),
        None => why.into(),
    })
}

/// Also returns the newest version that devices can be used at.
fn create_instance() -> Result<(Instance, MajorMinor), NoDevice> {
    let loader = library::open(LOADERS)?;
    // SAFETY: the type is the one in Vulkan's header, and the library is never closed.
    let entry = unsafe {
        let found = loader.get("vkGetInstanceProcAddr");
        let get_instance_proc_addr = *found.map_err(|error| NoDevice::Failed(cause(&error)))?;
        Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr })
    };
    // SAFETY: these two queries take nothing.
    let (version, offered) = unsafe {
        (
            entry.try_enumerate_instance_version(),
            entry.enumerate_instance_extension_properties(None),
        )
    };
    // A 1.0 loader refuses any later version. Later loaders accept them all.
    let is_first = version.ok().flatten().is_none_or(|version| version < vk::API_VERSION_1_1);
    let newest = if is_first { FIRST } else { NEWEST };
    let application = vk::ApplicationInfo::default()
        .engine_name(c"kpm")
        .api_version(vk::make_api_version(0, newest.major.into(), newest.minor.into(), 0));
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);

    // Without this, devices that are layered over another API stay hidden, as on macOS.
    let portability = vk::KHR_PORTABILITY_ENUMERATION_NAME;
    let names = [portability.as_ptr()];
    if offered.iter().flatten().any(|it| it.extension_name_as_c_str() == Ok(portability)) {
        let flags = vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR;
        info = info.flags(flags).enabled_extension_names(&names);
    }
    // SAFETY: `info` borrows all that it points to.
    match unsafe { entry.create_instance(&info, None) } {
        Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => Err(absent("the loader finds no driver")),
        instance => Ok((instance.map_err(broken("vkCreateInstance"))?, newest)),
    }
}

fn text(field: Result<&CStr, FromBytesUntilNulError>) -> String {
    field.unwrap_or_default().to_string_lossy().into_owned()
}

/// `None` for a device that cannot compute.
fn describe(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    newest: MajorMinor,
    ordinal: usize,
) -> Result<Option<Adapter>, NoDevice> {
    // SAFETY: the device belongs to the instance.
    let (properties, families, extensions) = unsafe {
        (
            instance.get_physical_device_properties(physical),
            instance.get_physical_device_queue_family_properties(physical),
            instance.enumerate_device_extension_properties(physical),
        )
    };
    let computes = |family: &vk::QueueFamilyProperties| {
        family.queue_count > 0 && family.queue_flags.contains(vk::QueueFlags::COMPUTE)
    };
    let Some(queue_family) = families.iter().position(computes) else { return Ok(None) };
    let version = properties.api_version;
    let (major, minor) = (vk::api_version_major(version), vk::api_version_minor(version));
    let runtime = MajorMinor::new(major as u16, minor as u16).min(newest);

    // Most extensions build on Vulkan 1.1, so a 1.0 device is used without any.
    let extensions = extensions.map_err(broken("vkEnumerateDeviceExtensionProperties"))?;
    let mut extensions: BTreeSet<_> =
        extensions.iter().map(|it| text(it.extension_name_as_c_str())).collect();
    extensions.retain(|name| runtime > FIRST && !guaranteed(name, runtime));
    let offers = |name: &str| extensions.contains(name) || guaranteed(name, runtime);
    let features = features::query(instance, physical, offers);
    let more = (runtime > FIRST).then(|| Properties::query(instance, physical, offers));
    let subgroups = more.as_ref().map(|more| more.subgroups(&features)).unwrap_or_default();

    let names = (features.iter().map(|name| name.to_string()))
        .chain(more.iter().flat_map(Properties::names))
        .chain(extensions.iter().cloned());
    let profile = VulkanProfile {
        runtime,
        features: names.filter(|name| is_known(name) && !guaranteed(name, runtime)).collect(),
        subgroup_sizes: subgroups.sizes.clone(),
        shared_bytes: Some(properties.limits.max_compute_shared_memory_size),
        driver: more.as_ref().and_then(Properties::driver),
    };
    let local = LocalDevice {
        name: text(properties.device_name_as_c_str()),
        profile: Profile::Vulkan(profile),
        class: match properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceClass::Discrete,
            vk::PhysicalDeviceType::CPU => DeviceClass::Software,
            _ => DeviceClass::Integrated,
        },
        ordinal,
        uuid: more.as_ref().map(|more| format_uuid(more.id.device_uuid)),
        pci: more.as_ref().and_then(Properties::pci),
        warnings: Vec::new(),
    };
    // A device that has the portability subset requires it to be enabled.
    extensions
        .retain(|name| EXTENSIONS.contains(&name.as_str()) || name == "VK_KHR_portability_subset");
    Ok(Some(Adapter {
        local,
        instance: instance.clone(),
        physical,
        queue_family: queue_family as u32,
        limits: properties.limits,
        features,
        extensions: extensions.into_iter().flat_map(CString::new).collect(),
        subgroups,
    }))
}

/// What Vulkan 1.1 and extensions add. A structure that the device does not know stays zero.
#[derive(Default)]
struct Properties {
    id: vk::PhysicalDeviceIDProperties<'static>,
    driver: vk::PhysicalDeviceDriverProperties<'static>,
    floats: vk::PhysicalDeviceFloatControlsProperties<'static>,
    pci: Option<vk::PhysicalDevicePCIBusInfoPropertiesEXT<'static>>,
    subgroup: vk::PhysicalDeviceSubgroupProperties<'static>,
    sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
}

impl Properties {
    fn query(
        instance: &Instance,
        physical: vk::PhysicalDevice,
        offers: impl Fn(&str) -> bool,
    ) -> Self {
        let mut all = Self::default();
        let mut chain = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut all.id)
            .push_next(&mut all.subgroup);
        if offers("VK_KHR_driver_properties") {
            chain = chain.push_next(&mut all.driver);
        }
        if offers("VK_KHR_shader_float_controls") {
            chain = chain.push_next(&mut all.floats);
        }
        if offers("VK_EXT_pci_bus_info") {
            chain = chain.push_next(all.pci.insert(Default::default()));
        }
        if offers("VK_EXT_subgroup_size_control") {
            chain = chain.push_next(&mut all.sizes);
        }
        // SAFETY: the device has Vulkan 1.1, and knows each structure in the chain.
        unsafe { instance.get_physical_device_properties2(physical, &mut chain) };
        all
    }

    /// The properties that capabilities depend on.
    fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        if self.subgroup.supported_stages.contains(vk::ShaderStageFlags::COMPUTE) {
            let bits = self.subgroup.supported_operations.as_raw();
            let set = SUBGROUP_OPERATIONS.iter().zip(0..).filter(|(_, bit)| bits >> bit & 1 == 1);
            names.extend(set.map(|(name, _)| name.to_string()));
        }
        let f = &self.floats;
        #[rustfmt::skip]
        let controls = [
            ("DenormPreserve", [
                f.shader_denorm_preserve_float16,
                f.shader_denorm_preserve_float32,
                f.shader_denorm_preserve_float64,
            ]),
            ("DenormFlushToZero", [
                f.shader_denorm_flush_to_zero_float16,
                f.shader_denorm_flush_to_zero_float32,
                f.shader_denorm_flush_to_zero_float64,
            ]),
            ("SignedZeroInfNanPreserve", [
                f.shader_signed_zero_inf_nan_preserve_float16,
                f.shader_signed_zero_inf_nan_preserve_float32,
                f.shader_signed_zero_inf_nan_preserve_float64,
            ]),
            ("RoundingModeRTE", [
                f.shader_rounding_mode_rte_float16,
                f.shader_rounding_mode_rte_float32,
                f.shader_rounding_mode_rte_float64,
            ]),
            ("RoundingModeRTZ", [
                f.shader_rounding_mode_rtz_float16,
                f.shader_rounding_mode_rtz_float32,
                f.shader_rounding_mode_rtz_float64,
            ]),
        ];
        for (control, widths) in controls {
            let set = [16, 32, 64].into_iter().zip(widths).filter(|(_, has)| *has == vk::TRUE);
            names.extend(set.map(|(bits, _)| format!("shader{control}Float{bits}")));
        }
        names
    }

    fn subgroups(&self, features: &Features) -> Subgroups {
        let (least, max) = (self.sizes.min_subgroup_size, self.sizes.max_subgroup_size);
        if features.contains("subgroupSizeControl")
            && self.sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
        {
            let powers = (0..8).map(|power| 1 << power);
            return Subgroups {
                sizes: powers.filter(|size| (least..=max).contains(size)).collect(),
                most_when_requested: Some(self.sizes.max_compute_workgroup_subgroups),
            };
        }
        // If a device has several sizes and none can be requested, none is guaranteed.
        let sizes = (least == max).then_some(self.subgroup.subgroup_size).into_iter().collect();
        Subgroups { sizes, most_when_requested: None }
    }

    /// From text such as `Mesa 22.3.6 (LLVM 15.0.6)`, as each vendor packs `driverVersion` its own
    /// way.
    fn driver(&self) -> Option<DriverVersion> {
        let info = text(self.driver.driver_info_as_c_str());
        info.split([' ', '-']).take(2).find_map(|word| word.parse().ok())
    }

    fn pci(&self) -> Option<String> {
        let at = self.pci?;
        let (domain, bus, device) = (at.pci_domain, at.pci_bus, at.pci_device);
        Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{:x}", at.pci_function))
    }
}
