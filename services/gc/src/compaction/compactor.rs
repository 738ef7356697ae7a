//! The steps of a compaction, one for each call.
//!
//! A compaction *attempt* writes *blobs* (segments, a base and a catalog) to the archive, and then *commits* by
//! appending `LogCompacted`. Before the commit, no reader uses those blobs. After it, the log itself shows what is left
//! to do: purge the archived records, and delete the unused blobs. So a compactor can be dropped between any two steps,
//! or inside one, and another can carry on.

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
use orch_runtime::Meter;

use orch_gc_core::compaction::{self as policy, Next, Policy, Situation};

/// How many times one step tries to append `LogCompacted`. A try is refused if another record reaches `orch.gc` first.
const COMMIT_TRIES: usize = 16;

/// What a call to [`Compactor::step`] did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    WroteSegments,
    WroteBase,
    AppliedRetention,
    /// The catalog was written, and the new blobs were read back and verified.
    ReadBack,
    Committed {
        cut: Index,
    },
    /// Another gc service committed first.
    LostRace,
    Purged,
    /// The blobs that no catalog can name any more were deleted.
    DeletedGarbage,
    /// There is nothing to do for now.
    Idle,
}

/// Compacts a log, one step at a time. It sets no timer and spawns nothing, so with a log and an archive in memory
/// every step is ready at once.
pub struct Compactor {
    log: Arc<dyn Log>,
    history: History,
    policy: Policy,
    actor: Actor,
    entropy: Entropy,
    running: Option<RunningAttempt>,
    /// The index of the last commit that was seen, and when it was first seen, on the steady clock.
    last_commit_seen: (Index, Duration),
    /// The commit after which the archive's garbage was last deleted.
    garbage_deleted_at: Index,
    pending_scan: PendingScan,
    live_allocs: u64,
    level: FormatLevel,
}

/// A compaction attempt that is in progress.
struct RunningAttempt {
    attempt: CompactionAttempt,
    catalog: Catalog,
    /// Every known hole. That includes segments that are missing from the archive, which the catalog does not list as
    /// holes because an operator may still put them back.
    holes: Vec<Hole>,
    stage: Stage,
}

/// The last step that an attempt has finished.
enum Stage {
    WroteSegments,
    WroteBase,
    AppliedRetention,
    Verified(Arc<Compacted>),
}

/// The search for the first record after the cut that is worth compacting.
#[derive(Default)]
struct PendingScan {
    /// How far the log has been searched.
    read: Index,
    first_pending: Option<Stamp>,
}

impl Compactor {
    pub fn new(log: Arc<dyn Log>, archive: Archive, policy: Policy, actor: Actor, entropy: Entropy) -> Self {
        let history = History::new(Arc::clone(&log), archive);
        Self {
            log,
            history,
            policy,
            actor,
            entropy,
            running: None,
            last_commit_seen: (Index::ZERO, Duration::ZERO),
            garbage_deleted_at: Index::ZERO,
            pending_scan: PendingScan::default(),
            live_allocs: 0,
            level: FormatLevel::default(),
        }
    }

    /// Sets the number of live allocs. The more there are, the more a base costs, so the larger the log may grow before
    /// it is compacted.
    pub fn set_live_allocs(&mut self, live_allocs: usize) {
        self.live_allocs = live_allocs as u64;
    }

    /// Sets the cluster's format level. A catalog may list holes only from level 2 on, so below that a hole in the log
    /// makes compaction fail.
    pub fn set_format_level(&mut self, level: FormatLevel) {
        self.level = level;
    }

    /// Takes the next step. If `forced` is set, everything up to that index is compacted whatever its age, and
    /// [`Step::Idle`] means that this is done.
    ///
    /// After an error it can simply be called again.
    pub async fn step(&mut self, now: Now, forced: Option<Index>) -> Result<Step, HistoryError> {
        if let Some(RunningAttempt { attempt, stage: Stage::Verified(compacted), .. }) = &self.running {
            // The attempt is kept after a failure here, because its `LogCompacted` may have reached the log.
            let step = self.commit(attempt.parent, Arc::clone(compacted), now.wall).await?;
            self.running = None;
            self.garbage_deleted_at = Index::ZERO;
            return Ok(step);
        }
        if let Some(running) = self.running.take() {
            let attempt = running.attempt;
            let result = self.advance(running, now.wall).await;
            return self.keep_or_abandon(attempt, result).await;
        }

        let status = self.history.archive_status().await?;
        let extent = self.log.extent().await?;
        let situation = self.gather_situation(&status, extent, now).await?;
        match self.policy.next(&situation, forced, now.wall) {
            Next::Wait => Ok(Step::Idle),
            Next::Purge => Ok(self.log.purge(status.catalog.cut()).await.map(|()| Step::Purged)?),
            Next::DeleteGarbage => self.delete_garbage(&status).await,
            Next::Compact => {
                let attempt =
                    CompactionAttempt::new(self.archive_epoch(&status), status.committed_at(), &mut self.entropy);
                let result = self.write_segments(attempt, &status.catalog, extent.last, now.wall).await;
                self.keep_or_abandon(attempt, result).await
            }
        }
    }

    /// The epoch in the names of this log's blobs. A recovery gives the log a new epoch but keeps the archive, so blobs
    /// go on using the epoch of the last catalog.
    fn archive_epoch(&self, status: &ArchiveStatus) -> Epoch {
        let last = status.commit.as_ref().and_then(|commit| commit.compacted.catalog.name.attempt());
        last.map_or(self.log.epoch(), |attempt| attempt.epoch)
    }

    async fn gather_situation(
        &mut self,
        status: &ArchiveStatus,
        extent: Extent,
        now: Now,
    ) -> Result<Situation, HistoryError> {
        let commit = status.committed_at();
        let cut = status.catalog.cut().index;
        if self.last_commit_seen.0 != commit {
            self.last_commit_seen = (commit, now.steady);
            self.pending_scan = PendingScan { read: cut, first_pending: None };
        }
        let mut entries = self.history.read(self.pending_scan.read, extent.last);
        while self.pending_scan.first_pending.is_none()
            && let Some(delivery) = entries.next_skipping_holes(&mut Vec::new()).await?
        {
            let is_worth_compacting = |event: &Event| !matches!(event, Event::LogCompacted(_));
            let first = delivery.entries.iter().find(|entry| entry.events().any(is_worth_compacting));
            // The time is capped, so that a writer whose clock is ahead cannot put the compaction off.
            let first_pending = first.map(|entry| Stamp { index: entry.index, time: entry.record.time.min(now.wall) });
            self.pending_scan = PendingScan { read: delivery.cursor.index, first_pending };
        }
        Ok(Situation {
            unpurged_for: (extent.first <= cut).then(|| now.steady.saturating_sub(self.last_commit_seen.1)),
            is_garbage_deleted: self.garbage_deleted_at == commit,
            first_pending: self.pending_scan.first_pending,
            recovered: !status.recoveries.is_empty(),
            log_bytes: extent.bytes,
            live_allocs: self.live_allocs,
        })
    }

    /// Copies the log into segments, up to the first batch boundary at or after `goal`.
    async fn write_segments(
        &self,
        attempt: CompactionAttempt,
        old: &Catalog,
        goal: Index,
        now: Timestamp,
    ) -> Result<(Step, RunningAttempt), HistoryError> {
        let archive = self.history.archive();
        let mut catalog = old.clone();
        let Damages { mut holes, bases: lost_bases, .. } = self.history.damages().await?;
        catalog.bases.retain(|base| !lost_bases.contains(&base.cut.index));
        let is_intact = |last: &Segment| holes.iter().all(|hole| hole.last <= last.after);
        let reopened = catalog.segments.pop_if(|last| self.policy.reopens(last, now) && is_intact(last));
        let mut writer = BlobWriter::new(archive, Packer::for_segments(attempt, &catalog, now));
        if let Some(reopened) = reopened {
            writer = writer.push(archive.read_decoded(&reopened.blob).await?.into()).await?;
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
            for hole in accepted_holes(&delivery) {
                hole.add_to(&mut catalog.holes);
            }
            reached = delivery.cursor;
            writer = writer.push(delivery).await?;
        }
        catalog.segments.extend(writer.finish().await?);
        for hole in catalog.holes.iter() {
            hole.add_to(&mut holes);
        }
        Ok((Step::WroteSegments, RunningAttempt { attempt, catalog, holes, stage: Stage::WroteSegments }))
    }

    async fn advance(&self, running: RunningAttempt, now: Timestamp) -> Result<(Step, RunningAttempt), HistoryError> {
        let archive = self.history.archive();
        let RunningAttempt { attempt, mut catalog, holes, stage } = running;
        let (step, stage) = match stage {
            Stage::WroteSegments => {
                if let Some(last) = catalog.segments.last() {
                    let base = write_base(archive, attempt, &catalog, last).await?;
                    catalog.bases.push(base);
                }
                (Step::WroteBase, Stage::WroteBase)
            }
            Stage::WroteBase => {
                self.expire(attempt, &mut catalog, &holes, now).await?;
                policy::thin_bases(&mut catalog, &holes);
                (Step::AppliedRetention, Stage::AppliedRetention)
            }
            Stage::AppliedRetention | Stage::Verified(_) => {
                let compacted = archive.write_catalog(attempt, &catalog).await?;
                let stored = archive.read_catalog(&compacted.catalog).await?;
                for blob in stored.blobs().filter(|blob| blob.name.attempt() == Some(attempt)) {
                    archive.read_decoded(blob).await?;
                }
                (Step::ReadBack, Stage::Verified(Arc::new(compacted)))
            }
        };
        Ok((step, RunningAttempt { attempt, catalog, holes, stage }))
    }

    /// Replaces the segments that are past the retention with a base.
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
        let hash = catalog.hash_at_origin();
        let hash = self.history.extend_hash(hash, start.cut.index, &mut Vec::new(), &Meter::default()).await?;
        catalog.expired = Some(hash);
        catalog.anchor = Some(last.blob.sha256);
        catalog.segments.drain(..count);
        catalog.bases.retain(|base| base.cut.index > start.cut.index);
        catalog.holes.retain(|hole| hole.last > start.cut.index || hole.taints_state());
        catalog.start = Some(start);
        Ok(())
    }

    /// Keeps the attempt after a step that succeeded. After a step that failed, it deletes the blobs that the attempt
    /// has written.
    async fn keep_or_abandon(
        &mut self,
        attempt: CompactionAttempt,
        result: Result<(Step, RunningAttempt), HistoryError>,
    ) -> Result<Step, HistoryError> {
        let error = match result {
            Ok((step, running)) => {
                self.running = Some(running);
                return Ok(step);
            }
            Err(error) => error,
        };
        // Whatever this fails to delete is deleted as garbage after the next commit.
        let store = self.history.archive().store();
        for name in store.list().await.unwrap_or_default() {
            if name.attempt() == Some(attempt) && store.delete(&name).await.is_err() {
                break;
            }
        }
        // If another attempt has won, it purges the records and deletes the blobs that this one was still reading. So a
        // missing blob is damage only if the log shows that no attempt has won.
        if self.history.archive_status().await?.committed_at() > attempt.parent {
            Ok(Step::LostRace)
        } else {
            Err(error)
        }
    }

    /// Appends `LogCompacted`, on condition that the one at the index `parent` is still the latest.
    ///
    /// It is safe to try again after an append that got no reply. If that append is in the log by then, the next try
    /// finds it. If not, both are fenced on the same index, so only one of them can be stored.
    async fn commit(&mut self, parent: Index, compacted: Arc<Compacted>, now: Timestamp) -> Result<Step, HistoryError> {
        let committed = Step::Committed { cut: compacted.cut };
        for _ in 0..COMMIT_TRIES {
            let ArchiveStatus { head, commit, .. } = self.history.archive_status().await?;
            match commit {
                Some(last) if last.compacted == compacted => return Ok(committed),
                Some(last) if last.index != parent => return Ok(Step::LostRace),
                _ => {}
            }
            // If `orch.gc` is empty, the append has to expect index zero. A purge resets a subject to zero, so that
            // proves nothing about what the writer has seen, and such a record must hold no events. An empty record
            // therefore goes first, and the next try appends the event.
            let is_subject_empty = head == Index::ZERO;
            let events = if is_subject_empty { Vec::new() } else { vec![Event::LogCompacted(Arc::clone(&compacted))] };
            let draft = Draft::from(Proposal {
                subject: Subject::Gc,
                actor: self.actor.clone(),
                sender: None,
                cause: None,
                events,
            });
            let batch = draft.encode(self.log.epoch(), head, now, &mut self.entropy).map_err(LogError::from)?;
            match self.log.append(&batch).await {
                Ok(Appended::At { .. }) if !is_subject_empty => return Ok(committed),
                Ok(_) | Err(LogError::Unavailable(Outage::Busy)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(LogError::Unavailable(Outage::Busy).into())
    }

    async fn delete_garbage(&mut self, status: &ArchiveStatus) -> Result<Step, HistoryError> {
        if let Some(commit) = &status.commit {
            let store = self.history.archive().store();
            let catalog_name = &commit.compacted.catalog.name;
            for name in policy::garbage(
                store.list().await?,
                self.archive_epoch(status),
                commit.index,
                catalog_name,
                &status.catalog,
            ) {
                store.delete(&name).await?;
            }
        }
        self.garbage_deleted_at = status.committed_at();
        Ok(Step::DeletedGarbage)
    }
}

/// The holes that an operator has accepted in the `LogRecovered` events of `delivery`.
fn accepted_holes(delivery: &Delivery) -> impl Iterator<Item = &Hole> {
    delivery.entries.iter().flat_map(Entry::events).flat_map(|event| match event {
        Event::LogRecovered(recovery) => &recovery.holes[..],
        _ => &[],
    })
}
