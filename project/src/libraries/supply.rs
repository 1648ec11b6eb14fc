//! Where a build's frames come from: a project's sources, or a bundle.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, SystemTime};

use kpm_format::blob::Blob;
use kpm_format::{Error, ErrorKind, PackageName, Result, ResultExt, text};
use kpm_library::{SlimBuild, Unpacked};
use kpm_store::Store;

use crate::Context;
use crate::sources::Sources;

/// How often to look for a frame that is being fetched.
const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(crate) enum Supply<'a> {
    Sources(&'a Sources<'a>),
    /// A bundle, or a store as it is.
    Stored(&'a Store),
}

impl Supply<'_> {
    fn store(&self) -> &Store {
        match self {
            Self::Sources(sources) => &sources.store.store,
            Self::Stored(store) => store,
        }
    }

    /// Returns how many bytes it fetched.
    pub(crate) fn fetch<'b>(
        &self,
        name: &'b PackageName,
        blobs: impl IntoIterator<Item = &'b Blob>,
    ) -> Result<u64> {
        match self {
            Self::Sources(sources) => {
                let (ir, rest): (Vec<_>, Vec<_>) = blobs
                    .into_iter()
                    .map(|blob| (name, blob))
                    .partition(|it| it.1.class.is_restricted());
                Ok(sources.fetch(ir)? + sources.fetch(rest)?)
            }
            Self::Stored(_) => Ok(0),
        }
    }

    /// Whether a token, a mirror or the bundle withholds this build's IR. It asks for one frame.
    pub(super) fn withholds_ir(&self, slim: &SlimBuild<'_>) -> Result<bool> {
        let lacks = |blob: &&Blob| blob.class.is_restricted() && !self.store().holds(blob);
        let cost = |blob: &&Blob| blob.patch.as_ref().map_or(blob.size, |patch| patch.blob.size);
        let smallest = slim.blobs().into_iter().filter(lacks).min_by_key(cost);
        Ok(match (self, smallest) {
            (_, None) => false,
            // Whoever may have the patch may have the frame.
            (Self::Sources(sources), Some(frame)) => (frame.patch.iter().map(|patch| &patch.blob))
                .chain([frame])
                .all(|blob| sources.is_withheld(&slim.release.name, blob)),
            (Self::Stored(_), Some(_)) => true,
        })
    }

    pub(super) fn has_fetched(&self, slim: &SlimBuild<'_>) -> bool {
        match self {
            Self::Sources(sources) => slim.blobs().into_iter().all(|blob| sources.is_settled(blob)),
            Self::Stored(_) => true,
        }
    }

    /// Unpacks each frame as it arrives. Also returns how many bytes it fetched.
    pub(super) fn fetch_and_unpack(
        &self,
        cx: &Context,
        slim: &SlimBuild<'_>,
        folder: &Path,
        modified: SystemTime,
    ) -> Result<(Unpacked, u64)> {
        let Self::Sources(sources) = self else {
            return Ok((self.unpack(cx, slim, folder, modified)?, 0));
        };
        let (name, store) = (&slim.release.name, self.store());
        let ir = slim.blobs().into_iter().filter(|blob| blob.class.is_restricted());
        let first = sources.fetch(ir.chain([slim.tree()]).map(|blob| (name, blob)))?;
        let (is_over, has_failed) = (AtomicBool::new(false), AtomicBool::new(false));
        let bar = cx.progress("Unpacking", slim.blobs().iter().map(|blob| blob.plain).sum());
        let frames = |blob: &Blob, memory| {
            while !is_over.load(SeqCst) && !store.holds(blob) {
                thread::sleep(POLL);
            }
            let plain =
                if has_failed.load(SeqCst) { None } else { store.blob_into(blob, memory)? };
            plain.inspect(|_| bar.inc(blob.plain)).ok_or_else(|| lacking(store, slim))
        };
        let tree = slim.release.tree_of(slim.build, &sources.plain(slim.tree())?)?;
        let (unpacked, rest) = thread::scope(|scope| {
            let unpacking = scope.spawn(|| slim.unpack_tree(&tree, folder, modified, &frames));
            let order = slim.frames_in_order(&tree).into_iter().chain(slim.blobs());
            let fetched = sources.fetch_in_order(order.map(|blob| (name, blob)).collect());
            has_failed.store(fetched.is_err(), SeqCst);
            is_over.store(true, SeqCst);
            (unpacking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), fetched)
        });
        let fetched = first + rest?;
        match unpacked {
            // It read a damaged blob before that was replaced, or needs an original.
            Err(error) if matches!(error.kind, ErrorKind::Integrity | ErrorKind::NotInstalled) => {
                fs_err::remove_dir_all(folder)?;
                Ok((self.unpack(cx, slim, folder, modified)?, fetched))
            }
            outcome => {
                Ok((outcome.context(|| format!("cannot unpack `{}`", slim.build.name))?, fetched))
            }
        }
    }

    /// The build's blobs have been fetched.
    pub(crate) fn unpack(
        &self,
        cx: &Context,
        slim: &SlimBuild<'_>,
        folder: &Path,
        modified: SystemTime,
    ) -> Result<Unpacked> {
        let _span = tracing::debug_span!("unpack").entered();
        let bar = cx.progress("Unpacking", slim.blobs().iter().map(|blob| blob.plain).sum());
        let store = self.store();
        let frames = |blob: &Blob, memory| {
            let plain = store.blob_into(blob, memory)?.ok_or_else(|| lacking(store, slim))?;
            bar.inc(blob.plain);
            Ok(plain)
        };
        let unpacked = match slim.unpack(folder, modified, &frames) {
            Err(error) if error.kind == ErrorKind::NotInstalled && !store.is_bundle() => {
                self.fetch(&slim.release.name, slim.blobs().into_iter().chain(slim.originals()))?;
                fs_err::remove_dir_all(folder)?;
                slim.unpack(folder, modified, &frames)
            }
            outcome => outcome,
        };
        unpacked.context(|| format!("cannot unpack `{}`", slim.build.name))
    }
}

fn lacking(store: &Store, slim: &SlimBuild<'_>) -> Error {
    let (holder, command) =
        if store.is_bundle() { ("bundle", "bundle") } else { ("store", "install") };
    let wanted = match &slim.profiles[..] {
        [] => "every GPU".into(),
        profiles => text::join(profiles),
    };
    let message = format!("the {holder} lacks some of {} for {wanted}", slim.release.title());
    Error::of_kind(ErrorKind::NotInstalled, message)
        .with_hint(format!("run `kpm {command}` in the project, for those profiles"))
}
