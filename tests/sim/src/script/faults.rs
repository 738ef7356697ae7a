//! The verbs that inject faults. A fault that lasts takes `for=TIME`, and ends by itself. A verb is the first word of a
//! script's line.

use std::time::Duration;

use anyhow::{Result, ensure};
use orch_model::Epoch;
use orch_model::task::Exit;

use super::{Line, Verb, hooks};
use crate::simulation::Simulation;
use crate::world::{HostFaults, Interruption, PendingFault, Point};

pub const VERBS: &[(&str, Verb)] = &[
    ("crash", |sim, line| interrupt(sim, line, Interruption::Crash)),
    ("freeze", |sim, line| interrupt(sim, line, Interruption::Freeze)),
    ("partition", |sim, line| degrade(sim, line, |faults| &mut faults.cut_off)),
    ("flaky", |sim, line| degrade(sim, line, |faults| &mut faults.flaky)),
    ("lag", |sim, line| degrade(sim, line, |faults| &mut faults.lagging)),
    ("skew", skew),
    ("blind", blind),
    ("reboot", reboot),
    ("starve", starve),
    ("sicken", sicken),
    ("break-hooks", hooks::break_hooks),
    ("kill", kill),
    ("stray", stray),
    ("compact", compact),
];

fn duration(line: &Line) -> Result<Duration> {
    line.time("for", "1s")
}

/// `crash HOST [wiped]` and `freeze HOST`. By default the fault comes at once. With `after=N` it comes after the host
/// has passed N [`Point::Effect`]s, and with `steps=N` after N steps of a compaction. `wiped` also deletes the host's
/// `state` directory.
fn interrupt(sim: &mut Simulation, line: &Line, interruption: fn(Duration) -> Interruption) -> Result<()> {
    let host = sim.services.host(line.target()?)?;
    let interruption = interruption(duration(line)?);
    host.faults().loses_state |= line.has("wiped");
    match (line.find("after")?, line.find("steps")?) {
        (Some(skip), _) => host.faults().pending_fault = Some(PendingFault { at: Point::Effect, skip, interruption }),
        (_, Some(skip)) => {
            host.faults().pending_fault = Some(PendingFault { at: Point::CompactionStep, skip, interruption })
        }
        (None, None) => host.interrupt(interruption),
    }
    Ok(())
}

/// `partition HOST`, `flaky HOST` and `lag HOST`, where the host can be a prefix that ends in `*`. [`HostFaults`]
/// describes them as `cut_off`, `flaky` and `lagging`.
fn degrade(sim: &mut Simulation, line: &Line, end_of_fault: fn(&mut HostFaults) -> &mut Duration) -> Result<()> {
    let hosts: Vec<_> = sim.services.hosts.iter().filter(|host| line.is_about(host.name())).collect();
    ensure!(!hosts.is_empty(), "there is no {}", line.target()?);
    for host in hosts {
        let mut faults = host.faults();
        let until = end_of_fault(&mut faults);
        *until = (sim.world.clock.now() + duration(line)?).max(*until);
    }
    Ok(())
}

/// `skew HOST seconds=N` makes the host's wall clock jump, to be that far off.
fn skew(sim: &mut Simulation, line: &Line) -> Result<()> {
    let mut faults = sim.services.host(line.target()?)?.faults();
    faults.skew = 1_000 * line.get("seconds", 0)?;
    faults.was_skewed = true;
    Ok(())
}

/// `blind HOST` drops every `JobDeregistered` from what the host reads, until it crashes. That imitates a bug by which
/// a scheduler misses the stop of a job.
fn blind(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.services.host(line.target()?)?.faults().blind = true;
    Ok(())
}

/// `reboot NODE [wiped]` kills the agent, the keepers and the tasks.
fn reboot(sim: &mut Simulation, line: &Line) -> Result<()> {
    interrupt(sim, line, Interruption::Crash)?;
    let machine = sim.services.machine(line.target()?)?;
    machine.table_mut().hooks.reboot();
    let running: Vec<_> = machine.table().processes.keys().cloned().collect();
    for id in running.iter() {
        machine.exit(&sim.world, id, Exit::Unknown);
    }
    Ok(())
}

/// `starve NODE` imitates a lack of file descriptors: it makes most of its starts, kills and clean-ups fail.
fn starve(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.services.machine(line.target()?)?.table_mut().starved_until = sim.world.clock.now() + duration(line)?;
    Ok(())
}

/// `sicken NODE` makes its tasks fail their health checks.
fn sicken(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.services.machine(line.target()?)?.table_mut().checks_fail_until = sim.world.clock.now() + duration(line)?;
    Ok(())
}

/// `kill NODE [keeper]` kills a random task of the node, and with `keeper` that task's keeper too.
fn kill(sim: &mut Simulation, line: &Line) -> Result<()> {
    let machine = sim.services.machine(line.target()?)?;
    let victim = sim.world.rng.pick(machine.table().processes.keys().cloned());
    if let Some(victim) = victim {
        machine.exit(&sim.world, &victim, if line.has("keeper") { Exit::Unknown } else { Exit::Signal(9) });
    }
    Ok(())
}

/// `stray NODE [foreign]` starts a process that the log does not know. A foreign one is from another epoch, and must be
/// left alone.
fn stray(sim: &mut Simulation, line: &Line) -> Result<()> {
    let epoch = if line.has("foreign") { Epoch::from_u128(1) } else { sim.world.stream.epoch() };
    sim.services.machine(line.target()?)?.plant_stray(&sim.world, epoch);
    Ok(())
}

/// `compact` has every gc compact the log at the same moment, and purge it under its readers.
fn compact(sim: &mut Simulation, _: &Line) -> Result<()> {
    for gc in sim.services.gcs.running() {
        gc.compact(&sim.world);
    }
    Ok(())
}
