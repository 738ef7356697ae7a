//! Turns a run of entries into a chain of blobs of bounded size. It does no I/O.

use std::mem;

use bytes::Bytes;
use orch_model::archive::{Blob, Catalog, CompactionAttempt, Digest, Segment};
use orch_model::msgpack;
use orch_model::record::Stamp;
use orch_model::{Cursor, Delivery, FormatLevel, Index, Subject, Timestamp};

use super::format::{self, Header};

/// A blob ends with the record that brings its uncompressed size to this.
const TARGET_BYTES: usize = 4 << 20;

/// Encodes entries into segments, or into the parts of a base.
pub struct Packer {
    attempt: CompactionAttempt,
    /// The cut of the base that is being packed, or `None` for segments.
    base: Option<Index>,
    /// How many blobs have been finished.
    finished: usize,
    /// A record that is dated later than this counts as dated at this time.
    now: Timestamp,
    header: Header,
    body: Vec<u8>,
    /// The highest format level of the current blob's records.
    level: FormatLevel,
    /// The time of the current blob's first record, and the latest time of any of its records.
    times: Option<(Timestamp, Timestamp)>,
    /// The index and time of the current blob's last record from a control service, whose clocks are trusted more than
    /// nodes' clocks.
    clock: Option<Stamp>,
}

/// A blob that is ready to be stored.
pub struct Packed {
    /// The blob's entry in the catalog. For a part of a base, only `segment.blob` is used.
    pub segment: Segment,
    pub bytes: Bytes,
}

impl Packer {
    /// Creates a packer for the segments that continue `catalog`.
    pub fn for_segments(attempt: CompactionAttempt, catalog: &Catalog, now: Timestamp) -> Self {
        Self::new(attempt, None, catalog.cut(), catalog.chain(), now)
    }

    pub fn for_base(attempt: CompactionAttempt, cut: Index, now: Timestamp) -> Self {
        Self::new(attempt, Some(cut), Cursor::default(), None, now)
    }

    fn new(
        attempt: CompactionAttempt,
        base: Option<Index>,
        after: Cursor,
        previous: Option<Digest>,
        now: Timestamp,
    ) -> Self {
        let header = Header { after: after.index, through: after, previous };
        Self {
            attempt,
            base,
            finished: 0,
            now,
            header,
            body: Vec::new(),
            level: FormatLevel::default(),
            times: None,
            clock: None,
        }
    }

    /// Adds the next records, and returns the blobs that they have filled.
    pub fn push(&mut self, delivery: &Delivery) -> Vec<Packed> {
        let mut full = Vec::new();
        for entry in &delivery.entries {
            format::put_item(&mut self.body, |into| entry.pack(into));
            self.level = self.level.max(entry.record.level());
            self.header.through = entry.cursor();
            let time = entry.record.time.min(self.now);
            self.times = Some(self.times.map_or((time, time), |(from, until)| (from, until.max(time))));
            if !matches!(entry.subject, Subject::Report(_)) {
                self.clock = Some(entry.stamp());
            }
            if self.body.len() >= TARGET_BYTES {
                full.extend(self.finish());
            }
        }
        self.header.through = delivery.cursor;
        full
    }

    /// Ends the current blob, unless it covers nothing.
    pub fn finish(&mut self) -> Option<Packed> {
        let Header { after, through, .. } = self.header;
        if through.index <= after {
            return None;
        }
        let (magic, name) = match self.base {
            Some(cut) => (format::BASE, self.attempt.name_base(cut, self.finished)),
            None => (format::SEGMENT, self.attempt.name_segment(after.next(), through.index)),
        };
        let mut uncompressed = Vec::with_capacity(self.body.len() + 256);
        format::put_item(&mut uncompressed, |into| msgpack::append(into, &self.header));
        uncompressed.append(&mut self.body);
        let bytes = format::compress_blob(magic, mem::take(&mut self.level), &uncompressed);
        let blob = Blob::describe(name, &bytes);

        self.header = Header { after: through.index, through, previous: Some(blob.sha256) };
        self.finished += 1;
        let (from, until) = self.times.take().unwrap_or((self.now, self.now));
        let plain_bytes = uncompressed.len() as u64;
        let clock = mem::take(&mut self.clock);
        Some(Packed { segment: Segment { blob, after, through, plain_bytes, from, until, clock }, bytes })
    }
}
