//! Writing a bundle beside its destination, and putting it in place whole.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kpm_format::{lockfile, tarball};
use kpm_registry::durable::{STAGING_PREFIX, Staged, folder_of};
use kpm_runtime::internal::bundle::{DESCRIPTION, has_extension, is_packed};
use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::ops::store::files_under;

pub(super) struct Output {
    destination: Destination,
    form: Form,
    bytes: u64,
}

pub(super) struct Destination {
    /// With links followed.
    path: PathBuf,
    is_file: bool,
}

enum Form {
    File(tarball::Writer<Staged>),
    Folder(TempDir),
}

pub(super) fn vacant_or_bundle(typed: &Path) -> Result<Destination> {
    let path = typed.canonicalize().or_else(|_| std::path::absolute(typed))?;
    let destination = Destination { path, is_file: has_extension(typed) };
    destination.check().map(|()| destination)
}

impl Destination {
    fn check(&self) -> Result<()> {
        let Self { path, is_file } = self;
        let replaceable = path.symlink_metadata().is_err()
            || if *is_file { is_packed(path) } else { holds_only_a_bundle(path)? };
        if replaceable {
            return Ok(());
        }
        let shown = path.display();
        Err(Error::new(format!("`{shown}` exists, and is not just an earlier bundle"))
            .with_hint("name a new folder, or a file that ends in `.kbundle`"))
    }
}

fn holds_only_a_bundle(folder: &Path) -> io::Result<bool> {
    if !folder.join(DESCRIPTION).is_file() {
        return Ok(folder.is_dir() && fs_err::read_dir(folder)?.next().is_none());
    }
    let belongs = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        let is_stored =
            name.len() >= 20 && name.iter().all(|b| b.is_ascii_hexdigit() || *b == b'-');
        [DESCRIPTION, lockfile::FILE_NAME].iter().any(|known| *file == folder.join(known))
            || (is_stored && file.starts_with(folder.join("v1")))
    };
    Ok(files_under(folder)?.iter().all(belongs))
}

impl Output {
    pub(super) fn new(Destination { path, is_file }: &Destination) -> Result<Self> {
        create_public_folders(folder_of(path))?;
        let form = if *is_file {
            let staged = Staged::new(path)?;
            make_public(staged.file())?;
            Form::File(tarball::Writer::new(staged))
        } else {
            Form::Folder(staging_beside(path)?)
        };
        let destination = Destination { path: path.clone(), is_file: *is_file };
        Ok(Self { destination, form, bytes: 0 })
    }

    pub(super) fn add(&mut self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.bytes += contents.len() as u64;
        match &mut self.form {
            Form::File(writer) => writer.append(name, contents),
            Form::Folder(staging) => {
                let path = staging.path().join("new").join(name);
                create_public_folders(folder_of(&path))?;
                let mut file = fs_err::File::create_new(path)?;
                file.write_all(contents)?;
                make_public(file.file())?;
                file.sync_all()
            }
        }
    }

    /// Returns the bundle's size.
    pub(super) fn finish(self) -> Result<u64> {
        // Something may have been put there since the start.
        self.destination.check()?;
        let path = &self.destination.path;
        match self.form {
            Form::File(writer) => {
                writer.finish()?.replace()?;
                Ok(fs_err::metadata(path)?.len())
            }
            Form::Folder(staging) => Ok(replace_folder(staging.path(), path).map(|()| self.bytes)?),
        }
    }
}

fn staging_beside(path: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(folder_of(path))
}

/// Leaves the earlier bundle in `staging`, to be deleted with it.
fn replace_folder(staging: &Path, destination: &Path) -> io::Result<()> {
    let (new, old) = (staging.join("new"), staging.join("old"));
    if !destination.exists() {
        return fs_err::rename(new, destination);
    }
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, &new, CWD, destination, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    fs_err::rename(destination, &old)?;
    fs_err::rename(new, destination).inspect_err(|_| {
        // The first error is the one to report.
        let _ = std::fs::rename(&old, destination);
    })
}

fn create_public_folders(folder: &Path) -> io::Result<()> {
    if folder.is_dir() || folder_of(folder) == folder {
        return Ok(());
    }
    create_public_folders(folder_of(folder))?;
    fs_err::create_dir_all(folder)?;
    if cfg!(unix) { make_public(&std::fs::File::open(folder)?) } else { Ok(()) }
}

/// Whatever the umask: the user who runs an image is seldom the one who built it.
#[cfg(unix)]
fn make_public(file: &std::fs::File) -> io::Result<()> {
    let mode = if file.metadata()?.is_dir() { 0o755 } else { 0o644 };
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
fn make_public(_: &std::fs::File) -> io::Result<()> {
    Ok(())
}
