//! The record of a wheel that an index served, from which the same bytes can be built again.

use std::collections::BTreeSet;

use kpm_format::document::Document;
use kpm_format::library::{Build, PartId};
use kpm_format::release::Release;
use kpm_format::{Digest, Profile};
use serde::{Deserialize, Serialize};

use crate::SlimBuild;

#[derive(Serialize, Deserialize)]
pub struct Built {
    pub digest: Digest,
    pub size: u64,
    pub metadata: Digest,
    #[serde(flatten)]
    pub recipe: Recipe,
}

impl Document for Built {
    const NAME: &'static str = "record of a wheel";
}

/// All that decides a wheel's bytes, besides its release.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    profiles: Vec<Profile>,
    parts: BTreeSet<[usize; 3]>,
}

impl Recipe {
    pub fn of(slim: &SlimBuild<'_>) -> Self {
        let parts = slim.kept.iter().map(|id| [id.code, id.group, id.part]).collect();
        Self { profiles: slim.profiles.clone(), parts }
    }

    /// A record is not signed, so it can only choose among the parts that the reader may have.
    pub fn apply<'a>(&self, release: &'a Release, build: &'a Build, has_ir: bool) -> SlimBuild<'a> {
        let is_kept = |id: &PartId| {
            self.parts.contains(&[id.code, id.group, id.part])
                && (has_ir || !release.is_restricted(*id))
        };
        let kept = release.parts_in(build).filter(is_kept).collect();
        SlimBuild { release, build, kept, profiles: self.profiles.clone(), has_ir }
    }
}
