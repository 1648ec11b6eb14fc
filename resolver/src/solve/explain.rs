//! Why no set of versions works, in a few lines.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kpm_format::text::abridge;
use kpm_format::{Diagnostic, ErrorKind, PackageName};
use semver::{Comparator, Op, Version, VersionReq};

use super::Catalog;
use super::index::{Index, Obstacle};
use super::provider::{self, Causes, Node, Outcome};
use crate::NoMatch;

const MAX_FACTS: usize = 12;
const MAX_VERSIONS: usize = 3;
/// How many versions on each side of a requirement are fetched in search of one that works.
const NEARBY: usize = 3;

/// Why no set of versions meets a request.
#[derive(Clone, Debug)]
pub struct NoSolution {
    cause: Cause,
    facts: Vec<String>,
    /// Another version that would work.
    way_out: Option<String>,
}

#[derive(Clone, Debug)]
enum Cause {
    Coverage(NoMatch),
    Conflict(PackageName),
    Unusable(PackageName),
    NoMatch(PackageName, VersionReq),
    NoPackage(PackageName),
    Other,
}

/// Versions of one dependent that have the same requirement on one dependency.
struct Need {
    from: Node,
    /// Newest first.
    versions: Vec<Version>,
    package: PackageName,
    requirement: VersionReq,
    is_matched: bool,
}

impl NoSolution {
    pub(super) fn new<C: Catalog>(index: &Index<'_, C>, causes: &Causes) -> Self {
        let needs = needs(index, causes);
        let cause = cause(index, causes, &needs);
        let mut facts: Vec<_> = needs.iter().map(|need| need.describe(index)).collect();
        for (package, versions) in &causes.unusable {
            facts.extend(describe_obstacles(index, package, versions));
        }
        let way_out = needs.iter().take(MAX_FACTS).find_map(|need| {
            let stuck = !need.is_matched || causes.unusable.contains_key(&need.package);
            (stuck || need.from == Node::Project).then(|| way_out(index, need))?
        });
        Self { cause, facts, way_out }
    }

    /// Why the newest candidate has no matching variant, if coverage is the cause.
    pub fn no_match(&self) -> Option<&NoMatch> {
        match &self.cause {
            Cause::Coverage(no_match) => Some(no_match),
            _ => None,
        }
    }

    /// The package that the catalog does not have, if that is the cause.
    pub fn unknown_package(&self) -> Option<&PackageName> {
        match &self.cause {
            Cause::NoPackage(package) => Some(package),
            _ => None,
        }
    }
}

/// The dependencies involved, from the project outwards.
fn needs<C: Catalog>(index: &Index<'_, C>, causes: &Causes) -> Vec<Need> {
    let mut needs: Vec<Need> = Vec::new();
    let (mut order, mut next) = (vec![Node::Project], 0);
    while let Some(from) = order.get(next).cloned() {
        next += 1;
        for ((_, package), versions) in causes.edges.iter().filter(|(edge, _)| edge.0 == from) {
            let first = needs.len();
            for version in versions.iter().rev() {
                let Some(requirement) = requirement(index, &from, version, package) else {
                    continue;
                };
                match needs[first..].iter_mut().find(|need| need.requirement == requirement) {
                    Some(need) => need.versions.push(version.clone()),
                    None => needs.push(Need {
                        from: from.clone(),
                        versions: vec![version.clone()],
                        package: package.clone(),
                        is_matched: index.listed(package).iter().any(|v| requirement.matches(v)),
                        requirement,
                    }),
                }
            }
            let reached = Node::Package(package.clone());
            if !order.contains(&reached) {
                order.push(reached);
            }
        }
    }
    needs
}

fn requirement<C: Catalog>(
    index: &Index<'_, C>,
    from: &Node,
    version: &Version,
    on: &PackageName,
) -> Option<VersionReq> {
    match from {
        Node::Project => index.request.dependencies.get(on).cloned(),
        Node::Package(name) => index.known(name, version)?.ok()?.dependencies.get(on).cloned(),
    }
}

/// The headline. A coverage failure comes first, because its message is the most detailed.
fn cause<C: Catalog>(index: &Index<'_, C>, causes: &Causes, needs: &[Need]) -> Cause {
    let uncovered = |need: &Need| {
        causes.unusable.get(&need.package)?.iter().rev().find_map(|version| {
            match &*index.known(&need.package, version)?.err()? {
                Obstacle::Uncovered { no_match, .. } => Some(no_match.clone()),
                _ => None,
            }
        })
    };
    let disputed = |need: &&Need| {
        let versions = index.listed(&need.package);
        let agrees = |other: &Need| {
            versions.iter().any(|v| need.requirement.matches(v) && other.requirement.matches(v))
        };
        let mut others = needs.iter().filter(|o| o.package == need.package && o.from != need.from);
        need.is_matched && others.any(|other| other.is_matched && !agrees(other))
    };
    if let Some(no_match) = needs.iter().find_map(uncovered) {
        Cause::Coverage(no_match)
    } else if let Some(need) = needs.iter().find(disputed) {
        Cause::Conflict(need.package.clone())
    } else if let Some(need) = needs.iter().find(|n| causes.unusable.contains_key(&n.package)) {
        Cause::Unusable(need.package.clone())
    } else {
        match needs.iter().find(|need| !need.is_matched) {
            Some(need) if index.listed(&need.package).is_empty() => {
                Cause::NoPackage(need.package.clone())
            }
            Some(need) => Cause::NoMatch(need.package.clone(), need.requirement.clone()),
            None => Cause::Other,
        }
    }
}

/// A subject that takes a singular verb, however many versions it has.
fn subject(package: &PackageName, versions: &[Version]) -> String {
    match versions {
        [version] => format!("`{package}` {version}"),
        _ => format!("`{package}` ({})", abridge(versions, versions.len(), MAX_VERSIONS)),
    }
}

impl Need {
    fn subject(&self) -> String {
        match &self.from {
            Node::Project => self.from.to_string(),
            Node::Package(name) => subject(name, &self.versions),
        }
    }

    fn describe<C: Catalog>(&self, index: &Index<'_, C>) -> String {
        let need = format!("{} needs `{}` {}", self.subject(), self.package, self.requirement);
        let listed = index.listed(&self.package);
        if self.is_matched {
            need
        } else if listed.is_empty() {
            format!("{need}, which its registry does not list")
        } else {
            let listed = abridge(&listed, listed.len(), MAX_VERSIONS);
            format!("{need}, but the registry has only {listed}")
        }
    }
}

fn describe_obstacles<C: Catalog>(
    index: &Index<'_, C>,
    package: &PackageName,
    versions: &BTreeSet<Version>,
) -> Vec<String> {
    let mut alike: BTreeMap<String, Vec<Version>> = BTreeMap::new();
    for version in versions.iter().rev() {
        if let Some(Err(obstacle)) = index.known(package, version) {
            alike.entry(obstacle.to_string()).or_default().push(version.clone());
        }
    }
    let mut alike: Vec<_> = alike.into_iter().collect();
    alike.sort_by(|a, b| b.1.cmp(&a.1));
    alike.iter().map(|(why, versions)| format!("{} {why}", subject(package, versions))).collect()
}

/// A version just outside the requirement that would work. This is only a hint, so a catalog
/// failure here drops the hint and does not replace the error.
fn way_out<C: Catalog>(index: &Index<'_, C>, need: &Need) -> Option<String> {
    let Need { package, requirement, .. } = need;
    let listed = index.listed(package);
    let anchor = listed.iter().position(|version| requirement.matches(version)).unwrap_or(0);
    let (newer, older) = listed.split_at(anchor);
    let outside = |version: &&Version| !requirement.matches(version);
    let mut nearby: Vec<_> = newer
        .iter()
        .rev()
        .take(NEARBY)
        .chain(older.iter().filter(outside).take(NEARBY))
        .filter(|version| version.pre.is_empty() || !need.is_matched)
        .collect();
    nearby.sort_by_key(|version| Reverse((version.pre.is_empty(), *version)));

    if need.from != Node::Project {
        let usable = nearby.into_iter().find(|v| matches!(index.judge(package, v), Ok(Ok(_))))?;
        return Some(format!("`{package}` {usable} would fit: ask for {} to accept it", need.from));
    }
    let solves = |version: &&Version| {
        let mut direct = index.request.dependencies.clone();
        direct.insert(package.clone(), exactly(version));
        matches!(provider::search(index, &direct), Ok(Outcome::Solved(_)))
    };
    let version = nearby.into_iter().find(solves)?;
    Some(format!("`{package}` {version} would fit: run `kpm install {package}@{version}`"))
}

fn exactly(version: &Version) -> VersionReq {
    let Version { major, minor, patch, pre, .. } = version.clone();
    let (minor, patch) = (Some(minor), Some(patch));
    VersionReq { comparators: vec![Comparator { op: Op::Exact, major, minor, patch, pre }] }
}

impl fmt::Display for NoSolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Coverage(no_match) => no_match.fmt(f),
            Cause::Conflict(package) => write!(f, "the requirements on `{package}` conflict"),
            Cause::Unusable(package) => write!(f, "no matching version of `{package}` can be used"),
            Cause::NoMatch(package, wanted) => {
                write!(f, "no version of `{package}` matches {wanted}")
            }
            Cause::NoPackage(package) => write!(f, "there is no package `{package}`"),
            Cause::Other => f.write_str("no set of versions meets every requirement"),
        }?;
        self.facts.iter().take(MAX_FACTS).try_for_each(|fact| write!(f, "\n{fact}"))?;
        match self.facts.len().saturating_sub(MAX_FACTS) {
            0 => Ok(()),
            more => write!(f, "\nand {more} more like these"),
        }
    }
}

impl std::error::Error for NoSolution {}

impl Diagnostic for NoSolution {
    fn kind(&self) -> ErrorKind {
        self.no_match().map_or(ErrorKind::Failure, NoMatch::kind)
    }

    fn hint(&self) -> Option<String> {
        let general = match &self.cause {
            Cause::Coverage(no_match) => no_match.hint()?,
            _ if self.way_out.is_some() => return self.way_out.clone(),
            Cause::NoPackage(package) => format!(
                "check the name, and which registry in kpm.toml has the namespace `{}`",
                package.namespace()
            ),
            Cause::Unusable(package) | Cause::NoMatch(package, _) => {
                format!("ask the publisher of `{package}` for a new release")
            }
            Cause::Conflict(_) | Cause::Other => {
                "loosen or remove one of the project's requirements in kpm.toml".into()
            }
        };
        Some(self.way_out.as_ref().map_or(general.clone(), |way| format!("{way}\nor {general}")))
    }
}
