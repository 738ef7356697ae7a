//! An async wrapper around the keepers' blocking API, and the translation between its types and the core's.

use std::sync::Arc;
use std::time::Duration;

use orch_keeper as keeper;
use orch_keeper::{Keepers, Launch, Signal, Usage};
use orch_model::task::Exit;
use orch_model::{AllocId, Timestamp};
use orch_node_core::{
    Attempt, AttemptEnd, AttemptId, AttemptSpec, AttemptStatus, Kill, MAX_STARTS, StartFailure, TaskDirs,
};

use super::task_host::MIB;
use super::{DriverError, ExecOutcome, ExecStreams};
use crate::Error;
use crate::host::pool::Pool;

/// The timeout of each wait for an update. It bounds how long the waiting thread outlives the agent.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(1);
/// How many commands can run inside tasks at a time.
const MAX_EXECS: usize = 16;
/// The pause between tries to learn whether a start that failed left a claim.
const SCAN_RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Each kind of call has a thread pool of its own, so that slow starts never delay a stop.
pub struct AsyncKeepers {
    keepers: Arc<Keepers>,
    start_pool: Pool,
    stop_pool: Pool,
    update_pool: Pool,
    record_pool: Pool,
    exec_pool: Pool,
    /// For reading usage and setting CPU cores. It has one thread, so changes to a task's cores keep their order.
    resources_pool: Pool,
}

impl AsyncKeepers {
    pub fn new(keepers: Keepers) -> Result<Self, Error> {
        Ok(Self {
            keepers: Arc::new(keepers),
            start_pool: Pool::new("orch-start", MAX_STARTS)?,
            stop_pool: Pool::new("orch-stop", 1)?,
            update_pool: Pool::new("orch-update", 1)?,
            record_pool: Pool::new("orch-records", 1)?,
            exec_pool: Pool::new("orch-exec", MAX_EXECS)?,
            resources_pool: Pool::new("orch-resources", 1)?,
        })
    }

    pub fn can_sandbox(&self) -> bool {
        self.keepers.can_sandbox()
    }

    /// The pool for the part of a start that waits only for the local disk.
    pub fn start_pool(&self) -> &Pool {
        &self.start_pool
    }

    /// The pool for commands inside tasks, which all drivers share.
    pub fn exec_pool(&self) -> &Pool {
        &self.exec_pool
    }

    async fn run_on<T: Send + 'static>(&self, pool: &Pool, work: impl FnOnce(&Keepers) -> T + Send + 'static) -> T {
        let keepers = Arc::clone(&self.keepers);
        pool.run(move || work(&keepers)).await
    }

    /// Calls `prepare` on a thread of `pool`, and has a keeper start what it returns. After an error the attempt has no
    /// claim, and never will.
    pub async fn start(
        &self,
        pool: &Pool,
        id: AttemptId,
        prepare: impl FnOnce() -> Result<Launch, StartFailure> + Send + 'static,
    ) -> Result<Attempt, StartFailure> {
        match self.run_on(pool, move |keepers| prepare().map(|launch| keepers.start(&launch))).await? {
            Ok(reported) => Ok(to_attempt(id, reported)),
            Err(keeper::Error::Invalid(reason)) => Err(StartFailure::permanent(&reason)),
            Err(error) => self.find_claimed(&id).await.ok_or_else(|| StartFailure::transient(&error.to_string())),
        }
    }

    /// Returns the attempt if a keeper has claimed it although its start returned an error. Only a scan can tell, and a
    /// wrong guess could run the task twice, so this retries until a scan succeeds.
    async fn find_claimed(&self, id: &AttemptId) -> Option<Attempt> {
        loop {
            match self.scan().await {
                Ok(attempts) => return attempts.into_iter().find(|attempt| attempt.id == *id),
                Err(error) => tracing::warn!(alloc = %id.alloc, "cannot tell yet whether a task started: {error}"),
            }
            tokio::time::sleep(SCAN_RETRY_PAUSE).await;
        }
    }

    pub async fn stop(&self, id: AttemptId, kill: Option<keeper::Kill>) -> Result<Attempt, DriverError> {
        let target = keeper_id(&id);
        Ok(match self.run_on(&self.stop_pool, move |keepers| keepers.stop(&target, kill)).await? {
            Some(reported) => to_attempt(id, reported),
            None => Attempt::vanished(id),
        })
    }

    pub async fn signal(&self, id: AttemptId, name: &str) -> Result<(), DriverError> {
        let signal = name.parse().map_err(|_| DriverError::new(format!("this node has no signal {name}")))?;
        Ok(self.run_on(&self.stop_pool, move |keepers| keepers.signal(&keeper_id(&id), signal)).await?)
    }

    /// Runs the command that `prepare` returns inside its running attempt, and waits for its end.
    pub async fn exec(
        &self,
        timeout: Duration,
        prepare: impl FnOnce() -> Result<Launch, StartFailure> + Send + 'static,
    ) -> Result<ExecOutcome, DriverError> {
        let running = self.run_on(&self.exec_pool, move |keepers| match prepare() {
            Ok(launch) => to_exec_outcome(keepers.exec(&launch, timeout)?),
            Err(failure) => Ok(ExecOutcome::NotStarted(failure.to_string())),
        });
        running.await
    }

    /// Starts the command that `prepare` returns inside its running attempt, and returns the command's streams.
    pub async fn open_session(
        &self,
        terminal: bool,
        prepare: impl FnOnce() -> Result<Launch, StartFailure> + Send + 'static,
    ) -> Result<ExecStreams, DriverError> {
        let opening = self.run_on(&self.exec_pool, move |keepers| -> Result<_, DriverError> {
            Ok(keepers.open_session(&prepare().map_err(DriverError::new)?, terminal)?)
        });
        Ok(ExecStreams::of_process(opening.await?)?)
    }

    pub async fn usage(&self, id: AttemptId) -> Result<Usage, DriverError> {
        Ok(self.run_on(&self.resources_pool, move |keepers| keepers.usage(&keeper_id(&id))).await?)
    }

    pub async fn set_cores(&self, task: AttemptSpec) -> Result<(), DriverError> {
        let set_cores = move |keepers: &Keepers| keepers.set_cores(&keeper_id(&task.attempt), task.allowed_cores());
        Ok(self.run_on(&self.resources_pool, set_cores).await?)
    }

    pub async fn next_update(&self) -> Attempt {
        loop {
            let update = self.run_on(&self.update_pool, |keepers| keepers.next_update(UPDATE_TIMEOUT)).await;
            if let Some(attempt) = update.and_then(to_own_attempt) {
                return attempt;
            }
        }
    }

    /// Every attempt that has a claim or a process.
    pub async fn scan(&self) -> Result<Vec<Attempt>, DriverError> {
        let scan = |keepers: &Keepers| Ok(keepers.scan()?.into_iter().filter_map(to_own_attempt).collect());
        self.run_on(&self.record_pool, scan).await
    }

    pub async fn forget_before(&self, next: AttemptId) -> Result<(), DriverError> {
        Ok(self.run_on(&self.record_pool, move |keepers| keepers.forget_before(keeper_id(&next))).await?)
    }

    pub async fn forget(&self, alloc: AllocId) -> Result<(), DriverError> {
        Ok(self.run_on(&self.record_pool, move |keepers| keepers.forget(&alloc.to_string())).await?)
    }
}

/// The part of a launch that is the same for every driver: the attempt's id, its logs and how it is stopped.
pub fn base_launch(attempt_spec: &AttemptSpec, directories: &TaskDirs) -> Launch {
    let task = attempt_spec.task();
    let logs = (!task.logs.disabled).then(|| keeper::Logs {
        dir: directories.logs.clone(),
        stem: task.name.to_string(),
        max_files: task.logs.max_files,
        max_file_bytes: u64::from(task.logs.max_file_mb) * MIB,
    });
    // The command is left empty for the driver to set.
    let launch =
        Launch::new(keeper_id(&attempt_spec.attempt), attempt_spec.epoch().to_string(), "", directories.task.clone());
    Launch { logs, kill: keeper_kill(&Kill::of(task)), ..launch }
}

/// Classifies a keeper's failure to start a task. Hitting a resource limit is transient, since the shortage may pass.
/// Anything else, such as a missing command, is permanent.
pub fn start_failure(failure: &keeper::Failure) -> StartFailure {
    match failure.limit {
        Some(_) => StartFailure::transient(&failure.message),
        None => StartFailure::permanent(&failure.message),
    }
}

pub fn keeper_id(id: &AttemptId) -> keeper::AttemptId {
    keeper::AttemptId { alloc: id.alloc.to_string(), task: id.task.to_string(), number: id.number }
}

/// Converts a task's kill settings for its keeper. The signal is SIGINT if the task names none, and also if it names
/// one that this host does not know, so that the stop still works.
pub fn keeper_kill(kill: &Kill) -> keeper::Kill {
    let signal = kill.signal.as_ref().and_then(|name| name.parse().ok()).unwrap_or(Signal::INT);
    keeper::Kill { signal, timeout: kill.timeout }
}

fn to_exec_outcome(keeper::ExecResult { outcome, output }: keeper::ExecResult) -> Result<ExecOutcome, DriverError> {
    match outcome {
        Some(keeper::Outcome::Code(code)) => Ok(ExecOutcome::Exited { exit: Exit::Code(code), output }),
        Some(keeper::Outcome::Signal(signal)) => Ok(ExecOutcome::Exited { exit: Exit::Signal(signal), output }),
        // A resource that ran out is the node's fault, and not the command's.
        Some(keeper::Outcome::NotStarted(failure)) if failure.limit.is_some() => Err(DriverError::new(failure)),
        Some(keeper::Outcome::NotStarted(failure)) => Ok(ExecOutcome::NotStarted(failure.message)),
        Some(keeper::Outcome::Unknown) | None => Ok(ExecOutcome::TimedOut),
    }
}

/// Converts an attempt that a keeper reports. Returns `None` unless its id is exactly what [`keeper_id`] would produce,
/// because the agent could not prove that such an attempt is its own.
fn to_own_attempt(reported: keeper::Attempt) -> Option<Attempt> {
    let keeper::AttemptId { alloc, task, number } = &reported.id;
    let id = AttemptId { alloc: alloc.parse().ok()?, task: task.as_str().into(), number: *number };
    (keeper_id(&id) == reported.id).then(|| to_attempt(id, reported))
}

fn to_attempt(id: AttemptId, reported: keeper::Attempt) -> Attempt {
    let live = |since: Option<i64>, handle: &str| AttemptStatus::Live {
        since: since.map(Timestamp::from_nanos),
        handle: handle.into(),
    };
    let status = match reported.state {
        keeper::AttemptState::Starting => live(None, "starting"),
        keeper::AttemptState::Ending => live(None, "being killed"),
        keeper::AttemptState::Running(started) => live(Some(started.at), &format!("pid {}", started.pid)),
        keeper::AttemptState::Stray { pids } => live(None, &format!("pid {}", pids.iter().min().unwrap_or(&0))),
        keeper::AttemptState::Unknown => AttemptStatus::Ended(AttemptEnd::UNKNOWN),
        keeper::AttemptState::Exited(exit) => AttemptStatus::Ended(AttemptEnd {
            result: match exit.outcome {
                keeper::Outcome::NotStarted(failure) => Err(start_failure(&failure)),
                _ if exit.out_of_memory => Ok(Exit::OutOfMemory),
                keeper::Outcome::Unknown => Ok(Exit::Unknown),
                keeper::Outcome::Code(code) => Ok(Exit::Code(code)),
                keeper::Outcome::Signal(signal) => Ok(Exit::Signal(signal)),
            },
            stopped: exit.stopped,
            started: exit.started_at.map(Timestamp::from_nanos),
            at: Some(Timestamp::from_nanos(exit.ended_at)),
        }),
    };
    Attempt { id, epoch: reported.label.and_then(|label| label.epoch.parse().ok()), status }
}
