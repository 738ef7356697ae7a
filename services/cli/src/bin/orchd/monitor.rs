//! Serves health and metrics for the scheduler, gc and nodes, at the same paths as the api service does.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use orch_api::health::Health;
use orch_api::metrics::{CONTENT_TYPE, ControlMetrics, Exposition};
use orch_model::Name;
use orch_replica::Replica;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::access::is_loopback;
use crate::flags;
use crate::supervisor::Supervisor;

const STARTING: &str = "it is starting, and is waiting for NATS and its log";
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// Holds the process's replica once the log is open.
pub type ReplicaSlot = Arc<OnceLock<Replica>>;

#[derive(Clone)]
pub enum MonitoredService {
    /// With this scheduler's name, to compare with that of the elected one.
    Scheduler(ReplicaSlot, Name),
    Gc(ReplicaSlot),
    Node(watch::Receiver<orch_node::AgentHealth>),
}

/// Starts the HTTP server, if `--http` was given.
pub async fn start(
    flags: flags::Monitor,
    monitored: MonitoredService,
    supervisor: &mut Supervisor,
) -> anyhow::Result<()> {
    let Some(address) = flags.http else { return Ok(()) };
    ensure!(
        flags.public_metrics || is_loopback(address),
        "whoever reaches {address} could read health and metrics, with no token; add --public-metrics to allow that"
    );
    let listener = bind(address).await?;
    let router = Router::new()
        .route("/v1/agent/health", get(health))
        .route("/v1/metrics", get(metrics))
        .route("/metrics", get(metrics))
        .fallback(async || (StatusCode::NOT_FOUND, "this is no api service; it has /v1/agent/health and /metrics\n"))
        .with_state(monitored);
    supervisor.start("health and metrics", async |shutdown| {
        shutdown.run_until_cancelled(axum::serve(listener, router).into_future()).await.unwrap_or(Ok(()))
    });
    Ok(())
}

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let advice = || format!("cannot listen on {address}; choose another address with --http");
    TcpListener::bind(address).await.with_context(advice)
}

async fn health(State(monitored): State<MonitoredService>) -> Response {
    match &monitored {
        MonitoredService::Scheduler(slot, _) | MonitoredService::Gc(slot) => {
            control_health(slot).await.respond("server")
        }
        MonitoredService::Node(agent) => {
            node_problem(&agent.borrow()).map_or(Health::of(&[]), Health::failing).respond("client")
        }
    }
}

async fn control_health(slot: &ReplicaSlot) -> Health {
    let Some(replica) = slot.get() else { return Health::failing(STARTING) };
    let health = Health::of(&replica.faults().await);
    if health.is_failing() {
        return health;
    }
    match timeout(CATCH_UP_TIMEOUT, replica.catch_up()).await {
        Ok(Ok(())) => health,
        Ok(Err(error)) => Health::failing(error.to_string()),
        Err(_) => Health::failing("it has not caught up with the log"),
    }
}

fn node_problem(agent: &orch_node::AgentHealth) -> Option<&'static str> {
    let checks = [
        (agent.connected, STARTING),
        (!agent.disk_full, "its disk is full, so it takes no new allocs"),
        (agent.reporting, "its reports do not reach the log"),
        (agent.has_heartbeat_reply, "no scheduler answers its heartbeats"),
        (agent.synced, "it is waiting for its sync"),
    ];
    checks.into_iter().find(|&(is_ok, _)| !is_ok).map(|(_, problem)| problem)
}

async fn metrics(State(monitored): State<MonitoredService>) -> Response {
    let page = match &monitored {
        MonitoredService::Scheduler(slot, name) => {
            let (mut page, leader) = control_metrics("scheduler", slot).await;
            page.flag("scheduler_active", "Whether this scheduler is the elected one.", leader.as_ref() == Some(name));
            page
        }
        MonitoredService::Gc(slot) => control_metrics("gc", slot).await.0,
        MonitoredService::Node(agent) => node_metrics(&agent.borrow()),
    };
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], page.finish()).into_response()
}

/// Returns a control service's metrics, and the name of the elected scheduler.
async fn control_metrics(service: &'static str, slot: &ReplicaSlot) -> (Exposition, Option<Name>) {
    let mut page = Exposition::new(service);
    let Some(replica) = slot.get() else {
        page.flag("log_up", "Whether the log answered.", false);
        return (page, None);
    };
    let measured = ControlMetrics::measure(replica, replica.faults().await).await;
    measured.expose(&mut page);
    (page, measured.counts.leader)
}

fn node_metrics(agent: &orch_node::AgentHealth) -> Exposition {
    let mut page = Exposition::new("node");
    page.flag("node_reporting", "Whether the node's last report reached the log.", agent.reporting);
    page.flag("node_heard", "Whether a scheduler answered the node's last heartbeat.", agent.has_heartbeat_reply);
    page.flag("node_synced", "Whether the node is known to have all its orders.", agent.synced);
    page.flag("node_disk_full", "Whether the node refuses allocs because its disk is full.", agent.disk_full);
    page.gauge("node_allocs", "The node's allocs that have not ended.", agent.live_allocs);
    page
}
