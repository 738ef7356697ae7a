//! Simulated time, and the ways to wait in it. Time stands still until every task is waiting.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;

/// The true time since the start of the run. Clones share it.
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<Timeline>>);

#[derive(Default)]
struct Timeline {
    now: Duration,
    timers: BTreeMap<TimerId, Waker>,
    serial: u64,
}

type TimerId = (Duration, u64);

/// A pending timer. Dropping it cancels the timer.
struct Timer<'a>(&'a Clock, TimerId);

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.0.0.lock().timers.remove(&self.1);
    }
}

impl Clock {
    pub fn now(&self) -> Duration {
        self.0.lock().now
    }

    pub fn wake_at(&self, due: Duration, waker: Waker) -> TimerId {
        let mut timeline = self.0.lock();
        timeline.serial += 1;
        let id = (due, timeline.serial);
        timeline.timers.insert(id, waker);
        id
    }

    /// Moves the time to the next timer, and fires it. If there is none before `limit`, it moves the time to `limit`
    /// and returns false.
    pub fn advance(&self, limit: Duration) -> bool {
        let mut timeline = self.0.lock();
        let next =
            timeline.timers.first_entry().filter(|timer| timer.key().0 <= limit).map(|entry| entry.remove_entry());
        timeline.now = next.as_ref().map_or(limit, |&((due, _), _)| due);
        let Some((_, waker)) = next else { return false };
        waker.wake();
        true
    }

    pub async fn sleep(&self, wait: Duration) {
        let due = self.now().saturating_add(wait);
        let mut timer = None;
        poll_fn(|context| {
            if self.now() >= due {
                return Poll::Ready(());
            }
            timer.get_or_insert_with(|| Timer(self, self.wake_at(due, context.waker().clone())));
            Poll::Pending
        })
        .await;
    }

    pub async fn timeout<T>(&self, wait: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), pin!(self.sleep(wait))).await {
            Either::Left((done, _)) => Some(done),
            Either::Right(_) => None,
        }
    }
}

/// Wakes the tasks that wait for a condition. Whoever changes the condition must notify them.
#[derive(Default)]
pub struct Notifier(Mutex<Vec<Waker>>);

impl Notifier {
    pub fn notify(&self) {
        for waker in self.0.lock().drain(..) {
            waker.wake();
        }
    }

    /// Waits until `condition` returns a value. It is called at once, and again after each notification.
    pub async fn until<T>(&self, mut condition: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| {
            if let Some(found) = condition() {
                return Poll::Ready(found);
            }
            let mut waiters = self.0.lock();
            if !waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
                waiters.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}
