//! Packing whole libraries: wheels and folders, as their vendor built them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kpm_format::blob::{Blob, Class};
use kpm_format::manifest::{self, Concern, portable_path};
use kpm_format::release::Release;
use kpm_format::table::Directory;
use kpm_format::{Digest, Error, Namespace, PackageName, Result, ResultExt, limits, text};
use kpm_project::analyze::libraries::Ignore;
use kpm_project::{Context, Project};
use semver::{Version, VersionReq};

use self::source::Source;
use crate::pack::readme::Readme;
use crate::pack::{self, Spool};

mod audit;
mod frames;
mod layout;
mod source;
mod split;
mod wheel;

/// What the command line says. It overrides the manifest.
#[derive(Default)]
pub struct Request {
    pub paths: Vec<PathBuf>,
    pub name: Option<PackageName>,
    pub version: Option<Version>,
    pub allow: Vec<Concern>,
    pub optional: Vec<String>,
}

/// A package of whole libraries, before its files are read.
pub struct Library {
    pub name: PackageName,
    pub version: Version,
    paths: Vec<PathBuf>,
    description: Option<String>,
    license: Option<String>,
    readme: Option<Readme>,
    dependencies: BTreeMap<PackageName, VersionReq>,
    allow: Vec<Concern>,
    optional: Ignore,
}

impl Library {
    /// `namespace` is asked for only if nothing else names the package.
    pub fn new(
        project: Option<&Project>,
        request: Request,
        namespace: impl FnOnce() -> Result<Option<Namespace>>,
    ) -> Result<Self> {
        // A manifest for another package says nothing of this one.
        let package = project.and_then(|it| it.manifest.package.as_ref());
        let package =
            package.filter(|it| request.name.as_ref().is_none_or(|name| *name == it.name));
        let project = project.filter(|_| package.is_some());
        let listed = project.and_then(|it| it.manifest.library.clone()).unwrap_or_default();
        let is_from_manifest = request.paths.is_empty();
        let mut paths = match project.filter(|_| is_from_manifest) {
            Some(project) => paths_in(project, &listed)?,
            None => request.paths,
        };
        paths.sort_by_cached_key(|path| source::name_of(path));
        paths.dedup();
        limits::BUILDS.check(paths.len() as u64)?;
        let identity = wheel::identity(&paths)?;

        let name = match (request.name.or(package.map(|it| it.name.clone())), &identity) {
            (Some(name), _) => name,
            (None, Some(wheel)) => wheel::package_name(wheel, namespace()?)?,
            (None, None) => return Err(needs("name", "--name NAMESPACE/NAME")),
        };
        let stated = package.map(|it| it.version.clone());
        let version = match (request.version, &identity) {
            (Some(version), _) => version,
            (None, Some(wheel)) => {
                wheel::package_version(wheel, stated.filter(|_| is_from_manifest))?
            }
            (None, None) => stated.ok_or_else(|| needs("version", "--version 1.0.0"))?,
        };
        let allowed = package.into_iter().flat_map(|it| it.allow.iter().copied());
        Ok(Self {
            name,
            version,
            paths,
            description: package.and_then(|it| it.description.clone()),
            license: package.and_then(|it| it.license.clone()),
            readme: project.map(Readme::read).transpose()?.flatten(),
            dependencies: project
                .map(|it| pack::published_dependencies(&it.manifest))
                .transpose()?
                .unwrap_or_default(),
            allow: allowed.chain(request.allow).collect(),
            optional: Ignore::new(&[listed.optional, request.optional].concat())?,
        })
    }

    /// An unsigned release whose blobs are in `spool`.
    pub(crate) fn pack(
        &self,
        cx: &Context,
        publisher: Digest,
        level: i32,
        spool: &Spool,
    ) -> Result<Release> {
        pack::check_lengths(self.description.as_ref(), self.license.as_ref())?;
        let read = |path: &PathBuf| {
            Source::read(cx, path, spool.folder())
                .context(|| format!("cannot pack `{}`", path.display()))
        };
        let sources = self.paths.iter().map(read).collect::<Result<Vec<_>>>()?;
        let held = Spool::beside(&spool.folder().join("entries"))?;
        let splitter = split::Splitter { allow: &self.allow, details: spool, held: &held };
        let builds = sources.iter().map(|source| splitter.build(cx, source));
        let builds = builds.collect::<Result<Vec<_>>>()?;

        let about = sources.iter().find_map(|source| source.wheel.as_ref());
        let description = self.description.clone().or(about.and_then(|it| it.summary.clone()));
        let license = self.license.clone().or(about.and_then(|it| it.license.clone()));
        let own_readme = about
            .and_then(|it| it.readme.clone())
            .map(|text| Readme { name: "METADATA".into(), text });
        let readme = self.readme.as_ref().or(own_readme.as_ref());
        let texts = pack::audit::Texts {
            description: description.as_ref(),
            license: license.as_ref(),
            tests: "",
            readme,
        };
        audit::check(&builds, &texts, &self.allow)?;

        let directory = spool.keep(Blob::seal_document(Class::Meta, &Directory::default())?)?;
        let mut release =
            Release::new(self.name.clone(), self.version.clone(), publisher, directory);
        let frames = frames::seal(cx, &builds, level, (spool, &held))?;
        layout::add_builds(&mut release, &builds, &frames, &self.optional, spool)?;
        release.readme = readme.map(|it| it.add(spool, &mut release.blobs)).transpose()?;
        for pattern in self.optional.unused() {
            cx.warn(format!(
                "the optional pattern `{}` matches no library",
                text::excerpt(pattern)
            ));
        }
        audit::advise(cx, &release);
        Ok(Release { description, license, dependencies: self.dependencies.clone(), ..release })
    }
}

fn paths_in(project: &Project, listed: &manifest::Library) -> Result<Vec<PathBuf>> {
    let (manifest, package) = (&project.manifest, project.package()?);
    if manifest.own_package().is_some() {
        return Err(Error::new(format!(
            "`{}` has a [library], and also modules or data files",
            package.name
        ))
        .with_hint("put them in the wheel or folder, or in a package of their own"));
    }
    let mut paths: Vec<_> =
        listed.folders.iter().map(|it| project.dir.join(portable_path(it))).collect();
    for pattern in &listed.wheels {
        paths.extend(crate::files::expand(&project.dir, pattern)?);
    }
    match paths.is_empty() {
        true => Err(Error::new("[library] in kpm.toml names nothing")
            .with_hint("add wheels = [\"dist/*.whl\"], or folders = [\"install\"]")),
        false => Ok(paths),
    }
}

fn needs(what: &str, flag: &str) -> Error {
    Error::usage(format!("the package has no {what}"))
        .with_hint(format!("give `{flag}`, or put it under [package] in kpm.toml"))
}
