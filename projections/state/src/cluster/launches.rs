//! The rows and queries for periodic and parameterized jobs: their children, their slots (scheduled launch times) and
//! their idempotency tokens.

use std::sync::Arc;

use orch_model::job::{Dispatch, LaunchOutcome};
use orch_model::record::Stamp;
use orch_model::{Incarnation, Index, JobKey, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Cluster, Desire, Job, JobStatus, Revision};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchHistory {
    /// The last time at which the schedule fired, and whether a child was launched for it.
    pub last_slot: Option<(Timestamp, LaunchOutcome)>,
    /// How many of the job's children have been collected.
    pub collected_children: u64,
}

/// An idempotency token that a dispatch has used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UsedToken {
    /// How many tokens the job had used before this one.
    pub number: u64,
    pub token: Name,
    /// The ID of the child job that the dispatch created.
    pub child: Name,
    pub at: Stamp,
}

/// A job's used tokens form a ring buffer with [`Dispatch::KEPT_TOKENS`] positions.
pub(super) type TokenKey = (Incarnation, u64);

pub(super) fn token_key(incarnation: Incarnation, number: u64) -> TokenKey {
    (incarnation, number % Dispatch::KEPT_TOKENS)
}

/// How many of a job's children have each status.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Children {
    pub pending: u64,
    pub running: u64,
    /// This includes the children that have been collected.
    pub dead: u64,
}

impl Cluster {
    pub fn launch_history(&self, incarnation: Incarnation) -> Option<&Arc<LaunchHistory>> {
        self.rows.launch_histories.get(&incarnation)
    }

    /// Returns a job's children. They are found by their key, so they include the children of the parent's earlier
    /// incarnations, and children that have been purged.
    pub fn children<'a>(&'a self, parent: &'a JobKey) -> impl Iterator<Item = &'a Arc<Job>> {
        let prefix = parent.child("");
        let from_prefix = self.indexes.incarnations.range(prefix.clone()..);
        let with_prefix = from_prefix.take_while(move |(key, _)| key.as_str().starts_with(prefix.as_str()));
        with_prefix
            .flat_map(|(_, incarnations)| incarnations)
            .filter_map(|&incarnation| self.incarnation(incarnation))
            .filter(|child| child.spec().parent().is_some_and(|id| id == parent.id()))
    }

    pub fn count_children(&self, parent: &Job) -> Children {
        let collected = self.launch_history(parent.incarnation()).map_or(0, |history| history.collected_children);
        let mut children = Children { dead: collected, ..Children::default() };
        for child in self.children(parent.key()) {
            match self.job_status(child) {
                JobStatus::Pending => children.pending += 1,
                JobStatus::Running => children.running += 1,
                JobStatus::Dead => children.dead += 1,
            }
        }
        children
    }

    /// Returns a child that still has a live alloc, or may yet get one.
    pub fn unfinished_child<'a>(&'a self, parent: &'a JobKey) -> Option<&'a Arc<Job>> {
        self.children(parent).find(|child| {
            if child.is_stopped() {
                self.family(child.incarnation()).is_some_and(|family| family.live_allocs() > 0)
            } else {
                self.outcome(child).is_none()
            }
        })
    }

    /// Returns the next scheduled time that has been neither launched nor skipped, which may be in the past. Times from
    /// before the job was last started, or last changed its schedule, are ignored.
    pub fn next_slot(&self, job: &Job) -> Option<Timestamp> {
        let schedule = job.spec().schedule()?;
        let has_this_schedule = |revision: &&Revision| {
            revision.desire == Desire::Run && revision.definition.spec.schedule() == Some(schedule)
        };
        let since = job.revisions().rev().take_while(has_this_schedule).last()?.submitted.time;
        let last = self.launch_history(job.incarnation()).and_then(|history| history.last_slot.as_ref());
        schedule.first_slot_after(last.map_or(since, |&(slot, _)| slot.max(since)))
    }

    pub fn used_dispatch_tokens(&self, incarnation: Incarnation) -> impl Iterator<Item = &Arc<UsedToken>> {
        self.rows.dispatch_tokens.range((incarnation, 0)..=(incarnation, u64::MAX)).map(|(_, used)| used)
    }

    /// Returns the ID of the child that was dispatched with `token`, and the index of that dispatch.
    pub fn dispatched_with(&self, parent: &Job, token: &str) -> Option<(Name, Index)> {
        if let Some(used) = self.used_dispatch_tokens(parent.incarnation()).find(|used| used.token == token) {
            return Some((used.child.clone(), used.at.index));
        }
        // The token may have dropped out of the ring buffer while its child still exists.
        let has_token =
            |child: &Job| child.spec().dispatch().is_some_and(|dispatch| dispatch.token.as_deref() == Some(token));
        let child = self.children(parent.key()).find(|child| !child.is_purged() && has_token(child))?;
        Some((child.key().id().into(), child.created))
    }
}
