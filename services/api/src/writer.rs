//! The I/O around the core: one task that takes whatever writes are waiting, decides them, and commits them together.

use std::collections::VecDeque;
use std::mem;

use orch_api_core::{Command, Reply, Request, Round, Verdict};
use orch_log::{Commit, Writer};
use orch_model::record::Role;
use orch_model::{Entropy, Index, Name, Subject, Timestamp};
use orch_replica::Replica;
use orch_state::Cluster;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::access::{Caller, Denial};
use crate::error::{Error, Lag, Result};
use crate::{Config, limits};

/// The way to the [`Committer`].
pub struct Intents(mpsc::Sender<Pending>);

struct Pending {
    request: Request,
    /// `None` for what this service asks for itself.
    caller: Option<Caller>,
    deadline: Instant,
    answer: oneshot::Sender<Result<Reply>>,
}

impl Pending {
    /// Tokens and policies are intents too, so the fence makes this verdict hold where the write lands.
    fn admit(&self, cluster: &Cluster, now: Timestamp) -> Result<(), Denial> {
        let Some(caller) = &self.caller else { return Ok(()) };
        caller.renew(cluster.access(), now)?;
        if let Command::Variable(change) = &self.request.command {
            caller.require_variable(change.needs(), &change.key.namespace, &change.key.path)?;
        }
        orch_api_core::job_of(cluster, &self.request.command).map_or(Ok(()), |job| caller.admit_to(&job))
    }

    /// A client that has left needs no answer.
    fn answer(self, answer: Result<Reply>) {
        drop(self.answer.send(answer));
    }
}

impl Intents {
    pub fn new(config: &Config, replica: Replica) -> (Self, Committer) {
        let (sender, queue) = mpsc::channel(limits::QUEUED_WRITES);
        let committer = Committer {
            writer: Writer::new(replica.log().clone(), Subject::Intent, Role::Api.named(config.name.clone())),
            region: config.region.clone(),
            entropy: Entropy::from_os(),
            waiting: VecDeque::new(),
            lag: None,
            replica,
            queue,
        };
        (Self(sender), committer)
    }

    /// Succeeds once the command's events are durable.
    pub async fn submit(&self, request: Request, caller: Option<Caller>) -> Result<Reply> {
        let (answer, answered) = oneshot::channel();
        match self.0.try_send(Pending { request, caller, deadline: Instant::now() + limits::QUEUE_TIME, answer }) {
            Ok(()) => answered.await.unwrap_or(Err(Error::ShuttingDown)),
            Err(TrySendError::Full(_)) => Err(Error::Overloaded("writes")),
            Err(TrySendError::Closed(_)) => Err(Error::ShuttingDown),
        }
    }
}

pub struct Committer {
    replica: Replica,
    writer: Writer,
    region: Name,
    entropy: Entropy,
    queue: mpsc::Receiver<Pending>,
    /// Taken from the queue and not answered yet, oldest first. None of these is in the log.
    waiting: VecDeque<Pending>,
    /// What stopped the last round, if anything did.
    lag: Option<Lag>,
}

/// A round, and the view that it was decided on.
struct Decided {
    round: Round,
    head: Index,
    view: Index,
}

impl Committer {
    pub async fn run(mut self) {
        while self.gather().await {
            self.expire();
            if self.waiting.is_empty() {
                continue;
            }
            match timeout(limits::CATCH_UP_TIME, self.prepare()).await.unwrap_or(Err(Lag::Behind)) {
                Ok(decided) => self.commit(decided).await,
                Err(lag) => {
                    self.lag = Some(lag);
                    sleep(limits::OUTAGE_PAUSE).await;
                }
            }
        }
    }

    /// Waits for one write, and takes the others that are there. False when none can come any more.
    async fn gather(&mut self) -> bool {
        if self.waiting.is_empty() {
            self.waiting.extend(self.queue.recv().await);
        }
        let room = limits::ROUND_WRITES.saturating_sub(self.waiting.len());
        self.waiting.extend(std::iter::from_fn(|| self.queue.try_recv().ok()).take(room));
        !self.waiting.is_empty()
    }

    /// This is what bounds the retries, after an outage and after a refusal alike.
    fn expire(&mut self) {
        let now = Instant::now();
        while let Some(overdue) = self.waiting.pop_front_if(|pending| pending.deadline <= now) {
            overdue.answer(Err(self.lag.clone().map_or(Error::Overloaded("writes"), Error::NotSaved)));
        }
        self.waiting.retain(|pending| !pending.answer.is_closed());
    }

    async fn prepare(&mut self) -> Result<Decided, Lag> {
        self.replica.ensure_following()?;
        self.replica.reach(self.writer.prepare().await?).await;
        let decided = self.decide();
        if !decided.round.verdicts.iter().any(Verdict::is_unfenced) {
            return Ok(decided);
        }
        self.replica.catch_up().await?;
        Ok(self.decide())
    }

    fn decide(&mut self) -> Decided {
        let view = self.replica.read();
        let (now, is_swamped) = (Timestamp::now(), view.cluster.unplanned_evals() >= limits::UNPLANNED_EVALS);
        for pending in mem::take(&mut self.waiting) {
            match pending.admit(&view.cluster, now) {
                Ok(()) if is_swamped && pending.request.command.adds_work() => {
                    pending.answer(Err(Error::Overloaded("jobs that await a scheduler")));
                }
                Ok(()) => self.waiting.push_back(pending),
                Err(denial) => pending.answer(Err(denial.into())),
            }
        }
        let requests = self.waiting.iter().map(|pending| &pending.request);
        let round = orch_api_core::decide(&view.cluster, &self.region, requests, &mut self.entropy);
        Decided { round, head: view.head(Subject::Intent), view: view.index() }
    }

    /// Answers every write whose fate this settles. The others stay, to be decided again.
    async fn commit(&mut self, Decided { round, head, view }: Decided) {
        let committed = match round.draft {
            Some(draft) => self.writer.commit(head, draft, limits::COMMIT_TIME).await,
            None => Ok(Commit::Landed { first: view, last: view }),
        };
        self.lag = committed.as_ref().err().map(|error| error.cause().clone().into());
        if let Ok(Commit::Landed { last, .. }) = committed {
            // The write is durable, so a fold that lags is no reason to call it failed.
            drop(timeout(limits::CATCH_UP_TIME, self.replica.reach(last)).await);
        }
        for (pending, verdict) in mem::take(&mut self.waiting).into_iter().zip(round.verdicts) {
            let settle = |verdict: Verdict, first| verdict.settle(view, first).map(|it| it.map_err(Error::from));
            let answer = match (&committed, verdict) {
                (&Ok(Commit::Landed { first, .. }), verdict) => settle(verdict, first),
                (Ok(Commit::Refused), Verdict::Accepted { .. }) => None,
                (Err(error), Verdict::Accepted { .. }) => Some(Err(error.clone().into())),
                (_, verdict) => settle(verdict, view),
            };
            match answer {
                Some(answer) => pending.answer(answer),
                None => self.waiting.push_back(pending),
            }
        }
    }
}
