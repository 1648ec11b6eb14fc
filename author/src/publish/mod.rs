//! Publishing an archive, or the package in a folder.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use history::History;
use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::known_answer::KnownAnswers;
use kpm_format::{Error, Namespace, Result, ResultExt};
use kpm_project::Context;
use kpm_project::archive::OpenArchive;
use kpm_project::registry::NamedRegistry;
use kpm_registry::{BlobFile, Published, RegistryError};
use kpm_signing::{Publisher, VerifiedRelease};
use kpm_store::atomic::Temporary;

use crate::pack;
use crate::pack::{Base, Options, Spool, Subject};
use crate::registry::Channel;
use crate::signer::Signer;

mod history;

pub struct Publishing<'a> {
    cx: &'a Context,
    registry: &'a NamedRegistry,
    channel: Channel,
    /// A dry run only reads.
    is_dry: bool,
}

impl<'a> Publishing<'a> {
    pub fn to(cx: &'a Context, registry: &'a NamedRegistry, is_dry: bool) -> Result<Self> {
        Ok(Self { cx, registry, channel: Channel::open(cx, registry)?, is_dry })
    }

    pub fn archive(&self, path: &Path) -> Result<(VerifiedRelease, Published)> {
        let archive = OpenArchive::open(path, None)?;
        archive.verify_contents(self.cx)?;
        archive.verify_builds(self.cx)?;
        let OpenArchive { release, publisher, .. } = &archive;
        // Publishing a stored release again repairs its files, whichever kpm packed it.
        if let Err(error) = check_as_packed(&archive)
            && !History::read(self.cx, self.registry, &release.name, publisher)?
                .is_some_and(|it| it.has(release))
        {
            return Err(error.context(format!("cannot publish {}", release.title())));
        }
        let offset_of = |blob: &Blob| Ok(archive.offset_of(blob)?);
        let published = self.send(&archive.release, &archive.publisher, path, &offset_of)?;
        Ok((archive.release, published))
    }

    /// The namespace that the registry grants to this publisher, if there is exactly one.
    pub fn namespace_of(&self, signer: &Signer) -> Result<Option<Namespace>> {
        let head =
            self.cx.block_on(self.cx.client(&self.registry.location)?.head(self.registry.id))?;
        let grants = head.roots().latest().grants.iter();
        let mut own = grants.filter(|(_, publishers)| publishers.contains(&signer.publisher.id()));
        Ok(own.next().filter(|_| own.next().is_none()).map(|(namespace, _)| namespace.clone()))
    }

    /// The registry's release that is the best base for the package.
    pub fn base(&self, subject: &Subject, signer: &Signer) -> Result<Option<Base>> {
        let (name, version) = subject.identity()?;
        match History::read(self.cx, self.registry, name, &signer.publisher)? {
            Some(history) => history.base_for(self.cx, version),
            None => Ok(None),
        }
    }

    /// Packs the package, and publishes it with no archive in between.
    pub fn package(
        &self,
        subject: &Subject,
        signer: &Signer,
        level: i32,
        mut base: Option<Base>,
    ) -> Result<(VerifiedRelease, Published)> {
        let cx = self.cx;
        loop {
            let scratch = Temporary::folder()?;
            let path = scratch.path().join("blobs");
            let spool = Spool::new(fs_err::File::create_new(&path)?);
            let options = Options { level, base: base.as_ref() };
            let release = pack::pack_into(cx, subject, signer, options, &spool)?;
            pack::show_packed(cx, &release, release.blobs.iter().map(|blob| blob.size).sum());
            match self.spooled(&release, &signer.publisher, &path, &spool)? {
                Some(published) => return Ok((release, published)),
                None => cx.warn("the registry has lost a frame of the base; packing again"),
            }
            // After this every blob is in the spool, so there is no third round.
            base.iter_mut().for_each(Base::expect_damage);
        }
    }

    /// `None` if the registry lacks a blob that is not in the spool either.
    fn spooled(
        &self,
        release: &VerifiedRelease,
        publisher: &Publisher,
        path: &Path,
        spool: &Spool,
    ) -> Result<Option<Published>> {
        let is_lacking = AtomicBool::new(false);
        let offset_of = |blob: &Blob| {
            spool.offset_of(blob).ok_or_else(|| {
                is_lacking.store(true, Ordering::Relaxed);
                io::Error::from(io::ErrorKind::NotFound).into()
            })
        };
        let sent = self.send(release, publisher, path, &offset_of);
        if is_lacking.into_inner() { Ok(None) } else { sent.map(Some) }
    }

    /// Reads from `path` only the blobs that the registry lacks.
    fn send(
        &self,
        release: &VerifiedRelease,
        publisher: &Publisher,
        path: &Path,
        offset_of: &(dyn Fn(&Blob) -> Result<u64, RegistryError> + Sync),
    ) -> Result<Published> {
        let bar = self.cx.progress("Publishing", release.blobs.iter().map(|it| it.size).sum());
        let envelope = release.envelope();
        match (&self.channel, self.is_dry) {
            (Channel::Storage(writer), true) => {
                self.cx.block_on(writer.dry_run(envelope, publisher))
            }
            (Channel::Server(remote), true) => self.cx.block_on(remote.dry_run(release, publisher)),
            (Channel::Storage(writer), false) => {
                let mut file = fs_err::File::open(path)?;
                let mut supply = |blob: &Blob| {
                    let mut stored = vec![0; blob.size as usize];
                    file.seek(SeekFrom::Start(offset_of(blob)?))?;
                    file.read_exact(&mut stored)?;
                    bar.inc(blob.size);
                    Ok(stored)
                };
                self.cx.block_on(writer.publish(envelope, publisher, &mut supply))
            }
            (Channel::Server(remote), false) => {
                let file = BlobFile { path, offset_of, done: &|blob| bar.inc(blob.size) };
                self.cx.block_on(remote.publish(release, publisher, &file))
            }
        }
        .context(|| format!("cannot publish `{}` {}", release.name, release.version))
    }
}

/// Refuses what `kpm pack` would not have written.
fn check_as_packed(archive: &OpenArchive) -> Result<()> {
    let release = &archive.release;
    // A supplement repeats the licence of its original.
    let license = release.license.as_ref().filter(|_| release.original.is_none());
    pack::check_lengths(release.description.as_ref(), license)?;
    if let Some(index) = release.tests {
        KnownAnswers::from_json(&archive.plain(&release.blobs[index])?)?;
    }
    for ((id, _), table) in release.tables().zip(archive.tables()?) {
        if table.layouts(release.frames(id)).contains(&None) {
            let problem =
                format!("the frames of its {} hold bytes that it does not list", table.requirement);
            return Err(Error::new(problem).with_hint("pack it again, which leaves them out"));
        }
    }
    Ok(())
}
