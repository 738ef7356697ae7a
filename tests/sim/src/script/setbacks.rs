//! Upgrades, and the ways in which a log goes back to an earlier state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use orch_model::archive::BlobName;
use orch_model::recovery::Recovery;
use orch_model::{AllocId, Event, FormatLevel, Subject};
use orch_state::View;

use super::{Line, Verb};
use crate::check::aftermath::Aftermath;
use crate::simulation::Simulation;
use crate::world::{Blow, Machine, Snapshot};

pub const VERBS: &[(&str, Verb)] = &[
    ("raise", raise),
    ("upgrade", |sim, line| sim.services.machine(line.target()?).map(|machine| upgrade(machine))),
    ("snapshot", snapshot),
    ("rewind", rewind),
    ("restore", restore),
    ("end-strays", |sim, _| {
        end_strays(sim);
        Ok(())
    }),
];

/// How long a process takes to start again.
const RESTART: Blow = Blow::Crash(Duration::from_millis(200));

/// The log and its archive at one moment.
#[derive(Clone)]
pub struct Backup {
    log: Snapshot,
    blobs: BTreeMap<BlobName, Bytes>,
    view: View,
}

/// `raise` says that the last control service has been upgraded.
fn raise(sim: &mut Simulation, _: &Line) -> Result<()> {
    sim.world.append(Subject::Intent, Event::FormatRaised { level: FormatLevel::NEWEST });
    Ok(())
}

/// `upgrade NODE` replaces its agent with one of the newest level.
pub fn upgrade(machine: &Machine) {
    if machine.level.replace(FormatLevel::NEWEST) < FormatLevel::NEWEST {
        machine.host.strike(RESTART);
    }
}

/// `snapshot` copies the log and the archive, for the next `rewind` or `restore`.
fn snapshot(sim: &mut Simulation, _: &Line) -> Result<()> {
    let (log, blobs) = (sim.world.stream.snapshot(), sim.world.blobs.blobs().clone());
    sim.backup = Some(Backup { log, blobs, view: sim.truth.view.clone() });
    Ok(())
}

/// `rewind [recovered]` puts the copy back under the cluster. Unless it is recovered, no control service notices, as when
/// their own disks went back with it.
fn rewind(sim: &mut Simulation, line: &Line) -> Result<()> {
    go_back(sim, line.has("recovered"))?;
    if line.has("recovered") {
        let epoch = sim.world.stream.epoch().successor(&mut sim.world.dice.entropy());
        let recovery = Recovery { epoch: Some(epoch), ..Recovery::default() };
        sim.world.append(Subject::Gc, Event::LogRecovered(Arc::new(recovery)));
        sim.world.stream.renew(epoch);
    }
    Ok(())
}

/// `restore` makes a new log of the copy.
fn restore(sim: &mut Simulation, _: &Line) -> Result<()> {
    go_back(sim, true)?;
    sim.world.stream.renew(sim.world.stream.epoch().successor(&mut sim.world.dice.entropy()));
    Ok(())
}

/// Every process starts again, and half of the agents have lost their `state`.
fn go_back(sim: &mut Simulation, has_new_epoch: bool) -> Result<()> {
    let Backup { log, blobs, view } = sim.backup.take().context("there is no snapshot to go back to")?;
    sim.aftermath = Some(Aftermath::begin(sim, &view, has_new_epoch));
    sim.world.stream.rewind(log);
    (*sim.world.blobs.blobs(), sim.truth.view) = (blobs, view);
    for host in &sim.services.hosts {
        let is_node = sim.services.machine(host.name()).is_ok();
        host.strike(RESTART);
        let mut ailments = host.ailments();
        ailments.amnesia |= !is_node || sim.world.dice.one_in(2);
        (ailments.rejoins, ailments.sees_rewind) = (is_node, !has_new_epoch);
    }
    Ok(())
}

/// `end-strays` is an operator who ends every stray that a finding leaves to one.
pub fn end_strays(sim: &mut Simulation) {
    let orphans = sim.truth.view.cluster.open_findings().flat_map(|finding| &finding.orphans);
    for alloc in orphans.filter(|orphan| orphan.foreign).map(|orphan| orphan.alloc).collect::<Vec<AllocId>>() {
        sim.aftermath.iter_mut().for_each(|aftermath| aftermath.give_up(alloc));
        sim.services.agents.running().into_iter().for_each(|agent| agent.end_stray(alloc));
    }
}
