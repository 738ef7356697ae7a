//! Runs one task at a time, in an order that the seed picks. One poll of one task is a *step*.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Host, World};

pub struct Task {
    /// The host whose process this task belongs to. The task freezes and dies with that process. A task without an
    /// owner is part of the world.
    pub owner: Option<Host>,
    pub future: Pin<Box<dyn Future<Output = ()>>>,
}

#[derive(Default)]
pub struct Executor {
    tasks: BTreeMap<u64, (Task, Waker)>,
    /// The tasks that have been woken. This is a set because tokio's `watch` wakes its waiters in a random order.
    ready: Arc<Mutex<BTreeSet<u64>>>,
    serial: u64,
}

struct TaskWaker {
    task: u64,
    ready: Arc<Mutex<BTreeSet<u64>>>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.ready.lock().insert(self.task);
    }
}

impl Executor {
    /// Takes one step, or returns false if there is none to take before the time `limit`.
    pub fn step(&mut self, world: &World, limit: Duration) -> bool {
        for task in world.spawned.take() {
            self.serial += 1;
            let waker = Waker::from(Arc::new(TaskWaker { task: self.serial, ready: Arc::clone(&self.ready) }));
            self.ready.lock().insert(self.serial);
            self.tasks.insert(self.serial, (task, waker));
        }
        while let Some(id) = self.next_ready(world, limit) {
            let Some((task, waker)) = self.tasks.get_mut(&id) else { continue };
            if let Some(until) = task.owner.as_ref().and_then(Host::frozen_until) {
                world.clock.wake_at(until, waker.clone());
                continue;
            }
            let has_crashed = task.owner.as_ref().is_some_and(|host| !host.is_alive());
            if has_crashed || task.future.as_mut().poll(&mut Context::from_waker(waker)).is_ready() {
                self.tasks.remove(&id);
            }
            return true;
        }
        false
    }

    fn next_ready(&self, world: &World, limit: Duration) -> Option<u64> {
        while self.ready.lock().is_empty() {
            if !world.clock.advance(limit) {
                return None;
            }
        }
        let mut ready = self.ready.lock();
        let chosen = if ready.len() == 1 { 0 } else { world.rng.below(ready.len()) };
        let id = *ready.iter().nth(chosen)?;
        ready.take(&id)
    }
}
