//! One pass over the cluster, a bounded number of rows a round.

use std::ops::Bound::{self, Excluded, Unbounded};
use std::time::Duration;

use orch_model::record::Stamp;
use orch_model::{AllocId, EvalId, Incarnation, Index, Timestamp, Version};
use orch_state::{Cluster, View};

use super::bequest::surplus_outcomes;
use super::chores::{Chores, unregistered_nodes};
use super::ripeness::Ripeness;
use super::rules::{KEEP_WITH_DISKS, Watched, awaits_its_disks, job_is_spent};
use super::survey::{Survey, next_page};
use crate::{Budget, Retention};

/// Whether a count may have been passed. It takes no scan to tell.
pub(super) fn is_crowded(view: &View, retention: &Retention) -> bool {
    view.orphans.ended_allocs() > retention.max_allocs || view.cluster.eval_count() > retention.max_evals
}

#[derive(Debug, Clone)]
pub(super) struct Sweep {
    retention: Retention,
    from: Index,
    stage: Stage,
    allocs: Ripeness,
    evals: Ripeness,
    jobs: Ripeness,
    nodes: Ripeness,
    findings: Ripeness,
    /// The jobs that nothing but their age keeps, with when they ended.
    spent: Vec<(Incarnation, Version, Stamp, Duration)>,
    rows: usize,
    found_any: bool,
}

#[derive(Debug, Clone)]
enum Stage {
    /// Finding out which are the oldest, when there are too many.
    CountAllocs(Bound<AllocId>, Vec<Index>),
    CountEvals(Bound<EvalId>, Vec<Index>),
    NextFamily(Bound<Incarnation>),
    Family(Box<Survey>),
    Rest,
    Done,
}

impl Sweep {
    pub fn new(view: &View, retention: Retention, now: Timestamp, forced: Option<Index>) -> Self {
        let ripeness = Ripeness::new(now, forced);
        let count = forced.is_none() && is_crowded(view, &retention);
        Self {
            retention,
            from: view.index(),
            stage: if count { Stage::CountAllocs(Unbounded, Vec::new()) } else { Stage::NextFamily(Unbounded) },
            allocs: ripeness.clone(),
            evals: ripeness.clone(),
            jobs: ripeness.clone(),
            nodes: ripeness.clone(),
            findings: ripeness,
            spent: Vec::new(),
            rows: 0,
            found_any: false,
        }
    }

    pub fn from(&self) -> Index {
        self.from
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn found_any(&self) -> bool {
        self.found_any
    }

    pub fn ripens(&self) -> Option<Timestamp> {
        [&self.allocs, &self.evals, &self.jobs, &self.nodes, &self.findings].iter().filter_map(|it| it.next).min()
    }

    /// Returns whether it has finished.
    pub fn advance(&mut self, view: &View, chores: &mut Chores, budget: &mut Budget) -> bool {
        while budget.left() > 0 && !matches!(self.stage, Stage::Done) {
            let stage = std::mem::replace(&mut self.stage, Stage::Done);
            self.stage = self.step(stage, view, chores, budget);
        }
        self.rows += budget.used();
        self.found_any |= !chores.is_empty();
        matches!(self.stage, Stage::Done)
    }

    fn step(&mut self, stage: Stage, view: &View, chores: &mut Chores, budget: &mut Budget) -> Stage {
        let cluster = &view.cluster;
        match stage {
            Stage::CountAllocs(..) if view.orphans.ended_allocs() <= self.retention.max_allocs => {
                Stage::CountEvals(Unbounded, Vec::new())
            }
            Stage::CountAllocs(after, mut ends) => {
                let page = cluster.allocs((after, Unbounded)).take(budget.left());
                let page = page.inspect(|alloc| ends.extend(alloc.ended().map(|ended| ended.index)));
                if let Some(next) = next_page(&page.map(|alloc| alloc.id()).collect::<Vec<_>>(), after, budget) {
                    return Stage::CountAllocs(next, ends);
                }
                self.allocs.limit(ends, self.retention.max_allocs);
                Stage::CountEvals(Unbounded, Vec::new())
            }
            Stage::CountEvals(after, mut ends) => {
                let page = cluster.evals((after, Unbounded)).take(budget.left());
                let page = page.inspect(|eval| ends.extend(eval.answer.as_ref().map(|answer| answer.at.index)));
                if let Some(next) = next_page(&page.map(|eval| eval.id()).collect::<Vec<_>>(), after, budget) {
                    return Stage::CountEvals(next, ends);
                }
                self.evals.limit(ends, self.retention.max_evals);
                Stage::NextFamily(Unbounded)
            }
            Stage::NextFamily(after) => {
                let Some((incarnation, family)) = cluster.first_family((after, Unbounded)) else { return Stage::Rest };
                budget.spend(1);
                self.note_job(cluster, incarnation, chores);
                Stage::Family(Box::new(Survey::new(cluster, incarnation, family, view.index())))
            }
            Stage::Family(mut survey) => {
                let finished =
                    survey.advance(cluster, &self.retention, [&mut self.allocs, &mut self.evals], chores, budget);
                if finished { Stage::NextFamily(Excluded(survey.incarnation)) } else { Stage::Family(survey) }
            }
            Stage::Rest | Stage::Done => {
                self.doom_jobs(chores);
                chores.outcomes.extend(surplus_outcomes(cluster));
                self.doom_nodes(view, chores);
                self.doom_findings(cluster, chores);
                Stage::Done
            }
        }
    }

    fn note_job(&mut self, cluster: &Cluster, incarnation: Incarnation, chores: &mut Chores) {
        if !job_is_spent(cluster, incarnation) {
            return;
        }
        let Some(job) = cluster.incarnation(incarnation) else {
            chores.jobs.insert(incarnation, None);
            return;
        };
        let mut ended = job.latest.submitted;
        ended.time = cluster.ledger(incarnation).map_or(ended.time, |ledger| ledger.last_end.max(ended.time));
        let keep = if job.is_purged() { self.retention.purged.min(self.retention.jobs) } else { self.retention.jobs };
        if !awaits_its_disks(cluster, job) || self.jobs.is_of_age(ended, keep.max(KEEP_WITH_DISKS)) {
            self.spent.push((incarnation, job.version(), ended, keep));
        }
    }

    fn doom_jobs(&mut self, chores: &mut Chores) {
        self.jobs.limit(self.spent.iter().map(|(_, _, ended, _)| ended.index).collect(), self.retention.max_jobs);
        let ripe = self.spent.drain(..).filter(|&(_, _, ended, keep)| self.jobs.is_ripe(ended, keep));
        chores.jobs.extend(ripe.map(|(incarnation, version, ..)| (incarnation, Some(version))));
    }

    fn doom_nodes(&mut self, view: &View, chores: &mut Chores) {
        let watched = Watched::new(view);
        let absent = view.cluster.nodes(..).filter(|node| node.is_down()).map(|node| node.id);
        let is_ripe =
            |&node: &_| watched.node_left(node).is_some_and(|since| self.nodes.is_ripe(since, self.retention.nodes));
        chores.nodes.extend(absent.chain(unregistered_nodes(view)).filter(is_ripe));
    }

    fn doom_findings(&mut self, cluster: &Cluster, chores: &mut Chores) {
        let resolved = || cluster.findings().filter_map(|finding| Some((finding.id, finding.resolution.as_ref()?.at)));
        self.findings.limit(resolved().map(|(_, at)| at.index).collect(), self.retention.max_findings);
        let ripe = resolved().filter(|&(_, at)| self.findings.is_ripe(at, self.retention.findings));
        chores.findings.extend(ripe.map(|(id, _)| id));
    }
}
