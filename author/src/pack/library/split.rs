//! Cutting each file into host code and entries, and auditing each as it goes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use kpm_binary::audit::{self, Finding};
use kpm_binary::library::{self, FileKind};
use kpm_format::api::cpu::SharedObject;
use kpm_format::blob::{Blob, Class};
use kpm_format::library::BundleLayout;
use kpm_format::manifest::Concern;
use kpm_format::table::{EntryDetails, PartDetails, VariantDetails};
use kpm_format::{Code, Digest, Result, ResultExt};
use kpm_project::Context;
use kpm_project::analyze::libraries::{Library, Survey};
use rayon::prelude::*;

use super::frames::{Bytes, FRAME_BYTES, Piece};
use super::source::{Member, Source};
use crate::pack::Spool;

/// The labels and the details of each part of a group.
type Parts = Vec<(Vec<Code>, Blob)>;

pub(super) struct SplitBuild<'a> {
    pub(super) source: &'a Source,
    /// In the order of the source's members.
    pub(super) files: Vec<SplitFile<'a>>,
    pub(super) libraries: Vec<Library>,
}

pub(super) struct SplitFile<'a> {
    pub(super) member: &'a Member,
    pub(super) host: Option<SharedObject>,
    /// All but its containers.
    pub(super) pieces: Vec<Piece<'a>>,
    pub(super) containers: Vec<SplitContainer<'a>>,
    pub(super) groups: Vec<Parts>,
    /// The first of each concern, with the variant that has it, or else for the file itself.
    pub(super) findings: BTreeMap<(Concern, bool), (Finding, Option<Code>)>,
    pub(super) is_binary: bool,
    /// Whether it is restricted, and a build is of no use without it.
    pub(super) needs_ir: bool,
}

pub(super) struct SplitContainer<'a> {
    pub(super) offset: u64,
    pub(super) size: u64,
    pub(super) group: usize,
    pub(super) bundle: Option<BundleLayout>,
    pub(super) original: Vec<Piece<'a>>,
    pub(super) entries: Vec<SplitEntry<'a>>,
    stored: &'a [u8],
}

pub(super) struct SplitEntry<'a> {
    pub(super) part: usize,
    pub(super) pieces: Vec<Piece<'a>>,
    labels: Vec<Code>,
    variants: Vec<(EntryDetails, Vec<Finding>)>,
}

pub(super) struct Splitter<'a> {
    pub(super) allow: &'a [Concern],
    pub(super) details: &'a Spool,
    /// Where the decompressed entries of offload bundles wait.
    pub(super) held: &'a Spool,
}

impl Splitter<'_> {
    pub(super) fn build<'a>(&self, cx: &Context, source: &'a Source) -> Result<SplitBuild<'a>> {
        let _span = tracing::debug_span!("split").entered();
        let bar = cx.progress("Auditing", source.contents.len() as u64);
        let split = |member: &'a Member| {
            let file = self.file(source, member);
            bar.inc(source.bytes(member).len() as u64);
            file.context(|| format!("cannot pack `{}` of `{}`", member.path, source.name))
        };
        let members: Vec<_> =
            source.members.iter().map(|it| (&*it.path, source.bytes(it))).collect();
        let (files, survey) = source.contents.while_letting_go(|| {
            rayon::join(
                || source.members.par_iter().with_max_len(1).map(split).collect::<Result<_>>(),
                || Survey::of_members(&members),
            )
        });
        Ok(SplitBuild { source, files: files?, libraries: survey.libraries })
    }

    fn file<'a>(&self, source: &'a Source, member: &'a Member) -> Result<SplitFile<'a>> {
        let bytes = source.bytes(member);
        let is_binary = matches!(FileKind::of(bytes), FileKind::Linked | FileKind::Object);
        // A damaged container stays among the host code, where the audit reports it.
        let found = if is_binary { library::containers(bytes, &|_| ()) } else { Vec::new() };
        let found: Vec<_> =
            found.into_iter().flatten().filter(|it| !it.labels.is_empty()).collect();
        let containers = found.par_iter().with_max_len(1).map(|it| self.container(it));
        let containers = containers.collect::<Result<Vec<_>>>()?;
        let mut containers: Vec<_> = containers.into_iter().flatten().collect();

        let stored: Vec<_> = containers.iter().map(|container| container.stored).collect();
        let mut findings = BTreeMap::new();
        for finding in audit::scan_library(&member.path, bytes, &stored) {
            findings.insert((finding.concern, false), (finding, None));
        }
        let entries = containers.iter().flat_map(|container| &container.entries);
        for (variant, found) in entries.flat_map(|entry| &entry.variants) {
            for finding in found {
                let code = || Some(variant.requirement.code.clone());
                findings
                    .entry((finding.concern, true))
                    .or_insert_with(|| (finding.clone(), code()));
            }
        }
        let has_ir = findings.contains_key(&(Concern::EmbeddedIr, false));
        let is_needed = has_ir && !is_only_fallback(bytes);
        let is_restricted = has_ir && !(is_needed && self.allow.contains(&Concern::EmbeddedIr));
        let class = if is_restricted { Class::Ir } else { Class::File };
        let pieces = match containers.is_empty() && bytes.len() <= FRAME_BYTES {
            true => Vec::from_iter(Piece::whole(bytes, member.digest, class)),
            false => Piece::of(gaps(bytes, &stored), &class),
        };
        Ok(SplitFile {
            member,
            host: is_binary.then(|| library::host_of(bytes)).flatten(),
            pieces,
            groups: self.group(&mut containers)?,
            containers,
            findings,
            is_binary,
            needs_ir: is_needed && is_restricted,
        })
    }

    /// `None` if it cannot be taken apart.
    fn container<'a>(
        &self,
        container: &library::Container<'a>,
    ) -> Result<Option<SplitContainer<'a>>> {
        let stored = container.stored;
        let (Ok(Some(contents)), Ok(variants)) =
            (container.take_apart(), kpm_binary::entries(stored))
        else {
            return Ok(None);
        };
        let mut labelled = container.labels.iter().zip(&variants);
        let (mut entries, mut in_place) = (Vec::new(), Vec::new());
        for (bytes, count) in contents.entries {
            let (labels, variants): (Vec<_>, Vec<_>) = labelled
                .by_ref()
                .take(count)
                .map(|(label, it)| (label.clone(), read(label, it)))
                .unzip();
            let embeds_ir =
                variants.iter().flat_map(|it| &it.1).any(|it| it.concern == Concern::EmbeddedIr);
            let is_ir = labels.iter().any(Code::is_ir)
                || (embeds_ir && !self.allow.contains(&Concern::EmbeddedIr));
            let class = if is_ir { Class::Ir } else { Class::Binary };
            let pieces = match bytes {
                Cow::Borrowed(bytes) => {
                    in_place.push((bytes, entries.len()));
                    Piece::of([bytes], &class)
                }
                Cow::Owned(bytes) => self.hold(&bytes, &class)?,
            };
            entries.push(SplitEntry { part: 0, pieces, labels, variants });
        }
        let original = contents
            .bundle
            .as_ref()
            .map(|_| original(stored, in_place, &entries))
            .unwrap_or_default();
        let (offset, size) = (container.offset as u64, stored.len() as u64);
        Ok(Some(SplitContainer {
            offset,
            size,
            group: 0,
            bundle: contents.bundle,
            original,
            entries,
            stored,
        }))
    }

    fn hold<'a>(&self, bytes: &[u8], class: &Class) -> Result<Vec<Piece<'a>>> {
        let piece = |chunk: &[u8]| {
            let bytes = Bytes::Held(self.held.keep(Blob::seal(Class::Binary, chunk, 1)?)?);
            Ok(Piece {
                digest: Digest::of(chunk),
                length: chunk.len() as u64,
                class: class.clone(),
                bytes,
            })
        };
        bytes.chunks(FRAME_BYTES).map(piece).collect()
    }

    /// Gives each container its group and each entry its part, and stores each part's details.
    fn group(&self, containers: &mut [SplitContainer<'_>]) -> Result<Vec<Parts>> {
        let mut by_labels = BTreeMap::<_, Vec<_>>::new();
        for (position, container) in containers.iter_mut().enumerate() {
            let labels: BTreeSet<_> =
                container.entries.iter().map(|it| it.labels.clone()).collect();
            by_labels
                .entry((labels, container.bundle.is_some()))
                .or_default()
                .push((position, container));
        }
        let groups = Vec::from_iter(by_labels).into_par_iter().enumerate().map(
            |(group, ((labels, _), members))| {
                let mut parts: Vec<_> =
                    labels.into_iter().map(|it| (it, PartDetails::default())).collect();
                for (position, container) in members {
                    container.group = group;
                    for entry in &mut container.entries {
                        entry.part = parts.partition_point(|(labels, _)| *labels < entry.labels);
                        let placed = entry
                            .variants
                            .drain(..)
                            .map(|(it, _)| EntryDetails { container: position, ..it });
                        parts[entry.part].1.variants.extend(placed);
                    }
                }
                let seal = |(labels, details)| {
                    Ok((labels, self.details.keep(Blob::seal_document(Class::Meta, &details)?)?))
                };
                parts.into_par_iter().map(seal).collect()
            },
        );
        groups.collect()
    }
}

fn read(label: &Code, variant: &kpm_binary::Entry<'_>) -> (EntryDetails, Vec<Finding>) {
    let described = |code: Code, bytes: &[u8], details| {
        let (digest, size) = (Digest::of(bytes), bytes.len() as u64);
        EntryDetails { container: 0, requirement: code.into(), digest, size, details }
    };
    let unread = |bytes: &[u8]| described(label.clone(), bytes, VariantDetails::default());
    match variant.read() {
        Ok((bytes, read)) => {
            let (details, findings) = (
                VariantDetails { compiler: read.compiler, kernels: read.kernels },
                audit::scan(label, &bytes),
            );
            (described(read.code, &bytes, details), findings)
        }
        Err(_) => match variant.bytes() {
            Ok(bytes) => (unread(&bytes), audit::scan(label, &bytes)),
            Err(error) => (
                unread(&[]),
                vec![Finding { concern: Concern::Unreadable, evidence: error.to_string() }],
            ),
        },
    }
}

/// An offload bundle as it is stored. If it is not compressed, it shares its entries' pieces.
fn original<'a>(
    stored: &'a [u8],
    mut in_place: Vec<(&'a [u8], usize)>,
    entries: &[SplitEntry<'a>],
) -> Vec<Piece<'a>> {
    in_place.sort_by_key(|(bytes, _)| bytes.as_ptr());
    let are_apart = in_place.windows(2).all(|it| it[0].0.as_ptr_range().end <= it[1].0.as_ptr());
    if in_place.len() < entries.len() || !are_apart {
        let has_ir = entries.iter().flat_map(|it| &it.pieces).any(|it| it.class.is_restricted());
        return Piece::of([stored], if has_ir { &Class::Ir } else { &Class::Binary });
    }
    let (parts, mut pieces) = (Vec::from_iter(in_place.iter().map(|it| it.0)), Vec::new());
    for (position, gap) in gaps(stored, &parts).into_iter().enumerate() {
        pieces.extend(Piece::of([gap], &Class::Binary));
        pieces.extend(
            in_place.get(position).into_iter().flat_map(|(_, it)| entries[*it].pieces.clone()),
        );
    }
    pieces
}

/// What lies before, between and after `parts`, which are parts of `whole`, in order.
fn gaps<'a>(whole: &'a [u8], parts: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let offset = |part: &&[u8]| part.as_ptr().addr() - whole.as_ptr().addr();
    let starts = [0].into_iter().chain(parts.iter().map(|part| offset(part) + part.len()));
    starts
        .zip(parts.iter().map(offset).chain([whole.len()]))
        .map(|(start, end)| &whole[start..end])
        .collect()
}

/// Whether it is a file of IR, which a library needs only where no binary fits.
fn is_only_fallback(file: &[u8]) -> bool {
    let is_fallback =
        |it: &kpm_binary::Entry<'_>| it.read().is_ok_and(|(_, read)| read.code.is_fallback());
    kpm_binary::entries(file).is_ok_and(|all| all.iter().all(is_fallback))
}
