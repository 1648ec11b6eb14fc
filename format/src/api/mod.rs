//! Device APIs. Each file holds one API's targets, the facts about its code, and its profile.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{MajorMinor, ParseError, text};

pub mod bitcode;
pub mod cpu;
pub mod cuda;
pub mod d3d12;
pub mod devices;
pub mod hip;
pub mod metal;
pub mod opencl;
pub mod vulkan;

/// The interface through which a device loads code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Cuda,
    Hip,
    OpenCl,
    Vulkan,
    D3d12,
    Metal,
    Cpu,
}

impl Api {
    pub const ALL: [Self; 7] =
        [Self::Cuda, Self::Hip, Self::OpenCl, Self::Vulkan, Self::D3d12, Self::Metal, Self::Cpu];

    /// The shared memory that a block can have on every device. A CPU has no such limit.
    pub const fn guaranteed_shared_bytes(self) -> Option<u32> {
        match self {
            Self::Vulkan => Some(16 << 10),
            Self::OpenCl | Self::D3d12 | Self::Metal => Some(32 << 10),
            Self::Cuda => Some(48 << 10),
            Self::Hip => Some(64 << 10),
            Self::Cpu => None,
        }
    }

    /// Refuses an implausible runtime, such as a driver version. The error says what is expected.
    pub(crate) fn check_runtime(self, runtime: MajorMinor) -> Result<(), &'static str> {
        let (majors, meaning) = match self {
            Self::Cuda => (1..30, "the driver's CUDA version, such as 12.4"),
            Self::Hip => (1..20, "the ROCm version, such as 6.2"),
            Self::OpenCl => (1..5, "the device's OpenCL version, such as 3.0"),
            Self::Vulkan => (1..2, "the device's Vulkan version, such as 1.3"),
            Self::D3d12 => (6..10, "the shader model, such as 6.6"),
            Self::Metal => (8..100, "the system's version, such as 14.0"),
            Self::Cpu => (2..3, "the glibc version, such as 2.28"),
        };
        majors.contains(&runtime.major).then_some(()).ok_or(meaning)
    }

    /// The name in JSON and TOML.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::Vulkan => "vulkan",
            Self::D3d12 => "d3d12",
            Self::Metal => "metal",
            Self::Cpu => "cpu",
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "CUDA",
            Self::Hip => "HIP",
            Self::OpenCl => "OpenCL",
            Self::Vulkan => "Vulkan",
            Self::D3d12 => "Direct3D 12",
            Self::Metal => "Metal",
            Self::Cpu => "CPU",
        })
    }
}

/// Looks up a feature in any letter case, and returns the vendor's name for it.
fn feature(
    typed: &str,
    what: &'static str,
    known: impl Iterator<Item = &'static str> + Clone,
) -> Result<String, ParseError> {
    let found = known.clone().find(|name| name.eq_ignore_ascii_case(typed));
    found.map(str::to_owned).ok_or_else(|| {
        let problem = text::did_you_mean(typed, known)
            .unwrap_or_else(|| "write it as `kpm explain` names it".into());
        ParseError::new(typed, what, problem)
    })
}
