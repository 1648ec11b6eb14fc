//! Intel GPUs, by IP version.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

/// An IP version. It is written as its name, or like `intel-12.55.4` where it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IntelGpu {
    architecture: u16,
    release: u8,
    pub stepping: u8,
}

/// Names, the first being canonical; the IP version of the stepping that was sold; and the product
/// family, for GPUs that compilers once identified by that alone.
type Row = (&'static [&'static str], IntelGpu, Option<u32>);

const fn ip(architecture: u16, release: u8, stepping: u8) -> IntelGpu {
    IntelGpu { architecture, release, stepping }
}

const GPUS: &[Row] = &[
    (&["skl"], ip(9, 0, 9), Some(18)),
    (&["kbl"], ip(9, 1, 9), Some(19)),
    (&["tgllp", "tgl"], ip(12, 0, 0), Some(29)),
    (&["rkl"], ip(12, 1, 0), Some(30)),
    (&["adl-s", "adls", "rpl-s"], ip(12, 2, 0), Some(31)),
    (&["adl-p", "adlp"], ip(12, 3, 0), Some(32)),
    (&["adl-n", "adln"], ip(12, 4, 0), None),
    (&["dg1"], ip(12, 10, 0), Some(1210)),
    (&["dg2", "dg2-g10", "acm-g10"], ip(12, 55, 8), Some(1270)),
    (&["dg2-g11", "acm-g11"], ip(12, 56, 5), Some(1270)),
    (&["dg2-g12", "acm-g12"], ip(12, 57, 0), Some(1270)),
    (&["pvc"], ip(12, 60, 7), Some(1271)),
    (&["mtl-u"], ip(12, 70, 4), None),
    (&["mtl-h"], ip(12, 71, 4), None),
    (&["arl-h"], ip(12, 74, 4), None),
    (&["bmg", "bmg-g21"], ip(20, 1, 0), None),
    (&["bmg-g31"], ip(20, 2, 0), None),
    (&["lnl", "lnl-m"], ip(20, 4, 4), None),
    (&["ptl-h"], ip(30, 0, 4), None),
    (&["ptl-u"], ip(30, 1, 1), None),
];

const PREFIX: &str = "intel-";

impl IntelGpu {
    /// The shared local memory that a work-group can have.
    pub fn shared_bytes(self) -> u32 {
        let is_large = self.architecture >= 20 || (self.architecture, self.release) == (12, 60);
        if is_large { 128 << 10 } else { 64 << 10 }
    }

    /// From the word that a zebin holds and the driver reports.
    pub fn from_ip_version(word: u32) -> Self {
        ip((word >> 22) as u16, (word >> 14) as u8, (word & 0x3f) as u8)
    }

    /// The GPU that stands for a product family.
    pub(crate) fn first_of_family(family: u32) -> Option<Self> {
        GPUS.iter().find(|row| row.2 == Some(family)).map(|row| row.1)
    }

    pub fn family(self) -> Option<u32> {
        GPUS.iter().find(|row| Self { stepping: self.stepping, ..row.1 } == self)?.2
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
        let named = GPUS.iter().find(|row| row.0.contains(&name.as_str())).map(|row| row.1);
        named.or_else(|| Self::numbered(&name)).ok_or_else(|| {
            let shape = "write it like `dg2`, or by its IP version, like `intel-12.55.8`";
            ParseError::new(text, "an Intel GPU", shape)
        })
    }
}

impl fmt::Display for IntelGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match GPUS.iter().find(|row| row.1 == *self) {
            Some(row) => f.write_str(row.0[0]),
            None => write!(f, "{PREFIX}{}.{}.{}", self.architecture, self.release, self.stepping),
        }
    }
}

serde_as_text!(IntelGpu);
