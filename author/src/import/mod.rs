//! Turns the GPU code inside libraries and wheels into a package folder.
//!
//! [`scan`] finds and stages the containers in each file, [`plan`] sorts
//! them into named modules, and [`folder`] puts the result in place.

mod folder;
mod plan;
mod scan;
#[cfg(test)]
mod tests;
pub mod triton;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use kpm_binary::library::PassedOver;
use kpm_format::text::first_lines;
use kpm_format::{Error, PackageName, Result, ResultExt, Target, limits, text};
use kpm_project::Context;
use kpm_project::inputs::Reader;
use rayon::prelude::*;
use semver::Version;

use self::folder::Folder;
use self::scan::{Findings, Occurrence, Scanner};

/// The most items that one message lists.
const LISTED: usize = 10;

/// What became of everything that was found.
#[derive(Debug, Default)]
pub struct ImportReport {
    /// Fat binaries, offload bundles and loose kernel files, with their duplicates.
    pub containers: usize,
    /// The entries of those containers, counted by kind.
    pub entries: BTreeMap<String, usize>,
    /// The containers that repeat an earlier one, byte for byte.
    pub duplicates: Duplicates,
    /// Variants in the package that kpm cannot read or that no driver loads.
    pub carried_unread: usize,
    /// What is not in the package.
    pub damaged: Vec<Damage>,
    pub passed_over: PassedOver,
    pub modules: usize,
    pub variants: usize,
    pub supports: Vec<Target>,
    /// Targets with too few kernels to count as supported.
    pub stubs: Vec<Target>,
}

#[derive(Debug, Default)]
pub struct Duplicates {
    pub containers: usize,
    pub entries: usize,
}

#[derive(Debug)]
pub struct Damage {
    pub file: String,
    /// The container's offset in `file`.
    pub offset: usize,
    pub problem: String,
}

/// Writes `kpm.toml` and `modules/` into `out`, which must be empty or absent.
pub fn import(
    files: &[PathBuf],
    name: &PackageName,
    version: &Version,
    out: &Path,
    cx: &Context,
) -> Result<ImportReport> {
    let folder = Folder::stage(out)?;
    let findings = scan_all(files, folder.scratch(), cx)?;
    let mut imported = ImportReport::of(&findings);
    let modules = plan::modules(findings)?;
    if modules.is_empty() {
        return Err(nothing_found(files, &imported));
    }
    limits::MODULES.check(modules.len() as u64)?;

    let variants = || modules.values().flat_map(|unit| &unit.variants);
    imported.modules = modules.len();
    imported.variants = variants().count();
    imported.carried_unread = variants().filter(|variant| variant.code.api().is_none()).count();
    (imported.supports, imported.stubs) = plan::supports(variants());
    folder.finish(name, version, &imported.supports, &modules)?;
    if !imported.damaged.is_empty() {
        cx.warn(format!("damaged code was left out:\n{}", list(&imported.damaged)));
    }
    Ok(imported)
}

fn scan_all(files: &[PathBuf], scratch: &Path, cx: &Context) -> Result<Findings> {
    let progress = cx.progress("Importing", 0);
    let scanner = Scanner::new(scratch, &progress);
    let reader = Reader { scratch: Some(scratch), every_file: true, progress: &progress };
    let scan = |path: &PathBuf| {
        scan_one(&reader, &scanner, path).context(|| format!("cannot import `{}`", path.display()))
    };
    let scanned: Vec<_> = files.par_iter().map(scan).collect();
    let scanned = scanned.into_iter().collect::<Result<Vec<_>>>()?;
    let is_empty = |occurrences: &Vec<Vec<_>>| occurrences.iter().all(Vec::is_empty);
    if !scanned.iter().all(is_empty) {
        for (path, _) in files.iter().zip(&scanned).filter(|(_, found)| is_empty(found)) {
            cx.warn(format!("`{}` holds no GPU code", path.display()));
        }
    }
    Ok(scanner.finish(scanned.into_iter().flatten().flatten().collect()))
}

/// What each file in it holds.
fn scan_one(
    reader: &Reader<'_>,
    scanner: &Scanner<'_>,
    path: &PathBuf,
) -> Result<Vec<Vec<Occurrence>>> {
    if path.exists() && !path.is_file() {
        return Err(Error::new("it is not a file").with_hint(
            "name each library, as in `lib/*.so`\nfolders are read only for Triton's kernels, \
             each with its NAME.json, and not with files",
        ));
    }
    let visited = reader.visit(std::slice::from_ref(path), &|input| scanner.scan(input))?;
    match visited.unreadable.into_iter().next() {
        Some((_, error)) => Err(error),
        None => visited.results.into_iter().collect(),
    }
}

impl ImportReport {
    fn of(findings: &Findings) -> Self {
        let mut imported = Self { passed_over: findings.passed_over.clone(), ..Self::default() };
        let mut seen = HashSet::new();
        for occurrence in &findings.occurrences {
            let problems = match occurrence.digest.as_ref().map(|d| (d, &findings.contents[d])) {
                Err(problem) => std::slice::from_ref(problem),
                Ok((digest, contents)) => {
                    imported.containers += 1;
                    for kind in &contents.kinds {
                        *imported.entries.entry(kind.clone()).or_default() += 1;
                    }
                    if !seen.insert(digest) {
                        imported.duplicates.containers += 1;
                        imported.duplicates.entries += contents.kinds.len();
                    }
                    &contents.problems[..]
                }
            };
            imported.damaged.extend(problems.iter().map(|problem| Damage {
                file: occurrence.file.clone(),
                offset: occurrence.offset,
                problem: problem.to_string(),
            }));
        }
        imported
    }
}

fn nothing_found(
    files: &[PathBuf],
    ImportReport { damaged, passed_over, .. }: &ImportReport,
) -> Error {
    let place = match files {
        [file] => format!("`{}`", file.display()),
        _ => format!("any of the {}", text::count(files.len(), "file")),
    };
    if !damaged.is_empty() {
        return Error::new(format!("all the GPU code in {place} is damaged\n{}", list(damaged)))
            .with_hint("download or build it again");
    }
    Error::new(format!("found no GPU code in {place}\n{passed_over}").trim_end()).with_hint(
        "kpm cannot see code that a library compresses in its own way, or compiles when it runs\n\
         CPU kernels are not imported: list the shared object under `files` in kpm.toml",
    )
}

fn list(damaged: &[Damage]) -> String {
    let line = |d: &Damage| format!("{}, container at byte {}: {}", d.file, d.offset, d.problem);
    first_lines(damaged.iter().map(line).collect(), LISTED)
}
