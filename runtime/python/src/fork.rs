//! Keeps a fork from copying a lock that another thread holds inside the runtime, and keeps the
//! child away from its parent's drivers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::sleep;
use std::time::Duration;

use kpm_format::api::Api;
use kpm_runtime::{ErrorKind, internal};
use pyo3::prelude::*;

use crate::raise;

const POLL: Duration = Duration::from_micros(100);

// Counters, since a lock's guard cannot pass from one of Python's fork hooks to the next.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);
static INHERITED: [AtomicBool; Api::ALL.len()] = [const { AtomicBool::new(false) }; Api::ALL.len()];

/// No fork happens while one of these exists.
pub(crate) struct Inside(());

impl Inside {
    pub(crate) fn enter() -> Self {
        loop {
            INSIDE.fetch_add(1, SeqCst);
            let inside = Self(());
            if FORKS.load(SeqCst) == 0 {
                return inside;
            }
            drop(inside);
            sleep(POLL);
        }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
    }
}

#[pyfunction]
pub(crate) fn before_fork(py: Python<'_>) {
    FORKS.fetch_add(1, SeqCst);
    py.detach(|| {
        while INSIDE.load(SeqCst) > 0 {
            sleep(POLL);
        }
    });
}

#[pyfunction]
pub(crate) fn after_fork_in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

#[pyfunction]
pub(crate) fn after_fork_in_child() {
    INSIDE.store(0, SeqCst);
    FORKS.store(0, SeqCst);
    for api in Api::ALL.into_iter().filter(|api| *api != Api::Cpu) {
        INHERITED[api as usize].store(internal::is_started(api), SeqCst);
    }
}

pub(crate) fn check_driver(api: Api) -> PyResult<()> {
    if !INHERITED[api as usize].load(SeqCst) {
        return Ok(());
    }
    let message = format!(
        "the {} driver was started before this process was forked, so it cannot be used\n\
         hint: use multiprocessing's `spawn` method, or fork before loading any module",
        api.as_str()
    );
    Err(raise(ErrorKind::Driver, message))
}

/// A shared handle that a forked child never frees, since that would call its parent's driver.
pub(crate) struct Owned<T: Clone> {
    pub(crate) handle: T,
    process: u32,
}

impl<T: Clone> From<T> for Owned<T> {
    fn from(handle: T) -> Self {
        Self { handle, process: std::process::id() }
    }
}

impl<T: Clone> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.handle.clone());
        }
    }
}
