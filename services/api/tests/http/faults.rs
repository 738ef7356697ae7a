//! A service whose log is unavailable, or whose view is behind.

use std::sync::Arc;

use async_trait::async_trait;
use orch_log::memory::MemoryLog;
use orch_log::{Appended, Extent, Log, LogError, Outage, Reader, Scope, Successor};
use orch_model::draft::Batch;
use orch_model::{Cursor, Delivery, Epoch, Index, Subject};
use serde_json::json;
use tokio::sync::watch;

use crate::fixture::{Fixture, Server, job, start};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// No record is delivered until the service asks the log for its last index.
    Behind,
    Unavailable,
    /// Appends are stored, but no request gets a reply.
    NoReplies,
}

struct FaultyLog {
    log: Arc<MemoryLog>,
    fault: watch::Sender<Fault>,
}

struct SlowReader(Box<dyn Reader>, watch::Receiver<Fault>);

impl FaultyLog {
    /// Is called for each query of the log's position. It ends `Behind`, and fails under any other fault.
    fn check_query(&self) -> Result<(), LogError> {
        self.fault.send_modify(|fault| *fault = if *fault == Fault::Behind { Fault::None } else { *fault });
        if *self.fault.borrow() == Fault::None { Ok(()) } else { Err(LogError::Unavailable(Outage::Disconnected)) }
    }
}

#[async_trait]
impl Log for FaultyLog {
    fn epoch(&self) -> Epoch {
        self.log.epoch()
    }

    async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        let fault = *self.fault.borrow();
        match fault {
            Fault::Unavailable => Err(LogError::Unavailable(Outage::Disconnected)),
            Fault::NoReplies => self.log.append(batch).await.and(Err(LogError::Unanswered(Outage::Timeout))),
            Fault::None | Fault::Behind => self.log.append(batch).await,
        }
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(SlowReader(self.log.read(after, scope).await?, self.fault.subscribe())))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        self.check_query().and(self.log.extent().await)
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        self.check_query().and(self.log.last_on(subject).await)
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.check_query().and(self.log.successor(subject, after).await)
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        self.log.purge(through).await
    }
}

#[async_trait]
impl Reader for SlowReader {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        let delivery = self.0.next().await;
        drop(self.1.wait_for(|&fault| fault != Fault::Behind).await);
        delivery
    }
}

/// Returns a faulty link to the fixture's log, and a function that sets the fault.
pub fn faulty_log(fixture: &Fixture) -> (Arc<dyn Log>, impl Fn(Fault) + use<>) {
    let fault = watch::Sender::new(Fault::None);
    let log = Arc::new(FaultyLog { log: fixture.log.clone(), fault: fault.clone() });
    (log, move |new| fault.send_modify(|fault| *fault = new))
}

/// Starts a service on a faulty log, and returns it with a function that sets the fault. The service has already
/// written once, so its writer has a last index that a fault can make stale.
fn faulty(fixture: &Fixture) -> (Server, impl Fn(Fault)) {
    let (log, set_fault) = faulty_log(fixture);
    let api = fixture.serve(log);
    api.register("first");
    (api, set_fault)
}

#[test]
fn a_view_that_is_behind_answers_only_stale_reads() {
    let (fixture, other) = start();
    let (api, set_fault) = faulty(&fixture);
    let register_unseen = |id| {
        set_fault(Fault::Behind);
        other.register(id);
        api.get(&format!("/v1/job/{id}?stale")).assert_fails(404, "job not found");
    };
    register_unseen("read");
    api.get("/v1/job/read").json();
    register_unseen("rejected");
    api.put("/v1/job/rejected/evaluate", json!({})).json();
    register_unseen("unchanged");
    assert_ne!(api.delete("/v1/job/unchanged").json()["EvalID"], "");
    register_unseen("refused");
    api.put("/v1/jobs", json!({"Job": job("refused"), "EnforceIndex": true})).assert_fails(409, "is at index");
}

#[test]
fn a_failed_write_says_whether_it_may_have_been_saved() {
    let (fixture, _other) = start();
    let (api, set_fault) = faulty(&fixture);
    let register = |id| api.put("/v1/jobs", json!({"Job": job(id)}));

    set_fault(Fault::NoReplies);
    register("unsure").assert_fails(503, "may or may not have been saved");
    set_fault(Fault::Unavailable);
    register("never").assert_fails(503, "was not saved: NATS cannot be reached");
    api.get("/v1/jobs").assert_fails(503, "`stale`");
    assert_eq!(api.get("/v1/agent/health").status, 503);
    api.get("/v1/job/first?stale=true").json();

    set_fault(Fault::None);
    register("later").json();
    api.get("/v1/job/unsure").json();
    api.get("/v1/job/never").assert_fails(404, "job not found");
}
