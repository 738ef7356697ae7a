//! A job's last rebalance: the request, and how it ended.

use std::sync::Arc;

use orch_model::rebalance::{Rebalance, RebalanceOutcome};
use orch_model::record::Stamp;
use orch_model::{Incarnation, Index};
use serde::{Deserialize, Serialize};

use super::{Cluster, Job};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RebalanceRow {
    pub request: Arc<Rebalance>,
    pub requested: Stamp,
    /// The last `RebalanceEnded`. It is about an earlier request if it raced with this one, so read it through
    /// [`Self::end`].
    pub(super) last_end: Option<RebalanceEnd>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RebalanceEnd {
    pub request: Index,
    pub outcome: RebalanceOutcome,
    pub moved: u32,
}

impl RebalanceRow {
    pub fn end(&self) -> Option<RebalanceEnd> {
        self.last_end.filter(|end| end.request == self.requested.index)
    }

    pub fn is_active(&self) -> bool {
        self.end().is_none()
    }
}

impl Cluster {
    /// Whether the job's latest version has not taken over yet: it has had no plan, waits for its dependencies, has a
    /// deployment under way, or has allocs of other versions beside it. Such a job is not rebalanced.
    pub fn is_rolling_out(&self, job: &Job) -> bool {
        let incarnation = job.incarnation();
        let submitted = job.latest.submitted.index;
        !job.latest.may_start()
            || self.open_evals(incarnation).any(|eval| eval.created.index == submitted)
            || self.deployments_of(incarnation).any(|deployment| deployment.is_active())
            || self.allocs_of(incarnation).any(|alloc| alloc.is_live() && alloc.version() != job.version())
    }

    pub fn last_rebalance(&self, incarnation: Incarnation) -> Option<&RebalanceRow> {
        self.rows.rebalances.get(&incarnation).map(AsRef::as_ref)
    }

    pub fn active_rebalance(&self, incarnation: Incarnation) -> Option<&RebalanceRow> {
        self.last_rebalance(incarnation).filter(|row| row.is_active())
    }

    pub fn active_rebalances(&self) -> impl Iterator<Item = &RebalanceRow> {
        self.rows.rebalances.values().map(AsRef::as_ref).filter(|row| row.is_active())
    }
}
