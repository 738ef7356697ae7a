//! The agent's ties to the cluster: orders in, reports out, and heartbeats.

use std::sync::Arc;
use std::time::Duration;

use orch_log::{Commit, CommitError, Log, LogError, Reader, Scope, Writer};
use orch_model::id::RecordId;
use orch_model::live::{Heartbeat, HeartbeatReply};
use orch_model::{AllocId, Cursor, Delivery, Entropy, Epoch, Index, NodeId, Now, Subject};
use orch_node_core::{Input, SLOWEST_TIMELY_REPLY, jittered};
use orch_replica::store::Position;
use orch_rpc::lookup::{IsAllocKnown, Lookup};
use orch_rpc::{Bus, Topic};
use tokio::time::{Instant, sleep};

use super::{Agent, Wake};
use crate::Error;

/// How long one report is tried before it is made afresh, from what has happened since. One that the log may only be
/// slow to answer is followed up instead, for as long as that lasts.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause after a heartbeat or a call on the log that got no answer.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// What a scheduler's reply can make of the time between heartbeats.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

/// What is stored in place of a cursor that the log no longer holds. No record has index zero.
pub const LOST_PLACE: Cursor = Cursor { index: Index::ZERO, record: Some(RecordId::from_u128(0)) };

pub struct Connection {
    pub log: Arc<dyn Log>,
    pub bus: Bus,
    /// Follows the node's assign subject from `cursor`.
    pub reader: Box<dyn Reader>,
    pub cursor: Cursor,
    /// Whether the log no longer holds the place that the node had read to.
    pub is_rewound: bool,
}

pub(super) struct Link {
    pub bus: Bus,
    pub position: Position,
    /// `None` while it is appending.
    writer: Option<Box<Writer>>,
    /// Whether the last append failed, so that an outage is logged once.
    pub failing: bool,
    /// Whether the last heartbeat was answered.
    pub heard: bool,
    entropy: Entropy,
}

/// Repeats a call on the log for as long as it fails in a way that can pass.
pub async fn patiently<T, F: Future<Output = Result<T, LogError>>>(call: impl Fn() -> F) -> Result<T, LogError> {
    loop {
        match call().await {
            Err(error) if error.is_transient() => tracing::debug!(%error, "waiting for the log"),
            result => return result,
        }
        sleep(jittered(RETRY_PAUSE, &mut Entropy::from_os())).await;
    }
}

pub async fn open_reader(log: Arc<dyn Log>, bus: Bus, node: NodeId, cursor: Cursor) -> Result<Connection, LogError> {
    let reader = patiently(|| log.read(cursor, Scope::Only(Subject::Assign(node)))).await?;
    Ok(Connection { log, bus, reader, cursor, is_rewound: false })
}

impl Agent {
    pub(super) fn connected(&mut self, Connection { log, bus, reader, cursor, is_rewound }: Connection) {
        if is_rewound {
            self.core.find_log_rewound();
        }
        let position = Position { epoch: log.epoch(), cursor };
        let writer = Some(Box::new(Writer::new(log, Subject::Report(self.node), self.actor.clone())));
        self.serve(bus.clone());
        self.link = Some(Link { bus, position, writer, failing: false, heard: false, entropy: Entropy::from_os() });
        self.feed(Input::Connected(position.epoch));
        self.await_delivery(reader);
        self.send_heartbeat(Duration::ZERO);
    }

    fn await_delivery(&self, mut reader: Box<dyn Reader>) {
        self.wait(async move { Wake::Delivered(reader.next().await.map(|delivery| (reader, delivery))) });
    }

    pub(super) fn delivered(&mut self, reader: Box<dyn Reader>, Delivery { entries, cursor }: Delivery) {
        let was_synced = self.core.is_synced();
        for mut entry in entries {
            (self.filter)(&mut entry);
            self.feed(Input::Entry(entry));
            self.orders_changed();
        }
        if !was_synced && self.core.is_synced() && self.disk.is_some() {
            tracing::info!(node = %self.node, "the node is ready");
        }
        if let Some(link) = &mut self.link {
            link.position.cursor = cursor;
        }
        self.await_delivery(reader);
    }

    pub(super) fn report(&mut self) {
        let Some(link) = self.link.as_mut().filter(|link| link.writer.is_some()) else { return };
        let Some(report) = self.core.next_report(Now::read()) else { return };
        let time = self.core.record_time(Now::read());
        let Some(mut writer) = link.writer.take() else { return };
        let wiped = self.wiped();
        self.wait(async move {
            wiped.await;
            // Reports rest on the process table, not on earlier reports, so there is nothing to catch up with.
            let result = match writer.prepare().await {
                Ok(_) => writer.commit_dated(Index::ZERO, report.into(), time, COMMIT_TIMEOUT).await,
                Err(error) => Err(CommitError::NotSaved(error)),
            };
            Wake::Committed(writer, result)
        });
    }

    pub(super) fn committed(
        &mut self,
        mut writer: Box<Writer>,
        result: Result<Commit, CommitError>,
    ) -> Result<(), Error> {
        let Some(link) = &mut self.link else { return Ok(()) };
        let was_failing = std::mem::replace(&mut link.failing, result.is_err());
        let cause = result.as_ref().err().map(CommitError::cause);
        if let Some(cause) = cause.filter(|cause| cause.is_transient() && !was_failing) {
            tracing::warn!(node = %self.node, "reports wait for the log, and tasks go on: {cause}");
        }
        if let Some(batch) = writer.take_overdue() {
            self.wait(async move {
                let result = writer.resume(batch, COMMIT_TIMEOUT).await;
                Wake::Committed(writer, result)
            });
            return Ok(());
        }
        link.writer = Some(writer);
        if let Ok(Commit::Landed { last, .. }) = result {
            self.feed(Input::Appended(last));
            // An end that has landed releases its alloc's row.
            self.orders_changed();
        } else {
            self.feed(Input::AppendFailed);
        }
        cause.filter(|cause| !cause.is_transient()).map_or(Ok(()), |cause| Err(cause.clone().into()))
    }

    pub(super) fn heard(&mut self, reply: Option<HeartbeatReply>) -> Result<(), Error> {
        let Some(link) = &mut self.link else { return Ok(()) };
        if reply.is_some_and(|reply| reply.epoch.follows(link.position.epoch)) {
            return Err(Error::Rejoin);
        }
        link.heard = reply.is_some();
        let pause = match reply {
            Some(reply) => reply.interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL),
            None => jittered(RETRY_PAUSE, &mut link.entropy),
        };
        self.send_heartbeat(pause);
        reply.into_iter().for_each(|reply| self.feed(Input::Heartbeat(reply)));
        Ok(())
    }

    pub(super) fn recall(&self, alloc: AllocId, epoch: Epoch, index: Index) {
        let (bus, node) = (self.link.as_ref().map(|link| link.bus.clone()), self.node);
        self.wait(async move {
            let lookup = Lookup { alloc, question: IsAllocKnown { epoch, index } };
            let Some(bus) = bus else { return Wake::Input(Input::Recalled(alloc, None)) };
            let remembered = lookup.ask(&bus, node).await;
            match &remembered {
                Ok(true) => {}
                Ok(false) => tracing::warn!(%alloc, "the log has forgotten an alloc, which runs on as a stray"),
                Err(refusal) => tracing::debug!(%alloc, "an alloc that is not listed runs on for now: {refusal}"),
            }
            Wake::Input(Input::Recalled(alloc, remembered.ok()))
        });
    }

    /// Has the next agent read from the end of the log, and take nothing for newer than its sync.
    pub fn lose_place(&mut self) {
        self.core.orders_mut().forget_indexes();
        self.link.iter_mut().for_each(|link| link.position.cursor = LOST_PLACE);
    }

    fn send_heartbeat(&self, after: Duration) {
        let Some(link) = &self.link else { return };
        let (bus, node) = (link.bus.clone(), self.node);
        self.wait(async move {
            sleep(after).await;
            let sent = Instant::now();
            let reply = bus.ask(Topic::Heartbeat(node), Heartbeat { node }, HEARTBEAT_TIMEOUT).await.ok();
            let is_timely = sent.elapsed() <= SLOWEST_TIMELY_REPLY;
            Wake::Heartbeat(reply.map(|reply| HeartbeatReply { time: reply.time.filter(|_| is_timely), ..reply }))
        });
    }
}
