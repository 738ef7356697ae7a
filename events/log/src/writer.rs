//! The I/O around a [`Fence`].

use std::sync::Arc;
use std::time::Duration;

use orch_model::draft::{Batch, Draft};
use orch_model::{Actor, Entropy, Index, Subject, Timestamp};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Appended, Commit, CommitError, Fence, Log, LogError, Outage, Step};

/// The pause before a resend doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How often `prepare` goes round when other writers open the subject at the same moment.
const OPENING_ROUNDS: u32 = 10;

/// Appends to one subject, only ever from an up-to-date view of it. Cancelling a call leaves the writer usable.
pub struct Writer {
    log: Arc<dyn Log>,
    fence: Fence,
    actor: Actor,
    entropy: Entropy,
    overdue: Option<Batch>,
}

impl Writer {
    /// `actor` signs the empty record that opens a subject.
    pub fn new(log: Arc<dyn Log>, subject: Subject, actor: Actor) -> Self {
        Self { log, fence: Fence::new(subject), actor, entropy: Entropy::from_os(), overdue: None }
    }

    /// The index that the caller's view must reach before it decides. After a commit that landed, it is known without
    /// asking the log.
    pub async fn prepare(&mut self) -> Result<Index, LogError> {
        for round in 0..OPENING_ROUNDS {
            if self.fence.ready().is_none() {
                self.fence.learn(self.log.last_on(self.fence.subject()).await?);
            }
            if self.fence.ready().is_none() {
                self.open_subject().await?;
            }
            if let Some(index) = self.fence.ready() {
                return Ok(index);
            }
            sleep(self.pause(round)).await;
        }
        Err(LogError::Unavailable(Outage::Busy))
    }

    async fn open_subject(&mut self) -> Result<(), LogError> {
        let opening = self.fence.opening(self.actor.clone());
        let batch = opening.encode(self.log.epoch(), Index::ZERO, Timestamp::now(), &mut self.entropy)?;
        match self.log.append(&batch).await {
            Ok(Appended::At { first, .. }) => self.fence.learn(first),
            Ok(Appended::Conflict { .. }) | Err(LogError::Unavailable(Outage::Busy)) => {}
            // The record says nothing, so it does not matter whether it lands.
            Err(LogError::Unanswered(outage)) => return Err(LogError::Unavailable(outage)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Appends `draft`, unless the subject has a record that its author had not seen.
    ///
    /// `head` is the last index on this subject that the caller's view had folded when it decided, or zero for a caller
    /// with no view. Outages are waited out, and unanswered attempts are followed up, for at most `patience`.
    ///
    /// # Panics
    /// When the draft does not start on this writer's subject.
    pub async fn commit(&mut self, head: Index, draft: Draft, patience: Duration) -> Result<Commit, CommitError> {
        self.commit_dated(head, draft, Timestamp::now(), patience).await
    }

    /// As [`commit`](Self::commit), for a writer that knows the time better than its host's clock does.
    pub async fn commit_dated(
        &mut self,
        head: Index,
        draft: Draft,
        time: Timestamp,
        patience: Duration,
    ) -> Result<Commit, CommitError> {
        assert_eq!(draft.0.first().map(|first| first.subject), Some(self.fence.subject()));
        self.overdue = None;
        let Some(expect) = self.fence.begin(head) else { return Ok(Commit::Refused) };
        let batch = draft
            .encode(self.log.epoch(), expect, time, &mut self.entropy)
            .map_err(|too_large| CommitError::NotSaved(too_large.into()))?;
        self.deliver(batch, patience).await
    }

    /// The batch of the last commit, if its time ran out while the log was there, and silent.
    ///
    /// A single NATS server answers nothing until it has stored all that was waiting, so such a batch has most likely
    /// landed. Writers that all said the same again in new records would keep that server silent for ever.
    pub fn take_overdue(&mut self) -> Option<Batch> {
        self.overdue.take()
    }

    /// Goes on with an [overdue](Self::take_overdue) batch, as [`commit`](Self::commit) would have with more patience.
    pub async fn resume(&mut self, batch: Batch, patience: Duration) -> Result<Commit, CommitError> {
        assert_eq!(batch.subject(), self.fence.subject());
        self.fence.resume();
        self.deliver(batch, patience).await
    }

    async fn deliver(&mut self, batch: Batch, patience: Duration) -> Result<Commit, CommitError> {
        let deadline = Instant::now() + patience.min(Duration::from_secs(u32::MAX.into()));
        let mut resends = 0;
        loop {
            let sent = timeout_at(deadline, self.log.append(&batch)).await;
            let mut step = self.fence.appended(&batch, sent.unwrap_or(Err(LogError::Unanswered(Outage::Timeout))));
            let cause = loop {
                match step {
                    Step::Done(result) => return result,
                    Step::Resend(cause) => break cause,
                    Step::Look => {
                        let found = timeout_at(deadline, self.log.successor(batch.subject(), batch.expect())).await;
                        step = self.fence.looked(&batch, found.unwrap_or(Err(LogError::Unavailable(Outage::Timeout))));
                    }
                }
            };
            // An attempt with no time left for its answer would only turn "not saved" into "maybe".
            let pause = self.pause(resends);
            if Instant::now() + 2 * pause >= deadline {
                let error = self.fence.give_up(cause);
                self.overdue = error.is_overdue().then_some(batch);
                return Err(error);
            }
            tracing::debug!(subject = %batch.subject(), %cause, "sending an append again");
            sleep(pause).await;
            resends = resends.saturating_add(1);
        }
    }

    /// Jittered, so that the writers that one outage stopped do not all come back at once.
    fn pause(&mut self, round: u32) -> Duration {
        let half = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(round)).min(LONGEST_PAUSE) / 2;
        half + Duration::from_micros(self.entropy.below(half.as_micros() as u64))
    }
}
