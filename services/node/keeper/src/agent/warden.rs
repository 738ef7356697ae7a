//! The warden: the one thread that reads records, signals processes, and follows each stop through to its end.
//!
//! It has a descriptor table of its own, so it works when the agent has run out of descriptors. For the same reason
//! it must run nothing from outside this crate: see [`sys::use_private_descriptors`].

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::inspect::{Inspector, Tree};
use super::observe::{Handle, Observer, Sighting};
use crate::error::Context;
use crate::process::ProcessId;
use crate::record::{Directory, Entry, Record};
use crate::wire::Order;
use crate::{Attempt, AttemptId, Error, Failure, Kill, Signal, Standing, sys};

/// Callers wait when this many jobs do.
const JOB_QUEUE: usize = 1024;
/// How long after a stop's deadline the warden kills the tree itself.
const TREE_GRACE: Duration = Duration::from_secs(1);
/// How long a keeper with nothing left to keep gets to record the exit, before it is killed and the exit code lost.
const KEEPER_GRACE: Duration = Duration::from_secs(5);
/// The pause between looks at an attempt whose end no keeper will tell. It doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

type Job = Box<dyn FnOnce(&mut Warden) + Send>;

/// The thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct WardenHandle(SyncSender<Job>);

impl WardenHandle {
    pub fn start(directory: Directory, inspector: Inspector, notices: SyncSender<Attempt>) -> Result<Self, Error> {
        let (jobs, queue) = mpsc::sync_channel(JOB_QUEUE);
        let warden = Warden { observer: Observer::new(directory, inspector), notices, pursuits: BTreeMap::new() };
        let thread = std::thread::Builder::new().name("keeper-warden".into()).spawn(move || warden.run(&queue));
        thread.or_could_not("start a thread")?;
        let handle = Self(jobs);
        handle.call(|_| Ok(sys::use_private_descriptors().or_could_not("use close_range, which needs Linux 5.9")?))?;
        Ok(handle)
    }

    pub fn tell(&self, job: impl FnOnce(&mut Warden) + Send + 'static) {
        let _ = self.0.send(Box::new(job));
    }

    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Warden) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (answer, answered) = mpsc::sync_channel(1);
        self.tell(move |warden| drop(answer.send(job(warden))));
        answered.recv().map_err(|_| Failure::new("the thread that watches over tasks has ended; restart the agent"))?
    }
}

/// An attempt that must end, and is looked at until it has.
struct Pursuit {
    /// When the timeout of its stop is over.
    deadline: Instant,
    next_look: Instant,
    pause: Duration,
    /// When the keeper was first seen to be late with nothing left to keep.
    idle_since: Option<Instant>,
}

impl Pursuit {
    /// Does what a keeper should have done by now.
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

pub struct Warden {
    observer: Observer,
    notices: SyncSender<Attempt>,
    pursuits: BTreeMap<AttemptId, Pursuit>,
}

impl Warden {
    fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            let next_look = self.pursuits.values().map(|pursuit| pursuit.next_look).min();
            let first = match jobs.recv_timeout(next_look.map_or(Duration::MAX, |at| at - Instant::now())) {
                Ok(job) => Some(job),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            // Jobs and pursuits take turns, so that neither can starve the other.
            for job in first.into_iter().chain(jobs.try_iter().take(JOB_QUEUE)) {
                self.observer.inspector.begin_round();
                job(&mut self);
            }
            let now = Instant::now();
            let due: Vec<_> =
                self.pursuits.iter().filter(|(_, it)| it.next_look <= now).map(|it| it.0.clone()).collect();
            self.observer.inspector.begin_round();
            due.iter().for_each(|id| self.pursue(id));
        }
    }

    pub fn await_claims(&mut self) -> Result<(), Error> {
        Ok(self.observer.directory.await_claims()?)
    }

    pub fn look(&mut self, id: &AttemptId) -> Result<Option<Attempt>, Error> {
        Ok(self.sight(id)?.map(|sighting| sighting.attempt))
    }

    fn sight(&mut self, id: &AttemptId) -> Result<Option<Sighting>, Error> {
        Ok(self.observer.look(id)?.inspect(|sighting| self.follow_up(&sighting.attempt)))
    }

    fn follow_up(&mut self, attempt: &Attempt) {
        if attempt.standing == Standing::Ending {
            let now = Instant::now();
            self.pursue_by(&attempt.id, now, now + FIRST_PAUSE);
        }
    }

    /// Begins a pursuit, or brings one forward. A repeat never hastens the looks at a tree that is slow to die.
    fn pursue_by(&mut self, id: &AttemptId, deadline: Instant, next_look: Instant) {
        let new = Pursuit { deadline, next_look, pause: FIRST_PAUSE, idle_since: None };
        let pursuit = self.pursuits.entry(id.clone()).or_insert(new);
        if deadline < pursuit.deadline {
            pursuit.deadline = deadline;
            pursuit.next_look = pursuit.next_look.min(next_look);
        }
    }

    fn notify(&mut self, attempt: Attempt) {
        if attempt.standing.has_ended() {
            self.pursuits.remove(&attempt.id);
        }
        let _ = self.notices.try_send(attempt);
    }

    /// An error here comes up again in the next survey, which has someone to tell it to.
    pub fn record_changed(&mut self, id: &AttemptId) {
        self.observer.forget_end(id);
        match self.observer.directory.read(id) {
            // Keepers can die by the hundred, and pursuits share one reading of the process table.
            Ok(Entry::Left(Record { exit: None, .. })) => {
                self.pursuits.remove(id);
                self.pursue_by(id, Instant::now(), Instant::now());
            }
            Ok(entry @ (Entry::Kept(_) | Entry::Left(_))) => {
                if let Ok(Some(sighting)) = self.observer.judge(id, entry) {
                    self.notify(sighting.attempt);
                }
            }
            Ok(Entry::Missing | Entry::Damaged) | Err(_) => {}
        }
    }

    pub fn survey(&mut self) -> Result<Vec<Attempt>, Error> {
        let attempts = self.observer.survey()?;
        attempts.iter().for_each(|attempt| self.follow_up(attempt));
        Ok(attempts)
    }

    pub fn stop(&mut self, id: &AttemptId, kill: Option<Kill>) -> Result<Option<Attempt>, Error> {
        let Some(Sighting { attempt, handle }) = self.sight(id)? else { return Ok(None) };
        let (keeper, kill) = match &handle {
            Handle::Kept(record) => (Some(record.claim.keeper), kill.unwrap_or(record.claim.kill)),
            Handle::Stray(tree) => (tree.keeper, kill.unwrap_or_default()),
            Handle::None => return Ok(Some(attempt)),
        };
        let now = Instant::now();
        let deadline = now + kill.bounded_timeout();
        let is_repeat = self.pursuits.contains_key(id);
        // The pursuit comes first, so that the stop goes through even if nothing can be sent now.
        let next_look = if matches!(handle, Handle::Kept(_)) { deadline + TREE_GRACE } else { now + FIRST_PAUSE };
        self.pursue_by(id, deadline, next_look);
        let sent = match (keeper, &handle) {
            (Some(keeper), _) => order_stop(keeper, kill),
            (None, Handle::Stray(tree)) if !is_repeat => tree.signal(kill.signal),
            (None, _) => Ok(()),
        };
        sent.or_could_not(format_args!("signal {id}"))?;
        Ok(Some(attempt))
    }

    fn pursue(&mut self, id: &AttemptId) {
        let Some(pursuit) = self.pursuits.get_mut(id) else { return };
        pursuit.pause = (pursuit.pause * 2).min(LONGEST_PAUSE);
        pursuit.next_look = Instant::now() + pursuit.pause;
        // Whatever fails is tried again at the next look.
        match self.observer.look(id) {
            Ok(None) => self.notify(Attempt { id: id.clone(), label: None, standing: Standing::Unknown }),
            Ok(Some(Sighting { attempt, .. })) if attempt.standing.has_ended() => self.notify(attempt),
            Ok(Some(Sighting { handle: Handle::Stray(tree), .. })) => pursuit.escalate(&tree),
            Ok(Some(Sighting { handle: Handle::Kept(record), .. })) => {
                if let Ok(tree) = self.observer.inspector.claimed_tree(&record) {
                    pursuit.escalate(&tree);
                }
            }
            Ok(Some(_)) | Err(_) => {}
        }
    }

    pub fn signal(&mut self, id: &AttemptId, signal: Signal) -> Result<(), Error> {
        let Some(Sighting { handle: Handle::Kept(record), .. }) = self.sight(id)? else {
            return Err(Error::NotRunning(id.clone()));
        };
        Ok(record.claim.keeper.order(Order::Forward(signal)).or_could_not(format_args!("signal {id}"))?)
    }

    pub fn forget(&mut self, alloc: &str) -> Result<(), Error> {
        let ids = self.observer.directory.list_alloc(alloc)?;
        for id in &ids {
            if self.look(id)?.is_some_and(|attempt| !attempt.standing.has_ended()) {
                return Err(Error::NotEnded(id.clone()));
            }
        }
        for id in &ids {
            self.observer.directory.remove(id)?;
            self.observer.forget_end(id);
            self.pursuits.remove(id);
        }
        Ok(())
    }
}

/// An order needs room in the kernel's queue of signals. SIGTERM does not, and stops the task as its launch said.
fn order_stop(keeper: ProcessId, kill: Kill) -> std::io::Result<()> {
    keeper.order(Order::Stop(kill)).or_else(|_| keeper.signal(Signal::TERM))?;
    keeper.signal(Signal::CONT)
}
