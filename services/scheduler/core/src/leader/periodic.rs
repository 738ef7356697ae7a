//! Launches the children of periodic jobs.
//!
//! A slot is a time at which a job's schedule fires. The `SlotReached` event is in the same record as the child that it
//! launches, on the intent subject. The fence on that subject refuses any draft that was decided without seeing that
//! record, so no slot launches twice. The times that are held here are only timers: whether a job is really due is read
//! from the view.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::job::LaunchOutcome;
use orch_model::{Entropy, Event, Incarnation, Index, Timestamp};
use orch_state::Cluster;
use orch_state::admission::{AdmissionRejection, Candidate, VersionCause, admit};
use orch_state::cluster::{Desire, Job};

/// How long to wait before trying again to launch a child that failed the admission checks, as when its namespace does
/// not exist.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// When each periodic job is next due.
#[derive(Default)]
pub(super) struct PeriodicLaunches {
    by_job: BTreeMap<Incarnation, Timestamp>,
    by_time: BTreeSet<(Timestamp, Incarnation)>,
}

/// The events for one slot that is due: `SlotReached`, and the child's registration if a child is launched.
pub(super) struct SlotRecord {
    pub events: Vec<Event>,
    /// The index of the parent job's latest version.
    pub cause: Index,
}

impl PeriodicLaunches {
    /// Sets the job's timer to its next slot according to the view, and returns that slot if there is one.
    pub fn schedule_next(&mut self, cluster: &Cluster, job: Incarnation) -> Option<Timestamp> {
        let next = cluster.incarnation(job).and_then(|job| cluster.next_slot(job));
        self.set_due(job, next);
        next
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(due, _)| due)
    }

    /// Returns the records for up to `limit` jobs whose slot has come, with the most overdue first.
    pub fn decide(
        &mut self,
        cluster: &Cluster,
        now: Timestamp,
        limit: usize,
        entropy: &mut Entropy,
    ) -> Vec<SlotRecord> {
        let due: Vec<_> = self.by_time.iter().take_while(|&&(due, _)| due <= now).map(|&(_, job)| job).collect();
        due.into_iter().filter_map(|job| self.decide_job(cluster, job, now, entropy)).take(limit).collect()
    }

    fn decide_job(
        &mut self,
        cluster: &Cluster,
        incarnation: Incarnation,
        now: Timestamp,
        entropy: &mut Entropy,
    ) -> Option<SlotRecord> {
        let first_due = self.schedule_next(cluster, incarnation).filter(|&slot| slot <= now)?;
        let parent = cluster.incarnation(incarnation)?;
        // If several slots were missed, only the latest one launches.
        let slot =
            parent.spec().schedule()?.last_slot_at_or_before(now).map_or(first_due, |latest| latest.max(first_due));
        match slot_events(cluster, parent, slot, entropy) {
            Ok(events) => Some(SlotRecord { events, cause: parent.latest.submitted.index }),
            Err(_) => {
                self.set_due(incarnation, Some(now + RETRY_INTERVAL));
                None
            }
        }
    }

    fn set_due(&mut self, job: Incarnation, due: Option<Timestamp>) {
        if let Some(previous) = self.by_job.remove(&job) {
            self.by_time.remove(&(previous, job));
        }
        if let Some(due) = due {
            self.by_job.insert(job, due);
            self.by_time.insert((due, job));
        }
    }
}

fn slot_events(
    cluster: &Cluster,
    parent: &Job,
    slot: Timestamp,
    entropy: &mut Entropy,
) -> Result<Vec<Event>, AdmissionRejection> {
    let key = parent.key();
    let slot_reached = |fate| Event::SlotReached { job: key.clone(), incarnation: parent.incarnation(), slot, fate };
    let child = key.periodic_child(slot);
    let mut events = vec![slot_reached(LaunchOutcome::Launched(child.id().into()))];
    // A child's ID holds its launch time in seconds. So this child already exists if a user forced a launch in the same
    // second as the slot.
    if cluster.job(&child).is_some() {
        return Ok(events);
    }
    if parent.spec().schedule().is_some_and(|schedule| schedule.prohibit_overlap)
        && let Some(unfinished) = cluster.unfinished_child(key)
    {
        return Ok(vec![slot_reached(LaunchOutcome::Skipped(unfinished.key().id().into()))]);
    }
    let candidate = Candidate {
        job: &child,
        spec: Cow::Owned(parent.spec().launched(key, &child)),
        desire: Desire::Run,
        cause: VersionCause::ScheduledLaunch,
    };
    events.extend(admit(cluster, candidate)?.into_events(entropy).events);
    Ok(events)
}
