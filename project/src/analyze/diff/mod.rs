//! What changed between two sets of variants, for each target and kernel.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::kernel::Kernel;
use kpm_format::lockfile::Lockfile;
use kpm_format::{Code, Profile, Result, text};
use kpm_resolver::Occupancy;
use serde::Serialize;
use serde_json::{Value, json};

use crate::lock::Resolution;
use crate::sources::{ListedVariant, ModuleVariant, Sources};

mod describe;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Aspect {
    /// A target is lost
    Targets,
    /// A module is lost
    Modules,
    /// A kernel is lost
    Kernels,
    /// The bytes differ
    Code,
    /// A kernel uses more registers
    Registers,
    /// A kernel spills more
    #[value(alias = "spill_bytes")]
    Spills,
    /// A kernel uses more shared memory
    #[value(alias = "shared_bytes")]
    Shared,
    /// A kernel's occupancy falls
    Occupancy,
    /// A kernel's parameter layout differs
    Parameters,
    /// Another compiler built it
    Compiler,
    /// What the code asks of a device or driver differs
    Requirement,
}

#[derive(Serialize)]
pub struct Change {
    module: Option<String>,
    kernel: Option<String>,
    pub what: Aspect,
    /// Null for something that was added.
    old: Value,
    /// Null for something that was removed.
    new: Value,
    /// Whether `--fail-on` counts it.
    pub regression: bool,
}

#[derive(Default, Serialize)]
pub struct TargetDiff {
    kind: String,
    target: String,
    /// How many kernels both sides have.
    kernel_count: usize,
    pub changes: Vec<Change>,
}

/// Variants pair by kind and target, whichever toolkit built them.
pub fn by_target(old: &[ModuleVariant], new: &[ModuleVariant]) -> Vec<TargetDiff> {
    let target = |variant: &&ModuleVariant| {
        let code = &variant.variant.requirement.code;
        (code.kind().to_owned(), code.target_name())
    };
    let compare = |((kind, target), [old, new]): ((String, String), [Vec<&ModuleVariant>; 2])| {
        let mut diff = TargetDiff { kind, target, ..TargetDiff::default() };
        if old.is_empty() || new.is_empty() {
            let name = diff.target.clone();
            diff.presence(Place::default(), Aspect::Targets, name, new.is_empty());
        } else {
            diff.compare_modules(old, new, None);
        }
        diff
    };
    side_by_side(old, new, target).into_iter().map(compare).collect()
}

/// A line for each profile whose pin of a package moves, with how its code changes.
pub fn of_pins(sources: &Sources, old: &Lockfile, new: &Resolution) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (name, after) in &new.lock.packages {
        let Some(before) = old.packages.get(name).filter(|before| *before != after) else {
            continue;
        };
        // An install never fetches a library's kernel details, and they can outweigh its patches.
        if new.releases[name].has_builds() {
            continue;
        }
        for (profile, device) in &new.lock.profiles {
            let (Some(was), Some(is)) = (before.pins.get(profile), after.pins.get(profile)) else {
                continue;
            };
            let is = sources.pinned_variants(&new.releases[name], is)?;
            // The old release may be revoked or gone, which must not block the update.
            let was = (sources.release(name, &before.into()))
                .and_then(|release| sources.pinned_variants(&release, was));
            let summary = was.map_or("the old code is not available to compare".into(), |was| {
                let mut diff = TargetDiff::default();
                diff.compare_modules(&was, &is, Some(device));
                diff.brief()
            });
            lines.push(format!("`{name}` on `{profile}`: {summary}"));
        }
    }
    Ok(lines)
}

fn side_by_side<T, K: Ord>(
    old: impl IntoIterator<Item = T>,
    new: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, [Vec<T>; 2]> {
    let mut sides = BTreeMap::<K, [Vec<T>; 2]>::new();
    let (old, new) = (old.into_iter().map(|item| (0, item)), new.into_iter().map(|item| (1, item)));
    for (side, item) in old.chain(new) {
        sides.entry(key(&item)).or_default()[side].push(item);
    }
    sides
}

/// Pairs one module's variants for one target: equal requirements first, then newest with newest.
fn pair<'a>([old, new]: [Vec<&'a ModuleVariant>; 2]) -> Vec<[Option<&'a ListedVariant>; 2]> {
    let variants = |side: Vec<&'a ModuleVariant>| side.into_iter().map(|of| &of.variant);
    let alike = side_by_side(variants(old), variants(new), |&variant| &variant.requirement);
    let (mut pairs, mut old_rest, mut new_rest) = (Vec::new(), Vec::new(), Vec::new());
    for [old, new] in alike.into_values() {
        let both = old.len().min(new.len());
        pairs.extend(old.iter().zip(&new).map(|(old, new)| [Some(*old), Some(*new)]));
        old_rest.extend(old.into_iter().skip(both));
        new_rest.extend(new.into_iter().skip(both));
    }
    while !(old_rest.is_empty() && new_rest.is_empty()) {
        pairs.push([old_rest.pop(), new_rest.pop()]);
    }
    pairs
}

#[derive(Clone, Copy, Default)]
struct Place<'a> {
    module: Option<&'a str>,
    kernel: Option<&'a str>,
}

impl TargetDiff {
    fn compare_modules<'a>(
        &mut self,
        old: impl IntoIterator<Item = &'a ModuleVariant>,
        new: impl IntoIterator<Item = &'a ModuleVariant>,
        device: Option<&Profile>,
    ) {
        for (module, sides) in side_by_side(old, new, |&variant| variant.module.as_str()) {
            let place = Place { module: Some(module), kernel: None };
            let on_both = sides.iter().all(|side| !side.is_empty());
            for pair in pair(sides) {
                match pair {
                    [Some(old), Some(new)] => self.compare_variants(place, old, new, device),
                    [Some(only), _] | [_, Some(only)] if on_both => {
                        let build = only.requirement.to_string();
                        self.presence(place, Aspect::Targets, build, pair[1].is_none());
                    }
                    [_, new] => self.presence(place, Aspect::Modules, module.into(), new.is_none()),
                }
            }
        }
    }

    fn compare_variants(
        &mut self,
        place: Place,
        old: &ListedVariant,
        new: &ListedVariant,
        device: Option<&Profile>,
    ) {
        let start = self.changes.len();
        let (was, is) = (&old.details, &new.details);
        for (name, [before, after]) in side_by_side(&was.kernels, &is.kernels, |&k| &k.name) {
            let place = Place { kernel: Some(name), ..place };
            let (Some(before), Some(after)) = (before.first(), after.first()) else {
                self.presence(place, Aspect::Kernels, name.clone(), after.is_empty());
                continue;
            };
            let sides = [(*before, &old.requirement.code), (*after, &new.requirement.code)];
            self.compare_kernels(place, sides, device);
        }
        // Constants and helper functions lie outside every kernel's own instructions.
        if !self.changes[start..].iter().any(|change| change.what == Aspect::Code) {
            self.differing(place, Aspect::Code, [old.digest, new.digest].map(Some));
        }
        self.differing(place, Aspect::Compiler, [&was.compiler, &is.compiler].map(Option::as_ref));
        let requirements = [old, new].map(|variant| Some(variant.requirement.to_string()));
        self.differing(place, Aspect::Requirement, requirements);
    }

    fn compare_kernels(&mut self, at: Place, sides: [(&Kernel, &Code); 2], on: Option<&Profile>) {
        self.kernel_count += 1;
        let kernels = sides.map(|(kernel, _)| kernel);
        self.differing(at, Aspect::Code, kernels.map(|kernel| kernel.code));
        let figures = [
            (Aspect::Registers, kernels.map(|kernel| kernel.registers.map(u64::from))),
            // A cubin that does not say whether it spills has spilled at most its stack.
            (Aspect::Spills, kernels.map(|k| k.spill_bytes.or(k.stack_bytes).map(u64::from))),
            (Aspect::Shared, kernels.map(Kernel::block_shared_bytes)),
        ];
        for (what, figures) in figures {
            if let [Some(old), Some(new)] = figures
                && old != new
            {
                self.record(at, what, [json!(old), json!(new)], new > old);
            }
        }
        if let [Some(old), Some(new)] = sides.map(|(kernel, code)| Occupancy::of(kernel, code, on))
            && old.percent != new.percent
        {
            self.record(at, Aspect::Occupancy, [json!(old), json!(new)], new.percent < old.percent);
        }
        self.differing(at, Aspect::Parameters, kernels.map(|kernel| kernel.parameters.as_ref()));
    }

    /// Records a change if both sides have a value and the values differ.
    fn differing<T: PartialEq + Serialize>(&mut self, at: Place, what: Aspect, of: [Option<T>; 2]) {
        if let [Some(old), Some(new)] = of
            && old != new
        {
            self.record(at, what, [json!(old), json!(new)], true);
        }
    }

    fn presence(&mut self, place: Place, what: Aspect, name: String, lost: bool) {
        let sides = if lost { [name.into(), Value::Null] } else { [Value::Null, name.into()] };
        self.record(place, what, sides, lost);
    }

    fn record(&mut self, place: Place, what: Aspect, [old, new]: [Value; 2], regression: bool) {
        let (module, kernel) = (place.module.map(Into::into), place.kernel.map(Into::into));
        self.changes.push(Change { module, kernel, what, old, new, regression });
    }
}

/// The aspects among `gates` that regressed, each with how often.
pub fn failures(diffs: &[TargetDiff], gates: &[Aspect]) -> Vec<String> {
    let failure = |gate: &Aspect| {
        let changes = diffs.iter().flat_map(|diff| &diff.changes);
        let count = changes.filter(|change| change.regression && change.what == *gate).count();
        (count > 0).then(|| format!("{gate} ({})", text::count(count, "change")))
    };
    gates.iter().collect::<BTreeSet<_>>().into_iter().filter_map(failure).collect()
}
