//! The invariants that hold once the log has gone back to an earlier state, by a rewind or a restore.
//!
//! The other checks assume that the log has recorded everything. After a rewind, work may run again and version numbers
//! are reused, so these checks replace them: no task is killed because the log forgot it, and once the log has a new
//! epoch, no alloc is placed for a group that still has a stray running.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use orch_model::job::Group;
use orch_model::{AllocId, Epoch, Event};
use orch_node_core::AttemptId;
use orch_state::View;

use super::truth::Alloc;
use super::{hooks, settled};
use crate::services::NODE_GRACE;
use crate::simulation::Simulation;
use crate::world::{Decision, Note, ProcessEvent};

pub struct AfterRewind {
    /// The log's epoch before it went back.
    old_epoch: Epoch,
    /// The allocs that were placed in the records that are gone.
    forgotten: BTreeSet<AllocId>,
    /// The forgotten allocs that may rightly be signalled: they had been told to stop or restart, their job has a rule
    /// that stops them, or an operator has ended them.
    may_be_signalled: BTreeSet<AllocId>,
}

impl AfterRewind {
    /// Records which allocs the log is about to forget. `restored` is the state that the log goes back to.
    pub fn begin(sim: &Simulation, restored: &View) -> Self {
        let stops_itself = |group: &Group| {
            let mut checks = group.services.iter().flat_map(|service| &service.checks);
            group.max_run_duration.is_some()
                || group.disconnect.stop_on_node_after.is_some()
                || checks.any(|check| check.restart.is_some())
        };
        let may_stop = |alloc: &&Alloc| {
            alloc.told_to_stop
                || alloc.marked_lost
                || alloc.asked_to_restart
                || sim.truth.groups_of(alloc).any(stops_itself)
        };
        let forgotten = sim.truth.allocs.values().filter(|alloc| alloc.placed > restored.index());
        let ids = |alloc: &Alloc| alloc.placement.alloc;
        let may_be_signalled = forgotten.clone().filter(may_stop).map(ids).collect();
        Self { old_epoch: sim.world.stream.epoch(), forgotten: forgotten.map(ids).collect(), may_be_signalled }
    }

    /// Records that an operator has ended this stray.
    pub fn record_ended_stray(&mut self, alloc: AllocId) {
        self.may_be_signalled.insert(alloc);
    }

    fn a_forgotten_task_is_left_alone(&self, sim: &Simulation, id: &AttemptId) -> Result<()> {
        let must_be_left_alone = self.forgotten.contains(&id.alloc) && !self.may_be_signalled.contains(&id.alloc);
        let has_cause = || {
            let alloc = &sim.truth.allocs[&id.alloc];
            alloc.asked_to_restart || alloc.exited_tasks.iter().any(|task| *task != id.task)
        };
        ensure!(
            !must_be_left_alone || has_cause(),
            "P7: task {} of alloc {} is signalled because the log forgot it",
            id.task,
            id.alloc.short()
        );
        Ok(())
    }

    /// A scheduler must not place an alloc of a group that has a forgotten alloc still running. The exception is a
    /// stray that it cannot know of: its node is unknown or down, or has not registered again within the grace period.
    fn nothing_is_placed_beside_a_stray(
        &self,
        sim: &Simulation,
        Decision { cluster, events, .. }: &Decision,
    ) -> Result<()> {
        let Some(election) = cluster.election().filter(|_| sim.world.stream.epoch() != self.old_epoch) else {
            return Ok(());
        };
        let has_waited = sim.truth.elected_at + NODE_GRACE <= sim.world.clock.now();
        for machine in &sim.services.machines {
            let Some(node) = cluster.node(machine.id).filter(|node| !node.is_down()) else { continue };
            if node.registration.epoch != election.epoch && has_waited {
                continue;
            }
            let table = machine.table();
            let strays =
                table.processes.iter().filter(|(id, process)| self.forgotten.contains(&id.alloc) && !process.signalled);
            for stray in strays.map(|(id, _)| &sim.truth.allocs[&id.alloc].placement) {
                let is_beside = |event: &Event| match event {
                    Event::AllocPlaced(new) => new.job == stray.job && new.group == stray.group,
                    _ => false,
                };
                ensure!(!events.iter().any(is_beside), "P9: a copy is placed beside the stray {}", stray.alloc.short());
            }
        }
        Ok(())
    }
}

/// Checks one note of the journal, and records it in `sim.truth`.
pub fn note(sim: &mut Simulation, note: &Note) -> Result<()> {
    let Some(after_rewind) = &sim.after_rewind else { return Ok(()) };
    let now = sim.world.clock.now();
    match note {
        Note::Decided(decision) => after_rewind.nothing_is_placed_beside_a_stray(sim, decision)?,
        Note::Process(_, id, process_event) => {
            if *process_event == ProcessEvent::Signalled {
                after_rewind.a_forgotten_task_is_left_alone(sim, id)?;
            }
            sim.truth.record_process_event(id, *process_event, now);
        }
        Note::Logged(batch) => {
            for entry in &batch.entries {
                for event in entry.events() {
                    sim.truth.record_event(event, entry);
                }
                sim.truth.record_entry(entry, now);
            }
        }
        _ => {}
    }
    Ok(())
}

/// Every process must belong to a live alloc of this log, or to a stray that an open finding names.
pub fn every_stray_is_reported(sim: &Simulation) -> Result<()> {
    settled::nodes_are_back(sim)?;
    settled::views_agree(sim)?;
    let cluster = &sim.truth.view.cluster;
    let reported: BTreeSet<AllocId> =
        cluster.open_findings().flat_map(|finding| &finding.orphans).map(|orphan| orphan.alloc).collect();
    for machine in &sim.services.machines {
        for AttemptId { alloc, task, .. } in machine.table().processes.keys() {
            let is_known = cluster.alloc(*alloc).is_some_and(|alloc| alloc.is_live()) || reported.contains(alloc);
            ensure!(is_known, "P1: task {task} of alloc {} runs, and nothing says so", alloc.short());
        }
    }
    Ok(())
}

/// Checks the state after every job has been purged, and every stray ended.
pub fn nothing_runs(sim: &Simulation) -> Result<()> {
    for machine in &sim.services.machines {
        if let Some(id) = machine.table().processes.keys().next() {
            bail!("P1: task {} of alloc {} still runs", id.task, id.alloc.short());
        }
    }
    ensure!(sim.truth.view.orphans.live_allocs() == 0, "P1: an alloc outlives its job");
    hooks::only_live_allocs_have_hooks(sim)?;
    settled::nothing_is_open(sim)
}
