//! Fixtures for each kind of log, and helpers that write to a log and read it.

use std::sync::Arc;

use bytes::Bytes;
use orch_harness::{Nats, TIMEOUT, eventually};
use orch_log::embedded::EmbeddedLog;
use orch_log::fault::FaultKind;
use orch_log::jetstream::{Connection, Open, Options, ServerChecks, connect};
use orch_log::memory::MemoryLog;
use orch_log::{Commit, Log, LogError, Reader, Scope, Writer};
use orch_model::draft::{Batch, Draft, Proposal};
use orch_model::record::Role;
use orch_model::{Cursor, Delivery, Entropy, Entry, Epoch, Event, Index, NodeId, Record, Subject, Timestamp};
use tempfile::TempDir;

pub const NODE: NodeId = NodeId::from_u128(1);
pub const OTHER_NODE: NodeId = NodeId::from_u128(2);

pub struct Fixture {
    pub log: Arc<dyn Log>,
    backing: Backing,
}

enum Backing {
    Memory(MemoryLog),
    Embedded { _dir: TempDir },
    JetStream(Box<Connection>, Nats),
}

impl Fixture {
    pub async fn memory() -> Self {
        let log = MemoryLog::default();
        Self { log: Arc::new(log.clone()), backing: Backing::Memory(log) }
    }

    pub async fn embedded() -> Self {
        let dir = tempfile::tempdir().expect("a temporary directory");
        let log = Arc::new(EmbeddedLog::open(dir.path()).expect("an embedded log"));
        Self { log, backing: Backing::Embedded { _dir: dir } }
    }

    pub async fn one_server() -> Self {
        Self::jetstream(1).await
    }

    pub async fn three_servers() -> Self {
        Self::jetstream(3).await
    }

    async fn jetstream(replicas: usize) -> Self {
        Self::on(Nats::cluster(replicas)).await
    }

    pub async fn on(nats: Nats) -> Self {
        let connection = connect_to(&nats.url()).await;
        let log = open(&connection, Open::Create).await.expect("a new stream");
        Self { log, backing: Backing::JetStream(Box::new(connection), nats) }
    }

    pub fn nats(&mut self) -> &mut Nats {
        let Backing::JetStream(_, nats) = &mut self.backing else { panic!("this log has no servers") };
        nats
    }

    pub fn connection(&self) -> &Connection {
        let Backing::JetStream(connection, _) = &self.backing else { panic!("this log has no servers") };
        connection
    }

    /// Stores arbitrary bytes on a subject, as another NATS client could.
    pub async fn plant(&self, subject: Subject, payload: impl Into<Bytes>) {
        match &self.backing {
            Backing::Memory(log) => drop(log.plant(subject, payload.into())),
            Backing::Embedded { .. } => panic!("no other client can reach an embedded log"),
            Backing::JetStream(connection, _) => {
                connection.client().request(subject.to_string(), payload.into()).await.expect("an ack");
            }
        }
    }
}

pub async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("waited in vain")
}

/// Retries a call until its result is not a transient error.
pub async fn retry_outages<T>(mut call: impl AsyncFnMut() -> Result<T, LogError>) -> Result<T, LogError> {
    let lasting = |result: &Result<T, LogError>| !result.as_ref().is_err_and(LogError::is_transient);
    eventually("the log to answer", async || Some(call().await).filter(lasting)).await
}

pub async fn connect_to(urls: &str) -> Connection {
    connect_with_checks(urls, ServerChecks::default()).await
}

pub async fn connect_with_checks(urls: &str, server_checks: ServerChecks) -> Connection {
    with_timeout(connect(Options { server_checks: Some(server_checks), ..Options::new(urls, "test") }))
        .await
        .expect("a connection")
}

/// Connects as a node does, without checking or scrubbing the servers.
pub async fn connect_as_node(urls: &str) -> Connection {
    with_timeout(connect(Options { server_checks: None, ..Options::new(urls, "test") })).await.expect("a connection")
}

/// Waits for a fault of that kind, and returns its message.
pub async fn fault(log: &Arc<dyn Log>, kind: FaultKind) -> String {
    let found = async || log.faults().await.into_iter().find(|fault| fault.kind == kind);
    eventually(&format!("the fault {kind:?}"), found).await.message
}

pub async fn open(connection: &Connection, how: Open) -> Result<Arc<dyn Log>, LogError> {
    Ok(Arc::new(with_timeout(connection.open_log(how)).await?))
}

/// A record that tests identify by its `tag`, which is stored as its cause. It is padded with `padding` bytes.
pub fn padded(subject: Subject, tag: u64, padding: usize) -> Proposal {
    let event = Event::NodeEligibilitySet { node: NODE, eligible: true, reason: "x".repeat(padding) };
    Proposal { subject, actor: Role::Api.named("test"), sender: None, cause: Some(Index(tag)), events: vec![event] }
}

/// A draft of one small record.
pub fn small_draft(subject: Subject, tag: u64) -> Draft {
    padded(subject, tag, 0).into()
}

/// A batch of one plan record and `orders` order records, which alternate between the two nodes. All have the same tag.
pub fn plan(tag: u64, orders: usize) -> Draft {
    let assigns = [NODE, OTHER_NODE].into_iter().map(Subject::Assign).cycle().take(orders);
    Draft([Subject::Plan].into_iter().chain(assigns).map(|subject| padded(subject, tag, 0)).collect())
}

pub fn encode_batch(log: &Arc<dyn Log>, draft: Draft, expect: Index) -> Batch {
    draft.encode(log.epoch(), expect, Timestamp::now(), &mut Entropy::from_os()).expect("a small draft")
}

/// One encoded record, for tests that store it without a writer.
pub fn encoded(epoch: Epoch, tag: u64) -> Bytes {
    let Proposal { actor, cause, events, .. } = padded(Subject::Intent, tag, 0);
    let id = orch_model::id::RecordId::from_u128(tag.into());
    Record { id, epoch, time: Timestamp::now(), actor, sender: None, cause, events }.encode()
}

/// The tags of the entries, without the opening records that writers append to empty subjects, which have no tag.
pub fn tags(entries: &[Entry]) -> Vec<u64> {
    entries.iter().filter_map(|entry| entry.record.cause).map(|tag| tag.0).collect()
}

pub fn writer(log: &Arc<dyn Log>, subject: Subject) -> Writer {
    Writer::new(log.clone(), subject, Role::Api.named("test"))
}

pub async fn prepare(writer: &mut Writer) -> Index {
    let deadline = tokio::time::Instant::now() + TIMEOUT;
    loop {
        match writer.prepare().await {
            Err(error) if error.is_transient() && tokio::time::Instant::now() < deadline => {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            prepared => return prepared.expect("a prepared writer"),
        }
    }
}

pub async fn commit(writer: &mut Writer, draft: Draft) -> Commit {
    writer.commit(Index::ZERO, draft, TIMEOUT).await.expect("a known outcome")
}

/// Appends a draft through a new writer, so that it is never stale, and returns its last index.
pub async fn put(log: &Arc<dyn Log>, draft: Draft) -> Index {
    let mut writer = writer(log, draft.0[0].subject);
    prepare(&mut writer).await;
    match commit(&mut writer, draft).await {
        Commit::Landed { last, .. } => last,
        Commit::Refused => panic!("a lone writer was refused"),
    }
}

pub async fn reader(log: &Arc<dyn Log>, after: Cursor, scope: Scope) -> Box<dyn Reader> {
    log.read(after, scope).await.expect("a reader")
}

/// Reads up to at least `index`, and returns it all as one delivery.
pub async fn read_to(reader: &mut Box<dyn Reader>, index: Index) -> Delivery {
    let mut entries = Vec::new();
    loop {
        let delivery = with_timeout(reader.next()).await.expect("a delivery");
        entries.extend(delivery.entries);
        if delivery.cursor.index >= index {
            return Delivery { entries, cursor: delivery.cursor };
        }
    }
}

pub async fn read_all(log: &Arc<dyn Log>) -> Delivery {
    let extent = retry_outages(async || log.extent().await).await.expect("the extent");
    let start = Cursor { index: Index(extent.first.0 - 1), record: None };
    read_to(&mut reader(log, start, Scope::All).await, extent.last).await
}

/// Reads until the reader fails, and returns the entries before the error too.
pub async fn read_to_error(reader: &mut Box<dyn Reader>) -> (Vec<Entry>, LogError) {
    let mut entries = Vec::new();
    loop {
        match with_timeout(reader.next()).await {
            Ok(delivery) => entries.extend(delivery.entries),
            Err(error) => return (entries, error),
        }
    }
}

pub fn cursor_at(entry: &Entry) -> Cursor {
    Cursor { index: entry.index, record: Some(entry.record.id) }
}
