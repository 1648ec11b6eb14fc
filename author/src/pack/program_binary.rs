//! OpenCL program binaries. They are opaque, so the manifest names the profile that they need.

use std::path::Path;

use kpm_format::manifest::{self, FileEntry};
use kpm_format::{Code, Error, Profile, Result};
use kpm_store::files::read_document;

const SAVE: &str =
    "on the machine that built the binary, run `kpm device --api opencl --save FILE`";

/// What `entry` declares its file to be, if it has a `profile`.
pub(super) fn declared(dir: &Path, entry: &FileEntry, file: &[u8]) -> Result<Option<Code>> {
    let Some(typed) = &entry.profile else { return Ok(None) };
    if entry.target.is_some() {
        return Err(Error::new("it has both a `profile` and a `target`").with_hint("keep only one"));
    }
    if file.is_empty() {
        return Err(Error::new("it is empty"));
    }
    let profile = read_document(&dir.join(manifest::portable_path(typed)), Profile::from_saved)?
        .ok_or_else(|| Error::new(format!("its profile, `{typed}`, is missing")).with_hint(SAVE))?;
    let build = if let Profile::OpenCl(opencl) = profile { opencl.build } else { None };
    let unnamed = || Error::new(format!("`{typed}` names no OpenCL device and driver build"));
    Ok(Some(Code::OpenClBinary(build.ok_or_else(|| unnamed().with_hint(SAVE))?)))
}
