//! Choosing which of a base's frames a table keeps. It keeps a frame only if it uses every byte.
//!
//! A release packed on itself comes out the same, which lets a publish be repeated.

use std::collections::{BTreeSet, HashMap};

use kpm_format::table::Location;
use kpm_format::{Digest, Requirement, Result};

use super::base::{Base, OldFrame, Supply};
use super::collect::Module;
use super::plan::{Frame, TablePlan, class_of};
use super::spool::Spool;

pub(super) struct Reuse<'a> {
    base: &'a Base,
    spool: &'a Spool,
    /// The positions of the frames that hold each variant.
    holders: HashMap<Digest, Vec<usize>>,
}

impl<'a> Reuse<'a> {
    pub(super) fn new(base: &'a Base, spool: &'a Spool) -> Self {
        let mut holders = HashMap::<_, Vec<_>>::new();
        for (position, frame) in base.frames.iter().enumerate() {
            for location in &frame.locations {
                holders.entry(location.digest).or_default().push(position);
            }
        }
        Self { base, spool, holders }
    }

    /// Adds frames to a plan that has none yet. This table must use the whole frame by itself,
    /// since a bundle or a mirror may hold no other table.
    pub(super) fn keep_frames(&self, plan: &mut TablePlan<'_>) -> Result<()> {
        let code = &plan.requirement.code;
        let mut wanted = HashMap::new();
        for variant in plan.variants() {
            wanted.entry(variant.digest).or_insert(variant);
        }
        for frame in self.candidates(plan.requirement, plan.modules, wanted.keys()) {
            let live = |location: &Location| {
                let variant = wanted.get(&location.digest).copied();
                variant.filter(|it| class_of(code, it) == frame.blob.class)
            };
            let Some(variants) = frame.locations.iter().map(live).collect() else { continue };
            for location in &frame.locations {
                wanted.remove(&location.digest);
                let location = Location { frame: plan.frames.len(), ..*location };
                plan.placed.insert(location.digest, location);
            }
            plan.frames.push(match self.base.supply(&frame.blob)? {
                Supply::Stored(bytes) => Frame::Kept(self.spool.keep((frame.blob.clone(), bytes))?),
                Supply::InPlace => Frame::Kept(frame.blob.clone()),
                Supply::CompressAgain => Frame::Fresh(variants),
            });
        }
        Ok(())
    }

    /// The table's own earlier frames come first, in order, so an unchanged table is identical.
    fn candidates<'d>(
        &self,
        requirement: &Requirement,
        modules: &[&Module],
        digests: impl Iterator<Item = &'d Digest>,
    ) -> Vec<&'a OldFrame> {
        let holders = digests.filter_map(|digest| self.holders.get(digest));
        let positions: BTreeSet<_> = holders.flatten().collect();
        let mut frames: Vec<_> = positions.into_iter().map(|&at| &self.base.frames[at]).collect();
        frames.retain(|frame| frame.requirement.code == requirement.code);
        frames.sort_by_key(|frame| {
            let is_member =
                modules.binary_search_by_key(&&frame.first_module, |it| &it.name).is_ok();
            !(is_member && frame.requirement == *requirement)
        });
        frames
    }
}
