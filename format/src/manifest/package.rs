//! The author's half of the manifest.

use std::collections::BTreeMap;

use semver::Version;
use serde::{Deserialize, Deserializer, de};

use super::{Concern, Flags, KernelEntry};
use crate::toml_file::TextOr;
use crate::{Declared, DriverRange, PackageName, Target, TargetList};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub name: PackageName,
    #[serde(deserialize_with = "publishable_version")]
    pub version: Version,
    pub description: Option<String>,
    pub license: Option<String>,
    /// The publisher ID to sign for, when this machine cannot work it out from the key.
    pub publisher: Option<crate::Digest>,
    pub readme: Option<Readme>,
    /// Patterns of data files.
    #[serde(default)]
    pub include: Vec<String>,
    /// The targets that count as coverage where every module is optional.
    #[serde(default, deserialize_with = "crate::target_list::fixed")]
    pub supports: Vec<Target>,
    /// Audit findings that `kpm pack` allows. Modules and files can add more.
    #[serde(default)]
    pub allow: Vec<Concern>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "`readme` is a path, or `false` to ship none")]
pub enum Readme {
    Path(String),
    /// Whether to ship `README.md`.
    Default(bool),
}

impl Package {
    /// Parses a version that can be published.
    pub fn parse_version(text: &str) -> Result<Version, crate::ParseError> {
        let invalid = |why| crate::ParseError::new(text, "a package version", why);
        let version = Version::parse(text.trim().trim_start_matches(['v', 'V']))
            .map_err(|_| invalid("write three numbers, such as `1.2.0` or `2.0.0-rc.1`"))?;
        // Versions that differ only in build metadata would be neither equal nor ordered.
        if version.build.is_empty() {
            Ok(version)
        } else {
            Err(invalid("leave out the part from `+` on"))
        }
    }
}

fn publishable_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Version, D::Error> {
    Package::parse_version(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TritonEntry {
    pub version: String,
    pub python: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Module {
    #[serde(deserialize_with = "file_entries")]
    pub files: Vec<FileEntry>,
    /// Each must have a variant, so that a build which lost one cannot ship.
    pub targets: TargetList,
    /// One file for each language.
    pub source: Vec<String>,
    /// Appended to the flags of `[build]`.
    pub flags: Flags,
    pub optional: bool,
    /// The entry under `[triton]` that it was recorded under.
    pub triton: Option<String>,
    pub allow: Vec<Concern>,
    shared_bytes: Option<u32>,
    avoid_drivers: Vec<DriverRange>,
    subgroup_size: Option<SubgroupSize>,
    kernels: BTreeMap<String, KernelEntry>,
}

impl Module {
    /// The kernels that the variants in `file` must have, with their launch facts.
    pub fn kernels(&self, file: &FileEntry) -> BTreeMap<String, KernelEntry> {
        let mut kernels = self.kernels.clone();
        for (name, own) in &file.kernels {
            let base = kernels.remove(name).unwrap_or_default();
            kernels.insert(name.clone(), own.clone().over(base));
        }
        kernels
    }

    /// What the manifest declares for the variants in `file`. Its own keys override the module's.
    pub fn declared(&self, file: &FileEntry) -> Declared {
        let mut avoid_drivers = file.avoid_drivers.as_ref().unwrap_or(&self.avoid_drivers).clone();
        avoid_drivers.sort();
        Declared {
            shared_bytes: file.shared_bytes.or(self.shared_bytes),
            static_shared_bytes: None,
            avoid_drivers,
            priority: file.priority,
            subgroup_size: file.subgroup_size.or(self.subgroup_size).map(|size| size.0),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "u32")]
struct SubgroupSize(u32);

impl TryFrom<u32> for SubgroupSize {
    type Error = &'static str;

    fn try_from(size: u32) -> Result<Self, Self::Error> {
        let possible = size.is_power_of_two() && size <= 128;
        possible.then_some(Self(size)).ok_or("a subgroup size is a power of two, up to 128")
    }
}

/// A path or pattern among a module's `files`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileEntry {
    pub path: String,
    /// Checked against the bytes, and supplies what they cannot say.
    pub target: Option<Target>,
    /// Declares an OpenCL program binary: the saved profile of the device that built it.
    pub profile: Option<String>,
    #[serde(default)]
    pub allow: Vec<Concern>,
    /// The compiler that `kpm build` used.
    #[serde(skip)]
    pub compiler: Option<String>,
    shared_bytes: Option<u32>,
    avoid_drivers: Option<Vec<DriverRange>>,
    subgroup_size: Option<SubgroupSize>,
    #[serde(default)]
    priority: i32,
    #[serde(default)]
    kernels: BTreeMap<String, KernelEntry>,
}

fn file_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<FileEntry>, D::Error> {
    let entries = Vec::<TextOr<FileEntry>>::deserialize(deserializer)?;
    let expand = |entry| match entry {
        TextOr::Text(path) => FileEntry { path, ..FileEntry::default() },
        TextOr::Table(entry) => entry,
    };
    Ok(entries.into_iter().map(expand).collect())
}
