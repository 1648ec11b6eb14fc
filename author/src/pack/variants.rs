//! One module's variants.

use std::collections::BTreeMap;
use std::ops::Index;

use kpm_format::Requirement;

use super::collect::Variant;

/// Sorted by requirement. A map would take kilobytes for each of up to 100,000 modules.
pub(crate) struct Variants(Box<[(Requirement, Variant)]>);

impl Variants {
    pub(crate) fn one(requirement: Requirement, variant: Variant) -> Self {
        Self([(requirement, variant)].into())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Requirement, Variant)> {
        self.0.iter()
    }

    pub(crate) fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.iter().map(|(requirement, _)| requirement)
    }
}

impl From<BTreeMap<Requirement, Variant>> for Variants {
    fn from(variants: BTreeMap<Requirement, Variant>) -> Self {
        let mut sorted = Vec::with_capacity(variants.len());
        sorted.extend(variants);
        Self(sorted.into())
    }
}

/// The requirement must be that of one of these variants.
impl Index<&Requirement> for Variants {
    type Output = Variant;

    fn index(&self, requirement: &Requirement) -> &Variant {
        &self.0[self.0.partition_point(|(other, _)| other < requirement)].1
    }
}
