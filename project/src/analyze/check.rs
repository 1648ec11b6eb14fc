//! `kpm check`: what each package gives each device, from metadata alone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kpm_format::library::PartId;
use kpm_format::lockfile::Lockfile;
use kpm_format::release::TableId;
use kpm_format::{Error, ErrorKind, Profile, Result};
use kpm_resolver::{Assignment, Occupancy, builds, library};
use kpm_signing::VerifiedRelease;
use serde::Serialize;

use crate::devices::Requested;
use crate::lock::budgets::Audit;
use crate::lock::{Locker, Releases, as_locked, budgets, choices_in};
use crate::sources::{ModuleVariant, Sources};
use crate::{Context, Project, devices, triton};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Binary,
    Ir,
    CannotRun,
}

/// One package on one device.
pub struct Cell {
    pub release: VerifiedRelease,
    /// The profile's name in the manifest, if it has one.
    pub name: Option<String>,
    pub profile: Profile,
    pub status: Status,
    pub tables: Vec<TableId>,
    pub parts: BTreeSet<PartId>,
    pub pinned_by: Option<String>,
    pub reasons: Vec<String>,
    pub gap: Option<Error>,
    pub lowest_occupancy: Option<Lowest>,
    pub audit: Option<Audit>,
}

#[derive(Serialize)]
pub struct Lowest {
    module: String,
    pub kernel: String,
    pub occupancy: Occupancy,
}

impl Cell {
    pub fn device(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.profile.to_string())
    }
}

/// Sorted by package, then by device. If `typed` is empty, it checks the manifest's profiles.
pub fn check(
    cx: &Context,
    project: &Project,
    typed: &[String],
    python: Option<&Path>,
) -> Result<Vec<Cell>> {
    let sources = &Sources::new(cx, project)?;
    let mut requested = Requested::parse_all(cx, typed, Some(project))?;
    if requested.is_empty() {
        let profiles = project.profiles()?.into_iter();
        requested.extend(profiles.map(|(name, spec)| Requested::named(name, spec)));
    }
    if requested.is_empty() {
        return Err(Error::usage("kpm.toml has no profiles to check")
            .with_hint("add one with `kpm profile add`, or try one with `--profile sm_90@12.4`"));
    }
    let (lock, releases) = locked_releases(sources, project)?;
    budgets::check_names(sources, &project.manifest, &releases)?;
    for release in releases.values().filter(|it| devices::is_pinned_for_cpus_only(&lock, it)) {
        sources.cx.warn(format!(
            "{} is for GPUs, and is pinned only for the CPU\n\
             to pin it for one, run `kpm profile add gpu {}`",
            release.title(),
            devices::example_gpu(release)
        ));
    }
    let groups = choices_in(&releases);
    let device = |request: Requested| {
        let Requested { spec, named, .. } = &request;
        let locked = named.as_ref().and_then(|name| as_locked(&lock, name, spec)).cloned();
        let profile = locked.unwrap_or_else(|| devices::complete(sources.cx, spec, &groups));
        (named.clone(), request.with_driver(profile))
    };
    let devices: Vec<_> = requested.into_iter().map(device).collect();
    let triton =
        triton::Environment::find(cx, releases.values().map(|it| &**it), python, &project.dir)?;
    let fleet = Fleet { sources, project, lock: &lock, releases: &releases, triton };
    let pairs = releases.values().flat_map(|release| devices.iter().map(move |d| (release, d)));
    pairs.map(|(release, (name, profile))| fleet.cell(release, name.as_deref(), profile)).collect()
}

/// The locked versions, even if they do not cover the manifest's profiles: `check` reports that.
fn locked_releases(sources: &Sources, project: &Project) -> Result<(Lockfile, Releases)> {
    let old = project.read_lock()?.unwrap_or_default();
    let locker = Locker::new(sources, &old);
    let reason = match locker.reuse(project)? {
        Ok(resolution) => return Ok((resolution.lock, resolution.releases)),
        Err(reason) => reason,
    };
    sources.cx.warn(format!("kpm.lock is missing or out of date; run `kpm lock`\n{reason}"));
    let covering = old.packages.is_empty().then(|| locker.solve(project, &project.profiles()?));
    let (releases, _) = match covering {
        Some(Err(error)) if error.kind != ErrorKind::NothingFits => return Err(error),
        Some(Ok(solution)) => solution,
        _ => locker.solve(project, &BTreeMap::new())?,
    };
    Ok((old, releases))
}

struct Fleet<'a> {
    sources: &'a Sources<'a>,
    project: &'a Project,
    lock: &'a Lockfile,
    releases: &'a Releases,
    triton: Option<triton::Environment>,
}

impl Fleet<'_> {
    fn cell(
        &self,
        release: &VerifiedRelease,
        name: Option<&str>,
        device: &Profile,
    ) -> Result<Cell> {
        let mut cell = Cell {
            release: release.clone(),
            name: name.map(str::to_owned),
            profile: device.clone(),
            status: Status::CannotRun,
            tables: Vec::new(),
            parts: BTreeSet::new(),
            pinned_by: None,
            reasons: Vec::new(),
            gap: None,
            lowest_occupancy: None,
            audit: None,
        };
        let Assignment { pinned_by, tables, near } = match self.assign(release, name, device) {
            Ok(assignment) => assignment,
            Err(error) if error.kind == ErrorKind::NothingFits => {
                cell.reasons.push(error.message.clone());
                cell.gap = (!self.goes_without(release, name, device)).then_some(error);
                return Ok(cell);
            }
            Err(error) => return Err(error),
        };
        let mut requirements = tables.iter().map(|&id| &release.table(id).requirement);
        let ir = requirements.find(|requirement| requirement.code.is_fallback());
        cell.status = if ir.is_some() { Status::Ir } else { Status::Binary };
        cell.reasons.extend(ir.map(|ir| kpm_resolver::why_chosen(ir, device)));
        cell.reasons.extend(near.iter().map(ToString::to_string));
        if let Some(problem) = triton::problem(release, self.triton.as_ref(), device) {
            // With no Triton in sight, the modules may be meant for direct loading.
            if self.triton.is_some() {
                cell.status = Status::CannotRun;
                cell.gap = Some(triton::as_error(release, device, &problem));
            }
            cell.reasons.push(problem);
        }
        let budget = self.project.manifest.budgets.get(&release.name);
        let mut code = self.sources.variants_in(release, &tables)?;
        if release.has_builds() {
            if builds::best_status(release, device) == library::Status::Ir {
                cell.status = Status::Ir;
                cell.reasons
                    .push("some of its code has no binary, so the driver compiles IR".into());
            }
            cell.parts = builds::pin(release, device, self.project.manifest.policy.into());
            // A large library's details are megabytes.
            if budget.is_some() {
                code = self.sources.variants_in_parts(release, &cell.parts)?;
            }
        }
        let audit = budget.map(|budget| Audit::of(budget, &code, device));
        Ok(Cell { tables, pinned_by, lowest_occupancy: lowest(&code, device), audit, ..cell })
    }

    fn assign(
        &self,
        release: &VerifiedRelease,
        name: Option<&str>,
        device: &Profile,
    ) -> Result<Assignment> {
        let (lock, policy) = (self.lock, self.project.manifest.policy);
        let locked = lock.packages.get(&release.name).filter(|p| p.release == release.digest());
        // A manifest profile that is not locked yet will get its own pin.
        match locked.filter(|_| name.is_none() || self.is_locked(name, device)) {
            Some(locked) => Ok(kpm_resolver::assign(lock, locked, release, device, name, policy)?),
            None => {
                let tables = kpm_resolver::plan(release, device, policy.into())?;
                Ok(Assignment { pinned_by: None, tables, near: Vec::new() })
            }
        }
    }

    fn is_locked(&self, name: Option<&str>, device: &Profile) -> bool {
        name.is_some_and(|name| self.lock.profiles.get(name) == Some(device))
    }

    /// A fleet may be locked with one package for its NVIDIA nodes and another for its AMD nodes.
    fn goes_without(
        &self,
        release: &VerifiedRelease,
        name: Option<&str>,
        device: &Profile,
    ) -> bool {
        let api = device.api();
        self.is_locked(name, device)
            && !kpm_resolver::serves(release, api)
            && self.releases.values().any(|other| other.apis().contains(&api))
    }
}

fn lowest(code: &[ModuleVariant], device: &Profile) -> Option<Lowest> {
    let all = code.iter().flat_map(|ModuleVariant { module, variant }| {
        variant.details.kernels.iter().filter_map(move |kernel| {
            Some((module, kernel, Occupancy::of(kernel, &variant.requirement.code, Some(device))?))
        })
    });
    let (module, kernel, occupancy) = all.min_by_key(|(_, _, occupancy)| occupancy.percent)?;
    Some(Lowest { module: module.clone(), kernel: kernel.name.clone(), occupancy })
}
