//! A goal is one target to build. `native` expands to the goals of this machine's devices.

use std::collections::BTreeSet;
use std::fmt;

use kpm_format::api::Api;
use kpm_format::api::cpu::Machine;
use kpm_format::api::cuda::{CudaTarget, Suffix};
use kpm_format::api::opencl::OpenClTarget;
use kpm_format::{Digest, Profile, Target, TargetList, Wanted};
use kpm_project::Context;
use kpm_runtime::internal::LocalDevice;

use super::FOLDER;

#[derive(Clone)]
pub(super) struct Goal {
    pub(super) target: Target,
    /// The device whose driver makes a program binary.
    pub(super) device: Option<LocalDevice>,
}

impl From<&Target> for Goal {
    /// Built from source, `opencl` is SPIR-V.
    fn from(target: &Target) -> Self {
        let target = match target {
            Target::OpenCl(OpenClTarget::Device) => {
                Target::OpenCl(OpenClTarget::Spirv { address_bits: 64 })
            }
            other => other.clone(),
        };
        Self { target, device: None }
    }
}

impl Goal {
    pub(super) fn program_binary(device: &LocalDevice) -> Self {
        Self { target: Target::OpenCl(OpenClTarget::Device), device: Some(device.clone()) }
    }

    /// What `native` means for each of this machine's devices under these APIs.
    pub(super) fn native(cx: &Context, apis: &BTreeSet<Api>) -> Vec<Self> {
        let goal = |device: &LocalDevice| {
            let target = match &device.profile {
                Profile::Cuda(gpu) => {
                    Target::Cubin(CudaTarget { sm: gpu.arch, suffix: Suffix::Plain })
                }
                Profile::Hip(gpu) => Target::Hsaco(gpu.arch.clone()),
                Profile::Cpu(cpu) => Target::Cpu(cpu.arch.clone()),
                Profile::OpenCl(opencl) if opencl.spirv.is_empty() => {
                    return Some(Self::program_binary(device));
                }
                Profile::OpenCl(opencl) => {
                    Target::OpenCl(OpenClTarget::Spirv { address_bits: opencl.address_bits })
                }
                Profile::Vulkan(_) => Target::Vulkan,
                _ => return None,
            };
            Some(Self { target, device: None })
        };
        cx.machine.distinct_devices(apis).into_iter().filter_map(goal).collect()
    }

    /// Whether this machine has a device of the kind that runs this goal.
    pub(super) fn is_here(&self, cx: &Context) -> bool {
        let devices = cx.machine.distinct_devices(&[self.target.api()].into());
        devices.iter().any(|device| match (&self.target, &device.profile) {
            (Target::Cpu(cpu), _) => is_this_family(cpu.machine),
            (Target::Bitcode(_), _) => false,
            (Target::OpenCl(OpenClTarget::Intel(_)), Profile::OpenCl(it)) => it.arch.is_some(),
            (Target::OpenCl(OpenClTarget::Spirv { .. }), Profile::OpenCl(it)) => {
                !it.spirv.is_empty()
            }
            _ => true,
        })
    }

    /// The folder for this goal's outputs. No two goals share one.
    pub(super) fn folder(&self) -> String {
        match &self.device {
            Some(device) => {
                let build = Digest::of(device.profile.to_saved().as_bytes());
                format!("{FOLDER}/opencl-{}", &build.hex()[..12])
            }
            None => format!("{FOLDER}/{}", self.target).replace(':', "_"),
        }
    }

    /// Where the profile of its device is saved.
    pub(super) fn profile_path(&self) -> String {
        format!("{}.toml", self.folder())
    }

    pub(super) fn extension(&self) -> &'static str {
        match self.target {
            Target::Cubin(_) => "cubin",
            Target::Ptx(_) => "ptx",
            Target::TileIr => "tilebc",
            Target::Hsaco(_) => "hsaco",
            Target::OpenCl(OpenClTarget::Device) => "bin",
            Target::OpenCl(OpenClTarget::Intel(_)) => "zebin",
            Target::AmdgcnSpirv | Target::OpenCl(_) | Target::Vulkan => "spv",
            Target::D3d12 => "dxil",
            Target::Metal(_) => "metallib",
            Target::Cpu(_) => "so",
            Target::Bitcode(_) => "bc",
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.device {
            Some(device) => write!(f, "OpenCL on {}", device.name),
            None => self.target.fmt(f),
        }
    }
}

/// Whether this machine's own C compiler can target this CPU family.
pub(super) fn is_this_family(machine: Machine) -> bool {
    machine.family() == std::env::consts::ARCH.replace('_', "-")
}

/// Whether the list names a goal's target explicitly.
pub(super) fn lists(list: &TargetList, target: &Target) -> bool {
    let is_it =
        |wanted: &Wanted| matches!(wanted, Wanted::Target(it) if Goal::from(it).target == *target);
    list.items().iter().any(is_it)
}
