//! SPIR-V of every dialect, LLVM bitcode, Tile IR, DXIL and Metal libraries.

use memchr::memmem;

use super::paths::Place;
use super::{Concern, Scan};
use crate::bitcode::texts;
use crate::bitcode::texts::Text;
use crate::region::{Region, c_string};
use crate::{BinaryError, spirv, tile_ir};

type Result = std::result::Result<(), BinaryError>;

const OP_SOURCE_CONTINUED: u16 = 2;
const OP_SOURCE: u16 = 3;
const OP_STRING: u16 = 7;
const OP_LINE: u16 = 8;
const OP_IMPORT: u16 = 11;
const OP_MODULE_PROCESSED: u16 = 330;

/// Whether a valid header follows the magic number of bitcode or SPIR-V.
pub(super) fn has_header(bytes: &[u8]) -> bool {
    // An identification or module block; or a version 1.x.
    matches!(bytes, [b'B', _, _, _, 0x35 | 0x21, _, 0, 0, ..] | [3, _, _, _, 0, _, 1, 0, ..])
}

pub(super) fn spirv(scan: &mut Scan, bytes: &[u8]) -> Result {
    let module = spirv::Module::parse(bytes)?;
    for instruction in &module.instructions {
        let string = |index| instruction.string(index).unwrap_or_default();
        match instruction.opcode {
            OP_SOURCE => source(scan, &string(3)),
            OP_SOURCE_CONTINUED => source(scan, &string(0)),
            OP_STRING => match string(1) {
                // A `printf` format string can have several lines too, but has no statements.
                text if is_program(text.as_bytes()) => source(scan, &text),
                text => scan.paths(text.as_bytes(), Place::Names),
            },
            OP_MODULE_PROCESSED => scan.paths(string(0).as_bytes(), Place::Names),
            OP_LINE => scan.note(Concern::DebugInfo, "line numbers (`OpLine`)"),
            OP_IMPORT => {
                let name = string(1);
                if name.contains("DebugInfo") || name.contains(".debug") {
                    scan.quote(Concern::DebugInfo, name.as_bytes());
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn is_program(text: &[u8]) -> bool {
    b"\n{};".iter().all(|mark| text.contains(mark))
}

/// Quotes from the author's own text, which follows what glslang adds.
fn source(scan: &mut Scan, text: &str) {
    let text = text.split_once("#line 1\n").map_or(text, |(_, own)| own);
    if !text.trim().is_empty() {
        scan.quote(Concern::Source, text.as_bytes());
    }
}

pub(super) fn bitcode(scan: &mut Scan, bytes: &[u8]) -> Result {
    texts::visit(bytes, &mut |text| match text {
        Text::SourceName(name) => scan.paths(name, Place::Names),
        Text::Constant(string) => scan.paths(string, Place::Data),
        Text::Metadata(string) if is_program(string) => {
            scan.quote(Concern::Source, string);
        }
        Text::Metadata(string) => scan.paths(string, Place::Names),
        Text::CompileUnit => scan.note(Concern::DebugInfo, "`DICompileUnit`"),
    })
}

pub(super) fn tile_ir(scan: &mut Scan, bytes: &[u8]) -> Result {
    let module = tile_ir::Module::parse(bytes)?;
    if module.has_locations() {
        scan.note(Concern::DebugInfo, "source locations");
    }
    module.strings()?.iter().for_each(|string| scan.paths(string, Place::Names));
    Ok(())
}

pub(super) fn dxil(scan: &mut Scan, bytes: &[u8]) -> Result {
    let file = Region::new("DXIL", bytes, 0);
    let offsets = file.part("the list of parts", 32, u64::from(file.u32(28)?) * 4)?;
    for at in (0..offsets.len()).step_by(4) {
        match &*c_string(file.part("a part's name", offsets.u32(at)?.into(), 4)?.bytes) {
            "SRCI" => scan.note(Concern::Source, "part `SRCI`"),
            "ILDB" => {
                scan.note(Concern::DebugInfo, "part `ILDB`");
                scan.note(Concern::Source, "part `ILDB`, where dxc embeds the source");
            }
            _ => {}
        }
    }
    scan.paths(bytes, Place::Data);
    Ok(())
}

pub(super) fn metallib(scan: &mut Scan, bytes: &[u8]) -> Result {
    // A tag is followed by its length: these hold the offset and size of an archive of sources.
    for tag in ["HSRC", "HSRD"] {
        if memmem::find(bytes, &[tag.as_bytes(), &[16, 0]].concat()).is_some() {
            scan.note(Concern::Source, format_args!("the archive under tag `{tag}`"));
        }
    }
    scan.paths(bytes, Place::Data);
    Ok(())
}
