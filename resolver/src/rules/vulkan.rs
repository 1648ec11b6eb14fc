//! Vulkan: SPIR-V versions, capabilities and extensions.

use std::collections::BTreeSet;

use kpm_format::api::Api;
use kpm_format::api::vulkan::{SPIRV_1_4, VulkanProfile, VulkanSpirv};
use kpm_format::{Code, MajorMinor, Profile, text};

use super::{Fit, Form, Rules, Runtime, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

pub(crate) const NEWEST_KNOWN: MajorMinor = v(1, 4);

/// Each Vulkan version, and the newest SPIR-V that it takes.
const SPIRV_VERSIONS: [(MajorMinor, MajorMinor); 5] = [
    (v(1, 0), v(1, 0)),
    (v(1, 1), v(1, 3)),
    (v(1, 2), v(1, 5)),
    (v(1, 3), v(1, 6)),
    (v(1, 4), v(1, 6)),
];

/// Why a SPIR-V module does not load on a Vulkan device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VulkanRejection {
    #[error("SPIR-V {spirv} needs Vulkan {needs}, and this device has {runtime}")]
    VersionTooNew { spirv: MajorMinor, needs: MajorMinor, runtime: MajorMinor },
    #[error("needs {}, which this profile lacks", text::join(.missing))]
    MissingFeatures { missing: Vec<&'static str> },
    #[error("uses {what}, which this kpm does not know")]
    UnknownFeature { what: String },
}

impl VulkanRejection {
    pub(crate) fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::VersionTooNew { .. } => ("vulkan-version", Gap::Runtime),
            Self::MissingFeatures { .. } => ("vulkan-features", Gap::Resources),
            Self::UnknownFeature { .. } => ("unknown-kind", Gap::Kind),
        }
    }
}

fn check_module(module: &VulkanSpirv, device: &VulkanProfile) -> Result<(), Rejection> {
    let (spirv, runtime) = (module.version, device.runtime);
    let &(needs, _) = SPIRV_VERSIONS.iter().find(|row| row.1 >= spirv).ok_or(Rejection::Unknown)?;
    if needs > runtime && !(spirv == v(1, 4) && runtime == v(1, 1) && device.meets(&SPIRV_1_4)) {
        return Err(VulkanRejection::VersionTooNew { spirv, needs, runtime }.into());
    }
    let mut missing = Vec::new();
    for need in module.needs() {
        let need = need.map_err(|what| VulkanRejection::UnknownFeature { what })?;
        if !device.meets(&need) && !missing.contains(&need.any_of[0]) {
            missing.push(need.any_of[0]);
        }
    }
    if missing.is_empty() {
        Ok(())
    } else {
        Err(VulkanRejection::MissingFeatures { missing }.into())
    }
}

impl Rules for VulkanProfile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        match code {
            Code::VulkanSpirv(module) => check_module(module, self),
            _ => Err(Rejection::NotLoadable),
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        let Code::VulkanSpirv(module) = code else { return Fit::default() };
        Fit {
            form: Form::Ir,
            target: 0,
            specificity: module.optional_capabilities().len(),
            version: [0, module.version.major, module.version.minor].map(i32::from),
        }
    }

    fn why_it_fits(&self, code: &Code) -> String {
        match code {
            Code::VulkanSpirv(module) if !module.optional_capabilities().is_empty() => {
                format!("the device supports {}", text::join(module.optional_capabilities()))
            }
            _ => format!("Vulkan {} takes this SPIR-V", self.runtime),
        }
    }

    fn distance(&self, code: &Code) -> u32 {
        let Code::VulkanSpirv(module) = code else { return u32::MAX };
        module.needs().filter(|need| !need.as_ref().is_ok_and(|it| self.meets(it))).count() as u32
    }

    fn shared_bytes(&self) -> Option<u32> {
        self.shared_bytes.or(Api::Vulkan.guaranteed_shared_bytes())
    }

    fn subgroup_sizes(&self) -> Option<&BTreeSet<u32>> {
        Some(&self.subgroup_sizes)
    }

    fn runtimes(&self, _: &[&Code]) -> Vec<Runtime> {
        let under = |(runtime, _)| Runtime {
            profile: Profile::Vulkan(Self { runtime, ..self.clone() }),
            driver: None,
            advice: format!("use a device and driver with Vulkan {runtime} or later"),
        };
        SPIRV_VERSIONS.map(under).into()
    }

    fn describe(&self) -> String {
        let driver = self.driver.as_ref().map(|driver| format!(", driver {driver}"));
        format!("Vulkan {}{}", self.runtime, driver.unwrap_or_default())
    }

    fn wanted_build(&self) -> String {
        format!("SPIR-V for Vulkan {} that needs only what this device has", self.runtime)
    }

    fn specificity(&self) -> usize {
        self.features.len() + self.subgroup_sizes.len()
    }
}
