//! The rules that every back end shares: how stored messages become deliveries, and which cursors are valid.

use std::mem;

use bytes::Bytes;
use orch_model::record::DecodeError;
use orch_model::{Cursor, Delivery, Entry, Epoch, Index, Subject};

use super::{Divergence, Extent, LogError, Scope, Successor};

/// A delivery ends at the first batch boundary after this many messages, or this many bytes.
const DELIVERY_MESSAGES: usize = 1_024;
const DELIVERY_BYTES: usize = 1024 * 1024;

/// A stored message. Any client with access to the stream may have written it, so it need not be a record.
#[derive(Debug, Clone)]
pub(super) struct Message {
    pub index: Index,
    /// This is `None` if the message's subject is not one of orch's.
    pub subject: Option<Subject>,
    pub payload: Bytes,
    /// Whether the next message belongs to the same atomic batch.
    pub continues: bool,
}

impl Message {
    /// Decodes the message. Returns `None` for a message that readers skip: one that is not orch's, one from an
    /// unrelated log, or a node's report that cannot be decoded.
    pub fn entry(&self, epoch: Epoch) -> Result<Option<Entry>, LogError> {
        let index = self.index;
        let Some(subject) = self.subject else { return Ok(None) };
        match Entry::decode(index, subject, &self.payload) {
            Ok(entry) => Ok(entry.record.epoch.is_related(epoch).then_some(entry)),
            Err(DecodeError::Foreign) => Ok(None),
            // An unreadable record stops every reader, and one node must not be able to cause that.
            Err(error) if matches!(subject, Subject::Report(_)) => {
                tracing::warn!(%index, %subject, %error, "skipping a node's record that cannot be read");
                Ok(None)
            }
            Err(DecodeError::NewerFormat { found }) => Err(LogError::NewerFormat { index, found }),
            Err(DecodeError::Malformed(error)) => {
                Err(LogError::Malformed { index, subject, detail: error.to_string() })
            }
        }
    }

    /// The cursor of a reader that has just passed this message.
    pub fn cursor(&self, epoch: Epoch) -> Cursor {
        Cursor { index: self.index, record: self.entry(epoch).ok().flatten().map(|entry| entry.record.id) }
    }
}

/// Checks that a reader can continue from `cursor`. `found` is the message at that index, if the log still has it.
pub(super) fn check_resume(
    epoch: Epoch,
    extent: Extent,
    cursor: Cursor,
    found: Option<&Message>,
    scope: Scope,
) -> Result<(), LogError> {
    if cursor.index > extent.last {
        return Err(Divergence::Rewound { cursor: cursor.index, last: extent.last }.into());
    }
    if cursor.record.is_some() && found.is_some_and(|found| found.cursor(epoch) != cursor) {
        return Err(Divergence::Record { index: cursor.index }.into());
    }
    if scope == Scope::All && cursor.index.next() < extent.first {
        return Err(LogError::Gap { first: extent.first });
    }
    Ok(())
}

/// Checks that the log may be purged through `cut`, and returns whether that would remove anything. `found` is the
/// message at that index, if the log still has it.
pub(super) fn check_cut(epoch: Epoch, extent: Extent, cut: Cursor, found: Option<&Message>) -> Result<bool, LogError> {
    if cut.index > extent.last {
        return Err(Divergence::Rewound { cursor: cut.index, last: extent.last }.into());
    }
    let Some(found) = found else { return Ok(false) };
    match found.cursor(epoch) == cut {
        false if cut.record.is_some() => Err(Divergence::Record { index: cut.index }.into()),
        true if !found.continues => Ok(true),
        _ => Err(LogError::BadCut { index: cut.index }),
    }
}

/// Classifies `found`, the next message on a subject. `first`, the log's first index, must have been read no earlier
/// than `found`, or a purge between the two reads would go unnoticed.
pub(super) fn successor(epoch: Epoch, first: Index, after: Index, found: Option<&Message>) -> Successor {
    match found {
        _ if after.next() < first => Successor::Purged,
        Some(found) => Successor::At(found.cursor(epoch)),
        None => Successor::NotYet,
    }
}

/// Gathers a reader's messages into deliveries that never end inside a batch.
#[derive(Debug)]
pub(super) struct Assembler {
    epoch: Epoch,
    scope: Scope,
    entries: Vec<Entry>,
    /// The cursor of the last message that was pushed.
    seen: Cursor,
    /// The cursor of the last batch boundary. `complete_entries` of the `entries` lie before it.
    boundary: Cursor,
    complete_entries: usize,
    /// The index at which the last delivery ended.
    delivered: Index,
    /// How many messages, and how many bytes, have been pushed since the last delivery.
    messages: usize,
    bytes: usize,
    /// An error that is held back until everything before it has been delivered.
    failure: Option<LogError>,
}

impl Assembler {
    pub fn new(epoch: Epoch, after: Cursor, scope: Scope) -> Self {
        Self {
            epoch,
            scope,
            entries: Vec::new(),
            seen: after,
            boundary: after,
            complete_entries: 0,
            delivered: after.index,
            messages: 0,
            bytes: 0,
            failure: None,
        }
    }

    /// The cursor of the last message that was pushed, which the next message must follow.
    pub fn position(&self) -> Cursor {
        self.seen
    }

    pub fn wants_more(&self) -> bool {
        let full = self.messages >= DELIVERY_MESSAGES || self.bytes >= DELIVERY_BYTES;
        self.failure.is_none() && !(full && self.boundary.index > self.delivered)
    }

    pub fn push(&mut self, message: &Message) {
        if self.failure.is_some() {
            return;
        }
        if self.scope == Scope::All && message.index != self.seen.index.next() {
            return self.fail(LogError::Gap { first: message.index });
        }
        let entry = match message.entry(self.epoch) {
            Ok(entry) => entry,
            Err(error) => return self.fail(error),
        };
        self.seen = Cursor { index: message.index, record: entry.as_ref().map(|entry| entry.record.id) };
        self.entries.extend(entry);
        self.messages += 1;
        self.bytes += message.payload.len();
        if !message.continues || self.scope != Scope::All {
            self.end_batch();
        }
    }

    /// Marks a batch boundary, so that everything pushed so far can be delivered.
    pub fn end_batch(&mut self) {
        self.boundary = self.seen;
        self.complete_entries = self.entries.len();
    }

    pub fn fail(&mut self, error: LogError) {
        self.failure.get_or_insert(error);
    }

    /// Takes the complete batches. Returns `None` if there is nothing to deliver yet.
    pub fn take(&mut self) -> Result<Option<Delivery>, LogError> {
        if self.boundary.index == self.delivered {
            return self.failure.clone().map_or(Ok(None), Err);
        }
        let unfinished = self.entries.split_off(mem::take(&mut self.complete_entries));
        self.delivered = self.boundary.index;
        self.messages = 0;
        self.bytes = 0;
        Ok(Some(Delivery { entries: mem::replace(&mut self.entries, unfinished), cursor: self.boundary }))
    }
}
