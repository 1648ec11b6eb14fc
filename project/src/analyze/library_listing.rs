//! Every module and kernel of whole libraries, for `inspect`, `explain` and `diff`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kpm_binary::library::{FileKind, Found, Search};
use kpm_format::table::VariantDetails;
use kpm_format::{Digest, Error, Requirement, Result, text};
use rayon::prelude::*;

use super::libraries::{Finding, Survey};
use crate::Context;
use crate::inputs::{Contents, Input, Installed, Reader, is_archive_or_folder};
use crate::module_names::{self, KernelNames, Namer};
use crate::sources::ListedVariant;

const MAX_DAMAGE_LINES: usize = 10;

/// A module's name and variants, with a number that those of the same requirements share.
pub(super) type Module = (String, usize, Vec<ListedVariant>);

/// Whether any path is more than a kernel file. A shared object with no GPU code is a CPU kernel.
pub(super) fn is_needed_for(paths: &[PathBuf]) -> bool {
    let holds_gpu_code = |path: &PathBuf| {
        let Ok(contents) = std::fs::File::open(path).and_then(|it| Contents::map(&it)) else {
            return false;
        };
        let mut search = Search::new(&contents, &|_| ());
        FileKind::of(&contents) != FileKind::Kernels
            && (search.next().is_some() || search.has_unlinked)
    };
    paths.iter().any(|path| is_archive_or_folder(path) || holds_gpu_code(path))
}

/// Modules have the names that `kpm import` would give them.
pub(super) fn read(
    cx: &Context,
    paths: &[PathBuf],
    with_kernels: bool,
) -> Result<(Vec<Module>, Survey)> {
    let (progress, installed) = (&cx.progress("Reading", 0), Installed::default());
    let visitor = |input: &Input<'_>| {
        let modules = if kpm_binary::is_device_code(input.contents) {
            vec![module_of(input, input.contents, with_kernels)]
        } else {
            let read = |found: &Found<'_>| module_of(input, &found.bytes()?, with_kernels);
            Search::new(input.contents, &|_| ()).collect::<Vec<_>>().par_iter().map(read).collect()
        };
        progress.inc(input.contents.len() as u64);
        let library = module_names::library(input.file_name());
        (Finding::of(input, &installed, &|_| ()), library, input.shown.to_owned(), modules)
    };
    let visited = Reader { scratch: None, every_file: false, progress }.visit(paths, &visitor)?;

    let (mut modules, mut findings, mut damaged) = (Vec::new(), Vec::new(), visited.unreadable);
    let (mut namer, mut groups) = (Namer::default(), BTreeMap::new());
    for (finding, library, shown, read) in visited.results {
        findings.push(finding);
        for module in read {
            match module {
                Ok((_, variants)) if variants.is_empty() => {}
                Ok((first_kernel, variants)) => {
                    let name = namer.name(&library, first_kernel.as_deref())?.to_string();
                    let key: Vec<_> = variants.iter().map(|it| it.requirement.clone()).collect();
                    let next = groups.len();
                    modules.push((name, *groups.entry(key).or_insert(next), variants));
                }
                Err(error) => damaged.push((shown.clone(), error)),
            }
        }
    }
    let lines: Vec<_> =
        damaged.iter().map(|(path, error)| format!("`{path}`: {}", error.message)).collect();
    let damage = text::first_lines(lines, MAX_DAMAGE_LINES);
    let survey = Survey::of(findings, visited.passed_over, Vec::new());
    if modules.is_empty() {
        let place = text::join(paths.iter().map(|path| format!("`{}`", path.display())));
        let evidence = format!("{damage}\n{}", survey.account());
        return Err(Error::new(format!("found no GPU code in {place}\n{}", evidence.trim_start())));
    }
    if !damage.is_empty() {
        cx.warn(format!("damaged code was left out:\n{damage}"));
    }
    modules.sort_by(|a, b| a.0.cmp(&b.0));
    Ok((modules, survey))
}

/// The kernel that a module is named after, and its variants.
fn module_of(
    input: &Input<'_>,
    bytes: &[u8],
    with_kernels: bool,
) -> Result<(Option<String>, Vec<ListedVariant>)> {
    let (mut names, mut variants) = (Vec::new(), Vec::new());
    let entries = match kpm_binary::entries(bytes) {
        Err(kpm_binary::BinaryError::EmptyContainer) => Vec::new(),
        entries => entries?,
    };
    for entry in entries {
        let (bytes, inspected) = match entry.read() {
            Err(error) if error.unusable().is_some() => continue,
            read => read?,
        };
        names.extend(KernelNames::of(&inspected.kernels).smallest);
        let kernels = if with_kernels { inspected.kernels } else { Vec::new() };
        variants.push(ListedVariant {
            requirement: Requirement::from(inspected.code),
            digest: Digest::of(&bytes),
            size: bytes.len() as u64,
            details: VariantDetails { compiler: inspected.compiler, kernels },
            file: Some(input.shown.into()),
        });
    }
    Ok((names.into_iter().min(), variants))
}
