//! `kpm.toml`: one file that serves a package, a consuming project, or both.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, de};

use crate::toml_file::{self, TomlError};
use crate::{ModuleName, PackageName, limits};

mod budget;
mod build;
mod concern;
mod launch;
mod library;
mod package;
mod project;

pub use budget::{Budget, KernelBudget, Percent};
pub use build::{Build, CommandTemplate, Compiler, Flags, Program};
pub use concern::Concern;
pub use launch::{KernelEntry, TestEntry};
pub use library::Library;
pub use package::{FileEntry, Module, Package, Readme, TritonEntry};
pub use project::{Binding, Dependency, Enforcement, Policy, ProfileEntry, Registry};

pub const FILE_NAME: &str = "kpm.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub package: Option<Package>,
    pub build: Build,
    pub library: Option<Library>,
    /// By the ID that `kpm record` gave each.
    pub triton: BTreeMap<String, TritonEntry>,
    #[serde(deserialize_with = "distinct_keys")]
    pub modules: BTreeMap<ModuleName, Module>,
    #[serde(deserialize_with = "distinct_keys")]
    pub dependencies: BTreeMap<PackageName, Dependency>,
    /// They apply only to this project, and are not part of a package that it publishes.
    #[serde(deserialize_with = "distinct_keys")]
    pub supplements: BTreeMap<PackageName, Dependency>,
    pub tests: Vec<TestEntry>,
    pub registries: BTreeMap<String, Registry>,
    pub profiles: BTreeMap<String, ProfileEntry>,
    pub policy: Policy,
    #[serde(deserialize_with = "distinct_keys")]
    pub budgets: BTreeMap<PackageName, Budget>,
}

impl Manifest {
    /// Also returns the text to edit, as UTF-8.
    pub fn parse(bytes: &[u8]) -> Result<(Self, String), TomlError> {
        let text = toml_file::decode(bytes)?.into_owned();
        let manifest: Self = toml_file::parse(&text)?;
        let modules = limits::MODULES.check(manifest.modules.len() as u64);
        modules.map_err(|error| TomlError::new(error, None))?;
        Ok((manifest, text))
    }

    /// Its package, if that has anything of its own for an application to load.
    pub fn own_package(&self) -> Option<&Package> {
        let has_code = !(self.modules.is_empty() && self.build.sources.is_empty());
        self.package.as_ref().filter(|package| has_code || !package.include.is_empty())
    }

    /// What the project installs: its dependencies, and its own package.
    pub fn wanted(&self) -> BTreeMap<PackageName, Dependency> {
        let here = Dependency::Path { path: ".".into(), version: None };
        let own = self.own_package().map(|package| (package.name.clone(), here));
        self.dependencies.clone().into_iter().chain(own).collect()
    }
}

/// A path from the manifest, which may have been typed with backslashes.
pub fn portable_path(typed: &str) -> String {
    // In double quotes, TOML has read the `\t` of `out\tile.cubin` as a tab, which no path holds.
    const ESCAPES: [(char, &str); 7] = [
        ('\\', "/"),
        ('\u{8}', "/b"),
        ('\u{1b}', "/e"),
        ('\u{c}', "/f"),
        ('\n', "/n"),
        ('\r', "/r"),
        ('\t', "/t"),
    ];
    let held = ESCAPES.iter().filter(|(read, _)| typed.contains(*read));
    held.fold(typed.trim().to_owned(), |path, (read, meant)| path.replace(*read, meant))
}

/// Reads a table whose keys have a canonical form, and refuses two forms of the same key.
fn distinct_keys<'de, D, K, V>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Ord + fmt::Display,
    V: Deserialize<'de>,
{
    struct Visitor<K, V>(PhantomData<(K, V)>);

    impl<'de, K: Deserialize<'de> + Ord + fmt::Display, V: Deserialize<'de>> de::Visitor<'de>
        for Visitor<K, V>
    {
        type Value = BTreeMap<K, V>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut entries = BTreeMap::new();
            while let Some((key, value)) = map.next_entry::<K, V>()? {
                if entries.contains_key(&key) {
                    return Err(de::Error::custom(format!(
                        "`{key}` is listed twice, in two spellings"
                    )));
                }
                entries.insert(key, value);
            }
            Ok(entries)
        }
    }

    deserializer.deserialize_map(Visitor(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Diagnostic;

    fn refusal(text: &str) -> String {
        let error = Manifest::parse(text.as_bytes()).unwrap_err();
        format!("{error}\nhint: {}", error.hint().unwrap_or_default())
    }

    #[test]
    fn an_unknown_key_gets_its_line_and_a_suggestion() {
        assert_eq!(
            refusal("[modules.gemm]\nfiles = [{ path = 'a', taget = 'sm_90' }]"),
            "line 2: unknown key `taget`\n2 | files = [{ path = 'a', taget = 'sm_90' }]\nhint: \
             did you mean `target`?"
        );
    }

    #[test]
    fn letter_case_and_separators_do_not_matter() {
        let typed = "[Policy]\nFallback = 'DENY' # kept\n[modules.Gemm]\nShared-Bytes = 4";
        let (manifest, _) = Manifest::parse(typed.as_bytes()).unwrap();
        assert_eq!(manifest.modules.keys().next().unwrap().as_str(), "Gemm");
        assert_eq!(manifest.policy.fallback, Enforcement::Deny);
    }

    #[test]
    fn a_large_manifest_is_read_as_leniently_as_a_small_one() {
        let module = |n| format!("[Modules.m{n}]\nShared-Bytes = '4'\nFiles = {{ Path = 'a' }}\n");
        let typed: String = (0..5000).map(module).collect();
        assert_eq!(Manifest::parse(typed.as_bytes()).unwrap().0.modules.len(), 5000);
    }

    #[test]
    fn text_pasted_from_a_web_page_is_read_or_explained() {
        let typed = "[modules.a]\r\u{a0} shared_bytes =\u{a0}\"4\"\rfiles\u{a0}= ['a\u{a0}b']";
        let (_, text) = Manifest::parse(typed.as_bytes()).unwrap();
        assert_eq!(text, "[modules.a]\n  shared_bytes = \"4\"\nfiles = ['a\u{a0}b']");
        assert!(refusal("```toml\n[policy]\n```").contains("Markdown"));
    }

    #[test]
    fn two_spellings_of_one_package_are_refused() {
        assert!(
            refusal("[dependencies]\n'a/b_c' = '1'\n'a/b-c' = '2'")
                .contains("`a/b-c` is listed twice")
        );
    }

    #[test]
    fn the_policy_is_readable_beside_keys_from_a_newer_kpm() {
        let policy = Policy::of_manifest(b"[future]\nx = 1\n[POLICY]\nunpinned = 'Deny'").unwrap();
        assert_eq!((policy.fallback, policy.unpinned), (Enforcement::Warn, Enforcement::Deny));
    }
}
