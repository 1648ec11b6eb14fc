//! Version solving: the newest versions that agree with each other and cover every profile.

mod explain;
mod index;
mod provider;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use kpm_format::release::Release;
use kpm_format::{Diagnostic, ErrorKind, PackageName, Profile};
use semver::{Version, VersionReq};

pub use self::explain::NoSolution;
use self::index::Index;
use self::provider::Outcome;
use crate::Options;

/// Where packages come from. The solver asks each question once.
pub trait Catalog {
    type Error: std::error::Error + 'static;

    /// In any order. Empty means that there is no such package.
    fn versions(&self, package: &PackageName) -> Result<Vec<Candidate>, Self::Error>;

    fn release(
        &self,
        package: &PackageName,
        version: &Version,
    ) -> Result<Arc<Release>, Self::Error>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub version: Version,
    pub withdrawn: Option<Withdrawn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Withdrawn {
    /// With the publisher's reason, which may be empty.
    Yanked(String),
    Revoked,
    /// With the owner's reason, which may be empty.
    Purged(String),
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub dependencies: BTreeMap<PackageName, VersionReq>,
    /// Kept where possible, even if yanked, but never if revoked.
    pub locked: BTreeMap<PackageName, Version>,
    /// If empty, coverage is not required.
    pub profiles: BTreeMap<String, Profile>,
    /// The profiles that each package covered before. An update never drops one.
    pub must_cover: BTreeMap<PackageName, BTreeSet<String>>,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub struct Solution {
    pub releases: BTreeMap<PackageName, Arc<Release>>,
    /// By package, and newest first.
    pub passed_over: Vec<PassedOver>,
}

/// A version newer than the chosen one, skipped for its coverage or because it was withdrawn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PassedOver {
    pub(crate) package: PackageName,
    pub(crate) version: Version,
    pub(crate) reason: String,
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}, which {}", self.package, self.version, self.reason)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SolveError<E> {
    #[error(transparent)]
    Catalog(E),
    #[error(transparent)]
    NoSolution(Box<NoSolution>),
}

impl<E: Diagnostic> Diagnostic for SolveError<E> {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Catalog(error) => error.kind(),
            Self::NoSolution(error) => error.kind(),
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::Catalog(error) => error.hint(),
            Self::NoSolution(error) => error.hint(),
        }
    }
}

/// Picks one version of each package that the request leads to.
///
/// A version qualifies if it covers each profile whose API it serves, and at least one.
pub fn solve<C: Catalog>(request: &Request, catalog: &C) -> Result<Solution, SolveError<C::Error>> {
    let index = Index::new(request, catalog);
    match provider::search(&index, &request.dependencies).map_err(SolveError::Catalog)? {
        Outcome::Solved(releases) => {
            Ok(Solution { passed_over: passed_over(&index, &releases), releases })
        }
        Outcome::Impossible(causes) => {
            Err(SolveError::NoSolution(Box::new(NoSolution::new(&index, &causes))))
        }
    }
}

/// Reports only on versions that the search looked at, so that it fetches nothing.
fn passed_over<C: Catalog>(
    index: &Index<'_, C>,
    chosen: &BTreeMap<PackageName, Arc<Release>>,
) -> Vec<PassedOver> {
    let mut passed = Vec::new();
    for (package, release) in chosen {
        let dependents = chosen.values().map(|release| &release.dependencies);
        let requirements: Vec<_> = (dependents.chain([&index.request.dependencies]))
            .filter_map(|dependencies| dependencies.get(package))
            .collect();
        for version in index.listed(package).iter().take_while(|&v| *v > release.version) {
            if requirements.iter().all(|requirement| requirement.matches(version))
                && let Some(reason) = why_unusable(index, package, version)
            {
                let (package, version) = (package.clone(), version.clone());
                passed.push(PassedOver { package, version, reason });
            }
        }
    }
    passed
}

/// The version's own obstacle, or that of a dependency with no usable version.
fn why_unusable<C: Catalog>(
    index: &Index<'_, C>,
    package: &PackageName,
    version: &Version,
) -> Option<String> {
    let release = match index.known(package, version)? {
        Ok(release) => release,
        Err(obstacle) => return Some(obstacle.with_evidence()),
    };
    release.dependencies.iter().find_map(|(dependency, requirement)| {
        let matching = index.listed(dependency).into_iter().filter(|v| requirement.matches(v));
        let obstacles: Option<Vec<_>> =
            matching.map(|v| Some((index.known(dependency, &v)?.err()?, v))).collect();
        let (obstacle, newest) = obstacles?.into_iter().next()?;
        Some(format!("needs `{dependency}` {newest}, which {}", obstacle.with_evidence()))
    })
}
