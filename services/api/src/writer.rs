//! Connects the commit loop in `orch-api-writer` to this service's access checks and errors.

use orch_api_core::{Command, Reply, Request, RequiredAccess};
use orch_api_writer::{Authorize, WriteError, WriteQueue};
use orch_model::Timestamp;
use orch_model::record::Role;
use orch_replica::Replica;
use orch_state::Cluster;

use crate::Config;
use crate::access::{Caller, Denial};
use crate::error::{CatchUpError, Error, Result};

pub type Committer = orch_api_writer::Committer<Author>;

/// The queue of writes for the [`Committer`].
pub struct CommandQueue(WriteQueue<Author>);

/// Who sent a write.
pub enum Author {
    Client(Caller),
    /// This service itself, which needs no rights.
    Service,
}

impl CommandQueue {
    pub fn new(config: &Config, replica: Replica) -> (Self, Committer) {
        let (queue, committer) = WriteQueue::new(replica, Role::Api.named(config.name.clone()), config.region.clone());
        (Self(queue), committer)
    }

    /// Succeeds once the command's events are durable. `caller` is `None` for the service's own writes.
    pub async fn submit(&self, request: Request, caller: Option<Caller>) -> Result<Reply> {
        self.0.submit(request, caller.map_or(Author::Service, Author::Client)).await.map_err(|error| match error {
            WriteError::Denied(denial) => denial.into(),
            WriteError::Rejected(rejection) => rejection.into(),
            WriteError::Overloaded(what) => Error::Overloaded(what),
            WriteError::Behind => Error::NotSaved(CatchUpError::Behind),
            WriteError::Commit(error) => error.into(),
            WriteError::ShuttingDown => Error::ShuttingDown,
        })
    }
}

impl Authorize for Author {
    type Denial = Denial;

    fn authorize(&self, command: &Command, cluster: &Cluster, now: Timestamp) -> Result<(), Denial> {
        let Self::Client(caller) = self else { return Ok(()) };
        caller.reauthorize(cluster.access(), now)?;
        match command.required_access(cluster) {
            Some(RequiredAccess::Job(job)) => caller.require_job_access(&job),
            Some(RequiredAccess::Variable(capability, key)) => {
                caller.require_variable(capability, &key.namespace, &key.path)
            }
            None => Ok(()),
        }
    }
}
