//! What a search saw and did not count as GPU code.

use std::collections::BTreeMap;
use std::fmt;

use kpm_format::text;
use serde::Serialize;

const MAX_LINES: usize = 12;

/// How many times each kind of thing was passed over. It displays as one line for each kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PassedOver(BTreeMap<String, usize>);

impl PassedOver {
    pub const NO_KERNELS: &str = "modules with no kernels";

    pub fn add(&mut self, what: &str) {
        self.add_many(what, 1);
    }

    fn add_many(&mut self, what: &str, count: usize) {
        match self.0.get_mut(what) {
            Some(total) => *total += count,
            None => drop(self.0.insert(what.into(), count)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, count)| self.add_many(what, *count));
    }

    pub fn without(mut self, what: &str) -> Self {
        self.0.remove(what);
        self
    }

    pub fn count(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|(what, count)| format!("passed over {what} ({count})"));
        f.write_str(&text::first_lines(lines.collect(), MAX_LINES))
    }
}
