//! The solver's cache of the catalog. Each version is fetched lazily and checked once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use kpm_format::PackageName;
use kpm_format::release::Release;
use kpm_format::text::one_line;
use semver::Version;

use super::{Catalog, Request, Withdrawn};
use crate::coverage::covers;
use crate::{NoMatch, serves};

/// Why a version cannot be used, whatever else is chosen.
#[derive(Debug)]
pub(super) enum Obstacle {
    Withdrawn(Withdrawn),
    Uncovered { profile: String, no_match: NoMatch },
    NeedsAnotherSelf,
}

pub(super) type Verdict = Result<Arc<Release>, Rc<Obstacle>>;
type Versions = BTreeMap<Version, Option<Withdrawn>>;

impl Obstacle {
    pub(super) fn with_evidence(&self) -> String {
        match self {
            Self::Uncovered { no_match, .. } if let Some(miss) = no_match.nearest_miss() => {
                format!("{self} ({miss})")
            }
            _ => self.to_string(),
        }
    }
}

/// Completes "version 1.2.0 ...".
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Withdrawn(Withdrawn::Yanked(why)) if why.is_empty() => f.write_str("was yanked"),
            Self::Withdrawn(Withdrawn::Yanked(why)) => write!(f, "was yanked: {}", one_line(why)),
            Self::Withdrawn(Withdrawn::Revoked) => f.write_str("was revoked"),
            Self::Withdrawn(Withdrawn::Purged(why)) if why.is_empty() => f.write_str("was purged"),
            Self::Withdrawn(Withdrawn::Purged(why)) => write!(f, "was purged: {}", one_line(why)),
            Self::Uncovered { profile, .. } => write!(f, "does not cover profile `{profile}`"),
            Self::NeedsAnotherSelf => f.write_str("depends on another version of itself"),
        }
    }
}

pub(super) struct Index<'a, C> {
    pub(super) request: &'a Request,
    catalog: &'a C,
    versions: RefCell<BTreeMap<PackageName, Rc<Versions>>>,
    verdicts: RefCell<BTreeMap<(PackageName, Version), Verdict>>,
}

impl<'a, C: Catalog> Index<'a, C> {
    pub(super) fn new(request: &'a Request, catalog: &'a C) -> Self {
        Self { request, catalog, versions: RefCell::default(), verdicts: RefCell::default() }
    }

    pub(super) fn versions(&self, package: &PackageName) -> Result<Rc<Versions>, C::Error> {
        if let Some(versions) = self.versions.borrow().get(package) {
            return Ok(Rc::clone(versions));
        }
        let candidates = self.catalog.versions(package)?.into_iter();
        let versions = Rc::new(candidates.map(|c| (c.version, c.withdrawn)).collect());
        self.versions.borrow_mut().insert(package.clone(), Rc::clone(&versions));
        Ok(versions)
    }

    /// The versions already fetched, newest first.
    pub(super) fn listed(&self, package: &PackageName) -> Vec<Version> {
        let versions = self.versions.borrow();
        versions.get(package).into_iter().flat_map(|all| all.keys().rev().cloned()).collect()
    }

    /// The result of checking a version, if it has been checked.
    pub(super) fn known(&self, package: &PackageName, version: &Version) -> Option<Verdict> {
        self.verdicts.borrow().get(&(package.clone(), version.clone())).cloned()
    }

    pub(super) fn judge(
        &self,
        package: &PackageName,
        version: &Version,
    ) -> Result<Verdict, C::Error> {
        if let Some(verdict) = self.known(package, version) {
            return Ok(verdict);
        }
        let is_locked = self.request.locked.get(package) == Some(version);
        let withdrawn = self.versions(package)?.get(version).cloned().flatten();
        let still_installs = |how: &Withdrawn| is_locked && matches!(how, Withdrawn::Yanked(_));
        let verdict = match withdrawn.filter(|how| !still_installs(how)) {
            Some(how) => Err(Rc::new(Obstacle::Withdrawn(how))),
            None => {
                let release = self.catalog.release(package, version)?;
                self.obstacle_in(&release).map_or(Ok(release), |obstacle| Err(Rc::new(obstacle)))
            }
        };
        self.verdicts.borrow_mut().insert((package.clone(), version.clone()), verdict.clone());
        Ok(verdict)
    }

    fn obstacle_in(&self, release: &Release) -> Option<Obstacle> {
        let on_itself = release.dependencies.get(&release.name);
        if on_itself.is_some_and(|requirement| !requirement.matches(&release.version)) {
            return Some(Obstacle::NeedsAnotherSelf);
        }
        let Request { profiles, must_cover, options, .. } = self.request;
        let covered_before = must_cover.get(&release.name);
        // A release with code for none of the profiles' APIs is checked against all, and so fails.
        let serves_none = !profiles.values().any(|profile| serves(release, profile.api()));
        let (name, profile) = profiles.iter().find(|&(name, profile)| {
            let asked = serves_none
                || serves(release, profile.api())
                || covered_before.is_some_and(|names| names.contains(name));
            asked && !covers(release, profile, *options)
        })?;
        let no_match = NoMatch::of_release(release, profile, *options);
        Some(Obstacle::Uncovered { profile: name.clone(), no_match })
    }
}
