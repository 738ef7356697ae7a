//! Follows a [`Fence`]'s steps in simulated time.

use std::time::Duration;

use orch_log::{Appended, Commit, CommitError, Fence, Log, LogError, Outage, Step};
use orch_model::draft::Draft;
use orch_model::{Actor, Index, Subject, Timestamp};

use crate::world::{Host, Journal, Link, Note, World};

const TIMEOUT: Duration = Duration::from_secs(5);
const RESEND_PAUSE: Duration = Duration::from_millis(250);

pub struct Writer {
    fence: Fence,
    actor: Actor,
    host: Host,
    link: Link,
    journal: Journal,
}

impl Writer {
    pub fn new(world: &World, host: &Host, subject: Subject, actor: Actor) -> Self {
        let (link, journal) = (world.link(Some(host)), world.journal.clone());
        Self { fence: Fence::new(subject), actor, host: host.clone(), link, journal }
    }

    /// The index that the caller's view must reach before it decides.
    pub async fn prepare(&mut self) -> Result<Index, LogError> {
        if self.fence.ready().is_none() {
            self.fence.learn(self.link.last_on(self.fence.subject()).await?);
        }
        if self.fence.ready().is_none() {
            let (opening, entropy) = (self.fence.opening(self.actor.clone()), &mut self.host.dice().entropy());
            let batch = opening.encode(self.link.epoch(), Index::ZERO, self.host.now().wall, entropy)?;
            if let Appended::At { first, .. } = self.link.append(&batch).await? {
                self.fence.learn(first);
            }
        }
        self.fence.ready().ok_or(LogError::Unavailable(Outage::Busy))
    }

    pub async fn commit(&mut self, head: Index, draft: Draft) -> Result<Commit, CommitError> {
        self.commit_dated(head, draft, self.host.now().wall).await
    }

    pub async fn commit_dated(&mut self, head: Index, draft: Draft, time: Timestamp) -> Result<Commit, CommitError> {
        let Some(expect) = self.fence.begin(head) else { return Ok(Commit::Refused) };
        let (began, entropy) = (self.host.now(), &mut self.host.dice().entropy());
        let batch = draft.encode(self.link.epoch(), expect, time, entropy).expect("a core's draft fits the log");
        let mut step = self.fence.appended(&batch, self.link.append(&batch).await);
        let result = loop {
            step = match step {
                Step::Done(result) => break result,
                Step::Look => self.fence.looked(&batch, self.link.successor(batch.subject(), expect).await),
                Step::Resend(cause) if self.host.now().steady > began.steady + TIMEOUT => {
                    break Err(self.fence.give_up(cause));
                }
                Step::Resend(_) => {
                    self.host.sleep(RESEND_PAUSE).await;
                    self.fence.appended(&batch, self.link.append(&batch).await)
                }
            };
        };
        match result {
            Ok(Commit::Landed { first, .. }) => self.journal.add(Note::Concluded(batch.id(), Some(first))),
            Ok(Commit::Refused) | Err(CommitError::NotSaved(_)) => self.journal.add(Note::Concluded(batch.id(), None)),
            Err(CommitError::MaybeSaved(_)) => {}
        }
        result
    }
}
