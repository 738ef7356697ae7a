//! What writers append. A core produces a [`Draft`], and its shell encodes that into a [`Batch`] for the log.

use bytes::Bytes;

use crate::id::RecordId;
use crate::record::{Sender, encoded_len};
use crate::{Actor, Entropy, Epoch, Event, Index, Record, Subject, Timestamp};

/// The most bytes in one record.
pub const MAX_RECORD_BYTES: usize = 512 * 1024;

/// The most records in one atomic batch.
pub const MAX_BATCH_RECORDS: usize = 1_000;

/// The records that a core has decided to append atomically. The first proposal is on the writer's own subject, and the
/// fence applies to that subject.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft(pub Vec<Proposal>);

/// A record that has no id or time yet.
#[derive(Debug, Clone, PartialEq)]
pub struct Proposal {
    pub subject: Subject,
    pub actor: Actor,
    pub sender: Option<Sender>,
    /// The index of the record that led to this one, if there is one.
    pub cause: Option<Index>,
    pub events: Vec<Event>,
}

/// The events of one record, while a core collects them. It counts their encoded size, so that the record fits the log.
#[derive(Debug, Default)]
pub struct PendingRecord {
    events: Vec<Event>,
    bytes: usize,
}

impl PendingRecord {
    /// The most bytes of events in one record. The rest of [`MAX_RECORD_BYTES`] is for the record's other fields.
    pub const CAPACITY: usize = MAX_RECORD_BYTES - 8 * 1024;

    pub fn has_capacity_for(&self, bytes: usize) -> bool {
        self.bytes + bytes <= Self::CAPACITY
    }

    /// Adds events that the caller has measured as `bytes`, whether or not they fit.
    pub fn add(&mut self, events: impl IntoIterator<Item = Event>, bytes: usize) {
        self.events.extend(events);
        self.bytes += bytes;
    }

    /// Adds all of `events` if they fit, and returns whether they did.
    pub fn try_add(&mut self, events: Vec<Event>) -> bool {
        let bytes = encoded_len(&events);
        let fits = self.has_capacity_for(bytes);
        if fits {
            self.add(events, bytes);
        }
        fits
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn into_events(self) -> Vec<Event> {
        self.events
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TooLarge {
    #[error("the record takes {bytes} bytes, and the log allows {MAX_RECORD_BYTES}")]
    Record { bytes: usize },
    #[error("the batch has {records} records, and the log allows {MAX_BATCH_RECORDS}")]
    Batch { records: usize },
}

impl From<Proposal> for Draft {
    fn from(proposal: Proposal) -> Self {
        Self(vec![proposal])
    }
}

impl Draft {
    /// Gives each record an id and encodes it. The log accepts the batch only if its subject's last index is `expect`.
    ///
    /// # Panics
    /// When the draft has no proposal.
    pub fn encode(
        self,
        epoch: Epoch,
        expect: Index,
        time: Timestamp,
        entropy: &mut Entropy,
    ) -> Result<Batch, TooLarge> {
        assert!(!self.0.is_empty(), "a draft needs a proposal on its writer's subject");
        if self.0.len() > MAX_BATCH_RECORDS {
            return Err(TooLarge::Batch { records: self.0.len() });
        }
        let encode = |Proposal { subject, actor, sender, cause, events }| {
            let id = RecordId::random(entropy);
            let payload = Record { id, epoch, time, actor, sender, cause, events }.encode();
            match payload.len() {
                bytes if bytes > MAX_RECORD_BYTES => Err(TooLarge::Record { bytes }),
                _ => Ok(EncodedRecord { id, subject, payload }),
            }
        };
        Ok(Batch { expect, records: self.0.into_iter().map(encode).collect::<Result<_, _>>()? })
    }
}

/// One or more encoded records, and the last index that their subject is expected to have.
///
/// A batch is safe to send again: once it is appended, the subject's last index has changed, so the log refuses a
/// second copy. The exception is an expected index of zero, which matches again if compaction empties the subject.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    expect: Index,
    records: Vec<EncodedRecord>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EncodedRecord {
    pub id: RecordId,
    pub subject: Subject,
    pub payload: Bytes,
}

impl Batch {
    /// The subject that the fence applies to.
    pub fn subject(&self) -> Subject {
        self.records[0].subject
    }

    /// The last index that the fenced subject must have for the append to succeed.
    pub fn expect(&self) -> Index {
        self.expect
    }

    /// The first record's id.
    pub fn id(&self) -> RecordId {
        self.records[0].id
    }

    /// The index of the last record, if the first record was appended at `first`.
    pub fn last_index(&self, first: Index) -> Index {
        Index(first.0 + self.records.len() as u64 - 1)
    }

    /// The new last index of the fenced subject, if the first record was appended at `first`.
    pub fn head_index(&self, first: Index) -> Index {
        let offset = self.records.iter().rposition(|record| record.subject == self.subject());
        Index(first.0 + offset.unwrap_or(0) as u64)
    }

    pub fn records(&self) -> &[EncodedRecord] {
        &self.records
    }
}
