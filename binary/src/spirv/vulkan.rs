//! The Vulkan dialect. An entry point has no parameters: it takes its arguments through global
//! variables, which are descriptors and one block of push constants.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kpm_format::Code;
use kpm_format::api::vulkan::VulkanSpirv;
use kpm_format::kernel::Kernel;
use kpm_format::limits::Limit;

use super::globals::{Globals, Type};
use super::usage::{Usage, Uses};
use super::{MODE_LOCAL_SIZE, Module, op};
use crate::error::{BinaryError, Result};
use crate::inspected::Inspected;

const OP_EXTENSION: u16 = 10;
const OP_EXECUTION_MODE_ID: u16 = 331;
const MODE_LOCAL_SIZE_ID: u32 = 38;
const MODEL_COMPUTE: u32 = 5;
const CAPABILITY_EXPLICIT_WORKGROUP_LAYOUT: u32 = 4428;
/// Each entry point is followed through the whole module, so their number bounds the work.
const ENTRY_POINTS: Limit = Limit::new("entry points in a Vulkan module", 256);
/// Devices take 256 bytes of push constants, and a few take 4,096.
const PUSH_CONSTANTS: Limit = Limit::new("push constants of an entry point", 4096);

mod storage {
    pub(super) const UNIFORM_CONSTANT: u32 = 0;
    pub(super) const UNIFORM: u32 = 2;
    pub(super) const PUSH_CONSTANT: u32 = 9;
    pub(super) const STORAGE_BUFFER: u32 = 12;
}

/// What a pipeline must provide to one compute entry point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShaderInterface {
    pub name: String,
    pub block: [Extent; 3],
    /// Without padding, and with specialization constants at their defaults.
    pub shared_bytes: Option<u32>,
    /// All that the module declares, in ascending order.
    pub bindings: Vec<Binding>,
    /// In the order of their offsets. A vector counts as its components.
    pub constants: Vec<PushConstant>,
}

/// One dimension of a workgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub threads: u32,
    /// The specialization constant that can change it.
    pub constant: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub set: u32,
    pub binding: u32,
    pub descriptor: Descriptor,
    pub used: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor {
    StorageBuffer,
    UniformBuffer,
    /// An image, a sampler, or an array of descriptors.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PushConstant {
    pub offset: u32,
    /// `None` for an array, matrix, structure or pointer.
    pub number: Option<NumberType>,
    pub used: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NumberType {
    pub bytes: u32,
    pub is_float: bool,
}

/// The compute entry points of a Vulkan SPIR-V module.
pub fn shader_interfaces(bytes: &[u8]) -> Result<Vec<ShaderInterface>> {
    interfaces(&Module::parse(bytes)?)
}

pub(super) fn read(module: &Module<'_>) -> Result<Inspected> {
    let kernel = |interface: ShaderInterface| Kernel {
        name: interface.name,
        shared_bytes: interface.shared_bytes,
        required_block: (interface.block.iter().all(|extent| extent.constant.is_none()))
            .then(|| interface.block.map(|extent| extent.threads)),
        ..Kernel::default()
    };
    let kernels = interfaces(module)?.into_iter().map(kernel).collect();
    let mut modes = module.all(OP_EXECUTION_MODE_ID);
    let code = VulkanSpirv {
        version: module.version,
        capabilities: module.all(op::CAPABILITY).map(|it| it.word(0)).collect::<Result<_>>()?,
        extensions: module.all(OP_EXTENSION).map(|it| it.string(0)).collect::<Result<_>>()?,
        local_size_id: modes.any(|mode| mode.word(1) == Ok(MODE_LOCAL_SIZE_ID)),
    };
    Ok(Inspected::new(Code::VulkanSpirv(code), kernels, None))
}

fn interfaces(module: &Module<'_>) -> Result<Vec<ShaderInterface>> {
    let entries = module.all(op::ENTRY_POINT).filter(|entry| entry.word(0) == Ok(MODEL_COMPUTE));
    let entries: Vec<_> = entries.collect();
    if entries.is_empty() {
        let hint = "kpm ships compute shaders, as from `glslangValidator -V -S comp`";
        return Err(BinaryError::unsupported("SPIR-V that has no compute entry point", hint));
    }
    ENTRY_POINTS.check(entries.len() as u64)?;
    let globals = Globals::read(module)?;
    let usage = Usage::read(module, &globals)?;
    let blocks = blocks(module, &globals)?;
    let overlaid =
        module.all(op::CAPABILITY).any(|it| it.word(0) == Ok(CAPABILITY_EXPLICIT_WORKGROUP_LAYOUT));
    let mut interfaces = Vec::new();
    for entry in entries {
        let (function, damaged) = (entry.word(1)?, |problem| entry.operands.damaged(0, problem));
        let uses = usage.of(function).ok_or_else(|| damaged("a function is missing"))?;
        let block = match &globals.workgroup_size {
            Some(ids) => globals.extents(ids),
            None => blocks.get(&function).copied(),
        };
        let constants = push_constants(&globals, &uses);
        PUSH_CONSTANTS.check(constants.len() as u64)?;
        interfaces.push(ShaderInterface {
            name: entry.string(2)?,
            block: block.ok_or_else(|| damaged("an entry point has no workgroup size"))?,
            shared_bytes: uses.shared_bytes(&globals, overlaid),
            bindings: bindings(&globals, &uses),
            constants,
        });
    }
    Ok(interfaces)
}

/// The workgroup size that an execution mode gives each function.
fn blocks(module: &Module<'_>, globals: &Globals) -> Result<HashMap<u32, [Extent; 3]>> {
    let mut blocks = HashMap::new();
    for mode in module.all(op::EXECUTION_MODE).chain(module.all(OP_EXECUTION_MODE_ID)) {
        let operands = || Ok::<_, BinaryError>([mode.word(2)?, mode.word(3)?, mode.word(4)?]);
        let block = match mode.word(1)? {
            MODE_LOCAL_SIZE => Some(operands()?.map(|threads| Extent { threads, constant: None })),
            MODE_LOCAL_SIZE_ID => globals.extents(&operands()?),
            _ => None,
        };
        blocks.extend(Some(mode.word(0)?).zip(block));
    }
    Ok(blocks)
}

fn bindings(globals: &Globals, uses: &Uses) -> Vec<Binding> {
    let mut bindings = BTreeMap::new();
    for class in [storage::STORAGE_BUFFER, storage::UNIFORM, storage::UNIFORM_CONSTANT] {
        for (id, pointee) in globals.in_storage(class) {
            let descriptor = match (globals.types.get(&pointee), class) {
                (Some(Type::Struct(_)), storage::UNIFORM) if !globals.is_buffer_block(pointee) => {
                    Descriptor::UniformBuffer
                }
                (Some(Type::Struct(_)), _) => Descriptor::StorageBuffer,
                _ => Descriptor::Other,
            };
            let (set, binding) = globals.binding(id);
            let this = Binding { set, binding, descriptor, used: uses.variable(id) };
            // Several variables may be views of one buffer.
            let known = bindings.entry((set, binding)).or_insert(this);
            if this.used {
                let clashes = known.used && known.descriptor != descriptor;
                *known =
                    if clashes { Binding { descriptor: Descriptor::Other, ..this } } else { this };
            }
        }
    }
    bindings.into_values().collect()
}

fn push_constants(globals: &Globals, uses: &Uses) -> Vec<PushConstant> {
    let blocks: BTreeSet<_> = globals.in_storage(storage::PUSH_CONSTANT).collect();
    let only = blocks.first().filter(|_| blocks.len() == 1);
    let Some(&(id, block)) = blocks.iter().find(|(id, _)| uses.variable(*id)).or(only) else {
        return Vec::new();
    };
    let Some(Type::Struct(members)) = globals.types.get(&block) else { return Vec::new() };
    let mut constants = Vec::new();
    for (member, index) in members.iter().zip(0..) {
        let (offset, used) = (globals.offset(block, index), uses.member(id, index));
        match globals.types.get(member) {
            Some(&Type::Numbers(number, count)) => {
                constants.extend((0..count).map(|component| PushConstant {
                    offset: offset.saturating_add(component * number.bytes),
                    number: Some(number),
                    used,
                }));
            }
            _ => constants.push(PushConstant { offset, number: None, used }),
        }
    }
    constants.sort_by_key(|constant| constant.offset);
    constants
}
