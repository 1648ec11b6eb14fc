//! The files in whatever people name: libraries, wheels and other archives, and folders.

mod archives;
mod bounds;
mod contents;
mod distribution;
mod folders;

use std::io::Read;
use std::path::{Path, PathBuf};

pub use bounds::check_zip_members;
pub use contents::{Contents, Cursor};
pub use distribution::{Distribution, Installed};
use indicatif::ProgressBar;
use kpm_binary::library::{FileKind, PassedOver};
use kpm_format::{Error, Result};
use kpm_store::files::{is_dir, is_file};
use rayon::prelude::*;

use self::archives::Archive;

pub const UNOPENED_ARCHIVES: &str = "archives, which kpm opens only if they are named";

pub struct Input<'a> {
    /// How messages name it. A member of an archive follows the archive's path.
    pub shown: &'a str,
    pub origin: Origin<'a>,
    pub contents: &'a Contents,
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Named(&'a Path),
    InFolder(&'a Path),
    Member(&'a Distribution),
}

impl Input<'_> {
    pub fn file_name(&self) -> &str {
        self.shown.rsplit(['/', '\\']).next().unwrap_or_default()
    }
}

pub struct Reader<'a> {
    /// Where the members of archives are unpacked. With none, they are held in memory.
    pub scratch: Option<&'a Path>,
    /// Whether to visit files that are neither binaries nor kernels, and were not named.
    pub every_file: bool,
    pub progress: &'a ProgressBar,
}

/// What came of each file, in order.
pub struct Visited<T> {
    pub results: Vec<T>,
    pub passed_over: PassedOver,
    /// With how messages name each file.
    pub unreadable: Vec<(String, Error)>,
}

type Visitor<'a, T> = &'a (dyn Fn(&Input<'_>) -> T + Sync);

impl<T> Visited<T> {
    fn nothing() -> Self {
        Self { results: Vec::new(), passed_over: PassedOver::default(), unreadable: Vec::new() }
    }

    fn one(result: T) -> Self {
        Self { results: vec![result], ..Self::nothing() }
    }

    fn passing_over(what: &str) -> Self {
        let mut visited = Self::nothing();
        visited.passed_over.add(what);
        visited
    }

    fn failing(shown: &str, error: Error) -> Self {
        Self { unreadable: vec![(shown.into(), error)], ..Self::nothing() }
    }

    fn and(mut self, other: Self) -> Self {
        self.results.extend(other.results);
        self.passed_over.merge(&other.passed_over);
        self.unreadable.extend(other.unreadable);
        self
    }
}

/// Whether [`Reader::visit`] would look inside it for files.
pub fn is_archive_or_folder(path: &Path) -> bool {
    path.is_dir() || is_archive(path).unwrap_or(false)
}

pub fn is_archive(path: &Path) -> Result<bool> {
    Ok(is_file(path)? && Archive::of(&start_of(path)?).is_some())
}

fn start_of(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::with_capacity(FileKind::START_BYTES);
    fs_err::File::open(path)?.take(FileKind::START_BYTES as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// A failed download, a Git LFS pointer, or a file that a crash filled with zeros. A `.so` can
/// rightly be a linker script, which is text.
fn is_misnamed(start: &[u8], name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_library = [".so", ".dll", ".pyd", ".dylib"].iter().any(|end| stem.ends_with(end));
    let is_no_script = start.first() == Some(&0)
        || start.starts_with(b"<")
        || start.starts_with(b"version https:");
    archives::is_package(name) || (is_library && is_no_script)
}

impl Reader<'_> {
    /// Only a path that does not exist is an error. What cannot be read does not stop the rest.
    pub fn visit<T: Send>(&self, paths: &[PathBuf], visitor: Visitor<'_, T>) -> Result<Visited<T>> {
        let (mut files, mut visited) = (Vec::new(), Visited::nothing());
        for path in paths {
            if path.try_exists().is_ok_and(|exists| !exists) {
                return Err(Error::new(format!("there is no such file as `{}`", path.display()))
                    .with_hint("give the path of a library, a program or a wheel"));
            }
            if is_dir(path)? {
                files.extend(folders::walk(path, &mut visited).into_iter().map(|it| (it, false)));
            } else {
                files.push((path.clone(), true));
            }
        }
        // A few files hold nearly all the bytes, so no thread may claim a run of them.
        let each = files.par_iter().with_max_len(1).map(|(path, is_named)| {
            let shown = path.display().to_string();
            let file = self.file(path, &shown, *is_named, visitor);
            file.unwrap_or_else(|error| Visited::failing(&shown, error))
        });
        Ok(each.reduce(Visited::nothing, Visited::and).and(visited))
    }

    fn file<T: Send>(
        &self,
        path: &Path,
        shown: &str,
        is_named: bool,
        visitor: Visitor<'_, T>,
    ) -> Result<Visited<T>> {
        if is_named && !fs_err::metadata(path)?.is_file() {
            return Err(Error::new("it is neither a file nor a folder"));
        }
        let start = start_of(path)?;
        let archive = Archive::of(&start);
        if archive.is_none() && !self.every_file && is_misnamed(&start, shown) {
            let start = start[..start.len().min(16)].escape_ascii();
            return Err(Error::new(format!(
                "it is not what its name says: it starts with `{start}`"
            )));
        }
        // Test data and saved models are archives too, and no program loads a library from them.
        if let Some(archive) = archive.filter(|_| is_named || archives::is_package(shown)) {
            let contents = Contents::map(fs_err::File::open(path)?.file())?;
            if let Some(visited) = archive.visit(self, &contents, shown, visitor)? {
                return Ok(visited);
            }
        }
        if let Some(what) = self.reason_to_skip(&start, shown).filter(|_| !is_named) {
            return Ok(Visited::passing_over(what));
        }
        let contents = Contents::map(fs_err::File::open(path)?.file())?;
        self.progress.inc_length(contents.len() as u64);
        let origin = if is_named { Origin::Named(path) } else { Origin::InFolder(path) };
        Ok(Visited::one(visitor(&Input { shown, origin, contents: &contents })))
    }

    fn reason_to_skip(&self, start: &[u8], name: &str) -> Option<&'static str> {
        reason_to_skip(start, name).filter(|_| !self.every_file)
    }
}

/// Why a file that was not named is not searched for GPU code.
pub(crate) fn reason_to_skip(start: &[u8], name: &str) -> Option<&'static str> {
    let extension = name.rsplit_once('.').map(|(_, it)| it.to_ascii_lowercase());
    match (FileKind::of(start), extension.as_deref()) {
        (FileKind::Other, Some("ptx")) => None,
        (
            FileKind::Other,
            Some("cu" | "cuh" | "hip" | "cl" | "metal" | "hlsl" | "comp" | "wgsl"),
        ) => Some("kernel source, which is compiled where it runs"),
        (FileKind::Other, Some("bc")) => Some("LLVM bitcode"),
        (FileKind::Other, _) if Archive::of(start).is_some() => Some(UNOPENED_ARCHIVES),
        (FileKind::Other, _) => Some("files that are neither binaries nor kernels"),
        _ => None,
    }
}
