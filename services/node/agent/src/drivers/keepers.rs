//! Attempts under keepers: the whole of `raw_exec` and `exec`, and the middle of a container's life.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orch_keeper as keeper;
use orch_keeper::{Keepers, Launch, Signal, Usage};
use orch_model::task::Exit;
use orch_model::{AllocId, Timestamp};
use orch_node_core::{Attempt, AttemptId, Ending, Exec, Kill, MAX_STARTS, Standing, Start, StartFailure};
use orch_rpc::exec::ExecCommand;

use super::console::TERMINAL_TYPE;
use super::launch::TaskHost;
use super::{DriverError, ExecOutcome, ExecStreams, TaskRuntime};
use crate::Error;
use crate::host::pool::Pool;

/// How long the thread that waits for notices outlives the agent at most.
const NOTICE_WAIT: Duration = Duration::from_secs(1);
/// How many commands run inside tasks at a time.
const MAX_EXECS: usize = 16;
/// The pause between tries to learn whether a start that failed left a claim.
const LOOK_PAUSE: Duration = Duration::from_millis(500);

/// When the node does not offer a driver, it starts none of its tasks, and still adopts and stops what an earlier agent
/// did.
pub struct KeeperDriver {
    inner: Arc<Inner>,
    starts: Pool,
    stops: Pool,
    notices: Pool,
    records: Pool,
    pub execs: Pool,
    /// It has one thread, so that a task's moves to other cores keep their order.
    meters: Pool,
}

struct Inner {
    keepers: Keepers,
    task_host: Arc<TaskHost>,
}

impl KeeperDriver {
    pub fn new(keepers: Keepers, task_host: TaskHost) -> Result<Self, Error> {
        Ok(Self {
            inner: Arc::new(Inner { keepers, task_host: Arc::new(task_host) }),
            starts: Pool::new("orch-start", MAX_STARTS)?,
            stops: Pool::new("orch-stop", 1)?,
            notices: Pool::new("orch-notice", 1)?,
            records: Pool::new("orch-survey", 1)?,
            execs: Pool::new("orch-exec", MAX_EXECS)?,
            meters: Pool::new("orch-meter", 1)?,
        })
    }

    pub fn task_host(&self) -> Arc<TaskHost> {
        Arc::clone(&self.inner.task_host)
    }

    async fn on<T: Send + 'static>(&self, pool: &Pool, work: impl FnOnce(&Inner) -> T + Send + 'static) -> T {
        let inner = Arc::clone(&self.inner);
        pool.run(move || work(&inner)).await
    }

    pub async fn prepare<T: Send + 'static>(&self, work: impl FnOnce(&TaskHost) -> T + Send + 'static) -> T {
        self.on(&self.starts, |inner| work(&inner.task_host)).await
    }

    /// As [`TaskRuntime::start`], on one of `pool`'s threads.
    pub async fn launch(
        &self,
        pool: &Pool,
        id: AttemptId,
        prepare: impl FnOnce(&TaskHost) -> Result<Launch, StartFailure> + Send + 'static,
    ) -> Result<Attempt, StartFailure> {
        match self.on(pool, move |inner| Ok(inner.keepers.start(&prepare(&inner.task_host)?))).await? {
            Ok(attempt) => Ok(attempt_as(id, attempt)),
            Err(keeper::Error::Invalid(reason)) => Err(StartFailure::permanent(&reason)),
            Err(error) => self.find(&id).await.ok_or_else(|| StartFailure::passing(&error.to_string())),
        }
    }

    pub async fn stop_with(&self, id: AttemptId, kill: Option<keeper::Kill>) -> Result<Attempt, DriverError> {
        let target = keeper_id(&id);
        Ok(match self.on(&self.stops, move |inner| inner.keepers.stop(&target, kill)).await? {
            Some(attempt) => attempt_as(id, attempt),
            None => Attempt::vanished(id),
        })
    }

    /// Only a survey can tell whether a start that failed was claimed, and a guess could run the task twice.
    async fn find(&self, id: &AttemptId) -> Option<Attempt> {
        loop {
            match self.inventory().await {
                Ok(attempts) => return attempts.into_iter().find(|attempt| attempt.id == *id),
                Err(error) => tracing::warn!(alloc = %id.alloc, "cannot tell yet whether a task started: {error}"),
            }
            tokio::time::sleep(LOOK_PAUSE).await;
        }
    }
}

#[async_trait]
impl TaskRuntime for KeeperDriver {
    async fn start(&self, start: Start) -> Result<Attempt, StartFailure> {
        self.launch(&self.starts, start.attempt.clone(), move |task_host| task_host.process(&start)).await
    }

    async fn stop(&self, id: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError> {
        self.stop_with(id, kill.as_ref().map(keeper_kill)).await
    }

    async fn signal(&self, id: AttemptId, signal: &str) -> Result<(), DriverError> {
        let signal = signal.parse().map_err(|_| DriverError::retryable(format!("this node has no signal {signal}")))?;
        Ok(self.on(&self.stops, move |inner| inner.keepers.signal(&keeper_id(&id), signal)).await?)
    }

    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError> {
        self.on(&self.execs, move |inner| {
            let launch = match inner.task_host.visit(&exec) {
                Ok(launch) => launch,
                Err(failure) => return Ok(ExecOutcome::NotStarted(failure.to_string())),
            };
            let keeper::Visited { outcome, output } = inner.keepers.visit(&launch, exec.timeout)?;
            Ok(match outcome {
                Some(keeper::Outcome::Code(code)) => ExecOutcome::Exited { exit: Exit::Code(code), output },
                Some(keeper::Outcome::Signal(signal)) => ExecOutcome::Exited { exit: Exit::Signal(signal), output },
                Some(keeper::Outcome::NotStarted(failure)) if failure.limit.is_some() => {
                    return Err(DriverError::retryable(failure.message));
                }
                Some(keeper::Outcome::NotStarted(failure)) => ExecOutcome::NotStarted(failure.message),
                Some(keeper::Outcome::Unknown) | None => ExecOutcome::TimedOut,
            })
        })
        .await
    }

    async fn open_session(&self, task: Start, command: ExecCommand) -> Result<ExecStreams, DriverError> {
        let ExecCommand { program, args, terminal, .. } = command;
        let starting = self.on(&self.execs, move |inner| -> Result<_, DriverError> {
            let mut launch =
                inner.task_host.process(&task).map_err(|failure| DriverError::retryable(failure.to_string()))?;
            launch.wording.command = None;
            if terminal {
                launch.env.entry("TERM".into()).or_insert_with(|| TERMINAL_TYPE.into());
            }
            Ok(inner.keepers.attend(&Launch { command: program, args, logs: None, ..launch }, terminal)?)
        });
        Ok(ExecStreams::of_process(starting.await?)?)
    }

    async fn usage(&self, task: Start) -> Result<Usage, DriverError> {
        Ok(self.on(&self.meters, move |inner| inner.keepers.usage(&keeper_id(&task.attempt))).await?)
    }

    async fn set_cores(&self, task: Start) -> Result<(), DriverError> {
        let confine = move |inner: &Inner| inner.keepers.confine(&keeper_id(&task.attempt), task.allowed_cores());
        Ok(self.on(&self.meters, confine).await?)
    }

    async fn next_update(&self) -> Attempt {
        loop {
            let notice = self.on(&self.notices, |inner| inner.keepers.next_notice(NOTICE_WAIT)).await;
            if let Some(attempt) = notice.and_then(attempt) {
                return attempt;
            }
        }
    }

    async fn inventory(&self) -> Result<Vec<Attempt>, DriverError> {
        self.on(&self.records, |inner| Ok(inner.keepers.survey()?.into_iter().filter_map(attempt).collect())).await
    }

    async fn forget_before(&self, next: AttemptId) -> Result<(), DriverError> {
        Ok(self.on(&self.records, move |inner| inner.keepers.forget_before(keeper_id(&next))).await?)
    }

    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError> {
        Ok(self.on(&self.records, move |inner| inner.keepers.forget(&alloc.to_string())).await?)
    }
}

impl From<keeper::Error> for DriverError {
    fn from(error: keeper::Error) -> Self {
        Self::retryable(error)
    }
}

/// A limit may have room again later. Anything else, such as a missing command, would only happen again.
pub fn start_failure(failure: &keeper::Failure) -> StartFailure {
    match failure.limit {
        Some(_) => StartFailure::passing(&failure.message),
        None => StartFailure::permanent(&failure.message),
    }
}

pub fn keeper_id(id: &AttemptId) -> keeper::AttemptId {
    keeper::AttemptId { alloc: id.alloc.to_string(), task: id.task.to_string(), number: id.number }
}

/// Signals are checked at submit. One that this host does not know must still not keep a task from being stopped.
pub fn keeper_kill(kill: &Kill) -> keeper::Kill {
    let signal = kill.signal.as_ref().and_then(|name| name.parse().ok()).unwrap_or(Signal::INT);
    keeper::Kill { signal, timeout: kill.timeout }
}

/// `None` when it is not named as the agent names attempts, and so is not provably the agent's.
fn attempt(seen: keeper::Attempt) -> Option<Attempt> {
    let id =
        AttemptId { alloc: seen.id.alloc.parse().ok()?, task: seen.id.task.as_str().into(), number: seen.id.number };
    (keeper_id(&id) == seen.id).then(|| attempt_as(id, seen))
}

fn attempt_as(id: AttemptId, seen: keeper::Attempt) -> Attempt {
    let live = |since: Option<i64>, handle: &str| Standing::Live {
        since: since.map(Timestamp::from_nanos),
        handle: handle.into(),
    };
    let standing = match seen.standing {
        keeper::Standing::Starting => live(None, "starting"),
        keeper::Standing::Ending => live(None, "being killed"),
        keeper::Standing::Running(started) => live(Some(started.at), &format!("pid {}", started.pid)),
        keeper::Standing::Stray { pids } => live(None, &format!("pid {}", pids.iter().min().unwrap_or(&0))),
        keeper::Standing::Unknown => Standing::Ended(Ending::UNKNOWN),
        keeper::Standing::Exited(exit) => Standing::Ended(Ending {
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
    Attempt { id, epoch: seen.label.and_then(|label| label.epoch.parse().ok()), standing }
}
