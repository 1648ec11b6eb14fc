//! A file's bytes, which may be more than the memory there is.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use kpm_format::{Result, ResultExt};
use memmap2::Mmap;

/// How much of a mapped file stays in the process's memory after it was read.
const RESIDENT_BYTES: usize = 16 << 20;
const LETTING_GO: Duration = Duration::from_millis(10);

pub enum Contents {
    Mapped { map: Mmap, resident: AtomicUsize },
    Held(Vec<u8>),
}

#[expect(unsafe_code, reason = "libraries can be larger than memory")]
impl Contents {
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the map is read-only, and kpm does not write to the file while it exists. As with
        // a linker's inputs, no other program may change the file during the command.
        let map = unsafe { Mmap::map(file) }?;
        Ok(Self::Mapped { map, resident: AtomicUsize::new(0) })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let mapped = Self::map(fs_err::File::open(path)?.file());
        mapped.context(|| format!("cannot read `{}`", path.display()))
    }

    /// Says that this many more bytes were read. They stay readable.
    pub fn done_with(&self, bytes: usize) {
        if let Self::Mapped { map, resident } = self
            && resident.fetch_add(bytes, Ordering::Relaxed) + bytes >= RESIDENT_BYTES.min(map.len())
        {
            resident.store(0, Ordering::Relaxed);
            // SAFETY: the pages of a read-only map of a file come back unchanged on their next use.
            #[cfg(unix)]
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    /// For work that does not say what it has read.
    pub fn while_letting_go<T>(&self, work: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(LETTING_GO) == Err(mpsc::RecvTimeoutError::Timeout) {
                    self.done_with(RESIDENT_BYTES);
                }
            });
            let _running = running;
            work()
        })
    }
}

/// Reads and seeks in [`Contents`], and lets go of what it has read.
#[derive(Clone)]
pub struct Cursor<'a> {
    contents: &'a Contents,
    cursor: io::Cursor<&'a [u8]>,
}

impl<'a> Cursor<'a> {
    pub fn new(contents: &'a Contents) -> Self {
        Self { contents, cursor: io::Cursor::new(contents) }
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cursor.read(buffer).inspect(|length| self.contents.done_with(*length))
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.cursor.seek(to)
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped { map, .. } => map,
            Self::Held(bytes) => bytes,
        }
    }
}
