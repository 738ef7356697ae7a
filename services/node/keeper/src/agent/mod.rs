//! The agent's side: [`Keepers`], and the threads behind it.

mod inspect;
mod observe;
mod reaper;
mod session;
mod snapshot;
mod spawner;
mod tree;
mod usage;
mod watch;

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use self::inspect::Inspector;
use self::reaper::ReaperHandle;
pub use self::session::{Session, SessionStreams};
use self::spawner::Spawner;
pub use self::usage::Usage;
use self::watch::Watch;
use crate::cgroup::{CgroupPlan, Hierarchies};
use crate::error::Context;
use crate::process::ProcessId;
use crate::protocol::{ExecMode, ExecTarget, Reply, Request};
use crate::record::Directory;
use crate::{
    Attempt, AttemptId, AttemptState, Error, ExecResult, Failure, Kill, Label, Launch, Signal, Started, Tracking, name,
};

/// How many state changes are queued for [`Keepers::next_update`]. Further ones are dropped, and the next scan makes up
/// for them.
const UPDATE_QUEUE: usize = 4096;
/// How many times a start is requested when the spawner or the keeper dies without claiming the attempt.
const START_TRIES: usize = 3;

/// What [`Keepers::open`] needs.
#[derive(Debug, Clone)]
pub struct Config {
    /// The directory for claims and exit records, which is created if it is missing. It must survive the deletion of
    /// the agent's `state` directory.
    pub records: PathBuf,
    /// The node's id: 1 to 40 ASCII letters, digits, `-` and `_`.
    pub node: String,
    pub spawner: SpawnerCommand,
    /// How the processes of new attempts are tracked. `None` picks the best way that this host supports.
    pub tracking: Option<Tracking>,
}

/// The command that starts the spawner, which is the process that forks the keepers. Its program must call
/// [`main`](crate::main) before it starts any thread.
#[derive(Debug, Clone)]
pub struct SpawnerCommand {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The environment variables of this process that the spawner does not inherit, and so no keeper does either.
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
    /// The cgroup hierarchies in which new attempts are put.
    plan: CgroupPlan,
    spawner: Spawner,
    updates: Mutex<Receiver<Attempt>>,
    _watch: Watch,
    reaper: ReaperHandle,
}

impl Keepers {
    /// Takes charge of the node's attempts. Once this returns, any start that an earlier agent requested is either
    /// claimed or never will be.
    pub fn open(config: Config) -> Result<Self, Error> {
        name::check_id("node id", &config.node)?;
        let records = std::path::absolute(&config.records).or_could_not("find the directory for task records")?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&records);
        made.or_could_not(format_args!("create {}", records.display()))?;

        let hierarchies = Hierarchies::find().or_could_not("list the cgroup mounts")?;
        let plan = hierarchies.plan(config.tracking)?;
        let inspector = Inspector::new(config.node.clone(), hierarchies)?;
        let (publish, updates) = mpsc::sync_channel(UPDATE_QUEUE);
        let reaper = ReaperHandle::start(Directory::new(records.clone()), inspector, publish)?;
        let watch = Watch::start(&records, reaper.clone())?;
        reaper.call(|reaper| reaper.await_claims())?;
        let spawner = Spawner::start(config.spawner)?;
        Ok(Self { records, node: config.node, plan, spawner, updates: Mutex::new(updates), _watch: watch, reaper })
    }

    /// How new attempts are tracked.
    pub fn tracking(&self) -> Tracking {
        self.plan.tracking
    }

    /// Whether [`Launch::memory_limit_bytes`] is enforced on this node.
    pub fn limits_memory(&self) -> bool {
        self.plan.limits_memory()
    }

    /// Whether a [`Sandbox`](crate::Sandbox) can be built on this node, with limits on its memory.
    pub fn can_sandbox(&self) -> bool {
        self.limits_memory() && crate::keeper::can_sandbox()
    }

    /// Starts an attempt unless it is claimed already. Returns its state once the task runs or has failed to start.
    ///
    /// This takes a few milliseconds and one fsync. Calls from several threads run concurrently, with two descriptors
    /// each. A task that cannot start is not an error, but an exit with
    /// [`Outcome::NotStarted`](crate::Outcome::NotStarted). After an error the attempt may or may not have been
    /// claimed, but it will not be claimed later; [`scan`](Self::scan) tells which.
    pub fn start(&self, launch: &Launch) -> Result<Attempt, Error> {
        name::check(&launch.id, &launch.epoch)?;
        let request = self.request(launch, None)?;
        for _ in 0..START_TRIES {
            match self.spawner.call(&request, Duration::ZERO)? {
                Some(Reply::Refused(failure)) => return Err(failure.into()),
                Some(Reply::Running(started)) => return Ok(self.running(launch, started)),
                Some(Reply::SeeRecord) => {}
                None => self.reaper.call(|reaper| reaper.await_claims())?,
            }
            let id = launch.id.clone();
            if let Some(attempt) = self.reaper.call(move |reaper| reaper.get(&id))? {
                return Ok(attempt);
            }
        }
        Err(Failure::new(format_args!("no keeper answered in {START_TRIES} tries to start {}", launch.id)).into())
    }

    fn request(&self, launch: &Launch, exec: Option<ExecTarget>) -> Result<Vec<u8>, Error> {
        let request = Request {
            records: self.records.clone(),
            node: self.node.clone(),
            plan: self.plan.clone(),
            launch: launch.clone(),
            exec,
        };
        serde_json::to_vec(&request)
            .map_err(|error| Error::Invalid(format!("{} cannot be started: {error}", launch.id)))
    }

    /// Runs `launch`'s command inside the running attempt that it names, and then kills every process that the command
    /// started.
    ///
    /// The attempt must be a process, not a container. The command joins its cgroup and its sandbox.
    pub fn exec(&self, launch: &Launch, timeout: Duration) -> Result<ExecResult, Error> {
        let target = ExecTarget { main: self.main_process(&launch.id)?, mode: ExecMode::Timed(timeout) };
        let request = self.request(launch, Some(target))?;
        let result = self.spawner.call(&request, timeout)?;
        Ok(result.ok_or_else(|| Failure::new("the task spawner did not run the command"))?)
    }

    /// Like [`exec`](Self::exec), but with no timeout. It returns once the command runs, with descriptors for its
    /// standard streams.
    pub fn open_session(&self, launch: &Launch, terminal: bool) -> Result<Session, Error> {
        let target = ExecTarget { main: self.main_process(&launch.id)?, mode: ExecMode::Session { terminal } };
        Ok(Session::begin(self.spawner.send(&self.request(launch, Some(target))?, Duration::ZERO)?)?)
    }

    /// The resource usage of an attempt that is not a container. It is zero if the attempt is not running.
    pub fn usage(&self, id: &AttemptId) -> Result<Usage, Error> {
        match self.main_process(id) {
            Err(Error::NotRunning(_)) => Ok(Usage::default()),
            main => Ok(Usage::of_tree(main?).or_could_not("read the process table")?),
        }
    }

    /// Moves every process of an attempt that is not a container to these cores. It is not an error if the attempt is
    /// not running.
    pub fn set_cores(&self, id: &AttemptId, cores: &[u16]) -> Result<(), Error> {
        match self.main_process(id) {
            Err(Error::NotRunning(_)) => Ok(()),
            main => Ok(tree::set_cores(main?, &crate::process::cpu_set(cores)).or_could_not("move it to its cores")?),
        }
    }

    fn main_process(&self, id: &AttemptId) -> Result<ProcessId, Error> {
        let wanted = id.clone();
        match self.reaper.call(move |reaper| reaper.get(&wanted))?.map(|attempt| attempt.state) {
            Some(AttemptState::Running(Started { pid, start_ticks, .. })) => Ok(ProcessId { pid, start_ticks }),
            _ => Err(Error::NotRunning(id.clone())),
        }
    }

    fn running(&self, launch: &Launch, started: Started) -> Attempt {
        let label = Label { node: self.node.clone(), epoch: launch.epoch.clone() };
        Attempt { id: launch.id.clone(), label: Some(label), state: AttemptState::Running(started) }
    }

    /// Begins to stop an attempt or a stray, and returns its state before the stop; `None` if it has neither a claim
    /// nor a process.
    ///
    /// Its end is reported by [`next_update`](Self::next_update), even if the keeper is frozen or dead. `kill`
    /// overrides the signal and timeout that the attempt was launched with. A repeated call sends no second signal, and
    /// can bring the deadline forward but never postpone it. A [`start`](Self::start) that has not returned may not
    /// have claimed the attempt yet, so stop the attempt after it has returned.
    pub fn stop(&self, id: &AttemptId, kill: Option<Kill>) -> Result<Option<Attempt>, Error> {
        let id = id.clone();
        self.reaper.call(move |reaper| reaper.stop(&id, kill))
    }

    /// Sends a signal to the main process of a running attempt.
    pub fn signal(&self, id: &AttemptId, signal: Signal) -> Result<(), Error> {
        let id = id.clone();
        self.reaper.call(move |reaper| reaper.signal(&id, signal))
    }

    /// Waits for an attempt to start or end, for at most `timeout`.
    ///
    /// Updates can repeat, and are dropped when thousands are waiting. Call [`scan`](Self::scan) regularly as a
    /// fallback.
    pub fn next_update(&self, timeout: Duration) -> Option<Attempt> {
        self.updates.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(timeout).ok()
    }

    /// Lists every claimed attempt and every stray, in the order of their ids. It returns an error rather than an
    /// incomplete list.
    pub fn scan(&self) -> Result<Vec<Attempt>, Error> {
        self.reaper.call(|reaper| reaper.scan())
    }

    /// Removes the records of the task's ended attempts before `next`, except that of the first. Nothing then prevents
    /// those attempts from starting again.
    pub fn forget_before(&self, next: AttemptId) -> Result<(), Error> {
        let directory = Directory::new(self.records.clone());
        self.reaper.call(move |reaper| {
            let mut earlier = directory.list_alloc(&next.alloc)?;
            earlier.retain(|id| id.task == next.task && id.number < next.number);
            earlier.sort();
            for id in earlier.iter().skip(1) {
                if reaper.get(id)?.is_some_and(|attempt| attempt.state.has_ended()) {
                    directory.remove(id)?;
                }
            }
            Ok(())
        })
    }

    /// Removes an alloc's records, after which nothing prevents its attempts from starting again. It fails unless all
    /// of them have ended.
    pub fn forget(&self, alloc: &str) -> Result<(), Error> {
        let alloc = alloc.to_owned();
        self.reaper.call(move |reaper| reaper.forget(&alloc))
    }
}
