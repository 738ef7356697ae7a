//! An alloc's network is set up before any task starts, and removed before the alloc ends.

use std::net::Ipv4Addr;

use orch_model::job::{Dns, NetworkMode};

use super::*;

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How many set-ups in a row may fail before the alloc does. While a task of it runs, there is no limit.
const MAX_FAILURES: u32 = 5;
/// About how long the tries take when each fails at its slowest.
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Default)]
pub(super) struct Wiring {
    stage: Stage,
    /// Whether any part of it may be on the host.
    exists: bool,
    failures: u32,
    /// When it is tried again after a failure.
    retry_at: Option<Duration>,
    until: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    /// This agent has not seen it whole.
    #[default]
    Unproven,
    /// An effect is unanswered.
    Changing,
    Up,
}

impl Wiring {
    pub fn deadline(&self) -> Option<Duration> {
        self.retry_at
    }

    pub fn tick(&mut self, now: Now) {
        self.retry_at.take_if(|due| *due <= now.steady);
    }

    fn may_change(&mut self, now: Now) -> bool {
        self.tick(now);
        self.stage != Stage::Changing && self.retry_at.is_none()
    }
}

impl Alloc {
    /// Takes over the network that an earlier agent made, so that its services keep their address.
    pub fn adopt_network(&mut self, address: Option<Ipv4Addr>) {
        self.wiring.exists = true;
        self.set_address(address);
    }

    pub fn is_wired(&self) -> bool {
        self.wiring.exists
    }

    fn set_address(&mut self, address: Option<Ipv4Addr>) {
        if let Some(spec) = self.spec.as_mut().filter(|spec| spec.address != address) {
            (spec.address, self.offers.version) = (address, None);
        }
    }

    /// Call it only once the alloc holds its ports, since the network leads them to it.
    pub fn await_network(&mut self, turn: &mut Turn) -> Hold {
        let (spec, first) = (self.spec.as_ref()?, self.tasks.first()?);
        let network = &spec.group().network;
        let is_hosts = network.mode == NetworkMode::Host && network.dns == Dns::default();
        if is_hosts || self.wiring.stage == Stage::Up {
            return None;
        }
        let has_use = self.closing.is_none() || self.has_trace() && !self.is_spent();
        if has_use && self.wiring.may_change(turn.now) {
            turn.effects.push(Effect::Wire(Start::new(first.attempt(self.id()), &self.order, spec, 0, turn.node)));
            (self.wiring.stage, self.wiring.exists) = (Stage::Changing, true);
        }
        Some((TaskWait::Network, Some(*self.wiring.until.get_or_insert(turn.now.wall + TIMEOUT))))
    }

    pub fn wired(&mut self, result: Result<Option<Ipv4Addr>, Name>, now: Now) {
        match result {
            Ok(address) => {
                self.wiring = Wiring { stage: Stage::Up, exists: true, ..Wiring::default() };
                self.set_address(address);
            }
            Err(reason) => {
                let reason = format!("its network could not be set up: {reason}");
                self.wiring_failed(&reason, now);
                if self.wiring.failures >= MAX_FAILURES && !self.is_active() {
                    let waiting = self.tasks.iter_mut().filter(|task| task.end().is_none());
                    waiting.for_each(|task| task.fail(now.wall, &reason));
                    self.wiring.retry_at = None;
                }
            }
        }
    }

    /// Has a spent alloc's network removed. Returns whether none of it is left.
    pub fn unwire(&mut self, turn: &mut Turn) -> bool {
        if self.wiring.exists && self.wiring.may_change(turn.now) {
            turn.effects.push(Effect::Unwire(self.id()));
            self.wiring.stage = Stage::Changing;
        }
        !self.wiring.exists
    }

    pub fn unwired(&mut self, result: Result<(), Name>, now: Now) {
        match result {
            Ok(()) => self.wiring = Wiring::default(),
            Err(reason) => self.wiring_failed(&format!("its network could not be removed yet: {reason}"), now),
        }
    }

    /// Only the first failure in a row is told, so that a lasting one does not fill the log.
    fn wiring_failed(&mut self, message: &str, now: Now) {
        let wiring = &mut self.wiring;
        (wiring.stage, wiring.retry_at) = (Stage::Unproven, Some(later(now, RETRY_PAUSE)));
        wiring.failures = wiring.failures.saturating_add(1);
        for task in self.tasks.iter_mut().filter(|_| wiring.failures == 1) {
            task.note(now.wall, TaskEventKind::Driver { message: message.into() }, News::IfItLasts);
        }
    }
}
