//! CUDA Tile IR bytecode, read as far as its kernels' names. NVIDIA's `cuda-tile` defines it.

use std::collections::BTreeMap;

use kpm_format::api::cuda::TileIr;
use kpm_format::kernel::Kernel;
use kpm_format::{Code, MajorMinor};

use super::elf::Budget;
use super::error::Result;
use super::inspected::Inspected;
use super::region::{Region, c_string};

pub(crate) const MAGIC: &[u8] = b"\x7fTileIR\0";

const HEADER_BYTES: u64 = 12;
const TAG_PREVIEW: u16 = 1;

const SECTION_END: u8 = 0;
const SECTION_STRINGS: u8 = 1;
const SECTION_FUNCTIONS: u8 = 2;
const SECTION_DEBUG: u8 = 3;
const SECTION_IS_ALIGNED: u8 = 0x80;

const FUNCTION_IS_KERNEL: u8 = 2;
const FUNCTION_HAS_HINTS: u8 = 4;
/// From this version, every kernel has hints, and every function has its arguments' attributes.
const FIRST_WITH_ATTRIBUTES: MajorMinor = MajorMinor::new(13, 5);
const MAX_ATTRIBUTE_DEPTH: u8 = 8;

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let module = Module::parse(bytes)?;
    let (strings, mut budget) = (module.strings()?, Budget::new(module.file));
    let mut kernels = Vec::new();
    // With an attribute that kpm does not know, the manifest has to list the kernels.
    for name in module.kernels().unwrap_or_default() {
        let name =
            strings.get(name).ok_or_else(|| module.file.damaged(0, "a kernel has no name"))?;
        budget.spend(name.len())?;
        kernels.push(Kernel { name: c_string(name), ..Kernel::default() });
    }
    Ok(Inspected::new(Code::TileIr(module.facts), kernels, None))
}

/// The length of the module that `bytes` start with.
pub(crate) fn length(bytes: &[u8]) -> Option<usize> {
    Module::parse(bytes).ok().map(|module| module.file.bytes.len())
}

pub(crate) struct Module<'a> {
    file: Region<'a>,
    facts: TileIr,
    sections: BTreeMap<u8, Region<'a>>,
}

impl<'a> Module<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = Region::new("Tile IR", bytes, 0);
        let [major, minor] = file.u16(8)?.to_le_bytes();
        let version = MajorMinor::new(major.into(), minor.into());
        let facts = TileIr { version, preview: file.u16(10)? & TAG_PREVIEW != 0 };
        let (mut cursor, mut sections) =
            (Cursor { region: file, at: HEADER_BYTES }, BTreeMap::new());
        loop {
            let id = cursor.byte()?;
            if id == SECTION_END {
                break;
            }
            let length = cursor.number()?;
            if id & SECTION_IS_ALIGNED != 0 {
                let alignment = cursor.number()?;
                cursor.align(alignment)?;
            }
            if sections.insert(id & !SECTION_IS_ALIGNED, cursor.take(length)?).is_some() {
                return Err(file.damaged(cursor.at, "a section is repeated"));
            }
        }
        if !sections.contains_key(&SECTION_STRINGS) {
            return Err(file.damaged(cursor.at, "it has no strings"));
        }
        Ok(Self { file: file.part("the module", 0, cursor.at)?, facts, sections })
    }

    fn section(&self, id: u8) -> Option<Cursor<'a>> {
        self.sections.get(&id).map(|&region| Cursor { region, at: 0 })
    }

    /// A count, each string's offset, and then their bytes.
    pub(crate) fn strings(&self) -> Result<Vec<&'a [u8]>> {
        let Some(mut cursor) = self.section(SECTION_STRINGS) else { return Ok(Vec::new()) };
        let count = cursor.number()?;
        cursor.align(4)?;
        let offsets = cursor.take(count.saturating_mul(4))?;
        let text = cursor.region.rest("the strings", cursor.at)?;
        let string = |index: u64| {
            let start = u64::from(offsets.u32(index * 4)?);
            let end = offsets.u32(index * 4 + 4).map_or(text.len(), u64::from);
            Ok(text.part("a string", start, end.wrapping_sub(start))?.bytes)
        };
        (0..count).map(string).collect()
    }

    /// Whether any operation points at a place in the source.
    pub(crate) fn has_locations(&self) -> bool {
        let locations = |mut cursor: Cursor<'a>| {
            let functions = cursor.number()?;
            cursor.align(4)?;
            cursor.take(functions.saturating_mul(4))?;
            let operations = cursor.number()?;
            cursor.align(8)?;
            cursor.take(operations.saturating_mul(8))
        };
        let locations = self.section(SECTION_DEBUG).map(locations);
        locations.is_some_and(|it| it.is_ok_and(|it| it.bytes.iter().any(|byte| *byte != 0)))
    }

    /// The position of each kernel's name among the strings.
    fn kernels(&self) -> Result<Vec<usize>> {
        let Some(mut cursor) = self.section(SECTION_FUNCTIONS) else { return Ok(Vec::new()) };
        let has_attributes = self.facts.version >= FIRST_WITH_ATTRIBUTES;
        let mut names = Vec::new();
        for _ in 0..cursor.number()? {
            let (name, _type, flags) = (cursor.number()?, cursor.number()?, cursor.byte()?);
            let (is_kernel, _location) = (flags & FUNCTION_IS_KERNEL != 0, cursor.number()?);
            let has_hints = flags & FUNCTION_HAS_HINTS != 0 || (is_kernel && has_attributes);
            for _ in 0..u8::from(has_hints) + u8::from(has_attributes) {
                cursor.skip_attribute(MAX_ATTRIBUTE_DEPTH)?;
            }
            let body = cursor.number()?;
            cursor.take(body)?;
            names.extend(is_kernel.then_some(name as usize));
        }
        Ok(names)
    }
}

struct Cursor<'a> {
    region: Region<'a>,
    at: u64,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, length: u64) -> Result<Region<'a>> {
        let part = self.region.part("a field", self.at, length)?;
        self.at += length;
        Ok(part)
    }

    fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.bytes[0])
    }

    /// Seven bits to a byte, from the lowest.
    fn number(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(self.region.damaged(self.at, "a number is too long"))
    }

    fn align(&mut self, alignment: u64) -> Result<()> {
        let aligned = self.at.checked_next_multiple_of(alignment).unwrap_or(u64::MAX);
        self.take(aligned - self.at).map(drop)
    }

    fn skip_attribute(&mut self, depth: u8) -> Result<()> {
        const INTEGER: u8 = 1;
        const BOOL: u8 = 3;
        const STRING: u8 = 5;
        const ARRAY: u8 = 6;
        const DICTIONARY: u8 = 10;
        const HINTS: u8 = 11;
        match self.byte()? {
            INTEGER => (0..2).try_for_each(|_| self.number().map(drop)),
            BOOL..=STRING => self.number().map(drop),
            tag @ (ARRAY | DICTIONARY | HINTS) if depth > 0 => {
                (0..self.number()?).try_for_each(|_| {
                    if tag != ARRAY {
                        self.number()?;
                    }
                    self.skip_attribute(depth - 1)
                })
            }
            _ => Err(self.region.damaged(self.at, "an attribute is of an unknown kind")),
        }
    }
}
