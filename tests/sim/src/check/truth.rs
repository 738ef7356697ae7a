//! The checks' own record of what has happened, in which nothing is ever collected. Apart from `view`, it shares no
//! code with the folds, so it can be used to check them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Outcome, Placement, StopCause};
use orch_model::eval::Trigger;
use orch_model::id::{OrderCount, RecordId};
use orch_model::job::{Group, JobVersion};
use orch_model::ledger::Slot;
use orch_model::node::Drain;
use orch_model::{
    AllocId, Delivery, Entry, EvalId, Event, FormatLevel, Incarnation, Index, JobKey, Name, NodeId, Subject, Timestamp,
    Version,
};
use orch_node_core::AttemptId;
use orch_state::{Projection, View};

use crate::world::ProcessEvent;

#[derive(Default)]
pub struct Truth {
    /// The product's own projections, folded over the whole history. Every service's view must come to equal this.
    pub view: View,
    pub last_append: Duration,
    pub records: BTreeMap<RecordId, Index>,
    /// The records whose writers were told that they would never land.
    pub refused: BTreeSet<RecordId>,
    pub evals: BTreeMap<EvalId, Index>,
    pub elected: Option<Name>,
    pub elected_at: Duration,
    pub orders: BTreeMap<NodeId, OrderCount>,
    pub jobs: BTreeMap<Incarnation, Job>,
    /// The latest incarnation of each job ID. An entry is removed when gc forgets the outcome of that collected job.
    pub names: BTreeMap<JobKey, Incarnation>,
    /// The groups whose canaries have not been promoted, whether or not they still can be.
    unpromoted: BTreeSet<(Incarnation, Version, Name)>,
    /// Each drain, by its node and the index at which it was set.
    pub drains: BTreeMap<(NodeId, Index), Drain>,
    /// The index at which each node was last marked down.
    pub down: BTreeMap<NodeId, Index>,
    /// The index at which each node last finished a drain that had a deadline.
    pub drained_by_deadline: BTreeMap<NodeId, Index>,
    /// The jobs for which a user has ever forced a reschedule, which overrides the policy.
    pub forced: BTreeSet<Incarnation>,
    pub allocs: BTreeMap<AllocId, Alloc>,
    live: BTreeSet<AllocId>,
    /// The allocs of each slot, oldest first.
    pub slots: BTreeMap<SlotKey, Vec<AllocId>>,
    pub started: BTreeSet<AttemptId>,
    /// The strays that the script has planted, each with whether it is from another epoch.
    pub strays: BTreeMap<AttemptId, bool>,
}

pub type SlotKey = (Incarnation, Name, Slot);

pub struct Job {
    pub latest: Arc<JobVersion>,
    pub stopped: bool,
    pub versions: BTreeMap<Version, (Arc<JobVersion>, DesiredState)>,
    /// For a parent job: the last launch time that was handled, and the idempotency tokens that were used.
    pub last_slot: Option<Timestamp>,
    pub tokens: BTreeSet<Name>,
}

/// What the user wants of one version of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DesiredState {
    Run,
    /// The version is to run once its dependencies are met.
    Wait,
    Stop,
}

impl Job {
    /// Whether the latest version is waiting for its dependencies.
    pub fn awaits_dependencies(&self) -> bool {
        self.versions[&self.latest.version].1 == DesiredState::Wait
    }

    /// The version that is to have allocs. While the latest version waits for its dependencies, a service stays at the
    /// version before.
    pub fn in_force(&self) -> Option<&JobVersion> {
        let (version, desired) = self.versions.values().rfind(|(_, desired)| *desired != DesiredState::Wait)?;
        let is_superseded_batch = self.awaits_dependencies() && version.spec.kind.runs_to_completion();
        (*desired == DesiredState::Run && !is_superseded_batch && !version.spec.is_parent()).then_some(version)
    }
}

pub struct Alloc {
    pub placement: Placement,
    pub placed: Index,
    pub version: Version,
    /// Whether a user has requested that it stop.
    pub asked_to_stop: bool,
    pub asked_to_restart: bool,
    /// Whether a scheduler has ordered it to stop.
    pub told_to_stop: bool,
    pub stop_cause: Option<StopCause>,
    /// Whether the log's format level, when the alloc was placed, was high enough to track its slot's files.
    pub is_disk_tracked: bool,
    /// Whether the alloc got the previous alloc's files. `None` until its node has reported either way.
    pub took_files: Option<bool>,
    /// Whether any of its processes has run, and so written to its disk.
    pub has_written: bool,
    /// When the last of its processes exited.
    pub exited: Duration,
    /// The index of the first event that ended it. Its node and a scheduler can both write one.
    pub ended: Option<Index>,
    /// Whether it was stopped in favour of another alloc of its slot.
    pub discarded: bool,
    /// Whether it has ever been marked unreachable.
    pub was_unreachable: bool,
    /// When a start of one of its tasks was first attempted.
    pub began: Option<Duration>,
    pub passed_a_check: bool,
    pub failed_a_check: bool,
    /// Whether its node has reported it healthy, by version.
    pub verdicts: BTreeMap<Version, bool>,
    /// The outcome in the first event that ended it. `None` while it is live.
    pub outcome: Option<Outcome>,
    /// Whether a scheduler has declared it lost, which can happen just after another end.
    pub marked_lost: bool,
    /// The tasks that have exited, or failed to start.
    pub exited_tasks: BTreeSet<Name>,
    /// The tasks that have run to a successful end.
    pub finished: BTreeSet<Name>,
}

impl Truth {
    pub fn live(&self) -> impl Iterator<Item = &Alloc> + Clone {
        self.live.iter().map(|id| &self.allocs[id])
    }

    pub fn slot_of(&self, placement: &Placement) -> SlotKey {
        let everywhere = self.jobs[&placement.incarnation].latest.spec.kind.runs_on_every_node();
        let slot = if everywhere { Slot::Node(placement.node) } else { Slot::Ordinal(placement.ordinal) };
        (placement.incarnation, placement.group.clone(), slot)
    }

    /// Every alloc that was ever placed in the slot, oldest first.
    pub fn occupants(&self, slot: &SlotKey) -> impl DoubleEndedIterator<Item = &Alloc> + Clone + use<'_> {
        self.slots.get(slot).into_iter().flatten().map(|id| &self.allocs[id])
    }

    /// An alloc's group in each version from the one that it was placed with to the one that it is to run.
    pub fn groups_of<'a>(&'a self, alloc: &'a Alloc) -> impl DoubleEndedIterator<Item = &'a Group> {
        let Placement { incarnation, version, ref group, .. } = alloc.placement;
        let versions = self.jobs[&incarnation].versions.range(version..=alloc.version);
        versions.filter_map(move |(_, (job, _))| job.spec.group(group))
    }

    pub fn is_unpromoted_canary(&self, placement: &Placement, version: Version) -> bool {
        placement.canary
            && placement.version == version
            && self.unpromoted.contains(&(placement.incarnation, version, placement.group.clone()))
    }

    /// Records a batch's stops and losses before its other events are checked. A batch is atomic, so an alloc has
    /// vacated its slot even if its replacement comes first in the batch.
    pub fn record_stops(&mut self, batch: &Delivery) {
        for event in batch.entries.iter().flat_map(Entry::events) {
            if let Some(alloc) = event.alloc().and_then(|id| self.allocs.get_mut(&id)) {
                alloc.told_to_stop |= matches!(event, Event::AllocStopOrdered { .. });
                alloc.marked_lost |= matches!(event, Event::AllocLost { .. });
            }
        }
    }

    pub fn record_entry(&mut self, entry: &Entry, now: Duration) {
        self.view.apply(entry);
        self.records.insert(entry.record.id, entry.index);
        self.last_append = now;
        if self.view.cluster.election().is_some_and(|election| election.at.index == entry.index) {
            self.elected_at = now;
        }
    }

    pub fn record_event(&mut self, event: &Event, entry: &Entry) {
        match event {
            Event::JobRegistered { definition, .. } => self.record_version(definition, false),
            Event::JobDeregistered { definition, .. } => self.record_version(definition, true),
            Event::DependenciesMet { incarnation, version, .. } => {
                let known = self.jobs.get_mut(incarnation).and_then(|job| job.versions.get_mut(version));
                if let Some((_, desired)) = known {
                    *desired = DesiredState::Run;
                }
            }
            &Event::SlotReached { incarnation, slot, .. } => {
                self.jobs.entry(incarnation).and_modify(|job| job.last_slot = Some(slot));
            }
            Event::OutcomeForgotten { job } => drop(self.names.remove(job)),
            Event::DeploymentStarted(state) | Event::DeploymentProgressed(state) | Event::DeploymentEnded(state) => {
                for (name, group) in &state.groups {
                    let key = (state.incarnation, state.version, name.clone());
                    if group.awaits_promotion() {
                        self.unpromoted.insert(key);
                    } else {
                        self.unpromoted.remove(&key);
                    }
                }
            }
            Event::NodeDrainSet { node, drain: Some(drain) } => {
                drop(self.drains.insert((*node, entry.index), drain.clone()))
            }
            &Event::NodeMarkedDown { node } => drop(self.down.insert(node, entry.index)),
            &Event::NodeDrained { node, drain }
                if self.drains.get(&(node, drain)).is_some_and(|drain| drain.deadline.is_some()) =>
            {
                self.drained_by_deadline.insert(node, entry.index);
            }
            Event::EvalCreated(evaluation) => {
                self.evals.insert(evaluation.eval, entry.index);
                let is_forced = evaluation.trigger == Trigger::Requested { force_reschedule: true };
                self.forced.extend(is_forced.then_some(evaluation.incarnation));
            }
            Event::SchedulerElected { name, .. } => self.elected = Some(name.clone()),
            &Event::OrdersSent { node, count, .. } => drop(self.orders.insert(node, count)),
            Event::AllocPlaced(placement) => self.record_placement(placement, entry.index),
            _ => {}
        }
        let Some(alloc) = event.alloc().and_then(|id| self.allocs.get_mut(&id)) else { return };
        match *event {
            Event::AllocStopRequested { .. } => alloc.asked_to_stop = true,
            Event::AllocStopOrdered { order, .. } => {
                // An order that arrives after the alloc has ended has cut nothing short.
                alloc.stop_cause = alloc.outcome.is_none().then_some(order.cause);
                alloc.discarded = matches!(
                    order.cause,
                    StopCause::CanaryAbandoned | StopCause::CanaryPromoted | StopCause::Reconciled
                );
            }
            Event::AllocDiskSettled { ref left, .. } => alloc.took_files = Some(left.is_none()),
            Event::AllocUnreachable { .. } => alloc.was_unreachable = true,
            Event::AllocHealthJudged { version, healthy, .. } if entry.subject != Subject::Intent => {
                alloc.verdicts.insert(version, healthy);
            }
            Event::AllocUpdated { version, .. } if alloc.outcome.is_none() => alloc.version = version,
            Event::AllocEnded { outcome, .. } => alloc.outcome = alloc.outcome.or(Some(outcome)),
            Event::AllocLost { .. } => alloc.outcome = alloc.outcome.or(Some(Outcome::Lost)),
            _ => {}
        }
        if alloc.outcome.is_some() {
            alloc.ended.get_or_insert(entry.index);
            self.live.remove(&alloc.placement.alloc);
        }
    }

    fn record_version(&mut self, definition: &Arc<JobVersion>, stopped: bool) {
        let JobVersion { job: key, incarnation, version, spec } = &**definition;
        let job = self.jobs.entry(*incarnation).or_insert_with(|| Job {
            latest: Arc::clone(definition),
            stopped,
            versions: BTreeMap::new(),
            last_slot: None,
            tokens: BTreeSet::new(),
        });
        let desired = if stopped {
            DesiredState::Stop
        } else if spec.dependencies.is_empty() || spec.is_parent() {
            DesiredState::Run
        } else {
            DesiredState::Wait
        };
        job.latest = Arc::clone(definition);
        job.stopped = stopped;
        job.versions.insert(*version, (Arc::clone(definition), desired));
        self.names.insert(key.clone(), *incarnation);

        let parent = spec.parent().and_then(|parent| self.names.get(&key.sibling(parent)));
        if let Some(parent) = parent.filter(|_| *version == Version::ZERO).and_then(|parent| self.jobs.get_mut(parent))
        {
            parent.tokens.extend(spec.dispatch().and_then(|dispatch| dispatch.token.clone()));
        }
    }

    /// The latest job to have had this ID.
    pub fn named(&self, key: &JobKey) -> Option<&Job> {
        self.names.get(key).map(|incarnation| &self.jobs[incarnation])
    }

    fn record_placement(&mut self, placement: &Placement, placed: Index) {
        let alloc = Alloc {
            placement: placement.clone(),
            placed,
            version: placement.version,
            asked_to_stop: false,
            asked_to_restart: false,
            told_to_stop: false,
            stop_cause: None,
            is_disk_tracked: self.view.cluster.level() >= FormatLevel::TWO,
            took_files: None,
            has_written: false,
            exited: Duration::ZERO,
            ended: None,
            discarded: false,
            was_unreachable: false,
            began: None,
            passed_a_check: false,
            failed_a_check: false,
            verdicts: BTreeMap::new(),
            outcome: None,
            marked_lost: false,
            exited_tasks: BTreeSet::new(),
            finished: BTreeSet::new(),
        };
        self.allocs.insert(placement.alloc, alloc);
        self.live.insert(placement.alloc);
        self.slots.entry(self.slot_of(placement)).or_default().push(placement.alloc);
    }

    pub fn record_check(&mut self, alloc: AllocId, passed: bool) {
        if let Some(alloc) = self.allocs.get_mut(&alloc) {
            alloc.passed_a_check |= passed;
            alloc.failed_a_check |= !passed;
        }
    }

    pub fn record_process_event(&mut self, id: &AttemptId, process_event: ProcessEvent, now: Duration) {
        if let Some(alloc) = self.allocs.get_mut(&id.alloc) {
            alloc.began.get_or_insert(now);
            alloc.has_written |= process_event == ProcessEvent::Started;
            alloc.exited = if matches!(process_event, ProcessEvent::Exited { .. } | ProcessEvent::FailedToStart) {
                now
            } else {
                alloc.exited
            };
        }
        match (process_event, self.allocs.get_mut(&id.alloc)) {
            (ProcessEvent::Started, _) => drop(self.started.insert(id.clone())),
            (ProcessEvent::Appeared { foreign }, _) => drop(self.strays.insert(id.clone(), foreign)),
            (ProcessEvent::FailedToStart | ProcessEvent::Exited { .. }, Some(alloc)) => {
                alloc.exited_tasks.insert(id.task.clone());
                alloc.finished.extend(
                    matches!(process_event, ProcessEvent::Exited { finished: true, .. }).then(|| id.task.clone()),
                );
            }
            _ => {}
        }
    }
}
