//! All that happens in a run, in order. The checks judge it, and the transcript tells it.

use std::sync::Arc;

use orch_api::core::Reply;
use orch_events::id::RecordId;
use orch_events::log::Delivery;
use orch_events::task::Exit;
use orch_events::{Index, NodeId};
use orch_node::core::AttemptId;
use parking_lot::Mutex;

pub enum Note {
    /// A line of the script.
    Line(String),
    Remark(String),
    /// One atomic batch has landed.
    Logged(Arc<Delivery>),
    /// A writer has learnt where its record is, or with `None` that it will never be in the log.
    Concluded(RecordId, Option<Index>),
    /// A user was told that a write succeeded.
    Acknowledged(Reply),
    Process(NodeId, AttemptId, Deed),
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
