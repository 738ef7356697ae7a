//! Surveys, and the strangers that they show: claims and processes that none of the core's allocs accounts for.
//!
//! A stranger is reported, and ended only when the log, an operator or its own alloc's end calls for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::node::Workload;
use orch_model::{AllocId, Epoch, Now};

use super::alloc::{Alloc, Past};
use super::io::{Attempt, AttemptId, Effect, Found, Kill, RestartCause, Standing, Survey, Tally};
use super::{Core, Provenance};

/// For a process with no claim to say how its job wants it stopped.
const UNCLAIMED_KILL: Kill = Kill { signal: None, timeout: Duration::from_secs(2) };

#[derive(Debug, Clone, Default)]
pub(super) struct Strangers(BTreeMap<AllocId, Remains>);

#[derive(Debug, Clone, Default)]
struct Remains {
    attempts: BTreeMap<AttemptId, Stranger>,
    provenance: Option<Provenance>,
    seal: Option<Outcome>,
    restarts: BTreeMap<AttemptId, RestartCause>,
    tallies: BTreeMap<AttemptId, Tally>,
}

#[derive(Debug, Clone)]
struct Stranger {
    attempt: Attempt,
    /// Whether it is more than a survey that was overtaken by events.
    confirmed: bool,
    ending: bool,
}

impl Stranger {
    fn stop(&mut self, effects: &mut Vec<Effect>) {
        self.ending = true;
        let unclaimed = matches!(self.attempt.standing, Standing::Live { since: None, .. });
        effects.push(Effect::Stop { attempt: self.attempt.id.clone(), kill: unclaimed.then_some(UNCLAIMED_KILL) });
    }
}

impl Strangers {
    pub fn new(found: Found) -> Self {
        let mut all = BTreeMap::<_, Remains>::new();
        all.extend(found.directories.into_iter().map(|alloc| (alloc, Remains::default())));
        for (alloc, outcome) in found.seals {
            all.entry(alloc).or_default().seal = Some(outcome);
        }
        for (alloc, provenance) in found.provenances {
            all.entry(alloc).or_default().provenance = Some(provenance);
        }
        for (attempt, cause) in found.restarts {
            all.entry(attempt.alloc).or_default().restarts.insert(attempt, cause);
        }
        for (next, tally) in found.tallies {
            all.entry(next.alloc).or_default().tallies.insert(next, tally);
        }
        let mut strangers = Self(all);
        for attempt in found.attempts {
            strangers.insert(Stranger { attempt, confirmed: true, ending: false });
        }
        strangers
    }

    fn insert(&mut self, stranger: Stranger) {
        let id = stranger.attempt.id.clone();
        self.0.entry(id.alloc).or_default().attempts.insert(id, stranger);
    }

    fn live(&self) -> impl Iterator<Item = &Stranger> {
        self.0.values().flat_map(|remains| remains.attempts.values()).filter(|it| it.attempt.is_live())
    }

    pub fn has_trace(&self, alloc: AllocId) -> bool {
        self.0.get(&alloc).is_some_and(|remains| !remains.attempts.is_empty() || remains.seal.is_some())
    }

    pub fn has_live(&self, alloc: AllocId) -> bool {
        self.0.get(&alloc).is_some_and(|remains| remains.attempts.values().any(|it| it.attempt.is_live()))
    }

    pub fn any_live(&self) -> bool {
        self.live().next().is_some()
    }

    /// An alloc that is on its way out, and whose ports are not known.
    pub fn any_ending(&self) -> Option<AllocId> {
        self.live().find(|stranger| stranger.ending).map(|stranger| stranger.attempt.id.alloc)
    }

    pub fn past(&self, alloc: AllocId) -> Past {
        let Some(remains) = self.0.get(&alloc) else { return Past::default() };
        let attempts: Vec<_> = remains.attempts.values().map(|stranger| stranger.attempt.clone()).collect();
        let (restarts, tallies) = (remains.restarts.clone(), remains.tallies.clone());
        Past { ran: !attempts.is_empty(), attempts, seal: remains.seal, restarts, tallies }
    }

    /// Keeps only what still runs and the alloc did not adopt.
    pub fn hand_over(&mut self, alloc: &Alloc) {
        let Some(remains) = self.0.remove(&alloc.id()) else { return };
        let left =
            remains.attempts.into_values().filter(|it| it.attempt.is_live() && !alloc.accounts_for(&it.attempt.id));
        left.for_each(|stranger| self.insert(stranger));
    }

    pub fn end_if(&mut self, doomed: impl Fn(&Attempt) -> bool, effects: &mut Vec<Effect>) {
        let all = self.0.values_mut().flat_map(|remains| remains.attempts.values_mut());
        all.filter(|it| it.attempt.is_live() && !it.ending && doomed(&it.attempt)).for_each(|it| it.stop(effects));
    }

    /// Ends what was started in this epoch, and belongs to no alloc that the node has a note of.
    pub fn end_leftovers(&mut self, epoch: Epoch, effects: &mut Vec<Effect>) {
        let noted: BTreeSet<AllocId> = self.with_provenance().map(|(alloc, _)| alloc).collect();
        self.end_if(|attempt| attempt.epoch == Some(epoch) && !noted.contains(&attempt.id.alloc), effects);
    }

    /// The allocs of which something runs, and of which the node has noted where they came from.
    pub fn with_provenance(&self) -> impl Iterator<Item = (AllocId, &Provenance)> {
        let live = self.0.iter().filter(|&(&alloc, _)| self.has_live(alloc));
        live.filter_map(|(&alloc, remains)| Some((alloc, remains.provenance.as_ref()?)))
    }

    /// The epoch in which the alloc's note is good.
    pub fn noted_epoch(&self, alloc: AllocId) -> Option<Epoch> {
        self.0.get(&alloc)?.provenance.as_ref().filter(|it| !it.forgotten).map(|it| it.epoch)
    }

    pub fn forget_provenance(&mut self, alloc: AllocId) {
        self.0.get_mut(&alloc).into_iter().for_each(|remains| remains.provenance = None);
    }

    /// Takes in an alloc that the core no longer looks after.
    pub fn take_over(&mut self, alloc: AllocId, provenance: Provenance, attempts: impl Iterator<Item = Attempt>) {
        self.0.entry(alloc).or_default().provenance = Some(provenance);
        attempts.for_each(|attempt| self.insert(Stranger { attempt, confirmed: true, ending: false }));
    }

    /// An attempt that the core starts is no stranger, whatever was there under its name before.
    pub fn disown(&mut self, attempt: &AttemptId) {
        if let Some(remains) = self.0.get_mut(&attempt.alloc) {
            remains.attempts.remove(attempt);
        }
    }

    /// Returns whether it was news.
    pub fn noticed(&mut self, attempt: &Attempt) -> bool {
        let known = self.0.get_mut(&attempt.id.alloc).and_then(|remains| remains.attempts.get_mut(&attempt.id));
        let Some(stranger) = known.filter(|stranger| stranger.attempt.is_live()) else { return false };
        stranger.attempt.standing = attempt.standing.clone();
        true
    }

    /// Replaces the attempts with those of a survey, and repeats the stops that have not worked yet.
    fn surveyed(&mut self, attempts: Vec<Attempt>, effects: &mut Vec<Effect>) {
        let mut before: BTreeMap<_, _> = self.0.values_mut().flat_map(|it| std::mem::take(&mut it.attempts)).collect();
        for attempt in attempts {
            let mut stranger = match before.remove(&attempt.id) {
                Some(known) if !known.attempt.is_live() && attempt.is_live() => Stranger { confirmed: false, ..known },
                Some(known) => Stranger { attempt, confirmed: true, ending: known.ending },
                None => Stranger { attempt, confirmed: false, ending: false },
            };
            if stranger.ending && stranger.attempt.is_live() {
                stranger.stop(effects);
            }
            self.insert(stranger);
        }
    }

    /// What two surveys in a row have shown to be running.
    pub fn unexplained(&self) -> impl Iterator<Item = Workload> {
        self.live().filter(|stranger| stranger.confirmed).filter_map(|Stranger { attempt, .. }| {
            let Standing::Live { handle, .. } = &attempt.standing else { return None };
            let provenance = self.0.get(&attempt.id.alloc)?.provenance.as_ref();
            Some(Workload {
                alloc: attempt.id.alloc,
                epoch: provenance.map(|it| it.epoch).or(attempt.epoch),
                task: attempt.id.task.clone(),
                handle: handle.clone(),
                group: provenance.map(|it| it.group.clone()),
                forgotten: provenance.is_some_and(|it| it.forgotten),
            })
        })
    }
}

impl Core {
    pub(super) fn noticed(&mut self, attempt: &Attempt, now: Now) {
        if let Some(slot) = self.allocs.get_mut(&attempt.id.alloc) {
            slot.alloc.noticed(attempt, &mut self.shared.turn(now));
            self.stirred.push_back(attempt.id.alloc);
        }
        if self.strangers.noticed(attempt) {
            self.stirred.extend(self.ports.take_waiters());
            self.outbox.review_inventory();
        }
    }

    pub(super) fn surveyed(&mut self, survey: Survey, now: Now) {
        survey.disk.free_mb.into_iter().for_each(|free_mb| self.offer_disk(free_mb));
        let mut shown = BTreeSet::new();
        let mut strange = Vec::new();
        for attempt in survey.attempts {
            match self.allocs.get_mut(&attempt.id.alloc) {
                Some(slot) if slot.alloc.accounts_for(&attempt.id) => {
                    slot.alloc.noticed(&attempt, &mut self.shared.turn(now));
                    shown.insert(attempt.id);
                }
                Some(_) if !attempt.is_live() => {}
                None if !attempt.is_live() && self.janitor.holds(attempt.id.alloc) => {}
                _ => strange.push(attempt),
            }
        }
        self.strangers.surveyed(strange, &mut self.shared.effects);

        self.missing.clear();
        for (&id, slot) in self.allocs.iter_mut().filter(|(_, slot)| slot.alloc.ended().is_none()) {
            let vanished = slot.alloc.vanished(|attempt| shown.contains(attempt));
            self.missing.extend((!vanished.is_empty()).then_some(id));
            for attempt in vanished {
                slot.alloc.noticed(&Attempt::vanished(attempt), &mut self.shared.turn(now));
            }
            self.stirred.push_back(id);
        }
        self.retire_strangers(now);
        self.raise_doubts();
        self.sweep_networks();
        self.janitor.measured(survey.disk);
        self.outbox.review_inventory();
    }

    /// After a sync, an alloc that is unknown and has no process is one whose end is in the log.
    pub(super) fn retire_strangers(&mut self, now: Now) {
        if !self.session.is_synced() {
            return;
        }
        let spent = self.strangers.0.extract_if(.., |_, it| !it.attempts.values().any(|it| it.attempt.is_live()));
        for id in spent.map(|(id, _)| id).collect::<Vec<_>>() {
            if !self.allocs.contains_key(&id) && self.orders.get(id).is_none() {
                self.shared.effects.push(Effect::Wipe(id));
                self.retire(id, None, now);
            }
        }
    }
}
