//! Single variants that lie among a library's data, with no container to say where they end.

use std::ops::Range;

use memchr::memmem;

use crate::codec::{self, Codec};
use crate::elf::Elf;
use crate::region::Region;
use crate::sniff::{ELF_MAGIC, Format};
use crate::{bitcode, dxil, metallib, ptx, spirv, tile_ir};

pub(super) const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const PTX_MAGIC: &[u8] = b".version";
pub(super) const MAGICS: [&[u8]; 8] = [
    ELF_MAGIC,
    PTX_MAGIC,
    ZSTD_MAGIC,
    bitcode::MAGIC,
    dxil::MAGIC,
    metallib::MAGIC,
    spirv::MAGIC,
    tile_ir::MAGIC,
];

/// The most comments that are looked for before `.version`, and between it and `.target`.
const PTX_BANNER_BYTES: usize = 1024;
/// Up to and including the machine.
const ELF_START_BYTES: usize = 20;
/// The largest block, and the headers before it.
const ZSTD_BLOCK_BYTES: usize = 129 << 10;

pub(super) enum Candidate {
    /// Host code that handles a format holds its magic number too, but with no header after.
    Nothing,
    /// It has a header, and reading it will tell.
    Variant(Format, Range<usize>),
    /// A zstd frame that starts with a GPU's ELF header.
    Compressed(Range<usize>),
    /// What it is, and where the search goes on.
    Other(&'static str, usize),
}

pub(super) const FALSE_START: &str = "data that starts like GPU code, and may be compressed";

/// What starts with the magic number at `at`. It does not reach back before `earliest`.
pub(super) fn candidate(file: &[u8], earliest: usize, at: usize) -> Candidate {
    let rest = Region::new("embedded code", &file[at..], at);
    let (format, length) = match rest.bytes {
        [0x7f, b'E', ..] => match gpu_elf(rest.bytes) {
            Some(format) => (format, Elf::parse("ELF file", rest.bytes).ok().map(|it| it.length())),
            None => return Candidate::Nothing,
        },
        [b'.', ..] => return ptx_text(file, earliest, at),
        [0x28, ..] => return zstd_frame(rest),
        [b'B', _, _, _, 0x35 | 0x21, _, 0, 0, ..] => {
            return Candidate::Other("LLVM bitcode", at + 1);
        }
        [b'D', ..] if rest.u32(20) == Ok(1) => {
            (Format::Dxil, rest.u32(24).ok().map(|n| n as usize))
        }
        [b'M', _, _, _, 1, 0 | 0x80, ..] => {
            (Format::Metallib, rest.u64(16).ok().map(|n| n as usize))
        }
        [3, _, _, _, 0, _, 1, 0, ..] if spirv::has_header(rest) => match spirv::length(rest) {
            Ok(length) => (Format::Spirv, Some(length)),
            Err(examined) => return Candidate::Other(FALSE_START, at + examined),
        },
        [0x7f, b'T', _, _, _, _, _, _, 13..20, ..10, ..] => {
            (Format::TileIr, tile_ir::length(rest.bytes))
        }
        _ => return Candidate::Nothing,
    };
    match length.filter(|length| (1..=rest.bytes.len()).contains(length)) {
        Some(length) => Candidate::Variant(format, at..at + length),
        None => Candidate::Other(FALSE_START, at + 1),
    }
}

fn gpu_elf(bytes: &[u8]) -> Option<Format> {
    let start = bytes.get(..ELF_START_BYTES).filter(|start| start.starts_with(ELF_MAGIC))?;
    Format::of(start).ok().filter(|format| *format != Format::Cpu)
}

fn zstd_frame(rest: Region<'_>) -> Candidate {
    // Measuring can walk to the end of the file, so the first block is decoded before that.
    let block = Region::new("zstd frame", &rest.bytes[..rest.bytes.len().min(ZSTD_BLOCK_BYTES)], 0);
    let start = Codec::Zstd.decompress_start(block, ELF_START_BYTES as u64);
    let Ok(start) = start else { return Candidate::Other(FALSE_START, rest.offset + 1) };
    match codec::zstd_length(rest).map(|length| rest.offset + length as usize) {
        Ok(end) if gpu_elf(&start).is_some() => Candidate::Compressed(rest.offset..end),
        Ok(end) => Candidate::Other("zstd data that is no GPU binary", end),
        Err(_) => Candidate::Other(FALSE_START, rest.offset + 1),
    }
}

/// C ends a string with a NUL. Rust and Go do not, so there it ends with its last function.
fn ptx_text(file: &[u8], earliest: usize, at: usize) -> Candidate {
    let rest = &file[at..];
    let banner = &rest[..rest.len().min(PTX_BANNER_BYTES)];
    let is_directive = matches!(banner[PTX_MAGIC.len()..], [b' ' | b'\t', b'0'..=b'9', ..]);
    if !is_directive || memmem::find(banner, b".target").is_none() {
        return Candidate::Nothing;
    }
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let is_end = |at: &usize| is_binary(&rest[*at]) || rest[*at..].starts_with(PTX_MAGIC);
    let text = &rest[..(1..rest.len()).find(is_end).unwrap_or(rest.len())];
    let length = match rest.get(text.len()) {
        Some(0) if text.trim_ascii_end().ends_with(b"}") => text.len(),
        _ => memchr::memrchr(b'}', text).map_or(text.len(), |last| last + 1),
    };
    let before = &file[earliest.max(at.saturating_sub(PTX_BANNER_BYTES))..at];
    let start = at - before.iter().rev().take_while(|byte| !is_binary(byte)).count();
    let has_banner = file[start..].trim_ascii_start().starts_with(b"//")
        && ptx::is_ptx(&file[start..at + PTX_MAGIC.len()]);
    Candidate::Variant(Format::Ptx, if has_banner { start } else { at }..at + length)
}
