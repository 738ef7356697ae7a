//! The interface between the supervisor and a driver.
//!
//! A driver whose tasks are plain processes implements none of it: it calls
//! [`process::driver`](super::process::driver).

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use orch_keeper::Usage;
use orch_model::job::{Labels, Task};
use orch_model::{AllocId, NodeId};
use orch_node_core::{Attempt, AttemptId, AttemptSpec, Exec, Kill, StartFailure};
use orch_rpc::Bus;
use orch_rpc::exec::ExecCommand;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::keepers::AsyncKeepers;
use super::{DriverError, ExecOutcome, ExecStreams, TaskHost};
use crate::Config;
use crate::host::network::PauseContainerRemover;

/// What a driver's `open` function is given. That function runs once, when the agent starts, and may block.
pub struct DriverContext<'a> {
    pub config: &'a Config,
    pub data_dir: &'a Path,
    pub node: NodeId,
    pub keepers: &'a Arc<AsyncKeepers>,
    pub task_host: &'a Arc<TaskHost>,
    /// Empty until the node has reached the cluster.
    pub bus: &'a Arc<OnceLock<Bus>>,
    /// For the changes of attempts that no keeper reports.
    pub updates: &'a mpsc::Sender<Attempt>,
    /// Cancelled when the supervisor is dropped. A driver's background work must end then.
    pub shutdown: &'a CancellationToken,
}

/// What differs between drivers. Signals, exit codes, logs and adoption are the keepers' work, and the same for all.
///
/// A method that [`TaskRuntime`](super::TaskRuntime) also has follows the contract that is described there. A driver is
/// only ever given its own tasks.
#[async_trait]
pub trait Driver: Send + Sync {
    /// `None` if the node does not offer the driver. Otherwise each entry becomes the attribute `driver.NAME.KEY`.
    fn fingerprint(&self) -> Option<Labels>;

    /// For a driver that can become usable while the agent runs: a future that gives its fingerprint once it is.
    fn late_fingerprint(&self) -> Option<BoxFuture<'static, Labels>> {
        None
    }

    async fn start(&self, attempt_spec: AttemptSpec) -> Result<Attempt, StartFailure>;

    /// The supervisor masks secrets in the result.
    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError>;

    async fn open_session(&self, task: AttemptSpec, command: ExecCommand) -> Result<ExecStreams, DriverError>;

    async fn usage(&self, task: AttemptSpec) -> Result<Usage, DriverError>;

    async fn set_cores(&self, task: AttemptSpec) -> Result<(), DriverError>;

    /// `Some` for a driver whose attempts begin before their keepers do, or can outlive them.
    fn tracker(&self) -> Option<Arc<dyn AttemptTracker>> {
        None
    }

    /// Returns the handle that removes this driver's pause containers. It is `None` unless the driver's tasks join
    /// their alloc's network through such containers.
    fn pause_container_remover(&self) -> Option<Arc<dyn PauseContainerRemover>> {
        None
    }
}

/// Tracks attempts that can begin before their keeper and outlive it, such as containers. For those, it corrects the
/// state that the keepers report.
///
/// An attempt's id does not name its driver, so each tracker is given every attempt. It must leave the attempts of
/// other drivers unchanged.
#[async_trait]
pub trait AttemptTracker: Send + Sync {
    /// Takes over what an earlier agent left, and starts any background work. It is called once, before any other
    /// method. `claimed` has every attempt that the keepers know.
    fn recover(&self, claimed: &BTreeSet<AttemptId>);

    /// Stops the attempt if it is one of this tracker's, and otherwise returns `None`.
    async fn stop(&self, id: &AttemptId, kill: Option<&Kill>) -> Option<Result<Attempt, DriverError>>;

    /// Takes the state that a keeper reports, and returns the attempt's real state.
    fn observe(&self, reported: Attempt) -> Attempt;

    /// The tracker's attempts that a scan of the keepers must show, if it begins after this call.
    fn expected_in_scan(&self) -> BTreeSet<AttemptId>;

    /// Corrects a scan of the keepers, and adds the attempts that have no keeper. `expected` is what
    /// [`expected_in_scan`](Self::expected_in_scan) returned before the scan began.
    fn complete_inventory(&self, scanned: Vec<Attempt>, expected: BTreeSet<AttemptId>) -> Vec<Attempt>;

    fn has_live_attempt(&self, alloc: AllocId) -> bool;

    /// Drops what it knows of the task's ended attempts before `next`.
    fn forget_before(&self, next: &AttemptId);

    /// Drops what it knows of the alloc.
    fn forget(&self, alloc: AllocId);
}

/// Implemented for the config type of each driver.
pub trait FromTask {
    /// Returns the task's config. It panics if the task has another driver.
    fn from_task(task: &Task) -> &Self;
}
