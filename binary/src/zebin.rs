//! Intel's zebin: an ELF file whose notes name the GPU, and whose `.ze_info` describes the kernels.

use std::collections::HashMap;

use kpm_format::Code;
use kpm_format::api::opencl::{IntelGpu, Zebin};
use kpm_format::kernel::{Kernel, Parameter};

use super::elf::Elf;
use super::error::{BinaryError, Result};
use super::inspected::{Inspected, Layout};

const NOTE_PRODUCT_FAMILY: u32 = 1;
const NOTE_TARGET_FLAGS: u32 = 3;
const NOTE_IP_VERSION: u32 = 6;
const FLAG_CHECK_STEPPING: u32 = 1 << 13;
const REBUILD: &str = "build it with `ocloc compile --format zebin -device NAME`";

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let elf = Elf::parse("zebin", bytes)?;
    let info = elf.section(".ze_info").ok_or_else(|| elf.file.damaged(0, "it has no .ze_info"))?;
    let text = str::from_utf8(info.data.bytes)
        .map_err(|error| info.data.damaged(error.valid_up_to() as u64, ".ze_info is not text"))?;
    Ok(Inspected::new(Code::Zebin(target(&elf)?), kernels(text), None))
}

fn target(elf: &Elf<'_>) -> Result<Zebin> {
    // Only this section is searched: the compiler leaves another that holds no valid notes.
    let note = |kind| -> Result<Option<u32>> {
        let Some(section) = elf.section(".note.intelgt.compat") else { return Ok(None) };
        let notes = elf.notes_in(section, "IntelGT", kind)?;
        Ok(notes.first().and_then(|note| note.desc().try_into().ok()).map(u32::from_le_bytes))
    };
    if let Some(word) = note(NOTE_IP_VERSION)?.filter(|word| *word != 0) {
        let target = IntelGpu::from_ip_version(word);
        return Ok(Zebin { target, family_only: false, steppings: None });
    }
    let target =
        note(NOTE_PRODUCT_FAMILY)?.and_then(IntelGpu::first_of_family).ok_or_else(|| {
            BinaryError::unsupported("a zebin that names no IP version or known family", REBUILD)
        })?;
    let flags = note(NOTE_TARGET_FLAGS)?.filter(|flags| flags & FLAG_CHECK_STEPPING != 0);
    let steppings = flags.map(|flags| [8, 16].map(|shift| (flags >> shift & 0x1f) as u8));
    Ok(Zebin { target, family_only: true, steppings })
}

fn kernels(ze_info: &str) -> Vec<Kernel> {
    let mut signatures: HashMap<_, _> = (items(ze_info, "kernels_misc_info:").iter())
        .filter_map(|fields| Some((value(fields, "name")?, parameters(fields)?)))
        .collect();
    let kernel = |fields: &Fields<'_>| {
        let number = |key| value(fields, key)?.parse().ok();
        // The compiler adds this one to hold the program's shared functions.
        let name =
            value(fields, "name").filter(|name| *name != "Intel_Symbol_Table_Void_Program")?;
        Some(Kernel {
            name: name.to_owned(),
            parameters: signatures.remove(name),
            registers: number("grf_count"),
            shared_bytes: number("slm_size").or(Some(0)),
            required_block: value(fields, "required_work_group_size").and_then(triple),
            subgroup_size: number("simd_size"),
            barriers: number("barrier_count"),
            ..Kernel::default()
        })
    };
    items(ze_info, "kernels:").iter().filter_map(kernel).collect()
}

/// Parsed from types such as `float*;8`. Local memory is left out, as no caller passes it.
fn parameters(fields: &Fields<'_>) -> Option<Vec<Parameter>> {
    if fields.contains(&("address_qualifier", "__local")) {
        return None;
    }
    let mut layout = Layout::default();
    let place = |(_, name): &(&str, &str)| {
        let size = name.rsplit_once(';')?.1.parse().ok().filter(|size| *size <= 8)?;
        layout.place(size, size)
    };
    fields.iter().filter(|(key, _)| *key == "type_name").map(place).collect()
}

/// Every `key: value` of a list item, at any depth, in order.
type Fields<'a> = Vec<(&'a str, &'a str)>;

/// The items of a top-level list. `.ze_info` is a subset of YAML with one key on each line.
fn items<'a>(ze_info: &'a str, heading: &str) -> Vec<Fields<'a>> {
    let lines = ze_info.lines().skip_while(|line| line.trim_end() != heading).skip(1);
    let (mut items, mut item_indent) = (Vec::<Fields<'_>>::new(), None);
    for line in lines.take_while(|line| line.is_empty() || line.starts_with([' ', '-'])) {
        let mut content = line.trim_start();
        if let Some(rest) = content.strip_prefix("- ") {
            let indent = line.len() - content.len();
            if indent == *item_indent.get_or_insert(indent) {
                items.push(Vec::new());
            }
            content = rest;
        }
        if let (Some(item), Some((key, value))) = (items.last_mut(), content.split_once(':')) {
            item.push((key, value.trim().trim_matches(['\'', '"'])));
        }
    }
    items
}

fn value<'a>(fields: &Fields<'a>, key: &str) -> Option<&'a str> {
    fields.iter().find(|field| field.0 == key).map(|field| field.1)
}

/// `[ 64, 1, 1 ]`
fn triple(text: &str) -> Option<[u32; 3]> {
    let mut numbers = text.trim_matches(['[', ']']).split(',').map(|it| it.trim().parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}
