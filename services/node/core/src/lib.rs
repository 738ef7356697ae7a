//! The node's decisions, with no I/O: the agent drives this, and so does the simulator.
//!
//! Give [`Core::handle`] each [`Input`], and carry out the [`Effect`]s that it returns. Then append
//! [`Core::next_report`], if there is one, and send [`Input::Timer`] at [`Core::next_deadline`]. Store the
//! [orders](Core::orders) with their cursor now and then. Nothing here waits for the log or the store before it acts,
//! and a crash at any point is mended by [`Core::new`] and the sync that follows.
//!
//! Only a survey, a sync, a registration and a change of the shared cores look at every alloc. Any other input touches
//! those that it is about.

#![deny(clippy::disallowed_methods)]

mod alloc;
mod check;
mod clock;
mod cores;
mod disks;
pub mod environment;
mod furnishing;
mod inventory;
mod io;
mod janitor;
mod lineup;
mod networks;
mod offers;
mod pace;
mod ports;
mod provenance;
mod reports;
mod restart;
mod room;
mod session;
mod sync;
mod task;
mod task_dirs;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use orch_model::id::RegistrationId;
use orch_model::job::Labels;
use orch_model::live::NodeError;
use orch_model::node::NodeInfo;
use orch_model::task::{Action, TaskWait};
use orch_model::{AllocId, Entropy, Epoch, Name, NodeId, Now, Timestamp};
use orch_state::orders::Orders;

use self::alloc::{Alloc, Hold};
pub use self::check::Finding;
use self::clock::Clock;
pub use self::clock::SLOWEST_TIMELY_REPLY;
use self::cores::Cores;
use self::disks::Disks;
pub use self::furnishing::{Chore, Progress, needs_variables};
use self::inventory::Strangers;
pub use self::io::brief;
pub use self::io::{
    Attempt, AttemptId, CheckRun, Dial, DiskUse, Effect, Ending, Exec, Found, Handover, Inherit, Input, Kill, Output,
    Request, RestartCause, SURVEY_INTERVAL, Standing, Start, StartFailure, Survey, Tally,
};
use self::janitor::Janitor;
pub use self::janitor::Retention;
pub use self::networks::INTERFACE;
use self::networks::Networks;
use self::pace::Pace;
use self::ports::Ports;
use self::provenance::Doubt;
pub use self::provenance::Provenance;
use self::reports::{Outbox, Owed};
use self::session::Session;
use self::task::News;
pub use self::task_dirs::TaskDirs;
pub use crate::environment::HostView;

/// How many starts are in flight at most.
pub const MAX_STARTS: usize = 8;
/// How long a state that usually passes in a moment has to last before it is reported.
const LASTING: Duration = Duration::from_millis(500);
/// How long a new agent waits for its sync before it restarts tasks by its stored orders, which may be out of date:
/// while the log is away, and once it has answered.
const GRACE_ALONE: Duration = Duration::from_secs(5);
const GRACE_CONNECTED: Duration = Duration::from_secs(15);
/// How late a heartbeat's reply may be before the node counts as cut off.
const REPLY_ALLOWANCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct Settings {
    pub node: NodeId,
    pub info: Arc<NodeInfo>,
    pub retention: Retention,
    pub host: Arc<HostView>,
}

#[derive(Debug, Clone)]
pub struct Core {
    settings: Settings,
    epoch: Option<Epoch>,
    orders: Orders,
    session: Session,
    /// The registration that is to say that the log was rewound.
    indicates_rewind: Option<RegistrationId>,
    /// Every alloc from when the node takes it on until it is cleaned up.
    allocs: BTreeMap<AllocId, Box<Slot>>,
    strangers: Strangers,
    doubts: BTreeMap<AllocId, Doubt>,
    /// The allocs of which the last survey found a task to have vanished.
    missing: Vec<AllocId>,
    ports: Ports,
    networks: Networks,
    outbox: Outbox,
    pace: Pace,
    janitor: Janitor,
    disks: Disks,
    clock: Clock,
    /// Allocs to look at before this input is done with.
    stirred: VecDeque<AllocId>,
    start_queue: VecDeque<AllocId>,
    timers: BTreeSet<(Duration, AllocId)>,
    grace: Option<(Duration, Timestamp)>,
    ending_everything: bool,
    shared: Shared,
}

/// An alloc, with its place in the core's queues.
#[derive(Debug, Clone)]
struct Slot {
    alloc: Alloc,
    owed: Owed,
    /// When its state is reported, unless something more urgent comes first.
    report_at: Option<Duration>,
    timer: Option<Duration>,
    in_start_queue: bool,
}

impl Slot {
    fn new(alloc: Alloc) -> Self {
        Self { alloc, owed: Owed::default(), report_at: None, timer: None, in_start_queue: false }
    }
}

/// What all allocs draw on.
#[derive(Debug, Clone)]
struct Shared {
    entropy: Entropy,
    effects: Vec<Effect>,
    free_starts: usize,
    node: Arc<NodeInfo>,
    host: Arc<HostView>,
    cores: Cores,
    /// From when the node is cut off, unless a scheduler answers before.
    silent_from: Duration,
}

/// [`Shared`], lent to one alloc at one moment.
struct Turn<'a> {
    now: Now,
    entropy: &'a mut Entropy,
    effects: &'a mut Vec<Effect>,
    free_starts: &'a mut usize,
    node: &'a Arc<NodeInfo>,
    host: &'a HostView,
    cores: &'a Cores,
    silent_from: Duration,
}

impl Shared {
    fn turn(&mut self, now: Now) -> Turn<'_> {
        let Self { entropy, effects, free_starts, node, host, cores, silent_from } = self;
        Turn { now, entropy, effects, free_starts, node, host, cores, silent_from: *silent_from }
    }
}

impl Core {
    /// An agent's start. `orders` are the stored ones, however old, or none. Follow it with [`Input::Timer`].
    pub fn new(settings: Settings, orders: Orders, mut found: Found, now: Now, mut entropy: Entropy) -> Self {
        let mut core = Self {
            epoch: None,
            orders,
            session: Session::new(&mut entropy),
            allocs: BTreeMap::new(),
            networks: Networks::new(std::mem::take(&mut found.networks)),
            disks: Disks::new(&found, settings.retention.disks, now),
            clock: Clock::default(),
            strangers: Strangers::new(found),
            doubts: BTreeMap::new(),
            indicates_rewind: None,
            missing: Vec::new(),
            ports: Ports::default(),
            outbox: Outbox::default(),
            pace: Pace::default(),
            janitor: Janitor::new(settings.retention),
            stirred: VecDeque::new(),
            start_queue: VecDeque::new(),
            timers: BTreeSet::new(),
            grace: Some((later(now, GRACE_ALONE), now.wall + GRACE_ALONE)),
            ending_everything: false,
            shared: Shared {
                entropy,
                effects: Vec::new(),
                free_starts: MAX_STARTS,
                node: Arc::clone(&settings.info),
                host: Arc::clone(&settings.host),
                cores: Cores::default(),
                silent_from: later(now, GRACE_CONNECTED),
            },
            settings,
        };
        // A stored alloc with no trace may have ended and been cleaned up since. Only a sync can tell.
        for id in core.orders.allocs().filter(|&id| core.strangers.has_trace(id)).collect::<Vec<_>>() {
            core.assign(id, now);
        }
        core
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Vec<Effect> {
        match input {
            Input::Connected(epoch) => self.connected(epoch, now),
            Input::Entry(entry) => self.follow(&entry, now),
            Input::Started(attempt) => {
                self.start_answered(&attempt.id);
                self.with_alloc(attempt.id.alloc, now, |alloc, turn| alloc.started(&attempt, turn));
            }
            Input::StartFailed(attempt, failure) => {
                self.start_answered(&attempt);
                self.with_alloc(attempt.alloc, now, |alloc, turn| alloc.start_failed(&attempt, failure, turn));
            }
            Input::Noticed(attempt) => self.noticed(&attempt, now),
            Input::StopFailed(attempt) => self.with_alloc(attempt.alloc, now, |it, _| it.stop_failed(&attempt, now)),
            Input::ConfineFailed(attempt) => self.with_alloc(attempt.alloc, now, |it, _| it.confine_failed(&attempt)),
            Input::Furnishing(about, progress) => {
                self.with_alloc(about.alloc, now, |it, turn| it.furnishing(&about, progress, turn))
            }
            Input::Sealed(id) => self.with_alloc(id, now, |alloc, _| alloc.sealed()),
            Input::RestartMarked(attempt) => {
                self.with_alloc(attempt.alloc, now, |it, _| it.restart_marked(&attempt, now))
            }
            Input::Checked(run, finding) => self.with_alloc(run.alloc, now, |it, turn| it.checked(run, finding, turn)),
            Input::Inherited(id, handover) => self.with_alloc(id, now, |alloc, _| alloc.inherited(handover, now)),
            Input::Recalled(id, remembered) => self.recalled(id, remembered, now),
            Input::Wired(id, result) => self.wired(id, result, now),
            Input::Unwired(id, result) => self.unwired(id, result, now),
            Input::Described(info) => self.described(info),
            Input::DriverFound { name, facts } => {
                let mut info = self.info().clone();
                offer_driver(&mut info, name, &facts);
                self.described(Arc::new(info));
            }
            Input::CleanedUp(id) => self.cleaned_up(id),
            Input::CleanUpFailed(id) => self.janitor.failed(id, now),
            Input::Surveyed(survey) => self.surveyed(survey, now),
            Input::Heartbeat(reply) if Some(reply.epoch) == self.epoch => {
                self.shared.silent_from = later(now, reply.interval.saturating_add(REPLY_ALLOWANCE));
                let seen = self.orders.count().unwrap_or_default();
                self.session.heard(reply.known_as, seen, now, &mut self.shared.entropy);
                reply.time.into_iter().for_each(|time| self.set_clock(time, now));
            }
            Input::Appended(index) => self.appended(index, now),
            Input::AppendFailed => self.append_failed(now),
            Input::EndEverything => self.end_everything(now),
            Input::Heartbeat(_) | Input::Timer => {}
        }
        self.settle(now);
        std::mem::take(&mut self.shared.effects)
    }

    /// When [`Input::Timer`] is due, on the steady clock.
    pub fn next_deadline(&self) -> Option<Duration> {
        let timer = self.timers.first().map(|&(due, _)| due);
        let janitor = self.janitor.deadline().filter(|_| self.session.is_synced());
        [timer, janitor, self.pace.resting_until(), self.grace.map(|(due, _)| due)].into_iter().flatten().min()
    }

    pub fn orders(&self) -> &Orders {
        &self.orders
    }

    /// For a store to take the changes from.
    pub fn orders_mut(&mut self) -> &mut Orders {
        &mut self.orders
    }

    /// Whether a sync has answered the latest registration.
    pub fn is_synced(&self) -> bool {
        self.session.is_synced()
    }

    /// Whether the node has, or is about to have, any task's process or any alloc's network.
    pub fn runs_anything(&self) -> bool {
        self.strangers.any_live() || self.allocs.values().any(|slot| slot.alloc.is_active() || slot.alloc.is_wired())
    }

    pub fn live_allocs(&self) -> usize {
        self.allocs.values().filter(|slot| slot.alloc.ended().is_none()).count()
    }

    /// Whether the log has heard all that is owed of the allocs.
    pub fn has_reported(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn output(&self, alloc: AllocId, task: &str) -> Output {
        match self.allocs.get(&alloc) {
            Some(slot) => slot.alloc.output(task),
            None => Output::Unknown { may_grow: !self.is_synced() || self.strangers.has_live(alloc) },
        }
    }

    /// Takes in a user's request, and returns the attempts that it applies to. Sending them a signal is up to the
    /// caller. Follow it with [`Input::Timer`].
    pub fn act(
        &mut self,
        id: AllocId,
        task: Option<&str>,
        action: &Action,
        by: &Name,
        now: Now,
    ) -> Result<Vec<AttemptId>, NodeError> {
        let mut result = Err(NodeError::Inapplicable("the alloc's node has not taken it on yet; try again".into()));
        self.with_alloc(id, now, |alloc, turn| result = alloc.act(task, action, by, turn));
        result
    }

    /// The alloc's attempts that run.
    pub fn running(&self, id: AllocId) -> Vec<Start> {
        self.allocs.get(&id).map(|slot| slot.alloc.running_attempts(&self.shared.node)).unwrap_or_default()
    }

    pub fn all_running(&self) -> impl Iterator<Item = Start> {
        self.allocs.values().flat_map(|slot| slot.alloc.running_attempts(&self.shared.node))
    }

    /// Whether no process of the alloc is on this node, or ever will be.
    fn is_gone(&self, id: AllocId) -> bool {
        let is_over = self.allocs.get(&id).map_or(self.is_synced(), |slot| slot.alloc.ended().is_some());
        is_over && !self.strangers.has_live(id)
    }

    pub fn info(&self) -> &NodeInfo {
        &self.settings.info
    }

    /// Only a registration says what a node is.
    fn described(&mut self, info: Arc<NodeInfo>) {
        if info != self.settings.info {
            (self.shared.node, self.settings.info) = (Arc::clone(&info), info);
            self.session.renew(&mut self.shared.entropy);
        }
    }

    fn connected(&mut self, epoch: Epoch, now: Now) {
        if self.epoch.replace(epoch).is_none() && self.grace.is_some() {
            self.grace = Some((later(now, GRACE_CONNECTED), now.wall + GRACE_CONNECTED));
            self.stirred.extend(self.allocs.keys());
        }
    }

    fn with_alloc(&mut self, id: AllocId, now: Now, change: impl FnOnce(&mut Alloc, &mut Turn)) {
        if let Some(slot) = self.allocs.get_mut(&id) {
            change(&mut slot.alloc, &mut self.shared.turn(now));
            self.stirred.push_back(id);
        }
    }

    fn start_answered(&mut self, attempt: &AttemptId) {
        self.shared.free_starts = (self.shared.free_starts + 1).min(MAX_STARTS);
        self.strangers.disown(attempt);
    }

    fn cleaned_up(&mut self, id: AllocId) {
        if self.janitor.removed(id) {
            self.allocs.remove(&id);
            self.disks.forget(id);
            self.settle_doubt(id);
            self.orders.release(id);
        }
    }

    fn end_everything(&mut self, now: Now) {
        self.ending_everything = true;
        self.allocs.values_mut().for_each(|slot| slot.alloc.abandon(now));
        self.stirred.extend(self.allocs.keys());
        self.strangers.end_if(|_| true, &mut self.shared.effects);
    }

    /// Does all that the input and the time call for.
    fn settle(&mut self, now: Now) {
        self.pace.tick(now.steady);
        if self.grace.take_if(|(due, _)| *due <= now.steady || self.session.is_synced()).is_some() {
            self.stirred.extend(self.allocs.keys());
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now.steady) {
            self.timers.pop_first();
            self.stirred.push_back(id);
        }
        while let Some(id) = self.next_turn() {
            self.advance(id, now);
        }
        // What is forgotten while a sync is on its way would make that sync useless.
        if self.session.is_synced() {
            self.janitor.sweep(now, &mut self.shared.effects);
        }
    }

    /// A free start goes to whoever has waited longest.
    fn next_turn(&mut self) -> Option<AllocId> {
        let queued = (self.shared.free_starts > 0).then(|| self.start_queue.pop_front()).flatten();
        if let Some(slot) = queued.and_then(|id| self.allocs.get_mut(&id)) {
            slot.in_start_queue = false;
        }
        queued.or_else(|| self.stirred.pop_front())
    }

    fn advance(&mut self, id: AllocId, now: Now) {
        self.allocs.get_mut(&id).into_iter().for_each(|slot| slot.alloc.end_disk_pause(now));
        self.note_cores(id);
        let hold = self.hold(id, now);
        let Some(slot) = self.allocs.get_mut(&id).filter(|slot| slot.alloc.ended().is_none()) else { return };
        if slot.alloc.advance(&hold, &mut self.shared.turn(now)) && !slot.in_start_queue {
            slot.in_start_queue = true;
            self.start_queue.push_back(id);
        }
        let services = slot.alloc.tend_services(&mut self.shared.turn(now));
        let verdict = slot.alloc.judge(now);
        let (mut news, disk) = (slot.alloc.take_news(), slot.alloc.take_disk_news());
        if slot.alloc.is_spent() {
            if self.strangers.has_live(id) {
                self.strangers.end_if(|attempt| attempt.id.alloc == id, &mut self.shared.effects);
            } else if slot.alloc.unwire(&mut self.shared.turn(now)) && slot.alloc.finish() {
                self.stirred.extend(self.ports.release(&slot.alloc));
                self.shared.effects.push(Effect::Wipe(id));
                news = News::Urgent;
            }
        }

        if news == News::IfItLasts {
            slot.report_at.get_or_insert(later(now, LASTING));
        }
        let report = news == News::Urgent || slot.report_at.is_some_and(|due| due <= now.steady);
        slot.report_at.take_if(|_| report);
        let timer = slot.alloc.deadline().into_iter().chain(slot.report_at).min();
        if let Some(due) = std::mem::replace(&mut slot.timer, timer) {
            self.timers.remove(&(due, id));
        }
        self.timers.extend(timer.map(|due| (due, id)));
        let frees_files = slot.alloc.ended().is_some() && self.disks.is_sticky(id);
        self.owe(id, Owed { state: report, disk, verdict, services, ..Owed::default() });
        self.note_cores(id);
        if frees_files {
            let waiting = self.allocs.iter().filter(|(_, slot)| slot.alloc.local_holder().is_some());
            self.stirred.extend(waiting.map(|(&id, _)| id));
        }
    }

    fn note_cores(&mut self, id: AllocId) {
        let Some(Slot { alloc, .. }) = self.allocs.get(&id).map(AsRef::as_ref) else { return };
        let (own, all) = (&alloc.order.placement.cores, &self.settings.info.cores);
        if self.shared.cores.note(id, own, alloc.ended().is_none(), all) {
            self.stirred.extend(self.allocs.keys());
        }
    }

    fn hold(&mut self, id: AllocId, now: Now) -> Hold {
        let alloc = &self.allocs.get(&id).filter(|slot| slot.alloc.ended().is_none())?.alloc;
        if !self.session.is_synced() && (self.grace.is_some() || !alloc.stands_alone()) {
            let until = self.grace.filter(|_| alloc.stands_alone()).map(|(_, until)| until);
            return Some((TaskWait::Sync, until));
        }
        if self.doubts.contains_key(&id) {
            return Some((TaskWait::Sync, None));
        }
        let directories = alloc.local_holder().and_then(|holder| self.idle_directories(holder, Some(id), now));
        if let Some(hold) = self.allocs.get_mut(&id)?.alloc.await_files(directories, &mut self.shared.turn(now)) {
            return Some(hold);
        }
        let alloc = &self.allocs.get(&id)?.alloc;
        // The ports of a stranger are not known, and one that is in doubt is most likely about to be ended.
        let doubted = || self.doubts.keys().copied().find(|&id| self.strangers.has_live(id));
        let Some((port, holder)) = self.ports.try_take(alloc, || self.strangers.any_ending().or_else(doubted)) else {
            return self.allocs.get_mut(&id)?.alloc.await_network(&mut self.shared.turn(now));
        };
        let until = self.allocs.get(&holder).and_then(|slot| slot.alloc.gone_by());
        Some((TaskWait::Port { port, holder }, until))
    }
}

/// The steady clock's reading after `wait`, which can be any duration that a job file holds.
fn later(now: Now, wait: Duration) -> Duration {
    now.steady.saturating_add(wait)
}

/// Between half of `wait` and all of it.
pub fn jittered(wait: Duration, entropy: &mut Entropy) -> Duration {
    let half = wait / 2;
    half + Duration::from_micros(entropy.below(u64::try_from(half.as_micros()).unwrap_or(u64::MAX)))
}

/// Each of `facts` becomes the attribute `driver.NAME.KEY`.
pub fn offer_driver(info: &mut NodeInfo, name: &'static str, facts: &Labels) {
    info.drivers.insert(name.into());
    info.attributes.insert(format!("driver.{name}").into(), "1".into());
    info.attributes.extend(facts.iter().map(|(key, value)| (format!("driver.{name}.{key}").into(), value.clone())));
}
