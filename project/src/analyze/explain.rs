//! What one device gets of each module, and why every other variant lost.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::manifest::Policy;
use kpm_format::{Error, Profile, Requirement};
use kpm_resolver::{Choices, NoMatch, Options};

use crate::Context;
use crate::analyze::libraries::{Column, Grid};
use crate::analyze::listing::Listing;
use crate::devices::{Device, Requested};

pub struct Explanation {
    pub profile: Profile,
    pub pinned_by: Option<String>,
    /// By group: its modules share one verdict.
    pub verdicts: BTreeMap<usize, Verdict>,
    /// Why the package as a whole does not cover the device.
    pub no_match: Option<Error>,
}

/// Its numbers are positions among a module's variants.
pub struct Verdict {
    pub chosen: Option<(usize, String)>,
    /// Variants that would load come first, from best to worst.
    pub rejected: Vec<Loser>,
}

pub struct Loser {
    pub variant: usize,
    pub code: &'static str,
    pub reason: String,
    pub loads: bool,
}

/// Each group's requirements.
pub fn groups(listing: &Listing) -> BTreeMap<usize, Vec<&Requirement>> {
    let mut groups = BTreeMap::new();
    for module in &listing.modules {
        groups.entry(module.group).or_insert_with(|| {
            module.variants.iter().map(|variant| &variant.requirement).collect()
        });
    }
    groups
}

/// The requested devices, else this machine's, else those that the package is locked for.
pub fn choose_devices(cx: &Context, listing: &Listing, requested: &[Requested]) -> Vec<Device> {
    let groups: Vec<_> = groups(listing).into_values().collect();
    if !requested.is_empty() {
        let libraries =
            listing.release.iter().flat_map(|it| &it.library_code).map(|it| &*it.modules);
        let choices = Choices { groups: groups.clone(), libraries: libraries.collect() };
        return requested
            .iter()
            .map(|request| {
                let device = request.complete(cx, &choices);
                Device { profile: request.with_driver(device.profile), ..device }
            })
            .collect();
    }
    let mut apis: BTreeSet<_> =
        groups.iter().flatten().filter_map(|requirement| requirement.code.api()).collect();
    if apis.is_empty() {
        apis.insert(Api::Cpu);
    }
    let local = cx.machine.distinct_devices(&apis);
    if !local.is_empty() {
        return local.into_iter().map(Device::from).collect();
    }
    let locked = listing
        .lock
        .iter()
        .flat_map(|lock| &lock.profiles)
        .filter(|(_, profile)| apis.contains(&profile.api()));
    locked.map(|(name, profile)| Device::stand_in(profile, Some(name))).collect()
}

pub fn explain(listing: &Listing, device: &Device, policy: Policy) -> Explanation {
    let (profile, groups) = (&device.profile, groups(listing));
    let (mut pin, mut no_match) = (None, None);
    match (&listing.release, &listing.lock) {
        (Some(release), Some(lock)) => {
            match kpm_resolver::assign(
                lock,
                &lock.packages[&release.name],
                release,
                profile,
                device.named.as_deref(),
                policy,
            ) {
                Ok(assignment) => pin = assignment.pinned_by.map(|name| (name, assignment.tables)),
                Err(error) => no_match = Some(error.into()),
            }
        }
        (Some(release), None) => {
            no_match = kpm_resolver::plan(release, profile, policy.into()).err().map(Error::from)
        }
        (None, _) if let Some(survey) = &listing.survey => {
            let column = Column { name: profile.to_string(), profile: profile.clone() };
            no_match = Grid::for_columns(&survey.libraries, vec![column]).failures_on(0).pop();
        }
        (None, _) => {
            let requirements: Vec<_> = groups.values().flatten().copied().collect();
            if kpm_resolver::select(requirements.iter().copied(), profile, policy.into())
                .chosen()
                .is_none()
            {
                no_match = Some(
                    NoMatch::of_module(&listing.title(), &requirements, profile, policy.into())
                        .into(),
                );
            }
        }
    }
    let judge = |(group, requirements): (&usize, &Vec<&Requirement>)| {
        // The driver chooses among a library's entries, whichever are pinned.
        let release = listing.release.as_ref().filter(|release| !release.has_builds());
        let pinned = pin.as_ref().filter(|_| release.is_some()).map(|(name, tables)| {
            (Some(name.as_str()), tables.iter().find(|id| id.group == *group).map(|id| id.table))
        });
        // Rank alone does not decide between a supplement's binary and the publisher's.
        let pinned = pinned.or_else(|| {
            let best = kpm_resolver::best_table(release?, *group, profile, policy.into());
            Some((None, best.map(|id| id.table)))
        });
        (*group, verdict(requirements, profile, policy.into(), pinned))
    };
    let verdicts = groups.iter().map(judge).collect();
    Explanation {
        profile: profile.clone(),
        pinned_by: pin.map(|(name, _)| name),
        verdicts,
        no_match,
    }
}

fn verdict(
    requirements: &[&Requirement],
    profile: &Profile,
    options: Options,
    pin: Option<(Option<&str>, Option<usize>)>,
) -> Verdict {
    let ranking = kpm_resolver::select(requirements.iter().copied(), profile, options);
    let overruling = pin.filter(|(_, pinned)| *pinned != ranking.chosen());
    let chosen = overruling.map_or(ranking.chosen(), |(_, pinned)| pinned);
    let outranked =
        ranking.ranked.iter().filter(|&&variant| Some(variant) != chosen).map(|&variant| {
            let (code, reason) = match (overruling, chosen) {
                (None, Some(winner)) => {
                    let rejection = kpm_resolver::why_outranked(
                        requirements[variant],
                        requirements[winner],
                        profile,
                    );
                    (rejection.code(), rejection.to_string())
                }
                (Some((None, _)), _) => {
                    ("supplement", "would load, but a supplement stands in only for its IR".into())
                }
                _ => ("not-pinned", "would load, but the lockfile does not pin it".into()),
            };
            Loser { variant, code, reason, loads: true }
        });
    let refused = ranking.rejected.iter().map(|(variant, rejection)| Loser {
        variant: *variant,
        code: rejection.code(),
        reason: rejection.to_string(),
        loads: false,
    });
    let why = |winner: usize| match overruling {
        Some((Some(name), _)) => format!("pinned by profile `{name}`"),
        _ => kpm_resolver::why_chosen(requirements[winner], profile),
    };
    Verdict {
        chosen: chosen.map(|winner| (winner, why(winner))),
        rejected: outranked.chain(refused).collect(),
    }
}
