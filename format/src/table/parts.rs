//! The details of a whole library's entries.

use serde::{Deserialize, Serialize};

use super::VariantDetails;
use crate::document::Document;
use crate::{Digest, Requirement};

/// The variants in a part, for those who ask. An install never fetches it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PartDetails {
    pub variants: Vec<EntryDetails>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntryDetails {
    /// A position among its file's containers.
    pub container: usize,
    pub requirement: Requirement,
    /// Of the variant once it is decompressed.
    pub digest: Digest,
    pub size: u64,
    pub details: VariantDetails,
}

impl Document for PartDetails {
    const NAME: &'static str = "kernel details";
}
