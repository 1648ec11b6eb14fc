//! Cubins, code objects, zebins and CPU objects.

use std::borrow::Cow;

use super::paths::Place;
use super::{Concern, Scan};
use crate::BinaryError;
use crate::elf::Elf;
use crate::region::Region;

/// Plain builds have these, and they hold no names or lines.
const HARMLESS: &[&str] = &[".debug_frame", ".debug_gdb_scripts"];
const DEBUG: &[&str] = &[".debug_", ".zdebug_", ".nv_debug_", ".gnu_debugdata", ".gnu.debuglto_"];
const IR: &[(&str, &str)] = &[
    (".nv_debug_ptx_txt", "PTX"),
    (".spv", "SPIR-V"),
    (".llvmbc", "LLVM bitcode"),
    (".llvm.lto", "LLVM bitcode"),
    (".llvmir", "LLVM bitcode"),
    (".visaasm", "Intel's vISA"),
    (".gnu.lto_", "GCC's IR"),
];
/// Sections that hold only strings.
const NAMES: &[&str] =
    &[".debug_str", ".debug_line_str", ".dynstr", ".llvmcmd", ".misc.buildOptions"];

pub(super) fn scan(scan: &mut Scan, bytes: &[u8]) -> Result<(), BinaryError> {
    let elf = Elf::parse("ELF file", bytes)?;
    for section in elf.sections.iter().filter(|s| !s.data.bytes.is_empty() && !s.is_code()) {
        let name = String::from_utf8_lossy(section.name);
        // From sm_100 on, a cubin holds a second copy of its sections.
        let name = name.strip_prefix(".nv.merc").unwrap_or(&name);
        if HARMLESS.contains(&name) || name.starts_with(".rel") {
            continue;
        }
        let plain = section.decompressed(|size| scan.afford(size));
        let data = plain.map_or(Cow::Borrowed(section.data.bytes), Cow::Owned);
        let shown = || kpm_format::text::excerpt(name);
        let is_debug = DEBUG.iter().any(|start| name.starts_with(start));
        if let Some((_, ir)) = IR.iter().find(|(start, _)| name.starts_with(start)) {
            scan.note(Concern::EmbeddedIr, format_args!("{ir} in section `{}`", shown()));
            if !is_debug {
                scan.variant(&data);
            }
        } else if is_debug {
            scan.note(Concern::DebugInfo, format_args!("section `{}`", shown()));
        }

        let is_names = NAMES.contains(&name);
        if is_debug && is_names {
            // DWARF 5 keeps a whole source file where it keeps the file's name.
            let mut strings = data.split(|byte| *byte == 0);
            if let Some(source) = strings.find(|string| string.contains(&b'\n')) {
                scan.quote(Concern::Source, source);
            }
        }
        scan.paths(&data, if is_names { Place::Names } else { Place::Data });
        if name == ".debug_line" {
            // Before DWARF 5, the folders are listed at its start.
            let folders = data.iter().take(512).position(|byte| *byte == b'/');
            let folders = folders.filter(|at| *at > 0 && data[at - 1] <= 1);
            let folder = folders.and_then(|at| data[at..].split(|byte| *byte == 0).next());
            scan.paths(folder.filter(|it| it.len() > 4).unwrap_or_default(), Place::Names);
        }
    }
    Ok(())
}

/// The ELF file that `bytes` start with, up to the end of its last header or section.
pub(super) fn at_start(bytes: &[u8]) -> Option<&[u8]> {
    let header = Region::new("ELF file", bytes, 0);
    let end_of_table = |offset, sizes| {
        let sizes = header.u32(sizes).ok()?;
        let (size, count) = (u64::from(sizes & 0xffff), u64::from(sizes >> 16));
        Some(header.u64(offset).ok()?.saturating_add(size * count) as usize)
    };
    let tables = end_of_table(32, 54)?.max(end_of_table(40, 58)?);
    let sections = Elf::parse("ELF file", bytes).ok()?.sections;
    let ends = sections.iter().map(|section| section.data.offset + section.data.bytes.len());
    bytes.get(..ends.fold(tables, usize::max))
}
