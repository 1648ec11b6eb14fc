//! Listing the devices of every platform.

use std::collections::BTreeSet;
use std::ptr::null_mut;

use kpm_format::api::opencl::{DeviceBuild, IntelGpu, OpenClProfile, decides_loading};
use kpm_format::{DriverVersion, MajorMinor, Profile};

use super::ffi::{self, Cl, Handle, Info, Status, check};
use crate::driver::{DeviceClass, DriverError, LocalDevice, NoDevice, format_uuid};

const MAX_HANDLES: u32 = 1024;
const TYPE_CPU: u64 = 2; // CL_DEVICE_TYPE_CPU
const TYPE_ALL: u64 = 0xffff_ffff; // CL_DEVICE_TYPE_ALL
const NAMED_BYTES: usize = 68; // sizeof(cl_name_version)
const NAME_OFFSET: usize = 4; // offsetof(cl_name_version, name)

mod query {
    pub(super) const PLATFORM_VERSION: u32 = 0x0901; // CL_PLATFORM_VERSION
    pub(super) const PLATFORM_NAME: u32 = 0x0902; // CL_PLATFORM_NAME
    pub(super) const TYPE: u32 = 0x1000; // CL_DEVICE_TYPE
    pub(super) const ADDRESS_BITS: u32 = 0x100d; // CL_DEVICE_ADDRESS_BITS
    pub(super) const IMAGE_SUPPORT: u32 = 0x1016; // CL_DEVICE_IMAGE_SUPPORT
    pub(super) const LOCAL_MEM_SIZE: u32 = 0x1023; // CL_DEVICE_LOCAL_MEM_SIZE
    pub(super) const AVAILABLE: u32 = 0x1027; // CL_DEVICE_AVAILABLE
    pub(super) const NAME: u32 = 0x102b; // CL_DEVICE_NAME
    pub(super) const DRIVER_VERSION: u32 = 0x102d; // CL_DRIVER_VERSION
    pub(super) const PROFILE: u32 = 0x102e; // CL_DEVICE_PROFILE
    pub(super) const VERSION: u32 = 0x102f; // CL_DEVICE_VERSION
    pub(super) const EXTENSIONS: u32 = 0x1030; // CL_DEVICE_EXTENSIONS
    pub(super) const HOST_UNIFIED_MEMORY: u32 = 0x1035; // CL_DEVICE_HOST_UNIFIED_MEMORY
    pub(super) const IL_VERSION: u32 = 0x105b; // CL_DEVICE_IL_VERSION
    pub(super) const UUID: u32 = 0x106a; // CL_DEVICE_UUID_KHR
    pub(super) const OPENCL_C_FEATURES: u32 = 0x106f; // CL_DEVICE_OPENCL_C_FEATURES
    pub(super) const SUB_GROUP_SIZES_INTEL: u32 = 0x4108; // CL_DEVICE_SUB_GROUP_SIZES_INTEL
    pub(super) const PCI_BUS_INFO: u32 = 0x410f; // CL_DEVICE_PCI_BUS_INFO_KHR
    pub(super) const IP_VERSION_INTEL: u32 = 0x4250; // CL_DEVICE_IP_VERSION_INTEL
}

pub(super) struct Found {
    pub(super) platform: Handle,
    pub(super) device: Handle,
    pub(super) local: LocalDevice,
}

/// A platform or device that fails becomes a warning on the others.
pub(super) fn devices(cl: &Cl) -> Result<Vec<Found>, NoDevice> {
    // SAFETY: `handles` passes a buffer of the size that it states.
    let platforms = handles("clGetPlatformIDs", |max, out, count| unsafe {
        (cl.clGetPlatformIDs)(max, out, count)
    })
    .map_err(|error| NoDevice::Failed(error.0))?;
    let (mut found, mut failures) = (Vec::<Found>::new(), Vec::new());
    for &platform in &platforms {
        let mut fail = |error| {
            let name = platform_text(cl, platform, query::PLATFORM_NAME).unwrap_or_default();
            failures.push(format!("the OpenCL platform `{name}` cannot be queried: {error}"));
        };
        // SAFETY: as above.
        let devices = handles("clGetDeviceIDs", |max, out, count| unsafe {
            (cl.clGetDeviceIDs)(platform, TYPE_ALL, max, out, count)
        });
        for device in devices.map_err(&mut fail).unwrap_or_default() {
            match (Asked { cl, platform, device }).describe(found.len()) {
                Ok(local) => found.push(Found { platform, device, local }),
                Err(error) => fail(error),
            }
        }
    }
    match found.first_mut() {
        Some(first) => first.local.warnings = failures,
        None if !failures.is_empty() => return Err(NoDevice::Failed(failures.join("; "))),
        None if platforms.is_empty() => {
            return Err(NoDevice::Absent("no OpenCL platform is installed".into()));
        }
        None => return Err(NoDevice::Absent("no OpenCL platform has a device".into())),
    }
    Ok(found)
}

fn handles(
    call: &str,
    list: impl Fn(u32, *mut Handle, *mut u32) -> Status,
) -> Result<Vec<Handle>, DriverError> {
    let mut count = 0;
    match list(0, null_mut(), &raw mut count) {
        ffi::PLATFORM_NOT_FOUND | ffi::DEVICE_NOT_FOUND => return Ok(Vec::new()),
        status => check(call, status)?,
    }
    let count = count.min(MAX_HANDLES);
    let mut handles = vec![Handle::NULL; count as usize];
    if count > 0 {
        check(call, list(count, handles.as_mut_ptr(), null_mut()))?;
    }
    Ok(handles)
}

fn platform_text(cl: &Cl, platform: Handle, what: u32) -> Result<String, DriverError> {
    // SAFETY: `query` passes a buffer of the size that it states.
    let info = Info::query("clGetPlatformInfo", |size, out, needed| unsafe {
        (cl.clGetPlatformInfo)(platform, what, size, out, needed)
    });
    info.map(|info| info.text())
}

struct Asked<'a> {
    cl: &'a Cl,
    platform: Handle,
    device: Handle,
}

impl Asked<'_> {
    fn info(&self, what: u32) -> Result<Info, DriverError> {
        // SAFETY: `query` passes a buffer of the size that it states.
        Info::query("clGetDeviceInfo", |size, out, needed| unsafe {
            (self.cl.clGetDeviceInfo)(self.device, what, size, out, needed)
        })
    }

    /// The answer to a query that not every device supports. Empty if it fails.
    fn optional(&self, what: u32) -> Info {
        self.info(what).unwrap_or(Info(Vec::new()))
    }

    fn describe(&self, ordinal: usize) -> Result<LocalDevice, DriverError> {
        let build = DeviceBuild {
            device: self.info(query::NAME)?.text(),
            device_version: self.info(query::VERSION)?.text(),
            driver_version: self.info(query::DRIVER_VERSION)?.text(),
            platform_version: platform_text(self.cl, self.platform, query::PLATFORM_VERSION)?,
        };
        let name = build.device.clone();
        if self.info(query::AVAILABLE)?.number() == 0 {
            return Err(DriverError(format!("its device `{name}` is not available")));
        }
        let is_cpu = self.info(query::TYPE)?.number() & TYPE_CPU != 0;
        let class = match self.optional(query::HOST_UNIFIED_MEMORY).number() {
            _ if is_cpu => DeviceClass::Software,
            0 => DeviceClass::Discrete,
            _ => DeviceClass::Integrated,
        };
        Ok(LocalDevice {
            name,
            profile: Profile::OpenCl(self.profile(build, is_cpu)?.into()),
            class,
            ordinal,
            uuid: self.uuid(),
            // PoCL answers with zeros for a CPU.
            pci: self.pci().filter(|_| !is_cpu),
            warnings: Vec::new(),
        })
    }

    fn profile(&self, build: DeviceBuild, is_cpu: bool) -> Result<OpenClProfile, DriverError> {
        let version = &build.device_version;
        let runtime: MajorMinor = (version.split(' ').nth(1).and_then(|text| text.parse().ok()))
            .ok_or_else(|| DriverError(format!("`{version}` is no OpenCL version")))?;
        let extensions = self.info(query::EXTENSIONS)?.text();
        // Intel's CPU runtime answers this query too, with a model number.
        let is_intel_gpu = !is_cpu && extensions.contains("cl_intel_device_attribute_query");
        let ip_version =
            if is_intel_gpu { self.optional(query::IP_VERSION_INTEL).number() } else { 0 };
        let il = self.optional(query::IL_VERSION).text();
        let spirv = il.split(' ').filter_map(|il| il.strip_prefix("SPIR-V_")?.parse().ok());
        let sizes = self.optional(query::SUB_GROUP_SIZES_INTEL).0;
        let sizes = sizes.as_chunks().0.iter().map(|size| usize::from_ne_bytes(*size));
        Ok(OpenClProfile {
            // Older drivers answer in another encoding, which reads as no GPU that Intel made.
            arch: (ip_version >> 22 >= 8).then(|| IntelGpu::from_ip_version(ip_version as u32)),
            runtime,
            driver: leading_version(&build.driver_version),
            address_bits: self.info(query::ADDRESS_BITS)?.number() as u8,
            spirv: spirv.collect(),
            features: self.features(runtime, &extensions),
            // PoCL lists every number up to its largest work-group.
            subgroup_sizes: (sizes.filter(|size| size.is_power_of_two() && *size <= 128))
                .map(|size| size as u32)
                .collect(),
            // A CPU reports a cache size, which differs between otherwise equal machines.
            shared_bytes: u32::try_from(self.info(query::LOCAL_MEM_SIZE)?.number())
                .ok()
                .filter(|_| !is_cpu),
            build: Some(build),
        })
    }

    fn features(&self, runtime: MajorMinor, extensions: &str) -> BTreeSet<String> {
        let mut features = OpenClProfile::from_text(None, runtime).features;
        if self.optional(query::PROFILE).text() != "FULL_PROFILE" && !extensions.contains("int64") {
            features.remove("__opencl_c_int64");
        }
        if self.optional(query::IMAGE_SUPPORT).number() != 0 {
            features.insert("__opencl_c_images".into());
        }
        let listed = self.optional(query::OPENCL_C_FEATURES).0;
        let listed = listed.as_chunks::<NAMED_BYTES>().0.iter();
        features.extend(listed.map(|entry| ffi::text(&entry[NAME_OFFSET..])));
        features.extend(extensions.split(' ').map(String::from));
        features.retain(|feature| decides_loading(feature));
        features
    }

    fn uuid(&self) -> Option<String> {
        let uuid = self.optional(query::UUID).0.try_into().ok()?;
        (uuid != [0; 16]).then(|| format_uuid(uuid))
    }

    fn pci(&self) -> Option<String> {
        let info = self.optional(query::PCI_BUS_INFO).0;
        let words: [[u8; 4]; 4] = info.as_chunks().0.try_into().ok()?;
        let [domain, bus, device, function] = words.map(u32::from_ne_bytes);
        Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
    }
}

/// `3.1` of `3.1+debian`.
fn leading_version(text: &str) -> Option<DriverVersion> {
    let numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    numbers.trim_end_matches('.').parse().ok()
}
