//! The steps of a compaction, one call each.
//!
//! Until `LogCompacted` is appended, an attempt has only written blobs that nothing names. From then on the log itself
//! says what is left to do. So a compactor can be dropped between any two steps, or inside one, and another carries on.

use std::sync::Arc;
use std::time::Duration;

use orch_log::archive::{Archive, Packer};
use orch_log::{Appended, Extent, Log, LogError, Outage, Scope};
use orch_model::archive::{Catalog, Compacted, CompactionAttempt, Segment};
use orch_model::draft::{Draft, Proposal};
use orch_model::record::Stamp;
use orch_model::recovery::{Hole, Loss};
use orch_model::{Actor, Cursor, Delivery, Entropy, Entry, Epoch, Event, FormatLevel, Index, Now, Subject, Timestamp};
use orch_replica::History;
use orch_replica::base::{BlobWriter, write_base};
use orch_replica::history::{ArchiveStatus, Damages, HistoryError};

use orch_gc_core::compaction::{self as policy, Next, Policy, Situation};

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
    level: FormatLevel,
}

/// An attempt that is under way.
struct Job {
    attempt: CompactionAttempt,
    catalog: Catalog,
    /// With those that the catalog does not list, because their segments may yet be put back.
    holes: Vec<Hole>,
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
        let (noticed, swept, lookout, level) = Default::default();
        Self { log, history, policy, actor, entropy, job: None, noticed, swept, lookout, live_allocs: 0, level }
    }

    /// The more allocs are live, the more a base costs, and the larger the log may grow before it is worth one.
    pub fn allow_for(&mut self, live_allocs: usize) {
        self.live_allocs = live_allocs as u64;
    }

    /// A catalog that lists a hole takes a format level that not every control service may read yet.
    pub fn write_up_to(&mut self, level: FormatLevel) {
        self.level = level;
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

        let standing = self.history.archive_status().await?;
        let extent = self.log.extent().await?;
        let situation = self.survey(&standing, extent, now).await?;
        match self.policy.next(&situation, forced, now.wall) {
            Next::Rest => Ok(Step::Rested),
            Next::Purge => Ok(self.log.purge(standing.catalog.cut()).await.map(|()| Step::Purged)?),
            Next::Sweep => self.sweep(&standing).await,
            Next::Compact => {
                let attempt = CompactionAttempt::new(self.owner(&standing), standing.committed_at(), &mut self.entropy);
                let result = self.seal(attempt, &standing.catalog, extent.last, now.wall).await;
                self.settle(attempt, result).await
            }
        }
    }

    /// The epoch in the names of this log's blobs. A recovery keeps the archive, and so leaves that as it is.
    fn owner(&self, standing: &ArchiveStatus) -> Epoch {
        let last = standing.commit.as_ref().and_then(|commit| commit.compacted.catalog.name.attempt());
        last.map_or(self.log.epoch(), |attempt| attempt.epoch)
    }

    async fn survey(&mut self, standing: &ArchiveStatus, extent: Extent, now: Now) -> Result<Situation, HistoryError> {
        let (commit, cut) = (standing.committed_at(), standing.catalog.cut().index);
        if self.noticed.0 != commit {
            (self.noticed, self.lookout) = ((commit, now.steady), Lookout { read: cut, news: None });
        }
        let mut entries = self.history.read(self.lookout.read, extent.last);
        while self.lookout.news.is_none()
            && let Some(delivery) = entries.next_across(&mut Vec::new()).await?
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
            recovered: !standing.recoveries.is_empty(),
            log_bytes: extent.bytes,
            live_allocs: self.live_allocs,
        })
    }

    /// Copies the log into segments, up to the first batch boundary at or after `goal`.
    async fn seal(
        &self,
        attempt: CompactionAttempt,
        old: &Catalog,
        goal: Index,
        now: Timestamp,
    ) -> Result<(Step, Job), HistoryError> {
        let (archive, mut catalog) = (self.history.archive(), old.clone());
        let Damages { mut holes, bases: lost_bases, .. } = self.history.damages().await?;
        catalog.bases.retain(|base| !lost_bases.contains(&base.cut.index));
        let is_whole = |last: &Segment| holes.iter().all(|hole| hole.last <= last.after);
        let reopened = catalog.segments.pop_if(|last| self.policy.reopens(last, now) && is_whole(last));
        let mut scribe = BlobWriter::new(archive, Packer::for_segments(attempt, &catalog, now));
        if let Some(reopened) = reopened {
            scribe = scribe.push(archive.read_pack(&reopened.blob).await?.into()).await?;
        }
        let mut reached = old.cut();
        let mut reader = self.log.read(reached, Scope::All).await?;
        while reached.index < goal {
            let delivery = match reader.next().await {
                Err(LogError::Hole { first, last }) if self.level >= FormatLevel::TWO => {
                    Hole::new(first, last, Loss::State).add_to(&mut catalog.holes);
                    let cursor = Cursor { index: last, record: None };
                    reader = self.log.read(cursor, Scope::All).await?;
                    Delivery { entries: Vec::new(), cursor }
                }
                delivery => delivery?,
            };
            accepted_in(&delivery).for_each(|hole| hole.add_to(&mut catalog.holes));
            reached = delivery.cursor;
            scribe = scribe.push(delivery).await?;
        }
        catalog.segments.extend(scribe.finish().await?);
        catalog.holes.iter().for_each(|hole| hole.add_to(&mut holes));
        Ok((Step::Sealed, Job { attempt, catalog, holes, stage: Stage::Sealed }))
    }

    async fn advance(&self, job: Job, now: Timestamp) -> Result<(Step, Job), HistoryError> {
        let (archive, Job { attempt, mut catalog, holes, stage }) = (self.history.archive(), job);
        let (step, stage) = match stage {
            Stage::Sealed => {
                if let Some(last) = catalog.segments.last() {
                    let base = write_base(archive, attempt, &catalog, last).await?;
                    catalog.bases.push(base);
                }
                (Step::WroteBase, Stage::Based)
            }
            Stage::Based => {
                self.expire(attempt, &mut catalog, &holes, now).await?;
                policy::thin(&mut catalog, &holes);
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
        Ok((step, Job { attempt, catalog, holes, stage }))
    }

    /// Puts a base in the place of the segments that are past the retention.
    async fn expire(
        &self,
        attempt: CompactionAttempt,
        catalog: &mut Catalog,
        holes: &[Hole],
        now: Timestamp,
    ) -> Result<(), HistoryError> {
        let count = policy::replaceable(catalog, holes, self.policy.expired(&catalog.segments, now));
        let Some(last) = catalog.segments[..count].last() else { return Ok(()) };
        let start = match catalog.base_at(last.through.index) {
            Some(base) if base.cut == last.through => base.clone(),
            _ => write_base(self.history.archive(), attempt, catalog, last).await?,
        };
        catalog.anchor = Some(last.blob.sha256);
        catalog.segments.drain(..count);
        catalog.bases.retain(|base| base.cut.index > start.cut.index);
        catalog.holes.retain(|hole| hole.last > start.cut.index || hole.taints_state());
        catalog.start = Some(start);
        Ok(())
    }

    /// Keeps the job after a step that worked. After one that failed, it removes what the attempt has written.
    async fn settle(
        &mut self,
        attempt: CompactionAttempt,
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
        if self.history.archive_status().await?.committed_at() > attempt.parent { Ok(Step::Lost) } else { Err(error) }
    }

    /// Appends `LogCompacted`, on condition that `parent` is still the last one.
    ///
    /// An append that went unanswered needs no care. Either it lands before the next try reads `orch.gc`, or both expect
    /// the same index, and only one of them can land.
    async fn commit(&mut self, parent: Index, compacted: Arc<Compacted>, now: Timestamp) -> Result<Step, HistoryError> {
        let committed = Step::Committed { cut: compacted.cut };
        for _ in 0..COMMIT_ROUNDS {
            let ArchiveStatus { head, commit, .. } = self.history.archive_status().await?;
            match commit {
                Some(last) if last.compacted == compacted => return Ok(committed),
                Some(last) if last.index != parent => return Ok(Step::Lost),
                _ => {}
            }
            // A record that expects zero must say nothing.
            let opening = head == Index::ZERO;
            let events = if opening { Vec::new() } else { vec![Event::LogCompacted(Arc::clone(&compacted))] };
            let draft = Draft::from(Proposal { subject: Subject::Gc, actor: self.actor.clone(), cause: None, events });
            let batch = draft.encode(self.log.epoch(), head, now, &mut self.entropy).map_err(LogError::from)?;
            match self.log.append(&batch).await {
                Ok(Appended::At { .. }) if !opening => return Ok(committed),
                Ok(_) | Err(LogError::Unavailable(Outage::Busy)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(LogError::Unavailable(Outage::Busy).into())
    }

    async fn sweep(&mut self, standing: &ArchiveStatus) -> Result<Step, HistoryError> {
        if let Some(commit) = &standing.commit {
            let (store, own) = (self.history.archive().store(), &commit.compacted.catalog.name);
            for name in policy::garbage(store.list().await?, self.owner(standing), commit.index, own, &standing.catalog)
            {
                store.delete(&name).await?;
            }
        }
        self.swept = standing.committed_at();
        Ok(Step::Swept)
    }
}

fn accepted_in(delivery: &Delivery) -> impl Iterator<Item = &Hole> {
    delivery.entries.iter().flat_map(Entry::events).flat_map(|event| match event {
        Event::LogRecovered(recovery) => &recovery.holes[..],
        _ => &[],
    })
}
