//! A test bench: one [`Core`], with a fake log, scheduler, disk and drivers that a test can steer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{AllocatedPort, Assignment, LossCause, Outcome, Placement, StopCause, StopOrder};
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
use crate::hooks::{HookAction, HookError, HookEvent, HookId, HookKind, HookOutput};
use crate::*;

pub const NODE: NodeId = NodeId::from_u128(1);
pub const EPOCH: Epoch = Epoch::from_u128(2);
pub const ALLOC_ADDRESS: Ipv4Addr = Ipv4Addr::new(172, 26, 64, 2);
pub const STOP: StopOrder =
    StopOrder { eval: EvalId::from_u128(3), cause: StopCause::JobStopped, skip_shutdown_delay: false };

/// One alloc as a sync lists it.
#[derive(Clone)]
pub struct ListedAlloc {
    pub assignment: Assignment,
    pub job: Arc<JobVersion>,
}

/// By default, the bench carries out starts, end marks, clean-ups and network calls at once, and they succeed. A task
/// that is told to stop runs on until the test calls [`Bench::exit`].
pub struct Bench {
    pub core: Core,
    pub now: Now,
    pub log_is_up: bool,
    /// If set, a start gets no reply until the test sends one.
    pub defers_starts: bool,
    pub retention: Retention,
    /// Every attempt that has been started and not cleaned up. It survives a restart of the agent.
    pub claims: BTreeMap<AttemptId, Attempt>,
    pub provenances: BTreeMap<AllocId, Provenance>,
    /// The reply to [`Effect::CheckHistory`].
    pub log_knows_alloc: Option<bool>,
    pub epoch: Epoch,
    pub end_marks: BTreeMap<AllocId, Outcome>,
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    pub restart_checkpoints: BTreeMap<AttemptId, RestartCheckpoint>,
    /// The result of every check.
    pub check_status: CheckStatus,
    /// The alloc whose files the next placement is to take over.
    pub previous_alloc: Option<AllocId>,
    /// The allocs that have a network, even one whose setup failed.
    pub networks: BTreeSet<AllocId>,
    /// If set, every call to set up or remove a network fails.
    pub networks_fail: bool,
    /// If set, the network hook's calls get no reply until the test sends one.
    pub networks_hang: bool,
    /// What has been asked of the hooks other than the network. A test replies to them.
    pub hook_actions: Vec<(HookId, HookAction)>,
    pub starts: Vec<AttemptSpec>,
    pub stops: Vec<AttemptId>,
    pub cleaned: Vec<AllocId>,
    pub reports: Vec<Proposal>,
    /// The allocs that the fake scheduler holds to be live on this node. The next sync lists them.
    pub listed_allocs: BTreeMap<AllocId, ListedAlloc>,
    /// The sequence number of the last record of orders. Raising it makes the node see a gap.
    pub order_count: OrderCount,
    /// The last index of the fake log.
    pub index: Index,
    /// The registration that the next sync answers.
    pub registration: RegistrationId,
}

impl Bench {
    /// A node that has registered and had its sync.
    pub fn new() -> Self {
        Self::with_retention(Retention::default())
    }

    pub fn with_retention(retention: Retention) -> Self {
        let now = Now { wall: Timestamp::default() + secs(1000), steady: Duration::ZERO };
        let mut bench = Self {
            core: Self::core(retention, Orders::default(), Recovered::default(), now, 0),
            now,
            log_is_up: true,
            defers_starts: false,
            retention,
            claims: BTreeMap::new(),
            provenances: BTreeMap::new(),
            log_knows_alloc: Some(true),
            epoch: EPOCH,
            end_marks: BTreeMap::new(),
            restarts: BTreeMap::new(),
            restart_checkpoints: BTreeMap::new(),
            check_status: CheckStatus::Passing,
            previous_alloc: None,
            networks: BTreeSet::new(),
            networks_fail: false,
            networks_hang: false,
            hook_actions: Vec::new(),
            starts: Vec::new(),
            stops: Vec::new(),
            cleaned: Vec::new(),
            reports: Vec::new(),
            listed_allocs: BTreeMap::new(),
            order_count: OrderCount::ZERO,
            index: Index::ZERO,
            registration: RegistrationId::from_u128(0),
        };
        bench.connect_and_sync();
        bench.reports.clear();
        bench
    }

    fn core(retention: Retention, orders: Orders, recovered: Recovered, now: Now, seed: u64) -> Core {
        let settings = Settings { node: NODE, info: Arc::new(info()), retention, host: Arc::default() };
        Core::new(settings, orders, recovered, now, Entropy::from_seed(seed))
    }

    /// Places the job on a new bench, and returns the first attempt that the core starts.
    pub fn first_start(job: JobVersion, ports: &[u16]) -> AttemptSpec {
        let mut bench = Self::new();
        bench.place_with_ports(&job, ports);
        bench.starts.remove(0)
    }

    /// Replaces the core with that of a restarted agent, which cannot reach the log yet.
    pub fn restart_agent(&mut self, mut stored: Orders) {
        stored.reindex(self.index);
        let attempts = self.claims.values().cloned().collect();
        let recovered = Recovered {
            attempts,
            provenances: self.provenances.clone(),
            end_marks: self.end_marks.clone(),
            restarts: self.restarts.clone(),
            restart_checkpoints: self.restart_checkpoints.clone(),
            directories: Vec::new(),
            hook_resources: self
                .networks
                .iter()
                .map(|&alloc| (HookId::of_alloc(alloc, HookKind::Network), Some(HookOutput::Address(ALLOC_ADDRESS))))
                .collect(),
        };
        self.index = self.index.next();
        self.core = Self::core(self.retention, stored, recovered, self.now, self.index.0);
        self.log_is_up = false;
        self.feed(Input::Timer);
    }

    pub fn connect(&mut self) {
        self.log_is_up = true;
        self.feed(Input::Connected(self.epoch));
    }

    pub fn connect_and_sync(&mut self) {
        self.connect();
        self.sync();
    }

    /// Gives the core an input, then appends its reports and carries out its effects until none is left.
    pub fn feed(&mut self, input: Input) {
        let effects = self.core.handle(input, self.now);
        let replies: Vec<_> = effects.into_iter().filter_map(|effect| self.run_effect(effect)).collect();
        if self.log_is_up
            && let Some(report) = self.core.next_report(self.now)
        {
            for event in &report.events {
                match event {
                    Event::NodeRegistered { registration, .. } => self.registration = *registration,
                    Event::AllocEnded { alloc, .. } => drop(self.listed_allocs.remove(alloc)),
                    Event::AllocHealthJudged { alloc, version, .. } => {
                        self.listed_allocs.entry(*alloc).and_modify(|listed| listed.assignment.judged = Some(*version));
                    }
                    Event::AllocServicesChanged { alloc, services, .. } => {
                        self.listed_allocs
                            .entry(*alloc)
                            .and_modify(|listed| listed.assignment.services = Arc::clone(services));
                    }
                    _ => {}
                }
            }
            self.reports.push(report);
            self.index = self.index.next();
            self.feed(Input::Appended(self.index));
        }
        for reply in replies {
            self.feed(reply);
        }
    }

    fn run_effect(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Start(attempt_spec) => {
                self.starts.push(attempt_spec.clone());
                (!self.defers_starts).then(|| Input::Started(self.claim(attempt_spec.attempt, self.epoch)))
            }
            Effect::Stop { attempt, .. } => {
                self.stops.push(attempt);
                None
            }
            Effect::Hook(id, action) if id.kind == HookKind::Network && !self.networks_hang => {
                let event = self.change_network(id.alloc, &action);
                Some(Input::Hook(id, event))
            }
            Effect::Hook(id, action) => {
                self.hook_actions.push((id, action));
                None
            }
            Effect::SaveProvenance(alloc, provenance) => {
                self.provenances.insert(alloc, provenance);
                None
            }
            Effect::WipeSecrets(_) | Effect::SetCores(_) => None,
            Effect::CheckHistory { alloc, .. } => Some(Input::HistoryChecked(alloc, self.log_knows_alloc)),
            Effect::MarkEnd { alloc, outcome } => {
                self.end_marks.insert(alloc, outcome);
                Some(Input::EndMarked(alloc))
            }
            Effect::MarkRestart(attempt, cause) => {
                self.restarts.insert(attempt.clone(), cause);
                Some(Input::RestartMarked(attempt))
            }
            Effect::CheckpointRestarts(next, checkpoint) => {
                let counted = AttemptId { number: 1, ..next.clone() }..next.clone();
                self.claims.retain(|id, _| !counted.contains(id));
                self.restart_checkpoints.insert(next, checkpoint);
                None
            }
            Effect::NetworkCheck { run, .. } | Effect::ScriptCheck { run, .. } => {
                Some(Input::Checked(run, Some(CheckResult::new(self.check_status, ""))))
            }
            Effect::CleanUp(alloc) => {
                self.claims.retain(|id, _| id.alloc != alloc);
                self.end_marks.remove(&alloc);
                self.provenances.remove(&alloc);
                self.cleaned.push(alloc);
                Some(Input::CleanedUp(alloc))
            }
        }
    }

    fn change_network(&mut self, alloc: AllocId, action: &HookAction) -> HookEvent {
        let result = if self.networks_fail { Err(HookError::transient("no iptables")) } else { Ok(()) };
        if matches!(action, HookAction::TearDown) {
            if result.is_ok() {
                self.networks.remove(&alloc);
            }
            HookEvent::TornDown(result)
        } else {
            self.networks.insert(alloc);
            HookEvent::Prepared(result.map(|()| Some(HookOutput::Address(ALLOC_ADDRESS))))
        }
    }

    /// The hook actions so far, in short form, such as `Template Prepare(Refresh)`.
    pub fn hook_log(&self) -> Vec<String> {
        let describe = |(id, action): &(HookId, HookAction)| match action {
            HookAction::Prepare { args: hooks::PrepareArgs::None, .. } => format!("{:?} Prepare", id.kind),
            HookAction::Prepare { args, .. } => format!("{:?} Prepare({args:?})", id.kind),
            HookAction::Update(hooks::ChangeAction::Signal { .. }) => format!("{:?} Signal", id.kind),
            HookAction::Update(hooks::ChangeAction::Script { .. }) => format!("{:?} Script", id.kind),
            other => format!("{:?} {other:?}", id.kind),
        };
        self.hook_actions.iter().map(describe).collect()
    }

    /// Records a running attempt, as a driver would, without telling the core.
    pub fn claim(&mut self, id: AttemptId, epoch: Epoch) -> Attempt {
        let status = AttemptStatus::Live { since: Some(self.now.wall), handle: "pid 1".into() };
        let attempt = Attempt { id: id.clone(), epoch: Some(epoch), status };
        assert!(self.claims.insert(id, attempt.clone()).is_none(), "{attempt:?} was started twice");
        attempt
    }

    /// Ends the live attempt of a task without telling the core.
    pub fn exit_unnoticed(&mut self, task: &str, exit: Exit) -> Attempt {
        let attempt = self.claims.values_mut().find(|attempt| attempt.id.task == task && attempt.is_live()).unwrap();
        let AttemptStatus::Live { since, .. } = attempt.status else { unreachable!() };
        let stopped = self.stops.contains(&attempt.id);
        attempt.status =
            AttemptStatus::Ended(AttemptEnd { result: Ok(exit), stopped, started: since, at: Some(self.now.wall) });
        attempt.clone()
    }

    pub fn exit(&mut self, task: &str, code: i32) {
        let attempt = self.exit_unnoticed(task, Exit::Code(code));
        self.feed(Input::AttemptChanged(attempt));
    }

    pub fn scan(&mut self) {
        let attempts = self.claims.values().cloned().collect();
        self.feed(Input::Scanned(Inventory { attempts, disk: DiskUse::default() }));
    }

    /// Moves both clocks on, and fires each timer at its deadline.
    pub fn advance_time(&mut self, time: Duration) {
        let end = self.now.steady + time;
        while self.now.steady < end {
            let next = self.core.next_deadline().map_or(end, |due| due.min(end));
            assert!(next > self.now.steady, "a deadline that has passed would keep the agent spinning");
            self.now = Now { wall: self.now.wall + (next - self.now.steady), steady: next };
            self.feed(Input::Timer);
        }
    }

    /// Gives the core one record of orders from the scheduler.
    pub fn send_orders(&mut self, jobs: Vec<Arc<JobVersion>>, orders: Vec<Event>) {
        (self.index, self.order_count) = (self.index.next(), self.order_count.next());
        let events =
            [Event::OrdersSent { node: NODE, count: self.order_count, jobs }].into_iter().chain(orders).collect();
        let (id, actor) = (RecordId::from_u128(self.index.0.into()), Role::Scheduler.named("test"));
        let record = Record { id, epoch: self.epoch, time: self.now.wall, actor, sender: None, cause: None, events };
        self.feed(Input::Entry(Entry::new(self.index, Subject::Assign(NODE), record)));
    }

    pub fn place(&mut self, job: &JobVersion) -> AllocId {
        self.place_with_ports(job, &[])
    }

    pub fn place_with_ports(&mut self, job: &JobVersion, ports: &[u16]) -> AllocId {
        let alloc = AllocId::from_u128(1000 + u128::from(self.index.0));
        let allocated =
            |&port| AllocatedPort { label: format!("port-{port}").into(), port, ..AllocatedPort::default() };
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
            ports: ports.iter().map(allocated).collect(),
            replaces: None,
            disk: self.previous_alloc.take().map(|alloc| {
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
        self.listed_allocs.insert(alloc, ListedAlloc { assignment, job: Arc::clone(&job) });
        self.send_orders(vec![job], vec![Event::AllocPlaced(placement)]);
        alloc
    }

    pub fn stop(&mut self, alloc: AllocId, order: StopOrder) {
        let ListedAlloc { assignment, job } = self.listed_allocs.get_mut(&alloc).unwrap();
        assignment.stop = Some(order);
        let job = job.job.clone();
        self.send_orders(Vec::new(), vec![Event::AllocStopOrdered { alloc, job, order }]);
    }

    pub fn declare_lost(&mut self, alloc: AllocId) {
        let job = self.listed_allocs.remove(&alloc).unwrap().job.job.clone();
        self.send_orders(
            Vec::new(),
            vec![Event::AllocLost { alloc, job, eval: STOP.eval, cause: LossCause::NodeDown }],
        );
    }

    pub fn sync(&mut self) {
        self.sync_as_of(self.index);
    }

    pub fn sync_as_of(&mut self, as_of: Index) {
        let (allocs, jobs) = self.listed_allocs.values().cloned().map(|listed| (listed.assignment, listed.job)).unzip();
        let page = Event::AllocsListed { node: NODE, page: 0, allocs };
        self.send_orders(
            jobs,
            vec![page, Event::NodeSynced { node: NODE, registration: self.registration, pages: 1, as_of }],
        );
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.reports.iter().flat_map(|report| &report.events)
    }

    pub fn event_kinds(&self) -> Vec<&'static str> {
        self.events().map(Event::kind).collect()
    }

    /// The outcome of the first `AllocEnded` event of the alloc.
    pub fn outcome(&self, id: AllocId) -> Option<Outcome> {
        self.events().find_map(|event| match *event {
            Event::AllocEnded { alloc, outcome, .. } if alloc == id => Some(outcome),
            _ => None,
        })
    }

    /// What was last reported of a task.
    pub fn task_report(&self, id: AllocId, name: &str) -> &TaskReport {
        let last = self.events().rev().find_map(|event| match event {
            Event::AllocEnded { alloc, tasks, .. } | Event::AllocTransitioned { alloc, tasks, .. } if *alloc == id => {
                tasks.iter().find(|task| task.name == name)
            }
            _ => None,
        });
        last.unwrap()
    }

    pub fn started_tasks(&self) -> Vec<&str> {
        self.starts.iter().map(|attempt_spec| attempt_spec.attempt.task.as_str()).collect()
    }

    pub fn stopped_tasks(&self) -> Vec<&str> {
        self.stops.iter().map(|attempt| attempt.task.as_str()).collect()
    }
}
