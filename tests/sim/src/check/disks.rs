//! Checks that the files of a `sticky` or `migrate` disk are never dropped without a cause. To make that visible, each
//! simulated task writes its alloc's id to its disk when it starts.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use orch_model::alloc::StopCause;
use orch_model::job::DiskPolicy;
use orch_model::{Entry, Event, NodeId};
use orch_node_core::AttemptId;

use super::truth::Alloc;
use crate::simulation::Simulation;
use crate::world::ProcessEvent;

fn policy(sim: &Simulation, alloc: &Alloc) -> DiskPolicy {
    sim.truth.groups_of(alloc).next().map(|group| group.disk_policy).unwrap_or_default()
}

/// An alloc starts with the files that the previous alloc of its slot wrote, unless an event in between has given a
/// reason why not.
pub fn a_start_has_its_files(
    sim: &Simulation,
    node: NodeId,
    id: &AttemptId,
    process_event: ProcessEvent,
) -> Result<()> {
    let alloc =
        sim.truth.allocs.get(&id.alloc).filter(|alloc| process_event == ProcessEvent::Started && !alloc.has_written);
    let Some(alloc) = alloc.filter(|alloc| policy(sim, alloc) != DiskPolicy::Scratch && !alloc.placement.canary) else {
        return Ok(());
    };
    let slot = sim.truth.slot_of(&alloc.placement);
    // A canary of a later version ran beside this alloc, and not before it, even if it has been promoted since.
    let is_beside = |other: &Alloc| other.placement.canary && other.version > alloc.placement.version;
    // An unreachable alloc that comes back can be discarded in favour of its replacement, which then takes its files.
    let has_handed_over = |other: &Alloc| {
        other.stop_cause == Some(StopCause::Reconciled)
            && sim.truth.occupants(&slot).any(|later| {
                let previous = later.placement.replaces.as_ref().map(|replaced| replaced.previous);
                let holder = later.placement.disk_source().map(|source| source.holder.alloc);
                [previous, holder].contains(&Some(other.placement.alloc))
                    && later.took_files == Some(true)
                    && !later.discarded
            })
    };
    let counts = |alloc: &&Alloc| {
        (!alloc.discarded || has_handed_over(alloc))
            && !sim.truth.is_unpromoted_canary(&alloc.placement, alloc.version)
            && !is_beside(alloc)
    };
    let earlier: Vec<&Alloc> =
        sim.truth.occupants(&slot).filter(|other| other.placed < alloc.placed).filter(counts).collect();
    let Some(at) = earlier.iter().rposition(|alloc| alloc.has_written) else { return Ok(()) };
    let last = earlier[at];
    let since = || earlier[at + 1..].iter().copied().chain([alloc]);

    let goes_without =
        |alloc: &Alloc| alloc.took_files == Some(false) || !alloc.is_disk_tracked || alloc.placement.canary;
    let is_scratch = |alloc: &Alloc| policy(sim, alloc) == DiskPolicy::Scratch;
    // Below format level 2, the ledger cannot say where a collected alloc's files are.
    let is_forgotten = !last.is_disk_tracked && sim.truth.view.cluster.alloc(last.placement.alloc).is_none();
    if is_scratch(last) || is_forgotten || since().any(|later| goes_without(later) || is_scratch(later)) {
        return Ok(());
    }
    // Where two allocs have had the slot at once, the files of either will do.
    let overlaps = |alloc: &&Alloc| alloc.ended.is_none_or(|end| end > last.placed);
    let mut machines = sim.services.machines.iter().filter(|machine| machine.id == node);
    let files = machines.find_map(|machine| machine.files_of(id.alloc)).unwrap_or_default();
    let has_them = earlier[..=at]
        .iter()
        .copied()
        .filter(overlaps)
        .any(|alloc| !alloc.has_written || files.contains(&alloc.placement.alloc));
    ensure!(
        has_them,
        "P9: alloc {} starts without the files of alloc {}",
        id.alloc.short(),
        last.placement.alloc.short()
    );
    Ok(())
}

/// If a node reports that an alloc starts without its previous files, those files really were out of reach or not
/// wanted.
pub fn a_start_without_files_has_a_cause(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let Event::AllocDiskSettled { alloc: id, source, left: Some(reason), .. } = event else { return Ok(()) };
    let truth = &sim.truth;
    let node = source.holder.node;
    let alloc = &truth.allocs[id];
    let holder = &truth.allocs[&source.holder.alloc];
    let is_elsewhere = alloc.placement.node != node;
    let is_as_configured =
        (source.in_use && alloc.placement.canary) || (is_elsewhere && policy(sim, alloc) == DiskPolicy::Sticky);
    let is_out_of_reach =
        [&truth.down, &truth.drained_by_deadline].iter().any(|indexes| indexes.get(&node) > Some(&holder.placed));
    let has_nothing =
        policy(sim, holder) == DiskPolicy::Scratch || !(holder.has_written || holder.took_files == Some(true));
    ensure!(
        is_as_configured
            || (is_elsewhere && is_out_of_reach)
            || has_nothing
            || !holder.is_disk_tracked
            || alloc.marked_lost,
        "P9: alloc {} starts empty, though the files could be had: {reason}",
        id.short()
    );
    Ok(())
}

/// Some node still has what each alloc wrote to a sticky disk. Nodes may delete such files after a day, but no run
/// lasts that long.
pub fn what_was_written_is_somewhere(sim: &Simulation) -> Result<()> {
    let tables: Vec<_> = sim.services.machines.iter().map(|machine| machine.table()).collect();
    let kept: BTreeSet<_> = tables.iter().flat_map(|table| table.files.values().flatten()).collect();
    let is_dropped = |alloc: &&Alloc| {
        alloc.has_written && !kept.contains(&alloc.placement.alloc) && policy(sim, alloc) != DiskPolicy::Scratch
    };
    let dropped = sim.truth.allocs.values().find(is_dropped);
    dropped.map_or(Ok(()), |alloc| bail!("P9: what alloc {} wrote is on no node", alloc.placement.alloc.short()))
}

/// A drain does not complete while another node still has to copy a `migrate` disk from the drained node, unless the
/// deadline has passed or the drained node is down.
pub fn a_drain_waits_for_disk_copies(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let &Event::NodeDrained { node, drain } = event else { return Ok(()) };
    let truth = &sim.truth;
    let cluster = &sim.truth.view.cluster;
    let has_time = truth.drains[&(node, drain)]
        .deadline
        .is_none_or(|due| sim.world.now() < due && sim.scheduler_clocks_are_right());
    let is_copying = |alloc: &&Alloc| {
        let is_from_here =
            alloc.placement.disk.as_ref().is_some_and(|source| source.holder.node == node && !source.in_use);
        let job = &truth.jobs[&alloc.placement.incarnation];
        let is_wanted = !alloc.told_to_stop && job.latest.version == alloc.version && !alloc.placement.canary;
        is_from_here
            && is_wanted
            && alloc.took_files.is_none()
            && !alloc.was_unreachable
            && policy(sim, alloc) == DiskPolicy::Migrate
    };
    let copying = truth.live().find(is_copying).filter(|alloc| {
        alloc.placement.node != node && has_time && cluster.node(node).is_some_and(|node| !node.is_down())
    });
    copying.map_or(Ok(()), |alloc| {
        bail!("P9: a drain is done, and alloc {} still lacks its files", alloc.placement.alloc.short())
    })
}
