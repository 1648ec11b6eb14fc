//! Which global variables a shader's entry point can reach. If unsure, a variable counts as used.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::globals::Globals;
use super::{Instruction, Module, op};
use crate::error::Result;

const LINE: u16 = 8;
const EXT_INST: u16 = 12;
const FUNCTION_CALL: u16 = 57;
const LOAD: u16 = 61;
const STORE: u16 = 62;
const ACCESS_CHAIN: u16 = 65;
const IN_BOUNDS_ACCESS_CHAIN: u16 = 66;
const VECTOR_SHUFFLE: u16 = 79;
const COMPOSITE_INSERT: u16 = 82;
const LOOP_MERGE: u16 = 246;
const SWITCH: u16 = 251;
const STORAGE_WORKGROUP: u32 = 4;

/// Variables, each with the member that is accessed, or `None` for any.
#[derive(Default)]
pub(super) struct Uses(BTreeSet<(u32, Option<u32>)>);

impl Uses {
    pub(super) fn variable(&self, id: u32) -> bool {
        self.0.range((id, None)..=(id, Some(u32::MAX))).next().is_some()
    }

    /// With an explicit layout, all workgroup variables are `overlaid`.
    pub(super) fn shared_bytes(&self, globals: &Globals, overlaid: bool) -> Option<u32> {
        let mut used = globals.in_storage(STORAGE_WORKGROUP).filter(|(id, _)| self.variable(*id));
        used.try_fold(0, |total: u32, (_, pointee)| {
            let bytes = globals.size(pointee)?;
            if overlaid { Some(total.max(bytes)) } else { total.checked_add(bytes) }
        })
    }

    pub(super) fn member(&self, id: u32, member: u32) -> bool {
        self.0.contains(&(id, None)) || self.0.contains(&(id, Some(member)))
    }
}

#[derive(Default)]
struct Function {
    uses: Uses,
    calls: Vec<u32>,
}

pub(super) struct Usage(HashMap<u32, Function>);

impl Usage {
    pub(super) fn read(module: &Module<'_>, globals: &Globals) -> Result<Self> {
        let mut functions = HashMap::<u32, Function>::new();
        for body in module.instructions.split(|it| it.opcode == op::FUNCTION_END) {
            let mut body = body.iter().skip_while(|it| it.opcode != op::FUNCTION);
            if let Some(header) = body.next() {
                let function = functions.entry(header.word(1)?).or_default();
                body.try_for_each(|instruction| function.add(instruction, globals))?;
            }
        }
        Ok(Self(functions))
    }

    /// What `entry` and its callees use. `None` if one of them is not in the module.
    pub(super) fn of(&self, entry: u32) -> Option<Uses> {
        let (mut uses, mut seen, mut pending) = (Uses::default(), HashSet::new(), vec![entry]);
        while let Some(id) = pending.pop() {
            let function = self.0.get(&id)?;
            uses.0.extend(&function.uses.0);
            pending.extend(function.calls.iter().filter(|callee| seen.insert(**callee)));
        }
        Some(uses)
    }
}

impl Function {
    fn add(&mut self, instruction: &Instruction<'_>, globals: &Globals) -> Result<()> {
        let mut member = None;
        match instruction.opcode {
            FUNCTION_CALL => self.calls.push(instruction.word(2)?),
            ACCESS_CHAIN | IN_BOUNDS_ACCESS_CHAIN => {
                member =
                    instruction.word(3).ok().and_then(|id| globals.constants.get(&id).copied());
            }
            _ => {}
        }
        for index in pointer_operands(instruction) {
            let id = instruction.word(index)?;
            if globals.variables.contains_key(&id) {
                self.uses.0.insert((id, member));
            }
        }
        Ok(())
    }
}

/// Leaves out the common literals, which could be mistaken for IDs.
fn pointer_operands(instruction: &Instruction<'_>) -> Range<u64> {
    let all = instruction.operands.len() / 4;
    match instruction.opcode {
        LINE | VECTOR_SHUFFLE..=COMPOSITE_INSERT | LOOP_MERGE..=SWITCH => 0..0,
        EXT_INST => 4..all,
        LOAD => 2..3,
        STORE => 0..2,
        _ => 0..all,
    }
}
