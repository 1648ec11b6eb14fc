//! The package folder. It is built in a scratch folder, and appears only once it is complete.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use kpm_format::manifest::FILE_NAME;
use kpm_format::{Error, ModuleName, PackageName, Result, Target, limits};
use kpm_project::module_names;
use kpm_store::atomic::{self, Temporary};
use semver::Version;

use super::plan;
use super::scan::Unit;
use crate::pack::allow_line;

pub(super) const MODULES: &str = "modules";

pub(super) struct Folder {
    out: PathBuf,
    scratch: Temporary,
}

impl Folder {
    pub(super) fn stage(out: &Path) -> Result<Self> {
        // An import that was killed may have left its scratch folder.
        let counts = |entry: &std::io::Result<fs_err::DirEntry>| {
            !entry.as_ref().is_ok_and(|entry| atomic::is_staged(&entry.path()))
        };
        match fs_err::read_dir(out).map(|mut entries| entries.find(counts)) {
            Ok(None) => {}
            Ok(Some(entry)) => {
                let (out, entry) = (out.display(), entry?.file_name());
                let message = format!("`{out}` is not empty: it holds `{}`", entry.display());
                return Err(Error::new(message).with_hint("give `-o` a new or empty folder"));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        // The nearest folder that exists is on the same disk, so files move in by renaming.
        let out = std::path::absolute(out)?;
        let nearest = out.ancestors().find(|folder| folder.is_dir()).unwrap_or(&out);
        let scratch = Temporary::folder_in(nearest)?;
        Ok(Self { out, scratch })
    }

    pub(super) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub(super) fn finish(
        self,
        name: &PackageName,
        version: &Version,
        supports: &[Target],
        modules: &BTreeMap<ModuleName, Unit>,
    ) -> Result<()> {
        // No value here has a character that TOML would need escaped.
        let supports = array(supports.iter().map(|target| format!("\"{target}\"")).collect());
        let mut manifest = format!(
            "[package]\nname = \"{name}\"\nversion = \"{version}\"\n\
             # A device is covered when it can load one of these targets.\nsupports = {supports}\n"
        );
        let allow = plan::allow(modules);
        if !allow.is_empty() {
            manifest += "# These binaries were built this way, and `kpm pack` would refuse them.\n";
            manifest += &format!("{}\n", allow_line(&allow));
        }
        fs_err::create_dir(self.scratch().join(MODULES))?;
        for (module, unit) in modules {
            let files = array(self.place(module, unit)?);
            manifest += &format!("\n[modules.\"{module}\"]\nfiles = {files}\noptional = true\n");
        }
        self.commit(&manifest)
    }

    /// Moves the manifest and the scratch folder's modules into place.
    pub(super) fn commit(self, manifest: &str) -> Result<()> {
        limits::DOCUMENT_BYTES.check(manifest.len() as u64)?;
        fs_err::write(self.scratch().join(FILE_NAME), manifest)?;
        atomic::sync_tree(self.scratch())?;

        let _step = atomic::uninterrupted();
        atomic::create_folders(&self.out)?;
        for item in [MODULES, FILE_NAME] {
            fs_err::rename(self.scratch().join(item), self.out.join(item))?;
        }
        Ok(atomic::sync_folders([&self.out])?)
    }

    /// Gives a module's files their names, and returns its `files` entries.
    fn place(&self, module: &ModuleName, unit: &Unit) -> Result<Vec<String>> {
        let mut entries = Vec::new();
        // Where there are several files, each holds one variant.
        for (file, variant) in unit.files.iter().zip(&unit.variants) {
            let path = match unit.files.len() {
                1 => format!("{MODULES}/{module}.{}", file.extension),
                _ => format!(
                    "{MODULES}/{module}.{}.{}",
                    module_names::target(&variant.code),
                    file.extension
                ),
            };
            fs_err::rename(&file.path, self.scratch().join(&path))?;
            entries.push(match &file.target {
                Some(target) => format!("{{ path = \"{path}\", target = \"{target}\" }}"),
                None => format!("\"{path}\""),
            });
        }
        Ok(entries)
    }
}

/// A TOML array, with one line for each item where there are several.
fn array(items: Vec<String>) -> String {
    match items.len() {
        0 | 1 => format!("[{}]", items.concat()),
        _ => format!("[\n    {},\n]", items.join(",\n    ")),
    }
}
