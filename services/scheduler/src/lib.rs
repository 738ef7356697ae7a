//! The scheduler service: the I/O around `orch-scheduler-core`.
//!
//! [`Service`] holds the loops, and [`run`] connects them to the bus, which carries requests and replies over NATS. The
//! simulator connects them to its own network.

mod dry_runs;
mod service;

use std::time::Duration;

use futures_util::StreamExt;
use orch_log::LogError;
use orch_model::NodeId;
use orch_model::id::SchedulerId;
use orch_model::live::{Confirmation, Heartbeat};
use orch_replica::Replica;
use orch_rpc::node::Confirm;
use orch_rpc::scheduler::Ping;
use orch_rpc::{Bus, BusError, Requests, Topic};
use orch_scheduler_core::{Config, Probe, Scheduler};
use tokio_util::sync::CancellationToken;

pub use crate::service::{Decided, Service};

const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(1);
/// A plan is *costly* if it takes so long that it is made on a copy of the view. After one, the next costly plan waits
/// this many times as long as that one took, so that other jobs are not held up.
const COSTLY_PLAN_PAUSE_FACTOR: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Bus(#[from] BusError),
}

/// Runs a scheduler until `shutdown`. It then stops replying to probes, which makes a standby take over.
pub async fn run(config: Config, replica: Replica, bus: Bus, shutdown: CancellationToken) -> Result<(), Error> {
    let service = Service::new(config.clone(), replica.clone());
    // The scheduler subscribes before it can be elected, so that a standby never finds it elected but absent.
    let probes = bus.serve(Topic::Scheduler(service.id())).await?;
    let heartbeats = bus.serve_heartbeats().await?;
    let dry_runs = bus.serve(Topic::DryRun).await?;
    tokio::select! {
        error = service.schedule() => Err(error.into()),
        () = service.probe_leader(|leader| probe(&bus, leader)) => Ok(()),
        () = service.confirm_nodes(|node| request_confirmation(&bus, node)) => Ok(()),
        () = serve_probes(probes) => Ok(()),
        () = serve_heartbeats(&service, heartbeats) => Ok(()),
        () = dry_runs::serve(&config, &replica, dry_runs) => Ok(()),
        () = shutdown.cancelled() => Ok(()),
    }
}

async fn probe(bus: &Bus, leader: SchedulerId) -> Probe {
    match bus.request(Topic::Scheduler(leader), Ping, Scheduler::PROBE_TIMEOUT).await {
        // Even a reply that cannot be read shows that the leader is alive.
        Ok(()) | Err(BusError::Malformed(_) | BusError::TooLarge { .. }) => Probe::Answered,
        Err(BusError::NoResponders) => Probe::Gone,
        Err(BusError::Timeout) => Probe::Silent,
        Err(BusError::Disconnected) => Probe::SenderDisconnected,
    }
}

async fn request_confirmation(bus: &Bus, node: NodeId) -> Option<Confirmation> {
    bus.request(Topic::Node(node), Confirm, CONFIRMATION_TIMEOUT).await.ok()?.ok()
}

async fn serve_probes(mut probes: Requests<()>) {
    while let Some(((), caller)) = probes.next().await {
        caller.responder(&Ping).reply(&()).await.ok();
    }
}

async fn serve_heartbeats(service: &Service, mut heartbeats: Requests<Heartbeat>) {
    while let Some((heartbeat, caller)) = heartbeats.next().await {
        if let Topic::Heartbeat(node) = caller.topic()
            && let Some(reply) = service.heartbeat(node)
        {
            caller.responder(&heartbeat).reply(&reply).await.ok();
        }
    }
}
