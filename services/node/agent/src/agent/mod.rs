//! The shell around the core: one task that owns it, and one set of futures for everything that it waits on.
//!
//! Each future ends in a [`Wake`], and hands back whatever it had borrowed, such as the reader or the store. So there
//! is one of each under way at a time, and nothing is locked.

mod checks;
mod disk;
mod furnish;
mod inherit;
mod inspect;
mod link;
mod meters;
mod requests;
mod sessions;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use orch_log::{Commit, CommitError, LogError, Reader, Writer};
use orch_model::live::HeartbeatReply;
use orch_model::{Actor, AllocId, Delivery, Entry, NodeId, Now};
use orch_node_core::{Attempt, Core, Effect, Input, Progress, Settings, Start, Survey};
use orch_replica::store::Store;
use orch_rpc::node::NodeMessage;
use orch_rpc::{Caller, Requests};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use self::disk::Disk;
use self::furnish::{Reports, Workers};
use self::link::Link;
pub use self::link::{Connection, LOST_PLACE, open_reader, patiently};
use self::meters::Meters;
use self::requests::LogRead;
use self::sessions::Sessions;
use crate::drivers::TaskRuntime;
use crate::hooks::Furnisher;
use crate::host::meta::MetaFile;
use crate::host::network::NetworkManager;
use crate::{Error, Vitals};

/// How many wakes are taken in before the next report is made of them.
const WAKES_PER_ROUND: usize = 1024;
/// How long an agent that ends its tasks waits for them. Their keepers finish the job without it.
const ENDING_TIMEOUT: Duration = Duration::from_secs(60);
/// How long it then waits for the log to hear of that.
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a task could not be moved to other cores.
const CONFINE_PAUSE: Duration = Duration::from_secs(10);

pub struct Agent {
    node: NodeId,
    actor: Actor,
    core: Core,
    runtime: Arc<dyn TaskRuntime>,
    /// `None` on a simulated node.
    disk: Option<Disk>,
    /// `None` on a simulated node.
    networks: Option<NetworkManager>,
    workers: Workers,
    link: Option<Link>,
    /// Applied to each entry before the core sees it.
    filter: fn(&mut Entry),
    /// How many requests are being answered.
    answering: usize,
    sessions: Sessions,
    meters: Meters,
    vitals: Option<watch::Sender<Vitals>>,
    pending: FuturesUnordered<BoxFuture<'static, Wake>>,
}

enum Wake {
    Nothing,
    Input(Input),
    Noticed(Attempt),
    Reported(Reports, Progress),
    Surveyed(Option<Survey>),
    Connected(Result<Connection, LogError>),
    Delivered(Result<(Box<dyn Reader>, Delivery), LogError>),
    Committed(Box<Writer>, Result<Commit, CommitError>),
    Heartbeat(Option<HeartbeatReply>),
    Saved(Box<Store>, bool),
    Asked(Requests<NodeMessage>, NodeMessage, Caller<NodeMessage>),
    LogRead(LogRead),
    Answered,
    SampleDue,
    MetaChanged(Requests<NodeMessage>, Box<MetaFile>),
}

impl Agent {
    pub fn new(
        settings: &Settings,
        core: Core,
        runtime: Arc<dyn TaskRuntime>,
        host: Option<(Disk, Furnisher, NetworkManager)>,
    ) -> Self {
        let (disk, furnisher, networks) = match host {
            Some((disk, furnisher, networks)) => (Some(disk), Some(furnisher), Some(networks)),
            None => (None, None, None),
        };
        let mut agent = Self {
            node: settings.node,
            actor: orch_model::record::Role::Node.named(settings.info.name.clone()),
            core,
            runtime,
            disk,
            networks,
            workers: Workers::new(furnisher),
            link: None,
            filter: |_| {},
            answering: 0,
            sessions: Sessions::default(),
            meters: Meters::default(),
            vitals: None,
            pending: FuturesUnordered::new(),
        };
        agent.feed(Input::Timer);
        agent.await_notice();
        agent.await_survey();
        agent.sample();
        agent
    }

    pub fn filter_entries(&mut self, filter: fn(&mut Entry)) {
        self.filter = filter;
    }

    pub fn publish_vitals(&mut self, vitals: watch::Sender<Vitals>) {
        self.vitals = Some(vitals);
    }

    fn update_vitals(&self) {
        let Some(vitals) = self.vitals.as_ref().filter(|vitals| !vitals.is_closed()) else { return };
        vitals.send_replace(Vitals {
            connected: self.link.is_some(),
            reporting: self.link.as_ref().is_some_and(|link| !link.failing),
            heard: self.link.as_ref().is_some_and(|link| link.heard),
            synced: self.core.is_synced(),
            disk_full: self.core.is_disk_full(),
            live_allocs: self.core.live_allocs(),
        });
    }

    /// Until `connection` is there, the agent looks after the tasks that it found.
    pub fn connect(&mut self, connection: impl Future<Output = Result<Connection, LogError>> + Send + 'static) {
        self.wait(connection.map(Wake::Connected));
    }

    pub fn await_input(&self, input: impl Future<Output = Input> + Send + 'static) {
        self.wait(input.map(Wake::Input));
    }

    /// Works until the log turns out to be unusable. Cancelling the call loses nothing.
    pub async fn work(&mut self) -> Error {
        loop {
            if let Err(error) = self.round().await {
                return error;
            }
        }
    }

    /// Ends every task, whatever state the log is in.
    pub async fn end_tasks(&mut self) {
        self.feed(Input::EndEverything);
        if timeout(ENDING_TIMEOUT, self.work_until(|core| !core.runs_anything())).await.is_err() {
            tracing::warn!("some tasks are still stopping, and are killed when their kill_timeout has passed");
        }
        let _ = timeout(LAST_REPORT_TIMEOUT, self.work_until(Core::has_reported)).await;
    }

    async fn work_until(&mut self, done: impl Fn(&Core) -> bool) {
        while !done(&self.core) {
            if let Err(error) = self.round().await {
                tracing::debug!(%error, "ending the tasks without the log");
            }
        }
    }

    /// Waits for something to happen, takes in all that has, and then reports it in one record.
    async fn round(&mut self) -> Result<(), Error> {
        let timer = self.core.next_deadline().map(|due| sleep(due.saturating_sub(Now::read().steady)));
        let first = tokio::select! {
            Some(wake) = self.pending.next() => wake,
            () = async { if let Some(timer) = timer { timer.await } else { std::future::pending().await } } => {
                Wake::Input(Input::Timer)
            }
        };
        self.wake(first)?;
        for _ in 1..WAKES_PER_ROUND {
            let Some(Some(wake)) = self.pending.next().now_or_never() else { break };
            self.wake(wake)?;
        }
        self.report();
        self.checkpoint();
        self.update_vitals();
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    fn wake(&mut self, wake: Wake) -> Result<(), Error> {
        match wake {
            Wake::Nothing => {}
            Wake::Input(input) => self.feed(input),
            Wake::Noticed(attempt) => {
                self.feed(Input::Noticed(attempt));
                self.await_notice();
            }
            Wake::Reported(reports, progress) => self.worker_reported(reports, progress),
            Wake::Surveyed(survey) => {
                survey.into_iter().for_each(|survey| self.feed(Input::Surveyed(survey)));
                self.await_survey();
            }
            Wake::Connected(connection) => self.connected(connection?),
            Wake::Delivered(delivered) => {
                let (reader, delivery) = delivered?;
                self.delivered(reader, delivery);
            }
            Wake::Committed(writer, result) => self.committed(writer, result)?,
            Wake::Heartbeat(reply) => self.heard(reply)?,
            Wake::Saved(store, worked) => self.saved(store, worked),
            Wake::Asked(requests, request, responder) => self.asked(requests, request, responder),
            Wake::LogRead(read) => self.read_log(read),
            Wake::SampleDue => self.sample(),
            Wake::Answered => self.answering -= 1,
            Wake::MetaChanged(requests, file) => self.meta_changed(requests, *file),
        }
        Ok(())
    }

    fn wait(&self, future: impl Future<Output = Wake> + Send + 'static) {
        self.pending.push(future.boxed());
    }

    fn feed(&mut self, input: Input) {
        for effect in self.core.handle(input, Now::read()) {
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let runtime = Arc::clone(&self.runtime);
        match effect {
            Effect::Start(start) => {
                let noted = self.noted();
                self.wait(async move {
                    noted.await;
                    let id = start.attempt.clone();
                    tracing::debug!(alloc = %id.alloc, task = %id.task, attempt = id.number, "starting a task");
                    let started = runtime.start(start).await;
                    Wake::Input(started.map_or_else(|failure| Input::StartFailed(id, failure), Input::Started))
                });
            }
            Effect::Stop { attempt, kill } => self.wait(async move {
                tracing::debug!(alloc = %attempt.alloc, task = %attempt.task, "stopping a task");
                Wake::Input(match runtime.stop(attempt.clone(), kill).await {
                    Ok(standing) => Input::Noticed(standing),
                    Err(error) => {
                        tracing::warn!(alloc = %attempt.alloc, task = %attempt.task, "a stop is tried again: {error}");
                        Input::StopFailed(attempt)
                    }
                })
            }),
            Effect::Wire(start) => self.set_up_network(start),
            Effect::Unwire(alloc) => self.tear_down_network(alloc),
            Effect::Confine(task) => self.set_cores(task),
            Effect::Furnish(chore) => self.furnish(chore),
            Effect::Note(alloc, provenance) => self.note(alloc, provenance),
            Effect::Recall { alloc, epoch, index } => self.recall(alloc, epoch, index),
            Effect::Seal { alloc, outcome } => self.seal(alloc, outcome),
            Effect::Wipe(alloc) => self.wipe(alloc),
            Effect::CleanUp(alloc) => self.clean_up(alloc),
            Effect::MarkRestart(attempt, cause) => self.mark_restart(attempt, cause),
            Effect::Tally(next, tally) => self.tally(next, tally),
            Effect::Dial { run, dial, timeout } => self.dial(run, dial, timeout),
            Effect::Script { run, exec } => self.run_script(run, exec),
            Effect::Inherit(order) => self.inherit(order),
        }
    }

    fn set_up_network(&self, start: Start) {
        let networks = self.networks.clone();
        self.wait(async move {
            let alloc = start.attempt.alloc;
            let Some(networks) = networks else { return Wake::Input(Input::Wired(alloc, Ok(None))) };
            let address = networks.set_up(start).await;
            let address = address.inspect_err(|error| tracing::warn!(%alloc, "could not set up a network: {error}"));
            Wake::Input(Input::Wired(alloc, address.map_err(|error| error.to_string().into())))
        });
    }

    fn tear_down_network(&self, alloc: AllocId) {
        let networks = self.networks.clone();
        self.wait(async move {
            let Some(networks) = networks else { return Wake::Input(Input::Unwired(alloc, Ok(()))) };
            let gone = networks.tear_down(alloc).await;
            let gone = gone.inspect_err(|error| tracing::warn!(%alloc, "could not remove a network yet: {error}"));
            Wake::Input(Input::Unwired(alloc, gone.map_err(|error| error.to_string().into())))
        });
    }

    fn set_cores(&self, task: Start) {
        let (runtime, attempt) = (Arc::clone(&self.runtime), task.attempt.clone());
        self.wait(async move {
            let Err(error) = runtime.set_cores(task).await else { return Wake::Nothing };
            if !error.is_retryable() {
                tracing::warn!(alloc = %attempt.alloc, task = %attempt.task, "a task stays on its cores: {error}");
                return Wake::Nothing;
            }
            tracing::warn!(alloc = %attempt.alloc, task = %attempt.task, "a move to other cores is tried again: {error}");
            sleep(CONFINE_PAUSE).await;
            Wake::Input(Input::ConfineFailed(attempt))
        });
    }

    fn await_notice(&self) {
        let runtime = Arc::clone(&self.runtime);
        self.wait(async move { Wake::Noticed(runtime.next_update().await) });
    }
}
