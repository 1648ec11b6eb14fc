//! Finds the containers in a file, reads every entry, and stages each distinct container once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use kpm_binary::library::{Found, PassedOver, Search};
use kpm_binary::{BinaryError, ContainerFormat, Entry, audit};
use kpm_format::manifest::Concern;
use kpm_format::{Code, Digest, Error, Result, Target};
use kpm_project::inputs::{Input, Origin};
use kpm_project::module_names::{self, KernelNames};
use rayon::prelude::*;

pub(super) struct Findings {
    /// In the order of the files, and of the containers in each.
    pub(super) occurrences: Vec<Occurrence>,
    pub(super) contents: HashMap<Digest, Contents>,
    pub(super) passed_over: PassedOver,
}

/// One place where a container, or a loose kernel file, was found.
pub(super) struct Occurrence {
    pub(super) file: String,
    pub(super) library: String,
    pub(super) offset: usize,
    pub(super) digest: Result<Digest>,
}

#[derive(Default)]
pub(super) struct Contents {
    /// The kind of each entry that was read.
    pub(super) kinds: Vec<String>,
    /// Why each of the others is left out.
    pub(super) problems: Vec<Error>,
    pub(super) units: Vec<Unit>,
}

/// Files that can be one module.
#[derive(Default)]
pub(super) struct Unit {
    pub(super) files: Vec<Staged>,
    pub(super) variants: Vec<Variant>,
}

pub(super) struct Staged {
    pub(super) path: PathBuf,
    pub(super) extension: &'static str,
    /// The target from its container's label, where its own bytes do not state one.
    pub(super) target: Option<Target>,
}

pub(super) struct Variant {
    pub(super) code: Code,
    pub(super) kernels: KernelNames,
    pub(super) concerns: Vec<Concern>,
}

impl Variant {
    fn read(entry: &Entry<'_>) -> Result<Self, BinaryError> {
        let (bytes, inspected) = entry.read()?;
        let concerns = audit::scan(&inspected.code, &bytes).iter().map(|it| it.concern).collect();
        Ok(Self { kernels: KernelNames::of(&inspected.kernels), code: inspected.code, concerns })
    }
}

pub(super) struct Scanner<'a> {
    scratch: &'a Path,
    progress: &'a ProgressBar,
    /// The thread that will read a container claims it by inserting empty contents.
    contents: Mutex<HashMap<Digest, Contents>>,
    passed_over: Mutex<PassedOver>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Scanner<'a> {
    pub(super) fn new(scratch: &'a Path, progress: &'a ProgressBar) -> Self {
        Self { scratch, progress, contents: Mutex::default(), passed_over: Mutex::default() }
    }

    pub(super) fn scan(&self, input: &Input<'_>) -> Result<Vec<Occurrence>> {
        let (file, library) = (&**input.contents, module_names::library(input.file_name()));
        let occur = |offset, digest| Occurrence {
            file: input.shown.into(),
            library: library.clone(),
            offset,
            digest,
        };
        // In a library, damage only loses one container. In a kernel file that the user named, it
        // is an error.
        let is_named = |offset| offset == 0 && matches!(input.origin, Origin::Named(_));
        if kpm_binary::is_device_code(file) {
            // An oversized file is refused before it is hashed.
            kpm_binary::entries(file)?;
            self.progress.inc(file.len() as u64);
            return Ok(vec![occur(0, Ok(self.take(file, None, is_named(0))?))]);
        }
        let mut search = Search::new(file, &|_| ());
        let found: Vec<_> = search.by_ref().collect();
        lock(&self.passed_over).merge(&search.passed_over);
        let size = |found: &Found<'_>| found.stored.as_ref().map_or(0, |it| it.len() as u64);
        self.progress.inc(file.len() as u64 - found.iter().map(size).sum::<u64>());

        let locate = |found: Found<'_>| {
            let digest = match found.bytes() {
                Ok(bytes) => Ok(self.take(&bytes, found.container(), is_named(found.offset))?),
                Err(problem @ BinaryError::Limit(_)) => return Err(problem.into()),
                Err(problem) if is_named(found.offset) => return Err(problem.into()),
                Err(problem) => Err(problem.into()),
            };
            self.progress.inc(size(&found));
            Ok(occur(found.offset, digest))
        };
        found.into_par_iter().map(locate).collect()
    }

    pub(super) fn finish(self, occurrences: Vec<Occurrence>) -> Findings {
        let passed_over = std::mem::take(&mut *lock(&self.passed_over));
        Findings { occurrences, contents: std::mem::take(&mut lock(&self.contents)), passed_over }
    }

    fn take(&self, bytes: &[u8], format: Option<ContainerFormat>, strict: bool) -> Result<Digest> {
        let digest = Digest::of(bytes);
        let is_new = {
            let mut contents = lock(&self.contents);
            !contents.contains_key(&digest)
                && contents.insert(digest, Contents::default()).is_none()
        };
        if is_new || strict {
            let (entries, variants) = read(bytes);
            if strict && let Some(Err(problem)) = variants.iter().find(|read| read.is_err()) {
                return Err(problem.clone().into());
            }
            if is_new {
                let contents = self.stage(digest, bytes, format, &entries, variants)?;
                lock(&self.contents).insert(digest, contents);
            }
        }
        Ok(digest)
    }

    /// Keeps a container as it was stored, unless `kpm pack` would refuse it whole.
    fn stage(
        &self,
        digest: Digest,
        bytes: &[u8],
        format: Option<ContainerFormat>,
        entries: &[Entry<'_>],
        variants: Vec<Result<Variant, BinaryError>>,
    ) -> Result<Contents> {
        let mut contents = Contents::default();
        let mut sound = Vec::new();
        for (index, variant) in variants.into_iter().enumerate() {
            match variant {
                Ok(variant) => sound.push((index, variant)),
                Err(problem) => match problem.unusable() {
                    Some(what) => lock(&self.passed_over).add(what),
                    None => contents.problems.push(problem.into()),
                },
            }
        }
        contents.kinds = sound.iter().map(|(_, variant)| variant.code.kind().to_owned()).collect();
        let mut codes: Vec<_> = sound.iter().map(|(_, variant)| &variant.code).collect();
        codes.sort();
        let clashes = codes.windows(2).any(|pair| pair[0] == pair[1]);

        if clashes || !contents.problems.is_empty() {
            let mut layers = Layers::default();
            for (index, variant) in sound {
                let path = self.scratch.join(format!("{}.{index}", digest.hex()));
                match extract(&entries[index], variant, path)? {
                    Ok((file, variant)) => layers.add(file, variant),
                    Err(problem) => contents.problems.push(problem),
                }
            }
            contents.units = layers.units;
        } else if let Some(code) = codes.first() {
            let path = self.scratch.join(digest.hex());
            fs_err::write(&path, bytes)?;
            let extension = format.map_or(code.extension(), ContainerFormat::extension);
            contents.units.push(Unit {
                files: vec![Staged { path, extension, target: None }],
                variants: sound.into_iter().map(|(_, variant)| variant).collect(),
            });
        }
        Ok(contents)
    }
}

/// A container's entries, and the result of reading each. One error if it cannot be opened.
fn read(bytes: &[u8]) -> (Vec<Entry<'_>>, Vec<Result<Variant, BinaryError>>) {
    match kpm_binary::entries(bytes) {
        Ok(entries) => {
            let variants = entries.par_iter().map(Variant::read).collect();
            (entries, variants)
        }
        Err(BinaryError::EmptyContainer) => Default::default(),
        Err(problem) => (Vec::new(), vec![Err(problem)]),
    }
}

/// Writes one entry as a file of its own. The inner error says why it cannot be one.
fn extract(
    entry: &Entry<'_>,
    variant: Variant,
    path: PathBuf,
) -> Result<Result<(Staged, Variant)>> {
    let bytes = entry.bytes()?;
    let alone = kpm_binary::entries(&bytes).and_then(|entries| match &entries[..] {
        [entry] => Ok((entry.is_contained(), entry.read()?.1.code)),
        _ => Err(BinaryError::EmptyContainer),
    });
    let Ok((is_wrapped, code)) = alone else {
        let problem = format!("{} cannot be kept apart from its container", variant.code);
        return Ok(Err(Error::new(problem)));
    };
    fs_err::write(&path, &bytes)?;
    let extension = if is_wrapped { ContainerFormat::Fatbin.extension() } else { code.extension() };
    let target = variant.code.target().filter(|_| code != variant.code);
    let variant = if target.is_some() { variant } else { Variant { code, ..variant } };
    Ok(Ok((Staged { path, extension, target }, variant)))
}

/// Spreads variants over as few units as possible, with one variant for each target in a unit.
#[derive(Default)]
struct Layers {
    units: Vec<Unit>,
    /// How many variants each target has so far.
    counts: HashMap<String, usize>,
}

impl Layers {
    fn add(&mut self, file: Staged, variant: Variant) {
        let count = self.counts.entry(module_names::target(&variant.code)).or_default();
        let layer = std::mem::replace(count, *count + 1);
        if layer == self.units.len() {
            self.units.push(Unit::default());
        }
        self.units[layer].files.push(file);
        self.units[layer].variants.push(variant);
    }
}
