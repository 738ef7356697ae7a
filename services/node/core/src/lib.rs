//! The node's decisions, with no I/O. Both the agent and the simulator drive this crate.
//!
//! Give [`Core::handle`] each [`Input`], and carry out the [`Effect`]s that it returns. Then append
//! [`Core::next_report`], if there is one, and send [`Input::Timer`] at [`Core::next_deadline`]. Store the
//! [orders](Core::orders) with their cursor from time to time. The core never waits for the log or the store before it
//! acts. After a crash at any point, [`Core::new`] and the sync that follows it restore the state.
//!
//! A *sync* is the scheduler's full list of the node's allocs, sent in reply to a registration. An *attempt* is one run
//! of a task, and its *claim* is the record on disk that keeps the attempt from being started twice. The *earlier
//! agents* are the agent processes that ran on this node before the current one.
//!
//! Only an inventory scan, a sync, a registration and a change of the shared cores look at every alloc. Any other input
//! touches only the allocs that it is about.

#![deny(clippy::disallowed_methods)]

mod advance;
mod alloc;
mod attempt;
mod attempt_spec;
mod check;
mod clock;
mod context;
mod coordinator;
mod cores;
mod directory_gc;
mod disk_space;
pub mod environment;
mod health;
pub mod hooks;
mod inventory;
mod io;
mod node_info;
mod pacer;
mod ports;
mod provenance;
mod queries;
mod reports;
mod restart;
mod services;
mod session;
mod sticky_disks;
mod sync;
mod task;
mod task_dirs;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod time;
mod untracked;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use orch_model::id::RegistrationId;
use orch_model::live::{HeartbeatReply, NodeError};
use orch_model::node::NodeInfo;
use orch_model::task::Action;
use orch_model::{AllocId, Entropy, Epoch, Name, NodeId, Now};
use orch_state::orders::Orders;

use self::advance::Teardown;
use self::alloc::Alloc;
pub use self::attempt::{Attempt, AttemptEnd, AttemptId, AttemptStatus, Kill, StartFailure, truncate_reason};
pub use self::attempt_spec::{AttemptSpec, Exec};
pub use self::check::{CheckRequest, CheckResult, CheckRun, NetworkCheck};
use self::clock::Clock;
pub use self::clock::SLOWEST_TIMELY_REPLY;
use self::context::{Context, SharedState};
use self::directory_gc::DirectoryGc;
pub use self::directory_gc::Retention;
pub use self::environment::{HostView, INTERFACE};
use self::hooks::{HookEvent, HookId};
pub use self::inventory::{DiskUse, Inventory, SCAN_INTERVAL};
pub use self::io::{Effect, Input, Recovered};
pub use self::node_info::add_driver;
use self::pacer::ReportPacer;
use self::ports::Ports;
pub use self::provenance::Provenance;
use self::provenance::UnlistedAlloc;
pub use self::queries::LogStatus;
use self::reports::{Outbox, Unreported};
pub use self::restart::{RestartCause, RestartCheckpoint};
use self::session::Session;
use self::sticky_disks::StickyDisks;
pub use self::task_dirs::TaskDirs;
pub use self::time::jittered;
use self::time::{Deadline, later};
use self::untracked::Untracked;

/// The most starts that are in flight at a time.
pub const MAX_STARTS: usize = 8;
/// How long a restarted agent waits for its sync while the log is unreachable. After that it restarts tasks according
/// to its stored orders, which may be out of date.
const SYNC_WAIT_DISCONNECTED: Duration = Duration::from_secs(5);
/// The same wait, counted from when the log first answers.
const SYNC_WAIT_CONNECTED: Duration = Duration::from_secs(15);
/// How late a heartbeat's reply may be before the node counts as cut off.
const REPLY_ALLOWANCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct Settings {
    pub node: NodeId,
    pub info: Arc<NodeInfo>,
    pub retention: Retention,
    pub host: Arc<HostView>,
}

/// The state of one node.
#[derive(Debug)]
pub struct Core {
    settings: Settings,
    /// The log's epoch, once the log has answered.
    epoch: Option<Epoch>,
    orders: Orders,
    session: Session,
    /// If the agent has found the log rewound, the id of the registration that tells the scheduler so.
    rewind_registration: Option<RegistrationId>,
    /// Every alloc, from when the node accepts it until its directory is removed.
    allocs: BTreeMap<AllocId, Box<TrackedAlloc>>,
    /// The claims and processes that none of `allocs` accounts for.
    untracked: Untracked,
    /// The allocs that have a process here, but that the last sync did not list.
    unlisted: BTreeMap<AllocId, UnlistedAlloc>,
    /// The allocs with a task that the last inventory scan found to have vanished.
    missing: Vec<AllocId>,
    ports: Ports,
    outbox: Outbox,
    pacer: ReportPacer,
    directory_gc: DirectoryGc,
    disks: StickyDisks,
    clock: Clock,
    /// The allocs to advance before the current input is finished.
    dirty: VecDeque<AllocId>,
    /// The allocs with a task that waits for one of the [`MAX_STARTS`] slots.
    start_queue: VecDeque<AllocId>,
    /// When each alloc next has to be advanced, on the monotonic clock.
    timers: BTreeSet<(Duration, AllocId)>,
    /// Until when the agent waits for its first sync before it restarts any task. `None` once that wait is over.
    first_sync_deadline: Option<Deadline>,
    /// Set by [`Input::EndEverything`].
    ending_everything: bool,
    shared: SharedState,
}

/// An alloc, with its place in the core's queues.
#[derive(Debug)]
struct TrackedAlloc {
    alloc: Alloc,
    unreported: Unreported,
    /// When the alloc's state is reported, unless something more urgent comes first.
    report_at: Option<Duration>,
    teardown: Teardown,
    /// The alloc's entry in [`Core::timers`].
    timer: Option<Duration>,
    in_start_queue: bool,
}

impl TrackedAlloc {
    fn new(alloc: Alloc) -> Self {
        Self {
            alloc,
            unreported: Unreported::default(),
            report_at: None,
            teardown: Teardown::NotUnderWay,
            timer: None,
            in_start_queue: false,
        }
    }
}

impl Core {
    /// Builds the state of an agent that is starting. `orders` are the stored ones, however old, or empty. Follow this
    /// with [`Input::Timer`].
    pub fn new(settings: Settings, orders: Orders, mut recovered: Recovered, now: Now, mut entropy: Entropy) -> Self {
        let hook_resources = std::mem::take(&mut recovered.hook_resources);
        let mut core = Self {
            epoch: None,
            orders,
            session: Session::new(&mut entropy),
            allocs: BTreeMap::new(),
            disks: StickyDisks::new(&recovered, settings.retention.disks, now),
            clock: Clock::default(),
            untracked: Untracked::new(recovered),
            unlisted: BTreeMap::new(),
            rewind_registration: None,
            missing: Vec::new(),
            ports: Ports::default(),
            outbox: Outbox::default(),
            pacer: ReportPacer::default(),
            directory_gc: DirectoryGc::new(settings.retention),
            dirty: VecDeque::new(),
            start_queue: VecDeque::new(),
            timers: BTreeSet::new(),
            first_sync_deadline: Some(Deadline::after(now, SYNC_WAIT_DISCONNECTED)),
            ending_everything: false,
            shared: SharedState::new(&settings, hook_resources, later(now, SYNC_WAIT_CONNECTED), entropy),
            settings,
        };
        // Only the stored allocs that have claims are resumed now. One with no claims may have ended and been cleaned
        // up since the orders were stored, and only a sync can tell.
        for id in core.orders.allocs().filter(|&id| core.untracked.has_claims(id)).collect::<Vec<_>>() {
            // The stored orders can be older than the node's finding that the log has forgotten the alloc.
            if core.untracked.is_forgotten(id) {
                core.orders.release(id);
            } else {
                core.apply_order(id, now);
            }
        }
        core
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Vec<Effect> {
        match input {
            Input::Connected(epoch) => self.connected(epoch, now),
            Input::Entry(entry) => self.apply_entry(&entry, now),
            Input::Started(attempt) => {
                self.start_finished(&attempt.id);
                self.with_alloc(attempt.id.alloc, now, |alloc, cx| alloc.started(&attempt, cx));
            }
            Input::StartFailed(attempt, failure) => {
                self.start_finished(&attempt);
                self.with_alloc(attempt.alloc, now, |alloc, cx| alloc.start_failed(&attempt, failure, cx));
            }
            Input::AttemptChanged(attempt) => self.attempt_changed(&attempt, now),
            Input::StopFailed(attempt) => {
                self.with_alloc(attempt.alloc, now, |alloc, _| alloc.stop_failed(&attempt, now));
            }
            Input::SetCoresFailed(attempt) => {
                self.with_alloc(attempt.alloc, now, |alloc, _| alloc.set_cores_failed(&attempt));
            }
            Input::Hook(hook, event) => self.hook_event(&hook, event, now),
            Input::EndMarked(id) => self.with_alloc(id, now, |alloc, _| alloc.end_marked()),
            Input::RestartMarked(attempt) => {
                self.with_alloc(attempt.alloc, now, |alloc, _| alloc.restart_marked(&attempt, now));
            }
            Input::Checked(run, result) => {
                self.with_alloc(run.alloc, now, |alloc, cx| alloc.check_finished(run, result, cx))
            }
            Input::HistoryChecked(id, is_known) => self.history_checked(id, is_known, now),
            Input::NodeInfoChanged(info) => self.set_info(info),
            Input::DriverFound { name, facts } => {
                let mut info = self.info().clone();
                add_driver(&mut info, name, &facts);
                self.set_info(Arc::new(info));
            }
            Input::CleanedUp(id) => self.cleaned_up(id),
            Input::CleanUpFailed(id) => self.directory_gc.failed(id, now),
            Input::Scanned(inventory) => self.scanned(inventory, now),
            Input::Heartbeat(reply) => self.heartbeat_replied(&reply, now),
            Input::Appended(index) => self.appended(index, now),
            Input::AppendFailed => self.append_failed(now),
            Input::EndEverything => self.end_everything(now),
            Input::Timer => {}
        }
        self.advance_all(now);
        std::mem::take(&mut self.shared.effects)
    }

    /// Applies a user's request, and returns the attempts that it applies to. If the request is a signal, the caller
    /// sends it to them. Follow this with [`Input::Timer`].
    pub fn act(
        &mut self,
        id: AllocId,
        task: Option<&str>,
        action: &Action,
        by: &Name,
        now: Now,
    ) -> Result<Vec<AttemptId>, NodeError> {
        let mut result = Err(NodeError::Inapplicable("the alloc's node has not taken it on yet; try again".into()));
        self.with_alloc(id, now, |alloc, cx| result = alloc.act(task, action, by, cx));
        result
    }

    /// Gives mutable access to the orders, so that the caller can take their unsaved changes and write them to disk.
    pub fn orders_mut(&mut self) -> &mut Orders {
        &mut self.orders
    }

    fn connected(&mut self, epoch: Epoch, now: Now) {
        if self.epoch.replace(epoch).is_none() && self.first_sync_deadline.is_some() {
            self.first_sync_deadline = Some(Deadline::after(now, SYNC_WAIT_CONNECTED));
            self.dirty.extend(self.allocs.keys());
        }
    }

    fn heartbeat_replied(&mut self, reply: &HeartbeatReply, now: Now) {
        if Some(reply.epoch) != self.epoch {
            return;
        }
        self.shared.cut_off_from = later(now, reply.interval.saturating_add(REPLY_ALLOWANCE));
        let seen = self.orders.count().unwrap_or_default();
        self.session.heartbeat_replied(reply.known_as, seen, now, &mut self.shared.entropy);
        if let Some(time) = reply.time {
            self.set_clock(time, now);
        }
    }

    fn hook_event(&mut self, hook: &HookId, event: HookEvent, now: Now) {
        if let Some(event) = self.shared.hook_calls.record(hook, event, now) {
            self.with_alloc(hook.alloc, now, |alloc, cx| alloc.hook_event(hook, event, cx));
        } else {
            self.dirty.push_back(hook.alloc);
        }
    }

    /// Changes an alloc, if the core has it, and marks it dirty.
    fn with_alloc(&mut self, id: AllocId, now: Now, change: impl FnOnce(&mut Alloc, &mut Context)) {
        if let Some(tracked) = self.allocs.get_mut(&id) {
            change(&mut tracked.alloc, &mut self.shared.context(now));
            self.dirty.push_back(id);
        }
    }

    fn start_finished(&mut self, attempt: &AttemptId) {
        self.shared.free_starts = (self.shared.free_starts + 1).min(MAX_STARTS);
        self.untracked.forget_attempt(attempt);
    }

    fn cleaned_up(&mut self, id: AllocId) {
        if self.directory_gc.removed(id) {
            self.allocs.remove(&id);
            self.disks.forget(id);
            self.forget_unlisted(id);
            self.orders.release(id);
        }
    }

    fn end_everything(&mut self, now: Now) {
        self.ending_everything = true;
        for tracked in self.allocs.values_mut() {
            tracked.alloc.shut_down_immediately(now);
        }
        self.dirty.extend(self.allocs.keys());
        self.untracked.end_if(|_| true, &mut self.shared.effects);
    }
}
