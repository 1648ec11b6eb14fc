//! The page that a registry shows for a release.

use std::path::Path;

use kpm_format::blob::{Blob, Class};
use kpm_format::manifest::{self, portable_path};
use kpm_format::{Result, ResultExt, limits, text};
use kpm_project::Project;
use kpm_store::files::is_file;

use super::spool::Spool;
use crate::files::links;
use crate::files::links::Boundary;

const DEFAULT: &str = "README.md";
const LEVEL: i32 = 9;

pub(crate) struct Readme {
    /// The path as written in the manifest.
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Readme {
    pub(crate) fn read(project: &Project) -> Result<Option<Self>> {
        let dir = &project.dir;
        let has_default =
            || links::resolve(&dir.join(DEFAULT))?.map_or(Ok(false), |it| is_file(&it));
        let name = match &project.package()?.readme {
            Some(manifest::Readme::Path(path)) => portable_path(path),
            Some(manifest::Readme::Default(false)) => return Ok(None),
            None if !has_default()? => return Ok(None),
            None | Some(manifest::Readme::Default(true)) => DEFAULT.into(),
        };
        let read = || -> Result<String> {
            let path = dir.join(&name);
            let typed = path.strip_prefix(dir).unwrap_or(Path::new(&name));
            Boundary::of(dir, typed)?.resolve_named(&path, &name)?;
            limits::README_BYTES.check(fs_err::metadata(&path)?.len())?;
            // A checkout with CRLF line ends must pack to the same bytes.
            let readme = text::decode(&fs_err::read(&path)?)?.replace("\r\n", "\n");
            limits::README_BYTES.check(readme.len() as u64)?;
            Ok(readme)
        };
        let text = read().context(|| format!("cannot use `{name}` as the package's `readme`"))?;
        Ok((!text.trim().is_empty()).then_some(Self { name, text }))
    }

    /// Adds it to `blobs`, and returns its position.
    pub(crate) fn add(&self, spool: &Spool, blobs: &mut Vec<Blob>) -> Result<usize> {
        let mut text = self.text.clone();
        loop {
            let sealed = Blob::seal(Class::Meta, text.as_bytes(), LEVEL)?;
            if blobs.iter().all(|blob| blob.digest != sealed.0.digest) {
                blobs.push(spool.keep(sealed)?);
                return Ok(blobs.len() - 1);
            }
            // It is a data file too, and one blob cannot have two classes.
            text.push('\n');
        }
    }
}
