//! `kpm install`: lock if need be, then bring what the devices need into the store.

use std::path::Path;

use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::{Dependency, Manifest};
use kpm_format::table::Directory;
use kpm_format::{Error, PackageName, Result, ResultExt};
use semver::{Version, VersionReq};

use crate::ops::archive::OpenArchive;
use crate::ops::compile::Compiler;
use crate::ops::devices::Requested;
use crate::ops::lock::{Locker, Resolution};
use crate::ops::project::Project;
use crate::ops::sources::{Origin, Sources};
use crate::ops::spec::{Subject, compatible_with};
use crate::ops::{budgets, probe};
use crate::shell::Shell;

mod first_profiles;
mod preview;
pub(crate) mod wants;

pub(crate) use preview::release_for;
pub(crate) use wants::Want;

pub(crate) struct Options {
    pub(crate) add: Vec<Subject>,
    pub(crate) profiles: Vec<String>,
    pub(crate) locked: bool,
    pub(crate) offline: bool,
    /// Use software devices even beside a covered GPU.
    pub(crate) software: bool,
    pub(crate) compile: bool,
}

pub(crate) struct Installed {
    pub(crate) resolution: Resolution,
    pub(crate) wants: Vec<Want>,
    pub(crate) fetched_bytes: u64,
    pub(crate) compiled: usize,
}

pub(crate) fn install(shell: &Shell, mut project: Project, options: &Options) -> Result<Installed> {
    let old = project.read_lock()?;
    if options.locked && old.is_none() {
        return Err(Error::new("`--locked` needs a kpm.lock, and the project has none")
            .with_hint("run `kpm install` once, and commit kpm.lock"));
    }
    let old = old.unwrap_or_default();
    let mut requested = Requested::parse_all(&options.profiles, Some(&project))?;
    if requested.is_empty() {
        let pinned = old.packages.values().flat_map(|locked| locked.pins.keys());
        probe::start(pinned.filter_map(|name| Some(old.profiles.get(name)?.api())).collect());
    }
    let unversioned = add_dependencies(shell, &mut project, &options.add)?;
    let sources = Sources::new(shell, &project, options.offline)?;
    sources.read_ahead(&old);

    let locker = Locker::new(&sources, &old);
    let resolution = if options.locked {
        locker.reuse(&project)?.map_err(|reason| {
            Error::new(format!(
                "kpm.lock is out of date, and `--locked` forbids changing it\n{reason}"
            ))
            .with_hint("run `kpm install`, and commit kpm.lock")
        })?
    } else {
        if project.manifest.profiles.is_empty() && !project.manifest.wanted().is_empty() {
            requested =
                first_profiles::record(shell, &locker, &mut project, &requested, options.software)?;
        }
        locker.lock(&project)?
    };
    for name in unversioned {
        project.set_dependency(
            &name,
            &Dependency::Registry(compatible_with(&resolution.releases[&name].version)),
        )?;
    }
    budgets::enforce(&sources, &project.manifest, &old, &resolution)?;

    first_profiles::check_additions(&old, &resolution, &requested)?;
    let wants = wants::decide(shell, project.manifest.policy, &resolution, &requested, options)?;
    let _claim = sources.claim(&resolution.lock)?;
    let fetched = crate::ops::data_files::fetch_unless_withheld(&sources, &resolution, &wants)
        .map(|(bytes, _)| bytes);
    // Afterwards, so that waiting for an index costs no round trip.
    warn_of_yanks(&sources, &resolution.lock);
    let fetched_bytes = fetched?;
    for release in resolution.releases.values() {
        let names = sources.plain(&release.blobs[release.directory])?;
        Directory::of(release, &names).context(|| format!("cannot use {}", release.title()))?;
    }
    let mut compiler = Compiler::new(shell, &sources.store.store);
    for want in wants.iter().filter(|_| options.compile) {
        if let Some(device) = want.local {
            let prepared = compiler.prepare(
                &resolution.releases[&want.package],
                &want.assignment.tables,
                &|blob| sources.plain(blob),
                device,
            );
            let is_other_gpu = |other: &Want| {
                other.package == want.package
                    && other
                        .local
                        .is_some_and(|other| other.class.is_gpu() && other.class < device.class)
            };
            match prepared {
                // A compiler that only a lesser device needs never holds back a GPU.
                Err(error)
                    if error.kind == kpm_format::ErrorKind::NothingFits
                        && wants.iter().any(is_other_gpu) =>
                {
                    shell.warn(error);
                }
                other => other?,
            }
        }
    }
    match options.locked {
        true => project.save_drafts(&resolution.lock)?,
        false => project.save(Some(&resolution.lock))?,
    }
    Ok(Installed { resolution, wants, fetched_bytes, compiled: compiler.compiled })
}

/// Returns the packages that were named without a version, whose requirement follows the solution.
fn add_dependencies(
    shell: &Shell,
    project: &mut Project,
    additions: &[Subject],
) -> Result<Vec<PackageName>> {
    let mut unversioned = Vec::new();
    for addition in additions {
        match addition {
            Subject::Package(spec) => match &spec.requirement {
                Some(requirement) => project
                    .set_dependency(&spec.name, &Dependency::Registry(requirement.clone()))?,
                None if project.manifest.wanted().contains_key(&spec.name) => {}
                None => {
                    project.set_dependency(&spec.name, &Dependency::Registry(VersionReq::STAR))?;
                    unversioned.push(spec.name.clone());
                }
            },
            Subject::Archive(path) => add_archive(shell, project, path)?,
            Subject::File(path) => {
                return Err(Error::new(format!("`{}` is not a kpm archive", path.display()))
                    .with_hint("`kpm import` and `kpm pack` make one from kernel files"));
            }
        }
    }
    Ok(unversioned)
}

fn add_archive(shell: &Shell, project: &mut Project, path: &Path) -> Result<()> {
    let archive = OpenArchive::open(path, None)?;
    archive.verify_contents(shell)?;
    let release = archive.release;
    let Manifest { dependencies, supplements, .. } = &project.manifest;
    let pinned = match dependencies.get(&release.name).or(supplements.get(&release.name)) {
        Some(Dependency::Archive { publisher, .. }) => *publisher,
        _ => None,
    };
    let pinned = pinned.or(project
        .read_lock()?
        .and_then(|lock| Some(lock.without_drafts().packages.get(&release.name)?.publisher)));
    if pinned.is_none() {
        shell.warn(format!(
            "trusting the publisher of `{}` from now on; check this ID with them\n{}",
            release.name, release.publisher
        ));
    }
    let dependency = Dependency::Archive {
        path: project.path_for_manifest(path)?,
        publisher: pinned.or(Some(release.publisher)),
    };
    match release.base {
        Some(_) => project.set_supplement(&release.name, &dependency),
        None => project.set_dependency(&release.name, &dependency),
    }
}

fn warn_of_yanks(sources: &Sources, lock: &Lockfile) {
    for (name, locked) in lock.releases() {
        // A locked release installs by its digest, whatever has become of the index.
        if let Ok(Origin::Registry(connection)) = sources.origin(name)
            && let Ok(index) = connection.try_package(name)
            && let Some(reason) = index.get(&locked.version).and_then(|entry| entry.yanked.as_ref())
        {
            warn_of_yank(sources.shell, name, &locked.version, reason);
        }
    }
}

fn warn_of_yank(shell: &Shell, name: &PackageName, version: &Version, reason: &str) {
    let colon = if reason.is_empty() { "" } else { ": " };
    let reason = kpm_format::text::escape_controls(reason);
    shell.warn(format!("`{name}` {version} has been yanked{colon}{reason}"));
}
