//! Intel GPUs, by IP version.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::api::devices::{DEVICES, Intel};

/// An IP version. It is written as its name, or like `intel-12.55.4` where it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IntelGpu {
    architecture: u16,
    release: u8,
    pub stepping: u8,
}

const fn ip(architecture: u16, release: u8, stepping: u8) -> IntelGpu {
    IntelGpu { architecture, release, stepping }
}

fn rows() -> impl Iterator<Item = (&'static Intel, IntelGpu)> {
    DEVICES.intel.iter().map(|row| (row, ip(row.ip.0, row.ip.1, row.ip.2)))
}

const PREFIX: &str = "intel-";

impl IntelGpu {
    /// The shared local memory that a work-group can have.
    pub fn shared_bytes(self) -> u32 {
        let is_large = self.architecture >= 20 || (self.architecture, self.release) == (12, 60);
        if is_large { 128 << 10 } else { 64 << 10 }
    }

    /// From the 32-bit value that a zebin holds and the driver reports.
    pub fn from_ip_version(word: u32) -> Self {
        ip((word >> 22) as u16, (word >> 14) as u8, (word & 0x3f) as u8)
    }

    /// The GPU that represents a product family.
    pub fn first_of_family(family: u32) -> Option<Self> {
        rows().find(|row| row.0.family == Some(family)).map(|row| row.1)
    }

    pub fn family(self) -> Option<u32> {
        rows().find(|row| Self { stepping: self.stepping, ..row.1 } == self)?.0.family
    }

    /// Another GPU whose binaries Intel's driver accepts on this one.
    pub fn also_runs(self) -> Option<Self> {
        rows().find(|row| row.1 == self)?.0.also_runs.as_ref()?.parse().ok()
    }

    pub(super) fn is_meant_by(text: &str) -> bool {
        text.starts_with("intel") || text.parse::<Self>().is_ok()
    }

    fn numbered(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix(PREFIX)?.splitn(3, '.');
        let architecture = numbers.next()?.parse().ok()?;
        let (release, stepping) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
        (architecture < 1024 && stepping < 64).then_some(ip(architecture, release, stepping))
    }
}

impl FromStr for IntelGpu {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        let named = rows().find(|row| row.0.names.contains(&name)).map(|row| row.1);
        named.or_else(|| Self::numbered(&name)).ok_or_else(|| {
            let shape = "write it like `dg2`, or by its IP version, like `intel-12.55.8`";
            ParseError::new(text, "an Intel GPU", shape)
        })
    }
}

impl fmt::Display for IntelGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match rows().find(|row| row.1 == *self) {
            Some(row) => f.write_str(&row.0.names[0]),
            None => write!(f, "{PREFIX}{}.{}.{}", self.architecture, self.release, self.stepping),
        }
    }
}

serde_as_text!(IntelGpu);
