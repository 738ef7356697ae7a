//! A writer's decisions, with no I/O: what an append may expect, and what became of it.

use orch_model::draft::{Batch, Draft, Proposal};
use orch_model::{Actor, Index, Subject};

use super::{Appended, CommitError, LogError, Outage, Successor};

/// What one writer knows about its subject. It has one append in flight at a time.
///
/// To prepare, while [`ready`](Self::ready) is `None`: give [`learn`](Self::learn) the subject's last index. If that
/// was zero, append the [`opening`](Self::opening), expecting zero, and give `learn` the index that it lands at.
///
/// To commit: seal the draft with the expectation from [`begin`](Self::begin), append it, give the result to
/// [`appended`](Self::appended), and follow the steps.
#[derive(Debug, Clone)]
pub struct Fence {
    subject: Subject,
    /// The subject's last index, when this writer last knew it. Never zero.
    known: Option<Index>,
    /// Whether some attempt of the commit in flight went unanswered.
    in_doubt: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    Landed {
        first: Index,
        last: Index,
    },
    /// It is not in the log, and never will be. Prepare, catch up, and decide again.
    Refused,
}

/// What the owner of a [`Fence`] does next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Done(Result<Commit, CommitError>),
    /// Append the same batch again after a pause, or [`Fence::give_up`] with this cause.
    Resend(LogError),
    /// Ask the log for the successor of the batch's expectation, and give the answer to [`Fence::looked`].
    Look,
}

impl Fence {
    pub fn new(subject: Subject) -> Self {
        Self { subject, known: None, in_doubt: false }
    }

    pub fn subject(&self) -> Subject {
        self.subject
    }

    /// The index that a view must reach before its owner decides anything, or `None` when the log has to be asked.
    pub fn ready(&self) -> Option<Index> {
        self.known
    }

    /// Takes note of the subject's last index.
    pub fn learn(&mut self, last: Index) {
        self.known = (last != Index::ZERO).then_some(last);
    }

    /// The only record that may expect zero. A purge makes a subject expect zero again, so that expectation proves
    /// nothing about what its writer has seen, and the record must say nothing.
    pub fn opening(&self, actor: Actor) -> Draft {
        Proposal { subject: self.subject, actor, cause: None, events: Vec::new() }.into()
    }

    /// Starts a commit that was decided by a view whose last record on this subject is at `head`, and returns what it
    /// must expect. `None` means that it is refused.
    pub fn begin(&mut self, head: Index) -> Option<Index> {
        self.in_doubt = false;
        // Forgetting here keeps the fence right when the commit is abandoned half way.
        let expect = head.max(self.known.take().unwrap_or(Index::ZERO));
        (expect != Index::ZERO).then_some(expect)
    }

    /// Takes up a commit again that was given up in doubt.
    pub fn resume(&mut self) {
        (self.known, self.in_doubt) = (None, true);
    }

    pub fn appended(&mut self, batch: &Batch, result: Result<Appended, LogError>) -> Step {
        match result {
            Ok(Appended::At { first, .. }) => self.landed(batch, first),
            // What is in the way may be an earlier attempt of this very batch.
            Ok(Appended::Conflict { .. }) if self.in_doubt => Step::Look,
            Ok(Appended::Conflict { .. }) => Step::Done(Ok(Commit::Refused)),
            Err(error) => {
                self.in_doubt |= error.may_have_stored();
                self.failed(error)
            }
        }
    }

    pub fn looked(&mut self, batch: &Batch, result: Result<Successor, LogError>) -> Step {
        match result {
            Ok(Successor::At(found)) if found.record == Some(batch.id()) => self.landed(batch, found.index),
            Ok(Successor::At(_)) => Step::Done(Ok(Commit::Refused)),
            // The server that refused and the one that answered disagree, so one of them has been deposed.
            Ok(Successor::NotYet) => Step::Resend(LogError::Unavailable(Outage::NoLeader)),
            Ok(Successor::Purged) => {
                let cause = Outage::Other("it was compacted before the write could be looked up".into());
                Step::Done(Err(self.give_up(LogError::Unanswered(cause))))
            }
            Err(error) => self.failed(error),
        }
    }

    /// What to tell the caller when the commit in flight is tried no more.
    pub fn give_up(&self, cause: LogError) -> CommitError {
        if self.in_doubt { CommitError::MaybeSaved(cause) } else { CommitError::NotSaved(cause) }
    }

    fn landed(&mut self, batch: &Batch, first: Index) -> Step {
        self.learn(batch.head_index(first));
        Step::Done(Ok(Commit::Landed { first, last: batch.last_index(first) }))
    }

    fn failed(&self, error: LogError) -> Step {
        if error.is_transient() { Step::Resend(error) } else { Step::Done(Err(self.give_up(error))) }
    }
}
