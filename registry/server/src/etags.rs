//! The ETags of the documents last sent. Comparing bytes is far quicker than hashing them.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use kpm_format::Digest;
use kpm_registry::Key;

const MAX_ENTRIES: usize = 64;
const MAX_ENTRY_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct ETags(Mutex<HashMap<Key, (Bytes, String)>>);

impl ETags {
    pub(crate) fn of(&self, key: &Key, bytes: &Bytes) -> String {
        let tagged = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, tag)) = tagged().get(key).filter(|(known, _)| known == bytes) {
            return tag.clone();
        }
        let tag = format!("\"{}\"", Digest::of(bytes).hex());
        if bytes.len() <= MAX_ENTRY_BYTES {
            let mut tagged = tagged();
            if tagged.len() >= MAX_ENTRIES {
                tagged.clear();
            }
            tagged.insert(key.clone(), (bytes.clone(), tag.clone()));
        }
        tag
    }
}
