//! Packages that come from a folder: path dependencies, and the project's own package.
//!
//! Each is built and packed as a draft, and from there on is an archive like any other.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kpm_format::lockfile::LockedFolder;
use kpm_format::manifest::{self, Dependency, Manifest};
use kpm_format::{Digest, Error, PackageName, Result, ResultExt};
use kpm_store::atomic::Temporary;
use semver::VersionReq;

use crate::archive::OpenArchive;
use crate::spec::exactly;
use crate::{Context, Project};

/// Every folder that the manifest depends on, directly or through another folder's manifest.
#[derive(Default)]
pub struct Folders {
    found: BTreeMap<PackageName, Folder>,
    /// The archives that those manifests name, by their paths from the project.
    pub(super) archives: BTreeMap<PackageName, (String, Option<Digest>)>,
}

struct Folder {
    /// With links resolved.
    dir: PathBuf,
    locked: LockedFolder,
    dependencies: BTreeMap<PackageName, VersionReq>,
    /// Holds its draft.
    scratch: OnceCell<Temporary>,
    /// Whether that draft passed the audit, and so may be shipped.
    audit: OnceCell<Result<()>>,
}

impl Folders {
    /// Reads manifests, and builds nothing.
    pub(super) fn find(project: &Project) -> Result<Self> {
        let is_path = |(_, source): &(_, &Dependency)| matches!(source, Dependency::Path { .. });
        if let Some((name, _)) = project.manifest.supplements.iter().find(is_path) {
            return Err(Error::new(format!("the supplement `{name}` cannot come from a `path`"))
                .with_hint("give its `archive`, or its `version`"));
        }
        let mut folders = Self::default();
        if let Some(own) = project.manifest.own_package() {
            folders.add(project, &own.name, &project.manifest, project.dir.canonicalize()?, ".")?;
        }
        for (name, dependency) in &project.manifest.dependencies {
            if let Dependency::Path { path, version } = dependency {
                folders
                    .visit(project, name, path, version.as_ref())
                    .context(|| unusable(name, path))?;
            }
        }
        Ok(folders)
    }

    /// Finds what the manifest in the folder `parent` depends on. Returns what its draft requires.
    fn follow(
        &mut self,
        project: &Project,
        manifest: &Manifest,
        parent: &str,
    ) -> Result<BTreeMap<PackageName, VersionReq>> {
        let mut requirements = BTreeMap::new();
        for (name, dependency) in &manifest.dependencies {
            let requirement = match dependency {
                Dependency::Registry(requirement) => requirement.clone(),
                Dependency::Archive { path, publisher } => {
                    let path = join(parent, path);
                    let archive = OpenArchive::open(&project.dir.join(&path), *publisher)?;
                    self.archives.entry(name.clone()).or_insert((path, *publisher));
                    exactly(&archive.release.version)
                }
                Dependency::Path { path, version } => {
                    let path = join(parent, path);
                    self.visit(project, name, &path, version.as_ref())
                        .context(|| unusable(name, &path))?
                }
            };
            requirements.insert(name.clone(), requirement);
        }
        Ok(requirements)
    }

    fn visit(
        &mut self,
        project: &Project,
        name: &PackageName,
        path: &str,
        required: Option<&VersionReq>,
    ) -> Result<VersionReq> {
        let dir = project.dir.join(path);
        if !dir.join(manifest::FILE_NAME).is_file() {
            return Err(Error::new("there is no kpm.toml in it")
                .with_hint("a `path` starts from the folder of the kpm.toml that has it"));
        }
        let dir = fs_err::canonicalize(dir)?;
        match self.found.get(name) {
            None => self.add(project, name, &Project::at(&dir)?.manifest, dir, path)?,
            Some(first) if first.dir == dir => {}
            Some(first) => {
                return Err(Error::new(format!("it also comes from `{}`", first.locked.path))
                    .with_hint("a project has one copy of a package; make the paths agree"));
            }
        }
        let version = &self.found[name].locked.version;
        match required {
            Some(required) if !required.matches(version) => {
                Err(Error::new(format!("it holds version {version}, and {required} is required"))
                    .with_hint("change the `version` beside the `path`"))
            }
            _ => Ok(exactly(version)),
        }
    }

    fn add(
        &mut self,
        project: &Project,
        name: &PackageName,
        manifest: &Manifest,
        dir: PathBuf,
        path: &str,
    ) -> Result<()> {
        let version = match &manifest.package {
            Some(package) if package.name == *name => package.version.clone(),
            Some(other) => return Err(Error::new(format!("it holds `{}`", other.name))),
            None => return Err(Error::new("its kpm.toml has no [package]")),
        };
        let names = manifest.dependencies.keys().cloned().collect();
        let locked = LockedFolder { version, path: path.into(), dependencies: names };
        // It is listed before its dependencies are followed, so that a cycle ends.
        let (dependencies, scratch, audit) = Default::default();
        let folder = Folder { dir, locked, dependencies, scratch, audit };
        self.found.insert(name.clone(), folder);
        let dependencies = self.follow(project, manifest, path)?;
        self.found.entry(name.clone()).and_modify(|folder| folder.dependencies = dependencies);
        Ok(())
    }

    /// What kpm.lock should say of this package, if it comes from a folder.
    pub fn locked(&self, name: &PackageName) -> Option<&LockedFolder> {
        self.found.get(name).map(|folder| &folder.locked)
    }

    /// Builds and packs a package that [`Self::locked`] knows. Equal files give the same release.
    pub(super) fn pack(&self, cx: &Context, name: &PackageName) -> Result<OpenArchive> {
        let folder = &self.found[name];
        let pack = || {
            let scratch = Temporary::folder()?;
            let scratch = folder.scratch.get_or_init(|| scratch).path();
            let draft = cx.packer().pack(cx, &folder.dir, folder.dependencies.clone(), scratch)?;
            folder.audit.get_or_init(|| draft.audit);
            OpenArchive::open(&draft.archive, None)
        };
        pack().context(|| format!("cannot pack `{name}` from the folder `{}`", folder.locked.path))
    }
}

impl super::Sources<'_> {
    /// Refuses a package from a folder that `kpm pack` would refuse. Any other was audited when it
    /// was packed.
    pub fn check_may_leave(&self, name: &PackageName) -> Result<()> {
        let Some(folder) = self.folders.found.get(name) else { return Ok(()) };
        self.origin(name)?;
        let audit = folder.audit.get().cloned().unwrap_or(Ok(()));
        audit.context(|| format!("cannot ship `{name}` from the folder `{}`", folder.locked.path))
    }
}

/// A path in `parent`'s manifest, relative to the project. `..` stays: `parent` may be a link.
fn join(parent: &str, path: &str) -> String {
    match parent == "." || Path::new(path).is_absolute() {
        true => path.into(),
        false => format!("{}/{path}", parent.trim_end_matches('/')),
    }
}

fn unusable(name: &PackageName, path: &str) -> String {
    format!("cannot take `{name}` from the folder `{path}`")
}
