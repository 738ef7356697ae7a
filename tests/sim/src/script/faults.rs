//! What goes wrong. A fault that lasts takes `for=TIME`, and passes by itself.

use std::time::Duration;

use anyhow::{Result, ensure};
use orch_model::Epoch;
use orch_model::task::Exit;

use super::{Line, Verb, hooks};
use crate::simulation::Simulation;
use crate::world::{Ailments, Blow, Fuse, Point};

pub const VERBS: &[(&str, Verb)] = &[
    ("crash", |sim, line| strike(sim, line, Blow::Crash)),
    ("freeze", |sim, line| strike(sim, line, Blow::Freeze)),
    ("partition", |sim, line| ail(sim, line, |it| &mut it.cut_off)),
    ("flaky", |sim, line| ail(sim, line, |it| &mut it.flaky)),
    ("lag", |sim, line| ail(sim, line, |it| &mut it.lagging)),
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

fn span(line: &Line) -> Result<Duration> {
    line.time("for", "1s")
}

/// `crash HOST [wiped]` and `freeze HOST`: at once, or `after=N` effects, or after `steps=N` more of a compaction.
fn strike(sim: &mut Simulation, line: &Line, blow: fn(Duration) -> Blow) -> Result<()> {
    let (host, blow) = (sim.services.host(line.target()?)?, blow(span(line)?));
    host.ailments().amnesia |= line.has("wiped");
    match (line.find("after")?, line.find("steps")?) {
        (Some(skip), _) => host.ailments().fuse = Some(Fuse { at: Point::Effect, skip, blow }),
        (_, Some(skip)) => host.ailments().fuse = Some(Fuse { at: Point::CompactionStep, skip, blow }),
        (None, None) => host.strike(blow),
    }
    Ok(())
}

/// `partition HOST`, `flaky HOST` and `lag HOST`, where the host can be a prefix that ends in `*`.
fn ail(sim: &mut Simulation, line: &Line, ailment: fn(&mut Ailments) -> &mut Duration) -> Result<()> {
    let hosts: Vec<_> = sim.services.hosts.iter().filter(|host| line.is_about(host.name())).collect();
    ensure!(!hosts.is_empty(), "there is no {}", line.target()?);
    for host in hosts {
        let mut ailments = host.ailments();
        let until = ailment(&mut ailments);
        *until = (sim.world.clock.now() + span(line)?).max(*until);
    }
    Ok(())
}

/// `skew HOST seconds=N` makes its wall clock jump, to be that far off.
fn skew(sim: &mut Simulation, line: &Line) -> Result<()> {
    let mut ailments = sim.services.host(line.target()?)?.ailments();
    (ailments.skew, ailments.was_skewed) = (1_000 * line.get("seconds", 0)?, true);
    Ok(())
}

/// `blind HOST` hides the stops of jobs from it, until it crashes.
fn blind(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.services.host(line.target()?)?.ailments().blind = true;
    Ok(())
}

/// `reboot NODE [wiped]` takes the agent, the keepers and the tasks.
fn reboot(sim: &mut Simulation, line: &Line) -> Result<()> {
    strike(sim, line, Blow::Crash)?;
    let machine = sim.services.machine(line.target()?)?;
    machine.table_mut().hooks.reboot();
    let running: Vec<_> = machine.table().processes.keys().cloned().collect();
    running.iter().for_each(|id| machine.exit(&sim.world, id, Exit::Unknown));
    Ok(())
}

/// `starve NODE` makes most of its starts, kills and clean-ups fail.
fn starve(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.services.machine(line.target()?)?.table_mut().starved = sim.world.clock.now() + span(line)?;
    Ok(())
}

/// `sicken NODE` makes its tasks fail their checks.
fn sicken(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.services.machine(line.target()?)?.table_mut().sickened = sim.world.clock.now() + span(line)?;
    Ok(())
}

/// `kill NODE [keeper]` kills any one of its tasks, and perhaps that one's keeper too.
fn kill(sim: &mut Simulation, line: &Line) -> Result<()> {
    let machine = sim.services.machine(line.target()?)?;
    let victim = sim.world.dice.pick(machine.table().processes.keys().cloned());
    if let Some(victim) = victim {
        machine.exit(&sim.world, &victim, if line.has("keeper") { Exit::Unknown } else { Exit::Signal(9) });
    }
    Ok(())
}

/// `stray NODE [foreign]`. A foreign one is from another epoch, and must be left alone.
fn stray(sim: &mut Simulation, line: &Line) -> Result<()> {
    let epoch = if line.has("foreign") { Epoch::from_u128(1) } else { sim.world.stream.epoch() };
    sim.services.machine(line.target()?)?.plant_stray(&sim.world, epoch);
    Ok(())
}

/// `compact` has every gc compact the log at the same moment, and purge it under its readers.
fn compact(sim: &mut Simulation, _: &Line) -> Result<()> {
    sim.services.gcs.running().into_iter().for_each(|gc| gc.compact(&sim.world));
    Ok(())
}
