//! An earlier release whose frames a new one may keep or patch, so that an upgrade fetches little.

use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use kpm_format::blob::Blob;
use kpm_format::table::{Location, Table};
use kpm_format::{Diagnostic, Error, ErrorKind, ModuleName, PackageName, Requirement, Result};
use kpm_project::Context;
use kpm_project::archive::OpenArchive;
use kpm_registry::{Client, RegistryError};
use kpm_signing::{Authority, Publisher, VerifiedRelease};

use super::Spool;

const PARALLEL_FETCHES: usize = 16;

pub struct Base {
    pub release: VerifiedRelease,
    origin: Origin,
    pub(super) frames: Vec<OldFrame>,
}

enum Origin {
    Archive(Box<OpenArchive>),
    /// The registry that the new release goes to.
    Registry {
        client: Client,
        is_whole: bool,
    },
}

/// A frame as one table describes it. Its locations cover every byte.
pub(super) struct OldFrame {
    pub(super) blob: Blob,
    pub(super) requirement: Requirement,
    /// Together with the requirement, this identifies the table.
    pub(super) first_module: ModuleName,
    pub(super) locations: Vec<Location>,
}

/// Where a new release gets a frame that it reuses.
pub(super) enum Supply {
    Stored(Vec<u8>),
    /// The registry has it.
    InPlace,
    CompressAgain,
}

impl Base {
    pub fn of_archive(path: &Path, name: &PackageName, own: &Publisher) -> Result<Self> {
        let archive = OpenArchive::open(path, None)?;
        let release = archive.release.clone();
        let refusal = |problem: String| {
            Error::new(format!("`{}` cannot be the base\n{problem}", path.display()))
                .with_hint("name an earlier archive of this package, or leave `--base` out")
        };
        if release.name != *name || release.original.is_some() {
            return Err(refusal(format!("it holds `{}`, not `{name}`", release.name)));
        }
        if release.publisher != own.id() {
            let (theirs, own) = (release.publisher, own.id());
            return Err(refusal(format!("its publisher: {theirs}\nyou:           {own}")));
        }
        // This machine may know of a revocation that came after the archive.
        let known =
            if own.version() > archive.publisher.version() { own } else { &archive.publisher };
        (Authority { publisher: known, roots: None }.verify(release.envelope().clone()))
            .map_err(|error| refusal(error.to_string()).with_kind(error.kind()))?;
        let frames = old_frames(&release, archive.tables()?);
        Ok(Self { release, origin: Origin::Archive(Box::new(archive)), frames })
    }

    /// Fetches the release's tables, and none of its frames.
    pub fn of_registry(
        cx: &Context,
        client: &Client,
        release: VerifiedRelease,
    ) -> Result<Self, RegistryError> {
        let fetch = async |index: usize| {
            let blob = &release.blobs[index];
            Ok::<_, RegistryError>(blob.open_document(&client.blob(&release.name, blob).await?)?)
        };
        let fetches = stream::iter(release.tables()).map(|(_, table)| fetch(table.table));
        let tables = cx.wait(fetches.buffered(PARALLEL_FETCHES).try_collect())?;
        let frames = old_frames(&release, tables);
        let origin = Origin::Registry { client: client.clone(), is_whole: true };
        Ok(Self { release, origin, frames })
    }

    /// Stops assuming that the registry has the base's frames, so they are compressed again.
    pub fn expect_damage(&mut self) {
        if let Origin::Registry { is_whole, .. } = &mut self.origin {
            *is_whole = false;
        }
    }

    pub(super) fn is_in_registry(&self) -> bool {
        matches!(self.origin, Origin::Registry { .. })
    }

    /// Puts some of its blobs into `spool`. One that the registry lacks counts as damage.
    pub(super) fn copy(&self, cx: &Context, blobs: &[&Blob], spool: &Spool) -> Result<()> {
        let bar = cx.progress("Fetching", blobs.iter().map(|blob| blob.size).sum());
        let copy = async |blob: &&Blob| {
            let stored = match &self.origin {
                Origin::Archive(archive) => archive.stored(blob)?,
                Origin::Registry { client, .. } => {
                    match client.blob(&self.release.name, blob).await {
                        Err(lost @ RegistryError::Missing { .. }) => {
                            return Err(Error::from(lost).with_kind(ErrorKind::Integrity));
                        }
                        stored => stored?.into(),
                    }
                }
            };
            bar.inc(spool.keep(((*blob).clone(), stored))?.size);
            Ok(())
        };
        cx.block_on(
            stream::iter(blobs).map(copy).buffer_unordered(PARALLEL_FETCHES).try_collect::<()>(),
        )
    }

    pub(super) fn supply(&self, blob: &Blob) -> Result<Supply> {
        Ok(match &self.origin {
            Origin::Archive(archive) => Supply::Stored(archive.stored(blob)?),
            Origin::Registry { is_whole: true, .. } => Supply::InPlace,
            Origin::Registry { is_whole: false, .. } => Supply::CompressAgain,
        })
    }
}

/// The frames that hold nothing but their table's variants.
fn old_frames(release: &VerifiedRelease, tables: Vec<Table>) -> Vec<OldFrame> {
    let mut frames = Vec::new();
    for ((id, reference), table) in release.tables().zip(tables) {
        let Some(first_module) = table.modules.keys().next() else { continue };
        for (blob, layout) in release.frames(id).zip(table.layouts(release.frames(id))) {
            frames.extend(layout.map(|locations| OldFrame {
                blob: blob.clone(),
                requirement: reference.requirement.clone(),
                first_module: first_module.clone(),
                locations,
            }));
        }
    }
    frames
}
