//! The reaper: the one thread that reads records, signals processes, and sees each stop through to its end.
//!
//! It has a descriptor table of its own, so it works when the agent has run out of descriptors. For the same reason
//! it must run nothing from outside this crate: see [`sys::use_private_descriptors`].

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::inspect::{Inspector, Tree};
use super::observe::{Handle, Observation, Observer};
use crate::error::Context;
use crate::process::ProcessId;
use crate::protocol::KeeperCommand;
use crate::record::{Directory, Entry, Record};
use crate::{Attempt, AttemptId, AttemptState, Error, Failure, Kill, Signal, sys};

/// How many calls can be queued for the reaper before callers block.
const CALL_QUEUE: usize = 1024;
/// How long after a stop's deadline the reaper kills the task's process tree itself, if the keeper has not.
const TREE_GRACE: Duration = Duration::from_secs(1);
/// How long a keeper whose task has no process left gets to record the exit, before the keeper is killed and the exit
/// code is lost.
const KEEPER_GRACE: Duration = Duration::from_secs(5);
/// The backoff between checks of a pending kill. It doubles from the first value to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

type Call = Box<dyn FnOnce(&mut Reaper) + Send>;

/// The thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct ReaperHandle(SyncSender<Call>);

impl ReaperHandle {
    pub fn start(directory: Directory, inspector: Inspector, updates: SyncSender<Attempt>) -> Result<Self, Error> {
        let (calls, queue) = mpsc::sync_channel(CALL_QUEUE);
        let reaper = Reaper { observer: Observer::new(directory, inspector), updates, pending_kills: BTreeMap::new() };
        let thread = std::thread::Builder::new().name("keeper-reaper".into()).spawn(move || reaper.run(&queue));
        thread.or_could_not("start a thread")?;
        let handle = Self(calls);
        handle.call(|_| Ok(sys::use_private_descriptors().or_could_not("use close_range, which needs Linux 5.9")?))?;
        Ok(handle)
    }

    /// Queues a call without waiting for it.
    pub fn send(&self, call: impl FnOnce(&mut Reaper) + Send + 'static) {
        let _ = self.0.send(Box::new(call));
    }

    pub fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Reaper) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, replied) = mpsc::sync_channel(1);
        self.send(move |reaper| drop(reply.send(call(reaper))));
        replied.recv().map_err(|_| Failure::new("the thread that watches over tasks has ended; restart the agent"))?
    }
}

/// An attempt that must end. The reaper checks it repeatedly until it has.
struct PendingKill {
    /// When its kill timeout expires.
    deadline: Instant,
    next_check: Instant,
    pause: Duration,
    /// When the overdue keeper was first seen with no process of its task left.
    idle_since: Option<Instant>,
}

impl PendingKill {
    /// Once the deadline has passed, kills the tree in the keeper's place. A keeper is first resumed, in case it is
    /// frozen, and killed only if it still does not exit.
    fn escalate(&mut self, tree: &Tree) {
        let grace = if tree.keeper.is_some() { TREE_GRACE } else { Duration::ZERO };
        if Instant::now() < self.deadline + grace {
            return;
        }
        let _ = tree.signal(Signal::KILL);
        if let Some(keeper) = tree.keeper {
            let idle = tree.processes.is_empty().then(|| self.idle_since.get_or_insert_with(Instant::now).elapsed());
            let _ = keeper.signal(if idle >= Some(KEEPER_GRACE) { Signal::KILL } else { Signal::CONT });
        }
    }
}

pub struct Reaper {
    observer: Observer,
    updates: SyncSender<Attempt>,
    pending_kills: BTreeMap<AttemptId, PendingKill>,
}

impl Reaper {
    fn run(mut self, calls: &Receiver<Call>) {
        loop {
            let next_check = self.pending_kills.values().map(|pending| pending.next_check).min();
            let first = match calls.recv_timeout(next_check.map_or(Duration::MAX, |at| at - Instant::now())) {
                Ok(call) => Some(call),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            // Calls and pending kills take turns, so that neither can starve the other.
            for call in first.into_iter().chain(calls.try_iter().take(CALL_QUEUE)) {
                self.observer.inspector.begin_round();
                call(&mut self);
            }
            let now = Instant::now();
            let due: Vec<_> = self
                .pending_kills
                .iter()
                .filter(|(_, pending)| pending.next_check <= now)
                .map(|(id, _)| id.clone())
                .collect();
            self.observer.inspector.begin_round();
            for id in &due {
                self.check_pending_kill(id);
            }
        }
    }

    pub fn await_claims(&mut self) -> Result<(), Error> {
        Ok(self.observer.directory.await_claims()?)
    }

    pub fn get(&mut self, id: &AttemptId) -> Result<Option<Attempt>, Error> {
        Ok(self.observe(id)?.map(|observation| observation.attempt))
    }

    fn observe(&mut self, id: &AttemptId) -> Result<Option<Observation>, Error> {
        Ok(self.observer.observe(id)?.inspect(|observation| self.follow_up(&observation.attempt)))
    }

    /// Makes sure that an attempt whose keeper has died is checked until its processes are gone.
    fn follow_up(&mut self, attempt: &Attempt) {
        if attempt.state == AttemptState::Ending {
            let now = Instant::now();
            self.schedule_kill(&attempt.id, now, now + FIRST_PAUSE);
        }
    }

    /// Adds a pending kill, or brings its deadline forward. A repeated call does not reset the backoff, so a process
    /// tree that is slow to die is not polled more often.
    fn schedule_kill(&mut self, id: &AttemptId, deadline: Instant, next_check: Instant) {
        let new = PendingKill { deadline, next_check, pause: FIRST_PAUSE, idle_since: None };
        let pending = self.pending_kills.entry(id.clone()).or_insert(new);
        if deadline < pending.deadline {
            pending.deadline = deadline;
            pending.next_check = pending.next_check.min(next_check);
        }
    }

    fn publish(&mut self, attempt: Attempt) {
        if attempt.state.has_ended() {
            self.pending_kills.remove(&attempt.id);
        }
        let _ = self.updates.try_send(attempt);
    }

    /// Handles an inotify event for a record. Errors are ignored, since the next scan meets them again and can return
    /// them.
    pub fn record_changed(&mut self, id: &AttemptId) {
        self.observer.invalidate(id);
        match self.observer.directory.read(id) {
            // The keeper has died without recording an exit. Hundreds can die at once, so the attempt is not inspected
            // here but queued as a pending kill. All pending kills that are due share one snapshot of the process
            // table.
            Ok(Entry::Unlocked(Record { exit: None, .. })) => {
                self.pending_kills.remove(id);
                self.schedule_kill(id, Instant::now(), Instant::now());
            }
            Ok(entry @ (Entry::Locked(_) | Entry::Unlocked(_))) => {
                if let Ok(Some(observation)) = self.observer.observe_entry(id, entry) {
                    self.publish(observation.attempt);
                }
            }
            Ok(Entry::Missing | Entry::Damaged) | Err(_) => {}
        }
    }

    pub fn scan(&mut self) -> Result<Vec<Attempt>, Error> {
        let attempts = self.observer.scan()?;
        for attempt in &attempts {
            self.follow_up(attempt);
        }
        Ok(attempts)
    }

    pub fn stop(&mut self, id: &AttemptId, kill: Option<Kill>) -> Result<Option<Attempt>, Error> {
        let Some(Observation { attempt, handle }) = self.observe(id)? else { return Ok(None) };
        let (keeper, kill) = match &handle {
            Handle::Keeper(record) => (Some(record.claim.keeper), kill.unwrap_or(record.claim.kill)),
            Handle::Stray(tree) => (tree.keeper, kill.unwrap_or_default()),
            Handle::None => return Ok(Some(attempt)),
        };
        let now = Instant::now();
        let deadline = now + kill.bounded_timeout();
        let is_repeat = self.pending_kills.contains_key(id);
        // The pending kill is added first, so that the stop completes even if no signal can be sent now.
        let next_check = if matches!(handle, Handle::Keeper(_)) { deadline + TREE_GRACE } else { now + FIRST_PAUSE };
        self.schedule_kill(id, deadline, next_check);
        let sent = match (keeper, &handle) {
            (Some(keeper), _) => send_stop(keeper, kill),
            (None, Handle::Stray(tree)) if !is_repeat => tree.signal(kill.signal),
            (None, _) => Ok(()),
        };
        sent.or_could_not(format_args!("signal {id}"))?;
        Ok(Some(attempt))
    }

    fn check_pending_kill(&mut self, id: &AttemptId) {
        let Some(pending) = self.pending_kills.get_mut(id) else { return };
        pending.pause = (pending.pause * 2).min(LONGEST_PAUSE);
        pending.next_check = Instant::now() + pending.pause;
        // Whatever fails is retried at the next check.
        match self.observer.observe(id) {
            Ok(None) => self.publish(Attempt { id: id.clone(), label: None, state: AttemptState::Unknown }),
            Ok(Some(Observation { attempt, .. })) if attempt.state.has_ended() => self.publish(attempt),
            Ok(Some(Observation { handle: Handle::Stray(tree), .. })) => pending.escalate(&tree),
            Ok(Some(Observation { handle: Handle::Keeper(record), .. })) => {
                if let Ok(tree) = self.observer.inspector.claimed_tree(&record) {
                    pending.escalate(&tree);
                }
            }
            Ok(Some(_)) | Err(_) => {}
        }
    }

    pub fn signal(&mut self, id: &AttemptId, signal: Signal) -> Result<(), Error> {
        let Some(Observation { handle: Handle::Keeper(record), .. }) = self.observe(id)? else {
            return Err(Error::NotRunning(id.clone()));
        };
        Ok(record
            .claim
            .keeper
            .send_command(KeeperCommand::Forward(signal))
            .or_could_not(format_args!("signal {id}"))?)
    }

    pub fn forget(&mut self, alloc: &str) -> Result<(), Error> {
        let ids = self.observer.directory.list_alloc(alloc)?;
        for id in &ids {
            if self.get(id)?.is_some_and(|attempt| !attempt.state.has_ended()) {
                return Err(Error::NotEnded(id.clone()));
            }
        }
        for id in &ids {
            self.observer.directory.remove(id)?;
            self.observer.invalidate(id);
            self.pending_kills.remove(id);
        }
        Ok(())
    }
}

/// Tells a keeper to stop its task, and resumes the keeper in case it is frozen.
///
/// The command travels as a real-time signal, which cannot be sent when the kernel's signal queue is full. The fallback
/// is SIGTERM, which makes the keeper stop the task with the signal and timeout that it was launched with.
fn send_stop(keeper: ProcessId, kill: Kill) -> std::io::Result<()> {
    keeper.send_command(KeeperCommand::Stop(kill)).or_else(|_| keeper.signal(Signal::TERM))?;
    keeper.signal(Signal::CONT)
}
