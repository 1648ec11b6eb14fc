//! Sharing `--max-connections` between addresses.
//!
//! A fixed cap for each address would throttle a proxy or NAT, whose clients all share one. So an
//! address may use whatever is free, and on a full server a new connection evicts one from the
//! address that has the most.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Instant;

use futures_util::task::AtomicWaker;

use crate::rate::client_address;

pub(crate) struct Slots {
    max: usize,
    started: Instant,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    count: usize,
    by_address: HashMap<IpAddr, Vec<Arc<Status>>>,
}

#[derive(Default)]
struct Status {
    /// Microseconds from the server's start to the last traffic.
    used_at: AtomicU64,
    is_evicted: AtomicBool,
    task: AtomicWaker,
}

/// One connection's slot, which is freed on drop.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    address: IpAddr,
    status: Arc<Status>,
}

impl Slots {
    pub(crate) fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { max, started: Instant::now(), open: Mutex::default() })
    }

    /// `None` if the server is full, and this address has its share.
    pub(crate) fn take(self: &Arc<Self>, peer: IpAddr) -> Option<Slot> {
        let (address, mut open) = (client_address(peer), self.open());
        if open.count >= self.max {
            let held = open.by_address.get(&address).map_or(0, Vec::len);
            let (&largest, theirs) = open.by_address.iter().max_by_key(|(_, it)| it.len())?;
            // With a lead of one, two addresses would evict each other in turn.
            if theirs.len() <= held + 1 {
                return None;
            }
            let idlest = theirs.iter().min_by_key(|it| it.used_at.load(Ordering::Relaxed))?.clone();
            open.remove(largest, &idlest);
            idlest.is_evicted.store(true, Ordering::Release);
            idlest.task.wake();
            tracing::warn!(target: "server", address = %largest, "evicted by `--max-connections`");
        }
        let slot = Slot { slots: self.clone(), address, status: Arc::default() };
        slot.mark_used();
        open.by_address.entry(address).or_default().push(slot.status.clone());
        open.count += 1;
        Some(slot)
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Open {
    fn remove(&mut self, address: IpAddr, status: &Arc<Status>) {
        let Some(held) = self.by_address.get_mut(&address) else { return };
        let Some(position) = held.iter().position(|it| Arc::ptr_eq(it, status)) else { return };
        held.swap_remove(position);
        self.count -= 1;
        if held.is_empty() {
            self.by_address.remove(&address);
        }
    }
}

impl Slot {
    /// Fails once the connection is evicted, and wakes `task` when that happens.
    pub(crate) fn check(&self, task: &Waker) -> io::Result<()> {
        self.status.task.register(task);
        match self.status.is_evicted.load(Ordering::Acquire) {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }

    pub(crate) fn mark_used(&self) {
        let now = self.slots.started.elapsed().as_micros() as u64;
        self.status.used_at.store(now, Ordering::Relaxed);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.open().remove(self.address, &self.status);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_may_fill_the_server_only_until_others_come() {
        let slots = Slots::new(6);
        let take = |address: &str| slots.take(address.parse().unwrap());
        let is_open = |slot: &&Slot| slot.check(Waker::noop()).is_ok();
        let first: Vec<_> = (0..9).filter_map(|host| take(&format!("2001:db8::{host}"))).collect();
        assert_eq!(first.len(), 6);
        first[0].status.used_at.store(u64::MAX, Ordering::Relaxed);

        let second: Vec<_> = (0..9).filter_map(|_| take("192.0.2.1")).collect();
        assert_eq!((first.iter().filter(is_open).count(), second.len()), (3, 3));
        assert!(is_open(&&first[0]), "the busiest connection stays");
        assert!(take("::ffff:192.0.2.1").is_none() && take("2001:db8::1").is_none());
        assert!(take("2001:db8:0:1::1").is_some());

        drop((first, second));
        let open = slots.open();
        assert_eq!((open.count, open.by_address.len()), (0, 0));
    }
}
