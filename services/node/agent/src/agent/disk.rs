//! The agent's work on its data directory: surveys, seals, clean-ups and checkpoints. No failure here stops anything.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, Shared, ready};
use futures_util::{FutureExt, StreamExt};
use orch_model::AllocId;
use orch_model::alloc::Outcome;
use orch_node_core::{AttemptId, Input, Provenance, RestartCause, SURVEY_INTERVAL, Survey};
use orch_replica::store::Store;
use tokio::time::{sleep, timeout};

use super::{Agent, Wake};
use crate::Error;
use crate::host::directories::Directories;
use crate::host::meta::MetaFile;
use crate::host::pool::Pool;

/// The least time between checkpoints, after one that worked and after one that did not.
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(100);
const FAILED_CHECKPOINT_PAUSE: Duration = Duration::from_secs(5);
/// How long a shutdown waits for the store.
const LAST_CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a report waits for the secrets of the allocs that have ended to be gone.
const WIPE_TIMEOUT: Duration = Duration::from_secs(5);

type Noted = Shared<BoxFuture<'static, ()>>;

pub struct Disk {
    pub(super) directories: Arc<Directories>,
    /// `None` while it is saving.
    store: Option<Box<Store>>,
    unsaved: bool,
    /// For what an alloc's end waits on.
    prompt: Pool,
    /// It has one thread, so notes are made in order, and `noted` is the last of them.
    notes: Pool,
    noted: Noted,
    /// Likewise for wipes.
    wipes: Pool,
    wiped: Noted,
    /// For removals, which can be slow, and one checkpoint beside them.
    chores: Pool,
    pub(super) reads: Pool,
    /// For the files of sticky and migrating disks.
    pub(super) transfers: Pool,
    pub(super) meta: MetaFile,
}

impl Disk {
    pub fn new(directories: Directories, store: Store, meta: MetaFile) -> Result<Self, Error> {
        Ok(Self {
            directories: Arc::new(directories),
            store: Some(Box::new(store)),
            unsaved: false,
            prompt: Pool::new("orch-seal", 1)?,
            notes: Pool::new("orch-note", 1)?,
            noted: ready(()).boxed().shared(),
            wipes: Pool::new("orch-wipe", 1)?,
            wiped: ready(()).boxed().shared(),
            chores: Pool::new("orch-chore", 3)?,
            reads: Pool::new("orch-read", 2)?,
            transfers: Pool::new("orch-transfer", 2)?,
            meta,
        })
    }
}

impl Agent {
    pub(super) fn await_survey(&self) {
        let Some(Disk { directories, prompt, .. }) = &self.disk else { return };
        let (runtime, directories, prompt) = (Arc::clone(&self.runtime), Arc::clone(directories), prompt.clone());
        self.wait(async move {
            sleep(SURVEY_INTERVAL).await;
            let disk = prompt.run(move || directories.disk_use()).await.unwrap_or_default();
            let attempts = runtime.inventory().await.inspect_err(|error| tracing::warn!("a survey failed: {error}"));
            Wake::Surveyed(attempts.ok().map(|attempts| Survey { attempts, disk }))
        });
    }

    pub(super) fn note(&mut self, alloc: AllocId, provenance: Provenance) {
        let Some(Disk { directories, notes, noted, .. }) = &mut self.disk else { return };
        let directories = Arc::clone(directories);
        let noting = notes.run(move || {
            if let Err(error) = directories.note(alloc, &provenance) {
                tracing::warn!(%alloc, "could not note on disk where the alloc came from: {error}");
            }
        });
        *noted = noting.boxed().shared();
    }

    /// Ends once every note that was asked for so far is on disk.
    pub(super) fn noted(&self) -> OptionFuture<Noted> {
        self.disk.as_ref().map(|disk| disk.noted.clone()).into()
    }

    /// What cannot be wiped now is tried again by the next agent, and goes with the alloc's directory.
    pub(super) fn wipe(&mut self, alloc: AllocId) {
        let Some(Disk { directories, wipes, wiped, .. }) = &mut self.disk else { return };
        let directories = Arc::clone(directories);
        let wiping = wipes.run(move || {
            if let Err(error) = directories.wipe(alloc) {
                tracing::warn!(%alloc, "could not remove all of the alloc's secrets: {error}");
            }
        });
        *wiped = timeout(WIPE_TIMEOUT, wiping).map(drop).boxed().shared();
    }

    /// Ends once every wipe that was asked for so far is done, or overdue.
    pub(super) fn wiped(&self) -> OptionFuture<Noted> {
        self.disk.as_ref().map(|disk| disk.wiped.clone()).into()
    }

    pub(super) fn seal(&self, alloc: AllocId, outcome: Outcome) {
        let sealing = self.disk.as_ref().map(|Disk { directories, prompt, .. }| {
            let directories = Arc::clone(directories);
            prompt.run(move || directories.seal(alloc, outcome).and_then(|()| directories.sync_seals()))
        });
        self.wait(async move {
            if let Some(sealing) = sealing
                && let Err(error) = sealing.await
            {
                tracing::warn!(%alloc, "could not note on disk that the alloc is ending: {error}");
            }
            Wake::Input(Input::Sealed(alloc))
        });
    }

    pub(super) fn mark_restart(&self, attempt: AttemptId, cause: RestartCause) {
        let marking = self.disk.as_ref().map(|Disk { directories, prompt, .. }| {
            let (directories, attempt) = (Arc::clone(directories), attempt.clone());
            prompt.run(move || directories.mark_restart(&attempt, cause))
        });
        self.wait(async move {
            if let Some(marking) = marking
                && let Err(error) = marking.await
            {
                tracing::warn!(alloc = %attempt.alloc, "could not note on disk that a task is restarting: {error}");
            }
            Wake::Input(Input::RestartMarked(attempt))
        });
    }

    pub(super) fn clean_up(&self, alloc: AllocId) {
        let Some(Disk { directories, chores, .. }) = &self.disk else {
            return self.wait(async move { Wake::Input(Input::CleanedUp(alloc)) });
        };
        let (runtime, directories, chores) = (Arc::clone(&self.runtime), Arc::clone(directories), chores.clone());
        let removal = async move {
            // With only some of its claims left, an alloc would look unfinished. A full disk may refuse the seal, and
            // is all the more reason to go on.
            let sealer = Arc::clone(&directories);
            let _ = chores.run(move || sealer.seal(alloc, Outcome::Stopped)).await;
            runtime.forget(alloc).await.map_err(|error| error.to_string())?;
            chores.run(move || directories.remove(alloc)).await.map_err(|error| error.to_string())
        };
        self.wait(async move {
            let removed: Result<(), String> = removal.await;
            let removed = removed.inspect_err(|error| tracing::warn!(%alloc, "a clean-up is tried again: {error}"));
            Wake::Input(if removed.is_ok() { Input::CleanedUp(alloc) } else { Input::CleanUpFailed(alloc) })
        });
    }

    pub(super) fn orders_changed(&mut self) {
        if let Some(disk) = &mut self.disk {
            disk.unsaved = true;
        }
    }

    /// Begins a checkpoint, if the orders have changed and none is under way.
    fn save(&mut self) -> Option<impl Future<Output = (Box<Store>, bool)> + use<>> {
        let (disk, link) = (self.disk.as_mut().filter(|disk| disk.unsaved)?, self.link.as_ref()?);
        let mut store = disk.store.take()?;
        disk.unsaved = false;
        let checkpoint = store.checkpoint(self.core.orders_mut(), link.position);
        Some(disk.chores.run(move || {
            let saved = store.save(checkpoint).inspect_err(|error| tracing::warn!("could not save the state: {error}"));
            (store, saved.is_ok())
        }))
    }

    pub(super) fn checkpoint(&mut self) {
        let Some(saving) = self.save() else { return };
        self.wait(async move {
            let (store, worked) = saving.await;
            sleep(if worked { CHECKPOINT_PAUSE } else { FAILED_CHECKPOINT_PAUSE }).await;
            Wake::Saved(store, worked)
        });
    }

    pub(super) fn saved(&mut self, store: Box<Store>, worked: bool) {
        if let Some(disk) = &mut self.disk {
            (disk.store, disk.unsaved) = (Some(store), disk.unsaved || !worked);
        }
    }

    /// Saves the orders a last time. What else is under way is left as a crash would leave it.
    pub async fn close(mut self) {
        let last = async {
            while self.disk.as_ref().is_some_and(|disk| disk.store.is_none())
                && let Some(wake) = self.pending.next().await
            {
                if let Wake::Saved(store, worked) = wake {
                    self.saved(store, worked);
                }
            }
            self.orders_changed();
            if let Some(saving) = self.save() {
                saving.await;
            }
        };
        let _ = timeout(LAST_CHECKPOINT_TIMEOUT, last).await;
    }
}
