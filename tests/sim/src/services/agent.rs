//! Drives the node's core. Its effects are carried out side by side, so a crash can fall between any two.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use orch_log::{Commit, CommitError, Log, Scope, Writer};
use orch_model::alloc::Placement;
use orch_model::live::{Confirmation, HeartbeatReply};
use orch_model::record::Role;
use orch_model::service::CheckStatus;
use orch_model::task::Action;
use orch_model::{AllocId, Index, NodeId, Subject};
use orch_node_core::{
    Core, DiskUse, Effect, Finding, Handover, Inherit, Input, SLOWEST_TIMELY_REPLY, SURVEY_INTERVAL, Settings, Survey,
};
use orch_replica::History;
use orch_state::orders::Orders;

use super::scheduler::NODE_GRACE;
use super::{Api, Disk, RETRY_PAUSE, Roster, Scheduler, env};
use crate::world::{Bell, Files, Host, Machine, Point, World};

/// In milliseconds.
const LONGEST_COPY: usize = 4_000;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Agent {
    world: Rc<World>,
    host: Host,
    machine: Rc<Machine>,
    apis: Roster<Api>,
    agents: Roster<Self>,
    core: RefCell<Core>,
    handled: Bell,
}

impl Agent {
    pub fn start(
        (world, host, machine): (&Rc<World>, Host, &Rc<Machine>),
        settings: Settings,
        disk: &Disk<Orders>,
        (schedulers, apis, agents): (Roster<Scheduler>, Roster<Api>, Roster<Self>),
    ) -> Rc<Self> {
        let rejoins = std::mem::take(&mut host.ailments().rejoins);
        if rejoins {
            disk.lose_place(Orders::forget_indexes);
        }
        let (orders, cursor) = disk.restore(&host).map(|(orders, cursor)| (orders, cursor.index)).unzip();
        let mut core =
            Core::new(settings, orders.unwrap_or_default(), machine.recover(), host.now(), host.dice().entropy());
        if rejoins && cursor.is_some() && std::mem::take(&mut host.ailments().sees_rewind) {
            core.find_log_rewound();
        }
        let (world, machine) = (Rc::clone(world), Rc::clone(machine));
        let agent =
            Rc::new(Self { world, host, machine, apis, agents, core: RefCell::new(core), handled: Bell::default() });
        agent.spawn(Rc::clone(&agent).keep_time());
        agent.spawn(Rc::clone(&agent).follow(cursor, disk.clone()));
        agent.spawn(Rc::clone(&agent).survey());
        agent.spawn(Rc::clone(&agent).listen());
        agent.spawn(Rc::clone(&agent).beat(schedulers));
        agent
    }

    pub fn is_synced(&self) -> bool {
        self.core.borrow().is_synced()
    }

    /// A user's request, which is lost unless the alloc is this node's and the node can be reached.
    pub fn act(self: &Rc<Self>, placement: &Placement, task: Option<&str>, action: &Action) {
        if placement.node == self.machine.id && self.host.is_reachable() {
            // A refusal changes nothing.
            _ = self.core.borrow_mut().act(placement.alloc, task, action, &"operator".into(), self.host.now());
            self.handle(Input::Timer);
        }
    }

    /// What `orphans end` does, on the node that has the stray.
    pub fn end_stray(self: &Rc<Self>, alloc: AllocId) {
        if self.host.is_reachable() && self.core.borrow_mut().end_stray(alloc, self.host.now()).is_ok() {
            self.handle(Input::Timer);
        }
    }

    /// A scheduler's question, which is for this node or for another.
    pub fn confirm(&self, node: NodeId) -> Option<Confirmation> {
        let is_asked = self.machine.id == node && self.host.is_reachable() && self.machine.level.get().0 > 1;
        is_asked.then(|| self.core.borrow().confirmation()).flatten()
    }

    fn api(&self) -> Option<Rc<Api>> {
        self.apis.running().into_iter().find(|api| api.replica.host.is_reachable() && !self.host.is_cut_off())
    }

    async fn inherit(&self, Inherit { alloc, directories, .. }: Inherit) -> Handover {
        match directories {
            Some(directories) => self.machine.take_over(alloc, &directories),
            None if self.machine.files_of(alloc).is_some() => Handover::Done,
            None => {
                self.host.sleep(self.host.dice().millis(LONGEST_COPY)).await;
                self.copy(alloc).await.map_or_else(|handover| handover, |files| self.machine.receive(alloc, files))
            }
        }
    }

    /// The look-ups for another node's files, as an api service answers them.
    async fn copy(&self, alloc: AllocId) -> Result<Files, Handover> {
        let failed = || Handover::Failed("there is no answer".into());
        let api = self.api().ok_or_else(failed)?;
        let caught_up = self.host.clock().timeout(RETRY_PAUSE, api.replica.catch_up()).await;
        caught_up.and_then(Result::ok).ok_or_else(failed)?;
        let cluster = &api.replica.view().cluster;
        let row = cluster.alloc(alloc).filter(|row| row.is_live() && row.stop.is_none());
        let holder = row.and_then(|row| row.placement.disk_source()).ok_or_else(failed)?.holder;
        let mut agents = self.agents.running().into_iter();
        let Some(agent) = agents.find(|it| it.machine.id == holder.node && it.host.is_reachable()) else {
            return Err(cluster
                .disk_out_of_reach(holder.node)
                .map_or_else(failed, |it| Handover::OutOfReach(it.into())));
        };
        let directories =
            agent.core.borrow_mut().idle_directories(holder.alloc, None, agent.host.now()).ok_or_else(failed)?;
        directories.into_iter().find_map(|directory| agent.machine.files_of(directory)).ok_or(Handover::NoFiles)
    }

    /// The look-up, as an api service answers it.
    async fn recall(&self, alloc: AllocId, index: Index) -> Option<bool> {
        if self.api()?.replica.view().cluster.alloc(alloc).is_some() {
            return Some(true);
        }
        let history = History::new(Arc::new(self.world.link(None)), self.world.archive());
        history.has_ordered(self.machine.id, alloc, index).await.ok()
    }

    fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        self.world.spawn(Some(&self.host), work);
    }

    fn handle(self: &Rc<Self>, input: Input) {
        for effect in self.core.borrow_mut().handle(input, self.host.now()) {
            match effect {
                // It must be done before a start that follows it.
                Effect::Note(alloc, provenance) => drop(self.machine.table_mut().provenances.insert(alloc, provenance)),
                // No simulated task has secrets.
                Effect::Wipe(_) => {}
                // These keep their order, and only the answer to a failure takes its time.
                Effect::Confine(task) if self.machine.confine(&task) => {}
                effect => self.spawn(Rc::clone(self).carry_out(effect)),
            }
        }
        self.handled.ring();
    }

    async fn carry_out(self: Rc<Self>, effect: Effect) {
        self.host.delay().await;
        self.host.pass(Point::Effect).await;
        let answer = match effect {
            Effect::Start(start) => Some(self.machine.start(&self.world, &start)),
            Effect::Stop { attempt, kill } => self.machine.stop(&self.world, &attempt, kill),
            Effect::Furnish(_) => unreachable!("no simulated job has artifacts or templates"),
            Effect::Note(..) | Effect::Wipe(_) => unreachable!("it is done at once"),
            Effect::Recall { alloc, index, .. } => Some(Input::Recalled(alloc, self.recall(alloc, index).await)),
            Effect::Seal { alloc, outcome } => {
                self.machine.table_mut().seals.insert(alloc, outcome);
                Some(Input::Sealed(alloc))
            }
            Effect::CleanUp(alloc) => Some(self.machine.clean_up(alloc)),
            Effect::MarkRestart(attempt, cause) => {
                self.machine.table_mut().restarts.insert(attempt.clone(), cause);
                Some(Input::RestartMarked(attempt))
            }
            Effect::Tally(next, tally) => {
                self.machine.tally(next, tally);
                None
            }
            Effect::Dial { run, .. } | Effect::Script { run, .. } => {
                let passes = self.machine.check(&self.world, run.alloc);
                let status = if passes { CheckStatus::Passing } else { CheckStatus::Critical };
                Some(Input::Checked(run, Some(Finding::new(status, ""))))
            }
            Effect::Confine(task) => {
                self.host.sleep(RETRY_PAUSE).await;
                Some(Input::ConfineFailed(task.attempt))
            }
            Effect::Wire(start) => Some(Input::Wired(start.attempt.alloc, Ok(None))),
            Effect::Unwire(alloc) => Some(Input::Unwired(alloc, Ok(()))),
            Effect::Inherit(order) => Some(Input::Inherited(order.alloc, self.inherit(order).await)),
        };
        self.host.pass(Point::Effect).await;
        if let Some(answer) = answer {
            self.host.delay().await;
            self.handle(answer);
        }
    }

    async fn keep_time(self: Rc<Self>) {
        self.handle(Input::Timer);
        loop {
            let deadline = || self.core.borrow().next_deadline();
            let due = self.handled.until(deadline).await;
            let wait = due.saturating_sub(self.host.now().steady).max(Duration::from_millis(1));
            if self
                .host
                .clock()
                .timeout(wait, self.handled.until(|| (deadline() != Some(due)).then_some(())))
                .await
                .is_none()
            {
                self.handle(Input::Timer);
            }
        }
    }

    async fn follow(self: Rc<Self>, stored: Option<Index>, disk: Disk<Orders>) {
        let link = self.world.link(Some(&self.host));
        let mut reached = loop {
            match link.extent().await {
                Ok(extent) => break stored.filter(|&index| index != Index::ZERO).unwrap_or(extent.last),
                Err(_) => self.host.sleep(RETRY_PAUSE).await,
            }
        };
        self.handle(Input::Connected(link.epoch()));
        self.spawn(Rc::clone(&self).report());
        while let Ok(batch) = link.next(reached, Scope::Only(Subject::Assign(self.machine.id))).await {
            batch.entries.iter().for_each(|entry| self.handle(Input::Entry(entry.clone())));
            reached = batch.cursor.index;
            disk.offer(&self.host, self.core.borrow().orders(), batch.cursor);
        }
    }

    async fn report(self: Rc<Self>) {
        let (subject, actor) = (Subject::Report(self.machine.id), Role::Node.named(self.host.name().clone()));
        let log = Arc::new(self.world.link(Some(&self.host)));
        let mut writer = Writer::with_env(env(&self.world, &self.host), log, subject, actor);
        loop {
            let report = self.handled.until(|| self.core.borrow_mut().next_report(self.host.now())).await;
            let time = self.core.borrow().record_time(self.host.now());
            let mut committed = match writer.prepare().await {
                Ok(_) => writer.commit_dated(Index::ZERO, report.into(), time, COMMIT_TIMEOUT).await,
                Err(error) => Err(CommitError::NotSaved(error)),
            };
            while let Some(batch) = writer.take_overdue() {
                committed = writer.resume(batch, COMMIT_TIMEOUT).await;
            }
            self.handle(match committed {
                Ok(Commit::Landed { last, .. }) => Input::Appended(last),
                Ok(Commit::Refused) | Err(_) => Input::AppendFailed,
            });
        }
    }

    async fn survey(self: Rc<Self>) {
        loop {
            self.host.sleep(SURVEY_INTERVAL).await;
            let survey = Survey { attempts: self.machine.table().attempts(), disk: DiskUse::default() };
            self.host.delay().await;
            self.handle(Input::Surveyed(survey));
        }
    }

    async fn listen(self: Rc<Self>) {
        loop {
            let notice = self.machine.next_notice().await;
            self.host.delay().await;
            if !(self.host.is_flaky() && self.host.dice().one_in(2)) {
                self.handle(Input::Noticed(notice));
            }
        }
    }

    async fn beat(self: Rc<Self>, schedulers: Roster<Scheduler>) {
        loop {
            let listeners = if self.host.is_cut_off() { Vec::new() } else { schedulers.running() };
            let replies: Vec<_> = listeners.into_iter().filter_map(|it| it.heartbeat(self.machine.id)).collect();
            let reply = self.host.dice().pick(replies);
            if let Some(reply) = reply {
                let sent = self.host.now().steady;
                self.host.delay().await;
                self.machine.heartbeat_answered();
                let is_timely = self.host.now().steady <= sent + SLOWEST_TIMELY_REPLY;
                self.handle(Input::Heartbeat(HeartbeatReply { time: reply.time.filter(|_| is_timely), ..reply }));
            }
            self.host.sleep(reply.map_or(NODE_GRACE / 4, |reply| reply.interval)).await;
        }
    }
}
