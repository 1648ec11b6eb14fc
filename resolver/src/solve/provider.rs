//! The adapter to pubgrub. No other file knows its types.
//!
//! A requirement becomes the set of listed versions that `VersionReq::matches` accepts, not an
//! interval. That preserves SemVer's rule for pre-releases, which an interval cannot express.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use kpm_format::PackageName;
use kpm_format::release::Release;
use pubgrub::{
    Dependencies, DependencyProvider, DerivationTree, External, PackageResolutionStatistics,
    PubGrubError, Ranges,
};
use semver::{Version, VersionReq};

use super::Catalog;
use super::index::Index;

const PROJECT_VERSION: Version = Version::new(0, 0, 0);

pub(super) type Requirements = BTreeMap<PackageName, VersionReq>;

pub(super) enum Outcome {
    Solved(BTreeMap<PackageName, Arc<Release>>),
    Impossible(Causes),
}

/// The facts that together rule out every solution.
#[derive(Default)]
pub(super) struct Causes {
    /// A dependent and its dependency, with the dependent's versions that are involved.
    pub(super) edges: BTreeMap<(Node, PackageName), BTreeSet<Version>>,
    /// Versions that have an obstacle of their own.
    pub(super) unusable: BTreeMap<PackageName, BTreeSet<Version>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Node {
    Project,
    Package(PackageName),
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project => f.write_str("the project"),
            Self::Package(name) => write!(f, "`{name}`"),
        }
    }
}

struct Provider<'a, C> {
    index: &'a Index<'a, C>,
    direct: &'a Requirements,
}

pub(super) fn search<C: Catalog>(
    index: &Index<'_, C>,
    direct: &Requirements,
) -> Result<Outcome, C::Error> {
    match pubgrub::resolve(&Provider { index, direct }, Node::Project, PROJECT_VERSION) {
        Ok(chosen) => {
            let releases = chosen.into_iter().filter_map(|(node, version)| {
                let Node::Package(name) = node else { return None };
                let release = index.known(&name, &version)?.ok()?;
                Some((name, release))
            });
            Ok(Outcome::Solved(releases.collect()))
        }
        Err(PubGrubError::NoSolution(proof)) => Ok(Outcome::Impossible(causes(index, proof))),
        Err(
            PubGrubError::ErrorRetrievingDependencies { source, .. }
            | PubGrubError::ErrorChoosingVersion { source, .. }
            | PubGrubError::ErrorInShouldCancel(source),
        ) => Err(source),
    }
}

/// The leaves of pubgrub's derivation tree. Its inner steps are what make the default report long.
fn causes<C: Catalog>(
    index: &Index<'_, C>,
    proof: DerivationTree<Node, Ranges<Version>, &'static str>,
) -> Causes {
    let within = |node: &Node, set: &Ranges<Version>| match node {
        Node::Project => vec![PROJECT_VERSION],
        Node::Package(name) => index.listed(name).into_iter().filter(|v| set.contains(v)).collect(),
    };
    let mut causes = Causes::default();
    let mut pending = vec![proof];
    while let Some(step) = pending.pop() {
        match &step {
            // Taken apart step by step: a proof is as deep as a package has versions, too deep to
            // drop recursively. A shared step is visited once, by its last owner.
            DerivationTree::Derived(derived) => {
                let premises = [Arc::clone(&derived.cause1), Arc::clone(&derived.cause2)];
                drop(step);
                pending.extend(premises.into_iter().filter_map(Arc::into_inner));
            }
            DerivationTree::External(External::FromDependencyOf(
                from,
                set,
                Node::Package(to),
                _,
            )) => {
                let edge = (from.clone(), to.clone());
                causes.edges.entry(edge).or_default().extend(within(from, set));
            }
            DerivationTree::External(External::Custom(node @ Node::Package(name), set, _)) => {
                causes.unusable.entry(name.clone()).or_default().extend(within(node, set));
            }
            DerivationTree::External(_) => {}
        }
    }
    causes
}

impl<C: Catalog> Provider<'_, C> {
    fn locked_within(&self, name: &PackageName, set: &Ranges<Version>) -> Option<&Version> {
        self.index.request.locked.get(name).filter(|version| set.contains(version))
    }

    fn matching(
        &self,
        name: &PackageName,
        requirement: &VersionReq,
    ) -> Result<(Node, Ranges<Version>), C::Error> {
        let versions = self.index.versions(name)?;
        let points = (versions.keys().filter(|version| requirement.matches(version)))
            .map(|version| (Bound::Included(version.clone()), Bound::Included(version.clone())));
        Ok((Node::Package(name.clone()), points.collect()))
    }
}

impl<C: Catalog> DependencyProvider for Provider<'_, C> {
    type P = Node;
    type V = Version;
    type VS = Ranges<Version>;
    type M = &'static str;
    type Err = C::Error;
    /// Earlier decisions win conflicts: locked packages first, then direct dependencies, by name.
    type Priority = (bool, bool, Reverse<Node>);

    fn prioritize(
        &self,
        node: &Node,
        set: &Self::VS,
        _: &PackageResolutionStatistics,
    ) -> Self::Priority {
        let (locked, direct) = match node {
            Node::Project => (true, true),
            Node::Package(name) => {
                (self.locked_within(name, set).is_some(), self.direct.contains_key(name))
            }
        };
        (locked, direct, Reverse(node.clone()))
    }

    fn choose_version(&self, node: &Node, set: &Self::VS) -> Result<Option<Version>, C::Error> {
        let Node::Package(name) = node else { return Ok(Some(PROJECT_VERSION)) };
        let versions = self.index.versions(name)?;
        let locked = self.locked_within(name, set).filter(|&v| versions.contains_key(v));
        Ok(locked.or_else(|| versions.keys().rfind(|version| set.contains(version))).cloned())
    }

    fn get_dependencies(
        &self,
        node: &Node,
        version: &Version,
    ) -> Result<Dependencies<Node, Self::VS, Self::M>, C::Error> {
        let requirements = match node {
            Node::Project => self.direct.clone(),
            Node::Package(name) => {
                let Ok(release) = self.index.judge(name, version)? else {
                    return Ok(Dependencies::Unavailable("the index holds its obstacle"));
                };
                let mut others = release.dependencies.clone();
                others.remove(name);
                others
            }
        };
        let sets = requirements.iter().map(|(name, requirement)| self.matching(name, requirement));
        Ok(Dependencies::Available(sets.collect::<Result<_, _>>()?))
    }
}
