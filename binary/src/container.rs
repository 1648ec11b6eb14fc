//! Files that hold several variants, and the search for them inside host files.

use kpm_format::limits::Limit;
use memchr::memmem;

use super::error::{BinaryError, Result};
use super::region::Region;
use super::{fatbin, offload};

/// Bounds the work: each damaged container may be read to the end of the file, and they can nest.
const DAMAGED: Limit = Limit::new("damaged containers in a file", 100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerFormat {
    /// NVIDIA's fat binary.
    Fatbin,
    /// Clang's offload bundle, plain or compressed.
    OffloadBundle,
}

const MAGICS: [(&[u8], ContainerFormat); 3] = [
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

    /// Everything in `file` from `offset` on.
    pub(super) fn region(self, file: &[u8], offset: usize) -> Region<'_> {
        let name = match self {
            Self::Fatbin => "fat binary",
            Self::OffloadBundle => "offload bundle",
        };
        Region::new(name, &file[offset..], offset)
    }

    /// Cuts `rest` down to the container that it starts with.
    pub(super) fn delimit(self, rest: Region<'_>) -> Result<Region<'_>> {
        match self {
            Self::Fatbin => fatbin::delimit(rest),
            Self::OffloadBundle => offload::delimit(rest),
        }
    }

    /// Host code that handles containers holds their magic numbers too, but with no header after.
    fn has_header(self, rest: Region<'_>) -> bool {
        match self {
            Self::Fatbin => fatbin::has_header(rest),
            Self::OffloadBundle => offload::has_header(rest),
        }
    }
}

/// A place in a file that starts like a container.
#[derive(Debug)]
pub struct Found<'a> {
    pub offset: usize,
    pub format: ContainerFormat,
    /// The whole container as it is stored, or why its end cannot be found.
    pub bytes: Result<&'a [u8]>,
}

/// The containers anywhere in a file, in order. Section tables are not consulted: real libraries
/// keep containers in `.data`, `.rodata` and sections of their own. After too much damage the last
/// one is a [`BinaryError::Limit`], and the search has ended there.
pub fn find_containers(library: &[u8]) -> Vec<Found<'_>> {
    let mut candidates: Vec<_> = MAGICS
        .iter()
        .flat_map(|(magic, format)| memmem::find_iter(library, magic).map(|at| (at, *format)))
        .collect();
    candidates.sort_unstable_by_key(|(offset, _)| *offset);

    let mut found = Vec::new();
    let (mut end, mut damaged) = (0, 0);
    for (offset, format) in candidates {
        let rest = format.region(library, offset);
        if offset >= end && format.has_header(rest) {
            let bytes = format.delimit(rest).map(|container| container.bytes);
            damaged += u64::from(matches!(bytes, Err(BinaryError::Damaged { .. })));
            if let Err(limit) = DAMAGED.check(damaged) {
                found.push(Found { offset, format, bytes: Err(limit.into()) });
                break;
            }
            end = offset + bytes.as_ref().map_or(0, |bytes| bytes.len());
            found.push(Found { offset, format, bytes });
        }
    }
    found
}
