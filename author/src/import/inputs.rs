//! Reads a file, or each member of a wheel, without holding it in memory.

use std::io::{self, Cursor, Read};
use std::path::Path;

use indicatif::ProgressBar;
use kpm_format::{Error, Result, ResultExt, limits, text};
use memmap2::Mmap;
use rayon::prelude::*;
use zip::ZipArchive;

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

pub(super) struct Input<'a> {
    /// How messages name it.
    pub(super) shown: String,
    pub(super) file_name: &'a str,
    /// Whether it comes out of a wheel, and so was not chosen by the user.
    pub(super) is_member: bool,
    pub(super) bytes: &'a [u8],
}

/// Calls `visitor` on the file at `path`, or on each of its members, and keeps their order.
pub(super) fn visit<T: Send>(
    path: &Path,
    scratch: &Path,
    progress: &ProgressBar,
    visitor: impl Fn(&Input<'_>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if path.try_exists().is_ok_and(|exists| !exists) {
        return Err(Error::new("there is no such file").with_hint(
            "give the path of a library, a program or a wheel, as in `lib/libcurand.so.10`",
        ));
    }
    if !fs_err::metadata(path)?.is_file() {
        return Err(Error::new("it is not a file").with_hint(
            "name each library, as in `lib/*.so`\nfolders are read only for Triton's kernels, \
             each with its NAME.json, and not with files",
        ));
    }
    let bytes = map(fs_err::File::open(path)?.file())?;
    let shown = path.display().to_string();
    if !bytes.starts_with(ZIP_MAGIC) {
        progress.inc_length(bytes.len() as u64);
        let file_name = &path.file_name().unwrap_or_default().to_string_lossy();
        return Ok(vec![visitor(&Input { shown, file_name, is_member: false, bytes: &bytes })?]);
    }

    let mut archive = ZipArchive::new(Cursor::new(&bytes[..])).map_err(damaged_zip)?;
    if archive.has_overlapping_files().map_err(damaged_zip)? {
        return Err(damaged_zip("its members overlap"));
    }
    let mut members = Vec::new();
    let mut total = 0_u64;
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(damaged_zip)?;
        let name = member.name().map_err(damaged_zip)?.into_owned();
        if name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|part| part == "..") {
            return Err(damaged_zip(format!("`{}` lies outside it", text::excerpt(&name))));
        }
        if member.is_file() && member.size() > 0 {
            total = total.saturating_add(member.size());
            members.push((index, name));
        }
    }
    limits::PACKAGE_BYTES.check(total)?;
    // Each byte is counted as it is unpacked, and again as it is searched.
    progress.inc_length(2 * total);
    let visit_member = |(index, name): &(usize, String)| {
        let bytes = unpack(archive.clone(), *index, scratch, progress)
            .context(|| format!("cannot unpack `{name}`"))?;
        let file_name = name.rsplit(['/', '\\']).next().unwrap_or(name);
        let shown = format!("{shown}/{name}");
        visitor(&Input { shown, file_name, is_member: true, bytes: &bytes })
    };
    members.par_iter().map(visit_member).collect()
}

/// Unpacks into an unnamed temporary file, so a member's name is never used as a path.
fn unpack(
    mut archive: ZipArchive<Cursor<&[u8]>>,
    index: usize,
    scratch: &Path,
    progress: &ProgressBar,
) -> Result<Mmap> {
    let member = archive.by_index(index).map_err(damaged_zip)?;
    let size = member.size();
    let mut spool = io::BufWriter::with_capacity(1 << 20, tempfile::tempfile_in(scratch)?);
    // Reading one byte past the end is what checks the member's CRC.
    if io::copy(&mut progress.wrap_read(member.take(size + 1)), &mut spool)? != size {
        return Err(damaged_zip("a member does not have its stated size"));
    }
    Ok(map(&spool.into_inner().map_err(io::Error::from)?)?)
}

fn damaged_zip(problem: impl std::fmt::Display) -> Error {
    Error::new(format!("the zip archive cannot be read: {problem}"))
        .with_hint("download it again, or unpack it and import the libraries")
}

#[expect(unsafe_code, reason = "libraries can be larger than memory")]
fn map(file: &std::fs::File) -> io::Result<Mmap> {
    // SAFETY: the map is read-only, and kpm does not write to the file while it exists. As with a
    // linker's inputs, no other program may change the file during the command.
    unsafe { Mmap::map(file) }
}
