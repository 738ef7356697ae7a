//! Shares a scarce resource, such as threads or memory, fairly among jobs or clients.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A semaphore of which no owner, identified by a `K`, can hold more than a fixed share.
///
/// An owner first queues on a semaphore of its own, which has its share of permits, and only then on the common one. So
/// however many permits one owner requests, no more than its share is ever queued ahead of another owner.
pub struct FairSemaphore<K> {
    all: Arc<Semaphore>,
    share: u32,
    /// Each owner's own semaphore, which lives for as long as the owner holds or awaits a permit.
    shares: Mutex<HashMap<K, Weak<Semaphore>>>,
    waiting: AtomicUsize,
}

/// Dropping this releases the permits.
#[must_use]
pub struct Permit {
    _all: OwnedSemaphorePermit,
    _share: OwnedSemaphorePermit,
}

/// Counts one waiting task until it is dropped.
struct Waiter<'a>(&'a AtomicUsize);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<K: Hash + Eq> FairSemaphore<K> {
    /// `all` is the total number of permits, and `share` is the most that one owner may hold.
    pub fn new(all: usize, share: usize) -> Self {
        let share = u32::try_from(share.min(all)).unwrap_or(u32::MAX);
        Self { all: Arc::new(Semaphore::new(all)), share, shares: Mutex::default(), waiting: AtomicUsize::new(0) }
    }

    pub async fn acquire(&self, owner: K) -> Permit {
        self.acquire_many(owner, 1).await
    }

    /// Acquires `units` permits, or the owner's whole share if that is less.
    pub async fn acquire_many(&self, owner: K, units: usize) -> Permit {
        const OPEN: &str = "the semaphores are never closed";
        let units = u32::try_from(units).unwrap_or(u32::MAX).min(self.share);
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiter = Waiter(&self.waiting);
        let share = self.share_of(owner).acquire_many_owned(units).await.expect(OPEN);
        Permit { _all: Arc::clone(&self.all).acquire_many_owned(units).await.expect(OPEN), _share: share }
    }

    pub fn try_acquire(&self, owner: K) -> Option<Permit> {
        let share = self.share_of(owner).try_acquire_owned().ok()?;
        Some(Permit { _all: Arc::clone(&self.all).try_acquire_owned().ok()?, _share: share })
    }

    /// Whether any task is waiting for a permit.
    pub fn is_contended(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    fn share_of(&self, owner: K) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.get(&owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            if shares.len() == shares.capacity() {
                shares.retain(|_, share| share.strong_count() > 0);
            }
            let share = Arc::new(Semaphore::new(self.share as usize));
            shares.insert(owner, Arc::downgrade(&share));
            share
        })
    }
}

/// Lowers the CPU priority of the calling thread, and of the threads that it starts, to about a third of the normal
/// weight. This cannot be undone.
pub fn lower_thread_priority() {
    if let Err(error) = rustix::process::nice(5) {
        tracing::debug!(%error, "a thread for costly work keeps its priority");
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_owners_backlog_is_never_ahead_of_another_owner() {
        let semaphore = FairSemaphore::new(1, 1);
        let first = semaphore.try_acquire("busy").unwrap();
        let mut backlog: Vec<_> = (0..100).map(|_| semaphore.acquire("busy").boxed()).collect();
        assert!(backlog.iter_mut().all(|waiting| waiting.now_or_never().is_none()));
        let mut other = semaphore.acquire("other").boxed();
        assert!((&mut other).now_or_never().is_none() && semaphore.is_contended());
        drop(first);
        assert!(backlog.iter_mut().all(|waiting| waiting.now_or_never().is_none()));
        assert!(other.now_or_never().is_some());
        drop(backlog);
        assert!(!semaphore.is_contended());
    }

    #[test]
    fn an_owner_has_only_its_share_and_is_forgotten_afterwards() {
        let semaphore = FairSemaphore::new(3, 2);
        let held = [0, 0, 0, 1, 2].map(|owner| semaphore.try_acquire(owner));
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(held);
        assert!((0..10_000).all(|owner| semaphore.try_acquire(owner).is_some()));
        assert!(semaphore.shares.lock().len() < 100);
    }
}
