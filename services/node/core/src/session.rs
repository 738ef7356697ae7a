//! The node's standing with the scheduler: whether its orders are known to be whole, and when to ask for them again.

use std::time::Duration;

use orch_model::id::{OrderCount, RegistrationId};
use orch_model::live::KnownNode;
use orch_model::{Entropy, Now};

use super::{jittered, later};

/// How long a registration waits for its sync, while a scheduler answers heartbeats. It doubles with each that goes
/// unanswered, so that a slow scheduler catches up.
const FIRST_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the node's view and the scheduler's may differ before that is more than lag.
const LAG_ALLOWANCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub(super) struct Session {
    pub registration: RegistrationId,
    stage: Stage,
    patience: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unsent,
    Sending,
    Unanswered { give_up: Duration },
    Synced { doubt: Option<Doubt> },
}

/// A heartbeat reply that was ahead of the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Doubt {
    orders: OrderCount,
    until: Duration,
}

impl Session {
    pub fn new(entropy: &mut Entropy) -> Self {
        Self { registration: RegistrationId::random(entropy), stage: Stage::Unsent, patience: FIRST_TIMEOUT }
    }

    pub fn is_synced(&self) -> bool {
        matches!(self.stage, Stage::Synced { .. })
    }

    pub fn is_unsent(&self) -> bool {
        self.stage == Stage::Unsent
    }

    pub fn renew(&mut self, entropy: &mut Entropy) {
        *self = Self { patience: self.patience, ..Self::new(entropy) };
    }

    pub fn sending(&mut self) {
        self.stage = Stage::Sending;
    }

    /// The answer can overtake the news that the registration landed.
    pub fn sent(&mut self, landed: bool, now: Now, entropy: &mut Entropy) {
        if self.stage == Stage::Sending {
            let give_up = later(now, jittered(self.patience, entropy));
            self.stage = if landed { Stage::Unanswered { give_up } } else { Stage::Unsent };
        }
    }

    pub fn synced(&mut self) {
        (self.stage, self.patience) = (Stage::Synced { doubt: None }, FIRST_TIMEOUT);
    }

    /// `seen` is the count of the last assign record that the node has read.
    pub fn heard(&mut self, standing: Option<KnownNode>, seen: OrderCount, now: Now, entropy: &mut Entropy) {
        let renew = match (&mut self.stage, standing) {
            (Stage::Unsent | Stage::Sending, _) => false,
            (&mut Stage::Unanswered { give_up }, _) if now.steady < give_up => false,
            (Stage::Unanswered { .. }, _) => {
                self.patience = (self.patience * 2).min(LONGEST_TIMEOUT);
                true
            }
            // The first such reply may have been made before the registration landed.
            (Stage::Synced { doubt }, None) => {
                doubt.replace(Doubt { orders: OrderCount::ZERO, until: later(now, LAG_ALLOWANCE) }).is_some()
            }
            (Stage::Synced { doubt }, Some(standing)) => {
                let current = standing.registration == self.registration;
                let open = |orders| !current || seen < orders;
                let fresh = Doubt { orders: standing.orders, until: later(now, LAG_ALLOWANCE) };
                *doubt = doubt.filter(|doubt| open(doubt.orders)).or(open(fresh.orders).then_some(fresh));
                // A reply with a lower count than the node's was made before the sync that lifted the mark.
                let down = standing.down && current && standing.orders >= seen;
                down || doubt.is_some_and(|doubt| doubt.until <= now.steady)
            }
        };
        if renew {
            self.renew(entropy);
        }
    }
}
