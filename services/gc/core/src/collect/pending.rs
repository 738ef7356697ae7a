//! The rows that a sweep has found collectable, until their tombstones are in the log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use orch_model::job::JobKind;
use orch_model::{AllocId, DeploymentId, EvalId, Event, FindingId, Incarnation, JobKey, NodeId, Version};
use orch_state::{Cluster, View};

use super::ledger::LedgerBuilder;
use super::rules::{OrphanReferences, job_is_finished};
use super::summary::JobTombstones;
use crate::{Budget, Events};

/// The most ids in one tombstone.
const MAX_IDS: usize = 4_096;

/// What is still to be collected.
#[derive(Debug, Clone, Default)]
pub(super) struct Pending {
    // These are collected on `orch.gc`.
    job_rows: VecDeque<JobRows>,
    pub nodes: BTreeSet<NodeId>,
    pub findings: BTreeSet<FindingId>,
    // These are collected on `orch.intent`.
    versions: BTreeMap<Incarnation, BTreeSet<Version>>,
    /// Each job with the version that it had when it was found collectable, or `None` if the job is gone and only its
    /// ledger is left.
    pub jobs: BTreeMap<Incarnation, Option<Version>>,
    /// The collected jobs whose remembered outcome is to be forgotten. See `summary`.
    pub outcomes: BTreeSet<JobKey>,
}

/// The collectable allocs, evals and deployments of one incarnation of a job.
#[derive(Debug, Clone)]
pub(super) struct JobRows {
    pub incarnation: Incarnation,
    /// The kind of job that the slots were worked out for.
    pub kind: Option<JobKind>,
    /// Within each slot, the oldest alloc comes first.
    pub allocs: Vec<CollectableAlloc>,
    pub evals: Vec<EvalId>,
    pub deployments: Vec<DeploymentId>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct CollectableAlloc {
    pub alloc: AllocId,
    /// The previous alloc in its slot, which has to be collected first.
    pub follows: Option<AllocId>,
    /// Whether there is a later alloc in its slot.
    pub superseded: bool,
}

impl Pending {
    pub fn add_job_rows(&mut self, job_rows: JobRows) {
        if !job_rows.allocs.is_empty() || !job_rows.evals.is_empty() || !job_rows.deployments.is_empty() {
            self.job_rows.push_back(job_rows);
        }
    }

    pub fn add_versions(&mut self, incarnation: Incarnation, versions: BTreeSet<Version>) {
        if versions.is_empty() {
            self.versions.remove(&incarnation);
        } else {
            self.versions.insert(incarnation, versions);
        }
    }

    pub fn has_gc_items(&self) -> bool {
        !self.job_rows.is_empty() || !self.nodes.is_empty() || !self.findings.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_gc_items() && self.versions.is_empty() && self.jobs.is_empty() && self.outcomes.is_empty()
    }

    /// Drafts the next record for `orch.gc`, and drops the items that are done or have become invalid.
    pub fn draft_gc_record(&mut self, view: &View) -> Events {
        let mut record = Events::default();
        if !self.has_gc_items() {
            return record;
        }
        let cluster = &view.cluster;
        let references = OrphanReferences::new(view);

        // A record has at most one ledger for each job. A ledger replaces the one before it, and two that were built
        // from the same view would each leave out the other's allocs.
        let mut drafted = BTreeSet::new();
        self.job_rows.retain_mut(|job_rows| {
            if drafted.contains(&job_rows.incarnation) {
                return true;
            }
            let events = job_rows.tombstones(cluster, &references);
            if events.is_empty() {
                return false;
            }
            drafted.insert(job_rows.incarnation);
            // An item that does not fit an empty record never will, so it is dropped.
            record.add(events) || !record.is_empty()
        });

        self.findings.retain(|&id| cluster.finding(id).is_some_and(|finding| finding.resolution.is_some()));
        if !self.findings.is_empty() {
            record.add(vec![Event::FindingsCollected {
                findings: self.findings.iter().take(MAX_IDS).copied().collect(),
            }]);
        }
        if !self.nodes.is_empty() {
            let leftovers: BTreeSet<NodeId> = unregistered_nodes(view).collect();
            let known = |id: NodeId| cluster.node(id).is_some() || leftovers.contains(&id);
            self.nodes.retain(|&node| known(node) && references.down_since(node).is_some());
            record.add(self.nodes.iter().take(MAX_IDS).map(|&node| Event::NodeCollected { node }).collect());
        }
        record
    }

    /// Drafts the next record for `orch.intent`, and drops the items that are done or have become invalid.
    pub fn draft_intent_record(&mut self, view: &View) -> Events {
        let cluster = &view.cluster;
        let mut record = Events::default();
        let mut budget = Budget::full();
        let mut tombstones = JobTombstones::new(cluster);
        // `propose` calls `draft` for one item, and returns whether the item stays pending. `draft` returns `None` if
        // there is nothing left to do for the item, and otherwise whether its events fitted in the record. Once the
        // budget has run out, all items stay.
        let mut propose = |draft: &mut dyn FnMut(&mut Events) -> Option<bool>| {
            budget.spend(1);
            budget.left() == 0 || draft(&mut record).is_some()
        };
        self.versions.retain(|&incarnation, versions| {
            propose(&mut |record| {
                let job = cluster.incarnation(incarnation)?;
                versions.retain(|version| job.earlier.get(version).is_some_and(|revision| revision.tag.is_none()));
                let versions: Vec<Version> = versions.iter().take(MAX_IDS).copied().collect();
                let job = job.key().clone();
                (!versions.is_empty())
                    .then(|| record.add(vec![Event::JobVersionsCollected { job, incarnation, versions }]))
            })
        });
        self.jobs.retain(|&incarnation, &mut version| {
            propose(&mut |record| {
                let job = cluster.family(incarnation)?.job.clone();
                let unchanged = cluster.incarnation(incarnation).map(|job| job.version()) == version;
                (unchanged && job_is_finished(cluster, incarnation))
                    .then(|| tombstones.collect(job, incarnation, record))
            })
        });
        self.outcomes.retain(|job| propose(&mut |record| tombstones.forget(job).map(|event| record.add(vec![event]))));
        record
    }
}

/// The nodes that are not registered but still have rows, because a record about them was appended just after they were
/// collected.
pub(super) fn unregistered_nodes(view: &View) -> impl Iterator<Item = NodeId> {
    view.cluster.unregistered_nodes().chain(view.orphans.unregistered_nodes())
}

impl JobRows {
    /// Returns no events if none of these rows can be collected any more.
    fn tombstones(&mut self, cluster: &Cluster, references: &OrphanReferences<'_>) -> Vec<Event> {
        let incarnation = self.incarnation;
        let owner = cluster.incarnation(incarnation);
        let family = cluster.family(incarnation).filter(|_| owner.map(|job| job.spec().kind) == self.kind);
        let Some(job) = family.map(|family| &family.job) else { return Vec::new() };

        let mut ledger_builder = owner.map(|job| LedgerBuilder::new(cluster, job));
        let mut allocs: Vec<AllocId> = Vec::new();
        self.allocs.retain(|&CollectableAlloc { alloc: id, follows, superseded }| {
            let Some(alloc) = cluster.alloc(id) else { return false };
            if allocs.len() == MAX_IDS {
                return true;
            }
            let is_collectable = follows
                .is_none_or(|earlier| allocs.last() == Some(&earlier) || cluster.alloc(earlier).is_none())
                && references.may_collect(alloc)
                && ledger_builder.as_mut().is_none_or(|ledger_builder| ledger_builder.carry(alloc, superseded));
            allocs.extend(is_collectable.then_some(id));
            is_collectable
        });
        self.evals.retain(|&id| cluster.eval(id).is_some());

        let mut events = Vec::new();
        if !allocs.is_empty() {
            events.push(Event::AllocsCollected { job: job.clone(), incarnation, allocs });
            let ledger = ledger_builder.map(|ledger_builder| Arc::new(ledger_builder.finish()));
            events.extend(ledger.map(|ledger| Event::LedgerCarried { job: job.clone(), incarnation, ledger }));
        }
        if !self.evals.is_empty() {
            let evals = self.evals.iter().take(MAX_IDS).copied().collect();
            events.push(Event::EvalsCollected { job: job.clone(), evals });
        }
        self.deployments.retain(|&id| cluster.deployment(id).is_some());
        if !self.deployments.is_empty() {
            let deployments = self.deployments.iter().take(MAX_IDS).copied().collect();
            events.push(Event::DeploymentsCollected { job: job.clone(), deployments });
        }
        events
    }
}
