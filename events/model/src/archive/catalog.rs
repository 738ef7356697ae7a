//! The list of what the archive holds, and the event that makes one such list the current one.

use serde::{Deserialize, Serialize};

use super::{Blob, Digest};
use crate::record::Stamp;
use crate::recovery::{Hole, Loss};
use crate::{Cursor, FormatLevel, Index, Timestamp, is_default};

/// What `LogCompacted` says. Through the catalog's hash it fixes every byte of the archive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Compacted {
    /// The log may be purged through this index.
    pub cut: Index,
    /// The first index that the archive still holds.
    pub retained_from: Index,
    pub catalog: Blob,
    /// Where its writer kept the archive. It only serves the error of a reader that looks elsewhere.
    pub location: String,
}

/// The retained history: a starting point, and every record since. The default is that of a log never compacted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Catalog {
    /// The state before the first segment. `None` while history is kept from index 1.
    pub start: Option<Base>,
    /// In order, each from where the one before it ends.
    pub segments: Vec<Segment>,
    /// Shortcuts, in order, each later than `start`. In a log's catalog the last base stands at the cut.
    pub bases: Vec<Base>,
    /// The hash of the last segment that the retention removed, on which the first one is chained.
    pub anchor: Option<Digest>,
    /// The spans for which the segments have no records, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holes: Vec<Hole>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Segment {
    pub blob: Blob,
    /// It holds the records after this index, up to and including `through`.
    pub after: Index,
    pub through: Cursor,
    /// Its size without compression.
    pub plain_bytes: u64,
    /// When its first record was written, and its newest. Neither is later than when it was sealed.
    pub from: Timestamp,
    pub until: Timestamp,
    /// Its last record that no node wrote. Only those have times that a search can rely on.
    pub clock: Option<Stamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Base {
    /// Folding it gives the state at this point.
    pub cut: Cursor,
    pub time: Timestamp,
    pub parts: Vec<Blob>,
}

impl Segment {
    /// What its loss would leave.
    pub fn as_hole(&self) -> Hole {
        Hole::new(self.after.next(), self.through.index, Loss::History)
    }
}

impl Base {
    /// What the loss of the oldest base would leave, which is all that is kept of the records up to it.
    pub fn as_hole(&self) -> Hole {
        Hole::new(Index::ZERO.next(), self.cut.index, Loss::History)
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.bytes).sum()
    }
}

impl Catalog {
    /// The level that a process must read to understand it.
    pub fn level(&self) -> FormatLevel {
        if self.holes.is_empty() { FormatLevel::ONE } else { FormatLevel::TWO }
    }

    /// The first index that is retained.
    pub fn first(&self) -> Index {
        self.origin().index.next()
    }

    /// Just before the first segment.
    pub fn origin(&self) -> Cursor {
        self.start.as_ref().map_or_else(Cursor::default, |start| start.cut)
    }

    /// Where the archive ends, and the log takes over.
    pub fn cut(&self) -> Cursor {
        self.segments.last().map_or(self.origin(), |last| last.through)
    }

    /// The hash that the next segment is chained on.
    pub fn chain(&self) -> Option<Digest> {
        self.segments.last().map(|last| last.blob.sha256).or(self.anchor)
    }

    /// In order, `start` first.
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
