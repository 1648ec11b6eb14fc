//! `kpm check PATH`: whether each library in some files runs on each device.

mod grid;
mod ignore;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use grid::{Column, Grid};
pub use ignore::Ignore;
use kpm_binary::library::FileKind;
pub use kpm_binary::library::PassedOver;
use kpm_format::library::Modules;
use kpm_format::{Error, Result, text};
pub use kpm_resolver::alternatives::{Cell, Excuse};
use rayon::prelude::*;

use crate::Context;
use crate::inputs::{
    Distribution, Input, Installed, Origin, Reader, UNOPENED_ARCHIVES, reason_to_skip,
};

/// Each thread keeps some of a file in memory, and more of them would only wait for the disk.
const MAX_THREADS: usize = 4;

pub struct Library {
    pub path: String,
    pub distribution: Option<Distribution>,
    /// There are none if all its code is unlinked, or was slimmed away.
    pub modules: Vec<Modules>,
    pub passed_over: PassedOver,
    pub looks_slimmed: bool,
    /// Whether it is kernel files that were found, and no host file.
    pub is_loose: bool,
    /// Its path within its distribution, or else `path`.
    pub short_path: String,
}

/// All the GPU code in some files.
#[derive(Default)]
pub struct Survey {
    /// By distribution, then by path.
    pub libraries: Vec<Library>,
    /// How many files were searched.
    pub searched: usize,
    pub passed_over: PassedOver,
    /// What is damaged or cannot be read, with its path.
    pub damaged: Vec<(String, Error)>,
}

/// What one file holds.
pub(super) struct Finding {
    library: Library,
    role: Role,
    damage: Vec<Error>,
}

#[derive(PartialEq)]
enum Role {
    Library,
    /// A kernel file for one target, which some library picks among its siblings.
    Choice,
    Nothing,
    Ignored,
}

impl Finding {
    pub(super) fn of(
        input: &Input<'_>,
        installed: &Installed,
        on_read: &(dyn Fn(usize) + Sync),
    ) -> Self {
        let is_named = matches!(input.origin, Origin::Named(_));
        Self::new(input.shown, input.contents, is_named, || owner_of(input, installed), on_read)
    }

    fn new(
        shown: &str,
        contents: &[u8],
        is_named: bool,
        owner: impl FnOnce() -> Result<Option<(Distribution, String)>>,
        on_read: &(dyn Fn(usize) + Sync),
    ) -> Self {
        let (mut survey, kind) =
            (kpm_binary::library::survey(contents, on_read), FileKind::of(contents));
        let is_loose = matches!(kind, FileKind::Kernels | FileKind::Compressed) && !is_named;
        let role = match &survey.modules[..] {
            // A static library's code is linked later, into some other file.
            [] if survey.has_unlinked && (is_named || kind == FileKind::Linked) => Role::Library,
            [] if survey.looks_slimmed => Role::Library,
            [] => Role::Nothing,
            [only] if is_loose && only.variants.len() == 1 => Role::Choice,
            _ => Role::Library,
        };
        if role == Role::Nothing && matches!(kind, FileKind::Other | FileKind::Compressed) {
            survey
                .passed_over
                .add("files in a format that kpm does not know, after searching their bytes");
        }
        let is_of_interest = role != Role::Nothing || !survey.damage.is_empty();
        let mut damage = Vec::from_iter(survey.damage.into_iter().map(Error::from));
        let owner = if is_of_interest { owner() } else { Ok(None) };
        let owner = owner.map_err(|error| damage.push(error)).ok().flatten();
        let (distribution, short_path) =
            owner.map_or((None, shown.into()), |it| (Some(it.0), it.1));
        let library = Library {
            path: shown.into(),
            short_path,
            distribution,
            is_loose,
            looks_slimmed: survey.looks_slimmed,
            modules: survey.modules,
            passed_over: survey.passed_over,
        };
        Self { library, role, damage }
    }
}

/// Its distribution, and its path there.
fn owner_of(input: &Input<'_>, installed: &Installed) -> Result<Option<(Distribution, String)>> {
    match input.origin {
        Origin::Named(path) | Origin::InFolder(path) => installed.owner_of(path),
        Origin::Member(archive) => {
            Ok(input.shown.get(archive.place.len() + 1..).map(|it| (archive.clone(), it.into())))
        }
    }
}

/// Reads, and neither writes nor runs anything.
pub fn survey(cx: &Context, paths: &[PathBuf], ignore: &Ignore) -> Result<Survey> {
    survey_in(cx, paths, ignore, None)
}

/// Unpacks the members of archives into `scratch`, if there is one, and not into memory.
pub(crate) fn survey_in(
    cx: &Context,
    paths: &[PathBuf],
    ignore: &Ignore,
    scratch: Option<&Path>,
) -> Result<Survey> {
    let (progress, installed) = (&cx.progress("Reading", 0), Installed::default());
    let visitor = |input: &Input<'_>| {
        let on_read = |bytes| {
            input.contents.done_with(bytes);
            progress.inc(bytes as u64);
        };
        let mut finding = Finding::of(input, &installed, &on_read);
        if ignore.matches(paths, input.shown, finding.library.distribution.as_ref()) {
            finding.role = Role::Ignored;
        }
        finding
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::new)?;
    let reader = Reader { scratch, every_file: false, progress };
    let mut visited = pool.install(|| reader.visit(paths, &visitor))?;
    visited.unreadable.retain(|(path, _)| !ignore.matches(paths, path, None));
    if let archives @ 1.. = visited.passed_over.count(UNOPENED_ARCHIVES) {
        cx.note(format!("{} not opened; name one to check it", text::count(archives, "archive")));
    }
    for pattern in ignore.unused() {
        cx.warn(format!("`--ignore {}` matches no library", text::excerpt(pattern)));
    }
    Ok(Survey::of(visited.results, visited.passed_over, visited.unreadable))
}

impl Survey {
    /// Of one distribution's files, each with its path there.
    pub fn of_members(members: &[(&str, &[u8])]) -> Self {
        let searched = Vec::from_iter(
            members.iter().filter(|(path, bytes)| reason_to_skip(bytes, path).is_none()),
        );
        let findings = searched.into_par_iter().with_max_len(1).map(|&(path, bytes)| {
            Finding::new(
                path,
                bytes,
                false,
                || Ok(Some((Distribution::default(), path.into()))),
                &|_| (),
            )
        });
        Self::of(findings.collect(), PassedOver::default(), Vec::new())
    }

    pub(super) fn of(
        findings: Vec<Finding>,
        passed_over: PassedOver,
        damaged: Vec<(String, Error)>,
    ) -> Self {
        let mut survey =
            Self { libraries: Vec::new(), searched: findings.len(), passed_over, damaged };
        let mut choices = BTreeMap::<_, Library>::new();
        for Finding { library, role, damage } in findings {
            if role == Role::Ignored {
                survey.passed_over.add("files that `--ignore` matches");
                continue;
            }
            survey.passed_over.merge(&library.passed_over);
            survey.damaged.extend(damage.into_iter().map(|error| (library.path.clone(), error)));
            if role == Role::Library {
                survey.libraries.push(library);
            } else if role == Role::Choice {
                let folder =
                    library.distribution.is_none().then(|| folder_of(&library.path).to_owned());
                match choices.get_mut(&(library.distribution.clone(), folder.clone())) {
                    Some(siblings) => siblings.absorb(library),
                    None => drop(choices.insert((library.distribution.clone(), folder), library)),
                }
            }
        }
        for mut library in choices.into_values() {
            library.modules.iter_mut().for_each(|modules| modules.is_registered = false);
            survey.libraries.push(library);
        }
        let key =
            |it: &Library| (it.distribution.is_none(), it.distribution.clone(), it.path.clone());
        survey.libraries.sort_by_cached_key(key);
        survey.libraries.dedup_by(|a, b| a.path == b.path && a.modules == b.modules);
        survey
    }

    /// Says what was searched and what was not, for when nothing was found.
    pub fn account(&self) -> String {
        let searched = format!("searched {}", text::count(self.searched, "file"));
        let limits = "kpm cannot see code that a library compresses in its own way, or compiles \
                      when it runs";
        let lines = [searched, self.passed_over.to_string(), limits.into()];
        lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

impl Library {
    /// Takes in another kernel file. The path becomes that of the folder that holds them all.
    fn absorb(&mut self, other: Self) {
        for (own, other) in [(&mut self.path, other.path), (&mut self.short_path, other.short_path)]
        {
            while !other.starts_with(&format!("{own}/")) && own != "." {
                *own = folder_of(own).into();
            }
        }
        for modules in other.modules {
            match self.modules.iter_mut().find(|known| known.variants == modules.variants) {
                Some(known) => {
                    known.count += modules.count;
                    known.bytes = known.bytes.saturating_add(modules.bytes);
                    known.variant_bytes = vec![known.bytes];
                }
                None => self.modules.push(modules),
            }
        }
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}
