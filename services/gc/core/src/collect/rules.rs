//! What may be collected at all, however old it is. Each rule ensures that collecting changes none of the scheduler's
//! decisions.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::deployment::GroupProgress;
use orch_model::job::{Group, JobKind, JobVersion};
use orch_model::record::Stamp;
use orch_model::{AllocId, Incarnation, NodeId};
use orch_state::cluster::{Alloc, Finding, Job, NodeStatus};
use orch_state::{Cluster, View};

/// A stopped job with sticky disks is kept for this long, which is the least that a node keeps their files.
pub(super) const KEEP_WITH_DISKS: Duration = Duration::from_hours(24);

/// Whether nothing is left of an incarnation but its job or its ledger, and those will cause no more work.
pub(super) fn job_is_finished(cluster: &Cluster, incarnation: Incarnation) -> bool {
    cluster
        .family(incarnation)
        .is_some_and(|family| family.allocs.is_empty() && family.evals.is_empty() && family.deployments.is_empty())
        && (cluster.incarnation(incarnation))
            .is_none_or(|job| !job.is_kept_by_a_tag() && (job.is_stopped() || is_finished(cluster, job)))
}

/// Whether the job is stopped, and would reuse its sticky disks if it ran again. Only its ledger says where they are.
pub(super) fn may_reuse_its_disks(cluster: &Cluster, job: &Job) -> bool {
    let mut groups = cluster.ledger(job.incarnation()).into_iter().flat_map(|ledger| ledger.groups.values());
    job.is_stopped() && !job.is_purged() && job.spec().origin.is_none() && groups.any(|group| !group.disks.is_empty())
}

/// Whether the job has run to its end. A sysbatch job never has, because it runs on each node that joins, unless it is
/// a launch of a parent job.
fn is_finished(cluster: &Cluster, job: &Job) -> bool {
    let kind = job.spec().kind;
    let is_child = job.spec().origin.is_some();
    (kind == JobKind::Batch || (kind == JobKind::Sysbatch && is_child)) && cluster.outcome(job).is_some()
}

/// Whether the alloc is part of its slot's history, from which the scheduler decides how to fill the slot. Such allocs
/// are collected oldest first. Any other alloc can be collected before the earlier allocs of its slot, which may live
/// on for months.
pub(super) fn is_in_slot_history(cluster: &Cluster, alloc: &Alloc) -> bool {
    !cluster.is_unpromoted_canary(alloc) && !alloc.was_discarded()
}

/// Whether the job's version has canaries that are not promoted, or is about to get them. Its slots are then filled
/// with an earlier version, which the ledger does not describe. So the last alloc of each slot must stay.
pub(super) fn awaits_canary_promotion(cluster: &Cluster, job: &Job) -> bool {
    let Some(JobVersion { version, spec, .. }) =
        job.in_force().filter(|_| !job.is_stopped()).map(|revision| &*revision.definition)
    else {
        return false;
    };
    let has_canaries = spec.groups.iter().filter_map(Group::rollout).any(|update| update.canary > 0);
    let is_unplanned = || cluster.open_evals(job.incarnation()).any(|eval| eval.backlog().is_none());
    let deployment = cluster.deployments_of(job.incarnation()).rfind(|deployment| deployment.state.version == *version);
    has_canaries
        && !spec.kind.runs_on_every_node()
        && deployment.map_or_else(is_unplanned, |deployment| {
            deployment.state.groups.values().any(GroupProgress::awaits_promotion)
        })
}

/// Tells which allocs and nodes the orphan detection still refers to, and so must not be collected.
pub(super) struct OrphanReferences<'a> {
    view: &'a View,
    findings: BTreeMap<NodeId, Vec<&'a Finding>>,
}

impl<'a> OrphanReferences<'a> {
    pub fn new(view: &'a View) -> Self {
        let mut findings: BTreeMap<NodeId, Vec<&Finding>> = BTreeMap::new();
        for finding in view.cluster.open_findings() {
            findings.entry(finding.node).or_default().push(finding);
        }
        Self { view, findings }
    }

    /// Whether the alloc has ended, and neither its node's inventory nor an open finding names it. If an alloc in an
    /// inventory were collected, its process would be taken for a stray.
    pub fn may_collect(&self, alloc: &Alloc) -> bool {
        !alloc.is_live()
            && !self.view.orphans.inventory_lists(alloc.node(), alloc.id())
            && !self.is_in_open_finding(alloc.node(), alloc.id())
    }

    fn is_in_open_finding(&self, node: NodeId, alloc: AllocId) -> bool {
        let findings = self.findings.get(&node).into_iter().flatten();
        findings.flat_map(|finding| &finding.orphans).any(|orphan| orphan.alloc == alloc)
    }

    /// When a node went down, if it has not registered since and nothing refers to it. For a node that was collected
    /// before and has only leftover rows, this is the earliest possible stamp.
    pub fn down_since(&self, id: NodeId) -> Option<Stamp> {
        let cluster = &self.view.cluster;
        let since = match cluster.node(id).map(|node| (node.status(), node.registration.at)) {
            Some((NodeStatus::Down { since }, registered)) if registered < since => since,
            Some(_) => return None,
            None => Stamp::default(),
        };
        (cluster.allocs_on(id).next().is_none() && !self.findings.contains_key(&id)).then_some(since)
    }
}
