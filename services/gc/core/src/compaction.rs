//! What compaction decides: when to run, what to do next, and what the archive keeps.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::archive::{BlobName, Catalog, Segment};
use orch_model::record::Stamp;
use orch_model::recovery::{Hole, Loss};
use orch_model::{Epoch, Index, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A node reads only the log, so records stay there for this long after they are archived.
pub const LINGER: Duration = Duration::from_secs(5);

/// About what the events that a live alloc rests on take in the log. Compacting those would only move them.
const LIVE_ALLOC_BYTES: u64 = 1 << 10;

/// A segment below this size is sealed again with what follows it, so a quiet cluster does not pile up tiny ones.
const SMALL_SEGMENT_BYTES: u64 = 1 << 20;

/// A base is kept as a shortcut only past segments that take this many times its own size, and at least this much.
const SHORTCUT_RATIO: u64 = 2;
const SHORTCUT_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    /// Compact once the log holds an event that is this old and not yet archived.
    pub after: Duration,
    /// Compact once the log takes this much more than its live allocs need.
    pub bytes: u64,
    /// How long history is kept at least. `None` is for ever.
    pub retention: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { after: Duration::from_secs(10 * 60), bytes: 32 << 20, retention: Some(30 * DAY) }
    }
}

/// How things stand between two compactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Situation {
    /// For how long the log has been seen to hold records that are archived.
    pub unpurged_for: Option<Duration>,
    /// Whether the archive has been cleared of what the last `LogCompacted` made useless.
    pub swept: bool,
    /// The first record after the cut that says more than that the log was compacted.
    pub news: Option<Stamp>,
    /// Whether a recovery is not archived yet. It asks for a new base, and for the holes to leave the log.
    pub recovered: bool,
    pub log_bytes: u64,
    pub live_allocs: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Purge,
    Sweep,
    Compact,
    Rest,
}

impl Policy {
    /// With `forced`, everything up to that index is to be compacted at once, and nothing else matters.
    pub fn next(&self, situation: &Situation, forced: Option<Index>, now: Timestamp) -> Next {
        let spare_bytes = situation.log_bytes.saturating_sub(situation.live_allocs * LIVE_ALLOC_BYTES);
        let due = |news: Stamp| match forced {
            Some(goal) => news.index <= goal,
            None => situation.recovered || now.since(news.time) >= self.after || spare_bytes >= self.bytes,
        };
        match situation.unpurged_for {
            Some(waited) if forced.is_some() || waited >= LINGER => Next::Purge,
            Some(_) => Next::Rest,
            None if !situation.swept => Next::Sweep,
            None if situation.news.is_some_and(due) => Next::Compact,
            None => Next::Rest,
        }
    }

    /// Whether the archive's last segment is to be sealed again, with the new records added.
    pub fn reopens(&self, last: &Segment, now: Timestamp) -> bool {
        last.plain_bytes < SMALL_SEGMENT_BYTES && now.since(last.from) < self.slack()
    }

    /// How many of the oldest segments are to go.
    pub fn expired(&self, segments: &[Segment], now: Timestamp) -> usize {
        let Some(retention) = self.retention else { return 0 };
        let age = |segment: &Segment| now.since(segment.until);
        // Each removal costs a new starting base, so they wait until there is a slack's worth.
        if segments.first().is_none_or(|oldest| age(oldest) < retention.saturating_add(self.slack())) {
            return 0;
        }
        segments.iter().take_while(|segment| age(segment) >= retention).count()
    }

    /// The precision with which the retention is kept to.
    fn slack(&self) -> Duration {
        self.retention.map_or(DAY, |retention| DAY.min(retention / 16))
    }
}

/// How many of the `expired` oldest segments a base can take the place of. None can be made across what the archive has
/// lost, so such a span goes only once a base that is there already has expired too.
pub fn replaceable(catalog: &Catalog, holes: &[Hole], expired: usize) -> usize {
    let has_a_base = |last: &Segment| {
        let nearest = catalog.base_at(last.through.index);
        let covered = nearest.map_or(Index::ZERO, |base| base.cut.index);
        let is_start = nearest.is_some() && nearest == catalog.start.as_ref();
        let spoils =
            |hole: &Hole| (hole.last > covered || is_start && hole.last == covered) && hole.first <= last.through.index;
        !holes.iter().any(|hole| hole.loss == Loss::History && spoils(hole))
    };
    catalog.segments[..expired].iter().rposition(has_a_base).map_or(0, |last| last + 1)
}

/// Drops the bases that are not worth their room. The first and the last always stay, and so does the first after a hole.
pub fn thin(catalog: &mut Catalog, holes: &[Hole]) {
    let Catalog { bases, segments, .. } = catalog;
    let last = bases.last().map(|base| base.cut);
    let (mut segments, mut passed, mut kept) = (segments.iter().peekable(), 0, Index::ZERO);
    bases.retain(|base| {
        while let Some(segment) = segments.next_if(|segment| segment.through.index <= base.cut.index) {
            passed += segment.blob.bytes;
        }
        let follows_a_hole = holes.iter().any(|hole| kept < hole.last && hole.last <= base.cut.index);
        let worthwhile = follows_a_hole || passed >= SHORTCUT_BYTES.max(SHORTCUT_RATIO * base.bytes());
        if worthwhile {
            (passed, kept) = (0, base.cut.index);
        }
        worthwhile || Some(base.cut) == last
    });
}

/// The blobs that no catalog from this one on can name. `commit` is the index of this one's `LogCompacted`.
///
/// A later catalog names only blobs of this one, and blobs of attempts that build on this commit or a later one. So the
/// answer is safe however stale `catalog` is, and whatever another gc service is doing.
pub fn garbage(stored: Vec<BlobName>, epoch: Epoch, commit: Index, own: &BlobName, catalog: &Catalog) -> Vec<BlobName> {
    let named: BTreeSet<&BlobName> = catalog.blobs().map(|blob| &blob.name).chain([own]).collect();
    let settled = |name: &BlobName| name.attempt().is_some_and(|by| by.epoch == epoch && by.parent < commit);
    stored.into_iter().filter(|name| settled(name) && !named.contains(name)).collect()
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
    fn the_bases_in_between_never_outweigh_the_segments() {
        let blob = |bytes| Blob { bytes, ..Blob::describe(name(1, 0, 0), b"") };
        let (mut catalog, time) = (Catalog::default(), Timestamp::default());
        for index in 1..=100 {
            let (after, through) = (Index(index - 1), Cursor { index: Index(index), record: None });
            let (from, until) = (time, time);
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
            thin(&mut catalog, &[]);
        }
        assert_eq!(catalog.bases.iter().map(|base| base.cut.index.0).collect::<Vec<_>>(), [30, 60, 90, 100]);
    }

    #[test]
    fn garbage_is_only_this_logs_and_never_that_of_an_attempt_that_can_still_commit() {
        let (own, superseded, under_way, another_logs) = (name(1, 5, 0), name(1, 5, 1), name(1, 9, 0), name(2, 5, 1));
        let stranger = BlobName::try_from("notes".to_owned()).unwrap();
        let stored = vec![own.clone(), superseded.clone(), under_way, another_logs, stranger];
        assert_eq!(garbage(stored, Epoch::from_u128(1), Index(9), &own, &Catalog::default()), [superseded]);
    }
}
