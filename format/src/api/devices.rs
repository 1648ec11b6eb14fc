//! The table of GPUs, from `format/devices.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::cuda::Sm;
use crate::{MajorMinor, toml_file};

#[expect(clippy::expect_used, reason = "the file is compiled in, and a test reads it")]
pub static DEVICES: LazyLock<Devices> = LazyLock::new(|| {
    toml_file::parse(include_str!("../../devices.toml")).expect("devices.toml is valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Devices {
    pub nvidia: Vec<Nvidia>,
    pub amd: Vec<Amd>,
    pub intel: Vec<Intel>,
    pub sources: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nvidia {
    pub arch: Sm,
    /// The CUDA version of the first driver that runs it, or 10.0 if that is older.
    pub first: MajorMinor,
    pub last: Option<MajorMinor>,
    /// Tegra chips share no cubins with their numeric neighbours.
    #[serde(default)]
    pub tegra: bool,
    /// The most shared memory that a block can opt in to.
    pub shared_kib: u32,
    pub sm: Option<SmLimits>,
    /// The generation name that selects it in a target list, as in PyTorch.
    pub generation: Option<String>,
    /// Its name in the list of common GPUs.
    pub common: Option<String>,
    /// In lower case, without spaces or dashes.
    #[serde(default)]
    pub products: Vec<String>,
    pub source: String,
}

/// One SM's resources, with the largest shared-memory carve-out.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SmLimits {
    pub warps: u64,
    pub blocks: u64,
    pub shared_kib: u64,
    /// Named barriers, on architectures where they can limit occupancy.
    pub barriers: Option<u64>,
    /// The register limit for one block, if that is less than the whole SM's.
    pub block_registers: Option<u64>,
}

/// A processor, or a generic target.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Amd {
    pub name: String,
    /// The low byte of a code object's `e_flags`.
    pub machine: u8,
    #[serde(default)]
    pub sramecc: bool,
    #[serde(default)]
    pub xnack: bool,
    /// The generic target that includes it.
    pub generic: Option<String>,
    /// The first ROCm known to recognise it. No variant is refused because of this.
    pub first: Option<MajorMinor>,
    /// The LDS that a workgroup may use.
    pub shared_kib: Option<u32>,
    pub simd: Option<SimdLimits>,
    pub common: Option<String>,
    #[serde(default)]
    pub products: Vec<String>,
    pub source: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SimdLimits {
    pub waves: u64,
    /// Vector registers and their unit of allocation, for wavefronts of 64.
    pub registers: u64,
    pub register_unit: u64,
    /// Whether compute units come in pairs that pool their LDS and barriers.
    #[serde(default)]
    pub paired: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Intel {
    /// The first is canonical.
    pub names: Vec<String>,
    /// The IP version of the stepping that was sold.
    pub ip: (u16, u8, u8),
    /// For GPUs that compilers once identified by their product family alone.
    pub family: Option<u32>,
    pub common: Option<String>,
    pub source: String,
}

impl Nvidia {
    pub fn of(arch: Sm) -> Option<&'static Self> {
        DEVICES.nvidia.iter().find(|row| row.arch == arch)
    }
}

impl Amd {
    pub fn named(name: &str) -> Option<&'static Self> {
        DEVICES.amd.iter().find(|row| row.name == name)
    }

    /// Its target ID with the factory-default features.
    fn usual_target(&self) -> String {
        format!("{}{}", self.name, if self.sramecc { ":sramecc+:xnack-" } else { "" })
    }
}

impl Devices {
    /// The target of the product with this name.
    pub(crate) fn product(&self, name: &String) -> Option<String> {
        let nvidia = self.nvidia.iter().find(|row| row.products.contains(name));
        let amd = || self.amd.iter().find(|row| row.products.contains(name));
        nvidia.map(|row| row.arch.to_string()).or_else(|| amd().map(Amd::usual_target))
    }

    pub(crate) fn products(&self) -> impl Iterator<Item = &str> {
        let amd = self.amd.iter().flat_map(|row| &row.products);
        self.nvidia.iter().flat_map(|row| &row.products).chain(amd).map(String::as_str)
    }

    /// The name and target of each common GPU.
    pub fn common(&self) -> impl Iterator<Item = (&str, String)> {
        let nvidia = self.nvidia.iter().map(|row| (&row.common, row.arch.to_string()));
        let amd = self.amd.iter().map(|row| (&row.common, row.usual_target()));
        let intel = self.intel.iter().map(|row| (&row.common, row.names[0].clone()));
        nvidia.chain(amd).chain(intel).filter_map(|(name, target)| Some((name.as_deref()?, target)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ProfileSpec;

    #[test]
    fn every_row_has_a_source_and_refers_to_rows_that_exist() {
        let Devices { nvidia, amd, intel, sources } = &*DEVICES;
        let cited = nvidia.iter().map(|it| &it.source).chain(amd.iter().map(|it| &it.source));
        for source in cited.chain(intel.iter().map(|it| &it.source)) {
            assert!(sources.contains_key(source), "{source}");
        }
        assert!(amd.iter().flat_map(|it| &it.generic).all(|name| Amd::named(name).is_some()));
        assert!(DEVICES.common().all(|(_, target)| target.parse::<ProfileSpec>().is_ok()));
    }
}
