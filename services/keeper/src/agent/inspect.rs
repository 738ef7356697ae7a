//! Finding an attempt's processes without its keeper's help. Only what can be proved to be the attempt's is returned.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::cgroup::{Cgroup, Hierarchies};
use crate::error::Context;
use crate::process::{self, Mark, ProcessId, Stat};
use crate::record::Record;
use crate::{AttemptId, Failure, Label, Signal};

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

pub struct Inspector {
    node: String,
    boot: String,
    hierarchies: Hierarchies,
}

impl Inspector {
    pub fn new(node: String, hierarchies: Hierarchies) -> Result<Self, Failure> {
        Ok(Self { node, boot: process::boot_id().or_could_not("read the boot id")?, hierarchies })
    }

    pub fn cgroup(&self, label: &Label, id: &AttemptId) -> Cgroup {
        self.hierarchies.cgroup(&label.node, &label.epoch, id)
    }

    /// The attempts that a cgroup or a marked process points to. The processes in `known` are not looked at.
    pub fn traces(&self, known: &BTreeSet<u32>) -> io::Result<BTreeSet<AttemptId>> {
        let mut ids: BTreeSet<_> = self.hierarchies.attempts(&self.node)?.into_iter().map(|(_, id)| id).collect();
        for pid in process::all_pids()?.into_iter().filter(|pid| !known.contains(pid)) {
            ids.extend(Mark::read(pid, &self.node)?.map(|mark| mark.id));
        }
        Ok(ids)
    }

    /// The tree of an attempt with a sound record.
    pub fn claimed_tree(&self, record: &Record) -> io::Result<Tree> {
        let claim = &record.claim;
        let cgroup = self.cgroup(&claim.label, &claim.id);
        let mut tree = Tree { label: Some(claim.label.clone()), cgroup, ..Tree::default() };
        if claim.boot != self.boot {
            return Ok(tree);
        }
        tree.keeper = Stat::read(claim.keeper.pid)?.filter(|it| it.id == claim.keeper && it.alive).map(|it| it.id);
        tree.processes.extend(tree.cgroup.members()?);
        if !self.hierarchies.serve(claim.tracking) {
            let main = record.started.map(|main| ProcessId { pid: main.pid, start_ticks: main.start_ticks });
            Self::search(&mut tree, &claim.label.node, &claim.id, main, Some(claim.spawner))?;
        }
        Ok(tree)
    }

    /// The tree of an attempt of which only the name is known.
    pub fn unclaimed_tree(&self, id: &AttemptId) -> io::Result<Tree> {
        let mut tree = Tree::default();
        if let Some((epoch, _)) = self.hierarchies.attempts(&self.node)?.into_iter().find(|(_, other)| other == id) {
            let label = tree.label.insert(Label { node: self.node.clone(), epoch });
            tree.cgroup = self.cgroup(label, id);
            tree.processes.extend(tree.cgroup.members()?);
        }
        Self::search(&mut tree, &self.node, id, None, None)?;
        Ok(tree)
    }

    /// Adds the main process, the processes with the attempt's mark, those that fell to the spawner when a keeper was
    /// killed, and the descendants of all these and of the keeper.
    fn search(
        tree: &mut Tree,
        node: &str,
        id: &AttemptId,
        main: Option<ProcessId>,
        spawner: Option<ProcessId>,
    ) -> io::Result<()> {
        // A process that changes parents during one pass can be missed by it.
        for _ in 0..2 {
            let table = Table::read()?;
            let mut roots: Vec<ProcessId> = tree.keeper.into_iter().collect();
            for stat in table.processes() {
                let mark = Mark::read(stat.id.pid, node)?.filter(|mark| mark.id == *id);
                if mark.is_some() || Some(stat.id) == main {
                    roots.push(stat.id);
                }
                if let Some(mark) = mark {
                    tree.label.get_or_insert(Label { node: node.to_owned(), epoch: mark.epoch });
                    if mark.is_keeper {
                        tree.keeper.get_or_insert(stat.id);
                    }
                }
            }
            if let Some(spawner) = spawner {
                roots.extend(table.children(spawner)?.iter().filter(|it| !it.named_as_ours).map(|it| it.id));
            }
            let found = table.with_descendants(roots)?;
            tree.processes.extend(found.into_iter().filter(|&process| Some(process) != tree.keeper));
            if !tree.processes.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

/// The live processes other than this one, by their parent's pid.
struct Table(BTreeMap<u32, Vec<Stat>>);

impl Table {
    fn read() -> io::Result<Self> {
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        for stat in process::all()?.into_iter().filter(|stat| stat.alive && stat.id.pid != std::process::id()) {
            by_parent.entry(stat.parent).or_default().push(stat);
        }
        Ok(Self(by_parent))
    }

    fn processes(&self) -> impl Iterator<Item = &Stat> {
        self.0.values().flatten()
    }

    /// A parent's pid proves descent only if the parent is the older one, and still has that pid afterwards.
    fn children(&self, parent: ProcessId) -> io::Result<Vec<&Stat>> {
        let Some(children) = self.0.get(&parent.pid) else { return Ok(Vec::new()) };
        let proved = parent.exists()?;
        Ok(children.iter().filter(|child| proved && child.id.start_ticks >= parent.start_ticks).collect())
    }

    fn with_descendants(&self, mut waiting: Vec<ProcessId>) -> io::Result<BTreeSet<ProcessId>> {
        let mut found = BTreeSet::new();
        while let Some(process) = waiting.pop() {
            if found.insert(process) {
                waiting.extend(self.children(process)?.iter().map(|child| child.id));
            }
        }
        Ok(found)
    }
}
