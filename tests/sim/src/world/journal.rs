//! The record of all that happens in a run, in order. Each entry is a [`Note`]. The checks verify the journal, and the
//! transcript describes it.

use std::sync::Arc;

use orch_api_core::Reply;
use orch_model::id::RecordId;
use orch_model::task::Exit;
use orch_model::{AllocId, Delivery, Event, Index, NodeId, Timestamp};
use orch_node_core::AttemptId;
use orch_state::Cluster;
use parking_lot::Mutex;

pub enum Note {
    /// A line of the script.
    Line(String),
    /// A line of text for the transcript.
    Remark(String),
    /// A scheduler has decided to place or stop allocs. The draft may reach the log later, or never.
    Decided(Box<Decision>),
    /// One atomic batch has been stored in the log.
    Logged(Arc<Delivery>),
    /// A writer has learnt the index of its record, or with `None` that the record will never be in the log.
    CommitEnded(RecordId, Option<Index>),
    /// A user was told that a write succeeded.
    Acknowledged(Reply),
    /// An alloc's health check has run, and passed or not.
    Checked(AllocId, bool),
    Process(NodeId, AttemptId, ProcessEvent),
}

/// A scheduler's draft, with the view and the time from which it was computed. The checks judge the draft by these,
/// because the scheduler could not know more.
pub struct Decision {
    pub cluster: Cluster,
    pub now: Timestamp,
    /// Whether that clock has always been right.
    pub clock_is_right: bool,
    pub events: Vec<Event>,
}

/// What happened to a task's process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessEvent {
    Started,
    FailedToStart,
    /// The process appeared without orch starting it. A `foreign` one is from another epoch.
    Appeared {
        foreign: bool,
    },
    Signalled,
    /// `finished` is true if the process ran to the end of its work, without being signalled.
    Exited {
        exit: Exit,
        finished: bool,
    },
}

/// Holds the notes of the current step. Clones share it.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<Note>>>);

impl Journal {
    pub fn add(&self, note: Note) {
        self.0.lock().push(note);
    }

    pub fn take(&self) -> Vec<Note> {
        std::mem::take(&mut self.0.lock())
    }
}
