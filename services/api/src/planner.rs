//! Runs the scheduler's forecasts and rebalance plans, each on a copy of the state and a thread of its own.
//!
//! They run in the api service, which has the past at hand, so that no real placement ever waits for one. This crate
//! does not depend on the scheduler: the program hands it the two pure functions, as a [`Planner`].

use std::ops::ControlFlow;
use std::sync::Arc;

use orch_model::forecast::{Forecast, ForecastError, Observer, Progress, Scenario};
use orch_model::rebalance::{Consent, RebalancePlan};
use orch_model::{Index, JobKey};
use orch_replica::history::Moment;
use orch_runtime::{Meter, lower_thread_priority};
use orch_state::Cluster;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::peer::Client;
use crate::{Api, limits};

/// The scheduler's functions of the same names.
#[derive(Debug, Clone, Copy)]
pub struct Planner {
    pub forecast: fn(Cluster, &Scenario, Observer) -> Result<Forecast, ForecastError>,
    pub plan_rebalance: fn(Cluster, &[JobKey], Consent, Observer) -> Result<RebalancePlan, ForecastError>,
}

/// Runs `work` on a copy of `past`, or of the present, once it is the client's turn. Also returns the copy's index. The
/// work is cancelled if the future is dropped.
pub(crate) async fn run_on_copy<T: Send + 'static>(
    api: &Api,
    client: Client,
    past: Option<Arc<Moment>>,
    meter: Meter,
    work: impl FnOnce(Planner, Cluster, Observer) -> Result<T, ForecastError> + Send + 'static,
) -> Result<(Index, T)> {
    let planner = api.config.planner.ok_or(Error::Unsupported("a forecast in this program"))?;
    let overloaded = || Error::Overloaded("forecasts");
    meter.begin("waiting for its turn", 1);
    let permit = timeout(limits::FORECAST_QUEUE_TIME, api.forecasts.acquire(client)).await.map_err(|_| overloaded())?;
    let replica = api.replica.clone();
    let (done, result) = oneshot::channel();
    let thread = std::thread::Builder::new().name("orch-forecast".into()).spawn(move || {
        // The priority is lowered only after the copy, because the fold waits while the view is locked.
        let cluster = past.map_or_else(|| replica.read().cluster.clone(), |past| past.view.cluster.clone());
        lower_thread_priority();
        let index = cluster.changes().index;
        let outcome = work(planner, cluster, &mut |Progress { stage, done: so_far, total }| {
            meter.begin(stage, total);
            meter.set(so_far);
            if done.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        drop(permit);
        drop(done.send(outcome.map(|found| (index, found))));
    });
    thread.map_err(|_| overloaded())?;
    let outcome = timeout(limits::FORECAST_TIME, result).await.map_err(|_| Error::ForecastTooLong)?;
    Ok(outcome.map_err(Error::bug)??)
}
