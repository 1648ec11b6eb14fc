//! The layers between a release and its frames: which modules exist, and where their bytes are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::blob::{Blob, BlobError};
use crate::document::{Document, DocumentError, is_default};
use crate::kernel::Kernel;
use crate::{Digest, ModuleName, Requirement, limits};

mod directory;
mod kernels;
mod parts;

pub use directory::Directory;
pub use parts::{EntryDetails, PartDetails};

/// One variant of every module in a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// Repeated from the release, so that equal bytes under two targets make two tables.
    pub requirement: Requirement,
    pub modules: BTreeMap<ModuleName, Location>,
    /// What else its frames hold. Only kpm 0.1.0 packed such frames.
    #[serde(default, skip_serializing_if = "is_default")]
    pub superseded: Vec<Superseded>,
}

/// A variant that an earlier release used, in a frame that was kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Superseded {
    pub module: ModuleName,
    /// The last release that used it.
    pub release: Digest,
    pub location: Location,
}

impl Table {
    /// For each of its `frames`, the locations of its modules in that frame, in order. `None` for a
    /// frame that also holds other bytes.
    pub fn layouts<'a>(
        &self,
        frames: impl Iterator<Item = &'a Blob>,
    ) -> Vec<Option<Vec<Location>>> {
        let mut by_frame = BTreeMap::<_, BTreeSet<_>>::new();
        for location in self.modules.values() {
            let key = (location.offset, location.length, *location);
            by_frame.entry(location.frame).or_default().insert(key);
        }
        let layout = |(position, frame): (usize, &Blob)| {
            let locations: Vec<_> =
                by_frame.remove(&position)?.into_iter().map(|it| it.2).collect();
            let end = locations.iter().try_fold(0_u64, |end, location| {
                end.checked_add(location.length).filter(|_| location.offset == end)
            });
            (end == Some(frame.plain)).then_some(locations)
        };
        frames.enumerate().map(layout).collect()
    }
}

impl Document for Table {
    const NAME: &'static str = "table";

    /// Variants may share bytes, so the frames' size does not limit the variants' total size.
    fn validate(&self) -> Result<(), String> {
        let lengths = || self.modules.values().map(|location| location.length);
        (lengths().try_for_each(|length| limits::VARIANT_BYTES.check(length)))
            .and_then(|()| limits::PACKAGE_BYTES.check(lengths().sum()))
            .map_err(|error| error.to_string())
    }
}

/// Where a variant's plain bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub digest: Digest,
    /// A position in the table's list of frames.
    pub frame: usize,
    pub offset: u64,
    pub length: u64,
}

impl Location {
    /// The variant's bytes within its decompressed frame, once they match its digest.
    pub fn extract<'a>(&self, frame: &'a [u8]) -> Result<&'a [u8], BlobError> {
        let bytes = self.within(frame)?;
        match Digest::of(bytes) {
            actual if actual == self.digest => Ok(bytes),
            actual => Err(BlobError::WrongDigest { expected: self.digest, actual }),
        }
    }

    /// The same, without hashing them. The frame's own signed digest has vouched for them.
    pub fn within<'a>(&self, frame: &'a [u8]) -> Result<&'a [u8], BlobError> {
        usize::try_from(self.offset)
            .ok()
            .and_then(|offset| frame.get(offset..)?.get(..usize::try_from(self.length).ok()?))
            .ok_or_else(|| self.outside())
    }

    /// The error for a location that is out of bounds.
    pub fn outside(&self) -> BlobError {
        BlobError::Invalid {
            digest: self.digest,
            problem: "its table places it outside its frames".into(),
        }
    }
}

/// The kernels of some or all of the variants in a table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Details {
    pub modules: BTreeMap<ModuleName, VariantDetails>,
}

impl FromIterator<Self> for Details {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self { modules: parts.into_iter().flat_map(|part| part.modules).collect() }
    }
}

impl Document for Details {
    const NAME: &'static str = "kernel details";
    const CRITICAL: &'static [&'static str] = &["launch_shapes"];

    fn critical(&self) -> &'static [&'static str] {
        let mut kernels = self.modules.values().flat_map(|variant| &variant.kernels);
        if kernels.any(|kernel| kernel.launch.shapes_the_launch()) { Self::CRITICAL } else { &[] }
    }
}

/// [`Details`] with each module's entry unparsed. They can be megabytes, and a load needs only one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UnparsedDetails {
    modules: BTreeMap<ModuleName, Box<RawValue>>,
}

impl Document for UnparsedDetails {
    const NAME: &'static str = Details::NAME;
    const CRITICAL: &'static [&'static str] = Details::CRITICAL;
}

impl FromIterator<Self> for UnparsedDetails {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self { modules: parts.into_iter().flat_map(|part| part.modules).collect() }
    }
}

impl UnparsedDetails {
    pub fn of(&self, module: &str) -> Result<VariantDetails, DocumentError> {
        let Some(text) = self.modules.get(module) else { return Ok(VariantDetails::default()) };
        serde_json::from_str(text.get()).map_err(|error| DocumentError::Malformed {
            name: Self::NAME,
            problem: error.to_string(),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariantDetails {
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "crate::text::deserialize_optional_line")]
    pub compiler: Option<String>,
    pub kernels: Vec<Kernel>,
}
