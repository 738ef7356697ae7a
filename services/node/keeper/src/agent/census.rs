//! One reading of the whole process table, which can answer for many attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::process::{self, Mark, ProcessId, Stat};
use crate::{AttemptId, Label};

/// A process that changes parents during one pass over the table can be missed by it.
const PASSES: usize = 2;

/// The processes that were alive while it was taken, other than this one.
#[derive(Default)]
pub struct Census {
    seen: BTreeSet<ProcessId>,
    by_parent: BTreeMap<u32, Vec<Stat>>,
    marked: BTreeMap<AttemptId, Vec<(ProcessId, Mark)>>,
}

impl Census {
    pub fn take() -> io::Result<Self> {
        let mut census = Self::default();
        for _ in 0..PASSES {
            for stat in process::all()?.into_iter().filter(|stat| stat.alive && stat.id.pid != std::process::id()) {
                if census.seen.insert(stat.id)
                    && let Some(mark) = Mark::read(stat.id.pid)?
                {
                    census.marked.entry(mark.id.clone()).or_default().push((stat.id, mark));
                }
                census.by_parent.entry(stat.parent).or_default().push(stat);
            }
        }
        Ok(census)
    }

    /// The processes that carry the mark of this attempt on this node.
    pub fn marked(&self, node: &str, id: &AttemptId) -> impl Iterator<Item = (ProcessId, &Label, bool)> {
        let marked = self.marked.get(id).into_iter().flatten().filter(move |(_, mark)| mark.label.node == node);
        marked.map(|(process, mark)| (*process, &mark.label, mark.is_keeper))
    }

    /// A parent's pid proves descent only if the parent is the older one, and still has that pid afterwards.
    pub fn children(&self, parent: ProcessId) -> io::Result<impl Iterator<Item = &Stat>> {
        let children = match self.by_parent.get(&parent.pid) {
            Some(children) if parent.exists()? => children.as_slice(),
            _ => &[],
        };
        Ok(children.iter().filter(move |child| child.id.start_ticks >= parent.start_ticks))
    }

    /// Those of `waiting` that were alive, and their descendants.
    pub fn with_descendants(&self, mut waiting: Vec<ProcessId>) -> io::Result<BTreeSet<ProcessId>> {
        let mut found = BTreeSet::new();
        while let Some(process) = waiting.pop() {
            if self.seen.contains(&process) && found.insert(process) {
                waiting.extend(self.children(process)?.map(|child| child.id));
            }
        }
        Ok(found)
    }
}
