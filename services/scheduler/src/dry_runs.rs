//! Answers `job plan`. Costly dry runs take turns on a copy of the view, so they hold up nothing but each other.

use std::time::Duration;

use futures_util::StreamExt;
use orch_model::Timestamp;
use orch_model::live::{DryRun, Forecast};
use orch_replica::Replica;
use orch_rpc::{Caller, Requests};
use orch_runtime::blocking;
use orch_scheduler_core::{Config, dry_run, is_costly_to_forecast};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::COSTLY_PLAN_PAUSE_FACTOR;

/// How long one waits for the view, or for its turn. Its asker has given up by then.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How many are under way or waiting at most.
const AT_ONCE: usize = 1_024;

/// One dry run of each kind is under way at a time.
struct Turns {
    cheap: Mutex<()>,
    /// It holds the time at which the next may begin.
    costly: Mutex<Instant>,
}

pub(super) async fn serve(config: &Config, replica: &Replica, requests: Requests<DryRun>) {
    let turns = &Turns { cheap: Mutex::new(()), costly: Mutex::new(Instant::now()) };
    let each = |(request, caller): (DryRun, Caller<DryRun>)| async move {
        let responder = caller.responder(&request);
        if let Some(forecast) = forecast(config, replica, turns, request).await {
            responder.reply(&forecast).await.ok();
        }
    };
    requests.for_each_concurrent(AT_ONCE, each).await;
}

async fn forecast(config: &Config, replica: &Replica, turns: &Turns, request: DryRun) -> Option<Forecast> {
    timeout(TIMEOUT, replica.reach(request.as_of)).await.ok()?;
    let is_costly = {
        let cluster = &replica.read().cluster;
        let allocs = cluster.family(request.definition.incarnation).map_or(0, |family| family.allocs.len());
        is_costly_to_forecast(cluster, &request.definition.spec, allocs)
    };
    let (config, replica) = (config.clone(), replica.clone());
    if !is_costly {
        let _turn = turns.cheap.lock().await;
        return Some(blocking(move || dry_run(&config, &replica.read().cluster, request, Timestamp::now())).await);
    }
    let mut rested = timeout(TIMEOUT, turns.costly.lock()).await.ok()?;
    sleep_until(*rested).await;
    let began = Instant::now();
    let forecast = blocking(move || {
        let copy = replica.read().cluster.clone();
        dry_run(&config, &copy, request, Timestamp::now())
    });
    let forecast = forecast.await;
    *rested = Instant::now() + began.elapsed() * COSTLY_PLAN_PAUSE_FACTOR;
    Some(forecast)
}
