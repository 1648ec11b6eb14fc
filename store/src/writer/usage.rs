//! Who uses the store: the projects that installed, and the installs that are running.
//!
//! An install writes its claim before it looks at what the store has, and garbage collection
//! rereads the claims after it moves files to the trash. So one of the two always sees the other.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::blob::Class;
use kpm_format::document::Document;
use kpm_format::index::{self, NamespaceIndex, PackageIndex};
use kpm_format::lockfile::Lockfile;
use kpm_format::manifest::{self, Manifest};
use kpm_format::table::Table;
use kpm_format::{Diagnostic, Digest, Error, PackageName, Result, ResultExt};
use kpm_signing::VerifiedHead;
use semver::Version;
use serde::{Deserialize, Serialize};

use super::{StoreWriter, is_stale, named_by_digest, tolerate_damage, unless_read_only};
use crate::Store;
use crate::atomic::{self, Temporary};
use crate::files::{read_document, read_lockfile};

fn release_digests(lock: &Lockfile) -> Vec<Digest> {
    lock.releases().map(|(_, locked)| locked.release).collect()
}

/// Protects a lockfile's releases until it is saved. A killed process's claim blocks nothing.
#[must_use = "hold it until the lockfile is saved"]
pub struct Claim {
    _file: Option<Temporary>,
}

#[derive(Serialize, Deserialize)]
struct Claimed {
    releases: Vec<Digest>,
}

impl Document for Claimed {
    const NAME: &'static str = "claim of a running install";
}

impl StoreWriter {
    /// Writes nothing for a known project whose saved lockfile is this one.
    pub fn claim(&self, project: &Path, lock: &Lockfile) -> Result<Claim> {
        let project = fs_err::canonicalize(project)?;
        let mut file = None;
        if read_lockfile(&project).ok().flatten().as_ref() != Some(lock) {
            let mut unique = [0; 16];
            getrandom::fill(&mut unique).map_err(Error::new)?;
            let path = self.store.claims_folder().join(Digest::of(&unique).hex());
            file = Some(Temporary::at(&path));
            let claimed = Claimed { releases: release_digests(lock) };
            unless_read_only(atomic::write(&path, &claimed.to_json()))?;
        }
        let contents = project.as_os_str().as_encoded_bytes();
        let record = self.store.projects_folder().join(Digest::of(contents).hex());
        if std::fs::read(&record).ok().as_deref() != Some(contents) {
            unless_read_only(atomic::write(&record, contents))?;
        }
        // With no live claim, no install is half done, so a no-op install can skip syncing.
        if named_by_digest(&self.store.claims_folder())?.iter().any(|(_, path)| !is_stale(path)) {
            atomic::sync_folders(self.lasting_folders()?.iter().chain([&project]))?;
        }
        Ok(Claim { _file: file })
    }
}

/// Each record's path, with its project's folder unless the record is damaged.
pub(super) fn projects(store: &Store) -> Result<Vec<(PathBuf, Option<PathBuf>)>> {
    let mut digests = BTreeSet::new();
    for folder in store.places(&store.projects_folder()) {
        digests.extend(named_by_digest(&folder)?.into_iter().map(|(digest, _)| digest));
    }
    let mut projects = Vec::new();
    for digest in digests {
        let record = store.projects_folder().join(digest.hex());
        if let Some(contents) = store.read(&record, kpm_format::limits::DOCUMENT_BYTES.max)? {
            let intact = Digest::of(&contents) == digest;
            projects.push((record, intact.then(|| path_from(contents))));
        }
    }
    Ok(projects)
}

#[cfg(unix)]
fn path_from(bytes: Vec<u8>) -> PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}

#[cfg(not(unix))]
fn path_from(bytes: Vec<u8>) -> PathBuf {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

/// The releases that a claim's file names, if it is still there.
pub(super) fn read_claim(store: &Store, path: &Path) -> Result<Option<Vec<Digest>>> {
    let stored = store.read(path, kpm_format::limits::DOCUMENT_BYTES.max)?;
    match stored.map(|stored| Claimed::from_json(&stored)).transpose() {
        Ok(claimed) => Ok(claimed.map(|claimed| claimed.releases)),
        Err(error) if error.kind() == kpm_format::ErrorKind::NeedsUpgrade => Err(error.into()),
        Err(_) => Err(damaged(path)),
    }
}

fn damaged(path: &Path) -> Error {
    Error::new(format!("`{}` is damaged; run `kpm store verify`", path.display()))
}

#[derive(Default)]
pub(super) struct Usage {
    /// Files, and folders of compiled IR or unpacked data files.
    used: HashSet<PathBuf>,
    /// Why some project's needs are unknown. It may then need anything.
    pub(super) unreadable: Vec<Error>,
}

impl Usage {
    pub(super) fn read(store: &Store) -> Result<Self> {
        let (mut usage, mut releases) = (Self::default(), BTreeSet::new());
        let mut packages = Packages::new();
        // Claims come first, since an install saves its lockfile before it drops its claim.
        for (_, path) in named_by_digest(&store.claims_folder())? {
            if !is_stale(&path) {
                releases.extend(usage.or_unreadable(read_claim(store, &path)).unwrap_or_default());
            }
        }
        for (record, folder) in projects(store)? {
            let lock = match folder {
                Some(folder) if is_gone(&folder) => continue,
                Some(folder) => read_lockfile(&folder).inspect(|lock| {
                    let unused = unused_supplements(&folder, lock.as_ref());
                    packages.extend(unused.into_iter().map(|name| (name, None)));
                }),
                None => Err(damaged(&record)),
            };
            releases.extend(usage.or_unreadable(lock).iter().flat_map(release_digests));
            usage.used.insert(record);
        }
        for digest in releases {
            let files = files_of(store, digest, &mut packages)
                .context(|| format!("cannot read release {digest}"));
            let files = usage.or_unreadable(files);
            usage.used.extend(files);
        }
        // Keep the indexes that a head lists, so that installs work offline.
        for (id, _) in named_by_digest(&store.registries_folder())? {
            if let Some(head) = usage.or_unreadable(tolerate_damage(store.head(id))) {
                usage.used.extend(head.head().blobs.iter().map(|b| store.blob_path(b.digest)));
                let indexes = usage.or_unreadable(index_files(store, &head, &packages));
                usage.used.extend(indexes);
            }
        }
        Ok(usage)
    }

    fn or_unreadable<T: Default>(&mut self, read: Result<T>) -> T {
        read.map_err(|error| self.unreadable.push(error)).unwrap_or_default()
    }

    pub(super) fn keeps(&self, file: &Path) -> bool {
        !self.unreadable.is_empty() || file.ancestors().any(|path| self.used.contains(path))
    }
}

pub(super) fn is_gone(folder: &Path) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    folder.metadata().map_or_else(
        |error| matches!(error.kind(), NotFound | NotADirectory),
        |metadata| !metadata.is_dir(),
    )
}

/// Supplements in the manifest that the lockfile does not use. Every install still reads them.
fn unused_supplements(project: &Path, lock: Option<&Lockfile>) -> Vec<PackageName> {
    let manifest = read_document(&project.join(manifest::FILE_NAME), Manifest::parse);
    let listed = manifest.ok().flatten().unwrap_or_default().0.supplements;
    let locked = || lock.into_iter().flat_map(Lockfile::releases);
    listed.into_keys().filter(|name| locked().all(|(other, _)| other != name)).collect()
}

/// The packages in use, each with its oldest version in use.
type Packages = BTreeMap<PackageName, Option<Version>>;

/// The files that version solving reads for these packages: their indexes, and the releases that
/// were skipped for an older one.
fn index_files(store: &Store, head: &VerifiedHead, packages: &Packages) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for blob in head.head().blobs.iter().filter(|blob| blob.class == Class::Namespace) {
        let in_namespace =
            |name: &PackageName| blob.name.as_deref() == Some(name.namespace().as_str());
        if !packages.keys().any(in_namespace) {
            continue;
        }
        let view = store.view_path(blob.digest);
        let stored = store.read(&view, kpm_format::limits::DOCUMENT_BYTES.max)?;
        let visible = stored.and_then(|stored| NamespaceIndex::from_json(&stored).ok());
        files.push(view);
        let Some(namespace) = store.index(blob)?.or(visible) else { continue };
        for (name, oldest) in packages.iter().filter(|(name, _)| in_namespace(name)) {
            let found = index::find(&namespace.blobs, &Class::Package, name.short_name());
            let Some(blob) = found else { continue };
            files.push(store.blob_path(blob.digest));
            let versions =
                store.index::<PackageIndex>(blob)?.into_iter().flat_map(|it| it.versions);
            let newer = versions.filter(|entry| Some(&entry.version) > oldest.as_ref());
            files.extend(newer.map(|entry| store.release_path(entry.release)));
        }
    }
    Ok(files)
}

/// The files of a release, whose package it adds to `packages`.
fn files_of(store: &Store, digest: Digest, packages: &mut Packages) -> Result<Vec<PathBuf>> {
    let mut files = vec![store.release_path(digest), store.builds_of(digest)];
    let Some(envelope) = store.release(digest)? else { return Ok(files) };
    if envelope.digest() != digest {
        return Err(damaged(&store.release_path(digest)));
    }
    let release = envelope.peek_release()?;
    let version = Some(release.version.clone());
    let oldest = packages.entry(release.name.clone()).or_insert(version.clone());
    *oldest = oldest.take().min(version);
    files.extend(release.blobs.iter().map(|blob| store.blob_path(blob.digest)));
    files.extend(release.blobs.iter().filter_map(|blob| store.copy_path(blob)));
    files.extend(release.files_digest().map(|digest| store.files_folder().join(digest.hex())));
    for (_, reference) in release.tables().filter(|(_, table)| table.requirement.code.is_ir()) {
        if let Some(table) = store.blob(&release.blobs[reference.table])? {
            let variants = Table::from_json(&table)?.modules.into_values();
            files.extend(variants.map(|ir| store.compiled_folder().join(ir.digest.hex())));
        }
    }
    Ok(files)
}
