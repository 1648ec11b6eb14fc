//! Installing an unpacked wheel into a Python environment, checking it, and removing it.
//!
//! While files are added or removed, a folder named by [`undo_folder`] holds their `RECORD`. After
//! a kill, the next install removes what that lists, and starts again.

use std::fs::Metadata;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kpm_format::{Digest, Error, PackageName, Result};
use kpm_library::record;
use kpm_store::atomic::{self, Staged};
use kpm_store::{BuildIndex, files_under};
use rayon::prelude::*;
use uv_distribution_filename::WheelFilename;
use uv_install_wheel::{InstallState, LinkMode, install_wheel, read_record, uninstall_wheel};

use super::python::Python;

/// In a `.dist-info` folder: the package that it came from, then what tells this build from others.
pub(super) const MARK: &str = "KPM_PACKAGE";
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
    fn predecessors(&self) -> Vec<PathBuf> {
        let all = self.python.dist_infos().into_iter();
        let same =
            all.filter(|(name, path)| *name == self.name.name || is_from(path, self.package));
        same.map(|(_, path)| path).collect()
    }

    /// Hashes only the files that the file system says were touched since the last look.
    pub(super) fn state(&self, index: &BuildIndex) -> State {
        let [dist_info] = &self.predecessors()[..] else { return State::Other };
        let site = atomic::folder_of(dist_info);
        let checked = dist_info.join(INSTALLER).metadata().and_then(|it| it.modified());
        let rows = std::fs::File::open(dist_info.join("RECORD")).map(read_record);
        let is_marked =
            std::fs::read(dist_info.join(MARK)).is_ok_and(|it| it == self.mark.as_bytes());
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
        let dist_info =
            uv_install_wheel::installed_dist_info_path(&layout, folder).map_err(failed)?;
        let site = atomic::folder_of(&dist_info);
        let undo = undo_folder(site, self.package);
        finish_removal(self.python, &undo)?;
        let replaced = self.predecessors();
        replaced.iter().try_for_each(|old| remove(self.python, self.package, old))?;

        let name = Path::new(dist_info.file_name().unwrap_or_default());
        let mut rows = fs_err::read(folder.join(name).join("RECORD"))?;
        for added in [INSTALLER, "REQUESTED"] {
            rows.extend(format!("{}/{added},,\n", name.display()).bytes());
        }
        atomic::write(&undo.join("RECORD"), &rows)?;
        let (state, mode) = (InstallState::default(), LinkMode::default());
        let installed = install_wheel::<(), ()>(
            &layout,
            false,
            folder,
            &self.name,
            None,
            None,
            None,
            Some("kpm"),
            true,
            mode,
            &state,
        );
        let installed = installed.map_err(failed).and_then(|()| check_record(&dist_info, &rows));
        match installed.and_then(|()| keep_sparse(folder, site, index)) {
            Ok(()) => fs_err::remove_dir_all(undo)?,
            Err(error) => return finish_removal(self.python, &undo).and(Err(error)),
        }
        Ok(replaced)
    }
}

pub(super) fn is_from(dist_info: &Path, package: &PackageName) -> bool {
    let mark = std::fs::read_to_string(dist_info.join(MARK));
    mark.is_ok_and(|mark| mark.lines().next() == Some(&package.to_string()))
}

/// Removes a distribution, in the name of `package`.
pub(super) fn remove(python: &Python, package: &PackageName, dist_info: &Path) -> Result<()> {
    if !dist_info.join("RECORD").is_file() {
        return Err(Error::new(format!("`{}` has no `RECORD`", dist_info.display()))
            .with_hint("kpm cannot tell which files are its own; remove it as it was installed"));
    }
    let undo = undo_folder(atomic::folder_of(dist_info), package);
    finish_removal(python, &undo)?;
    fs_err::rename(dist_info, &undo)?;
    finish_removal(python, &undo)
}

/// Finishes whatever a killed command left of this package.
pub(super) fn tidy(python: &Python, package: &PackageName) -> Result<()> {
    let scheme = python.layout().scheme;
    [scheme.purelib, scheme.platlib]
        .iter()
        .try_for_each(|it| finish_removal(python, &undo_folder(it, package)))
}

fn undo_folder(site: &Path, package: &PackageName) -> PathBuf {
    site.join(format!(".kpm-undo-{}.{}", package.namespace(), package.short_name()))
}

fn finish_removal(python: &Python, undo: &Path) -> Result<()> {
    if undo.join("RECORD").try_exists()? {
        let undo = &fs_err::canonicalize(undo)?;
        let rows = read_record(fs_err::File::open(undo.join("RECORD"))?).map_err(failed)?;
        let site = atomic::folder_of(undo);
        // The scheme's paths may lead through links, and `uninstall_wheel` compares them as text.
        let mut layout = python.layout();
        layout.scheme.purelib = site.into();
        layout.scheme.data = fs_err::canonicalize(&layout.scheme.data)?;
        uninstall_wheel(undo, "the distribution", &layout).map_err(failed)?;
        // An install that was cut short leaves folders that never got a file.
        let tops = rows.iter().filter_map(|row| row.path.split_once('/')).map(|(top, _)| top);
        for top in std::collections::BTreeSet::from_iter(
            tops.filter(|top| !matches!(*top, "" | "." | "..")),
        ) {
            let is_dist_info = top.ends_with(".dist-info");
            if is_dist_info || files_under(&site.join(top)).is_ok_and(|files| files.is_empty()) {
                let _ = std::fs::remove_dir_all(site.join(top));
            }
        }
    }
    match undo.try_exists()? {
        true => Ok(fs_err::remove_dir_all(undo)?),
        false => Ok(()),
    }
}

/// `install_wheel` does not report a failure to write the last of its `RECORD`.
fn check_record(dist_info: &Path, expected: &[u8]) -> Result<()> {
    let (path, lines) = (dist_info.join("RECORD"), |text| memchr::memchr_iter(b'\n', text).count());
    let written = fs_err::read(&path)?;
    if written.ends_with(b"\n") && lines(&written) >= lines(expected) {
        return Ok(());
    }
    // Writing again usually fails as the first write did, and so gives the cause.
    atomic::write(&path, expected)?;
    Err(Error::new(format!("failed to write all of `{}`", path.display()))
        .with_hint("check the disk's free space, and run the command again"))
}

/// A copy to another file system has the zeros written out.
fn keep_sparse(folder: &Path, site: &Path, index: &BuildIndex) -> Result<()> {
    for path in index.files.iter().filter(|(_, file)| file.sparse).map(|(path, _)| path) {
        let (from, to) = (folder.join(path), site.join(path));
        let [Ok(original), Ok(copy)] = [&from, &to].map(std::fs::metadata) else { continue };
        if disk_bytes(&copy) <= disk_bytes(&original) + (1 << 20) {
            continue;
        }
        let (staged, mut source) = (Staged::new(&to)?, fs_err::File::open(from)?);
        let (mut file, mut chunk) = (staged.file(), Vec::new());
        while (&mut source).take(64 << 10).read_to_end(&mut chunk)? > 0 {
            match chunk.iter().all(|byte| *byte == 0) {
                true => file.seek_relative(chunk.len() as i64)?,
                false => file.write_all(&chunk)?,
            }
            chunk.clear();
        }
        file.set_len(original.len()).and_then(|()| file.set_permissions(copy.permissions()))?;
        staged.replace()?;
    }
    Ok(())
}

fn failed(error: uv_install_wheel::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    Error::new(causes.map(ToString::to_string).collect::<Vec<_>>().join("\n"))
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

#[cfg(unix)]
fn disk_bytes(file: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::blocks(file) * 512
}

#[cfg(not(unix))]
fn disk_bytes(file: &Metadata) -> u64 {
    file.len()
}
