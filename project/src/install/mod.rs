//! `kpm install`: solve versions, choose each device's code, fetch it, and write the lockfile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kpm_format::api::Api;
use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::{Dependency, Manifest};
use kpm_format::table::Directory;
use kpm_format::{Error, ErrorKind, PackageName, Result, ResultExt, text};
use kpm_store::bundle;
use semver::VersionReq;

use self::compile::Compiler;
use crate::archive::OpenArchive;
use crate::devices::Requested;
use crate::libraries::{Chosen, Destination, Placed, Supply};
use crate::lock::{Locker, Resolution, budgets};
use crate::sources::{Origin, Sources};
use crate::spec::{Subject, compatible_with, is_package_folder};
use crate::{Context, Event, Project, bundle_to_read, triton};

pub(crate) mod choose;
pub mod compile;
pub(crate) mod fetch;
mod new_profiles;
pub(crate) mod offline;
mod preview;

pub use choose::Selection;
pub use offline::prefix;
pub use preview::release_for;

#[derive(Default)]
pub struct Options {
    /// Packages, archives and packages' folders, as they were typed.
    pub add: Vec<PathBuf>,
    pub profiles: Vec<String>,
    pub locked: bool,
    /// Use software devices even when a GPU is covered.
    pub software: bool,
    pub compile: bool,
    /// The environment for wheels, or its interpreter.
    pub python: Option<PathBuf>,
    pub allow_host_code: bool,
}

pub struct Installed {
    pub resolution: Resolution,
    pub selections: Vec<Selection>,
    pub libraries: Vec<Placed>,
    pub fetched_bytes: u64,
    /// How many variants of IR were compiled, and not found in the cache.
    pub compiled: usize,
}

/// Installs the current folder's project. Adding a package starts one if there is none.
pub fn install(cx: &Context, options: &Options) -> Result<Installed> {
    let bundle = match &options.add[..] {
        [] => bundle_to_read(cx)?,
        [only] => bundle::is_bundle(only).then(|| only.clone()),
        _ => None,
    };
    if let Some(bundle) = bundle {
        return offline::install(cx, &bundle, options);
    }
    let project =
        if options.add.is_empty() { Project::find(cx)? } else { Project::find_or_start(cx)? };
    let install = |project| install_into(cx, project, options);
    if options.locked { project.read_only(cx, install) } else { project.change(cx, install) }
}

fn install_into(cx: &Context, mut project: Project, options: &Options) -> Result<Installed> {
    let old = read_lock(&project, options)?;
    let mut requested = Requested::parse_all(cx, &options.profiles, Some(&project))?;
    if requested.is_empty() {
        cx.machine.clone().start_probing(pinned_apis(&old));
    }
    let unversioned = add_dependencies(cx, &mut project, &options.add)?;
    let sources = Sources::new(cx, &project)?;
    sources.read_ahead(&old);

    let resolution = solve(&sources, &mut project, &old, &mut requested, &unversioned, options)?;
    let selections =
        choose::for_install(cx, project.manifest.policy, &resolution, &requested, options)?;
    let wanted = choose::libraries(&resolution, &selections, project.manifest.policy);
    let (python, cpu) = (options.python.as_deref(), choose::cpu_among(&requested));
    let destination = Destination { project: &project.dir, python, cpu };
    let builds = Chosen::new(cx, Supply::Sources(&sources), &wanted, &destination)?;
    let _claim = sources.claim(&resolution.lock)?;
    let fetched_bytes = fetch(&sources, &resolution, &selections)? + builds.fetch()?;
    let libraries = builds.install()?;
    if !requested.is_empty() {
        note_profiles_left_out(cx, &resolution, &selections, &libraries);
    }
    warn_of_triton(cx, &resolution, &selections, &destination);
    let compiled = if options.compile { compile(&sources, &resolution, &selections)? } else { 0 };
    match options.locked {
        true => project.save_drafts(&resolution.lock)?,
        false => project.save(Some(&resolution.lock))?,
    }
    Ok(Installed { resolution, selections, libraries, fetched_bytes, compiled })
}

fn read_lock(project: &Project, options: &Options) -> Result<Lockfile> {
    match project.read_lock()? {
        None if options.locked => {
            Err(Error::new("`--locked` needs a kpm.lock, and the project has none")
                .with_hint("run `kpm install` once, and commit kpm.lock"))
        }
        lock => Ok(lock.unwrap_or_default()),
    }
}

fn pinned_apis(lock: &Lockfile) -> BTreeSet<Api> {
    let pinned = lock.packages.values().flat_map(|locked| locked.pins.keys());
    pinned.filter_map(|name| Some(lock.profiles.get(name)?.api())).collect()
}

fn solve(
    sources: &Sources,
    project: &mut Project,
    old: &Lockfile,
    requested: &mut Vec<Requested>,
    unversioned: &[PackageName],
    options: &Options,
) -> Result<Resolution> {
    let locker = Locker::new(sources, old).allowing_host_code(options.allow_host_code);
    let resolution = if options.locked {
        locker.reuse(project)?.map_err(|reason| {
            Error::new(format!(
                "kpm.lock is out of date, and `--locked` forbids changing it\n{reason}"
            ))
            .with_hint("run `kpm install`, and commit kpm.lock")
        })?
    } else {
        new_profiles::lock(sources.cx, &locker, project, requested, options.software)?
    };
    for name in unversioned {
        let requirement = compatible_with(&resolution.releases[name].version);
        project.set_dependency(name, &Dependency::Registry(requirement))?;
    }
    budgets::enforce(sources, &project.manifest, old, &resolution)?;
    new_profiles::check_additions(old, &resolution, requested)?;
    Ok(resolution)
}

/// Returns how many bytes it fetched.
fn fetch(sources: &Sources, resolution: &Resolution, selections: &[Selection]) -> Result<u64> {
    let fetched = fetch::fetch_unless_withheld(sources, resolution, selections);
    // This comes after the fetch, so that waiting for an index adds no round trip.
    report_yanks(sources, &resolution.lock);
    let (bytes, _) = fetched?;
    for release in resolution.releases.values() {
        let names = sources.plain(&release.blobs[release.directory])?;
        Directory::of(release, &names).context(|| format!("cannot use {}", release.title()))?;
    }
    Ok(bytes)
}

/// A library is one set of files, so installing it for some GPUs takes the others' code out.
fn note_profiles_left_out(
    cx: &Context,
    Resolution { lock, .. }: &Resolution,
    selections: &[Selection],
    libraries: &[Placed],
) {
    for Placed { package, .. } in libraries {
        let served = selections.iter().filter(|it| it.package == *package);
        let served: Vec<_> = served.flat_map(|it| &it.assignment.pinned_by).collect();
        let others =
            text::join(lock.packages[package].pins.keys().filter(|it| !served.contains(it)));
        if !others.is_empty() {
            cx.note(format!(
                "`{package}` is not installed for the project's other profiles: {others}\n\
                 `kpm install --locked` installs it for all of them"
            ));
        }
    }
}

/// It only warns, since Triton can still compile, and the environment may be finished later.
fn warn_of_triton(
    cx: &Context,
    resolution: &Resolution,
    selections: &[Selection],
    destination: &Destination<'_>,
) {
    let releases = resolution.releases.values().map(|release| &**release);
    let found = triton::Environment::find(cx, releases, destination.python, destination.project);
    let environment = found.inspect_err(|error| cx.warn(error)).unwrap_or_default();
    let mut said = BTreeSet::new();
    for Selection { package, profile, .. } in selections {
        let release = &resolution.releases[package];
        let problem = triton::problem(release, environment.as_ref(), profile);
        if let Some(problem) = problem.filter(|it| said.insert((package, it.clone()))) {
            cx.warn(triton::as_error(release, profile, &problem));
        }
    }
}

/// Compiles the IR that this machine's devices got. Returns how many variants.
fn compile(sources: &Sources, resolution: &Resolution, selections: &[Selection]) -> Result<usize> {
    let mut compiler = Compiler::new(sources.cx, &sources.store.store);
    for Selection { package, assignment, local, .. } in selections {
        let Some(device) = local else { continue };
        let mut others =
            selections.iter().filter(|it| it.package == *package).flat_map(|it| &it.local);
        let has_better_gpu = others.any(|other| other.class.is_gpu() && other.class < device.class);
        let release = &resolution.releases[package];
        match compiler.prepare(release, &assignment.tables, &|blob| sources.plain(blob), device) {
            // A missing compiler that only a less preferred device needs does not fail the install.
            Err(error) if error.kind == ErrorKind::NothingFits && has_better_gpu => {
                sources.cx.warn(error)
            }
            outcome => outcome?,
        }
    }
    Ok(compiler.compiled)
}

/// Returns the packages named without a version. Their requirements are set after solving.
fn add_dependencies(
    cx: &Context,
    project: &mut Project,
    additions: &[PathBuf],
) -> Result<Vec<PackageName>> {
    let mut unversioned = Vec::new();
    for typed in additions {
        if is_package_folder(typed) {
            project.add_folder(typed)?;
            continue;
        }
        match &Subject::parse(typed)? {
            Subject::Package(spec) => match &spec.requirement {
                Some(requirement) => project
                    .set_dependency(&spec.name, &Dependency::Registry(requirement.clone()))?,
                None if project.manifest.wanted().contains_key(&spec.name) => {}
                None => {
                    project.set_dependency(&spec.name, &Dependency::Registry(VersionReq::STAR))?;
                    unversioned.push(spec.name.clone());
                }
            },
            Subject::Archive(path) => add_archive(cx, project, path)?,
            Subject::File(path) => {
                return Err(Error::new(format!("`{}` is not a kpm archive", path.display()))
                    .with_hint("`kpm pack` makes one from a wheel, and `kpm import` a package from kernel files"));
            }
        }
    }
    Ok(unversioned)
}

fn add_archive(cx: &Context, project: &mut Project, path: &Path) -> Result<()> {
    let archive = OpenArchive::open(path, None)?;
    archive.verify_contents(cx)?;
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
        cx.warn(format!(
            "trusting the publisher of `{}` from now on; check this ID with them\n{}",
            release.name, release.publisher
        ));
    }
    let dependency = Dependency::Archive {
        path: project.path_for_manifest(path)?,
        publisher: pinned.or(Some(release.publisher)),
    };
    match release.original {
        Some(_) => project.set_supplement(&release.name, &dependency),
        None => project.set_dependency(&release.name, &dependency),
    }
}

fn report_yanks(sources: &Sources, lock: &Lockfile) {
    for (name, locked) in lock.releases() {
        // A locked release installs by its digest, whatever the index now says.
        if let Ok(Origin::Registry(connection)) = sources.origin(name)
            && let Ok(index) = connection.try_package(name)
            && let Some(reason) = index.get(&locked.version).and_then(|entry| entry.yanked.as_ref())
        {
            let (package, version) = (name.clone(), locked.version.clone());
            sources.cx.report(Event::Yanked { package, version, reason: reason.clone() });
        }
    }
}
