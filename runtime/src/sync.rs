//! Caches that threads share.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Ignores poisoning: these locks only guard caches or serialise calls, so a panic breaks nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that one thread initialises while the others wait. A failure is not cached, since it may
/// be temporary, as when a device is out of memory.
pub(crate) struct OnceOk<T> {
    value: OnceLock<T>,
    turn: Mutex<()>,
}

impl<T> OnceOk<T> {
    pub(crate) const fn new() -> Self {
        Self { value: OnceLock::new(), turn: Mutex::new(()) }
    }

    pub(crate) fn get_or_try<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _turn = lock(&self.turn);
        match self.value.get() {
            Some(value) => Ok(value),
            None => make().map(|made| self.value.get_or_init(|| made)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_tried_again_and_a_success_is_not() {
        let once = OnceOk::new();
        let outcomes = [Err("full"), Ok(1), Ok(2), Err("full")];
        let got = outcomes.map(|outcome| once.get_or_try(|| outcome).copied());
        assert_eq!(got, [Err("full"), Ok(1), Ok(1), Ok(1)]);
    }
}
