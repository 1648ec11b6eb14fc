//! Request coalescing: requests that arrive together share one read of the storage.
//!
//! This is not a cache. An answer is shared only with requests that arrived before its read began,
//! so each gets one that is as fresh as its own would have been.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

const MAX_ANSWERS: usize = 1024;

/// For each key, the last answer and when its read began.
pub(crate) struct Coalescer<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K: Hash + Eq, V: Clone> Coalescer<K, V> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// `read` is given the last answer, which may be stale.
    pub(crate) async fn get<E, Read: Future<Output = Result<V, E>>>(
        &self,
        key: K,
        read: impl FnOnce(Option<V>) -> Read,
    ) -> Result<V, E> {
        let answers = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let asked = Instant::now();
        // Let the other waiting requests reach this point, so that they can share the read.
        tokio::task::yield_now().await;
        let last = match answers().get(&key).cloned() {
            Some((began, answer)) if began > asked => return Ok(answer),
            last => last.map(|(_, answer)| answer),
        };
        let began = Instant::now();
        let answer = read(last).await?;
        let mut answers = answers();
        if answers.len() >= MAX_ANSWERS {
            answers.clear();
        }
        answers.insert(key, (began, answer.clone()));
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_read_is_shared_only_with_those_who_asked_before_it_began() {
        let (lookups, reads) = (Coalescer::new(), Cell::new(0));
        let ask = |key| {
            let read = |_| async { Ok::<_, ()>(reads.replace(reads.get() + 1)) };
            let mut asking = Box::pin(lookups.get(key, read));
            assert!((&mut asking).now_or_never().is_none());
            // With a coarse clock, the request and the read must still get different times.
            std::thread::sleep(std::time::Duration::from_millis(20));
            asking
        };
        let together = [ask("a"), ask("a"), ask("b")];
        assert_eq!(together.map(|it| it.now_or_never().unwrap()), [Ok(0), Ok(0), Ok(1)]);
        assert_eq!(ask("a").now_or_never(), Some(Ok(2)));
    }
}
