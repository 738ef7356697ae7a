//! Reads the embedded log from a fjall snapshot.

use std::sync::Arc;

use fjall::{Keyspace, Readable};
use orch_model::{Cursor, Delivery, Epoch, Index, Subject};

use super::error::StoreError;
use super::format::{Head, Hole, decode_index, decode_message, message_key, subject_key};
use crate::local::Snapshot;
use crate::message::Message;
use crate::{Extent, LogError, Scope};

/// The log as it stood after one write.
#[derive(Clone)]
pub struct View {
    pub head: Head,
    /// Every hole that a salvage has recorded, including those that have been purged since.
    pub recorded_holes: Arc<[Hole]>,
    pub snapshot: fjall::Snapshot,
    pub messages: Keyspace,
    pub subjects: Keyspace,
}

impl View {
    pub fn holes(&self) -> impl Iterator<Item = Hole> {
        self.recorded_holes.iter().copied().filter(|hole| hole.last >= self.head.extent.first)
    }

    pub fn hole_at(&self, index: Index) -> Option<Hole> {
        self.holes().find(|hole| hole.contains(index))
    }

    /// Like [`Snapshot::deliver`], but fails at a hole. A reader of one subject passes holes without noticing.
    pub fn deliver_up_to_hole(&self, after: Cursor, scope: Scope) -> Result<Option<Delivery>, LogError> {
        match self.hole_at(after.index.next()) {
            Some(Hole { first, last }) if scope == Scope::All => Err(LogError::Hole { first, last }),
            _ => self.deliver(after, scope),
        }
    }

    pub fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        Ok(self.indexes_on(subject, self.head.extent.first).next_back().unwrap_or(Ok(Index::ZERO))?)
    }

    /// Reads every block of the messages and of their subjects, and checks that only recorded holes are missing.
    pub fn verify(&self) -> Result<(), StoreError> {
        let Extent { first, last, .. } = self.head.extent;
        let expected = || (first.0..=last.0).map(Index).filter(|&index| self.hole_at(index).is_none());
        let indexes = |keyspace| -> Result<Vec<Index>, StoreError> {
            self.snapshot.iter(keyspace).map(|item| decode_index(&item.key()?)).collect()
        };
        let stored = indexes(&self.messages)?;
        let mut in_subjects = indexes(&self.subjects)?;
        in_subjects.sort_unstable();
        if !stored.iter().copied().eq(expected()) || in_subjects != stored {
            return Err(StoreError::damaged(format!("it does not hold just the records from index {first} to {last}")));
        }
        // Reading each message by key also checks the tables' Bloom filters, which a scan does not touch.
        stored.into_iter().try_for_each(|index| self.message(index).map(drop))
    }

    fn message(&self, index: Index) -> Result<Message, StoreError> {
        let value = self.snapshot.get(&self.messages, message_key(index))?;
        let missing = || StoreError::damaged(format!("the record at index {index} is missing"));
        decode_message(index, value.ok_or_else(missing)?)
    }

    fn indexes_on(&self, subject: Subject, from: Index) -> impl DoubleEndedIterator<Item = Result<Index, StoreError>> {
        let keys = subject_key(subject, from)..=subject_key(subject, Index(u64::MAX));
        self.snapshot.range(&self.subjects, keys).map(|item| decode_index(&item.key()?))
    }
}

impl Snapshot for View {
    fn epoch(&self) -> Epoch {
        self.head.epoch
    }

    fn extent(&self) -> Extent {
        self.head.extent
    }

    fn scan(&self, after: Index, scope: Scope) -> impl Iterator<Item = Result<Message, LogError>> {
        // Starting no earlier than the first index skips the tombstones of purged messages that fjall has not compacted
        // yet.
        let from = after.next().max(self.head.extent.first);
        let messages: Box<dyn Iterator<Item = Result<Message, StoreError>>> = match scope {
            Scope::All => Box::new(self.snapshot.range(&self.messages, message_key(from)..).map(|item| {
                let (key, value) = item.into_inner()?;
                decode_message(decode_index(&key)?, value)
            })),
            Scope::Only(subject) => Box::new(self.indexes_on(subject, from).map(|index| self.message(index?))),
        };
        messages.map(|message| Ok(message?))
    }
}
