//! Garbage collection: removing long-unused files while writers and readers keep running.
//!
//! The log and the chains of keys are never removed, and neither is a file of an unknown kind.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kpm_format::Digest;

use crate::RegistryError;
use crate::storage::{FileInfo, Storage};

mod notice;
mod usage;

use notice::Notice;
pub(crate) use notice::{confirm, wait_for};

/// A writer's new files are safe for only this long, so it must be far longer than a commit takes.
pub const MIN_AGE: SignedDuration = SignedDuration::from_hours(1);
const PARALLEL_REQUESTS: usize = 16;

/// The paths and sizes of what was removed, in order.
pub type Removed = Vec<(String, u64)>;

/// Removes what has been unused for `age`, or for [`MIN_AGE`] if that is longer.
pub async fn collect(
    storage: Arc<dyn Storage>,
    id: Option<Digest>,
    age: SignedDuration,
    dry_run: bool,
) -> Result<Removed, RegistryError> {
    let cutoff = |now: Timestamp| now.checked_sub(age.max(MIN_AGE)).unwrap_or(Timestamp::MIN);
    let (started, listing) = (Timestamp::now(), storage.list("").await?);
    let mut unused = usage::unused(&storage, id, listing, cutoff(started)).await?;
    if !dry_run && !unused.is_empty() {
        let notice = Notice::post(&*storage, &unused).await?;
        let sweep = async {
            let listing = storage.list("").await?;
            // File times come from the storage's clock, and this machine's may be ahead of it.
            let posted = listing.iter().find(|file| file.path == notice.path());
            let now = posted.map_or(started, |file| file.modified.min(started));
            let announced: HashSet<_> = unused.iter().map(|file| &file.path).collect();
            let mut still_unused = usage::unused(&storage, id, listing, cutoff(now)).await?;
            still_unused.retain(|file| announced.contains(&file.path));
            delete(&*storage, &notice, &still_unused).await.map(|()| still_unused)
        };
        // After a failure the notice stays until it expires, since a delete may be under way.
        let deleted = match select(pin!(sweep), pin!(notice.keep_renewed())).await {
            Either::Left((deleted, _)) => deleted?,
            Either::Right((error, _)) => return Err(error),
        };
        storage.delete_path(notice.path()).await?;
        unused = deleted;
    }
    let mut removed: Removed = unused.into_iter().map(|file| (file.path, file.size)).collect();
    removed.sort();
    Ok(removed)
}

async fn delete(
    storage: &dyn Storage,
    notice: &Notice<'_>,
    files: &[FileInfo],
) -> Result<(), RegistryError> {
    let delete = async |file: &FileInfo| {
        notice.check_lease()?;
        storage.delete_path(&file.path).await
    };
    stream::iter(files).map(delete).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
}
