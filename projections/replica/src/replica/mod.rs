//! A [`View`] that follows the log. The control services of one process share one, so each record is folded once.

mod faults;
mod halt;
mod mark;
mod rebuild;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use orch_log::archive::{Archive, MemoryStore};
use orch_log::{Divergence, Log, LogError, Scope, Writer};
use orch_model::recovery::{Hole, Loss};
use orch_model::{Actor, Cursor, Delivery, Epoch, Event, Index, Subject};
use orch_runtime::{Env, blocking};
use orch_state::View;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::faults::ArchiveCheck;
pub use self::faults::short_log_fault;
pub use self::halt::Halt;
use self::mark::HighWaterMark;
use crate::History;
use crate::history::HistoryError;
use crate::store::{Position, Resumed, Store, StoreError};

/// Changes are batched for this long before they are saved, so that a row which changes several times is written once.
const SAVE_AFTER: Duration = Duration::from_secs(2);

/// The pause between saves is also at least this factor times the duration of the last save, so that a busy service
/// spends little time on saving.
const SAVE_PAUSE_FACTOR: u32 = 20;

/// After a failed save everything has to be written again, which is not worth trying often.
const SAVE_RETRY: Duration = Duration::from_secs(30);

/// The least time between two writes of the high-water mark.
const MARK_INTERVAL: Duration = Duration::from_millis(50);

const READ_RETRY: Duration = Duration::from_millis(250);
const RELOAD_RETRY: Duration = Duration::from_secs(1);

/// How often a replica that has met a gap in the log asks for a base past its view. A NATS server that has lost its
/// leadership can report an old compaction for some 20 seconds. After this many tries, the replica concludes that no
/// compaction made the gap.
const MAX_STALE_REPLIES: u32 = 60;

/// The checkpoint and the high-water mark in a data directory. They are read before the log is opened, because they say
/// which log that must be.
pub struct SavedState {
    store: Store,
    resumed: Option<Resumed<View>>,
    mark: HighWaterMark,
    /// The position that the mark held at loading.
    marked: Option<Position>,
}

impl SavedState {
    /// Reads the checkpoint and the mark. This blocks.
    pub fn load(state_dir: &Path, mark_file: &Path) -> Result<Self, StoreError> {
        let (store, resumed) = Store::open(state_dir)?;
        let mark = HighWaterMark::at(mark_file);
        Ok(Self { store, resumed, marked: mark.read(), mark })
    }

    /// The epoch of the checkpoint. The mark's epoch does not count, so deleting `state` lets a service join another
    /// log.
    pub fn epoch(&self) -> Option<Epoch> {
        self.stored().map(|position| position.epoch)
    }

    fn stored(&self) -> Option<Position> {
        self.resumed.as_ref().map(|resumed| resumed.position).or(self.store.outdated())
    }

    fn furthest_in(&self, epoch: Epoch) -> Cursor {
        let known = self.stored().into_iter().chain(self.marked).filter(|position| position.epoch == epoch);
        known.map(|position| position.cursor).max_by_key(|cursor| cursor.index).unwrap_or_default()
    }
}

/// A handle on the current [`View`]. Cloning it is cheap. The view advances only while its [`Follower`] runs.
#[derive(Clone)]
pub struct Replica(Arc<Shared>);

struct Shared {
    env: Env,
    log: Arc<dyn Log>,
    history: History,
    view: RwLock<View>,
    /// Publishes the view's index after each change.
    folded: watch::Sender<Index>,
    /// Holding this lock keeps the view from advancing, without blocking its readers.
    folding: Mutex<()>,
    /// See [`Replica::furthest`].
    furthest: parking_lot::Mutex<Cursor>,
    halt: parking_lot::Mutex<Option<Halt>>,
    halted: CancellationToken,
    archive_check: Mutex<ArchiveCheck>,
}

/// The task that folds the log into a [`Replica`]'s view, and saves checkpoints.
pub struct Follower {
    replica: Replica,
    /// Where checkpoints and the high-water mark are saved, or `None` if nothing is saved.
    disk: Option<(Store, HighWaterMark)>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FollowError {
    /// The process should open the log again, and can then continue at once.
    #[error("the log is whole again, or has a new epoch")]
    Reopen,
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Replica {
    /// Creates a replica whose archive is in memory, for a log that lives no longer than this process.
    pub fn new(log: Arc<dyn Log>, saved: Option<SavedState>) -> Result<(Self, Follower), LogError> {
        Self::with_archive(log, Archive::in_memory(MemoryStore::default()), saved)
    }

    /// Without `saved`, the replica starts from the archive's latest base, and saves nothing.
    pub fn with_archive(
        log: Arc<dyn Log>,
        archive: Archive,
        saved: Option<SavedState>,
    ) -> Result<(Self, Follower), LogError> {
        if let Some(expected) =
            saved.as_ref().and_then(SavedState::epoch).filter(|&epoch| !log.epoch().continues(epoch))
        {
            return Err(Divergence::Epoch { expected, found: log.epoch() }.into());
        }
        let Some(saved) = saved else { return Ok(Self::resume(Env::system(), log, archive, None)) };
        let furthest = saved.furthest_in(log.epoch());
        let (replica, mut follower) = Self::resume(Env::system(), log, archive, saved.resumed);
        *replica.0.furthest.lock() = furthest;
        follower.disk = Some((saved.store, saved.mark));
        Ok((replica, follower))
    }

    /// Starts from `checkpoint`, unless that belongs to another epoch of the log. The follower saves nothing to disk.
    pub fn resume(
        env: Env,
        log: Arc<dyn Log>,
        archive: Archive,
        checkpoint: Option<Resumed<View>>,
    ) -> (Self, Follower) {
        let view = match checkpoint {
            Some(Resumed { position, mut state }) if position.epoch == log.epoch() => {
                state.cursor = position.cursor;
                state
            }
            _ => View::default(),
        };
        let replica = Self(Arc::new(Shared {
            env,
            history: History::new(Arc::clone(&log), archive),
            log,
            folded: watch::Sender::new(view.index()),
            furthest: view.cursor.into(),
            view: RwLock::new(view),
            folding: Mutex::default(),
            halt: parking_lot::Mutex::default(),
            halted: CancellationToken::new(),
            archive_check: Mutex::default(),
        }));
        (replica.clone(), Follower { replica, disk: None })
    }

    /// The environment of this replica's process, which the services that share the replica use too.
    pub fn env(&self) -> &Env {
        &self.0.env
    }

    pub fn writer(&self, subject: Subject, actor: Actor) -> Writer {
        Writer::with_env(self.env().clone(), Arc::clone(self.log()), subject, actor)
    }

    pub fn log(&self) -> &Arc<dyn Log> {
        &self.0.log
    }

    pub fn history(&self) -> &History {
        &self.0.history
    }

    /// Locks the view for reading. The fold waits for as long as the guard is held, so release it soon.
    pub fn read(&self) -> RwLockReadGuard<'_, View> {
        self.0.view.read()
    }

    /// Returns a receiver that changes each time the view does.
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
        self.ensure_following()?;
        self.reach(self.0.log.extent().await?.last).await;
        Ok(())
    }

    /// Fails while the replica is halted, because no service may compute events from its view then.
    pub fn ensure_following(&self) -> Result<(), LogError> {
        self.halt().map_or(Ok(()), |halt| Err(halt.cause))
    }
}

impl Follower {
    /// Halts the replica if the log has lost records that this data directory had read. Call it before any service
    /// starts. It retries through any outage.
    pub async fn check(&self) {
        loop {
            match self.replica.history().check_contains(self.replica.furthest()).await {
                Err(error) if error.is_transient() => tracing::debug!(%error, "waiting to check the log"),
                Err(HistoryError::Log(error)) if error.is_rewind() => return self.replica.halt_for(error),
                // If any other error matters, following the log will meet it again.
                _ => return,
            }
            self.replica.env().sleep(READ_RETRY).await;
        }
    }

    /// Folds and saves until `shutdown`, or until the log cannot be followed any further.
    pub fn run(self, shutdown: CancellationToken) -> BoxFuture<'static, Result<(), FollowError>> {
        // The future is boxed so that the fold is compiled in this crate, with this crate's optimisation level.
        Box::pin(self.follow_until(shutdown))
    }

    async fn follow_until(self, shutdown: CancellationToken) -> Result<(), FollowError> {
        let Self { replica, disk } = self;
        let stopped = shutdown.child_token();
        let stop_at_a_halt = async {
            stopped.run_until_cancelled(replica.halted().cancelled()).await;
            stopped.cancel();
        };
        let following = async {
            let _stop = stopped.drop_guard_ref();
            if replica.halt().is_some() { None } else { Box::pin(follow_and_save(&replica, disk, &stopped)).await }
        };
        match tokio::join!(following, stop_at_a_halt).0 {
            Some(error) if error.is_rewind() => replica.halt_for(error),
            Some(error) => return Err(error.into()),
            None => {}
        }
        let Some(Halt { cause, .. }) = replica.halt() else { return Ok(()) };
        shutdown.run_until_cancelled(Box::pin(replica.wait_until_resolved(&cause))).await.map_or(Ok(()), Err)
    }
}

/// Returns the error that ends the following, or `None` once `stopped` is cancelled.
async fn follow_and_save(
    replica: &Replica,
    disk: Option<(Store, HighWaterMark)>,
    stopped: &CancellationToken,
) -> Option<LogError> {
    let Some((store, mark)) = disk else { return stopped.run_until_cancelled(follow(replica)).await };
    // The checkpoint was written by another version of a projection, so the view is rebuilt. Nothing is saved until the
    // rebuild has finished, so after a crash it starts again.
    if store.outdated().is_some()
        && let Err(error) = stopped.run_until_cancelled(Box::pin(replica.fold_from_the_start())).await?
    {
        return Some(error.into());
    }
    let following = async {
        let _stop = stopped.drop_guard_ref();
        stopped.run_until_cancelled(follow(replica)).await
    };
    tokio::join!(following, keep_saved(replica, store, stopped), keep_marked(replica, mark, stopped)).0
}

async fn follow(replica: &Replica) -> LogError {
    loop {
        let Err(error) = fold_deliveries(replica).await;
        let crossed = match error {
            LogError::Gap { first } => Box::pin(cross_gap(replica, first)).await,
            LogError::Hole { first, last } => cross_hole(replica, first, last).await,
            error => Err(error.into()),
        };
        match crossed {
            Ok(()) => {}
            Err(error) if error.is_transient() => {
                tracing::debug!(%error, "reading the log again");
                replica.env().sleep(READ_RETRY).await;
            }
            Err(error) => return error.into(),
        }
    }
}

/// Skips a hole, if an operator has accepted it.
async fn cross_hole(replica: &Replica, first: Index, last: Index) -> Result<(), HistoryError> {
    let hole = Hole::new(first, last, Loss::State);
    if !replica.history().archive_status().await?.holes().iter().any(|known| known.accepted && known.covers(&hole)) {
        return Err(HistoryError::Hole(hole));
    }
    advance(replica, &Delivery { entries: Vec::new(), cursor: Cursor { index: last, record: None } }).await;
    Ok(())
}

/// Replaces the view with a later base from the archive, retrying through any outage.
async fn cross_gap(replica: &Replica, first: Index) -> Result<(), HistoryError> {
    let mut stale_replies = 0;
    while stale_replies < MAX_STALE_REPLIES {
        match replica.history().latest_base::<View>().await.map(View::from) {
            Ok(base) if base.index() > replica.read().index() => {
                tracing::info!(index = %base.index(), "starting from the archive's base, as the log was compacted");
                replace_view(replica, base).await;
                return Ok(());
            }
            Ok(_) => stale_replies += 1,
            Err(error) if error.is_transient() => tracing::warn!("the base cannot be loaded yet: {error}"),
            Err(error) => return Err(error),
        }
        replica.env().sleep(RELOAD_RETRY).await;
    }
    Err(HistoryError::Unrecorded { first })
}

/// Replaces the whole view. The next checkpoint then writes every row, because none of the new tables has been saved.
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
        if let Some(index) = recovery_in(&delivery, replica.log().epoch()) {
            return Err(Divergence::Recovering { index }.into());
        }
        advance(replica, &delivery).await;
    }
}

/// The index of a recovery in `delivery` that moves the log from `epoch` to a later epoch.
fn recovery_in(delivery: &Delivery, epoch: Epoch) -> Option<Index> {
    let changes_epoch = |event: &Event| match event {
        Event::LogRecovered(recovery) => recovery.epoch.is_some_and(|next| next.follows(epoch)),
        _ => false,
    };
    let mut by_gc = delivery.entries.iter().filter(|entry| entry.subject == Subject::Gc);
    by_gc.find(|entry| entry.events().any(changes_epoch)).map(|entry| entry.index)
}

async fn advance(replica: &Replica, delivery: &Delivery) {
    let _guard = replica.0.folding.lock().await;
    let after = replica.read().index();
    replica.history().search().add(after, delivery);
    replica.0.view.write().advance(delivery);
    let mut furthest = replica.0.furthest.lock();
    *furthest = std::cmp::max_by_key(*furthest, delivery.cursor, |cursor| cursor.index);
    replica.0.folded.send_replace(delivery.cursor.index);
}

/// Writes the high-water mark whenever the view has advanced, and once more when `stopped` is cancelled.
async fn keep_marked(replica: &Replica, mark: HighWaterMark, stopped: &CancellationToken) {
    let mut folded = replica.watch();
    loop {
        let is_last = stopped.is_cancelled();
        folded.mark_unchanged();
        let mark = mark.clone();
        let position = Position { epoch: replica.log().epoch(), cursor: replica.furthest() };
        if let Err(error) = blocking(move || mark.write(position)).await {
            tracing::debug!(%error, "cannot note how far the log has been read");
        }
        if is_last {
            return;
        }
        let due = async {
            sleep(MARK_INTERVAL).await;
            drop(folded.changed().await);
        };
        stopped.run_until_cancelled(due).await;
    }
}

/// Saves a checkpoint whenever the view has changed. It also saves at the start, so that the data directory records the
/// log's epoch before any service writes to the log.
async fn keep_saved(replica: &Replica, mut store: Store, stopped: &CancellationToken) {
    let mut folded = replica.watch();
    loop {
        let last_save = stopped.is_cancelled();
        let began = Instant::now();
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
        let pause = SAVE_AFTER.max(SAVE_PAUSE_FACTOR * began.elapsed());
        let due = async {
            if let Err(error) = saved {
                tracing::warn!("the state could not be saved, which only slows the next start: {error}");
                return sleep(SAVE_RETRY).await;
            }
            drop(folded.changed().await);
            sleep(pause).await;
        };
        stopped.run_until_cancelled(due).await;
    }
}
