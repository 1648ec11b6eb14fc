//! Putting a whole folder in place.

use std::io;
use std::path::Path;

use kpm_format::{Error, Result, ResultExt};

use super::{Temporary, folder_of, sync_folders, sync_tree, uninterrupted};

/// Moves `new` in `staging` to `destination`. What was there is deleted with `staging`.
pub fn replace_folder(staging: Temporary, destination: &Path) -> Result<()> {
    sync_tree(&staging.path().join("new"))?;
    swap_folder(staging, destination)
}

/// The same for files whose reader checks them, since a power cut may leave them incomplete.
pub fn swap_folder(staging: Temporary, destination: &Path) -> Result<()> {
    let (new, old) = (staging.path().join("new"), staging.path().join("old"));
    let _step = uninterrupted();
    if !fs_err::exists(destination)? {
        fs_err::rename(new, destination)?;
    } else if !exchange(&new, destination)
        .context(|| format!("cannot replace `{}`", destination.display()))?
    {
        fs_err::rename(destination, &old)?;
        if let Err(error) = fs_err::rename(new, destination) {
            if std::fs::rename(&old, destination).is_ok() {
                return Err(error.into());
            }
            staging.keep();
            let hint = format!("the earlier folder is now `{}`", old.display());
            return Err(Error::from(error).with_hint(hint));
        }
    }
    Ok(sync_folders([folder_of(destination)])?)
}

/// Swaps two folders atomically. False if their file system cannot.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn exchange(one: &Path, other: &Path) -> io::Result<bool> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    use rustix::io::Errno;
    match renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE) {
        Ok(()) => Ok(true),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::PERM) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn exchange(_: &Path, _: &Path) -> io::Result<bool> {
    Ok(false)
}
