//! `kpm freeze`: compiling the IR in a project's pins into supplements, and pinning those.

use std::path::{Path, PathBuf};

use compilers::Compilers;
use kpm_format::manifest::{Concern, Dependency, Enforcement};
use kpm_format::{Code, Error, PackageName, Result, archive, text};
use kpm_project::archive::OpenArchive;
use kpm_project::devices::Requested;
use kpm_project::lock::{Locker, Resolution, budgets, choices_in};
use kpm_project::sources::Sources;
use kpm_project::{Context, Project};
use kpm_signing::VerifiedRelease;
use kpm_store::atomic::Temporary;
use semver::Version;
use tables::Fallback;

use self::supplement::FrozenTable;
use crate::signer::Signer;

mod assembler;
mod compilers;
mod ptxas;
mod supplement;
mod tables;
mod tileiras;

const FOLDER: &str = "supplements";
const DEFAULT_NAMESPACE: &str = "frozen";

pub struct Options {
    /// Empty means all, here and in `profiles`.
    pub packages: Vec<PackageName>,
    pub profiles: Vec<String>,
    pub compiler: Option<PathBuf>,
    pub name: Option<PackageName>,
    pub allow: Vec<Concern>,
}

/// A supplement that was written.
pub struct Frozen {
    pub release: VerifiedRelease,
    pub original: VerifiedRelease,
    /// The path as written in the manifest.
    pub archive: String,
    pub added: Vec<Added>,
}

/// A kind of IR that one profile no longer runs.
pub struct Added {
    pub profile: String,
    pub from: Code,
    pub to: Code,
    pub modules: usize,
    pub compiler: String,
}

impl Added {
    /// Merges entries that display the same, and sums their module counts.
    fn merge(all: Vec<Self>) -> Vec<Self> {
        let label = |Self { profile, from, to, compiler, .. }: &Self| {
            [profile.clone(), from.to_string(), to.to_string(), compiler.clone()]
        };
        let mut merged = Vec::<Self>::new();
        for added in all {
            match merged.iter_mut().find(|known| label(known) == label(&added)) {
                Some(known) => known.modules += added.modules,
                None => merged.push(added),
            }
        }
        merged
    }
}

/// The key is loaded only if there is something to sign. The project changes last, or not at all.
pub fn freeze(
    cx: &Context,
    mut project: Project,
    options: &Options,
    signer: impl FnOnce() -> Result<Signer>,
) -> Result<Vec<Frozen>> {
    let compilers = Compilers::new(cx, options.compiler.as_deref())?;
    let sources = Sources::new(cx, &project)?;
    let (resolution, profiles) = lock_with_ir(&sources, &mut project, &options.profiles)?;

    let _claim = sources.claim(&resolution.lock)?;
    let policy = project.manifest.policy;
    let mut work = Vec::new();
    for original in chosen(&resolution, &options.packages)? {
        let fallbacks =
            tables::fallbacks(cx, &compilers, &resolution, original, &profiles, policy)?;
        // `--name` with nothing new to freeze renames the project's supplement.
        let renames = options.name.as_ref().is_some_and(|name| {
            let is_local = |found: &VerifiedRelease| sources.is_archive(&found.name);
            let applied = original.supplements();
            applied.iter().any(is_local) && applied.iter().all(|found| found.name != *name)
        });
        if renames || !fallbacks.is_empty() {
            sources.check_may_leave(&original.name)?;
            work.push((original, fallbacks));
        }
    }
    if options.name.is_some() && work.len() > 1 {
        let names = text::join(work.iter().map(|(original, _)| format!("`{}`", original.name)));
        return Err(Error::usage(format!(
            "`--name` names one supplement, and {names} need one each"
        ))
        .with_hint("name one package, as in `kpm freeze PKG --name NS/NAME`"));
    }

    let scratch = Temporary::folder()?;
    let (mut frozen, mut archives) = (Vec::new(), Vec::new());
    if !work.is_empty() {
        let signer = signer()?;
        let freezer = Freezer {
            sources: &sources,
            signer: &signer,
            scratch: scratch.path(),
            allow: &options.allow,
        };
        for (original, fallbacks) in &work {
            let (report, archive) =
                freezer.freeze(&mut project, original, fallbacks, options.name.as_ref())?;
            frozen.push(report);
            archives.push(archive);
        }
    }
    let sources = sources.with_unsaved_supplements(&project, archives);
    let pinned = Locker::new(&sources, &resolution.lock).lock(&project)?;
    let _claim = sources.claim(&pinned.lock)?;
    let saved = project.read_lock()?.unwrap_or_default();
    budgets::enforce(&sources, &project.manifest, &saved, &pinned)?;
    // An application that loaded the IR a moment ago must find what replaces it.
    for Frozen { release, .. } in &frozen {
        sources.fetch(release.blobs.iter().map(|blob| (&release.name, blob)))?;
    }
    project.save(Some(&pinned.lock))?;
    Ok(frozen)
}

/// Locks as if IR were allowed, with any requested profile that the project lacks added to it.
/// Also returns the names of the profiles to freeze for.
fn lock_with_ir(
    sources: &Sources,
    project: &mut Project,
    typed: &[String],
) -> Result<(Resolution, Vec<String>)> {
    let requested = Requested::parse_all(sources.cx, typed, Some(project))?;
    if requested.is_empty() && project.manifest.profiles.is_empty() {
        return Err(Error::usage("the project has no profiles to freeze for")
            .with_hint("name a device, as in `kpm freeze --profile sm_120@12.9`"));
    }
    let old = project.read_lock()?.unwrap_or_default();
    let locker = Locker::new(sources, &old);
    let mut names = Vec::new();
    for request in &requested {
        let mut specs = project.profiles()?;
        let is_meant = |name: &&String| {
            specs[*name] == request.spec
                || old.profiles.get(*name).is_some_and(|locked| request.spec.describes(locked))
        };
        if let Some(name) = request.named.as_ref().or(specs.keys().find(is_meant)) {
            names.push(name.clone());
            continue;
        }
        specs.insert(request.spec.to_string(), request.spec.clone());
        let (releases, _) = allowing_ir(project, |project| locker.solve(project, &specs))?;
        let profile = request.complete(sources.cx, &choices_in(&releases)).profile;
        let name = project.name_for(&profile);
        project.set_profile(&name, &profile)?;
        names.push(name);
    }
    if requested.is_empty() {
        names.extend(project.manifest.profiles.keys().cloned());
    }
    Ok((allowing_ir(project, |project| locker.lock(project))?, names))
}

fn allowing_ir<T>(project: &mut Project, action: impl FnOnce(&Project) -> T) -> T {
    let fallback = std::mem::replace(&mut project.manifest.policy.fallback, Enforcement::Warn);
    let outcome = action(project);
    project.manifest.policy.fallback = fallback;
    outcome
}

fn chosen<'a>(
    Resolution { releases, .. }: &'a Resolution,
    named: &[PackageName],
) -> Result<Vec<&'a VerifiedRelease>> {
    if let Some(name) = named.iter().find(|name| !releases.contains_key(name)) {
        return Err(Error::new(format!("the project does not depend on `{name}`"))
            .with_hint(format!("list it under [dependencies] in kpm.toml: \"{name}\" = \"*\"")));
    }
    Ok(releases
        .values()
        .filter(|original| named.is_empty() || named.contains(&original.name))
        .collect())
}

struct Freezer<'a> {
    sources: &'a Sources<'a>,
    signer: &'a Signer,
    scratch: &'a Path,
    allow: &'a [Concern],
}

impl Freezer<'_> {
    /// Makes or extends the supplement of `original`, and lists it in the unsaved project.
    fn freeze(
        &self,
        project: &mut Project,
        original: &VerifiedRelease,
        fallbacks: &[Fallback],
        name: Option<&PackageName>,
    ) -> Result<(Frozen, OpenArchive)> {
        let (name, previous) = self.name_and_predecessor(project, original, name)?;
        let (tables, added) = self.compile(fallbacks)?;
        let kept = previous.as_ref().filter(|previous| previous.supplements_release(original));
        // A requirement on the major version thus always means the same original.
        let version = match previous.as_ref().map(|previous| &previous.version) {
            Some(old) if kept.is_some() => Version::new(old.major, old.minor.saturating_add(1), 0),
            Some(old) => Version::new(old.major.saturating_add(1), 0, 0),
            None => Version::new(1, 0, 0),
        };
        let packed = self.scratch.join(format!("{name}.{}", archive::EXTENSION));
        let contents = supplement::Contents {
            name: &name,
            version,
            original,
            kept,
            tables,
            allow: self.allow,
        };
        let release = supplement::write(self.sources, contents, self.signer, &packed)?.release;

        let archive = match project.manifest.supplements.get(&name) {
            Some(Dependency::Archive { path, .. }) => path.clone(),
            _ => format!("{FOLDER}/{name}.{}", archive::EXTENSION),
        };
        if let Some(previous) = previous {
            if previous.name != name {
                project.remove_supplement(&previous.name)?;
            }
            if previous.publisher != release.publisher {
                let (old, new) = (previous.publisher, release.publisher);
                let change = format!("`{name}` has a new publisher\nbefore: {old}\nnow:    {new}");
                self.sources.cx.warn(change);
            }
        }
        let publisher = Some(release.publisher);
        project.set_supplement(&name, &Dependency::Archive { path: archive.clone(), publisher })?;
        project.add_file(&archive, fs_err::read(&packed)?);
        let frozen = Frozen { release, original: original.clone(), archive, added };
        Ok((frozen, OpenArchive::open(&packed, publisher)?))
    }

    /// The predecessor is the listed supplement of that name, or else the package's local one.
    fn name_and_predecessor(
        &self,
        project: &Project,
        original: &VerifiedRelease,
        name: Option<&PackageName>,
    ) -> Result<(PackageName, Option<VerifiedRelease>)> {
        let is_of_original = |found: &VerifiedRelease| {
            found.original.as_ref().is_some_and(|of| of.name == original.name)
        };
        let listed = |name: &PackageName| {
            let applied = original.supplements().iter().find(|applied| applied.name == *name);
            applied.map_or_else(|| self.sources.newest_supplement(name), |found| Ok(found.clone()))
        };
        let archives = self.sources.supplement_names().filter(|name| self.sources.is_archive(name));
        let local =
            archives.map(listed).collect::<Result<Vec<_>>>()?.into_iter().find(is_of_original);
        let name = match (name, &local) {
            (Some(name), _) => name.clone(),
            (None, Some(local)) => local.name.clone(),
            (None, None) => {
                let (namespace, short) = (original.name.namespace(), original.name.short_name());
                let name = format!("{DEFAULT_NAMESPACE}/{namespace}-{short}").parse();
                name.map_err(|error| Error::from(error).with_hint(ANOTHER_NAME))?
            }
        };
        let is_listed = self.sources.supplement_names().any(|listed| *listed == name);
        let previous = if is_listed { Some(listed(&name)?) } else { local };
        let is_taken = name == original.name
            || project.manifest.dependencies.contains_key(&name)
            || (!is_listed && project.manifest.supplements.contains_key(&name))
            || previous.as_ref().is_some_and(|previous| !is_of_original(previous));
        if is_taken {
            return Err(Error::new(format!(
                "the project uses the name `{name}` for something else"
            ))
            .with_hint(ANOTHER_NAME));
        }
        Ok((name, previous))
    }

    fn compile(&self, fallbacks: &[Fallback]) -> Result<(Vec<FrozenTable>, Vec<Added>)> {
        let (mut tables, mut added) = (Vec::new(), Vec::<Added>::new());
        for (position, fallback) in fallbacks.iter().enumerate() {
            let Fallback { release, ir, .. } = fallback;
            let to = match fallbacks[..position].iter().position(|other| fallback.repeats(other)) {
                Some(earlier) => added[earlier].to.clone(),
                None => {
                    let table = fallback.compile(self.sources, self.scratch)?;
                    let code = table.requirement.code.clone();
                    tables.push(table);
                    code
                }
            };
            added.push(Added {
                profile: fallback.profile_name.into(),
                from: release.table(*ir).requirement.code.clone(),
                to,
                modules: release.groups[ir.group].modules,
                compiler: fallback.compiler.identity(),
            });
        }
        Ok((tables, Added::merge(added)))
    }
}

const ANOTHER_NAME: &str = "give the supplement another name with `--name NS/NAME`";
