use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kpm_format::lockfile::{self, Lockfile};
use kpm_format::manifest::{self, Policy};
use kpm_format::{PackageName, limits};

use crate::error::{Error, ErrorKind, Fault};
use crate::store::{Store, path_from_env};
use crate::{Device, Package};

/// A folder with a `kpm.lock`. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Project(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) root: PathBuf,
    pub(crate) lock: Lockfile,
    pub(crate) policy: Policy,
    pub(crate) store: Store,
}

impl Project {
    /// Opens `$KPM_PROJECT`, or else the nearest project from the current folder upwards.
    pub fn discover() -> Result<Self, Error> {
        if let Some(path) = path_from_env("KPM_PROJECT") {
            return Self::open(path);
        }
        let current = std::env::current_dir().map_err(Fault::of)?;
        let root = find_upwards(&current, lockfile::FILE_NAME).ok_or_else(|| {
            Fault::new(
                ErrorKind::NotFound,
                format!("there is no kpm.lock in `{}` or above it", current.display()),
            )
            .with_hint("run `kpm install` in the project, or set KPM_PROJECT to its folder")
        })?;
        Self::open(root)
    }

    /// Opens the project in this folder.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let root = std::path::absolute(folder).map_err(Fault::of)?;
        let lock = read_lockfile(&root)?.ok_or_else(|| {
            Fault::new(ErrorKind::NotFound, format!("there is no kpm.lock in `{}`", root.display()))
                .with_hint("run `kpm install` in the project")
        })?;
        let policy = read_document(&root.join(manifest::FILE_NAME), Policy::of_manifest)?
            .unwrap_or_default();
        Ok(Self(Arc::new(Shared { root, lock, policy, store: Store::locate()? })))
    }

    /// The names of the locked packages.
    pub fn packages(&self) -> impl Iterator<Item = String> {
        self.0.lock.packages.keys().map(PackageName::to_string)
    }

    /// Opens a locked package by its name, such as `acme/blas`, and verifies its signature.
    pub fn package(&self, name: &str) -> Result<Package, Error> {
        let name: PackageName = name.parse().map_err(Fault::of)?;
        let Some(locked) = self.0.lock.packages.get(&name) else {
            let known: Vec<_> = self.packages().collect();
            let message = format!("`{name}` is not in the lockfile of `{}`", self.0.root.display());
            let fault =
                Fault::unknown(message, &name.to_string(), known.iter().map(String::as_str));
            return Err(fault.or_hint(format!("run `kpm install {name}`")).into());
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

/// The nearest folder, from `start` upwards, that holds a file with this name.
pub fn find_upwards(start: &Path, file_name: &str) -> Option<PathBuf> {
    start.ancestors().find(|folder| folder.join(file_name).is_file()).map(Path::to_owned)
}

pub fn read_lockfile(root: &Path) -> Result<Option<Lockfile>, Fault> {
    read_document(&root.join(lockfile::FILE_NAME), Lockfile::parse)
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
