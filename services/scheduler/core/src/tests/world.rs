//! The test harness: a log, its fold and a scheduler, with a clock that moves only when a test advances it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Outcome, Phase};
use orch_model::deployment::Deployment;
use orch_model::draft::Draft;
use orch_model::eval::{Evaluation, Trigger, WaitReason};
use orch_model::id::{RecordId, RegistrationId};
use orch_model::job::{JobSpec, JobVersion};
use orch_model::node::NodeInfo;
use orch_model::record::Role;
use orch_model::*;
use orch_state::cluster::Alloc;
use orch_state::{Cluster, Projection};

use super::fixtures;
use crate::{Config, Probe, Scheduler};

pub const EPOCH: Epoch = Epoch::from_u128(1);

pub struct World {
    pub cluster: Cluster,
    pub scheduler: Scheduler,
    pub log: Vec<Entry>,
    pub now: Now,
    /// The nodes that send no heartbeats and no confirmations.
    pub silent_nodes: BTreeSet<NodeId>,
    pub entropy: Entropy,
}

pub fn key(id: &str) -> JobKey {
    JobKey::in_default_namespace(id)
}

impl World {
    pub fn with_nodes(count: usize) -> (Self, Vec<NodeId>) {
        let mut entropy = Entropy::from_seed(7);
        let scheduler = Scheduler::new(Config::named("s"), entropy.fork());
        let now = Now { wall: Timestamp::default(), steady: Duration::ZERO };
        let mut world = Self {
            cluster: Cluster::default(),
            scheduler,
            log: Vec::new(),
            now,
            silent_nodes: BTreeSet::new(),
            entropy,
        };
        world.append_and_settle(Subject::Intent, Event::FormatRaised { level: FormatLevel::NEWEST });
        let nodes = (0..count).map(|number| world.add_node(fixtures::node(&format!("n{number}")))).collect();
        (world, nodes)
    }

    pub fn append(&mut self, subject: Subject, events: Vec<Event>) {
        let id = RecordId::random(&mut self.entropy);
        let actor = Role::User.named("test");
        let record = Record { id, epoch: EPOCH, time: self.now.wall, actor, sender: None, cause: None, events };
        let entry = Entry::new(Index(self.log.len() as u64 + 1), subject, record);
        assert_eq!(entry.events().count(), entry.record.events.len(), "an event is on the wrong subject");
        self.cluster.apply(&entry);
        self.log.push(entry);
    }

    pub fn commit(&mut self, draft: Draft) {
        draft.clone().encode(EPOCH, Index(1), self.now.wall, &mut self.entropy).expect("a draft is within the limits");
        for proposal in draft.0 {
            self.append(proposal.subject, proposal.events);
        }
    }

    /// Commits the scheduler's drafts, and replies to its requests for confirmation, until it has nothing left to do.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            let decide = if self.scheduler.has_costly_work() { Scheduler::decide_costly } else { Scheduler::decide };
            let draft = decide(&mut self.scheduler, &self.cluster, self.now);
            let mut confirming = self.scheduler.take_confirmation_requests();
            confirming.retain(|node| !self.silent_nodes.contains(node));
            for &node in &confirming {
                self.scheduler.record_confirmation(node, Default::default(), self.now);
            }
            match draft {
                Some(draft) => self.commit(draft),
                None if !confirming.is_empty() || self.scheduler.has_costly_work() => {}
                None if self.scheduler.idle_timeout(self.now) == Some(Duration::ZERO) => {}
                None => return,
            }
        }
        panic!("the scheduler does not settle");
    }

    pub fn append_and_settle(&mut self, subject: Subject, event: Event) {
        self.append(subject, vec![event]);
        self.settle();
    }

    /// Lets time pass. In each second the scheduler probes itself, gets a heartbeat from each node that is not silent,
    /// and runs until it has nothing left to do.
    pub fn run_for_seconds(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.advance_clock(Duration::from_secs(1));
            self.scheduler.record_probe(self.scheduler.id(), Probe::Answered, self.now);
            for node in self.cluster.nodes(..).filter(|node| !self.silent_nodes.contains(&node.id)) {
                self.scheduler.record_heartbeat(&self.cluster, node.id, self.now);
            }
            self.settle();
        }
    }

    /// Moves the clock with no probes or heartbeats, as if the scheduler had been paused.
    pub fn advance_clock(&mut self, by: Duration) {
        self.now = Now { wall: self.now.wall + by, steady: self.now.steady + by };
    }

    /// Replaces the scheduler with a new one, which knows nothing but the log.
    pub fn fail_over(&mut self) {
        let gone = self.scheduler.id();
        self.scheduler = Scheduler::new(Config::named("s"), self.entropy.fork());
        self.scheduler.record_probe(gone, Probe::Gone, self.now);
        self.settle();
    }

    pub fn add_node(&mut self, info: NodeInfo) -> NodeId {
        let node = NodeId::random(&mut self.entropy);
        self.register(node, Arc::new(info));
        node
    }

    pub fn register(&mut self, node: NodeId, info: Arc<NodeInfo>) {
        let registration = RegistrationId::random(&mut self.entropy);
        self.append_and_settle(
            Subject::Report(node),
            Event::NodeRegistered { node, registration, info, inventory: Vec::new(), rewound: false },
        );
    }

    /// Stops the node's heartbeats, and waits until it has been marked down.
    pub fn disconnect(&mut self, node: NodeId) {
        self.silent_nodes.insert(node);
        self.run_for_seconds(Config::NODE_GRACE.as_secs() + 3);
    }

    pub fn reconnect(&mut self, node: NodeId) {
        self.silent_nodes.remove(&node);
        self.register(node, Arc::clone(self.cluster.node(node).unwrap().info()));
    }

    pub fn next_version(&mut self, id: &str, spec: JobSpec) -> Arc<JobVersion> {
        let known = self.cluster.job(&key(id)).map(|job| (job.incarnation(), job.version().next()));
        let (incarnation, version) = known.unwrap_or((Incarnation::random(&mut self.entropy), Version::ZERO));
        Arc::new(JobVersion { job: key(id), incarnation, version, spec })
    }

    /// Registers a job, without letting the scheduler run.
    pub fn submit(&mut self, id: &str, spec: JobSpec) {
        let definition = self.next_version(id, spec);
        self.append(Subject::Intent, vec![Event::JobRegistered { definition, created: None }]);
        self.create_eval(id, Trigger::JobRegistered);
    }

    pub fn create_eval(&mut self, id: &str, trigger: Trigger) {
        let eval = EvalId::random(&mut self.entropy);
        let incarnation = self.incarnation(id);
        self.append(Subject::Intent, vec![Event::EvalCreated(Evaluation { eval, job: key(id), incarnation, trigger })]);
    }

    /// Registers a job, and runs the scheduler until it has nothing left to do.
    pub fn run(&mut self, id: &str, spec: JobSpec) {
        self.submit(id, spec);
        self.settle();
    }

    pub fn stop(&mut self, id: &str) {
        let definition = self.next_version(id, self.cluster.job(&key(id)).unwrap().spec().clone());
        let event = Event::JobDeregistered { definition, created: None, purge: false, skip_shutdown_delay: false };
        self.append_and_settle(Subject::Intent, event);
    }

    pub fn incarnation(&self, id: &str) -> Incarnation {
        self.cluster.job(&key(id)).unwrap().incarnation()
    }

    /// Returns the job's allocs that match `wanted`, oldest first.
    pub fn allocs(&self, id: &str, wanted: impl Fn(&Alloc) -> bool) -> Vec<Arc<Alloc>> {
        let mut allocs: Vec<_> =
            self.cluster.allocs_of(self.incarnation(id)).filter(|alloc| wanted(alloc)).cloned().collect();
        allocs.sort_by_key(|alloc| (alloc.placed.index, alloc.placement.ordinal));
        allocs
    }

    /// The live allocs that have not been told to stop.
    pub fn active_allocs(&self, id: &str) -> Vec<Arc<Alloc>> {
        self.allocs(id, |alloc| alloc.is_live() && alloc.stop.is_none())
    }

    /// The live allocs that have been told to stop.
    pub fn stopping_allocs(&self, id: &str) -> Vec<Arc<Alloc>> {
        self.allocs(id, |alloc| alloc.is_live() && alloc.stop.is_some())
    }

    /// The version of each active alloc, oldest alloc first.
    pub fn versions(&self, id: &str) -> Vec<u64> {
        self.active_allocs(id).iter().map(|alloc| alloc.version().0).collect()
    }

    /// How many active allocs of the job each of `nodes` has.
    pub fn count_on(&self, id: &str, nodes: &[NodeId]) -> Vec<usize> {
        nodes.iter().map(|&node| self.active_allocs(id).iter().filter(|alloc| alloc.node() == node).count()).collect()
    }

    /// How many allocs the job's last plan left waiting, for each reason.
    pub fn waiting(&self, id: &str) -> Vec<(u32, WaitReason)> {
        self.cluster.backlog(self.incarnation(id)).iter().map(|entry| (entry.count, entry.reason.clone())).collect()
    }

    pub fn deployment(&self, id: &str) -> Arc<Deployment> {
        Arc::clone(&self.cluster.deployments_of(self.incarnation(id)).next_back().unwrap().state)
    }

    pub fn end(&mut self, alloc: &Alloc, outcome: Outcome) {
        let job = alloc.placement.job.clone();
        let tasks = Arc::default();
        self.append_and_settle(
            Subject::Report(alloc.node()),
            Event::AllocEnded { alloc: alloc.id(), job, outcome, tasks },
        );
    }

    /// Ends the allocs that have been told to stop, and returns how many there were.
    pub fn end_stopping(&mut self, id: &str) -> usize {
        let stopping = self.stopping_allocs(id);
        for alloc in &stopping {
            self.end(alloc, Outcome::Stopped);
        }
        stopping.len()
    }

    /// Reports each active alloc that has no health verdict yet as running, and as healthy or not.
    pub fn report_health(&mut self, id: &str, healthy: bool) {
        for alloc in self.active_allocs(id).iter().filter(|alloc| alloc.is_healthy().is_none()) {
            let subject = Subject::Report(alloc.node());
            let version = alloc.version();
            let alloc = alloc.id();
            let running =
                Event::AllocTransitioned { alloc, job: key(id), phase: Phase::Running, tasks: Arc::default() };
            let verdict = Event::AllocHealthJudged { alloc, job: key(id), version, healthy, reason: "".into() };
            self.append(subject, vec![running, verdict]);
        }
        self.settle();
    }
}
