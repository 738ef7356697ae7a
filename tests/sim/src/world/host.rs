//! One service's process: its clocks, its connection, and the faults that can befall it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use orch_model::{Name, Now, Timestamp};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Bell, Clock, Dice, Journal, Note};

/// What a correct wall clock reads as a run starts: the first moment of 2030.
pub const DAWN: Timestamp = Timestamp::from_nanos(1_893_456_000_000_000_000);

/// A handle on one life of the process, from a start to the next crash.
#[derive(Clone)]
pub struct Host {
    shared: Arc<Shared>,
    life: u32,
    born: Duration,
}

struct Shared {
    name: Name,
    clock: Clock,
    dice: Dice,
    journal: Journal,
    /// The life that is under way or comes next, and what ails it.
    state: Mutex<(u32, Ailments)>,
    crashed: Bell,
}

/// Each lasts until a moment of true time.
#[derive(Default)]
pub struct Ailments {
    pub down: Duration,
    pub frozen: Duration,
    pub cut_off: Duration,
    /// Its appends time out, and may land then, later or never. It misses some of its keepers' notices.
    pub flaky: Duration,
    /// What it reads from the log comes seconds late.
    pub lagging: Duration,
    /// How far its wall clock is off, in milliseconds.
    pub skew: i64,
    pub was_skewed: bool,
    pub fuse: Option<Fuse>,
    /// It finds its `state` deleted at its next start.
    pub amnesia: bool,
    /// It finds at its next start that the log was rewound.
    pub rejoins: bool,
    /// The log that it joins has kept its epoch.
    pub sees_rewind: bool,
    /// Its view misses every job's stop, which breaks a scheduler's reconciler. A crash cures it.
    pub blind: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Blow {
    Crash(Duration),
    Freeze(Duration),
}

/// A blow that falls when the process has passed `skip` points of a kind, and comes to the next.
#[derive(Debug, Clone, Copy)]
pub struct Fuse {
    pub at: Point,
    pub skip: usize,
    pub blow: Blow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    /// Just before or after anything that others can see: an append, a purge, a start, a kill.
    Effect,
    CompactionStep,
}

impl Host {
    pub fn new(name: Name, clock: Clock, dice: Dice, journal: Journal) -> Self {
        let shared = Shared { name, clock, dice, journal, state: Mutex::default(), crashed: Bell::default() };
        Self { shared: Arc::new(shared), life: 0, born: Duration::ZERO }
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
        let (time, skew) = (self.clock().now(), self.ailments().skew);
        Now { wall: Timestamp::from_nanos((DAWN + time).as_nanos() + skew * 1_000_000), steady: time - self.born }
    }

    pub fn is_alive(&self) -> bool {
        self.shared.state.lock().0 == self.life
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

    /// Whether a request that comes now is answered.
    pub fn is_reachable(&self) -> bool {
        self.is_alive() && !self.is_cut_off() && self.frozen_until().is_none()
    }

    /// The end of the last time that it could not be heard.
    pub fn silent_until(&self) -> Duration {
        let ailments = self.ailments();
        ailments.down.max(ailments.frozen).max(ailments.cut_off)
    }

    pub async fn sleep(&self, wait: Duration) {
        self.clock().sleep(wait).await;
    }

    /// The time that a message or a system call takes.
    pub async fn delay(&self) {
        self.sleep(self.dice().millis(if self.is_flaky() { 400 } else { 8 })).await;
    }

    /// How long from now it takes until more of the log arrives.
    pub fn reading_delay(&self) -> Duration {
        let (now, ailments) = (self.clock().now(), self.ailments());
        ailments.cut_off.saturating_sub(now) + self.dice().millis(if ailments.lagging > now { 6_000 } else { 8 })
    }

    /// Marks a point at which a fuse can blow.
    pub async fn pass(&self, point: Point) {
        match self.trigger_fault_at(point) {
            Some(Blow::Crash(_)) => pending().await,
            Some(Blow::Freeze(time)) => self.sleep(time).await,
            None => {}
        }
    }

    /// Like [`pass`](Self::pass), but the calling task runs on until it next waits. Returns the fault that was due.
    pub fn trigger_fault_at(&self, point: Point) -> Option<Blow> {
        let Fuse { blow, .. } = self.burn(point)?;
        self.strike(blow);
        Some(blow)
    }

    fn burn(&self, point: Point) -> Option<Fuse> {
        self.ailments().fuse.take_if(|fuse| {
            let blows = fuse.at == point && fuse.skip == 0;
            fuse.skip = fuse.skip.saturating_sub(usize::from(fuse.at == point));
            blows
        })
    }

    pub fn strike(&self, blow: Blow) {
        let (now, (life, ailments)) = (self.clock().now(), &mut *self.shared.state.lock());
        let what = match blow {
            Blow::Crash(time) => {
                *life += 1;
                (ailments.down, ailments.blind) = (now + time, false);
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

    /// Waits for this life to end and for the downtime to pass, and gives the next.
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
        Self { shared: Arc::clone(&self.shared), life: self.shared.state.lock().0, born: self.clock().now() }
    }
}
