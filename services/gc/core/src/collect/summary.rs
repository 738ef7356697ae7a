//! What is kept of a collected job: the parent job's count of collected children, and the job's outcome (how it ended)
//! for the jobs that depend on it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use orch_model::{Event, Incarnation, JobKey};
use orch_state::Cluster;
use orch_state::cluster::Job;

use crate::Events;

/// How many outcomes are kept, besides those of the jobs that some job depends on.
pub(crate) const KEPT_OUTCOMES: usize = 10_000;

/// Drafts the tombstones of the jobs that are collected in one record, each with the summary that is kept of its job.
pub(super) struct JobTombstones<'a> {
    cluster: &'a Cluster,
    /// The jobs that some other job depends on.
    needed: OnceCell<BTreeSet<JobKey>>,
    /// The jobs that this record has collected so far, and their parents' new counts. The view does not show these yet.
    collected: BTreeSet<Incarnation>,
    counts: BTreeMap<Incarnation, u64>,
}

impl<'a> JobTombstones<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, needed: OnceCell::new(), collected: BTreeSet::new(), counts: BTreeMap::new() }
    }

    /// Adds a job's tombstone and summary to `record`, and returns whether they fitted.
    pub fn collect(&mut self, job: JobKey, incarnation: Incarnation, record: &mut Events) -> bool {
        let row = self.cluster.incarnation(incarnation);
        let parent = row.and_then(|row| self.cluster.job(&job.sibling(row.spec().parent()?)));
        let count = parent.filter(|parent| !self.collected.contains(&parent.incarnation())).map(|parent| {
            let stored =
                || self.cluster.launch_history(parent.incarnation()).map_or(0, |history| history.collected_children);
            (parent, self.counts.get(&parent.incarnation()).copied().unwrap_or_else(stored) + 1)
        });

        let mut events = vec![Event::JobCollected { job, incarnation }];
        events.extend(row.and_then(|row| self.outcome(row)));
        events.extend(count.map(|(parent, collected)| Event::ChildrenCounted {
            job: parent.key().clone(),
            incarnation: parent.incarnation(),
            collected,
        }));
        let fitted = record.add(events);
        if fitted {
            self.collected.insert(incarnation);
            self.counts.extend(count.map(|(parent, collected)| (parent.incarnation(), collected)));
        }
        fitted
    }

    /// The event that remembers a job's outcome. There can be thousands of child jobs, so a child's outcome is
    /// remembered only if some job depends on it.
    fn outcome(&self, job: &Job) -> Option<Event> {
        let outcome = self.cluster.outcome(job).filter(|_| job.spec().origin.is_none() || self.is_needed(job.key()))?;
        let ended = self.cluster.ledger(job.incarnation()).map_or(job.latest.submitted.time, |ledger| ledger.last_end);
        Some(Event::OutcomeRemembered { job: job.key().clone(), outcome, ended })
    }

    fn is_needed(&self, job: &JobKey) -> bool {
        self.needed.get_or_init(|| self.cluster.depended_on_jobs()).contains(job)
    }

    /// The event that forgets a job's outcome. Returns `None` if there is nothing to forget, or some job has come to
    /// depend on it.
    pub fn forget(&self, job: &JobKey) -> Option<Event> {
        let may_go = self.cluster.remembered(job).is_some() && !self.is_needed(job);
        may_go.then(|| Event::OutcomeForgotten { job: job.clone() })
    }
}

/// The oldest outcomes that no job depends on, beyond the number that is kept.
pub(super) fn surplus_outcomes(cluster: &Cluster) -> Vec<JobKey> {
    if cluster.remembered_jobs().count() <= KEPT_OUTCOMES {
        return Vec::new();
    }
    let needed = cluster.depended_on_jobs();
    let mut unneeded: Vec<_> = cluster.remembered_jobs().filter(|(job, _)| !needed.contains(job)).collect();
    unneeded.sort_by_key(|(_, remembered)| std::cmp::Reverse((remembered.at.index, remembered.ended)));
    unneeded.into_iter().skip(KEPT_OUTCOMES).map(|(job, _)| job.clone()).collect()
}
