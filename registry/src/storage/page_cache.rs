//! Reading small files from async code. A hop to a blocking thread costs more than such a read, so
//! this first tries the OS's page cache, with calls that fail rather than block.
//!
//! Every call looks at the file system afresh, so nothing here outlives a change or a purge.

use std::io;
use std::path::{Path, PathBuf};

use kpm_store::files::read_at_most;

use super::blocking;

/// A file's bytes. It reads up to `limit + 1`, so that the caller can detect a longer file.
pub async fn read(path: PathBuf, limit: u64) -> io::Result<Vec<u8>> {
    match read_cached(&path, limit) {
        Some(read) => read,
        None => blocking(move || read_at_most(&path, limit.saturating_add(1))).await,
    }
}

/// `None` if a blocking read is needed.
#[cfg(target_os = "linux")]
fn read_cached(path: &Path, limit: u64) -> Option<io::Result<Vec<u8>>> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};
    /// Copying more would hold up the thread's other tasks.
    const MAX_BYTES: u64 = 256 << 10;

    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED) {
        Err(Errno::NOENT) => return Some(Err(io::ErrorKind::NotFound.into())),
        opened => std::fs::File::from(opened.ok()?),
    };
    let is_small = |it: &std::fs::Metadata| it.is_file() && it.len() <= limit.min(MAX_BYTES);
    let mut bytes = vec![0; file.metadata().ok().filter(is_small)?.len() as usize];
    let read = preadv2(&file, &mut [io::IoSliceMut::new(&mut bytes)], 0, ReadWriteFlags::NOWAIT);
    (read == Ok(bytes.len())).then_some(Ok(bytes))
}

#[cfg(not(target_os = "linux"))]
fn read_cached(_: &Path, _: u64) -> Option<io::Result<Vec<u8>>> {
    None
}
