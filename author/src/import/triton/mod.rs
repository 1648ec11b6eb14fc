//! Triton's output as a package folder: one module for each specialisation of a kernel, with each
//! target's launch facts. Only binaries are copied, and PTX on request.

mod compiled;
mod ttir;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kpm_format::{Error, ModuleName, PackageName, Result, limits};
use kpm_project::{Context, module_names};
use semver::Version;

use self::compiled::Compiled;
use super::ImportReport;
use super::folder::{Folder, MODULES};
use crate::triton::{Binary, file_entry};

/// A kernel's own folder, a cache of those, and a folder that holds the cache.
const PATTERNS: [&str; 3] = ["*.json", "*/*.json", "*/*/*.json"];

/// The kernels in these folders. There are none if any path is not a folder.
pub fn find(folders: &[PathBuf], cx: &Context) -> Result<Vec<Compiled>> {
    let mut found = Vec::new();
    if folders.iter().all(|folder| folder.is_dir()) {
        for (folder, pattern) in folders.iter().flat_map(|it| PATTERNS.map(|p| (it, p))) {
            let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
            for json in glob::glob(&pattern).map_err(Error::new)? {
                found.extend(Compiled::read(&json.map_err(Error::new)?, cx)?);
            }
        }
    }
    Ok(found)
}

/// Writes `kpm.toml` and `modules/` into `out`, which must be empty or absent.
pub fn import(
    compiled: Vec<Compiled>,
    with_ptx: bool,
    name: &PackageName,
    version: &Version,
    out: &Path,
    cx: &Context,
) -> Result<ImportReport> {
    let folder = Folder::stage(out)?;
    fs_err::create_dir(folder.scratch().join(MODULES))?;
    let targets: BTreeSet<_> = compiled.iter().map(|it| it.binary.code.target()).collect();
    let modules = modules(compiled)?;
    limits::MODULES.check(modules.len() as u64)?;

    let mut imported = ImportReport { modules: modules.len(), ..ImportReport::default() };
    let mut manifest = format!("[package]\nname = \"{name}\"\nversion = \"{version}\"\n");
    let mut findings = BTreeMap::new();
    for (module, members) in &modules {
        manifest += &format!("\n[modules.\"{module}\"]\n");
        if members.len() < targets.len() {
            manifest += "# It was not compiled for every target.\noptional = true\n";
        }
        for member in members {
            let ptx = member.binary.path.with_extension("ptx");
            let ptx = (with_ptx && ptx.is_file()).then(|| Binary::read(ptx)).transpose()?;
            for file in std::iter::once(&member.binary).chain(&ptx) {
                let (target, extension) = (module_names::target(&file.code), file.code.extension());
                let path = format!("{MODULES}/{module}.{target}.{extension}");
                fs_err::copy(&file.path, folder.scratch().join(&path))?;
                manifest += &file_entry(module, &path, &member.name, &member.launch);
                *imported.entries.entry(file.code.kind().into()).or_default() += 1;
                imported.variants += 1;
                findings.extend(file.findings.iter().map(|it| (it.concern, it.evidence.clone())));
            }
        }
    }
    imported.containers = imported.variants;
    imported.supports = targets.into_iter().flatten().collect();
    folder.commit(&manifest)?;
    if !findings.is_empty() {
        let found = findings.iter().map(|(concern, evidence)| format!("{concern}: {evidence}\n"));
        cx.warn(format!(
            "these kernels have Triton's line information, so `kpm pack` will refuse them\n\
             it reveals your source's path, its line numbers and, in a cubin, the PTX:\n{}\
             compile them under TRITON_DISABLE_LINE_INFO=1 into an empty $TRITON_CACHE_DIR, and \
             import that",
            found.collect::<String>()
        ));
    }
    Ok(imported)
}

/// A kernel with one specialisation gives its name to the module. Others add a hash.
fn modules(mut compiled: Vec<Compiled>) -> Result<BTreeMap<ModuleName, Vec<Compiled>>> {
    compiled.sort_by_key(|it| (it.identity, it.launch.block, it.binary.digest));
    compiled.dedup_by_key(|it| (it.identity, it.binary.digest));
    let mut kernels = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    let mut repeats = BTreeMap::new();
    for one in compiled {
        // Tuning compiles one specialisation several times for a target.
        let seen = repeats.entry((one.identity, module_names::target(&one.binary.code)));
        let repeat = *seen.and_modify(|count| *count += 1).or_insert(1_u32);
        let kernel =
            kernels.entry(module_names::library(one.name.trim_start_matches('_'))).or_default();
        kernel.entry((one.identity, repeat)).or_default().push(one);
    }
    let mut modules = BTreeMap::new();
    for (kernel, specialisations) in kernels {
        let is_alone = specialisations.len() == 1;
        for ((identity, repeat), mut members) in specialisations {
            let name = match (&identity.hex()[..module_names::HASH_DIGITS], repeat) {
                _ if is_alone => kernel.clone(),
                (hash, 1) => format!("{kernel}.{hash}"),
                (hash, _) => format!("{kernel}.{hash}.{repeat}"),
            };
            members.sort_by(|a, b| a.binary.code.cmp(&b.binary.code));
            modules.insert(name.parse()?, members);
        }
    }
    Ok(modules)
}
