//! An archive on disk, opened and verified.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use kpm_format::archive::{Archive, ArchiveError};
use kpm_format::blob::{Blob, BlobError};
use kpm_format::table::{Details, Directory, Table};
use kpm_format::{Digest, Error, Result, ResultExt};
use kpm_library::{SlimBuild, Written};
use kpm_signing::{Authority, Envelope, Publisher, VerifiedRelease};
use kpm_store::atomic::Temporary;
use rayon::prelude::*;

use crate::Context;

/// Its release is signed by the publisher whose keysets it holds. Whether that is the right
/// publisher is for the caller to decide.
pub struct OpenArchive {
    pub path: PathBuf,
    pub release: VerifiedRelease,
    pub publisher: Publisher,
    archive: Mutex<Archive<fs_err::File>>,
}

impl OpenArchive {
    pub fn open(path: &Path, expected_publisher: Option<Digest>) -> Result<Self> {
        let file = fs_err::File::open(path)?;
        let verify = || -> Result<Self> {
            let archive = Archive::open(file)?;
            let mut publisher = Publisher::from_json(&archive.keysets)?;
            if let Some(id) = expected_publisher {
                publisher = publisher.expect_id(id)?;
            }
            let release = Authority { publisher: &publisher, roots: None }
                .verify(Envelope::from_json(&archive.release)?)?;
            archive.expect_blobs_of(&release)?;
            Ok(Self { path: path.to_owned(), release, publisher, archive: Mutex::new(archive) })
        };
        verify().context(|| unusable(path))
    }

    /// A blob's stored bytes, not yet hashed.
    pub fn read_unverified(&self, blob: &Blob) -> Result<Vec<u8>, ArchiveError> {
        self.archive.lock().unwrap_or_else(PoisonError::into_inner).read(blob)
    }

    pub fn offset_of(&self, blob: &Blob) -> Result<u64, ArchiveError> {
        self.archive.lock().unwrap_or_else(PoisonError::into_inner).offset_of(blob)
    }

    pub fn stored(&self, blob: &Blob) -> Result<Vec<u8>> {
        let stored = self.read_unverified(blob)?;
        blob.verify(&stored).map_err(|error| self.damaged(error))?;
        Ok(stored)
    }

    pub fn plain(&self, blob: &Blob) -> Result<Vec<u8>> {
        blob.open(&self.read_unverified(blob)?).map_err(|error| self.damaged(error))
    }

    fn document<T: kpm_format::document::Document>(&self, index: usize) -> Result<T> {
        T::from_json(&self.plain(&self.release.blobs[index])?).context(|| unusable(&self.path))
    }

    /// In the order of its release.
    pub fn tables(&self) -> Result<Vec<Table>> {
        self.release.tables().map(|(_, reference)| self.document(reference.table)).collect()
    }

    /// Checks every blob and every variant, and that the layers agree. Returns how many variants.
    pub fn verify_contents(&self, cx: &Context) -> Result<usize> {
        let release = &self.release;
        let bar = cx.progress("Verifying", release.blobs.iter().map(|blob| blob.size).sum());
        release.blobs.par_iter().try_for_each(|blob| match blob.content {
            // Those who patch it must get the same bytes as those who fetch it.
            Some(_) => blob.verify_content(&self.plain(blob)?).map_err(|error| self.damaged(error)),
            None => self.stored(blob).map(drop),
        })?;
        let directory = self.plain(&release.blobs[release.directory])?;
        let directory = Directory::of(release, &directory).context(|| unusable(&self.path))?;
        let tables: Vec<_> = release.tables().collect();
        let counts = tables.par_iter().map(|&(id, reference)| {
            let table: Table = self.document(reference.table)?;
            reference.details.iter().try_for_each(|&it| self.document::<Details>(it).map(drop))?;
            directory.check(release, id, &table).context(|| unusable(&self.path))?;
            let mut by_frame = vec![BTreeSet::new(); reference.frames.len()];
            for location in table.modules.values() {
                by_frame[location.frame].insert(location);
            }
            reference.frames.par_iter().zip(by_frame).try_for_each(|(&index, locations)| {
                let frame = self.plain(&release.blobs[index])?;
                for location in locations {
                    location.extract(&frame).map_err(|error| self.damaged(error))?;
                }
                bar.inc(release.blobs[index].size);
                Ok::<_, Error>(())
            })?;
            Ok(table.modules.len())
        });
        let counts = counts.sum::<Result<usize>>()?;
        for build in &release.builds {
            let tree = self.plain(&release.blobs[build.tree])?;
            release.tree_of(build, &tree).context(|| unusable(&self.path))?;
        }
        Ok(counts + release.parts().map(|id| release.part(id).entries).sum::<usize>())
    }

    /// Puts every build together, and checks that each file is the one that was packed.
    pub fn verify_builds(&self, cx: &Context) -> Result<()> {
        let originals = self.release.builds.iter().map(|it| SlimBuild::original(&self.release, it));
        let bar = cx.progress(
            "Rebuilding",
            originals.clone().flat_map(|it| it.blobs()).map(|it| it.plain).sum(),
        );
        let frames = |blob: &Blob, _| self.plain(blob).inspect(|_| bar.inc(blob.plain));
        for original in originals {
            let scratch = Temporary::folder()?;
            let files = original.unpack(scratch.path(), SystemTime::now(), &frames)?.files;
            files.par_iter().with_max_len(1).try_for_each(|Written { path, digest, .. }| {
                let actual = Digest::of_reader(fs_err::File::open(scratch.path().join(path))?)?;
                let wrong = Error::from(BlobError::WrongDigest { expected: *digest, actual });
                if actual == *digest {
                    Ok(())
                } else {
                    Err(self.damaged(wrong.context(format!("in `{path}`"))))
                }
            })?;
        }
        Ok(())
    }

    fn damaged(&self, error: impl Into<Error>) -> Error {
        let error = error.into().context(unusable(&self.path));
        if error.hint.is_some() { error } else { error.with_hint("get a fresh copy of the file") }
    }
}

fn unusable(path: &Path) -> String {
    format!("cannot use the archive `{}`", path.display())
}
