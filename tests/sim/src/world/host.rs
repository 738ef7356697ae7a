//! One service's process: its clocks, its connection, and the faults that can be injected into it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use orch_model::{Name, Now, Timestamp};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Bell, Clock, Dice, Journal, Note};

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
    dice: Dice,
    journal: Journal,
    /// The number of the current or next run, and the host's faults.
    state: Mutex<(u32, Ailments)>,
    crashed: Bell,
}

/// A host's active faults. A field that is a `Duration` holds the true time at which that fault ends.
#[derive(Default)]
pub struct Ailments {
    pub down: Duration,
    pub frozen: Duration,
    pub cut_off: Duration,
    /// The host's appends time out, and may land then, later or never. A node also misses some of its keepers' notices.
    pub flaky: Duration,
    /// What the host reads from the log arrives seconds late.
    pub lagging: Duration,
    /// How far the host's wall clock is off, in milliseconds.
    pub skew: i64,
    pub was_skewed: bool,
    pub fuse: Option<Fuse>,
    /// Whether the process finds its `state` deleted at its next start.
    pub amnesia: bool,
    /// Whether the agent finds at its next start that the log was rewound.
    pub rejoins: bool,
    /// Whether that rewound log has kept its epoch.
    pub sees_rewind: bool,
    /// Whether the host's view misses every job's stop, as with a broken reconciler. A crash ends this.
    pub blind: bool,
}

/// A crash or a freeze of a process, with its duration.
#[derive(Debug, Clone, Copy)]
pub enum Blow {
    Crash(Duration),
    Freeze(Duration),
}

/// A crash or freeze that comes when the process has passed `skip` points of a kind, and reaches the next.
#[derive(Debug, Clone, Copy)]
pub struct Fuse {
    pub at: Point,
    pub skip: usize,
    pub blow: Blow,
}

/// A kind of point in a process's work at which a fault can be triggered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    /// Just before or after anything that others can see: an append, a purge, a start or a kill.
    Effect,
    CompactionStep,
}

impl Host {
    pub fn new(name: Name, clock: Clock, dice: Dice, journal: Journal) -> Self {
        let shared = Shared { name, clock, dice, journal, state: Mutex::default(), crashed: Bell::default() };
        Self { shared: Arc::new(shared), run_number: 0, started_at: Duration::ZERO }
    }

    pub fn name(&self) -> &Name {
        &self.shared.name
    }

    pub fn dice(&self) -> &Dice {
        &self.shared.dice
    }

    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    pub fn ailments(&self) -> MappedMutexGuard<'_, Ailments> {
        MutexGuard::map(self.shared.state.lock(), |(_, ailments)| ailments)
    }

    pub fn now(&self) -> Now {
        let time = self.clock().now();
        let skew = self.ailments().skew;
        Now {
            wall: Timestamp::from_nanos((START_TIME + time).as_nanos() + skew * 1_000_000),
            steady: time - self.started_at,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.shared.state.lock().0 == self.run_number
    }

    pub fn frozen_until(&self) -> Option<Duration> {
        Some(self.ailments().frozen).filter(|&until| until > self.clock().now())
    }

    pub fn is_cut_off(&self) -> bool {
        self.ailments().cut_off > self.clock().now()
    }

    pub fn is_flaky(&self) -> bool {
        self.ailments().flaky > self.clock().now()
    }

    /// Whether the process would reply to a request now.
    pub fn is_reachable(&self) -> bool {
        self.is_alive() && !self.is_cut_off() && self.frozen_until().is_none()
    }

    /// The true time at which the host's last crash, freeze or partition ends.
    pub fn silent_until(&self) -> Duration {
        let ailments = self.ailments();
        ailments.down.max(ailments.frozen).max(ailments.cut_off)
    }

    pub async fn sleep(&self, wait: Duration) {
        self.clock().sleep(wait).await;
    }

    /// Sleeps for the random time that a message or a system call takes.
    pub async fn delay(&self) {
        self.sleep(self.dice().millis(if self.is_flaky() { 400 } else { 8 })).await;
    }

    /// How long it takes, from now, until more of the log arrives.
    pub fn reading_delay(&self) -> Duration {
        let now = self.clock().now();
        let ailments = self.ailments();
        ailments.cut_off.saturating_sub(now) + self.dice().millis(if ailments.lagging > now { 6_000 } else { 8 })
    }

    /// Marks a point at which a pending fault can be triggered. After a crash, this never returns.
    pub async fn pass(&self, point: Point) {
        match self.trigger_fault_at(point) {
            Some(Blow::Crash(_)) => pending().await,
            Some(Blow::Freeze(time)) => self.sleep(time).await,
            None => {}
        }
    }

    /// Like [`pass`](Self::pass), but the calling task runs on until it next waits. Returns the fault that was due.
    pub fn trigger_fault_at(&self, point: Point) -> Option<Blow> {
        let Fuse { blow, .. } = self.take_due_fault(point)?;
        self.strike(blow);
        Some(blow)
    }

    fn take_due_fault(&self, point: Point) -> Option<Fuse> {
        self.ailments().fuse.take_if(|fuse| {
            let is_due = fuse.at == point && fuse.skip == 0;
            fuse.skip = fuse.skip.saturating_sub(usize::from(fuse.at == point));
            is_due
        })
    }

    pub fn strike(&self, blow: Blow) {
        let now = self.clock().now();
        let (run_number, ailments) = &mut *self.shared.state.lock();
        let what = match blow {
            Blow::Crash(time) => {
                *run_number += 1;
                ailments.down = now + time;
                ailments.blind = false;
                ailments.frozen = ailments.frozen.min(now);
                self.shared.crashed.ring();
                "crashes"
            }
            Blow::Freeze(time) => {
                ailments.frozen = ailments.frozen.max(now + time);
                "freezes"
            }
        };
        self.shared.journal.add(Note::Remark(format!("{} {what}", self.name())));
    }

    /// Waits for this run to crash and for the downtime to pass, and returns the next run.
    pub async fn next_life(&self) -> Self {
        self.shared.crashed.until(|| (!self.is_alive()).then_some(())).await;
        loop {
            let left = self.ailments().down.saturating_sub(self.clock().now());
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
