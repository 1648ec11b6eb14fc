//! Installing an unpacked wheel into a Python environment, checking it, and removing it.
//!
//! A distribution's `.dist-info` folder goes first and comes last, so pip lists it only while it is
//! whole. In between it is named by [`undo_folder`]. After a kill, the next install or removal
//! deletes what its `RECORD` lists, and starts again.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kpm_format::{Digest, Error, PackageName, Result};
use kpm_library::record;
use kpm_store::atomic::{self, STAGING_PREFIX};
use kpm_store::files::{if_present, is_file};
use kpm_store::{BuildIndex, files_under};
use rayon::prelude::*;
use uv_distribution_filename::WheelFilename;
use uv_install_wheel::{installed_dist_info_path, read_record, uninstall_wheel};

use super::python::Python;
use super::staging::{StagedWheel, failed};
use kpm_library::record::PACKAGE_FILE;

const INSTALLER: &str = "INSTALLER";

pub(super) enum State {
    Current,
    /// This very build is there, but for these files.
    Changed(Vec<String>),
    Other,
}

pub(super) struct Distribution<'a> {
    pub(super) python: &'a Python,
    pub(super) package: &'a PackageName,
    pub(super) name: WheelFilename,
    pub(super) mark: String,
}

impl Distribution<'_> {
    /// What it would replace: the same distribution, and whatever came from the same package.
    fn predecessors(&self) -> io::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for (name, path) in self.python.dist_infos()? {
            if name == self.name.name || is_from(&path, self.package)? {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// Hashes only the files that the file system says were touched since the last look.
    pub(super) fn state(&self, index: &BuildIndex) -> State {
        let found = self.predecessors();
        let Ok([dist_info]) = found.as_deref() else { return State::Other };
        let site = atomic::folder_of(dist_info);
        let checked = dist_info.join(INSTALLER).metadata().and_then(|it| it.modified());
        let rows = std::fs::File::open(dist_info.join("RECORD")).map(read_record);
        let is_marked =
            std::fs::read(dist_info.join(PACKAGE_FILE)).is_ok_and(|it| it == self.mark.as_bytes());
        let is_finished = !undo_folder(site, self.package).exists();
        let (Ok(checked), Ok(Ok(rows)), true) = (checked, rows, is_marked && is_finished) else {
            return State::Other;
        };
        // Scripts and data files have moved, so only `RECORD` knows where they are.
        let is_in_place = |path: &str| {
            record::folder_of_record(path).is_none()
                && !path.split('/').next().is_some_and(|top| top.ends_with(".data"))
        };
        let own = index.files.iter().filter(|(path, _)| is_in_place(path));
        let moved = rows.iter().filter(|row| !index.files.contains_key(&row.path));
        let expected: Vec<_> = (own.map(|(path, file)| (path, record::hash(file.digest))))
            .chain(moved.filter_map(|row| Some((&row.path, row.hash.clone()?))))
            .collect();
        let started = SystemTime::now();
        let is_touched =
            |path| !site.join(path).metadata().is_ok_and(|it| touched(&it) < Some(checked));
        let touched: Vec<_> = expected.par_iter().filter(|(path, _)| is_touched(*path)).collect();
        let changed = touched.par_iter().with_max_len(1).filter(|(path, hash)| {
            let digest = std::fs::File::open(site.join(path)).and_then(Digest::of_reader);
            !digest.is_ok_and(|digest| record::hash(digest) == *hash)
        });
        let changed: Vec<_> = changed.map(|(path, _)| (*path).clone()).collect();
        if !changed.is_empty() {
            return State::Changed(changed);
        }
        if !touched.is_empty() {
            // In a read-only environment, the next install hashes them again.
            let _ = std::fs::File::open(dist_info.join(INSTALLER))
                .and_then(|it| it.set_modified(started));
        }
        State::Current
    }

    /// Links or clones the files of `folder`. Returns the `.dist-info` folders that it replaced.
    pub(super) fn install(&self, folder: &Path, index: &BuildIndex) -> Result<Vec<PathBuf>> {
        let layout = self.python.layout();
        let dist_info = installed_dist_info_path(&layout, folder).map_err(failed)?;
        let site = atomic::folder_of(&dist_info);
        tidy(self.python, self.package)?;
        let replaced = self.predecessors()?;
        let staging = staging_folder(site, self.package);
        // Ctrl-C waits from here on. Linking would make the staging folder again once it had gone.
        let _step = atomic::uninterrupted();
        let staged = StagedWheel::new(&staging, &layout, (folder, index), &self.name)?;
        replaced.iter().try_for_each(|old| remove(self.python, self.package, old))?;
        let undo = undo_folder(site, self.package);
        fs_err::rename(&staged.dist_info, &undo)?;
        match staged.move_in().and_then(|()| fs_err::rename(&undo, &dist_info)) {
            Ok(()) => Ok(replaced),
            Err(error) => finish_removal(self.python, &undo).and(Err(error.into())),
        }
    }
}

pub(super) fn is_from(dist_info: &Path, package: &PackageName) -> io::Result<bool> {
    let mark = if_present(fs_err::read(dist_info.join(PACKAGE_FILE)))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&mark).lines().next() == Some(&package.to_string()))
}

/// Removes a distribution, in the name of `package`, which has been tidied.
pub(super) fn remove(python: &Python, package: &PackageName, dist_info: &Path) -> Result<()> {
    if !is_file(&dist_info.join("RECORD"))? {
        return Err(Error::new(format!("`{}` has no `RECORD`", dist_info.display()))
            .with_hint("kpm cannot tell which files are its own; remove it as it was installed"));
    }
    let _step = atomic::uninterrupted();
    let undo = undo_folder(atomic::folder_of(dist_info), package);
    fs_err::rename(dist_info, &undo)?;
    finish_removal(python, &undo)
}

/// Removes whatever a killed command left of this package.
pub(super) fn tidy(python: &Python, package: &PackageName) -> Result<()> {
    let scheme = python.layout().scheme;
    for site in [scheme.purelib, scheme.platlib] {
        finish_removal(python, &undo_folder(&site, package))?;
        if_present(fs_err::remove_dir_all(staging_folder(&site, package)))?;
    }
    Ok(())
}

fn undo_folder(site: &Path, package: &PackageName) -> PathBuf {
    site.join(format!(".kpm-undo-{}.{}", package.namespace(), package.short_name()))
}

fn staging_folder(site: &Path, package: &PackageName) -> PathBuf {
    site.join(format!("{STAGING_PREFIX}{}.{}", package.namespace(), package.short_name()))
}

fn finish_removal(python: &Python, undo: &Path) -> Result<()> {
    if fs_err::exists(undo.join("RECORD"))? {
        let undo = &fs_err::canonicalize(undo)?;
        let rows = read_record(fs_err::File::open(undo.join("RECORD"))?).map_err(failed)?;
        let site = atomic::folder_of(undo);
        // The scheme's paths may lead through links, and `uninstall_wheel` compares them as text.
        let mut layout = python.layout();
        layout.scheme.purelib = site.into();
        layout.scheme.data = fs_err::canonicalize(&layout.scheme.data)?;
        uninstall_wheel(undo, "the distribution", &layout).map_err(failed)?;
        // A removal that was cut short leaves folders whose files are gone.
        let tops = rows.iter().filter_map(|row| row.path.split_once('/')).map(|(top, _)| top);
        for top in std::collections::BTreeSet::from_iter(
            tops.filter(|top| !matches!(*top, "" | "." | "..")),
        ) {
            if files_under(&site.join(top)).is_ok_and(|files| files.is_empty()) {
                let _ = std::fs::remove_dir_all(site.join(top));
            }
        }
    }
    match fs_err::exists(undo)? {
        true => Ok(fs_err::remove_dir_all(undo)?),
        false => Ok(()),
    }
}

/// When it last changed in any way. Unlike the modification time, no program can set it back.
#[cfg(unix)]
fn touched(file: &Metadata) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    let since = std::time::Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH.checked_add(since)
}

#[cfg(not(unix))]
fn touched(file: &Metadata) -> Option<SystemTime> {
    file.modified().ok()
}
