//! When each part of the cluster last changed. The scheduler and blocking queries use this to find out what is new.

use orch_model::variable::VariableKey;
use orch_model::{Incarnation, Index, JobKey, NodeId};

use super::{Alloc, ServiceKey};
use crate::change_tracker::ChangeTracker;

/// The index of the last change to each part of the cluster.
///
/// None of this is stored. After a restart, everything counts as changed at the index at which the rows were loaded. So
/// two clusters with equal rows can differ here.
#[derive(Debug, Clone, Default)]
pub struct Changes {
    /// The last record that was folded.
    pub index: Index,
    /// Any change to a job, or to its evals, deployments or allocs.
    pub jobs: ChangeTracker<JobKey>,
    /// Only the changes to a job that the scheduler may have to act on: a new version, a requested eval, an operator's
    /// request to a deployment, or an alloc's health or end.
    pub needs_plan: ChangeTracker<Incarnation>,
    /// Any change to a node, or to its allocs.
    pub nodes: ChangeTracker<NodeId>,
    /// Only the changes to a node's status or to its free capacity.
    pub capacity: ChangeTracker<NodeId>,
    /// Any change to a service's instances.
    pub services: ChangeTracker<ServiceKey>,
    pub variables: ChangeTracker<VariableKey>,
    /// The last change to any node itself. Changes to its allocs do not count.
    pub any_node: Index,
    pub any_alloc: Index,
    pub any_eval: Index,
    pub any_deployment: Index,
    /// The last change to any namespace or node pool.
    pub scopes: Index,
    /// The last change to the scheduler's settings.
    pub settings: Index,
    /// The last change to any token or policy.
    pub access: Index,
    pub any_finding: Index,
    /// How often the view has been rebuilt while in use. A rebuild folds the log again, and can change rows without any
    /// new record. So when this number changes, a reader must reread everything.
    pub rebuilds: u64,
}

impl Changes {
    /// The changes of a cluster that was loaded as of `cursor`. When its rows really changed is unknown, so they all
    /// count as changed at `cursor`.
    pub(super) fn starting_at(cursor: Index, rebuilds: u64) -> Self {
        Self {
            index: cursor,
            jobs: ChangeTracker::starting_at(cursor),
            needs_plan: ChangeTracker::starting_at(cursor),
            nodes: ChangeTracker::starting_at(cursor),
            capacity: ChangeTracker::starting_at(cursor),
            services: ChangeTracker::starting_at(cursor),
            variables: ChangeTracker::starting_at(cursor),
            any_node: cursor,
            any_alloc: cursor,
            any_eval: cursor,
            any_deployment: cursor,
            scopes: cursor,
            settings: cursor,
            access: cursor,
            any_finding: cursor,
            rebuilds,
        }
    }

    pub(super) fn touch_job_for_planning(&mut self, job: &JobKey, incarnation: Incarnation, index: Index) {
        self.jobs.touch(job, index);
        self.needs_plan.touch(&incarnation, index);
    }

    pub(super) fn touch_eval(&mut self, job: &JobKey, index: Index) {
        self.jobs.touch(job, index);
        self.any_eval = index;
    }

    pub(super) fn touch_deployment(&mut self, job: &JobKey, index: Index) {
        self.jobs.touch(job, index);
        self.any_deployment = index;
    }

    pub(super) fn touch_alloc(&mut self, alloc: &Alloc, index: Index) {
        self.jobs.touch(&alloc.placement.job, index);
        self.nodes.touch(&alloc.node(), index);
        self.any_alloc = index;
    }

    pub(super) fn touch_node(&mut self, node: NodeId, index: Index) {
        self.nodes.touch(&node, index);
        self.capacity.touch(&node, index);
        self.any_node = index;
    }

    pub(super) fn forget_node(&mut self, node: NodeId, index: Index) {
        self.nodes.forget(&node, index);
        self.capacity.forget(&node, index);
    }
}
