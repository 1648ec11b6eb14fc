//! Turning a package's files into a signed archive. Equal inputs and base give equal bytes.

use std::collections::{BTreeMap, HashSet};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;
use kpm_format::archive::{self, ArchiveWriter};
use kpm_format::document::Document;
use kpm_format::known_answer::KnownAnswers;
use kpm_format::manifest::{Dependency, Manifest};
use kpm_format::release::Release;
use kpm_format::{Digest, Error, PackageName, Result, limits, text};
use kpm_project::archive::OpenArchive;
use kpm_project::{Context, Draft, DraftPacker, Project};
use kpm_signing::{Authority, Envelope, VerifiedRelease};
use kpm_store::atomic::{Staged, cannot_write};
use semver::{Version, VersionReq};

use self::collect::Collected;
use self::library::Library;
use crate::build::Built;
use crate::signer::Signer;
use crate::{build, keys};

pub(crate) mod audit;
mod base;
pub(crate) mod collect;
mod coverage;
mod declared;
pub(crate) mod layers;
pub mod library;
mod patches;
pub(crate) mod plan;
mod program_binary;
pub(crate) mod readme;
mod reuse;
mod spool;
pub(crate) mod variants;

pub(crate) use audit::allow_line;
pub use base::Base;
pub(crate) use spool::Spool;

/// zstd's level 9 is within a fifth of its best size, at a twenty-fifth of the time.
pub const DEFAULT_LEVEL: i32 = 9;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub level: i32,
    pub base: Option<&'a Base>,
}

pub struct Packed {
    pub release: VerifiedRelease,
    pub size: u64,
}

/// What a release is made of.
pub enum Subject {
    Kernels(Box<Project>),
    Library(Box<Library>),
}

impl Subject {
    pub fn identity(&self) -> Result<(&PackageName, &Version)> {
        match self {
            Self::Kernels(project) => project.package().map(|it| (&it.name, &it.version)),
            Self::Library(library) => Ok((&library.name, &library.version)),
        }
    }

    /// `acme-blas-1.2.0.kpkg`, beside a manifest of kernels, or else in the current folder.
    pub fn default_output(&self) -> Result<PathBuf> {
        let (name, version) = self.identity()?;
        let file =
            format!("{}-{}-{version}.{}", name.namespace(), name.short_name(), archive::EXTENSION);
        Ok(if let Self::Kernels(project) = self { project.dir.join(file) } else { file.into() })
    }
}

pub fn pack(
    cx: &Context,
    subject: &Subject,
    signer: &Signer,
    options: Options,
    output: &Path,
) -> Result<Packed> {
    check_replaceable(output)?;
    let spool = Spool::beside(output)?;
    write_archive(output, pack_into(cx, subject, signer, options, &spool)?, signer, &spool)
}

/// Signs a release whose blobs are in `spool`, except those that its base's registry has.
pub(crate) fn pack_into(
    cx: &Context,
    subject: &Subject,
    signer: &Signer,
    options: Options,
    spool: &Spool,
) -> Result<VerifiedRelease> {
    let project = match subject {
        Subject::Kernels(project) => project,
        Subject::Library(library) => {
            let release = library.pack(cx, signer.publisher.id(), options.level, spool)?;
            return finish(cx, release, signer, options, spool);
        }
    };
    let dependencies = published_dependencies(&project.manifest)?;
    check_limits(project)?;
    let built = build::build(cx, project, &build::Options::default())?;
    let collected = collect::read(cx, project, &built)?;
    audit::check(project, &collected)?;
    audit::advise(cx, &collected.modules);
    assemble(cx, project, (&built, &collected), signer, dependencies, options, spool)
}

/// Checks the limits that depend only on the manifest, before any time is spent on building.
fn check_limits(project: &Project) -> Result<()> {
    let package = project.package()?;
    check_lengths(package.description.as_ref(), package.license.as_ref())?;
    let tests = project.manifest.tests.iter().cloned().map(Into::into).collect();
    let hint = "use fewer or shorter buffers under [[tests]] in kpm.toml";
    KnownAnswers { tests }.validate().map_err(|problem| Error::new(problem).with_hint(hint))
}

pub fn check_lengths(description: Option<&String>, license: Option<&String>) -> Result<()> {
    let length = |text: Option<&String>| text.map_or(0, |text| text.len() as u64);
    (limits::DESCRIPTION_BYTES.check(length(description)))
        .and_then(|()| limits::LICENSE_BYTES.check(length(license)))
        .map_err(|error| {
            Error::from(error)
                .with_hint("shorten it in kpm.toml; long text goes in the README or a data file")
        })
}

/// A typo after `-o` must not overwrite a source file.
fn check_replaceable(output: &Path) -> Result<()> {
    let has_contents = output.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
    let is_named_so = output.extension().is_some_and(|it| it == archive::EXTENSION);
    if has_contents && !is_named_so && OpenArchive::open(output, None).is_err() {
        return Err(Error::new(format!("`{}` exists, and is no archive", output.display()))
            .with_hint("name another file, or remove it first"));
    }
    Ok(())
}

/// Packs into `folder` quickly, under a key that is thrown away, for use on this machine alone.
pub fn draft(cx: &Context, project: &Project, folder: &Path) -> Result<PathBuf> {
    let signer = Signer::of_key(keys::generate()?)?;
    draft_as(cx, project, &signer, BTreeMap::new(), folder).map(|draft| draft.archive)
}

fn draft_as(
    cx: &Context,
    project: &Project,
    signer: &Signer,
    dependencies: BTreeMap<PackageName, VersionReq>,
    folder: &Path,
) -> Result<Draft> {
    let archive = folder.join("draft.kpkg");
    let built = build_draft(cx, project)?;
    let collected = collect::read(cx, project, &built)?;
    let (spool, options) = (Spool::beside(&archive)?, Options { level: 1, base: None });
    let release =
        assemble(cx, project, (&built, &collected), signer, dependencies, options, &spool)?;
    write_archive(&archive, release, signer, &spool)?;
    Ok(Draft { archive, audit: audit::check(project, &collected) })
}

/// Packs the folders that a project depends on.
pub struct Packer;

impl DraftPacker for Packer {
    fn pack(
        &self,
        cx: &Context,
        dir: &Path,
        dependencies: BTreeMap<PackageName, VersionReq>,
        scratch: &Path,
    ) -> Result<Draft> {
        draft_as(cx, &Project::at(dir)?, &Signer::of_drafts(cx)?, dependencies, scratch)
    }

    fn audited_digests(&self, cx: &Context, dir: &Path) -> Result<HashSet<Digest>> {
        let project = &Project::at(dir)?;
        let built = build_draft(cx, project)?;
        let collected = collect::read(cx, project, &built)?;
        audit::check(project, &collected)?;
        let variants = collected.modules.iter().flat_map(|module| module.variants.iter());
        Ok(variants.map(|(_, variant)| variant.digest).collect())
    }
}

fn build_draft(cx: &Context, project: &Project) -> Result<Built> {
    if project.manifest.library.is_some() {
        return Err(Error::new(format!(
            "`{}` is a whole library, which is used only once it is packed",
            project.package()?.name
        ))
        .with_hint("run `kpm pack` there, and install the archive"));
    }
    check_limits(project)?;
    build::build(cx, project, &build::Options { is_draft: true, ..build::Options::default() })
}

fn assemble(
    cx: &Context,
    project: &Project,
    (built, collected): (&Built, &Collected),
    signer: &Signer,
    dependencies: BTreeMap<PackageName, VersionReq>,
    Options { level, base }: Options,
    spool: &Spool,
) -> Result<VerifiedRelease> {
    let _span = tracing::debug_span!("compress").entered();
    let package = project.package()?;
    let modules = &collected.modules;
    if modules.is_empty() && dependencies.is_empty() {
        return Err(Error::new(format!("`{}` has nothing to pack", package.name))
            .with_hint("add a module to kpm.toml: [modules.NAME] with a `source` or `files`"));
    }

    let tests = declared::tests(&project.manifest, built, collected)?;
    let reuse = base.map(|base| reuse::Reuse::new(base, spool));
    let mut layers = layers::build(cx, modules, &tests, level, reuse.as_ref(), spool)?;
    let readme =
        collected.readme.as_ref().map(|it| it.add(spool, &mut layers.blobs)).transpose()?;
    let release = Release {
        name: package.name.clone(),
        version: package.version.clone(),
        publisher: signer.publisher.id(),
        description: package.description.clone(),
        license: package.license.clone(),
        dependencies,
        original: None,
        supports: package.supports.iter().map(ToString::to_string).collect(),
        unbuilt: built.unbuilt.iter().map(|api| api.as_str().into()).collect(),
        directory: layers.directory,
        tests: layers.tests,
        readme,
        groups: layers.groups,
        builds: Vec::new(),
        library_code: Vec::new(),
        triton: declared::triton_builds(&project.manifest, collected)?,
        blobs: layers.blobs,
    };
    if !built.is_partial {
        check_supports(&release)?;
    }
    finish(cx, release, signer, Options { level, base }, spool)
}

fn finish(
    cx: &Context,
    mut release: Release,
    signer: &Signer,
    options: Options,
    spool: &Spool,
) -> Result<VerifiedRelease> {
    if let Some(base) = options.base {
        if base.release.version != release.version {
            show_reuse(cx, &release, &base.release);
        }
        patches::add(cx, &mut release, base, options.level, spool)?;
    }
    sign(&release, signer)
}

pub fn show_packed(cx: &Context, release: &Release, bytes: u64) {
    let modules = release.groups.iter().map(|group| group.modules).sum();
    let variants = release.groups.iter().map(|group| group.modules * group.tables.len()).sum();
    let contents = match release.builds.len() {
        0 => text::join([text::count(modules, "module"), text::count(variants, "variant")]),
        builds => text::count(builds, "build"),
    };
    let size = DecimalBytes(bytes);
    cx.status("Packed", format!("{} {} ({contents}, {size})", release.name, release.version));
    coverage::show_coverage(cx, release);
}

fn show_reuse(cx: &Context, release: &Release, base: &Release) {
    let old: HashSet<_> = base.blobs.iter().map(|blob| blob.digest).collect();
    let shared = release.blobs.iter().filter(|blob| old.contains(&blob.digest));
    let shared = DecimalBytes(shared.map(|blob| blob.size).sum());
    cx.status("Reused", format!("{shared} of {}", base.version));
}

pub(crate) fn sign(release: &Release, signer: &Signer) -> Result<VerifiedRelease> {
    let envelope = Envelope::sign(release, &signer.keys);
    limits::DOCUMENT_BYTES.check(envelope.to_json().len() as u64)?;
    // What a consumer would refuse is refused here first.
    Ok(Authority { publisher: &signer.publisher, roots: None }.verify_new(envelope)?)
}

/// Writes the archive of a release whose blobs are in `spool`.
pub(crate) fn write_archive(
    output: &Path,
    release: VerifiedRelease,
    signer: &Signer,
    spool: &Spool,
) -> Result<Packed> {
    let (staged, signed) = (Staged::new(output)?, release.envelope().to_json());
    let mut writer =
        ArchiveWriter::new(BufWriter::new(staged), &signed, &signer.publisher.to_json())?;
    for blob in &release.blobs {
        writer.add_blob(blob.digest, &spool.read(blob)?)?;
    }
    let staged = writer.finish()?.into_inner().map_err(|error| error.into_error())?;
    let size = staged.file().metadata().map_err(|error| cannot_write(output, &error))?.len();
    staged.replace()?;
    Ok(Packed { release, size })
}

pub(crate) fn published_dependencies(
    manifest: &Manifest,
) -> Result<BTreeMap<PackageName, VersionReq>> {
    let requirement = |(name, dependency): (&PackageName, &Dependency)| match dependency {
        Dependency::Registry(requirement) | Dependency::Path { version: Some(requirement), .. } => {
            Ok((name.clone(), requirement.clone()))
        }
        Dependency::Path { path, version: None } => Err(Error::new(format!(
            "the dependency `{name}` is the folder `{path}`, which consumers will not have"
        ))
        .with_hint(format!("say what they get: {{ path = \"{path}\", version = \"1.0\" }}"))),
        Dependency::Archive { path, .. } => Err(Error::new(format!(
            "the dependency `{name}` is the local file `{path}`, which consumers will not have"
        ))
        .with_hint("publish it, and depend on its version")),
    };
    manifest.dependencies.iter().map(requirement).collect()
}

fn check_supports(release: &Release) -> Result<()> {
    let has = |target: &&String| {
        release.tables().any(|(_, table)| table.requirement.code.target_name() == **target)
    };
    match release.supports.iter().find(|target| !has(target)) {
        Some(target) => Err(Error::new(format!(
            "`supports` lists `{target}`, and no module has a variant for it"
        ))
        .with_hint("add the variant, or take the target out of `supports`")),
        None => Ok(()),
    }
}
