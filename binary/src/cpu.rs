//! CPU shared objects, whose kernels are the functions that they export.

use kpm_format::api::cpu::{Libc, Machine, Os, SharedObject};
use kpm_format::kernel::Kernel;
use kpm_format::{Code, MajorMinor};
use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::{FileHeader, Sym};

use super::elf::{Budget, Elf};
use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::region::c_string;

const NOTE_GNU_PROPERTY: u32 = 5;
/// In `DT_FLAGS_1`: a position-independent program, which is `ET_DYN` like a library.
const FLAG_PROGRAM: u64 = 0x0800_0000;
/// No 64-bit glibc is older.
const OLDEST_GLIBC: MajorMinor = MajorMinor::new(2, 2);

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let elf = Elf::parse("shared object", bytes)?;
    let dynamic = Dynamic::read(&elf)?;
    if elf.header.e_type(LE) != elf::ET_DYN || dynamic.is_program {
        return Err(BinaryError::unsupported(
            if elf.is_relocatable() { "an unlinked CPU object file" } else { "a CPU program" },
            "link CPU kernels with `-shared -fPIC`; `kpm import` takes GPU code out of host files",
        ));
    }
    if elf.sections.is_empty() {
        return Err(BinaryError::unsupported(
            "a shared object without section headers",
            "use the file as the linker wrote it, or after a plain `strip`",
        ));
    }
    let is_x86 = elf.header.e_machine(LE) == elf::EM_X86_64;
    let level = if is_x86 { x86_level(&elf)? } else { None };
    let machine =
        if is_x86 { Machine::X86_64 { level: level.unwrap_or(1) } } else { Machine::Aarch64 };
    let libc = glibc_floor(&elf)?.map(Libc::Glibc).or(dynamic.libc);
    let code = Code::Cpu(SharedObject { target: machine.into(), os: Os::Linux, libc });
    let mut inspected = Inspected::new(code, exported_functions(&elf)?, elf.compiler());
    inspected.level_is_unknown = is_x86 && level.is_none();
    Ok(inspected)
}

/// The level that `gcc -mneeded` or `ld -z x86-64-v3` records, one bit for each.
fn x86_level(elf: &Elf<'_>) -> Result<Option<u8>> {
    let invalid = |error| elf.damaged(elf::SHT_NOTE, error);
    let mut levels = 0;
    for note in elf.notes("GNU", NOTE_GNU_PROPERTY)? {
        for property in note.gnu_properties(LE).into_iter().flatten() {
            let property = property.map_err(invalid)?;
            if property.pr_type() == elf::GNU_PROPERTY_X86_ISA_1_NEEDED {
                levels |= property.data_u32(LE).map_err(invalid)?;
            }
        }
    }
    match levels.checked_ilog2().map(|bit| bit as u8 + 1) {
        Some(level @ 5..) => Err(BinaryError::too_new(format!("code for x86-64-v{level}"))),
        level => Ok(level),
    }
}

/// The newest glibc among the symbol versions that the object needs.
pub(crate) fn glibc_floor(elf: &Elf<'_>) -> Result<Option<MajorMinor>> {
    let invalid = |error| elf.damaged(elf::SHT_GNU_VERNEED, error);
    let Some((libraries, link)) = elf.table.gnu_verneed(LE, elf.file.bytes).map_err(invalid)?
    else {
        return Ok(None);
    };
    let strings = elf.strings(link)?;
    let mut budget = Budget::new(elf.file);
    let mut floor = None;
    for library in libraries {
        for version in library.map_err(invalid)?.1 {
            let version = version.map_err(invalid)?;
            let name = version.name(LE, strings).map_err(invalid)?;
            budget.spend(size_of_val(version) + name.len())?;
            floor = floor.max(match name.strip_prefix(b"GLIBC_") {
                Some(b"ABI_DT_RELR") => Some(MajorMinor::new(2, 36)),
                Some(number) => c_string(number).parse().ok(),
                None => None,
            });
        }
    }
    Ok(floor)
}

#[derive(Default)]
struct Dynamic {
    is_program: bool,
    /// The C library that it is linked against.
    libc: Option<Libc>,
}

impl Dynamic {
    fn read(elf: &Elf<'_>) -> Result<Self> {
        let invalid = |error| elf.damaged(elf::SHT_DYNAMIC, error);
        let table = elf.table.dynamic_table(LE, elf.file.bytes).map_err(invalid)?;
        let mut budget = Budget::new(elf.file);
        let mut dynamic = Self::default();
        for entry in &table {
            if entry.tag == elf::DT_FLAGS_1 {
                dynamic.is_program = entry.val & FLAG_PROGRAM != 0;
            } else if entry.tag == elf::DT_NEEDED {
                let library = table.string(entry).map_err(invalid)?;
                budget.spend(library.len())?;
                if library == b"libc.so.6" {
                    dynamic.libc = Some(Libc::Glibc(OLDEST_GLIBC));
                } else if library == b"libc.so" || library.starts_with(b"libc.musl-") {
                    dynamic.libc = Some(Libc::Musl);
                }
            }
        }
        Ok(dynamic)
    }
}

fn exported_functions(elf: &Elf<'_>) -> Result<Vec<Kernel>> {
    let is_exported = |symbol: &Sym64<LE>| {
        [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type())
            && [elf::STV_DEFAULT, elf::STV_PROTECTED].contains(&symbol.st_visibility())
            && !symbol.is_local()
            && !symbol.is_undefined(LE)
    };
    let symbols = elf.symbols(elf::SHT_DYNSYM, is_exported)?.into_iter();
    let functions = symbols.filter(|symbol| !matches!(symbol.name, b"_init" | b"_fini"));
    Ok(functions
        .map(|symbol| Kernel { name: c_string(symbol.name), ..Kernel::default() })
        .collect())
}
