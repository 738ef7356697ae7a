//! Starts, stops and removes containers, as the [`Table`] decides.
//!
//! A start runs in the background, because a pull can take minutes:
//!
//! 1. *Prepare*: create the directories, fetch the image and start the pause container. A stop cancels this at once.
//! 2. *Launch*: write the marker, and have a keeper start the container. This cannot be cancelled, so a stop that comes
//!    meanwhile is remembered and sent afterwards.
//!
//! After the keeper has reported the attempt's end, the attempt still counts as live until its container is known to be
//! removed. The *marker* is a link on disk that exists for as long as the container may: see [`Containers`].

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use orch_keeper::engine::EngineError;
use orch_keeper::{Container, Launch, Mask, Redaction, Signal};
use orch_model::job::Docker;
use orch_model::secret::Secret;
use orch_model::{AllocId, Timestamp};
use orch_node_core::{Attempt, AttemptId, AttemptSpec, Kill, StartFailure};
use orch_rpc::Bus;
use orch_rpc::lookup::{LookupError, RegistryPassword};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::containers::{Containers, ListedContainer};
use super::pause::PauseManager;
use super::prepare::{self, Prepared};
use super::table::{Removal, StartAction, StopAction, Table};
use crate::drivers::driver::{AttemptTracker, DriverContext, FromTask};
use crate::drivers::keepers::{AsyncKeepers, keeper_kill};
use crate::drivers::task_host::directory_failure;
use crate::drivers::{DriverError, TaskHost};
use crate::host::masking::HIDDEN;
use crate::host::pool::Pool;
use crate::{Error, lookup};

/// How many containers are started at a time, and how many are removed.
const CONCURRENCY: usize = 4;
/// How often the engine is asked for this node's containers.
const LIST_INTERVAL: Duration = Duration::from_secs(2);
/// How often the agent checks whether a keeper has removed its container.
const MARKER_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After this many checks, the agent tries to remove the container itself.
const MARKER_POLLS: usize = 20;
/// How long a start may take on top of its pull.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// A cheap handle, of which each piece of background work holds a clone.
#[derive(Clone)]
pub struct Lifecycle(Arc<Shared>);

struct Shared {
    table: Mutex<Table>,
    containers: Arc<Containers>,
    pause_manager: Arc<PauseManager>,
    keepers: Arc<AsyncKeepers>,
    task_host: Arc<TaskHost>,
    bus: Arc<OnceLock<Bus>>,
    updates: mpsc::Sender<Attempt>,
    shutdown: CancellationToken,
    // These threads block on the engine. They are separate from other drivers' pools, so that an engine that hangs
    // delays only containers.
    query_pool: Pool,
    launch_pool: Pool,
    removal_pool: Pool,
}

impl Lifecycle {
    pub fn new(
        context: &DriverContext,
        containers: Arc<Containers>,
        pause_manager: Arc<PauseManager>,
    ) -> Result<Self, Error> {
        let threads = if containers.is_enabled { CONCURRENCY } else { 1 };
        Ok(Self(Arc::new(Shared {
            table: Mutex::default(),
            containers,
            pause_manager,
            keepers: Arc::clone(context.keepers),
            task_host: Arc::clone(context.task_host),
            bus: Arc::clone(context.bus),
            updates: context.updates.clone(),
            shutdown: context.shutdown.clone(),
            query_pool: Pool::new("orch-image", threads)?,
            launch_pool: Pool::new("orch-create", threads)?,
            removal_pool: Pool::new("orch-remove", threads)?,
        })))
    }

    /// Runs `work` in the background until it ends or the supervisor is dropped.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.shutdown.clone().run_until_cancelled_owned(work));
    }

    /// Changes the table, and begins the removals that the change calls for.
    fn update<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.0.table.lock();
        let result = change(&mut table);
        for removal in table.take_removals() {
            self.spawn(self.clone().remove(removal));
        }
        result
    }

    /// Like [`update`](Self::update), and also sends the agent the new state of the attempt `id`.
    fn update_and_report<T>(&self, id: &AttemptId, change: impl FnOnce(&mut Table) -> T) -> T {
        let (result, attempt) = self.update(|table| (change(table), table.get(id)));
        if let Some(attempt) = attempt {
            let _ = self.0.updates.try_send(attempt);
        }
        result
    }

    /// Begins the start, unless the attempt is known already. Returns the attempt's state.
    pub fn start(&self, attempt_spec: AttemptSpec) -> Attempt {
        let pull_timeout = Docker::from_task(attempt_spec.task()).image_pull_timeout.unwrap_or(Docker::PULL_TIMEOUT);
        let deadline = Timestamp::now() + pull_timeout + START_TIMEOUT;
        match self.update(|table| table.request_start(attempt_spec.attempt.clone(), attempt_spec.epoch(), deadline)) {
            StartAction::AlreadyKnown(attempt) => attempt,
            StartAction::Begin { attempt, cancelled } => {
                self.spawn(self.clone().run_start(attempt_spec, cancelled));
                attempt
            }
        }
    }

    async fn run_start(self, attempt_spec: AttemptSpec, cancelled: CancellationToken) {
        let id = attempt_spec.attempt.clone();
        let result = match cancelled.run_until_cancelled(self.prepare(attempt_spec)).await {
            Some(Ok(launch)) => self.launch(&id, launch, cancelled).await,
            Some(Err(failure)) => Err(failure),
            None => Err(stopped_before_launch()),
        };
        if let Some(stop) = self.update_and_report(&id, |table| table.finish_start(&id, result, Timestamp::now())) {
            // If this fails, the core asks again.
            let _ = self.stop_keeper(id, stop.kill.as_ref()).await;
        }
    }

    /// Runs the *prepare* step, and masks secrets in all of its messages. The errors of the engine and the registry
    /// quote the task's settings, into which a secret may have been interpolated. The returned launch carries the mask,
    /// so that the keeper can apply it to its own messages.
    async fn prepare(&self, attempt_spec: AttemptSpec) -> Result<Launch, StartFailure> {
        let mask = Mutex::new(self.with_task_host(&attempt_spec, TaskHost::mask_of_variables).await?);
        match self.prepare_unmasked(&attempt_spec, &mask).await {
            Ok(launch) => {
                Ok(Launch { redaction: Redaction { mask: mask.into_inner(), ..Redaction::default() }, ..launch })
            }
            Err(failure) => Err(failure.redacted(|reason| mask.lock().apply(reason))),
        }
    }

    async fn prepare_unmasked(&self, attempt_spec: &AttemptSpec, mask: &Mutex<Mask>) -> Result<Launch, StartFailure> {
        let id = &attempt_spec.attempt;
        let engine = self.0.containers.engine();
        let Prepared { image, launch, spec, pause } = self.with_task_host(attempt_spec, prepare::prepare).await?;

        let report_progress = |note: &str| self.update_and_report(id, |table| table.note(id, &mask.lock().apply(note)));
        image.fetch(&engine, &self.0.query_pool, self.registry_password(attempt_spec, mask), &report_progress).await?;
        if let Some(pause) = pause {
            let started = self.0.pause_manager.start(pause).await;
            started
                .map_err(|error| StartFailure::transient(&format!("could not join its alloc's network: {error}")))?;
        }
        let container = Container { engine, spec, marker: self.0.containers.marker(id) };
        Ok(Launch { container: Some(container), kill: container_kill(&Kill::of(attempt_spec.task())), ..launch })
    }

    /// Asks an api service to decrypt the registry's password, and adds it to `mask`. The pull's timeout bounds the
    /// wait.
    async fn registry_password(&self, attempt_spec: &AttemptSpec, mask: &Mutex<Mask>) -> Result<Secret, LookupError> {
        let request = RegistryPassword { task: attempt_spec.attempt.task.clone() };
        let password = lookup::send_with_retries(&self.0.bus, attempt_spec, request).await?;
        let password = self
            .with_task_host(attempt_spec, |host, attempt_spec| prepare::fill_password(host, attempt_spec, password))
            .await;
        mask.lock().hide(password.expose(), HIDDEN);
        Ok(password)
    }

    /// Runs `work`, which blocks on the disk, on a thread.
    async fn with_task_host<T: Send + 'static>(
        &self,
        attempt_spec: &AttemptSpec,
        work: impl FnOnce(&TaskHost, &AttemptSpec) -> T + Send + 'static,
    ) -> T {
        let task_host = Arc::clone(&self.0.task_host);
        let attempt_spec = attempt_spec.clone();
        self.0.keepers.start_pool().run(move || work(&task_host, &attempt_spec)).await
    }

    async fn launch(
        &self,
        id: &AttemptId,
        launch: Launch,
        cancelled: CancellationToken,
    ) -> Result<Attempt, StartFailure> {
        let containers = Arc::clone(&self.0.containers);
        let marked = id.clone();
        // This runs once the pool has a thread free, which is the last moment at which the start can be cancelled.
        let mark_unless_cancelled = move || {
            if cancelled.is_cancelled() {
                return Err(stopped_before_launch());
            }
            containers.mark(&marked).map_err(|error| directory_failure(&error))?;
            Ok(launch)
        };
        let launched = self.0.keepers.start(&self.0.launch_pool, id.clone(), mark_unless_cancelled).await;
        launched.inspect_err(|_| self.0.containers.unmark(id))
    }

    async fn stop_keeper(&self, id: AttemptId, kill: Option<&Kill>) -> Result<Attempt, DriverError> {
        let reported = self.0.keepers.stop(id, kill.map(container_kill)).await?;
        Ok(self.observe(reported))
    }

    /// Retries until the container is known to be gone, and then reports the attempt's end.
    async fn remove(self, Removal { id, was_marked }: Removal) {
        while !self.wait_for_removal_by_keeper(&id, was_marked).await {
            match self.remove_now(id.clone()).await {
                Ok(()) => break,
                Err(error) => {
                    tracing::warn!(alloc = %id.alloc, task = %id.task, "a container's removal is tried again: {error}")
                }
            }
        }
        self.update_and_report(&id, |table| table.removed(&id));
    }

    /// Waits briefly for the keeper to remove the container, and returns whether it has. The keeper can do that even
    /// when the agent has run out of file descriptors. The sign is that the marker is gone, so for a container that
    /// never had one, this only waits and returns false.
    async fn wait_for_removal_by_keeper(&self, id: &AttemptId, was_marked: bool) -> bool {
        for _ in 0..MARKER_POLLS {
            if was_marked && !self.0.containers.is_marked(id) {
                return true;
            }
            sleep(MARKER_POLL_INTERVAL).await;
        }
        false
    }

    async fn remove_now(&self, id: AttemptId) -> Result<(), EngineError> {
        let containers = Arc::clone(&self.0.containers);
        self.0.removal_pool.run(move || containers.remove(&id)).await
    }

    /// Lists the engine's containers at intervals, to find strays and leftovers. A failed request changes nothing. The
    /// polling also detects an engine that starts after the agent.
    async fn poll_engine(self) {
        let mut was_reachable = self.0.containers.fingerprint().is_some();
        loop {
            sleep(LIST_INTERVAL).await;
            let managed = self.0.table.lock().managed();
            let containers = Arc::clone(&self.0.containers);
            let listed = self.0.query_pool.run(move || containers.negotiate().and_then(|()| containers.list())).await;
            match &listed {
                Ok(listed) => self.apply_list(listed, &managed),
                Err(error) if was_reachable => tracing::warn!("containers cannot be listed for now: {error}"),
                Err(_) => {}
            }
            was_reachable = listed.is_ok();
        }
    }

    /// Applies the engine's list to the table, and begins to remove a few of the leftover containers. Any that remain
    /// appear in the next list again.
    fn apply_list(&self, listed: &[ListedContainer], managed: &BTreeSet<AttemptId>) {
        for id in self.update(|table| table.apply_list(listed, managed)).into_iter().take(CONCURRENCY) {
            let lifecycle = self.clone();
            self.spawn(async move { drop(lifecycle.remove_now(id).await) });
        }
    }
}

#[async_trait]
impl AttemptTracker for Lifecycle {
    fn recover(&self, claimed: &BTreeSet<AttemptId>) {
        let containers = &self.0.containers;
        for id in &containers.marked_at_open {
            // Only a keeper creates a container, and only after its claim. So a marker without a claim has none.
            if claimed.contains(id) {
                self.0.table.lock().adopt(id.clone());
            } else {
                containers.unmark(id);
            }
        }
        let managed = self.0.table.lock().managed();
        self.apply_list(&containers.listed_at_open, &managed);
        if containers.is_enabled {
            self.spawn(self.clone().poll_engine());
        }
    }

    async fn stop(&self, id: &AttemptId, kill: Option<&Kill>) -> Option<Result<Attempt, DriverError>> {
        Some(match self.update(|table| table.request_stop(id, kill))? {
            StopAction::StartCancelled(attempt) => Ok(attempt),
            StopAction::StopKeeper => self.stop_keeper(id.clone(), kill).await,
        })
    }

    fn observe(&self, reported: Attempt) -> Attempt {
        self.update(|table| table.observe(reported))
    }

    fn expected_in_scan(&self) -> BTreeSet<AttemptId> {
        self.0.table.lock().launched()
    }

    fn complete_inventory(&self, scanned: Vec<Attempt>, expected: BTreeSet<AttemptId>) -> Vec<Attempt> {
        self.update(|table| table.apply_scan(scanned, expected))
    }

    fn has_live_attempt(&self, alloc: AllocId) -> bool {
        self.0.table.lock().has_live(alloc)
    }

    fn forget_before(&self, next: &AttemptId) {
        self.0.table.lock().forget_before(next);
    }

    fn forget(&self, alloc: AllocId) {
        self.0.table.lock().forget(alloc);
    }
}

fn stopped_before_launch() -> StartFailure {
    StartFailure::permanent("it was told to stop first")
}

/// A container whose task names no `kill_signal` gets its image's stop signal.
fn container_kill(kill: &Kill) -> orch_keeper::Kill {
    let given = keeper_kill(kill);
    if kill.signal.is_some() { given } else { orch_keeper::Kill { signal: Signal::CONTAINER_STOP, ..given } }
}
