//! Working out where each frame's bytes go, so that every frame is decompressed once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use kpm_binary::library::fatbin_header;
use kpm_format::blob::BlobIndex;
use kpm_format::library::{Container, File, PartId, Span};

use crate::SlimBuild;

/// Creating this many takes longer than decoding a frame.
const MANY_FILES: usize = 500;

/// A run of a frame's bytes, and its place.
pub(crate) struct Copy {
    /// A position in [`Plan::files`].
    pub(crate) file: usize,
    pub(crate) from: Range<usize>,
    pub(crate) to: Place,
}

#[derive(Clone, Copy)]
pub(crate) enum Place {
    File(u64),
    /// An offload bundle's entries wait in a scratch file, until it can be compressed.
    Scratch(u64),
}

pub(crate) struct FilePlan<'a> {
    pub(crate) file: &'a File,
    /// Fat binaries' headers, with their offsets.
    pub(crate) headers: Vec<(u64, Vec<u8>)>,
    /// Each with where its kept entries are in the scratch file.
    pub(crate) bundles: Vec<(&'a Container, Vec<Option<Range<u64>>>)>,
    /// What slimming leaves as zeros in fat binaries, in order.
    pub(crate) holes: Vec<Range<u64>>,
    /// How many frames hold some of it.
    pub(crate) frames: usize,
}

#[derive(Default)]
pub(crate) struct Plan<'a> {
    pub(crate) files: Vec<FilePlan<'a>>,
    /// Each frame's copies are in the order of the files.
    copies: BTreeMap<BlobIndex, Vec<Copy>>,
    scratch_bytes: u64,
}

impl FilePlan<'_> {
    pub(crate) fn is_slimmed(&self) -> bool {
        !(self.holes.is_empty() && self.bundles.is_empty())
    }
}

impl<'a> Plan<'a> {
    pub(crate) fn new(slim: &SlimBuild<'_>, files: impl Iterator<Item = &'a File>) -> Self {
        let mut plan = Self::default();
        files.for_each(|file| plan.add(slim, file));
        for copies in plan.copies.values() {
            for copies in copies.chunk_by(|a, b| a.file == b.file) {
                plan.files[copies[0].file].frames += 1;
            }
        }
        plan
    }

    /// The slowest work goes first, so that it overlaps the rest and any download: frames of many
    /// files, and then the largest slimmed files, which are hashed once they are whole.
    pub(crate) fn frames(&self) -> Vec<(BlobIndex, &[Copy])> {
        let mut frames: Vec<_> = self.copies.iter().map(|(frame, it)| (*frame, &it[..])).collect();
        frames.sort_by_cached_key(|(_, copies)| {
            let slimmed = copies.iter().map(|it| &self.files[it.file]).filter(|it| it.is_slimmed());
            let has_many = copies.chunk_by(|a, b| a.file == b.file).count() >= MANY_FILES;
            Reverse((has_many, slimmed.map(|it| it.file.size).max()))
        });
        frames
    }

    fn add(&mut self, slim: &SlimBuild<'_>, file: &'a File) {
        let (headers, bundles, holes) = Default::default();
        let mut plan = FilePlan { file, headers, bundles, holes, frames: 0 };
        self.add_host_code(file);
        for container in &file.containers {
            let (code, group) = (file.code.unwrap_or_default(), container.group);
            let is_kept = |part| slim.kept.contains(&PartId { code, group, part });
            let entries = container.entries.iter().map(|it| is_kept(it.part).then_some(&it.spans));
            if container.bundle.is_none() {
                let start = container.offset + Container::HEADER_BYTES;
                let end = entries.flatten().fold(start, |at, it| self.copy(it, at, Place::File));
                plan.headers.push((container.offset, fatbin_header(end - start)));
                plan.holes.extend(
                    Some(end..container.offset + container.size).filter(|it| !it.is_empty()),
                );
            } else if entries.clone().all(|entry| entry.is_some()) {
                self.copy(&container.original, container.offset, Place::File);
            } else {
                let mut set_aside = |spans: &Vec<Span>| {
                    let start = self.scratch_bytes;
                    self.scratch_bytes = self.copy(spans, start, Place::Scratch);
                    start..self.scratch_bytes
                };
                plan.bundles.push((container, entries.map(|it| it.map(&mut set_aside)).collect()));
            }
        }
        self.files.push(plan);
    }

    /// The file's spans flow around its containers.
    fn add_host_code(&mut self, file: &File) {
        let (mut containers, mut at) = (file.containers.iter().peekable(), 0);
        for &Span(frame, mut offset, length) in &file.spans {
            let end = offset + length;
            while offset < end {
                while let Some(container) = containers.next_if(|it| it.offset == at) {
                    at += container.size;
                }
                let room = containers.peek().map_or(u64::MAX, |next| next.offset - at);
                let length = room.min(end - offset);
                at = self.copy(&[Span(frame, offset, length)], at, Place::File);
                offset += length;
            }
        }
    }

    /// For the file that is being added. Returns where the spans end.
    fn copy(&mut self, spans: &[Span], start: u64, place: fn(u64) -> Place) -> u64 {
        spans.iter().fold(start, |at, &Span(frame, offset, length)| {
            let from = offset as usize..(offset + length) as usize;
            let copy = Copy { file: self.files.len(), from, to: place(at) };
            self.copies.entry(frame).or_default().push(copy);
            at + length
        })
    }
}
