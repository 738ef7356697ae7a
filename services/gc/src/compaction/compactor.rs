//! The steps of a compaction, one call each.
//!
//! Until `LogCompacted` is appended, an attempt has only written blobs that nothing names. From then on the log itself
//! says what is left to do. So a compactor can be dropped between any two steps, or inside one, and another carries on.

use std::sync::Arc;
use std::time::Duration;

use orch_events::archive::{Archive, Attempt, Catalog, Compacted, Packer};
use orch_events::log::{Appended, Draft, Extent, Log, LogError, Outage, Proposal, Scope};
use orch_events::record::Stamp;
use orch_events::{Actor, Entropy, Event, Index, Now, Subject, Timestamp};
use orch_projections::History;
use orch_projections::compaction::{Scribe, write_base};
use orch_projections::history::{HistoryError, Standing};

use super::policy::{self, Next, Policy, Situation};

/// How often one step tries to append, while other records on `orch.gc` get in first.
const COMMIT_ROUNDS: usize = 16;

/// What a call to [`Compactor::step`] did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Sealed,
    WroteBase,
    AppliedRetention,
    ReadBack,
    Committed {
        cut: Index,
    },
    /// Another gc service committed first.
    Lost,
    Purged,
    Swept,
    /// There is nothing to do for now.
    Rested,
}

/// It sets no timer and spawns nothing, so on a log and an archive in memory every step is ready at once.
pub struct Compactor {
    log: Arc<dyn Log>,
    history: History,
    policy: Policy,
    actor: Actor,
    entropy: Entropy,
    job: Option<Job>,
    /// The last commit that was seen, and when, by the steady clock.
    noticed: (Index, Duration),
    /// The commit after which the archive was last swept.
    swept: Index,
    lookout: Lookout,
    live_allocs: u64,
}

/// An attempt that is under way.
struct Job {
    attempt: Attempt,
    catalog: Catalog,
    stage: Stage,
}

enum Stage {
    Sealed,
    Based,
    Trimmed,
    Checked(Arc<Compacted>),
}

/// What is known of the log after the cut.
#[derive(Default)]
struct Lookout {
    read: Index,
    news: Option<Stamp>,
}

impl Compactor {
    pub fn new(log: Arc<dyn Log>, archive: Archive, policy: Policy, actor: Actor, entropy: Entropy) -> Self {
        let history = History::new(Arc::clone(&log), archive);
        let (noticed, swept, lookout) = Default::default();
        Self { log, history, policy, actor, entropy, job: None, noticed, swept, lookout, live_allocs: 0 }
    }

    /// The more allocs are live, the more a base costs, and the larger the log may grow before it is worth one.
    pub fn allow_for(&mut self, live_allocs: usize) {
        self.live_allocs = live_allocs as u64;
    }

    /// Takes the next step. With `forced`, [`Step::Rested`] means that every event up to that index has left the log.
    ///
    /// After an error it can simply be called again.
    pub async fn step(&mut self, now: Now, forced: Option<Index>) -> Result<Step, HistoryError> {
        if let Some(Job { attempt, stage: Stage::Checked(compacted), .. }) = &self.job {
            // The job outlives a failure here, because its record may have landed.
            let step = self.commit(attempt.parent, Arc::clone(compacted), now.wall).await?;
            (self.job, self.swept) = (None, Index::ZERO);
            return Ok(step);
        }
        if let Some(job) = self.job.take() {
            let attempt = job.attempt;
            let result = self.advance(job, now.wall).await;
            return self.settle(attempt, result).await;
        }

        let standing = self.history.standing().await?;
        let extent = self.log.extent().await?;
        let situation = self.survey(&standing, extent, now).await?;
        match self.policy.next(&situation, forced, now.wall) {
            Next::Rest => Ok(Step::Rested),
            Next::Purge => Ok(self.log.purge(standing.catalog.cut()).await.map(|()| Step::Purged)?),
            Next::Sweep => self.sweep(&standing).await,
            Next::Compact => {
                let attempt = Attempt::new(self.log.epoch(), standing.committed_at(), &mut self.entropy);
                let result = self.seal(attempt, &standing.catalog, extent.last, now.wall).await;
                self.settle(attempt, result).await
            }
        }
    }

    async fn survey(&mut self, standing: &Standing, extent: Extent, now: Now) -> Result<Situation, HistoryError> {
        let (commit, cut) = (standing.committed_at(), standing.catalog.cut().index);
        if self.noticed.0 != commit {
            (self.noticed, self.lookout) = ((commit, now.steady), Lookout { read: cut, news: None });
        }
        let mut entries = self.history.read(self.lookout.read, extent.last);
        while self.lookout.news.is_none()
            && let Some(delivery) = entries.next().await?
        {
            let is_news = |event: &Event| !matches!(event, Event::LogCompacted(_));
            let first = delivery.entries.iter().find(|entry| entry.events().any(is_news));
            // A writer whose clock is ahead must not put the compaction off.
            let news = first.map(|entry| Stamp { index: entry.index, time: entry.record.time.min(now.wall) });
            self.lookout = Lookout { read: delivery.cursor.index, news };
        }
        Ok(Situation {
            unpurged_for: (extent.first <= cut).then(|| now.steady.saturating_sub(self.noticed.1)),
            swept: self.swept == commit,
            news: self.lookout.news,
            log_bytes: extent.bytes,
            live_allocs: self.live_allocs,
        })
    }

    /// Copies the log into segments, up to the first batch boundary at or after `goal`.
    async fn seal(
        &self,
        attempt: Attempt,
        old: &Catalog,
        goal: Index,
        now: Timestamp,
    ) -> Result<(Step, Job), HistoryError> {
        let (archive, mut catalog) = (self.history.archive(), old.clone());
        let reopened = catalog.segments.pop_if(|last| self.policy.reopens(last, now));
        let mut scribe = Scribe::new(archive, Packer::for_segments(attempt, &catalog, now));
        if let Some(reopened) = reopened {
            scribe = scribe.push(archive.read_pack(&reopened.blob).await?.into()).await?;
        }
        let mut reached = old.cut().index;
        let mut reader = self.log.read(old.cut(), Scope::All).await?;
        while reached < goal {
            let delivery = reader.next().await?;
            reached = delivery.cursor.index;
            scribe = scribe.push(delivery).await?;
        }
        catalog.segments.extend(scribe.finish().await?);
        Ok((Step::Sealed, Job { attempt, catalog, stage: Stage::Sealed }))
    }

    async fn advance(&self, job: Job, now: Timestamp) -> Result<(Step, Job), HistoryError> {
        let (archive, Job { attempt, mut catalog, stage }) = (self.history.archive(), job);
        let (step, stage) = match stage {
            Stage::Sealed => {
                if let Some(last) = catalog.segments.last() {
                    let base = write_base(archive, attempt, &catalog, last).await?;
                    catalog.bases.push(base);
                }
                (Step::WroteBase, Stage::Based)
            }
            Stage::Based => {
                self.expire(attempt, &mut catalog, now).await?;
                policy::thin(&mut catalog);
                (Step::AppliedRetention, Stage::Trimmed)
            }
            Stage::Trimmed | Stage::Checked(_) => {
                let compacted = archive.write_catalog(attempt, &catalog).await?;
                let stored = archive.read_catalog(&compacted.catalog).await?;
                for blob in stored.blobs().filter(|blob| blob.name.attempt() == Some(attempt)) {
                    archive.read_pack(blob).await?;
                }
                (Step::ReadBack, Stage::Checked(Arc::new(compacted)))
            }
        };
        Ok((step, Job { attempt, catalog, stage }))
    }

    /// Puts a base in the place of the segments that are past the retention.
    async fn expire(&self, attempt: Attempt, catalog: &mut Catalog, now: Timestamp) -> Result<(), HistoryError> {
        let count = self.policy.expired(&catalog.segments, now);
        let Some(last) = catalog.segments[..count].last() else { return Ok(()) };
        let start = match catalog.base_at(last.through.index) {
            Some(base) if base.cut == last.through => base.clone(),
            _ => write_base(self.history.archive(), attempt, catalog, last).await?,
        };
        catalog.anchor = Some(last.blob.sha256);
        catalog.segments.drain(..count);
        catalog.bases.retain(|base| base.cut.index > start.cut.index);
        catalog.start = Some(start);
        Ok(())
    }

    /// Keeps the job after a step that worked. After one that failed, it removes what the attempt has written.
    async fn settle(
        &mut self,
        attempt: Attempt,
        result: Result<(Step, Job), HistoryError>,
    ) -> Result<Step, HistoryError> {
        let error = match result {
            Ok((step, job)) => {
                self.job = Some(job);
                return Ok(step);
            }
            Err(error) => error,
        };
        // What this fails to remove goes with the sweep after the next commit.
        let store = self.history.archive().store();
        for name in store.list().await.unwrap_or_default() {
            if name.attempt() == Some(attempt) && store.delete(&name).await.is_err() {
                break;
            }
        }
        // The winner purges the records, and sweeps the blobs, that a loser is still reading. So a missing blob is damage
        // only once the log has said that nobody won.
        if self.history.standing().await?.committed_at() > attempt.parent { Ok(Step::Lost) } else { Err(error) }
    }

    /// Appends `LogCompacted`, on condition that `parent` is still the last one.
    ///
    /// An append that went unanswered needs no care. Either it lands before the next try reads `orch.gc`, or both expect
    /// the same index, and only one of them can land.
    async fn commit(&mut self, parent: Index, compacted: Arc<Compacted>, now: Timestamp) -> Result<Step, HistoryError> {
        let committed = Step::Committed { cut: compacted.cut };
        for _ in 0..COMMIT_ROUNDS {
            let Standing { head, commit, .. } = self.history.standing().await?;
            match commit {
                Some(last) if last.compacted == compacted => return Ok(committed),
                Some(last) if last.index != parent => return Ok(Step::Lost),
                _ => {}
            }
            // A record that expects zero must say nothing.
            let opening = head == Index::ZERO;
            let events = if opening { Vec::new() } else { vec![Event::LogCompacted(Arc::clone(&compacted))] };
            let draft = Draft::from(Proposal { subject: Subject::Gc, actor: self.actor.clone(), cause: None, events });
            let batch = draft.seal(self.log.epoch(), head, now, &mut self.entropy).map_err(LogError::from)?;
            match self.log.append(&batch).await {
                Ok(Appended::At { .. }) if !opening => return Ok(committed),
                Ok(_) | Err(LogError::Unavailable(Outage::Busy)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(LogError::Unavailable(Outage::Busy).into())
    }

    async fn sweep(&mut self, standing: &Standing) -> Result<Step, HistoryError> {
        if let Some(commit) = &standing.commit {
            let (store, own) = (self.history.archive().store(), &commit.compacted.catalog.name);
            for name in policy::garbage(store.list().await?, self.log.epoch(), commit.index, own, &standing.catalog) {
                store.delete(&name).await?;
            }
        }
        self.swept = standing.committed_at();
        Ok(Step::Swept)
    }
}
