//! What one device offers under one API.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::api::Api;
use crate::api::cpu::{CpuProfile, CpuTarget, Libc, Os};
use crate::api::cuda::{CudaProfile, Sm};
use crate::api::d3d12::D3d12Profile;
use crate::api::devices::{Amd, Nvidia};
use crate::api::hip::{AmdTarget, HipProfile};
use crate::api::metal::MetalProfile;
use crate::api::opencl::{IntelGpu, OpenClProfile};
use crate::api::vulkan::VulkanProfile;
use crate::{DriverVersion, MajorMinor};

mod fleet;
mod saved;
mod spec;
mod typed;

pub use fleet::Fleet;
pub use spec::ProfileSpec;
pub use typed::TypedProfile;

/// A device with its runtime. It is probed, read from a file, or parsed from `TARGET@RUNTIME`.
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
        Self::Cuda(CudaProfile { arch, runtime, driver: None, shared_bytes: None, tegra: false })
    }

    pub fn hip(arch: AmdTarget, runtime: MajorMinor) -> Self {
        Self::Hip(HipProfile { arch, runtime, driver: None, shared_bytes: None, generic: None })
    }

    pub fn opencl(arch: Option<IntelGpu>, runtime: MajorMinor) -> Self {
        Self::OpenCl(OpenClProfile::from_text(arch, runtime).into())
    }

    pub fn cpu(arch: CpuTarget, runtime: Libc) -> Self {
        Self::Cpu(CpuProfile { arch, runtime, os: Os::Linux })
    }

    pub(crate) fn check_runtime(&self) -> Result<(), &'static str> {
        self.runtime().map_or(Ok(()), |runtime| self.api().check_runtime(runtime))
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

    /// Whether its text form parses back to the same profile.
    pub fn has_text_form(&self) -> bool {
        self.to_string().parse() == Ok(ProfileSpec::Complete(self.clone()))
    }

    /// The argument that names this device in a hint: `lead`, then the text form. Empty if the text
    /// form would omit something that a lockfile records, so that the command probes instead.
    pub fn as_argument(&self, lead: &str) -> String {
        if self.for_lockfile().has_text_form() { format!("{lead}{self}") } else { String::new() }
    }

    /// A probed profile as a project records it: without what may differ between its machines.
    pub fn for_lockfile(&self) -> Self {
        match self {
            Self::Cuda(cuda) => Self::cuda(cuda.arch, cuda.runtime).described_by(self),
            Self::Hip(hip) => Self::hip(hip.arch.clone(), hip.runtime).described_by(self),
            // A program binary is pinned for one build, so the build is recorded.
            Self::OpenCl(_) => self.clone(),
            Self::Vulkan(vulkan) => Self::Vulkan(VulkanProfile { driver: None, ..vulkan.clone() }),
            Self::D3d12(_) | Self::Metal(_) | Self::Cpu(_) => self.clone(),
        }
    }

    /// Takes from `other` what kpm's own table cannot say of a GPU that is newer than it.
    pub fn described_by(mut self, other: &Self) -> Self {
        match (&mut self, other) {
            (Self::Cuda(own), Self::Cuda(other))
                if own.arch == other.arch && Nvidia::of(own.arch).is_none() =>
            {
                own.shared_bytes = own.shared_bytes.or(other.shared_bytes);
                own.tegra |= other.tegra;
            }
            (Self::Hip(own), Self::Hip(other))
                if own.arch.processor == other.arch.processor
                    && Amd::named(&own.arch.processor).is_none() =>
            {
                own.shared_bytes = own.shared_bytes.or(other.shared_bytes);
                own.generic = own.generic.take().or_else(|| other.generic.clone());
            }
            _ => {}
        }
        self
    }

    /// The architecture without features. A device matches only profiles with the same one.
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

    /// Whether both are the same kind of device, ignoring their drivers.
    pub fn is_same_hardware(&self, other: &Self) -> bool {
        let product = |profile: &Self| match profile {
            Self::OpenCl(opencl) => opencl.build.as_ref().map(|build| build.device.clone()),
            _ => None,
        };
        (self.api(), self.architecture(), product(self))
            == (other.api(), other.architecture(), product(other))
    }

    /// The text form, and the driver's build if that is known.
    pub fn with_driver_build(&self) -> String {
        if let Self::OpenCl(opencl) = self
            && let Some(build) = &opencl.build
        {
            return format!("{self}, {build}");
        }
        self.driver_build()
            .map_or_else(|| self.to_string(), |build| format!("{self}, driver {build}"))
    }

    /// The driver's build number, known only for a probed device.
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

/// The text form, which omits facts that only probing finds.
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
