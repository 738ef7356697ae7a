//! Data that a job asked to keep is never dropped unasked. Each task that starts writes its alloc's id to its disk.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use orch_model::job::DiskPolicy;
use orch_model::{Entry, Event, NodeId};
use orch_node_core::AttemptId;

use super::truth::Alloc;
use crate::simulation::Simulation;
use crate::world::Deed;

fn policy(sim: &Simulation, alloc: &Alloc) -> DiskPolicy {
    sim.truth.groups_of(alloc).next().map(|group| group.disk_policy).unwrap_or_default()
}

/// An alloc starts with what the last one before it wrote, unless an event on the way has said why not.
pub fn a_start_has_its_files(sim: &Simulation, node: NodeId, id: &AttemptId, deed: Deed) -> Result<()> {
    let alloc = sim.truth.allocs.get(&id.alloc).filter(|it| deed == Deed::Started && !it.has_written);
    let Some(alloc) = alloc.filter(|it| policy(sim, it) != DiskPolicy::Scratch && !it.placement.canary) else {
        return Ok(());
    };
    let slot = sim.truth.slot_of(&alloc.placement);
    // A canary of a later version may have been promoted since this alloc was placed beside it.
    let is_beside = |it: &Alloc| it.placement.canary && it.version > alloc.placement.version;
    let counts =
        |it: &&Alloc| !it.discarded && !sim.truth.is_unpromoted_canary(&it.placement, it.version) && !is_beside(it);
    let earlier: Vec<&Alloc> =
        sim.truth.occupants(&slot).filter(|it| it.placed < alloc.placed).filter(counts).collect();
    let Some(at) = earlier.iter().rposition(|it| it.has_written) else { return Ok(()) };
    let (last, since) = (earlier[at], || earlier[at + 1..].iter().copied().chain([alloc]));

    let goes_without = |it: &Alloc| it.took_files == Some(false) || !it.is_tracked || it.placement.canary;
    let is_scratch = |it: &Alloc| policy(sim, it) == DiskPolicy::Scratch;
    // Below format level 2, the ledger cannot say where a collected alloc's files are.
    let is_forgotten = !last.is_tracked && sim.truth.view.cluster.alloc(last.placement.alloc).is_none();
    if is_scratch(last) || is_forgotten || since().any(|it| goes_without(it) || is_scratch(it)) {
        return Ok(());
    }
    // Where two allocs have had the slot at once, the files of either will do.
    let overlaps = |it: &&Alloc| it.ended.is_none_or(|end| end > last.placed);
    let mut machines = sim.services.machines.iter().filter(|machine| machine.id == node);
    let files = machines.find_map(|machine| machine.files_of(id.alloc)).unwrap_or_default();
    let has_them = earlier[..=at]
        .iter()
        .copied()
        .filter(overlaps)
        .any(|it| !it.has_written || files.contains(&it.placement.alloc));
    ensure!(
        has_them,
        "P9: alloc {} starts without the files of alloc {}",
        id.alloc.short(),
        last.placement.alloc.short()
    );
    Ok(())
}

pub fn an_empty_start_has_its_cause(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let Event::AllocDiskSettled { alloc: id, source, left: Some(reason), .. } = event else { return Ok(()) };
    let (truth, node) = (&sim.truth, source.holder.node);
    let (alloc, holder) = (&truth.allocs[id], &truth.allocs[&source.holder.alloc]);
    let is_elsewhere = alloc.placement.node != node;
    let is_asked =
        (source.in_use && alloc.placement.canary) || (is_elsewhere && policy(sim, alloc) == DiskPolicy::Sticky);
    let is_out_of_reach = [&truth.down, &truth.forced_out].iter().any(|it| it.get(&node) > Some(&holder.placed));
    let has_nothing =
        policy(sim, holder) == DiskPolicy::Scratch || !(holder.has_written || holder.took_files == Some(true));
    ensure!(
        is_asked || (is_elsewhere && is_out_of_reach) || has_nothing || !holder.is_tracked || alloc.given_up,
        "P9: alloc {} starts empty, though the files could be had: {reason}",
        id.short()
    );
    Ok(())
}

/// No run lasts for a day.
pub fn what_was_written_is_somewhere(sim: &Simulation) -> Result<()> {
    let tables: Vec<_> = sim.services.machines.iter().map(|machine| machine.table()).collect();
    let kept: BTreeSet<_> = tables.iter().flat_map(|table| table.files.values().flatten()).collect();
    let is_dropped =
        |it: &&Alloc| it.has_written && !kept.contains(&it.placement.alloc) && policy(sim, it) != DiskPolicy::Scratch;
    let dropped = sim.truth.allocs.values().find(is_dropped);
    dropped.map_or(Ok(()), |it| bail!("P9: what alloc {} wrote is on no node", it.placement.alloc.short()))
}

pub fn a_drain_waits_for_its_copies(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let &Event::NodeDrained { node, drain } = event else { return Ok(()) };
    let (truth, cluster) = (&sim.truth, &sim.truth.view.cluster);
    let has_time =
        truth.drains[&(node, drain)].deadline.is_none_or(|due| sim.world.now() < due && sim.schedulers_keep_time());
    let is_copying = |it: &&Alloc| {
        let is_from_here = it.placement.disk.as_ref().is_some_and(|it| it.holder.node == node && !it.in_use);
        let job = &truth.jobs[&it.placement.incarnation];
        let is_wanted = !it.told_to_stop && job.latest.version == it.version && !it.placement.canary;
        is_from_here
            && is_wanted
            && it.took_files.is_none()
            && !it.was_unreachable
            && policy(sim, it) == DiskPolicy::Migrate
    };
    let copying = truth
        .live()
        .find(is_copying)
        .filter(|it| it.placement.node != node && has_time && cluster.node(node).is_some_and(|it| !it.is_down()));
    copying.map_or(Ok(()), |it| {
        bail!("P9: a drain is done, and alloc {} still lacks its files", it.placement.alloc.short())
    })
}
