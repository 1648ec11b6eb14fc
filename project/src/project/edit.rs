//! Edits to the manifest that keep its comments and layout.

use std::path::Path;

use kpm_format::manifest::{Dependency, Manifest, Registry};
use kpm_format::{Error, PackageName, Profile, Result};
use kpm_runtime::internal::Selector;
use toml_edit::{Array, DocumentMut, InlineTable, Item, TableLike, Value};

use super::Project;

impl Project {
    pub fn set_dependency(&mut self, name: &PackageName, dependency: &Dependency) -> Result<()> {
        if self.manifest.dependencies.get(name) == Some(dependency) {
            return Ok(());
        }
        self.set_package("dependencies", name, dependency)
    }

    /// Depends on the package in `folder`, and keeps the version that the manifest asked for.
    pub fn add_folder(&mut self, folder: &Path) -> Result<()> {
        if fs_err::canonicalize(folder)? == fs_err::canonicalize(&self.dir)? {
            return Ok(());
        }
        let name = Self::at(folder)?.package()?.name.clone();
        let version = match self.manifest.dependencies.get(&name) {
            Some(Dependency::Registry(version)) => Some(version.clone()),
            Some(Dependency::Path { version, .. }) => version.clone(),
            _ => None,
        };
        let path = self.path_for_manifest(folder)?;
        self.set_dependency(&name, &Dependency::Path { path, version })
    }

    pub fn set_supplement(&mut self, name: &PackageName, source: &Dependency) -> Result<()> {
        self.set_package("supplements", name, source)
    }

    pub fn remove_supplement(&mut self, name: &PackageName) -> Result<()> {
        self.edit("supplements", |table| drop(table.remove(&dependency_key(table, name))))
    }

    pub fn remove_budget(&mut self, name: &PackageName) -> Result<()> {
        self.edit("budgets", |table| drop(table.remove(&dependency_key(table, name))))
    }

    fn set_package(&mut self, table: &str, name: &PackageName, source: &Dependency) -> Result<()> {
        let value = match source {
            Dependency::Registry(requirement) => {
                requirement.to_string().trim_start_matches('^').into()
            }
            Dependency::Path { path, version } => {
                let mut table = InlineTable::from_iter([("path", path)]);
                table.extend(version.as_ref().map(|version| ("version", version.to_string())));
                table.into()
            }
            Dependency::Archive { path, publisher } => {
                let mut table = InlineTable::from_iter([("archive", path)]);
                table.extend(publisher.map(|id| ("publisher", id.to_string())));
                table.into()
            }
        };
        self.edit(table, |table| {
            let key = dependency_key(table, name);
            set(table, &key, value);
        })
    }

    pub fn remove_dependency(&mut self, name: &PackageName) -> Result<()> {
        self.edit("dependencies", |table| drop(table.remove(&dependency_key(table, name))))
    }

    pub fn set_registry(&mut self, name: &str, registry: &Registry) -> Result<()> {
        let mut value = InlineTable::from_iter([
            ("url", registry.url.clone()),
            ("id", registry.id.to_string()),
        ]);
        if !registry.namespaces.is_empty() {
            value.insert(
                "namespaces",
                Array::from_iter(registry.namespaces.iter().map(ToString::to_string)).into(),
            );
        }
        self.edit("registries", |table| set(table, name, value.into()))
    }

    /// Records a profile as text such as `sm_90@12.4`, or in a file if the text would lose detail.
    pub fn set_profile(&mut self, name: &str, profile: &Profile) -> Result<()> {
        let value = if profile.has_text_form() {
            profile.to_string().into()
        } else {
            let free = |path: &String| {
                let existing = std::fs::read(self.dir.join(path)).ok();
                existing.is_none_or(|bytes| {
                    Profile::from_saved(&bytes).is_ok_and(|saved| saved == *profile)
                })
            };
            let path = numbered(name)
                .map(|name| format!("profiles/{name}.toml"))
                .find(free)
                .unwrap_or_default();
            if !self.dir.join(&path).exists() {
                self.new_profiles.insert(path.clone(), profile.clone());
            }
            InlineTable::from_iter([("file", path)]).into()
        };
        self.edit("profiles", |table| set(table, name, value))
    }

    pub fn remove_profile(&mut self, name: &str) -> Result<()> {
        self.edit("profiles", |table| drop(table.remove(name)))
    }

    /// A name for a new profile: its architecture, numbered if that is taken.
    pub fn name_for(&self, profile: &Profile) -> String {
        let mut architecture = profile.architecture();
        // By itself, `opencl` or `vulkan` means this machine's device, and must go on doing so.
        if Selector::parse(&architecture).is_some() {
            architecture += "-device";
        }
        numbered(&architecture)
            .find(|name| !self.manifest.profiles.contains_key(name))
            .unwrap_or_default()
    }

    fn edit(&mut self, table: &str, change: impl FnOnce(&mut dyn TableLike)) -> Result<()> {
        let mut document: DocumentMut = self.text.parse().map_err(Error::new)?;
        let typed = document.iter().map(|(key, _)| key).find(|key| key.eq_ignore_ascii_case(table));
        let table = &typed.unwrap_or(table).to_owned();
        if !document.contains_key(table) {
            // Appended as text, so that comments at the end of the file stay above it.
            let separator = if self.text.trim().is_empty() { "" } else { "\n\n" };
            document = format!("{}{separator}[{table}]\n", self.text.trim_end())
                .parse()
                .map_err(Error::new)?;
        }
        change(
            document[table]
                .as_table_like_mut()
                .ok_or_else(|| Error::new(format!("`{table}` in kpm.toml is not a table")))?,
        );
        let mut text = document.to_string();
        if self.text.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        (self.manifest, self.text) = Manifest::parse(text.as_bytes())?;
        self.edited = true;
        Ok(())
    }
}

/// `name`, `name-2`, `name-3` and so on.
fn numbered(name: &str) -> impl Iterator<Item = String> {
    std::iter::once(name.to_owned()).chain((2..).map(move |number| format!("{name}-{number}")))
}

/// The key as written in the file.
fn dependency_key(table: &dyn TableLike, name: &PackageName) -> String {
    let spelled = table.iter().map(|(key, _)| key).find(|key| key.parse().as_ref() == Ok(name));
    spelled.map_or_else(|| name.to_string(), str::to_owned)
}

fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}
