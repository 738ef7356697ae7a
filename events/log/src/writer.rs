//! Appends to the log through a [`Fence`], with retries and timeouts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use orch_model::draft::{Batch, Draft};
use orch_model::id::RecordId;
use orch_model::{Actor, Entropy, Index, Subject, Timestamp};
use orch_runtime::Env;

use super::{Appended, Commit, CommitError, Fence, Log, LogError, Outage, Step};

/// The backoff before a resend doubles from `FIRST_PAUSE` to `LONGEST_PAUSE`.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How many times `prepare` tries. A try fails if several writers race to append the first record of an empty subject.
const OPENING_ROUNDS: u32 = 10;

/// Appends drafts to one subject. A draft is refused unless the view from which it was computed held every record of
/// that subject. Cancelling a call leaves the writer usable.
pub struct Writer {
    env: Env,
    log: Arc<dyn Log>,
    fence: Fence,
    actor: Actor,
    entropy: Entropy,
    /// The batch of the last commit, if that commit timed out. See [`Self::take_overdue`].
    overdue: Option<Batch>,
}

/// How the commit of a batch ended. A [`Writer`] shows this to the simulator, which checks it against the log.
#[derive(Debug)]
pub struct CommitOutcome {
    pub record: RecordId,
    pub result: Result<Commit, CommitError>,
}

impl Writer {
    /// `actor` is the author of the [opening record](Fence::opening_record), which the writer appends if its subject is
    /// empty.
    pub fn new(log: Arc<dyn Log>, subject: Subject, actor: Actor) -> Self {
        Self::with_env(Env::system(), log, subject, actor)
    }

    pub fn with_env(env: Env, log: Arc<dyn Log>, subject: Subject, actor: Actor) -> Self {
        Self { entropy: env.entropy(), env, log, fence: Fence::new(subject), actor, overdue: None }
    }

    /// Returns the subject's last index, which the caller's view must reach before the caller decides. If the subject
    /// is empty, this first appends an opening record. After a commit that landed, it needs no request to the log.
    pub async fn prepare(&mut self) -> Result<Index, LogError> {
        for round in 0..OPENING_ROUNDS {
            if self.fence.last_index().is_none() {
                self.fence.set_last_index(self.log.last_on(self.fence.subject()).await?);
            }
            if self.fence.last_index().is_none() {
                self.append_opening_record().await?;
            }
            if let Some(index) = self.fence.last_index() {
                return Ok(index);
            }
            let pause = self.backoff(round);
            self.env.sleep(pause).await;
        }
        Err(LogError::Unavailable(Outage::Busy))
    }

    async fn append_opening_record(&mut self) -> Result<(), LogError> {
        let opening = self.fence.opening_record(self.actor.clone());
        let batch = opening.encode(self.log.epoch(), Index::ZERO, self.env.now().wall, &mut self.entropy)?;
        match self.log.append(&batch).await {
            Ok(Appended::At { first, .. }) => self.fence.set_last_index(first),
            Ok(Appended::Conflict { .. }) | Err(LogError::Unavailable(Outage::Busy)) => {}
            // The record holds no events, so it does not matter whether it lands.
            Err(LogError::Unanswered(outage)) => return Err(LogError::Unavailable(outage)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Appends `draft`, unless the subject has a record that its author had not seen.
    ///
    /// `head` is the last index on this subject that the caller's view had folded when it decided, or zero for a caller
    /// with no view. Outages are waited out, and unanswered attempts are retried, for at most `timeout`.
    ///
    /// # Panics
    /// When the draft does not start on this writer's subject.
    pub async fn commit(&mut self, head: Index, draft: Draft, timeout: Duration) -> Result<Commit, CommitError> {
        self.commit_dated(head, draft, self.env.now().wall, timeout).await
    }

    /// Like [`commit`](Self::commit), but dates the records at `time`, for a caller that does not trust its host's
    /// clock.
    pub async fn commit_dated(
        &mut self,
        head: Index,
        draft: Draft,
        time: Timestamp,
        timeout: Duration,
    ) -> Result<Commit, CommitError> {
        assert_eq!(draft.0.first().map(|first| first.subject), Some(self.fence.subject()));
        self.overdue = None;
        let Some(expect) = self.fence.begin(head) else { return Ok(Commit::Refused) };
        let batch = draft
            .encode(self.log.epoch(), expect, time, &mut self.entropy)
            .map_err(|too_large| CommitError::NotSaved(too_large.into()))?;
        self.send_batch(batch, timeout).await
    }

    /// Takes the batch of the last commit, if that timed out while the log was connected but not replying.
    ///
    /// A NATS server that runs without a cluster replies to nothing until it has stored every write in its queue. So
    /// such a batch has most likely landed, and the caller should [`resume`](Self::resume) it. If every writer instead
    /// wrote the same events again in new records, that server would never catch up.
    pub fn take_overdue(&mut self) -> Option<Batch> {
        self.overdue.take()
    }

    /// Continues the commit of an [overdue](Self::take_overdue) batch, as if [`commit`](Self::commit) had had a longer
    /// timeout.
    pub async fn resume(&mut self, batch: Batch, timeout: Duration) -> Result<Commit, CommitError> {
        assert_eq!(batch.subject(), self.fence.subject());
        self.fence.resume();
        self.send_batch(batch, timeout).await
    }

    /// Appends the batch with retries, and keeps it if it becomes overdue.
    ///
    /// The future is boxed so that the retry loop is compiled once, here, and not again in each crate that commits.
    fn send_batch(&mut self, batch: Batch, timeout: Duration) -> BoxFuture<'_, Result<Commit, CommitError>> {
        Box::pin(async move {
            let result = self.append_with_retries(&batch, timeout).await;
            self.env.observe(|| CommitOutcome { record: batch.id(), result: result.clone() });
            if result.as_ref().is_err_and(CommitError::is_overdue) {
                self.overdue = Some(batch);
            }
            result
        })
    }

    async fn append_with_retries(&mut self, batch: &Batch, timeout: Duration) -> Result<Commit, CommitError> {
        let env = self.env.clone();
        let deadline = env.now().steady.saturating_add(timeout);
        let time_left = || deadline.saturating_sub(env.now().steady);
        let mut resends = 0;
        loop {
            let sent = env.timeout(time_left(), self.log.append(batch)).await;
            let mut step =
                self.fence.on_append_result(batch, sent.unwrap_or(Err(LogError::Unanswered(Outage::Timeout))));
            let cause = loop {
                match step {
                    Step::Done(result) => return result,
                    Step::Resend(cause) => break cause,
                    Step::FindSuccessor => {
                        let found = env.timeout(time_left(), self.log.successor(batch.subject(), batch.expect())).await;
                        step = self
                            .fence
                            .on_successor(batch, found.unwrap_or(Err(LogError::Unavailable(Outage::Timeout))));
                    }
                }
            };
            // An attempt with no time left for its reply would only turn "not saved" into "maybe saved".
            let pause = self.backoff(resends);
            if 2 * pause >= time_left() {
                return Err(self.fence.give_up(cause));
            }
            tracing::debug!(subject = %batch.subject(), %cause, "sending an append again");
            env.sleep(pause).await;
            resends = resends.saturating_add(1);
        }
    }

    /// The backoff has jitter, so that the writers that one outage stopped do not all retry at once.
    fn backoff(&mut self, round: u32) -> Duration {
        let half = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(round)).min(LONGEST_PAUSE) / 2;
        half + Duration::from_micros(self.entropy.below(half.as_micros() as u64))
    }
}
