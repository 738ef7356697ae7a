//! Appends the events that a service has computed from its replica's view, unless that view was out of date.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_log::{Commit, LogError, Writer};
use orch_model::draft::Draft;
use orch_model::{Actor, Index, Subject};
use orch_state::View;

use crate::Replica;

/// How long one draft is retried. After that its service decides again, from whatever the log then holds.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The position of a view at the moment when a service computed a draft from it: its index, and the last index that it
/// had folded on each control subject.
#[derive(Debug, Clone, Copy)]
pub struct DecidedAt {
    index: Index,
    intent_head: Index,
    plan_head: Index,
    gc_head: Index,
}

impl DecidedAt {
    pub fn of(view: &View) -> Self {
        Self {
            index: view.index(),
            intent_head: view.head(Subject::Intent),
            plan_head: view.head(Subject::Plan),
            gc_head: view.head(Subject::Gc),
        }
    }

    pub fn index(&self) -> Index {
        self.index
    }

    /// The index of the view's last record on `subject`.
    fn head(&self, subject: Subject) -> Index {
        match subject {
            Subject::Intent => self.intent_head,
            Subject::Plan => self.plan_head,
            Subject::Gc => self.gc_head,
            Subject::Assign(_) | Subject::Report(_) | Subject::Audit => {
                unreachable!("no control service starts a batch on {subject}")
            }
        }
    }
}

/// Does the writing for a service's main loop, which decides, appends the draft, and waits until its view has folded
/// it.
pub struct Proposer {
    replica: Replica,
    actor: Actor,
    writers: BTreeMap<Subject, Writer>,
}

impl Proposer {
    pub fn new(replica: Replica, actor: Actor) -> Self {
        Self { replica, actor, writers: BTreeMap::new() }
    }

    /// Waits until the view has the last record on `subject`. If the subject is empty, this first appends a record
    /// without events, which gives later appends an index to expect.
    pub async fn catch_up_on(&mut self, subject: Subject) -> Result<(), LogError> {
        let last = self.writer(subject).prepare().await?;
        self.replica.reach(last).await;
        Ok(())
    }

    /// Appends `draft`, unless its subject has a record that the view had not folded at `decided_at`.
    ///
    /// If the draft lands, the view has folded it by the time this returns. After an error the draft may still land.
    pub async fn commit(&mut self, draft: Draft, decided_at: DecidedAt) -> Result<Commit, LogError> {
        let subject = draft.0.first().expect("a draft holds at least one record").subject;
        let writer = self.writer(subject);
        let last_on_subject = writer.prepare().await?;
        if last_on_subject > decided_at.index {
            self.replica.reach(last_on_subject).await;
            return Ok(Commit::Refused);
        }
        let result = writer.commit(decided_at.head(subject), draft, COMMIT_TIMEOUT).await;
        let commit = result.map_err(|error| error.cause().clone())?;
        if let Commit::Landed { last, .. } = commit {
            self.replica.reach(last).await;
        }
        Ok(commit)
    }

    fn writer(&mut self, subject: Subject) -> &mut Writer {
        self.writers.entry(subject).or_insert_with(|| self.replica.writer(subject, self.actor.clone()))
    }
}
