//! A [`View`] that follows the log. The control services of one process share one, so each record is folded once.

mod rebuild;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orch_events::archive::{Archive, MemoryStore};
use orch_events::fault::Fault;
use orch_events::log::{Divergence, Log, LogError, Scope};
use orch_events::{Epoch, Index};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::history::HistoryError;
use crate::store::{Position, Resumed, Store, StoreError};
use crate::{History, View};

/// Changes gather for this long before they are saved, so a row that changes thrice is written once.
const SAVE_AFTER: Duration = Duration::from_secs(2);

/// They also gather for this many times as long as the last save took, so that saving takes little from a busy service.
const SAVE_REST: u32 = 20;

/// After a failed save everything has to be written again, which is not worth trying often.
const SAVE_RETRY: Duration = Duration::from_secs(30);

const READ_RETRY: Duration = Duration::from_millis(250);
const RELOAD_RETRY: Duration = Duration::from_secs(1);

/// A NATS server that has lost its leadership can name an old base for some 20 seconds. After this many such answers
/// the gap is not one that compaction made.
const MAX_STALE_ANSWERS: u32 = 60;

/// What a data directory remembers. It is read before the log is opened, since it says which log that must be.
pub struct Memory {
    store: Store,
    resumed: Option<Resumed<View>>,
}

impl Memory {
    /// Blocks.
    pub fn recall(state_dir: &Path) -> Result<Self, StoreError> {
        let (store, resumed) = Store::open(state_dir)?;
        Ok(Self { store, resumed })
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.resumed.as_ref().map(|resumed| resumed.position).or(self.store.outdated()).map(|position| position.epoch)
    }
}

/// A cheap handle. The view moves only while its [`Follower`] runs.
#[derive(Clone)]
pub struct Replica(Arc<Shared>);

struct Shared {
    log: Arc<dyn Log>,
    history: History,
    view: RwLock<View>,
    folded: watch::Sender<Index>,
    /// Whoever holds this keeps the view where it is, and holds up no reader.
    folding: Mutex<()>,
}

pub struct Follower {
    replica: Replica,
    store: Option<Store>,
}

impl Replica {
    /// For a log that lives no longer than this process: its archive is in memory.
    pub fn new(log: Arc<dyn Log>, memory: Option<Memory>) -> Result<(Self, Follower), LogError> {
        Self::with_archive(log, Archive::in_memory(MemoryStore::default()), memory)
    }

    /// With no `memory` it starts from the archive's latest base, and stores nothing.
    pub fn with_archive(
        log: Arc<dyn Log>,
        archive: Archive,
        memory: Option<Memory>,
    ) -> Result<(Self, Follower), LogError> {
        if let Some(expected) = memory.as_ref().and_then(Memory::epoch).filter(|&epoch| epoch != log.epoch()) {
            return Err(Divergence::Epoch { expected, found: log.epoch() }.into());
        }
        let (store, resumed) = memory.map_or((None, None), |memory| (Some(memory.store), memory.resumed));
        let view = match resumed {
            Some(Resumed { position, mut state }) => {
                state.cursor = position.cursor;
                state
            }
            None => View::default(),
        };
        let folded = watch::Sender::new(view.index());
        let history = History::new(Arc::clone(&log), archive);
        let replica = Self(Arc::new(Shared { log, history, view: RwLock::new(view), folded, folding: Mutex::new(()) }));
        Ok((replica.clone(), Follower { replica, store }))
    }

    pub fn log(&self) -> &Arc<dyn Log> {
        &self.0.log
    }

    pub fn history(&self) -> &History {
        &self.0.history
    }

    /// What is known to be wrong with the log and its archive.
    pub async fn faults(&self) -> Vec<Fault> {
        self.0.log.faults().await
    }

    /// The fold waits for as long as this is held, so take what is needed and let go.
    pub fn read(&self) -> RwLockReadGuard<'_, View> {
        self.0.view.read()
    }

    /// Tells of each advance of the view.
    pub fn watch(&self) -> watch::Receiver<Index> {
        self.0.folded.subscribe()
    }

    /// Waits until the view has folded `index`.
    pub async fn reach(&self, index: Index) {
        // The sender is in `self`, so the wait cannot fail.
        drop(self.watch().wait_for(|&folded| folded >= index).await);
    }

    /// Waits until the view holds every write that was acknowledged before this call.
    pub async fn catch_up(&self) -> Result<(), LogError> {
        self.reach(self.0.log.extent().await?.last).await;
        Ok(())
    }
}

impl Follower {
    /// Folds and saves until `shutdown`, or until the log cannot be followed any further.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), LogError> {
        let Self { replica, store } = self;
        // Nothing is saved before this has finished, so a crash in it leads here again.
        if store.as_ref().is_some_and(|store| store.outdated().is_some()) {
            let Some(rebuilt) = shutdown.run_until_cancelled(replica.fold_from_the_start()).await else {
                return Ok(());
            };
            rebuilt?;
        }
        let stopped = shutdown.child_token();
        let following = async {
            let result = stopped.run_until_cancelled(follow(&replica)).await;
            stopped.cancel();
            result.map_or(Ok(()), Err)
        };
        let saving = async {
            if let Some(store) = store {
                keep_saved(&replica, store, &stopped).await;
            }
        };
        tokio::join!(following, saving).0
    }
}

async fn follow(replica: &Replica) -> LogError {
    loop {
        let Err(error) = fold_deliveries(replica).await;
        if let LogError::Gap { first } = error {
            if let Err(error) = cross_gap(replica, first).await {
                return error.into();
            }
        } else if error.is_transient() {
            tracing::debug!(%error, "reading the log again");
            sleep(READ_RETRY).await;
        } else {
            return error;
        }
    }
}

/// Waits out any outage, until the view stands on a base that is later than it was.
async fn cross_gap(replica: &Replica, first: Index) -> Result<(), HistoryError> {
    let mut stale_answers = 0;
    while stale_answers < MAX_STALE_ANSWERS {
        match replica.history().latest_base::<View>().await.map(View::from) {
            Ok(base) if base.index() > replica.read().index() => {
                tracing::info!(index = %base.index(), "starting from the archive's base, as the log was compacted");
                replace_view(replica, base).await;
                return Ok(());
            }
            Ok(_) => stale_answers += 1,
            Err(error) if error.is_transient() => tracing::warn!("the base cannot be loaded yet: {error}"),
            Err(error) => return Err(error),
        }
        sleep(RELOAD_RETRY).await;
    }
    Err(HistoryError::Unrecorded { first })
}

/// The store has never seen the new view's tables, so its next save writes all of them.
async fn replace_view(replica: &Replica, view: View) {
    let index = view.index();
    let outdated = std::mem::replace(&mut *replica.0.view.write(), view);
    replica.0.folded.send_replace(index);
    replica.history().archive().work(move || drop(outdated)).await;
}

async fn fold_deliveries(replica: &Replica) -> Result<Infallible, LogError> {
    let cursor = replica.read().cursor;
    let mut reader = replica.log().read(cursor, Scope::All).await?;
    loop {
        let delivery = reader.next().await?;
        let _turn = replica.0.folding.lock().await;
        replica.0.view.write().advance(&delivery);
        replica.0.folded.send_replace(delivery.cursor.index);
    }
}

/// Saves once at the start too, so that the directory remembers its log before anything is written there.
async fn keep_saved(replica: &Replica, mut store: Store, stopped: &CancellationToken) {
    let mut folded = replica.watch();
    loop {
        let (last_save, began) = (stopped.is_cancelled(), Instant::now());
        folded.mark_unchanged();
        let checkpoint = {
            let mut view = replica.0.view.write();
            let position = Position { epoch: replica.log().epoch(), cursor: view.cursor };
            store.checkpoint(&mut *view, position)
        };
        let Ok((saved, returned)) = tokio::task::spawn_blocking(move || (store.save(checkpoint), store)).await else {
            return tracing::error!("the state is no longer saved; the next start folds more of the log");
        };
        store = returned;
        if last_save {
            return;
        }
        let rest = SAVE_AFTER.max(SAVE_REST * began.elapsed());
        let due = async {
            if let Err(error) = saved {
                tracing::warn!("the state could not be saved, which only slows the next start: {error}");
                return sleep(SAVE_RETRY).await;
            }
            drop(folded.changed().await);
            sleep(rest).await;
        };
        stopped.run_until_cancelled(due).await;
    }
}
