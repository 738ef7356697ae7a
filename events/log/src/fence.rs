//! The state machine behind a [`Writer`](crate::Writer), with no I/O. It decides which index an append must expect, and
//! what the log's replies prove about the append's outcome.

use orch_model::draft::{Batch, Draft, Proposal};
use orch_model::{Actor, Index, Subject};

use super::{Appended, CommitError, LogError, Outage, Successor};

/// What one writer knows about its subject. The writer has one append in flight at a time.
///
/// To prepare, repeat this while [`last_index`](Self::last_index) is `None`: ask the log for the subject's last index,
/// and pass it to [`set_last_index`](Self::set_last_index). If it is zero, append the
/// [`opening_record`](Self::opening_record) with an expected index of zero, and pass on the index that it lands at.
///
/// To commit: encode the draft with the expected index from [`begin`](Self::begin), append it, give the result to
/// [`on_append_result`](Self::on_append_result), and follow the [`Step`]s.
#[derive(Debug, Clone)]
pub struct Fence {
    subject: Subject,
    /// The subject's last index, as far as this writer knows. It is never `Some` of zero.
    known: Option<Index>,
    /// Whether any attempt of the commit in flight got no reply, and so may have been stored.
    in_doubt: bool,
}

/// The known outcome of a commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    Landed {
        first: Index,
        last: Index,
    },
    /// The batch is not in the log, and never will be. The caller must prepare its writer again, bring its view up to
    /// the index that this gives, and decide again.
    Refused,
}

/// What the owner of a [`Fence`] does next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Done(Result<Commit, CommitError>),
    /// Append the same batch again after a pause, or [`Fence::give_up`] with this cause.
    Resend(LogError),
    /// Find out whether an earlier attempt was stored: call [`Log::successor`](crate::Log::successor) with the index
    /// that the batch expects, and give the reply to [`Fence::on_successor`].
    FindSuccessor,
}

impl Fence {
    pub fn new(subject: Subject) -> Self {
        Self { subject, known: None, in_doubt: false }
    }

    pub fn subject(&self) -> Subject {
        self.subject
    }

    /// The subject's last index, which the writer's view must reach before anything is decided from it. This is `None`
    /// if the log has to be asked first.
    pub fn last_index(&self) -> Option<Index> {
        self.known
    }

    /// Records the subject's last index. Zero, which means an empty subject, is recorded as unknown.
    pub fn set_last_index(&mut self, last: Index) {
        self.known = (last != Index::ZERO).then_some(last);
    }

    /// The record without events that a writer appends first if its subject is empty. It is the only record that may
    /// expect index zero.
    ///
    /// A purge resets a subject's last index to zero, so expecting zero proves nothing about what the writer has seen.
    /// That is why the record must hold no events.
    pub fn opening_record(&self, actor: Actor) -> Draft {
        Proposal { subject: self.subject, actor, sender: None, cause: None, events: Vec::new() }.into()
    }

    /// Starts a commit, and returns the index that it must expect. `head` is the last index on this subject in the view
    /// from which the draft was computed. If that is zero and the fence knows no index either, this returns `None`, and
    /// the commit counts as refused.
    pub fn begin(&mut self, head: Index) -> Option<Index> {
        self.in_doubt = false;
        // The known index is forgotten here, so that the fence stays right if the commit is cancelled half way.
        let expect = head.max(self.known.take().unwrap_or(Index::ZERO));
        (expect != Index::ZERO).then_some(expect)
    }

    /// Continues a commit that was given up while its outcome was unknown.
    pub fn resume(&mut self) {
        self.known = None;
        self.in_doubt = true;
    }

    /// Handles the result of one attempt to append `batch`.
    pub fn on_append_result(&mut self, batch: &Batch, result: Result<Appended, LogError>) -> Step {
        match result {
            Ok(Appended::At { first, .. }) => self.landed(batch, first),
            // The conflicting record may be an earlier attempt of this same batch.
            Ok(Appended::Conflict { .. }) if self.in_doubt => Step::FindSuccessor,
            Ok(Appended::Conflict { .. }) => Step::Done(Ok(Commit::Refused)),
            Err(error) => {
                self.in_doubt |= error.may_have_stored();
                self.failed(error)
            }
        }
    }

    /// Handles the result of the look-up that [`Step::FindSuccessor`] asked for.
    pub fn on_successor(&mut self, batch: &Batch, result: Result<Successor, LogError>) -> Step {
        match result {
            Ok(Successor::At(found)) if found.record == Some(batch.id()) => self.landed(batch, found.index),
            Ok(Successor::At(_)) => Step::Done(Ok(Commit::Refused)),
            // The server that reported the conflict and the one that found no successor disagree, so one of them has
            // lost its leadership.
            Ok(Successor::NotYet) => Step::Resend(LogError::Unavailable(Outage::NoLeader)),
            Ok(Successor::Purged) => {
                let cause = Outage::Other("it was compacted before the write could be looked up".into());
                Step::Done(Err(self.give_up(LogError::Unanswered(cause))))
            }
            Err(error) => self.failed(error),
        }
    }

    /// The error for the caller when the commit in flight is not retried any further.
    pub fn give_up(&self, cause: LogError) -> CommitError {
        if self.in_doubt { CommitError::MaybeSaved(cause) } else { CommitError::NotSaved(cause) }
    }

    fn landed(&mut self, batch: &Batch, first: Index) -> Step {
        self.set_last_index(batch.head_index(first));
        Step::Done(Ok(Commit::Landed { first, last: batch.last_index(first) }))
    }

    fn failed(&self, error: LogError) -> Step {
        if error.is_transient() { Step::Resend(error) } else { Step::Done(Err(self.give_up(error))) }
    }
}
