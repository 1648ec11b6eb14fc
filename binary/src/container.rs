//! Files that hold several variants.

use kpm_format::Code;

use super::error::Result;
use super::region::Region;
use super::{fatbin, offload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerFormat {
    /// NVIDIA's fat binary.
    Fatbin,
    /// Clang's offload bundle, plain or compressed.
    OffloadBundle,
}

pub(crate) const MAGICS: [(&[u8], ContainerFormat); 3] = [
    (fatbin::MAGIC, ContainerFormat::Fatbin),
    (offload::MAGIC, ContainerFormat::OffloadBundle),
    (offload::COMPRESSED_MAGIC, ContainerFormat::OffloadBundle),
];

impl ContainerFormat {
    /// The usual file name extension.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Fatbin => "fatbin",
            Self::OffloadBundle => "hipfb",
        }
    }

    pub(super) fn of(bytes: &[u8]) -> Option<Self> {
        MAGICS.iter().find(|(magic, _)| bytes.starts_with(magic)).map(|(_, format)| *format)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fatbin => "fat binary",
            Self::OffloadBundle => "offload bundle",
        }
    }

    /// Everything in `file` from `offset` on.
    pub(super) fn region(self, file: &[u8], offset: usize) -> Region<'_> {
        Region::new(self.name(), &file[offset..], offset)
    }

    /// Cuts `rest` down to the container that it starts with.
    pub(super) fn delimit(self, rest: Region<'_>) -> Result<Region<'_>> {
        match self {
            Self::Fatbin => fatbin::delimit(rest),
            Self::OffloadBundle => offload::delimit(rest),
        }
    }

    /// The labels of a delimited container's entries, in the order of [`entries`](crate::entries).
    pub(crate) fn claims(self, container: Region<'_>) -> Result<Vec<Claim>> {
        match self {
            Self::Fatbin => Ok(fatbin::members(container)?.iter().map(|it| it.claim()).collect()),
            Self::OffloadBundle => offload::claims(container),
        }
    }

    /// How many bytes listing a delimited container's entries decompresses.
    pub(crate) fn inflated_size(self, container: Region<'_>) -> u64 {
        if self == Self::OffloadBundle { offload::inflated_size(container) } else { 0 }
    }

    /// Host code that handles containers holds their magic numbers too, but with no header after.
    pub(crate) fn has_header(self, rest: Region<'_>) -> bool {
        match self {
            Self::Fatbin => fatbin::has_header(rest),
            Self::OffloadBundle => offload::has_header(rest),
        }
    }
}

/// What a container says of an entry. Only the entry's own bytes give a cubin's toolkit, or a code
/// object's version, so those are zero.
#[derive(Clone)]
pub(crate) struct Claim {
    pub(crate) code: Code,
    /// Tells apart the entries that different generations of a toolkit wrote.
    pub(crate) abi: u16,
    /// Decompressed.
    pub(crate) bytes: u64,
    pub(crate) has_new_compression: bool,
}
