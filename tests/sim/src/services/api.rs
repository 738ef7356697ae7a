//! Runs the api's commit loop and its audit trail, and records the replies that users get.

use std::cell::{Cell, OnceCell};
use std::convert::Infallible;
use std::rc::Rc;

use orch_api_core::audit::Who;
use orch_api_core::{Command, Request};
use orch_api_writer::audit::Trail;
use orch_api_writer::{Authorize, WriteQueue};
use orch_model::Timestamp;
use orch_model::audit::Act;
use orch_model::record::Role;
use orch_state::Cluster;

use super::{ControlReplica, REGION, Reads};
use crate::world::{Note, World};

pub struct Api {
    pub replica: Rc<ControlReplica>,
    queue: WriteQueue<Operator>,
    requests_in_flight: Cell<usize>,
    reads: Reads,
    /// The trail is opened by the host's first read, so that it draws no random numbers in a script without one.
    trail: OnceCell<Trail>,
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
    pub fn start(world: &Rc<World>, replica: Rc<ControlReplica>, reads: Reads) -> Rc<Self> {
        let actor = Role::Api.named(replica.host.name().clone());
        let (queue, committer) = WriteQueue::new(replica.inner.clone(), actor, REGION.into());
        let api = Rc::new(Self { replica, queue, requests_in_flight: Cell::new(0), reads, trail: OnceCell::new() });
        api.replica.spawn(world, &api, async |_| committer.run().await);
        if api.reads.has_spool(&api.replica.host) {
            api.trail(world);
        }
        api
    }

    fn trail(self: &Rc<Self>, world: &World) -> &Trail {
        self.trail.get_or_init(|| {
            let ControlReplica { host, inner, .. } = &*self.replica;
            let (spool, backlog) = self.reads.open_spool(host);
            let (trail, appender) = Trail::new(inner.clone(), Role::Api.named(host.name().clone()), spool, backlog);
            self.replica.spawn(world, self, async |_| appender.run().await);
            trail
        })
    }

    /// Records a read as a route does, and notes whether it was answered.
    pub fn read(self: &Rc<Self>, world: &World, who: Who, act: Act) {
        let trail = self.trail(world).clone();
        self.replica.spawn(world, self, async move |api| {
            *api.reads.lock().done.entry(act.clone()).or_default() += 1;
            trail.record(who, vec![act.clone()]).await.expect("the simulated disk takes every entry");
            api.reads.lock().answered.insert(act);
        });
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
