//! An entry: a record together with its index and subject.
//!
//! An entry also keeps the record's original bytes. The archive stores those, so that it preserves fields which only a
//! newer orch knows.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::msgpack::edit;
use crate::record::{DecodeError, PREFIX_BYTES, Stamp};
use crate::{Cursor, Event, Index, Record, Subject, msgpack};

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Entry {
    pub index: Index,
    pub subject: Subject,
    pub record: Record,
    /// The record's MessagePack as it was read from the log or the archive. `None` for an entry that was built in
    /// memory.
    #[serde(skip)]
    stored: Option<Bytes>,
}

impl Entry {
    pub fn new(index: Index, subject: Subject, record: Record) -> Self {
        Self { index, subject, record, stored: None }
    }

    /// Decodes a message of the log.
    pub fn decode(index: Index, subject: Subject, payload: &Bytes) -> Result<Self, DecodeError> {
        Ok(Self { index, subject, record: Record::decode(payload)?, stored: Some(payload.slice(PREFIX_BYTES..)) })
    }

    /// The events that are valid on this entry's subject. Folds must ignore the others.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.record.events.iter().filter(|event| event.belongs_on(self.subject))
    }

    /// The cursor of a reader that has just read this entry.
    pub fn cursor(&self) -> Cursor {
        Cursor { index: self.index, record: Some(self.record.id) }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { index: self.index, time: self.record.time }
    }

    /// Keeps only the events for which `keep` is true, and empties the `jobs` of `OrdersSent`, which only repeat job
    /// versions for the node. The stored bytes are edited in the same way without being decoded, so that fields which
    /// only a newer orch knows survive.
    pub fn retain_events(&mut self, keep: impl FnMut(&Event) -> bool) {
        let carries_jobs = |event: &Event| matches!(event, Event::OrdersSent { jobs, .. } if !jobs.is_empty());
        let kept: Vec<bool> = self.record.events.iter().map(keep).collect();
        if kept.iter().all(|&kept| kept) && !self.record.events.iter().any(carries_jobs) {
            return;
        }
        let edit_events = |stored_events: &[u8]| {
            let mut edited = Vec::new();
            for ((bytes, event), &is_kept) in
                edit::items(stored_events)?.into_iter().zip(&self.record.events).zip(&kept)
            {
                if is_kept {
                    edited.push(if carries_jobs(event) { without_jobs(bytes)? } else { bytes.to_vec() });
                }
            }
            edit::array(&edited)
        };
        self.stored =
            self.stored.as_ref().and_then(|record| edit::field(record, "events", edit_events)).map(Bytes::from);

        let mut kept = kept.into_iter();
        self.record.events.retain(|_| kept.next() == Some(true));
        for event in &mut self.record.events {
            if let Event::OrdersSent { jobs, .. } = event {
                jobs.clear();
            }
        }
    }

    /// Appends the entry as the archive holds it: a map of `index`, `subject` and `record`.
    pub fn pack(&self, into: &mut Vec<u8>) {
        #[derive(Serialize)]
        struct Frame {
            index: Index,
            subject: Subject,
            record: (),
        }
        let Some(stored) = &self.stored else { return msgpack::append(into, self) };
        msgpack::append(into, &Frame { index: self.index, subject: self.subject, record: () });
        // The frame's last byte is the `nil` that encodes `()`. Replace it with the stored record.
        into.pop();
        into.extend_from_slice(stored);
    }

    /// Reads only the index of what [`Self::pack`] wrote.
    pub fn packed_index(item: &[u8]) -> Option<Index> {
        msgpack::decode(edit::first_value(item)?).ok()
    }

    /// Reads what [`Self::pack`] wrote.
    pub fn unpack(item: &Bytes) -> Result<Self, msgpack::Error> {
        let stored = edit::last_value(item).map(|record| item.slice_ref(record));
        Ok(Self { stored, ..msgpack::decode(item)? })
    }
}

/// Returns a copy of an encoded `OrdersSent` in which `jobs` is empty.
fn without_jobs(orders_sent: &[u8]) -> Option<Vec<u8>> {
    edit::field(orders_sent, "OrdersSent", |fields| edit::field(fields, "jobs", |_| edit::array(&[])))
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.index, self.subject, &self.record) == (other.index, other.subject, &other.record)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, subject, record, .. } = self;
        f.debug_struct("Entry").field("index", index).field("subject", subject).field("record", record).finish()
    }
}
