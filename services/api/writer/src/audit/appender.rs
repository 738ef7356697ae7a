//! The task that appends the audit trail's due entries, one batch at a time.
//!
//! An attempt is on disk before it is sent. It is sent again, unchanged, until it has landed or can never land. Only
//! then may the same entries get another attempt.

use std::time::Duration;

use orch_api_core::audit::Attempt;
use orch_log::{Appended, LogError, Outage};
use orch_model::id::RecordId;
use orch_model::{Actor, Entropy, FormatLevel, Index, Subject};
use orch_replica::Replica;
use orch_replica::history::HistoryError;

use super::{Books, Trail};
use crate::limits;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct Appender {
    trail: Trail,
    replica: Replica,
    /// The author of the empty record that opens the subject.
    service: Actor,
    entropy: Entropy,
    /// The subject's last index, if the last attempt has landed there.
    head: Option<Index>,
    /// Whether the backlog's attempt is known never to land.
    is_refused: bool,
}

/// Why the log takes no entries.
#[derive(Debug, thiserror::Error)]
enum Stall {
    #[error("it is below format level 2 until every control service has been upgraded")]
    Level,
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Appender {
    pub(super) fn new(trail: Trail, replica: Replica, service: Actor) -> Self {
        Self { entropy: replica.env().entropy(), trail, replica, service, head: None, is_refused: false }
    }

    /// Never returns.
    pub async fn run(mut self) {
        loop {
            self.wait_for_due_entries().await;
            let Err(stall) = self.append().await else { continue };
            let mut earlier = None;
            self.trail.0.progress.send_modify(|progress| earlier = progress.stall.replace(stall.to_string()));
            if earlier.is_none() {
                tracing::warn!("entries of the audit trail wait on disk, as the log does not take them: {stall}");
            }
            self.replica.env().sleep(RETRY_PAUSE).await;
        }
    }

    async fn wait_for_due_entries(&self) {
        let env = self.replica.env();
        loop {
            let window_end = {
                let tally = &mut self.trail.0.books.lock().await.tally;
                let window_end = tally.tick(env.now().steady);
                if tally.has_due_entries() {
                    return;
                }
                window_end
            };
            let work = self.trail.0.work.notified();
            match window_end {
                Some(end) => drop(env.timeout(end.saturating_sub(env.now().steady), work).await),
                None => work.await,
            }
        }
    }

    /// Takes one attempt to its end. After an error, the next call goes on with the same attempt.
    async fn append(&mut self) -> Result<(), Stall> {
        self.replica.ensure_following()?;
        self.ensure_level().await?;
        let in_doubt = self.trail.0.books.lock().await.tally.backlog().attempt().filter(|_| !self.is_refused);
        let attempt = match in_doubt {
            Some(attempt) => attempt,
            None => self.begin().await?,
        };
        let now = self.replica.env().now().wall;
        let batch = self.trail.0.books.lock().await.tally.backlog().encode(attempt, now).map_err(LogError::from)?;
        let log = self.replica.log();
        let appended = if attempt.epoch == log.epoch() { Some(log.append(&batch).await?) } else { None };
        let has_landed = match appended {
            Some(Appended::At { last, .. }) => {
                self.head = Some(last);
                true
            }
            _ => in_doubt.is_some() && self.has_landed(attempt, batch.id()).await?,
        };
        self.is_refused = !has_landed;
        if has_landed {
            let note_landing = |books: &mut Books| {
                let (change, ticket) = books.tally.landed();
                books.write(&[change]);
                ticket
            };
            let ticket = self.trail.with_books(note_landing).await;
            self.trail.0.progress.send_modify(|progress| {
                progress.appended = ticket;
                progress.stall = None;
            });
        }
        Ok(())
    }

    async fn ensure_level(&self) -> Result<(), Stall> {
        let is_high_enough = || self.replica.read().cluster.level() >= FormatLevel::TWO;
        if !is_high_enough() {
            let caught_up = self.replica.env().timeout(limits::CATCH_UP_TIME, self.replica.catch_up()).await;
            caught_up.unwrap_or(Err(LogError::Unavailable(Outage::Timeout)))?;
        }
        if is_high_enough() { Ok(()) } else { Err(Stall::Level) }
    }

    async fn begin(&mut self) -> Result<Attempt, LogError> {
        let after = match self.head.take() {
            Some(head) => head,
            None => self.replica.writer(Subject::Audit, self.service.clone()).prepare().await?,
        };
        let attempt = Attempt { epoch: self.replica.log().epoch(), after, seed: self.entropy.below(u64::MAX) };
        let store = move |books: &mut Books| {
            let changes = books.tally.begin(attempt);
            books.write(&changes);
            books.sync()
        };
        // A broken disk must not keep entries from the log, even though a crash could then repeat them.
        if let Err(error) = self.trail.with_books(store).await {
            tracing::warn!("the audit trail's spool cannot be written: {error}");
        }
        self.is_refused = false;
        Ok(attempt)
    }

    /// Looks in the history for an attempt that the log does not take any more. `id` is that of its first record. An
    /// attempt whose record has since expired or been lost counts as not landed, because the trail lacks it.
    async fn has_landed(&self, attempt: Attempt, id: RecordId) -> Result<bool, LogError> {
        let log = self.replica.log();
        let extent = log.extent().await?;
        let mut entries = self.replica.history().read(attempt.after, extent.last);
        loop {
            let delivery = match entries.next_skipping_holes(&mut Vec::new()).await {
                Ok(Some(delivery)) => delivery,
                Ok(None) => break,
                Err(HistoryError::Gap { first }) => {
                    entries = self.replica.history().read(first.previous(), extent.last);
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            if let Some(successor) = delivery.entries.iter().find(|entry| entry.subject == Subject::Audit) {
                return Ok(successor.record.id == id);
            }
        }
        // No later record was found. If the subject still ends at the fence, the attempt can yet land, and the refusal
        // came from a server that has lost its leadership. If the log has moved meanwhile, the search proves nothing.
        let last = log.last_on(Subject::Audit).await?;
        let can_land = attempt.epoch == log.epoch() && last == attempt.after;
        let has_moved = last > extent.last || log.extent().await?.first != extent.first;
        if can_land || has_moved { Err(LogError::Unavailable(Outage::NoLeader)) } else { Ok(false) }
    }
}
