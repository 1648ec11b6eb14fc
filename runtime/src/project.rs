use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kpm_format::lockfile::{self, Lockfile};
use kpm_format::manifest::{self, Binding, Policy};
use kpm_format::{PackageName, limits};

use crate::bundle::{self, Description, Packed};
use crate::error::{Error, ErrorKind, Fault};
use crate::store::{Store, path_from_env};
use crate::{Device, Package};

/// A folder with a `kpm.lock`, or a bundle. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Project(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) root: PathBuf,
    pub(crate) lock: Lockfile,
    pub(crate) policy: Policy,
    pub(crate) registries: Vec<Binding>,
    pub(crate) store: Store,
    bundle: Option<Description>,
}

impl Project {
    /// Opens `$KPM_PROJECT`, or else the nearest project or bundle folder from the current folder
    /// upwards, or else the current folder's only `.kbundle` file.
    pub fn discover() -> Result<Self, Error> {
        if let Some(path) = named_project() {
            return Self::open(path);
        }
        let current = std::env::current_dir().map_err(Fault::of)?;
        let root = find_upwards(&current, lockfile::FILE_NAME);
        let root = root.or_else(|| sole_bundle_in(&current)).ok_or_else(|| {
            Fault::new(
                ErrorKind::NotFound,
                format!("there is no kpm.lock in `{}` or above it", current.display()),
            )
            .with_hint("run `kpm install` in the project, or set KPM_PROJECT to it or a bundle")
        })?;
        Self::open(root)
    }

    /// Opens a project's folder, a bundle's folder, or a bundle of one file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let root = std::path::absolute(path).map_err(Fault::of)?;
        if bundle::is_bundle(&root) {
            if root.try_exists().is_ok_and(|exists| !exists) {
                let missing = format!("there is no bundle `{}`", root.display());
                let fault = Fault::new(ErrorKind::NotFound, missing);
                return Err(fault.with_hint("`kpm bundle` writes one").into());
            }
            return Self::of_bundle(&root, root.is_file().then(|| Packed::open(&root)).transpose());
        }
        let lock = read_lockfile(&root)?.ok_or_else(|| {
            Fault::new(ErrorKind::NotFound, format!("there is no kpm.lock in `{}`", root.display()))
                .with_hint("run `kpm install` in the project")
        })?;
        let manifest = root.join(manifest::FILE_NAME);
        let policy = read_document(&manifest, Policy::of_manifest)?.unwrap_or_default();
        // The lockfile names the registry of every package but an archive.
        let has_archive = lock.packages.values().any(|locked| locked.registry.is_none());
        let registries = has_archive.then(|| read_document(&manifest, Binding::of_manifest));
        let registries = registries.transpose()?.flatten().unwrap_or_default();
        let store = Store::locate()?;
        Ok(Self(Arc::new(Shared { root, lock, policy, registries, store, bundle: None })))
    }

    /// Opens the contents of a `.kbundle` file without copying them, such as from `include_bytes!`.
    pub fn from_bytes(bundle: impl Into<Cow<'static, [u8]>>) -> Result<Self, Error> {
        let root = Path::new("(memory)");
        Self::of_bundle(root, Packed::from_bytes(root, bundle.into()).map(Some))
    }

    fn of_bundle(root: &Path, packed: Result<Option<Packed>, Fault>) -> Result<Self, Error> {
        let context =
            |fault: Fault| fault.context(format!("cannot open the bundle `{}`", root.display()));
        let store = Store::of_bundle(root, packed.map_err(context)?);
        let (description, lock) = Description::read(&store, root).map_err(context)?;
        let (policy, registries) = (description.policy, description.registries.clone());
        let (root, bundle) = (root.to_owned(), Some(description));
        Ok(Self(Arc::new(Shared { root, lock, policy, registries, store, bundle })))
    }

    /// How to get what is missing. `flags` is empty or starts with a space.
    pub(crate) fn remedy(&self, flags: &str) -> String {
        match self.0.bundle {
            Some(_) => format!("bundle the project again, with `kpm bundle{flags} DIR|FILE`"),
            None => format!("run `kpm install --locked{flags}` in `{}`", self.0.root.display()),
        }
    }

    /// The names of the locked packages.
    pub fn packages(&self) -> impl Iterator<Item = String> {
        let Lockfile { packages, folders, .. } = &self.0.lock;
        let names: BTreeSet<_> = packages.keys().chain(folders.keys()).collect();
        names.into_iter().map(PackageName::to_string)
    }

    /// Opens a locked package by its name, such as `acme/blas`, and verifies its signature.
    pub fn package(&self, name: &str) -> Result<Package, Error> {
        let name: PackageName = name.parse().map_err(Fault::of)?;
        let Some(locked) = self.0.lock.packages.get(&name) else {
            if let Some(folder) = self.0.lock.folders.get(&name) {
                let message =
                    format!("`{name}` is not installed from the folder `{}`", folder.path);
                let fault = Fault::new(ErrorKind::NotInstalled, message);
                return Err(fault.with_hint(self.remedy("")).into());
            }
            let known: Vec<_> = self.packages().collect();
            let message = format!("`{name}` is not in the lockfile of `{}`", self.0.root.display());
            let fault =
                Fault::unknown(message, &name.to_string(), known.iter().map(String::as_str));
            let then = self.0.bundle.as_ref().map_or("", |_| " in the project, then `kpm bundle`");
            return Err(fault.or_hint(format!("run `kpm install {name}`{then}")).into());
        };
        Ok(Package::open(self.clone(), &name, locked.clone())?)
    }

    /// A device in this machine, by `cuda:1`, `cpu`, its UUID or its PCI address. Or one that need
    /// not be here: the name of one of the project's profiles, a spelled profile such as
    /// `sm_90@12.4`, or the path of a saved one.
    pub fn device(&self, profile: &str) -> Result<Device, Error> {
        Ok(Device::from_text(profile, &self.0.lock)?)
    }
}

pub fn named_project() -> Option<PathBuf> {
    path_from_env("KPM_PROJECT")
}

pub fn bundle_of(project: &Project) -> Option<(&Description, &Lockfile)> {
    Some((project.0.bundle.as_ref()?, &project.0.lock))
}

pub fn sole_bundle_in(folder: &Path) -> Option<PathBuf> {
    let paths = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    let mut bundles = paths.filter(|path| bundle::has_extension(path) && path.is_file());
    bundles.next().filter(|_| bundles.next().is_none())
}

/// The nearest folder, from `start` upwards, that holds a file with this name.
pub fn find_upwards(start: &Path, file_name: &str) -> Option<PathBuf> {
    start.ancestors().find(|folder| folder.join(file_name).is_file()).map(Path::to_owned)
}

/// `kpm.lock`, with what this machine packed from its folders.
pub fn read_lockfile(root: &Path) -> Result<Option<Lockfile>, Fault> {
    let read = |path| read_document(&root.join(path), Lockfile::parse);
    Ok(read(lockfile::FILE_NAME)?.map(|lock| match lock.folders.is_empty() {
        true => lock,
        // Damaged drafts count as not installed, and an install writes them again.
        false => lock.with_drafts(read(lockfile::DRAFTS_PATH).ok().flatten().unwrap_or_default()),
    }))
}

/// Reads and parses a file that people may have edited. `None` if there is no such file.
pub fn read_document<T, E: kpm_format::Diagnostic>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<Option<T>, Fault> {
    // One byte more than the limit is enough for the parser to refuse it.
    match read_at_most(path, limits::DOCUMENT_BYTES.max + 1) {
        Ok(bytes) => parse(&bytes)
            .map(Some)
            .map_err(|error| Fault::of(error).context(format!("cannot read `{}`", path.display()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Fault::of(error)),
    }
}

pub(crate) fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = fs_err::File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
