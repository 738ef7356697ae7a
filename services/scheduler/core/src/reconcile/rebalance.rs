//! Carries out a job's rebalance: stops the allocs that it lists, as fast as each group's `migrate` block allows, and
//! only while the node that each is to move to has room. A later plan fills their slots on those nodes.
//!
//! The request is in the log, and a move is still to be made for as long as its alloc holds its slot. So a new leader
//! simply carries on, and no alloc is moved twice.

use std::time::Duration;

use orch_model::alloc::{Outcome, Resources, StopCause};
use orch_model::eval::WaitReason;
use orch_model::ledger::Slot;
use orch_model::rebalance::{Hindrance, Move, RebalanceOutcome};
use orch_model::{Event, FormatLevel, Incarnation, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job, RebalanceRow, SlotOutcome};

use super::availability::{self, is_running, is_serving};
use super::context::{Context, Mode};
use super::filler::{AllocTemplate, Filler};
use super::slots::GroupState;

/// How long after its request a move waits for room in any case. The room may be freed by the rebalance of another job,
/// whose request has yet to arrive.
const ROOM_GRACE: Duration = Duration::from_secs(10);
/// How often a rebalance that waits for room looks again.
const ROOM_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The state of a rebalance while one plan is made. [`Self::finish`] ends it if it is over.
pub(super) struct Rebalancer<'a> {
    row: &'a RebalanceRow,
    /// Set once it is known that no further alloc may be moved.
    given_up: Option<RebalanceOutcome>,
    /// How many slots are filled on the node that was chosen for them.
    moved: u32,
    /// Whether any group has a move to make, or waits for the allocs that it has moved.
    is_at_work: bool,
    lacks_room: bool,
}

/// How far one group's moves have come.
#[derive(Default)]
struct GroupMoves<'a> {
    /// The allocs that have yet to be stopped, each with its destination.
    pending: Vec<(&'a Alloc, NodeId)>,
    /// How many allocs have been stopped, and have no replacement that is up yet.
    in_progress: u32,
}

/// Returns why this one alloc cannot be moved, if there is a reason.
pub(crate) fn hindrance_of_alloc(cluster: &Cluster, job: &Job, alloc: &Alloc, now: Timestamp) -> Option<Hindrance> {
    let policy = job.spec().group(&alloc.placement.group).and_then(|group| group.reschedule);
    if cluster.node(alloc.node()).is_none_or(|node| node.info().level() < FormatLevel::TWO) {
        return Some(Hindrance::OldAgent);
    }
    // Work that has not started yet may start before the stop arrives, so this supposes the worst: that it was lost.
    match alloc.slot_outcome_if(Outcome::Lost, now, job.spec().kind, job.version()) {
        SlotOutcome::Failed(failure) if failure.is_last_attempt(policy) => Some(Hindrance::NoAttemptLeft),
        _ => None,
    }
}

impl<'a> Rebalancer<'a> {
    /// Returns `None` if the job has no rebalance under way.
    pub fn load(cluster: &'a Cluster, incarnation: Incarnation, job: Option<&Job>, now: Timestamp) -> Option<Self> {
        let row = cluster.active_rebalance(incarnation)?;
        let given_up = if row.request.moves.is_empty() {
            Some(RebalanceOutcome::Cancelled)
        } else if job.is_none_or(|job| job.version() != row.request.version) {
            Some(RebalanceOutcome::JobChanged)
        } else {
            (row.request.deadline <= now).then_some(RebalanceOutcome::OutOfTime)
        };
        Some(Self { row, given_up, moved: 0, is_at_work: false, lacks_room: false })
    }

    /// The phase that stops the group's next allocs.
    pub fn move_allocs<'c>(&mut self, cx: &mut Context<'c, '_>, state: &GroupState<'c>) {
        let moves = self.survey(cx, state);
        if self.given_up.is_some() || (moves.pending.is_empty() && moves.in_progress == 0) {
            return;
        }
        let stopped = self.stop_next(cx, state, &moves.pending);
        let is_blocked =
            moves.in_progress == 0 && stopped.count == 0 && stopped.without_room.len() == moves.pending.len();
        if is_blocked && !self.may_get_room(cx, &stopped.without_room) {
            self.lacks_room = true;
            return;
        }
        self.is_at_work = true;
        if !stopped.without_room.is_empty() && cx.mode == Mode::Real {
            cx.wakeups.wake_at(cx.now + ROOM_POLL_INTERVAL);
        }
        let waiting = moves.pending.len() as u32 - stopped.count;
        if waiting > 0 {
            let reason = WaitReason::Rebalance { until: self.row.request.deadline };
            cx.plan.report_waiting(&state.group.name, waiting, reason);
        }
    }

    /// Sorts the group's moves by how far they have come. A move whose alloc may not be moved any more is dropped.
    fn survey<'c>(&mut self, cx: &Context<'c, '_>, state: &GroupState<'c>) -> GroupMoves<'c> {
        let is_batch = state.job.spec().kind.runs_to_completion();
        let mut moves = GroupMoves::default();
        for step in self.row.request.moves.iter().filter(|step| step.group == state.group.name) {
            let slot = state.slots.get(&Slot::Ordinal(step.ordinal));
            let holder = slot.and_then(|slot| slot.holders.first().copied()).filter(|alloc| !cx.plan.is_leaving(alloc));
            if let Some(alloc) = holder.filter(|alloc| alloc.id() == step.alloc) {
                if alloc.is_healthy() != Some(false)
                    && hindrance_of_alloc(cx.cluster, state.job, alloc, cx.now).is_none()
                {
                    moves.pending.push((alloc, step.to));
                }
                continue;
            }
            if let Some(replacement) = slot.and_then(|slot| slot.newest).filter(|alloc| alloc.id() != step.alloc) {
                self.moved += u32::from(replacement.node() == step.to);
                let follows_a_failure = !is_batch && !replacement.placement.reschedules().is_empty();
                let has_failed =
                    replacement.is_healthy() == Some(false) || replacement.outcome() == Some(Outcome::Failed);
                if has_failed || follows_a_failure {
                    self.given_up.get_or_insert(RebalanceOutcome::Unhealthy);
                }
            }
            // An empty slot that gets no new alloc has finished its work, or has no attempt left.
            let is_in_progress = match holder {
                Some(replacement) => !is_serving(cx, replacement),
                None => cx.plan.has_placements_for(&state.group.name),
            };
            moves.in_progress += u32::from(is_in_progress);
        }
        moves
    }

    /// Stops as many of the `pending` allocs as may be down, if their destinations have room.
    fn stop_next<'c>(
        &self,
        cx: &mut Context<'c, '_>,
        state: &GroupState<'c>,
        pending: &[(&'c Alloc, NodeId)],
    ) -> Stopped {
        let mut stopped = Stopped::default();
        let max_down = state.group.migrate.map_or(1, |migrate| migrate.max_parallel.max(1) as usize);
        let headroom = max_down.saturating_sub(count_down(cx, state));
        let movable: Vec<_> = pending.iter().filter(|(alloc, _)| is_serving(cx, alloc)).collect();
        if headroom == 0 || movable.is_empty() {
            return stopped;
        }
        // The limit must hold even if every alloc that its node has not confirmed as running turns out to be down.
        let unconfirmed = availability::unconfirmed_holders(cx, state, max_down);
        let allowed = headroom.saturating_sub(unconfirmed.len());
        if allowed < headroom {
            cx.await_confirmation(&unconfirmed);
        }
        let cluster = cx.cluster;
        let mut filler = Filler::new(cx, AllocTemplate::regular(state));
        for &(alloc, to) in movable {
            if stopped.count as usize == allowed {
                break;
            }
            let has_room = filler.has_room_beside(to, Resources::default())
                && filler.has_room_beside(to, self.promised_to_other_jobs(cluster, to));
            if has_room && filler.stop_to_move(alloc, Some(to), StopCause::Rebalanced) {
                stopped.count += 1;
            } else {
                stopped.without_room.push(to);
            }
        }
        filler.finish();
        stopped
    }

    /// The moves of other jobs' rebalances.
    fn moves_of_other_jobs<'c>(&self, cluster: &'c Cluster) -> impl Iterator<Item = &'c Move> + use<'c> {
        let own = self.row.request.incarnation;
        let others = cluster.active_rebalances().filter(move |row| row.request.incarnation != own);
        others.flat_map(|row| &row.request.moves)
    }

    /// The resources of the allocs that other rebalances have stopped in order to replace them on `node`.
    fn promised_to_other_jobs(&self, cluster: &Cluster, node: NodeId) -> Resources {
        let arriving = self.moves_of_other_jobs(cluster).filter(|step| step.to == node);
        let stopping = arriving.filter_map(|step| cluster.alloc(step.alloc)).filter(|alloc| alloc.is_live());
        stopping.filter(|alloc| alloc.stop.is_some()).map(|alloc| alloc.placement.resources).sum()
    }

    /// Whether it is worth waiting for room on any of `nodes`, because other moves still change what runs there.
    fn may_get_room(&self, cx: &mut Context, nodes: &[NodeId]) -> bool {
        if cx.now < self.row.requested.time + ROOM_GRACE {
            return true;
        }
        let cluster = cx.cluster;
        self.moves_of_other_jobs(cluster).any(|step| {
            let Some(alloc) = cluster.alloc(step.alloc).filter(|alloc| alloc.is_live()) else { return false };
            nodes.contains(&alloc.node()) || (alloc.stop.is_some() && nodes.contains(&step.to))
        })
    }

    /// Ends the rebalance if it is over, and otherwise has the job reconciled again when anything changes.
    pub fn finish(self, cx: &mut Context) {
        let request = &self.row.request;
        let outcome = match self.given_up {
            Some(outcome) => outcome,
            None if self.is_at_work => {
                cx.wakeups.wake_at(request.deadline);
                cx.wakeups.on_change_to.push(request.job.clone());
                return;
            }
            None if self.lacks_room => RebalanceOutcome::NoRoom,
            None => RebalanceOutcome::Complete,
        };
        cx.plan.add_event(Event::RebalanceEnded {
            job: request.job.clone(),
            incarnation: request.incarnation,
            request: self.row.requested.index,
            outcome,
            moved: self.moved,
        });
        // An earlier group may have reported a wait for the rebalance, before a later one gave it up.
        cx.wakeups.immediately |= self.is_at_work;
    }
}

/// The result of trying a group's pending moves.
#[derive(Default)]
struct Stopped {
    count: u32,
    /// The destination of each move that was tried, and does not fit.
    without_room: Vec<NodeId>,
}

/// Counts the group's slots that are down. A slot of batch work that has finished is empty, but not down.
fn count_down(cx: &mut Context, state: &GroupState) -> usize {
    if !state.job.spec().kind.runs_to_completion() {
        return availability::count_slots_not_serving(cx, state);
    }
    let starting = availability::holders(cx, state).filter(|alloc| !is_running(cx, alloc)).count();
    starting + usize::from(cx.plan.has_placements_for(&state.group.name))
}
