//! A package's data files: fetching those that may be withheld, and unpacking them for tools that
//! cannot call the loading API.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use kpm_format::blob::Blob;
use kpm_format::manifest::portable_path;
use kpm_format::{Diagnostic, Digest, Error, ErrorKind, PackageName, Result, text};
use kpm_registry::RegistryError;
use kpm_runtime::Package;
use kpm_runtime::internal::{files_digest, is_ir_file};
use kpm_store::Store;
use kpm_store::atomic::{self, STAGING_PREFIX};

use crate::ops::blocking::wait;
use crate::ops::install::{Want, wants};
use crate::ops::lock::Resolution;
use crate::ops::sources::{Origin, Sources};

/// Fetches what the wants need, but for data files that hold IR where a token or a mirror has no
/// IR. Returns how many bytes it fetched, and the blobs that it left out.
pub(crate) fn fetch_unless_withheld(
    sources: &Sources,
    resolution: &Resolution,
    wants: &[Want],
) -> Result<(u64, HashSet<Digest>)> {
    let mut bytes = 0;
    let (rest, left_out) = fetch_but(sources, resolution, wants, |name, frame| {
        match sources.fetch([(name, frame)]) {
            Ok(fetched) => bytes += fetched,
            Err(_) if is_withheld(sources, name, frame) => return Ok(true),
            Err(error) => return Err(error),
        }
        Ok(false)
    })?;
    Ok((bytes + rest, left_out))
}

/// The same, leaving out every data file that holds IR.
pub(crate) fn fetch_without_ir(
    sources: &Sources,
    resolution: &Resolution,
    wants: &[Want],
) -> Result<(u64, HashSet<Digest>)> {
    fetch_but(sources, resolution, wants, |_, _| Ok(true))
}

fn fetch_but(
    sources: &Sources,
    resolution: &Resolution,
    wants: &[Want],
    mut leaves_out: impl FnMut(&PackageName, &Blob) -> Result<bool>,
) -> Result<(u64, HashSet<Digest>)> {
    let mut left_out = HashSet::new();
    for (name, release) in &resolution.releases {
        let tables = release.tables().filter(|(_, table)| table.requirement.code.is_file());
        let frames = tables.flat_map(|(id, _)| release.frames(id));
        let before = left_out.len();
        for frame in frames.filter(|frame| frame.class.is_restricted()) {
            left_out.extend(leaves_out(name, frame)?.then_some(frame.digest));
        }
        if left_out.len() > before {
            sources.shell.warn(format!(
                "leaving out the data files of `{name}` that hold IR\n\
                 they take a registry, a token and a bundle that have IR"
            ));
        }
    }
    // A frame that holds just such a file may be a device's code too.
    for want in wants {
        let release = &resolution.releases[&want.package];
        let code = want.assignment.tables.iter().filter(|id| !release.groups[id.group].is_files());
        for frame in code.flat_map(|id| release.frames(*id)) {
            left_out.remove(&frame.digest);
        }
    }
    let blobs =
        wants::blobs(resolution, wants).filter(|(_, blob)| !left_out.contains(&blob.digest));
    Ok((sources.fetch(blobs)?, left_out))
}

fn is_withheld(sources: &Sources, name: &PackageName, frame: &Blob) -> bool {
    let Ok(Origin::Registry(connection)) = sources.origin(name) else { return false };
    // These frames go first, so a store that has all the rest lacks them for this reason.
    !connection.is_live
        || wait(connection.client.blob(name, frame)).is_err_and(|error| {
            matches!(error, RegistryError::Missing { .. }) || error.kind() == ErrorKind::Denied
        })
}

/// Whether `file` holds IR, and the package was installed or bundled without it.
pub(crate) fn is_left_out(package: &Package, file: &str) -> bool {
    is_ir_file(package, file)
        && package.module(file).is_err_and(|it| it.kind() == kpm_runtime::ErrorKind::NotInstalled)
}

/// Makes the store hold the data files at or under `typed`, and nothing else there. The path
/// depends on the files alone, so a release that changes only code rebuilds no user of them.
pub(crate) fn unpack(root: &Path, name: &PackageName, typed: &str) -> Result<PathBuf> {
    let project = kpm_runtime::Project::open(root)?;
    let package = project.package(&name.to_string())?;
    let title = format!("`{name}` {}", package.version());
    let Some(digest) = files_digest(&package) else {
        return Err(Error::new(format!("{title} has no data files"))
            .with_hint("`kpm export DIR` writes its modules as files"));
    };

    let portable = portable_path(typed);
    let part: PathBuf = portable.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
    let files: Vec<_> = package.files().filter(|file| Path::new(file).starts_with(&part)).collect();
    if files.is_empty() {
        let hint = text::did_you_mean(&portable, package.files())
            .unwrap_or_else(|| format!("`kpm path {name}` prints the folder that holds them all"));
        return Err(Error::new(format!("{title} has no data file `{typed}`")).with_hint(hint));
    }

    let folder = Store::locate()?.files_folder().join(digest.hex());
    let path: PathBuf = folder.join(&part).components().collect();
    remove_strays(&path, &files.iter().map(|file| folder.join(file)).collect())?;
    // Asking for such a file by its name is an error.
    let is_passed_over = |file: &str| Path::new(file) != part && is_left_out(&package, file);
    for file in files.into_iter().filter(|file| !is_passed_over(file)) {
        let (module, path) = (package.module(file)?, folder.join(file));
        let same_size = path.metadata().is_ok_and(|on| on.len() == module.bytes().len() as u64);
        if !(same_size && fs_err::read(&path)? == module.bytes()) {
            atomic::write(&path, module.bytes())?;
        }
    }
    Ok(path)
}

/// A header that someone added would be found by the compiler, and is no part of the package.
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
