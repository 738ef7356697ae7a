//! All that happens in a run, in order. The checks judge it, and the transcript tells it.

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
    Remark(String),
    /// A scheduler means to place or stop allocs. That may land later, or never.
    Decided(Box<Decision>),
    /// One atomic batch has landed.
    Logged(Arc<Delivery>),
    /// A writer has learnt where its record is, or with `None` that it will never be in the log.
    Concluded(RecordId, Option<Index>),
    /// A user was told that a write succeeded.
    Acknowledged(Reply),
    /// An alloc's check has run, and passed or not.
    Checked(AllocId, bool),
    Process(NodeId, AttemptId, Deed),
}

/// A scheduler can only be held to what it knew, so this comes with its view and its clock.
pub struct Decision {
    pub cluster: Cluster,
    pub now: Timestamp,
    /// Whether that clock has always been right.
    pub keeps_time: bool,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    Started,
    FailedToStart,
    /// It appeared without orch's doing. `foreign` is from another epoch.
    Strayed {
        foreign: bool,
    },
    Signalled,
    /// `finished` is when it ran to the end of its work, unasked.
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
