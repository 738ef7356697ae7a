//! The processes of one running attempt, found without a pass over the whole process table.

use std::collections::BTreeSet;
use std::io;

use rustix::process::Pid;
use rustix::thread::CpuSet;

use crate::error::if_present;
use crate::process::{self, ProcessId, Stat};

/// A thread that is born while its parent is being moved can keep the old cores, so the tree is gone through until it
/// has nothing new. One that never stops forking is left after so many passes.
const PASSES: usize = 8;

/// All below the keeper of `main`, which is their subreaper. One that changes parents meanwhile can be missed.
pub fn around(main: ProcessId) -> io::Result<Vec<ProcessId>> {
    let Some(stat) = Stat::read(main.pid)?.filter(|stat| stat.id == main) else { return Ok(Vec::new()) };
    // A task whose keeper has died has another parent, whose children are not this node's.
    let Some(keeper) = Stat::read(stat.parent)?.filter(|parent| parent.named_as_ours) else { return Ok(Vec::new()) };
    let (mut found, mut waiting) = (Vec::new(), vec![keeper.id]);
    while let Some(parent) = waiting.pop() {
        let listed = process::children_of(parent.pid)?.into_iter().map(Stat::read).collect::<io::Result<Vec<_>>>()?;
        // A parent's pid proves descent only if the parent still has it afterwards.
        if parent.exists()? {
            let children = listed.iter().flatten().filter(|child| child.parent == parent.pid).map(|child| child.id);
            found.extend(children.clone());
            waiting.extend(children);
        }
    }
    Ok(found)
}

/// Has every thread of the tree run on these cores from now on.
pub fn confine(main: ProcessId, cpus: &CpuSet) -> io::Result<()> {
    let mut moved = BTreeSet::new();
    for _ in 0..PASSES {
        let before = moved.len();
        for process in around(main)? {
            let threads = process::threads_of(process.pid)?;
            if process.exists()? {
                let new = threads.into_iter().filter(|&thread| moved.insert(thread));
                for thread in new.filter_map(|thread| Pid::from_raw(thread.cast_signed())) {
                    if_present(rustix::thread::sched_setaffinity(Some(thread), cpus))?;
                }
            }
        }
        if moved.len() == before {
            break;
        }
    }
    Ok(())
}
