//! What is installed in a project or held in a bundle, read with no registry.

use std::path::{Path, PathBuf};

use kpm_format::manifest::Policy;
use kpm_format::{Error, ErrorKind, PackageName, ProfileSpec, Result};
use kpm_runtime::internal::{bundle_of, parts_of};
use kpm_store::Store;

use super::{Installed, Options, choose};
use crate::Context;
use crate::devices::Requested;
use crate::libraries::{Chosen, Destination, LastInstall, Supply, Wanted};
use crate::lock::Resolution;

/// The whole libraries of a project or a bundle.
pub(crate) struct Libraries {
    pub(crate) resolution: Resolution,
    pub(crate) policy: Policy,
    pub(crate) store: Store,
}

impl Libraries {
    pub(crate) fn open(
        cx: &Context,
        dir: &Path,
        is_wanted: impl Fn(&PackageName) -> bool,
    ) -> Result<Self> {
        let project = cx.open_installed(dir)?;
        let (lock, policy, registries, store) = parts_of(&project);
        let mut resolution = Resolution { lock: lock.clone(), releases: Default::default() };
        if let Some((description, _)) = bundle_of(&project) {
            resolution.lock.profiles.retain(|name, _| description.profiles.contains(name));
        }
        for (name, locked) in
            lock.packages.iter().filter(|(name, it)| it.host_code && is_wanted(name))
        {
            let release = store.locked_release(name, locked, lock.bindings(name, registries))?;
            resolution.releases.insert(name.clone(), release.ok_or_else(|| not_installed(name))?);
        }
        Ok(Self { resolution, policy, store: store.clone() })
    }

    pub(crate) fn requested(&self, cx: &Context, typed: &[String]) -> Result<Vec<Requested>> {
        let each =
            typed.iter().map(|typed| match self.resolution.lock.profiles.get(typed.trim()) {
                Some(it) => Ok(vec![Requested::named(
                    typed.trim().into(),
                    ProfileSpec::Complete(it.clone()),
                )]),
                None => Requested::parse_all(cx, std::slice::from_ref(typed), None),
            });
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// Installs a bundle's whole libraries. Its kernels load from the bundle itself.
pub(super) fn install(cx: &Context, bundle: &Path, options: &Options) -> Result<Installed> {
    let libraries = Libraries::open(cx, bundle, |_| true)?;
    if libraries.resolution.releases.is_empty() {
        return Err(Error::new(format!(
            "`{}` is a bundle, which can only be read",
            bundle.display()
        ))
        .with_hint("it has no wheel or folder to install, and its kernels load from it as it is"));
    }
    let requested = libraries.requested(cx, &options.profiles)?;
    let Libraries { resolution, policy, store } = libraries;
    let selections = choose::for_install(cx, policy, &resolution, &requested, options)?;
    let wanted = choose::libraries(&resolution, &selections, policy);
    let venv = cx.folder()?.join(".venv");
    let beside =
        Some(&*venv).filter(|it| it.is_dir() && cx.environment.path("VIRTUAL_ENV").is_none());
    let (python, cpu) = (options.python.as_deref().or(beside), choose::cpu_among(&requested));
    let destination = Destination { project: bundle, python, cpu };
    let libraries = Chosen::new(cx, Supply::Stored(&store), &wanted, &destination)?.install()?;
    Ok(Installed { resolution, selections, libraries, fetched_bytes: 0, compiled: 0 })
}

/// The prefix of a folder build, as it was last installed. `None` for a package of kernels.
pub fn prefix(cx: &Context, dir: &Path, name: &PackageName) -> Result<Option<PathBuf>> {
    let Libraries { resolution, policy, store } = Libraries::open(cx, dir, |it| it == name)?;
    let Some(release) = resolution.releases.get(name) else { return Ok(None) };
    if release.builds.iter().any(|build| build.wheel.is_some()) {
        return Err(Error::new(format!("{} is a wheel, so it has no prefix", release.title()))
            .with_hint("`pip show --files` lists what was installed"));
    }
    let last = LastInstall::read(cx, dir, release).ok_or_else(|| not_installed(name))?;
    let locked = &resolution.lock.packages[name];
    let wanted = [Wanted { release, locked, targets: last.targets, options: policy.into() }];
    let destination = Destination { project: dir, python: None, cpu: last.cpu };
    let placed = Chosen::new(cx, Supply::Stored(&store), &wanted, &destination)?.install()?;
    Ok(placed.into_iter().next().map(|placed| placed.path))
}

fn not_installed(name: &PackageName) -> Error {
    Error::of_kind(ErrorKind::NotInstalled, format!("`{name}` is not installed"))
        .with_hint("run `kpm install`")
}
