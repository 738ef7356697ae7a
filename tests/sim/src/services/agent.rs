//! A simulated agent: it feeds inputs to the real node core, and carries out the effects that the core returns. The
//! effects run concurrently, so a crash can fall between any two.

mod hooks;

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
    CheckResult, Core, DiskUse, Effect, Input, Inventory, SCAN_INTERVAL, SLOWEST_TIMELY_REPLY, Settings,
};
use orch_replica::History;
use orch_state::orders::Orders;

use super::scheduler::NODE_GRACE;
use super::{Api, Disk, RETRY_PAUSE, Registry, Scheduler, env};
use crate::world::{Host, Machine, Notifier, Point, World};

const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Agent {
    world: Rc<World>,
    host: Host,
    machine: Rc<Machine>,
    apis: Registry<Api>,
    agents: Registry<Self>,
    core: RefCell<Core>,
    /// Notified after each input, since the core may then have a new deadline or a report.
    input_handled: Notifier,
}

impl Agent {
    pub fn start(
        (world, host, machine): (&Rc<World>, Host, &Rc<Machine>),
        settings: Settings,
        disk: &Disk<Orders>,
        (schedulers, apis, agents): (Registry<Scheduler>, Registry<Api>, Registry<Self>),
    ) -> Rc<Self> {
        let rejoins = std::mem::take(&mut host.faults().rejoins);
        if rejoins {
            disk.reset_cursor(Orders::forget_indexes);
        }
        let (orders, cursor) = disk.restore(&host).map(|(orders, cursor)| (orders, cursor.index)).unzip();
        let mut core =
            Core::new(settings, orders.unwrap_or_default(), machine.recover(), host.now(), host.rng().entropy());
        if rejoins && cursor.is_some() && std::mem::take(&mut host.faults().sees_rewind) {
            core.mark_log_rewound();
        }
        let (world, machine) = (Rc::clone(world), Rc::clone(machine));
        let agent = Rc::new(Self {
            world,
            host,
            machine,
            apis,
            agents,
            core: RefCell::new(core),
            input_handled: Notifier::default(),
        });
        agent.spawn(Rc::clone(&agent).run_timers());
        agent.spawn(Rc::clone(&agent).follow(cursor, disk.clone()));
        agent.spawn(Rc::clone(&agent).scan());
        agent.spawn(Rc::clone(&agent).forward_notifications());
        agent.spawn(Rc::clone(&agent).send_heartbeats(schedulers));
        agent
    }

    pub fn is_synced(&self) -> bool {
        self.core.borrow().is_synced()
    }

    /// Passes on a user's request to restart or signal a task. It is dropped unless the alloc is on this node and the
    /// node can be reached.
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

    /// Replies to a scheduler that asks `node` to confirm its allocs. Returns `None` if this agent is not that node's,
    /// cannot be reached, or is too old to serve such requests.
    pub fn confirm(&self, node: NodeId) -> Option<Confirmation> {
        let is_reached = self.machine.id == node && self.host.is_reachable() && self.machine.level.get().0 > 1;
        is_reached.then(|| self.core.borrow().confirmation()).flatten()
    }

    fn api(&self) -> Option<Rc<Api>> {
        self.apis.running().into_iter().find(|api| api.replica.host.is_reachable() && !self.host.is_cut_off())
    }

    /// Replies to [`Effect::CheckHistory`] as an api service would. The reply says whether the log ever ordered the
    /// alloc on this node, and is `None` if the question could not be answered.
    async fn check_history(&self, alloc: AllocId, index: Index) -> Option<bool> {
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
                // An alloc's provenance must be on disk before its tasks start, so it is saved at once, without a
                // random delay.
                Effect::SaveProvenance(alloc, provenance) => {
                    drop(self.machine.table_mut().provenances.insert(alloc, provenance))
                }
                // No simulated task has secrets.
                Effect::WipeSecrets(_) => {}
                // These two kinds of effect must keep their order, so they are begun at once. If the guard shows that
                // there is more to do, such as reporting a failure or running the hook, they fall through to the last
                // arm.
                Effect::SetCores(task) if self.machine.set_cores(&task) => {}
                Effect::Hook(id, action) if !self.begin_hook(&id, &action) => {}
                effect => self.spawn(Rc::clone(self).run_effect(effect)),
            }
        }
        self.input_handled.notify();
    }

    async fn run_effect(self: Rc<Self>, effect: Effect) {
        self.host.delay().await;
        self.host.reach_point(Point::Effect).await;
        let reply = match effect {
            Effect::Start(attempt_spec) => Some(self.machine.start(&self.world, &attempt_spec)),
            Effect::Stop { attempt, kill } => self.machine.stop(&self.world, &attempt, kill),
            Effect::SaveProvenance(..) | Effect::WipeSecrets(_) => unreachable!("it is done at once"),
            Effect::CheckHistory { alloc, index, .. } => {
                Some(Input::HistoryChecked(alloc, self.check_history(alloc, index).await))
            }
            Effect::MarkEnd { alloc, outcome } => {
                self.machine.table_mut().end_marks.insert(alloc, outcome);
                Some(Input::EndMarked(alloc))
            }
            Effect::CleanUp(alloc) => Some(self.machine.clean_up(alloc)),
            Effect::MarkRestart(attempt, cause) => {
                self.machine.table_mut().restarts.insert(attempt.clone(), cause);
                Some(Input::RestartMarked(attempt))
            }
            Effect::CheckpointRestarts(next, checkpoint) => {
                self.machine.checkpoint_restarts(next, checkpoint);
                None
            }
            Effect::NetworkCheck { run, .. } | Effect::ScriptCheck { run, .. } => {
                let passes = self.machine.check(&self.world, run.alloc);
                let status = if passes { CheckStatus::Passing } else { CheckStatus::Critical };
                Some(Input::Checked(run, Some(CheckResult::new(status, ""))))
            }
            Effect::SetCores(task) => {
                self.host.sleep(RETRY_PAUSE).await;
                Some(Input::SetCoresFailed(task.attempt))
            }
            Effect::Hook(id, action) => Some(self.run_hook(id, action).await),
        };
        self.host.reach_point(Point::Effect).await;
        if let Some(reply) = reply {
            self.host.delay().await;
            self.handle(reply);
        }
    }

    async fn run_timers(self: Rc<Self>) {
        self.handle(Input::Timer);
        loop {
            let deadline = || self.core.borrow().next_deadline();
            let due = self.input_handled.until(deadline).await;
            let wait = due.saturating_sub(self.host.now().steady).max(Duration::from_millis(1));
            if self
                .host
                .clock()
                .timeout(wait, self.input_handled.until(|| (deadline() != Some(due)).then_some(())))
                .await
                .is_none()
            {
                self.handle(Input::Timer);
            }
        }
    }

    /// Reads this node's orders from the log. `stored` is the index in the checkpoint, if there is one.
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
            disk.maybe_save(&self.host, self.core.borrow().orders(), batch.cursor);
        }
    }

    async fn report(self: Rc<Self>) {
        let (subject, actor) = (Subject::Report(self.machine.id), Role::Node.named(self.host.name().clone()));
        let log = Arc::new(self.world.link(Some(&self.host)));
        let mut writer = Writer::with_env(env(&self.world, &self.host), log, subject, actor);
        loop {
            let report = self.input_handled.until(|| self.core.borrow_mut().next_report(self.host.now())).await;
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

    async fn scan(self: Rc<Self>) {
        loop {
            self.host.sleep(SCAN_INTERVAL).await;
            let inventory = Inventory { attempts: self.machine.table().attempts(), disk: DiskUse::default() };
            self.host.delay().await;
            self.handle(Input::Scanned(inventory));
        }
    }

    async fn forward_notifications(self: Rc<Self>) {
        loop {
            let notice = self.machine.next_notice().await;
            self.host.delay().await;
            if !(self.host.is_flaky() && self.host.rng().one_in(2)) {
                self.handle(Input::AttemptChanged(notice));
            }
        }
    }

    async fn send_heartbeats(self: Rc<Self>, schedulers: Registry<Scheduler>) {
        loop {
            let listeners = if self.host.is_cut_off() { Vec::new() } else { schedulers.running() };
            let replies: Vec<_> =
                listeners.into_iter().filter_map(|scheduler| scheduler.heartbeat(self.machine.id)).collect();
            let reply = self.host.rng().pick(replies);
            if let Some(reply) = reply {
                let sent = self.host.now().steady;
                self.host.delay().await;
                self.machine.record_heartbeat_reply();
                let is_timely = self.host.now().steady <= sent + SLOWEST_TIMELY_REPLY;
                self.handle(Input::Heartbeat(HeartbeatReply { time: reply.time.filter(|_| is_timely), ..reply }));
            }
            self.host.sleep(reply.map_or(NODE_GRACE / 4, |reply| reply.interval)).await;
        }
    }
}
