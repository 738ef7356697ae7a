//! What a collected job leaves behind: a count for its parent, and its outcome for the jobs that depend on it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use orch_model::{Event, Incarnation, JobKey};
use orch_state::Cluster;
use orch_state::cluster::Job;

use crate::Events;

/// How many outcomes are kept, besides those of the jobs that some job depends on.
pub(crate) const KEPT_OUTCOMES: usize = 10_000;

/// Drafts the tombstones of the jobs that go in one record.
pub(super) struct Bequests<'a> {
    cluster: &'a Cluster,
    needed: OnceCell<BTreeSet<JobKey>>,
    /// What the record says so far, which the view does not show.
    collected: BTreeSet<Incarnation>,
    counts: BTreeMap<Incarnation, u64>,
}

impl<'a> Bequests<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, needed: OnceCell::new(), collected: BTreeSet::new(), counts: BTreeMap::new() }
    }

    /// Adds a job's tombstone with its bequests, and says whether they fitted.
    pub fn collect(&mut self, job: JobKey, incarnation: Incarnation, record: &mut Events) -> bool {
        let row = self.cluster.incarnation(incarnation);
        let parent = row.and_then(|row| self.cluster.job(&job.sibling(row.spec().parent()?)));
        let count = parent.filter(|parent| !self.collected.contains(&parent.incarnation())).map(|parent| {
            let stored = || self.cluster.lineage(parent.incarnation()).map_or(0, |it| it.collected_children);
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

    /// Children come by the thousand, so only those that are asked for are remembered.
    fn outcome(&self, job: &Job) -> Option<Event> {
        let outcome = self.cluster.outcome(job).filter(|_| job.spec().origin.is_none() || self.is_needed(job.key()))?;
        let ended = self.cluster.ledger(job.incarnation()).map_or(job.latest.submitted.time, |ledger| ledger.last_end);
        Some(Event::OutcomeRemembered { job: job.key().clone(), outcome, ended })
    }

    fn is_needed(&self, job: &JobKey) -> bool {
        self.needed.get_or_init(|| self.cluster.needed_jobs()).contains(job)
    }

    /// `None` when there is nothing to forget, or a job has come to depend on it.
    pub fn forget(&self, job: &JobKey) -> Option<Event> {
        let may_go = self.cluster.remembered(job).is_some() && !self.is_needed(job);
        may_go.then(|| Event::OutcomeForgotten { job: job.clone() })
    }
}

/// The oldest outcomes, where there are more than are kept.
pub(super) fn surplus_outcomes(cluster: &Cluster) -> Vec<JobKey> {
    if cluster.remembered_jobs().count() <= KEPT_OUTCOMES {
        return Vec::new();
    }
    let needed = cluster.needed_jobs();
    let mut spare: Vec<_> = cluster.remembered_jobs().filter(|(job, _)| !needed.contains(job)).collect();
    spare.sort_by_key(|(_, remembered)| std::cmp::Reverse((remembered.at.index, remembered.ended)));
    spare.into_iter().skip(KEPT_OUTCOMES).map(|(job, _)| job.clone()).collect()
}
