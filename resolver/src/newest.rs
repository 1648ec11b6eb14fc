//! A device under the newest driver that kpm knows.

use kpm_format::api::cpu::Libc;
use kpm_format::api::d3d12::D3d12Profile;
use kpm_format::api::metal::MetalProfile;
use kpm_format::api::vulkan::VulkanProfile;
use kpm_format::{Profile, ProfileSpec};

use crate::rules::{cpu, cuda, d3d12, hip, metal, opencl, vulkan};

/// The full profile for `spec`, with the newest known runtime if it names none.
pub fn newest(spec: &ProfileSpec) -> Profile {
    match spec {
        ProfileSpec::Complete(profile) => profile.clone(),
        ProfileSpec::Cuda(arch) => Profile::cuda(*arch, cuda::newest_known()),
        ProfileSpec::Hip(arch) => Profile::hip(arch.clone(), hip::NEWEST_KNOWN),
        ProfileSpec::OpenCl(arch) => Profile::opencl(*arch, opencl::NEWEST_KNOWN),
        ProfileSpec::Vulkan => Profile::Vulkan(VulkanProfile::new(vulkan::NEWEST_KNOWN)),
        ProfileSpec::D3d12 => Profile::D3d12(D3d12Profile::new(d3d12::NEWEST_KNOWN)),
        &ProfileSpec::Metal(arch) => {
            Profile::Metal(MetalProfile { arch, runtime: metal::NEWEST_KNOWN })
        }
        ProfileSpec::Cpu(arch) => Profile::cpu(arch.clone(), Libc::Glibc(cpu::NEWEST_GLIBC)),
    }
}

/// Like [`newest`], but a GPU that its vendor has dropped gets its last driver.
pub fn newest_supported(spec: &ProfileSpec) -> Profile {
    match spec {
        ProfileSpec::Cuda(arch) => {
            Profile::cuda(*arch, cuda::last_runtime(*arch).unwrap_or_else(cuda::newest_known))
        }
        _ => newest(spec),
    }
}
