//! Drives the api's core.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use orch_api_core::{Request, Round, Verdict, decide};
use orch_log::{Commit, LogError};
use orch_model::record::Role;
use orch_model::{Index, Subject};

use super::{REGION, RETRY_PAUSE, Replica, Writer};
use crate::world::{Note, World};

/// How long a request waits for its turn before its user gives up.
const QUEUE_TIME: Duration = Duration::from_secs(10);

pub struct Api {
    pub replica: Rc<Replica>,
    /// Each with its deadline on the steady clock.
    waiting: RefCell<VecDeque<(Request, Duration)>>,
}

impl Api {
    pub fn start(world: &Rc<World>, replica: Rc<Replica>) -> Rc<Self> {
        let api = Rc::new(Self { replica, waiting: RefCell::default() });
        world.spawn(Some(&api.replica.host), Rc::clone(&api).serve(Rc::clone(world)));
        api
    }

    pub fn submit(&self, request: Request) {
        self.waiting.borrow_mut().push_back((request, self.replica.host.now().steady + QUEUE_TIME));
        self.replica.stirred.ring();
    }

    pub fn is_busy(&self) -> bool {
        !self.waiting.borrow().is_empty()
    }

    async fn serve(self: Rc<Self>, world: Rc<World>) {
        let host = &self.replica.host;
        let mut writer = Writer::new(&world, host, Subject::Intent, Role::Api.named(host.name().clone()));
        loop {
            self.waiting.borrow_mut().retain(|&(_, deadline)| deadline > host.now().steady);
            self.replica.stirred.until(|| self.waiting.borrow().front().map(drop)).await;
            if self.round(&world, &mut writer).await.is_err() {
                host.sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn round(&self, world: &World, writer: &mut Writer) -> Result<(), LogError> {
        self.replica.reach(writer.prepare().await?).await;
        let mut decided = self.decide();
        if decided.0.verdicts.iter().any(Verdict::is_unfenced) {
            self.replica.catch_up().await?;
            decided = self.decide();
        }
        let (Round { draft, verdicts }, head, view) = decided;
        let committed = match draft {
            Some(draft) => writer.commit(head, draft).await,
            None => Ok(Commit::Landed { first: view, last: view }),
        };

        let mut waiting = self.waiting.borrow_mut();
        let later = waiting.split_off(verdicts.len());
        for (pending, verdict) in std::mem::take(&mut *waiting).into_iter().zip(verdicts) {
            let answer = match (&committed, verdict) {
                (&Ok(Commit::Landed { first, .. }), verdict) => verdict.settle(view, first),
                (Ok(Commit::Refused), Verdict::Accepted { .. }) => None,
                (Err(error), Verdict::Accepted { .. }) => {
                    world.journal.add(Note::Remark(format!("a user is told: {error}")));
                    continue;
                }
                (_, verdict) => verdict.settle(view, view),
            };
            match answer {
                Some(Ok(reply)) => world.journal.add(Note::Acknowledged(reply)),
                Some(Err(rejection)) => world.journal.add(Note::Remark(format!("a user is told: {rejection}"))),
                None => waiting.push_back(pending),
            }
        }
        waiting.extend(later);
        Ok(())
    }

    /// The round, with the last intent and the last index of the view that it was decided on.
    fn decide(&self) -> (Round, Index, Index) {
        let (view, waiting) = (self.replica.view(), self.waiting.borrow());
        let requests = waiting.iter().map(|(request, _)| request);
        let round = decide(&view.cluster, REGION, requests, &mut self.replica.host.dice().entropy());
        (round, view.head(Subject::Intent), view.index())
    }
}
