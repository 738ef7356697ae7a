//! Sets up and tears down allocs' networks for the agent's async code.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use async_trait::async_trait;
use orch_model::AllocId;
use orch_node_core::AttemptSpec;

use super::Networks;
use crate::Error;
use crate::host::pool::Pool;

/// Removes the pause containers through which a container driver's tasks join their alloc's network namespace.
#[async_trait]
pub trait PauseContainerRemover: Send + Sync {
    /// Succeeds once the task has no pause container, including when it never had one.
    async fn remove(&self, alloc: AllocId, task: &str) -> io::Result<()>;
}

/// `set_up` and `tear_down` are idempotent, so a caller can retry after any error.
#[derive(Clone)]
pub struct NetworkManager {
    networks: Networks,
    /// One for each driver that has pause containers.
    removers: Vec<Arc<dyn PauseContainerRemover>>,
    /// A single thread, so that changes to networks happen one at a time and in order.
    pool: Pool,
}

impl NetworkManager {
    pub fn new(networks: Networks, removers: Vec<Arc<dyn PauseContainerRemover>>) -> Result<Self, Error> {
        Ok(Self { networks, removers, pool: Pool::new("orch-network", 1)? })
    }

    /// Creates what is missing of the network of this task's alloc. Returns the alloc's address, if it has one.
    pub async fn set_up(&self, attempt_spec: AttemptSpec) -> io::Result<Option<Ipv4Addr>> {
        self.run(move |networks| networks.set_up(&attempt_spec)).await
    }

    /// Removes an alloc's network. Success means that no part of it is left.
    pub async fn tear_down(&self, alloc: AllocId) -> io::Result<()> {
        for task in self.run(move |networks| networks.tasks_with_pause_containers(alloc)).await? {
            for remover in &self.removers {
                remover.remove(alloc, &task).await?;
            }
        }
        self.run(move |networks| networks.tear_down(alloc)).await
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Networks) -> T + Send + 'static) -> T {
        let networks = self.networks.clone();
        self.pool.run(move || work(&networks)).await
    }
}
