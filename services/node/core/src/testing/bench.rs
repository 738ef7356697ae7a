//! One core, with all around it played by hand.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Assignment, LossCause, Outcome, Placement, PortGrant, StopCause, StopOrder};
use orch_model::disk::{DiskHolder, DiskSource};
use orch_model::draft::Proposal;
use orch_model::id::{OrderCount, RecordId, RegistrationId};
use orch_model::job::JobVersion;
use orch_model::record::Role;
use orch_model::service::CheckStatus;
use orch_model::task::{Exit, TaskReport};
use orch_model::{AllocId, Entropy, Entry, Epoch, EvalId, Event, Index, NodeId, Now, Record, Subject, Timestamp};
use orch_state::Projection;
use orch_state::orders::Orders;

use super::{info, secs};
use crate::*;

pub const NODE: NodeId = NodeId::from_u128(1);
pub const EPOCH: Epoch = Epoch::from_u128(2);
pub const ALLOC_ADDRESS: Ipv4Addr = Ipv4Addr::new(172, 26, 64, 2);
pub const STOP: StopOrder =
    StopOrder { eval: EvalId::from_u128(3), cause: StopCause::JobStopped, skip_shutdown_delay: false };

/// Starts, seals and clean-ups work at once. A task that is told to stop runs on until [`Bench::exit`].
pub struct Bench {
    pub core: Core,
    pub now: Now,
    pub log_is_up: bool,
    pub holds_starts: bool,
    pub retention: Retention,
    pub claims: BTreeMap<AttemptId, Attempt>,
    pub provenances: BTreeMap<AllocId, Provenance>,
    /// What the log answers when it is asked whether it remembers an alloc.
    pub remembers: Option<bool>,
    pub epoch: Epoch,
    pub seals: BTreeMap<AllocId, Outcome>,
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    pub tallies: BTreeMap<AttemptId, Tally>,
    /// What every check finds.
    pub finding: CheckStatus,
    /// Whose files the next placement is to take over.
    pub predecessor: Option<AllocId>,
    /// The allocs that have asked for files. A test answers them.
    pub heirs: Vec<Inherit>,
    pub networks: BTreeMap<AllocId, Option<Ipv4Addr>>,
    /// Whether networks can be neither finished nor removed.
    pub jams_networks: bool,
    pub chores: Vec<crate::Chore>,
    pub starts: Vec<Start>,
    pub stops: Vec<AttemptId>,
    pub cleaned: Vec<AllocId>,
    pub reports: Vec<Proposal>,
    /// What a sync lists.
    pub live: BTreeMap<AllocId, (Assignment, Arc<JobVersion>)>,
    pub count: OrderCount,
    pub index: Index,
    pub registration: RegistrationId,
}

impl Bench {
    /// A node that has registered and had its sync.
    pub fn new() -> Self {
        Self::keeping(Retention::default())
    }

    pub fn keeping(retention: Retention) -> Self {
        let now = Now { wall: Timestamp::default() + secs(1000), steady: Duration::ZERO };
        let mut bench = Self {
            core: Self::core(retention, Orders::default(), Found::default(), now, 0),
            now,
            log_is_up: true,
            holds_starts: false,
            retention,
            claims: BTreeMap::new(),
            provenances: BTreeMap::new(),
            remembers: Some(true),
            epoch: EPOCH,
            seals: BTreeMap::new(),
            restarts: BTreeMap::new(),
            tallies: BTreeMap::new(),
            finding: CheckStatus::Passing,
            predecessor: None,
            heirs: Vec::new(),
            networks: BTreeMap::new(),
            jams_networks: false,
            chores: Vec::new(),
            starts: Vec::new(),
            stops: Vec::new(),
            cleaned: Vec::new(),
            reports: Vec::new(),
            live: BTreeMap::new(),
            count: OrderCount::ZERO,
            index: Index::ZERO,
            registration: RegistrationId::from_u128(0),
        };
        bench.reconnect();
        bench.reports.clear();
        bench
    }

    fn core(retention: Retention, orders: Orders, found: Found, now: Now, seed: u64) -> Core {
        let settings = Settings { node: NODE, info: Arc::new(info()), retention, host: Arc::default() };
        Core::new(settings, orders, found, now, Entropy::from_seed(seed))
    }

    pub fn first_start(job: JobVersion, ports: &[u16]) -> Start {
        let mut bench = Self::new();
        bench.place_on(&job, ports);
        bench.starts.remove(0)
    }

    /// A new agent, with the log away.
    pub fn restart(&mut self, mut stored: Orders) {
        stored.reindex(self.index);
        let attempts = self.claims.values().cloned().collect();
        let found = Found {
            attempts,
            provenances: self.provenances.clone(),
            seals: self.seals.clone(),
            restarts: self.restarts.clone(),
            tallies: self.tallies.clone(),
            directories: Vec::new(),
            networks: self.networks.clone(),
        };
        self.index = self.index.next();
        self.core = Self::core(self.retention, stored, found, self.now, self.index.0);
        self.log_is_up = false;
        self.feed(Input::Timer);
    }

    pub fn connect(&mut self) {
        self.log_is_up = true;
        self.feed(Input::Connected(self.epoch));
    }

    pub fn reconnect(&mut self) {
        self.connect();
        self.sync();
    }

    pub fn feed(&mut self, input: Input) {
        let effects = self.core.handle(input, self.now);
        let answers: Vec<_> = effects.into_iter().filter_map(|effect| self.carry_out(effect)).collect();
        if self.log_is_up
            && let Some(report) = self.core.next_report(self.now)
        {
            for event in &report.events {
                match event {
                    Event::NodeRegistered { registration, .. } => self.registration = *registration,
                    Event::AllocEnded { alloc, .. } => drop(self.live.remove(alloc)),
                    Event::AllocHealthJudged { alloc, version, .. } => {
                        self.live.entry(*alloc).and_modify(|(listed, _)| listed.judged = Some(*version));
                    }
                    Event::AllocServicesChanged { alloc, services, .. } => {
                        self.live.entry(*alloc).and_modify(|(listed, _)| listed.services = Arc::clone(services));
                    }
                    _ => {}
                }
            }
            self.reports.push(report);
            self.index = self.index.next();
            self.feed(Input::Appended(self.index));
        }
        answers.into_iter().for_each(|answer| self.feed(answer));
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Start(start) => {
                self.starts.push(start.clone());
                (!self.holds_starts).then(|| Input::Started(self.claim(start.attempt, self.epoch)))
            }
            Effect::Stop { attempt, .. } => {
                self.stops.push(attempt);
                None
            }
            Effect::Furnish(chore) => {
                self.chores.push(chore);
                None
            }
            Effect::Note(alloc, provenance) => {
                self.provenances.insert(alloc, provenance);
                None
            }
            Effect::Wipe(_) | Effect::Confine(_) => None,
            Effect::Recall { alloc, .. } => Some(Input::Recalled(alloc, self.remembers)),
            Effect::Seal { alloc, outcome } => {
                self.seals.insert(alloc, outcome);
                Some(Input::Sealed(alloc))
            }
            Effect::MarkRestart(attempt, cause) => {
                self.restarts.insert(attempt.clone(), cause);
                Some(Input::RestartMarked(attempt))
            }
            Effect::Tally(next, tally) => {
                let counted = AttemptId { number: 1, ..next.clone() }..next.clone();
                self.claims.retain(|id, _| !counted.contains(id));
                self.tallies.insert(next, tally);
                None
            }
            Effect::Dial { run, .. } | Effect::Script { run, .. } => {
                Some(Input::Checked(run, Some(Finding::new(self.finding, ""))))
            }
            Effect::Inherit(order) => {
                self.heirs.push(order);
                None
            }
            Effect::Wire(start) => {
                let address = *self.networks.entry(start.attempt.alloc).or_insert(Some(ALLOC_ADDRESS));
                Some(Input::Wired(
                    start.attempt.alloc,
                    if self.jams_networks { Err("jam".into()) } else { Ok(address) },
                ))
            }
            Effect::Unwire(alloc) if self.jams_networks => Some(Input::Unwired(alloc, Err("jam".into()))),
            Effect::Unwire(alloc) => {
                self.networks.remove(&alloc);
                Some(Input::Unwired(alloc, Ok(())))
            }
            Effect::CleanUp(alloc) => {
                self.claims.retain(|id, _| id.alloc != alloc);
                self.seals.remove(&alloc);
                self.provenances.remove(&alloc);
                self.cleaned.push(alloc);
                Some(Input::CleanedUp(alloc))
            }
        }
    }

    pub fn claim(&mut self, id: AttemptId, epoch: Epoch) -> Attempt {
        let standing = Standing::Live { since: Some(self.now.wall), handle: "pid 1".into() };
        let attempt = Attempt { id: id.clone(), epoch: Some(epoch), standing };
        assert!(self.claims.insert(id, attempt.clone()).is_none(), "{attempt:?} was started twice");
        attempt
    }

    /// Ends the live attempt of a task, and tells nobody.
    pub fn exit_unnoticed(&mut self, task: &str, exit: Exit) -> Attempt {
        let attempt = self.claims.values_mut().find(|it| it.id.task == task && it.is_live()).unwrap();
        let Standing::Live { since, .. } = attempt.standing else { unreachable!() };
        let stopped = self.stops.contains(&attempt.id);
        attempt.standing =
            Standing::Ended(Ending { result: Ok(exit), stopped, started: since, at: Some(self.now.wall) });
        attempt.clone()
    }

    pub fn exit(&mut self, task: &str, code: i32) {
        let attempt = self.exit_unnoticed(task, Exit::Code(code));
        self.feed(Input::Noticed(attempt));
    }

    pub fn survey(&mut self) {
        let attempts = self.claims.values().cloned().collect();
        self.feed(Input::Surveyed(Survey { attempts, disk: DiskUse::default() }));
    }

    /// Moves both clocks on, and fires each timer at its deadline.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now.steady + time;
        while self.now.steady < end {
            let next = self.core.next_deadline().map_or(end, |due| due.min(end));
            assert!(next > self.now.steady, "a deadline that has passed would keep the agent spinning");
            self.now = Now { wall: self.now.wall + (next - self.now.steady), steady: next };
            self.feed(Input::Timer);
        }
    }

    pub fn send(&mut self, jobs: Vec<Arc<JobVersion>>, orders: Vec<Event>) {
        (self.index, self.count) = (self.index.next(), self.count.next());
        let events = [Event::OrdersSent { node: NODE, count: self.count, jobs }].into_iter().chain(orders).collect();
        let (id, actor) = (RecordId::from_u128(self.index.0.into()), Role::Scheduler.named("test"));
        let record = Record { id, epoch: self.epoch, time: self.now.wall, actor, cause: None, events };
        self.feed(Input::Entry(Entry::new(self.index, Subject::Assign(NODE), record)));
    }

    pub fn place(&mut self, job: &JobVersion) -> AllocId {
        self.place_on(job, &[])
    }

    pub fn place_on(&mut self, job: &JobVersion, ports: &[u16]) -> AllocId {
        let alloc = AllocId::from_u128(1000 + u128::from(self.index.0));
        let grant = |&port| PortGrant { label: format!("port-{port}").into(), port, ..PortGrant::default() };
        let placement = Placement {
            alloc,
            job: job.job.clone(),
            incarnation: job.incarnation,
            version: job.version,
            group: "group".into(),
            ordinal: 0,
            node: NODE,
            eval: STOP.eval,
            resources: Default::default(),
            ports: ports.iter().map(grant).collect(),
            replaces: None,
            disk: self.predecessor.take().map(|alloc| {
                Box::new(DiskSource { holder: DiskHolder { alloc, node: NODE }, node_name: "n".into(), in_use: false })
            }),
            cores: Vec::new(),
            canary: false,
        };
        let assignment = Assignment {
            placement: placement.clone(),
            version: job.version,
            stop: None,
            started: false,
            disk_settled: false,
            judged: None,
            services: Arc::default(),
        };
        let job = Arc::new(job.clone());
        self.live.insert(alloc, (assignment, Arc::clone(&job)));
        self.send(vec![job], vec![Event::AllocPlaced(placement)]);
        alloc
    }

    pub fn stop(&mut self, alloc: AllocId, order: StopOrder) {
        let (assignment, job) = self.live.get_mut(&alloc).unwrap();
        assignment.stop = Some(order);
        let job = job.job.clone();
        self.send(Vec::new(), vec![Event::AllocStopOrdered { alloc, job, order }]);
    }

    pub fn lose(&mut self, alloc: AllocId) {
        let job = self.live.remove(&alloc).unwrap().1.job.clone();
        self.send(Vec::new(), vec![Event::AllocLost { alloc, job, eval: STOP.eval, cause: LossCause::NodeDown }]);
    }

    pub fn sync(&mut self) {
        self.sync_as_of(self.index);
    }

    pub fn sync_as_of(&mut self, as_of: Index) {
        let (allocs, jobs) = self.live.values().cloned().unzip();
        let page = Event::AllocsListed { node: NODE, page: 0, allocs };
        self.send(jobs, vec![page, Event::NodeSynced { node: NODE, registration: self.registration, pages: 1, as_of }]);
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.reports.iter().flat_map(|report| &report.events)
    }

    pub fn kinds(&self) -> Vec<&'static str> {
        self.events().map(Event::kind).collect()
    }

    /// The first end that was reported.
    pub fn outcome(&self, id: AllocId) -> Option<Outcome> {
        self.events().find_map(|event| match *event {
            Event::AllocEnded { alloc, outcome, .. } if alloc == id => Some(outcome),
            _ => None,
        })
    }

    /// What was last reported of a task.
    pub fn task(&self, id: AllocId, name: &str) -> &TaskReport {
        let last = self.events().rev().find_map(|event| match event {
            Event::AllocEnded { alloc, tasks, .. } | Event::AllocTransitioned { alloc, tasks, .. } if *alloc == id => {
                tasks.iter().find(|task| task.name == name)
            }
            _ => None,
        });
        last.unwrap()
    }

    pub fn started(&self) -> Vec<&str> {
        self.starts.iter().map(|start| start.attempt.task.as_str()).collect()
    }

    pub fn stopped(&self) -> Vec<&str> {
        self.stops.iter().map(|attempt| attempt.task.as_str()).collect()
    }
}
