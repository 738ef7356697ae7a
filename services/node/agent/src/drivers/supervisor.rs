//! The task runtime of a real host. It owns the keepers and the drivers, and gives each task to the driver it names.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use orch_keeper::{Keepers, SpawnerCommand, Usage};
use orch_model::node::NodeInfo;
use orch_model::{AllocId, NodeId};
use orch_node_core::environment::Variables;
use orch_node_core::{Attempt, AttemptId, AttemptSpec, Exec, Input, Kill, StartFailure, add_driver};
use orch_rpc::Bus;
use orch_rpc::exec::ExecCommand;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use super::driver::{AttemptTracker, Driver, DriverContext};
use super::keepers::{AsyncKeepers, keeper_kill};
use super::{DriverError, ExecOutcome, ExecStreams, Registry, TaskHost, TaskRuntime, open_registry};
use crate::host::directories::Directories;
use crate::host::inherited::inheritable;
use crate::host::network::{self, Networks, PauseContainerRemover};
use crate::{Config, Error};

/// How many updates can wait for the agent. A driver drops further ones, and the agent learns of those changes from the
/// next inventory.
const UPDATE_QUEUE: usize = 4096;

/// Drivers do not wait for each other, and an inventory does not wait for any driver. So a container engine that hangs
/// delays only containers. Dropping the supervisor leaves all tasks running.
pub struct Supervisor {
    keepers: Arc<AsyncKeepers>,
    task_host: Arc<TaskHost>,
    drivers: Registry,
    trackers: Vec<Arc<dyn AttemptTracker>>,
    update_sender: mpsc::Sender<Attempt>,
    updates: Mutex<mpsc::Receiver<Attempt>>,
    shutdown: CancellationToken,
}

impl Supervisor {
    /// Opens the keepers and every driver. It also returns `info`, to which it has added the node's privileges,
    /// volumes, networks and drivers.
    ///
    /// This blocks. Call [`recover`](Self::recover) next.
    pub fn open(
        config: &Config,
        data_dir: &Path,
        node: NodeId,
        mut info: NodeInfo,
        directories: Directories,
        networks: Networks,
        bus: Arc<OnceLock<Bus>>,
    ) -> Result<(Self, Arc<NodeInfo>), Error> {
        for privilege in &config.privileges {
            info.allow(privilege);
        }
        for (name, volume) in &config.host_volumes {
            info.offer_volume(name, volume.read_only);
        }
        network::offer(config, &mut info)?;

        let (inherited, withheld) = split_environment(config);
        let task_host = Arc::new(TaskHost::new(config, info.clone(), directories, networks, inherited)?);
        let keepers = Arc::new(open_keepers(config, data_dir, node, withheld)?);
        let (update_sender, updates) = mpsc::channel(UPDATE_QUEUE);
        let shutdown = CancellationToken::new();
        let drivers = open_registry(&DriverContext {
            config,
            data_dir,
            node,
            keepers: &keepers,
            task_host: &task_host,
            bus: &bus,
            updates: &update_sender,
            shutdown: &shutdown,
        })?;
        for (name, driver) in &drivers {
            if let Some(attributes) = driver.fingerprint() {
                add_driver(&mut info, name, &attributes);
            }
        }
        let trackers = drivers.values().filter_map(|driver| driver.tracker()).collect();
        let updates = Mutex::new(updates);
        Ok((Self { keepers, task_host, drivers, trackers, update_sender, updates, shutdown }, Arc::new(info)))
    }

    /// Takes over the attempts that an earlier agent left, and begins to forward the keepers' updates.
    pub async fn recover(&self) -> Result<(), DriverError> {
        let claimed: BTreeSet<_> = self.keepers.scan().await?.into_iter().map(|attempt| attempt.id).collect();
        for tracker in &self.trackers {
            tracker.recover(&claimed);
        }
        let forwarding = forward_updates(Arc::clone(&self.keepers), self.trackers.clone(), self.update_sender.clone());
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(forwarding));
        Ok(())
    }

    /// One future for each driver that can become usable while the agent runs. It is ready once the driver is.
    pub fn late_fingerprints(&self) -> Vec<BoxFuture<'static, Input>> {
        let mut futures = Vec::new();
        for (&name, driver) in &self.drivers {
            if let Some(fingerprint) = driver.late_fingerprint() {
                futures.push(fingerprint.map(move |facts| Input::DriverFound { name, facts }).boxed());
            }
        }
        futures
    }

    pub fn pause_container_removers(&self) -> Vec<Arc<dyn PauseContainerRemover>> {
        self.drivers.values().filter_map(|driver| driver.pause_container_remover()).collect()
    }

    pub fn task_host(&self) -> Arc<TaskHost> {
        Arc::clone(&self.task_host)
    }

    fn driver_of(&self, task: &AttemptSpec) -> &dyn Driver {
        &*self.drivers[task.task().driver.name()]
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shutdown.cancel();
    }
}

#[async_trait]
impl TaskRuntime for Supervisor {
    async fn start(&self, attempt_spec: AttemptSpec) -> Result<Attempt, StartFailure> {
        self.driver_of(&attempt_spec).start(attempt_spec).await
    }

    async fn stop(&self, id: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError> {
        for tracker in &self.trackers {
            if let Some(result) = tracker.stop(&id, kill.as_ref()).await {
                return result;
            }
        }
        self.keepers.stop(id, kill.as_ref().map(keeper_kill)).await
    }

    async fn signal(&self, id: AttemptId, signal: &str) -> Result<(), DriverError> {
        self.keepers.signal(id, signal).await
    }

    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError> {
        let task = exec.task.clone();
        let result = self.driver_of(&task).exec(exec).await;
        let task_host = self.task_host();
        let masking = self.keepers.exec_pool().run(move || {
            let mask = task_host.mask(&task).map_err(DriverError::new)?;
            result.map(|outcome| outcome.masked(&mask)).map_err(|error| error.masked(&mask))
        });
        masking.await
    }

    async fn open_session(&self, task: AttemptSpec, command: ExecCommand) -> Result<ExecStreams, DriverError> {
        self.driver_of(&task).open_session(task, command).await
    }

    async fn usage(&self, task: AttemptSpec) -> Result<Usage, DriverError> {
        self.driver_of(&task).usage(task).await
    }

    async fn set_cores(&self, task: AttemptSpec) -> Result<(), DriverError> {
        self.driver_of(&task).set_cores(task).await
    }

    async fn next_update(&self) -> Attempt {
        self.updates.lock().await.recv().await.expect("the supervisor holds a sender")
    }

    async fn inventory(&self) -> Result<Vec<Attempt>, DriverError> {
        let expected: Vec<_> = self.trackers.iter().map(|tracker| tracker.expected_in_scan()).collect();
        let mut attempts = self.keepers.scan().await?;
        for (tracker, expected) in self.trackers.iter().zip(expected) {
            attempts = tracker.complete_inventory(attempts, expected);
        }
        Ok(attempts)
    }

    async fn forget_before(&self, next: AttemptId) -> Result<(), DriverError> {
        for tracker in &self.trackers {
            tracker.forget_before(&next);
        }
        self.keepers.forget_before(next).await
    }

    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError> {
        if self.trackers.iter().any(|tracker| tracker.has_live_attempt(alloc)) {
            return Err(DriverError::new("the alloc still has a container"));
        }
        self.keepers.forget(alloc).await?;
        for tracker in &self.trackers {
            tracker.forget(alloc);
        }
        Ok(())
    }
}

/// Passes each update of the keepers through the trackers, and on to the agent.
async fn forward_updates(
    keepers: Arc<AsyncKeepers>,
    trackers: Vec<Arc<dyn AttemptTracker>>,
    updates: mpsc::Sender<Attempt>,
) {
    loop {
        let mut attempt = keepers.next_update().await;
        for tracker in &trackers {
            attempt = tracker.observe(attempt);
        }
        let _ = updates.send(attempt).await;
    }
}

fn open_keepers(
    config: &Config,
    data_dir: &Path,
    node: NodeId,
    withheld: Vec<OsString>,
) -> Result<AsyncKeepers, Error> {
    let keepers = Keepers::open(orch_keeper::Config {
        records: data_dir.join("attempts"),
        node: node.to_string(),
        spawner: SpawnerCommand { withheld, ..config.spawner.clone() },
        tracking: None,
    });
    let keepers = keepers.map_err(|error| Error::Driver(error.to_string()))?;
    tracing::debug!(tracking = ?keepers.tracking(), limits_memory = keepers.limits_memory(), "keepers are ready");
    AsyncKeepers::new(keepers)
}

/// Returns the agent's environment variables that unisolated tasks inherit, and the names of the others.
fn split_environment(config: &Config) -> (Variables, Vec<OsString>) {
    let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let inherited = inheritable(own, &config.pass_env);
    let names = std::env::vars_os().map(|(name, _)| name);
    let withheld: Vec<_> =
        names.filter(|name| name.to_str().is_none_or(|name| !inherited.contains_key(name))).collect();
    let to_report: Vec<_> =
        withheld.iter().filter_map(|name| name.to_str()).filter(|name| !name.starts_with("ORCH_")).collect();
    if config.enable_raw_exec && !to_report.is_empty() {
        tracing::info!("tasks do not inherit {}; to pass one on, name it in --pass-env", to_report.join(", "));
    }
    (inherited, withheld)
}
