//! One service's process: its clocks, its connection, and the faults that can be injected into it. The *true time* is
//! that of the simulation's [`Clock`], which no fault can skew.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use orch_model::{Name, Now, Timestamp};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Clock, Journal, Note, Notifier, Rng};

/// What a correct wall clock reads as a run starts: the first moment of 2030.
pub const START_TIME: Timestamp = Timestamp::from_nanos(1_893_456_000_000_000_000);

/// A handle on one run of a host's process, from a start to the next crash.
#[derive(Clone)]
pub struct Host {
    shared: Arc<Shared>,
    run_number: u32,
    started_at: Duration,
}

struct Shared {
    name: Name,
    clock: Clock,
    rng: Rng,
    journal: Journal,
    /// The number of the current or next run, and the host's faults.
    state: Mutex<(u32, HostFaults)>,
    crashed: Notifier,
}

/// A host's active faults. A field that is a `Duration` holds the true time at which that fault ends.
#[derive(Default)]
pub struct HostFaults {
    /// The process has crashed, and has not started again yet.
    pub down: Duration,
    /// The process is paused, as by `SIGSTOP`.
    pub frozen: Duration,
    /// The host is partitioned from the network.
    pub cut_off: Duration,
    /// The host's appends time out, and may be stored at once, later or never. A node also misses some of its keepers'
    /// notifications that a task has exited.
    pub flaky: Duration,
    /// What the host reads from the log arrives seconds late.
    pub lagging: Duration,
    /// How far the host's wall clock is off, in milliseconds.
    pub skew: i64,
    pub was_skewed: bool,
    pub pending_fault: Option<PendingFault>,
    /// Whether the process finds its `state` deleted at its next start.
    pub loses_state: bool,
    /// Whether the agent finds at its next start that the log was rewound.
    pub rejoins: bool,
    /// Whether that rewound log has kept its epoch.
    pub sees_rewind: bool,
    /// Whether the host's view misses every job's stop, as with a broken reconciler. A crash ends this.
    pub blind: bool,
}

/// A crash or a freeze of a process, with its duration.
#[derive(Debug, Clone, Copy)]
pub enum Interruption {
    Crash(Duration),
    Freeze(Duration),
}

/// A crash or freeze that is set to come later: the process passes `skip` points of the kind `at`, and the fault comes
/// at the next.
#[derive(Debug, Clone, Copy)]
pub struct PendingFault {
    pub at: Point,
    pub skip: usize,
    pub interruption: Interruption,
}

/// A kind of point in a process's work at which a fault can be triggered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    /// Just before or after anything that others can see: an append, a purge, a start or a kill.
    Effect,
    CompactionStep,
}

impl Host {
    pub fn new(name: Name, clock: Clock, rng: Rng, journal: Journal) -> Self {
        let shared = Shared { name, clock, rng, journal, state: Mutex::default(), crashed: Notifier::default() };
        Self { shared: Arc::new(shared), run_number: 0, started_at: Duration::ZERO }
    }

    pub fn name(&self) -> &Name {
        &self.shared.name
    }

    pub fn rng(&self) -> &Rng {
        &self.shared.rng
    }

    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    pub fn faults(&self) -> MappedMutexGuard<'_, HostFaults> {
        MutexGuard::map(self.shared.state.lock(), |(_, faults)| faults)
    }

    pub fn now(&self) -> Now {
        let time = self.clock().now();
        let skew = self.faults().skew;
        Now {
            wall: Timestamp::from_nanos((START_TIME + time).as_nanos() + skew * 1_000_000),
            steady: time - self.started_at,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.shared.state.lock().0 == self.run_number
    }

    pub fn frozen_until(&self) -> Option<Duration> {
        Some(self.faults().frozen).filter(|&until| until > self.clock().now())
    }

    pub fn is_cut_off(&self) -> bool {
        self.faults().cut_off > self.clock().now()
    }

    pub fn is_flaky(&self) -> bool {
        self.faults().flaky > self.clock().now()
    }

    /// Whether the process would reply to a request now.
    pub fn is_reachable(&self) -> bool {
        self.is_alive() && !self.is_cut_off() && self.frozen_until().is_none()
    }

    /// The true time at which the host's last crash, freeze or partition ends.
    pub fn unreachable_until(&self) -> Duration {
        let faults = self.faults();
        faults.down.max(faults.frozen).max(faults.cut_off)
    }

    pub async fn sleep(&self, wait: Duration) {
        self.clock().sleep(wait).await;
    }

    /// Sleeps for the random time that a message or a system call takes.
    pub async fn delay(&self) {
        self.sleep(self.rng().millis(if self.is_flaky() { 400 } else { 8 })).await;
    }

    /// How long it takes, from now, until more of the log arrives.
    pub fn reading_delay(&self) -> Duration {
        let now = self.clock().now();
        let faults = self.faults();
        faults.cut_off.saturating_sub(now) + self.rng().millis(if faults.lagging > now { 6_000 } else { 8 })
    }

    /// Marks a point at which a pending fault can be triggered. After a crash, this never returns.
    pub async fn reach_point(&self, point: Point) {
        match self.trigger_fault_at(point) {
            Some(Interruption::Crash(_)) => pending().await,
            Some(Interruption::Freeze(time)) => self.sleep(time).await,
            None => {}
        }
    }

    /// Like [`reach_point`](Self::reach_point), but the calling task runs on until it next waits. Returns the fault
    /// that was due.
    pub fn trigger_fault_at(&self, point: Point) -> Option<Interruption> {
        let PendingFault { interruption, .. } = self.take_due_fault(point)?;
        self.interrupt(interruption);
        Some(interruption)
    }

    fn take_due_fault(&self, point: Point) -> Option<PendingFault> {
        self.faults().pending_fault.take_if(|pending_fault| {
            let is_due = pending_fault.at == point && pending_fault.skip == 0;
            pending_fault.skip = pending_fault.skip.saturating_sub(usize::from(pending_fault.at == point));
            is_due
        })
    }

    pub fn interrupt(&self, interruption: Interruption) {
        let now = self.clock().now();
        let (run_number, faults) = &mut *self.shared.state.lock();
        let what = match interruption {
            Interruption::Crash(time) => {
                *run_number += 1;
                faults.down = now + time;
                faults.blind = false;
                faults.frozen = faults.frozen.min(now);
                self.shared.crashed.notify();
                "crashes"
            }
            Interruption::Freeze(time) => {
                faults.frozen = faults.frozen.max(now + time);
                "freezes"
            }
        };
        self.shared.journal.add(Note::Remark(format!("{} {what}", self.name())));
    }

    /// Waits for this run to crash and for the downtime to pass, and returns the next run.
    pub async fn next_run(&self) -> Self {
        self.shared.crashed.until(|| (!self.is_alive()).then_some(())).await;
        loop {
            let left = self.faults().down.saturating_sub(self.clock().now());
            if left.is_zero() {
                break;
            }
            self.sleep(left).await;
        }
        self.shared.journal.add(Note::Remark(format!("{} starts again", self.name())));
        Self {
            shared: Arc::clone(&self.shared),
            run_number: self.shared.state.lock().0,
            started_at: self.clock().now(),
        }
    }
}
