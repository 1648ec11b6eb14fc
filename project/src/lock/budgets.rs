//! Checking the code that a device gets against the manifest's `[budgets]`.

use std::collections::BTreeSet;
use std::fmt;

use kpm_format::kernel::Kernel;
use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::{Budget, KernelBudget, Manifest};
use kpm_format::text::first_lines;
use kpm_format::{Error, PackageName, Profile, Result, symbol, text};
use kpm_resolver::Occupancy;
use serde::Serialize;

use crate::Context;
use crate::lock::{Releases, Resolution};
use crate::sources::{ModuleVariant, Sources};

const MAX_BREACHES: usize = 10;

#[derive(Serialize)]
pub struct Breach {
    module: String,
    kernel: String,
    /// The key in the manifest.
    budget: &'static str,
    limit: u64,
    actual: u64,
    #[serde(skip)]
    occupancy: Option<Occupancy>,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { module, kernel, budget, limit, actual, occupancy } = self;
        write!(f, "`{}` in `{module}` has ", text::excerpt(&symbol::demangled(kernel)))?;
        match occupancy {
            Some(occupancy) => write!(f, "occupancy {occupancy}, under the budget of {limit}%"),
            None => write!(f, "{actual} {budget}, over the budget of {limit}"),
        }
    }
}

/// The result of checking one package's budget on one device.
#[derive(Default, Serialize)]
pub struct Audit {
    pub broken: Vec<Breach>,
    /// Why some of the budget could not be checked.
    pub unchecked: BTreeSet<String>,
}

impl Audit {
    pub fn of(budget: &Budget, code: &[ModuleVariant], device: &Profile) -> Self {
        let mut audit = Self::default();
        for variant in code {
            for kernel in &variant.variant.details.kernels {
                audit.add(budget.for_kernel(&kernel.name), variant, kernel, device);
            }
            // Some kinds of code do not even name their kernels.
            let code = &variant.variant.requirement.code;
            if !code.is_file() && !code.lists_kernels() {
                audit.unchecked.insert(format!("{code} does not list its kernels"));
            }
        }
        audit
    }

    fn add(&mut self, limits: KernelBudget, of: &ModuleVariant, kernel: &Kernel, device: &Profile) {
        let code = &of.variant.requirement.code;
        let occupancy = Occupancy::of(kernel, code, Some(device));
        // Spills go to the stack, so its size is an upper bound if they are not recorded.
        let small_stack = kernel.stack_bytes.filter(|stack| Some(*stack) <= limits.spill_bytes);
        let spills = kernel.spill_bytes.or(small_stack);
        let least = limits.occupancy.map(|percent| percent.0);
        let figures = [
            ("registers", limits.registers, kernel.registers.map(u64::from), None),
            ("spill_bytes", limits.spill_bytes, spills.map(u64::from), None),
            ("shared_bytes", limits.shared_bytes, kernel.block_shared_bytes(), None),
            ("occupancy", least, occupancy.map(|occupancy| occupancy.percent), occupancy),
        ];
        for (budget, limit, actual, occupancy) in figures {
            let Some(limit) = limit.map(u64::from) else { continue };
            let Some(actual) = actual.filter(|_| !code.is_ir()) else {
                self.unchecked.insert(match code.is_ir() {
                    true => format!("{code} is IR, which has no figures until it is compiled"),
                    false => format!("kpm has no figure for `{budget}` of {code}"),
                });
                continue;
            };
            let is_broken = if occupancy.is_some() { actual < limit } else { actual > limit };
            if is_broken {
                let (module, kernel) = (of.module.clone(), kernel.name.clone());
                self.broken.push(Breach { module, kernel, budget, limit, actual, occupancy });
            }
        }
    }
}

/// Warns about what could not be checked, and fails if a budget is broken. Each audit is paired
/// with its package and profile.
pub fn conclude<'a>(
    cx: &Context,
    audits: impl IntoIterator<Item = (String, &'a Audit)>,
) -> Result<()> {
    let mut lines = Vec::new();
    for (subject, audit) in audits {
        for reason in &audit.unchecked {
            cx.warn(format!("the budget of {subject} cannot be checked\n{reason}"));
        }
        lines.extend(audit.broken.iter().map(|breach| format!("{subject}: {breach}")));
    }
    if lines.is_empty() {
        return Ok(());
    }
    let evidence = first_lines(lines, MAX_BREACHES);
    Err(Error::new(format!("a budget in kpm.toml is broken\n{evidence}"))
        .with_hint("keep to a version that meets it, or change the limit under [budgets]"))
}

/// Fails if the lockfile differs from `old` and breaks a budget.
pub fn enforce(
    sources: &Sources,
    manifest: &Manifest,
    old: &Lockfile,
    Resolution { lock, releases }: &Resolution,
) -> Result<()> {
    if lock == old {
        return Ok(());
    }
    check_names(sources, manifest, releases)?;
    let mut audits = Vec::new();
    for (name, budget) in &manifest.budgets {
        let (release, pins) = (&releases[name], &lock.packages[name].pins);
        for (profile, device) in &lock.profiles {
            let Some(pin) = pins.get(profile) else { continue };
            let code = sources.pinned_variants(release, pin)?;
            let subject = format!("`{name}` {} on `{profile}`", release.version);
            audits.push((subject, Audit::of(budget, &code, device)));
        }
    }
    conclude(sources.cx, audits.iter().map(|(subject, audit)| (subject.clone(), audit)))
}

/// A misspelled name would leave its budget silently unenforced.
pub fn check_names(sources: &Sources, manifest: &Manifest, all: &Releases) -> Result<()> {
    for (name, budget) in &manifest.budgets {
        let Some(release) = all.get(name) else {
            let known: Vec<_> = all.keys().map(PackageName::to_string).collect();
            let problem = format!("[budgets] names `{name}`, which is not a locked package");
            return Err(unknown(problem, &name.to_string(), &known));
        };
        let mut missing: BTreeSet<_> = budget.kernels.keys().collect();
        let mut known = BTreeSet::new();
        // The pinned tables are the ones that an offline store has.
        let mut tables: Vec<_> = release.tables().map(|(id, _)| id).collect();
        let is_absent = |id| release.metadata(id).any(|blob| sources.plain(blob).is_err());
        if !missing.is_empty() {
            tables.sort_by_cached_key(|&id| is_absent(id));
        }
        for id in tables {
            if missing.is_empty() {
                break;
            }
            let variants = sources.variants_in(release, &[id])?;
            let kernels = variants.into_iter().flat_map(|of| of.variant.details.kernels);
            known.extend(kernels.map(|kernel| kernel.name));
            missing.retain(|kernel| !known.iter().any(|name| symbol::is_named(name, kernel)));
        }
        if release.has_builds() && !missing.is_empty() {
            let variants = sources.variants_in_parts(release, &release.parts().collect())?;
            known.extend(
                variants.into_iter().flat_map(|it| it.variant.details.kernels).map(|it| it.name),
            );
            missing.retain(|kernel| !known.iter().any(|name| symbol::is_named(name, kernel)));
        }
        if let Some(kernel) = missing.first() {
            let version = &release.version;
            let problem =
                format!("[budgets] names kernel `{kernel}`, which `{name}` {version} lacks");
            return Err(unknown(problem, kernel, &known));
        }
    }
    Ok(())
}

fn unknown<'a>(problem: String, typed: &str, known: impl IntoIterator<Item = &'a String>) -> Error {
    let hint = text::did_you_mean(typed, known.into_iter().map(String::as_str))
        .unwrap_or_else(|| "correct the name in kpm.toml, or remove its budget".into());
    Error::new(problem).with_hint(hint)
}
