//! Installing whole libraries: wheels into a Python environment, and folders into the store.

mod distribution;
mod fit;
mod other_cpu;
pub(crate) mod python;
mod staging;
mod supply;
mod wanted;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kpm_format::api::Api;
use kpm_format::document::Document;
use kpm_format::library::{Build, PartId};
use kpm_format::{Digest, Error, PackageName, Profile, Result, ResultExt, limits, text};
use kpm_library::record::PACKAGE_FILE;
use kpm_library::{SlimBuild, Unpacked};
use kpm_signing::VerifiedRelease;
use kpm_store::files::read_at_most;
use kpm_store::{BuildIndex, IndexedFile, StoredBuild, atomic, unless_read_only};
use serde::{Deserialize, Serialize};

use self::distribution::{Distribution, State};
use self::python::{Held, Python};
pub(crate) use self::supply::Supply;
pub(crate) use self::wanted::{Target, Wanted};
use crate::Context;
use crate::project::lock_folder;

const MAX_NAMED: usize = 5;

/// Where a build was installed.
#[derive(Serialize)]
pub struct Placed {
    #[serde(skip)]
    pub package: PackageName,
    pub build: String,
    /// A wheel's environment, or a folder's prefix.
    pub path: PathBuf,
    /// Python requirements that the environment lacks.
    pub missing: Vec<String>,
    /// Installed files that had been changed.
    pub restored: Vec<String>,
    #[serde(skip)]
    pub parts: BTreeSet<PartId>,
}

/// What builds are chosen for, besides their GPUs.
pub(crate) struct Destination<'a> {
    pub(crate) project: &'a Path,
    pub(crate) python: Option<&'a Path>,
    /// The CPU, if it is not this machine's.
    pub(crate) cpu: Option<Profile>,
}

/// One build of each library. Choosing them fetches no code.
pub(crate) struct Chosen<'a> {
    cx: &'a Context,
    supply: Supply<'a>,
    destination: &'a Destination<'a>,
    python: Option<Python>,
    builds: Vec<(&'a Wanted<'a>, SlimBuild<'a>)>,
    /// Wheels that are only fetched, for a machine that shares the store.
    for_other_cpu: Vec<SlimBuild<'a>>,
    /// The releases that `fetch` has just unpacked, which need no checking.
    fresh: RefCell<BTreeSet<Digest>>,
}

/// What a project last installed a folder build for, so that `kpm path` gives the same files.
#[derive(Serialize, Deserialize)]
pub(crate) struct LastInstall {
    pub(crate) targets: Vec<Target>,
    pub(crate) cpu: Option<Profile>,
}

impl Document for LastInstall {
    const NAME: &'static str = "record of an install";
}

impl LastInstall {
    fn path(cx: &Context, project: &Path, release: &VerifiedRelease) -> Result<PathBuf> {
        let project = Digest::of(fs_err::canonicalize(project)?.as_os_str().as_encoded_bytes());
        Ok(cx.store()?.store.builds_of(release.digest()).join(format!("{}.json", project.hex())))
    }

    pub(crate) fn read(cx: &Context, project: &Path, release: &VerifiedRelease) -> Option<Self> {
        let stored =
            read_at_most(&Self::path(cx, project, release).ok()?, limits::DOCUMENT_BYTES.max);
        Self::from_json(&stored.ok()?).ok()
    }
}

impl<'a> Chosen<'a> {
    pub(crate) fn new(
        cx: &'a Context,
        supply: Supply<'a>,
        wanted: &'a [Wanted<'a>],
        destination: &'a Destination<'a>,
    ) -> Result<Self> {
        let has_wheels = |it: &&Wanted<'_>| it.release.builds.iter().any(|it| it.wheel.is_some());
        let (wheels, folders): (Vec<_>, Vec<_>) = wanted.iter().partition(has_wheels);
        let mut chosen = Self {
            cx,
            supply,
            destination,
            python: None,
            builds: Vec::new(),
            for_other_cpu: Vec::new(),
            fresh: RefCell::default(),
        };
        if let (Supply::Sources(_), Some(machine)) = (supply, other_cpu::of(destination)) {
            for wanted in wheels {
                chosen.for_other_cpu.extend(other_cpu::wheels(supply, wanted, machine)?);
            }
        } else if let Some(first) = wheels.first() {
            let place = python::locate(cx, destination.python, destination.project);
            let python = Python::at(cx, &place.ok_or_else(|| no_environment(first.release))?)?;
            other_cpu::check(destination, &python)?;
            chosen.choose_wheels(&wheels, &python)?;
            chosen.python = Some(python);
        }
        for wanted in folders {
            let here = || Some(cx.machine.devices(&[Api::Cpu].into()).first()?.profile.clone());
            let cpu = destination.cpu.clone().or_else(here);
            let cpu =
                cpu.ok_or_else(|| Error::new("kpm cannot tell which CPU this machine has"))?;
            let slim =
                wanted.best(supply, &cpu.to_string(), |build| fit::of_folder(build, &cpu))?;
            chosen.builds.push((wanted, slim));
        }
        Ok(chosen)
    }

    fn choose_wheels(&mut self, wheels: &[&'a Wanted<'a>], python: &Python) -> Result<()> {
        let (tags, mut held) = (python.tags()?, python.held()?);
        let place = format!("`{}`, which is {}", python.prefix.display(), python.describe());
        let builds = wheels.iter().flat_map(|wanted| &wanted.release.builds);
        builds.flat_map(fit::file_name).for_each(|wheel| drop(held.remove(&wheel.name)));
        // One of these wheels may require another, whose version the first round settles.
        for _ in 0..wheels.len().min(2) {
            let fit = |build: &Build| match &build.wheel {
                Some(wheel) => fit::of_wheel((build, wheel), python, &tags, &held),
                None => Err("it is no wheel".into()),
            };
            let best =
                |&wanted: &&'a Wanted<'a>| Ok((wanted, wanted.best(self.supply, &place, fit)?));
            self.builds = wheels.iter().map(best).collect::<Result<_>>()?;
            let names = self.builds.iter().flat_map(|(_, slim)| fit::file_name(slim.build));
            held.extend(names.map(|wheel| (wheel.name, wheel.version)));
        }
        let mut providers = BTreeMap::new();
        for (_, SlimBuild { release, build, .. }) in &self.builds {
            let name = fit::file_name(build)?.name;
            if let Some(other) = providers.insert(name.clone(), &release.name) {
                let message =
                    format!("`{other}` and `{}` are both the distribution {name}", release.name);
                return Err(
                    Error::new(message).with_hint("an environment holds one; remove the other")
                );
            }
        }
        Ok(())
    }

    /// Returns how many bytes it fetched. It unpacks meanwhile, but changes no environment.
    pub(crate) fn fetch(&self) -> Result<u64> {
        let mut total = 0;
        for slim in &self.for_other_cpu {
            total += self.supply.fetch(&slim.release.name, slim.blobs())?;
            let next = "on that machine, `kpm install --offline` puts it in an environment";
            self.cx.note(format!("{} is in the store\n{next}", slim.build.name));
        }
        for (wanted, slim) in self.builds.iter().filter(|(_, slim)| !self.supply.has_fetched(slim))
        {
            let stored = self.cx.store()?.build(wanted.release.digest(), slim.key());
            if stored.index().is_some() {
                total += self.supply.fetch(&slim.release.name, slim.blobs())?;
                continue;
            }
            let index = stored.replace(|folder, modified| {
                let (unpacked, fetched) =
                    self.supply.fetch_and_unpack(self.cx, slim, folder, modified)?;
                total += fetched;
                index_of(unpacked, wanted.release, slim)
            })?;
            self.fresh.borrow_mut().insert(wanted.release.digest());
            if slim.build.wheel.is_none() {
                self.report(slim, &index);
            }
        }
        Ok(total)
    }

    pub(crate) fn install(&self) -> Result<Vec<Placed>> {
        let _lock = self.python.as_ref().and_then(|python| lock_folder(self.cx, &python.prefix));
        let place = |(wanted, slim): &(&Wanted<'_>, SlimBuild<'_>)| {
            let stored = self.cx.store()?.build(wanted.release.digest(), slim.key());
            let placed = match self.python.as_ref().filter(|_| slim.build.wheel.is_some()) {
                Some(python) => self.install_wheel(python, wanted.release, slim, &stored),
                None => self.install_folder(wanted, slim, &stored),
            };
            let (path, restored) =
                placed.context(|| format!("cannot install {}", slim.release.title()))?;
            let (package, build) = (slim.release.name.clone(), slim.build.name.clone());
            Ok(Placed {
                package,
                build,
                path,
                restored,
                missing: Vec::new(),
                parts: slim.kept.clone(),
            })
        };
        let mut placed = self.builds.iter().map(place).collect::<Result<Vec<_>>>()?;
        if let Some(python) = &self.python {
            let held: Held = python.held()?;
            for (placed, (_, slim)) in placed.iter_mut().zip(&self.builds) {
                placed
                    .missing
                    .extend(slim.build.wheel.iter().flat_map(|it| fit::missing(it, python, &held)));
            }
        }
        Ok(placed)
    }

    fn install_wheel(
        &self,
        python: &Python,
        release: &VerifiedRelease,
        slim: &SlimBuild<'_>,
        stored: &StoredBuild,
    ) -> Result<(PathBuf, Vec<String>)> {
        let (package, name) = (&release.name, fit::file_name(slim.build)?);
        let distribution = Distribution { python, package, name, mark: mark_of(release, slim) };
        let index = stored.index();
        let restored = match index.as_ref().map(|index| distribution.state(index)) {
            Some(State::Current) => return Ok((python.prefix.clone(), Vec::new())),
            Some(State::Changed(files)) => files,
            _ => Vec::new(),
        };
        // An edit to a linked file is an edit to the store's.
        let is_sound = |index: &BuildIndex| {
            let is_right =
                |path| index.files.get(path).is_none_or(|it| it.is_at(&stored.folder().join(path)));
            self.fresh.borrow().contains(&release.digest())
                || (stored.is_intact(index) && restored.iter().all(is_right))
        };
        let index = match index.filter(is_sound) {
            Some(index) => index,
            None => self.unpack(release, slim, stored)?,
        };
        let _span = tracing::debug_span!("link").entered();
        let replaced = distribution.install(&stored.folder(), &index)?;
        for old in replaced.iter().filter(|_| restored.is_empty()).filter_map(|it| it.file_stem()) {
            self.cx.status("Replaced", old.display());
        }
        self.report(slim, &index);
        Ok((python.prefix.clone(), restored))
    }

    fn install_folder(
        &self,
        wanted: &Wanted<'_>,
        slim: &SlimBuild<'_>,
        stored: &StoredBuild,
    ) -> Result<(PathBuf, Vec<String>)> {
        let (index, mut restored) = (stored.index(), Vec::new());
        if !index.as_ref().is_some_and(|index| stored.is_intact(index)) {
            let files = index.into_iter().flat_map(|index| index.files);
            restored.extend(
                files.filter(|(path, it)| !it.is_at(&stored.folder().join(path))).map(|it| it.0),
            );
            self.report(slim, &self.unpack(wanted.release, slim, stored)?);
        }
        let last =
            LastInstall { targets: wanted.targets.clone(), cpu: self.destination.cpu.clone() };
        let path = LastInstall::path(self.cx, self.destination.project, wanted.release)?;
        if std::fs::read(&path).ok() != Some(last.to_json()) {
            unless_read_only(atomic::write(&path, &last.to_json()))?;
        }
        Ok((stored.folder(), restored))
    }

    fn unpack(
        &self,
        release: &VerifiedRelease,
        slim: &SlimBuild<'_>,
        stored: &StoredBuild,
    ) -> Result<BuildIndex> {
        stored.replace(|folder, modified| {
            index_of(self.supply.unpack(self.cx, slim, folder, modified)?, release, slim)
        })
    }

    fn report(&self, slim: &SlimBuild<'_>, index: &BuildIndex) {
        if !slim.has_ir {
            let files = index.left_out.iter().map(|path| format!("`{path}`"));
            let files = text::abridge(files, index.left_out.len(), MAX_NAMED);
            let files = if files.is_empty() { files } else { format!("\nthat leaves out {files}") };
            let title = slim.release.title();
            self.cx.note(format!("{title} is installed without its IR, which is withheld{files}"));
        }
    }
}

fn mark_of(release: &VerifiedRelease, slim: &SlimBuild<'_>) -> String {
    format!("{}\n{}\n{}\n", release.name, release.digest(), slim.key())
}

/// A wheel gets its mark first.
fn index_of(
    mut unpacked: Unpacked,
    release: &VerifiedRelease,
    slim: &SlimBuild<'_>,
) -> Result<BuildIndex> {
    if slim.build.wheel.is_some() {
        unpacked.add_to_dist_info(PACKAGE_FILE, mark_of(release, slim).as_bytes())?;
    }
    let Unpacked { files, links, left_out, .. } = unpacked;
    let files = files.into_iter().map(|file| {
        (file.path, IndexedFile { size: file.size, digest: file.digest, sparse: file.is_slimmed })
    });
    Ok(BuildIndex { modified: 0, boot: None, files: files.collect(), links, left_out })
}

/// Removes what these packages installed, if there is an environment.
pub(crate) fn uninstall(
    cx: &Context,
    destination: &Destination<'_>,
    packages: &[PackageName],
) -> Result<()> {
    let place = python::locate(cx, destination.python, destination.project);
    let Some(place) = place.filter(|_| !packages.is_empty()) else { return Ok(()) };
    let python = Python::at(cx, &place)?;
    let _lock = lock_folder(cx, &python.prefix);
    for package in packages {
        distribution::tidy(&python, package)?;
        for (name, path) in python.dist_infos()? {
            if distribution::is_from(&path, package)? {
                distribution::remove(&python, package, &path)?;
                cx.status("Uninstalled", format!("{name} from {}", python.prefix.display()));
            }
        }
    }
    Ok(())
}

fn no_environment(release: &VerifiedRelease) -> Error {
    Error::new(format!("{} is a wheel, and there is no Python environment for it", release.title()))
        .with_hint(
            "activate one, name it with `--python`, or make `.venv` with `python3 -m venv .venv`",
        )
}
