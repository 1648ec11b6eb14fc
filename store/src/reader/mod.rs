//! The store's layout, and reading from it.

mod trust;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use etcetera::BaseStrategy;
use kpm_format::blob::Blob;
use kpm_format::{Diagnostic, Digest, Error, ErrorKind, Result, limits};
use kpm_signing::{Publisher, VerifiedHead};

use crate::files::{path_from_env, read_at_most};
use crate::packed::Packed;

const LAYOUT: &str = "v1";
pub(crate) const BUNDLE_DAMAGE_HINT: &str =
    "get a fresh copy of the bundle, or run `kpm bundle` again";

/// `$KPM_HOME`, or `kpm` in the platform's data folder.
pub fn home() -> Result<PathBuf> {
    if let Some(home) = path_from_env("KPM_HOME") {
        return Ok(home);
    }
    let platform = etcetera::choose_base_strategy();
    let no_home = |_| Error::new("this user has no home folder").with_hint("set KPM_HOME");
    Ok(platform.map_err(no_home)?.data_dir().join("kpm"))
}

#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
    medium: Medium,
}

#[derive(Clone, Debug)]
enum Medium {
    Store,
    BundleFolder,
    BundleFile(Arc<Packed>),
}

impl Store {
    /// `$KPM_STORE`, or `store` in [`home`].
    #[expect(clippy::disallowed_methods, reason = "it is on that list itself")]
    pub fn locate() -> Result<Self> {
        let folder = match path_from_env("KPM_STORE") {
            Some(folder) => folder,
            None => home()?.join("store"),
        };
        Ok(Self::at(&std::path::absolute(folder)?))
    }

    pub fn at(folder: &Path) -> Self {
        Self { dir: folder.join(LAYOUT), medium: Medium::Store }
    }

    pub fn of_bundle(dir: &Path, packed: Option<Packed>) -> Self {
        let medium = packed.map_or(Medium::BundleFolder, |file| Medium::BundleFile(file.into()));
        Self { medium, ..Self::at(dir) }
    }

    pub fn is_bundle(&self) -> bool {
        !matches!(self.medium, Medium::Store)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.dir).unwrap_or(path)
    }

    pub fn name_in_bundle(&self, path: &Path) -> String {
        let parts = self.relative(path).iter();
        parts.fold(LAYOUT.into(), |name, part| format!("{name}/{}", part.display()))
    }

    pub fn projects_folder(&self) -> PathBuf {
        self.dir.join("projects")
    }

    pub fn claims_folder(&self) -> PathBuf {
        self.dir.join("claims")
    }

    pub fn trash_folder(&self) -> PathBuf {
        self.dir.join("trash")
    }

    pub fn blobs_folder(&self) -> PathBuf {
        self.dir.join("blobs")
    }

    pub fn releases_folder(&self) -> PathBuf {
        self.dir.join("releases")
    }

    pub fn publishers_folder(&self) -> PathBuf {
        self.dir.join("publishers")
    }

    pub fn registries_folder(&self) -> PathBuf {
        self.dir.join("registries")
    }

    pub fn compiled_folder(&self) -> PathBuf {
        self.dir.join("compiled")
    }

    pub fn files_folder(&self) -> PathBuf {
        self.dir.join("files")
    }

    pub fn builds_folder(&self) -> PathBuf {
        self.dir.join("builds")
    }

    /// Where a release's builds are unpacked.
    pub fn builds_of(&self, release: Digest) -> PathBuf {
        self.builds_folder().join(release.hex())
    }

    pub fn views_folder(&self) -> PathBuf {
        self.dir.join("views")
    }

    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.blobs_folder().join(digest.hex())
    }

    pub fn copies_folder(&self) -> PathBuf {
        self.dir.join("patched")
    }

    /// Where a blob is if it was made from a patch, and came out as other stored bytes.
    pub fn copy_path(&self, blob: &Blob) -> Option<PathBuf> {
        Some(self.copies_folder().join(blob.content?.hex()))
    }

    /// Whether the blob, or a copy of it, seems to be here.
    pub fn holds(&self, blob: &Blob) -> bool {
        let mut paths = [self.blob_path(blob.digest)].into_iter().chain(self.copy_path(blob));
        paths.any(|path| matches!(self.read(&path, 0), Ok(Some(_))))
    }

    pub fn release_path(&self, digest: Digest) -> PathBuf {
        self.releases_folder().join(digest.hex())
    }

    /// The part of a namespace's index that a token for single packages may see.
    pub fn view_path(&self, index: Digest) -> PathBuf {
        self.views_folder().join(index.hex())
    }

    /// An empty file here says that an install found the release missing from the registry's index.
    pub fn unlisted_path(&self, registry: Digest, release: Digest) -> PathBuf {
        self.registries_folder().join(registry.hex()).join("unlisted").join(release.hex())
    }

    /// Keysets are stored per registry, since its root may distrust some. `None` is for archives.
    pub fn keysets_folder(&self, publisher: Digest, registry: Option<Digest>) -> PathBuf {
        let scope = registry.map_or_else(|| "archives".into(), |registry| registry.hex());
        self.publishers_folder().join(publisher.hex()).join(scope)
    }

    pub fn publisher_path(&self, publisher: &Publisher, registry: Option<Digest>) -> PathBuf {
        self.keysets_folder(publisher.id(), registry).join(format!("{:020}", publisher.version()))
    }

    pub fn head_path(&self, head: &VerifiedHead) -> PathBuf {
        let head = head.head();
        self.registries_folder()
            .join(head.registry.hex())
            .join(format!("{:020}-{:020}", head.root_version, head.sequence))
    }

    /// A blob's plain bytes, checked against its digest.
    pub fn blob(&self, blob: &Blob) -> Result<Option<Vec<u8>>> {
        self.blob_into(blob, Vec::new())
    }

    pub fn blob_into(&self, blob: &Blob, memory: Vec<u8>) -> Result<Option<Vec<u8>>> {
        match (
            self.parse(&self.blob_path(blob.digest), blob.size, |stored| {
                blob.open_into(stored, memory)
            }),
            self.copy_path(blob),
        ) {
            (Ok(None), Some(copy)) => self.parse(&copy, 2 * limits::PATCH_BYTES.max, |stored| {
                blob.open_copy(stored, Vec::new())
            }),
            (found, _) => found,
        }
    }

    /// The trash folders into which garbage collection has moved files.
    pub fn trashes(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.trash_folder()).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).collect()
    }

    /// Where to look for a file, in order. Garbage collection may move it to a trash and back.
    pub fn places(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let aside = std::iter::once_with(|| self.trashes()).flatten();
        let aside = aside.map(|trash| trash.join(self.relative(path)));
        [path.to_owned()].into_iter().chain(aside).chain([path.to_owned()])
    }

    /// At most `limit` bytes of a file, unchecked.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        if let Medium::BundleFile(packed) = &self.medium {
            return packed.read(path, limit);
        }
        for place in self.places(path) {
            match read_at_most(&place, limit) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                read => return read.map(Some),
            }
        }
        Ok(None)
    }

    fn parse<T, E: Diagnostic>(
        &self,
        path: &Path,
        limit: u64,
        verify: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let bytes = self.read(path, limit.saturating_add(1))?;
        bytes.map(|bytes| verify(&bytes).map_err(|error| self.damaged(path, error))).transpose()
    }

    fn damaged(&self, path: &Path, error: impl Diagnostic) -> Error {
        let (holder, hint) = match self.medium {
            Medium::Store => ("store", "run `kpm store verify`, then `kpm install`"),
            _ => ("bundle", BUNDLE_DAMAGE_HINT),
        };
        let attempt = format!("cannot use `{}` from the {holder}", path.display());
        let error = Error::from(error).context(attempt);
        if error.kind == ErrorKind::Integrity { error.with_hint(hint) } else { error }
    }
}
