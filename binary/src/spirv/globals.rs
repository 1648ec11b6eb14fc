//! A shader's types, constants, decorations and global variables.

use std::collections::{BTreeMap, HashMap};

use super::vulkan::{Extent, NumberType};
use super::{Instruction, Module, op};
use crate::error::Result;

const TYPE_BOOL: u16 = 20;
const TYPE_VECTOR: u16 = 23;
const TYPE_MATRIX: u16 = 24;
const TYPE_ARRAY: u16 = 28;
const TYPE_STRUCT: u16 = 30;
const CONSTANT: u16 = 43;
const CONSTANT_COMPOSITE: u16 = 44;
const SPEC_CONSTANT: u16 = 50;
const SPEC_CONSTANT_COMPOSITE: u16 = 51;
const VARIABLE: u16 = 59;
const DECORATE: u16 = 71;
const MEMBER_DECORATE: u16 = 72;
const BUILT_IN_WORKGROUP_SIZE: u32 = 25;

mod decoration {
    pub(super) const SPEC_ID: u32 = 1;
    pub(super) const BUFFER_BLOCK: u32 = 3;
    pub(super) const BUILT_IN: u32 = 11;
    pub(super) const BINDING: u32 = 33;
    pub(super) const DESCRIPTOR_SET: u32 = 34;
    pub(super) const OFFSET: u32 = 35;
}

pub(super) enum Type {
    /// A scalar or a vector, with its number of components.
    Numbers(NumberType, u32),
    Struct(Vec<u32>),
    Pointer(u32),
}

/// Everything is keyed by its SPIR-V ID.
#[derive(Default)]
pub(super) struct Globals {
    pub(super) types: HashMap<u32, Type>,
    /// The low word of a wider constant, and the default of a specialization constant.
    pub(super) constants: HashMap<u32, u32>,
    /// The storage class, and the type that is stored.
    pub(super) variables: BTreeMap<u32, (u32, u32)>,
    /// The parts of the constant `WorkgroupSize`, which overrides every execution mode.
    pub(super) workgroup_size: Option<[u32; 3]>,
    sizes: HashMap<u32, u32>,
    decorations: HashMap<(u32, u32), u32>,
    offsets: HashMap<(u32, u32), u32>,
}

impl Globals {
    /// One pass is enough, as SPIR-V puts decorations first and defines a type before its use.
    pub(super) fn read(module: &Module<'_>) -> Result<Self> {
        let mut globals = Self::default();
        for instruction in module.instructions.iter().take_while(|it| it.opcode != op::FUNCTION) {
            globals.add_value(instruction)?;
            if let Some(size) = globals.add_type(instruction)? {
                globals.sizes.insert(instruction.word(0)?, size);
            }
        }
        Ok(globals)
    }

    fn add_value(&mut self, instruction: &Instruction<'_>) -> Result<()> {
        let word = |index| instruction.word(index);
        match instruction.opcode {
            DECORATE => _ = self.decorations.insert((word(0)?, word(1)?), word(2).unwrap_or(0)),
            MEMBER_DECORATE if word(2)? == decoration::OFFSET => {
                self.offsets.insert((word(0)?, word(1)?), word(3)?);
            }
            CONSTANT | SPEC_CONSTANT => _ = self.constants.insert(word(1)?, word(2)?),
            CONSTANT_COMPOSITE | SPEC_CONSTANT_COMPOSITE
                if self.decorated(word(1)?, decoration::BUILT_IN)
                    == Some(BUILT_IN_WORKGROUP_SIZE) =>
            {
                self.workgroup_size = Some([word(2)?, word(3)?, word(4)?]);
            }
            VARIABLE => {
                let Some(&Type::Pointer(pointee)) = self.types.get(&word(0)?) else {
                    return Err(instruction.operands.damaged(0, "a variable is not a pointer"));
                };
                self.variables.insert(word(1)?, (word(2)?, pointee));
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the type's size, where that is known.
    fn add_type(&mut self, instruction: &Instruction<'_>) -> Result<Option<u32>> {
        let word = |index| instruction.word(index);
        let times = |size: Option<u32>, count: Option<u32>| size?.checked_mul(count?);
        Ok(match instruction.opcode {
            TYPE_BOOL => Some(4),
            op::TYPE_INT | op::TYPE_FLOAT if word(1)? <= 64 => {
                let is_float = instruction.opcode == op::TYPE_FLOAT;
                let number = NumberType { bytes: word(1)? / 8, is_float };
                self.types.insert(word(0)?, Type::Numbers(number, 1));
                Some(number.bytes)
            }
            TYPE_VECTOR | TYPE_MATRIX => {
                if let Some(&Type::Numbers(number, 1)) = self.types.get(&word(1)?)
                    && word(2)? <= 4
                {
                    self.types.insert(word(0)?, Type::Numbers(number, word(2)?));
                }
                times(self.size(word(1)?), Some(word(2)?))
            }
            TYPE_ARRAY => times(self.size(word(1)?), self.constants.get(&word(2)?).copied()),
            TYPE_STRUCT => {
                let members = (1..instruction.operands.len() / 4).map(word);
                let members = members.collect::<Result<Vec<_>>>()?;
                let size = members.iter().try_fold(0, |sum, id| self.size(*id)?.checked_add(sum));
                self.types.insert(word(0)?, Type::Struct(members));
                size
            }
            op::TYPE_POINTER => {
                self.types.insert(word(0)?, Type::Pointer(word(2)?));
                Some(8)
            }
            _ => None,
        })
    }

    fn decorated(&self, id: u32, decoration: u32) -> Option<u32> {
        self.decorations.get(&(id, decoration)).copied()
    }

    pub(super) fn size(&self, id: u32) -> Option<u32> {
        self.sizes.get(&id).copied()
    }

    pub(super) fn offset(&self, block: u32, member: u32) -> u32 {
        self.offsets.get(&(block, member)).copied().unwrap_or(0)
    }

    /// A variable's descriptor set and binding.
    pub(super) fn binding(&self, id: u32) -> (u32, u32) {
        let number = |decoration| self.decorated(id, decoration).unwrap_or(0);
        (number(decoration::DESCRIPTOR_SET), number(decoration::BINDING))
    }

    /// Before SPIR-V 1.3, this is what tells a storage buffer from a uniform one.
    pub(super) fn is_buffer_block(&self, id: u32) -> bool {
        self.decorated(id, decoration::BUFFER_BLOCK).is_some()
    }

    /// The variables of a storage class, each with the type that it stores.
    pub(super) fn in_storage(&self, class: u32) -> impl Iterator<Item = (u32, u32)> {
        let variables = self.variables.iter().filter(move |(_, variable)| variable.0 == class);
        variables.map(|(&id, &(_, pointee))| (id, pointee))
    }

    pub(super) fn extents(&self, ids: &[u32; 3]) -> Option<[Extent; 3]> {
        let [x, y, z] = ids.map(|id| {
            let constant = self.decorated(id, decoration::SPEC_ID);
            self.constants.get(&id).map(|&threads| Extent { threads, constant })
        });
        Some([x?, y?, z?])
    }
}
