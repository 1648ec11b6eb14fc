//! Reading the variants of one table out of a release's blobs.

use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::release::{Release, TableId};
use kpm_format::table::{Details, Location, Table};

use crate::error::Result;

/// Gives a blob's verified, plain bytes.
pub(crate) type Plain<'a> = &'a dyn Fn(&Blob) -> Result<Vec<u8>>;

pub(crate) struct TableReader<'a> {
    release: &'a Release,
    id: TableId,
    plain: Plain<'a>,
    /// Modules are laid out in order, so the last frame is usually the next one needed.
    frame: Option<(usize, Vec<u8>)>,
}

impl<'a> TableReader<'a> {
    pub(crate) fn new(release: &'a Release, id: TableId, plain: Plain<'a>) -> Self {
        Self { release, id, plain, frame: None }
    }

    pub(crate) fn table(&self) -> Result<Table> {
        self.document(self.release.table(self.id).table)
    }

    pub(crate) fn details(&self) -> Result<Details> {
        Ok(self
            .release
            .table(self.id)
            .details
            .map(|index| self.document(index))
            .transpose()?
            .unwrap_or_default())
    }

    pub(crate) fn bytes(&mut self, location: &Location) -> Result<&[u8]> {
        let frame = match self.frame.take() {
            Some(frame) if frame.0 == location.frame => frame,
            _ => (
                location.frame,
                (self.plain)(
                    self.release
                        .frames(self.id)
                        .nth(location.frame)
                        .ok_or_else(|| location.outside())?,
                )?,
            ),
        };
        Ok(location.extract(&self.frame.insert(frame).1)?)
    }

    fn document<T: Document>(&self, index: usize) -> Result<T> {
        Ok(T::from_json(&(self.plain)(&self.release.blobs[index])?)?)
    }
}
