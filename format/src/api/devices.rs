//! The table of GPUs, from `format/devices.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Api;
use super::cuda::Sm;
use super::hip::AmdTarget;
use crate::limits::Limit;
use crate::toml_file::{self, TomlError};
use crate::{Diagnostic, DriverVersion, MajorMinor};

#[expect(clippy::expect_used, reason = "the file is compiled in, and a test reads it")]
pub static DEVICES: LazyLock<Devices> = LazyLock::new(|| {
    serde_json::from_str(include_str!(concat!(env!("OUT_DIR"), "/devices.json")))
        .expect("devices.toml is valid")
});

/// Words that come with a product's name in what `nvidia-smi` and `rocm-smi` print.
const BRANDS: &[&str] =
    &["nvidia", "tesla", "geforce", "quadro", "grid", "jetson", "amd", "radeon", "instinct"];
const EDITIONS: &[&str] = &[
    "sxm",
    "pcie",
    "hbm",
    "nvl",
    "mig",
    "oam",
    "nvgpu",
    "ti",
    "super",
    "xt",
    "d",
    "laptop",
    "gpu",
    "generation",
    "blackwell",
];
/// No product's name is longer, with all that comes with it.
const MAX_WORDS: usize = 24;
const OWN_ROWS: Limit = Limit::new("rows and names in a table of GPUs", 1000)
    .with_hint("list only the GPUs that kpm does not know");

/// kpm's own table, or the rows that a user adds to it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Devices {
    /// From the oldest.
    pub cuda: Vec<CudaDriver>,
    pub nvidia: Vec<Nvidia>,
    pub amd: Vec<Amd>,
    pub intel: Vec<Intel>,
    pub sources: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CudaDriver {
    pub version: MajorMinor,
    /// The newest PTX that it reads. No arithmetic gives it: 12.6 to 12.9 break the pattern.
    pub ptx: MajorMinor,
    /// The first part of its number.
    pub branch: u16,
    /// Its first Linux build, where that is confirmed.
    pub first_build: Option<DriverVersion>,
    #[serde(default)]
    pub source: String,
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
    #[serde(default)]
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
    #[serde(default)]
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
    #[serde(default)]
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
    /// The GPU whose binaries the driver also accepts, by `AOT::compatibilityMapping`.
    pub also_runs: Option<String>,
    pub common: Option<String>,
    pub source: String,
}

impl CudaDriver {
    pub(crate) fn of(version: MajorMinor) -> Option<&'static Self> {
        DEVICES.cuda.iter().find(|row| row.version == version)
    }
}

impl Nvidia {
    pub fn of(arch: Sm) -> Option<&'static Self> {
        DEVICES.nvidia_row(arch)
    }
}

impl Amd {
    pub fn named(name: &str) -> Option<&'static Self> {
        DEVICES.amd_row(name)
    }

    /// Its target ID with the factory-default features.
    pub fn usual_target(&self) -> String {
        format!("{}{}", self.name, if self.sramecc { ":sramecc+:xnack-" } else { "" })
    }
}

/// Splits a name into words of lower-case letters and digits.
fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).collect()
}

impl Devices {
    /// Reads a user's own rows.
    pub fn parse(bytes: &[u8]) -> Result<Self, TomlError> {
        let mut devices: Self = toml_file::parse(&toml_file::decode(bytes)?)?;
        if !devices.intel.is_empty() {
            let hint = "an Intel GPU needs no row: write its IP version, like `intel-30.4.0`";
            return Err(TomlError::new("kpm reads no `intel` rows", Some(hint.into())));
        }
        let rows = devices.cuda.len() + devices.nvidia.len() + devices.amd.len();
        let size = OWN_ROWS.check((rows + devices.products().count()) as u64);
        size.map_err(|error| TomlError::new(&error, error.hint()))?;
        devices.check_runtimes()?;
        let nvidia = devices.nvidia.iter_mut().map(|row| &mut row.products);
        for product in nvidia.chain(devices.amd.iter_mut().map(|row| &mut row.products)).flatten() {
            *product = words(product).concat();
        }
        for name in
            devices.amd.iter_mut().flat_map(|row| row.generic.iter_mut().chain([&mut row.name]))
        {
            let target = name.parse::<AmdTarget>().map_err(|error| TomlError::new(error, None))?;
            *name = target.processor;
        }
        Ok(devices)
    }

    /// They end up in a project's profiles, which could not be read with a driver's number there.
    fn check_runtimes(&self) -> Result<(), TomlError> {
        let cuda = self.cuda.iter().map(|row| ("version", Api::Cuda, Some(row.version)));
        let nvidia = self
            .nvidia
            .iter()
            .flat_map(|row| [("first", Api::Cuda, Some(row.first)), ("last", Api::Cuda, row.last)]);
        let amd = self.amd.iter().map(|row| ("first", Api::Hip, row.first));
        for (key, api, runtime) in cuda.chain(nvidia).chain(amd) {
            let Some(runtime) = runtime else { continue };
            api.check_runtime(runtime).map_err(|meaning| {
                let hint = "a driver's number goes under `branch`, in a `cuda` row";
                TomlError::new(format!("`{key}` is {meaning}, not {runtime}"), Some(hint.into()))
            })?;
        }
        Ok(())
    }

    pub(crate) fn nvidia_row(&self, arch: Sm) -> Option<&Nvidia> {
        self.nvidia.iter().find(|row| row.arch == arch)
    }

    pub(crate) fn amd_row(&self, name: &str) -> Option<&Amd> {
        self.amd.iter().find(|row| row.name == name)
    }

    /// The target of the one product in a name such as `NVIDIA H100 80GB HBM3`.
    pub(crate) fn product_in(&self, name: &str) -> Option<String> {
        let words = words(name);
        // A path, or a runtime without its `@`, must not pass for a product.
        let is_other_text = name.contains(['.', '/', '\\']) && !name.trim().contains(' ');
        let ends_in_version = name
            .rsplit(' ')
            .next()
            .is_some_and(|last| last.contains('.') && last.parse::<DriverVersion>().is_ok());
        if is_other_text
            || ends_in_version
            || name.contains([',', ':', '+'])
            || words.len() > MAX_WORDS
        {
            return None;
        }
        let runs = (0..words.len()).flat_map(|end| (0..=end).map(move |start| start..end + 1));
        let found: Vec<_> = runs
            .filter_map(|run| Some((self.product(&words[run.clone()].concat())?, run)))
            .collect();
        let (target, run) = found.iter().max_by_key(|(_, run)| run.len())?;
        let is_branded = words.iter().any(|word| BRANDS.contains(&word.as_str()));
        let is_edition = |word: &String| {
            let letters = word.split(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
            letters.is_empty() || EDITIONS.contains(&letters)
        };
        let mut others = words[..run.start].iter().chain(&words[run.end..]);
        let agree = found.iter().all(|(other, at)| other == target || run.contains(&at.start));
        (agree && (is_branded || others.all(is_edition))).then(|| target.clone())
    }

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
    use std::collections::BTreeSet;

    use super::*;
    use crate::ProfileSpec;

    #[test]
    fn a_drivers_number_is_no_runtime() {
        let row = b"nvidia = { arch = 'sm_130', first = '650.1', shared_kib = 227 }";
        let error = Devices::parse(row).err().unwrap().to_string();
        assert_eq!(error, "`first` is the driver's CUDA version, such as 12.4, not 650.1");
    }

    #[test]
    fn every_row_has_a_source_and_refers_to_rows_that_exist() {
        let Devices { cuda, nvidia, amd, intel, sources } = &*DEVICES;
        let cited = nvidia.iter().map(|it| &it.source).chain(amd.iter().map(|it| &it.source));
        for source in
            cited.chain(intel.iter().map(|it| &it.source)).chain(cuda.iter().map(|it| &it.source))
        {
            assert!(sources.contains_key(source), "{source}");
        }
        assert!(amd.iter().flat_map(|it| &it.generic).all(|name| Amd::named(name).is_some()));
        assert!(
            cuda.is_sorted_by_key(|it| (it.version, it.ptx))
                && cuda.is_sorted_by_key(|it| it.branch)
        );
        assert_eq!(DEVICES.products().collect::<BTreeSet<_>>().len(), DEVICES.products().count());
        assert!(DEVICES.common().all(|(_, target)| target.parse::<ProfileSpec>().is_ok()));
    }
}
