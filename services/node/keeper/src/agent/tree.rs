//! The processes of one running attempt, found without a pass over the whole process table.

use std::collections::BTreeSet;
use std::io;

use rustix::process::Pid;
use rustix::thread::CpuSet;

use crate::error::if_present;
use crate::process::{self, ProcessId, Stat};

/// A thread that is created while [`set_cores`] is at work can inherit the old CPU affinity, so the tree is walked
/// until no new thread shows up. This bounds the walks for a task that never stops forking.
const PASSES: usize = 8;

/// Every process of the attempt whose main process is `main`. They all descend from its keeper, because the keeper is a
/// subreaper. A process that changes parents during the walk can be missed.
pub fn descendants_of_keeper(main: ProcessId) -> io::Result<Vec<ProcessId>> {
    let Some(stat) = Stat::read(main.pid)?.filter(|stat| stat.id == main) else { return Ok(Vec::new()) };
    // A task whose keeper has died has been reparented, and the new parent's other children are not the task's.
    let Some(keeper) = Stat::read(stat.parent)?.filter(|parent| parent.is_keeper_or_spawner) else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    let mut pending = vec![keeper.id];
    while let Some(parent) = pending.pop() {
        let listed = process::children_of(parent.pid)?.into_iter().map(Stat::read).collect::<io::Result<Vec<_>>>()?;
        // A matching parent pid proves descent only if the parent still has that pid afterwards.
        if parent.exists()? {
            let children = listed.iter().flatten().filter(|child| child.parent == parent.pid).map(|child| child.id);
            found.extend(children.clone());
            pending.extend(children);
        }
    }
    Ok(found)
}

/// Sets the CPU affinity of every thread in the tree.
pub fn set_cores(main: ProcessId, cpus: &CpuSet) -> io::Result<()> {
    let mut moved = BTreeSet::new();
    for _ in 0..PASSES {
        let before = moved.len();
        for process in descendants_of_keeper(main)? {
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
