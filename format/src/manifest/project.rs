//! The consumer's half of the manifest.

use std::collections::BTreeMap;

use semver::VersionReq;
use serde::{Deserialize, Serialize};

use crate::toml_file::{self, TextOr, TomlError};
use crate::{Digest, Namespace, ProfileSpec};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<DependencyTable>")]
pub enum Dependency {
    /// From the registry that the package's namespace is bound to.
    Registry(VersionReq),
    Archive {
        path: String,
        publisher: Option<Digest>,
    },
    /// A package's folder, which `install` builds. `pack` publishes `version` in its place.
    Path {
        path: String,
        version: Option<VersionReq>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DependencyTable {
    version: Option<VersionReq>,
    archive: Option<String>,
    path: Option<String>,
    publisher: Option<Digest>,
}

impl TryFrom<TextOr<DependencyTable>> for Dependency {
    type Error = String;

    fn try_from(written: TextOr<DependencyTable>) -> Result<Self, String> {
        match written {
            TextOr::Text(text) => VersionReq::parse(&text)
                .map(Self::Registry)
                .map_err(|error| format!("`{text}` is not a version requirement: {error}")),
            TextOr::Table(DependencyTable { version, archive, publisher, path }) => {
                match (version, archive, publisher, path) {
                    (Some(version), None, None, None) => Ok(Self::Registry(version)),
                    (None, Some(path), publisher, None) => {
                        Ok(Self::Archive { path: super::portable_path(&path), publisher })
                    }
                    (version, None, None, Some(path)) => {
                        Ok(Self::Path { path: super::portable_path(&path), version })
                    }
                    _ => Err(
                        "give `version`, `path` or both, or else `archive` with its `publisher`"
                            .into(),
                    ),
                }
            }
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    /// A URL, or a folder relative to the manifest.
    pub url: String,
    pub id: Digest,
    /// The namespaces bound to it. Empty means all that no other registry names.
    #[serde(default)]
    pub namespaces: Vec<Namespace>,
}

/// The part of a [`Registry`] that loading needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub id: Digest,
    #[serde(default)]
    pub(crate) namespaces: Vec<Namespace>,
}

impl From<&Registry> for Binding {
    fn from(registry: &Registry) -> Self {
        Self { id: registry.id, namespaces: registry.namespaces.clone() }
    }
}

impl Binding {
    /// Whether `namespace` is bound to this registry, out of `all`. A registry that lists it wins
    /// over one that lists no namespaces.
    pub fn takes(&self, namespace: &Namespace, all: &[Self]) -> bool {
        let names_it = |registry: &Self| registry.namespaces.contains(namespace);
        names_it(self) || (self.namespaces.is_empty() && !all.iter().any(names_it))
    }

    /// Whether it has authority over an archive in a namespace that is bound to it. A registry that
    /// lists no namespaces has it only for those that its root has granted.
    pub fn speaks_for<G>(&self, namespace: &Namespace, grants: &BTreeMap<Namespace, G>) -> bool {
        self.namespaces.contains(namespace) || grants.contains_key(namespace)
    }

    /// Reads only `[registries]`, for the same reason as [`Policy::of_manifest`].
    pub fn of_manifest(bytes: &[u8]) -> Result<Vec<Self>, TomlError> {
        #[derive(Deserialize)]
        struct RegistriesOnly {
            #[serde(default)]
            registries: BTreeMap<String, Binding>,
        }
        let only: RegistriesOnly = toml_file::parse(&toml_file::decode(bytes)?)?;
        Ok(only.registries.into_values().collect())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "TextOr<ProfileTable>")]
pub enum ProfileEntry {
    Text(ProfileSpec),
    /// The path of a saved profile.
    File(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProfileTable {
    file: String,
}

impl TryFrom<TextOr<ProfileTable>> for ProfileEntry {
    type Error = crate::ParseError;

    fn try_from(written: TextOr<ProfileTable>) -> Result<Self, Self::Error> {
        match written {
            TextOr::Text(text) => text.parse().map(Self::Text),
            TextOr::Table(table) => Ok(Self::File(super::portable_path(&table.file))),
        }
    }
}

/// Enforced at install and at load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// What to do where only IR fits.
    pub fallback: Enforcement,
    /// What to do with a device that matches no profile.
    pub unpinned: Enforcement,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    #[default]
    Warn,
    Deny,
}

impl Policy {
    pub fn allows_ir(self) -> bool {
        self.fallback != Enforcement::Deny
    }

    pub fn allows_unpinned(self) -> bool {
        self.unpinned != Enforcement::Deny
    }

    /// Reads `[policy]` alone, so that an application keeps loading beside a newer manifest.
    pub fn of_manifest(bytes: &[u8]) -> Result<Self, TomlError> {
        #[derive(Deserialize)]
        struct PolicyOnly {
            #[serde(default)]
            policy: Policy,
        }
        toml_file::parse(&toml_file::decode(bytes)?).map(|only: PolicyOnly| only.policy)
    }
}
