//! Telling the files of an earlier export from the user's own.
//!
//! Each file and each package's folder is marked with an extended attribute. So the export holds
//! no extra file, and a mark appears in the same step as its file.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::{Digest, Error, Result, text};
use kpm_store::atomic::folder_of;
use kpm_store::files_under;

use super::Exported;
use crate::Context;

const MAX_LISTED: usize = 12;

/// Two short hashes: of a file's path and of its digest. For a folder, of the project's path.
type Mark = [[u8; 8]; 2];

fn mark_of(name: &[u8], digest: &str) -> Mark {
    [name, digest.as_bytes()].map(|part| Digest::of(part).prefix().to_le_bytes())
}

/// The change from what a folder holds to a new export.
pub(super) struct Update<'a> {
    destination: &'a Path,
    files: &'a [Exported],
    project: Mark,
    stale: Vec<PathBuf>,
}

impl<'a> Update<'a> {
    /// Fails if a file that kpm may not have written would be overwritten, or left stale.
    pub(super) fn plan(
        cx: &Context,
        destination: &'a Path,
        project: &Path,
        files: &'a [Exported],
    ) -> Result<Self> {
        let project = mark_of(fs_err::canonicalize(project)?.as_os_str().as_encoded_bytes(), "");
        let new: HashMap<_, _> = files.iter().map(|it| (destination.join(&it.path), it)).collect();
        let mut packages = package_folders(destination, files);
        // Other projects may export to the same place, and their packages stay.
        let earlier = folders_in(destination).flat_map(|namespace| folders_in(&namespace));
        packages.extend(earlier.filter(|folder| attribute::get(folder) == Some(project)));

        let (mut stale, mut users, mut unsure) = (Vec::new(), Vec::new(), Vec::new());
        for package in packages {
            // A copy or a checkout loses the marks.
            let paths = files_under(&package)?;
            let is_marked = paths.iter().any(|path| attribute::get(path).is_some());
            for path in paths {
                let name = path.strip_prefix(destination).unwrap_or(&path).to_string_lossy();
                let digest = match fs_err::symlink_metadata(&path)?.is_file() {
                    true => Digest::of_reader(fs_err::File::open(&path)?)?.to_string(),
                    false => String::new(),
                };
                let intact = mark_of(name.as_bytes(), &digest);
                // A copy under another name is the user's.
                let mark = attribute::get(&path).filter(|mark| mark[0] == intact[0]);
                match (new.get(&path), mark) {
                    (Some(file), _) if file.digest == digest => {}
                    (_, Some(mark)) if mark != intact => unsure.push(path),
                    (Some(_), Some(_)) => {}
                    (None, Some(_)) => stale.push(path),
                    (None, None) if is_marked => users.push(path),
                    // In a folder with no marks, assume that this is an earlier export of the file.
                    (Some(_), None) if !is_marked => {}
                    (_, None) => unsure.push(path),
                }
            }
        }
        if !unsure.is_empty() {
            return Err(Error::new(format!(
                "`{}` holds files that were edited, or that kpm may not have written\n{}",
                destination.display(),
                list(unsure)
            ))
            .with_hint("move or remove them, or export to a new folder"));
        }
        if !users.is_empty() {
            cx.warn(format!("keeping files that are not part of the export: {}", list(users)));
        }
        Ok(Self { destination, files, project, stale })
    }

    /// Call it on the staged folders and again after the merge, which keeps existing folders.
    pub(super) fn mark_folders(&self, folder: &Path) {
        package_folders(folder, self.files).iter().for_each(|it| attribute::set(it, self.project));
    }

    pub(super) fn mark_files(&self, staged: &Path) {
        for Exported { path, digest, .. } in self.files {
            attribute::set(&staged.join(path), mark_of(path.as_bytes(), digest));
        }
    }

    /// Also removes folders that become empty. Folders whose entries change are added to `changed`.
    pub(super) fn remove_stale(&self, changed: &mut Vec<PathBuf>) -> io::Result<()> {
        for path in &self.stale {
            fs_err::remove_file(path)?;
            let mut folder = folder_of(path);
            while folder != self.destination && std::fs::remove_dir(folder).is_ok() {
                changed.retain(|other| other != folder);
                folder = folder_of(folder);
            }
            changed.push(folder.to_owned());
        }
        Ok(())
    }
}

fn package_folders(top: &Path, files: &[Exported]) -> BTreeSet<PathBuf> {
    // A package's files are in `NAMESPACE/NAME`, and an index is in `simple/PROFILE`.
    let folder = |file: &Exported| match file.path.match_indices('/').nth(1) {
        Some((end, _)) => top.join(&file.path[..end]),
        None => top.join(&file.package),
    };
    files.iter().map(folder).collect()
}

/// Ignores errors, since the destination may hold other users' unreadable folders.
fn folders_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
}

fn list(mut paths: Vec<PathBuf>) -> String {
    paths.sort();
    text::abridge(paths.iter().map(|path| format!("`{}`", path.display())), paths.len(), MAX_LISTED)
}

/// Where the file system has no attributes, nothing is marked, and so nothing is removed.
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod attribute {
    use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

    use super::{Mark, Path};

    const NAME: &str = "user.kpm.export";

    pub(super) fn get(path: &Path) -> Option<Mark> {
        let mut mark = Mark::default();
        lgetxattr(path, NAME, mark.as_flattened_mut()).ok().map(|_| mark)
    }

    pub(super) fn set(path: &Path, mark: Mark) {
        let _ = lsetxattr(path, NAME, mark.as_flattened(), XattrFlags::empty());
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod attribute {
    use super::{Mark, Path};

    pub(super) fn get(_: &Path) -> Option<Mark> {
        None
    }

    pub(super) fn set(_: &Path, _: Mark) {}
}
