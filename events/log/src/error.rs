//! The log's errors, classified by what the caller should do next.

use orch_model::draft::TooLarge;
use orch_model::record::FORMAT;
use orch_model::{Epoch, Index, Subject};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    /// Nothing was stored. Try again later.
    #[error("{0}")]
    Unavailable(Outage),
    /// The append was sent and got no reply. It may be stored, now or later.
    #[error("{0}")]
    Unanswered(Outage),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    /// The records that the reader needs next were purged. Load the archive's base, and read on from there.
    #[error("the log now starts at index {first}; what this reader needs from before that was compacted")]
    Gap { first: Index },
    /// No replica has these messages. A reader can continue after `last`.
    #[error(
        "the log has a hole: no copy is left of the records at indexes {first} to {last}. Running tasks are left \
         alone; run `orchctl log recover` to go on without those records"
    )]
    Hole { first: Index, last: Index },
    /// The log is not the one that this process was using: it was replaced, rewound or recovered.
    #[error("this is not the log that was in use: {reason}. Running tasks are left alone. {}", reason.advice())]
    Diverged { reason: Divergence },
    #[error("the record at index {index} has format {found}, and this orch reads up to format {FORMAT}; upgrade orch")]
    NewerFormat { index: Index, found: u8 },
    #[error("the record at index {index} on {subject} is damaged, or needs a newer orch: {detail}")]
    Malformed { index: Index, subject: Subject, detail: String },
    /// A purge was asked to end at an invalid cursor, such as one inside a batch.
    #[error("the log was not purged through index {index}, because no reader of the whole log can stop there")]
    BadCut { index: Index },
    #[error(
        "there is a log already, with records up to index {last}; a restore fills only an empty one. If that log is \
         not wanted, stop the control services, and move its store away"
    )]
    /// A restore found a log that is not empty.
    Occupied { last: Index },
    /// The server or the store cannot hold orch's log as it is. The text says what to change.
    #[error("{0}")]
    Unusable(String),
}

impl LogError {
    /// Whether a retry can succeed without an operator's help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Unanswered(_))
    }

    /// Whether the log has lost records, or was restored or recovered under a later epoch. This is false if the log is
    /// gone, or was replaced by an unrelated one.
    pub fn is_rewind(&self) -> bool {
        match self {
            Self::Diverged { reason: Divergence::Epoch { expected, found } } => found.follows(*expected),
            Self::Diverged { reason } => *reason != Divergence::Gone,
            error => matches!(error, Self::Hole { .. }),
        }
    }

    /// Whether an append that failed in this way may still be stored.
    pub fn may_have_stored(&self) -> bool {
        matches!(self, Self::Unanswered(_))
    }
}

/// Why the log is unavailable.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    #[error("NATS cannot be reached")]
    Disconnected,
    #[error("the log's stream has no leader; check that most of the NATS servers are up")]
    NoLeader,
    /// A NATS server with a full disk gives only this: it logs the failed write, and does not reply.
    #[error("the log did not answer in time (if that lasts, check that NATS is up and that its disk is not full)")]
    Timeout,
    #[error("the log is busy with other writes")]
    Busy,
    #[error("the log's storage is full; make room on its disk, or raise its limit")]
    DiskFull,
    /// This lasts until an operator acts. The text names the cause and the remedy.
    #[error("{0}")]
    Refused(String),
    #[error("the log failed: {0}")]
    Other(String),
}

/// How the log differs from the one that a process remembers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Divergence {
    #[error("its epoch is {found}, not {expected}")]
    Epoch { expected: Epoch, found: Epoch },
    #[error("its stream is gone")]
    Gone,
    #[error("it ends at index {last}, and had been read up to {cursor}")]
    Rewound { cursor: Index, last: Index },
    #[error("it has another record at index {index}")]
    Record { index: Index },
    /// The archive holds a compaction that the log has no record of, so the log was rewound to before it.
    #[error("the archive reaches index {cut}, and the log has lost that compaction")]
    Archived { cut: Index },
    /// The log holds a `LogRecovered` event that names a new epoch, but has not been given that epoch yet.
    #[error("a recovery was begun at index {index}, and has not finished")]
    Recovering { index: Index },
}

impl Divergence {
    fn advice(&self) -> &'static str {
        match self {
            Self::Epoch { expected, found } if found.follows(*expected) => {
                "The log was restored or recovered, and this service is about to follow it"
            }
            Self::Epoch { .. } => {
                "Check the address of NATS and its storage; if the log was replaced on purpose, delete the directory \
                 `state` in this service's data directory"
            }
            Self::Gone => "Check the address of NATS and its storage; if the log is gone for good, restore a backup",
            Self::Recovering { .. } => "If that lasts, run `orchctl log recover` again",
            Self::Rewound { .. } | Self::Record { .. } | Self::Archived { .. } => {
                "Check that the log's storage is the right one; if the records are gone for good, run `orchctl log \
                 recover`, or restore a backup"
            }
        }
    }
}

impl From<Divergence> for LogError {
    fn from(reason: Divergence) -> Self {
        Self::Diverged { reason }
    }
}

/// A commit that neither landed nor was refused for being stale.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CommitError {
    /// The batch is not in the log, and never will be.
    #[error("the write was not saved: {0}")]
    NotSaved(LogError),
    /// The batch may be in the log, or may still land until another record lands on its subject.
    #[error("the write may or may not have been saved: {0}")]
    MaybeSaved(LogError),
}

impl CommitError {
    pub fn cause(&self) -> &LogError {
        match self {
            Self::NotSaved(cause) | Self::MaybeSaved(cause) => cause,
        }
    }

    /// Whether the commit timed out while the log was connected but not replying.
    pub(super) fn is_overdue(&self) -> bool {
        matches!(self, Self::MaybeSaved(LogError::Unanswered(Outage::Timeout) | LogError::Unavailable(Outage::Timeout)))
    }
}
