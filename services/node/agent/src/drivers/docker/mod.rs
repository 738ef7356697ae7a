//! The `docker` driver. A keeper creates, runs and removes each container, and this module does the rest: it fetches
//! images, runs commands in containers, measures them, and removes those that a keeper has left behind.
//!
//! [`table`] holds the state of each container and makes the decisions, without I/O. [`lifecycle`] carries them out.

mod binds;
mod containers;
mod exec;
mod image;
mod lifecycle;
mod pause;
mod prepare;
mod resources;
mod session;
mod spec;
mod streaming;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use orch_keeper::Usage;
use orch_model::job::{Docker, Labels};
use orch_node_core::{Attempt, AttemptSpec, Exec, StartFailure};
use orch_rpc::exec::ExecCommand;

use self::containers::Containers;
use self::lifecycle::Lifecycle;
use self::pause::PauseManager;
use super::driver::{AttemptTracker, Driver, DriverContext, FromTask};
use super::{DriverError, ExecOutcome, ExecStreams, TaskHost};
use crate::Error;
use crate::host::network::PauseContainerRemover;
use crate::host::pool::Pool;

pub fn open(context: &DriverContext) -> Result<Box<dyn Driver>, Error> {
    let containers = Arc::new(Containers::open(context.config, context.data_dir, context.node)?);
    let pause_manager = Arc::new(PauseManager::new(containers.engine(), context.node)?);
    Ok(Box::new(DockerDriver {
        lifecycle: Lifecycle::new(context, Arc::clone(&containers), Arc::clone(&pause_manager))?,
        containers,
        pause_manager,
        task_host: Arc::clone(context.task_host),
        exec_pool: context.keepers.exec_pool().clone(),
        resources_pool: Pool::new("orch-stats", 1)?,
    }))
}

struct DockerDriver {
    lifecycle: Lifecycle,
    containers: Arc<Containers>,
    pause_manager: Arc<PauseManager>,
    task_host: Arc<TaskHost>,
    exec_pool: Pool,
    /// For reading usage and setting CPU cores. It has one thread, so changes to a container's cores keep their order.
    resources_pool: Pool,
}

#[async_trait]
impl Driver for DockerDriver {
    fn fingerprint(&self) -> Option<Labels> {
        self.containers.fingerprint()
    }

    /// The engine may start after the agent.
    fn late_fingerprint(&self) -> Option<BoxFuture<'static, Labels>> {
        let containers = Arc::clone(&self.containers);
        Some(async move { containers.wait_for_engine().await }.boxed())
    }

    async fn start(&self, attempt_spec: AttemptSpec) -> Result<Attempt, StartFailure> {
        Ok(self.lifecycle.start(attempt_spec))
    }

    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError> {
        let engine = self.containers.engine();
        let task_host = Arc::clone(&self.task_host);
        Ok(self.exec_pool.run(move || exec::run(&engine, &task_host, &exec)).await?)
    }

    async fn open_session(&self, task: AttemptSpec, command: ExecCommand) -> Result<ExecStreams, DriverError> {
        session::open(self.containers.engine(), self.exec_pool.clone(), task, command).await
    }

    async fn usage(&self, task: AttemptSpec) -> Result<Usage, DriverError> {
        Ok(resources::usage(self.containers.engine(), &self.resources_pool, task).await?)
    }

    async fn set_cores(&self, task: AttemptSpec) -> Result<(), DriverError> {
        // A container that names its own cores keeps them.
        if !Docker::from_task(task.task()).cpuset_cpus.is_empty() {
            return Ok(());
        }
        let engine = self.containers.engine();
        Ok(self.resources_pool.run(move || resources::set_cores(&engine, &task)).await?)
    }

    fn tracker(&self) -> Option<Arc<dyn AttemptTracker>> {
        Some(Arc::new(self.lifecycle.clone()))
    }

    fn pause_container_remover(&self) -> Option<Arc<dyn PauseContainerRemover>> {
        Some(self.pause_manager.clone())
    }
}
