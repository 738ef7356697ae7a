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
use crate::record::Folder;
use crate::wire::Order;
use crate::{Attempt, AttemptId, Error, Failure, Kill, Signal, Standing, sys};

/// Callers wait when this many jobs do.
const JOB_QUEUE: usize = 1024;
/// How long after a stop's deadline the warden kills the tree itself.
const TREE_GRACE: Duration = Duration::from_secs(1);
/// How long after that deadline it kills a keeper that has nothing left to keep, and with it the exit code.
const KEEPER_GRACE: Duration = Duration::from_secs(5);
/// The pause between looks at an attempt whose end no keeper will tell. It doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

type Job = Box<dyn FnOnce(&mut Warden) + Send>;

/// The thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct WardenHandle(SyncSender<Job>);

impl WardenHandle {
    pub fn start(folder: Folder, inspector: Inspector, notices: SyncSender<Attempt>) -> Result<Self, Error> {
        let (jobs, queue) = mpsc::sync_channel(JOB_QUEUE);
        let warden = Warden { observer: Observer::new(folder, inspector), notices, pursuits: BTreeMap::new() };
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
}

pub struct Warden {
    observer: Observer,
    notices: SyncSender<Attempt>,
    pursuits: BTreeMap<AttemptId, Pursuit>,
}

impl Warden {
    fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            let next = self.pursuits.iter().min_by_key(|(_, pursuit)| pursuit.next_look);
            let next = next.map(|(id, pursuit)| (id.clone(), pursuit.next_look));
            match jobs.recv_timeout(next.as_ref().map_or(Duration::MAX, |(_, at)| *at - Instant::now())) {
                Ok(job) => job(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            // Jobs and pursuits take turns, so that neither can starve the other.
            if let Some((id, _)) = next.filter(|(_, at)| *at <= Instant::now()) {
                self.pursue(&id);
            }
        }
    }

    pub fn await_claims(&mut self) -> Result<(), Error> {
        Ok(self.observer.folder.await_claims()?)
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
        let new = Pursuit { deadline, next_look, pause: FIRST_PAUSE };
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
        if let Ok(Some(attempt)) = self.look(id) {
            self.notify(attempt);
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
        let overdue = pursuit.deadline.elapsed();
        pursuit.pause = (pursuit.pause * 2).min(LONGEST_PAUSE);
        pursuit.next_look = Instant::now() + pursuit.pause;
        // Whatever fails is tried again at the next look.
        match self.observer.look(id) {
            Ok(None) => self.notify(Attempt { id: id.clone(), label: None, standing: Standing::Unknown }),
            Ok(Some(Sighting { attempt, .. })) if attempt.standing.has_ended() => self.notify(attempt),
            Ok(Some(Sighting { handle: Handle::Stray(tree), .. })) => escalate(&tree, overdue),
            Ok(Some(Sighting { handle: Handle::Kept(record), .. })) => {
                if let Ok(tree) = self.observer.inspector.claimed_tree(&record) {
                    escalate(&tree, overdue);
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
        let ids = self.observer.folder.list_alloc(alloc)?;
        for id in &ids {
            if self.look(id)?.is_some_and(|attempt| !attempt.standing.has_ended()) {
                return Err(Error::NotEnded(id.clone()));
            }
        }
        for id in &ids {
            self.observer.folder.remove(id)?;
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

/// Does what the keeper should have done by now.
fn escalate(tree: &Tree, overdue: Duration) {
    let Some(keeper) = tree.keeper else {
        if !overdue.is_zero() {
            let _ = tree.signal(Signal::KILL);
        }
        return;
    };
    if overdue >= TREE_GRACE {
        let _ = tree.signal(Signal::KILL);
        let give_up = overdue >= KEEPER_GRACE && tree.processes.is_empty();
        let _ = keeper.signal(if give_up { Signal::KILL } else { Signal::CONT });
    }
}
