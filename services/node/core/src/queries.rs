//! What the agent can read of the core's state.

use orch_model::AllocId;
use orch_model::node::NodeInfo;
use orch_state::orders::Orders;

use crate::{AttemptSpec, Core};

/// Whether a task can still write to its log files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogStatus {
    Open,
    Closed,
    /// The task's `logs` block has `disabled = true`.
    Disabled,
    NoSuchTask,
    /// The core does not run the alloc, but the alloc's directory may still be there.
    Unknown {
        /// Whether a process of the alloc may still write to the files.
        may_grow: bool,
    },
}

impl Core {
    pub fn info(&self) -> &NodeInfo {
        &self.settings.info
    }

    pub fn orders(&self) -> &Orders {
        &self.orders
    }

    /// Whether a sync has answered the latest registration.
    pub fn is_synced(&self) -> bool {
        self.session.is_synced()
    }

    /// Whether the node has, or is about to have, a task's process or a resource that an alloc's hook must tear down.
    pub fn runs_anything(&self) -> bool {
        self.untracked.any_live()
            || self
                .allocs
                .iter()
                .any(|(&id, tracked)| tracked.alloc.is_active() || self.shared.hook_calls.has_resources(id))
    }

    pub fn live_allocs(&self) -> usize {
        self.allocs.values().filter(|tracked| tracked.alloc.ended().is_none()).count()
    }

    /// Whether every change to an alloc is in the log.
    pub fn has_reported(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn log_status(&self, alloc: AllocId, task: &str) -> LogStatus {
        match self.allocs.get(&alloc) {
            Some(tracked) => tracked.alloc.log_status(task),
            None => LogStatus::Unknown { may_grow: !self.is_synced() || self.untracked.has_live(alloc) },
        }
    }

    /// The running attempts of one alloc.
    pub fn running(&self, id: AllocId) -> Vec<AttemptSpec> {
        self.allocs.get(&id).map(|tracked| tracked.alloc.running_attempts(&self.shared.node)).unwrap_or_default()
    }

    pub fn all_running(&self) -> impl Iterator<Item = AttemptSpec> {
        self.allocs.values().flat_map(|tracked| tracked.alloc.running_attempts(&self.shared.node))
    }
}
