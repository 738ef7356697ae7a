//! The cluster projection: the current state of jobs, evals, allocs, deployments, nodes and findings.
//!
//! This file holds the tables and the plain look-ups. `fold` applies events to the tables, and `indexes` holds what is
//! derived from them. Each other module defines one kind of row, with the queries on it.

mod access;
mod alloc;
mod catalog;
mod changes;
mod deployment;
mod disks;
mod eval;
mod finding;
mod fold;
mod indexes;
mod job;
mod keyring;
mod launches;
mod node;
mod outcome;
mod rebalance;
mod scopes;
mod strays;
mod variables;

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::{Arc, LazyLock};

use orch_model::deployment::DeploymentStatus;
use orch_model::eval::{SchedulerSettings, Waiting};
use orch_model::id::SchedulerId;
use orch_model::job::{Group, JobVersion, ScalingNote};
use orch_model::ledger::Ledger;
use orch_model::record::Stamp;
use orch_model::variable::VariableKey;
use orch_model::{
    AllocId, DeploymentId, Epoch, EvalId, FindingId, FormatLevel, Incarnation, Index, JobKey, Name, NodeId, Version,
};
use serde::{Deserialize, Serialize};

pub use self::access::{Access, StoredRow};
pub use self::alloc::{Acks, Alloc, AllocState, Health, SlotOutcome, Stop, StopRequest, Unreachable, Update};
pub use self::catalog::ServiceKey;
pub use self::changes::Changes;
pub use self::deployment::{DeploymentRow, OperatorRequests};
pub use self::disks::{PendingDiskCopy, disk_location};
pub use self::eval::{Eval, EvalResult};
pub use self::finding::{Finding, Resolution};
use self::indexes::Indexes;
pub use self::indexes::{Counts, Family};
pub use self::job::{Desire, Job, JobStatus, Revision};
pub use self::keyring::{KeyState, Keyring, LiveSecret, RecordedKey, SecretOwner};
pub use self::launches::{Children, LaunchHistory, UsedToken};
pub use self::node::{Eligibility, Node, NodeDecisions, NodeStatus, NodeSync, Occupancy, Registration};
pub use self::outcome::RememberedOutcome;
pub use self::rebalance::{RebalanceEnd, RebalanceRow};
pub use self::scopes::Scopes;
use self::strays::Inventories;
pub use self::strays::ObservedAlloc;
pub use self::variables::StoredVariable;
use crate::table::Table;

#[derive(Debug, Default)]
pub struct Cluster {
    rows: Rows,
    access: Access,
    indexes: Indexes,
    changes: Changes,
}

/// A derived `Clone` is inlined, so each crate that cloned a cluster would compile the clones of all its maps again.
impl Clone for Cluster {
    #[inline(never)]
    fn clone(&self) -> Self {
        let Self { rows, access, indexes, changes } = self;
        Self { rows: rows.clone(), access: access.clone(), indexes: indexes.clone(), changes: changes.clone() }
    }
}

/// The stored tables. A table whose key is `()` holds a single value.
#[derive(Debug, Clone, Default, PartialEq)]
struct Rows {
    jobs: Table<Incarnation, Job>,
    ledgers: Table<Incarnation, LedgerRow>,
    /// Each job's ring buffer of scaling notes (Nomad's scaling events), by position in the buffer.
    scalings: Table<Incarnation, BTreeMap<u8, (Arc<ScalingNote>, Stamp)>>,
    launch_histories: Table<Incarnation, LaunchHistory>,
    dispatch_tokens: Table<launches::TokenKey, UsedToken>,
    /// How collected jobs ended, for the jobs that depend on them.
    outcomes: Table<JobKey, RememberedOutcome>,
    evals: Table<EvalId, Eval>,
    allocs: Table<AllocId, Alloc>,
    /// What each node said about itself when it last registered.
    registrations: Table<NodeId, Registration>,
    /// What the scheduler and operators have decided about each node.
    decisions: Table<NodeId, NodeDecisions>,
    findings: Table<FindingId, Finding>,
    variables: Table<VariableKey, StoredVariable>,
    keyring: Keyring,
    deployments: Table<DeploymentId, DeploymentRow>,
    rebalances: Table<Incarnation, RebalanceRow>,
    election: Table<(), Election>,
    /// The scheduler's settings, and the index at which they were set.
    settings: Table<(), (SchedulerSettings, Index)>,
    level: Table<(), FormatLevel>,
    inventories: Inventories,
    /// The namespaces and node pools.
    scopes: Scopes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct LedgerRow {
    job: JobKey,
    ledger: Arc<Ledger>,
}

/// The latest election, which names the active scheduler.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Election {
    pub scheduler: SchedulerId,
    pub name: Name,
    pub epoch: Epoch,
    pub at: Stamp,
}

/// One group's line in a job's summary.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GroupSummary {
    /// How many allocs are waiting to be placed.
    pub queued: u64,
    /// These counts include the allocs that have been collected.
    pub counts: Counts,
}

impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows && self.indexes == other.indexes && self.access == other.access
    }
}

impl Cluster {
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub(crate) fn set_rebuilds(&mut self, rebuilds: u64) {
        self.changes.rebuilds = rebuilds;
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// The newest format level that the cluster may write.
    pub fn level(&self) -> FormatLevel {
        self.rows.level.get(&()).map_or(FormatLevel::ONE, |level| **level)
    }

    pub fn election(&self) -> Option<&Election> {
        self.rows.election.get(&()).map(AsRef::as_ref)
    }

    pub fn scheduler_settings(&self) -> &SchedulerSettings {
        static DEFAULT: LazyLock<SchedulerSettings> = LazyLock::new(SchedulerSettings::default);
        self.rows.settings.get(&()).map_or(&DEFAULT, |row| &row.0)
    }

    /// The index at which the scheduler's settings were last set, or zero if they never were.
    pub fn scheduler_settings_index(&self) -> Index {
        self.rows.settings.get(&()).map_or(Index::ZERO, |row| row.1)
    }

    pub fn scopes(&self) -> &Scopes {
        &self.rows.scopes
    }

    /// Returns the current incarnation of the job with this key. A purged job has given up its key, and is not found.
    pub fn job(&self, key: &JobKey) -> Option<&Arc<Job>> {
        self.incarnation(*self.indexes.names.get(key)?)
    }

    /// Returns a job by its incarnation. This also finds a purged job, until it is collected.
    pub fn incarnation(&self, incarnation: Incarnation) -> Option<&Arc<Job>> {
        self.rows.jobs.get(&incarnation)
    }

    /// Returns the jobs that are not purged, in the order of their keys.
    pub fn jobs(&self, keys: impl RangeBounds<JobKey>) -> impl DoubleEndedIterator<Item = &Arc<Job>> {
        self.indexes.names.range(keys).filter_map(|(_, &incarnation)| self.incarnation(incarnation))
    }

    /// Returns every incarnation with this key that still has a job row, an alloc, an eval or a deployment.
    pub fn incarnations(&self, key: &JobKey) -> impl Iterator<Item = Incarnation> {
        self.indexes.incarnations.get(key).into_iter().flatten().copied()
    }

    /// Returns the ids of everything that belongs to one incarnation of a job.
    pub fn family(&self, incarnation: Incarnation) -> Option<&Family> {
        self.indexes.families.get(&incarnation)
    }

    pub fn families(&self) -> impl Iterator<Item = (Incarnation, &Family)> {
        self.indexes.families.iter().map(|(&incarnation, family)| (incarnation, family))
    }

    /// Returns the first family in a range of incarnations, for readers that go through the families in batches.
    pub fn first_family(&self, among: impl RangeBounds<Incarnation>) -> Option<(Incarnation, &Family)> {
        self.indexes.families.range(among).next().map(|(&incarnation, family)| (incarnation, family))
    }

    pub fn ledger(&self, incarnation: Incarnation) -> Option<&Arc<Ledger>> {
        self.rows.ledgers.get(&incarnation).map(|row| &row.ledger)
    }

    /// Returns a job's scaling notes, each with its position in the ring buffer. They are not in the order of time.
    pub fn scaling_notes(&self, incarnation: Incarnation) -> impl Iterator<Item = (u8, &Arc<ScalingNote>, Stamp)> {
        let slots = self.rows.scalings.get(&incarnation).into_iter().flat_map(|slots| slots.iter());
        slots.map(|(&slot, (note, at))| (slot, note, *at))
    }

    /// Returns the status that Nomad would show. A system job counts as running even with no alloc.
    pub fn job_status(&self, job: &Job) -> JobStatus {
        let family = self.family(job.incarnation());
        if job.is_stopped() {
            JobStatus::Dead
        } else if job.spec().is_parent() || family.is_some_and(|family| family.live_allocs() > 0) {
            JobStatus::Running
        } else if family.is_some_and(|family| !family.open_evals.is_empty()) {
            JobStatus::Pending
        } else if job.spec().kind == orch_model::job::JobKind::System {
            JobStatus::Running
        } else {
            JobStatus::Dead
        }
    }

    /// Returns the work that the job's last plan left waiting, from its open follow-up eval (Nomad's blocked or delayed
    /// eval).
    pub fn backlog(&self, incarnation: Incarnation) -> &[Waiting] {
        self.open_evals(incarnation).find_map(|eval| eval.backlog()).unwrap_or_default()
    }

    pub fn summary(&self, job: &Job) -> BTreeMap<Name, GroupSummary> {
        let incarnation = job.incarnation();
        let mut groups: BTreeMap<Name, GroupSummary> =
            job.spec().groups.iter().map(|group| (group.name.clone(), GroupSummary::default())).collect();
        for (name, counts) in self.family(incarnation).into_iter().flat_map(|family| &family.counts) {
            groups.entry(name.clone()).or_default().counts = *counts;
        }
        for (name, collected) in self.ledger(incarnation).into_iter().flat_map(|ledger| &ledger.groups) {
            let ended = &mut groups.entry(name.clone()).or_default().counts.ended;
            ended.complete += collected.tally.complete;
            ended.failed += collected.tally.failed;
            ended.lost += collected.tally.lost;
        }
        for waiting in self.backlog(incarnation).iter().filter(|waiting| waiting.reason.is_for_a_placement()) {
            groups.entry(waiting.group.clone()).or_default().queued += u64::from(waiting.count);
        }
        groups
    }

    pub fn eval(&self, id: EvalId) -> Option<&Arc<Eval>> {
        self.rows.evals.get(&id)
    }

    pub fn evals(&self, ids: impl RangeBounds<EvalId>) -> impl DoubleEndedIterator<Item = &Arc<Eval>> {
        self.rows.evals.range(ids).map(|(_, eval)| eval)
    }

    pub fn node_count(&self) -> usize {
        self.rows.registrations.len()
    }

    /// About how many rows the cluster has, as an estimate of what cloning it costs.
    pub fn size(&self) -> usize {
        self.rows.allocs.len() + self.rows.evals.len() + self.rows.jobs.len() + self.node_count()
    }

    pub fn eval_count(&self) -> usize {
        self.rows.evals.len()
    }

    /// How many evals are waiting for their first plan. Follow-up evals do not count.
    pub fn unplanned_evals(&self) -> usize {
        self.indexes.unplanned.len()
    }

    pub fn evals_of(&self, incarnation: Incarnation) -> impl Iterator<Item = &Arc<Eval>> {
        self.family(incarnation).into_iter().flat_map(|family| &family.evals).filter_map(|&id| self.eval(id))
    }

    pub fn open_evals(&self, incarnation: Incarnation) -> impl Iterator<Item = &Arc<Eval>> {
        self.family(incarnation).into_iter().flat_map(|family| &family.open_evals).filter_map(|&id| self.eval(id))
    }

    pub fn deployment(&self, id: DeploymentId) -> Option<&Arc<DeploymentRow>> {
        self.rows.deployments.get(&id)
    }

    pub fn deployments(
        &self,
        ids: impl RangeBounds<DeploymentId>,
    ) -> impl DoubleEndedIterator<Item = &Arc<DeploymentRow>> {
        self.rows.deployments.range(ids).map(|(_, deployment)| deployment)
    }

    /// Returns the job's deployments, oldest first.
    pub fn deployments_of(&self, incarnation: Incarnation) -> impl DoubleEndedIterator<Item = &Arc<DeploymentRow>> {
        let ids = self.family(incarnation).into_iter().flat_map(|family| family.deployments.values());
        ids.filter_map(|&id| self.deployment(id))
    }

    /// The stable version that a failed deployment has asked for, if the job has had no new version since.
    pub fn due_revert(&self, job: &Job) -> Option<Version> {
        let deployment = &self.deployments_of(job.incarnation()).next_back()?.state;
        let DeploymentStatus::Failed { revert_to, .. } = deployment.status else { return None };
        revert_to.filter(|_| job.version() == deployment.version)
    }

    /// The deployment of the version that an alloc runs.
    pub fn deployment_of(&self, alloc: &Alloc) -> Option<&Arc<DeploymentRow>> {
        self.deployment(*self.family(alloc.placement.incarnation)?.deployments.get(&alloc.version())?)
    }

    pub fn alloc(&self, id: AllocId) -> Option<&Arc<Alloc>> {
        self.rows.allocs.get(&id)
    }

    pub fn allocs(&self, ids: impl RangeBounds<AllocId>) -> impl DoubleEndedIterator<Item = &Arc<Alloc>> {
        self.rows.allocs.range(ids).map(|(_, alloc)| alloc)
    }

    pub fn allocs_of(&self, incarnation: Incarnation) -> impl Iterator<Item = &Arc<Alloc>> {
        self.family(incarnation).into_iter().flat_map(|family| &family.allocs).filter_map(|&id| self.alloc(id))
    }

    pub fn live_allocs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Alloc>> {
        self.occupancy(node).live.iter().filter_map(|&id| self.alloc(id))
    }

    pub fn allocs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Alloc>> {
        self.live_allocs_on(node).chain(self.occupancy(node).ended.iter().filter_map(|&id| self.alloc(id)))
    }

    /// Returns the alloc that most recently replaced this one.
    pub fn successor(&self, id: AllocId) -> Option<AllocId> {
        self.indexes.successors.get(&id)?.last().map(|&(_, successor)| successor)
    }

    /// The version of its job that an alloc runs. `None` only if its placement raced with that version's collection.
    pub fn definition_of(&self, alloc: &Alloc) -> Option<&Arc<JobVersion>> {
        Some(&self.incarnation(alloc.placement.incarnation)?.revision(alloc.version())?.definition)
    }

    pub fn group_of(&self, alloc: &Alloc) -> Option<&Group> {
        self.definition_of(alloc)?.spec.group(&alloc.placement.group)
    }

    pub fn node(&self, id: NodeId) -> Option<Node<'_>> {
        self.rows.registrations.get(&id).map(|registration| self.join_node_rows(id, registration))
    }

    pub fn nodes(&self, ids: impl RangeBounds<NodeId>) -> impl DoubleEndedIterator<Item = Node<'_>> {
        self.rows.registrations.range(ids).map(|(&id, registration)| self.join_node_rows(id, registration))
    }

    /// Returns what has been decided about a node. This also works for a node that has no registration.
    pub fn decisions(&self, node: NodeId) -> &NodeDecisions {
        static NONE: LazyLock<NodeDecisions> = LazyLock::new(NodeDecisions::default);
        self.rows.decisions.get(&node).map_or(&NONE, AsRef::as_ref)
    }

    /// Returns the nodes that have decisions but no registration, because a decision was appended just after the node's
    /// tombstone. gc collects these nodes again, to remove the leftover row.
    pub fn unregistered_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.rows.decisions.iter().map(|(&id, _)| id).filter(|id| self.rows.registrations.get(id).is_none())
    }

    pub fn finding(&self, id: FindingId) -> Option<&Arc<Finding>> {
        self.rows.findings.get(&id)
    }

    pub fn findings(&self) -> impl Iterator<Item = &Arc<Finding>> {
        self.rows.findings.values()
    }

    pub fn open_findings(&self) -> impl Iterator<Item = &Arc<Finding>> {
        self.indexes.open_findings.iter().filter_map(|&id| self.finding(id))
    }

    pub fn occupancy(&self, node: NodeId) -> &Occupancy {
        static EMPTY: LazyLock<Occupancy> = LazyLock::new(Occupancy::default);
        self.indexes.occupancies.get(&node).unwrap_or(&EMPTY)
    }

    fn join_node_rows<'a>(&'a self, id: NodeId, registration: &'a Registration) -> Node<'a> {
        Node { id, registration, decisions: self.decisions(id), occupancy: self.occupancy(id) }
    }
}
