//! One pass over the whole cluster, which reads a bounded number of rows in each round. It finds what can be collected,
//! and adds that to [`Pending`].

use std::ops::Bound::{self, Excluded, Unbounded};
use std::time::Duration;

use orch_model::record::Stamp;
use orch_model::{AllocId, EvalId, Incarnation, Index, Timestamp, Version};
use orch_state::{Cluster, View};

use super::cutoff::Cutoff;
use super::job_scan::{JobScan, next_page};
use super::pending::{Pending, unregistered_nodes};
use super::rules::{KEEP_WITH_DISKS, OrphanReferences, job_is_finished, may_reuse_its_disks};
use super::summary::surplus_outcomes;
use crate::{Budget, Retention};

/// Whether the retention's count of allocs or evals may be exceeded. This needs no scan.
pub(super) fn exceeds_counts(view: &View, retention: &Retention) -> bool {
    view.orphans.ended_allocs() > retention.max_allocs || view.cluster.eval_count() > retention.max_evals
}

#[derive(Debug, Clone)]
pub(super) struct Sweep {
    retention: Retention,
    /// The view's index when the sweep began.
    from: Index,
    stage: Stage,
    allocs: Cutoff,
    evals: Cutoff,
    jobs: Cutoff,
    nodes: Cutoff,
    findings: Cutoff,
    /// The jobs that only their age keeps from being collected.
    finished_jobs: Vec<FinishedJob>,
    rows: usize,
    found_any: bool,
}

#[derive(Debug, Clone)]
struct FinishedJob {
    incarnation: Incarnation,
    version: Version,
    ended: Stamp,
    /// How long the job is kept after its end.
    keep: Duration,
}

#[derive(Debug, Clone)]
enum Stage {
    /// These two stages run only when there are too many ended allocs or evals, and find the oldest. Each holds where
    /// its scan continues, and the indexes at which the rows seen so far ended.
    CountAllocs(Bound<AllocId>, Vec<Index>),
    CountEvals(Bound<EvalId>, Vec<Index>),
    /// Moving on to the next *family*: one incarnation of a job, with its allocs, evals and deployments.
    NextFamily(Bound<Incarnation>),
    Family(Box<JobScan>),
    /// The last stage: the finished jobs themselves, remembered outcomes, nodes and findings.
    Remainder,
    Done,
}

impl Sweep {
    pub fn new(view: &View, retention: Retention, now: Timestamp, forced: Option<Index>) -> Self {
        let cutoff = Cutoff::new(now, forced);
        let count = forced.is_none() && exceeds_counts(view, &retention);
        Self {
            retention,
            from: view.index(),
            stage: if count { Stage::CountAllocs(Unbounded, Vec::new()) } else { Stage::NextFamily(Unbounded) },
            allocs: cutoff.clone(),
            evals: cutoff.clone(),
            jobs: cutoff.clone(),
            nodes: cutoff.clone(),
            findings: cutoff,
            finished_jobs: Vec::new(),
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

    pub fn collectable_at(&self) -> Option<Timestamp> {
        [&self.allocs, &self.evals, &self.jobs, &self.nodes, &self.findings]
            .iter()
            .filter_map(|cutoff| cutoff.next)
            .min()
    }

    /// Sweeps as far as `budget` allows, and returns whether the sweep has finished.
    pub fn advance(&mut self, view: &View, pending: &mut Pending, budget: &mut Budget) -> bool {
        while budget.left() > 0 && !matches!(self.stage, Stage::Done) {
            let stage = std::mem::replace(&mut self.stage, Stage::Done);
            self.stage = self.step(stage, view, pending, budget);
        }
        self.rows += budget.used();
        self.found_any |= !pending.is_empty();
        matches!(self.stage, Stage::Done)
    }

    fn step(&mut self, stage: Stage, view: &View, pending: &mut Pending, budget: &mut Budget) -> Stage {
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
                self.allocs.limit_count(ends, self.retention.max_allocs);
                Stage::CountEvals(Unbounded, Vec::new())
            }
            Stage::CountEvals(after, mut ends) => {
                let page = cluster.evals((after, Unbounded)).take(budget.left());
                let page = page.inspect(|eval| ends.extend(eval.answer.as_ref().map(|answer| answer.at.index)));
                if let Some(next) = next_page(&page.map(|eval| eval.id()).collect::<Vec<_>>(), after, budget) {
                    return Stage::CountEvals(next, ends);
                }
                self.evals.limit_count(ends, self.retention.max_evals);
                Stage::NextFamily(Unbounded)
            }
            Stage::NextFamily(after) => {
                let Some((incarnation, family)) = cluster.first_family((after, Unbounded)) else {
                    return Stage::Remainder;
                };
                budget.spend(1);
                self.consider_job(cluster, incarnation, pending);
                Stage::Family(Box::new(JobScan::new(cluster, incarnation, family, view.index())))
            }
            Stage::Family(mut job_scan) => {
                let finished =
                    job_scan.advance(cluster, &self.retention, [&mut self.allocs, &mut self.evals], pending, budget);
                if finished { Stage::NextFamily(Excluded(job_scan.incarnation)) } else { Stage::Family(job_scan) }
            }
            Stage::Remainder | Stage::Done => {
                self.select_jobs(pending);
                pending.outcomes.extend(surplus_outcomes(cluster));
                self.select_nodes(view, pending);
                self.select_findings(cluster, pending);
                Stage::Done
            }
        }
    }

    fn consider_job(&mut self, cluster: &Cluster, incarnation: Incarnation, pending: &mut Pending) {
        if !job_is_finished(cluster, incarnation) {
            return;
        }
        let Some(job) = cluster.incarnation(incarnation) else {
            pending.jobs.insert(incarnation, None);
            return;
        };
        let mut ended = job.latest.submitted;
        ended.time = cluster.ledger(incarnation).map_or(ended.time, |ledger| ledger.last_end.max(ended.time));
        let keep = if job.is_purged() { self.retention.purged.min(self.retention.jobs) } else { self.retention.jobs };
        if !may_reuse_its_disks(cluster, job) || self.jobs.is_old_enough(ended, keep.max(KEEP_WITH_DISKS)) {
            self.finished_jobs.push(FinishedJob { incarnation, version: job.version(), ended, keep });
        }
    }

    fn select_jobs(&mut self, pending: &mut Pending) {
        self.jobs.limit_count(self.finished_jobs.iter().map(|job| job.ended.index).collect(), self.retention.max_jobs);
        let collectable = self.finished_jobs.drain(..).filter(|job| self.jobs.is_collectable(job.ended, job.keep));
        pending.jobs.extend(collectable.map(|job| (job.incarnation, Some(job.version))));
    }

    fn select_nodes(&mut self, view: &View, pending: &mut Pending) {
        let references = OrphanReferences::new(view);
        let absent = view.cluster.nodes(..).filter(|node| node.is_down()).map(|node| node.id);
        let is_collectable = |&node: &_| {
            references.down_since(node).is_some_and(|since| self.nodes.is_collectable(since, self.retention.nodes))
        };
        pending.nodes.extend(absent.chain(unregistered_nodes(view)).filter(is_collectable));
    }

    fn select_findings(&mut self, cluster: &Cluster, pending: &mut Pending) {
        let resolved = || cluster.findings().filter_map(|finding| Some((finding.id, finding.resolution.as_ref()?.at)));
        self.findings.limit_count(resolved().map(|(_, at)| at.index).collect(), self.retention.max_findings);
        let collectable = resolved().filter(|&(_, at)| self.findings.is_collectable(at, self.retention.findings));
        pending.findings.extend(collectable.map(|(id, _)| id));
    }
}
