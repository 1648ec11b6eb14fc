//! Atomic writes: a file is staged beside its destination, synced, then renamed. This needs no
//! locks, and stays correct with many writers and if a process is killed.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

mod folder;
mod temporary;

pub use folder::{replace_folder, swap_folder};
use temporary::Listed;
pub use temporary::{Temporary, Uninterrupted, abandon_all, is_stopping, uninterrupted};

/// The prefix of staged files' names. Nothing reads such a file.
pub const STAGING_PREFIX: &str = ".kpm-tmp-";
/// By default, an NFS client caches a file's absence for up to a minute.
const MAX_STALE_LOOKUP: Duration = Duration::from_secs(70);
/// Past this many files, syncing their whole file system is quicker than syncing each.
const MAX_SINGLE_SYNCS: usize = 256;
const PRIVATE: u32 = 0o600;

pub fn is_staged(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes())
}

/// A file being written. Dropping it leaves the destination as it was.
pub struct Staged {
    file: NamedTempFile,
    destination: PathBuf,
    mode: u32,
    _listed: Listed,
}

impl Staged {
    pub fn new(destination: &Path) -> io::Result<Self> {
        Self::with_mode(destination, 0o666)
    }

    /// For a secret: only its owner can read it.
    pub fn private(destination: &Path) -> io::Result<Self> {
        Self::with_mode(destination, PRIVATE)
    }

    fn with_mode(destination: &Path, mode: u32) -> io::Result<Self> {
        create_folders(folder_of(destination))?;
        let (_step, mut builder) = (uninterrupted(), tempfile::Builder::new());
        platform::set_mode(builder.prefix(STAGING_PREFIX), mode);
        let file = builder
            .tempfile_in(folder_of(destination))
            .map_err(|error| cannot_write(destination, &error))?;
        Ok(Self {
            _listed: Listed::new(file.path()),
            file,
            destination: destination.to_owned(),
            mode,
        })
    }

    pub fn with_contents(mut self, contents: &[u8]) -> io::Result<Self> {
        self.write_all(contents)?;
        Ok(self)
    }

    pub fn file(&self) -> &std::fs::File {
        self.file.as_file()
    }

    /// Puts the file in place, over any that is there.
    pub fn replace(self) -> io::Result<()> {
        let destination = self.destination.clone();
        self.replace_among_many()?;
        sync_folder(folder_of(&destination))
    }

    /// Like [`Self::replace`], for one of many files. After a power cut each is complete or absent,
    /// and none is durable until [`sync_folders`].
    pub fn replace_among_many(self) -> io::Result<()> {
        self.commit(|file, to| file.persist(to).map(drop).map_err(|failure| failure.error))
    }

    /// For a file whose reader checks it. A power cut before [`sync_tree`] may leave it incomplete.
    pub fn replace_unsynced(self) -> io::Result<()> {
        let Self { file, destination, _listed, .. } = self;
        file.persist(&destination).map(drop).map_err(|it| cannot_write(&destination, &it.error))
    }

    /// Puts the file in place only if none is there, and returns whether it did. Either way, the
    /// destination is then readable.
    pub fn create(self) -> io::Result<bool> {
        let (destination, is_private) = (self.destination.clone(), self.mode == PRIVATE);
        let created = match self.commit(|file, to| rename_if_absent(file, to, is_private)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            created => created.map(|()| true)?,
        };
        if !created {
            wait_until_visible(&destination);
        }
        sync_folders([folder_of(&destination)]).map(|()| created)
    }

    fn commit(self, rename: impl FnOnce(NamedTempFile, &Path) -> io::Result<()>) -> io::Result<()> {
        let Self { file, destination, _listed, .. } = self;
        file.as_file()
            .sync_all()
            .and_then(|()| rename(file, &destination))
            .map_err(|error| cannot_write(&destination, &error))
    }
}

/// Some shared folders and FUSE mounts cannot do this atomically. A secret then reserves its name
/// with an empty file. A registry must not: if killed, it would leave that file in its log.
fn rename_if_absent(file: NamedTempFile, to: &Path, may_reserve: bool) -> io::Result<()> {
    let Err(tempfile::PersistError { error, file }) = file.persist_noclobber(to) else {
        return Ok(());
    };
    if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) {
        return Err(error);
    }
    if !may_reserve {
        return Err(io::Error::other(format!(
            "{error}\nthis needs a file system with hard links, or with a rename that never \
             overwrites"
        )));
    }
    let _step = uninterrupted();
    std::fs::File::create_new(to)?;
    let reserved = Temporary::at(to);
    file.persist(to).map(|_| reserved.keep()).map_err(|failure| failure.error)
}

/// Over NFS, the loser of a race can be told that a file exists and still not find it.
fn wait_until_visible(path: &Path) {
    let pause = Duration::from_millis(50);
    for _ in 0..MAX_STALE_LOOKUP.as_millis() / pause.as_millis() {
        if !path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return;
        }
        // Opening the folder makes the client ask the server about it again.
        let _ = std::fs::read_dir(folder_of(path));
        std::thread::sleep(pause);
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file
            .as_file_mut()
            .write(bytes)
            .map_err(|error| cannot_write(&self.destination, &error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    Staged::new(path)?.with_contents(contents)?.replace()
}

/// Syncs these folders and their ancestors, so that their entries survive a power cut. Use it for
/// files that already existed too, since their writer may have been killed before syncing.
pub fn sync_folders(folders: impl IntoIterator<Item: AsRef<Path>>) -> io::Result<()> {
    let mut all = BTreeSet::new();
    for folder in folders {
        all.extend(std::path::absolute(folder)?.ancestors().map(Path::to_owned));
    }
    all.iter().try_for_each(|folder| match sync_folder(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        synced => synced,
    })
}

/// Makes all that a folder holds survive a power cut, before it is renamed into place.
pub fn sync_tree(top: &Path) -> io::Result<()> {
    let (mut files, mut folders, mut listed) = (Vec::new(), vec![top.to_owned()], 0);
    while let Some(folder) = folders.get(listed) {
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            match entry.file_type()? {
                kind if kind.is_dir() => folders.push(entry.path()),
                kind if kind.is_file() => files.push(entry.path()),
                _ => {}
            }
        }
        listed += 1;
    }
    if files.len() > MAX_SINGLE_SYNCS
        && let Some(synced) = sync_file_system(top)
    {
        return synced.map_err(|error| cannot_write(top, &error));
    }
    for file in files {
        fs_err::OpenOptions::new().write(true).open(file)?.sync_all()?;
    }
    folders.iter().try_for_each(|folder| sync_folder(folder))
}

#[cfg(target_os = "linux")]
fn sync_file_system(folder: &Path) -> Option<io::Result<()>> {
    Some(std::fs::File::open(folder).and_then(|folder| Ok(rustix::fs::syncfs(folder)?)))
}

#[cfg(not(target_os = "linux"))]
fn sync_file_system(_: &Path) -> Option<io::Result<()>> {
    None
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    platform::sync_folder(folder).map_err(|error| cannot_write(folder, &error))
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs_err::remove_file(path)?;
    sync_folder(folder_of(path))
}

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Like `create_dir_all`, but the new folders survive a power cut.
pub fn create_folders(folder: &Path) -> io::Result<()> {
    if folder.is_dir() || folder_of(folder) == folder {
        return Ok(());
    }
    create_folders(folder_of(folder))?;
    match fs_err::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(folder_of(folder)),
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write `{}`: {error}", path.display()))
}

#[cfg(unix)]
mod platform {
    use std::fs::{File, Permissions};
    use std::io::{self, ErrorKind};
    use std::os::unix::fs::PermissionsExt;

    pub(super) fn set_mode(builder: &mut tempfile::Builder, mode: u32) {
        builder.permissions(Permissions::from_mode(mode));
    }

    pub(super) fn sync_folder(folder: &std::path::Path) -> io::Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        // Some network file systems cannot sync a folder, and a write-only folder cannot be opened.
        let cannot = [InvalidInput, Unsupported, PermissionDenied, ReadOnlyFilesystem];
        match File::open(folder).and_then(|folder| folder.sync_all()) {
            Err(error) if cannot.contains(&error.kind()) => Ok(()),
            result => result,
        }
    }
}

#[cfg(not(unix))]
mod platform {
    pub(super) fn set_mode(_: &mut tempfile::Builder, _: u32) {}

    pub(super) fn sync_folder(_: &std::path::Path) -> std::io::Result<()> {
        Ok(())
    }
}
