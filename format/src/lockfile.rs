//! `kpm.lock`. It depends only on the manifest and the releases, never on the machine, mirror or
//! day, and is laid out to be read in a diff.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use semver::Version;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::api::Api;
use crate::api::cpu::Os;
use crate::document::{DocumentError, Header, check_nothing_dropped};
use crate::library::PartId;
use crate::manifest::Binding;
use crate::release::{Release, TableId};
use crate::toml_file::{self, TomlError};
use crate::{Diagnostic, Digest, PackageName, Profile, Target, text};

pub const FILE_NAME: &str = "kpm.lock";
/// Relative to the project's folder. It lists this machine's drafts of [`Lockfile::folders`].
pub const DRAFTS_PATH: &str = ".kpm/drafts.lock";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Lockfile {
    #[serde(default, deserialize_with = "of_known_devices")]
    pub profiles: BTreeMap<String, Profile>,
    #[serde(default)]
    pub packages: BTreeMap<PackageName, LockedPackage>,
    /// Packages that each machine builds for itself. Their releases and pins depend on its
    /// compilers, so only [`Self::with_drafts`] adds them to `packages`.
    #[serde(default)]
    pub folders: BTreeMap<PackageName, LockedFolder>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct LockedFolder {
    pub version: Version,
    /// Relative to the project's folder.
    pub path: String,
    #[serde(default)]
    pub dependencies: Vec<PackageName>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct LockedPackage {
    pub version: Version,
    /// The registry's ID. Absent for a package that the manifest takes from a file or folder.
    pub registry: Option<Digest>,
    pub publisher: Digest,
    pub release: Digest,
    /// Whether it is a whole library. Only the user may let that change.
    #[serde(default)]
    pub host_code: bool,
    /// Whether it serves Triton, and so runs Triton's host module. Likewise.
    #[serde(default)]
    pub triton: bool,
    #[serde(default)]
    pub dependencies: Vec<PackageName>,
    /// Keyed by the name of each profile that the package covers.
    #[serde(default)]
    pub pins: BTreeMap<String, Vec<PinnedTable>>,
    /// The supplements of this release. They have no dependencies, pins or supplements.
    #[serde(default)]
    pub supplements: BTreeMap<PackageName, LockedPackage>,
}

impl LockedPackage {
    fn write_identity(&self, out: &mut String) -> std::fmt::Result {
        writeln!(out, "version = \"{}\"", self.version)?;
        if let Some(registry) = self.registry {
            writeln!(out, "registry = \"{registry}\"")?;
        }
        writeln!(out, "publisher = \"{}\"\nrelease = \"{}\"", self.publisher, self.release)
    }
}

/// One table of a pin, or one part of a library. Only the digest is used; the rest makes diffs readable.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PinnedTable {
    pub code: String,
    pub modules: usize,
    pub table: Digest,
}

impl PinnedTable {
    pub fn new(release: &Release, id: TableId) -> Self {
        Self {
            code: release.table(id).requirement.to_string(),
            modules: release.groups[id.group].modules,
            table: release.table_digest(id),
        }
    }

    pub fn of_part(release: &Release, id: PartId) -> Self {
        let part = release.part(id);
        Self { code: part.targets(), modules: part.entries, table: release.part_digest(id) }
    }
}

impl Lockfile {
    pub fn parse(bytes: &[u8]) -> Result<Self, LockfileError> {
        let text = toml_file::decode(bytes)?;
        if let Some(line) = toml_file::merge_marker(&text) {
            return Err(LockfileError::MergeConflict { line });
        }
        toml_file::parse::<Header>(&text)?.check("lockfile", FORMAT, &[])?;
        Ok(toml_file::parse(&text)?)
    }

    /// Refuses if replacing this stored lockfile would drop what a newer kpm put in it.
    pub fn check_replaceable(stored: &[u8]) -> Result<(), LockfileError> {
        let Ok(lock) = Self::parse(stored) else { return Ok(()) };
        let stored = toml_file::parse(&toml_file::decode(stored)?)?;
        Ok(check_nothing_dropped("lockfile", &stored, &toml_file::parse(&lock.render())?)?)
    }

    /// Adds to a probed device what the profiles say of a GPU that is newer than this kpm.
    pub fn describe(&self, device: &Profile) -> Profile {
        self.profiles.values().fold(device.clone(), Profile::described_by)
    }

    /// Every release that it names: each package, then that package's supplements.
    pub fn releases(&self) -> impl Iterator<Item = (&PackageName, &LockedPackage)> {
        self.packages.iter().flat_map(|entry| std::iter::once(entry).chain(&entry.1.supplements))
    }

    /// The part that is the same on every machine, as `kpm.lock` holds it.
    pub fn without_drafts(&self) -> Self {
        let mut shared = self.clone();
        shared.packages.retain(|name, _| !self.folders.contains_key(name));
        shared
    }

    /// Adds this machine's drafts, but only those that were packed for this lockfile.
    pub fn with_drafts(mut self, drafts: Self) -> Self {
        let is_current = |name: &PackageName| {
            drafts.profiles == self.profiles
                && self.folders.get(name).is_some_and(|it| drafts.folders.get(name) == Some(it))
        };
        self.packages.extend(drafts.packages.into_iter().filter(|(name, _)| is_current(name)));
        self
    }

    /// The `registries` that have authority over a package. A draft has none.
    pub fn bindings<'a>(&self, name: &PackageName, registries: &'a [Binding]) -> &'a [Binding] {
        if self.folders.contains_key(name) { &[] } else { registries }
    }

    /// The file at [`DRAFTS_PATH`].
    pub fn render_drafts(&self) -> String {
        let mut drafts = self.clone();
        drafts.packages.retain(|name, _| self.folders.contains_key(name));
        drafts.render_under("Written by kpm, for this machine alone.")
    }

    /// TOML 1.0, with one line for each pinned table.
    pub fn render(&self) -> String {
        self.render_under("Written by kpm. Commit this file, and do not edit it.")
    }

    fn render_under(&self, comment: &str) -> String {
        let mut out = format!("# {comment}\nformat = {FORMAT}\n");
        // Writing to a `String` cannot fail.
        let _ = self.write_body(&mut out);
        out
    }

    fn write_body(&self, out: &mut String) -> std::fmt::Result {
        for (name, profile) in &self.profiles {
            write!(out, "\n[profiles.{}]\n{}", key(name), toml_file::render_fields(profile))?;
        }
        for (name, package) in &self.packages {
            writeln!(out, "\n[packages.\"{name}\"]")?;
            package.write_identity(out)?;
            if package.host_code {
                writeln!(out, "host_code = true")?;
            }
            if package.triton {
                writeln!(out, "triton = true")?;
            }
            write_dependencies(out, &package.dependencies)?;
            for (profile, tables) in &package.pins {
                writeln!(out, "pins.{} = [", key(profile))?;
                for PinnedTable { code, modules, table } in tables {
                    writeln!(
                        out,
                        "  {{ code = {}, modules = {modules}, table = \"{table}\" }},",
                        quoted(code)
                    )?;
                }
                writeln!(out, "]")?;
            }
            for (supplement, locked) in &package.supplements {
                writeln!(out, "\n[packages.\"{name}\".supplements.\"{supplement}\"]")?;
                locked.write_identity(out)?;
            }
        }
        for (name, LockedFolder { version, path, dependencies }) in &self.folders {
            writeln!(out, "\n[folders.\"{name}\"]\nversion = \"{version}\"")?;
            writeln!(out, "path = {}", quoted(path))?;
            write_dependencies(out, dependencies)?;
        }
        Ok(())
    }
}

fn write_dependencies(out: &mut String, names: &[PackageName]) -> std::fmt::Result {
    if names.is_empty() {
        return Ok(());
    }
    writeln!(out, "dependencies = [{}]", text::join(names.iter().map(quoted)))
}

/// Skips profiles with an API, architecture or system from a newer kpm. They match no device here,
/// and must not break the other profiles.
fn of_known_devices<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, Profile>, D::Error> {
    fn is_unknown<T: de::DeserializeOwned>(word: Option<&toml::Value>) -> bool {
        word.is_some_and(|word| word.is_str() && word.clone().try_into::<T>().is_err())
    }
    let tables = BTreeMap::<String, toml::Table>::deserialize(deserializer)?.into_iter();
    let known = tables.filter(|(_, table)| {
        !(is_unknown::<Api>(table.get("api"))
            || is_unknown::<Target>(table.get("arch"))
            || is_unknown::<Os>(table.get("os")))
    });
    known.map(|(name, table)| Ok((name, table.try_into().map_err(de::Error::custom)?))).collect()
}

/// JSON's escapes are a subset of TOML's, and never span lines.
fn quoted(text: &impl Serialize) -> String {
    String::from_utf8_lossy(&crate::document::to_json(text)).replace('\u{7f}', "\\u007f")
}

fn key(name: &str) -> String {
    let bare =
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    if bare { name.to_owned() } else { quoted(&name) }
}

#[derive(Debug, thiserror::Error)]
pub enum LockfileError {
    #[error("line {line} marks an unresolved merge conflict")]
    MergeConflict { line: usize },
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error(transparent)]
    Document(#[from] DocumentError),
}

impl Diagnostic for LockfileError {
    fn kind(&self) -> crate::ErrorKind {
        if let Self::Document(error) = self { error.kind() } else { crate::ErrorKind::Failure }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::MergeConflict { .. } => Some(
                "merge kpm.toml, take one side with `git checkout --ours kpm.lock`, then run `kpm \
                 install`"
                    .into(),
            ),
            Self::Toml(_) => {
                Some("restore it from version control, or delete it and run `kpm install`".into())
            }
            Self::Document(error) => error.hint(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MajorMinor;
    use crate::api::cuda::Sm;

    fn sample() -> Lockfile {
        let digest = Digest::of(b"");
        let table = PinnedTable { code: "odd \"code\"\n".into(), modules: 2, table: digest };
        let bare = LockedPackage {
            version: Version::new(1, 2, 0),
            registry: None,
            publisher: digest,
            release: digest,
            host_code: false,
            triton: false,
            dependencies: Vec::new(),
            pins: BTreeMap::new(),
            supplements: BTreeMap::new(),
        };
        let package = LockedPackage {
            registry: Some(digest),
            host_code: true,
            dependencies: vec!["acme/core".parse().unwrap()],
            pins: [("gpu 0.a".into(), vec![table])].into(),
            supplements: [("frozen/acme-blas".parse().unwrap(), bare.clone())].into(),
            ..bare
        };
        Lockfile {
            profiles: [("gpu 0.a".into(), Profile::cuda(Sm(90), MajorMinor::new(12, 4)))].into(),
            packages: [("acme/blas".parse().unwrap(), package)].into(),
            folders: BTreeMap::new(),
        }
    }

    #[test]
    fn it_reads_back_as_written_and_as_git_on_windows_checks_it_out() {
        let text = sample().render();
        assert_eq!(Lockfile::parse(text.as_bytes()).unwrap(), sample());
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(Lockfile::parse(windows.as_bytes()).unwrap(), sample());
    }

    #[test]
    fn a_profile_of_an_unknown_api_is_passed_over() {
        let text = sample().render() + "[profiles.npu]\napi = 'npu'\ntiles = 4\n";
        assert_eq!(Lockfile::parse(text.as_bytes()).unwrap(), sample());
    }

    #[test]
    fn newer_formats_and_merge_conflicts_get_their_own_advice() {
        let hint = |text: &str| Lockfile::parse(text.as_bytes()).unwrap_err().hint().unwrap();
        assert_eq!(hint("format = 2\npackages = 7"), "upgrade kpm");
        assert!(hint("format = 1\n<<<<<<< HEAD\n").contains("git checkout --ours"));
    }
}
