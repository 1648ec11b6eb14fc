//! The store's layout, and reading from it. Only the CLI writes to it.
//!
//! What is remembered of a registry or publisher only ever moves forward. Each state is a file
//! named by its position and the highest counts, so that needs no lock.

use std::io;
use std::path::{Path, PathBuf};
use std::{env, fs};

use etcetera::BaseStrategy;
use kpm_format::blob::Blob;
use kpm_format::lockfile::LockedPackage;
use kpm_format::{Diagnostic, Digest, PackageName, limits};
use kpm_signing::{Authority, Envelope, Publisher, VerifiedHead, VerifiedRelease};

use crate::error::{ErrorKind, Fault};
use crate::project::read_at_most;

/// `$KPM_HOME`, or `kpm` in the platform's data folder.
pub fn home() -> Result<PathBuf, Fault> {
    if let Some(home) = path_from_env("KPM_HOME") {
        return Ok(home);
    }
    let platform = etcetera::choose_base_strategy();
    let no_home =
        |_| Fault::new(ErrorKind::Other, "this user has no home folder").with_hint("set KPM_HOME");
    Ok(platform.map_err(no_home)?.data_dir().join("kpm"))
}

/// An empty variable counts as unset.
pub(crate) fn path_from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// `$KPM_STORE`, or `store` in [`home`].
    pub fn locate() -> Result<Self, Fault> {
        let folder =
            path_from_env("KPM_STORE").map_or_else(|| home().map(|home| home.join("store")), Ok)?;
        Ok(Self::at(&std::path::absolute(folder).map_err(Fault::of)?))
    }

    pub fn at(folder: &Path) -> Self {
        Self { root: folder.join("v1") }
    }

    pub fn blobs_folder(&self) -> PathBuf {
        self.root.join("blobs")
    }

    pub fn releases_folder(&self) -> PathBuf {
        self.root.join("releases")
    }

    pub fn publishers_folder(&self) -> PathBuf {
        self.root.join("publishers")
    }

    pub fn registries_folder(&self) -> PathBuf {
        self.root.join("registries")
    }

    pub fn compiled_folder(&self) -> PathBuf {
        self.root.join("compiled")
    }

    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.blobs_folder().join(digest.hex())
    }

    pub fn release_path(&self, digest: Digest) -> PathBuf {
        self.releases_folder().join(digest.hex())
    }

    pub fn publisher_path(&self, publisher: &Publisher) -> PathBuf {
        self.publishers_folder()
            .join(publisher.id().hex())
            .join(format!("{:020}", publisher.version()))
    }

    pub fn head_path(&self, head: &VerifiedHead) -> PathBuf {
        let head = head.head();
        self.registries_folder()
            .join(head.registry.hex())
            .join(format!("{:020}-{:020}", head.root_version, head.sequence))
    }

    /// A blob's plain bytes, hashed on the way.
    pub fn blob(&self, blob: &Blob) -> Result<Option<Vec<u8>>, Fault> {
        parse(&self.blob_path(blob.digest), blob.size, |stored| blob.open(stored))
    }

    /// The envelope stored under this digest, not yet verified.
    pub fn release(&self, digest: Digest) -> Result<Option<Envelope>, Fault> {
        parse(&self.release_path(digest), limits::DOCUMENT_BYTES.max, Envelope::from_json)
    }

    pub fn publisher(&self, id: Digest) -> Result<Option<Publisher>, Fault> {
        newest(&self.publishers_folder().join(id.hex()), |bytes| {
            Publisher::from_json(bytes)?.expect_id(id)
        })
    }

    pub fn head(&self, registry: Digest) -> Result<Option<VerifiedHead>, Fault> {
        newest(&self.registries_folder().join(registry.hex()), |bytes| {
            VerifiedHead::from_json(bytes, registry)
        })
    }

    /// The release that a lockfile names, merged with its supplements.
    pub fn locked_release(
        &self,
        name: &PackageName,
        locked: &LockedPackage,
    ) -> Result<Option<VerifiedRelease>, Fault> {
        let Some(mut release) = self.verified(name, locked)? else { return Ok(None) };
        for (name, locked) in &locked.supplements {
            let Some(supplement) = self.verified(name, locked)? else { return Ok(None) };
            release = release.with_supplement(supplement).map_err(Fault::of)?;
        }
        Ok(Some(release))
    }

    /// One release, checked against every revocation that the store knows.
    fn verified(
        &self,
        name: &PackageName,
        locked: &LockedPackage,
    ) -> Result<Option<VerifiedRelease>, Fault> {
        let (Some(envelope), Some(publisher)) =
            (self.release(locked.release)?, self.publisher(locked.publisher)?)
        else {
            return Ok(None);
        };
        let head = locked.registry.map(|id| self.head(id)).transpose()?;
        if matches!(head, Some(None)) {
            return Ok(None);
        }
        let authority = Authority {
            publisher: &publisher,
            roots: head.iter().flatten().next().map(VerifiedHead::roots),
        };
        match authority
            .verify(envelope)
            .and_then(|release| release.expect(name, &locked.version, locked.release))
        {
            Ok(release) => Ok(Some(release)),
            Err(error) if error.is_revocation() => Err(Fault::of(error)),
            Err(error) => Err(damaged(&self.release_path(locked.release), error)),
        }
    }

    /// The states in one registry's or publisher's folder, oldest first.
    pub fn states(folder: &Path) -> Result<Vec<PathBuf>, Fault> {
        let entries = match fs_err::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => {
                entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(Fault::of)?
            }
        };
        let is_state = |entry: &&fs_err::DirEntry| {
            entry.file_name().as_encoded_bytes().iter().all(|b| b.is_ascii_digit() || *b == b'-')
        };
        let mut states: Vec<_> =
            entries.iter().filter(is_state).map(fs_err::DirEntry::path).collect();
        states.sort();
        Ok(states)
    }
}

fn newest<T, E: Diagnostic>(
    folder: &Path,
    verify: impl Fn(&[u8]) -> Result<T, E>,
) -> Result<Option<T>, Fault> {
    while let Some(path) = Store::states(folder)?.pop() {
        match parse(&path, limits::METADATA_BYTES.max, &verify)? {
            // An install replaced it between the listing and the read.
            None if fs::symlink_metadata(&path).is_err() => {}
            state => return Ok(state),
        }
    }
    Ok(None)
}

fn parse<T, E: Diagnostic>(
    path: &Path,
    limit: u64,
    verify: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<Option<T>, Fault> {
    match read_at_most(path, limit.saturating_add(1)) {
        Ok(bytes) => verify(&bytes).map(Some).map_err(|error| damaged(path, error)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Fault::of(error)),
    }
}

fn damaged(path: &Path, error: impl Diagnostic) -> Fault {
    let fault = Fault::of(error).context(format!("cannot use `{}` from the store", path.display()));
    match fault.kind {
        ErrorKind::Integrity => fault.with_hint("run `kpm store verify`, then `kpm install`"),
        _ => fault,
    }
}
