//! AMD code objects: an ELF file with the target in its header and the kernels in a MessagePack
//! note. LLVM's `AMDGPUUsage` specifies both.

use std::collections::{HashMap, HashSet};

use kpm_format::api::devices::DEVICES;
use kpm_format::api::hip::{AmdTarget, Hsaco};
use kpm_format::kernel::{Fingerprint, Kernel, Parameter};
use kpm_format::{Code, text};
use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, SHT_NOTE, SHT_SYMTAB, STB_GLOBAL, STT_FUNC};
use object::read::elf::Sym;
use serde::Deserialize;

use super::elf::{Budget, Elf};
use super::error::{BinaryError, Result};
use super::inspected::Inspected;

const OS_ABI_HSA: u8 = 64;
const NOTE_METADATA: u32 = 32;
const DEEPEST_METADATA: usize = 16;
const RELOCATION_BYTES: usize = 24;
const REGISTER_BYTES: u32 = 4;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.target")]
    target: Option<String>,
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
    #[serde(rename = ".vgpr_count")]
    vector_registers: Option<u32>,
    #[serde(rename = ".sgpr_count")]
    scalar_registers: Option<u32>,
    #[serde(rename = ".vgpr_spill_count")]
    vector_spills: Option<u32>,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch_bytes: Option<u32>,
    #[serde(rename = ".group_segment_fixed_size")]
    shared_bytes: Option<u32>,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_threads: Option<u32>,
    #[serde(rename = ".reqd_workgroup_size")]
    required_block: Option<[u32; 3]>,
    #[serde(rename = ".wavefront_size")]
    wavefront_size: Option<u32>,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let elf = Elf::parse("AMD code object", bytes)?;
    check_linked(&elf)?;
    let version = version(&elf)?;
    let (mut named, mut kernels) = (None, Vec::new());
    for note in elf.notes("AMDGPU", NOTE_METADATA)? {
        let mut decoder = rmp_serde::Deserializer::from_read_ref(note.desc());
        decoder.set_max_depth(DEEPEST_METADATA);
        let metadata = Metadata::deserialize(&mut decoder).map_err(|error| {
            elf.damaged(SHT_NOTE, format!("its metadata: {}", text::excerpt(&error.to_string())))
        })?;
        named = named.or(metadata.target.as_deref().and_then(target_in_id));
        kernels.extend(metadata.kernels.into_iter().map(Kernel::from));
    }
    add_code_digests(&elf, &mut kernels)?;
    let target = target(&elf, version, named)?;
    let generic_version = if target.is_generic() { (elf.flags() >> 24) as u8 } else { 0 };
    let code = Code::Hsaco(Hsaco { target, version, generic_version });
    Ok(Inspected::new(code, kernels, elf.compiler()))
}

/// `ld.lld -shared` leaves symbols undefined without a word, and AMD's loader then refuses the file.
fn check_linked(elf: &Elf<'_>) -> Result<()> {
    let (table, what) = match elf.is_relocatable() {
        true => (SHT_SYMTAB, "a relocatable AMD code object"),
        false => (SHT_DYNSYM, "an AMD code object"),
    };
    let symbols = elf.symbols(table, |it| it.is_undefined(LE) && it.st_bind() == STB_GLOBAL)?;
    // Only a relocation makes the loader look for one. rocRAND lists its shared arrays with none.
    let relocations = elf.section(".rela.dyn").map_or(&[][..], |section| section.data.bytes);
    let (relocations, _) = relocations.as_chunks::<RELOCATION_BYTES>();
    let symbol_of =
        |it: &[u8; RELOCATION_BYTES]| u32::from_le_bytes([it[12], it[13], it[14], it[15]]);
    let used: HashSet<_> = relocations.iter().map(|it| symbol_of(it) as usize).collect();
    let needed = symbols.iter().filter(|it| elf.is_relocatable() || used.contains(&it.index));
    let undefined: Vec<_> = needed.map(|symbol| symbol.name).collect();
    if elf.is_relocatable() || !undefined.is_empty() {
        let hint = "link it with `ld.lld -shared` and all that it calls, or build it without `-c` \
                    and `-fgpu-rdc`";
        return Err(BinaryError::unlinked(what, &undefined, hint));
    }
    Ok(())
}

fn add_code_digests(elf: &Elf<'_>, kernels: &mut [Kernel]) -> Result<()> {
    let Some(text) = elf.section(".text") else { return Ok(()) };
    let functions = elf.symbols(SHT_DYNSYM, |symbol| symbol.st_type() == STT_FUNC)?;
    let functions: HashMap<_, _> = functions.iter().map(|symbol| (symbol.name, symbol)).collect();
    let mut budget = Budget::new(elf.file);
    for kernel in kernels {
        let instructions = functions.get(kernel.name.as_bytes()).and_then(|symbol| {
            let start = symbol.address.checked_sub(text.header.sh_addr.get(LE))?;
            text.data.part("a kernel", start, symbol.size).ok()
        });
        if let Some(instructions) = instructions.filter(|region| !region.bytes.is_empty()) {
            budget.spend(instructions.bytes.len())?;
            kernel.code = Some(Fingerprint::of(instructions.bytes));
        }
    }
    Ok(())
}

/// The target at the end of an ID such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
pub(super) fn target_in_id(id: &str) -> Option<AmdTarget> {
    id[id.find("-gfx")? + 1..].parse().ok()
}

fn version(elf: &Elf<'_>) -> Result<u8> {
    if elf.header.e_ident.os_abi.0 != OS_ABI_HSA {
        return Err(BinaryError::unsupported(
            "AMD code built for a graphics driver",
            "build it with `--target=amdgcn-amd-amdhsa`",
        ));
    }
    match elf.abi_version() {
        0 => Err(BinaryError::unsupported(
            "an AMD code object of version 2",
            "build it with `-mcode-object-version=5`",
        )),
        abi @ 1..=4 => Ok(abi + 2),
        abi => Err(BinaryError::too_new(format!("an AMD code object of ELF ABI version {abi}"))),
    }
}

/// The header decides, as in AMD's loader. `named`, from the metadata, covers newer processors.
fn target(elf: &Elf<'_>, version: u8, named: Option<AmdTarget>) -> Result<AmdTarget> {
    let flags = elf.flags();
    let machine = flags as u8;
    let Some(processor) = DEVICES.amd.iter().find(|processor| processor.machine == machine) else {
        let unknown = || BinaryError::too_new(format!("code for AMD processor {machine:#04x}"));
        return named.ok_or_else(unknown);
    };
    if let Some(named) = named.filter(|named| named.processor != processor.name) {
        let problem = format!("its header says {}, and its metadata {named}", processor.name);
        return Err(elf.file.damaged(48, problem));
    }
    // Two bits each: unsupported, any, off, on. Version 3 has one bit each, and no "any".
    let setting = |shift: u32| ((flags >> shift) & 2 != 0).then_some((flags >> shift) & 1 != 0);
    let (xnack, sramecc) = match version {
        3 => (Some(flags & 0x100 != 0), Some(flags & 0x200 != 0)),
        _ => (setting(8), setting(10)),
    };
    Ok(AmdTarget {
        processor: processor.name.clone(),
        sramecc: sramecc.filter(|_| processor.sramecc),
        xnack: xnack.filter(|_| processor.xnack),
    })
}

impl From<KernelMetadata> for Kernel {
    fn from(metadata: KernelMetadata) -> Self {
        let public = metadata.arguments.iter().filter(|a| !a.kind.starts_with("hidden_"));
        let has = |kind| metadata.arguments.iter().any(|argument| argument.kind == kind);
        // A compiler that cannot tell what a kernel uses lists every hidden argument. Only version
        // 5 and later have a block count, and leave out the unused ones.
        let lists_only_used = has("hidden_block_count_x")
            && !(has("hidden_heap_v1") && has("hidden_hostcall_buffer"));
        Self {
            syncs_grid: lists_only_used && has("hidden_multigrid_sync_arg"),
            parameters: Some(
                public.map(|a| Parameter { offset: a.offset, size: a.size }).collect(),
            ),
            name: metadata.name,
            registers: metadata.vector_registers,
            scalar_registers: metadata.scalar_registers,
            // Scalar registers spill into vector registers, not into memory.
            spill_bytes: metadata.vector_spills.map(|count| count.saturating_mul(REGISTER_BYTES)),
            stack_bytes: metadata.scratch_bytes,
            shared_bytes: metadata.shared_bytes,
            max_threads: metadata.max_threads,
            required_block: metadata.required_block,
            subgroup_size: metadata.wavefront_size,
            ..Self::default()
        }
    }
}
