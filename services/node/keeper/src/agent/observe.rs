//! Working out how attempts stand, from their records and the process table.

use std::collections::{BTreeMap, BTreeSet};

use super::inspect::{Inspector, Tree};
use crate::error::Context;
use crate::record::{Directory, Entry, Record};
use crate::{Attempt, AttemptId, Error, Signal, Standing};

/// An attempt, with what it takes to act on it.
pub struct Sighting {
    pub attempt: Attempt,
    pub handle: Handle,
}

pub enum Handle {
    /// A live keeper is in charge.
    Kept(Box<Record>),
    Stray(Tree),
    /// It has ended, or is being killed already.
    None,
}

pub struct Observer {
    pub directory: Directory,
    pub inspector: Inspector,
    /// Attempts that have ended and still have a record. They cost a survey nothing.
    ended: BTreeMap<AttemptId, Attempt>,
}

impl Observer {
    pub fn new(directory: Directory, inspector: Inspector) -> Self {
        Self { directory, inspector, ended: BTreeMap::new() }
    }

    pub fn forget_end(&mut self, id: &AttemptId) {
        self.ended.remove(id);
    }

    /// How an attempt stands. If its keeper has died, this also kills what is left of it.
    pub fn look(&mut self, id: &AttemptId) -> Result<Option<Sighting>, Error> {
        if let Some(attempt) = self.ended.get(id) {
            return Ok(Some(Sighting { attempt: attempt.clone(), handle: Handle::None }));
        }
        let entry = self.directory.read(id)?;
        self.judge(id, entry)
    }

    /// The same, for a record that has just been read.
    pub fn judge(&mut self, id: &AttemptId, mut entry: Entry) -> Result<Option<Sighting>, Error> {
        let mut tree = Tree::default();
        if matches!(entry, Entry::Missing | Entry::Damaged) {
            tree = self.inspector.unclaimed_tree(id).or_could_not(format_args!("look for {id}"))?;
            // A claim comes before its cgroup and processes, so if those are of a new attempt it is there by now.
            entry = self.directory.read(id)?;
        }
        let (label, standing, handle) = match entry {
            Entry::Kept(Record { claim, exit: Some(exit), .. })
            | Entry::Left(Record { claim, exit: Some(exit), .. }) => {
                (Some(claim.label), Standing::Exited(exit), Handle::None)
            }
            Entry::Kept(record) => {
                let standing = record.started.map_or(Standing::Starting, Standing::Running);
                (Some(record.claim.label.clone()), standing, Handle::Kept(record.into()))
            }
            Entry::Left(record) => (Some(record.claim.label.clone()), self.end_remains(&record)?, Handle::None),
            Entry::Missing | Entry::Damaged if !tree.is_empty() || tree.cgroup.remove().is_err() => {
                let pids = tree.processes.iter().map(|process| process.pid).collect();
                (tree.label.clone(), Standing::Stray { pids }, Handle::Stray(tree))
            }
            Entry::Damaged => (tree.label, Standing::Unknown, Handle::None),
            Entry::Missing => return Ok(None),
        };
        let attempt = Attempt { id: id.clone(), label, standing };
        if attempt.standing.has_ended() {
            self.ended.insert(id.clone(), attempt.clone());
        }
        Ok(Some(Sighting { attempt, handle }))
    }

    /// One round of killing what a dead keeper left. Removing the cgroup is the kernel's word that nothing is in it.
    fn end_remains(&mut self, record: &Record) -> Result<Standing, Error> {
        let tree = self.inspector.claimed_tree(record).or_could_not(format_args!("look for {}", record.claim.id))?;
        if tree.is_empty() && tree.cgroup.remove().is_ok() {
            return Ok(Standing::Unknown);
        }
        // A process that cannot be killed keeps this attempt from ending, but must not hide the others from a survey.
        let _ = tree.signal(Signal::KILL);
        Ok(Standing::Ending)
    }

    pub fn survey(&mut self) -> Result<Vec<Attempt>, Error> {
        let claimed: BTreeSet<AttemptId> = self.directory.list()?.into_iter().collect();
        self.ended.retain(|id, _| claimed.contains(id));
        let mut attempts = Vec::with_capacity(claimed.len());
        let mut known_pids = BTreeSet::new();
        for id in &claimed {
            let Some(Sighting { attempt, handle }) = self.look(id)? else { continue };
            if let Handle::Kept(record) = handle {
                known_pids.insert(record.claim.keeper.pid);
                known_pids.extend(record.started.map(|main| main.pid));
            }
            attempts.push(attempt);
        }
        let traces = self.inspector.traces(&known_pids).or_could_not("look for stray processes")?;
        self.inspector.begin_round();
        for id in traces {
            if !claimed.contains(&id) {
                attempts.extend(self.look(&id)?.map(|sighting| sighting.attempt));
            } else if let Some(Attempt { label: Some(label), .. }) = self.ended.get(&id) {
                // Its keeper found the cgroup empty, but could not remove it yet.
                let _ = self.inspector.cgroup(label, &id).remove();
            }
        }
        attempts.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(attempts)
    }
}
