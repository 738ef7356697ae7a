//! The node's session with the scheduler: whether its orders are known to be complete, and when to register again to
//! get a new sync.

use std::time::Duration;

use orch_model::id::{OrderCount, RegistrationId};
use orch_model::live::KnownNode;
use orch_model::{Entropy, Now};

use crate::time::{jittered, later};

/// How long a registration waits for its sync while a scheduler replies to heartbeats. The timeout doubles with each
/// registration that goes unanswered, so that a slow scheduler can catch up.
const FIRST_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the node and the scheduler may disagree about the registration or the count of orders, before the node
/// registers again. A shorter disagreement can be mere lag.
const LAG_ALLOWANCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub registration: RegistrationId,
    stage: Stage,
    timeout: Duration,
}

/// How far the current registration has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unsent,
    Sending,
    /// It is in the log, and awaits its sync. At `give_up` the node registers again.
    Unanswered {
        give_up: Duration,
    },
    Synced {
        mismatch: Option<Mismatch>,
    },
}

/// A heartbeat reply has disagreed with the node: it named another registration or none, or it counted `orders` that
/// the node has not all read. The node registers again unless that is resolved by `until`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Mismatch {
    orders: OrderCount,
    until: Duration,
}

impl Session {
    pub fn new(entropy: &mut Entropy) -> Self {
        Self { registration: RegistrationId::random(entropy), stage: Stage::Unsent, timeout: FIRST_TIMEOUT }
    }

    pub fn is_synced(&self) -> bool {
        matches!(self.stage, Stage::Synced { .. })
    }

    pub fn is_unsent(&self) -> bool {
        self.stage == Stage::Unsent
    }

    /// Begins a new registration.
    pub fn renew(&mut self, entropy: &mut Entropy) {
        *self = Self { timeout: self.timeout, ..Self::new(entropy) };
    }

    pub fn sending(&mut self) {
        self.stage = Stage::Sending;
    }

    /// The registration is in the log. Its sync can arrive before the node learns this.
    pub fn appended(&mut self, now: Now, entropy: &mut Entropy) {
        if self.stage == Stage::Sending {
            self.stage = Stage::Unanswered { give_up: later(now, jittered(self.timeout, entropy)) };
        }
    }

    pub fn send_failed(&mut self) {
        if self.stage == Stage::Sending {
            self.stage = Stage::Unsent;
        }
    }

    pub fn synced(&mut self) {
        self.stage = Stage::Synced { mismatch: None };
        self.timeout = FIRST_TIMEOUT;
    }

    /// Registers again if the scheduler's view shows that the node's orders may be incomplete. `known` is what the
    /// scheduler knows of the node, and `seen` is the sequence number of the last record of orders that the node has
    /// read.
    pub fn heartbeat_replied(&mut self, known: Option<KnownNode>, seen: OrderCount, now: Now, entropy: &mut Entropy) {
        let renew = match (&mut self.stage, known) {
            (Stage::Unsent | Stage::Sending, _) => false,
            (&mut Stage::Unanswered { give_up }, _) if now.steady < give_up => false,
            (Stage::Unanswered { .. }, _) => {
                self.timeout = (self.timeout * 2).min(LONGEST_TIMEOUT);
                true
            }
            // The scheduler does not know the node. The first such reply may have been made before the registration
            // landed.
            (Stage::Synced { mismatch }, None) => {
                mismatch.replace(Mismatch { orders: OrderCount::ZERO, until: later(now, LAG_ALLOWANCE) }).is_some()
            }
            (Stage::Synced { mismatch }, Some(known)) => {
                let is_current = known.registration == self.registration;
                let is_unresolved = |orders| !is_current || seen < orders;
                let fresh = Mismatch { orders: known.orders, until: later(now, LAG_ALLOWANCE) };
                *mismatch = mismatch
                    .filter(|mismatch| is_unresolved(mismatch.orders))
                    .or(is_unresolved(fresh.orders).then_some(fresh));
                // A reply that counts fewer orders than the node has read is out of date. It may call the node down
                // from before the sync that marked it up again.
                let down = known.down && is_current && known.orders >= seen;
                down || mismatch.is_some_and(|mismatch| mismatch.until <= now.steady)
            }
        };
        if renew {
            self.renew(entropy);
        }
    }
}
