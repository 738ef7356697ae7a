//! One alloc's state machine: it runs, it closes for the first reason that comes, and it ends once all is gone.

mod cores;
mod disk;
mod furnish;
mod health;
mod limits;
mod network;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Outcome, Phase};
use orch_model::job::{self, JobVersion};
use orch_model::node::Workload;
use orch_model::task::{TaskEventKind, TaskReport, TaskWait};
use orch_model::{AllocId, Name, Now, Timestamp};
use orch_state::orders::Ordered;

use self::disk::Inheritance;
use self::furnish::Seat;
use self::limits::Age;
use self::network::Wiring;
use super::io::{Attempt, AttemptId, Effect, Output, RestartCause, Spec, Standing, Start, StartFailure, Tally};
use super::lineup::{Conclusion, Lineup, stop_rank};
use super::offers::Offers;
use super::task::{End, News, Rules, Task};
use super::verdict::Judge;
use super::{Provenance, Turn, later};

#[derive(Debug, Clone)]
pub(super) struct Alloc {
    pub order: Arc<Ordered>,
    /// `None`, with no tasks, when the job is gone. Whatever runs for the alloc is then ended as a stranger.
    spec: Option<Spec>,
    /// In the order of the group's tasks.
    tasks: Box<[Task]>,
    closing: Option<Box<Closing>>,
    ended: Option<Outcome>,
    /// Whether its order is known to be up to date on what earlier agents reported.
    confirmed: bool,
    judge: Judge,
    offers: Offers,
    /// `None` until a task has begun to start.
    age: Option<Age>,
    /// When it is stopped if no scheduler has answered by then.
    cut_off_at: Option<Duration>,
    inheritance: Option<Box<Inheritance>>,
    wiring: Wiring,
}

#[derive(Debug, Clone)]
struct Closing {
    why: Why,
    /// The end of the group's shutdown delay, while that lies ahead.
    delay: Option<Duration>,
    /// When poststop tasks are stopped too, while that lies ahead.
    patience: Option<Duration>,
    /// No more delays, and no poststop tasks.
    abandoned: bool,
    /// It was closing under an earlier agent, which may have reported its end.
    inherited: bool,
    gone_by: Timestamp,
    seal: Seal,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Why {
    Tasks(Conclusion),
    Ordered,
    /// Settled by a seal, by its run limit, or because it cannot be run.
    Settled(Outcome),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Seal {
    None,
    Asked,
    Done,
}

/// What an alloc left on the node under earlier agents.
#[derive(Debug, Default)]
pub(super) struct Past {
    /// In the order of their ids.
    pub attempts: Vec<Attempt>,
    pub seal: Option<Outcome>,
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    pub tallies: BTreeMap<AttemptId, Tally>,
    /// Whether it is known to have run, with or without a trace.
    pub ran: bool,
}

impl Past {
    fn began(&self) -> Option<Timestamp> {
        let began = |attempt: &Attempt| match &attempt.standing {
            Standing::Live { since, .. } => *since,
            Standing::Preparing { .. } => None,
            Standing::Ended(ending) => ending.started.or(ending.at),
        };
        self.attempts.iter().filter_map(began).min()
    }
}

/// What keeps all of an alloc's tasks from starting, and until when.
pub(super) type Hold = Option<(TaskWait, Option<Timestamp>)>;

impl Alloc {
    pub fn new(order: Arc<Ordered>, job: Option<&Arc<JobVersion>>, past: &Past, turn: &mut Turn) -> Self {
        let spec = job.and_then(|job| Spec::find(job, &order.placement.group));
        let tasks = specs(spec.as_ref()).iter().map(|task| Task::new(task.name.clone())).collect();
        let mut alloc = Self {
            order,
            spec,
            tasks,
            closing: None,
            ended: None,
            confirmed: false,
            judge: Judge::default(),
            offers: Offers::new(),
            age: past.began().map(|began| Age::new(began, turn.now)),
            cut_off_at: None,
            inheritance: None,
            wiring: Wiring::default(),
        };
        let now = turn.now;
        for (next, &tally) in &past.tallies {
            alloc.task_mut(&next.task).into_iter().for_each(|(task, _)| task.resume(next.number, tally));
        }
        for attempt in &past.attempts {
            if let Some((task, rules)) = alloc.task_mut(&attempt.id.task) {
                task.adopt(attempt.id.number, &attempt.standing, past.restarts.get(&attempt.id).copied(), rules, turn);
            }
        }
        for task in alloc.tasks.iter_mut().filter(|task| !task.is_claimed()) {
            task.note(now.wall, TaskEventKind::Received, News::IfItLasts);
        }

        if let Some(outcome) = past.seal {
            alloc.close(Why::Settled(outcome), now).seal = Seal::Done;
        } else if alloc.spec.is_none() {
            let outcome = if alloc.order.stop.is_some() { Outcome::Stopped } else { Outcome::Failed };
            alloc.close(Why::Settled(outcome), now);
        } else if past.ran && !alloc.has_trace() {
            let reason = "it has run before, and its node has no record of how that ended";
            alloc.tasks.iter_mut().for_each(|task| task.fail(now.wall, reason));
        }
        alloc.enforce_run_limit(now);
        alloc.conclude(now);
        alloc.expect_inheritance(now);
        if let Some(closing) = &mut alloc.closing {
            closing.inherited = true;
        }
        alloc
    }

    pub fn id(&self) -> AllocId {
        self.order.placement.alloc
    }

    pub fn ended(&self) -> Option<Outcome> {
        self.ended
    }

    pub fn has_trace(&self) -> bool {
        self.tasks.iter().any(Task::is_claimed)
    }

    /// Whether its tasks may start while the node has no sync to go by.
    pub fn stands_alone(&self) -> bool {
        self.has_trace() && self.closing.as_ref().is_none_or(|closing| !closing.inherited)
    }

    pub fn is_active(&self) -> bool {
        self.tasks.iter().any(Task::is_active)
    }

    /// When its processes should all be gone, if it is closing.
    pub fn gone_by(&self) -> Option<Timestamp> {
        self.closing.as_ref().map(|closing| closing.gone_by)
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> + Clone {
        self.order.placement.held_ports()
    }

    fn lineup(&self) -> Lineup<'_> {
        Lineup { specs: specs(self.spec.as_ref()), tasks: &self.tasks }
    }

    fn task_mut(&mut self, name: &str) -> Option<(&mut Task, Rules<'_>)> {
        let index = self.tasks.iter().position(|task| task.name == name)?;
        let rules = rules(self.spec.as_ref()?, index, self.closing.as_deref());
        Some((&mut self.tasks[index], rules))
    }

    /// The task whose attempt under way is `attempt`.
    fn running(&mut self, attempt: &AttemptId) -> Option<(&mut Task, Rules<'_>)> {
        self.task_mut(&attempt.task).filter(|(task, _)| task.is_at(attempt.number))
    }

    pub fn accounts_for(&self, attempt: &AttemptId) -> bool {
        self.tasks.iter().any(|task| task.name == attempt.task && task.is_at(attempt.number))
    }

    /// Takes in later orders. A version with other tasks is no update in place, and leaves the old rules in force.
    pub fn update(&mut self, order: Arc<Ordered>, job: Option<&Arc<JobVersion>>, now: Now) {
        if let Some(spec) = job.and_then(|job| Spec::find(job, &order.placement.group)) {
            let specs = &spec.group().tasks;
            let place = |task: &Task| specs.iter().position(|spec| spec.name == task.name);
            if specs.len() == self.tasks.len() && self.tasks.iter().all(|task| place(task).is_some()) {
                self.tasks.sort_by_key(place);
                let (address, cores) = self.spec.take().map(|old| (old.address, old.shared_cores)).unwrap_or_default();
                let spec = self.spec.insert(spec);
                (spec.address, spec.shared_cores) = (address, cores);
            }
        }
        self.order = order;
        self.conclude(now);
    }

    /// Ends it with no delays and no poststop tasks, as when the log counts it as ended already.
    pub fn abandon(&mut self, now: Now) {
        self.conclude(now);
        self.close(Why::Ordered, now).abandoned = true;
    }

    pub fn started(&mut self, attempt: &Attempt, turn: &mut Turn) {
        if let Some((task, rules)) = self.running(&attempt.id) {
            task.observe(&attempt.standing, rules, turn);
        }
    }

    pub fn start_failed(&mut self, attempt: &AttemptId, failure: StartFailure, turn: &mut Turn) {
        if let Some((task, rules)) = self.running(attempt).filter(|(task, _)| task.is_starting()) {
            task.start_failed(failure, rules, turn);
        }
    }

    /// A task that is starting counts as live only on its start's answer, so that no stop can overtake that.
    pub fn noticed(&mut self, attempt: &Attempt, turn: &mut Turn) {
        if let Some((task, rules)) = self.running(&attempt.id)
            && !(task.is_starting() && attempt.is_live())
        {
            task.observe(&attempt.standing, rules, turn);
        }
    }

    pub fn stop_failed(&mut self, attempt: &AttemptId, now: Now) {
        if let Some((task, _)) = self.running(attempt) {
            task.stop_failed(now);
        }
    }

    pub fn sealed(&mut self) {
        if let Some(closing) = &mut self.closing {
            closing.seal = Seal::Done;
        }
    }

    /// The attempts that two surveys in a row have not shown.
    pub fn vanished(&mut self, shown: impl Fn(&AttemptId) -> bool) -> Vec<AttemptId> {
        let id = self.id();
        let unseen = self.tasks.iter_mut().filter(|task| task.is_active() && !shown(&task.attempt(id)));
        unseen.filter_map(|task| task.miss().then(|| task.attempt(id))).collect()
    }

    /// Does all that is due. Returns whether a task is left waiting for its turn to start.
    pub fn advance(&mut self, hold: &Hold, turn: &mut Turn) -> bool {
        if let Some(spec) = &self.spec {
            for (index, task) in self.tasks.iter_mut().enumerate() {
                task.give_up_turn_if_overdue(rules(spec, index, self.closing.as_deref()), turn);
            }
        }
        self.follow_shared_cores(turn);
        self.wiring.tick(turn.now);
        self.give_up_overdue_files(turn);
        self.enforce_run_limit(turn.now);
        self.conclude(turn.now);
        self.enforce_cut_off(turn);
        self.stop_for_restarts(turn);
        self.wind_down(turn);
        self.tend_files(turn);
        self.seal_if_needed(turn);
        self.start_tasks(hold, turn)
    }

    /// Closes it if there is a reason to. The tasks' own reasons come first, as they came to pass without any order.
    fn conclude(&mut self, now: Now) {
        if self.closing.is_none() {
            match self.lineup().conclusion() {
                Some(conclusion) => self.close(Why::Tasks(conclusion), now),
                None if self.order.stop.is_some() || self.order.lost => self.close(Why::Ordered, now),
                None => return,
            };
        }
        let poststop = specs(self.spec.as_ref()).iter().any(job::Task::is_poststop);
        let patience = self.spec.as_ref().filter(|_| poststop).map(|spec| spec.group().poststop_deadline());
        let Some(closing) = &mut self.closing else { return };
        closing.abandoned |= self.order.lost;
        if self.order.stop.is_some() && closing.patience.is_none() && !closing.abandoned {
            closing.patience = patience.map(|patience| later(now, patience));
        }
    }

    fn stop_allowance(&self) -> Duration {
        self.spec.as_ref().map_or(Duration::ZERO, |spec| spec.group().stop_allowance())
    }

    fn close(&mut self, why: Why, now: Now) -> &mut Closing {
        let gone_by = now.wall + self.stop_allowance();
        self.closing.get_or_insert_with(|| {
            let notice = match &why {
                Why::Tasks(Conclusion::Failed(task)) => Some(TaskEventKind::SiblingFailed { task: task.clone() }),
                Why::Tasks(Conclusion::LeaderDone) => Some(TaskEventKind::LeaderEnded),
                Why::Tasks(Conclusion::WorkDone) => Some(TaskEventKind::MainTasksEnded),
                _ => None,
            };
            for (spec, task) in specs(self.spec.as_ref()).iter().zip(&mut self.tasks) {
                if let Some(notice) = notice.as_ref().filter(|_| task.end().is_none() && !spec.is_poststop()) {
                    task.note(now.wall, notice.clone(), News::IfItLasts);
                }
            }
            let delay = self.spec.as_ref().filter(|_| why == Why::Ordered).map(|spec| spec.group().shutdown_delay);
            let delay = delay.map(|delay| later(now, delay));
            let seal = Seal::None;
            Box::new(Closing { why, delay, patience: None, abandoned: false, inherited: false, gone_by, seal })
        })
    }

    fn wind_down(&mut self, turn: &mut Turn) {
        let (id, now, never_ran) = (self.id(), turn.now, !self.has_trace() && !self.is_active());
        let Some(closing) = &mut self.closing else { return };
        closing.abandoned |= never_ran || closing.patience.take_if(|due| *due <= now.steady).is_some();
        let hurried = closing.abandoned || self.order.stop.is_some_and(|order| order.skip_shutdown_delay);
        closing.delay.take_if(|due| hurried || *due <= now.steady);

        let specs = specs(self.spec.as_ref());
        let doomed = |spec: &job::Task| closing.abandoned || !spec.is_poststop();
        let rank = Lineup { specs, tasks: &self.tasks }.rank_to_stop(doomed);
        let group_delay = closing.delay.map_or(Duration::ZERO, |due| due - now.steady);
        for (spec, task) in specs.iter().zip(&mut self.tasks).filter(|(spec, _)| doomed(spec)) {
            task.cancel_if_pending(now.wall);
            // A task with a deadline is being stopped already, if under the rules of an earlier version.
            if Some(stop_rank(spec)) == rank || task.deadline().is_some() {
                let delay = if hurried { Duration::ZERO } else { group_delay.saturating_add(spec.shutdown_delay) };
                task.stop(id, spec, delay, turn);
            }
        }
    }

    /// An agent that has lost its orders must still see that the alloc is not to run again. The exit records show that
    /// when the work is done, or when the only task was told to stop.
    fn seal_if_needed(&mut self, turn: &mut Turn) {
        let Some(closing) = self.closing.as_deref().filter(|closing| closing.seal == Seal::None) else { return };
        let outcome = self.outcome(closing);
        let evident = match (outcome, &*self.tasks) {
            (Outcome::Failed, _) => false,
            _ if closing.why == Why::Tasks(Conclusion::WorkDone) => true,
            (_, [only]) if !only.may_be_marked() => only.is_signalled() || only.end() == Some(End::Stopped),
            _ => false,
        };
        if self.has_trace() && !evident {
            turn.effects.push(Effect::Seal { alloc: self.id(), outcome });
            self.close(Why::Ordered, turn.now).seal = Seal::Asked;
        }
    }

    fn start_tasks(&mut self, hold: &Hold, turn: &mut Turn) -> bool {
        let (id, Some(spec)) = (self.id(), &self.spec) else { return false };
        let specs = &spec.group().tasks;
        let mut queued = false;
        for index in 0..self.tasks.len() {
            if !self.tasks[index].wants_start(turn.now) {
                continue;
            }
            let blocker = Lineup { specs, tasks: &self.tasks }.blocker(&specs[index]).cloned();
            let task = &mut self.tasks[index];
            if let Some(blocker) = blocker.filter(|_| !task.is_past_its_wait()) {
                task.wait_for(TaskWait::Task(blocker), None);
            } else if let Some((wait, until)) = hold {
                task.wait_for(wait.clone(), *until);
            } else if let Some((wait, until)) = (Seat { order: &self.order, spec, index, task }).await_files(turn) {
                task.wait_for(wait, until);
            } else if *turn.free_starts == 0 {
                task.wait_for_turn(turn.now);
                queued = true;
            } else {
                *turn.free_starts -= 1;
                task.begin_start(turn.now);
                task.cores.clone_from(&spec.shared_cores);
                turn.effects.push(Effect::Start(Start::new(task.attempt(id), &self.order, spec, index, turn.node)));
                turn.effects.extend(task.tally().map(|tally| Effect::Tally(task.attempt(id), tally)));
            }
        }
        queued
    }

    fn outcome(&self, closing: &Closing) -> Outcome {
        match closing.why {
            Why::Tasks(Conclusion::Failed(_)) => Outcome::Failed,
            Why::Settled(outcome @ (Outcome::Failed | Outcome::Complete)) => outcome,
            _ if !self.lineup().work_is_done() => Outcome::Stopped,
            _ if self.tasks.iter().any(|task| task.end() == Some(End::Failed)) => Outcome::Failed,
            _ => Outcome::Complete,
        }
    }

    /// Whether it is closing, and none of its tasks will ever run again.
    pub fn is_spent(&self) -> bool {
        self.closing.is_some() && self.tasks.iter().all(|task| task.end().is_some())
    }

    /// Ends a spent alloc, unless its seal or its files are still being written. Returns whether it did.
    pub fn finish(&mut self) -> bool {
        if self.has_workers() || self.is_fetching() {
            return false;
        }
        self.ended = self.closing.as_deref().filter(|it| it.seal != Seal::Asked).map(|it| self.outcome(it));
        self.ended.is_some()
    }

    pub fn deadline(&self) -> Option<Duration> {
        let own = self.closing.as_ref().filter(|closing| !closing.abandoned).and_then(|closing| closing.patience);
        let own = [own, self.judge.deadline(), self.limit_deadline(), self.wiring.deadline()].into_iter().flatten();
        let checks = self.offers.open_checks().filter_map(|check| check.deadline());
        let own = own.chain(self.files_deadline()).chain(self.disk_deadline());
        self.tasks.iter().filter_map(Task::deadline).chain(own).chain(checks).min().filter(|_| self.ended.is_none())
    }

    pub fn take_news(&mut self) -> News {
        self.tasks.iter_mut().map(Task::take_news).max().unwrap_or_default()
    }

    pub fn phase(&self) -> Phase {
        // While its network is being removed, it must not read as if it had yet to start.
        let is_leaving = self.is_wired() && self.is_spent() && self.tasks.iter().any(Task::has_run);
        if is_leaving || self.tasks.iter().any(|task| task.handle().is_some()) {
            Phase::Running
        } else {
            Phase::Pending
        }
    }

    pub fn reports(&self) -> impl Iterator<Item = TaskReport> {
        self.tasks.iter().map(Task::report)
    }

    pub fn provenance(&self) -> Provenance {
        Provenance::of(&self.order, self.spec.as_ref().map(Spec::group))
    }

    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        self.tasks.iter().filter_map(|task| {
            let (handle, Provenance { epoch, group, forgotten, .. }) = (task.handle()?.clone(), self.provenance());
            let (epoch, group) = (Some(epoch), Some(group));
            Some(Workload { alloc: self.id(), epoch, task: task.name.clone(), handle, group, forgotten })
        })
    }

    /// Those that have a process, as a survey would show them now.
    pub fn attempts(&self, now: Now) -> impl Iterator<Item = Attempt> {
        self.tasks.iter().filter_map(move |task| {
            let standing = Standing::Live { since: Some(now.wall), handle: task.handle()?.clone() };
            Some(Attempt { id: task.attempt(self.id()), epoch: Some(self.order.epoch), standing })
        })
    }

    pub fn output(&self, name: &str) -> Output {
        match specs(self.spec.as_ref()).iter().zip(&self.tasks).find(|(spec, _)| spec.name == name) {
            None if self.spec.is_none() => Output::Unknown { may_grow: self.ended.is_none() },
            None => Output::NoSuchTask,
            Some((spec, _)) if spec.logs.disabled => Output::Disabled,
            Some((_, task)) if task.end().is_some() => Output::Closed,
            Some(_) => Output::Open,
        }
    }
}

fn specs(spec: Option<&Spec>) -> &[job::Task] {
    spec.map_or(&[], |spec| &spec.group().tasks)
}

fn rules<'a>(spec: &'a Spec, index: usize, closing: Option<&Closing>) -> Rules<'a> {
    let task = &spec.group().tasks[index];
    let may_restart = closing.is_none_or(|closing| task.is_poststop() && !closing.abandoned);
    Rules { spec: task, kind: spec.job.spec.kind, may_restart }
}
