//! A package's small LRU cache of decoded frames, since neighbouring modules share a frame.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use kpm_format::{Digest, Result};

use crate::sync::lock;

/// In addition to one per loading thread, since a module may reuse a variant in an earlier frame.
const SPARE_FRAMES: usize = 1;

type Slot = OnceLock<Result<Vec<u8>>>;

#[derive(Debug, Default)]
pub(crate) struct Frames(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    /// Most recently used first.
    slots: VecDeque<(Digest, Arc<Slot>)>,
    /// The peak number of frames in use at once.
    most_in_use: usize,
}

impl Frames {
    pub(crate) fn has(&self, digest: Digest) -> bool {
        lock(&self.0).slots.iter().any(|(kept, _)| *kept == digest)
    }

    /// Calls `read` on a frame. If it is not cached, one thread runs `decode` and the others wait.
    pub(crate) fn with<T>(
        &self,
        digest: Digest,
        decode: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let (slot, buffer) = lock(&self.0).slot(digest);
        match slot.get_or_init(|| decode(buffer)) {
            Ok(frame) => read(frame),
            Err(error) => {
                // Do not cache the failure: an install may fix it before the next try.
                lock(&self.0).slots.retain(|(_, kept)| !Arc::ptr_eq(kept, &slot));
                Err(error.clone())
            }
        }
    }
}

impl Kept {
    /// Also returns an evicted frame's buffer for reuse, which saves faulting in fresh pages.
    fn slot(&mut self, digest: Digest) -> (Arc<Slot>, Vec<u8>) {
        let position = self.slots.iter().position(|(kept, _)| *kept == digest);
        let slot = position.and_then(|at| self.slots.remove(at)).map(|(_, slot)| slot);
        let slot = slot.unwrap_or_default();
        self.slots.push_front((digest, Arc::clone(&slot)));

        let is_in_use = |(_, slot): &(_, Arc<Slot>)| Arc::strong_count(slot) > 1;
        let in_use = self.slots.iter().filter(|entry| is_in_use(entry)).count();
        self.most_in_use = self.most_in_use.max(in_use);
        let is_full = self.slots.len() > self.most_in_use + SPARE_FRAMES;
        let idle = self.slots.iter().rposition(|entry| is_full && !is_in_use(entry));
        let evicted = idle.and_then(|at| self.slots.remove(at));
        let buffer = evicted.and_then(|(_, slot)| Arc::into_inner(slot)?.into_inner()?.ok());
        (slot, buffer.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use kpm_format::{Error, ErrorKind};

    use super::*;

    #[test]
    fn a_frame_is_decoded_once_while_it_is_kept_and_a_failure_is_not_kept() {
        let (frames, decoded) = (Frames::default(), Cell::new(0));
        let get = |name: &[u8]| {
            let decode = |_| {
                decoded.set(decoded.get() + 1);
                Ok(name.to_vec())
            };
            assert_eq!(frames.with(Digest::of(name), decode, |it| Ok(it.to_vec())).unwrap(), name);
            decoded.get()
        };
        assert_eq!([b"a", b"b", b"a", b"c", b"a", b"b"].map(|name| get(name)), [1, 2, 2, 3, 3, 4]);

        let missing = |_| Err(Error::of_kind(ErrorKind::NotInstalled, "missing"));
        assert!(frames.with(Digest::of(b"d"), missing, |_| Ok(())).is_err());
        assert_eq!(get(b"d"), 5);
    }
}
