//! Jobs that launch others: their children, their slots, and what they keep of children that have been collected.

use std::sync::Arc;

use orch_model::job::{Dispatch, SlotFate};
use orch_model::record::Stamp;
use orch_model::{Incarnation, Index, JobKey, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Cluster, Desire, Job, JobStatus};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub last_slot: Option<(Timestamp, SlotFate)>,
    pub collected_children: u64,
}

/// An idempotency token that was used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Redeemed {
    /// How many of the job's tokens came before it.
    pub number: u64,
    pub token: Name,
    pub child: Name,
    pub at: Stamp,
}

/// A token takes the place of the one that came [`Dispatch::KEPT_TOKENS`] before it.
pub(super) type TokenKey = (Incarnation, u64);

pub(super) fn token_key(incarnation: Incarnation, number: u64) -> TokenKey {
    (incarnation, number % Dispatch::KEPT_TOKENS)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Children {
    pub pending: u64,
    pub running: u64,
    /// With the collected ones.
    pub dead: u64,
}

impl Cluster {
    pub fn lineage(&self, incarnation: Incarnation) -> Option<&Arc<Lineage>> {
        self.rows.lineages.get(&incarnation)
    }

    /// Children go by their parent's name, so these include those of its earlier lives, and the purged ones.
    pub fn children<'a>(&'a self, parent: &'a JobKey) -> impl Iterator<Item = &'a Arc<Job>> {
        let prefix = parent.child("");
        (self
            .indexes
            .lives
            .range(prefix.clone()..)
            .take_while(move |(key, _)| key.as_str().starts_with(prefix.as_str())))
        .flat_map(|(_, lives)| lives)
        .filter_map(|&life| self.incarnation(life))
        .filter(|child| child.spec().parent().is_some_and(|id| id == parent.id()))
    }

    pub fn count_children(&self, parent: &Job) -> Children {
        let collected = self.lineage(parent.incarnation()).map_or(0, |lineage| lineage.collected_children);
        let mut children = Children { dead: collected, ..Children::default() };
        for child in self.children(parent.key()) {
            *match self.job_status(child) {
                JobStatus::Pending => &mut children.pending,
                JobStatus::Running => &mut children.running,
                JobStatus::Dead => &mut children.dead,
            } += 1;
        }
        children
    }

    /// A child that still has a process, or may yet start one.
    pub fn unfinished_child<'a>(&'a self, parent: &'a JobKey) -> Option<&'a Arc<Job>> {
        self.children(parent).find(|child| match child.is_stopped() {
            true => self.family(child.incarnation()).is_some_and(|family| family.live_allocs() > 0),
            false => self.outcome(child).is_none(),
        })
    }

    /// The first slot that has not been dealt with, which may be in the past. A slot counts only if the job was running
    /// with this very schedule when it came.
    pub fn next_slot(&self, job: &Job) -> Option<Timestamp> {
        let schedule = job.spec().schedule()?;
        let in_force = (job.revisions().rev())
            .take_while(|it| it.desire == Desire::Run && it.definition.spec.schedule() == Some(schedule));
        let since = in_force.last()?.submitted.time;
        let last = self.lineage(job.incarnation()).and_then(|lineage| lineage.last_slot.as_ref());
        schedule.first_slot_after(last.map_or(since, |&(slot, _)| slot.max(since)))
    }

    pub fn redeemed_tokens(&self, incarnation: Incarnation) -> impl Iterator<Item = &Arc<Redeemed>> {
        self.rows.tokens.range((incarnation, 0)..=(incarnation, u64::MAX)).map(|(_, redeemed)| redeemed)
    }

    /// The ID of the child that was dispatched with `token`, and where that was.
    pub fn dispatched_with(&self, parent: &Job, token: &str) -> Option<(Name, Index)> {
        let kept = self.redeemed_tokens(parent.incarnation()).find(|redeemed| redeemed.token == token);
        kept.map(|redeemed| (redeemed.child.clone(), redeemed.at.index)).or_else(|| {
            let has_it =
                |child: &&Arc<Job>| child.spec().dispatch().is_some_and(|it| it.token.as_deref() == Some(token));
            let child = self.children(parent.key()).filter(|child| !child.is_purged()).find(has_it)?;
            Some((child.key().id().into(), child.created))
        })
    }
}
