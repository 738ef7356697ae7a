//! `raw_exec`: a process on the host, under a keeper.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orch_events::job::{self, RawExec};
use orch_events::node::NodeInfo;
use orch_events::task::Exit;
use orch_events::{AllocId, Name, Timestamp};
use orch_keeper::{self as keeper, Keepers, Launch, Signal, User};

use super::{Driver, DriverError};
use crate::Error;
use crate::core::{Attempt, AttemptId, Ending, Kill, MAX_STARTS, Standing, Start, StartFailure};
use crate::host::environment::{self, Environment, Variables};
use crate::host::folders::{Folders, TaskFolders};
use crate::host::pool::Pool;

const MIB: u64 = 1 << 20;
/// How long the thread that waits for notices outlives the agent at most.
const NOTICE_WAIT: Duration = Duration::from_secs(1);
/// The pause between tries to learn whether a start that failed left a claim.
const LOOK_PAUSE: Duration = Duration::from_millis(500);

/// When the node does not offer the driver, it starts nothing, and still adopts and stops what an earlier agent did.
pub struct RawExecDriver {
    inner: Arc<Inner>,
    starts: Pool,
    stops: Pool,
    notices: Pool,
    records: Pool,
}

struct Inner {
    keepers: Keepers,
    info: Arc<NodeInfo>,
    folders: Folders,
    inherited: Variables,
}

impl RawExecDriver {
    /// This blocks.
    pub fn open(config: keeper::Config, info: Arc<NodeInfo>, folders: Folders) -> Result<Self, Error> {
        let keepers = Keepers::open(config).map_err(|error| Error::Driver(error.to_string()))?;
        tracing::debug!(tracking = ?keepers.tracking(), limits_memory = keepers.limits_memory(), "keepers are ready");
        let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Self {
            inner: Arc::new(Inner { keepers, info, folders, inherited: environment::inheritable(own) }),
            starts: Pool::new("orch-start", MAX_STARTS)?,
            stops: Pool::new("orch-stop", 1)?,
            notices: Pool::new("orch-notice", 1)?,
            records: Pool::new("orch-survey", 1)?,
        })
    }

    async fn on<T: Send + 'static>(&self, pool: &Pool, work: impl FnOnce(&Inner) -> T + Send + 'static) -> T {
        let inner = Arc::clone(&self.inner);
        pool.run(move || work(&inner)).await
    }

    /// Only a survey can tell whether a start that failed was claimed, and a guess could run the task twice.
    async fn find(&self, id: &AttemptId) -> Option<Attempt> {
        loop {
            match self.survey().await {
                Ok(attempts) => return attempts.into_iter().find(|attempt| attempt.id == *id),
                Err(error) => tracing::warn!(alloc = %id.alloc, "cannot tell yet whether a task started: {error}"),
            }
            tokio::time::sleep(LOOK_PAUSE).await;
        }
    }
}

#[async_trait]
impl Driver for RawExecDriver {
    async fn start(&self, start: Start) -> Result<Attempt, StartFailure> {
        let id = start.attempt.clone();
        match self.on(&self.starts, move |inner| Ok(inner.keepers.start(&inner.prepare(&start)?))).await? {
            Ok(attempt) => Ok(attempt_as(id, attempt)),
            Err(keeper::Error::Invalid(reason)) => Err(StartFailure::permanent(&reason)),
            Err(error) => self.find(&id).await.ok_or_else(|| StartFailure::passing(&error.to_string())),
        }
    }

    async fn stop(&self, id: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError> {
        let (target, kill) = (keeper_id(&id), kill.as_ref().map(keeper_kill));
        Ok(match self.on(&self.stops, move |inner| inner.keepers.stop(&target, kill)).await? {
            Some(attempt) => attempt_as(id, attempt),
            None => Attempt::vanished(id),
        })
    }

    async fn notice(&self) -> Attempt {
        loop {
            let notice = self.on(&self.notices, |inner| inner.keepers.next_notice(NOTICE_WAIT)).await;
            if let Some(attempt) = notice.and_then(attempt) {
                return attempt;
            }
        }
    }

    async fn survey(&self) -> Result<Vec<Attempt>, DriverError> {
        self.on(&self.records, |inner| Ok(inner.keepers.survey()?.into_iter().filter_map(attempt).collect())).await
    }

    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError> {
        Ok(self.on(&self.records, move |inner| inner.keepers.forget(&alloc.to_string())).await?)
    }
}

impl From<keeper::Error> for DriverError {
    fn from(error: keeper::Error) -> Self {
        Self(error.to_string())
    }
}

impl Inner {
    /// Makes the task's folders, and works out its command and environment.
    fn prepare(&self, start: &Start) -> Result<Launch, StartFailure> {
        let task = start.task();
        let job::Driver::RawExec(config) = &task.driver else {
            return Err(StartFailure::permanent("this node does not have the task's driver"));
        };
        if !self.info.drivers.contains(RawExec::NAME) {
            return Err(StartFailure::permanent("raw_exec is off on this node; start it with --enable-raw-exec"));
        }
        let folders = TaskFolders::new(self.folders.of_alloc(start.attempt.alloc), &task.name)
            .ok_or_else(|| StartFailure::permanent("the task's name cannot be the name of a folder"))?;
        let user = task.user.as_deref().map(User::lookup).transpose().map_err(|failure| start_failure(&failure))?;
        folders.create(user.as_ref()).map_err(|error| folder_failure(&error))?;

        let mut inherited = self.inherited.clone();
        if let Some((user, name)) = user.zip(task.user.as_ref()) {
            inherited.extend([("HOME", user.home), ("USER", name.to_string())].map(|(key, it)| (key.to_owned(), it)));
        }
        let environment = Environment::new(start, &self.info, &folders, inherited);
        let fill = |text: &String| environment.fill(text).map_err(|error| StartFailure::permanent(&error.to_string()));
        let command = fill(&config.command)?;
        let args = config.args.iter().map(fill).collect::<Result<_, _>>()?;
        let work_dir = config.work_dir.as_ref().map(fill).transpose()?.map(PathBuf::from);
        let mut env = environment.variables;
        env.retain(|name, _| !config.denied_envvars.iter().any(|pattern| environment::matches(pattern, name)));
        let logs = (!task.logs.disabled).then(|| keeper::Logs {
            dir: folders.logs,
            stem: task.name.to_string(),
            max_files: task.logs.max_files,
            max_file_bytes: u64::from(task.logs.max_file_mb) * MIB,
        });
        Ok(Launch {
            args,
            env,
            work_dir,
            user: task.user.as_ref().map(Name::to_string),
            oom_score_adj: config.oom_score_adj.into(),
            memory_limit_bytes: Some(task.memory_mb.saturating_mul(MIB)),
            logs,
            kill: keeper_kill(&Kill::of(task)),
            ..Launch::new(keeper_id(&start.attempt), start.epoch().to_string(), command, folders.task)
        })
    }
}

fn folder_failure(error: &io::Error) -> StartFailure {
    let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let limit = if full { "; the disk is full, or a quota was hit" } else { "" };
    StartFailure::passing(&format!("could not create the task's folders: {error}{limit}"))
}

/// A limit may have room again later. Anything else, such as a missing command, would only happen again.
fn start_failure(failure: &keeper::Failure) -> StartFailure {
    match failure.limit {
        Some(_) => StartFailure::passing(&failure.message),
        None => StartFailure::permanent(&failure.message),
    }
}

fn keeper_id(id: &AttemptId) -> keeper::AttemptId {
    keeper::AttemptId { alloc: id.alloc.to_string(), task: id.task.to_string(), number: id.number }
}

/// Signals are checked at submit. One that this host does not know must still not keep a task from being stopped.
fn keeper_kill(kill: &Kill) -> keeper::Kill {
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
