//! Exporting whole libraries: wheels for a wheelhouse, and folders.

use std::path::Path;
use std::time::SystemTime;

use kpm_format::manifest::Policy;
use kpm_format::{Digest, Error, Result, text};
use kpm_library::python_index::project_of;
use kpm_library::{SlimBuild, is_written_by_kpm};
use kpm_store::atomic::Temporary;

use super::python_index::PythonIndex;
use super::{Exported, Options};
use crate::devices::Requested;
use crate::install::offline::Libraries;
use crate::install::{self, choose};
use crate::libraries::Supply;
use crate::lock::{Locker, Resolution};
use crate::sources::Sources;
use crate::{Context, Project};

/// Writes every build that covers a device into `staged`. In a project, it fetches what it lacks.
pub(super) fn write(
    cx: &Context,
    dir: &Path,
    options: &Options,
    staged: &Path,
) -> Result<Vec<Exported>> {
    if kpm_store::bundle::is_bundle(dir) {
        let bundle = Libraries::open(cx, dir, |_| true)?;
        let (supply, requested) =
            (Supply::Stored(&bundle.store), bundle.requested(cx, &options.profiles)?);
        return Writer { cx, supply, options, staged }.all(
            &bundle.resolution,
            bundle.policy,
            &requested,
        );
    }
    let project = Project::at(dir)?;
    let (sources, lock) = (Sources::new(cx, &project)?, project.read_lock()?.unwrap_or_default());
    let mut resolution = Locker::new(&sources, &lock).reuse(&project)?.map_err(|reason| {
        Error::new(format!("an export needs a current kpm.lock\n{reason}"))
            .with_hint("run `kpm lock`")
    })?;
    resolution.releases.retain(|_, release| release.has_builds());
    let _claim = sources.claim(&lock)?;
    let requested = Requested::parse_all(cx, &options.profiles, Some(&project))?;
    let writer = Writer { cx, supply: Supply::Sources(&sources), options, staged };
    writer.all(&resolution, project.manifest.policy, &requested)
}

/// A wheel of the same name may be the original, which a slim one must not replace.
pub(super) fn check_replaceable(destination: &Path, files: &[Exported]) -> Result<()> {
    let mut wheels =
        files.iter().filter(|it| it.kind == "wheel").map(|it| destination.join(&it.path));
    match wheels.find(|path| path.symlink_metadata().is_ok() && !is_written_by_kpm(path)) {
        Some(path) => {
            Err(Error::new(format!("`{}` exists, and kpm did not write it", path.display()))
                .with_hint("move or remove it, or export to a new folder"))
        }
        None => Ok(()),
    }
}

struct Writer<'a> {
    cx: &'a Context,
    supply: Supply<'a>,
    options: &'a Options,
    staged: &'a Path,
}

impl Writer<'_> {
    fn all(
        &self,
        resolution: &Resolution,
        policy: Policy,
        requested: &[Requested],
    ) -> Result<Vec<Exported>> {
        if self.options.index {
            let indexes = requested.iter().map(|it| self.index(resolution, policy, it));
            return Ok(indexes.collect::<Result<Vec<_>>>()?.concat());
        }
        let mut builds = Vec::new();
        if self.options.original {
            for release in resolution.releases.values() {
                builds
                    .extend(release.builds.iter().map(|build| SlimBuild::original(release, build)));
            }
        } else {
            builds = self.slim_builds(resolution, policy, requested)?;
        }
        Ok(builds
            .iter()
            .map(|slim| self.one(slim, ""))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    }

    fn slim_builds<'r>(
        &self,
        resolution: &'r Resolution,
        policy: Policy,
        requested: &[Requested],
    ) -> Result<Vec<SlimBuild<'r>>> {
        let as_installed = install::Options::default();
        let selections =
            choose::for_install(self.cx, policy, resolution, requested, &as_installed)?;
        let wanted = choose::libraries(resolution, &selections, policy);
        Ok(wanted.iter().map(|it| it.all(self.supply, false)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// `simple/PROFILE`, as `kpm serve` has it.
    fn index(
        &self,
        resolution: &Resolution,
        policy: Policy,
        device: &Requested,
    ) -> Result<Vec<Exported>> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "@._-".contains(c);
        let name = device.label.trim_start_matches('.').replace(|c| !is_plain(c), "-");
        let (top, mut index) = (format!("simple/{name}"), PythonIndex::default());
        for slim in self.slim_builds(resolution, policy, std::slice::from_ref(device))? {
            let Some((project, wheel)) = project_of(slim.build).zip(slim.build.wheel.as_ref())
            else {
                continue;
            };
            for file in self.one(&slim, &format!("{top}/{project}/"))? {
                index.add(project.clone(), file, wheel.requires_python.clone());
            }
        }
        index.write(self.staged, &top)
    }

    /// A wheel goes into `folder`, which is empty or ends in a slash.
    fn one(&self, slim: &SlimBuild<'_>, folder: &str) -> Result<Vec<Exported>> {
        let (package, name) = (&slim.release.name, &slim.build.name);
        self.supply.fetch(package, slim.blobs())?;
        let target =
            if slim.profiles.is_empty() { "any".into() } else { text::join(&slim.profiles) };
        let exported = |path: String, kind: &str, digest: Option<Digest>, size| Exported {
            package: package.to_string(),
            module: name.clone(),
            path,
            kind: kind.into(),
            target: target.clone(),
            ir: slim.blobs().iter().any(|blob| blob.class.is_restricted()),
            digest: digest.map(|it| it.to_string()).unwrap_or_default(),
            size,
        };
        if slim.build.wheel.is_none() {
            let top = format!("{package}/{name}");
            let unpacked =
                self.supply.unpack(self.cx, slim, &self.staged.join(&top), SystemTime::now())?;
            let model = exported(String::new(), "file", None, 0);
            let file = |path: &str, digest: String, size| Exported {
                path: format!("{top}/{path}"),
                digest,
                size,
                ..model.clone()
            };
            let files =
                unpacked.files.iter().map(|it| file(&it.path, it.digest.to_string(), it.size));
            return Ok(files
                .chain(unpacked.links.iter().map(|it| file(&it.path, String::new(), 0)))
                .collect());
        }
        let name = format!("{folder}{name}");
        let (scratch, path) = (Temporary::folder_in(self.staged)?, self.staged.join(&name));
        fs_err::create_dir_all(self.staged.join(folder))?;
        let unpacked = self.supply.unpack(self.cx, slim, scratch.path(), SystemTime::now())?;
        unpacked.write_wheel(fs_err::File::create_new(&path)?)?;
        let digest = Digest::of_reader(fs_err::File::open(&path)?)?;
        Ok(vec![exported(name, "wheel", Some(digest), fs_err::metadata(path)?.len())])
    }
}
