//! The agent's connection to the cluster: it reads orders, appends reports, and sends heartbeats.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use orch_log::{Commit, CommitError, Log, LogError, Reader, Scope, Writer};
use orch_model::id::RecordId;
use orch_model::live::{Heartbeat, HeartbeatReply};
use orch_model::{Actor, AllocId, Cursor, Entropy, Epoch, Index, NodeId, Now, Subject};
use orch_node_core::{Core, Input, SLOWEST_TIMELY_REPLY, jittered};
use orch_replica::store::Position;
use orch_rpc::lookup::{IsAllocKnown, Lookup};
use orch_rpc::{Bus, Topic};
use tokio::time::{Instant, sleep};

use super::{Pending, Storage, Wake};
use crate::Error;

/// The timeout of appending one report. After it, the core builds a new report that includes what has happened since.
/// But if the log is connected and only slow to reply, the report has probably been stored, so the writer keeps trying
/// that same batch until it learns the result.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause after a heartbeat or a call to the log that got no reply.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The bounds on the heartbeat interval that a scheduler can ask for.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

/// Saved in place of the node's cursor when the log no longer holds the record that the node had read to. It cannot be
/// mistaken for a real cursor, because no record has index zero.
pub const LOST_CURSOR: Cursor = Cursor { index: Index::ZERO, record: Some(RecordId::from_u128(0)) };

pub struct Connection {
    pub log: Arc<dyn Log>,
    pub bus: Bus,
    /// Reads the node's orders, starting after `cursor`.
    pub reader: Box<dyn Reader>,
    pub cursor: Cursor,
    /// Whether the log no longer holds the position that the node had read to.
    pub is_rewound: bool,
}

pub(super) struct Link {
    node: NodeId,
    bus: Bus,
    /// How far the node has read its orders.
    pub position: Position,
    /// `None` while a report is in flight.
    writer: Option<Box<Writer>>,
    /// Whether the last append failed. An outage is logged only when it begins.
    pub is_failing: bool,
    /// Whether the last heartbeat got a reply.
    pub has_heartbeat_reply: bool,
    entropy: Entropy,
}

/// Repeats a call to the log for as long as it fails with a transient error.
pub async fn retry_transient<T, F: Future<Output = Result<T, LogError>>>(call: impl Fn() -> F) -> Result<T, LogError> {
    loop {
        match call().await {
            Err(error) if error.is_transient() => tracing::debug!(%error, "waiting for the log"),
            result => return result,
        }
        sleep(jittered(RETRY_PAUSE, &mut Entropy::from_os())).await;
    }
}

pub async fn open_reader(log: Arc<dyn Log>, bus: Bus, node: NodeId, cursor: Cursor) -> Result<Connection, LogError> {
    let reader = retry_transient(|| log.read(cursor, Scope::Only(Subject::Assign(node)))).await?;
    Ok(Connection { log, bus, reader, cursor, is_rewound: false })
}

impl Link {
    /// Begins to read orders and to send heartbeats.
    pub fn new(node: NodeId, actor: Actor, connection: Connection, pending: &Pending) -> Self {
        let Connection { log, bus, reader, cursor, .. } = connection;
        let mut link = Self {
            node,
            bus,
            position: Position { epoch: log.epoch(), cursor },
            writer: Some(Box::new(Writer::new(log, Subject::Report(node), actor))),
            is_failing: false,
            has_heartbeat_reply: false,
            entropy: Entropy::from_os(),
        };
        link.await_orders(reader, cursor, pending);
        link.send_heartbeat(Duration::ZERO, pending);
        link
    }

    /// Records that the core has been given every order up to `cursor`, and waits for the next ones.
    pub fn await_orders(&mut self, mut reader: Box<dyn Reader>, cursor: Cursor, pending: &Pending) {
        self.position.cursor = cursor;
        pending.push(async move { Wake::Delivered(reader.next().await.map(|delivery| (reader, delivery))) });
    }

    /// Appends the core's next report, if it has one and none is in flight.
    pub fn send_report(&mut self, core: &mut Core, storage: Option<&Storage>, pending: &Pending) {
        let Some(mut writer) = self.writer.take() else { return };
        let Some(report) = core.next_report(Now::read()) else {
            self.writer = Some(writer);
            return;
        };
        let time = core.record_time(Now::read());
        let secrets_wiped = OptionFuture::from(storage.map(Storage::secrets_wiped));
        pending.push(async move {
            secrets_wiped.await;
            // Other writers must fold the log up to the index that `prepare` returns before they decide. A node need
            // not, because its report describes its processes and does not depend on earlier records.
            let result = match writer.prepare().await {
                Ok(_) => writer.commit_dated(Index::ZERO, report.into(), time, COMMIT_TIMEOUT).await,
                Err(error) => Err(CommitError::NotSaved(error)),
            };
            Wake::Committed(writer, result)
        });
    }

    /// Handles the result of a commit, and returns the input that tells the core whether its report was appended.
    /// Returns `None` if the log was too slow to reply, in which case the commit continues.
    pub fn committed(
        &mut self,
        mut writer: Box<Writer>,
        result: &Result<Commit, CommitError>,
        pending: &Pending,
    ) -> Option<Input> {
        let was_failing = std::mem::replace(&mut self.is_failing, result.is_err());
        if let Err(error) = result
            && error.cause().is_transient()
            && !was_failing
        {
            tracing::warn!(node = %self.node, "reports wait for the log, and tasks go on: {}", error.cause());
        }
        if let Some(batch) = writer.take_overdue() {
            pending.push(async move {
                let result = writer.resume(batch, COMMIT_TIMEOUT).await;
                Wake::Committed(writer, result)
            });
            return None;
        }
        self.writer = Some(writer);
        Some(if let &Ok(Commit::Landed { last, .. }) = result { Input::Appended(last) } else { Input::AppendFailed })
    }

    /// Schedules the next heartbeat. It fails if the reply shows that the log has moved to a later epoch.
    pub fn heartbeat_finished(&mut self, reply: Option<HeartbeatReply>, pending: &Pending) -> Result<(), Error> {
        if reply.is_some_and(|reply| reply.epoch.follows(self.position.epoch)) {
            return Err(Error::Rejoin);
        }
        self.has_heartbeat_reply = reply.is_some();
        let pause = match reply {
            Some(reply) => reply.interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL),
            None => jittered(RETRY_PAUSE, &mut self.entropy),
        };
        self.send_heartbeat(pause, pending);
        Ok(())
    }

    /// Asks an api service whether the log of `epoch` knows the alloc, or has it in the record at `index`. The result
    /// is `None` if no api service could tell.
    pub fn check_history(
        &self,
        alloc: AllocId,
        epoch: Epoch,
        index: Index,
    ) -> impl Future<Output = Option<bool>> + use<> {
        let bus = self.bus.clone();
        let node = self.node;
        async move {
            let is_known = Lookup { alloc, question: IsAllocKnown { epoch, index } }.send(&bus, node).await;
            match &is_known {
                Ok(true) => {}
                Ok(false) => tracing::warn!(%alloc, "the log has forgotten an alloc, which runs on as a stray"),
                Err(error) => tracing::debug!(%alloc, "an alloc that is not listed runs on for now: {error}"),
            }
            is_known.ok()
        }
    }

    fn send_heartbeat(&self, after: Duration, pending: &Pending) {
        let bus = self.bus.clone();
        let node = self.node;
        pending.push(async move {
            sleep(after).await;
            let sent = Instant::now();
            let reply = bus.request(Topic::Heartbeat(node), Heartbeat { node }, HEARTBEAT_TIMEOUT).await.ok();
            // The core measures its clock's skew from the time in the reply. A slow reply would distort that.
            let is_timely = sent.elapsed() <= SLOWEST_TIMELY_REPLY;
            Wake::Heartbeat(reply.map(|reply| HeartbeatReply { time: reply.time.filter(|_| is_timely), ..reply }))
        });
    }
}
