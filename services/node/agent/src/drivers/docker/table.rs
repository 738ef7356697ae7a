//! The state of each container attempt, and the decisions that follow from it. Nothing here does I/O or reads a clock.
//!
//! A container attempt lasts longer than its keeper. It begins earlier, while the agent fetches the image. It can also
//! end later: a keeper may exit before its container does, so the attempt has ended only once the container is known to
//! be gone.
//!
//! A *marker* is a link on disk that is created before a container and removed after it: see [`super::containers`].

use std::collections::{BTreeMap, BTreeSet};

use orch_keeper::engine::container_name;
use orch_model::{AllocId, Epoch, Name, Timestamp};
use orch_node_core::{Attempt, AttemptEnd, AttemptId, AttemptStatus, Kill, StartFailure};
use tokio_util::sync::CancellationToken;

use super::containers::ListedContainer;
use crate::drivers::keepers::keeper_id;

#[derive(Debug, Default)]
pub struct Table {
    rows: BTreeMap<AttemptId, Row>,
    /// The containers that the caller has yet to begin removing.
    removals: Vec<Removal>,
}

pub enum StartAction {
    AlreadyKnown(Attempt),
    /// Prepare and launch the container unless `cancelled` fires first, and then call [`Table::finish_start`].
    Begin {
        attempt: Attempt,
        cancelled: CancellationToken,
    },
}

#[derive(Debug, PartialEq)]
pub enum StopAction {
    /// The start is under way, and has been told to cancel. The caller has nothing more to do.
    StartCancelled(Attempt),
    /// The start has finished, so the caller must send the stop to the keeper.
    StopKeeper,
}

/// A stop that was requested while the attempt was starting.
#[derive(Debug)]
pub struct DeferredStop {
    pub kill: Option<Kill>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Removal {
    pub id: AttemptId,
    /// Whether the container had a marker. If it had, the absence of the marker proves that it is gone.
    pub was_marked: bool,
}

#[derive(Debug)]
struct Row {
    epoch: Option<Epoch>,
    was_marked: bool,
    stage: Stage,
    /// `Some` until the start has finished. The keeper's updates can advance `stage` before then.
    pending_start: Option<PendingStart>,
}

impl Row {
    fn new(stage: Stage) -> Self {
        Self { epoch: None, was_marked: true, stage, pending_start: None }
    }

    fn attempt(&self, id: &AttemptId) -> Attempt {
        let live = |since| AttemptStatus::Live {
            since,
            handle: format!("container {}", container_name(&keeper_id(id))).into(),
        };
        let status = match &self.stage {
            Stage::Preparing { note, until } => AttemptStatus::Preparing { note: note.clone(), until: *until },
            Stage::Launched { since } => live(*since),
            Stage::Stray => live(None),
            // A container that failed to start must not be reported as running while it is removed.
            Stage::Removing(AttemptEnd { result: Err(_), at: Some(at), .. }) => {
                AttemptStatus::Preparing { note: Name::default(), until: *at }
            }
            Stage::Removing(ending) => live(ending.started),
            Stage::Ended(ending) => AttemptStatus::Ended(ending.clone()),
        };
        Attempt { id: id.clone(), epoch: self.epoch, status }
    }
}

#[derive(Debug)]
struct PendingStart {
    cancelled: CancellationToken,
    stop: Option<DeferredStop>,
}

#[derive(Debug)]
enum Stage {
    /// The agent is fetching the image, or a keeper is starting the container.
    Preparing {
        note: Name,
        until: Timestamp,
    },
    /// A keeper has started the container.
    Launched {
        since: Option<Timestamp>,
    },
    /// The engine lists the container as running, and it has no marker.
    Stray,
    /// The keeper has ended, and the container may still exist.
    Removing(AttemptEnd),
    Ended(AttemptEnd),
}

impl Table {
    pub fn get(&self, id: &AttemptId) -> Option<Attempt> {
        self.rows.get(id).map(|row| row.attempt(id))
    }

    /// Adds an attempt that an earlier agent launched.
    pub fn adopt(&mut self, id: AttemptId) {
        self.rows.insert(id, Row::new(Stage::Launched { since: None }));
    }

    /// `until` is the deadline of the start, which the core enforces.
    pub fn request_start(&mut self, id: AttemptId, epoch: Epoch, until: Timestamp) -> StartAction {
        if let Some(known) = self.get(&id) {
            return StartAction::AlreadyKnown(known);
        }
        let cancelled = CancellationToken::new();
        let row = Row {
            epoch: Some(epoch),
            pending_start: Some(PendingStart { cancelled: cancelled.clone(), stop: None }),
            ..Row::new(Stage::Preparing { note: Name::default(), until })
        };
        let attempt = row.attempt(&id);
        self.rows.insert(id, row);
        StartAction::Begin { attempt, cancelled }
    }

    /// Records the progress of a start, for users to see.
    pub fn note(&mut self, id: &AttemptId, text: &str) {
        if let Some(Row { stage: Stage::Preparing { note, .. }, .. }) = self.rows.get_mut(id) {
            *note = text.into();
        }
    }

    /// Applies the result of a start. An error means that no keeper has claimed the attempt, and that none ever will.
    ///
    /// Returns the stop that the caller must now send, if one came too late to cancel the launch.
    pub fn finish_start(
        &mut self,
        id: &AttemptId,
        result: Result<Attempt, StartFailure>,
        now: Timestamp,
    ) -> Option<DeferredStop> {
        let row = self.rows.get_mut(id)?;
        let stop = row.pending_start.take().and_then(|pending| pending.stop);
        match result {
            Ok(reported) => {
                self.observe(reported);
                stop
            }
            Err(failure) => {
                let ending = AttemptEnd { result: Err(failure), stopped: stop.is_some(), started: None, at: Some(now) };
                row.stage = Stage::Ended(ending);
                None
            }
        }
    }

    /// `None` if the attempt is not a container.
    pub fn request_stop(&mut self, id: &AttemptId, kill: Option<&Kill>) -> Option<StopAction> {
        let row = self.rows.get_mut(id)?;
        let Some(pending) = &mut row.pending_start else { return Some(StopAction::StopKeeper) };
        pending.stop = Some(DeferredStop { kill: kill.cloned() });
        pending.cancelled.cancel();
        Some(StopAction::StartCancelled(row.attempt(id)))
    }

    /// Returns the removals that have become due since the last call. Call [`Self::removed`] for each when it is done.
    pub fn take_removals(&mut self) -> Vec<Removal> {
        std::mem::take(&mut self.removals)
    }

    /// Applies the state that a keeper reports, and returns the attempt's real state. An attempt that is not a
    /// container is returned unchanged.
    pub fn observe(&mut self, reported: Attempt) -> Attempt {
        let Some(row) = self.rows.get_mut(&reported.id) else { return reported };
        row.epoch = row.epoch.or(reported.epoch);
        match (&row.stage, &reported.status) {
            (Stage::Removing(_) | Stage::Ended(_), _) => {}
            (_, AttemptStatus::Ended(ending)) => {
                row.stage = Stage::Removing(ending.clone());
                self.removals.push(Removal { id: reported.id.clone(), was_marked: row.was_marked });
            }
            (_, &AttemptStatus::Live { since: since @ Some(_), .. }) => row.stage = Stage::Launched { since },
            (_, AttemptStatus::Live { since: None, .. } | AttemptStatus::Preparing { .. }) => {}
        }
        self.get(&reported.id).unwrap_or(reported)
    }

    /// Ends an attempt whose container is known to be gone.
    pub fn removed(&mut self, id: &AttemptId) {
        if let Some(row) = self.rows.get_mut(id)
            && let Stage::Removing(ending) = &row.stage
        {
            row.stage = Stage::Ended(ending.clone());
        }
    }

    /// The attempts that have a keeper, and that a scan of the keepers which begins now must therefore show.
    pub fn launched(&self) -> BTreeSet<AttemptId> {
        self.ids(|stage| matches!(stage, Stage::Launched { .. }))
    }

    /// Applies a scan of the keepers, and returns the scanned attempts together with the containers that have no
    /// keeper. `expected` is what [`Self::launched`] returned before the scan began.
    pub fn apply_scan(&mut self, reported: Vec<Attempt>, mut expected: BTreeSet<AttemptId>) -> Vec<Attempt> {
        let mut all: BTreeMap<_, _> =
            reported.into_iter().map(|attempt| (attempt.id.clone(), self.observe(attempt))).collect();
        expected.retain(|id| !all.contains_key(id));
        for id in expected {
            self.observe(Attempt::vanished(id));
        }
        all.extend(self.rows.iter().map(|(id, row)| (id.clone(), row.attempt(id))));
        all.into_values().collect()
    }

    /// The attempts that are starting, running or being removed. Call this before requesting the engine's list. These
    /// containers may be in that list even if they have ended by the time it arrives, and must not be taken for strays.
    pub fn managed(&self) -> BTreeSet<AttemptId> {
        self.ids(|stage| !matches!(stage, Stage::Stray | Stage::Ended(_)))
    }

    /// Applies the engine's list. `managed` is what [`Self::managed`] returned before the list was requested.
    ///
    /// Returns the leftover containers, which can be removed without a report: those that are unknown and do not run,
    /// and those whose attempt has ended, as when the engine acted late on a request.
    pub fn apply_list(&mut self, listed: &[ListedContainer], managed: &BTreeSet<AttemptId>) -> Vec<AttemptId> {
        let is_running = |id: &AttemptId| listed.iter().any(|container| container.id == *id && container.running);
        for id in self.ids(|stage| matches!(stage, Stage::Stray)).into_iter().filter(|id| !is_running(id)) {
            self.observe(Attempt::vanished(id));
        }
        let mut leftovers = Vec::new();
        for ListedContainer { id, epoch, running } in listed.iter().filter(|container| !managed.contains(&container.id))
        {
            match self.rows.get(id) {
                None if *running => {
                    self.rows.insert(id.clone(), Row { epoch: *epoch, was_marked: false, ..Row::new(Stage::Stray) });
                }
                None | Some(Row { stage: Stage::Ended(_), .. }) => leftovers.push(id.clone()),
                Some(_) => {}
            }
        }
        leftovers
    }

    pub fn has_live(&self, alloc: AllocId) -> bool {
        self.rows.iter().any(|(id, row)| id.alloc == alloc && !matches!(row.stage, Stage::Ended(_)))
    }

    pub fn forget_before(&mut self, next: &AttemptId) {
        let earlier = AttemptId { number: 0, ..next.clone() }..next.clone();
        self.rows.retain(|id, row| !(earlier.contains(id) && matches!(row.stage, Stage::Ended(_))));
    }

    pub fn forget(&mut self, alloc: AllocId) {
        self.rows.retain(|id, _| id.alloc != alloc);
    }

    fn ids(&self, wanted: impl Fn(&Stage) -> bool) -> BTreeSet<AttemptId> {
        self.rows.iter().filter(|(_, row)| wanted(&row.stage)).map(|(id, _)| id.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id() -> AttemptId {
        AttemptId { alloc: AllocId::from_u128(7), task: "web".into(), number: 0 }
    }

    fn begin_start(table: &mut Table) -> CancellationToken {
        match table.request_start(id(), Epoch::from_u128(1), Timestamp::from_nanos(9)) {
            StartAction::Begin { cancelled, .. } => cancelled,
            StartAction::AlreadyKnown(attempt) => panic!("{attempt:?}"),
        }
    }

    fn running() -> Attempt {
        let status = AttemptStatus::Live { since: Some(Timestamp::from_nanos(1)), handle: "pid 1".into() };
        Attempt { id: id(), epoch: None, status }
    }

    #[test]
    fn a_stop_cancels_a_start_that_has_not_launched() {
        let mut table = Table::default();
        assert_eq!(table.request_stop(&id(), None), None);
        let cancelled = begin_start(&mut table);
        assert!(matches!(table.request_stop(&id(), None), Some(StopAction::StartCancelled(_))));
        assert!(cancelled.is_cancelled());

        assert!(table.finish_start(&id(), Err(StartFailure::permanent("stopped")), Timestamp::from_nanos(2)).is_none());
        assert!(matches!(table.get(&id()).unwrap().status, AttemptStatus::Ended(AttemptEnd { stopped: true, .. })));
        assert_eq!(table.take_removals(), []);
        let again = table.request_start(id(), Epoch::from_u128(1), Timestamp::from_nanos(9));
        assert!(matches!(again, StartAction::AlreadyKnown(_)));
    }

    #[test]
    fn a_stop_during_the_launch_is_sent_after_it() {
        let mut table = Table::default();
        begin_start(&mut table);
        table.observe(running());
        assert!(matches!(table.request_stop(&id(), None), Some(StopAction::StartCancelled(_))));
        assert!(table.finish_start(&id(), Ok(running()), Timestamp::from_nanos(2)).is_some());
        assert_eq!(table.request_stop(&id(), None), Some(StopAction::StopKeeper));
    }

    #[test]
    fn an_attempt_outlives_its_keeper_until_its_container_is_gone() {
        let mut table = Table::default();
        table.adopt(id());
        assert!(table.observe(Attempt::vanished(id())).is_live() && table.observe(Attempt::vanished(id())).is_live());
        assert_eq!(table.take_removals(), [Removal { id: id(), was_marked: true }]);
        table.removed(&id());
        assert_eq!(table.apply_scan(Vec::new(), BTreeSet::new()), [Attempt::vanished(id())]);
    }

    #[test]
    fn a_listed_container_is_a_stray_only_if_it_runs_and_was_not_managed() {
        let mut table = Table::default();
        let listed = |running| [ListedContainer { id: id(), epoch: None, running }];
        assert!(table.apply_list(&listed(true), &[id()].into()).is_empty() && table.get(&id()).is_none());
        assert_eq!(table.apply_list(&listed(false), &BTreeSet::new()), [id()]);
        assert!(table.apply_list(&listed(true), &BTreeSet::new()).is_empty() && table.has_live(id().alloc));
        table.apply_list(&[], &BTreeSet::new());
        assert_eq!(table.take_removals(), [Removal { id: id(), was_marked: false }]);
    }
}
