//! The verbs for upgrades, and for the ways in which a log goes back to an earlier state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::FutureExt;
use orch_api_core::audit::Who;
use orch_model::archive::BlobName;
use orch_model::record::Role;
use orch_model::{AllocId, Event, FormatLevel, Subject};
use orch_replica::Replica;
use orch_replica::store::{Position, Resumed};
use orch_state::View;

use super::{Line, Verb};
use crate::check::after_rewind::AfterRewind;
use crate::services::{self, REGION};
use crate::simulation::Simulation;
use crate::world::{Interruption, LogSnapshot, Machine};

pub const VERBS: &[(&str, Verb)] = &[
    ("raise", raise),
    ("upgrade", |sim, line| sim.services.machine(line.target()?).map(|machine| upgrade_agent(machine))),
    ("snapshot", snapshot),
    ("rewind", rewind),
    ("restore", restore),
    ("end-strays", |sim, _| {
        end_strays(sim);
        Ok(())
    }),
];

/// A crash that lasts as long as a process takes to start again.
const RESTART: Interruption = Interruption::Crash(Duration::from_millis(200));

/// The log and its archive at one moment.
#[derive(Clone)]
pub struct Backup {
    log: LogSnapshot,
    blobs: BTreeMap<BlobName, Bytes>,
    view: View,
}

/// `raise` raises the log's format level, as the upgrade of the last control service does.
fn raise(sim: &mut Simulation, _: &Line) -> Result<()> {
    sim.world.append(Subject::Intent, Event::FormatRaised { level: FormatLevel::NEWEST });
    Ok(())
}

/// `upgrade NODE` replaces its agent with one of the newest level.
pub fn upgrade_agent(machine: &Machine) {
    if machine.level.replace(FormatLevel::NEWEST) < FormatLevel::NEWEST {
        machine.host.interrupt(RESTART);
    }
}

/// `snapshot` copies the log and the archive, for the next `rewind` or `restore`.
fn snapshot(sim: &mut Simulation, _: &Line) -> Result<()> {
    let log = sim.world.stream.snapshot();
    let blobs = sim.world.blobs.blobs().clone();
    sim.backup = Some(Backup { log, blobs, view: sim.truth.view.clone() });
    Ok(())
}

/// `rewind [recovered]` replaces the log and the archive with the snapshot, keeping the epoch, and restarts every
/// process.
///
/// With `recovered`, an operator then runs `orchctl log recover`. Without it, the control services lose their `state`
/// directories too, so that none of them notices the rewind.
fn rewind(sim: &mut Simulation, line: &Line) -> Result<()> {
    let epoch = sim.world.stream.epoch();
    let view_before = sim.truth.view.clone();
    go_back(sim)?;
    if line.has("recovered") {
        recover(sim, view_before).now_or_never().context("the recovery does not finish")??;
    }
    restart_everything(sim, sim.world.stream.epoch() != epoch);
    Ok(())
}

/// Recovers the log on an api service whose view is `view`, and whose connection has no delays or faults.
async fn recover(sim: &Simulation, view: View) -> Result<()> {
    let world = &sim.world;
    let position = Position { epoch: world.stream.epoch(), cursor: view.cursor };
    let (replica, follower) = Replica::resume(
        services::env(world, &world.new_host("recovery".into())),
        Arc::new(world.link(None)),
        world.archive(),
        Some(Resumed { position, state: view }),
    );
    follower.check().await;
    let salvage = replica.history().salvage().await?;
    orch_api_writer::recover(&replica, salvage, REGION, Who { actor: Role::User.named("operator"), sender: None })
        .await?;
    Ok(())
}

/// `restore` makes a new log, with a later epoch, out of the snapshot.
fn restore(sim: &mut Simulation, _: &Line) -> Result<()> {
    go_back(sim)?;
    sim.world.stream.advance_epoch(sim.world.stream.epoch().successor(&mut sim.world.rng.entropy()));
    restart_everything(sim, true);
    Ok(())
}

/// Replaces the log and the archive with the snapshot.
fn go_back(sim: &mut Simulation) -> Result<()> {
    let Backup { log, blobs, view } = sim.backup.take().context("there is no snapshot to go back to")?;
    sim.after_rewind = Some(AfterRewind::begin(sim, &view));
    sim.world.stream.rewind(log);
    *sim.world.blobs.blobs() = blobs;
    sim.truth.view = view;
    Ok(())
}

/// Restarts every process. Half of the agents lose their `state`.
fn restart_everything(sim: &Simulation, has_new_epoch: bool) {
    for host in &sim.services.hosts {
        host.interrupt(RESTART);
        let mut faults = host.faults();
        if sim.services.machine(host.name()).is_ok() {
            faults.loses_state |= sim.world.rng.one_in(2);
            faults.rejoins = true;
            faults.sees_rewind = !has_new_epoch;
        } else {
            // Under a new epoch, the replica itself must discard its checkpoint.
            faults.loses_state |= !has_new_epoch;
        }
    }
}

/// `end-strays` runs `orchctl orphans end` on every foreign stray in an open finding.
pub fn end_strays(sim: &mut Simulation) {
    let orphans = sim.truth.view.cluster.open_findings().flat_map(|finding| &finding.orphans);
    for alloc in orphans.filter(|orphan| orphan.foreign).map(|orphan| orphan.alloc).collect::<Vec<AllocId>>() {
        if let Some(after_rewind) = &mut sim.after_rewind {
            after_rewind.record_ended_stray(alloc);
        }
        for agent in sim.services.agents.running() {
            agent.end_stray(alloc);
        }
    }
}
