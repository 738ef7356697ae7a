//! Decides what runs where.
//!
//! The [`Scheduler`] is a pure core: a view of the log and the time go in, and a draft comes out. It plans from how
//! things stand and never from what just happened, so a draft that is lost costs nothing but time, and taking over from
//! another scheduler is the everyday path.
//!
//! `leader` chooses what to look at and packs the decisions into atomic batches, `plan` works out what one job needs, and
//! `fleet` finds it room.

#![deny(clippy::disallowed_methods)]

mod fleet;
mod leader;
mod plan;
mod round;
#[cfg(test)]
mod tests;

use std::time::Duration;

use orch_model::Name;

pub use self::leader::cost::is_costly_to_forecast;
pub use self::leader::{Probe, Scheduler, answer_heartbeat, dry_run};

#[derive(Debug, Clone)]
pub struct Config {
    pub name: Name,
    /// How long a node may be silent before it is down.
    pub node_grace: Duration,
    /// How long after that its allocs are lost, unless they are replaced first or their job says otherwise.
    pub lost_after: Duration,
    /// How long a node may leave an orphan unrepaired before it is given up on.
    pub orphan_timeout: Duration,
}

impl Config {
    pub const NODE_GRACE: Duration = Duration::from_secs(20);
    pub const LOST_AFTER: Duration = Duration::from_hours(1);
    pub const ORPHAN_TIMEOUT: Duration = Duration::from_secs(600);

    pub fn named(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            node_grace: Self::NODE_GRACE,
            lost_after: Self::LOST_AFTER,
            orphan_timeout: Self::ORPHAN_TIMEOUT,
        }
    }

    /// A node may miss all but one of the heartbeats in its grace.
    fn heartbeat_interval(&self) -> Duration {
        self.node_grace / 4
    }
}
