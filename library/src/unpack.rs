//! Writing a build's files into an empty folder. Memory holds one frame for each thread.

use std::collections::BTreeSet;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use fs_err::File;
use kpm_binary::library::bundle_of;
use kpm_format::blob::Blob;
use kpm_format::library::{Container, Link, Span, Tree};
use kpm_format::{Digest, Hasher, Result};

use crate::SlimBuild;
use crate::copies::{Copy, FilePlan, Place, Plan};

/// Each holds a frame, stored and plain, which is up to 32 MiB.
const MAX_THREADS: usize = 5;
static ZEROS: [u8; 256 << 10] = [0; _];

/// Gives a blob's verified plain bytes. It may reuse the memory that it is given.
pub type Frames<'a> = &'a (dyn Fn(&Blob, Vec<u8>) -> Result<Vec<u8>> + Sync);

pub struct Unpacked {
    pub folder: PathBuf,
    pub files: Vec<Written>,
    pub links: Vec<Link>,
    /// Files of IR that were left out.
    pub left_out: Vec<String>,
    pub(crate) modified: SystemTime,
}

pub struct Written {
    pub path: String,
    pub size: u64,
    pub digest: Digest,
    pub executable: bool,
    pub is_slimmed: bool,
}

impl SlimBuild<'_> {
    /// Every file gets `modified` as its time. A slim wheel's `RECORD` is brought up to date.
    pub fn unpack(
        &self,
        folder: &Path,
        modified: SystemTime,
        frames: Frames<'_>,
    ) -> Result<Unpacked> {
        let tree = self.release.tree_of(self.build, &frames(self.tree(), Vec::new())?)?;
        self.unpack_tree(&tree, folder, modified, frames)
    }

    /// The order in which unpacking reads them.
    pub fn frames_in_order(&self, tree: &Tree) -> Vec<&Blob> {
        let plan = Plan::new(self, tree.files.iter().filter(|file| self.has(file)));
        plan.frames().into_iter().map(|(frame, _)| &self.release.blobs[frame]).collect()
    }

    /// Like [`Self::unpack`], for a caller who has read the build's tree.
    pub fn unpack_tree(
        &self,
        tree: &Tree,
        folder: &Path,
        modified: SystemTime,
        frames: Frames<'_>,
    ) -> Result<Unpacked> {
        let (files, left_out): (Vec<_>, Vec<_>) = tree.files.iter().partition(|it| self.has(it));
        let paths = files.iter().map(|it| &it.path).chain(tree.links.iter().map(|it| &it.path));
        let parents = paths.filter_map(|path| Some(path.rsplit_once('/')?.0));
        let parents: BTreeSet<_> = parents.chain(tree.folders.iter().map(|it| &**it)).collect();
        fs_err::create_dir_all(folder)?;
        parents.iter().try_for_each(|parent| fs_err::create_dir_all(folder.join(parent)))?;

        let plan = Plan::new(self, files.into_iter());
        let progress = plan.files.iter().map(|it| (it.frames.into(), OnceLock::new())).collect();
        let scratch = Mutex::new(tempfile::tempfile_in(folder)?);
        let writer =
            Writer { slim: self, plan: &plan, folder, modified, frames, scratch, progress };
        writer.write_all()?;
        // Links come last, so that nothing is written through one.
        tree.links.iter().try_for_each(|link| make_link(&link.target, &folder.join(&link.path)))?;

        let written = plan.files.iter().zip(writer.progress).map(|(plan, (_, digest))| Written {
            path: plan.file.path.clone(),
            size: plan.file.size,
            digest: digest.into_inner().unwrap_or(plan.file.digest),
            executable: plan.file.executable,
            is_slimmed: plan.is_slimmed(),
        });
        let (files, left_out) =
            (written.collect(), left_out.iter().map(|it| it.path.clone()).collect());
        let mut unpacked = Unpacked {
            folder: folder.into(),
            files,
            links: tree.links.clone(),
            left_out,
            modified,
        };
        if self.build.wheel.is_some() && !self.profiles.is_empty() {
            unpacked.record_profiles(&self.profiles)?;
        }
        Ok(unpacked)
    }
}

struct Writer<'a> {
    slim: &'a SlimBuild<'a>,
    plan: &'a Plan<'a>,
    folder: &'a Path,
    modified: SystemTime,
    frames: Frames<'a>,
    scratch: Mutex<std::fs::File>,
    /// For each file, how many frames it still lacks, and its digest if it was slimmed.
    progress: Vec<(AtomicUsize, OnceLock<Digest>)>,
}

impl Writer<'_> {
    fn write_all(&self) -> Result<()> {
        let (frames, next) = (self.plan.frames(), AtomicUsize::new(0));
        let work = || {
            let mut plain = Vec::new();
            while let Some(&(frame, copies)) = frames.get(next.fetch_add(1, Ordering::Relaxed)) {
                plain = (self.frames)(&self.slim.release.blobs[frame], plain)?;
                copies
                    .chunk_by(|a, b| a.file == b.file)
                    .try_for_each(|it| self.copy(&plain, it))?;
            }
            Ok(())
        };
        let stop = |_: &_| next.store(frames.len(), Ordering::Relaxed);
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| {
            let all: Vec<_> =
                (0..threads).map(|_| scope.spawn(|| work().inspect_err(stop))).collect();
            let outcome = |thread: std::thread::ScopedJoinHandle<'_, Result<()>>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            all.into_iter().try_for_each(outcome)
        })?;
        let mut empty = self.plan.files.iter().enumerate().filter(|(_, plan)| plan.frames == 0);
        empty.try_for_each(|(position, plan)| self.finish(position, self.open(plan)?))
    }

    fn open(&self, plan: &FilePlan<'_>) -> io::Result<File> {
        let mut options = fs_err::OpenOptions::new();
        // Where letter case does not count, two names may be one file.
        options.read(true).write(true).create(true).create_new(plan.frames < 2);
        #[cfg(unix)]
        fs_err::os::unix::fs::OpenOptionsExt::mode(
            &mut options,
            if plan.file.executable { 0o777 } else { 0o666 },
        );
        options.open(self.folder.join(&plan.file.path))
    }

    /// `copies` are all for one file. Whoever writes its last bytes finishes it.
    fn copy(&self, plain: &[u8], copies: &[Copy]) -> Result<()> {
        let position = copies[0].file;
        let mut file = self.open(&self.plan.files[position])?;
        for Copy { from, to, .. } in copies {
            match *to {
                Place::File(at) => write_at(&mut file, at, &plain[from.clone()])?,
                Place::Scratch(at) => write_at(&mut *self.scratch(), at, &plain[from.clone()])?,
            }
        }
        match self.progress[position].0.fetch_sub(1, Ordering::AcqRel) {
            1 => self.finish(position, file),
            _ => Ok(()),
        }
    }

    fn finish(&self, position: usize, mut file: File) -> Result<()> {
        let plan = &self.plan.files[position];
        plan.headers.iter().try_for_each(|(at, header)| write_at(&mut file, *at, header))?;
        for (container, entries) in &plan.bundles {
            write_at(&mut file, container.offset, &self.bundle(container, entries)?)?;
        }
        if plan.is_slimmed() {
            file.set_len(plan.file.size)?;
            let _ = self.progress[position].1.set(digest_of(&mut file, plan)?);
        }
        Ok(file.file().set_modified(self.modified)?)
    }

    fn bundle(&self, container: &Container, places: &[Option<Range<u64>>]) -> Result<Vec<u8>> {
        let read = |place: &Range<u64>| {
            let (mut scratch, mut bytes) =
                (self.scratch(), vec![0; (place.end - place.start) as usize]);
            scratch.seek(SeekFrom::Start(place.start))?;
            scratch.read_exact(&mut bytes).map(|()| bytes)
        };
        let entries = places.iter().map(|place| place.as_ref().map(read).transpose());
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        let entries: Vec<_> = entries.iter().map(Option::as_deref).collect();
        let slim = container.bundle.as_ref().and_then(|it| bundle_of(it, &entries, container.size));
        slim.map_or_else(|| self.join(&container.original), Ok)
    }

    /// Decompresses each frame once, however many of the spans lie in it.
    fn join(&self, spans: &[Span]) -> Result<Vec<u8>> {
        let mut whole = vec![0; Span::total(spans) as usize];
        let starts = spans.iter().scan(0, |at, span| Some(std::mem::replace(at, *at + span.2)));
        let mut placed = Vec::from_iter(spans.iter().zip(starts));
        placed.sort_by_key(|(span, _)| span.0);
        for placed in placed.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let plain = (self.frames)(&self.slim.release.blobs[placed[0].0.0], Vec::new())?;
            for &(&Span(_, from, length), to) in placed {
                let [from, to] = [from, to].map(|at| at as usize..(at + length) as usize);
                whole[to].copy_from_slice(&plain[from]);
            }
        }
        Ok(whole)
    }

    fn scratch(&self) -> std::sync::MutexGuard<'_, std::fs::File> {
        self.scratch.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn write_at(file: &mut (impl Write + Seek), at: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(at))?;
    file.write_all(bytes)
}

/// Reading the holes would fill the page cache with zeros.
fn digest_of(file: &mut File, plan: &FilePlan<'_>) -> io::Result<Digest> {
    let (mut hasher, mut buffer, mut at) = (Hasher::default(), vec![0; ZEROS.len()], 0);
    let lengths = |run: Range<u64>| {
        (run.start..run.end)
            .step_by(ZEROS.len())
            .map(move |at| ZEROS.len().min((run.end - at) as usize))
    };
    for hole in plan.holes.iter().chain([&(plan.file.size..plan.file.size)]) {
        file.seek(SeekFrom::Start(at))?;
        for length in lengths(at..hole.start) {
            file.read_exact(&mut buffer[..length])?;
            hasher.update(&buffer[..length]);
        }
        lengths(hole.clone()).for_each(|length| hasher.update(&ZEROS[..length]));
        at = hole.end;
    }
    Ok(hasher.finish())
}

#[cfg(unix)]
fn make_link(target: &str, path: &Path) -> io::Result<()> {
    fs_err::os::unix::fs::symlink(target, path)
}

#[cfg(windows)]
fn make_link(target: &str, path: &Path) -> io::Result<()> {
    fs_err::os::windows::fs::symlink_file(target.replace('/', "\\"), path)
}
