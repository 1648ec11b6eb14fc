//! Reading the variants of one table out of a release's blobs.

use std::collections::BTreeMap;
use std::path::Path;

use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::release::{Release, TableId};
use kpm_format::table::{Details, Location, Table};
use kpm_format::{Code, Result, ResultExt, limits};

/// The cache size for decoded frames, not counting the one in use.
const BYTES_KEPT: usize = 64 << 20;

/// Returns a blob's verified, decompressed bytes.
pub type Plain<'a> = &'a dyn Fn(&Blob) -> Result<Vec<u8>>;

pub struct TableReader<'a> {
    release: &'a Release,
    id: TableId,
    plain: Plain<'a>,
    /// The most recently used first. Modules are laid out in order, but those that a release
    /// changed lie apart from their neighbours, in a later frame.
    frames: Vec<(usize, Vec<u8>)>,
}

impl<'a> TableReader<'a> {
    pub fn new(release: &'a Release, id: TableId, plain: Plain<'a>) -> Self {
        Self { release, id, plain, frames: Vec::new() }
    }

    pub fn table(&self) -> Result<Table> {
        self.document(self.release.table(self.id).table)
    }

    pub fn details(&self) -> Result<Details> {
        let parts = &self.release.table(self.id).details;
        parts.iter().map(|&index| self.document::<Details>(index)).collect()
    }

    pub fn bytes(&mut self, location: &Location) -> Result<&[u8]> {
        match self.frames.iter().position(|(position, _)| *position == location.frame) {
            Some(known) => self.frames[..=known].rotate_right(1),
            None => {
                let mut held = 0;
                self.frames.retain(|(_, frame)| {
                    held += frame.len();
                    held <= BYTES_KEPT
                });
                let blob = self.release.frames(self.id).nth(location.frame);
                let frame = (self.plain)(blob.ok_or_else(|| location.outside())?)?;
                self.frames.insert(0, (location.frame, frame));
            }
        }
        Ok(location.extract(&self.frames[0].1)?)
    }

    fn document<T: Document>(&self, index: usize) -> Result<T> {
        Ok(T::from_json(&(self.plain)(&self.release.blobs[index])?)?)
    }
}

/// Reads a kernel file that the user named.
pub fn read_variant_file(path: &Path) -> Result<Vec<u8>> {
    limits::VARIANT_BYTES.check(fs_err::metadata(path)?.len()).context(|| unreadable(path))?;
    Ok(fs_err::read(path)?)
}

pub fn unreadable(path: &Path) -> String {
    format!("cannot use `{}`", path.display())
}

/// How many modules in these tables use each kind of code. Code that displays the same counts as
/// one kind, even if hidden details such as SPIR-V's capabilities differ.
pub fn modules_by_code(
    release: &Release,
    tables: impl IntoIterator<Item = TableId>,
) -> Vec<(&Code, usize)> {
    let mut kinds = BTreeMap::new();
    for id in tables {
        let code = &release.table(id).requirement.code;
        let (_, modules) = kinds.entry(code.to_string()).or_insert((code, 0));
        *modules += release.groups[id.group].modules;
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort();
    kinds
}
