//! The log: one total order of records, behind one trait.
//!
//! [`Log`] is the contract of the three back ends: [`jetstream`], [`embedded`] and [`memory`]. Services read through a
//! [`Reader`]. They append through a [`Writer`], which fences them and finds out the outcome of an append that got no
//! reply.

pub mod archive;
pub mod embedded;
mod error;
pub mod fault;
mod fence;
pub mod jetstream;
mod local;
pub mod memory;
mod message;
mod spans;
mod writer;

use async_trait::async_trait;
use orch_model::draft::Batch;
use orch_model::{Cursor, Delivery, Entry, Epoch, Index, Subject};

pub use self::error::{CommitError, Divergence, LogError, Outage};
pub use self::fence::{Commit, Fence, Step};
pub use self::writer::{CommitOutcome, Writer};
use crate::fault::Fault;

/// An append-only sequence of messages, each of which holds one record, with consecutive indexes from 1.
///
/// Only a prefix is ever removed on purpose. Damaged storage can leave a [`LogError::Hole`].
///
/// Every call but [`Reader::next`] makes one attempt, and returns within a few seconds.
#[async_trait]
pub trait Log: Send + Sync {
    /// The epoch that the log had when it was opened. Once the log has another, calls fail with [`LogError::Diverged`].
    fn epoch(&self) -> Epoch;

    /// Stores the whole batch at consecutive indexes, if the last index on the batch's subject equals
    /// [`Batch::expect`].
    ///
    /// [`Appended::At`] means that it is durable. After [`LogError::Unanswered`], or when the call is cancelled, it may
    /// be stored, now or later. After any other result this attempt never stores anything.
    async fn append(&self, batch: &Batch) -> Result<Appended, LogError>;

    /// Follows the log from just after `after`. If the cursor is invalid, the error comes from [`Reader::next`].
    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError>;

    /// The record at `index`, if it can be had without a reader. After `None`, only a reader can tell whether the
    /// record was purged, was lost, or is on another server.
    async fn get(&self, _index: Index) -> Result<Option<Entry>, LogError> {
        Ok(None)
    }

    /// The range of indexes that the log holds, as of some moment after this call began. So a view that has reached
    /// [`Extent::last`] has every append that was acknowledged before the call.
    async fn extent(&self) -> Result<Extent, LogError>;

    /// The index of the last message on `subject`, whoever wrote it, or zero when the log holds none.
    async fn last_on(&self, subject: Subject) -> Result<Index, LogError>;

    /// The first message on `subject` after `after`. A writer uses this to learn whether an append that got no reply
    /// was stored. If an append that expected `after` was stored, its first record is this message.
    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError>;

    /// Removes every message up to and including `through`, which must be a cursor that this log gave to a reader of
    /// [`Scope::All`], or the end of a [`LogError::Hole`]. It is not an error if the messages are gone already. If the
    /// purge empties a subject, that subject's last index is zero again, and the next append there must expect zero.
    async fn purge(&self, through: Cursor) -> Result<(), LogError>;

    /// Gives the log a later `epoch`, and keeps its messages. After that the log has to be opened again, and
    /// [`Self::extent`] on this handle fails with [`LogError::Diverged`].
    async fn advance_epoch(&self, epoch: Epoch) -> Result<(), LogError> {
        Err(LogError::Unusable(format!("this kind of log does not support a change of epoch, as to {epoch}")))
    }

    /// The known faults of the log's storage. This is cheap enough for every health check.
    async fn faults(&self) -> Vec<Fault> {
        Vec::new()
    }

    /// Reads every stored copy of the log in full, so that [`faults`](Self::faults) includes damage that no reader has
    /// met yet. This can take long.
    async fn scrub(&self) -> Result<(), LogError> {
        Ok(())
    }
}

/// Follows the log from a cursor.
#[async_trait]
pub trait Reader: Send {
    /// Waits for the next records, retrying through any outage. Every error is final for this reader.
    ///
    /// This is cancel-safe: dropping the future loses no records.
    async fn next(&mut self) -> Result<Delivery, LogError>;
}

/// Which subjects a reader follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Every subject. Batches arrive whole, and a purge of records that were not yet read is a [`LogError::Gap`].
    All,
    /// One subject. The reader does not notice if records are purged before it has read them.
    Only(Subject),
}

/// The log's reply to one attempt to append.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Appended {
    At {
        first: Index,
        last: Index,
    },
    /// The subject's last index is not the expected one. `last` is only a hint: a server that has lost its leadership
    /// without knowing it can name a message that is never stored.
    Conflict {
        last: Index,
    },
}

/// The indexes that the log holds. When it holds none, `first` is one past `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub first: Index,
    pub last: Index,
    pub bytes: u64,
}

/// The result of [`Log::successor`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Successor {
    /// The subject has no message after the given index.
    NotYet,
    At(Cursor),
    /// The log was purged past the given index, so the message that followed it may be gone.
    Purged,
}
