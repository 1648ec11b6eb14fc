//! The GPU code in a whole library, as far as it decides where the library runs.

use crate::Requirement;
use crate::api::Api;

/// Modules of one library that have the same variants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Modules {
    pub api: Api,
    /// Whether the CUDA or HIP runtime loads them. If not, the library's own code picks among them.
    pub is_registered: bool,
    pub variants: Vec<Variant>,
    pub count: usize,
    /// The sum of each module's largest variant.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub requirement: Requirement,
    /// It is stored in a compressed form that older drivers cannot unpack.
    pub has_new_compression: bool,
}
