//! Vulkan: SPIR-V compute shaders, and what a device offers them.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::document::is_default;
use crate::{DriverVersion, MajorMinor, ParseError, text};

mod environment;
mod tables;

pub use environment::{Need, SPIRV_1_4, guaranteed, is_known};

/// What a module declares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VulkanSpirv {
    pub version: MajorMinor,
    /// By number, so that capabilities unknown to this kpm are still recorded.
    pub capabilities: BTreeSet<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub extensions: BTreeSet<String>,
    /// Whether it uses the execution mode `LocalSizeId`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub local_size_id: bool,
}

impl VulkanSpirv {
    /// Everything that it requires of a device. An error names something unknown to this kpm.
    pub fn needs(&self) -> impl Iterator<Item = Result<Need, String>> {
        let capabilities = self.capabilities.iter().map(|&number| {
            environment::capability(number).ok_or_else(|| format!("capability {number}"))
        });
        let extensions = self.extensions.iter().map(|name| {
            environment::extension(name).ok_or_else(|| text::excerpt(name).escape_debug().collect())
        });
        let mode = self.local_size_id.then_some(Ok(environment::LOCAL_SIZE_ID));
        capabilities.chain(extensions).chain(mode)
    }

    /// The names of the capabilities that not every device has.
    pub fn optional_capabilities(&self) -> Vec<String> {
        let name = |&number| match environment::capability(number) {
            Some(need) => (!need.any_of.is_empty()).then(|| need.name.to_owned()),
            None => Some(format!("capability {number}")),
        };
        self.capabilities.iter().filter_map(name).collect()
    }
}

impl fmt::Display for VulkanSpirv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vulkan SPIR-V {}", self.version)?;
        match self.optional_capabilities().as_slice() {
            [] => Ok(()),
            [first, second, _, _, ..] => write!(f, " ({first}, {second} and more)"),
            few => write!(f, " ({})", text::join(few)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VulkanProfile {
    /// The device's Vulkan version.
    pub runtime: MajorMinor,
    /// Features, subgroup operations and extensions, by their Vulkan names. Those that `runtime`
    /// guarantees may be left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub features: BTreeSet<String>,
    /// The subgroup sizes that a compute pipeline can rely on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subgroup_sizes: BTreeSet<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_bytes: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver: Option<DriverVersion>,
}

impl VulkanProfile {
    /// A device that has only what its version guarantees.
    pub fn new(runtime: MajorMinor) -> Self {
        let (features, subgroup_sizes) = Default::default();
        Self { runtime, features, subgroup_sizes, shared_bytes: None, driver: None }
    }

    /// From the parts of `vulkan+shaderFloat16+subgroup32@1.2`.
    pub(crate) fn from_text(extras: &[&str], runtime: &str) -> Result<Self, ParseError> {
        let mut profile = Self::new(runtime.parse()?);
        for extra in extras {
            let lower = extra.to_ascii_lowercase();
            match lower.strip_prefix("subgroup").and_then(|size| size.parse::<u32>().ok()) {
                Some(size) if size.is_power_of_two() => profile.subgroup_sizes.insert(size),
                _ => {
                    let known = environment::names();
                    profile.features.insert(super::feature(extra, "a Vulkan feature", known)?)
                }
            };
        }
        Ok(profile)
    }

    pub fn meets(&self, need: &Need) -> bool {
        let has = |name: &&str| self.features.contains(*name) || guaranteed(name, self.runtime);
        need.any_of.is_empty() || need.any_of.iter().any(has)
    }
}

/// Omits a probed device's features, which are too many. Only a probed device has `shared_bytes`.
impl fmt::Display for VulkanProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("vulkan")?;
        if self.shared_bytes.is_none() {
            self.features.iter().try_for_each(|name| write!(f, "+{}", name.escape_debug()))?;
            self.subgroup_sizes.iter().try_for_each(|size| write!(f, "+subgroup{size}"))?;
        }
        write!(f, "@{}", self.runtime)
    }
}
