//! Turning a package's files into a signed archive. Equal inputs give equal bytes.

use std::collections::BTreeMap;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use kpm_format::archive::{self, ArchiveWriter};
use kpm_format::manifest::{Dependency, Manifest, Package};
use kpm_format::release::Release;
use kpm_format::{PackageName, limits};
use kpm_registry::durable::Staged;
use kpm_signing::{Authority, Envelope, VerifiedRelease};
use semver::VersionReq;

use crate::error::{Error, Result};
use crate::ops::archive::OpenArchive;
use crate::ops::build::{self, Built};
use crate::ops::keys::{self, Signer};
use crate::ops::project::Project;
use crate::shell::Shell;

mod audit;
mod collect;
mod coverage;
mod declared;
mod layers;
mod program_binary;
mod readme;
mod spool;
pub(crate) mod supplement;

pub(crate) use audit::allow_line;
pub(crate) use collect::{expand, read_variant_file, unreadable};
pub(crate) use coverage::show_coverage;

/// zstd's level 9 is within a fifth of its best size, at a twenty-fifth of the time.
pub(crate) const DEFAULT_LEVEL: i32 = 9;

pub(crate) struct Packed {
    pub(crate) release: VerifiedRelease,
    pub(crate) size: u64,
}

/// `acme-blas-1.2.0.kpkg`, beside the manifest.
pub(crate) fn default_output(project: &Project) -> Result<PathBuf> {
    let Package { name, version, .. } = project.package()?;
    Ok(project.root.join(format!(
        "{}-{}-{version}.{}",
        name.namespace(),
        name.short_name(),
        archive::EXTENSION
    )))
}

pub(crate) fn pack(
    shell: &Shell,
    project: &Project,
    signer: &Signer,
    level: i32,
    output: &Path,
) -> Result<Packed> {
    check_replaceable(output)?;
    let dependencies = published_dependencies(&project.manifest)?;
    let built = build::build(shell, project, &build::Options::default())?;
    write(shell, project, &built, signer, dependencies, Purpose::Shipping { level }, output)
}

/// A slip after `-o` must not cost the author a source file.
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
pub(crate) fn draft(shell: &Shell, project: &Project, folder: &Path) -> Result<PathBuf> {
    draft_as(shell, project, &Signer::of_key(keys::generate()?)?, BTreeMap::new(), folder)
}

pub(crate) fn draft_as(
    shell: &Shell,
    project: &Project,
    signer: &Signer,
    dependencies: BTreeMap<PackageName, VersionReq>,
    folder: &Path,
) -> Result<PathBuf> {
    let output = folder.join("draft.kpkg");
    let options = build::Options { is_draft: true, ..build::Options::default() };
    let built = build::build(shell, project, &options)?;
    write(shell, project, &built, signer, dependencies, Purpose::Draft, &output).map(|_| output)
}

#[derive(Clone, Copy)]
enum Purpose {
    Shipping {
        level: i32,
    },
    /// It never leaves this machine, so it is not audited.
    Draft,
}

fn write(
    shell: &Shell,
    project: &Project,
    built: &Built,
    signer: &Signer,
    dependencies: BTreeMap<PackageName, VersionReq>,
    purpose: Purpose,
    output: &Path,
) -> Result<Packed> {
    let package = project.package()?;
    let modules = collect::modules(shell, project, built)?;
    if modules.is_empty() && dependencies.is_empty() {
        return Err(Error::new(format!("`{}` has nothing to pack", package.name))
            .with_hint("add a module to kpm.toml: [modules.NAME] with a `source` or `files`"));
    }

    let level = match purpose {
        Purpose::Shipping { level } => {
            audit::check(shell, &project.root, &modules)?;
            level
        }
        Purpose::Draft => 1,
    };
    let tests = declared::tests(&project.manifest, built, &modules)?;
    let spool = spool::Spool::beside(output)?;
    let mut layers = layers::build(shell, &modules, &tests, level, &spool)?;
    let readme = readme::add(project, &spool, &mut layers.blobs)?;
    let release = Release {
        name: package.name.clone(),
        version: package.version.clone(),
        publisher: signer.publisher.id(),
        description: package.description.clone(),
        license: package.license.clone(),
        dependencies,
        base: None,
        supports: package.supports.iter().map(ToString::to_string).collect(),
        directory: layers.directory,
        tests: layers.tests,
        readme,
        groups: layers.groups,
        blobs: layers.blobs,
    };
    if !built.is_partial {
        check_supports(&release)?;
    }
    sign_into(output, &release, signer, &spool)
}

/// Writes the archive of a release whose blobs are in `spool`.
fn sign_into(
    output: &Path,
    release: &Release,
    signer: &Signer,
    spool: &spool::Spool,
) -> Result<Packed> {
    let staged = Staged::new(output)?;
    let envelope = Envelope::sign(release, &signer.keys);
    let signed = envelope.to_json();
    limits::DOCUMENT_BYTES.check(signed.len() as u64)?;
    // What a consumer would refuse is refused here first.
    let release = Authority { publisher: &signer.publisher, roots: None }.verify_new(envelope)?;

    let mut writer =
        ArchiveWriter::new(BufWriter::new(staged), &signed, &signer.publisher.to_json())?;
    for blob in &release.blobs {
        writer.add_blob(blob.digest, &spool.read(blob)?)?;
    }
    let staged = writer.finish()?.into_inner().map_err(|error| error.into_error())?;
    let size = staged.file().metadata()?.len();
    staged.replace()?;
    Ok(Packed { release, size })
}

fn published_dependencies(manifest: &Manifest) -> Result<BTreeMap<PackageName, VersionReq>> {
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
