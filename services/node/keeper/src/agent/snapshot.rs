//! A snapshot of the whole process table, which can be searched for the processes of many attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::AttemptId;
use crate::process::{self, Mark, ProcessId, Stat};

/// The table is read this many times, because one pass can miss a process that changes parents during it.
const PASSES: usize = 2;

/// The processes that were alive while the snapshot was taken, except the calling one.
#[derive(Default)]
pub struct ProcessSnapshot {
    seen: BTreeSet<ProcessId>,
    by_parent: BTreeMap<u32, Vec<Stat>>,
    marked: BTreeMap<AttemptId, Vec<(ProcessId, Mark)>>,
}

impl ProcessSnapshot {
    pub fn take() -> io::Result<Self> {
        let mut snapshot = Self::default();
        for _ in 0..PASSES {
            for stat in process::all()?.into_iter().filter(|stat| stat.alive && stat.id.pid != std::process::id()) {
                if snapshot.seen.insert(stat.id)
                    && let Some(mark) = Mark::read(stat.id.pid)?
                {
                    snapshot.marked.entry(mark.id.clone()).or_default().push((stat.id, mark));
                }
                snapshot.by_parent.entry(stat.parent).or_default().push(stat);
            }
        }
        Ok(snapshot)
    }

    /// The processes whose environment has the [`Mark`] of this attempt on this node.
    pub fn marked(&self, node: &str, id: &AttemptId) -> impl Iterator<Item = &(ProcessId, Mark)> {
        self.marked.get(id).into_iter().flatten().filter(move |(_, mark)| mark.label.node == node)
    }

    /// The children of `parent`. A matching parent pid proves descent only if the parent is older than the child, and
    /// still has that pid now.
    pub fn children(&self, parent: ProcessId) -> io::Result<impl Iterator<Item = &Stat>> {
        let children = match self.by_parent.get(&parent.pid) {
            Some(children) if parent.exists()? => children.as_slice(),
            _ => &[],
        };
        Ok(children.iter().filter(move |child| child.id.start_ticks >= parent.start_ticks))
    }

    /// Those of `roots` that are in the snapshot, and all their descendants.
    pub fn with_descendants(&self, roots: Vec<ProcessId>) -> io::Result<BTreeSet<ProcessId>> {
        let mut pending = roots;
        let mut found = BTreeSet::new();
        while let Some(process) = pending.pop() {
            if self.seen.contains(&process) && found.insert(process) {
                pending.extend(self.children(process)?.map(|child| child.id));
            }
        }
        Ok(found)
    }
}
