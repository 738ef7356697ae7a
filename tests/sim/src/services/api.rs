//! Runs the api's commit loop, and records the replies that users get.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;

use orch_api_core::{Command, Request};
use orch_api_writer::{Authorize, WriteQueue};
use orch_model::Timestamp;
use orch_model::record::Role;
use orch_state::Cluster;

use super::{ControlReplica, REGION};
use crate::world::{Note, World};

pub struct Api {
    pub replica: Rc<ControlReplica>,
    queue: WriteQueue<Operator>,
    requests_in_flight: Cell<usize>,
}

/// The simulated cluster has no access control.
struct Operator;

impl Authorize for Operator {
    type Denial = Infallible;

    fn authorize(&self, _: &Command, _: &Cluster, _: Timestamp) -> Result<(), Infallible> {
        Ok(())
    }
}

impl Api {
    pub fn start(world: &Rc<World>, replica: Rc<ControlReplica>) -> Rc<Self> {
        let actor = Role::Api.named(replica.host.name().clone());
        let (queue, committer) = WriteQueue::new(replica.inner.clone(), actor, REGION.into());
        let api = Rc::new(Self { replica, queue, requests_in_flight: Cell::new(0) });
        api.replica.spawn(world, &api, async |_| committer.run().await);
        api
    }

    pub fn submit(self: &Rc<Self>, world: &World, request: Request) {
        let result = self.queue.submit(request, Operator);
        let journal = world.journal.clone();
        self.requests_in_flight.update(|count| count + 1);
        self.replica.spawn(world, self, async move |api| {
            journal.add(match result.await {
                Ok(reply) => Note::Acknowledged(reply),
                Err(error) => Note::Remark(format!("a user is told: {error}")),
            });
            api.requests_in_flight.update(|count| count - 1);
        });
    }

    pub fn is_busy(&self) -> bool {
        self.requests_in_flight.get() > 0
    }
}
