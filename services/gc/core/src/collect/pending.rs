//! What a sweep found ripe, on its way to becoming tombstones.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use orch_model::job::JobKind;
use orch_model::{AllocId, DeploymentId, EvalId, Event, FindingId, Incarnation, JobKey, NodeId, Version};
use orch_state::{Cluster, View};

use super::bequest::Bequests;
use super::ledger::Carrier;
use super::rules::{Watched, job_is_spent};
use crate::{Budget, Events};

/// The most ids in one tombstone.
const MAX_IDS: usize = 4_096;

#[derive(Debug, Clone, Default)]
pub(super) struct Chores {
    // For `orch.gc`.
    remains: VecDeque<Remains>,
    pub nodes: BTreeSet<NodeId>,
    pub findings: BTreeSet<FindingId>,
    // For `orch.intent`.
    versions: BTreeMap<Incarnation, BTreeSet<Version>>,
    /// Each with the version that was found ripe, or `None` for a ledger that has no job.
    pub jobs: BTreeMap<Incarnation, Option<Version>>,
    pub outcomes: BTreeSet<JobKey>,
}

/// Allocs, evals and deployments of one incarnation.
#[derive(Debug, Clone)]
pub(super) struct Remains {
    pub incarnation: Incarnation,
    /// The kind of job that the slots were worked out for.
    pub kind: Option<JobKind>,
    /// In each slot, oldest first.
    pub allocs: Vec<Doomed>,
    pub evals: Vec<EvalId>,
    pub deployments: Vec<DeploymentId>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Doomed {
    pub alloc: AllocId,
    /// The alloc before it in its slot, which has to go first.
    pub follows: Option<AllocId>,
    /// Whether there is a later alloc in its slot.
    pub superseded: bool,
}

impl Chores {
    pub fn add_remains(&mut self, remains: Remains) {
        if !remains.allocs.is_empty() || !remains.evals.is_empty() || !remains.deployments.is_empty() {
            self.remains.push_back(remains);
        }
    }

    pub fn add_versions(&mut self, incarnation: Incarnation, versions: BTreeSet<Version>) {
        if versions.is_empty() {
            self.versions.remove(&incarnation);
        } else {
            self.versions.insert(incarnation, versions);
        }
    }

    pub fn has_remains(&self) -> bool {
        !self.remains.is_empty() || !self.nodes.is_empty() || !self.findings.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_remains() && self.versions.is_empty() && self.jobs.is_empty() && self.outcomes.is_empty()
    }

    /// The next record for `orch.gc`. It drops the chores that are done or void.
    pub fn draft_remains(&mut self, view: &View) -> Events {
        let mut record = Events::default();
        if !self.has_remains() {
            return record;
        }
        let (cluster, watched) = (&view.cluster, Watched::new(view));

        // Two ledgers of one job, drafted from one view, would each leave out the other's allocs.
        let mut drafted = BTreeSet::new();
        self.remains.retain_mut(|remains| {
            if drafted.contains(&remains.incarnation) {
                return true;
            }
            let events = remains.tombstones(cluster, &watched);
            if events.is_empty() {
                return false;
            }
            drafted.insert(remains.incarnation);
            // What does not fit a record of its own never will.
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
            self.nodes.retain(|&node| known(node) && watched.node_left(node).is_some());
            record.add(self.nodes.iter().take(MAX_IDS).map(|&node| Event::NodeCollected { node }).collect());
        }
        record
    }

    /// The next record for `orch.intent`. It drops the chores that are done or void.
    pub fn draft_intents(&mut self, view: &View) -> Events {
        let (cluster, mut record, mut budget) = (&view.cluster, Events::default(), Budget::full());
        let mut bequests = Bequests::new(cluster);
        // Says whether the chore stays: it was not looked at, or is still to be done.
        let mut propose = |draft: &mut dyn FnMut(&mut Events) -> Option<bool>| {
            budget.spend(1);
            budget.left() == 0 || draft(&mut record).is_some()
        };
        self.versions.retain(|&incarnation, versions| {
            propose(&mut |record| {
                let job = cluster.incarnation(incarnation)?;
                versions.retain(|version| job.earlier.get(version).is_some_and(|it| it.tag.is_none()));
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
                (unchanged && job_is_spent(cluster, incarnation)).then(|| bequests.collect(job, incarnation, record))
            })
        });
        self.outcomes.retain(|job| propose(&mut |record| bequests.forget(job).map(|event| record.add(vec![event]))));
        record
    }
}

/// The nodes that were collected, and of which a race has left something.
pub(super) fn unregistered_nodes(view: &View) -> impl Iterator<Item = NodeId> {
    view.cluster.unregistered_nodes().chain(view.orphans.unregistered_nodes())
}

impl Remains {
    /// Empty when nothing of it can go any more.
    fn tombstones(&mut self, cluster: &Cluster, watched: &Watched<'_>) -> Vec<Event> {
        let incarnation = self.incarnation;
        let owner = cluster.incarnation(incarnation);
        let family = cluster.family(incarnation).filter(|_| owner.map(|job| job.spec().kind) == self.kind);
        let Some(job) = family.map(|family| &family.job) else { return Vec::new() };

        let mut carrier = owner.map(|job| Carrier::new(cluster, job));
        let mut allocs: Vec<AllocId> = Vec::new();
        self.allocs.retain(|&Doomed { alloc: id, follows, superseded }| {
            let Some(alloc) = cluster.alloc(id) else { return false };
            if allocs.len() == MAX_IDS {
                return true;
            }
            let goes = follows
                .is_none_or(|earlier| allocs.last() == Some(&earlier) || cluster.alloc(earlier).is_none())
                && watched.may_collect(alloc)
                && carrier.as_mut().is_none_or(|carrier| carrier.carry(alloc, superseded));
            allocs.extend(goes.then_some(id));
            goes
        });
        self.evals.retain(|&id| cluster.eval(id).is_some());

        let mut events = Vec::new();
        if !allocs.is_empty() {
            events.push(Event::AllocsCollected { job: job.clone(), incarnation, allocs });
            let ledger = carrier.map(|carrier| Arc::new(carrier.finish()));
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
