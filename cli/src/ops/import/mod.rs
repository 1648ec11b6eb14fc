//! Turns the GPU code inside libraries and wheels into a package folder.
//!
//! [`inputs`] opens the files, [`scan`] finds and stages the containers in each, [`plan`] sorts
//! them into named modules, and [`folder`] puts the result in place.

mod folder;
mod inputs;
mod names;
mod plan;
mod scan;
#[cfg(test)]
mod tests;
pub(crate) mod triton;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use kpm_format::{Error, PackageName, Result, ResultExt, Target, limits, text};
use rayon::prelude::*;
use semver::Version;

use self::folder::Folder;
use self::scan::{Findings, Scanner};
use crate::shell::{Shell, first_lines};

/// The most items that one message lists.
const LISTED: usize = 10;

/// What became of everything that was found.
#[derive(Debug, Default)]
pub(crate) struct Account {
    /// Fat binaries, offload bundles and loose kernel files, with their duplicates.
    pub(crate) containers: usize,
    /// Every entry of those, by kind.
    pub(crate) entries: BTreeMap<String, usize>,
    /// Those among them that repeat an earlier container, byte for byte.
    pub(crate) duplicates: Duplicates,
    /// Variants in the package that kpm cannot read or that no driver loads.
    pub(crate) carried_unread: usize,
    /// What is not in the package.
    pub(crate) damaged: Vec<Damage>,
    pub(crate) modules: usize,
    pub(crate) variants: usize,
    pub(crate) supports: Vec<Target>,
    /// Targets with too few kernels to count as supported.
    pub(crate) stubs: Vec<Target>,
}

#[derive(Debug, Default)]
pub(crate) struct Duplicates {
    pub(crate) containers: usize,
    pub(crate) entries: usize,
}

#[derive(Debug)]
pub(crate) struct Damage {
    pub(crate) file: String,
    /// Of the container in `file`.
    pub(crate) offset: usize,
    pub(crate) problem: String,
}

/// Writes `kpm.toml` and `modules/` into `out`, which must be empty or absent.
pub(crate) fn import(
    files: &[PathBuf],
    name: &PackageName,
    version: &Version,
    out: &Path,
    shell: &Shell,
) -> Result<Account> {
    let folder = Folder::stage(out)?;
    let findings = scan_all(files, folder.scratch(), shell)?;
    let mut account = Account::of(&findings);
    let modules = plan::modules(findings)?;
    if modules.is_empty() {
        return Err(nothing_found(files, &account.damaged));
    }
    limits::MODULES.check(modules.len() as u64)?;

    let variants = || modules.values().flat_map(|unit| &unit.variants);
    account.modules = modules.len();
    account.variants = variants().count();
    account.carried_unread = variants().filter(|variant| variant.code.api().is_none()).count();
    (account.supports, account.stubs) = plan::supports(variants());
    folder.finish(name, version, &account.supports, &modules)?;
    if !account.damaged.is_empty() {
        shell.warn(format!("damaged code was left out:\n{}", list(&account.damaged)));
    }
    Ok(account)
}

fn scan_all(files: &[PathBuf], scratch: &Path, shell: &Shell) -> Result<Findings> {
    let progress = shell.progress("Importing", 0);
    let scanner = Scanner::new(scratch, &progress);
    let scan = |path: &PathBuf| {
        inputs::visit(path, scratch, &progress, |input| scanner.scan(input))
            .context(|| format!("cannot import `{}`", path.display()))
    };
    let scanned: Vec<_> = files.par_iter().map(scan).collect();
    let scanned = scanned.into_iter().collect::<Result<Vec<_>>>()?;
    let is_empty = |sightings: &Vec<Vec<_>>| sightings.iter().all(Vec::is_empty);
    if !scanned.iter().all(is_empty) {
        for (path, _) in files.iter().zip(&scanned).filter(|(_, found)| is_empty(found)) {
            shell.warn(format!("`{}` holds no GPU code", path.display()));
        }
    }
    Ok(scanner.finish(scanned.into_iter().flatten().flatten().collect()))
}

impl Account {
    fn of(findings: &Findings) -> Self {
        let mut account = Self::default();
        let mut seen = HashSet::new();
        for sighting in &findings.sightings {
            let problems = match sighting.digest.as_ref().map(|d| (d, &findings.contents[d])) {
                Err(problem) => std::slice::from_ref(problem),
                Ok((digest, contents)) => {
                    account.containers += 1;
                    for kind in &contents.kinds {
                        *account.entries.entry(kind.clone()).or_default() += 1;
                    }
                    if !seen.insert(digest) {
                        account.duplicates.containers += 1;
                        account.duplicates.entries += contents.kinds.len();
                    }
                    &contents.problems[..]
                }
            };
            account.damaged.extend(problems.iter().map(|problem| Damage {
                file: sighting.file.clone(),
                offset: sighting.offset,
                problem: problem.to_string(),
            }));
        }
        account
    }
}

fn nothing_found(files: &[PathBuf], damaged: &[Damage]) -> Error {
    let place = match files {
        [file] => format!("`{}`", file.display()),
        _ => format!("any of the {}", text::count(files.len(), "file")),
    };
    if !damaged.is_empty() {
        return Error::new(format!("all the GPU code in {place} is damaged\n{}", list(damaged)))
            .with_hint("download or build it again");
    }
    Error::new(format!("found no GPU code in {place}")).with_hint(
        "kpm looks in libraries, programs, wheels and zip files; unpack a .deb or .tar.gz first\n\
         CPU kernels are not imported: list the shared object under `files` in kpm.toml",
    )
}

fn list(damaged: &[Damage]) -> String {
    let line = |d: &Damage| format!("{}, container at byte {}: {}", d.file, d.offset, d.problem);
    first_lines(damaged.iter().map(line).collect(), LISTED)
}
