//! Launches the children of periodic jobs.
//!
//! A slot is dealt with in the very record that registers its child, on the intent subject. So whoever decides on a view
//! without that record is refused, and no slot launches twice. The times here only say when to look.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::eval::{Evaluation, Trigger};
use orch_model::job::{JobVersion, SlotFate};
use orch_model::{Entropy, EvalId, Event, Incarnation, Index, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::Job;

#[derive(Default)]
pub(super) struct Timetable {
    slots: BTreeMap<Incarnation, Timestamp>,
    by_time: BTreeSet<(Timestamp, Incarnation)>,
}

impl Timetable {
    /// Notes the job's next slot, if it has one, and returns it.
    pub fn consider(&mut self, cluster: &Cluster, job: Incarnation) -> Option<Timestamp> {
        if let Some(known) = self.slots.remove(&job) {
            self.by_time.remove(&(known, job));
        }
        let next = cluster.next_slot(cluster.incarnation(job)?)?;
        self.slots.insert(job, next);
        self.by_time.insert((next, job));
        Some(next)
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(slot, _)| slot)
    }

    /// The records of up to `most` jobs whose slot has come, the longest overdue first, each with its cause.
    pub fn due(
        &mut self,
        cluster: &Cluster,
        now: Timestamp,
        most: usize,
        entropy: &mut Entropy,
    ) -> Vec<(Vec<Event>, Index)> {
        let noted: Vec<_> = self.by_time.iter().take_while(|&&(slot, _)| slot <= now).map(|&(_, job)| job).collect();
        let record = |incarnation| {
            let first = self.consider(cluster, incarnation).filter(|&slot| slot <= now)?;
            let job = cluster.incarnation(incarnation)?;
            // Of the slots that were missed, only the latest counts.
            let slot = job.spec().schedule()?.last_slot_by(now).map_or(first, |last| last.max(first));
            Some((reach(cluster, job, slot, entropy), job.latest.submitted.index))
        };
        noted.into_iter().filter_map(record).take(most).collect()
    }
}

fn reach(cluster: &Cluster, parent: &Job, slot: Timestamp, entropy: &mut Entropy) -> Vec<Event> {
    let (key, spec) = (parent.key(), parent.spec());
    let reached = |fate| Event::SlotReached { job: key.clone(), incarnation: parent.incarnation(), slot, fate };
    let child = key.periodic_child(slot);
    let launched = reached(SlotFate::Launched(child.id().into()));
    if cluster.job(&child).is_some() {
        return vec![launched];
    }
    if spec.schedule().is_some_and(|schedule| schedule.prohibit_overlap)
        && let Some(earlier) = cluster.unfinished_child(key)
    {
        return vec![reached(SlotFate::Skipped(earlier.key().id().into()))];
    }
    let (incarnation, spec) = (Incarnation::random(entropy), spec.launched(key, &child));
    let eval =
        Evaluation { eval: EvalId::random(entropy), job: child.clone(), incarnation, trigger: Trigger::Launched };
    let definition = Arc::new(JobVersion { job: child, incarnation, version: Version::ZERO, spec });
    vec![launched, Event::JobRegistered { definition, created: None }, Event::EvalCreated(eval)]
}
