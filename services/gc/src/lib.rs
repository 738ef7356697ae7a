//! The gc service: the I/O around `orch-gc-core`, which finds orphans, collects what has ended and compacts the log.
//!
//! [`Service`] holds the loops, and [`run`] connects them to the bus, on which `system gc` requests arrive.

pub mod compaction;
mod rpc;
mod service;
#[cfg(test)]
mod tests;

use orch_gc_core::Config;
use orch_log::LogError;
use orch_replica::Replica;
use orch_rpc::Bus;
use tokio_util::sync::CancellationToken;

pub use crate::service::{Handle, Service};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] LogError),
}

/// Runs a gc service until `shutdown`, retrying through any outage. The replica's follower must be running.
pub async fn run(config: Config, replica: Replica, bus: Bus, shutdown: CancellationToken) -> Result<(), Error> {
    let (service, handle) = Service::new(config, replica);
    tokio::select! {
        error = service.run() => Err(error.into()),
        () = rpc::serve(&bus, &handle) => Ok(()),
        () = shutdown.cancelled() => Ok(()),
    }
}
