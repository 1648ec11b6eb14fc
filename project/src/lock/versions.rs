//! Running the version solver for a project.

use std::collections::BTreeMap;

use kpm_format::lockfile::LockedPackage;
use kpm_format::manifest::Dependency;
use kpm_format::{Error, PackageName, ProfileSpec, Result};
use kpm_resolver::solve::{NoSolution, PassedOver, Request, SolveError, solve};

use super::catalog::ProjectCatalog;
use super::{Locker, Releases, as_locked};
use crate::Project;
use crate::sources::Origin;
use crate::spec::exactly;

impl Locker<'_> {
    /// The releases that suit these profiles. One without a runtime counts as having the newest.
    pub fn solve(
        &self,
        project: &Project,
        specs: &BTreeMap<String, ProfileSpec>,
    ) -> Result<(Releases, Vec<PassedOver>)> {
        let _span = tracing::debug_span!("solve").entered();
        let request = self.request(project, specs)?;
        let held = request.locked.iter().filter(|_| self.holds_the_rest).collect();
        let catalog =
            ProjectCatalog { moving: &self.moving, sources: self.sources, old: self.old, held };
        let solution = solve(&request, &catalog).map_err(|error| match error {
            SolveError::Catalog(error) => error,
            SolveError::NoSolution(explanation) => explain(*explanation, &catalog, project),
        })?;
        for (package, release) in &solution.releases {
            tracing::debug!(%package, version = %release.version, "chose a version");
        }
        let verified = solution
            .releases
            .iter()
            .map(|(name, release)| Ok((name.clone(), catalog.verified(name, &release.version)?)));
        Ok((verified.collect::<Result<_>>()?, solution.passed_over))
    }

    fn request(&self, project: &Project, specs: &BTreeMap<String, ProfileSpec>) -> Result<Request> {
        let requirement = |(name, dependency): (&PackageName, &Dependency)| {
            let requirement = match (dependency, self.sources.origin(name)?) {
                (_, Origin::Archive(archive)) => exactly(&archive.release.version),
                (Dependency::Registry(requirement), _) => requirement.clone(),
                (_, Origin::Registry(_)) => semver::VersionReq::STAR,
            };
            Ok((name.clone(), requirement))
        };
        let still_covered = |locked: &LockedPackage| {
            let unchanged = |name: &&String| {
                specs.get(*name).is_some_and(|spec| as_locked(self.old, name, spec).is_some())
            };
            locked.pins.keys().filter(unchanged).cloned().collect()
        };
        let (wanted, old) = (project.manifest.wanted(), &self.old.packages);
        let staying = old.iter().filter(|(name, _)| !self.moving.contains(name));
        let profiles = specs.iter().map(|(name, spec)| (name.clone(), kpm_resolver::newest(spec)));
        Ok(Request {
            dependencies: wanted.iter().map(requirement).collect::<Result<_>>()?,
            locked: staying.map(|(name, locked)| (name.clone(), locked.version.clone())).collect(),
            profiles: profiles.collect(),
            must_cover: old.iter().map(|(name, it)| (name.clone(), still_covered(it))).collect(),
            options: project.manifest.policy.into(),
        })
    }
}

/// Adds hints that need more context than the solver has.
fn explain(explanation: NoSolution, catalog: &ProjectCatalog, project: &Project) -> Error {
    let near = explanation.unknown_package().and_then(|name| catalog.closest_to(name));
    let devices = explanation.no_match().map_or(&[][..], |no_match| no_match.other_devices());
    let hint = match near {
        Some(near) => format!("did you mean `{near}`?"),
        // Only a project's first install records its `--profile`.
        None if !devices.is_empty() && !project.manifest.profiles.is_empty() => {
            let commands: Vec<_> =
                devices.iter().map(|spec| format!("`kpm profile add NAME {spec}`")).collect();
            format!("first add a device that will run it, as in {}", commands.join(" or "))
        }
        None => return explanation.into(),
    };
    Error::from(explanation).with_hint(hint)
}
