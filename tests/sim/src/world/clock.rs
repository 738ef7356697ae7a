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
    alarms: BTreeMap<AlarmId, Waker>,
    serial: u64,
}

type AlarmId = (Duration, u64);

/// Dropping it calls it off.
struct Alarm<'a>(&'a Clock, AlarmId);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.0.0.lock().alarms.remove(&self.1);
    }
}

impl Clock {
    pub fn now(&self) -> Duration {
        self.0.lock().now
    }

    pub fn wake_at(&self, due: Duration, waker: Waker) -> AlarmId {
        let mut timeline = self.0.lock();
        timeline.serial += 1;
        let id = (due, timeline.serial);
        timeline.alarms.insert(id, waker);
        id
    }

    /// Moves on to the next alarm and rings it. With none before `limit`, it moves on to that and returns false.
    pub fn advance(&self, limit: Duration) -> bool {
        let mut timeline = self.0.lock();
        let next = timeline.alarms.first_entry().filter(|alarm| alarm.key().0 <= limit).map(|it| it.remove_entry());
        timeline.now = next.as_ref().map_or(limit, |&((due, _), _)| due);
        next.map(|(_, waker)| waker.wake()).is_some()
    }

    pub async fn sleep(&self, wait: Duration) {
        let (due, mut alarm) = (self.now().saturating_add(wait), None);
        poll_fn(|context| {
            if self.now() >= due {
                return Poll::Ready(());
            }
            alarm.get_or_insert_with(|| Alarm(self, self.wake_at(due, context.waker().clone())));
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

/// Whoever changes something rings its bell, and those who wait on it look again.
#[derive(Default)]
pub struct Bell(Mutex<Vec<Waker>>);

impl Bell {
    pub fn ring(&self) {
        self.0.lock().drain(..).for_each(Waker::wake);
    }

    pub async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| {
            if let Some(found) = look() {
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
