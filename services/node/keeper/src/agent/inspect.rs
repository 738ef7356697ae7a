//! Finding an attempt's processes without its keeper's help. Only what can be proved to be the attempt's is returned.
//!
//! One proof is an attempt's *mark*: an environment variable that names the attempt, and that its processes inherit.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use super::snapshot::ProcessSnapshot;
use crate::cgroup::{Cgroup, Hierarchies};
use crate::error::Context;
use crate::process::{self, Mark, ProcessId};
use crate::record::Record;
use crate::{AttemptId, Failure, Label, Signal};

/// For how long a cached snapshot can still be used to show that an attempt has processes.
const SNAPSHOT_MAX_AGE: Duration = Duration::from_millis(250);

/// The processes and the cgroup of an attempt.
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

    /// Signals every process but the keeper. It continues after a failure, and returns the first error.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let by_cgroup = if signal == Signal::KILL { self.cgroup.kill() } else { Ok(()) };
        self.processes.iter().map(|process| process.signal(signal)).fold(by_cgroup, Result::and)
    }
}

/// Finds the process trees of attempts.
///
/// Reading the whole process table is slow, so one snapshot serves all the attempts that are inspected in a *round*,
/// which lasts from one [`Inspector::begin_round`] to the next. An older snapshot can show that an attempt has
/// processes. Only one of the current round can show that it has none, and only if the attempt was known before the
/// round began.
pub struct Inspector {
    node: String,
    /// The kernel's boot id. The pids in a record from another boot mean nothing.
    boot: String,
    hierarchies: Hierarchies,
    cached: Option<CachedSnapshot>,
}

struct CachedSnapshot {
    snapshot: ProcessSnapshot,
    /// The epoch of each attempt that had a cgroup.
    cgroups: BTreeMap<AttemptId, String>,
    taken: Instant,
    is_of_this_round: bool,
}

impl Inspector {
    pub fn new(node: String, hierarchies: Hierarchies) -> Result<Self, Failure> {
        Ok(Self { node, boot: process::boot_id().or_could_not("read the boot id")?, hierarchies, cached: None })
    }

    pub fn begin_round(&mut self) {
        self.cached = self.cached.take().filter(|cached| cached.taken.elapsed() < SNAPSHOT_MAX_AGE);
        if let Some(cached) = &mut self.cached {
            cached.is_of_this_round = false;
        }
    }

    pub fn cgroup(&self, label: &Label, id: &AttemptId) -> Cgroup {
        self.hierarchies.cgroup(&label.node, &label.epoch, id)
    }

    /// The attempts that have a cgroup or a marked process. The processes in `known` are skipped.
    pub fn find_attempts(&self, known: &BTreeSet<u32>) -> io::Result<BTreeSet<AttemptId>> {
        let mut ids: BTreeSet<_> = self.hierarchies.attempts(&self.node)?.into_keys().collect();
        for pid in process::all_pids()?.into_iter().filter(|pid| !known.contains(pid)) {
            ids.extend(Mark::read(pid)?.filter(|mark| mark.label.node == self.node).map(|mark| mark.id));
        }
        Ok(ids)
    }

    /// The tree of an attempt whose record is intact.
    ///
    /// Without a cgroup, the tree is its main process, the processes with its mark, the orphans that its spawner (the
    /// parent of its keeper, and a subreaper) inherited from a killed keeper, and the descendants of all these and of
    /// its keeper.
    pub fn claimed_tree(&mut self, record: &Record) -> io::Result<Tree> {
        let claim = &record.claim;
        let cgroup = self.cgroup(&claim.label, &claim.id);
        let mut tree = Tree { label: Some(claim.label.clone()), cgroup, ..Tree::default() };
        if claim.boot != self.boot {
            return Ok(tree);
        }
        tree.keeper = claim.keeper.is_alive()?.then_some(claim.keeper);
        tree.processes = if self.hierarchies.supports(claim.tracking) {
            tree.cgroup.members()?.into_iter().collect()
        } else {
            let (found, _) = self.search(|snapshot| {
                let mut roots = vec![claim.keeper];
                roots.extend(record.started.map(|main| ProcessId { pid: main.pid, start_ticks: main.start_ticks }));
                roots.extend(snapshot.marked(&claim.label.node, &claim.id).map(|(process, _)| *process));
                roots.extend(
                    snapshot.children(claim.spawner)?.filter(|child| !child.is_keeper_or_spawner).map(|child| child.id),
                );
                snapshot.with_descendants(roots)
            })?;
            found
        };
        tree.processes.retain(|&process| Some(process) != tree.keeper);
        Ok(tree)
    }

    /// The tree of an attempt of which only the id is known: the members of its cgroup, and the processes with its mark
    /// and their descendants.
    pub fn unclaimed_tree(&mut self, id: &AttemptId) -> io::Result<Tree> {
        let node = self.node.clone();
        let (mut processes, cached) = self.search(|snapshot| {
            snapshot.with_descendants(snapshot.marked(&node, id).map(|(process, _)| *process).collect())
        })?;
        let marked = || cached.snapshot.marked(&node, id);
        let keeper =
            marked().find(|(process, mark)| mark.is_keeper && processes.contains(process)).map(|(process, _)| *process);
        let cgroup_label = cached.cgroups.get(id).map(|epoch| Label { node: node.clone(), epoch: epoch.clone() });
        let label = cgroup_label.clone().or_else(|| marked().next().map(|(_, mark)| mark.label.clone()));
        let cgroup = cgroup_label.map(|label| self.cgroup(&label, id)).unwrap_or_default();
        processes.extend(cgroup.members()?);
        processes.retain(|&process| Some(process) != keeper);
        Ok(Tree { label, keeper, processes, cgroup })
    }

    /// Runs `find` on the cached snapshot. If that is from an earlier round and yields no live process, it runs `find`
    /// on a new snapshot.
    fn search(
        &mut self,
        find: impl Fn(&ProcessSnapshot) -> io::Result<BTreeSet<ProcessId>>,
    ) -> io::Result<(BTreeSet<ProcessId>, &CachedSnapshot)> {
        if let Some(cached) = self.cached.take() {
            let mut found = BTreeSet::new();
            for process in find(&cached.snapshot)? {
                // A process that has died since may have left children, which only a newer snapshot can show.
                if cached.is_of_this_round || process.is_alive()? {
                    found.insert(process);
                }
            }
            if cached.is_of_this_round || !found.is_empty() {
                return Ok((found, self.cached.insert(cached)));
            }
        }
        let snapshot = ProcessSnapshot::take()?;
        let cgroups = self.hierarchies.attempts(&self.node)?;
        let cached =
            self.cached.insert(CachedSnapshot { snapshot, cgroups, taken: Instant::now(), is_of_this_round: true });
        Ok((find(&cached.snapshot)?, cached))
    }
}
