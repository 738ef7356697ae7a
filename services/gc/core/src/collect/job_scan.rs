//! Goes through one incarnation of a job, over as many rounds as its size takes, and finds what of it can go.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Excluded, Unbounded};

use orch_model::deployment::GroupProgress;
use orch_model::job::JobKind;
use orch_model::ledger::Slot;
use orch_model::{AllocId, EvalId, Incarnation, Index, Name, Version};
use orch_state::Cluster;
use orch_state::cluster::{Family, Job, Rollout};

use super::chores::{Chores, Doomed, Remains};
use super::ripeness::Ripeness;
use super::rules::has_slot;
use crate::{Budget, Retention};

/// How many of a job's latest versions are kept, whatever refers to them. Those with a tag are kept besides.
const KEPT_VERSIONS: usize = 6;

#[derive(Debug, Clone)]
pub(super) struct Survey {
    pub incarnation: Incarnation,
    /// Allocs that are placed later may be missed, so none of those counts as ripe.
    from: Index,
    /// The job's kind says what a slot is. If it changes, the survey is void.
    kind: Option<JobKind>,
    /// Where to go on. `None` when that part is done.
    allocs: Option<Bound<AllocId>>,
    evals: Option<Bound<EvalId>>,
    /// Every alloc met so far, in the order in which those of a slot must go, and whether it is ripe.
    slots: BTreeMap<(Name, Line, Index, AllocId), bool>,
    /// The alloc before the first of `slots`, if the two share a slot.
    previous: Option<AllocId>,
    /// The old versions that no alloc met so far refers to.
    unused: BTreeSet<Version>,
    /// The versions of the unpromoted canaries met so far. Only its deployment says of an alloc that it is one.
    tried: BTreeSet<Version>,
}

/// The allocs of a group that follow each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    /// Those that no decision rests on.
    None,
    Slot(Slot),
    /// The unpromoted canaries of the job's version, of which the last says whether there is another.
    Trial(Slot),
}

impl Survey {
    pub fn new(cluster: &Cluster, incarnation: Incarnation, family: &Family, from: Index) -> Self {
        let job = cluster.incarnation(incarnation);
        let old =
            job.into_iter().flat_map(|job| job.revisions().rev().filter(|it| it.tag.is_none()).skip(KEPT_VERSIONS));
        let mut unused: BTreeSet<Version> = old.map(|revision| revision.definition.version).collect();
        for needed in job.into_iter().flat_map(|job| job.last_stable().into_iter().chain(job.in_force())) {
            unused.remove(&needed.definition.version);
        }
        let mut past = cluster.deployments_of(incarnation).filter(|rollout| !rollout.is_active());
        let may_have_canaries = past.any(|it| it.state.groups.values().any(GroupProgress::awaits_promotion));
        let worth_reading =
            !unused.is_empty() || may_have_canaries || family.live_allocs() < family.allocs.len() as u64;
        Self {
            incarnation,
            from,
            kind: job.map(|job| job.spec().kind),
            allocs: worth_reading.then_some(Unbounded),
            evals: Some(Unbounded),
            slots: BTreeMap::new(),
            previous: None,
            unused,
            tried: BTreeSet::new(),
        }
    }

    /// Returns whether it has finished.
    pub fn advance(
        &mut self,
        cluster: &Cluster,
        retention: &Retention,
        [ripe_allocs, ripe_evals]: [&mut Ripeness; 2],
        chores: &mut Chores,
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
                self.unused.remove(&alloc.placement.version);
                self.unused.remove(&alloc.version());
                let ripe = alloc.placed.index <= self.from
                    && alloc.ended().is_some_and(|ended| ripe_allocs.is_ripe(ended, keep(retention.allocs)));
                let (slot, is_unpromoted_canary) =
                    (alloc.slot(self.kind.unwrap_or(JobKind::Batch)), cluster.is_unpromoted_canary(alloc));
                self.tried.extend(is_unpromoted_canary.then(|| alloc.version()));
                let line = if has_slot(cluster, alloc) {
                    Line::Slot(slot)
                } else if !alloc.was_discarded() && job.map(Job::planned_version) == Some(alloc.version()) {
                    Line::Trial(slot)
                } else {
                    Line::None
                };
                self.slots.insert((alloc.placement.group.clone(), line, alloc.placed.index, alloc.id()), ripe);
            }
        }
        let allocs = if self.allocs.is_none() { self.doom_allocs(budget) } else { Vec::new() };

        let mut evals = Vec::new();
        if let Some(after) = self.evals {
            evals.extend(family.evals.range((after, Unbounded)).take(budget.left()));
            self.evals = next_page(&evals, after, budget);
            evals.retain(|&id| {
                let answer = cluster.eval(id).and_then(|eval| eval.answer.as_ref());
                answer.is_some_and(|answer| ripe_evals.is_ripe(answer.at, keep(retention.evals)))
            });
        }
        let finished = self.allocs.is_none() && self.slots.is_empty() && self.evals.is_none();

        // The deployment of a job's current version stays, since that is how the scheduler knows that there was one.
        let is_current = |rollout: &Rollout| job.is_some_and(|job| job.planned_version() == rollout.state.version);
        let past = cluster.deployments_of(self.incarnation).filter(|it| finished && !it.is_active() && !is_current(it));
        let past = past.filter(|rollout| !self.tried.contains(&rollout.state.version));
        let ripe = past.filter(|rollout| ripe_evals.is_ripe(rollout.modified, keep(retention.evals)));
        let deployments = ripe.map(|rollout| rollout.id()).collect();
        chores.add_remains(Remains { incarnation: self.incarnation, kind: self.kind, allocs, evals, deployments });
        if finished {
            chores.add_versions(self.incarnation, std::mem::take(&mut self.unused));
        }
        finished
    }

    fn doom_allocs(&mut self, budget: &mut Budget) -> Vec<Doomed> {
        let mut doomed = Vec::new();
        while budget.left() > 0
            && let Some(((group, line, _, alloc), ripe)) = self.slots.pop_first()
        {
            budget.spend(1);
            let superseded = self.slots.first_key_value().is_some_and(|(next, _)| next.0 == group && next.1 == line);
            if !matches!(line, Line::Slot(_)) {
                let goes = ripe && (superseded || line == Line::None);
                doomed.extend(goes.then_some(Doomed { alloc, follows: None, superseded: true }));
                continue;
            }
            let follows = std::mem::replace(&mut self.previous, superseded.then_some(alloc));
            if ripe {
                doomed.push(Doomed { alloc, follows, superseded });
            }
        }
        doomed
    }
}

/// Pays for a page that was as long as the budget allowed, and says where the next starts. `None` after the last.
pub(super) fn next_page<K: Copy>(page: &[K], after: Bound<K>, budget: &mut Budget) -> Option<Bound<K>> {
    let more = page.len() == budget.left();
    budget.spend(page.len());
    more.then(|| page.last().map_or(after, |&last| Excluded(last)))
}
