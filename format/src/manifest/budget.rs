//! `[budgets]`: limits on the kernels that a project pins.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::symbol;

/// One package's limits. Each applies to every kernel that does not override it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    registers: Option<u32>,
    spill_bytes: Option<u32>,
    shared_bytes: Option<u32>,
    occupancy: Option<Percent>,
    pub kernels: BTreeMap<String, KernelBudget>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KernelBudget {
    pub registers: Option<u32>,
    pub spill_bytes: Option<u32>,
    pub shared_bytes: Option<u32>,
    /// A minimum. The other limits are maximums.
    pub occupancy: Option<Percent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "u32")]
pub struct Percent(pub u32);

impl TryFrom<u32> for Percent {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        match number {
            0..=100 => Ok(Self(number)),
            _ => Err(format!("{number} is not a percentage from 0 to 100")),
        }
    }
}

impl Budget {
    pub fn for_kernel(&self, name: &str) -> KernelBudget {
        // The longest name is the most specific: it has the parameters.
        let named = self.kernels.iter().filter(|(typed, _)| symbol::is_named(name, typed));
        let own = named.max_by_key(|(typed, _)| (*typed == name, typed.len()));
        let own = own.map(|(_, own)| *own).unwrap_or_default();
        KernelBudget {
            registers: own.registers.or(self.registers),
            spill_bytes: own.spill_bytes.or(self.spill_bytes),
            shared_bytes: own.shared_bytes.or(self.shared_bytes),
            occupancy: own.occupancy.or(self.occupancy),
        }
    }
}
