//! The files under a folder, each once however many links lead to it.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use kpm_format::Error;
use walkdir::WalkDir;

use super::Visited;

/// Links that lead out of the folder are followed, since installers can link to their caches.
pub(super) fn walk<T>(folder: &Path, visited: &mut Visited<T>) -> Vec<PathBuf> {
    let (mut files, mut seen) = (Vec::new(), HashSet::<PathBuf>::new());
    let mut waiting = VecDeque::from([folder.to_owned()]);
    let top = folder.canonicalize().unwrap_or_default();
    while let Some(start) = waiting.pop_front() {
        let (real, is_file) = match resolve(&start) {
            Ok(found) => found,
            Err(_) if start.is_symlink() && !start.exists() => {
                visited.passed_over.add("broken links");
                continue;
            }
            Err(error) => {
                visited.unreadable.push((start.display().to_string(), error.into()));
                continue;
            }
        };
        let is_above = real != top && top.starts_with(&real);
        if is_above || real.ancestors().any(|it| seen.contains(it)) {
            continue;
        }
        seen.insert(real);
        if is_file {
            files.push(start);
            continue;
        }
        for entry in WalkDir::new(&start).min_depth(1).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.path_is_symlink() => waiting.push_back(entry.into_path()),
                Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
                Ok(_) => {}
                Err(error) => {
                    let shown = error.path().unwrap_or(&start).display().to_string();
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    visited.unreadable.push((shown, Error::new(cause)));
                }
            }
        }
    }
    files.sort();
    files
}

/// Its real path, and whether it is a file.
fn resolve(path: &Path) -> std::io::Result<(PathBuf, bool)> {
    Ok((fs_err::canonicalize(path)?, fs_err::metadata(path)?.is_file()))
}
