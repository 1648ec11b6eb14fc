//! NVIDIA machine code: an ELF file with its facts in `.nv.info` records and in notes.

use std::collections::{BTreeMap, HashMap};

use kpm_format::api::cuda::{Cubin, CudaTarget, Sm, Suffix};
use kpm_format::kernel::{Fingerprint, Kernel, Parameter};
use kpm_format::{Code, MajorMinor, text};
use object::LittleEndian as LE;
use object::elf::{ET_EXEC, SHT_SYMTAB, STT_FUNC, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::elf::{Elf, Section};
use super::error::{BinaryError, Result};
use super::inspected::{Inspected, thread_count};
use super::region::{Region, c_string};
use super::{driver_symbols, grid_sync};

pub(super) const FORMAT: &str = "cubin";

const NOTE_OWNER: &str = "NVIDIA Corp";
const NOTE_CUDA_INFO: u32 = 1000;
const NOTE_TOOL_INFO: u32 = 2000;
/// In `st_other`: the function is a kernel.
const SYMBOL_IS_ENTRY: u8 = 0x10;
const RESERVED_SHARED_BYTES: u32 = 1024;

/// Attributes in `.nv.info` and `.nv.info.<kernel>`.
mod attribute {
    pub(super) const MAX_THREADS: u8 = 0x05;
    pub(super) const REQUIRED_BLOCK: u8 = 0x10;
    pub(super) const FRAME_BYTES: u8 = 0x11;
    pub(super) const STACK_BYTES: u8 = 0x12;
    pub(super) const PARAMETER: u8 = 0x17;
    pub(super) const REGISTERS: u8 = 0x2f;
    pub(super) const TOOLKIT: u8 = 0x37;
    pub(super) const REQUIRED_CLUSTER: u8 = 0x3d;
    pub(super) const EXPLICIT_CLUSTER: u8 = 0x3e;
    pub(super) const LARGE_PARAMETER: u8 = 0x45;
    pub(super) const BARRIERS: u8 = 0x4c;
    pub(super) const ANNOTATIONS: u8 = 0x55;
}

/// In `.nv.compat`, which has its own attribute numbers: the target has the suffix `a`.
const COMPAT_EXACT: u8 = 0x09;
/// The annotation on an instruction that spills or refills a register.
const ANNOTATION_SPILL: u32 = 1;

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let elf = Elf::parse(FORMAT, bytes)?;
    check_linked(&elf)?;
    let notes = elf.notes(NOTE_OWNER, NOTE_TOOL_INFO)?;
    let tools: Vec<Tool> = notes.iter().filter_map(|note| Tool::parse(note.desc())).collect();
    let target = target(&elf, &tools)?;
    let toolkit = toolkit(&elf, &tools)?;
    let compiler = match tools.first() {
        Some(tool) => text::excerpt(&format!("{} {}", tool.name, tool.version)),
        None => format!("CUDA {toolkit}"),
    };
    let code = Code::Cubin(Cubin { target, toolkit });
    Ok(Inspected::new(code, kernels(&elf, target.sm)?, Some(compiler)))
}

/// `nvcc -ewp` writes a type of its own, which needs a linker only for the calls that it leaves.
fn check_linked(elf: &Elf<'_>) -> Result<()> {
    if elf.header.e_type(LE) == ET_EXEC {
        return Ok(());
    }
    let is_call = |symbol: &Sym64<LE>| symbol.st_type() == STT_FUNC && symbol.is_undefined(LE);
    let calls = elf.symbols(SHT_SYMTAB, is_call)?.into_iter().map(|symbol| symbol.name);
    let undefined: Vec<_> = calls.filter(|name| !driver_symbols::is_provided(name)).collect();
    if elf.is_relocatable() || !undefined.is_empty() {
        let hint = "link it with `nvcc -dlink -cubin`, or build it without `-rdc`";
        return Err(BinaryError::unlinked("a relocatable cubin", &undefined, hint));
    }
    Ok(())
}

/// The layout follows the ABI version, never the toolkit: CUDA 12.9 writes both.
fn target(elf: &Elf<'_>, tools: &[Tool]) -> Result<CudaTarget> {
    let flags = elf.flags();
    let (sm, mut exact) = match elf.abi_version() {
        7 => (flags & 0xff, flags & 0x800 != 0),
        8 => ((flags >> 8) & 0xff, flags & 0x8 != 0),
        other => return Err(BinaryError::too_new(format!("a cubin of ELF ABI version {other}"))),
    };
    // CUDA 13 moved `a` out of the header.
    for record in records(elf.section(".nv.compat"))? {
        exact |= record.attribute == COMPAT_EXACT && record.value.bytes.first() == Some(&1);
    }
    // `f` is in no flag, only in the command line that the assembler records.
    let family_name = format!("sm_{sm}f");
    let family = tools.iter().any(|tool| tool.options.split([' ', '=']).any(|w| w == family_name));
    let suffix = match (exact, family) {
        (true, _) => Suffix::Exact,
        (_, true) => Suffix::Family,
        _ => Suffix::Plain,
    };
    let target = CudaTarget { sm: Sm(sm as u16), suffix };
    // A target that does not parse from its text form could not be read back from a release.
    let spelled = target.to_string().parse();
    spelled.map_err(|_| elf.file.damaged(48, format!("there is no target {target}")))
}

fn toolkit(elf: &Elf<'_>, tools: &[Tool]) -> Result<MajorMinor> {
    let version = |number: u32| {
        (20..1000)
            .contains(&number)
            .then(|| MajorMinor::new(number as u16 / 10, number as u16 % 10))
    };
    let in_header = version(elf.header.e_version(LE)).filter(|_| elf.abi_version() == 7);
    let in_note =
        elf.notes(NOTE_OWNER, NOTE_CUDA_INFO)?.iter().find_map(|note| match note.desc() {
            [2, 0, _, _, low, high, ..] => version(u16::from_le_bytes([*low, *high]).into()),
            _ => None,
        });
    let in_tools = tools.iter().filter_map(|tool| tool.version.parse().ok()).max();
    if let Some(toolkit) = in_header.or(in_note).or(in_tools) {
        return Ok(toolkit);
    }
    for section in elf.sections.iter().filter(|section| section.name.starts_with(b".nv.info")) {
        for record in records(Some(section))? {
            if record.attribute == attribute::TOOLKIT
                && let Some(toolkit) = version(record.value.u32(0)?)
            {
                return Ok(toolkit);
            }
        }
    }
    Err(elf.file.damaged(0, "it does not say which CUDA toolkit built it"))
}

fn kernels(elf: &Elf<'_>, sm: Sm) -> Result<Vec<Kernel>> {
    let is_kernel = |symbol: &Sym64<LE>| {
        symbol.st_type() == STT_FUNC
            && symbol.st_other().0 & SYMBOL_IS_ENTRY != 0
            && !symbol.is_undefined(LE)
    };
    let symbols = elf.symbols(SHT_SYMTAB, is_kernel)?;
    let symbols: BTreeMap<_, _> = symbols.iter().map(|s| (s.name, s.index as u32)).collect();
    let named = |prefix: &[u8]| -> HashMap<&[u8], &Section<'_>> {
        elf.sections.iter().filter_map(|s| Some((s.name.strip_prefix(prefix)?, s))).collect()
    };
    let (infos, shared, code) = (named(b".nv.info."), named(b".nv.shared."), named(b".text."));

    let mut figures = HashMap::new();
    for Record { attribute, value } in records(elf.section(".nv.info"))? {
        if let attribute::REGISTERS | attribute::STACK_BYTES | attribute::FRAME_BYTES = attribute {
            figures.insert((attribute, value.u32(0)?), value.u32(4)?);
        }
    }

    let syncs_grid = |section: &&Section<'_>| grid_sync::in_sass(section.data.bytes, sm);
    // A linked cubin keeps functions apart, and any of its kernels may call one.
    let mut functions = code.iter().filter(|(name, _)| !symbols.contains_key(*name));
    let a_function_syncs = functions.any(|(_, section)| syncs_grid(section));

    let mut kernels = Vec::new();
    for (name, symbol) in symbols {
        // A recursive kernel's stack is recorded as -1: unknown.
        let figure = |attribute| figures.get(&(attribute, symbol)).copied().filter(|n| *n != !0);
        let shared_bytes = shared.get(name).map_or(0, |section| section.header.sh_size(LE));
        let shared_bytes = u32::try_from(shared_bytes).unwrap_or(u32::MAX);
        let reserves = sm >= Sm(90) && shared_bytes >= RESERVED_SHARED_BYTES;
        // Older toolkits keep the register count only in the code section's header.
        let old_registers = code.get(name).map(|section| section.header.sh_info(LE) >> 24);
        let mut kernel = Kernel {
            name: c_string(name),
            code: code.get(name).map(|section| Fingerprint::of(section.data.bytes)),
            registers: figure(attribute::REGISTERS).or(old_registers.filter(|count| *count > 0)),
            stack_bytes: figure(attribute::STACK_BYTES),
            shared_bytes: Some(shared_bytes),
            reserved_shared_bytes: if reserves { RESERVED_SHARED_BYTES } else { 0 },
            syncs_grid: a_function_syncs || code.get(name).is_some_and(syncs_grid),
            ..Kernel::default()
        };
        let records = records(infos.get(name).copied())?;
        add_launch_facts(&mut kernel, &records)?;
        // A cubin marks the instructions that spill, but not how much, so the frame size is the
        // upper bound. Older toolkits mark nothing, so there only an empty stack rules out spills.
        kernel.spill_bytes = if records.iter().any(Record::marks_a_spill) {
            figure(attribute::FRAME_BYTES).filter(|bytes| *bytes > 0)
        } else {
            kernel.stack_bytes.filter(|bytes| *bytes == 0)
        };
        kernels.push(kernel);
    }
    Ok(kernels)
}

fn add_launch_facts(kernel: &mut Kernel, records: &[Record<'_>]) -> Result<()> {
    let mut parameters = BTreeMap::new();
    for Record { attribute, value } in records {
        let block = || Ok::<_, BinaryError>([value.u32(0)?, value.u32(4)?, value.u32(8)?]);
        match *attribute {
            attribute::MAX_THREADS => kernel.max_threads = thread_count(block()?),
            attribute::REQUIRED_BLOCK => kernel.required_block = Some(block()?),
            attribute::REQUIRED_CLUSTER => kernel.required_cluster = Some(block()?),
            attribute::EXPLICIT_CLUSTER => kernel.needs_cluster = true,
            attribute::BARRIERS => kernel.barriers = value.bytes.first().map(|n| u32::from(*n)),
            attribute::PARAMETER | attribute::LARGE_PARAMETER => {
                let packed = value.u32(8)?;
                let is_large = *attribute == attribute::LARGE_PARAMETER;
                let size = if is_large { packed & 0xffff } else { packed >> 18 };
                parameters.insert(value.u16(4)?, Parameter { offset: value.u16(6)?.into(), size });
            }
            _ => {}
        }
    }
    kernel.parameters = Some(parameters.into_values().collect());
    Ok(())
}

struct Record<'a> {
    attribute: u8,
    value: Region<'a>,
}

impl Record<'_> {
    /// Annotations are pairs of a kind and an instruction's offset.
    fn marks_a_spill(&self) -> bool {
        let (pairs, _) = self.value.bytes.as_chunks::<8>();
        self.attribute == attribute::ANNOTATIONS
            && pairs.iter().any(|pair| pair.starts_with(&ANNOTATION_SPILL.to_le_bytes()))
    }
}

/// A record is a format, an attribute and two bytes: the value, or in format 4 its length.
fn records<'a>(section: Option<&Section<'a>>) -> Result<Vec<Record<'a>>> {
    let Some(Section { data, .. }) = section else { return Ok(Vec::new()) };
    let mut records = Vec::new();
    let mut at = 0;
    while at < data.len() {
        let [format, attribute] = data.u16(at)?.to_le_bytes();
        let (start, length) = match format {
            4 => (at + 4, data.u16(at + 2)?.into()),
            _ => (at + 2, 2),
        };
        records.push(Record { attribute, value: data.part("an attribute", start, length)? });
        at = start + length;
    }
    Ok(records)
}

/// A tool that helped build the cubin, from `.note.nv.tkinfo`.
struct Tool {
    name: String,
    /// Such as `12.9.86`.
    version: String,
    options: String,
}

impl Tool {
    /// Six words, the last four of which point into the text that follows them.
    fn parse(note: &[u8]) -> Option<Self> {
        let fields = Region::new(FORMAT, note, 0);
        let string = |field| {
            let strings = note.get(24..)?;
            Some(c_string(strings.get(fields.u32(field).ok()? as usize..)?))
        };
        let version = string(12)?.rsplit_once(", V")?.1.to_owned();
        Some(Self { name: string(8)?, version, options: string(20)? })
    }
}
