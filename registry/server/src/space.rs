//! Whether the disks have room. Only a test write can tell, since free space ignores quotas.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use kpm_registry::Key;
use kpm_registry::storage::{Storage, blocking};
use kpm_store::atomic::Staged;
use tokio::sync::Mutex;

use crate::problem::is_disk_full;

/// About what a commit writes.
const MIN_PROBE_BYTES: u64 = 64 << 10;
/// Most blobs are smaller.
const MAX_PROBE_BYTES: u64 = 16 << 20;
/// Anyone may ask for the server's health, so a probe's result is cached for this long.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Space {
    /// A path in each folder that a publish writes to.
    paths: Vec<PathBuf>,
    /// A failed upload frees what it wrote, so the disk counts as full until this many bytes fit.
    wanted: AtomicU64,
    last: Mutex<Option<(Instant, bool)>>,
}

impl Space {
    pub(crate) fn new(storage: &dyn Storage) -> Self {
        let uploads = std::env::temp_dir().join("upload");
        let paths = storage.local_path(&Key::Head).into_iter().chain([uploads]).collect();
        Self { paths, wanted: AtomicU64::new(0), last: Mutex::default() }
    }

    /// Records that an upload of this size did not fit.
    pub(crate) async fn ran_out(&self, bytes: u64) {
        let mut last = self.last.lock().await;
        self.wanted.fetch_max(bytes, Ordering::Relaxed);
        *last = None;
    }

    pub(crate) async fn is_full(&self) -> bool {
        let mut last = self.last.lock().await;
        if let Some((_, is_full)) = last.filter(|(when, _)| when.elapsed() < PROBE_INTERVAL) {
            return is_full;
        }
        // A client that hangs up must not make the next one start another probe.
        *last = Some((Instant::now(), last.is_some_and(|(_, was_full)| was_full)));
        let bytes = self.wanted.load(Ordering::Relaxed).clamp(MIN_PROBE_BYTES, MAX_PROBE_BYTES);
        let paths = self.paths.clone();
        let probe = move || {
            let write = |path: &PathBuf| {
                let mut staged = Staged::new(path)?;
                io::copy(&mut io::repeat(1).take(bytes), &mut staged)?;
                staged.file().sync_data()
            };
            Ok(paths.iter().any(|path| write(path).is_err_and(|error| is_disk_full(&error))))
        };
        let is_full = blocking(probe).await.unwrap_or(false);
        if !is_full {
            self.wanted.store(0, Ordering::Relaxed);
        }
        *last = Some((Instant::now(), is_full));
        is_full
    }
}
