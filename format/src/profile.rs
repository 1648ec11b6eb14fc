//! What one device offers under one API.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::api::Api;
use crate::api::cpu::{CpuProfile, CpuTarget, Libc, Os};
use crate::api::cuda::{CudaProfile, Sm};
use crate::api::d3d12::D3d12Profile;
use crate::api::hip::{AmdTarget, HipProfile};
use crate::api::metal::MetalProfile;
use crate::api::opencl::{IntelGpu, OpenClProfile};
use crate::api::vulkan::VulkanProfile;
use crate::document::Header;
use crate::lenient_toml::{self, TomlError};
use crate::{Diagnostic, DriverVersion, MajorMinor, ProfileSpec, text};

/// Of a saved profile.
const FORMAT: u32 = 1;

/// A device with its runtime. It is probed, saved to a file, or spelled as `TARGET@RUNTIME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "api", rename_all = "lowercase")]
pub enum Profile {
    Cuda(CudaProfile),
    Hip(HipProfile),
    OpenCl(Box<OpenClProfile>),
    Vulkan(VulkanProfile),
    D3d12(D3d12Profile),
    Metal(MetalProfile),
    Cpu(CpuProfile),
}

impl Profile {
    pub fn cuda(arch: Sm, runtime: MajorMinor) -> Self {
        Self::Cuda(CudaProfile { arch, runtime, driver: None, shared_bytes: None })
    }

    pub fn hip(arch: AmdTarget, runtime: MajorMinor) -> Self {
        Self::Hip(HipProfile { arch, runtime, driver: None, shared_bytes: None })
    }

    pub fn opencl(arch: Option<IntelGpu>, runtime: MajorMinor) -> Self {
        Self::OpenCl(OpenClProfile::spelled(arch, runtime).into())
    }

    pub fn cpu(arch: CpuTarget, runtime: Libc) -> Self {
        Self::Cpu(CpuProfile { arch, runtime, os: Os::Linux })
    }

    /// Reads a saved profile.
    pub fn from_saved(bytes: &[u8]) -> Result<Self, TomlError> {
        #[derive(Deserialize)]
        struct Tag {
            api: Api,
        }
        fn read<T: DeserializeOwned>(text: &str) -> Result<T, TomlError> {
            lenient_toml::parse(text).map(|(value, _)| value)
        }
        let text = lenient_toml::fold_keys(&lenient_toml::decode(bytes)?)?;
        read::<Header>(&text)?
            .check("saved profile", FORMAT)
            .map_err(|error| TomlError::new(&error, error.hint()))?;
        // People edit these files, so a key that the API's profile lacks is a mistake. Read as a
        // tagged enum, it would lose its line.
        macro_rules! with_keys {
            ($($key:ident),*) => {{
                #[derive(Deserialize)]
                #[serde(deny_unknown_fields)]
                #[expect(dead_code, reason = "only the names count")]
                struct Keys {
                    format: IgnoredAny,
                    api: IgnoredAny,
                    runtime: Option<IgnoredAny>,
                    $($key: Option<IgnoredAny>,)*
                    critical: Option<IgnoredAny>,
                    /// A table for what a newer kpm adds, and this one may ignore.
                    optional: Option<BTreeMap<String, IgnoredAny>>,
                }
                read(&lenient_toml::parse::<Keys>(&text)?.1)?
            }};
        }
        let profile = match read::<Tag>(&text)?.api {
            Api::Cuda => Self::Cuda(with_keys!(arch, driver, shared_bytes)),
            Api::Hip => Self::Hip(with_keys!(arch, driver, shared_bytes)),
            #[rustfmt::skip]
            Api::OpenCl => Self::OpenCl(with_keys!(
                arch, driver, shared_bytes, address_bits, spirv, features, subgroup_sizes,
                device, device_version, driver_version, platform_version
            )),
            Api::Vulkan => Self::Vulkan(with_keys!(driver, shared_bytes, features, subgroup_sizes)),
            Api::D3d12 => Self::D3d12(with_keys!(features)),
            Api::Metal => Self::Metal(with_keys!(arch)),
            Api::Cpu => Self::Cpu(with_keys!(arch, os)),
        };
        // A build with a part missing would be dropped without a word.
        if matches!(&profile, Self::OpenCl(opencl) if opencl.build.is_none()) {
            let keys = read::<BTreeMap<String, IgnoredAny>>(&text)?;
            let build = ["device", "device_version", "driver_version", "platform_version"];
            let (given, missing): (Vec<_>, Vec<_>) =
                build.into_iter().partition(|key| keys.contains_key(*key));
            if let Some(key) = given.first() {
                let problem = match missing.first() {
                    Some(missing) => format!("`{key}` is given without `{missing}`"),
                    None => format!("each of {} must be text in quotes", text::join(build)),
                };
                let hint = "`kpm device --api opencl --save FILE` writes the whole profile";
                return Err(TomlError::new(problem, Some(hint.into())));
            }
        }
        profile.check_runtime().map_err(|meaning| {
            let typed = profile.runtime().map(|it| it.to_string()).unwrap_or_default();
            let hint = "a driver's own number goes under `driver`, where the API has that key";
            TomlError::new(format!("`runtime` is {meaning}, not {typed}"), Some(hint.into()))
        })?;
        Ok(profile)
    }

    /// Refuses a runtime that must be some other number, such as a driver's. Says what is meant.
    pub(crate) fn check_runtime(&self) -> Result<(), &'static str> {
        let (majors, meaning) = match self.api() {
            Api::Cuda => (1..30, "the driver's CUDA version, such as 12.4"),
            Api::Hip => (1..20, "the ROCm version, such as 6.2"),
            Api::OpenCl => (1..5, "the device's OpenCL version, such as 3.0"),
            Api::Vulkan => (1..2, "the device's Vulkan version, such as 1.3"),
            Api::D3d12 => (6..10, "the shader model, such as 6.6"),
            Api::Metal => (8..100, "the system's version, such as 14.0"),
            Api::Cpu => (2..3, "the glibc version, such as 2.28"),
        };
        self.runtime().is_none_or(|it| majors.contains(&it.major)).then_some(()).ok_or(meaning)
    }

    pub fn to_saved(&self) -> String {
        format!("format = {FORMAT}\n{}", lenient_toml::render_fields(self))
    }

    pub fn api(&self) -> Api {
        match self {
            Self::Cuda(_) => Api::Cuda,
            Self::Hip(_) => Api::Hip,
            Self::OpenCl(_) => Api::OpenCl,
            Self::Vulkan(_) => Api::Vulkan,
            Self::D3d12(_) => Api::D3d12,
            Self::Metal(_) => Api::Metal,
            Self::Cpu(_) => Api::Cpu,
        }
    }

    /// Whether its spelling leaves nothing out.
    pub fn is_spelled(&self) -> bool {
        self.to_string().parse() == Ok(ProfileSpec::Complete(self.clone()))
    }

    /// What a hint gives a command to mean this device: `lead` and the spelling. Where that would
    /// mean less than a project records, it is nothing, so that the command probes the machine.
    pub fn as_argument(&self, lead: &str) -> String {
        if self.for_lockfile().is_spelled() { format!("{lead}{self}") } else { String::new() }
    }

    /// A probed profile as a project records it: without what may differ between its machines.
    pub fn for_lockfile(&self) -> Self {
        match self {
            Self::Cuda(cuda) => Self::cuda(cuda.arch, cuda.runtime),
            Self::Hip(hip) => Self::hip(hip.arch.clone(), hip.runtime),
            // A program binary is pinned for one build, so the build is recorded.
            Self::OpenCl(_) => self.clone(),
            Self::Vulkan(vulkan) => Self::Vulkan(VulkanProfile { driver: None, ..vulkan.clone() }),
            Self::D3d12(_) | Self::Metal(_) | Self::Cpu(_) => self.clone(),
        }
    }

    /// The architecture without features. A device can match only a profile that has its own.
    pub fn architecture(&self) -> String {
        match self {
            Self::Cuda(cuda) => cuda.arch.to_string(),
            Self::Hip(hip) => hip.arch.processor.clone(),
            Self::OpenCl(opencl) => opencl.target().to_string(),
            Self::Vulkan(_) | Self::D3d12(_) => self.api().as_str().into(),
            Self::Metal(metal) => metal.arch.to_string(),
            Self::Cpu(cpu) => cpu.arch.machine.to_string(),
        }
    }

    /// The version that orders profiles of one architecture by age.
    pub fn runtime(&self) -> Option<MajorMinor> {
        match self {
            Self::Cuda(cuda) => Some(cuda.runtime),
            Self::Hip(hip) => Some(hip.runtime),
            Self::Vulkan(vulkan) => Some(vulkan.runtime),
            Self::D3d12(d3d12) => Some(d3d12.runtime),
            Self::Metal(metal) => Some(metal.runtime),
            Self::OpenCl(opencl) => Some(opencl.runtime),
            Self::Cpu(CpuProfile { runtime: Libc::Glibc(version), .. }) => Some(*version),
            Self::Cpu(_) => None,
        }
    }

    /// How the driver names its build, where that is known.
    pub fn driver_build(&self) -> Option<String> {
        match self {
            Self::OpenCl(opencl) => opencl.build.as_ref().map(|build| build.driver_version.clone()),
            _ => self.driver().map(ToString::to_string),
        }
    }

    /// Whether both are one kind of device, whatever their drivers.
    pub fn is_same_hardware(&self, other: &Self) -> bool {
        let product = |profile: &Self| match profile {
            Self::OpenCl(opencl) => opencl.build.as_ref().map(|build| build.device.clone()),
            _ => None,
        };
        (self.api(), self.architecture(), product(self))
            == (other.api(), other.architecture(), product(other))
    }

    /// The spelling, and the driver's build if that is known.
    pub fn with_driver_build(&self) -> String {
        if let Self::OpenCl(opencl) = self
            && let Some(build) = &opencl.build
        {
            return format!("{self}, {build}");
        }
        self.driver_build()
            .map_or_else(|| self.to_string(), |build| format!("{self}, driver {build}"))
    }

    /// The driver's build number, which only probing can tell.
    pub fn driver(&self) -> Option<&DriverVersion> {
        match self {
            Self::Cuda(cuda) => cuda.driver.as_ref(),
            Self::Hip(hip) => hip.driver.as_ref(),
            Self::OpenCl(opencl) => opencl.driver.as_ref(),
            Self::Vulkan(vulkan) => vulkan.driver.as_ref(),
            Self::D3d12(_) | Self::Metal(_) | Self::Cpu(_) => None,
        }
    }
}

/// The spelling, which leaves out what only probing can tell.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Cuda(cuda) => format!("{}@{}", cuda.arch, cuda.runtime),
            Self::Hip(hip) => format!("{}@{}", hip.arch, hip.runtime),
            Self::OpenCl(opencl) => format!("{}@{}", opencl.target(), opencl.runtime),
            Self::Vulkan(vulkan) => vulkan.to_string(),
            Self::D3d12(d3d12) => d3d12.to_string(),
            Self::Metal(metal) => format!("{}@{}", metal.arch, metal.runtime),
            Self::Cpu(CpuProfile { arch, runtime: Libc::Glibc(version), .. }) => {
                format!("{arch}@{version}")
            }
            Self::Cpu(cpu) => format!("{}@{}", cpu.arch, cpu.runtime),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICES: [&str; 7] = [
        "sm_90@12.4",
        "gfx90a@6.2",
        "dg2@3.0",
        "vulkan@1.3",
        "d3d12@6.6",
        "macos@14.0",
        "x86-64@2.28",
    ];

    fn saved(spelling: &str) -> String {
        let Ok(ProfileSpec::Complete(profile)) = spelling.parse() else { unreachable!() };
        profile.to_saved()
    }

    fn refusal(text: &str) -> String {
        Profile::from_saved(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn an_unknown_key_is_an_error_except_under_optional() {
        for device in DEVICES {
            let text = saved(device);
            let problem = refusal(&format!("{text}shared_byte = 2048"));
            assert!(problem.contains("unknown key `shared_byte`"), "{problem}");
            let grown = format!("{text}[optional]\nnovelty = 1");
            assert_eq!(Profile::from_saved(grown.as_bytes()).unwrap().to_string(), device);
        }
        assert!(refusal(&(saved("dg2@3.0") + "driver_version = '24.1'")).contains("`device`"));
        let loose = Profile::from_saved((saved("sm_90@12.4") + "sharedBytes = 9").as_bytes());
        assert!(loose.unwrap().to_saved().contains("shared_bytes = 9"));
    }

    #[test]
    fn a_drivers_number_is_no_runtime() {
        for device in DEVICES {
            let (target, runtime) = device.split_once('@').unwrap();
            let problem = refusal(&saved(device).replace(runtime, "470.57.02"));
            assert!(problem.contains("`runtime`") && problem.contains("470.57"), "{problem}");
            assert!(format!("{target}@470.57.02").parse::<ProfileSpec>().is_err(), "{target}");
        }
    }
}
