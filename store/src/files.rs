//! Finding and reading the files that people keep beside their code.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kpm_format::limits::{self, Limit};
use kpm_format::lockfile::{self, Lockfile};
use kpm_format::{Error, Result, ResultExt};

/// An empty variable counts as unset.
#[expect(clippy::disallowed_methods, reason = "for an application, and for the command's start")]
pub fn path_from_env(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// `None` if there is no such file, or none for this user. Unlike `ok`, this does not mistake a
/// failing disk for that.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    let absent = [NotFound, NotADirectory, InvalidFilename, InvalidInput, PermissionDenied];
    match result {
        Err(error) if absent.contains(&error.kind()) => Ok(None),
        result => result.map(Some),
    }
}

/// Unlike [`Path::is_file`], this does not mistake an I/O error for an absent file.
pub fn is_file(path: &Path) -> io::Result<bool> {
    Ok(if_present(fs_err::metadata(path))?.is_some_and(|it| it.is_file()))
}

pub fn is_dir(path: &Path) -> io::Result<bool> {
    Ok(if_present(fs_err::metadata(path))?.is_some_and(|it| it.is_dir()))
}

/// The paths of a folder's entries. A folder that is absent has none.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_present(fs_err::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// The nearest folder, from `start` upwards, that holds a file with this name.
pub fn find_upwards(start: &Path, file_name: &str) -> Option<PathBuf> {
    // Stop on an error, which the read then reports. A file further up belongs to another project.
    let holds_it = |folder: &&Path| is_file(&folder.join(file_name)).unwrap_or(true);
    start.ancestors().find(holds_it).map(Path::to_owned)
}

/// `kpm.lock`, merged with this machine's drafts.
pub fn read_lockfile(dir: &Path) -> Result<Option<Lockfile>> {
    let read = |path| read_document(&dir.join(path), Lockfile::parse);
    match read(lockfile::FILE_NAME)? {
        Some(lock) if !lock.folders.is_empty() => {
            // Damaged drafts count as not installed, and an install writes them again.
            let drafts = read(lockfile::DRAFTS_PATH).ok().flatten().unwrap_or_default();
            Ok(Some(lock.with_drafts(drafts)))
        }
        lock => Ok(lock),
    }
}

/// Reads and parses a file that people may have edited. `None` if there is no such file.
pub fn read_document<T, E: kpm_format::Diagnostic>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<Option<T>> {
    // One byte more than the limit is enough for the parser to refuse it.
    match read_at_most(path, limits::DOCUMENT_BYTES.max + 1) {
        Ok(bytes) => parse(&bytes).map(Some).map_err(|error| {
            Error::from(error).context(format!("cannot read `{}`", path.display()))
        }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::from(error)),
    }
}

/// All of a file, unless it is past the limit.
pub fn read_within(path: &Path, limit: Limit) -> Result<Vec<u8>> {
    let check = |size| limit.check(size).context(|| format!("cannot read `{}`", path.display()));
    check(fs_err::metadata(path)?.len())?;
    // A pipe or a device has no size.
    let bytes = read_at_most(path, limit.max + 1)?;
    check(bytes.len() as u64).map(|()| bytes)
}

pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = fs_err::File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
