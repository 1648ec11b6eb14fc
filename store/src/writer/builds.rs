//! Builds that are unpacked in the store, for environments to link to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kpm_format::document::{Document, is_default};
use kpm_format::library::Link;
use kpm_format::{Digest, Result, limits};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{StoreWriter, files_under, named_by_digest};
use crate::atomic::{self, Temporary};
use crate::files::read_at_most;

const INDEX: &str = "index.json";
const FILES: &str = "files";

/// What an unpacked build should hold.
#[derive(Serialize, Deserialize)]
pub struct BuildIndex {
    /// The modification time of every file, in seconds. Any other shows an edit.
    pub modified: u64,
    pub files: BTreeMap<String, IndexedFile>,
    pub links: Vec<Link>,
    /// Files of IR that it was unpacked without.
    pub left_out: Vec<String>,
    /// The boot of the machine in which it was unpacked, if it was not synced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct IndexedFile {
    pub size: u64,
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sparse: bool,
}

impl Document for BuildIndex {
    const NAME: &'static str = "index of an unpacked build";
}

impl IndexedFile {
    pub fn is_at(&self, path: &Path) -> bool {
        std::fs::File::open(path).and_then(Digest::of_reader).is_ok_and(|it| it == self.digest)
    }
}

/// The place of one build, for one set of profiles.
pub struct StoredBuild(PathBuf);

impl StoreWriter {
    pub fn build(&self, release: Digest, key: Digest) -> StoredBuild {
        StoredBuild(self.store.builds_of(release).join(key.hex()))
    }

    /// The index of each unpacked build, with whether all its files match their digests.
    pub(super) fn verify_builds(&self) -> Result<Vec<(PathBuf, bool)>> {
        let mut verdicts = Vec::new();
        for (_, release) in named_by_digest(&self.store.builds_folder())? {
            for (_, folder) in named_by_digest(&release)? {
                let (build, path) = (StoredBuild(folder.clone()), folder.join(INDEX));
                let is_sound = |index: BuildIndex| build.matches(&index);
                verdicts.extend(path.exists().then(|| (path, build.index().is_some_and(is_sound))));
            }
        }
        Ok(verdicts)
    }
}

impl StoredBuild {
    pub fn folder(&self) -> PathBuf {
        self.0.join(FILES)
    }

    /// `None` too if a power cut may have spoilt a file, and has.
    pub fn index(&self) -> Option<BuildIndex> {
        let stored = read_at_most(&self.0.join(INDEX), limits::METADATA_BYTES.max).ok()?;
        let mut index = BuildIndex::from_json(&stored).ok()?;
        if index.boot.is_some() && index.boot != this_boot() {
            index.boot = self.matches(&index).then_some(None)?;
            // In a read-only store, the next install hashes them again.
            let _ = atomic::sync_tree(&self.0)
                .and_then(|()| atomic::write(&self.0.join(INDEX), &index.to_json()));
        }
        Some(index)
    }

    fn matches(&self, index: &BuildIndex) -> bool {
        index.files.par_iter().all(|(path, file)| file.is_at(&self.folder().join(path)))
    }

    /// Whether it holds exactly the index's files, going by their sizes and times.
    pub fn is_intact(&self, index: &BuildIndex) -> bool {
        let (folder, modified) = (self.folder(), time(index.modified));
        let is_untouched = |(path, file): (&String, &IndexedFile)| {
            folder.join(path).symlink_metadata().is_ok_and(|found| {
                found.len() == file.size && found.modified().is_ok_and(|it| it == modified)
            })
        };
        let leads_right = |Link { path, target }: &Link| {
            folder.join(path).read_link().is_ok_and(|it| it == Path::new(target))
        };
        let count = index.files.len() + index.links.len();
        let (has_no_strays, is_whole) = rayon::join(
            || files_under(&folder).is_ok_and(|found| found.len() == count),
            || index.files.iter().all(is_untouched) && index.links.iter().all(leads_right),
        );
        has_no_strays && is_whole
    }

    /// `unpack` fills a folder with files of the given time. They all appear at once.
    pub fn replace(
        &self,
        unpack: impl FnOnce(&Path, SystemTime) -> Result<BuildIndex>,
    ) -> Result<BuildIndex> {
        let parent = atomic::folder_of(&self.0);
        atomic::create_folders(parent)?;
        let staging = Temporary::folder_in(parent)?;
        let new = staging.path().join("new");
        // In the past, so that an edit in this very second shows too.
        let modified =
            SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs().saturating_sub(2));
        let index =
            BuildIndex { modified, boot: this_boot(), ..unpack(&new.join(FILES), time(modified))? };
        fs_err::write(new.join(INDEX), index.to_json())?;
        // Syncing would take a third of an install. Hashing after the next boot is as safe.
        let replace =
            if index.boot.is_some() { atomic::swap_folder } else { atomic::replace_folder };
        match replace(staging, &self.0) {
            Ok(()) => Ok(index),
            // Another install may have been first.
            Err(error) => self.index().filter(|it| self.is_intact(it)).ok_or(error),
        }
    }
}

fn this_boot() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

fn time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::from_secs(seconds))
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Garbage collection deletes only files.
pub(super) fn remove_empty_folders(top: &Path) {
    for entry in walkdir::WalkDir::new(top).contents_first(true).into_iter().flatten() {
        if entry.file_type().is_dir() {
            let _ = std::fs::remove_dir(entry.path());
        }
    }
}
