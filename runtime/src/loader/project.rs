//! Where loading starts: a lockfile, and the store or bundle that holds what it names.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kpm_format::lockfile::{self, Lockfile};
use kpm_format::manifest::{self, Binding, Policy};
use kpm_format::{Error, ErrorKind, PackageName, Result};
use kpm_store::bundle::{self, Description};
use kpm_store::files::{find_upwards, path_from_env, read_document, read_lockfile};
use kpm_store::{Packed, Store};

use crate::{Device, Package};

/// A folder with a `kpm.lock`, or a bundle. Cloning it is cheap.
#[derive(Clone)]
pub struct Project(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    dir: PathBuf,
    pub(crate) lock: Lockfile,
    pub(crate) policy: Policy,
    pub(crate) registries: Vec<Binding>,
    pub(crate) store: Store,
    bundle: Option<Description>,
    /// The lockfile's packages, installed or not.
    names: Vec<String>,
}

impl Project {
    /// Opens `$KPM_PROJECT`, or else the nearest project or bundle folder from the current folder
    /// upwards, or else the current folder's only `.kbundle` file.
    pub fn discover() -> Result<Self, crate::Error> {
        let nearest = || nearest_project(&std::env::current_dir()?);
        Self::open(path_from_env("KPM_PROJECT").map_or_else(nearest, Ok).map_err(crate::Error)?)
    }

    /// Opens a project's folder, a bundle's folder, or a `.kbundle` file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, crate::Error> {
        Self::at(path.as_ref(), Store::locate).map_err(crate::Error)
    }

    /// Opens the contents of a `.kbundle` file without copying them, such as from `include_bytes!`.
    pub fn from_bytes(bundle: impl Into<Cow<'static, [u8]>>) -> Result<Self, crate::Error> {
        let dir = Path::new("(memory)");
        Self::of_bundle(dir, Packed::from_bytes(dir, bundle.into()).map(Some)).map_err(crate::Error)
    }

    /// The names of the locked packages, in order.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.0.names.iter().map(String::as_str)
    }

    /// Opens a locked package by its name, such as `acme/blas`, and verifies its signature.
    pub fn package(&self, name: &str) -> Result<Package, crate::Error> {
        let name = name.parse().map_err(|error| crate::Error(Error::from(error)))?;
        let locked = self.0.lock.packages.get(&name).ok_or_else(|| self.not_locked(&name));
        locked.and_then(|locked| Package::open(self, &name, locked)).map_err(crate::Error)
    }

    /// A device in this machine, by `cuda:1`, `cpu`, its UUID or its PCI address. Or one that need
    /// not be here: the name of one of the project's profiles, a profile's text form such as
    /// `sm_90@12.4`, or the path of a saved profile.
    pub fn device(&self, text: &str) -> Result<Device, crate::Error> {
        Device::from_text(text, &self.0.lock).map_err(crate::Error)
    }

    fn at(path: &Path, store: impl FnOnce() -> Result<Store>) -> Result<Self> {
        let dir = std::path::absolute(path)?;
        if !bundle::is_bundle(&dir) {
            return Self::of_folder(dir, store);
        }
        if dir.try_exists().is_ok_and(|exists| !exists) {
            let message = format!("there is no bundle `{}`", dir.display());
            return Err(
                Error::of_kind(ErrorKind::NotFound, message).with_hint("`kpm bundle` writes one")
            );
        }
        Self::of_bundle(&dir, dir.is_file().then(|| Packed::open(&dir)).transpose())
    }

    fn of_folder(dir: PathBuf, store: impl FnOnce() -> Result<Store>) -> Result<Self> {
        let lock = read_lockfile(&dir)?.ok_or_else(|| {
            Error::of_kind(
                ErrorKind::NotFound,
                format!("there is no kpm.lock in `{}`", dir.display()),
            )
            .with_hint("run `kpm install` in the project")
        })?;
        let manifest = dir.join(manifest::FILE_NAME);
        let policy = read_document(&manifest, Policy::of_manifest)?.unwrap_or_default();
        // The lockfile names the registry of every release, except those from archives.
        let registries = if lock.releases().any(|(_, locked)| locked.registry.is_none()) {
            read_document(&manifest, Binding::of_manifest)?.unwrap_or_default()
        } else {
            Vec::new()
        };
        let (store, names) = (store()?, names_in(&lock));
        Ok(Self(Arc::new(Shared { dir, lock, policy, registries, store, bundle: None, names })))
    }

    fn of_bundle(dir: &Path, packed: Result<Option<Packed>>) -> Result<Self> {
        let context =
            |error: Error| error.context(format!("cannot open the bundle `{}`", dir.display()));
        let store = Store::of_bundle(dir, packed.map_err(context)?);
        let (description, lock) = Description::read(&store, dir).map_err(context)?;
        let (policy, registries) = (description.policy, description.registries.clone());
        let (dir, bundle, names) = (dir.to_owned(), Some(description), names_in(&lock));
        Ok(Self(Arc::new(Shared { dir, lock, policy, registries, store, bundle, names })))
    }

    fn not_locked(&self, name: &PackageName) -> Error {
        if let Some(folder) = self.0.lock.folders.get(name) {
            let message = format!("`{name}` is not installed from the folder `{}`", folder.path);
            return Error::of_kind(ErrorKind::NotInstalled, message).with_hint(self.remedy(""));
        }
        let message = format!("`{name}` is not in the lockfile of `{}`", self.0.dir.display());
        let then = if self.0.bundle.is_some() { " in the project, then `kpm bundle`" } else { "" };
        Error::not_found(message, &name.to_string(), self.packages())
            .or_hint(format!("run `kpm install {name}`{then}"))
    }

    /// How to get what is missing. `flags` is empty or starts with a space.
    pub(crate) fn remedy(&self, flags: &str) -> String {
        match self.0.bundle {
            Some(_) => format!("bundle the project again, with `kpm bundle{flags} DIR|FILE`"),
            None => format!("run `kpm install --locked{flags}` in `{}`", self.0.dir.display()),
        }
    }
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Project({})", self.0.dir.display())
    }
}

fn names_in(lock: &Lockfile) -> Vec<String> {
    let names: BTreeSet<_> = lock.packages.keys().chain(lock.folders.keys()).collect();
    names.into_iter().map(PackageName::to_string).collect()
}

/// The project or bundle in `current` or above it.
pub fn nearest_project(current: &Path) -> Result<PathBuf> {
    let dir = find_upwards(current, lockfile::FILE_NAME);
    dir.or_else(|| bundle::sole_bundle_in(current)).ok_or_else(|| {
        let message = format!("there is no kpm.lock in `{}` or above it", current.display());
        Error::of_kind(ErrorKind::NotFound, message)
            .with_hint("run `kpm install` in the project, or set KPM_PROJECT to it or a bundle")
    })
}

/// Like [`Project::open`], with the caller's store. A bundle needs none.
pub fn open_project(path: &Path, store: impl FnOnce() -> Result<Store>) -> Result<Project> {
    Project::at(path, store)
}

/// `None` unless the project is a bundle.
pub fn bundle_of(project: &Project) -> Option<(&Description, &Lockfile)> {
    Some((project.0.bundle.as_ref()?, &project.0.lock))
}

/// What it takes to read a release that the loading API does not serve.
pub fn parts_of(project: &Project) -> (&Lockfile, Policy, &[Binding], &Store) {
    (&project.0.lock, project.0.policy, &project.0.registries, &project.0.store)
}

/// The locked packages that serve Triton.
pub fn triton_packages(project: &Project) -> Vec<String> {
    let serving = project.0.lock.packages.iter().filter(|(_, locked)| locked.triton);
    serving.map(|(name, _)| name.to_string()).collect()
}
