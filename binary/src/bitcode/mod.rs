//! LLVM bitcode. Only a module's outline is read, never its functions' bodies. The numbers are
//! those of LLVM's `LLVMBitCodes.h`.

pub(crate) mod legacy;
mod stream;
pub(crate) mod texts;

use std::collections::BTreeMap;

use kpm_format::api::bitcode::{Bitcode, BitcodeTarget};
use kpm_format::kernel::Kernel;
use kpm_format::{Code, text};

use self::stream::{Bits, Block, Item, Record, Stream};
use super::elf::Budget;
use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::region::{Region, c_string};

pub(crate) const MAGIC: &[u8] = b"BC\xc0\xde";

const BLOCK_MODULE: u64 = 8;
const BLOCK_ATTRIBUTES: u64 = 10;
const BLOCK_CONSTANTS: u64 = 11;
const BLOCK_IDENTIFICATION: u64 = 13;
const BLOCK_METADATA: u64 = 15;
const BLOCK_STRINGS: u64 = 23;

const MODULE_TRIPLE: u64 = 2;
const MODULE_FUNCTION: u64 = 8;
/// Variables, functions, aliases and indirect functions. Each gets a value number.
const MODULE_GLOBALS: [u64; 4] = [7, MODULE_FUNCTION, 14, 15];
const CONSTANT_SET_TYPE: u64 = 1;
const CONSTANT_INTEGER: u64 = 4;
const METADATA_VALUE: u64 = 2;
const METADATA_NODE: u64 = 3;
const METADATA_STRINGS: u64 = 35;
/// Names, kinds, attachments and indexes. They get no node number.
const METADATA_UNNUMBERED: [u64; 6] = [4, 6, 10, 36, 38, 39];

const ATTRIBUTE_WITH_VALUE: u8 = 4;
const CONVENTION_AMD_KERNEL: u64 = 91;
/// External, weak and weak ODR.
const EXPORTED_LINKAGES: [u64; 3] = [0, 16, 17];
const VISIBILITY_HIDDEN: u64 = 1;
/// LLVM 19 renamed the flag.
const OBJECT_VERSION_FLAGS: [&[u8]; 2] =
    [b"amdhsa_code_object_version", b"amdgpu_code_object_version"];
/// The first version that keeps names in a string table.
const OLDEST_LLVM: u16 = 5;
/// An abbreviation can declare a function in three bits. One with a body takes far more.
const FUNCTION_COST: usize = 64;

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let file = Region::new("LLVM bitcode", bytes, 0);
    let mut stream = Stream::default();
    let mut blocks = Block::outermost(file.rest("the blocks", MAGIC.len() as u64)?);
    let (mut producer, mut module, mut strings) = (None, None, None);
    while let Some(Item::Block(mut block)) = stream.next(&mut blocks)? {
        match block.id {
            BLOCK_IDENTIFICATION => producer = stream.next_record(&mut block)?,
            BLOCK_MODULE if module.is_some() => {
                let what = "LLVM bitcode with several modules";
                return Err(BinaryError::unsupported(what, "join them with `llvm-link`"));
            }
            BLOCK_MODULE => module = Some(block),
            BLOCK_STRINGS => strings = stream.next_record(&mut block)?.and_then(|r| r.blob),
            _ => {}
        }
    }
    let lacks = |what| file.damaged(file.len(), format!("it has no {what}"));
    let producer = c_string(&narrowed(&producer.ok_or_else(|| lacks("producer"))?));
    let (llvm, version) = llvm_version(&producer)?;
    let outline = Outline::read(&mut stream, module.ok_or_else(|| lacks("module"))?)?;
    let strings = strings.ok_or_else(|| lacks("string table"))?;
    let target = target_of(&outline.triple)?;
    if let Some(attribute) = outline.target_attribute {
        return Err(BinaryError::TargetInBitcode { attribute, llvm });
    }

    let is_amd = target == BitcodeTarget::Amdgcn;
    let mut budget = Budget::new(file);
    let mut kernels = Vec::new();
    for function in outline.exported.iter().filter(|function| function.is_amd_kernel == is_amd) {
        let name = strings.part("a function's name", function.name_at, function.name_length)?.bytes;
        budget.spend(name.len() + FUNCTION_COST)?;
        kernels.push(Kernel { name: c_string(name), ..Kernel::default() });
    }
    let object_version = outline.object_version.filter(|_| is_amd);
    let code = Code::Bitcode(Bitcode { target, llvm, object_version });
    Ok(Inspected::new(code, kernels, Some(format!("LLVM {}", text::excerpt(version)))))
}

/// The major and the whole version, from a producer such as `LLVM19.1.7`.
fn llvm_version(producer: &str) -> Result<(u16, &str)> {
    let version = producer.strip_prefix("LLVM").unwrap_or_default();
    match version.split('.').next().and_then(|major| major.parse().ok()) {
        Some(major @ OLDEST_LLVM..) => Ok((major, version)),
        _ => Err(BinaryError::unsupported(
            format!("LLVM bitcode written by `{}`", text::excerpt(producer)),
            "build it with a current clang from LLVM or ROCm",
        )),
    }
}

fn target_of(triple: &str) -> Result<BitcodeTarget> {
    let is_linux = matches!(triple.rsplit_once("-linux"), Some((_, "" | "-gnu" | "-musl")));
    match triple.split_once('-') {
        Some(("amdgcn", system)) if system.starts_with("amd-amdhsa") => Ok(BitcodeTarget::Amdgcn),
        Some(("x86_64", _)) if is_linux => Ok(BitcodeTarget::X86_64),
        Some(("aarch64", _)) if is_linux => Ok(BitcodeTarget::Aarch64),
        None if triple.is_empty() => Err(BinaryError::unsupported(
            "LLVM bitcode that has no target triple",
            "check that the command which made it succeeded",
        )),
        _ => Err(BinaryError::unsupported(
            format!("LLVM bitcode for `{}`", text::excerpt(triple)),
            "bitcode is for `amdgcn-amd-amdhsa`, or for Linux on x86-64 or aarch64; \
             compile any other to PTX, SPIR-V or a binary",
        )),
    }
}

/// A record that holds text has one operand for each byte.
fn narrowed(record: &Record<'_>) -> Vec<u8> {
    record.operands.iter().map(|operand| u8::try_from(*operand).unwrap_or(u8::MAX)).collect()
}

/// One record holds all of a block's strings: their lengths, and then their bytes.
fn metadata_strings(record: &Record<'_>, mut visitor: impl FnMut(&[u8])) -> Result<()> {
    if let (&[count, mut at], Some(blob)) = (&record.operands[..], record.blob) {
        let mut lengths = Bits::new(blob.part("the strings' lengths", 0, at)?);
        for _ in 0..count {
            let string = blob.part("a string", at, lengths.variable(6)?)?;
            at += string.len();
            visitor(string.bytes);
        }
    }
    Ok(())
}

struct Function {
    name_at: u64,
    name_length: u64,
    is_amd_kernel: bool,
}

#[derive(Default)]
struct Outline {
    triple: String,
    /// An attribute that ties a function to a processor, as LLVM prints it.
    target_attribute: Option<String>,
    exported: Vec<Function>,
    object_version: Option<u8>,
    values: u64,
    /// Keyed by value number.
    integers: BTreeMap<u64, u64>,
}

impl Outline {
    fn read(stream: &mut Stream, mut module: Block<'_>) -> Result<Self> {
        let mut outline = Self::default();
        while let Some(item) = stream.next(&mut module)? {
            match item {
                Item::Record(record) => outline.note(&record),
                Item::Block(block) => match block.id {
                    BLOCK_ATTRIBUTES => outline.read_attributes(stream, block)?,
                    BLOCK_CONSTANTS => outline.read_constants(stream, block)?,
                    BLOCK_METADATA => outline.read_flags(stream, block)?,
                    _ => {}
                },
            }
        }
        Ok(outline)
    }

    fn note(&mut self, record: &Record<'_>) {
        self.values += u64::from(MODULE_GLOBALS.contains(&record.code));
        match (record.code, &record.operands[..]) {
            (MODULE_TRIPLE, _) => self.triple = c_string(&narrowed(record)),
            // The zero says that it has a body.
            (
                MODULE_FUNCTION,
                &[at, length, _, convention, 0, linkage, _, _, _, visibility, ..],
            ) if EXPORTED_LINKAGES.contains(&linkage) => {
                let is_amd_kernel = convention == CONVENTION_AMD_KERNEL;
                if is_amd_kernel || visibility != VISIBILITY_HIDDEN {
                    self.exported.push(Function {
                        name_at: at,
                        name_length: length,
                        is_amd_kernel,
                    });
                }
            }
            _ => {}
        }
    }

    /// Searches for the keys, since each LLVM adds attribute kinds that a parser could not skip.
    fn read_attributes(&mut self, stream: &mut Stream, mut block: Block<'_>) -> Result<()> {
        while self.target_attribute.is_none()
            && let Some(group) = stream.next_record(&mut block)?
        {
            let group = narrowed(&group);
            self.target_attribute = ["target-cpu", "target-features"].iter().find_map(|key| {
                let start = [&[ATTRIBUTE_WITH_VALUE], key.as_bytes(), &[0]].concat();
                let value = c_string(&group[memchr::memmem::find(&group, &start)? + start.len()..]);
                Some(format!("\"{key}\"=\"{}\"", text::excerpt(&value)))
            });
        }
        Ok(())
    }

    fn read_constants(&mut self, stream: &mut Stream, mut block: Block<'_>) -> Result<()> {
        while let Some(constant) = stream.next_record(&mut block)? {
            if let (CONSTANT_INTEGER, [signed]) = (constant.code, &constant.operands[..]) {
                // The lowest bit is the sign.
                self.integers.insert(self.values, signed >> 1);
            }
            self.values += u64::from(constant.code != CONSTANT_SET_TYPE);
        }
        Ok(())
    }

    /// Finds `!{i32 1, !"amdhsa_code_object_version", i32 500}`. Nodes refer to one another by
    /// numbers that count from 1, strings first.
    fn read_flags(&mut self, stream: &mut Stream, mut block: Block<'_>) -> Result<()> {
        let (mut number, mut flag, mut integers) = (0, None, BTreeMap::new());
        while let Some(record) = stream.next_record(&mut block)? {
            if record.code == METADATA_STRINGS {
                metadata_strings(&record, |string| {
                    number += 1;
                    if OBJECT_VERSION_FLAGS.contains(&string) {
                        flag = Some(number);
                    }
                })?;
            } else if !METADATA_UNNUMBERED.contains(&record.code) {
                number += 1;
                match (record.code, &record.operands[..]) {
                    (METADATA_VALUE, [_, value]) => {
                        integers.extend(self.integers.get(value).map(|value| (number, *value)));
                    }
                    (METADATA_NODE, &[_, name, value]) if Some(name) == flag => {
                        let hundreds = integers.get(&value).map(|value| value / 100);
                        self.object_version = hundreds.and_then(|version| version.try_into().ok());
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
