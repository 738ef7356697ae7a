//! A log, its fold and a scheduler, with a clock that moves only when it is told to.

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
    /// The nodes that send no heartbeats.
    pub silent: BTreeSet<NodeId>,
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
        let (cluster, log, silent) = Default::default();
        let mut world = Self { cluster, scheduler, log, now, silent, entropy };
        world.tell(Subject::Intent, Event::FormatRaised { level: FormatLevel::NEWEST });
        let nodes = (0..count).map(|number| world.add_node(fixtures::node(&format!("n{number}")))).collect();
        (world, nodes)
    }

    pub fn append(&mut self, subject: Subject, events: Vec<Event>) {
        let (id, actor) = (RecordId::random(&mut self.entropy), Role::User.named("test"));
        let record = Record { id, epoch: EPOCH, time: self.now.wall, actor, cause: None, events };
        let entry = Entry::new(Index(self.log.len() as u64 + 1), subject, record);
        assert_eq!(entry.events().count(), entry.record.events.len(), "an event is on the wrong subject");
        self.cluster.apply(&entry);
        self.log.push(entry);
    }

    pub fn commit(&mut self, draft: Draft) {
        draft.clone().encode(EPOCH, Index(1), self.now.wall, &mut self.entropy).expect("a draft is within the limits");
        draft.0.into_iter().for_each(|proposal| self.append(proposal.subject, proposal.events));
    }

    /// Lets the scheduler work until it has nothing to say.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            let decide = if self.scheduler.has_costly_work() { Scheduler::decide_costly } else { Scheduler::decide };
            let draft = decide(&mut self.scheduler, &self.cluster, self.now);
            let mut asked = self.scheduler.take_questions();
            asked.retain(|node| !self.silent.contains(node));
            asked.iter().for_each(|&node| self.scheduler.confirmed(node, Default::default(), self.now));
            match draft {
                Some(draft) => self.commit(draft),
                None if !asked.is_empty() || self.scheduler.has_costly_work() => {}
                None if self.scheduler.patience(self.now) == Some(Duration::ZERO) => {}
                None => return,
            }
        }
        panic!("the scheduler does not come to rest");
    }

    pub fn tell(&mut self, subject: Subject, event: Event) {
        self.append(subject, vec![event]);
        self.settle();
    }

    pub fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.tick(Duration::from_secs(1));
            self.scheduler.probed(self.scheduler.id(), Probe::Answered, self.now);
            for node in self.cluster.nodes(..).filter(|node| !self.silent.contains(&node.id)) {
                self.scheduler.heard(&self.cluster, node.id, self.now);
            }
            self.settle();
        }
    }

    pub fn tick(&mut self, by: Duration) {
        self.now = Now { wall: self.now.wall + by, steady: self.now.steady + by };
    }

    /// A new scheduler takes over, knowing nothing but the log.
    pub fn fail_over(&mut self) {
        let gone = self.scheduler.id();
        self.scheduler = Scheduler::new(Config::named("s"), self.entropy.fork());
        self.scheduler.probed(gone, Probe::Gone, self.now);
        self.settle();
    }

    pub fn add_node(&mut self, info: NodeInfo) -> NodeId {
        let node = NodeId::random(&mut self.entropy);
        self.register(node, Arc::new(info));
        node
    }

    pub fn register(&mut self, node: NodeId, info: Arc<NodeInfo>) {
        let registration = RegistrationId::random(&mut self.entropy);
        self.tell(
            Subject::Report(node),
            Event::NodeRegistered { node, registration, info, inventory: Vec::new(), rewound: false },
        );
    }

    pub fn cut_off(&mut self, node: NodeId) {
        self.silent.insert(node);
        self.pass(Config::NODE_GRACE.as_secs() + 3);
    }

    pub fn bring_back(&mut self, node: NodeId) {
        self.silent.remove(&node);
        self.register(node, Arc::clone(self.cluster.node(node).unwrap().info()));
    }

    pub fn next_version(&mut self, id: &str, spec: JobSpec) -> Arc<JobVersion> {
        let known = self.cluster.job(&key(id)).map(|job| (job.incarnation(), job.version().next()));
        let (incarnation, version) = known.unwrap_or((Incarnation::random(&mut self.entropy), Version::ZERO));
        Arc::new(JobVersion { job: key(id), incarnation, version, spec })
    }

    /// Registers a job, and leaves it to the caller to let the scheduler work.
    pub fn submit(&mut self, id: &str, spec: JobSpec) {
        let definition = self.next_version(id, spec);
        self.append(Subject::Intent, vec![Event::JobRegistered { definition, created: None }]);
        self.ask(id, Trigger::JobRegistered);
    }

    pub fn ask(&mut self, id: &str, trigger: Trigger) {
        let (eval, incarnation) = (EvalId::random(&mut self.entropy), self.incarnation(id));
        self.append(Subject::Intent, vec![Event::EvalCreated(Evaluation { eval, job: key(id), incarnation, trigger })]);
    }

    pub fn run(&mut self, id: &str, spec: JobSpec) {
        self.submit(id, spec);
        self.settle();
    }

    pub fn stop(&mut self, id: &str) {
        let definition = self.next_version(id, self.cluster.job(&key(id)).unwrap().spec().clone());
        let event = Event::JobDeregistered { definition, created: None, purge: false, skip_shutdown_delay: false };
        self.tell(Subject::Intent, event);
    }

    pub fn incarnation(&self, id: &str) -> Incarnation {
        self.cluster.job(&key(id)).unwrap().incarnation()
    }

    /// Oldest first.
    pub fn allocs(&self, id: &str, wanted: impl Fn(&Alloc) -> bool) -> Vec<Arc<Alloc>> {
        let mut allocs: Vec<_> =
            self.cluster.allocs_of(self.incarnation(id)).filter(|it| wanted(it)).cloned().collect();
        allocs.sort_by_key(|alloc| (alloc.placed.index, alloc.placement.ordinal));
        allocs
    }

    /// The live allocs that have not been told to stop.
    pub fn staying(&self, id: &str) -> Vec<Arc<Alloc>> {
        self.allocs(id, |alloc| alloc.is_live() && alloc.stop.is_none())
    }

    pub fn stopping(&self, id: &str) -> Vec<Arc<Alloc>> {
        self.allocs(id, |alloc| alloc.is_live() && alloc.stop.is_some())
    }

    pub fn versions(&self, id: &str) -> Vec<u64> {
        self.staying(id).iter().map(|alloc| alloc.version().0).collect()
    }

    pub fn copies_on(&self, id: &str, nodes: &[NodeId]) -> Vec<usize> {
        nodes.iter().map(|&node| self.staying(id).iter().filter(|alloc| alloc.node() == node).count()).collect()
    }

    pub fn waits(&self, id: &str) -> Vec<(u32, WaitReason)> {
        self.cluster.backlog(self.incarnation(id)).iter().map(|it| (it.count, it.reason.clone())).collect()
    }

    pub fn deployment(&self, id: &str) -> Arc<Deployment> {
        Arc::clone(&self.cluster.deployments_of(self.incarnation(id)).next_back().unwrap().state)
    }

    pub fn end(&mut self, alloc: &Alloc, outcome: Outcome) {
        let (job, tasks) = (alloc.placement.job.clone(), Arc::default());
        self.tell(Subject::Report(alloc.node()), Event::AllocEnded { alloc: alloc.id(), job, outcome, tasks });
    }

    /// Ends the allocs that have been told to stop, and returns how many there were.
    pub fn obey(&mut self, id: &str) -> usize {
        self.stopping(id).iter().map(|alloc| self.end(alloc, Outcome::Stopped)).count()
    }

    /// Reports every alloc that awaits a verdict as running, with that verdict.
    pub fn judge(&mut self, id: &str, healthy: bool) {
        for alloc in self.staying(id).iter().filter(|alloc| alloc.is_healthy().is_none()) {
            let (subject, version, alloc) = (Subject::Report(alloc.node()), alloc.version(), alloc.id());
            let running =
                Event::AllocTransitioned { alloc, job: key(id), phase: Phase::Running, tasks: Arc::default() };
            let verdict = Event::AllocHealthJudged { alloc, job: key(id), version, healthy, reason: "".into() };
            self.append(subject, vec![running, verdict]);
        }
        self.settle();
    }
}
