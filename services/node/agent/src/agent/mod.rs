//! The event loop around the core. One task owns the core, and waits on one set of futures.
//!
//! Each future ends in a [`Wake`], and hands back whatever it had taken, such as the log's reader or the store. So only
//! one future uses each of those at a time, and nothing needs a lock. The loop only passes each result to the type that
//! handles it:
//!
//! | Type | Concern |
//! |---|---|
//! | [`Link`] | Orders, reports and heartbeats |
//! | [`Storage`] | The data directory |
//! | [`Server`] | Requests from the control plane |
//! | [`Hooks`] | Disks, networks, artifacts and templates |
//! | [`TaskRuntime`] | Processes and containers |

mod effects;
mod exec;
mod link;
mod server;
mod storage;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use orch_log::{Commit, CommitError, LogError, Reader, Writer};
use orch_model::live::HeartbeatReply;
use orch_model::node::NodeInfo;
use orch_model::record::Role;
use orch_model::{Actor, Delivery, Entry, NodeId, Now};
use orch_node_core::{Attempt, Core, Input, Inventory, Settings};
use orch_replica::store::Store;
use orch_rpc::node::NodeMessage;
use orch_rpc::{Caller, Requests};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::effects::Executor;
use self::link::Link;
pub use self::link::{Connection, LOST_CURSOR, open_reader, retry_transient};
use self::server::{LogRead, Server};
pub use self::storage::Storage;
use crate::drivers::TaskRuntime;
use crate::hooks::Hooks;
use crate::host::meta::MetaFile;
use crate::{AgentHealth, Error};

/// The most wakes that are handled before their results are reported.
const WAKES_PER_ROUND: usize = 1024;
/// How long [`Agent::end_tasks`] waits for the tasks to end. After that, their keepers go on stopping them.
const ENDING_TIMEOUT: Duration = Duration::from_secs(60);
/// How long [`Agent::end_tasks`] then waits for the last reports to reach the log.
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a shutdown waits for the orders to be saved.
const LAST_CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Agent {
    node: NodeId,
    actor: Actor,
    core: Core,
    runtime: Arc<dyn TaskRuntime>,
    hooks: Hooks,
    /// `None` on a simulated node.
    storage: Option<Storage>,
    /// `None` until the log has been reached.
    link: Option<Link>,
    server: Server,
    /// Applied to each log entry before the core sees it. Passive simulated nodes use it to drop their orders.
    filter: fn(&mut Entry),
    health: Option<watch::Sender<AgentHealth>>,
    pending: Pending,
}

/// The futures that the agent is waiting on.
#[derive(Default)]
struct Pending(FuturesUnordered<BoxFuture<'static, Wake>>);

impl Pending {
    fn push(&self, future: impl Future<Output = Wake> + Send + 'static) {
        self.0.push(future.boxed());
    }

    fn push_input(&self, input: impl Future<Output = Input> + Send + 'static) {
        self.push(input.map(Wake::Input));
    }
}

/// The result of a pending future.
enum Wake {
    /// The future has finished, and its result needs no handling.
    Nothing,
    Input(Input),
    AttemptChanged(Attempt),
    /// `None` if the inventory scan failed.
    Scanned(Option<Inventory>),
    Connected(Result<Connection, LogError>),
    Delivered(Result<(Box<dyn Reader>, Delivery), LogError>),
    Committed(Box<Writer>, Result<Commit, CommitError>),
    /// `None` if no scheduler replied.
    Heartbeat(Option<HeartbeatReply>),
    Checkpointed {
        store: Box<Store>,
        succeeded: bool,
    },
    /// A request has arrived. The first field is the subscription, which is handed back to wait for the next one.
    Request(Requests<NodeMessage>, NodeMessage, Caller<NodeMessage>),
    /// A blocking read of a task's output has found nothing new, and is due to be tried again.
    LogRead(LogRead),
    /// A request has been served, and no longer counts against the limit on requests in flight.
    Replied,
    SampleDue,
    MetaChanged(Requests<NodeMessage>, Box<MetaFile>),
}

impl Agent {
    pub fn new(
        settings: &Settings,
        core: Core,
        runtime: Arc<dyn TaskRuntime>,
        hooks: Hooks,
        storage: Option<Storage>,
    ) -> Self {
        let mut agent = Self {
            node: settings.node,
            actor: Role::Node.named(settings.info.name.clone()),
            core,
            server: Server::new(Arc::clone(&runtime), storage.as_ref().map(Storage::files)),
            runtime,
            hooks,
            storage,
            link: None,
            filter: |_| {},
            health: None,
            pending: Pending::default(),
        };
        agent.feed(Input::Timer);
        agent.await_attempt_change();
        agent.await_scan();
        agent.server.sample_usage(&agent.core, &agent.pending);
        agent
    }

    pub fn filter_entries(&mut self, filter: fn(&mut Entry)) {
        self.filter = filter;
    }

    pub fn publish_health(&mut self, health: watch::Sender<AgentHealth>) {
        self.health = Some(health);
    }

    /// Until `connection` is ready, the agent looks after the tasks that it has recovered.
    pub fn connect(&mut self, connection: impl Future<Output = Result<Connection, LogError>> + Send + 'static) {
        self.pending.push(connection.map(Wake::Connected));
    }

    /// Gives `input` to the core when it is ready.
    pub fn await_input(&self, input: impl Future<Output = Input> + Send + 'static) {
        self.pending.push_input(input);
    }

    /// Works until the log turns out to be unusable. This is cancel safe.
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

    /// Call this after the log was rewound or replaced, which makes the saved indexes refer to other records. The next
    /// agent then starts reading at the end of the log, and lets its sync override all of the saved orders.
    pub fn forget_cursor(&mut self) {
        self.core.orders_mut().forget_indexes();
        if let Some(link) = &mut self.link {
            link.position.cursor = LOST_CURSOR;
        }
    }

    /// Saves the orders a last time. Any other work in flight is left as a crash would leave it.
    pub async fn close(mut self) {
        let (Some(storage), Some(link)) = (&mut self.storage, &self.link) else { return };
        let save = async {
            while storage.is_checkpointing()
                && let Some(wake) = self.pending.0.next().await
            {
                if let Wake::Checkpointed { store, succeeded } = wake {
                    storage.checkpointed(store, succeeded);
                }
            }
            storage.mark_orders_changed();
            OptionFuture::from(storage.save_orders(self.core.orders_mut(), link.position)).await;
        };
        let _ = timeout(LAST_CHECKPOINT_TIMEOUT, save).await;
    }

    async fn work_until(&mut self, done: impl Fn(&Core) -> bool) {
        while !done(&self.core) {
            if let Err(error) = self.round().await {
                tracing::debug!(%error, "ending the tasks without the log");
            }
        }
    }

    /// Waits for something to happen, handles everything that is ready, and then reports it in one record.
    async fn round(&mut self) -> Result<(), Error> {
        let timer = self.core.next_deadline().map(|due| sleep(due.saturating_sub(Now::read().steady)));
        let first = tokio::select! {
            Some(wake) = self.pending.0.next() => wake,
            input = self.hooks.next_input() => Wake::Input(input),
            Some(()) = OptionFuture::from(timer) => Wake::Input(Input::Timer),
        };
        self.wake(first)?;
        for _ in 1..WAKES_PER_ROUND {
            let ready = self.pending.0.next().now_or_never().flatten();
            let Some(wake) = ready.or_else(|| self.hooks.try_next_input().map(Wake::Input)) else { break };
            self.wake(wake)?;
        }
        if let Some(link) = &mut self.link {
            link.send_report(&mut self.core, self.storage.as_ref(), &self.pending);
            if let Some(storage) = &mut self.storage {
                storage.checkpoint(self.core.orders_mut(), link.position, &self.pending);
            }
        }
        self.update_health();
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    fn wake(&mut self, wake: Wake) -> Result<(), Error> {
        match wake {
            Wake::Nothing => {}
            Wake::Input(input) => self.feed(input),
            Wake::AttemptChanged(attempt) => {
                self.feed(Input::AttemptChanged(attempt));
                self.await_attempt_change();
            }
            Wake::Scanned(inventory) => {
                if let Some(inventory) = inventory {
                    self.feed(Input::Scanned(inventory));
                }
                self.await_scan();
            }
            Wake::Connected(connection) => self.connected(connection?),
            Wake::Delivered(delivered) => {
                let (reader, delivery) = delivered?;
                self.delivered(reader, delivery);
            }
            Wake::Committed(writer, result) => self.committed(writer, &result)?,
            Wake::Heartbeat(reply) => {
                if let Some(link) = &mut self.link {
                    link.heartbeat_finished(reply, &self.pending)?;
                }
                if let Some(reply) = reply {
                    self.feed(Input::Heartbeat(reply));
                }
            }
            Wake::Checkpointed { store, succeeded } => {
                if let Some(storage) = &mut self.storage {
                    storage.checkpointed(store, succeeded);
                }
            }
            Wake::Request(requests, message, caller) => {
                self.server.handle(requests, message, caller, &mut self.core, &self.pending);
                // The request may have changed the core, which then has effects to hand out.
                self.feed(Input::Timer);
            }
            Wake::LogRead(read) => self.server.read_log(read, &self.core, &self.pending),
            Wake::SampleDue => self.server.sample_usage(&self.core, &self.pending),
            Wake::Replied => self.server.replied(),
            Wake::MetaChanged(requests, file) => {
                let info = NodeInfo { meta: file.meta.merged(), ..self.core.info().clone() };
                self.feed(Input::NodeInfoChanged(Arc::new(info)));
                self.server.meta_changed(requests, *file, &self.pending);
            }
        }
        Ok(())
    }

    /// Gives the core an input, and begins the effects that follow from it.
    fn feed(&mut self, input: Input) {
        let mut executor = Executor {
            runtime: &self.runtime,
            hooks: &mut self.hooks,
            storage: self.storage.as_mut(),
            link: self.link.as_ref(),
            pending: &self.pending,
        };
        for effect in self.core.handle(input, Now::read()) {
            executor.begin(effect);
        }
    }

    fn connected(&mut self, connection: Connection) {
        if connection.is_rewound {
            self.core.mark_log_rewound();
        }
        let epoch = connection.log.epoch();
        Server::listen(self.node, connection.bus.clone(), &self.pending);
        self.link = Some(Link::new(self.node, self.actor.clone(), connection, &self.pending));
        self.feed(Input::Connected(epoch));
    }

    fn delivered(&mut self, reader: Box<dyn Reader>, Delivery { entries, cursor }: Delivery) {
        let was_synced = self.core.is_synced();
        for mut entry in entries {
            (self.filter)(&mut entry);
            self.feed(Input::Entry(entry));
            self.mark_orders_changed();
        }
        if !was_synced && self.core.is_synced() && self.storage.is_some() {
            tracing::info!(node = %self.node, "the node is ready");
        }
        if let Some(link) = &mut self.link {
            link.await_orders(reader, cursor, &self.pending);
        }
    }

    fn committed(&mut self, writer: Box<Writer>, result: &Result<Commit, CommitError>) -> Result<(), Error> {
        let Some(input) = self.link.as_mut().and_then(|link| link.committed(writer, result, &self.pending)) else {
            return Ok(());
        };
        if matches!(input, Input::Appended(_)) {
            // The core drops an alloc's order once the alloc's end is in the log.
            self.mark_orders_changed();
        }
        self.feed(input);
        match result {
            Err(error) if !error.cause().is_transient() => Err(error.cause().clone().into()),
            _ => Ok(()),
        }
    }

    fn mark_orders_changed(&mut self) {
        if let Some(storage) = &mut self.storage {
            storage.mark_orders_changed();
        }
    }

    fn await_attempt_change(&self) {
        let runtime = Arc::clone(&self.runtime);
        self.pending.push(async move { Wake::AttemptChanged(runtime.next_update().await) });
    }

    fn await_scan(&self) {
        if let Some(storage) = &self.storage {
            self.pending.push(storage.next_scan(Arc::clone(&self.runtime)).map(Wake::Scanned));
        }
    }

    fn update_health(&self) {
        let Some(health) = self.health.as_ref().filter(|health| !health.is_closed()) else { return };
        health.send_replace(AgentHealth {
            connected: self.link.is_some(),
            reporting: self.link.as_ref().is_some_and(|link| !link.is_failing),
            has_heartbeat_reply: self.link.as_ref().is_some_and(|link| link.has_heartbeat_reply),
            synced: self.core.is_synced(),
            disk_full: self.core.is_disk_full(),
            live_allocs: self.core.live_allocs(),
        });
    }
}
