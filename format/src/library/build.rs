//! What a release says of its builds. Choosing a build and its entries needs only this.

use serde::{Deserialize, Serialize};

use super::Modules;
use crate::api::Api;
use crate::api::cpu::SharedObject;
use crate::blob::BlobIndex;
use crate::document::is_default;
use crate::{Code, Digest, Requirement, text};

/// One wheel, or one folder such as a CMake prefix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// A wheel's file name, or a folder's name.
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wheel: Option<Wheel>,
    /// What a folder's host code needs. Absent if it has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<SharedObject>,
    /// The [`Tree`](super::Tree).
    pub tree: BlobIndex,
    /// The frames of everything but its entries.
    pub frames: Vec<BlobIndex>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub libraries: Vec<Library>,
    /// Files that hold IR which cannot be taken out, and that it cannot do without.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_ir: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wheel {
    /// Of the file that was packed.
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires_python: Option<String>,
    /// Its `Requires-Dist` lines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<String>,
}

/// A file with GPU code, or a folder of kernel files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    /// A position in the release's `library_code`.
    pub code: usize,
    /// The build is of use on a GPU that this library cannot run on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

/// The GPU code of a library. Builds whose libraries have the same code share one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LibraryCode {
    pub modules: Vec<Modules>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: Vec<ContainerGroup>,
}

/// The containers of a library whose entries have the same labels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerGroup {
    pub parts: Vec<Part>,
    /// The frames of those containers that their entries do not give back bit for bit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub originals: Vec<BlobIndex>,
}

/// The entries of a group that have one label. A GPU gets all of them or none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// There are several where the vendor compressed several variants as one entry.
    pub labels: Vec<Requirement>,
    pub entries: usize,
    /// The [`PartDetails`](crate::table::PartDetails).
    pub details: BlobIndex,
    pub frames: Vec<BlobIndex>,
}

/// A part's position in its release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartId {
    pub code: usize,
    pub group: usize,
    pub part: usize,
}

impl Part {
    pub fn codes(&self) -> impl Iterator<Item = &Code> {
        self.labels.iter().map(|label| &label.code)
    }

    /// Such as `sm_90`.
    pub fn targets(&self) -> String {
        text::join(self.codes().map(Code::target_name))
    }
}

impl LibraryCode {
    pub fn apis(&self) -> impl Iterator<Item = Api> {
        self.modules.iter().map(|modules| modules.api)
    }
}
