//! Serves the dry runs of `job plan`. A dry run is *costly* if it would hold the lock on the view for too long. Costly
//! dry runs go one at a time on a copy of the view, so they delay only each other.

use std::time::Duration;

use futures_util::StreamExt;
use orch_model::Timestamp;
use orch_model::live::{DryRun, DryRunResult};
use orch_replica::Replica;
use orch_rpc::{Caller, Requests};
use orch_runtime::blocking;
use orch_scheduler_core::{Config, dry_run, is_costly_to_dry_run};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::COSTLY_PLAN_PAUSE_FACTOR;

/// How long a dry run waits for the view to catch up, or for its turn. The client has given up by then.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How many dry runs may be running or waiting.
const MAX_CONCURRENT: usize = 1_024;

/// The locks that let one cheap and one costly dry run go at a time.
struct Locks {
    cheap: Mutex<()>,
    /// This holds the time at which the next costly dry run may begin.
    costly: Mutex<Instant>,
}

pub(super) async fn serve(config: &Config, replica: &Replica, requests: Requests<DryRun>) {
    let locks = &Locks { cheap: Mutex::new(()), costly: Mutex::new(Instant::now()) };
    let serve_one = |(request, caller): (DryRun, Caller<DryRun>)| async move {
        let responder = caller.responder(&request);
        if let Some(forecast) = forecast(config, replica, locks, request).await {
            responder.reply(&forecast).await.ok();
        }
    };
    requests.for_each_concurrent(MAX_CONCURRENT, serve_one).await;
}

async fn forecast(config: &Config, replica: &Replica, locks: &Locks, request: DryRun) -> Option<DryRunResult> {
    timeout(TIMEOUT, replica.reach(request.as_of)).await.ok()?;
    let is_costly = {
        let cluster = &replica.read().cluster;
        let allocs = cluster.family(request.definition.incarnation).map_or(0, |family| family.allocs.len());
        is_costly_to_dry_run(cluster, &request.definition.spec, allocs)
    };
    let config = config.clone();
    let replica = replica.clone();
    if !is_costly {
        let _guard = locks.cheap.lock().await;
        return Some(blocking(move || dry_run(&config, &replica.read().cluster, request, Timestamp::now())).await);
    }
    let mut not_before = timeout(TIMEOUT, locks.costly.lock()).await.ok()?;
    sleep_until(*not_before).await;
    let began = Instant::now();
    let forecast = blocking(move || {
        let copy = replica.read().cluster.clone();
        dry_run(&config, &copy, request, Timestamp::now())
    });
    let forecast = forecast.await;
    *not_before = Instant::now() + began.elapsed() * COSTLY_PLAN_PAUSE_FACTOR;
    Some(forecast)
}
