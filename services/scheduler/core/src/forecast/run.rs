//! Runs the scheduler in a sandbox until it has nothing left to do. Time stands still while it has work, and then jumps
//! to the next timer.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::draft::Draft;
use orch_model::forecast::{ForecastError, Observer, Progress, Scenario};
use orch_model::{AllocId, Event, Now, Timestamp};

use super::ideal_nodes;
use super::sandbox::Sandbox;
use crate::leader::Term;

/// The most decisions of one stage. This only guards against a scheduler that never comes to rest.
const MAX_DECISIONS: u32 = 200_000;
/// The steady clock moves on by this much for each decision, so that whatever the scheduler polls for is due.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// This stops short of the deadline of any drain, because the scenario may still give that drain the room that it
    /// waits for.
    WorkUnderWay,
    Scenario {
        expected_orders: u64,
    },
}

/// The allocs that the scheduler has acted on in one stage.
#[derive(Default)]
pub(super) struct Orders {
    pub placed: BTreeSet<AllocId>,
    /// These were stopped, or marked as unreachable or lost.
    pub ended: BTreeSet<AllocId>,
    pub updated: BTreeSet<AllocId>,
}

pub(super) struct Run<'o> {
    pub sandbox: Sandbox,
    term: Term,
    steady: Duration,
    max_placements: usize,
    observer: Observer<'o>,
}

impl<'o> Run<'o> {
    pub fn new(mut sandbox: Sandbox, observer: Observer<'o>) -> Self {
        let live: Vec<AllocId> = sandbox.cluster.nodes(..).flat_map(|node| &node.occupancy.live).copied().collect();
        ideal_nodes::report(&mut sandbox, live);
        let now = Now { wall: sandbox.now, steady: Duration::ZERO };
        let term = Term::for_forecast(&sandbox.cluster, sandbox.actor.clone(), now);
        let max_placements = sandbox.cluster.size() + Scenario::MAX_EXTRA_ALLOCS;
        Self { sandbox, term, steady: now.steady, max_placements, observer }
    }

    pub fn settle(&mut self, stage: Stage) -> Result<Orders, ForecastError> {
        let drains = self.sandbox.cluster.nodes(..).filter_map(|node| node.drain());
        let deadlines: BTreeSet<Timestamp> = drains.filter_map(|(drain, _)| drain.deadline).collect();
        let mut orders = Orders::default();
        for _ in 0..MAX_DECISIONS {
            self.report_progress(stage, &orders)?;
            self.steady += TICK;
            let now = Now { wall: self.sandbox.now, steady: self.steady };
            self.term.allow_one_costly_job(&self.sandbox.cluster);
            if let Some(draft) = self.term.decide(&self.sandbox.cluster, now, &mut self.sandbox.entropy) {
                self.commit(draft, &mut orders);
                continue;
            }
            let timer = self.term.idle_timeout(now).map(|timeout| now.wall + timeout);
            if self.term.has_costly_work() || timer == Some(now.wall) {
                continue;
            }
            // A drain that waits only for its disks sets no timer.
            let deadline = deadlines.range(now.wall..).copied().find(|&deadline| deadline > now.wall);
            let next = match stage {
                Stage::WorkUnderWay => timer.filter(|&timer| deadline.is_none_or(|deadline| timer < deadline)),
                Stage::Scenario { .. } => timer.into_iter().chain(deadline).min(),
            };
            let Some(next) = next else { return Ok(orders) };
            self.sandbox.now = next;
        }
        Err(ForecastError::Unsettled)
    }

    fn report_progress(&mut self, stage: Stage, orders: &Orders) -> Result<(), ForecastError> {
        if orders.placed.len() > self.max_placements {
            return Err(ForecastError::TooManyAllocs);
        }
        let done = (orders.placed.len() + orders.ended.len() + orders.updated.len()) as u64;
        let progress = match stage {
            Stage::WorkUnderWay => Progress { stage: "finishing the work under way", done, total: done + 1 },
            Stage::Scenario { expected_orders } => {
                Progress { stage: "scheduling", done, total: expected_orders.max(done) }
            }
        };
        (self.observer)(progress).continue_value().ok_or(ForecastError::Cancelled)
    }

    /// Folds a draft, and then the nodes' reports on its orders.
    fn commit(&mut self, draft: Draft, orders: &mut Orders) {
        let mut ordered = BTreeSet::new();
        for proposal in draft.0 {
            for event in &proposal.events {
                let noted = match event {
                    Event::AllocPlaced(_) => &mut orders.placed,
                    Event::AllocUpdated { .. } => &mut orders.updated,
                    Event::AllocStopOrdered { .. } | Event::AllocLost { .. } | Event::AllocUnreachable { .. } => {
                        &mut orders.ended
                    }
                    _ => continue,
                };
                noted.extend(event.alloc());
                ordered.extend(event.alloc());
            }
            self.sandbox.append(proposal.subject, proposal.events);
        }
        ideal_nodes::report(&mut self.sandbox, ordered);
    }
}
