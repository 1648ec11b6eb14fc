//! Launch facts and known-answer tests, as written in the manifest.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::ModuleName;
use crate::known_answer::{Data, KnownAnswer};
use crate::launch::{Argument, Assumption, LaunchFacts};

/// One to three sizes. Those left out are 1.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Vec<u32>")]
struct Dimensions([u32; 3]);

impl TryFrom<Vec<u32>> for Dimensions {
    type Error = &'static str;

    fn try_from(sizes: Vec<u32>) -> Result<Self, Self::Error> {
        if !(1..=3).contains(&sizes.len()) || sizes.contains(&0) {
            return Err("give one to three sizes above zero, such as [256] or [16, 16]");
        }
        Ok(Self(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))))
    }
}

/// An entry under `kernels`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KernelEntry {
    /// Its entry point, if that differs from its name.
    pub symbol: Option<String>,
    arguments: Option<Vec<Argument>>,
    hidden_arguments: Option<Vec<Argument>>,
    block: Option<Dimensions>,
    dynamic_shared_bytes: Option<u32>,
    assumes: Option<Vec<Assumption>>,
    constants: Option<BTreeMap<String, Constant>>,
    grid_multiplier: Option<Dimensions>,
    cluster: Option<Dimensions>,
    cooperative: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a constant is a number, true, false or text")]
enum Constant {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Constant {
    fn text(&self) -> String {
        match self {
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Text(value) => value.clone(),
        }
    }
}

impl KernelEntry {
    /// Fills in the missing keys from `defaults`.
    pub(super) fn over(self, defaults: Self) -> Self {
        Self {
            symbol: self.symbol.or(defaults.symbol),
            arguments: self.arguments.or(defaults.arguments),
            hidden_arguments: self.hidden_arguments.or(defaults.hidden_arguments),
            block: self.block.or(defaults.block),
            dynamic_shared_bytes: self.dynamic_shared_bytes.or(defaults.dynamic_shared_bytes),
            assumes: self.assumes.or(defaults.assumes),
            constants: self.constants.or(defaults.constants),
            grid_multiplier: self.grid_multiplier.or(defaults.grid_multiplier),
            cluster: self.cluster.or(defaults.cluster),
            cooperative: self.cooperative.or(defaults.cooperative),
        }
    }

    pub fn facts(&self) -> LaunchFacts {
        let constants = self.constants.iter().flatten();
        LaunchFacts {
            arguments: self.arguments.clone(),
            hidden_arguments: self.hidden_arguments.clone().unwrap_or_default(),
            block: self.block.map(|block| block.0),
            dynamic_shared_bytes: self.dynamic_shared_bytes.unwrap_or(0),
            assumes: self.assumes.clone(),
            constants: constants.map(|(name, value)| (name.clone(), value.text())).collect(),
            grid_multiplier: self.grid_multiplier.map(|multiplier| multiplier.0),
            cluster: self.cluster.map(|cluster| cluster.0),
            cooperative: self.cooperative.unwrap_or(false),
        }
    }
}

/// JSON has no `inf` or `nan`, so a release with one could not be read back.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "f64")]
struct Tolerance(f64);

impl TryFrom<f64> for Tolerance {
    type Error = &'static str;

    fn try_from(tolerance: f64) -> Result<Self, Self::Error> {
        let is_sound = tolerance.is_finite() && tolerance >= 0.0;
        is_sound.then_some(Self(tolerance)).ok_or("a tolerance is finite, and not negative")
    }
}

/// An entry under `[[tests]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestEntry {
    name: Option<String>,
    module: ModuleName,
    /// Defaults to the module's name.
    kernel: Option<String>,
    grid: Option<Dimensions>,
    block: Option<Dimensions>,
    #[serde(default)]
    arguments: BTreeMap<String, Data>,
    expect: BTreeMap<String, Data>,
    #[serde(default)]
    tolerance: Tolerance,
}

impl From<TestEntry> for KnownAnswer {
    fn from(entry: TestEntry) -> Self {
        let kernel = entry.kernel.unwrap_or_else(|| entry.module.to_string());
        Self {
            name: entry.name.unwrap_or_else(|| kernel.clone()),
            module: entry.module,
            kernel,
            grid: entry.grid.map_or([1; 3], |grid| grid.0),
            block: entry.block.map(|block| block.0),
            arguments: entry.arguments,
            expect: entry.expect,
            tolerance: entry.tolerance.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tolerance_must_be_one_that_can_be_stored_and_met() {
        let read = |tolerance| {
            let text = format!("module = 'm'\nexpect.y = 1\ntolerance = {tolerance}");
            toml::from_str::<TestEntry>(&text).ok().map(|entry| entry.tolerance.0)
        };
        assert_eq!(["0", "1e-3"].map(read), [Some(0.0), Some(0.001)]);
        assert_eq!(["inf", "nan", "-1e-3"].map(read), [None; 3]);
    }
}
