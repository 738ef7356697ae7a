//! The api's commit loop: one task takes all the writes that are queued, decides them, and commits them as one batch.
//! One such iteration is a *round*.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use orch_api_core::{Command, CommandVerdict, DecidedBatch, Rejection, Reply, Request};
use orch_log::{Commit, CommitError, LogError, Writer};
use orch_model::{Actor, Entropy, Index, Name, Subject, Timestamp};
use orch_replica::Replica;
use orch_state::Cluster;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use crate::limits;

/// The caller of a write, whose rights are checked against the same cluster state as the write itself.
///
/// Changes to tokens and policies are on the intent subject, like the write. So if the caller's rights change before
/// the append, the fence refuses the write and the rights are checked again.
pub trait Authorize {
    type Denial;

    fn authorize(&self, command: &Command, cluster: &Cluster, now: Timestamp) -> Result<(), Self::Denial>;
}

/// Why a write was not acknowledged. `D` is the error of the access check.
#[derive(Debug, thiserror::Error)]
pub enum WriteError<D> {
    #[error(transparent)]
    Denied(D),
    #[error(transparent)]
    Rejected(Rejection),
    /// The text names what there are too many of.
    #[error("there are too many {0}")]
    Overloaded(&'static str),
    #[error("the write was not saved: this api service has not caught up with the log")]
    Behind,
    #[error(transparent)]
    Commit(CommitError),
    #[error("this api service is shutting down")]
    ShuttingDown,
}

type WriteResult<C> = Result<Reply, WriteError<<C as Authorize>::Denial>>;

/// Hands writes to a [`Committer`].
pub struct WriteQueue<C: Authorize> {
    sender: mpsc::Sender<PendingWrite<C>>,
    replica: Replica,
}

struct PendingWrite<C: Authorize> {
    request: Request,
    caller: C,
    /// The time, on the monotonic clock, after which no new attempt to commit the write starts.
    deadline: Duration,
    reply: oneshot::Sender<WriteResult<C>>,
}

impl<C: Authorize> PendingWrite<C> {
    fn reply(self, result: WriteResult<C>) {
        // Sending fails only if the client has gone.
        drop(self.reply.send(result));
    }
}

impl<C: Authorize> WriteQueue<C> {
    /// `actor` is only the author of the empty record that opens the intent subject, which the first fence needs. Every
    /// other record has its request's actor.
    pub fn new(replica: Replica, actor: Actor, region: Name) -> (Self, Committer<C>) {
        let (sender, queue) = mpsc::channel(limits::QUEUED_WRITES);
        let committer = Committer {
            writer: replica.writer(Subject::Intent, actor),
            entropy: replica.env().entropy(),
            replica: replica.clone(),
            region,
            queue,
            pending: VecDeque::new(),
            last_failure: None,
        };
        (Self { sender, replica }, committer)
    }

    /// Queues the write at once. The future succeeds once the command's events are durable, and dropping it withdraws
    /// the write, unless the round that decides it has begun.
    pub fn submit(&self, request: Request, caller: C) -> impl Future<Output = WriteResult<C>> + use<C> {
        let (reply, result) = oneshot::channel();
        let deadline = self.replica.env().now().steady + limits::QUEUE_TIME;
        match self.sender.try_send(PendingWrite { request, caller, deadline, reply }) {
            Ok(()) => {}
            Err(TrySendError::Full(write)) => write.reply(Err(WriteError::Overloaded("writes"))),
            Err(TrySendError::Closed(write)) => write.reply(Err(WriteError::ShuttingDown)),
        }
        async { result.await.unwrap_or(Err(WriteError::ShuttingDown)) }
    }
}

/// The task that decides and commits the writes from a [`WriteQueue`].
pub struct Committer<C: Authorize> {
    replica: Replica,
    writer: Writer,
    region: Name,
    entropy: Entropy,
    queue: mpsc::Receiver<PendingWrite<C>>,
    /// The writes that were taken from the queue and have no reply yet, oldest first. None of them is in the log.
    pending: VecDeque<PendingWrite<C>>,
    /// Why the last round failed, if it did. Writes that expire get this as their error.
    last_failure: Option<RoundFailure>,
}

enum RoundFailure {
    Log(LogError),
    /// The view did not catch up with the log in time.
    Behind,
}

struct DecidedRound {
    batch: DecidedBatch,
    /// The index of the last record on the intent subject that the view had folded. The append is fenced on it.
    intent_head: Index,
    /// The index of the last record of any subject that the view had folded.
    view_index: Index,
}

impl<C: Authorize> Committer<C> {
    /// Runs until the [`WriteQueue`] is dropped.
    pub async fn run(mut self) {
        let env = self.replica.env().clone();
        while self.receive_writes().await {
            self.expire_writes();
            if self.pending.is_empty() {
                continue;
            }
            let failure = match env.timeout(limits::CATCH_UP_TIME, self.catch_up_and_decide()).await {
                Some(Ok(decided)) => {
                    self.commit(decided).await;
                    continue;
                }
                Some(Err(error)) => RoundFailure::Log(error),
                None => RoundFailure::Behind,
            };
            self.last_failure = Some(failure);
            env.sleep(limits::OUTAGE_PAUSE).await;
        }
    }

    /// Waits until at least one write is pending, and fills up the round from the queue. Returns false once the queue
    /// is closed and nothing is pending.
    async fn receive_writes(&mut self) -> bool {
        if self.pending.is_empty() {
            self.pending.extend(self.queue.recv().await);
        }
        let capacity = limits::ROUND_WRITES.saturating_sub(self.pending.len());
        self.pending.extend(std::iter::from_fn(|| self.queue.try_recv().ok()).take(capacity));
        !self.pending.is_empty()
    }

    /// Fails the writes that are past their deadline, and drops those whose client has gone. There is no retry count:
    /// after an outage or a refused append, a write is retried until its deadline.
    fn expire_writes(&mut self) {
        let now = self.replica.env().now().steady;
        while let Some(expired) = self.pending.pop_front_if(|write| write.deadline <= now) {
            expired.reply(Err(match &self.last_failure {
                Some(RoundFailure::Log(cause)) => WriteError::Commit(CommitError::NotSaved(cause.clone())),
                Some(RoundFailure::Behind) => WriteError::Behind,
                None => WriteError::Overloaded("writes"),
            }));
        }
        self.pending.retain(|write| !write.reply.is_closed());
    }

    async fn catch_up_and_decide(&mut self) -> Result<DecidedRound, LogError> {
        self.replica.ensure_following()?;
        self.replica.reach(self.writer.prepare().await?).await;
        let decided = self.decide();
        if !decided.batch.verdicts.iter().any(CommandVerdict::needs_current_view) {
            return Ok(decided);
        }
        // The fence detects a stale view only when events are appended. A rejection or a no-op appends none, so catch
        // up with the whole log and decide again before replying.
        self.replica.catch_up().await?;
        Ok(self.decide())
    }

    fn decide(&mut self) -> DecidedRound {
        let view = self.replica.read();
        let now = self.replica.env().now().wall;
        for write in mem::take(&mut self.pending) {
            match write.caller.authorize(&write.request.command, &view.cluster, now) {
                Ok(()) if write.request.command.should_be_shed(&view.cluster) => {
                    write.reply(Err(WriteError::Overloaded("jobs that await a scheduler")));
                }
                Ok(()) => self.pending.push_back(write),
                Err(denial) => write.reply(Err(WriteError::Denied(denial))),
            }
        }
        let requests = self.pending.iter().map(|write| &write.request);
        let batch = orch_api_core::decide(&view.cluster, &self.region, requests, &mut self.entropy);
        DecidedRound { batch, intent_head: view.head(Subject::Intent), view_index: view.index() }
    }

    /// Commits the round, and replies to every write whose outcome is then known. The others are decided again.
    async fn commit(&mut self, DecidedRound { batch, intent_head, view_index }: DecidedRound) {
        let committed = match batch.draft {
            Some(draft) => self.writer.commit(intent_head, draft, limits::COMMIT_TIME).await,
            // With nothing to append, the round succeeds at the index of the view.
            None => Ok(Commit::Landed { first: view_index, last: view_index }),
        };
        self.last_failure = committed.as_ref().err().map(|error| RoundFailure::Log(error.cause().clone()));
        if let Ok(Commit::Landed { last, .. }) = committed {
            // The writes are durable, so they succeed even if the view does not catch up in time.
            self.replica.env().timeout(limits::CATCH_UP_TIME, self.replica.reach(last)).await;
        }
        let to_result = |verdict: CommandVerdict, first| {
            verdict.into_result(view_index, first).map(|result| result.map_err(WriteError::Rejected))
        };
        for (write, verdict) in mem::take(&mut self.pending).into_iter().zip(batch.verdicts) {
            let result = match (&committed, verdict) {
                (&Ok(Commit::Landed { first, .. }), verdict) => to_result(verdict, first),
                (Ok(Commit::Refused), CommandVerdict::Accepted { .. }) => None,
                (Err(error), CommandVerdict::Accepted { .. }) => Some(Err(WriteError::Commit(error.clone()))),
                (_, verdict) => to_result(verdict, view_index),
            };
            match result {
                Some(result) => write.reply(result),
                None => self.pending.push_back(write),
            }
        }
    }
}
