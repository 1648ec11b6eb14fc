//! Whole libraries: where their GPU code runs, and how a release holds them.

use std::collections::{BTreeMap, BTreeSet};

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
    /// The largest of `variant_bytes`.
    pub bytes: u64,
    /// Each variant's size, summed over the modules. It tells what slimming will leave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub variant_bytes: Vec<u64>,
}

/// Gathers modules into [`Modules`].
#[derive(Default)]
pub struct ModuleSets(BTreeMap<SetKey, (usize, Vec<u64>)>);

/// The API, whether they are registered, and the variants.
type SetKey = (Api, bool, Vec<Variant>);

impl Modules {
    pub fn sized_variants(&self) -> impl Iterator<Item = (&Variant, u64)> {
        let sizes = self.variant_bytes.iter().copied().chain(std::iter::repeat(self.bytes));
        self.variants.iter().zip(sizes)
    }
}

impl ModuleSets {
    /// `variants` has the size of each over all `count` modules.
    pub fn add(
        &mut self,
        api: Api,
        is_registered: bool,
        count: usize,
        variants: BTreeMap<Variant, u64>,
    ) {
        let (variants, sizes): (Vec<_>, Vec<_>) = variants.into_iter().unzip();
        let (total, sums) = self.0.entry((api, is_registered, variants)).or_default();
        *total += count;
        sums.resize(sizes.len(), 0);
        sums.iter_mut().zip(sizes).for_each(|(sum, size)| *sum = sum.saturating_add(size));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn apis(&self) -> BTreeSet<Api> {
        self.0.keys().map(|(api, ..)| *api).collect()
    }

    pub fn finish(self) -> Vec<Modules> {
        let sets =
            self.0.into_iter().map(|((api, is_registered, variants), (count, variant_bytes))| {
                let bytes = variant_bytes.iter().copied().max().unwrap_or(0);
                Modules { api, is_registered, variants, count, bytes, variant_bytes }
            });
        sets.collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variant {
    pub requirement: Requirement,
    /// It is stored in a compressed form that older drivers cannot unpack.
    #[serde(rename = "new_compression", default, skip_serializing_if = "is_default")]
    pub has_new_compression: bool,
}
