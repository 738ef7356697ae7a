//! The record of all that happens in a run, in order. The checks verify it, and the transcript describes it.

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
    /// A scheduler has decided to place or stop allocs. The draft may land later, or never.
    Decided(Box<Decision>),
    /// One atomic batch has landed.
    Logged(Arc<Delivery>),
    /// A writer has learnt the index of its record, or with `None` that the record will never be in the log.
    CommitEnded(RecordId, Option<Index>),
    /// A user was told that a write succeeded.
    Acknowledged(Reply),
    /// An alloc's health check has run, and passed or not.
    Checked(AllocId, bool),
    Process(NodeId, AttemptId, ProcessEvent),
}

/// A scheduler's draft, with the view and the clock that it decided by. It can only be held to what it knew.
pub struct Decision {
    pub cluster: Cluster,
    pub now: Timestamp,
    /// Whether that clock has always been right.
    pub keeps_time: bool,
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
