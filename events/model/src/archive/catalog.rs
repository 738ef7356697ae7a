//! The catalog, which lists what the archive holds, and the content of the event that commits a catalog.

use serde::{Deserialize, Serialize};

use super::{Blob, Digest, RunningHash};
use crate::record::Stamp;
use crate::recovery::{Hole, Loss};
use crate::{Cursor, FormatLevel, Index, Timestamp, is_default};

/// The content of `LogCompacted`. It holds the catalog's hash, and the catalog holds the hash of every other blob.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Compacted {
    /// The log may be purged through this index.
    pub cut: Index,
    /// The first index that the archive still holds.
    pub retained_from: Index,
    /// The blob that lists the archive's segments and bases.
    pub catalog: Blob,
    /// Where the gc service that wrote this event keeps the archive. It is used only in an error message, when a reader
    /// is configured with another location.
    pub location: String,
}

/// The retained history: a starting state, and every record since. The default describes a log that was never
/// compacted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Catalog {
    /// The state before the first segment. `None` while history is kept from index 1.
    pub start: Option<Base>,
    /// The segments in order. Each starts where the previous one ends.
    pub segments: Vec<Segment>,
    /// Later states, in order, from which a reader can start instead of `start`. In the catalog of a live log, the last
    /// base is at the cut.
    pub bases: Vec<Base>,
    /// Each segment records the hash of the one before it. This is the hash that the first retained segment records:
    /// that of the last segment to have expired. It is `None` if none has.
    pub anchor: Option<Digest>,
    /// The spans for which the segments have no records, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holes: Vec<Hole>,
    /// The running hash of the records that have expired, from which a checkpoint's hash goes on. It is `None` if none
    /// has, or if orch 0.1 expired the last of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expired: Option<RunningHash>,
}

/// A blob that holds every record of a span of indexes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Segment {
    pub blob: Blob,
    /// The segment holds the records after this index, up to and including `through`.
    pub after: Index,
    pub through: Cursor,
    /// The segment's size before compression.
    pub plain_bytes: u64,
    /// The time of the segment's first record. This and `until` are clamped to the time at which the segment was
    /// written, in case a record's clock was ahead.
    pub from: Timestamp,
    /// The latest time of any record in the segment.
    pub until: Timestamp,
    /// The index and time of the segment's last record from a control service. A search by time uses only such records,
    /// because nodes' clocks are less reliable.
    pub clock: Option<Stamp>,
}

/// A snapshot made of events: just those that the state at one index depends on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Base {
    /// Folding the base gives the state at this position.
    pub cut: Cursor,
    pub time: Timestamp,
    /// The blobs that hold the base's events, in order.
    pub parts: Vec<Blob>,
}

impl Segment {
    /// The hole that losing this segment would leave.
    pub fn as_hole(&self) -> Hole {
        Hole::new(self.after.next(), self.through.index, Loss::History)
    }
}

impl Base {
    /// The hole that losing the oldest base would leave. That base is all that remains of the records before its cut.
    pub fn as_hole(&self) -> Hole {
        Hole::new(Index::ZERO.next(), self.cut.index, Loss::History)
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }
}

impl Catalog {
    /// The format level that a process must support to understand the catalog.
    pub fn level(&self) -> FormatLevel {
        if self.holes.is_empty() { FormatLevel::ONE } else { FormatLevel::TWO }
    }

    /// The first index that is retained.
    pub fn first(&self) -> Index {
        self.origin().index.next()
    }

    /// The position just before the first segment.
    pub fn origin(&self) -> Cursor {
        self.start.as_ref().map_or_else(Cursor::default, |start| start.cut)
    }

    /// The position where the archive ends and the log continues.
    pub fn cut(&self) -> Cursor {
        self.segments.last().map_or(self.origin(), |last| last.through)
    }

    /// The hash that the next segment must record as its predecessor's.
    pub fn chain(&self) -> Option<Digest> {
        self.segments.last().map(|last| last.blob.sha256).or(self.anchor)
    }

    /// The running hash of the records before the first retained one.
    pub fn hash_at_origin(&self) -> RunningHash {
        self.expired.unwrap_or_else(|| RunningHash::empty_at(self.origin().index))
    }

    /// Every base in order, beginning with `start`.
    pub fn all_bases(&self) -> impl DoubleEndedIterator<Item = &Base> {
        self.start.iter().chain(&self.bases)
    }

    /// The latest base that is not past `index`.
    pub fn base_at(&self, index: Index) -> Option<&Base> {
        self.all_bases().rfind(|base| base.cut.index <= index)
    }

    /// The segments that hold anything after `index`.
    pub fn segments_after(&self, index: Index) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.through.index <= index)..]
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.all_bases().flat_map(|base| &base.parts).chain(self.segments.iter().map(|segment| &segment.blob))
    }

    pub fn bytes(&self) -> u64 {
        self.blobs().map(|blob| blob.bytes).sum()
    }
}
