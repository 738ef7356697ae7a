//! The log: one total order of records, behind one trait.
//!
//! [`Log`] is the contract that [`jetstream`], [`embedded`] and [`memory`] keep alike. Services read through a
//! [`Reader`] and append through a [`Writer`], which fences them and finds out what became of an unanswered append.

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
use orch_model::{Cursor, Delivery};
use orch_model::{Epoch, Index, Subject};

pub use self::error::{CommitError, Divergence, LogError, Outage};
pub use self::fence::{Commit, Fence, Step};
pub use self::writer::{CommitOutcome, Writer};
use crate::fault::Fault;

/// An append-only sequence of messages, indexed from 1 with no holes, of which only a prefix is ever removed.
///
/// Every call but [`Reader::next`] makes one attempt, and returns within a few seconds.
#[async_trait]
pub trait Log: Send + Sync {
    /// The life of the log that was opened. Once the log has another, calls fail with [`LogError::Diverged`].
    fn epoch(&self) -> Epoch;

    /// Stores the whole batch at consecutive indexes, if the last index on its subject is the one that it expects.
    ///
    /// [`Appended::At`] means that it is durable. After [`LogError::Unanswered`], or when the call is cancelled, it may
    /// be stored, now or later. After any other result this attempt never stores anything.
    async fn append(&self, batch: &Batch) -> Result<Appended, LogError>;

    /// Follows the log from just after `after`. What is wrong with the cursor shows in [`Reader::next`].
    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError>;

    /// What the log holds, as seen by a request that began after this call did. So a view that has reached
    /// [`Extent::last`] has every append that was acknowledged before the call.
    async fn extent(&self) -> Result<Extent, LogError>;

    /// The index of the last message on `subject`, whoever wrote it, or zero when the log holds none.
    async fn last_on(&self, subject: Subject) -> Result<Index, LogError>;

    /// The first message on `subject` after `after`. Only that one can be an append that expected `after`.
    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError>;

    /// Removes every message up to and including `through`, which must be a cursor that a reader of [`Scope::All`] was
    /// given by this log, or the end of a [`LogError::Hole`]. What is gone already is no error. A subject that this
    /// empties expects zero again.
    async fn purge(&self, through: Cursor) -> Result<(), LogError>;

    /// Gives the log a later `epoch`, and keeps all that it holds. From then on it has to be opened anew, and
    /// [`Self::extent`] fails with [`LogError::Diverged`].
    async fn renew(&self, epoch: Epoch) -> Result<(), LogError> {
        Err(LogError::Unusable(format!("this log cannot be opened again, so it cannot take the epoch {epoch}")))
    }

    /// What is known to be wrong with the log's storage. It is quick enough for every health check.
    async fn faults(&self) -> Vec<Fault> {
        Vec::new()
    }

    /// Reads every stored copy through, so that [`faults`](Self::faults) knows of damage that no reader has met yet. It
    /// takes as long as that does.
    async fn scrub(&self) -> Result<(), LogError> {
        Ok(())
    }
}

#[async_trait]
pub trait Reader: Send {
    /// Waits for more of the log, through any outage. Every error is final for this reader.
    ///
    /// Cancelling the call loses nothing.
    async fn next(&mut self) -> Result<Delivery, LogError>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Every subject. Batches arrive whole, and a purge of what was not yet read is a [`LogError::Gap`].
    All,
    /// One subject. What is purged before it is read goes unnoticed.
    Only(Subject),
}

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

/// What follows an index on a subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Successor {
    NotYet,
    At(Cursor),
    /// The log's start has moved past that index, so whatever followed it may be gone.
    Purged,
}
