//! The agent's side: [`Keepers`], and the threads behind it.

mod census;
mod inspect;
mod observe;
mod session;
mod spawner;
mod tree;
mod usage;
mod warden;
mod watch;

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use self::inspect::Inspector;
pub use self::session::{Ends, Session};
use self::spawner::Spawner;
pub use self::usage::Usage;
use self::warden::WardenHandle;
use self::watch::Watch;
use crate::cgroup::{Hierarchies, Plan};
use crate::error::Context;
use crate::process::ProcessId;
use crate::record::Directory;
use crate::wire::{Manner, Reply, Request, Visit};
use crate::{
    Attempt, AttemptId, Error, Failure, Kill, Label, Launch, Signal, Standing, Started, Tracking, Visited, name,
};

/// Notices that wait to be taken. Further ones are dropped, and left to the next survey.
const NOTICE_QUEUE: usize = 4096;
/// How often a start is asked for when spawner or keeper go away without claiming it.
const START_TRIES: usize = 3;

/// What [`Keepers::open`] needs.
#[derive(Debug, Clone)]
pub struct Config {
    /// The directory for claims and exit records, made if need be. It must outlive the agent's `state`.
    pub records: PathBuf,
    /// The node's id: 1 to 40 ASCII letters, digits, `-` and `_`.
    pub node: String,
    pub spawner: SpawnerCommand,
    /// How new attempts are tracked; `None` takes the best way that works here.
    pub tracking: Option<Tracking>,
}

/// A command that calls [`main`](crate::main) before it starts any thread.
#[derive(Debug, Clone)]
pub struct SpawnerCommand {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The variables of this process that it does not get, and so no keeper either.
    pub withheld: Vec<OsString>,
}

impl SpawnerCommand {
    /// The running program with one argument, even after an upgrade has replaced its file.
    pub fn this_program(argument: &str) -> Self {
        Self { program: "/proc/self/exe".into(), args: vec![argument.into()], withheld: Vec::new() }
    }
}

/// The agent's handle on all attempts of a node, also those that earlier agents started.
///
/// Share it between threads. Every method blocks, and is safe to repeat. All but [`start`](Self::start) work when the
/// process has no descriptor left and the disk is full. Dropping it disturbs no task.
pub struct Keepers {
    records: PathBuf,
    node: String,
    plan: Plan,
    spawner: Spawner,
    notices: Mutex<Receiver<Attempt>>,
    _watch: Watch,
    warden: WardenHandle,
}

impl Keepers {
    /// Takes charge of the node's attempts. What an earlier agent asked for is by now claimed, or never will be.
    pub fn open(config: Config) -> Result<Self, Error> {
        name::check_word("node id", &config.node)?;
        let records = std::path::absolute(&config.records).or_could_not("find the directory for task records")?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&records);
        made.or_could_not(format_args!("create {}", records.display()))?;

        let hierarchies = Hierarchies::find().or_could_not("list the cgroup mounts")?;
        let plan = hierarchies.plan(config.tracking)?;
        let inspector = Inspector::new(config.node.clone(), hierarchies)?;
        let (notify, notices) = mpsc::sync_channel(NOTICE_QUEUE);
        let warden = WardenHandle::start(Directory::new(records.clone()), inspector, notify)?;
        let watch = Watch::start(&records, warden.clone())?;
        warden.call(|warden| warden.await_claims())?;
        let spawner = Spawner::start(config.spawner)?;
        Ok(Self { records, node: config.node, plan, spawner, notices: Mutex::new(notices), _watch: watch, warden })
    }

    /// How new attempts are tracked.
    pub fn tracking(&self) -> Tracking {
        self.plan.tracking
    }

    /// Whether [`Launch::memory_limit_bytes`] holds on this node.
    pub fn limits_memory(&self) -> bool {
        self.plan.limits_memory()
    }

    /// Whether a [`Sandbox`](crate::Sandbox) can be built on this node, with limits on its memory.
    pub fn can_sandbox(&self) -> bool {
        self.limits_memory() && crate::keeper::can_sandbox()
    }

    /// Starts an attempt unless it is claimed already, and tells how it stands once the task runs or could not start.
    ///
    /// This takes a few milliseconds and one disk sync; calls from several threads run side by side, with two
    /// descriptors each. A task that cannot start is no error, but an exit with
    /// [`Outcome::NotStarted`](crate::Outcome::NotStarted). After an error this call will claim nothing more, and
    /// [`stop`](Self::stop) or a survey tell whether it did.
    pub fn start(&self, launch: &Launch) -> Result<Attempt, Error> {
        name::check(&launch.id, &launch.epoch)?;
        let request = self.request(launch, None)?;
        for _ in 0..START_TRIES {
            match self.spawner.ask(&request, Duration::ZERO)? {
                Some(Reply::Refused(failure)) => return Err(failure.into()),
                Some(Reply::Running(started)) => return Ok(self.running(launch, started)),
                Some(Reply::SeeRecord) => {}
                None => self.warden.call(|warden| warden.await_claims())?,
            }
            let id = launch.id.clone();
            if let Some(attempt) = self.warden.call(move |warden| warden.look(&id))? {
                return Ok(attempt);
            }
        }
        Err(Failure::new(format_args!("no keeper answered in {START_TRIES} tries to start {}", launch.id)).into())
    }

    fn request(&self, launch: &Launch, visit: Option<Visit>) -> Result<Vec<u8>, Error> {
        let (records, node, plan) = (self.records.clone(), self.node.clone(), self.plan.clone());
        serde_json::to_vec(&Request { records, node, plan, launch: launch.clone(), visit })
            .map_err(|error| Error::Invalid(format!("{} cannot be started: {error}", launch.id)))
    }

    /// Runs `launch`'s command inside the running attempt that it names, and ends all that the command started.
    ///
    /// It is for a process, not a container. The attempt's cgroup and sandbox are joined as they are.
    pub fn visit(&self, launch: &Launch, timeout: Duration) -> Result<Visited, Error> {
        let visit = Visit { main: self.main_process(&launch.id)?, manner: Manner::Timed(timeout) };
        let request = self.request(launch, Some(visit))?;
        Ok(self
            .spawner
            .ask(&request, timeout)?
            .ok_or_else(|| Failure::new("the task spawner did not run the command"))?)
    }

    /// As [`visit`](Self::visit), but it returns once the command runs, with the far ends of its streams.
    pub fn attend(&self, launch: &Launch, terminal: bool) -> Result<Session, Error> {
        let visit = Visit { main: self.main_process(&launch.id)?, manner: Manner::Session { terminal } };
        Ok(Session::begin(self.spawner.send(&self.request(launch, Some(visit))?, Duration::ZERO)?)?)
    }

    /// What an attempt that is no container uses. One that does not run uses nothing.
    pub fn usage(&self, id: &AttemptId) -> Result<Usage, Error> {
        match self.main_process(id) {
            Err(Error::NotRunning(_)) => Ok(Usage::default()),
            main => Ok(Usage::of_tree(main?).or_could_not("read the process table")?),
        }
    }

    /// Moves all that an attempt runs to these cores, if it is no container. One that does not run is no error.
    pub fn confine(&self, id: &AttemptId, cores: &[u16]) -> Result<(), Error> {
        match self.main_process(id) {
            Err(Error::NotRunning(_)) => Ok(()),
            main => Ok(tree::confine(main?, &crate::process::cpu_set(cores)).or_could_not("move it to its cores")?),
        }
    }

    fn main_process(&self, id: &AttemptId) -> Result<ProcessId, Error> {
        let wanted = id.clone();
        match self.warden.call(move |warden| warden.look(&wanted))?.map(|attempt| attempt.standing) {
            Some(Standing::Running(Started { pid, start_ticks, .. })) => Ok(ProcessId { pid, start_ticks }),
            _ => Err(Error::NotRunning(id.clone())),
        }
    }

    fn running(&self, launch: &Launch, started: Started) -> Attempt {
        let label = Label { node: self.node.clone(), epoch: launch.epoch.clone() };
        Attempt { id: launch.id.clone(), label: Some(label), standing: Standing::Running(started) }
    }

    /// Begins to stop an attempt or a stray, and tells how it stood; `None` if it has neither claim nor process.
    ///
    /// The end comes as a notice, even if the keeper is frozen or dead. `kill` replaces the launch's. A repeat sends
    /// no second signal, and can bring the deadline forward but never put it off. A [`start`](Self::start) that has
    /// not returned may not have claimed yet: stop the attempt after it has.
    pub fn stop(&self, id: &AttemptId, kill: Option<Kill>) -> Result<Option<Attempt>, Error> {
        let id = id.clone();
        self.warden.call(move |warden| warden.stop(&id, kill))
    }

    /// Sends a signal to the main process of a running attempt.
    pub fn signal(&self, id: &AttemptId, signal: Signal) -> Result<(), Error> {
        let id = id.clone();
        self.warden.call(move |warden| warden.signal(&id, signal))
    }

    /// Waits for an attempt to start or end, for at most `timeout`.
    ///
    /// Notices can repeat, and are dropped when thousands are waiting: a regular survey backs them up.
    pub fn next_notice(&self, timeout: Duration) -> Option<Attempt> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(timeout).ok()
    }

    /// Every claimed attempt and every stray, in the order of their ids. The list is complete, or there is none.
    pub fn survey(&self) -> Result<Vec<Attempt>, Error> {
        self.warden.call(|warden| warden.survey())
    }

    /// Removes the records of the task's ended attempts before `next`, but for the first. Those could then start again.
    pub fn forget_before(&self, next: AttemptId) -> Result<(), Error> {
        let directory = Directory::new(self.records.clone());
        self.warden.call(move |warden| {
            let mut earlier = directory.list_alloc(&next.alloc)?;
            earlier.retain(|id| id.task == next.task && id.number < next.number);
            earlier.sort();
            for id in earlier.iter().skip(1) {
                if warden.look(id)?.is_some_and(|attempt| attempt.standing.has_ended()) {
                    directory.remove(id)?;
                }
            }
            Ok(())
        })
    }

    /// Removes an alloc's records, after which its attempts could start again. Refused unless all have ended.
    pub fn forget(&self, alloc: &str) -> Result<(), Error> {
        let alloc = alloc.to_owned();
        self.warden.call(move |warden| warden.forget(&alloc))
    }
}
