//! An alloc's row: its placement, the orders that it has been given, and its node's latest reports.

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
    /// A user's request to stop the alloc, which the scheduler turns into an order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_request: Option<StopRequest>,
    /// The scheduler's order to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Box<Stop>>,
    pub acks: Acks,
    /// The last health verdict. It can be for an earlier job version than the one that the alloc runs now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// Set from when the scheduler marks the alloc as unreachable until its node reconnects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<Unreachable>,
    /// Whether the node has reported `AllocDiskSettled`: the alloc has either taken over the files of the sticky disk
    /// that its placement names, or gone on without them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disk_settled: bool,
    /// The services that the alloc offers, as its node last reported them, or `None` before the first report. The list
    /// stays here after the alloc ends, so read it through [`Self::services`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offers: Option<Arc<[ServiceReport]>>,
    pub state: AllocState,
    /// Empty until the node first reports on the tasks.
    pub tasks: Arc<[TaskReport]>,
}

/// An in-place update, which moves the alloc to `version` of its job without replacing it.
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

/// Marks an alloc whose node is down, and that is not lost yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreachable {
    /// When the alloc will be marked as lost. With `None`, it waits until an operator stops it.
    pub until: Option<Timestamp>,
    pub since: Stamp,
}

/// The orders for an alloc that its node has acknowledged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acks {
    pub place: bool,
    /// The job version of the last in-place update that was acknowledged.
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
    /// The node has reported the alloc's end. No later event changes the row, so `Alloc::modified` is the time of the
    /// end.
    Ended(Outcome),
    /// The scheduler has given the alloc up without any report from its node. This is final too.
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

    /// The version of the job that the alloc runs, after any update in place.
    pub fn version(&self) -> Version {
        self.update.as_ref().map_or(self.placement.version, |update| update.version)
    }

    /// Whether the alloc has not ended, and so still holds its resources and ports.
    pub fn is_live(&self) -> bool {
        matches!(self.state, AllocState::Live(_))
    }

    /// Whether any of the alloc's tasks has ever run.
    pub fn has_started(&self) -> bool {
        self.tasks.iter().any(|task| task.started.is_some())
    }

    /// The health verdict on the version that the alloc runs, or `None` if there is none yet.
    pub fn is_healthy(&self) -> Option<bool> {
        self.health.filter(|health| health.version == self.version()).map(|health| health.healthy)
    }

    /// The alloc's services, as its node last reported them. An alloc that has ended has none.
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

    /// Whether the alloc was stopped because its slot had two allocs and the other one was kept. That happens with a
    /// canary, and when an unreachable alloc returns beside its replacement. A discarded alloc says nothing about its
    /// slot's outcome or disk, even if it is the newer of the two.
    pub fn was_discarded(&self) -> bool {
        let cause = self.stop.as_ref().map(|stop| stop.order.cause);
        matches!(cause, Some(StopCause::CanaryAbandoned | StopCause::CanaryPromoted | StopCause::Reconciled))
    }

    /// Whether the alloc was placed as a canary for the version that it runs. A promoted canary can be updated in place
    /// to a later version, and is then no canary any more.
    pub fn is_canary(&self) -> bool {
        self.placement.canary && self.update.is_none()
    }

    pub fn slot(&self, kind: JobKind) -> Slot {
        if kind.runs_on_every_node() { Slot::Node(self.node()) } else { Slot::Ordinal(self.placement.ordinal) }
    }

    /// Returns the earlier alloc whose sticky disk this alloc has yet to take over, if there is one.
    ///
    /// The wait ends when the node reports `AllocDiskSettled`. A node of release 0.1 never reports that, so the start
    /// of a task also ends it. A canary does not wait, because the holder keeps using the files.
    pub fn awaited_disk(&self) -> Option<DiskHolder> {
        let is_settled = self.disk_settled || self.has_started();
        self.placement.disk.as_ref().filter(|source| !is_settled && !source.in_use).map(|source| source.holder)
    }

    /// Returns where the slot's sticky disk is according to this alloc: with the alloc itself, or still with the
    /// earlier alloc that it waits for.
    ///
    /// The allocs of a slot can disagree, and the answer with the highest `as_of` is right. `as_of` is the index at
    /// which this alloc became unreachable or ended. While it is live and reachable, `as_of` is `u64::MAX`.
    pub fn disk_location(&self) -> KeptDisk {
        let as_of = self
            .unreachable
            .map(|unreachable| unreachable.since)
            .or(self.ended())
            .map_or(Index(u64::MAX), |at| at.index);
        KeptDisk { as_of, holder: self.awaited_disk().unwrap_or(DiskHolder { alloc: self.id(), node: self.node() }) }
    }

    /// Describes the alloc for the reschedule policy, supposing that it failed or was interrupted at `at`.
    fn failure(&self, at: Timestamp) -> Failure {
        // An unreachable alloc counts as failed from when it became unreachable.
        //
        // Nodes take the time in their records from the scheduler's clock. A node of release 0.1 uses its own clock,
        // which may be behind, so the result is clamped to be no earlier than the placement.
        let at = self.unreachable.map_or(at, |unreachable| unreachable.since.time).max(self.placed.time);
        let reschedules = self.placement.reschedules().to_vec();
        Failure { alloc: self.id(), node: self.node(), at, reschedules, drained: false }
    }

    /// Returns what this alloc means for its slot if it is the slot's newest, or `None` while it is live. `current` is
    /// the job version that the scheduler plans for.
    ///
    /// The scheduler acts on the result, and gc writes the same result into the ledger. That is why collecting an alloc
    /// changes no decision.
    pub fn slot_outcome(&self, kind: JobKind, current: Version) -> Option<SlotOutcome> {
        Some(self.slot_outcome_if(self.outcome()?, self.modified.time, kind, current))
    }

    /// Returns what the alloc would mean for its slot if it ended with `outcome` at the time `at`.
    pub fn slot_outcome_if(&self, outcome: Outcome, at: Timestamp, kind: JobKind, current: Version) -> SlotOutcome {
        let cause = self.stop.as_ref().map(|stop| stop.order.cause);
        let is_batch = kind.runs_to_completion();
        let may_have_run = outcome == Outcome::Lost || self.has_started();
        match outcome {
            _ if self.version() != current => SlotOutcome::Vacant,
            Outcome::Complete if is_batch => SlotOutcome::Done,
            // As in Nomad, batch work that a drain has interrupted is not run again.
            _ if is_batch && cause == Some(StopCause::Drained) => {
                SlotOutcome::Failed(Failure { drained: true, ..self.failure(at) })
            }
            // Other interrupted work may have had its side effects, so running it again uses up a reschedule attempt.
            _ if is_batch && may_have_run => SlotOutcome::Failed(self.failure(at)),
            _ if cause.is_some() || self.stop_request.is_some() => SlotOutcome::Vacant,
            Outcome::Stopped | Outcome::Lost => SlotOutcome::Vacant,
            // A service is not meant to end, so one that completes is rescheduled like one that fails.
            Outcome::Complete | Outcome::Failed => SlotOutcome::Failed(self.failure(at)),
        }
    }
}

/// What the end of a slot's newest alloc means for that slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SlotOutcome {
    /// The slot can be filled at once.
    Vacant,
    /// The slot's work is done, and must not run again under this version.
    Done,
    /// The reschedule policy says whether and when the slot is filled again.
    Failed(Failure),
}

impl SlotOutcome {
    /// Returns the outcome that the ledger records for a slot. Use it when all the slot's allocs have been collected.
    pub fn of_collected(ledger: &GroupLedger, slot: Slot) -> Self {
        match ledger.failure(slot) {
            _ if ledger.done.contains(slot) => Self::Done,
            Some(failure) => Self::Failed(failure.clone()),
            None => Self::Vacant,
        }
    }
}
