//! Working out the state of attempts, from their records and the process table.

use std::collections::{BTreeMap, BTreeSet};

use super::inspect::{Inspector, Tree};
use crate::error::Context;
use crate::record::{Directory, Entry, Record};
use crate::{Attempt, AttemptId, AttemptState, Error, Signal};

/// An attempt's state, with the handle that is needed to signal it.
pub struct Observation {
    pub attempt: Attempt,
    pub handle: Handle,
}

pub enum Handle {
    /// The keeper in this record is alive, and signals go through it.
    Keeper(Box<Record>),
    /// These processes have no intact claim, so they have to be signalled directly.
    Stray(Tree),
    /// It has ended, or is being killed already.
    None,
}

pub struct Observer {
    pub directory: Directory,
    pub inspector: Inspector,
    /// A cache of the attempts that have ended and still have a record, so that a scan need not read them again.
    ended: BTreeMap<AttemptId, Attempt>,
}

impl Observer {
    pub fn new(directory: Directory, inspector: Inspector) -> Self {
        Self { directory, inspector, ended: BTreeMap::new() }
    }

    pub fn invalidate(&mut self, id: &AttemptId) {
        self.ended.remove(id);
    }

    /// Returns the state of an attempt. If its keeper has died, this also kills its remaining processes.
    pub fn observe(&mut self, id: &AttemptId) -> Result<Option<Observation>, Error> {
        if let Some(attempt) = self.ended.get(id) {
            return Ok(Some(Observation { attempt: attempt.clone(), handle: Handle::None }));
        }
        let entry = self.directory.read(id)?;
        self.observe_entry(id, entry)
    }

    /// Like [`observe`](Self::observe), for a record that has just been read.
    pub fn observe_entry(&mut self, id: &AttemptId, mut entry: Entry) -> Result<Option<Observation>, Error> {
        let mut tree = Tree::default();
        if matches!(entry, Entry::Missing | Entry::Damaged) {
            tree = self.inspector.unclaimed_tree(id).or_could_not(format_args!("look for {id}"))?;
            // A keeper claims an attempt before it creates the cgroup or any process. So if what was just found belongs
            // to an attempt that is starting, its claim exists by now.
            entry = self.directory.read(id)?;
        }
        let (label, state, handle) = match entry {
            Entry::Locked(Record { claim, exit: Some(exit), .. })
            | Entry::Unlocked(Record { claim, exit: Some(exit), .. }) => {
                (Some(claim.label), AttemptState::Exited(exit), Handle::None)
            }
            Entry::Locked(record) => {
                let state = record.started.map_or(AttemptState::Starting, AttemptState::Running);
                (Some(record.claim.label.clone()), state, Handle::Keeper(record.into()))
            }
            Entry::Unlocked(record) => (Some(record.claim.label.clone()), self.kill_remaining(&record)?, Handle::None),
            Entry::Missing | Entry::Damaged if !tree.is_empty() || tree.cgroup.remove().is_err() => {
                let pids = tree.processes.iter().map(|process| process.pid).collect();
                (tree.label.clone(), AttemptState::Stray { pids }, Handle::Stray(tree))
            }
            Entry::Damaged => (tree.label, AttemptState::Unknown, Handle::None),
            Entry::Missing => return Ok(None),
        };
        let attempt = Attempt { id: id.clone(), label, state };
        if attempt.state.has_ended() {
            self.ended.insert(id.clone(), attempt.clone());
        }
        Ok(Some(Observation { attempt, handle }))
    }

    /// Kills the processes that a dead keeper left. The kernel removes only an empty cgroup, so a successful removal
    /// proves that they are gone.
    fn kill_remaining(&mut self, record: &Record) -> Result<AttemptState, Error> {
        let tree = self.inspector.claimed_tree(record).or_could_not(format_args!("look for {}", record.claim.id))?;
        if tree.is_empty() && tree.cgroup.remove().is_ok() {
            return Ok(AttemptState::Unknown);
        }
        // A process that cannot be killed keeps this attempt from ending, but must not make the whole scan fail.
        let _ = tree.signal(Signal::KILL);
        Ok(AttemptState::Ending)
    }

    pub fn scan(&mut self) -> Result<Vec<Attempt>, Error> {
        let claimed: BTreeSet<AttemptId> = self.directory.list()?.into_iter().collect();
        self.ended.retain(|id, _| claimed.contains(id));
        let mut attempts = Vec::with_capacity(claimed.len());
        let mut known_pids = BTreeSet::new();
        for id in &claimed {
            let Some(Observation { attempt, handle }) = self.observe(id)? else { continue };
            if let Handle::Keeper(record) = handle {
                known_pids.insert(record.claim.keeper.pid);
                known_pids.extend(record.started.map(|main| main.pid));
            }
            attempts.push(attempt);
        }
        let found = self.inspector.find_attempts(&known_pids).or_could_not("look for stray processes")?;
        self.inspector.begin_round();
        for id in found {
            if !claimed.contains(&id) {
                attempts.extend(self.observe(&id)?.map(|observation| observation.attempt));
            } else if let Some(Attempt { label: Some(label), .. }) = self.ended.get(&id) {
                // Its keeper found the cgroup empty, but could not remove it yet.
                let _ = self.inspector.cgroup(label, &id).remove();
            }
        }
        attempts.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(attempts)
    }
}
