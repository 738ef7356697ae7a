//! The fixture of the compaction tests: a log and an archive of each kind, work to fill them with, and assertions that
//! must hold at any moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use orch_gc_core::compaction::Policy;
use orch_harness::Nats;
use orch_log::archive::{Archive, ArchiveError, BlobStore, MemoryStore};
use orch_log::embedded::EmbeddedLog;
use orch_log::jetstream::{Open, Options, connect};
use orch_log::memory::MemoryLog;
use orch_log::{Appended, Log};
use orch_model::alloc::{Order, Outcome, Phase, Placement, Resources};
use orch_model::archive::BlobName;
use orch_model::draft::{Draft, Proposal};
use orch_model::eval::{Evaluation, Plan, Trigger};
use orch_model::id::OrderCount;
use orch_model::record::Role;
use orch_model::task::{Exit, TaskEvent, TaskEventKind, TaskReport, TaskState};
use orch_model::*;
use orch_replica::History;
use orch_replica::history::At;
use orch_state::{Projection, View};
use tempfile::TempDir;

use crate::compaction::{Compactor, Step};

/// As the `forced` argument of a step, this compacts the whole log at once.
pub const EVERYTHING: Option<Index> = Some(Index(u64::MAX));

pub struct Fixture {
    pub log: Arc<dyn Log>,
    pub archive: Archive,
    pub now: Now,
    pub entropy: Entropy,
    /// Every record that the fixture's work has appended.
    pub written: Vec<Entry>,
    nodes: Vec<NodeId>,
    incarnation: Incarnation,
    _servers: Option<Nats>,
    _dir: Option<TempDir>,
}

impl Fixture {
    pub fn new(log: Arc<dyn Log>, archive: Archive) -> Self {
        let mut entropy = Entropy::from_seed(1);
        let nodes = (0..20).map(|_| NodeId::random(&mut entropy)).collect();
        let now = Now { wall: Timestamp::from_nanos(1_800_000_000_000_000_000), steady: Duration::ZERO };
        let incarnation = Incarnation::random(&mut entropy);
        Self { log, archive, now, entropy, written: Vec::new(), nodes, incarnation, _servers: None, _dir: None }
    }

    pub fn in_memory() -> Self {
        Self::new(Arc::new(MemoryLog::new(Epoch::from_u128(1))), Archive::in_memory(MemoryStore::default()))
    }

    pub fn embedded() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let log = Arc::new(EmbeddedLog::open(dir.path().join("log")).unwrap());
        let fixture = Self::new(log, Archive::in_directory(dir.path().join("archive")));
        Self { _dir: Some(dir), ..fixture }
    }

    pub async fn on_nats() -> Self {
        let nats = Nats::single();
        let connection = connect(Options::new(&nats.url(), "test")).await.unwrap();
        let log = Arc::new(connection.open_log(Open::Create).await.unwrap());
        Self { _servers: Some(nats), ..Self::new(log, Archive::in_object_store(&connection)) }
    }

    pub async fn of_each_kind() -> [Self; 3] {
        [Self::in_memory(), Self::embedded(), Self::on_nats().await]
    }

    pub fn wait(&mut self, duration: Duration) {
        self.now = Now { wall: self.now.wall + duration, steady: self.now.steady + duration };
    }

    /// A new `History`, with nothing cached.
    pub fn history(&self) -> History {
        History::new(self.log.clone(), self.archive.clone())
    }

    pub fn compactor(&mut self, policy: Policy) -> Compactor {
        Compactor::new(self.log.clone(), self.archive.clone(), policy, Role::Gc.named("gc"), self.entropy.fork())
    }

    /// Runs `compactor` until it has nothing to do, and returns the steps that it took.
    pub async fn run(&self, compactor: &mut Compactor, forced: Option<Index>) -> Vec<Step> {
        let mut steps = Vec::new();
        loop {
            match compactor.step(self.now, forced).await.unwrap() {
                Step::Idle => return steps,
                step => steps.push(step),
            }
            assert!(steps.len() < 50, "{steps:?}");
        }
    }

    pub async fn compact(&mut self) -> Vec<Step> {
        let mut compactor = self.compactor(Policy::default());
        self.run(&mut compactor, EVERYTHING).await
    }

    /// Appends one atomic batch.
    pub async fn append(&mut self, records: Vec<(Subject, Vec<Event>)>) {
        let jitter = Duration::from_nanos(1 + self.entropy.below(5_000_000));
        self.wait(jitter);
        let propose = |(subject, events)| Proposal {
            subject,
            actor: Role::Node.named("worker"),
            sender: None,
            cause: None,
            events,
        };
        let draft = Draft(records.into_iter().map(propose).collect());
        loop {
            let expect = self.log.last_on(draft.0[0].subject).await.unwrap();
            // Encoding draws one id for each record, so a copy of the generator gives the same ids.
            let mut ids = self.entropy.clone();
            let batch = draft.clone().encode(self.log.epoch(), expect, self.now.wall, &mut self.entropy).unwrap();
            let Appended::At { first, .. } = self.log.append(&batch).await.unwrap() else { continue };
            for (index, Proposal { subject, actor, sender, cause, events }) in (first.0..).map(Index).zip(draft.0) {
                let id = id::RecordId::random(&mut ids);
                let epoch = self.log.epoch();
                let record = Record { id, epoch, time: self.now.wall, actor, sender, cause, events };
                self.written.push(Entry::new(index, subject, record));
            }
            return;
        }
    }

    /// Places `count` allocs by one plan, and starts each. All but `lasting` of them then end, and are collected.
    pub async fn run_allocs(&mut self, count: usize, lasting: usize) {
        let job = JobKey::in_default_namespace("nightly-report");
        let incarnation = self.incarnation;
        let eval = EvalId::random(&mut self.entropy);
        let version = Version::ZERO;
        let evaluation = Evaluation { eval, job: job.clone(), incarnation, trigger: Trigger::JobRegistered };
        self.append(vec![(Subject::Intent, vec![Event::EvalCreated(evaluation)])]).await;

        let evals = vec![eval];
        let placed = count as u32;
        let plan = Plan {
            job: job.clone(),
            incarnation,
            version: Some(version),
            evals,
            placed,
            updated: 0,
            stopped: 0,
            lost: 0,
            waiting: Default::default(),
            follow_up: None,
            deployment: None,
            preempted: 0,
        };
        let mut batch = vec![(Subject::Plan, vec![Event::PlanCommitted(Arc::new(plan))])];
        let mut allocs = Vec::new();
        for ordinal in 0..placed {
            let alloc = AllocId::random(&mut self.entropy);
            let node = self.nodes[self.entropy.below(20) as usize];
            let resources = Resources { cpu_mhz: 100, memory_mb: 300, disk_mb: 300 };
            let job = job.clone();
            let group = "report".into();
            let ports = Vec::new();
            let replaces = None;
            let cores = Vec::new();
            let canary = false;
            let placement = Placement {
                alloc,
                job,
                incarnation,
                version,
                group,
                ordinal,
                node,
                eval,
                resources,
                ports,
                cores,
                canary,
                replaces,
                disk: None,
            };
            let sent = Event::OrdersSent { node, count: OrderCount(self.written.len() as u64), jobs: Vec::new() };
            batch.push((Subject::Assign(node), vec![sent, Event::AllocPlaced(placement)]));
            allocs.push((alloc, node));
        }
        self.append(batch).await;

        for (position, &(alloc, node)) in allocs.iter().enumerate() {
            self.run_alloc(alloc, node, &job, position >= lasting).await;
        }
        let allocs = allocs[lasting..].iter().map(|&(alloc, _)| alloc).collect();
        let evals = Event::EvalsCollected { job: job.clone(), evals: vec![eval] };
        self.append(vec![(Subject::Gc, vec![Event::AllocsCollected { job, incarnation, allocs }, evals])]).await;
    }

    async fn run_alloc(&mut self, alloc: AllocId, node: NodeId, job: &JobKey, ends: bool) {
        let subject = Subject::Report(node);
        let job = || job.clone();
        let mut events = vec![TaskEvent { at: self.now.wall, what: TaskEventKind::Received }];
        self.append(vec![(subject, vec![Event::AllocAcked { alloc, job: job(), order: Order::Place }])]).await;
        let started = Some(self.now.wall);
        let mut report = |at, state, what| {
            events.push(TaskEvent { at, what });
            Arc::from([TaskReport { name: "main".into(), state, started, restarts: 0, events: events.clone() }])
        };
        let tasks = report(self.now.wall, TaskState::Running, TaskEventKind::Started);
        self.append(vec![(
            subject,
            vec![Event::AllocTransitioned { alloc, job: job(), phase: Phase::Running, tasks }],
        )])
        .await;
        if ends {
            let at = self.now.wall;
            let tasks = report(at, TaskState::Dead { at, failed: false }, TaskEventKind::Exited(Exit::Code(0)));
            self.append(vec![(
                subject,
                vec![Event::AllocEnded { alloc, job: job(), outcome: Outcome::Complete, tasks }],
            )])
            .await;
        }
    }

    /// Asserts that `view` is what all the work up to its index folds to.
    #[track_caller]
    pub fn assert_current(&self, view: &View) {
        let mut expected = View::default();
        for entry in self.written.iter().take_while(|entry| entry.index <= view.index()) {
            expected.apply(entry);
        }
        assert!(view.cluster == expected.cluster && view.orphans == expected.orphans, "at {}", view.index());
    }

    /// Asserts that `history` holds every record from its first index to `last`, and gives the right state at any
    /// point.
    pub async fn assert_holds(&self, history: &History, last: Index) {
        let origin = Index(history.first().await.unwrap().0 - 1);
        let mut entries = history.read(origin, last);
        let mut read = Vec::new();
        while let Some(delivery) = entries.next().await.unwrap() {
            read.extend(delivery.entries);
        }
        assert!(read.iter().map(|entry| entry.index.0).eq(origin.0 + 1..=last.0));
        read.retain(|entry| entry.record.actor.role == Role::Node);
        assert!(read.iter().eq(self.written.iter().filter(|entry| origin < entry.index && entry.index <= last)));

        for index in [origin, Index(origin.0.midpoint(last.0)), last] {
            let view = history.view_at(At::Index(index)).await.unwrap();
            assert_eq!(view.index(), index);
            self.assert_current(&view);
        }
        self.assert_current(&history.rebuild::<View>(drop).await.unwrap().into());
        assert_eq!(history.verify(&Default::default()).await.unwrap().faults, []);
    }

    pub async fn assert_nothing_is_lost(&self) {
        self.assert_holds(&self.history(), self.log.extent().await.unwrap().last).await;
    }

    /// Asserts that the log holds nothing that is archived, and the archive nothing that its catalog does not name.
    pub async fn assert_tidy(&self) {
        let status = self.history().archive_status().await.unwrap();
        assert_eq!(self.log.extent().await.unwrap().first, status.catalog.cut().index.next());
        assert_eq!(self.archive.store().list().await.unwrap().len(), status.catalog.blobs().count() + 1);
    }
}

/// A store that crashes after a given number of calls. A write that it crashes in leaves half of its blob.
pub struct CrashingStore {
    pub store: Archive,
    pub calls_left: AtomicUsize,
}

impl CrashingStore {
    fn count_call(&self) -> Result<&dyn BlobStore, ArchiveError> {
        let left = self.calls_left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
        left.map(|_| self.store.store()).map_err(|_| ArchiveError::unavailable(self.location(), "it died"))
    }
}

#[async_trait]
impl BlobStore for CrashingStore {
    fn location(&self) -> String {
        self.store.store().location()
    }

    async fn put(&self, name: &BlobName, bytes: Bytes) -> Result<(), ArchiveError> {
        match self.count_call() {
            Ok(store) => store.put(name, bytes).await,
            Err(error) => self.store.store().put(name, bytes.slice(..bytes.len() / 2)).await.and(Err(error)),
        }
    }

    async fn get(&self, name: &BlobName) -> Result<Option<Bytes>, ArchiveError> {
        self.count_call()?.get(name).await
    }

    async fn list(&self) -> Result<Vec<BlobName>, ArchiveError> {
        self.count_call()?.list().await
    }

    async fn delete(&self, name: &BlobName) -> Result<(), ArchiveError> {
        self.count_call()?.delete(name).await
    }
}
