//! Scans one incarnation of a job, over as many rounds as its size takes, and finds which of its allocs, evals,
//! deployments and versions can be collected.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Excluded, Unbounded};

use orch_model::deployment::GroupProgress;
use orch_model::job::JobKind;
use orch_model::ledger::Slot;
use orch_model::{AllocId, EvalId, Incarnation, Index, Name, Version};
use orch_state::Cluster;
use orch_state::cluster::{DeploymentRow, Family, Job};

use super::cutoff::Cutoff;
use super::pending::{CollectableAlloc, JobRows, Pending};
use super::rules::is_in_slot_history;
use crate::{Budget, Retention};

/// How many of a job's latest versions are kept, even if nothing refers to them. Versions with a tag are kept in
/// addition.
const KEPT_VERSIONS: usize = 6;

#[derive(Debug, Clone)]
pub(super) struct JobScan {
    pub incarnation: Incarnation,
    /// The view's index when the scan began. The scan may miss allocs that are placed later, so none of those counts as
    /// collectable.
    from: Index,
    /// The job's kind decides what a slot is, so the scan is abandoned if the kind changes.
    kind: Option<JobKind>,
    /// Where the scan of allocs and of evals continues. Each is `None` once that part is done.
    allocs: Option<Bound<AllocId>>,
    evals: Option<Bound<EvalId>>,
    /// Every alloc seen so far, with whether it is old enough to collect. The key is its group, its sequence, the index
    /// of its placement and its id, so the allocs of a slot come oldest first, as they must be collected.
    slots: BTreeMap<(Name, Sequence, Index, AllocId), bool>,
    /// The alloc that was last taken out of `slots`, if the next one is in the same slot.
    previous: Option<AllocId>,
    /// The old versions that no alloc seen so far refers to.
    unused_versions: BTreeSet<Version>,
    /// The versions of the unpromoted canaries seen so far. Their deployments must stay, because only its deployment
    /// shows that an alloc is such a canary.
    canary_versions: BTreeSet<Version>,
}

/// A sequence of a group's allocs, in which each replaces the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sequence {
    /// No sequence: the scheduler never looks at these allocs, so they can be collected in any order.
    None,
    /// The regular allocs of one slot.
    Slot(Slot),
    /// The unpromoted canaries of the job's version. The last of them decides whether another is placed.
    Canary(Slot),
}

impl JobScan {
    pub fn new(cluster: &Cluster, incarnation: Incarnation, family: &Family, from: Index) -> Self {
        let job = cluster.incarnation(incarnation);
        let old = job
            .into_iter()
            .flat_map(|job| job.revisions().rev().filter(|revision| revision.tag.is_none()).skip(KEPT_VERSIONS));
        let mut unused_versions: BTreeSet<Version> = old.map(|revision| revision.definition.version).collect();
        for needed in job.into_iter().flat_map(|job| job.last_stable().into_iter().chain(job.in_force())) {
            unused_versions.remove(&needed.definition.version);
        }
        let mut past = cluster.deployments_of(incarnation).filter(|deployment| !deployment.is_active());
        let may_have_canaries =
            past.any(|deployment| deployment.state.groups.values().any(GroupProgress::awaits_promotion));
        let must_read_allocs =
            !unused_versions.is_empty() || may_have_canaries || family.live_allocs() < family.allocs.len() as u64;
        Self {
            incarnation,
            from,
            kind: job.map(|job| job.spec().kind),
            allocs: must_read_allocs.then_some(Unbounded),
            evals: Some(Unbounded),
            slots: BTreeMap::new(),
            previous: None,
            unused_versions,
            canary_versions: BTreeSet::new(),
        }
    }

    /// Scans as far as `budget` allows, and returns whether the scan has finished.
    pub fn advance(
        &mut self,
        cluster: &Cluster,
        retention: &Retention,
        [alloc_cutoff, eval_cutoff]: [&mut Cutoff; 2],
        pending: &mut Pending,
        budget: &mut Budget,
    ) -> bool {
        let Some(family) = cluster.family(self.incarnation) else { return true };
        let job = cluster.incarnation(self.incarnation).map(AsRef::as_ref);
        if job.map(|job| job.spec().kind) != self.kind {
            return true;
        }
        let keep = |usual| if job.is_none_or(Job::is_purged) { retention.purged.min(usual) } else { usual };

        if let Some(after) = self.allocs {
            let page: Vec<AllocId> = family.allocs.range((after, Unbounded)).take(budget.left()).copied().collect();
            self.allocs = next_page(&page, after, budget);
            for alloc in page.into_iter().filter_map(|id| cluster.alloc(id)) {
                self.unused_versions.remove(&alloc.placement.version);
                self.unused_versions.remove(&alloc.version());
                let collectable = alloc.placed.index <= self.from
                    && alloc.ended().is_some_and(|ended| alloc_cutoff.is_collectable(ended, keep(retention.allocs)));
                let slot = alloc.slot(self.kind.unwrap_or(JobKind::Batch));
                let is_unpromoted_canary = cluster.is_unpromoted_canary(alloc);
                self.canary_versions.extend(is_unpromoted_canary.then(|| alloc.version()));
                let sequence = if is_in_slot_history(cluster, alloc) {
                    Sequence::Slot(slot)
                } else if !alloc.was_discarded() && job.map(Job::planned_version) == Some(alloc.version()) {
                    Sequence::Canary(slot)
                } else {
                    Sequence::None
                };
                self.slots
                    .insert((alloc.placement.group.clone(), sequence, alloc.placed.index, alloc.id()), collectable);
            }
        }
        let allocs = if self.allocs.is_none() { self.select_allocs(budget) } else { Vec::new() };

        let mut evals = Vec::new();
        if let Some(after) = self.evals {
            evals.extend(family.evals.range((after, Unbounded)).take(budget.left()));
            self.evals = next_page(&evals, after, budget);
            evals.retain(|&id| {
                let answer = cluster.eval(id).and_then(|eval| eval.answer.as_ref());
                answer.is_some_and(|answer| eval_cutoff.is_collectable(answer.at, keep(retention.evals)))
            });
        }
        let finished = self.allocs.is_none() && self.slots.is_empty() && self.evals.is_none();

        // The deployment of a job's current version stays. Without it, the scheduler would start another for that
        // version.
        let is_current =
            |deployment: &DeploymentRow| job.is_some_and(|job| job.planned_version() == deployment.state.version);
        let past = cluster
            .deployments_of(self.incarnation)
            .filter(|deployment| finished && !deployment.is_active() && !is_current(deployment));
        let past = past.filter(|deployment| !self.canary_versions.contains(&deployment.state.version));
        let collectable =
            past.filter(|deployment| eval_cutoff.is_collectable(deployment.modified, keep(retention.evals)));
        let deployments = collectable.map(|deployment| deployment.id()).collect();
        pending.add_job_rows(JobRows { incarnation: self.incarnation, kind: self.kind, allocs, evals, deployments });
        if finished {
            pending.add_versions(self.incarnation, std::mem::take(&mut self.unused_versions));
        }
        finished
    }

    /// Picks the collectable allocs, once all of the job's allocs have been seen.
    fn select_allocs(&mut self, budget: &mut Budget) -> Vec<CollectableAlloc> {
        let mut selected = Vec::new();
        while budget.left() > 0
            && let Some(((group, sequence, _, alloc), collectable)) = self.slots.pop_first()
        {
            budget.spend(1);
            let superseded =
                self.slots.first_key_value().is_some_and(|(next, _)| next.0 == group && next.1 == sequence);
            if !matches!(sequence, Sequence::Slot(_)) {
                let is_collectable = collectable && (superseded || sequence == Sequence::None);
                selected.extend(is_collectable.then_some(CollectableAlloc { alloc, follows: None, superseded: true }));
                continue;
            }
            let follows = std::mem::replace(&mut self.previous, superseded.then_some(alloc));
            if collectable {
                selected.push(CollectableAlloc { alloc, follows, superseded });
            }
        }
        selected
    }
}

/// Charges a page to the budget, and returns where the next page starts, or `None` after the last page.
pub(super) fn next_page<K: Copy>(page: &[K], after: Bound<K>, budget: &mut Budget) -> Option<Bound<K>> {
    let more = page.len() == budget.left();
    budget.spend(page.len());
    more.then(|| page.last().map_or(after, |&last| Excluded(last)))
}
