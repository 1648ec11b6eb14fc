//! What `kpm install` would do on each GPU: with the release's dependencies, and the reader's token.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kpm_format::api::devices::DEVICES;
use kpm_format::index::PackageIndex;
use kpm_format::release::Release;
use kpm_format::{Error, PackageName, Profile, ProfileSpec, Result};
use kpm_library::SlimBuild;
use kpm_library::python_index::project_of;
use kpm_registry::search::unrevoked_release;
use kpm_resolver::common_gpus::{self, Row, Support};
use kpm_resolver::solve::{Candidate, Catalog, Request, SolveError, Withdrawn, solve};
use kpm_resolver::{Choices, Options, builds};
use kpm_signing::VerifiedHead;
use semver::{Version, VersionReq};
use tokio::runtime::Handle;

use crate::{Access, AppState};

/// Of one dependency.
const MAX_VERSIONS: usize = 200;
/// Devices that have no place in the grid of GPUs.
const OTHER_DEVICES: [(&str, &str); 5] = [
    ("Vulkan", "vulkan"),
    ("Direct3D 12", "d3d12"),
    ("Mac", "macos"),
    ("x86-64 CPU", "x86-64-v3"),
    ("Arm CPU", "aarch64"),
];

pub(super) struct Installs {
    pub(super) coverage: Vec<Row>,
    pub(super) devices: Vec<Install>,
    /// Dependencies that this reader cannot get here, and that no verdict includes.
    pub(super) elsewhere: BTreeSet<PackageName>,
}

pub(super) struct Install {
    pub(super) device: &'static str,
    /// With the oldest driver that gets the best code.
    pub(super) profile: Profile,
    pub(super) support: Support,
    /// Stored bytes. Of several builds, the largest.
    pub(super) download: u64,
    /// The name that pip knows it by, if a wheel fits.
    pub(super) project: Option<String>,
}

type Unrevoked = Option<Arc<Release>>;

/// A registry as one reader sees it. Each file is read once.
struct Reader<'a> {
    state: &'a AppState,
    access: &'a Access,
    head: &'a VerifiedHead,
    root: &'a Arc<Release>,
    indexes: RefCell<BTreeMap<PackageName, Arc<PackageIndex>>>,
    releases: RefCell<BTreeMap<(PackageName, Version), Unrevoked>>,
    elsewhere: RefCell<BTreeSet<PackageName>>,
}

/// It blocks, and must run on a blocking thread of the runtime.
pub(super) fn of(
    state: &AppState,
    access: &Access,
    head: &VerifiedHead,
    root: &Arc<Release>,
) -> Result<Installs> {
    let (indexes, releases, elsewhere) = Default::default();
    let reader = Reader { state, access, head, root, indexes, releases, elsewhere };
    let newest = reader.solve(None)?.unwrap_or_else(|| vec![root.clone()]);
    let newest = Vec::from_iter(newest.iter().map(|release| &**release));
    let coverage =
        common_gpus::coverage_by(root, &newest, |it| reader.install("", it).map(|it| it.support))?;

    let others = OTHER_DEVICES.into_iter().map(|(name, spec)| (name, spec.to_owned()));
    let (apis, choices, mut devices) = (root.apis(), Choices::of(newest), Vec::new());
    for (name, spec) in DEVICES.common().chain(others) {
        let spec: ProfileSpec = spec.parse()?;
        if apis.contains(&spec.api()) {
            devices.push(reader.install(name, &kpm_resolver::complete(&spec, &choices))?);
        }
    }
    Ok(Installs { coverage, devices, elsewhere: reader.elsewhere.into_inner() })
}

impl Reader<'_> {
    fn solve(&self, profile: Option<&Profile>) -> Result<Option<Vec<Arc<Release>>>> {
        let request = Request {
            dependencies: [(
                self.root.name.clone(),
                format!("={}", self.root.version).parse().unwrap_or(VersionReq::STAR),
            )]
            .into(),
            profiles: profile.map(|it| (it.to_string(), it.clone())).into_iter().collect(),
            ..Request::default()
        };
        match solve(&request, self) {
            Ok(solution) => Ok(Some(solution.releases.into_values().collect())),
            Err(SolveError::NoSolution(_)) => Ok(None),
            Err(SolveError::Catalog(Failure(error))) => Err(error),
        }
    }

    fn install(&self, device: &'static str, profile: &Profile) -> Result<Install> {
        let profile = profile.clone();
        let mut install =
            Install { device, profile, support: Support::None, download: 0, project: None };
        let (profile, options) = (&install.profile, Options::default());
        let Some(releases) = self.solve(Some(profile))? else { return Ok(install) };
        let (may_read_ir, mut needs_ir) = (self.access.may_read_ir(), false);
        let mut blobs = Vec::new();
        for release in &releases {
            let is_served = kpm_resolver::serves(release, profile.api());
            needs_ir |= is_served && common_gpus::support(release, profile) == Support::Ir;
            let tables = (0..release.groups.len())
                .filter_map(|group| kpm_resolver::best_table(release, group, profile, options));
            let tables = Vec::from_iter(tables);
            let is_shader = |id: &_| {
                release.frames(*id).any(|it| it.class.is_restricted())
                    && !release.groups[id.group].is_files()
            };
            if !may_read_ir && tables.iter().any(is_shader) {
                return Ok(install);
            }
            blobs.extend(release.blobs_for(tables));
            if !(release.has_builds() && is_served) {
                continue;
            }
            let covering =
                release.builds.iter().filter(|it| builds::covers(release, it, profile, options));
            let slim = covering
                .map(|it| SlimBuild::new(release, it, std::slice::from_ref(profile), options));
            let slim =
                slim.filter_map(|it| if may_read_ir { Some(it) } else { it.without_ir().ok() });
            let Some(largest) =
                slim.max_by_key(|it| it.blobs().iter().map(|it| it.size).sum::<u64>())
            else {
                return Ok(install);
            };
            blobs.extend(largest.blobs());
            if release.name == self.root.name {
                install.project = project_of(largest.build);
            }
        }
        blobs.retain(|blob| may_read_ir || !blob.class.is_restricted());
        // Packages may share a blob.
        install.download =
            BTreeMap::from_iter(blobs.iter().map(|it| (it.digest, it.size))).values().sum();
        install.support = if needs_ir { Support::Ir } else { Support::Binary };
        Ok(install)
    }

    /// Empty if the reader may not see it, as if there were none.
    fn index(&self, name: &PackageName) -> Result<Arc<PackageIndex>> {
        if let Some(known) = self.indexes.borrow().get(name) {
            return Ok(known.clone());
        }
        let client = &self.state.client;
        let read = async {
            client.package(&client.namespace(self.head, name.namespace()).await?, name).await
        };
        let index = match self.access.may_read(name).then(|| Handle::current().block_on(read)) {
            None | Some(Err(kpm_registry::RegistryError::Hidden { .. })) => {
                PackageIndex { name: name.clone(), versions: Vec::new() }
            }
            Some(index) => index?,
        };
        Ok(self.indexes.borrow_mut().entry(name.clone()).or_insert(index.into()).clone())
    }

    /// `None` if it is revoked. It loses the dependencies that are elsewhere.
    fn read(&self, name: &PackageName, version: &Version) -> Result<Unrevoked> {
        let key = (name.clone(), version.clone());
        if let Some(known) = self.releases.borrow().get(&key) {
            return Ok(known.clone());
        }
        let mut release = Some(self.root.clone()).filter(|root| root.name == *name);
        if release.is_none()
            && let Some(entry) = self.index(name)?.get(version)
        {
            let read = unrevoked_release(&self.state.client, self.head, name, entry);
            release = Handle::current().block_on(read)?.map(|it| it.shared());
        }
        if let Some(release) = &mut release {
            for dependency in Vec::from_iter(release.dependencies.keys().cloned()) {
                if self.index(&dependency)?.versions.is_empty() {
                    Arc::make_mut(release).dependencies.remove(&dependency);
                    self.elsewhere.borrow_mut().insert(dependency);
                }
            }
        }
        Ok(self.releases.borrow_mut().entry(key).or_insert(release).clone())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
struct Failure(Error);

impl Catalog for Reader<'_> {
    type Error = Failure;

    fn versions(&self, name: &PackageName) -> Result<Vec<Candidate>, Failure> {
        if *name == self.root.name {
            return Ok(vec![Candidate { version: self.root.version.clone(), withdrawn: None }]);
        }
        let (index, mut candidates) = (self.index(name).map_err(Failure)?, Vec::new());
        // Only reading a release shows that its key was revoked, so only the newest are offered.
        for entry in index.versions.iter().rev().filter(|it| it.yanked.is_none()).take(MAX_VERSIONS)
        {
            let is_revoked = self.read(name, &entry.version).map_err(Failure)?.is_none();
            candidates.push(Candidate {
                version: entry.version.clone(),
                withdrawn: is_revoked.then_some(Withdrawn::Revoked),
            });
        }
        Ok(candidates)
    }

    fn release(&self, name: &PackageName, version: &Version) -> Result<Arc<Release>, Failure> {
        let release = self.read(name, version).map_err(Failure)?;
        release.ok_or_else(|| Failure(Error::new(format!("`{name}` {version} was revoked"))))
    }
}
