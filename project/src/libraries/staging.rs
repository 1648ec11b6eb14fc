//! Installing a wheel into a folder that is laid out like its environment, and then moving it in.
//!
//! All that needs space happens in that folder, so a full disk leaves the environment as it was.

use std::fs::Metadata;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use kpm_format::{Error, Result};
use kpm_store::BuildIndex;
use kpm_store::atomic::{self, Staged, Temporary, cannot_write};
use uv_distribution_filename::WheelFilename;
use uv_install_wheel::{InstallState, Layout, LinkMode, install_wheel, installed_dist_info_path};
use uv_pypi_types::Scheme;

pub(super) struct StagedWheel {
    folder: Temporary,
    /// What `folder` stands for: the nearest folder that holds all of the environment's.
    top: PathBuf,
    /// In `folder`. Its `RECORD` is already true of the environment, since the paths are relative.
    pub(super) dist_info: PathBuf,
}

impl StagedWheel {
    /// Links or clones the files of `wheel` into `folder`, which must not exist.
    pub(super) fn new(
        folder: &Path,
        layout: &Layout,
        (wheel, index): (&Path, &BuildIndex),
        name: &WheelFilename,
    ) -> Result<Self> {
        let mut layout = layout.clone();
        let Scheme { purelib, platlib, scripts, data, include } = &mut layout.scheme;
        let first = purelib.clone();
        let places = [purelib, platlib, scripts, data, include];
        let top = first.ancestors().find(|top| places.iter().all(|it| it.starts_with(top)));
        let top = top.filter(|top| top.has_root()).map(Path::to_owned);
        let top =
            top.ok_or_else(|| Error::new("the environment's folders are on several drives"))?;
        for place in places {
            *place = folder.join(place.strip_prefix(&top).map_err(Error::new)?);
        }
        let dist_info = installed_dist_info_path(&layout, wheel).map_err(failed)?;
        let staged = Self { folder: Temporary::at(folder), top, dist_info };
        if !(staged.link(&layout, wheel, name)? || staged.link(&layout, wheel, name)?) {
            return Err(Error::new(format!("cannot write all of `{name}`"))
                .with_hint("check the disk's free space, and run the command again"));
        }
        keep_sparse(wheel, atomic::folder_of(&staged.dist_info), index)?;
        Ok(staged)
    }

    /// Returns whether it is whole, and otherwise leaves no file. `install_wheel` reports neither
    /// a failure to write the last of `RECORD`, nor one to find the `.data` folder.
    fn link(&self, layout: &Layout, wheel: &Path, name: &WheelFilename) -> Result<bool> {
        fs_err::create_dir_all(atomic::folder_of(atomic::folder_of(&self.dist_info)))?;
        let (state, mode) = (InstallState::default(), LinkMode::default());
        let by = Some("kpm");
        install_wheel::<(), ()>(
            layout, false, wheel, name, None, None, None, by, true, mode, &state,
        )
        .map_err(failed)?;
        let own = wheel.join(self.dist_info.file_name().unwrap_or_default());
        let [own, written] = [&own, &self.dist_info].map(|it| fs_err::read(it.join("RECORD")));
        let (written, rows) = (written?, |text| memchr::memchr_iter(b'\n', text).count());
        // It adds `INSTALLER` and `REQUESTED`.
        let is_whole = written.ends_with(b"\n")
            && rows(&written) >= rows(&own?) + 2
            && !fs_err::exists(self.dist_info.with_extension("data"))?;
        if !is_whole {
            fs_err::remove_dir_all(self.folder.path())?;
        }
        Ok(is_whole)
    }

    /// Moves all that is left in its folder into the environment.
    pub(super) fn move_in(self) -> io::Result<()> {
        merge(self.folder.path(), &self.top)
    }
}

/// A folder that `to` lacks moves in one step.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs_err::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        let is_folder = entry.file_type()?.is_dir();
        if is_folder && fs_err::exists(&to)? {
            merge(&from, &to)?;
            continue;
        }
        match fs_err::rename(&from, &to) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices && is_folder => {
                fs_err::create_dir(&to).and_then(|()| merge(&from, &to))?;
            }
            Err(error) if error.kind() == ErrorKind::CrossesDevices => copy_sparse(&from, &to)?,
            moved => moved?,
        }
    }
    Ok(())
}

/// A copy to another file system has the zeros written out.
fn keep_sparse(wheel: &Path, site: &Path, index: &BuildIndex) -> io::Result<()> {
    for path in index.files.iter().filter(|(_, file)| file.sparse).map(|(path, _)| path) {
        let (from, to) = (wheel.join(path), site.join(path));
        let [Ok(original), Ok(copy)] = [&from, &to].map(std::fs::metadata) else { continue };
        if disk_bytes(&copy) > disk_bytes(&original) + (1 << 20) {
            copy_sparse(&from, &to)?;
        }
    }
    Ok(())
}

fn copy_sparse(from: &Path, to: &Path) -> io::Result<()> {
    let (staged, mut source) = (Staged::new(to)?, fs_err::File::open(from)?);
    let (original, mut file, mut chunk) = (source.metadata()?, staged.file(), Vec::new());
    let mut copy = || {
        while (&mut source).take(64 << 10).read_to_end(&mut chunk)? > 0 {
            match chunk.iter().all(|byte| *byte == 0) {
                true => file.seek_relative(chunk.len() as i64)?,
                false => file.write_all(&chunk)?,
            }
            chunk.clear();
        }
        file.set_len(original.len()).and_then(|()| file.set_permissions(original.permissions()))
    };
    copy().map_err(|error| cannot_write(to, &error))?;
    staged.replace()
}

pub(super) fn failed(error: uv_install_wheel::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    Error::new(causes.map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

#[cfg(unix)]
fn disk_bytes(file: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::blocks(file) * 512
}

#[cfg(not(unix))]
fn disk_bytes(file: &Metadata) -> u64 {
    file.len()
}
