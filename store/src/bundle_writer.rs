//! Writing a bundle beside its destination, then moving it into place.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kpm_format::{Error, Result, lockfile, tarball};

use crate::atomic::{self, Staged, Temporary, folder_of};
use crate::bundle::{DESCRIPTION, has_extension, is_packed};
use crate::files::is_file;
use crate::writer::files_under;

pub struct Output {
    destination: Destination,
    form: Form,
    bytes: u64,
}

pub struct Destination {
    /// With symbolic links resolved.
    path: PathBuf,
    is_file: bool,
}

enum Form {
    File(tarball::Writer<Staged>),
    Folder(Temporary),
}

pub fn vacant_or_bundle(typed: &Path) -> Result<Destination> {
    let path = typed.canonicalize().or_else(|_| std::path::absolute(typed))?;
    let destination = Destination { path, is_file: has_extension(typed) };
    destination.check().map(|()| destination)
}

impl Destination {
    fn check(&self) -> Result<()> {
        let path = &self.path;
        let replaceable = path.symlink_metadata().is_err()
            || if self.is_file { is_packed(path)? } else { holds_only_a_bundle(path)? };
        if replaceable {
            return Ok(());
        }
        let shown = path.display();
        Err(Error::new(format!("`{shown}` exists, and is not just an earlier bundle"))
            .with_hint("name a new folder, or a file that ends in `.kbundle`"))
    }
}

fn holds_only_a_bundle(folder: &Path) -> io::Result<bool> {
    if !is_file(&folder.join(DESCRIPTION))? {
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
    pub fn new(Destination { path, is_file }: &Destination) -> Result<Self> {
        atomic::create_folders(folder_of(path))?;
        let form = if *is_file {
            Form::File(tarball::Writer::new(Staged::new(path)?))
        } else {
            Form::Folder(Temporary::folder_in(folder_of(path))?)
        };
        let destination = Destination { path: path.clone(), is_file: *is_file };
        Ok(Self { destination, form, bytes: 0 })
    }

    pub fn add(&mut self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.bytes += contents.len() as u64;
        match &mut self.form {
            Form::File(writer) => writer.append(name, contents),
            Form::Folder(staging) => {
                // Otherwise this could recreate the folders while an interrupt removes them.
                let _step = atomic::uninterrupted();
                let path = staging.path().join("new").join(name);
                atomic::create_folders(folder_of(&path))?;
                fs_err::File::create_new(&path)?.write_all(contents)
            }
        }
    }

    /// Returns the bundle's size.
    pub fn finish(self) -> Result<u64> {
        // Something may have been put there since the start.
        self.destination.check()?;
        let path = &self.destination.path;
        match self.form {
            Form::File(writer) => {
                writer.finish()?.replace_among_many()?;
                atomic::sync_folders([folder_of(path)])?;
                Ok(fs_err::metadata(path)?.len())
            }
            Form::Folder(staging) => atomic::replace_folder(staging, path).map(|()| self.bytes),
        }
    }
}
