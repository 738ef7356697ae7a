//! The api service: Nomad's HTTP API on orch's log.
//!
//! A write becomes a command. `orch_api_core` computes its events, and a single task commits them. A read is a function
//! of the folded cluster state, returned as Nomad's JSON. [`routes::table`] lists every route, and
//! `docs/reference/api.md` describes them for users.

pub mod access;
mod audit;
mod catalog;
mod connections;
mod console;
mod consul;
mod diff;
pub mod dns;
mod error;
mod filter;
pub mod health;
mod http;
mod keyring;
mod lanes;
pub mod limits;
pub mod listener;
mod local;
pub mod metrics;
mod node_rpc;
mod nomad;
mod past;
mod peer;
mod planner;
mod remote;
pub mod routes;
mod scan;
mod wakeups;
mod why;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{OptionFuture, join_all};
use orch_api_writer::audit::{Appender, Trail};
use orch_model::Name;
use orch_replica::Replica;
use orch_rpc::Bus;
use orch_runtime::FairSemaphore;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::connections::ConnectionLimits;
use crate::dns::Dns;
use crate::error::CatchUpError;
use crate::http::body_budget::BodyBudget;
use crate::keyring::KeyringState;
use crate::lanes::Lanes;
use crate::listener::Listener;
pub use crate::local::Local;
use crate::past::Past;
use crate::peer::{Client, Peers};
pub use crate::planner::Planner;
use crate::routes::events::SharedLogTail;
use crate::routes::stream::Hub;
use crate::wakeups::Wakeups;
use crate::writer::{CommandQueue, Committer};

#[derive(Debug, Clone)]
pub struct Config {
    /// The service's name in the records that it writes on its own behalf.
    pub name: Name,
    pub region: Name,
    /// The names that a request's `Host` header may have, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    pub access: access::Settings,
    /// Without this, the routes for forecasts and rebalance plans are refused.
    pub planner: Option<Planner>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "api".into(),
            region: "global".into(),
            allowed_hosts: Vec::new(),
            access: Default::default(),
            planner: None,
        }
    }
}

/// The state that all requests share.
struct Api {
    config: Config,
    /// This process's copy of the cluster's state, which follows the log.
    replica: Replica,
    /// Requests to other processes, over NATS.
    bus: Bus,
    commands: CommandQueue,
    trail: Trail,
    /// The earliest time at which a read of the audit trail may append the repeats that are counted.
    next_flush: Mutex<Instant>,
    keys: KeyringState,
    /// Whether the view has caught up with the log at least once since this service started.
    has_caught_up: AtomicBool,
    /// The blocking queries that are waiting.
    wakeups: Wakeups,
    /// The cache for reads of the past.
    past: Past,
    /// What the subscribers of `/v1/event/stream` share.
    hub: Hub,
    /// What the subscribers of `/v1/orch/events` share.
    log_tail: SharedLogTail,
    /// One permit for each open stream.
    streams: FairSemaphore<Client>,
    /// One permit for each running backup, verification or recovery.
    archive_scans: Arc<Semaphore>,
    /// One permit for each running forecast or rebalance plan.
    forecasts: FairSemaphore<Client>,
    bodies: BodyBudget,
    /// Runs the parsing of bodies, job files and policies, and the diffing of jobs.
    parsers: Lanes,
    /// Runs the filtering and sorting of lists.
    filters: Lanes,
    shutdown: CancellationToken,
}

impl Api {
    /// Waits until the view holds every write that was acknowledged before this call. It retries during a short outage,
    /// such as a reconnection to another NATS server.
    async fn catch_up(&self) -> Result<(), CatchUpError> {
        let start = Instant::now();
        loop {
            match timeout_at(start + limits::CATCH_UP_TIME, self.replica.catch_up())
                .await
                .map_err(|_| CatchUpError::Behind)?
            {
                Err(error) if error.is_transient() && start.elapsed() < limits::READ_RETRY_TIME => {
                    sleep(limits::OUTAGE_PAUSE).await;
                }
                result => return Ok(result.inspect(|()| self.has_caught_up.store(true, Ordering::Relaxed))?),
            }
        }
    }
}

/// The optional listeners for Consul's clients.
#[derive(Default)]
pub struct Discovery {
    pub consul: Option<Listener>,
    pub dns: Option<Dns>,
}

pub struct Service {
    api: Arc<Api>,
    discovery: Discovery,
    committer: Committer,
    appender: Appender,
}

impl Service {
    /// Creates the service. The caller must run the task that keeps `replica` following the log.
    pub fn new(config: Config, replica: Replica, bus: Bus, shutdown: CancellationToken) -> Self {
        let (commands, committer) = CommandQueue::new(&config, replica.clone());
        let (trail, appender) = audit::open(&config, replica.clone());
        let api = Arc::new(Api {
            keys: KeyringState::new(&config.access),
            has_caught_up: AtomicBool::new(false),
            config,
            past: Past::new(replica.history().clone()),
            hub: Hub::default(),
            replica,
            bus,
            commands,
            trail,
            next_flush: Mutex::new(Instant::now()),
            wakeups: Wakeups::default(),
            log_tail: SharedLogTail::default(),
            streams: limits::STREAMS.semaphore(),
            archive_scans: Arc::new(Semaphore::new(limits::ARCHIVE_SCANS)),
            forecasts: limits::FORECASTS.semaphore(),
            bodies: BodyBudget::default(),
            parsers: Lanes::new("requests to parse", limits::PARSERS),
            filters: Lanes::new("lists to filter or sort", limits::FILTERS),
            shutdown,
        });
        Self { api, committer, appender, discovery: Discovery::default() }
    }

    #[must_use]
    pub fn with_discovery(self, discovery: Discovery) -> Self {
        Self { discovery, ..self }
    }

    pub fn local(&self) -> Local {
        Local(Arc::clone(&self.api))
    }

    /// Serves until the shutdown, and then gives the requests in flight [`limits::SHUTDOWN_GRACE`] to finish.
    pub async fn serve(self, listener: Listener) {
        let Self { api, committer, appender, discovery: Discovery { consul, dns } } = self;
        let shutdown = &api.shutdown;
        let connection_limits = ConnectionLimits::per_listener(1 + usize::from(consul.is_some()));
        let listeners = [(listener, routes::router(&api))]
            .into_iter()
            .chain(consul.map(|listener| (listener, consul::router(&api))));
        let peers = Peers::of_this_host().unwrap_or_else(|reason| {
            if !api.config.access.acl {
                tracing::warn!("isolated tasks on this host can use the API like any user, since {reason}; use --acl");
            }
            Peers::default()
        });
        let serving = join_all(listeners.map(|(listener, router)| {
            connections::serve(listener, router, connection_limits, &peers, shutdown.clone())
        }));
        let serving_dns = OptionFuture::from(dns.map(|dns| dns.serve(&api)));
        let grace_expired = async {
            shutdown.cancelled().await;
            tokio::time::sleep(limits::SHUTDOWN_GRACE).await;
        };
        let mut appending = Box::pin(appender.run());
        tokio::select! {
            _ = serving => {}
            () = &mut appending => {}
            () = grace_expired => tracing::warn!("some requests did not finish before the shutdown"),
            () = committer.run() => {}
            Some(()) = serving_dns => {}
            () = node_rpc::serve(&api) => {}
            () = keyring::upkeep::run(&api) => {}
            () = api.past.evict_unused() => {}
            () = api.hub.run(&api.replica) => {}
            () = api.log_tail.run(api.replica.history()) => {}
            () = api.wakeups.dispatch(&api.replica) => {}
        }
        // What the log does not take now stays on disk for the next run.
        tokio::select! {
            _ = api.trail.flush() => {}
            () = appending => {}
        }
    }
}
