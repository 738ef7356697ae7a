//! `docker`: a container under a keeper, and what must be done around that with the engine.
//!
//! This is the driver that the agent holds. It passes every other task on to the keepers, and no call for such a task,
//! nor a survey, ever waits for the engine.

mod answer;
mod binds;
mod console;
mod containers;
mod door;
mod exec;
mod image;
mod spec;
mod table;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use orch_keeper::{Container, Launch, Mask, Signal, Usage, Wording};
use orch_model::job::{self, Docker};
use orch_model::secret::Secret;
use orch_model::{AllocId, Name, Timestamp};
use orch_node_core::{Attempt, AttemptId, Ending, Exec, Input, Kill, Standing, Start, StartFailure};
use orch_rpc::Bus;
use orch_rpc::exec::ExecCommand;
use orch_rpc::lookup::{LookupError, RegistryPassword};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::containers::Containers;
use self::containers::Listed;
use self::spec::Prepared;
use self::table::{Removal, Table};
use super::keepers::{KeeperDriver, keeper_kill};
use super::launch::directory_failure;
use super::{DriverError, ExecOutcome, ExecStreams, TaskRuntime};
use crate::host::masking::HIDDEN;
use crate::host::network::PauseContainers;
use crate::host::pool::Pool;
use crate::{Error, lookup};

/// How many containers are being started, and how many removed, at a time.
const AT_A_TIME: usize = 4;
/// Notices that wait to be taken. Further ones are dropped, and left to the next survey.
const NOTICE_QUEUE: usize = 4096;
const LIST_INTERVAL: Duration = Duration::from_secs(2);
/// How often the agent looks whether a keeper has removed its container, and for how many looks it leaves that to it.
const MARKER_PAUSE: Duration = Duration::from_millis(50);
const MARKER_LOOKS: usize = 20;
/// What a start may take beside its pull.
const START_ALLOWANCE: Duration = Duration::from_secs(300);

pub struct Supervisor {
    shared: Arc<Shared>,
    notices: tokio::sync::Mutex<mpsc::Receiver<Attempt>>,
    _ends_tasks: DropGuard,
}

struct Shared {
    keepers: KeeperDriver,
    containers: Containers,
    bus: Arc<OnceLock<Bus>>,
    table: Mutex<Table>,
    /// The starts that no keeper has answered yet.
    starting: Mutex<BTreeMap<AttemptId, Starting>>,
    notify: mpsc::Sender<Attempt>,
    dropped: CancellationToken,
    queries: Pool,
    starts: Pool,
    removals: Pool,
    /// It has one thread, so that a door's removal comes after an opening that was called off.
    doors: Pool,
    /// It has one thread, so that a container's moves to other cores keep their order.
    meters: Pool,
}

#[derive(Default)]
struct Starting {
    cancelled: CancellationToken,
    kill: Option<Kill>,
}

impl Supervisor {
    pub fn new(keepers: KeeperDriver, containers: Containers, bus: Arc<OnceLock<Bus>>) -> Result<Self, Error> {
        let ((notify, notices), dropped) = (mpsc::channel(NOTICE_QUEUE), CancellationToken::new());
        let threads = if containers.enabled { AT_A_TIME } else { 1 };
        let shared = Shared {
            keepers,
            containers,
            bus,
            table: Mutex::default(),
            starting: Mutex::default(),
            notify,
            dropped: dropped.clone(),
            queries: Pool::new("orch-image", threads)?,
            starts: Pool::new("orch-create", threads)?,
            removals: Pool::new("orch-remove", threads)?,
            doors: Pool::new("orch-door", 1)?,
            meters: Pool::new("orch-stats", 1)?,
        };
        Ok(Self { shared: Arc::new(shared), notices: notices.into(), _ends_tasks: dropped.drop_guard() })
    }

    pub fn task_host(&self) -> Arc<super::TaskHost> {
        self.shared.keepers.task_host()
    }

    pub fn pause_containers(&self) -> Arc<dyn PauseContainers> {
        self.shared.clone()
    }

    /// One future for each driver that can become usable while the agent runs. It is ready once the driver is.
    pub fn late_fingerprints(&self) -> Vec<BoxFuture<'static, Input>> {
        let shared = Arc::clone(&self.shared);
        let found = async move {
            Input::DriverFound { name: Docker::NAME, facts: shared.containers.facts.wait().await.clone() }
        };
        vec![Box::pin(found)]
    }

    /// Takes over what an earlier agent left, and begins to follow the keepers and the engine. Call it first.
    pub async fn recover(&self) -> Result<(), DriverError> {
        let shared = &self.shared;
        let claimed: BTreeSet<_> = shared.keepers.inventory().await?.into_iter().map(|attempt| attempt.id).collect();
        for id in &shared.containers.marked {
            // Only a keeper creates a container, and only after its claim.
            if claimed.contains(id) { shared.table.lock().adopt(id.clone()) } else { shared.containers.unmark(id) }
        }
        let tended = shared.table.lock().tended();
        shared.listed(&shared.containers.listed, &tended);
        shared.spawn(async |shared| {
            loop {
                let seen = shared.keepers.next_update().await;
                let _ = shared.notify.send(shared.change(|table| table.kept(seen))).await;
            }
        });
        if shared.containers.enabled {
            shared.spawn(Shared::follow_engine);
        }
        Ok(())
    }
}

#[async_trait]
impl TaskRuntime for Supervisor {
    async fn start(&self, start: Start) -> Result<Attempt, StartFailure> {
        let job::Driver::Docker(config) = &start.task().driver else { return self.shared.keepers.start(start).await };
        let (id, epoch, config) = (start.attempt.clone(), start.epoch(), Docker::clone(config));
        if let Some(known) = self.shared.table.lock().get(&id) {
            return Ok(known);
        }
        let until = Timestamp::now() + config.image_pull_timeout.unwrap_or(Docker::PULL_TIMEOUT) + START_ALLOWANCE;
        let cancelled = self.shared.starting.lock().entry(id.clone()).or_default().cancelled.clone();
        self.shared.table.lock().begin(id.clone(), epoch, until);
        self.shared.spawn(async move |shared| shared.run(start, config, cancelled).await);
        Ok(Attempt { id, epoch: Some(epoch), standing: Standing::Preparing { note: "".into(), until } })
    }

    async fn stop(&self, id: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError> {
        let Some(known) = self.shared.table.lock().get(&id) else { return self.shared.keepers.stop(id, kill).await };
        if let Some(starting) = self.shared.starting.lock().get_mut(&id) {
            starting.kill = kill;
            starting.cancelled.cancel();
            return Ok(known);
        }
        self.shared.stop(id, kill).await
    }

    async fn signal(&self, id: AttemptId, signal: &str) -> Result<(), DriverError> {
        self.shared.keepers.signal(id, signal).await
    }

    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError> {
        let Shared { keepers, containers, .. } = &*self.shared;
        let (task, task_host, engine) = (exec.task.clone(), keepers.task_host(), containers.engine());
        let executed = match task.task().driver {
            job::Driver::Docker(_) => {
                let task_host = Arc::clone(&task_host);
                keepers.execs.run(move || exec::run(&engine, &task_host, &exec)).await.map_err(Into::into)
            }
            _ => keepers.exec(exec).await,
        };
        let masking = keepers.execs.run(move || match (executed, task_host.mask(&task)) {
            (Ok(executed), Ok(mask)) => Ok(executed.masked(&mask)),
            (Err(error), Ok(mask)) => Err(DriverError::retryable(mask.apply(&error.message))),
            (_, Err(failure)) => Err(DriverError::retryable(failure)),
        });
        masking.await
    }

    async fn open_session(&self, task: Start, command: ExecCommand) -> Result<ExecStreams, DriverError> {
        let Shared { keepers, containers, .. } = &*self.shared;
        match task.task().driver {
            job::Driver::Docker(_) => console::open(containers.engine(), keepers.execs.clone(), task, command).await,
            _ => keepers.open_session(task, command).await,
        }
    }

    async fn usage(&self, task: Start) -> Result<Usage, DriverError> {
        if !matches!(task.task().driver, job::Driver::Docker(_)) {
            return self.shared.keepers.usage(task).await;
        }
        Ok(usage::read(self.shared.containers.engine(), &self.shared.meters, task).await?)
    }

    async fn set_cores(&self, task: Start) -> Result<(), DriverError> {
        let job::Driver::Docker(config) = &task.task().driver else { return self.shared.keepers.set_cores(task).await };
        // A container that names its own cores keeps them.
        if !config.cpuset_cpus.is_empty() {
            return Ok(());
        }
        let engine = self.shared.containers.engine();
        Ok(self.shared.meters.run(move || usage::confine(&engine, &task)).await?)
    }

    async fn next_update(&self) -> Attempt {
        self.notices.lock().await.recv().await.expect("the driver holds a sender")
    }

    async fn inventory(&self) -> Result<Vec<Attempt>, DriverError> {
        let expected = self.shared.table.lock().with_keepers();
        let seen = self.shared.keepers.inventory().await?;
        Ok(self.shared.change(|table| table.surveyed(seen, expected)))
    }

    async fn forget_before(&self, next: AttemptId) -> Result<(), DriverError> {
        self.shared.table.lock().forget_before(&next);
        self.shared.keepers.forget_before(next).await
    }

    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError> {
        if self.shared.table.lock().has_live(alloc) {
            return Err(DriverError::retryable("the alloc still has a container"));
        }
        self.shared.keepers.forget(alloc).await?;
        self.shared.table.lock().forget(alloc);
        Ok(())
    }
}

#[async_trait]
impl PauseContainers for Shared {
    async fn remove(&self, alloc: AllocId, task: Name) -> io::Result<()> {
        let (engine, node) = (self.containers.engine(), self.containers.node);
        self.doors.run(move || door::remove(&engine, node, alloc, &task)).await.map_err(io::Error::other)
    }
}

impl Shared {
    /// The work ends with the driver.
    fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) {
        tokio::spawn(self.dropped.clone().run_until_cancelled_owned(work(Arc::clone(self))));
    }

    /// Changes the table, and begins the removals that this calls for.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.lock();
        let result = change(&mut table);
        table.to_remove.drain(..).for_each(|removal| self.spawn(|shared| Self::remove(shared, removal)));
        result
    }

    fn announce(self: &Arc<Self>, id: &AttemptId, change: impl FnOnce(&mut Table)) {
        let attempt = self.change(|table| {
            change(table);
            table.get(id)
        });
        if let Some(attempt) = attempt {
            let _ = self.notify.try_send(attempt);
        }
    }

    /// Takes an attempt from its start to its keeper.
    async fn run(self: Arc<Self>, start: Start, config: Docker, cancelled: CancellationToken) {
        let id = start.attempt.clone();
        let launched = match cancelled.run_until_cancelled(self.prepare(start, config)).await {
            Some(Ok(launch)) => self.launch(&id, launch, &cancelled).await,
            Some(Err(failure)) => Err(failure),
            None => Err(called_off()),
        };
        let was_launched = launched.is_ok();
        self.announce(&id, |table| match launched {
            Ok(attempt) => drop(table.kept(attempt)),
            Err(failure) => {
                let (stopped, at) = (cancelled.is_cancelled(), Some(Timestamp::now()));
                table.abandon(&id, Ending { result: Err(failure), stopped, started: None, at });
            }
        });
        let starting = self.starting.lock().remove(&id).unwrap_or_default();
        if was_launched && starting.cancelled.is_cancelled() {
            // If this fails, the core asks again.
            let _ = self.stop(id, starting.kill).await;
        }
    }

    /// The engine and the registry quote what they were given, which can have been filled in from a secret.
    async fn prepare(self: &Arc<Self>, start: Start, config: Docker) -> Result<Launch, StartFailure> {
        let task = start.clone();
        let mask = Mutex::new(self.keepers.prepare(move |task_host| task_host.mask_of_variables(&task)).await?);
        let launch = self
            .provide(start, config, &mask)
            .await
            .map_err(|failure| failure.redacted(|reason| mask.lock().apply(reason)))?;
        Ok(Launch { wording: Wording { mask: mask.into_inner(), ..Wording::default() }, ..launch })
    }

    async fn provide(
        self: &Arc<Self>,
        start: Start,
        config: Docker,
        mask: &Mutex<Mask>,
    ) -> Result<Launch, StartFailure> {
        let (id, kill, engine) =
            (start.attempt.clone(), container_kill(&Kill::of(start.task())), &self.containers.engine());
        let password = self.password(start.clone()).inspect_ok(|secret| mask.lock().hide(secret.expose(), HIDDEN));
        let prepared = self.keepers.prepare(move |task_host| spec::prepare(task_host, &start, &config));
        let Prepared { image, launch, spec, door } = prepared.await?;
        let tell = |note: &str| self.announce(&id, |table| table.note(&id, &mask.lock().apply(note)));
        image.fetch(engine, &self.queries, password, &tell).await?;
        if let Some(door) = door {
            let engine = engine.clone();
            let opened = self.doors.run(move || door.open(&engine)).await;
            opened.map_err(|error| StartFailure::passing(&format!("could not join its alloc's network: {error}")))?;
        }
        let container = Container { engine: engine.clone(), spec, marker: self.containers.marker(&id) };
        Ok(Launch { container: Some(container), kill, ..launch })
    }

    /// The job holds it sealed, and only an api service can open it. The pull's timeout bounds the wait for one.
    async fn password(&self, start: Start) -> Result<Secret, LookupError> {
        let question = RegistryPassword { task: start.attempt.task.clone() };
        let secret = lookup::ask(&self.bus, &start, question).await?;
        Ok(self.keepers.prepare(move |task_host| spec::filled_secret(task_host, &start, secret)).await)
    }

    async fn launch(
        self: &Arc<Self>,
        id: &AttemptId,
        launch: Launch,
        cancelled: &CancellationToken,
    ) -> Result<Attempt, StartFailure> {
        let (shared, marked, cancelled) = (Arc::clone(self), id.clone(), cancelled.clone());
        let when_its_turn_comes = move || match cancelled.is_cancelled() {
            true => Err(called_off()),
            false => shared.containers.mark(&marked).map(|()| launch).map_err(|error| directory_failure(&error)),
        };
        let launched = self.keepers.launch(&self.starts, id.clone(), |_| when_its_turn_comes()).await;
        launched.inspect_err(|_| self.containers.unmark(id))
    }

    async fn stop(self: &Arc<Self>, id: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError> {
        let seen = self.keepers.stop_with(id, kill.as_ref().map(container_kill)).await?;
        Ok(self.change(|table| table.kept(seen)))
    }

    /// Goes on for as long as the container may be there. Its keeper tries too, and needs nothing of the agent's.
    async fn remove(self: Arc<Self>, Removal { id, was_marked }: Removal) {
        for look in 1.. {
            if was_marked && !self.containers.is_marked(&id) {
                break;
            }
            sleep(MARKER_PAUSE).await;
            if look % MARKER_LOOKS != 0 {
                continue;
            }
            match self.remove_now(&id).await {
                Ok(()) => break,
                Err(error) => {
                    tracing::warn!(alloc = %id.alloc, task = %id.task, "a container's removal is tried again: {error}")
                }
            }
        }
        self.announce(&id, |table| table.removed(&id));
    }

    async fn remove_now(self: &Arc<Self>, id: &AttemptId) -> Result<(), orch_keeper::engine::EngineError> {
        let (shared, id) = (Arc::clone(self), id.clone());
        self.removals.run(move || shared.containers.remove(&id)).await
    }

    /// A list that fails changes nothing. This also finds an engine that starts after the agent.
    async fn follow_engine(self: Arc<Self>) {
        let mut answered = self.containers.is_offered();
        loop {
            sleep(LIST_INTERVAL).await;
            let (tended, shared) = (self.table.lock().tended(), Arc::clone(&self));
            let listed =
                self.queries.run(move || shared.containers.negotiate().and_then(|()| shared.containers.list())).await;
            match &listed {
                Ok(listed) => self.listed(listed, &tended),
                Err(error) if answered => tracing::warn!("containers cannot be listed for now: {error}"),
                Err(_) => {}
            }
            answered = listed.is_ok();
        }
    }

    /// What is left over and cannot be removed now is in the next list again.
    fn listed(self: &Arc<Self>, listed: &[Listed], tended: &BTreeSet<AttemptId>) {
        for id in self.change(|table| table.listed(listed, tended)).into_iter().take(AT_A_TIME) {
            self.spawn(async move |shared| drop(shared.remove_now(&id).await));
        }
    }
}

fn called_off() -> StartFailure {
    StartFailure::permanent("it was told to stop first")
}

fn container_kill(kill: &Kill) -> orch_keeper::Kill {
    let given = keeper_kill(kill);
    if kill.signal.is_some() { given } else { orch_keeper::Kill { signal: Signal::CONTAINER_STOP, ..given } }
}
