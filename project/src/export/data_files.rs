//! Unpacking a package's data files, for tools that cannot call the loading API.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::manifest::portable_path;
use kpm_format::{Error, PackageName, Result, text};
use kpm_runtime::Package;
use kpm_runtime::internal::{files_digest, is_ir_file};
use kpm_store::atomic::{self, STAGING_PREFIX, Staged};

use crate::{Context, install};

/// Whether `file` holds IR, and the package was installed or bundled without it.
pub fn is_left_out(package: &Package, file: &str) -> bool {
    is_ir_file(package, file)
        && package.module(file).is_err_and(|it| it.kind() == kpm_runtime::ErrorKind::NotInstalled)
}

/// Unpacks exactly the data files at or under `typed` into a folder in the store. Its path depends
/// only on those files, so a release that changes only code triggers no rebuilds.
pub fn unpack(cx: &Context, dir: &Path, name: &PackageName, typed: &str) -> Result<PathBuf> {
    let portable = portable_path(typed);
    let part: PathBuf = portable.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
    if let Some(prefix) = install::prefix(cx, dir, name)? {
        let path: PathBuf = prefix.join(&part).components().collect();
        let is_inside = path.exists() && !portable.split('/').any(|step| step == "..");
        let missing = Error::new(format!("`{name}` has no `{typed}`"))
            .with_hint(format!("`kpm path {name}` prints its prefix"));
        return if is_inside { Ok(path) } else { Err(missing) };
    }
    let project = cx.open_installed(dir)?;
    let package = project.package(&name.to_string())?;
    let title = format!("`{name}` {}", package.version());
    let Some(digest) = files_digest(&package) else {
        return Err(Error::new(format!("{title} has no data files"))
            .with_hint("`kpm export DIR` writes its modules as files"));
    };

    let files: Vec<_> = package.files().filter(|file| Path::new(file).starts_with(&part)).collect();
    if files.is_empty() {
        let hint = text::did_you_mean(&portable, package.files())
            .unwrap_or_else(|| format!("`kpm path {name}` prints the folder that holds them all"));
        return Err(Error::new(format!("{title} has no data file `{typed}`")).with_hint(hint));
    }

    let folder = cx.store()?.store.files_folder().join(digest.hex());
    let path: PathBuf = folder.join(&part).components().collect();
    remove_strays(&path, &files.iter().map(|file| folder.join(file)).collect())?;
    // Asking for such a file by its name is an error.
    let is_skipped = |file: &str| Path::new(file) != part && is_left_out(&package, file);
    atomic::create_folders(&folder)?;
    let mut has_written = false;
    for file in files.into_iter().filter(|file| !is_skipped(file)) {
        let (module, path) = (package.module(file)?, folder.join(file));
        let same_size = path.metadata().is_ok_and(|on| on.len() == module.bytes().len() as u64);
        if !(same_size && fs_err::read(&path)? == module.bytes()) {
            fs_err::create_dir_all(atomic::folder_of(&path))?;
            Staged::new(&path)?.with_contents(module.bytes())?.replace_unsynced()?;
            has_written = true;
        }
    }
    if has_written {
        // A file that vanishes is one that another `kpm path` was staging, and that one syncs too.
        match atomic::sync_tree(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            synced => synced?,
        }
    }
    Ok(path)
}

/// Removes files that are not part of the package, since a compiler would find a stray header.
fn remove_strays(path: &Path, expected: &HashSet<PathBuf>) -> io::Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    match (metadata.is_dir(), expected.contains(path)) {
        (true, true) => fs_err::remove_dir_all(path),
        (true, false) => fs_err::read_dir(path)?.try_for_each(|entry| {
            let entry = entry?;
            // Another `kpm path` is writing it.
            if entry.file_name().to_string_lossy().starts_with(STAGING_PREFIX) {
                return Ok(());
            }
            remove_strays(&entry.path(), expected)
        }),
        (false, true) if metadata.is_file() => Ok(()),
        (false, _) => fs_err::remove_file(path),
    }
}
