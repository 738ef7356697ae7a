//! A [`View`] that follows the log. The control services of one process share one, so each record is folded once.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orch_events::log::{Divergence, Log, LogError, Scope};
use orch_events::{Epoch, Index};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::View;
use crate::store::{Position, Resumed, Store, StoreError};

/// Changes gather for this long before they are saved, so a row that changes thrice is written once.
const SAVE_AFTER: Duration = Duration::from_secs(2);

/// After a failed save everything has to be written again, which is not worth trying often.
const SAVE_RETRY: Duration = Duration::from_secs(30);

const READ_RETRY: Duration = Duration::from_millis(250);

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
        self.resumed.as_ref().map(|resumed| resumed.position.epoch)
    }
}

/// A cheap handle. The view moves only while its [`Follower`] runs.
#[derive(Clone)]
pub struct Replica(Arc<Shared>);

struct Shared {
    log: Arc<dyn Log>,
    view: RwLock<View>,
    folded: watch::Sender<Index>,
}

pub struct Follower {
    replica: Replica,
    store: Option<Store>,
}

impl Replica {
    /// With no `memory` it starts from nothing, and stores nothing.
    pub fn new(log: Arc<dyn Log>, memory: Option<Memory>) -> Result<(Self, Follower), LogError> {
        let (store, resumed) = memory.map_or((None, None), |memory| (Some(memory.store), memory.resumed));
        let view = match resumed {
            Some(Resumed { position: Position { epoch, .. }, .. }) if epoch != log.epoch() => {
                return Err(Divergence::Epoch { expected: epoch, found: log.epoch() }.into());
            }
            Some(Resumed { position, mut state }) => {
                state.cursor = position.cursor;
                state
            }
            None => View::default(),
        };
        let folded = watch::Sender::new(view.index());
        let replica = Self(Arc::new(Shared { log, view: RwLock::new(view), folded }));
        Ok((replica.clone(), Follower { replica, store }))
    }

    pub fn log(&self) -> &Arc<dyn Log> {
        &self.0.log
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
        if !error.is_transient() {
            return error;
        }
        tracing::debug!(%error, "reading the log again");
        sleep(READ_RETRY).await;
    }
}

async fn fold_deliveries(replica: &Replica) -> Result<Infallible, LogError> {
    let cursor = replica.read().cursor;
    let mut reader = replica.log().read(cursor, Scope::All).await?;
    loop {
        let delivery = reader.next().await?;
        replica.0.view.write().advance(&delivery);
        replica.0.folded.send_replace(delivery.cursor.index);
    }
}

/// Saves once at the start too, so that the directory remembers its log before anything is written there.
async fn keep_saved(replica: &Replica, mut store: Store, stopped: &CancellationToken) {
    let mut folded = replica.watch();
    loop {
        let last_save = stopped.is_cancelled();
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
        let due = async {
            if let Err(error) = saved {
                tracing::warn!("the state could not be saved, which only slows the next start: {error}");
                return sleep(SAVE_RETRY).await;
            }
            drop(folded.changed().await);
            sleep(SAVE_AFTER).await;
        };
        stopped.run_until_cancelled(due).await;
    }
}
