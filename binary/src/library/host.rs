//! Host files, and what their section tables say of the GPU code in them.

use std::ops::Range;

use kpm_format::api::cpu::{Libc, Machine, Os, SharedObject};
use object::read::archive::ArchiveFile;
use object::{Architecture, BinaryFormat, Object, ObjectSection};

use super::embedded::ZSTD_MAGIC;
use crate::container::ContainerFormat;
use crate::cpu;
use crate::elf::Elf;
use crate::error::Result;
use crate::region::Region;
use crate::sniff::{ELF_MAGIC, is_device_code};

const STATIC_LIBRARY_MAGIC: &[u8] = b"!<arch>\n";
/// Windows, macOS, and macOS for several CPUs.
const OTHER_HOST_MAGICS: [&[u8]; 3] = [b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];
const ELF_RELOCATABLE: &[u8] = &[1, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A shared library or a program.
    Linked,
    /// A static library or an object file.
    Object,
    /// A fat binary, an offload bundle, or one variant.
    Kernels,
    Compressed,
    Other,
}

impl FileKind {
    /// Enough for the comments that PTX starts with.
    pub const START_BYTES: usize = 4096;

    /// From the file's first bytes.
    pub fn of(file: &[u8]) -> Self {
        let start = &file[..file.len().min(Self::START_BYTES)];
        if ContainerFormat::of(start).is_some() || is_device_code(start) {
            Self::Kernels
        } else if start.starts_with(ELF_MAGIC) {
            if start.get(16..18) == Some(ELF_RELOCATABLE) { Self::Object } else { Self::Linked }
        } else if start.starts_with(STATIC_LIBRARY_MAGIC) {
            Self::Object
        } else if OTHER_HOST_MAGICS.iter().any(|magic| start.starts_with(magic)) {
            Self::Linked
        } else if start.starts_with(ZSTD_MAGIC) {
            Self::Compressed
        } else {
            Self::Other
        }
    }
}

/// Who reads the code, going by its section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The CUDA or HIP runtime, which loads it for the kernels that the host code launches.
    Registered,
    /// Only a linker. After linking it stays in the file, and no driver sees it.
    Unlinked,
    /// The library's own code.
    Data,
}

impl Placement {
    /// Windows cuts a section's name to eight characters.
    fn of_section(name: &str) -> Option<Self> {
        match name {
            ".nv_fatbin" | ".nv_fatb" | ".hip_fatbin" | ".hip_fat" => Some(Self::Registered),
            "__nv_relfatbin" | "__nv_rel" | ".llvm.offloading" => Some(Self::Unlinked),
            _ => name.starts_with("__CLANG_OFFLOAD_BUNDLE__").then_some(Self::Unlinked),
        }
    }
}

/// The CPU, system and C library that a host file is for.
pub fn host_of(file: &[u8]) -> Option<SharedObject> {
    let parsed = object::File::parse(file).ok()?;
    let machine = match parsed.architecture() {
        Architecture::X86_64 => Machine::X86_64 { level: 1 },
        Architecture::Aarch64 => Machine::Aarch64,
        _ => return None,
    };
    let os = match parsed.format() {
        BinaryFormat::Elf => Os::Linux,
        BinaryFormat::MachO => Os::Macos,
        _ => Os::Windows,
    };
    let floor = Elf::parse("ELF file", file).and_then(|elf| cpu::glibc_floor(&elf));
    Some(SharedObject { target: machine.into(), os, libc: floor.ok().flatten().map(Libc::Glibc) })
}

pub(super) type Sections = Vec<(Range<usize>, Placement)>;

/// The sections that are not [`Placement::Data`], in order. Only a damaged ELF file or static
/// library is an error, since other files can start like a Windows or macOS one by chance.
pub(super) fn sections(file: &[u8]) -> Result<Sections> {
    let mut found = Vec::new();
    let damaged = |format, error| Region::new(format, file, 0).damaged(0, error);
    if ContainerFormat::of(file).is_some() {
        found.push((0..file.len(), Placement::Registered));
    } else if file.starts_with(STATIC_LIBRARY_MAGIC) {
        let damaged = |error| damaged("static library", error);
        for member in ArchiveFile::parse(file).map_err(damaged)?.members() {
            let member = member.map_err(damaged)?;
            let bytes = member.data(file).map_err(damaged)?;
            // A member need not be an object file.
            let _ = add_sections(bytes, member.file_range().0, &mut found);
        }
    } else if let Err(error) = add_sections(file, 0, &mut found)
        && file.starts_with(ELF_MAGIC)
    {
        return Err(damaged("ELF file", error));
    }
    found.sort_by_key(|(range, _)| range.start);
    Ok(found)
}

fn add_sections(file: &[u8], offset: u64, found: &mut Sections) -> object::Result<()> {
    for section in object::File::parse(file)?.sections() {
        let placement = section.name().ok().and_then(Placement::of_section);
        if let Some((placement, (start, length))) = placement.zip(section.file_range()) {
            let start = start.saturating_add(offset);
            found.push((start as usize..start.saturating_add(length) as usize, placement));
        }
    }
    Ok(())
}
