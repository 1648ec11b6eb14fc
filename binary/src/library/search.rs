//! The search for GPU code anywhere in a file. Every byte is searched: real libraries keep code in
//! `.data`, `.rodata` and sections of their own.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use kpm_format::Code;
use kpm_format::limits::{self, Limit};

use super::embedded::{self, Candidate, FALSE_START};
use super::host::{self, FileKind, Placement, Sections};
use super::passed_over::PassedOver;
use crate::codec::Codec;
use crate::container::{self, ContainerFormat};
use crate::error::{BinaryError, Result};
use crate::region::Region;

/// Bounds the work: each damaged container may be read to the end of the file, and they can nest.
pub(super) const DAMAGED: Limit = Limit::new("damaged containers in a file", 100);
/// The same for single variants. Past it, only containers are looked for.
const MAX_FALSE_STARTS: u64 = 1000;
pub(super) const INFLATED_BYTES: Limit =
    Limit::new("bytes decompressed from one library", limits::PACKAGE_BYTES.max)
        .with_hint("the file may be damaged; build or copy it again");
const WINDOW_BYTES: usize = 4 << 20;

#[expect(clippy::expect_used, reason = "it fails only with billions of patterns")]
static MAGICS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let magics = container::MAGICS.iter().map(|(magic, _)| *magic).chain(embedded::MAGICS);
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(magics).expect("they are few")
});

#[derive(Clone, Debug)]
pub enum Packaging {
    Container(ContainerFormat),
    /// One variant, as it is.
    Bare(Code),
    /// One cubin or code object, as a zstd frame.
    Zstd,
}

/// A place in a file that holds GPU code.
#[derive(Clone, Debug)]
pub struct Found<'a> {
    pub offset: usize,
    pub packaging: Packaging,
    pub placement: Placement,
    /// All of it as it is stored, or why its end cannot be found.
    pub stored: Result<&'a [u8]>,
}

impl<'a> Found<'a> {
    /// What [`entries`](crate::entries) takes.
    pub fn bytes(&self) -> Result<Cow<'a, [u8]>> {
        let stored = self.stored.clone()?;
        if !matches!(self.packaging, Packaging::Zstd) {
            return Ok(stored.into());
        }
        let frame = Region::new("zstd frame", stored, self.offset);
        let plain = match zstd::zstd_safe::get_frame_content_size(stored) {
            Ok(Some(size)) => Codec::Zstd.decompress(frame, size)?,
            _ => Codec::Zstd.decompress_start(frame, limits::VARIANT_BYTES.max + 1)?,
        };
        Ok(plain.into())
    }

    /// How many bytes it says that listing its entries decompresses.
    pub(super) fn inflated_size(&self) -> u64 {
        match (&self.packaging, &self.stored) {
            (Packaging::Container(format), Ok(it)) => format.inflated_size(format.region(it, 0)),
            (Packaging::Zstd, Ok(it)) => {
                zstd::zstd_safe::get_frame_content_size(it).ok().flatten().unwrap_or(0)
            }
            _ => 0,
        }
    }

    pub fn container(&self) -> Option<ContainerFormat> {
        if let Packaging::Container(format) = self.packaging { Some(format) } else { None }
    }
}

/// The containers in a file, linked or not, in order.
pub fn find_containers(file: &[u8]) -> Vec<Found<'_>> {
    Search::of_containers(file, &|_| ()).collect()
}

/// Yields the code that a driver could load, in order. After too much damage the last item holds a
/// [`BinaryError::Limit`], and the search has ended there.
pub struct Search<'a> {
    pub passed_over: PassedOver,
    /// Whether something was passed over only because it is not linked.
    pub has_unlinked: bool,
    /// Why the section table cannot be read.
    pub damage: Option<BinaryError>,
    file: &'a [u8],
    on_read: &'a (dyn Fn(usize) + Sync),
    sections: Sections,
    wants_variants: bool,
    wants_unlinked: bool,
    at: usize,
    /// Where the last piece of code ended.
    taken: usize,
    damaged: u64,
    false_starts: u64,
}

impl<'a> Search<'a> {
    /// `on_read` is told of each run of bytes that the search has left behind.
    pub fn new(file: &'a [u8], on_read: &'a (dyn Fn(usize) + Sync)) -> Self {
        let (sections, damage) = match host::sections(file) {
            Ok(sections) => (sections, None),
            Err(damage) => (Vec::new(), Some(damage)),
        };
        // PTX in a source file is a quotation, with escapes and gaps.
        let is_text = !file.iter().take(FileKind::START_BYTES).any(|byte| *byte == 0)
            && FileKind::of(file) == FileKind::Other;
        let (passed_over, has_unlinked, at, taken, damaged, false_starts) = Default::default();
        Self {
            passed_over,
            has_unlinked,
            damage,
            file,
            on_read,
            sections,
            wants_variants: !is_text,
            wants_unlinked: false,
            at,
            taken,
            damaged,
            false_starts,
        }
    }

    /// Yields only containers, linked or not.
    pub(super) fn of_containers(file: &'a [u8], on_read: &'a (dyn Fn(usize) + Sync)) -> Self {
        Self { wants_variants: false, wants_unlinked: true, ..Self::new(file, on_read) }
    }

    /// Whether more zeros follow this container in its section than a linker would align with.
    pub(super) fn has_room_after(&self, found: &Found<'_>) -> bool {
        let alignment = if found.container() == Some(ContainerFormat::Fatbin) { 256 } else { 4096 };
        let end = found.offset + found.stored.as_ref().map_or(0, |stored| stored.len());
        let room = self.section(found.offset).and_then(|(range, _)| self.file.get(end..range.end));
        room.and_then(|room| room.get(..alignment))
            .is_some_and(|it| it.iter().all(|byte| *byte == 0))
    }

    fn advance(&mut self, to: usize) {
        let to = to.clamp(self.at, self.file.len());
        (self.on_read)(to - self.at);
        self.at = to;
    }

    fn section(&self, offset: usize) -> Option<&(Range<usize>, Placement)> {
        let before = self.sections.partition_point(|(range, _)| range.start <= offset);
        self.sections[..before].last().filter(|(range, _)| range.contains(&offset))
    }

    fn placement(&self, offset: usize) -> Placement {
        self.section(offset).map_or(Placement::Data, |(_, placement)| *placement)
    }

    fn container(&mut self, format: ContainerFormat, offset: usize) -> Option<Found<'a>> {
        let rest =
            Some(format.region(self.file, offset)).filter(|rest| format.has_header(*rest))?;
        let mut stored = format.delimit(rest).map(|container| container.bytes);
        self.damaged += u64::from(matches!(stored, Err(BinaryError::Damaged { .. })));
        if let Err(limit) = DAMAGED.check(self.damaged) {
            stored = Err(limit.into());
            self.advance(self.file.len());
        }
        let (packaging, placement) = (Packaging::Container(format), self.placement(offset));
        Some(Found { offset, packaging, placement, stored })
    }

    fn variant(&mut self, at: usize) -> Option<Found<'a>> {
        let (packaging, range) = match embedded::candidate(self.file, self.taken, at) {
            Candidate::Nothing => return None,
            Candidate::Other(what, next) => return self.pass_over(what, next),
            Candidate::Compressed(range) => (Packaging::Zstd, range),
            Candidate::Variant(format, range) => match format.read(&self.file[range.clone()]) {
                Ok(read) if read.kernels.is_empty() && read.code.lists_kernels() => {
                    return self.pass_over(PassedOver::NO_KERNELS, range.end);
                }
                Ok(read) => (Packaging::Bare(read.code), range),
                Err(error) => {
                    self.has_unlinked |= matches!(error, BinaryError::Unlinked { .. });
                    let what = error.unusable();
                    return self
                        .pass_over(what.unwrap_or(FALSE_START), what.map_or(at, |_| range.end));
                }
            },
        };
        let (offset, stored) = (range.start, Ok(&self.file[range]));
        // A runtime registers only containers.
        let placement = Some(self.placement(offset)).filter(|it| *it == Placement::Unlinked);
        Some(Found { offset, packaging, placement: placement.unwrap_or(Placement::Data), stored })
    }

    fn pass_over(&mut self, what: &str, next: usize) -> Option<Found<'a>> {
        self.passed_over.add(what);
        self.advance(next);
        self.false_starts += u64::from(what == FALSE_START);
        if self.false_starts == MAX_FALSE_STARTS {
            self.wants_variants = false;
            self.passed_over.add("all but containers in the rest of a file with too many of those");
        }
        None
    }
}

impl<'a> Iterator for Search<'a> {
    type Item = Found<'a>;

    fn next(&mut self) -> Option<Found<'a>> {
        while self.at < self.file.len() {
            let end = self.file.len().min(self.at + WINDOW_BYTES + MAGICS.max_pattern_len());
            let Some(magic) = MAGICS.find(Input::new(self.file).range(self.at..end)) else {
                self.advance(self.at + WINDOW_BYTES);
                continue;
            };
            let offset = magic.start();
            self.advance(offset + 1);
            let found = match ContainerFormat::of(&self.file[offset..]) {
                Some(format) => self.container(format, offset),
                None if self.wants_variants => self.variant(offset),
                None => None,
            };
            let Some(found) = found else { continue };
            self.taken = found.offset + found.stored.as_ref().map_or(0, |stored| stored.len());
            self.advance(self.taken);
            if self.wants_unlinked || found.placement != Placement::Unlinked {
                return Some(found);
            }
            self.has_unlinked = true;
            self.passed_over.add("unlinked code, which no driver loads");
        }
        None
    }
}
