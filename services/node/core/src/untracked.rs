//! Untracked attempts: the claims and processes on the node that none of the core's allocs accounts for.
//!
//! When an agent starts, everything that it finds is untracked until an order lets an alloc adopt it. An untracked
//! process is reported, and is ended only when the log, an operator or the end of its own alloc calls for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::node::Workload;
use orch_model::{AllocId, Epoch};

use crate::alloc::{Alloc, AllocHistory};
use crate::{Attempt, AttemptId, AttemptStatus, Effect, Kill, Provenance, Recovered, RestartCause, RestartCheckpoint};

/// How to stop a process that has no claim to say how its job wants it stopped.
const UNCLAIMED_KILL: Kill = Kill { signal: None, timeout: Duration::from_secs(2) };

#[derive(Debug, Clone, Default)]
pub(crate) struct Untracked(BTreeMap<AllocId, AllocRemains>);

/// What is on the node of one alloc that the core does not run.
#[derive(Debug, Clone, Default)]
struct AllocRemains {
    attempts: BTreeMap<AttemptId, UntrackedAttempt>,
    provenance: Option<Provenance>,
    end_mark: Option<Outcome>,
    restarts: BTreeMap<AttemptId, RestartCause>,
    restart_checkpoints: BTreeMap<AttemptId, RestartCheckpoint>,
}

#[derive(Debug, Clone)]
struct UntrackedAttempt {
    attempt: Attempt,
    /// Whether two scans in a row have shown it. A single scan may be out of date, and show a process that has ended
    /// since.
    is_confirmed: bool,
    /// Whether it has been told to stop.
    is_ending: bool,
}

impl UntrackedAttempt {
    fn stop(&mut self, effects: &mut Vec<Effect>) {
        self.is_ending = true;
        let unclaimed = matches!(self.attempt.status, AttemptStatus::Live { since: None, .. });
        effects.push(Effect::Stop { attempt: self.attempt.id.clone(), kill: unclaimed.then_some(UNCLAIMED_KILL) });
    }
}

impl Untracked {
    pub fn new(recovered: Recovered) -> Self {
        let mut all = BTreeMap::<_, AllocRemains>::new();
        all.extend(recovered.directories.into_iter().map(|alloc| (alloc, AllocRemains::default())));
        for (alloc, outcome) in recovered.end_marks {
            all.entry(alloc).or_default().end_mark = Some(outcome);
        }
        for (alloc, provenance) in recovered.provenances {
            all.entry(alloc).or_default().provenance = Some(provenance);
        }
        for (attempt, cause) in recovered.restarts {
            all.entry(attempt.alloc).or_default().restarts.insert(attempt, cause);
        }
        for (next, checkpoint) in recovered.restart_checkpoints {
            all.entry(next.alloc).or_default().restart_checkpoints.insert(next, checkpoint);
        }
        let mut untracked = Self(all);
        for attempt in recovered.attempts {
            untracked.insert(UntrackedAttempt { attempt, is_confirmed: true, is_ending: false });
        }
        untracked
    }

    fn insert(&mut self, untracked: UntrackedAttempt) {
        let id = untracked.attempt.id.clone();
        self.0.entry(id.alloc).or_default().attempts.insert(id, untracked);
    }

    fn live(&self) -> impl Iterator<Item = &UntrackedAttempt> {
        self.0.values().flat_map(|remains| remains.attempts.values()).filter(|untracked| untracked.attempt.is_live())
    }

    /// Whether the alloc has left an attempt or an end mark.
    pub fn has_claims(&self, alloc: AllocId) -> bool {
        self.0.get(&alloc).is_some_and(|remains| !remains.attempts.is_empty() || remains.end_mark.is_some())
    }

    pub fn has_live(&self, alloc: AllocId) -> bool {
        self.0.get(&alloc).is_some_and(|remains| remains.attempts.values().any(|untracked| untracked.attempt.is_live()))
    }

    pub fn any_live(&self) -> bool {
        self.live().next().is_some()
    }

    /// An alloc with an untracked process that has been told to stop.
    pub fn any_ending(&self) -> Option<AllocId> {
        self.live().find(|untracked| untracked.is_ending).map(|untracked| untracked.attempt.id.alloc)
    }

    pub fn history(&self, alloc: AllocId) -> AllocHistory {
        let Some(remains) = self.0.get(&alloc) else { return AllocHistory::default() };
        let attempts: Vec<_> = remains.attempts.values().map(|untracked| untracked.attempt.clone()).collect();
        let (restarts, restart_checkpoints) = (remains.restarts.clone(), remains.restart_checkpoints.clone());
        AllocHistory {
            has_run: !attempts.is_empty(),
            attempts,
            end_mark: remains.end_mark,
            restarts,
            restart_checkpoints,
        }
    }

    /// Drops the entries that `alloc`, which was just created from its [history](Self::history), has adopted. The
    /// processes that it did not adopt stay untracked.
    pub fn release_to(&mut self, alloc: &Alloc) {
        let Some(remains) = self.0.remove(&alloc.id()) else { return };
        for untracked in remains.attempts.into_values() {
            if untracked.attempt.is_live() && !alloc.accounts_for(&untracked.attempt.id) {
                self.insert(untracked);
            }
        }
    }

    pub fn end_if(&mut self, is_selected: impl Fn(&Attempt) -> bool, effects: &mut Vec<Effect>) {
        for untracked in self.0.values_mut().flat_map(|remains| remains.attempts.values_mut()) {
            if untracked.attempt.is_live() && !untracked.is_ending && is_selected(&untracked.attempt) {
                untracked.stop(effects);
            }
        }
    }

    /// Ends the processes that were started in this epoch, and whose alloc has no saved [`Provenance`]. Call this after
    /// a sync. An alloc with a provenance is ended only once the log's history has been asked about it.
    pub fn end_without_provenance(&mut self, epoch: Epoch, effects: &mut Vec<Effect>) {
        let with_provenance: BTreeSet<AllocId> = self.with_provenance().map(|(alloc, _)| alloc).collect();
        self.end_if(|attempt| attempt.epoch == Some(epoch) && !with_provenance.contains(&attempt.id.alloc), effects);
    }

    /// The allocs that have both a process and a provenance.
    pub fn with_provenance(&self) -> impl Iterator<Item = (AllocId, &Provenance)> {
        let live = self.0.iter().filter(|&(&alloc, _)| self.has_live(alloc));
        live.filter_map(|(&alloc, remains)| Some((alloc, remains.provenance.as_ref()?)))
    }

    /// The epoch of the alloc's provenance, unless the log has said that it does not know the alloc.
    pub fn provenance_epoch(&self, alloc: AllocId) -> Option<Epoch> {
        self.0
            .get(&alloc)?
            .provenance
            .as_ref()
            .filter(|provenance| !provenance.forgotten)
            .map(|provenance| provenance.epoch)
    }

    /// Whether the log has said that it does not know the alloc.
    pub fn is_forgotten(&self, alloc: AllocId) -> bool {
        self.0.get(&alloc).and_then(|remains| remains.provenance.as_ref()).is_some_and(|found| found.forgotten)
    }

    pub fn forget_provenance(&mut self, alloc: AllocId) {
        if let Some(remains) = self.0.get_mut(&alloc) {
            remains.provenance = None;
        }
    }

    /// Takes over an alloc that the core has stopped managing, and whose processes run on.
    pub fn add_stray(&mut self, alloc: AllocId, provenance: Provenance, attempts: impl Iterator<Item = Attempt>) {
        self.0.entry(alloc).or_default().provenance = Some(provenance);
        for attempt in attempts {
            self.insert(UntrackedAttempt { attempt, is_confirmed: true, is_ending: false });
        }
    }

    /// Drops any untracked attempt with this id, because the core has started that attempt and tracks it from now on.
    pub fn forget_attempt(&mut self, attempt: &AttemptId) {
        if let Some(remains) = self.0.get_mut(&attempt.alloc) {
            remains.attempts.remove(attempt);
        }
    }

    /// Returns whether the change was to an untracked attempt that was live.
    pub fn attempt_changed(&mut self, attempt: &Attempt) -> bool {
        let known = self.0.get_mut(&attempt.id.alloc).and_then(|remains| remains.attempts.get_mut(&attempt.id));
        let Some(untracked) = known.filter(|untracked| untracked.attempt.is_live()) else { return false };
        untracked.attempt.status = attempt.status.clone();
        true
    }

    /// Replaces the attempts with those of an inventory scan, and repeats the stops that have not worked yet.
    pub fn scanned(&mut self, attempts: Vec<Attempt>, effects: &mut Vec<Effect>) {
        let mut before: BTreeMap<_, _> =
            self.0.values_mut().flat_map(|remains| std::mem::take(&mut remains.attempts)).collect();
        for attempt in attempts {
            let mut untracked = match before.remove(&attempt.id) {
                Some(known) if !known.attempt.is_live() && attempt.is_live() => {
                    UntrackedAttempt { is_confirmed: false, ..known }
                }
                Some(known) => UntrackedAttempt { attempt, is_confirmed: true, is_ending: known.is_ending },
                None => UntrackedAttempt { attempt, is_confirmed: false, is_ending: false },
            };
            if untracked.is_ending && untracked.attempt.is_live() {
                untracked.stop(effects);
            }
            self.insert(untracked);
        }
    }

    /// Drops the allocs that have no process left, and returns them with their end marks. A failed alloc has one.
    pub fn take_finished(&mut self) -> Vec<(AllocId, Option<Outcome>)> {
        let is_finished =
            |remains: &AllocRemains| !remains.attempts.values().any(|untracked| untracked.attempt.is_live());
        self.0.extract_if(.., |_, remains| is_finished(remains)).map(|(id, remains)| (id, remains.end_mark)).collect()
    }

    /// The untracked processes that two scans in a row have shown.
    pub fn unexplained(&self) -> impl Iterator<Item = Workload> {
        self.live().filter(|untracked| untracked.is_confirmed).filter_map(|UntrackedAttempt { attempt, .. }| {
            let AttemptStatus::Live { handle, .. } = &attempt.status else { return None };
            let provenance = self.0.get(&attempt.id.alloc)?.provenance.as_ref();
            Some(Workload {
                alloc: attempt.id.alloc,
                epoch: provenance.map(|provenance| provenance.epoch).or(attempt.epoch),
                task: attempt.id.task.clone(),
                handle: handle.clone(),
                group: provenance.map(|provenance| provenance.group.clone()),
                forgotten: provenance.is_some_and(|provenance| provenance.forgotten),
            })
        })
    }
}
