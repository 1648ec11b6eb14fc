//! Hints for when nothing fits. A change to the device or the policy is suggested only if the code
//! fits when the rules are run again with that change.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::{Code, Profile, ProfileSpec, Requirement, Target};

use super::listing::Listing;
use crate::rules::{self, Mode};
use crate::{Options, Rejection, complete};

/// Whether the whole package or module would fit.
type Fits<'a> = &'a dyn Fn(&Profile, Options) -> bool;

/// How many of another API's targets are tried as an example profile.
const MAX_EXAMPLES_TRIED: usize = 8;
const ALLOW_IR: &str = "allow IR: set `fallback = \"warn\"` under [policy] in kpm.toml";

#[derive(Clone, Debug)]
pub(super) struct Advice {
    /// Alternatives, of which the last is always to ask the publisher.
    pub(super) lines: Vec<String>,
    /// Devices that fit, where there is no code at all for this one's API.
    pub(super) other_devices: Vec<ProfileSpec>,
}

pub(super) fn compute(
    variants: &[&Requirement],
    listings: &[&Listing],
    profile: &Profile,
    options: Options,
    fits: Fits<'_>,
    can_freeze: bool,
) -> Advice {
    let reasons: Vec<_> = listings.iter().flat_map(|listing| listing.reasons()).collect();
    let mut advice = remedies(variants, profile, options, fits, can_freeze);
    if reasons.contains(&&Rejection::Unknown) {
        advice.push("upgrade kpm, which may then know a variant that fits".into());
    }
    let is_served = variants.iter().any(|variant| variant.code.api() == Some(profile.api()));
    let other_devices = if is_served { Vec::new() } else { other_devices(variants, options, fits) };
    if !other_devices.is_empty() {
        let flags: Vec<_> =
            other_devices.iter().map(|spec| format!("`--profile {spec}`")).collect();
        advice.push(format!("name the device that will run it, as in {}", flags.join(" or ")));
    }
    advice.push(ask_publisher(&reasons, profile));
    advice.iter_mut().skip(1).for_each(|line| line.insert_str(0, "or "));
    Advice { lines: advice, other_devices }
}

/// Each minimal set of changes to mode, runtime and policy that makes the code fit.
fn remedies(
    variants: &[&Requirement],
    profile: &Profile,
    options: Options,
    fits: Fits<'_>,
    can_freeze: bool,
) -> Vec<String> {
    let unchanged = Mode { profile: profile.clone(), features: Vec::new(), advice: String::new() };
    let mut found: Vec<(BTreeSet<&str>, String)> = Vec::new();
    for mode in std::iter::once(unchanged).chain(rules::of(profile).modes()) {
        for allow_ir in BTreeSet::from([options.allow_ir, true]) {
            let fits = |profile: &Profile| fits(profile, Options { allow_ir });
            let mut changes: BTreeSet<_> = mode.features.iter().copied().collect();
            let mut steps = vec![mode.advice.clone()];
            if !fits(&mode.profile) {
                let Some(step) = other_runtime(variants, &mode.profile, fits) else { continue };
                changes.insert("runtime");
                steps.push(step);
            }
            if allow_ir != options.allow_ir {
                // Without the flag, `kpm freeze` skips a device with no project profile.
                let flag = changes.is_empty().then(|| profile.as_argument(" --profile "));
                changes.insert("policy");
                let freeze = format!("run `kpm freeze{}`, or ", flag.unwrap_or_default());
                steps.push(format!("{}{ALLOW_IR}", if can_freeze { &freeze } else { "" }));
            }
            steps.retain(|step| !step.is_empty());
            if !steps.is_empty() && !found.iter().any(|(fewer, _)| fewer.is_subset(&changes)) {
                found.retain(|(more, _)| !changes.is_subset(more));
                found.push((changes, steps.join(", and ")));
            }
        }
    }
    found.into_iter().map(|(_, advice)| advice).collect()
}

/// How to get to the nearest driver or runtime that fits.
fn other_runtime(
    variants: &[&Requirement],
    profile: &Profile,
    fits: impl Fn(&Profile) -> bool,
) -> Option<String> {
    let avoided = || variants.iter().flat_map(|variant| &variant.declared.avoid_drivers);
    let fixed: BTreeSet<_> = avoided().filter_map(|range| range.until.as_ref()).collect();
    let first_good = |profile: &Profile| {
        let mut later = fixed.iter().filter(|&&build| profile.driver().is_some_and(|d| build > d));
        let build =
            later.find(|&&build| fits(&rules::with_driver(profile, Some(build.clone()))))?;
        Some(format!("update the driver to {build}"))
    };

    let codes: Vec<&Code> = variants.iter().map(|variant| &variant.code).collect();
    let newer_runtime = || {
        let runtimes = rules::of(profile).runtimes(&codes).into_iter();
        runtimes.filter(|newer| newer.profile.runtime() > profile.runtime()).find_map(|newer| {
            // An update never lowers the build, so an open-ended range still applies after it.
            let build = newer.driver.max(profile.driver().cloned());
            let updated = rules::with_driver(&newer.profile, build);
            if fits(&updated) {
                return Some(newer.advice);
            }
            let runtime = updated.runtime()?;
            first_good(&updated).map(|step| format!("{step}, with runtime {runtime} or later"))
        })
    };
    let older_driver = || {
        let current = profile.driver()?;
        let holding = avoided().filter(|range| range.contains(current));
        let first_bad = holding.map(|range| range.from.as_ref()).min()??;
        fits(&rules::with_driver(profile, None))
            .then(|| format!("go back to a driver older than {first_bad}"))
    };
    first_good(profile).or_else(newer_runtime).or_else(older_driver)
}

/// For a machine that lacks the right kind of device, such as a laptop or a CI runner.
fn other_devices(variants: &[&Requirement], options: Options, fits: Fits<'_>) -> Vec<ProfileSpec> {
    let mut targets: BTreeMap<Api, BTreeSet<Target>> = BTreeMap::new();
    for target in variants.iter().filter_map(|variant| variant.code.target()) {
        let target = if let Target::Ptx(arch) = target { Target::Cubin(arch) } else { target };
        targets.entry(target.api()).or_default().insert(target);
    }
    let each_alone = Vec::from_iter(variants.iter().map(|&variant| vec![variant])).into();
    let example = |targets: &BTreeSet<Target>| {
        let specs = targets.iter().rev().filter_map(|target| target.to_string().parse().ok());
        let fitting = |spec: &ProfileSpec| fits(&complete(spec, &each_alone), options);
        specs.take(MAX_EXAMPLES_TRIED).find(fitting)
    };
    targets.values().filter_map(example).collect()
}

fn ask_publisher(reasons: &[&Rejection], profile: &Profile) -> String {
    let limit = reasons.iter().find_map(|reason| match reason {
        Rejection::SharedMemory { available, .. } => {
            Some(format!(", using at most {available} bytes of shared memory"))
        }
        Rejection::StaticSharedMemory { available, .. } => {
            Some(format!(", using at most {available} bytes of static shared memory"))
        }
        Rejection::SubgroupSize { offered, .. } => {
            offered.last().map(|size| format!(", for subgroups of {size}"))
        }
        Rejection::AvoidedDriver { driver, .. } => Some(format!(", working on driver {driver}")),
        _ => None,
    });
    let build = rules::of(profile).wanted_build();
    format!("ask the publisher for {build}{}", limit.unwrap_or_default())
}
