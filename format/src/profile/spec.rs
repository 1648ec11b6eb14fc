//! The text form of profiles: `TARGET@RUNTIME`, or the target alone.

use std::fmt;
use std::str::FromStr;

use crate::api::Api;
use crate::api::cpu::CpuTarget;
use crate::api::cuda::Sm;
use crate::api::d3d12::D3d12Profile;
use crate::api::devices::Devices;
use crate::api::hip::AmdTarget;
use crate::api::metal::{MetalProfile, Platform};
use crate::api::opencl::{IntelGpu, OpenClTarget};
use crate::api::vulkan::VulkanProfile;
use crate::{ParseError, Profile, Target, TypedProfile};

/// A profile parsed from text, which may leave its runtime for the resolver to fill in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProfileSpec {
    Complete(Profile),
    Cuda(Sm),
    Hip(AmdTarget),
    OpenCl(Option<IntelGpu>),
    Vulkan,
    D3d12,
    Metal(Platform),
    Cpu(CpuTarget),
}

impl ProfileSpec {
    pub fn api(&self) -> Api {
        match self {
            Self::Complete(profile) => profile.api(),
            Self::Cuda(_) => Api::Cuda,
            Self::Hip(_) => Api::Hip,
            Self::OpenCl(_) => Api::OpenCl,
            Self::Vulkan => Api::Vulkan,
            Self::D3d12 => Api::D3d12,
            Self::Metal(_) => Api::Metal,
            Self::Cpu(_) => Api::Cpu,
        }
    }

    /// Whether `profile` matches this. If this names no runtime, any runtime matches.
    pub fn describes(&self, profile: &Profile) -> bool {
        match (self, profile) {
            (Self::Complete(complete), _) => complete == profile,
            (Self::Cuda(arch), Profile::Cuda(cuda)) => *arch == cuda.arch,
            (Self::Hip(arch), Profile::Hip(hip)) => *arch == hip.arch,
            (Self::OpenCl(arch), Profile::OpenCl(opencl)) => *arch == opencl.arch,
            (Self::Vulkan, Profile::Vulkan(_)) | (Self::D3d12, Profile::D3d12(_)) => true,
            (Self::Metal(arch), Profile::Metal(metal)) => *arch == metal.arch,
            (Self::Cpu(arch), Profile::Cpu(cpu)) => *arch == cpu.arch,
            _ => false,
        }
    }
}

impl FromStr for ProfileSpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        TypedProfile::parse(text, &Devices::default()).map(|typed| typed.spec)
    }
}

impl ProfileSpec {
    /// Reads a target and a runtime's version. [`TypedProfile`] turns other text into those.
    pub(super) fn of_target_and_runtime(text: &str) -> Result<Self, ParseError> {
        let (target, runtime) = match text.split_once('@') {
            Some((target, runtime)) => (target, Some(runtime)),
            None => (text, None),
        };
        let not_a_device = || ParseError::new(text, "a profile", "it names code, not a device");
        let parts: Vec<_> = target.split('+').map(str::trim).collect();
        // A CPU's features belong to its target. These APIs' features belong to the profile.
        let (target, features) = match parts[0].parse() {
            Ok(api @ (Target::Vulkan | Target::D3d12)) => (api, &parts[1..]),
            _ => (target.parse()?, &[][..]),
        };
        let spec = match (target, runtime) {
            (Target::Cubin(cuda), None) => Self::Cuda(cuda.sm),
            (Target::Cubin(cuda), Some(runtime)) => {
                Self::Complete(Profile::cuda(cuda.sm, runtime.parse()?))
            }
            (Target::Hsaco(arch), _) if arch.is_generic() => return Err(not_a_device()),
            (Target::Bitcode(_), _) => return Err(not_a_device()),
            (Target::Hsaco(arch), None) => Self::Hip(arch),
            (Target::Hsaco(arch), Some(runtime)) => {
                Self::Complete(Profile::hip(arch, runtime.parse()?))
            }
            (Target::OpenCl(target), runtime) => {
                let arch = match target {
                    OpenClTarget::Spirv { .. } => return Err(not_a_device()),
                    OpenClTarget::Device => None,
                    OpenClTarget::Intel(gpu) => Some(gpu),
                };
                match runtime {
                    Some(runtime) => Self::Complete(Profile::opencl(arch, runtime.parse()?)),
                    None => Self::OpenCl(arch),
                }
            }
            (_, None) if !features.is_empty() => {
                let why = "after the features comes a version, as in `vulkan+shaderFloat16@1.2`";
                return Err(ParseError::new(text, "a profile", why));
            }
            (Target::Vulkan, None) => Self::Vulkan,
            (Target::Vulkan, Some(runtime)) => {
                Self::Complete(Profile::Vulkan(VulkanProfile::from_text(features, runtime)?))
            }
            (Target::D3d12, None) => Self::D3d12,
            (Target::D3d12, Some(runtime)) => {
                Self::Complete(Profile::D3d12(D3d12Profile::from_text(features, runtime)?))
            }
            (Target::Metal(arch), None) => Self::Metal(arch),
            (Target::Metal(arch), Some(runtime)) => {
                Self::Complete(Profile::Metal(MetalProfile { arch, runtime: runtime.parse()? }))
            }
            (Target::Cpu(arch), None) => Self::Cpu(arch),
            (Target::Cpu(arch), Some(runtime)) => {
                Self::Complete(Profile::cpu(arch, runtime.parse()?))
            }
            (Target::Ptx(_) | Target::TileIr | Target::AmdgcnSpirv, _) => {
                return Err(not_a_device());
            }
        };
        if let Self::Complete(profile) = &spec {
            profile.check_runtime().map_err(|meaning| {
                let why = format!("after `@` comes {meaning}, not a driver's build number");
                ParseError::new(text, "a profile", why)
            })?;
        }
        Ok(spec)
    }
}

impl fmt::Display for ProfileSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Complete(profile) => profile.fmt(f),
            Self::Cuda(arch) => arch.fmt(f),
            Self::Hip(arch) => arch.fmt(f),
            Self::OpenCl(arch) => arch.map_or(OpenClTarget::Device, OpenClTarget::Intel).fmt(f),
            Self::Vulkan | Self::D3d12 => f.pad(self.api().as_str()),
            Self::Metal(arch) => arch.fmt(f),
            Self::Cpu(arch) => arch.fmt(f),
        }
    }
}

serde_as_text!(ProfileSpec);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_become_canonical() {
        for (typed, canonical) in [
            ("H100@12.4", "sm_90@12.4"),
            ("sm_90a @ 13", "sm_90@13.0"),
            ("mi300x@6.2.4", "gfx942:sramecc+:xnack-@6.2"),
            ("x86_64_v3@glibc-2.28", "x86-64-v3@2.28"),
            ("aarch64+sve@musl", "aarch64+sve@musl"),
            ("gfx90a:xnack-", "gfx90a:xnack-"),
            ("Vulkan + SUBGROUP32+shaderfloat16@1.3.280", "vulkan+shaderFloat16+subgroup32@1.3"),
            ("D3D12+waveops@6.6", "d3d12+WaveOps@6.6"),
            ("macOS@14", "macos@14.0"),
        ] {
            assert_eq!(typed.parse::<ProfileSpec>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn code_targets_and_driver_builds_are_not_profiles() {
        for text in ["compute_80@12.4", "gfx11-generic@7.0", "gfx942@550.54.14", "sm_90@"] {
            assert!(text.parse::<ProfileSpec>().is_err(), "{text}");
        }
    }
}
