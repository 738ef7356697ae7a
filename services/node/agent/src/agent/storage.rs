//! The agent's work on its data directory: writing [marks](crate::host::marks), removing ended allocs, and saving its
//! orders in checkpoints.
//!
//! A failure here is logged, and stops neither the agent nor a task. Each kind of work has a thread pool of its own, so
//! that a slow removal cannot hold up an alloc's end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, ready};
use orch_model::AllocId;
use orch_model::alloc::Outcome;
use orch_node_core::{AttemptId, Input, Inventory, Provenance, RestartCause, RestartCheckpoint, SCAN_INTERVAL};
use orch_replica::store::{Position, Store};
use orch_state::orders::Orders;
use tokio::time::{sleep, timeout};

use super::server::NodeFiles;
use super::{Pending, Wake};
use crate::Error;
use crate::drivers::TaskRuntime;
use crate::host::directories::Directories;
use crate::host::marks::Marks;
use crate::host::meta::MetaFile;
use crate::host::pool::Pool;

/// The least time between a checkpoint and the next.
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(100);
const FAILED_CHECKPOINT_PAUSE: Duration = Duration::from_secs(5);
/// How long a report waits for the secrets of the allocs that have ended to be wiped.
const WIPE_TIMEOUT: Duration = Duration::from_secs(5);

/// Completes when a queued write is done. It can be awaited any number of times.
type Barrier = Shared<BoxFuture<'static, ()>>;

pub struct Storage {
    files: NodeFiles,
    marks: Arc<Marks>,
    /// `None` while a checkpoint is in flight.
    store: Option<Box<Store>>,
    has_unsaved_orders: bool,
    /// For quick work, such as writing the end mark that an alloc waits for before it ends.
    mark_pool: Pool,
    /// It has one thread, so provenances are saved in order, and `last_provenance` covers all of them.
    provenance_pool: Pool,
    last_provenance: Barrier,
    /// It has one thread, so wipes run in order, and `last_wipe` covers all of them.
    wipe_pool: Pool,
    last_wipe: Barrier,
    /// For removing allocs' directories, which can be slow, and for checkpoints. It has one more thread than the number
    /// of removals that the core runs at a time, so a checkpoint never waits for one.
    slow_pool: Pool,
}

impl Storage {
    /// `transfer_pool` is the one that the disk hook uses.
    pub fn new(
        directories: Directories,
        marks: Marks,
        store: Store,
        meta: MetaFile,
        transfer_pool: Pool,
    ) -> Result<Self, Error> {
        let read_pool = Pool::new("orch-read", 2)?;
        Ok(Self {
            files: NodeFiles { directories: Arc::new(directories), read_pool, transfer_pool, meta },
            marks: Arc::new(marks),
            store: Some(Box::new(store)),
            has_unsaved_orders: false,
            mark_pool: Pool::new("orch-mark", 1)?,
            provenance_pool: Pool::new("orch-provenance", 1)?,
            last_provenance: ready(()).boxed().shared(),
            wipe_pool: Pool::new("orch-wipe", 1)?,
            last_wipe: ready(()).boxed().shared(),
            slow_pool: Pool::new("orch-clean-up", 3)?,
        })
    }

    /// What the server needs to show the node's files.
    pub(super) fn files(&self) -> NodeFiles {
        self.files.clone()
    }

    /// Waits until the next inventory scan is due, and makes it.
    pub(super) fn next_scan(&self, runtime: Arc<dyn TaskRuntime>) -> impl Future<Output = Option<Inventory>> + use<> {
        let directories = Arc::clone(&self.files.directories);
        let pool = self.mark_pool.clone();
        async move {
            sleep(SCAN_INTERVAL).await;
            let disk = pool.run(move || directories.disk_use()).await.unwrap_or_default();
            let attempts = runtime.inventory().await;
            let attempts = attempts.inspect_err(|error| tracing::warn!("an inventory scan failed: {error}")).ok()?;
            Some(Inventory { attempts, disk })
        }
    }

    pub(super) fn save_provenance(&mut self, alloc: AllocId, provenance: Provenance) {
        let marks = Arc::clone(&self.marks);
        let saving = self.provenance_pool.run(move || {
            if let Err(error) = marks.save_provenance(alloc, &provenance) {
                tracing::warn!(%alloc, "could not note on disk where the alloc came from: {error}");
            }
        });
        self.last_provenance = saving.boxed().shared();
    }

    /// Completes once every provenance that has been queued so far is on disk.
    pub(super) fn provenance_saved(&self) -> Barrier {
        self.last_provenance.clone()
    }

    /// Queues the removal of an ended alloc's secrets. If that fails, the next agent tries again, and at the latest
    /// they are removed with the alloc's directory.
    pub(super) fn wipe_secrets(&mut self, alloc: AllocId) {
        let directories = Arc::clone(&self.files.directories);
        let wiping = self.wipe_pool.run(move || {
            if let Err(error) = directories.wipe_secrets(alloc) {
                tracing::warn!(%alloc, "could not remove all of the alloc's secrets: {error}");
            }
        });
        self.last_wipe = timeout(WIPE_TIMEOUT, wiping).map(drop).boxed().shared();
    }

    /// Completes once every wipe that has been queued so far is done, or has timed out.
    pub(super) fn secrets_wiped(&self) -> Barrier {
        self.last_wipe.clone()
    }

    pub(super) fn mark_end(&self, alloc: AllocId, outcome: Outcome) -> impl Future<Output = ()> + use<> {
        let marks = Arc::clone(&self.marks);
        self.mark_pool.run(move || {
            if let Err(error) = marks.mark_end(alloc, outcome).and_then(|()| marks.sync_end_marks()) {
                tracing::warn!(%alloc, "could not note on disk that the alloc is ending: {error}");
            }
        })
    }

    pub(super) fn mark_restart(&self, attempt: AttemptId, cause: RestartCause) -> impl Future<Output = ()> + use<> {
        let marks = Arc::clone(&self.marks);
        self.mark_pool.run(move || {
            if let Err(error) = marks.mark_restart(&attempt, cause) {
                tracing::warn!(alloc = %attempt.alloc, "could not note on disk that a task is restarting: {error}");
            }
        })
    }

    /// Saves a summary of a task's attempts before `next`, and then removes their claims. A new agent counts restarts
    /// from the claims, so without the summary they would all have to be kept.
    pub(super) fn checkpoint_restarts(
        &self,
        runtime: Arc<dyn TaskRuntime>,
        next: AttemptId,
        checkpoint: RestartCheckpoint,
    ) -> impl Future<Output = ()> + use<> {
        let marks = Arc::clone(&self.marks);
        let id = next.clone();
        let saving = self.files.transfer_pool.run(move || marks.save_restart_checkpoint(&id, checkpoint));
        async move {
            let alloc = next.alloc;
            let result = match saving.await {
                Ok(()) => runtime.forget_before(next).await.map_err(|error| error.to_string()),
                Err(error) => Err(error.to_string()),
            };
            if let Err(error) = result {
                tracing::warn!(%alloc, "a task's old claims are kept for now: {error}");
            }
        }
    }

    /// Removes all that the node has of an ended alloc. Its marks go last.
    pub(super) fn clean_up(
        &self,
        runtime: Arc<dyn TaskRuntime>,
        alloc: AllocId,
    ) -> impl Future<Output = Input> + use<> {
        let directories = Arc::clone(&self.files.directories);
        let marks = Arc::clone(&self.marks);
        let pool = self.slow_pool.clone();
        let removal = async move {
            // If a crash left only some of the claims, the next agent would take the alloc for unfinished. So the alloc
            // gets an end mark first. If that fails, as on a full disk, the removal still goes ahead to free space.
            let marker = Arc::clone(&marks);
            let _ = pool.run(move || marker.mark_end(alloc, Outcome::Stopped)).await;
            runtime.forget(alloc).await.map_err(|error| error.to_string())?;
            let removed = pool.run(move || directories.remove(alloc).and_then(|()| marks.remove(alloc))).await;
            removed.map_err(|error| error.to_string())
        };
        removal.map(move |result: Result<(), String>| match result {
            Ok(()) => Input::CleanedUp(alloc),
            Err(error) => {
                tracing::warn!(%alloc, "a clean-up is tried again: {error}");
                Input::CleanUpFailed(alloc)
            }
        })
    }

    pub(super) fn mark_orders_changed(&mut self) {
        self.has_unsaved_orders = true;
    }

    pub(super) fn is_checkpointing(&self) -> bool {
        self.store.is_none()
    }

    /// Begins to save the orders, if they have changed and no checkpoint is in flight. The future returns the store,
    /// and whether the save succeeded.
    pub(super) fn save_orders(
        &mut self,
        orders: &mut Orders,
        position: Position,
    ) -> Option<impl Future<Output = (Box<Store>, bool)> + use<>> {
        let mut store = self.store.take_if(|_| self.has_unsaved_orders)?;
        self.has_unsaved_orders = false;
        let checkpoint = store.checkpoint(orders, position);
        Some(self.slow_pool.run(move || {
            let saved = store.save(checkpoint).inspect_err(|error| tracing::warn!("could not save the state: {error}"));
            (store, saved.is_ok())
        }))
    }

    /// Like [`Self::save_orders`], with a pause before the next checkpoint can begin.
    pub(super) fn checkpoint(&mut self, orders: &mut Orders, position: Position, pending: &Pending) {
        let Some(saving) = self.save_orders(orders, position) else { return };
        pending.push(async move {
            let (store, succeeded) = saving.await;
            sleep(if succeeded { CHECKPOINT_PAUSE } else { FAILED_CHECKPOINT_PAUSE }).await;
            Wake::Checkpointed { store, succeeded }
        });
    }

    pub(super) fn checkpointed(&mut self, store: Box<Store>, succeeded: bool) {
        self.store = Some(store);
        self.has_unsaved_orders |= !succeeded;
    }
}
