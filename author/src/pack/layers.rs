//! Sorting modules into groups, tables and frames.

use std::collections::{BTreeMap, HashMap};

use indicatif::ProgressBar;
use kpm_format::blob::{Blob, BlobIndex, Class};
use kpm_format::known_answer::KnownAnswers;
use kpm_format::release::{Group, TableRef};
use kpm_format::table::{Details, Directory};
use kpm_format::{Digest, Requirement, Result};
use kpm_project::Context;
use rayon::prelude::*;

use super::collect::Module;
use super::plan::{Frame, TablePlan, class_of};
use super::reuse::Reuse;
use super::spool::Spool;

/// The average number of kernels in a blob of details. One change refetches the whole blob.
const DETAILS_KERNELS: u64 = 2048;

pub(crate) struct Layers {
    pub(crate) directory: BlobIndex,
    pub(crate) tests: Option<BlobIndex>,
    pub(crate) groups: Vec<Group>,
    pub(crate) blobs: Vec<Blob>,
}

pub(crate) struct SealedTable {
    pub(crate) requirement: Requirement,
    pub(crate) table: Blob,
    pub(crate) details: Vec<Blob>,
    pub(crate) frames: Vec<Blob>,
}

pub(super) fn build(
    cx: &Context,
    modules: &[Module],
    tests: &KnownAnswers,
    level: i32,
    reuse: Option<&Reuse>,
    spool: &Spool,
) -> Result<Layers> {
    let mut members = BTreeMap::<(Vec<&Requirement>, bool), Vec<&Module>>::new();
    for module in modules {
        members
            .entry((module.variants.requirements().collect(), module.optional))
            .or_default()
            .push(module);
    }
    let tables: Vec<_> = members
        .iter()
        .flat_map(|((requirements, _), modules)| requirements.iter().map(move |it| (*it, modules)))
        .collect();
    let plans = tables.into_par_iter().map(|(requirement, modules)| {
        let mut plan = TablePlan::new(requirement, modules);
        reuse.map_or(Ok(()), |reuse| reuse.keep_frames(&mut plan)).map(|()| plan.filled())
    });
    let plans: Vec<_> = plans.collect::<Result<_>>()?;
    let bar = cx.progress("Compressing", plans.iter().map(TablePlan::fresh_bytes).sum());
    // Tables differ a thousandfold in size, so none waits in a batch behind another.
    let sealed = plans.into_par_iter().with_max_len(1).map(|plan| seal(&plan, level, spool, &bar));
    let mut sealed = sealed.collect::<Result<Vec<_>>>()?.into_iter();

    let mut list = BlobList::default();
    let names =
        members.values().map(|modules| modules.iter().map(|module| module.name.clone()).collect());
    let directory = list.add(
        spool.keep(Blob::seal_document(Class::Meta, &Directory { groups: names.collect() })?)?,
    );
    let tests = match tests.tests.is_empty() {
        true => None,
        false => Some(list.add(spool.keep(Blob::seal_document(Class::Meta, tests)?)?)),
    };
    let groups = members.iter().map(|((requirements, optional), modules)| Group {
        modules: modules.len(),
        optional: *optional,
        tables: sealed.by_ref().take(requirements.len()).map(|it| list.add_table(it)).collect(),
    });
    Ok(Layers { directory, tests, groups: groups.collect(), blobs: list.blobs })
}

pub(crate) fn seal(
    plan: &TablePlan,
    level: i32,
    spool: &Spool,
    bar: &ProgressBar,
) -> Result<SealedTable> {
    let requirement = plan.requirement.clone();
    let seal_frame = |frame: &Frame| {
        let variants = match frame {
            Frame::Fresh(variants) => variants,
            Frame::Kept(blob) => return Ok(blob.clone()),
        };
        let mut plain =
            Vec::with_capacity(variants.iter().map(|variant| variant.size as usize).sum());
        variants.iter().try_for_each(|variant| variant.append_to(&mut plain))?;
        let class = class_of(&requirement.code, variants[0]);
        let blob = spool.keep(Blob::seal(class, &plain, level)?)?;
        bar.inc(blob.plain);
        Ok(blob)
    };
    let frames = plan.frames.par_iter().with_max_len(1).map(seal_frame).collect::<Result<_>>()?;
    let table = spool.keep(Blob::seal_document(Class::Meta, &plan.table())?)?;
    let details = match requirement.code.is_file() {
        true => Vec::new(),
        false => seal_details(&requirement, plan.modules, spool)?,
    };
    Ok(SealedTable { requirement, table, details, frames })
}

/// Each boundary depends only on the module before it, so changing one part moves no others.
fn seal_details(
    requirement: &Requirement,
    modules: &[&Module],
    spool: &Spool,
) -> Result<Vec<Blob>> {
    let weight =
        |module: &&Module| module.variants[requirement].details.kernels.len().max(1) as u64;
    let is_large = modules.iter().map(weight).sum::<u64>() > DETAILS_KERNELS;
    let is_last = |module: &&Module| {
        is_large
            && Digest::of(module.name.as_str().as_bytes()).prefix() % DETAILS_KERNELS
                < weight(module)
    };
    let seal_part = |part: &[&Module]| {
        let of_module =
            |module: &&Module| (module.name.clone(), module.variants[requirement].details.clone());
        let details = Details { modules: part.iter().map(of_module).collect() };
        Ok(spool.keep(Blob::seal_document(Class::Meta, &details)?)?)
    };
    modules.split_inclusive(is_last).map(seal_part).collect()
}

/// The release's list of blobs, each once.
#[derive(Default)]
pub(crate) struct BlobList {
    pub(crate) blobs: Vec<Blob>,
    positions: HashMap<Digest, BlobIndex>,
}

impl BlobList {
    pub(crate) fn add(&mut self, blob: Blob) -> BlobIndex {
        *self.positions.entry(blob.digest).or_insert_with(|| {
            self.blobs.push(blob);
            self.blobs.len() - 1
        })
    }

    pub(crate) fn add_table(&mut self, sealed: SealedTable) -> TableRef {
        TableRef {
            requirement: sealed.requirement,
            table: self.add(sealed.table),
            details: sealed.details.into_iter().map(|blob| self.add(blob)).collect(),
            frames: sealed.frames.into_iter().map(|blob| self.add(blob)).collect(),
            replaces: None,
        }
    }
}
