//! The decisions of compaction: when to run, what to do next, and what the archive keeps.
//!
//! The archive stores *blobs*: segments, the parts of bases, and catalogs. A compaction writes its blobs, *commits* by
//! appending a `LogCompacted` event that names the new catalog, and then *purges* the archived records from the hot
//! log.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::archive::{BlobName, Catalog, Segment};
use orch_model::record::Stamp;
use orch_model::recovery::{Hole, Loss};
use orch_model::{Epoch, Index, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Records stay in the hot log for this long after they are archived, because nodes cannot read the archive and may not
/// have received them yet.
pub const PURGE_DELAY: Duration = Duration::from_secs(5);

/// About how many bytes of the log a live alloc's events take. Compacting those would only move them into a base.
const LIVE_ALLOC_BYTES: u64 = 1 << 10;

/// A segment below this size is rewritten together with the next records, so that a quiet cluster does not pile up tiny
/// segments.
const SMALL_SEGMENT_BYTES: u64 = 1 << 20;

/// A base between the first and the last is only a shortcut for reading history. It is kept if the segments since the
/// previous base take this many times its size, and at least `SHORTCUT_BYTES`.
const SHORTCUT_RATIO: u64 = 2;
const SHORTCUT_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    /// Compact once the log holds an event that is this old and not yet archived.
    pub after: Duration,
    /// Compact once the log is this much larger than its live allocs need.
    pub bytes: u64,
    /// The least time for which history is kept. `None` keeps it for ever.
    pub retention: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { after: Duration::from_secs(10 * 60), bytes: 32 << 20, retention: Some(30 * DAY) }
    }
}

/// The state of the log and the archive between two compactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Situation {
    /// For how long the hot log has been seen to hold records that are archived already. `None` if it holds none.
    pub unpurged_for: Option<Duration>,
    /// Whether the blobs that the last `LogCompacted` made useless have been deleted.
    pub is_garbage_deleted: bool,
    /// The first record after the cut that holds any event other than `LogCompacted`.
    pub first_pending: Option<Stamp>,
    /// Whether the hot log holds a `LogRecovered` event that is not archived yet. That calls for a compaction at once,
    /// which writes a new base and purges the part of the log that has the holes.
    pub recovered: bool,
    pub log_bytes: u64,
    pub live_allocs: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Purge,
    DeleteGarbage,
    Compact,
    Wait,
}

impl Policy {
    /// Returns what to do next. If `forced` is set, everything up to that index is compacted at once, whatever its age
    /// and size.
    pub fn next(&self, situation: &Situation, forced: Option<Index>, now: Timestamp) -> Next {
        let spare_bytes = situation.log_bytes.saturating_sub(situation.live_allocs * LIVE_ALLOC_BYTES);
        let due = |first_pending: Stamp| match forced {
            Some(goal) => first_pending.index <= goal,
            None => situation.recovered || now.since(first_pending.time) >= self.after || spare_bytes >= self.bytes,
        };
        match situation.unpurged_for {
            Some(waited) if forced.is_some() || waited >= PURGE_DELAY => Next::Purge,
            Some(_) => Next::Wait,
            None if !situation.is_garbage_deleted => Next::DeleteGarbage,
            None if situation.first_pending.is_some_and(due) => Next::Compact,
            None => Next::Wait,
        }
    }

    /// Whether the archive's last segment is to be rewritten, with the new records added.
    pub fn reopens(&self, last: &Segment, now: Timestamp) -> bool {
        last.plain_bytes < SMALL_SEGMENT_BYTES && now.since(last.from) < self.slack()
    }

    /// How many of the oldest segments are to be removed.
    pub fn expired(&self, segments: &[Segment], now: Timestamp) -> usize {
        let Some(retention) = self.retention else { return 0 };
        let age = |segment: &Segment| now.since(segment.until);
        // Removing segments means writing a new base for history to start from. To do that seldom, nothing is removed
        // until the oldest segment has exceeded the retention by the slack.
        if segments.first().is_none_or(|oldest| age(oldest) < retention.saturating_add(self.slack())) {
            return 0;
        }
        segments.iter().take_while(|segment| age(segment) >= retention).count()
    }

    /// How much longer than the retention history may be kept: a sixteenth of the retention, and at most a day.
    fn slack(&self) -> Duration {
        self.retention.map_or(DAY, |retention| DAY.min(retention / 16))
    }
}

/// Returns how many of the oldest segments can be replaced with a base, given that `expired` of them are past the
/// retention. A base is built by folding segments, so none can be built across a segment that the archive has lost.
/// Such a hole is therefore removed only together with all segments up to an existing base after it.
pub fn replaceable(catalog: &Catalog, holes: &[Hole], expired: usize) -> usize {
    let can_get_a_base = |last: &Segment| {
        let nearest = catalog.base_at(last.through.index);
        let covered = nearest.map_or(Index::ZERO, |base| base.cut.index);
        let is_start = nearest.is_some() && nearest == catalog.start.as_ref();
        let prevents_base =
            |hole: &Hole| (hole.last > covered || is_start && hole.last == covered) && hole.first <= last.through.index;
        !holes.iter().any(|hole| hole.loss == Loss::History && prevents_base(hole))
    };
    catalog.segments[..expired].iter().rposition(can_get_a_base).map_or(0, |last| last + 1)
}

/// Drops the bases that are not worth their space. The starting base and the last base always stay, and so does the
/// first base after a hole.
pub fn thin_bases(catalog: &mut Catalog, holes: &[Hole]) {
    let Catalog { bases, segments, .. } = catalog;
    let last = bases.last().map(|base| base.cut);
    let mut segments = segments.iter().peekable();
    let mut segment_bytes = 0;
    let mut last_kept = Index::ZERO;
    bases.retain(|base| {
        while let Some(segment) = segments.next_if(|segment| segment.through.index <= base.cut.index) {
            segment_bytes += segment.blob.bytes;
        }
        let follows_a_hole = holes.iter().any(|hole| last_kept < hole.last && hole.last <= base.cut.index);
        let worthwhile = follows_a_hole || segment_bytes >= SHORTCUT_BYTES.max(SHORTCUT_RATIO * base.bytes());
        if worthwhile {
            segment_bytes = 0;
            last_kept = base.cut.index;
        }
        worthwhile || Some(base.cut) == last
    });
}

/// Returns those of the `stored` blobs that can be deleted, because neither `catalog` nor any later catalog can name
/// them. `commit` is the index of the `LogCompacted` that committed `catalog`, and `own` is the blob that holds
/// `catalog` itself.
///
/// A later catalog names only blobs of this one, and blobs of compaction attempts that build on this commit or a later
/// one. So the result is safe however stale `catalog` is, and whatever another gc service is doing.
pub fn garbage(stored: Vec<BlobName>, epoch: Epoch, commit: Index, own: &BlobName, catalog: &Catalog) -> Vec<BlobName> {
    let named: BTreeSet<&BlobName> = catalog.blobs().map(|blob| &blob.name).chain([own]).collect();
    let is_from_finished_attempt =
        |name: &BlobName| name.attempt().is_some_and(|attempt| attempt.epoch == epoch && attempt.parent < commit);
    stored.into_iter().filter(|name| is_from_finished_attempt(name) && !named.contains(name)).collect()
}

#[cfg(test)]
mod tests {
    use orch_model::archive::{Base, Blob, CompactionAttempt};
    use orch_model::{Cursor, Entropy};

    use super::*;

    fn name(epoch: u128, parent: u64, part: usize) -> BlobName {
        CompactionAttempt::new(Epoch::from_u128(epoch), Index(parent), &mut Entropy::from_seed(1))
            .name_base(Index(1), part)
    }

    #[test]
    fn intermediate_bases_never_take_more_space_than_the_segments() {
        let blob = |bytes| Blob { bytes, ..Blob::describe(name(1, 0, 0), b"") };
        let mut catalog = Catalog::default();
        let time = Timestamp::default();
        for index in 1..=100 {
            let after = Index(index - 1);
            let through = Cursor { index: Index(index), record: None };
            let from = time;
            let until = time;
            catalog.segments.push(Segment {
                blob: blob(1 << 20),
                after,
                through,
                plain_bytes: 0,
                from,
                until,
                clock: None,
            });
            catalog.bases.push(Base { cut: through, time, parts: vec![blob(15 << 20)] });
            thin_bases(&mut catalog, &[]);
        }
        assert_eq!(catalog.bases.iter().map(|base| base.cut.index.0).collect::<Vec<_>>(), [30, 60, 90, 100]);
    }

    #[test]
    fn blobs_of_another_log_or_of_an_attempt_that_can_still_commit_are_not_garbage() {
        let own = name(1, 5, 0);
        let superseded = name(1, 5, 1);
        let under_way = name(1, 9, 0);
        let another_logs = name(2, 5, 1);
        let not_a_blob = BlobName::try_from("notes".to_owned()).unwrap();
        let stored = vec![own.clone(), superseded.clone(), under_way, another_logs, not_a_blob];
        assert_eq!(garbage(stored, Epoch::from_u128(1), Index(9), &own, &Catalog::default()), [superseded]);
    }
}
