//! Finding an attempt's processes without its keeper's help. Only what can be proved to be the attempt's is returned.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use super::census::Census;
use crate::cgroup::{Cgroup, Hierarchies};
use crate::error::Context;
use crate::process::{self, Mark, ProcessId};
use crate::record::Record;
use crate::{AttemptId, Failure, Label, Signal};

/// For how long a reading of the process table can still show that an attempt has processes.
const READING_LIFE: Duration = Duration::from_millis(250);

/// What there is of an attempt in the process table.
#[derive(Default)]
pub struct Tree {
    pub label: Option<Label>,
    pub keeper: Option<ProcessId>,
    /// The live processes, without the keeper.
    pub processes: BTreeSet<ProcessId>,
    pub cgroup: Cgroup,
}

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.keeper.is_none() && self.processes.is_empty()
    }

    /// Signals every process but the keeper, and goes on past those that it cannot.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let by_cgroup = if signal == Signal::KILL { self.cgroup.kill() } else { Ok(()) };
        self.processes.iter().map(|process| process.signal(signal)).fold(by_cgroup, Result::and)
    }
}

/// Reading the whole process table is slow, so one reading serves all the attempts that are looked at in a *round*.
/// Only a reading of the present round can show that an attempt has no process, and only if the attempt was known
/// before the round began.
pub struct Inspector {
    node: String,
    boot: String,
    hierarchies: Hierarchies,
    reading: Option<Reading>,
}

struct Reading {
    census: Census,
    /// The epoch of each attempt that had a cgroup.
    cgroups: BTreeMap<AttemptId, String>,
    taken: Instant,
    of_this_round: bool,
}

impl Inspector {
    pub fn new(node: String, hierarchies: Hierarchies) -> Result<Self, Failure> {
        Ok(Self { node, boot: process::boot_id().or_could_not("read the boot id")?, hierarchies, reading: None })
    }

    pub fn begin_round(&mut self) {
        self.reading = self.reading.take().filter(|reading| reading.taken.elapsed() < READING_LIFE);
        if let Some(reading) = &mut self.reading {
            reading.of_this_round = false;
        }
    }

    pub fn cgroup(&self, label: &Label, id: &AttemptId) -> Cgroup {
        self.hierarchies.cgroup(&label.node, &label.epoch, id)
    }

    /// The attempts that a cgroup or a marked process points to. The processes in `known` are not looked at.
    pub fn traces(&self, known: &BTreeSet<u32>) -> io::Result<BTreeSet<AttemptId>> {
        let mut ids: BTreeSet<_> = self.hierarchies.attempts(&self.node)?.into_keys().collect();
        for pid in process::all_pids()?.into_iter().filter(|pid| !known.contains(pid)) {
            ids.extend(Mark::read(pid)?.filter(|mark| mark.label.node == self.node).map(|mark| mark.id));
        }
        Ok(ids)
    }

    /// The tree of an attempt with a sound record.
    ///
    /// Without a cgroup that is its main process, the processes with its mark, those that fell to its spawner when a
    /// keeper was killed, and the descendants of all these and of its keeper.
    pub fn claimed_tree(&mut self, record: &Record) -> io::Result<Tree> {
        let claim = &record.claim;
        let cgroup = self.cgroup(&claim.label, &claim.id);
        let mut tree = Tree { label: Some(claim.label.clone()), cgroup, ..Tree::default() };
        if claim.boot != self.boot {
            return Ok(tree);
        }
        tree.keeper = claim.keeper.is_alive()?.then_some(claim.keeper);
        tree.processes = if self.hierarchies.serve(claim.tracking) {
            tree.cgroup.members()?.into_iter().collect()
        } else {
            self.search(|census| {
                let mut roots = vec![claim.keeper];
                roots.extend(record.started.map(|main| ProcessId { pid: main.pid, start_ticks: main.start_ticks }));
                roots.extend(census.marked(&claim.label.node, &claim.id).map(|(process, ..)| process));
                roots.extend(census.children(claim.spawner)?.filter(|it| !it.named_as_ours).map(|it| it.id));
                census.with_descendants(roots)
            })?
            .0
        };
        tree.processes.retain(|&process| Some(process) != tree.keeper);
        Ok(tree)
    }

    /// The tree of an attempt of which only the name is known: its cgroup, and what descends from its marks.
    pub fn unclaimed_tree(&mut self, id: &AttemptId) -> io::Result<Tree> {
        let node = self.node.clone();
        let (mut processes, reading) =
            self.search(|census| census.with_descendants(census.marked(&node, id).map(|it| it.0).collect()))?;
        let marked = || reading.census.marked(&node, id);
        let keeper = marked().find(|&(process, _, is_keeper)| is_keeper && processes.contains(&process)).map(|it| it.0);
        let cgroup_label = reading.cgroups.get(id).map(|epoch| Label { node: node.clone(), epoch: epoch.clone() });
        let label = cgroup_label.clone().or_else(|| marked().next().map(|(_, label, _)| label.clone()));
        let cgroup = cgroup_label.map(|label| self.cgroup(&label, id)).unwrap_or_default();
        processes.extend(cgroup.members()?);
        processes.retain(|&process| Some(process) != keeper);
        Ok(Tree { label, keeper, processes, cgroup })
    }

    /// What `find` finds in the last reading, if any of that is still alive, or else in a reading of this round.
    fn search(
        &mut self,
        find: impl Fn(&Census) -> io::Result<BTreeSet<ProcessId>>,
    ) -> io::Result<(BTreeSet<ProcessId>, &Reading)> {
        if let Some(reading) = self.reading.take() {
            let mut found = BTreeSet::new();
            for process in find(&reading.census)? {
                // One that has died since may have left children, which only a later round can see.
                if reading.of_this_round || process.is_alive()? {
                    found.insert(process);
                }
            }
            if reading.of_this_round || !found.is_empty() {
                return Ok((found, self.reading.insert(reading)));
            }
        }
        let (census, cgroups) = (Census::take()?, self.hierarchies.attempts(&self.node)?);
        let reading = self.reading.insert(Reading { census, cgroups, taken: Instant::now(), of_this_round: true });
        Ok((find(&reading.census)?, reading))
    }
}
