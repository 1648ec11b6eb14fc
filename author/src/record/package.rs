//! Adding what was recorded to a package folder, which may hold earlier recordings.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kpm_format::document::Document;
use kpm_format::launch::Constants;
use kpm_format::limits::{self, Limit};
use kpm_format::manifest::{FILE_NAME, Manifest};
use kpm_format::{Digest, Error, ModuleName, Result, ResultExt};
use kpm_project::{Context, module_names};
use kpm_store::atomic;
use kpm_store::files::{read_document, read_within};
use kpm_store::files_under;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml_edit::DocumentMut;

use super::Options;
use crate::triton::{Binary, Metadata, Signature, file_entry};

const DATA_FILES: &str = "triton/**";
const RECORD_BYTES: Limit = Limit::new("bytes in a Triton record", limits::METADATA_BYTES.max)
    .with_hint("record into a new folder, under another name");

/// What the package holds now.
#[derive(Serialize)]
pub struct Recorded {
    #[serde(rename = "added_count")]
    pub added: usize,
    #[serde(rename = "variant_count")]
    pub variants: usize,
    /// Of this run.
    #[serde(rename = "tuning_count")]
    pub tunings: usize,
    pub targets: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Build {
    id: String,
    version: String,
    python: String,
}

/// `triton/BUILD/ARCHITECTURE.json`, which the cache manager reads. Both tables are by key.
#[derive(Serialize, Deserialize)]
pub struct Index {
    build: Build,
    kernels: BTreeMap<String, Map<String, Value>>,
    tunings: BTreeMap<String, Map<String, Value>>,
}

impl Document for Index {
    const NAME: &'static str = "index of Triton kernels";
}

/// As the recorder wrote it.
#[derive(Deserialize)]
struct Seen {
    build: Build,
    architecture: String,
    key: String,
    entry: Map<String, Value>,
}

#[derive(Deserialize)]
struct SeenKernel {
    #[serde(flatten)]
    seen: Seen,
    /// Equal for the targets of one specialisation.
    identity: String,
    metadata: Metadata,
    arguments: Vec<String>,
    assumes: Vec<String>,
    constants: Constants,
}

pub(super) struct Package<'a> {
    options: &'a Options<'a>,
    manifest: DocumentMut,
    /// New tables, which go at its end.
    appended: String,
    builds: BTreeSet<String>,
    modules: BTreeSet<String>,
    files: BTreeSet<String>,
    indexes: BTreeMap<PathBuf, Index>,
}

impl<'a> Package<'a> {
    pub(super) fn open(options: &'a Options<'a>) -> Result<Self> {
        let (folder, name) = (options.folder, options.name);
        let (manifest, text) = match read_document(&folder.join(FILE_NAME), Manifest::parse)? {
            Some(found) => found,
            None => (Manifest::default(), format!("[package]\nname = \"{name}\"\n")),
        };
        let is_own = manifest.package.as_ref().is_some_and(|it| it.name == *name);
        let is_recorded = |path: &PathBuf| {
            ["modules", "triton"].iter().any(|top| path.starts_with(folder.join(top)))
        };
        // A recording that was killed may have left files, but no manifest.
        if !is_own && folder.exists() && !files_under(folder)?.iter().all(is_recorded) {
            let message = format!("`{}` is not empty, and is not `{name}`", folder.display());
            return Err(Error::new(message).with_hint(
                "give `-o` a new folder, or one that `kpm record` wrote for this name",
            ));
        }
        let files = manifest.modules.values().flat_map(|module| &module.files);
        Ok(Self {
            options,
            manifest: text.parse().map_err(Error::new)?,
            appended: String::new(),
            files: files.map(|file| file.path.clone()).collect(),
            modules: manifest.modules.keys().map(ToString::to_string).collect(),
            builds: manifest.triton.into_keys().collect(),
            indexes: BTreeMap::new(),
        })
    }

    /// Files go first and indexes last, so that after a kill nothing names what is not there.
    pub(super) fn add(mut self, cx: &Context, seen: &Path) -> Result<Recorded> {
        let (folder, before) = (self.options.folder, self.files.len());
        let mut targets = BTreeSet::new();
        for path in json_files(&seen.join("kernels"))? {
            let kernel: SeenKernel = read(&path)?;
            targets.insert(kernel.seen.architecture.clone());
            self.add_kernel(cx, kernel, path.with_extension("bin"))?;
        }
        let tunings = json_files(&seen.join("tunings"))?;
        for path in &tunings {
            let tuning: Seen = read(path)?;
            self.index(&tuning)?.tunings.insert(tuning.key, tuning.entry);
        }
        for module in files_under(&seen.join("triton"))? {
            let to = folder.join(module.strip_prefix(seen).unwrap_or(&module));
            atomic::write(&to, &fs_err::read(&module)?)?;
        }
        limits::MODULES.check(self.modules.len() as u64)?;
        let package = &mut self.manifest["package"];
        package["version"] = toml_edit::value(self.options.version.to_string());
        let include = package["include"].or_insert(toml_edit::value(toml_edit::Array::new()));
        if let Some(list) = include.as_array_mut()
            && !list.iter().any(|pattern| pattern.as_str() == Some(DATA_FILES))
        {
            list.push(DATA_FILES);
        }
        let text = self.manifest.to_string() + &self.appended;
        Manifest::parse(text.as_bytes()).context(|| format!("cannot add to {FILE_NAME}"))?;
        let indexes = Vec::from_iter(self.indexes.iter().map(|(path, it)| (path, it.to_json())));
        for (path, json) in &indexes {
            RECORD_BYTES
                .check(json.len() as u64)
                .context(|| format!("cannot add to `{}`", path.display()))?;
        }
        atomic::write(&folder.join(FILE_NAME), text.as_bytes())?;
        indexes.iter().try_for_each(|(path, json)| atomic::write(path, json))?;
        let variants = self.files.len();
        Ok(Recorded { added: variants - before, variants, tunings: tunings.len(), targets })
    }

    fn add_kernel(&mut self, cx: &Context, kernel: SeenKernel, binary: PathBuf) -> Result<()> {
        let SeenKernel { mut seen, identity, metadata, arguments, assumes, constants } = kernel;
        let known = self.index(&seen)?.kernels.get(&seen.key);
        let known = known.and_then(|entry| Some(entry.get("module")?.as_str()?.to_owned()));
        if known.is_some_and(|module| self.modules.contains(&module)) {
            return Ok(());
        }
        let binary = Binary::read(binary)?;
        let stem = module_names::library(metadata.name.trim_start_matches('_'));
        let stem = format!("{stem}.{}", identity.get(..module_names::HASH_DIGITS).unwrap_or(""));
        let suffix = format!("{}.{}", module_names::target(&binary.code), binary.code.extension());
        let path_of = |module: &str| format!("modules/{module}.{suffix}");
        // The same specialisation has another key under another assembler.
        let is_free = |module: &String| {
            let held = std::fs::read(self.options.folder.join(path_of(module)));
            !self.files.contains(&path_of(module))
                || held.is_ok_and(|it| Digest::of(&it) == binary.digest)
        };
        let names = (1..).map(|it| if it == 1 { stem.clone() } else { format!("{stem}.{it}") });
        let module: ModuleName = names.into_iter().find(is_free).unwrap_or_default().parse()?;
        let path = path_of(module.as_str());

        let Build { id, version, python } = &seen.build;
        if self.builds.insert(id.clone()) {
            let [version, python] = [version, python].map(toml_edit::value);
            self.appended += &format!("\n[triton.{id}]\nversion = {version}\npython = {python}\n");
        }
        if self.modules.insert(module.to_string()) {
            self.appended +=
                &format!("\n[modules.\"{module}\"]\ntriton = \"{id}\"\noptional = true\n");
        }
        if self.files.insert(path.clone()) {
            let signature = Signature {
                arguments: arguments.iter().map(|it| it.parse().ok()).collect(),
                assumes: assumes.iter().map(|it| it.parse().ok()).collect(),
                constants,
            };
            let launch = metadata.launch_facts(&binary, signature, cx)?;
            atomic::write(&self.options.folder.join(&path), &fs_err::read(&binary.path)?)?;
            self.appended += &file_entry(&module, &path, &metadata.name, &launch);
        }
        seen.entry.insert("module".into(), module.as_str().into());
        seen.entry.insert("digest".into(), binary.digest.hex().into());
        self.index(&seen)?.kernels.insert(seen.key, seen.entry);
        Ok(())
    }

    fn index(&mut self, Seen { build, architecture, .. }: &Seen) -> Result<&mut Index> {
        let path = self.options.folder.join(format!("triton/{}/{architecture}.json", build.id));
        Ok(match self.indexes.entry(path) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let (build, kernels, tunings) = (build.clone(), BTreeMap::new(), BTreeMap::new());
                let path = place.key();
                let stored =
                    path.try_exists()?.then(|| read_within(path, RECORD_BYTES)).transpose()?;
                let stored = stored.map(|stored| Index::from_json(&stored)).transpose();
                let stored = stored.context(|| format!("cannot read `{}`", path.display()))?;
                place.insert(stored.unwrap_or(Index { build, kernels, tunings }))
            }
        })
    }
}

/// In order, so that equal recordings give equal folders.
fn json_files(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let files = if folder.is_dir() { files_under(folder)? } else { Vec::new() };
    Ok(files.into_iter().filter(|path| path.extension().is_some_and(|it| it == "json")).collect())
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&read_within(path, RECORD_BYTES)?).map_err(|error| {
        Error::new(format!("kpm cannot read what this Triton compiled: {error}"))
            .with_hint(kpm_format::document::UPGRADE)
    })
}
