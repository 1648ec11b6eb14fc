//! Sorts what was found into modules, and decides which targets the package supports.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use kpm_format::manifest::Concern;
use kpm_format::{ModuleName, Result, Target};
use kpm_project::module_names::{self, Namer};

use super::scan::{Findings, Unit, Variant};

/// A target is a stub when another target of its API has over this many times as many kernels. The
/// ratio is high because newer GPUs get many kernels that older ones have no use for.
const STUB_RATIO: usize = 20;

/// One module for each distinct container, except where several clearly belong together.
pub(super) fn modules(mut findings: Findings) -> Result<BTreeMap<ModuleName, Unit>> {
    let mut units = Vec::new();
    for occurrence in &findings.occurrences {
        // For a duplicate, the first occurrence has already taken the contents.
        let contents = occurrence.digest.as_ref().ok().and_then(|d| findings.contents.remove(d));
        let found = contents.into_iter().flat_map(|contents| contents.units);
        units.extend(found.map(|unit| (occurrence.library.as_str(), unit)));
    }
    join_siblings(&mut units);

    let mut namer = Namer::default();
    let mut modules = BTreeMap::new();
    for (library, unit) in units.into_iter().filter(|(_, unit)| !unit.files.is_empty()) {
        let smallest = unit.variants.iter().filter_map(|v| v.kernels.smallest.as_deref()).min();
        modules.insert(namer.name(library, smallest)?, unit);
    }
    Ok(modules)
}

/// Merges a library's single-variant containers that have the same kernels into the first of them.
///
/// If any target occurs twice among them, they are different code under the same names, and
/// nothing says which goes with which. They then stay apart: a wrong guess would load the wrong
/// kernel.
fn join_siblings(units: &mut [(&str, Unit)]) {
    let mut families: HashMap<_, Vec<_>> = HashMap::new();
    for (index, (library, unit)) in units.iter().enumerate() {
        if let [Variant { code, kernels, .. }] = &unit.variants[..]
            && kernels.count > 0
        {
            families
                .entry((*library, kernels.all))
                .or_default()
                .push((index, module_names::target(code)));
        }
    }
    for family in families.into_values() {
        let targets: HashSet<_> = family.iter().map(|(_, target)| target).collect();
        if targets.len() == family.len() {
            for (index, _) in &family[1..] {
                let sibling = std::mem::take(&mut units[*index].1);
                let first = &mut units[family[0].0].1;
                first.files.extend(sibling.files);
                first.variants.extend(sibling.variants);
            }
        }
    }
}

/// What nearly every library holds, and the user cannot take out of someone else's binaries.
/// Whether source, hidden IR or a key may ship is for the user to say.
pub(super) fn allow(modules: &BTreeMap<ModuleName, Unit>) -> BTreeSet<Concern> {
    let variants = || modules.values().flat_map(|unit| &unit.variants);
    let mut allow: BTreeSet<_> = variants().flat_map(|it| it.concerns.iter().copied()).collect();
    allow.retain(|concern| matches!(concern, Concern::Paths | Concern::DebugInfo));
    let disagrees = |unit: &Unit| {
        let mut models = BTreeMap::new();
        unit.variants.iter().any(|Variant { code, kernels, .. }| {
            let own = (kernels.all, kernels.layouts);
            code.api().is_some_and(|api| *models.entry(api).or_insert(own) != own)
        })
    };
    allow.extend(modules.values().any(disagrees).then_some(Concern::KernelMismatch));
    allow
}

/// The targets that count as coverage, and the stubs that do not.
///
/// Libraries hold leftovers, such as one file of old PTX from a default compiler flag. Any GPU
/// could load that, and would get nothing of use.
pub(super) fn supports<'a>(
    variants: impl Iterator<Item = &'a Variant>,
) -> (Vec<Target>, Vec<Target>) {
    let mut kernels = BTreeMap::<Target, usize>::new();
    for variant in variants {
        if let Some(target) = variant.code.target() {
            // Code whose kernels kpm could not list has at least one.
            let least = usize::from(!variant.code.lists_kernels());
            *kernels.entry(target).or_default() += variant.kernels.count.max(least);
        }
    }
    let has_kernels = kernels.values().any(|count| *count > 0);
    kernels.keys().cloned().partition(|target| {
        let count = kernels[target];
        let mut peers = kernels.iter().filter(|(peer, _)| peer.api() == target.api());
        !has_kernels || (count > 0 && peers.all(|(_, max)| count * STUB_RATIO >= *max))
    })
}
