//! Health and metrics for the services that have no API of their own, at the paths where the API has them.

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
use orch_api::metrics::{CONTENT_TYPE, Exposition, Vitals};
use orch_model::Name;
use orch_replica::Replica;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::access::is_loopback;
use crate::flags;
use crate::supervisor::Supervisor;

const STARTING: &str = "it is starting, and is waiting for NATS and its log";
const CATCH_UP_TIME: Duration = Duration::from_secs(5);

/// Empty until the log is open.
pub type ReplicaSlot = Arc<OnceLock<Replica>>;

#[derive(Clone)]
pub enum Watched {
    Scheduler(ReplicaSlot, Name),
    Gc(ReplicaSlot),
    Node(watch::Receiver<orch_node::Vitals>),
}

/// Does nothing without `--http`.
pub async fn start(flags: flags::Monitor, watched: Watched, supervisor: &mut Supervisor) -> anyhow::Result<()> {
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
        .with_state(watched);
    supervisor.start("health and metrics", async |shutdown| {
        shutdown.run_until_cancelled(axum::serve(listener, router).into_future()).await.unwrap_or(Ok(()))
    });
    Ok(())
}

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let advice = || format!("cannot listen on {address}; choose another address with --http");
    TcpListener::bind(address).await.with_context(advice)
}

async fn health(State(watched): State<Watched>) -> Response {
    match &watched {
        Watched::Scheduler(slot, _) | Watched::Gc(slot) => control_health(slot).await.respond("server"),
        Watched::Node(vitals) => {
            node_trouble(&vitals.borrow()).map_or(Health::of(&[]), Health::failing).respond("client")
        }
    }
}

async fn control_health(slot: &ReplicaSlot) -> Health {
    let Some(replica) = slot.get() else { return Health::failing(STARTING) };
    let health = Health::of(&replica.faults().await);
    if health.is_failing() {
        return health;
    }
    match timeout(CATCH_UP_TIME, replica.catch_up()).await {
        Ok(Ok(())) => health,
        Ok(Err(error)) => Health::failing(error.to_string()),
        Err(_) => Health::failing("it has not caught up with the log"),
    }
}

fn node_trouble(vitals: &orch_node::Vitals) -> Option<&'static str> {
    let checks = [
        (vitals.connected, STARTING),
        (!vitals.disk_full, "its disk is full, so it takes no new allocs"),
        (vitals.reporting, "its reports do not reach the log"),
        (vitals.heard, "no scheduler answers its heartbeats"),
        (vitals.synced, "it is waiting for its sync"),
    ];
    checks.into_iter().find(|&(holds, _)| !holds).map(|(_, trouble)| trouble)
}

async fn metrics(State(watched): State<Watched>) -> Response {
    let page = match &watched {
        Watched::Scheduler(slot, name) => {
            let (mut page, leader) = control_page("scheduler", slot).await;
            page.flag("scheduler_active", "Whether the last election names this one.", leader.as_ref() == Some(name));
            page
        }
        Watched::Gc(slot) => control_page("gc", slot).await.0,
        Watched::Node(vitals) => node_page(&vitals.borrow()),
    };
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], page.finish()).into_response()
}

/// With the name of the elected scheduler.
async fn control_page(service: &'static str, slot: &ReplicaSlot) -> (Exposition, Option<Name>) {
    let mut page = Exposition::new(service);
    let Some(replica) = slot.get() else {
        page.flag("log_up", "Whether the log answered.", false);
        return (page, None);
    };
    let vitals = Vitals::measure(replica, replica.faults().await).await;
    vitals.expose(&mut page);
    (page, vitals.census.leader)
}

fn node_page(vitals: &orch_node::Vitals) -> Exposition {
    let mut page = Exposition::new("node");
    page.flag("node_reporting", "Whether its last report reached the log.", vitals.reporting);
    page.flag("node_heard", "Whether a scheduler answered its last heartbeat.", vitals.heard);
    page.flag("node_synced", "Whether its orders are known to be whole.", vitals.synced);
    page.flag("node_disk_full", "Whether it takes no allocs for lack of disk.", vitals.disk_full);
    page.gauge("node_allocs", "The allocs here that have not ended.", vitals.live_allocs);
    page
}
