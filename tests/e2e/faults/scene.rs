//! All the files of a world at one moment, to compare and to go back to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::support::{Terminal, digest};

/// `terminal` is the first of its machine.
pub(super) fn world_folder(terminal: &Terminal) -> PathBuf {
    terminal.path("../..").canonicalize().unwrap()
}

/// The path without the random parts of its names, if it has any: it is then a temporary file's.
pub(super) fn if_temporary(path: &Path) -> Option<PathBuf> {
    let is_temporary = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_str().unwrap();
        [".kpm-tmp-", ".tmp", "#"].iter().any(|start| name.starts_with(start))
            || path.parent().is_some_and(|it| it.ends_with("claims") || it.ends_with("_uploads"))
            || is_notice(path)
    };
    path.ancestors().filter(is_temporary).last().map(|path| path.with_file_name("~"))
}

/// Whether it is the file in which `kpm registry gc` says what it will delete.
pub(super) fn is_notice(path: &Path) -> bool {
    path.parent().is_some_and(|it| it.ends_with(".kpm-gc")) && !kpm_store::atomic::is_staged(path)
}

/// A link's contents are its target.
pub(super) struct Scene(BTreeMap<PathBuf, (Metadata, Vec<u8>)>);

impl Scene {
    pub(super) fn of(top: &Path) -> Self {
        let (mut entries, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let (path, metadata) = (entry.path(), entry.metadata().unwrap());
                let contents = if metadata.is_dir() {
                    folders.push(path.clone());
                    Vec::new()
                } else if metadata.is_symlink() {
                    fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes()
                } else {
                    fs::read(&path).unwrap()
                };
                entries.insert(path.strip_prefix(top).unwrap().into(), (metadata, contents));
            }
        }
        Self(entries)
    }

    /// Makes `top`, which holds `now`, hold this scene again.
    pub(super) fn restore(&self, top: &Path, now: &Self) {
        let agree = |path| match (self.0.get(path), now.0.get(path)) {
            (Some((a, _)), Some((b, _))) if a.is_dir() || a.is_symlink() => a.mode() == b.mode(),
            (Some((a, old)), Some((b, new))) => {
                old == new && a.modified().ok() == b.modified().ok()
            }
            _ => false,
        };
        for (path, (metadata, _)) in now.0.iter().rev().filter(|(path, _)| !agree(*path)) {
            let path = top.join(path);
            if metadata.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }.unwrap();
        }
        for (path, (metadata, contents)) in self.0.iter().filter(|(path, _)| !agree(*path)) {
            let path = top.join(path);
            if metadata.is_dir() {
                fs::create_dir(&path).unwrap();
            } else {
                fs::write(&path, contents).unwrap();
                fs::File::open(&path).unwrap().set_modified(metadata.modified().unwrap()).unwrap();
            }
            fs::set_permissions(path, metadata.permissions()).unwrap();
        }
    }

    /// Equal for scenes that differ only in their temporary files' names and contents.
    pub(super) fn outline(&self) -> BTreeSet<(PathBuf, String)> {
        let describe = |(path, (metadata, contents)): (&PathBuf, &(Metadata, Vec<u8>))| {
            let has_blob_stamp = metadata.mtime() == 1_000_000_000;
            match if_temporary(path) {
                Some(shape) => (shape, String::new()),
                // It holds the time at which its build was unpacked.
                None if path.ends_with("index.json") => (path.clone(), String::new()),
                None => (path.clone(), format!("{} {has_blob_stamp}", digest(contents))),
            }
        };
        self.0.iter().map(describe).collect()
    }

    /// The digests of the lasting files under these folders.
    pub(super) fn files_under(&self, folders: &[&str]) -> BTreeSet<(&Path, String)> {
        let counts = |path: &Path| {
            folders.iter().any(|folder| path.starts_with(folder)) && if_temporary(path).is_none()
        };
        let files = self.0.iter().filter(|(path, (it, _))| !it.is_dir() && counts(path));
        files.map(|(path, (_, contents))| (path.as_path(), digest(contents))).collect()
    }

    /// The same for the whole world, but for `kpm.toml`, which names each run's own proxy.
    pub(super) fn lasting_files(&self) -> BTreeSet<(PathBuf, String)> {
        let files = self.files_under(&[""]).into_iter().filter(|it| !it.0.ends_with("kpm.toml"));
        files.map(|(path, digest)| (path.into(), digest)).collect()
    }

    pub(super) fn temporary_files(&self) -> BTreeSet<&Path> {
        self.0.keys().map(PathBuf::as_path).filter(|path| if_temporary(path).is_some()).collect()
    }
}
