//! Decides what runs where, with no I/O.
//!
//! A view of the log and the time go into the [`Scheduler`], and a draft comes out. It plans from the current state and
//! never from the event that has just happened. So a lost draft costs nothing but time, and taking over from another
//! scheduler needs no special handling.
//!
//! The scheduler works in *rounds*. A round holds the plans for as many queued jobs as fit in one draft.
//!
//! Each module uses only those below it:
//!
//! - `forecast` runs the rest on a copy of the cluster, for `orchctl whatif` and to plan a rebalance.
//! - `leader` wins the election, watches the nodes, and chooses which jobs to look at in each round.
//! - `reconcile` compares what one job wants with the allocs that it has, and decides what to place, update and stop.
//! - `placement` chooses a node for each new alloc.
//! - `round` packs the decisions into one atomic batch.

#![deny(clippy::disallowed_methods)]

mod forecast;
mod leader;
mod placement;
mod reconcile;
mod round;
#[cfg(test)]
mod tests;

use std::time::Duration;

use orch_model::Name;

pub use self::forecast::{forecast, plan_rebalance};
pub use self::leader::{Probe, Scheduler, dry_run, is_costly_to_dry_run, reply_to_heartbeat};

#[derive(Debug, Clone)]
pub struct Config {
    pub name: Name,
    /// How long a node may be silent before it is marked down.
    pub node_grace: Duration,
    /// How long a node may be down before its allocs are marked as lost. An alloc is lost sooner if it is replaced, and
    /// a `disconnect` block can set another time.
    pub lost_after: Duration,
    /// How long a node may leave an orphan unrepaired before the node is made ineligible and the orphaned alloc is
    /// marked as lost.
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

    /// A node sends four heartbeats in each grace period, and stays up if any one of them arrives.
    fn heartbeat_interval(&self) -> Duration {
        self.node_grace / 4
    }
}
