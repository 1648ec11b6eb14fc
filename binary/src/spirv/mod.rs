//! SPIR-V. Three dialects share its magic number, and they are not interchangeable.

use std::collections::{HashMap, HashSet};

use kpm_format::api::hip::AmdgcnSpirv;
use kpm_format::kernel::{Kernel, Parameter};
use kpm_format::{Code, MajorMinor};

use self::globals::Globals;
use self::usage::Usage;
use super::error::{BinaryError, Result};
use super::inspected::{Inspected, Layout, thread_count};
use super::region::{Region, c_string};

mod globals;
mod opencl;
mod usage;
pub(super) mod vulkan;

pub(crate) const MAGIC: &[u8] = b"\x03\x02\x23\x07";

const HEADER_BYTES: u64 = 20;
/// The generator version by which LLVM marks a module for `spirv64-amd-amdhsa`.
const AMDGCN_GENERATOR: u16 = 0xffff;
const CAPABILITY_KERNEL: u32 = 6;
const DECORATION_LINKAGE: u32 = 41;
const LINKAGE_IMPORT: u32 = 1;
const BUILT_IN_PREFIXES: [&str; 5] = ["_", "intel_", "llvm.", "printf", "spirv."];
const MODE_LOCAL_SIZE: u32 = 17;
const MODE_SUBGROUP_SIZE: u32 = 35;
const MODE_MAX_WORKGROUP_SIZE: u32 = 5893;
const STORAGE_CROSS_WORKGROUP: u32 = 5;
const STORAGE_GENERIC: u32 = 8;
/// Limits kernels times instructions, since each kernel may reach every instruction.
const MAX_USAGE_STEPS: usize = 1 << 26;

mod op {
    pub(super) const MEMORY_MODEL: u16 = 14;
    pub(super) const ENTRY_POINT: u16 = 15;
    pub(super) const EXECUTION_MODE: u16 = 16;
    pub(super) const CAPABILITY: u16 = 17;
    pub(super) const TYPE_INT: u16 = 21;
    pub(super) const TYPE_FLOAT: u16 = 22;
    pub(super) const TYPE_POINTER: u16 = 32;
    pub(super) const FUNCTION: u16 = 54;
    pub(super) const FUNCTION_PARAMETER: u16 = 55;
    pub(super) const FUNCTION_END: u16 = 56;
    pub(super) const FUNCTION_CALL: u16 = 57;
    pub(super) const DECORATE: u16 = 71;
    /// Line numbers, and instructions of an extended set.
    pub(super) const BETWEEN_FUNCTIONS: [u16; 3] = [8, 12, 317];
}

pub(super) fn read(bytes: &[u8]) -> Result<Inspected> {
    let module = Module::parse(bytes)?;
    module.check_linked()?;
    match module.dialect() {
        Dialect::Amdgcn => {
            let code = Code::AmdgcnSpirv(AmdgcnSpirv { version: module.version });
            Ok(Inspected::new(code, module.kernels()?, None))
        }
        Dialect::OpenCl => opencl::read(&module),
        Dialect::Vulkan => vulkan::read(&module),
    }
}

/// Whether a capability follows the header, as in every module.
pub(crate) fn has_header(rest: Region<'_>) -> bool {
    rest.u16(HEADER_BYTES) == Ok(op::CAPABILITY) && rest.u16(HEADER_BYTES + 2) == Ok(2)
}

/// The length of the module that `rest` starts with: up to the end of its last function. The error
/// is how many bytes were examined.
pub(crate) fn length(rest: Region<'_>) -> std::result::Result<usize, usize> {
    let (mut at, mut last, mut end, mut is_inside) = (HEADER_BYTES, HEADER_BYTES, None, true);
    while let (Ok(opcode), Ok(words @ 1..)) = (rest.u16(at), rest.u16(at + 2)) {
        match opcode {
            _ if rest.bytes[at as usize..].starts_with(MAGIC) => break,
            op::FUNCTION if words == 5 => is_inside = true,
            op::FUNCTION_END => (is_inside, end) = (false, Some(at + 4)),
            _ if is_inside || op::BETWEEN_FUNCTIONS.contains(&opcode) => {}
            _ => break,
        }
        (last, at) = (at, at + u64::from(words) * 4);
    }
    end.map(|end| end as usize).ok_or(last as usize)
}

enum Dialect {
    Amdgcn,
    OpenCl,
    Vulkan,
}

pub(crate) struct Module<'a> {
    version: MajorMinor,
    generator_version: u16,
    pub(crate) instructions: Vec<Instruction<'a>>,
}

pub(crate) struct Instruction<'a> {
    pub(crate) opcode: u16,
    operands: Region<'a>,
}

impl Instruction<'_> {
    fn word(&self, index: u64) -> Result<u32> {
        self.operands.u32(index * 4)
    }

    pub(crate) fn string(&self, index: u64) -> Result<String> {
        Ok(c_string(self.operands.rest("a string", index * 4)?.bytes))
    }
}

impl<'a> Module<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = Region::new("SPIR-V", bytes, 0);
        let header = file.part("the header", 0, HEADER_BYTES)?;
        let [_, minor, major, _] = header.u32(4)?.to_le_bytes();
        let mut instructions = Vec::new();
        let mut at = HEADER_BYTES;
        while at < file.len() {
            let (opcode, words) = (file.u16(at)?, u64::from(file.u16(at + 2)?));
            if words == 0 {
                return Err(file.damaged(at, "an instruction has no length"));
            }
            let operands = file.part("an instruction", at + 4, (words - 1) * 4)?;
            instructions.push(Instruction { opcode, operands });
            at += words * 4;
        }
        let module = Self {
            version: MajorMinor::new(major.into(), minor.into()),
            generator_version: header.u16(8)?,
            instructions,
        };
        if module.all(op::MEMORY_MODEL).next().is_none()
            || module.all(op::FUNCTION).count() != module.all(op::FUNCTION_END).count()
        {
            return Err(file.damaged(at, "the module is incomplete"));
        }
        Ok(module)
    }

    fn all(&self, opcode: u16) -> impl Iterator<Item = &Instruction<'a>> {
        self.instructions.iter().filter(move |instruction| instruction.opcode == opcode)
    }

    /// A driver provides built-in functions, whose names are mangled or have a known prefix.
    fn check_linked(&self) -> Result<()> {
        let called: HashSet<_> = self.all(op::FUNCTION_CALL).flat_map(|it| it.word(2)).collect();
        for decoration in self.all(op::DECORATE) {
            let last = (decoration.operands.len() / 4).saturating_sub(1);
            if decoration.word(1) == Ok(DECORATION_LINKAGE)
                && decoration.word(last) == Ok(LINKAGE_IMPORT)
                && called.contains(&decoration.word(0)?)
            {
                let name = decoration.string(2)?;
                if !BUILT_IN_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                    let hint = "link it with `spirv-link`, or compile it with what it calls";
                    return Err(BinaryError::unlinked("SPIR-V", &[name.as_bytes()], hint));
                }
            }
        }
        Ok(())
    }

    fn dialect(&self) -> Dialect {
        if !self.all(op::CAPABILITY).any(|capability| capability.word(0) == Ok(CAPABILITY_KERNEL)) {
            Dialect::Vulkan
        } else if self.generator_version == AMDGCN_GENERATOR {
            Dialect::Amdgcn
        } else {
            Dialect::OpenCl
        }
    }

    fn kernels(&self) -> Result<Vec<Kernel>> {
        let mut signatures = self.signatures()?;
        let mut kernels = HashMap::new();
        for entry in self.all(op::ENTRY_POINT) {
            let missing = || entry.operands.damaged(0, "an entry point has no function of its own");
            let parameters = signatures.remove(&entry.word(1)?).ok_or_else(missing)?;
            let kernel = Kernel { name: entry.string(2)?, parameters, ..Kernel::default() };
            kernels.insert(entry.word(1)?, kernel);
        }
        for mode in self.all(op::EXECUTION_MODE) {
            let Some(kernel) = kernels.get_mut(&mode.word(0)?) else { continue };
            let block = || Ok::<_, BinaryError>([mode.word(2)?, mode.word(3)?, mode.word(4)?]);
            match mode.word(1)? {
                MODE_LOCAL_SIZE => kernel.required_block = Some(block()?),
                MODE_SUBGROUP_SIZE => kernel.subgroup_size = Some(mode.word(2)?),
                MODE_MAX_WORKGROUP_SIZE => kernel.max_threads = thread_count(block()?),
                _ => {}
            }
        }
        self.add_shared_bytes(&mut kernels);
        let mut kernels: Vec<_> = kernels.into_iter().collect();
        kernels.sort_by_key(|(function, _)| *function);
        Ok(kernels.into_iter().map(|(_, kernel)| kernel).collect())
    }

    /// Sums the workgroup variables that each kernel reaches. The size may stay unknown.
    fn add_shared_bytes(&self, kernels: &mut HashMap<u32, Kernel>) -> Option<()> {
        if kernels.len().saturating_mul(self.instructions.len()) > MAX_USAGE_STEPS {
            return None;
        }
        let globals = Globals::read(self).ok()?;
        let usage = Usage::read(self, &globals).ok()?;
        for (function, kernel) in kernels {
            // AMD's compiler gives a dynamic array the maximum length.
            let bytes = usage.of(*function).and_then(|uses| uses.shared_bytes(&globals, false));
            kernel.shared_bytes = bytes.filter(|bytes| *bytes < u32::MAX);
        }
        Some(())
    }

    /// Each function's parameters, where all are numbers or pointers to device memory. How a
    /// structure is passed is up to the compiler that finishes the module.
    fn signatures(&self) -> Result<HashMap<u32, Option<Vec<Parameter>>>> {
        let mut sizes = HashMap::new();
        let mut signatures = HashMap::new();
        for (index, instruction) in self.instructions.iter().enumerate() {
            let word = |index| instruction.word(index);
            match instruction.opcode {
                op::TYPE_INT | op::TYPE_FLOAT => _ = sizes.insert(word(0)?, word(1)? / 8),
                op::TYPE_POINTER
                    if matches!(word(1)?, STORAGE_CROSS_WORKGROUP | STORAGE_GENERIC) =>
                {
                    sizes.insert(word(0)?, 8);
                }
                op::FUNCTION => {
                    let mut layout = Layout::default();
                    let parameters = self.instructions[index + 1..]
                        .iter()
                        .take_while(|next| next.opcode == op::FUNCTION_PARAMETER)
                        .map(|parameter| {
                            let size = *sizes.get(&parameter.word(0).ok()?)?;
                            layout.place(size, size)
                        });
                    signatures.insert(word(1)?, parameters.collect());
                }
                _ => {}
            }
        }
        Ok(signatures)
    }
}
