//! OpenCL devices, and the three kinds of code that they load.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::document::is_default;
use crate::{DriverVersion, MajorMinor, ParseError, text};

mod features;
mod intel;

pub use features::{Feature, decides_loading};
pub use intel::IntelGpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OpenClTarget {
    /// `spirv64`
    Spirv { address_bits: u8 },
    /// `opencl`: a device that has no shorter name than its saved profile.
    Device,
    /// `dg2`
    Intel(IntelGpu),
}

impl OpenClTarget {
    /// Whether lower-case `text` looks like one of these, even if it would not parse.
    pub(crate) fn is_meant_by(text: &str) -> bool {
        matches!(text, "opencl" | "spirv32" | "spirv64") || IntelGpu::is_meant_by(text)
    }
}

impl FromStr for OpenClTarget {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "opencl" => Ok(Self::Device),
            "spirv32" => Ok(Self::Spirv { address_bits: 32 }),
            "spirv64" => Ok(Self::Spirv { address_bits: 64 }),
            _ => text.parse().map(Self::Intel),
        }
    }
}

impl fmt::Display for OpenClTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spirv { address_bits } => write!(f, "spirv{address_bits}"),
            Self::Device => f.write_str("opencl"),
            Self::Intel(gpu) => gpu.fmt(f),
        }
    }
}

/// SPIR-V with the `Kernel` capability.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpenClSpirv {
    pub version: MajorMinor,
    pub address_bits: u8,
    /// By their numbers in the SPIR-V specification.
    pub capabilities: BTreeSet<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub extensions: BTreeSet<String>,
    /// Each size that one of its kernels requires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subgroup_sizes: BTreeSet<u32>,
}

/// One device with one driver build, as the driver names them. OpenCL guarantees that a program
/// binary loads only there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceBuild {
    pub device: String,
    pub device_version: String,
    pub driver_version: String,
    pub platform_version: String,
}

impl fmt::Display for DeviceBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [device, driver] = [&self.device, &self.driver_version].map(|it| text::one_line(it));
        write!(f, "{device}, driver {driver}")
    }
}

/// Machine code for an Intel GPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Zebin {
    pub target: IntelGpu,
    /// The file names no IP version, only the product family that `target` belongs to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub family_only: bool,
    /// The lowest and highest stepping, where such a file asks for them to be checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steppings: Option<[u8; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OpenClProfile {
    #[serde(default, skip_serializing_if = "is_default")]
    pub arch: Option<IntelGpu>,
    /// The device's OpenCL version.
    pub runtime: MajorMinor,
    /// Known only for a probed device.
    #[serde(flatten)]
    pub build: Option<DeviceBuild>,
    /// The numbers that the driver's version starts with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver: Option<DriverVersion>,
    pub address_bits: u8,
    /// The SPIR-V versions that the device lists.
    #[serde(default)]
    pub spirv: BTreeSet<MajorMinor>,
    /// Its extensions and OpenCL C features for which [`decides_loading`] holds.
    #[serde(default)]
    pub features: BTreeSet<String>,
    /// The subgroup sizes that a kernel may require.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subgroup_sizes: BTreeSet<u32>,
    /// The local memory of a work-group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_bytes: Option<u32>,
}

impl OpenClProfile {
    /// A 64-bit, full-profile device with only what its OpenCL version guarantees.
    pub fn from_text(arch: Option<IntelGpu>, runtime: MajorMinor) -> Self {
        let newest_spirv = match (runtime.major, runtime.minor) {
            (3, 1..) | (4.., _) => Some(4),
            // OpenCL 3.0 made SPIR-V optional, and Intel's driver kept it.
            (2, 2..) => Some(2),
            (2, 1) | (3, 0) if arch.is_some() => Some(2),
            (2, 1) => Some(0),
            _ => None,
        };
        let minors = newest_spirv.into_iter().flat_map(|newest| 0..=newest);
        Self {
            arch,
            runtime,
            build: None,
            driver: None,
            address_bits: 64,
            spirv: minors.map(|minor| MajorMinor::new(1, minor)).collect(),
            features: features::guaranteed_by(runtime).map(String::from).collect(),
            subgroup_sizes: BTreeSet::new(),
            shared_bytes: None,
        }
    }

    pub(crate) fn target(&self) -> OpenClTarget {
        self.arch.map_or(OpenClTarget::Device, OpenClTarget::Intel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Profile, ProfileSpec};

    #[test]
    fn spellings_become_canonical() {
        for (typed, canonical) in [
            ("OpenCL@3", "opencl@3.0"),
            ("ACM_G10@3.0", "dg2@3.0"),
            ("intel-12.60.7", "pvc"),
            ("intel-12.55.4@3.0", "intel-12.55.4@3.0"),
        ] {
            assert_eq!(typed.parse::<ProfileSpec>().unwrap().to_string(), canonical);
        }
        for text in ["spirv64@3.0", "intel-12.55", "intel-12.55.64", "intel-12.256.0"] {
            assert!(text.parse::<ProfileSpec>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_profile_is_saved_whole_with_or_without_a_build() {
        let from_text = OpenClProfile::from_text(None, MajorMinor::new(2, 2));
        let build = Some(DeviceBuild {
            device: "a".into(),
            device_version: "b".into(),
            driver_version: "c".into(),
            platform_version: "d".into(),
        });
        for profile in [from_text.clone(), OpenClProfile { build, ..from_text }] {
            let profile = Profile::OpenCl(profile.into());
            assert_eq!(Profile::from_saved(profile.to_saved().as_bytes()).unwrap(), profile);
        }
    }
}
