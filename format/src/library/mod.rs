//! Whole libraries: where their GPU code runs, and how a release holds them.

use serde::{Deserialize, Serialize};

use crate::Requirement;
use crate::api::Api;
use crate::document::is_default;

mod build;
mod tree;

pub use build::{Build, ContainerGroup, Library, LibraryCode, Part, PartId, Wheel};
pub use tree::{BundleLayout, Container, Entry, File, Link, Span, Tree, check_path};

/// Modules of one library that have the same variants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Modules {
    pub api: Api,
    /// Whether the CUDA or HIP runtime loads them. If not, the library's own code picks among them.
    #[serde(rename = "registered", default, skip_serializing_if = "is_default")]
    pub is_registered: bool,
    pub variants: Vec<Variant>,
    pub count: usize,
    /// The sum of each module's largest variant.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variant {
    pub requirement: Requirement,
    /// It is stored in a compressed form that older drivers cannot unpack.
    #[serde(rename = "new_compression", default, skip_serializing_if = "is_default")]
    pub has_new_compression: bool,
}
