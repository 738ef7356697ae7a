//! The invariants of the node's hooks: a task starts only after its hooks are done, a wait for a hook ends by its
//! deadline, and nothing that a hook has set up outlives its alloc.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use orch_model::NodeId;
use orch_model::alloc::Outcome;
use orch_model::job::NetworkMode;
use orch_model::task::{TaskState, TaskWait};
use orch_node_core::AttemptId;
use orch_node_core::hooks::{HookId, HookKind};

use crate::simulation::Simulation;
use crate::world::{Machine, ProcessEvent};

/// How long a node that is free of faults may take to report that a deadline has passed.
const REPORT_ALLOWANCE: Duration = Duration::from_secs(60);

pub fn a_task_starts_after_its_hooks(
    sim: &Simulation,
    node: NodeId,
    id: &AttemptId,
    process_event: ProcessEvent,
) -> Result<()> {
    let Some(alloc) = sim.truth.allocs.get(&id.alloc).filter(|_| process_event == ProcessEvent::Started) else {
        return Ok(());
    };
    let Some(group) = sim.truth.groups_of(alloc).next() else { return Ok(()) };
    let Some(task) = group.tasks.iter().find(|task| task.name == id.task) else { return Ok(()) };
    let of_task = |kind| HookId { alloc: id.alloc, task: Some(id.task.clone()), kind };
    let needed = [
        (group.network.mode != NetworkMode::Host, HookId::of_alloc(id.alloc, HookKind::Network)),
        (!task.artifacts.is_empty(), of_task(HookKind::Artifact)),
        (!task.templates.is_empty(), of_task(HookKind::Template)),
    ];
    for machine in sim.services.machines.iter().filter(|machine| machine.id == node) {
        for (applies, hook) in &needed {
            let is_ready = !applies || machine.table().hooks.complete.contains(hook);
            ensure!(
                is_ready,
                "task {} of alloc {} starts before its {:?} hook is done",
                id.task,
                id.alloc.short(),
                hook.kind
            );
        }
    }
    Ok(())
}

/// The wait for a disk is not checked. It has no deadline, and lasts for as long as the files can still be fetched.
pub fn a_wait_for_a_hook_ends_by_its_deadline(sim: &Simulation) -> Result<()> {
    for row in sim.truth.view.cluster.allocs(..).filter(|row| row.is_live()) {
        for task in row.tasks.iter() {
            let TaskState::Pending {
                waits_for: wait @ (TaskWait::Network | TaskWait::Artifact(_) | TaskWait::Template(_)),
                until,
            } = &task.state
            else {
                continue;
            };
            let id = row.id().short();
            let Some(until) = *until else { bail!("P2: alloc {id} waits for {wait} with no deadline") };
            let mut machines = sim.services.machines.iter().filter(|machine| machine.id == row.placement.node);
            let is_overdue =
                until + REPORT_ALLOWANCE < sim.world.now() && machines.any(|machine| can_report(sim, machine));
            ensure!(!is_overdue, "P2: alloc {id} still waits for {wait}, long after its deadline");
        }
    }
    Ok(())
}

/// Whether the node's reports have been reaching the log, with the right times in them.
fn can_report(sim: &Simulation, machine: &Machine) -> bool {
    let unreachable_until = machine.host.unreachable_until();
    let clock_is_right = !machine.host.faults().was_skewed && sim.scheduler_clocks_are_right();
    clock_is_right && unreachable_until.max(machine.host.faults().flaky) + REPORT_ALLOWANCE < sim.world.clock.now()
}

pub fn an_ended_alloc_has_no_hook_left(sim: &Simulation) -> Result<()> {
    for machine in &sim.services.machines {
        let hooks = &machine.table().hooks;
        for id in hooks.allocs() {
            let outcome = sim.truth.allocs.get(&id).and_then(|alloc| alloc.outcome);
            if let Some(outcome) = outcome.filter(|&outcome| outcome != Outcome::Lost) {
                bail!("P3: alloc {} reads {outcome:?}, and one of its hooks is not torn down", id.short());
            }
        }
    }
    Ok(())
}

/// Once the cluster has settled, no hook may be left of an alloc that is not live, even one that was lost or that the
/// log has forgotten.
pub fn only_live_allocs_have_hooks(sim: &Simulation) -> Result<()> {
    for machine in &sim.services.machines {
        for id in machine.table().hooks.allocs() {
            let is_live = sim.truth.view.cluster.alloc(id).is_some_and(|row| row.is_live());
            ensure!(is_live, "P3: a hook of alloc {} is left on {}", id.short(), machine.host.name());
        }
    }
    Ok(())
}
