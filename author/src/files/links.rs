//! Following links without leaving the package.

use std::io;
use std::path::{Component, Path, PathBuf};

use kpm_format::{Error, Result};

/// The folder that no link may lead out of, with its own links resolved.
pub(crate) struct Boundary(Option<PathBuf>);

impl Boundary {
    pub(crate) const NONE: Self = Self(None);

    /// The package's folder, unless `typed` itself leaves it: by `..`, or by an absolute path.
    pub(crate) fn of(dir: &Path, typed: &Path) -> io::Result<Self> {
        let is_step_out = |part: &Component| !matches!(part, Component::Normal(_));
        let start: PathBuf = typed.components().take_while(is_step_out).collect();
        fs_err::canonicalize(dir.join(start)).map(|folder| Self(Some(folder)))
    }

    pub(crate) fn holds(&self, resolved: &Path) -> bool {
        self.0.as_ref().is_none_or(|folder| resolved.starts_with(folder))
    }

    /// Resolves a path that the manifest names explicitly. One that leads outside is an error,
    /// since skipping it would be a surprise.
    pub(crate) fn resolve_named(&self, path: &Path, typed: &str) -> Result<Option<PathBuf>> {
        match resolve(path)? {
            Some(target) if !self.holds(&target) => Err(Error::new(format!(
                "`{typed}` leads out of the package by a link\nit is `{}`",
                target.display()
            ))
            .with_hint(
                "copy it into the package\n`files` and `readme` also take its real path, which \
                 may start with `..`",
            )),
            resolved => Ok(resolved),
        }
    }
}

/// The real path. `None` if nothing is there, as behind a dangling link or a loop of links.
pub(crate) fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    let absent = [NotFound, NotADirectory, InvalidFilename, InvalidInput, PermissionDenied];
    match std::fs::canonicalize(path) {
        Ok(resolved) => Ok(Some(resolved)),
        Err(error) if absent.contains(&error.kind()) => Ok(None),
        #[cfg(unix)]
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Ok(None),
        Err(error) => {
            Err(io::Error::new(error.kind(), format!("cannot read `{}`: {error}", path.display())))
        }
    }
}
