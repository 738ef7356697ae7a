//! An alloc's row: its placement, the orders that it has had, and what its node last said.

use std::sync::Arc;

use orch_model::alloc::{LossCause, Order, Outcome, Phase, Placement, StopCause, StopOrder};
use orch_model::disk::DiskHolder;
use orch_model::job::JobKind;
use orch_model::ledger::{Failure, GroupLedger, KeptDisk, Slot};
use orch_model::record::Stamp;
use orch_model::service::ServiceReport;
use orch_model::task::TaskReport;
use orch_model::{AllocId, EvalId, Index, NodeId, Timestamp, Version};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alloc {
    pub placement: Placement,
    pub placed: Stamp,
    pub modified: Stamp,
    /// The last in-place update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Box<Update>>,
    /// A user's wish that it stop, which the scheduler turns into an order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_request: Option<StopRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Box<Stop>>,
    pub acks: Acks,
    /// The last verdict, which may be on an earlier version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<Unreachable>,
    /// Whether its node has said what became of the files that its placement names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disk_settled: bool,
    /// Read it through [`Self::services`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offers: Option<Arc<[ServiceReport]>>,
    pub state: AllocState,
    /// Empty until its node first reports on them.
    pub tasks: Arc<[TaskReport]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    pub version: Version,
    pub eval: EvalId,
    pub at: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopRequest {
    pub skip_shutdown_delay: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub order: StopOrder,
    pub at: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub version: Version,
    pub healthy: bool,
    pub at: Stamp,
}

/// Its node is down, and it is not lost yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreachable {
    /// `None` is until an operator stops it.
    pub until: Option<Timestamp>,
    pub since: Stamp,
}

/// The orders that its node has acknowledged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acks {
    pub place: bool,
    pub update: Option<Version>,
    pub stop: bool,
}

impl Acks {
    pub(super) fn add(&mut self, order: Order) {
        match order {
            Order::Place => self.place = true,
            Order::Update(version) => self.update = Some(version),
            Order::Stop => self.stop = true,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllocState {
    Live(Phase),
    /// Final. Its `modified` stamp is that of its end.
    Ended(Outcome),
    /// As final, but without its node's word.
    Lost(LossCause),
}

impl Alloc {
    pub(super) fn new(placement: Placement, at: Stamp) -> Self {
        Self {
            placement,
            placed: at,
            modified: at,
            update: None,
            stop_request: None,
            stop: None,
            acks: Acks::default(),
            health: None,
            unreachable: None,
            disk_settled: false,
            offers: None,
            state: AllocState::Live(Phase::Pending),
            tasks: Arc::default(),
        }
    }

    pub fn id(&self) -> AllocId {
        self.placement.alloc
    }

    pub fn node(&self) -> NodeId {
        self.placement.node
    }

    /// The version of its job that it runs.
    pub fn version(&self) -> Version {
        self.update.as_ref().map_or(self.placement.version, |update| update.version)
    }

    /// Whether it has not ended, and so still holds its resources and ports.
    pub fn is_live(&self) -> bool {
        matches!(self.state, AllocState::Live(_))
    }

    /// Whether any of its tasks has ever run.
    pub fn has_started(&self) -> bool {
        self.tasks.iter().any(|task| task.started.is_some())
    }

    /// The verdict on the version that it runs, if there is one yet.
    pub fn is_healthy(&self) -> Option<bool> {
        self.health.filter(|health| health.version == self.version()).map(|health| health.healthy)
    }

    /// What it offers, as its node last said. An alloc that has ended offers nothing.
    pub fn services(&self) -> &[ServiceReport] {
        self.offers.as_deref().filter(|_| self.is_live()).unwrap_or_default()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            AllocState::Live(_) => None,
            AllocState::Ended(outcome) => Some(outcome),
            AllocState::Lost(_) => Some(Outcome::Lost),
        }
    }

    pub fn ended(&self) -> Option<Stamp> {
        (!self.is_live()).then_some(self.modified)
    }

    /// Whether it was stopped in favour of another alloc of its slot, which may be older. It then says nothing about
    /// what the slot needs.
    pub fn was_discarded(&self) -> bool {
        let cause = self.stop.as_ref().map(|stop| stop.order.cause);
        matches!(cause, Some(StopCause::CanaryAbandoned | StopCause::CanaryPromoted | StopCause::Reconciled))
    }

    /// Whether it was placed to try out the version that it runs. One that is promoted can move on to others in place.
    pub fn is_canary(&self) -> bool {
        self.placement.canary && self.update.is_none()
    }

    pub fn slot(&self, kind: JobKind) -> Slot {
        if kind.runs_on_every_node() { Slot::Node(self.node()) } else { Slot::Ordinal(self.placement.ordinal) }
    }

    /// The holder of the files that it has yet to take over. A node of release 0.1 only shows that by starting a task.
    pub fn awaited_disk(&self) -> Option<DiskHolder> {
        let is_settled = self.disk_settled || self.has_started();
        self.placement.disk.as_ref().filter(|source| !is_settled && !source.in_use).map(|source| source.holder)
    }

    /// Where its slot's files are, as far as this alloc can tell.
    pub fn kept_disk(&self) -> KeptDisk {
        let as_of = self.unreachable.map(|it| it.since).or(self.ended()).map_or(Index(u64::MAX), |at| at.index);
        KeptDisk { as_of, holder: self.awaited_disk().unwrap_or(DiskHolder { alloc: self.id(), node: self.node() }) }
    }

    /// The alloc as the reschedule policy counts it, if it has failed or was cut short at `at`.
    fn failure(&self, at: Timestamp) -> Failure {
        // A node dates its records by the scheduler's clock. One of release 0.1 does not, and may be behind.
        let at = self.unreachable.map_or(at, |it| it.since.time).max(self.placed.time);
        let reschedules = self.placement.reschedules().to_vec();
        Failure { alloc: self.id(), node: self.node(), at, reschedules, drained: false }
    }

    /// What this alloc means for its slot, if it is the last one there and `current` is its job's version.
    ///
    /// The scheduler acts on this, and gc carries it into the ledger. That they share it is why collecting an alloc
    /// changes no decision.
    pub fn slot_outcome(&self, kind: JobKind, current: Version) -> Option<SlotOutcome> {
        Some(self.slot_outcome_if(self.outcome()?, self.modified.time, kind, current))
    }

    /// What it would mean for its slot, had it ended like that.
    pub fn slot_outcome_if(&self, outcome: Outcome, at: Timestamp, kind: JobKind, current: Version) -> SlotOutcome {
        let (cause, has_work) = (self.stop.as_ref().map(|stop| stop.order.cause), kind.runs_to_completion());
        let has_begun = outcome == Outcome::Lost || self.has_started();
        match outcome {
            _ if self.version() != current => SlotOutcome::Vacant,
            Outcome::Complete if has_work => SlotOutcome::Done,
            // As in Nomad, work that a drain has cut short is not taken up again.
            _ if has_work && cause == Some(StopCause::Drained) => {
                SlotOutcome::Failed(Failure { drained: true, ..self.failure(at) })
            }
            // Any other that was cut short may have had its effect, so it takes an attempt to run it again.
            _ if has_work && has_begun => SlotOutcome::Failed(self.failure(at)),
            _ if cause.is_some() || self.stop_request.is_some() => SlotOutcome::Vacant,
            Outcome::Stopped | Outcome::Lost => SlotOutcome::Vacant,
            // A service is not meant to end, so one that completes is paced like one that fails.
            Outcome::Complete | Outcome::Failed => SlotOutcome::Failed(self.failure(at)),
        }
    }
}

/// What an ended alloc leaves in its slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SlotOutcome {
    /// Nothing: the slot can be filled at once.
    Vacant,
    /// Its work is done, and must not run again under this version.
    Done,
    /// The reschedule policy says whether and when the slot is filled again.
    Failed(Failure),
}

impl SlotOutcome {
    /// That of a slot whose allocs have all been collected.
    pub fn of_collected(ledger: &GroupLedger, slot: Slot) -> Self {
        match ledger.failure(slot) {
            _ if ledger.done.contains(slot) => Self::Done,
            Some(failure) => Self::Failed(failure.clone()),
            None => Self::Vacant,
        }
    }
}
