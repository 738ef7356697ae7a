//! The verbs that act on a node's hooks.

use anyhow::{Result, bail};
use orch_node_core::hooks::HookKind;

use super::Line;
use crate::simulation::Simulation;
use crate::world::{HookFailure, HookFault, HookStage};

/// `break-hooks NODE [hook=KIND] [stage=prepare|teardown] [how=fail|reject|hang] for=TIME`. Without `how`, each call
/// breaks in a random way.
pub fn break_hooks(sim: &mut Simulation, line: &Line) -> Result<()> {
    let kinds = [
        ("disk", HookKind::Disk),
        ("network", HookKind::Network),
        ("artifact", HookKind::Artifact),
        ("template", HookKind::Template),
    ];
    let stages = [("prepare", HookStage::Prepare), ("teardown", HookStage::TearDown)];
    let failures = [("fail", HookFailure::Transient), ("reject", HookFailure::Permanent), ("hang", HookFailure::Hang)];
    let fault = HookFault {
        kind: choice(line, "hook", &kinds)?,
        stage: choice(line, "stage", &stages)?,
        failure: choice(line, "how", &failures)?,
        until: sim.world.clock.now() + line.time("for", "1s")?,
    };
    sim.services.machine(line.target()?)?.table_mut().hooks.fault = Some(fault);
    Ok(())
}

/// `change-templates NODE` changes a value that every template on the node reads.
pub fn change_templates(sim: &mut Simulation, line: &Line) -> Result<()> {
    let machine = sim.services.machine(line.target()?)?;
    let hooks = &mut machine.table_mut().hooks;
    hooks.template_changes += 1;
    machine.hooks_changed.notify();
    for id in hooks.calls.keys().filter(|id| id.kind == HookKind::Template) {
        if let Some(alloc) = sim.truth.allocs.get_mut(&id.alloc) {
            alloc.asked_to_restart = true;
        }
    }
    Ok(())
}

fn choice<T: Copy>(line: &Line, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(text) = line.text(key) else { return Ok(None) };
    match choices.iter().find(|(name, _)| *name == text) {
        Some(&(_, value)) => Ok(Some(value)),
        None => bail!("{key} cannot be {text}"),
    }
}
