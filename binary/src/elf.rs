//! The parts of ELF that cubins, AMD code objects and CPU shared objects have in common.

use object::elf::{self, FileHeader64, SectionHeader64, SectionType, Sym64};
use object::read::elf::{FileHeader, Note, SectionHeader, SectionTable};
use object::{LittleEndian as LE, StringTable};

use super::codec::Codec;
use super::error::{BinaryError, Result};
use super::region::Region;

pub(super) type Header = FileHeader64<LE>;

/// Names and sections may share bytes, but a file that reuses its bytes more than this many times
/// is designed to exhaust memory.
const MAX_SHARING: u64 = 8;

pub(crate) struct Elf<'a> {
    pub(super) file: Region<'a>,
    pub(super) header: &'a Header,
    pub(super) table: SectionTable<'a, Header>,
    pub(crate) sections: Vec<Section<'a>>,
}

pub(crate) struct Section<'a> {
    pub(crate) name: &'a [u8],
    pub(super) header: &'a SectionHeader64<LE>,
    /// Empty for a section that takes no room in the file.
    pub(crate) data: Region<'a>,
}

impl Section<'_> {
    pub(crate) fn is_code(&self) -> bool {
        self.header.sh_flags(LE).0 & elf::SHF_EXECINSTR.0 != 0
    }

    /// Its plain bytes, if it is compressed, valid, and of a size that passes `is_affordable`.
    pub(crate) fn decompressed(&self, is_affordable: impl FnOnce(u64) -> bool) -> Option<Vec<u8>> {
        let is_compressed = self.header.sh_flags(LE).0 & elf::SHF_COMPRESSED.0 != 0;
        let codec = match self.data.u32(0).ok().filter(|_| is_compressed)? {
            1 => Codec::Zlib,
            2 => Codec::Zstd,
            _ => return None,
        };
        let size = self.data.u64(8).ok()?;
        let stored = self.data.rest("the contents", 24).ok().filter(|_| is_affordable(size))?;
        codec.decompress(stored, size).ok()
    }
}

pub(super) struct Symbol<'a> {
    pub(super) index: usize,
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) name: &'a [u8],
}

impl<'a> Elf<'a> {
    pub(crate) fn parse(format: &'static str, bytes: &'a [u8]) -> Result<Self> {
        let file = Region::new(format, bytes, 0);
        file.part("the ELF header", 0, size_of::<Header>() as u64)?;
        let header = Header::parse(bytes).map_err(|error| file.damaged(0, error))?;
        for (what, at, length) in header_tables(header) {
            file.part(what, at, length)?;
        }
        let invalid = |error| file.damaged(header.e_shoff(LE), error);
        let table = header.sections(LE, bytes).map_err(invalid)?;
        let mut budget = Budget::new(file);
        let mut sections = Vec::with_capacity(table.len());
        for header in table.iter() {
            let name = table.section_name(LE, header).map_err(invalid)?;
            let (at, length) = file_range(header, name);
            let data = file.part("a section", at, length)?;
            budget.spend(name.len() + data.bytes.len())?;
            sections.push(Section { name, header, data });
        }
        Ok(Self { file, header, table, sections })
    }

    pub(super) fn abi_version(&self) -> u8 {
        self.header.e_ident.abi_version
    }

    pub(super) fn flags(&self) -> u32 {
        self.header.e_flags(LE).0
    }

    pub(super) fn is_relocatable(&self) -> bool {
        self.header.e_type(LE) == elf::ET_REL
    }

    /// Where the file ends. Whatever follows is a container's padding.
    pub(super) fn length(&self) -> usize {
        let tables = header_tables(self.header).map(|(_, at, length)| (at + length) as usize);
        let sections = self.sections.iter().map(|s| s.data.offset + s.data.bytes.len());
        // A count too large for the header is kept in the first section.
        let section_table = self.header.e_shoff(LE) as usize
            + self.sections.len() * size_of::<SectionHeader64<LE>>();
        let end = sections.chain(tables).fold(section_table, usize::max);
        end.clamp(size_of::<Header>(), self.file.bytes.len())
    }

    pub(super) fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    /// The symbols that pass `wanted`, from the table of type `kind`.
    pub(super) fn symbols(
        &self,
        kind: SectionType,
        wanted: impl Fn(&Sym64<LE>) -> bool,
    ) -> Result<Vec<Symbol<'a>>> {
        let invalid = |error| self.damaged(kind, error);
        let table = self.table.symbols(LE, self.file.bytes, kind).map_err(invalid)?;
        let mut budget = Budget::new(self.file);
        let mut symbols = Vec::new();
        for (index, symbol) in table.iter().enumerate().filter(|(_, symbol)| wanted(symbol)) {
            let name = table.symbol_name(LE, symbol).map_err(invalid)?;
            budget.spend(name.len())?;
            let (address, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            symbols.push(Symbol { index, address, size, name });
        }
        Ok(symbols)
    }

    /// The notes of one owner and type.
    pub(super) fn notes(&self, owner: &str, kind: u32) -> Result<Vec<Note<'a, Header>>> {
        let mut found = Vec::new();
        for section in &self.sections {
            found.extend(self.notes_in(section, owner, kind)?);
        }
        Ok(found)
    }

    pub(super) fn notes_in(
        &self,
        section: &Section<'a>,
        owner: &str,
        kind: u32,
    ) -> Result<Vec<Note<'a, Header>>> {
        // An empty section's header may still state a size, which was not charged to the budget.
        if section.data.bytes.is_empty() {
            return Ok(Vec::new());
        }
        let invalid = |error| section.data.damaged(0, error);
        let notes = section.header.notes(LE, self.file.bytes).map_err(invalid)?;
        let mut found = Vec::new();
        for note in notes.into_iter().flatten() {
            let note = note.map_err(invalid)?;
            if note.name() == owner.as_bytes() && note.n_type(LE).0 == kind {
                found.push(note);
            }
        }
        Ok(found)
    }

    /// The compiler's line in `.comment`, which holds the linker's line too.
    pub(super) fn compiler(&self) -> Option<String> {
        let lines = self.section(".comment")?.data.bytes.split(|byte| *byte == 0);
        let mut lines = lines.filter_map(|line| str::from_utf8(line).ok());
        // Start-up files from GCC are linked into what other compilers build.
        let line = (lines.clone().find(|line| line.contains("clang") || line.contains("rustc")))
            .or_else(|| lines.find(|line| !line.is_empty() && !line.starts_with("Linker:")))?;
        Some(kpm_format::text::excerpt(line))
    }

    /// An error at the offset of the first section of type `kind`.
    pub(super) fn damaged(&self, kind: SectionType, problem: impl ToString) -> BinaryError {
        let section = self.sections.iter().find(|section| section.header.sh_type(LE) == kind);
        section.map_or(self.file, |section| section.data).damaged(0, problem)
    }

    /// The string table that is section `index`.
    pub(super) fn strings(&self, index: object::SectionIndex) -> Result<StringTable<'a>> {
        let strings = self.table.strings(LE, self.file.bytes, index);
        strings.map_err(|error| self.damaged(elf::SHT_STRTAB, error))
    }
}

fn header_tables(header: &Header) -> [(&'static str, u64, u64); 2] {
    let length = |count: u16, size: u16| u64::from(count) * u64::from(size);
    let sections = length(header.e_shnum(LE), header.e_shentsize(LE));
    let segments = length(header.e_phnum(LE), header.e_phentsize(LE));
    [
        ("the section table", header.e_shoff(LE), sections),
        ("the program header table", header.e_phoff(LE), segments),
    ]
}

fn file_range(header: &SectionHeader64<LE>, name: &[u8]) -> (u64, u64) {
    // NVIDIA gives some sections that take no room its own type instead of `NOBITS`.
    let name = name.strip_prefix(b".nv.merc").unwrap_or(name);
    let is_memory = name.starts_with(b".nv.shared.")
        || name.starts_with(b".nv.local.")
        || matches!(name, b".nv.global" | b".nv_debug.shared");
    let is_empty = is_memory || header.sh_type(LE) == elf::SHT_NULL;
    header.file_range(LE).filter(|_| !is_empty).unwrap_or_default()
}

/// Keeps the work done on a file in proportion to its size.
pub(super) struct Budget<'a> {
    file: Region<'a>,
    left: u64,
}

impl<'a> Budget<'a> {
    pub(super) fn new(file: Region<'a>) -> Self {
        Self { file, left: file.len() * MAX_SHARING }
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.left.checked_sub(bytes as u64);
        self.left = left.ok_or_else(|| self.file.damaged(0, "its sections or names overlap"))?;
        Ok(())
    }
}
