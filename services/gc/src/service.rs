//! The I/O around [`Gc`]: it catches up, appends what the core drafts, and answers `system gc`.

use std::time::Duration;

use futures_util::StreamExt;
use orch_gc_core::{Config, Gc, Round};
use orch_log::{Commit, LogError, Writer};
use orch_model::draft::Draft;
use orch_model::record::Role;
use orch_model::{Entropy, Event, Index, Now, Subject};
use orch_replica::Replica;
use orch_rpc::gc::{GcError, GcRequest};
use orch_rpc::{Bus, Responder, Topic};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::compaction;

/// The least time between two rounds that only a change in the view calls for.
const PACE: Duration = Duration::from_millis(50);

/// The pause between two rounds of one task, in which the fold has the view to itself.
const BREATH: Duration = Duration::from_millis(1);

const RETRY: Duration = Duration::from_millis(500);

/// The longest sleep. It bounds how late gc notices that the wall clock has jumped, and how long an outage of the log
/// can last unnoticed, and so count against a node.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

/// How long one append may take before gc decides anew.
const TIMEOUT: Duration = Duration::from_secs(5);

/// How many requests wait for the next forced collection.
const MAX_WAITING: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] LogError),
}

/// Asks the core to collect all that had ended by an index. The answer is an index by which it has.
type Force = (Index, oneshot::Sender<Index>);

/// Runs until `shutdown`, riding out any outage. The replica's follower must be running.
pub async fn run(config: Config, replica: Replica, bus: Bus, shutdown: CancellationToken) -> Result<(), Error> {
    let (force, forced) = mpsc::channel(1);
    let (enqueue, waiting) = mpsc::channel(MAX_WAITING);
    let (compact, compactions) = mpsc::channel(1);
    let compacting =
        compaction::run(config.compaction, Role::Gc.named(config.name.clone()), replica.clone(), compactions);
    tokio::select! {
        never = compacting => match never {},
        error = Service::new(&config, replica).run(forced) => Err(error.into()),
        () = listen(&bus, enqueue) => Ok(()),
        () = answer(waiting, force, compact) => Ok(()),
        () = shutdown.cancelled() => Ok(()),
    }
}

type GcResponder = Responder<Result<Index, GcError>>;

async fn listen(bus: &Bus, enqueue: mpsc::Sender<(Index, GcResponder)>) {
    loop {
        match bus.serve(Topic::Gc).await {
            Ok(mut requests) => {
                while let Some((request @ GcRequest::Collect { through }, caller)) = requests.next().await {
                    if let Err(refused) = enqueue.try_send((through, caller.responder(&request))) {
                        reply(refused.into_inner().1, &Err(GcError::Busy)).await;
                    }
                }
            }
            Err(error) => tracing::debug!(%error, "cannot listen for requests yet"),
        }
        sleep(RETRY).await;
    }
}

/// Answers all the requests that are waiting with one collection and one compaction.
async fn answer(
    mut waiting: mpsc::Receiver<(Index, GcResponder)>,
    force: mpsc::Sender<Force>,
    compact: mpsc::Sender<compaction::Force>,
) {
    let mut requests = Vec::new();
    while waiting.recv_many(&mut requests, MAX_WAITING).await > 0 {
        let through = requests.iter().map(|&(through, _)| through).max().unwrap_or_default();
        let (done, collected) = oneshot::channel();
        drop(force.send((through, done)).await);
        let Ok(index) = collected.await else { return };
        let (done, compacted) = oneshot::channel();
        drop(compact.send(done).await);
        let Ok(compacted) = compacted.await else { return };
        let result = compacted.map(|()| index).map_err(|error| GcError::Compaction(error.to_string()));
        for (_, responder) in requests.drain(..) {
            reply(responder, &result).await;
        }
    }
}

async fn reply(responder: GcResponder, result: &Result<Index, GcError>) {
    if let Err(error) = responder.reply(result).await {
        tracing::debug!(%error, "cannot answer a request to collect");
    }
}

struct Service {
    gc: Gc,
    replica: Replica,
    entropy: Entropy,
    findings_and_remains: Writer,
    intents: Writer,
    /// Who waits for the forced collection that is under way.
    forcing: Option<oneshot::Sender<Index>>,
}

impl Service {
    fn new(config: &Config, replica: Replica) -> Self {
        let writer = |subject| Writer::new(replica.log().clone(), subject, Role::Gc.named(config.name.clone()));
        let (findings_and_remains, intents) = (writer(Subject::Gc), writer(Subject::Intent));
        Self { gc: Gc::new(config), replica, entropy: Entropy::from_os(), findings_and_remains, intents, forcing: None }
    }

    async fn run(mut self, mut forced: mpsc::Receiver<Force>) -> LogError {
        let mut folded = self.replica.watch();
        loop {
            folded.mark_unchanged();
            let wait = match self.round().await {
                Ok(next) => next.map_or(LONGEST_SLEEP, |at| at.saturating_sub(Now::read().steady)),
                Err(error) if error.is_transient() => {
                    tracing::debug!(%error, "gc waits for the log");
                    self.gc.interrupted();
                    sleep(RETRY).await;
                    continue;
                }
                Err(error) => return error,
            };
            let changed = async {
                sleep(PACE).await;
                drop(folded.changed().await);
            };
            tokio::select! {
                biased;
                Some((through, done)) = forced.recv() => {
                    self.gc.force(through);
                    self.forcing = Some(done);
                }
                () = sleep(wait.clamp(BREATH, LONGEST_SLEEP)) => {}
                () = changed => {}
            }
        }
    }

    /// Returns when the next round is due.
    async fn round(&mut self) -> Result<Option<Duration>, LogError> {
        let caught_up = Now::read().steady;
        self.replica.catch_up().await?;
        let (Round { draft, next }, index, head) = {
            let view = self.replica.read();
            let round = self.gc.decide(&view, caught_up, Now::read(), &mut self.entropy);
            let head = round.draft.as_ref().map_or(Index::ZERO, |draft| view.head(draft.0[0].subject));
            (round, view.index(), head)
        };
        if let Some(done) = self.forcing.take_if(|_| !self.gc.is_forcing()) {
            let _ = done.send(index);
        }
        if let Some(draft) = draft {
            self.append(draft, index, head).await?;
        }
        Ok(next)
    }

    /// Appends a draft that was decided at `decided`, unless its subject has moved on. The core needs no answer.
    async fn append(&mut self, draft: Draft, decided: Index, head: Index) -> Result<(), LogError> {
        let record = &draft.0[0];
        let writer = if record.subject == Subject::Intent { &mut self.intents } else { &mut self.findings_and_remains };
        // Preparing can open the subject with an empty record, so it waits until there is something to say.
        if writer.prepare().await? > decided {
            return Ok(());
        }
        let is_news = |event: &&Event| matches!(event, Event::OrphanDetected { .. } | Event::OrphanResolved { .. });
        let news: Vec<Event> = record.events.iter().filter(is_news).cloned().collect();
        let commit = writer.commit(head, draft, TIMEOUT).await.map_err(|error| error.cause().clone())?;
        for event in news.iter().filter(|_| commit != Commit::Refused) {
            match event {
                Event::OrphanDetected { .. } => tracing::warn!("{event}"),
                _ => tracing::info!("{event}"),
            }
        }
        Ok(())
    }
}
