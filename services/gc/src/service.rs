//! The gc service's loops. The collector catches up with the log and commits what the core drafts, while compaction
//! runs beside it.

use std::time::Duration;

use orch_gc_core::{Config, Gc, Round};
use orch_log::{Commit, LogError};
use orch_model::draft::Draft;
use orch_model::record::Role;
use orch_model::{Entropy, Event, Index};
use orch_replica::history::HistoryError;
use orch_replica::{DecidedAt, Proposer, Replica};
use tokio::sync::{mpsc, oneshot};

use crate::compaction;

/// A round is one call of the core. After a round, changes to the view start no other round for this long.
const DEBOUNCE: Duration = Duration::from_millis(50);

/// The shortest sleep between two rounds. It lets the fold take the view's lock during a long collection.
const MIN_SLEEP: Duration = Duration::from_millis(1);

/// The longest sleep between two rounds. It bounds how late gc notices a jump of the wall clock, and how long an outage
/// of the log can go unnoticed. Nodes cannot report during an outage, so unnoticed time would wrongly count toward the
/// grace periods of suspected orphans.
const MAX_SLEEP: Duration = Duration::from_secs(5);

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// One gc service, which is not running yet.
pub struct Service {
    config: Config,
    replica: Replica,
    collections: mpsc::Receiver<ForcedCollection>,
    compactions: mpsc::Receiver<compaction::ForcedCompaction>,
}

/// Makes a running [`Service`] collect or compact at once. Each method returns `None` if the service has stopped.
pub struct Handle {
    collections: mpsc::Sender<ForcedCollection>,
    compactions: mpsc::Sender<compaction::ForcedCompaction>,
}

struct ForcedCollection {
    through: Index,
    done: oneshot::Sender<Index>,
}

impl Handle {
    /// Collects everything that had ended by the index `through`, whatever its age. Returns an index by which every
    /// tombstone is in the log, or `None` if a later call has superseded this one.
    pub async fn collect(&self, through: Index) -> Option<Index> {
        let (done, collected) = oneshot::channel();
        self.collections.send(ForcedCollection { through, done }).await.ok()?;
        collected.await.ok()
    }

    /// Moves every event that the log holds into the archive.
    pub async fn compact(&self) -> Option<Result<(), HistoryError>> {
        let (done, compacted) = oneshot::channel();
        self.compactions.send(done).await.ok()?;
        compacted.await.ok()
    }
}

impl Service {
    pub fn new(config: Config, replica: Replica) -> (Self, Handle) {
        let (collection_sender, collections) = mpsc::channel(1);
        let (compaction_sender, compactions) = mpsc::channel(1);
        let handle = Handle { collections: collection_sender, compactions: compaction_sender };
        (Self { config, replica, collections, compactions }, handle)
    }

    /// Collects and compacts until the log fails in a way that a retry cannot fix.
    pub async fn run(self) -> LogError {
        let Self { config, replica, collections, compactions } = self;
        let actor = Role::Gc.named(config.name.clone());
        let collector = Collector {
            core: Gc::new(&config),
            entropy: replica.env().entropy(),
            proposer: Proposer::new(replica.clone(), actor.clone()),
            replica: replica.clone(),
            forced_done: None,
        };
        tokio::select! {
            biased;
            error = collector.run(collections) => error,
            never = compaction::run(config.compaction, actor, replica, compactions) => match never {},
        }
    }
}

struct Collector {
    core: Gc,
    replica: Replica,
    entropy: Entropy,
    proposer: Proposer,
    /// Where to report the end of the forced collection that is in progress.
    forced_done: Option<oneshot::Sender<Index>>,
}

impl Collector {
    async fn run(mut self, mut forced: mpsc::Receiver<ForcedCollection>) -> LogError {
        let env = self.replica.env().clone();
        let mut folded = self.replica.watch();
        loop {
            folded.mark_unchanged();
            let idle_time = match self.run_round().await {
                Ok(next_round) => next_round.map_or(MAX_SLEEP, |due| due.saturating_sub(env.now().steady)),
                Err(error) if error.is_transient() => {
                    tracing::debug!(%error, "gc waits for the log");
                    self.core.restart_grace_periods();
                    env.sleep(RETRY_PAUSE).await;
                    continue;
                }
                Err(error) => return error,
            };
            let view_changed = async {
                env.sleep(DEBOUNCE).await;
                drop(folded.changed().await);
            };
            tokio::select! {
                biased;
                Some(ForcedCollection { through, done }) = forced.recv() => {
                    self.core.force(through);
                    self.forced_done = Some(done);
                }
                () = env.sleep(idle_time.clamp(MIN_SLEEP, MAX_SLEEP)) => {}
                () = view_changed => {}
            }
        }
    }

    /// Returns the time, on the steady clock, at which the core wants its next round.
    async fn run_round(&mut self) -> Result<Option<Duration>, LogError> {
        let caught_up_as_of = self.replica.env().now().steady;
        self.replica.catch_up().await?;
        let (Round { draft, next }, decided_at) = {
            let view = self.replica.read();
            let round = self.core.decide(&view, caught_up_as_of, self.replica.env().now(), &mut self.entropy);
            (round, DecidedAt::of(&view))
        };
        if !self.core.is_forcing()
            && let Some(done) = self.forced_done.take()
        {
            let _ = done.send(decided_at.index());
        }
        if let Some(draft) = draft {
            self.commit(draft, decided_at).await?;
        }
        Ok(next)
    }

    /// The core is not told of a refusal, because its next round sees from the view what is still to do.
    async fn commit(&mut self, draft: Draft, decided_at: DecidedAt) -> Result<(), LogError> {
        let is_about_orphans =
            |event: &&Event| matches!(event, Event::OrphanDetected { .. } | Event::OrphanResolved { .. });
        let orphan_events: Vec<Event> = draft.0[0].events.iter().filter(is_about_orphans).cloned().collect();
        if self.proposer.commit(draft, decided_at).await? == Commit::Refused {
            return Ok(());
        }
        for event in orphan_events {
            match event {
                Event::OrphanDetected { .. } => tracing::warn!("{event}"),
                _ => tracing::info!("{event}"),
            }
        }
        Ok(())
    }
}
