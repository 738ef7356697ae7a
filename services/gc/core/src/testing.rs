//! A test fixture: gc and the real folds, with a scripted log, clocks and other services.

#![allow(clippy::unwrap_used, clippy::new_without_default, reason = "this is test code")]

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::*;
use orch_model::draft::Draft;
use orch_model::eval::{Evaluation, Plan, Trigger};
use orch_model::id::{RecordId, RegistrationId};
use orch_model::job::*;
use orch_model::node::{DEFAULT_DYNAMIC_PORTS, Differences, NodeInfo, Workload};
use orch_model::orphan::OrphanKind;
use orch_model::record::Role;
use orch_model::*;
use orch_state::compaction::Rule;
use orch_state::{Projection, View};

use crate::{Config, Gc};

pub const EPOCH: Epoch = Epoch::from_u128(1);
pub const NODE: NodeId = NodeId::from_u128(1);
pub const OTHER_NODE: NodeId = NodeId::from_u128(2);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_hours(1);

/// A job whose one task has 5 s to stop, and whose failed allocs are rescheduled once.
pub fn spec(kind: JobKind, count: u32) -> JobSpec {
    let limit = RetryLimit { attempts: 1, interval: 24 * HOUR };
    let restart = RestartPolicy { limit, delay: SECOND, mode: RestartMode::Fail, render_templates: false };
    let task = Task {
        name: "main".into(),
        driver: Driver::RawExec(RawExec::default()),
        user: None,
        env: Labels::new(),
        meta: Labels::new(),
        constraints: Vec::new(),
        cpu_mhz: 1,
        memory_mb: 1,
        restart,
        kill_signal: None,
        kill_timeout: 5 * SECOND,
        shutdown_delay: Duration::ZERO,
        logs: Logs { max_files: 1, max_file_mb: 1, disabled: false },
        leader: false,
        lifecycle: None,
        ..Task::default()
    };
    let group = Group {
        name: "work".into(),
        count,
        constraints: Vec::new(),
        meta: Labels::new(),
        restart,
        reschedule: Some(ReschedulePolicy {
            limit: Some(limit),
            delay: SECOND,
            backoff: Backoff::Constant,
            max_delay: HOUR,
        }),
        disk_mb: 1,
        ports: Vec::new(),
        shutdown_delay: Duration::ZERO,
        tasks: vec![task],
        ..Group::default()
    };
    JobSpec {
        name: "job".into(),
        kind,
        region: "global".into(),
        priority: 50,
        datacenters: Vec::new(),
        node_pool: "default".into(),
        constraints: Vec::new(),
        meta: Labels::new(),
        groups: vec![group],
        ..JobSpec::default()
    }
}

/// A running process of `alloc`, as a node's inventory lists it.
pub fn workload(alloc: AllocId) -> Workload {
    Workload {
        alloc,
        epoch: Some(EPOCH),
        task: "main".into(),
        handle: "pid 4711".into(),
        group: None,
        forgotten: false,
    }
}

pub struct World {
    pub log: Vec<Entry>,
    pub view: View,
    pub gc: Gc,
    pub now: Now,
    pub entropy: Entropy,
}

impl World {
    pub fn new() -> Self {
        Self::with(&Config::default())
    }

    /// Creates a world with two ready nodes.
    pub fn with(config: &Config) -> Self {
        let now = Now { wall: Timestamp::default() + 1_000 * HOUR, steady: Duration::ZERO };
        let log = Vec::new();
        let view = View::default();
        let entropy = Entropy::from_seed(1);
        let mut world = Self { log, view, gc: Gc::new(config), now, entropy };
        for node in [NODE, OTHER_NODE] {
            world.register(node, Vec::new());
            world.sync(node);
        }
        world
    }

    pub fn append(&mut self, subject: Subject, events: Vec<Event>) {
        assert!(events.iter().all(|event| event.belongs_on(subject)));
        let id = RecordId::random(&mut self.entropy);
        let actor = Role::User.named("test");
        let record = Record { id, epoch: EPOCH, time: self.now.wall, actor, sender: None, cause: None, events };
        let entry = Entry::new(self.view.index().next(), subject, record);
        self.view.apply(&entry);
        self.log.push(entry);
    }

    /// Appends a draft to the log.
    pub fn commit(&mut self, draft: Draft) {
        draft.clone().encode(EPOCH, Index(1), self.now.wall, &mut self.entropy).expect("the draft fits a record");
        for proposal in draft.0 {
            self.append(proposal.subject, proposal.events);
        }
    }

    pub fn decide(&mut self) -> crate::Round {
        self.gc.decide(&self.view, self.now.steady, self.now, &mut self.entropy)
    }

    /// Lets gc run for `time`, waking it only when it asks to be woken.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now.steady + time;
        for _ in 0..10_000 {
            let round = self.decide();
            if let Some(draft) = round.draft {
                self.commit(draft);
            }
            let wake = round.next.filter(|&next| next <= end);
            let step = wake.unwrap_or(end).saturating_sub(self.now.steady);
            self.now = Now { wall: self.now.wall + step, steady: self.now.steady + step };
            if wake.is_none() {
                return;
            }
        }
        panic!("gc does not come to rest");
    }

    /// Forces a collection, and checks that it ends and that a second one finds nothing.
    pub fn force(&mut self) {
        self.gc.force(self.view.index());
        self.run_for(Duration::ZERO);
        assert!(!self.gc.is_forcing());
        let done = self.view.index();
        self.gc.force(done);
        self.run_for(Duration::ZERO);
        assert_eq!(self.view.index(), done, "a repeat appended {:?}", self.log.last());
        self.check_rebuilds();
    }

    /// Checks that the orphan projection comes out the same when it is folded only from the events that a base would
    /// keep, and again when its in-memory lookup tables are rebuilt.
    pub fn check_rebuilds(&self) {
        let mut rule = Rule::default();
        for entry in self.log.iter() {
            rule.see(entry);
        }
        let mut filter = rule.into_filter();
        let mut based = View::default();
        for entry in self.log.iter().filter_map(|entry| filter.filter_record(entry.clone())) {
            based.apply(&entry);
        }
        assert!(based.orphans == self.view.orphans);
        based.reindex(self.view.index());
        assert!(based.orphans == self.view.orphans);
    }

    pub fn register(&mut self, node: NodeId, inventory: Vec<Workload>) {
        let info = Arc::new(NodeInfo {
            name: "box".into(),
            datacenter: "dc1".into(),
            pool: "default".into(),
            class: Name::default(),
            address: [127, 0, 0, 1].into(),
            capacity: Resources::default(),
            dynamic_ports: DEFAULT_DYNAMIC_PORTS,
            drivers: BTreeSet::new(),
            attributes: Labels::new(),
            meta: Labels::new(),
            cores: Vec::new(),
        });
        let registration = RegistrationId::from_u128(1);
        self.append(
            Subject::Report(node),
            vec![Event::NodeRegistered { node, registration, info, inventory, rewound: false }],
        );
    }

    pub fn sync(&mut self, node: NodeId) {
        let registration = RegistrationId::from_u128(1);
        let as_of = self.view.index();
        self.append(Subject::Assign(node), vec![Event::NodeSynced { node, registration, pages: 0, as_of }]);
    }

    pub fn mark_down(&mut self, node: NodeId) {
        self.append(Subject::Plan, vec![Event::NodeMarkedDown { node }]);
    }

    /// Reports how `node`'s processes differ from its orders: those that it has no order for, and the running allocs
    /// that have no process.
    pub fn report_inventory(&mut self, node: NodeId, unexplained: Vec<Workload>, missing: Vec<AllocId>) {
        let differences = Differences { unexplained, missing };
        self.append(Subject::Report(node), vec![Event::InventoryChanged { node, differences }]);
    }

    pub fn submit(&mut self, name: &str, spec: JobSpec) -> JobVersion {
        let job = JobKey::in_default_namespace(name);
        let incarnation = Incarnation::random(&mut self.entropy);
        let job = JobVersion { job, incarnation, version: Version::ZERO, spec };
        self.append(Subject::Intent, vec![Event::JobRegistered { definition: Arc::new(job.clone()), created: None }]);
        job
    }

    /// Registers the job again, as its next version.
    pub fn rerun(&mut self, job: &mut JobVersion) {
        job.version = job.version.next();
        self.append(Subject::Intent, vec![Event::JobRegistered { definition: Arc::new(job.clone()), created: None }]);
    }

    pub fn stop(&mut self, job: &mut JobVersion, purge: bool) {
        job.version = job.version.next();
        let definition = Arc::new(job.clone());
        let event = Event::JobDeregistered { definition, created: None, purge, skip_shutdown_delay: false };
        self.append(Subject::Intent, vec![event]);
    }

    pub fn open_eval(&mut self, job: &JobVersion) -> EvalId {
        let eval = EvalId::random(&mut self.entropy);
        let trigger = Trigger::JobRegistered;
        let evaluation = Evaluation { eval, job: job.job.clone(), incarnation: job.incarnation, trigger };
        self.append(Subject::Intent, vec![Event::EvalCreated(evaluation)]);
        eval
    }

    pub fn complete_eval(&mut self, job: &JobVersion, eval: EvalId) {
        let incarnation = job.incarnation;
        let version = Some(job.version);
        let evals = vec![eval];
        let job = job.job.clone();
        let plan = Plan {
            job,
            incarnation,
            version,
            evals,
            placed: 0,
            updated: 0,
            stopped: 0,
            lost: 0,
            waiting: Default::default(),
            follow_up: None,
            deployment: None,
            preempted: 0,
        };
        self.append(Subject::Plan, vec![Event::PlanCommitted(Arc::new(plan))]);
    }

    pub fn completed_eval(&mut self, job: &JobVersion) -> EvalId {
        let eval = self.open_eval(job);
        self.complete_eval(job, eval);
        eval
    }

    pub fn placement(&mut self, job: &JobVersion, ordinal: u32, node: NodeId) -> Placement {
        Placement {
            alloc: AllocId::random(&mut self.entropy),
            job: job.job.clone(),
            incarnation: job.incarnation,
            version: job.version,
            group: "work".into(),
            ordinal,
            node,
            eval: EvalId::from_u128(0),
            resources: Resources::default(),
            ports: Vec::new(),
            replaces: None,
            disk: None,
            cores: Vec::new(),
            canary: false,
        }
    }

    pub fn assign(&mut self, placement: Placement) -> AllocId {
        let alloc = placement.alloc;
        self.append(Subject::Assign(placement.node), vec![Event::AllocPlaced(placement)]);
        alloc
    }

    pub fn place(&mut self, job: &JobVersion, ordinal: u32) -> AllocId {
        let placement = self.placement(job, ordinal, NODE);
        self.assign(placement)
    }

    /// Places an alloc on [`NODE`], and reports it as running.
    pub fn start(&mut self, job: &JobVersion, ordinal: u32) -> AllocId {
        let alloc = self.place(job, ordinal);
        self.report_running(alloc);
        alloc
    }

    /// Places an alloc on [`NODE`], and ends it with `outcome`.
    pub fn finish(&mut self, job: &JobVersion, ordinal: u32, outcome: Outcome) -> AllocId {
        let alloc = self.place(job, ordinal);
        self.end(alloc, outcome);
        alloc
    }

    /// Appends an event about `alloc` on one of its node's subjects.
    pub fn append_about(
        &mut self,
        alloc: AllocId,
        subject: fn(NodeId) -> Subject,
        event: impl FnOnce(JobKey) -> Event,
    ) {
        let Placement { node, job, .. } = self.view.cluster.alloc(alloc).unwrap().placement.clone();
        self.append(subject(node), vec![event(job)]);
    }

    pub fn ack(&mut self, alloc: AllocId) {
        self.append_about(alloc, Subject::Report, |job| Event::AllocAcked { alloc, job, order: Order::Place });
    }

    pub fn report_running(&mut self, alloc: AllocId) {
        let phase = Phase::Running;
        let tasks = Arc::default();
        self.append_about(alloc, Subject::Report, |job| Event::AllocTransitioned { alloc, job, phase, tasks });
    }

    pub fn update(&mut self, alloc: AllocId, version: Version) {
        self.append_about(alloc, Subject::Assign, |job| Event::AllocUpdated {
            alloc,
            job,
            version,
            eval: EvalId::from_u128(0),
        });
    }

    pub fn order_stop(&mut self, alloc: AllocId) {
        let order = StopOrder { eval: EvalId::from_u128(0), cause: StopCause::JobStopped, skip_shutdown_delay: false };
        self.append_about(alloc, Subject::Assign, |job| Event::AllocStopOrdered { alloc, job, order });
    }

    pub fn end(&mut self, alloc: AllocId, outcome: Outcome) {
        self.append_about(alloc, Subject::Report, |job| Event::AllocEnded {
            alloc,
            job,
            outcome,
            tasks: Arc::default(),
        });
    }

    pub fn lose(&mut self, alloc: AllocId) {
        let eval = EvalId::from_u128(0);
        let cause = LossCause::NodeDown;
        self.append_about(alloc, Subject::Assign, |job| Event::AllocLost { alloc, job, eval, cause });
    }

    /// The orphans in the open findings, in the order in which they were found.
    pub fn open_orphans(&self) -> Vec<(OrphanKind, AllocId)> {
        let mut findings: Vec<_> = self.view.cluster.open_findings().collect();
        findings.sort_by_key(|finding| finding.detected);
        findings.iter().flat_map(|finding| &finding.orphans).map(|orphan| (orphan.kind, orphan.alloc)).collect()
    }

    pub fn has_alloc(&self, alloc: AllocId) -> bool {
        self.view.cluster.alloc(alloc).is_some()
    }

    pub fn has_job(&self, job: &JobVersion) -> bool {
        self.view.cluster.incarnation(job.incarnation).is_some()
    }
}
