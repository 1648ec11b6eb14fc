//! NVIDIA's fat binary: a header, then entries that each have a header and a payload.

use std::borrow::Cow;

use kpm_format::api::cuda::{Cubin, CudaTarget, Ptx, TileIr};
use kpm_format::{Code, MajorMinor, Opaque};

use super::codec::Codec;
use super::container::Claim;
use super::elf::Elf;
use super::error::{BinaryError, Result};
use super::region::Region;
use super::sniff::Format;
use super::{cubin, ltoir, ptx, tile_ir};

pub(super) const MAGIC: &[u8] = b"\x50\xed\x55\xba";

/// The magic number, version 1, and the length of a header that ends with the entries' size.
const HEADER_START: &[u8] = b"\x50\xed\x55\xba\x01\0\x10\0";
const HEADER_BYTES: u64 = 16;
/// The shortest entry header: up to and including the flags.
const ENTRY_HEADER_BYTES: u64 = 48;

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const KIND_LTO_IR: u16 = 8;
const KIND_TILE_IR: u16 = 128;
/// From `fatbinary --concat`: several entries compressed as one.
const KIND_GROUP: u16 = 256;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// The payload is encoded in a way that its codec flag does not describe.
const FLAG_SCRAMBLED: u64 = 0x1_0000;
const FLAG_EXACT: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;

pub(super) fn has_header(rest: Region<'_>) -> bool {
    rest.bytes.starts_with(HEADER_START)
}

pub(super) fn delimit(rest: Region<'_>) -> Result<Region<'_>> {
    let header = rest.part("the header", 0, HEADER_BYTES)?;
    if header.u16(4)? != 1 {
        return Err(BinaryError::too_new(format!("a fat binary of version {}", header.u16(4)?)));
    }
    if !has_header(header) {
        return Err(header.damaged(6, "the header has the wrong length"));
    }
    let body = rest.part("the list of entries", HEADER_BYTES, header.u64(8)?)?;
    let fatbin = rest.part("the fat binary", 0, HEADER_BYTES + body.len())?;
    // Without this, a damaged size would hide the containers that follow.
    members(fatbin)?;
    Ok(fatbin)
}

/// The entries of a delimited fat binary. No payload is touched.
pub(super) fn members(fatbin: Region<'_>) -> Result<Vec<Member<'_>>> {
    let mut members = Vec::new();
    let mut at = HEADER_BYTES;
    while at < fatbin.len() {
        let header = fatbin.part("an entry's header", at, fatbin.u32(at + 4)?.into())?;
        if header.len() < ENTRY_HEADER_BYTES {
            return Err(header.damaged(4, "an entry's header is too short"));
        }
        let payload = fatbin.part("an entry", at + header.len(), header.u64(8)?)?;
        let member = Member { label: Label::read(header)?, header, payload, slice: None };
        match member.split() {
            Some(group) => members.extend(group),
            None => members.push(member),
        }
        at += header.len() + payload.len();
    }
    Ok(members)
}

/// Each stored entry with its header, and how many of the [`members`] it holds.
pub(super) fn take_apart(fatbin: Region<'_>) -> Result<Vec<(&[u8], usize)>> {
    let members = members(fatbin)?;
    let entry = |members: &[Member<'_>]| {
        let Member { header, payload, .. } = &members[0];
        let start = header.offset - fatbin.offset;
        (&fatbin.bytes[start..start + header.bytes.len() + payload.bytes.len()], members.len())
    };
    Ok(members.chunk_by(|a, b| a.offset() == b.offset()).map(entry).collect())
}

/// The header of a fat binary whose entries have this size.
pub fn header(size: u64) -> Vec<u8> {
    [HEADER_START, &size.to_le_bytes()].concat()
}

/// What an entry's header says it is.
#[derive(Clone, Copy, Debug)]
struct Label {
    kind: u16,
    /// PTX's ISA version, or the version of a cubin's ELF ABI.
    version: MajorMinor,
    sm: u32,
    flags: u64,
}

impl Label {
    fn read(header: Region<'_>) -> Result<Self> {
        let kind = header.u16(0)?;
        let version = match kind {
            KIND_TILE_IR => MajorMinor::new(header.u16(26)? >> 8, header.u16(26)? & 0xff),
            _ => MajorMinor::new(header.u16(26)?, header.u16(24)?),
        };
        Ok(Self { kind, version, sm: header.u32(28)?, flags: header.u64(40)? })
    }

    fn architecture(self) -> String {
        let suffix = match (self.flags & FLAG_EXACT, self.flags & FLAG_FAMILY) {
            (0, 0) => "",
            (0, _) => "f",
            _ => "a",
        };
        format!("{}{suffix}", self.sm)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Member<'a> {
    label: Label,
    header: Region<'a>,
    payload: Region<'a>,
    /// In a group, the offset and length of this member among the payload's plain bytes.
    slice: Option<(u64, u64)>,
}

impl<'a> Member<'a> {
    pub(super) fn offset(&self) -> usize {
        self.header.offset
    }

    pub(super) fn name(&self) -> String {
        let architecture = self.label.architecture();
        match self.label.kind {
            KIND_PTX => format!("compute_{architecture}"),
            KIND_CUBIN => format!("sm_{architecture}"),
            KIND_TILE_IR => format!("tile_{architecture}"),
            KIND_LTO_IR => format!("lto_{architecture}"),
            kind => format!("kind{kind}.sm_{architecture}"),
        }
    }

    pub(super) fn target(&self) -> Option<CudaTarget> {
        self.label.architecture().parse().ok()
    }

    pub(super) fn claim(&self) -> Claim {
        let Label { kind, version, .. } = self.label;
        let code = match (kind, self.target()) {
            (KIND_PTX, Some(target)) => Code::Ptx(Ptx { target, isa: version }),
            (KIND_CUBIN, Some(target)) => {
                Code::Cubin(Cubin { target, toolkit: MajorMinor::new(0, 0) })
            }
            (KIND_TILE_IR, _) => Code::TileIr(TileIr { version, preview: false }),
            _ => Code::Opaque(Opaque { label: self.name() }),
        };
        Claim {
            code,
            abi: version.minor,
            bytes: self.inflated_size().max(self.payload.len()),
            has_new_compression: self.header.u64(40).is_ok_and(|flags| flags & FLAG_ZSTD != 0),
        }
    }

    pub(super) fn is_lto_ir(&self) -> bool {
        self.label.kind == KIND_LTO_IR
    }

    /// The format of its plain bytes, if kpm can read them.
    pub(super) fn format(&self) -> Option<Format> {
        match self.label.kind {
            _ if self.label.flags & FLAG_SCRAMBLED != 0 => None,
            KIND_PTX => Some(Format::Ptx),
            KIND_CUBIN => Some(Format::Cubin),
            KIND_TILE_IR => Some(Format::TileIr),
            _ => None,
        }
    }

    /// A cubin or PTX without its padding. An entry that kpm cannot decode is useless without its
    /// header, so it is wrapped in its own fat binary.
    pub(super) fn bytes(&self) -> Result<Cow<'a, [u8]>> {
        let Some(format) = self.format() else {
            let bare = self.is_lto_ir().then(|| self.plain().ok()).flatten();
            let bare = bare.filter(|plain| plain.starts_with(ltoir::MAGIC));
            return Ok(bare.unwrap_or_else(|| self.alone().into()));
        };
        let plain = self.plain()?;
        let length = match format {
            Format::Ptx => ptx::length(&plain),
            Format::TileIr => tile_ir::length(&plain).unwrap_or(plain.len()),
            _ => Elf::parse(cubin::FORMAT, &plain).map_or(plain.len(), |elf| elf.length()),
        };
        Ok(match plain {
            Cow::Borrowed(bytes) => bytes[..length].into(),
            Cow::Owned(mut bytes) => {
                bytes.truncate(length);
                bytes.into()
            }
        })
    }

    /// How many bytes reading it decompresses. Each member of a group decompresses the whole group.
    pub(super) fn inflated_size(&self) -> u64 {
        let is_compressed = self.header.u64(40).is_ok_and(|it| it & (FLAG_LZ4 | FLAG_ZSTD) != 0);
        let is_read = self.format().is_some() || self.is_lto_ir();
        self.header.u64(56).ok().filter(|_| is_compressed && is_read).unwrap_or(0)
    }

    fn plain(&self) -> Result<Cow<'a, [u8]>> {
        let flags = self.header.u64(40)?;
        let plain: Cow<'a, [u8]> = if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            self.payload.bytes.into()
        } else {
            let codec = if flags & FLAG_ZSTD == 0 { Codec::Lz4 } else { Codec::Zstd };
            let stored = self.payload.part("compressed data", 0, self.header.u32(16)?.into())?;
            codec.decompress(stored, self.header.u64(56)?)?.into()
        };
        let Some((at, length)) = self.slice else { return Ok(plain) };
        let group = Region::new("group of entries", &plain, 0);
        Ok(group.part("an entry", at, length)?.bytes.to_vec().into())
    }

    fn alone(&self) -> Vec<u8> {
        let size = self.header.len() + self.payload.len();
        [&header(size), self.header.bytes, self.payload.bytes].concat()
    }

    /// The members of a group. `None` unless it is a group of cubins and PTX; others stay whole.
    ///
    /// The group's extra header data is a count, a length, and a header for each member. Those
    /// hold their payload's offset where others hold their own length, so each is recognised by
    /// starting where the one before it ended.
    fn split(&self) -> Option<Vec<Self>> {
        if self.label.kind != KIND_GROUP {
            return None;
        }
        let table = self.header.rest("a group", self.header.u32(20).ok()?.into()).ok()?;
        let mut members = Vec::new();
        let (mut at, mut start) = (8, 0);
        while let Ok(header) = table.part("a header", at, ENTRY_HEADER_BYTES) {
            at += 8;
            if header.u16(2) == self.header.u16(2) && header.u32(4).map(u64::from) == Ok(start) {
                let (label, length) = (Label::read(header).ok()?, header.u64(8).ok()?);
                members.push(Self { label, slice: Some((start, length)), ..self.clone() });
                start = start.checked_add(length)?;
            }
        }
        let is_whole = !members.is_empty() && table.u32(0) == Ok(members.len() as u32);
        (is_whole && members.iter().all(|member| member.format().is_some())).then_some(members)
    }
}
