//! Forecasts: what the scheduler would do in a scenario, and which moves would rebalance a cluster.
//!
//! Both work on a copy of the cluster, and fold real events into it. Their time is taken from the cluster and their
//! seed is fixed, so the same cluster and question always give the same answer.
//!
//! - `sandbox` holds the copy, and appends to it.
//! - `scenario` turns a scenario into events.
//! - `run` lets the scheduler come to rest, on the `ideal_nodes`.
//! - `comparison` tells what differs in the end, and `contest` where that depends on timing.
//! - `rebalance` plans a rebalance.

mod comparison;
mod contest;
mod ideal_nodes;
mod rebalance;
mod run;
mod sandbox;
mod scenario;

use orch_model::forecast::{Forecast, ForecastError, Observer, Scenario};
use orch_state::Cluster;

use self::comparison::Baseline;
pub use self::rebalance::plan_rebalance;
use self::run::{Run, Stage};
use self::sandbox::Sandbox;
use self::scenario::ResolvedScenario;

/// Tells how the cluster would differ once the scheduler has come to rest after `scenario`.
///
/// The work that is under way is finished first, so that it does not count as an effect of the scenario.
pub fn forecast(cluster: Cluster, scenario: &Scenario, observer: Observer) -> Result<Forecast, ForecastError> {
    let scenario = ResolvedScenario::new(&cluster, scenario)?;
    let mut run = Run::new(Sandbox::new(cluster), observer);
    let under_way = run.settle(Stage::WorkUnderWay)?;

    let baseline = Baseline::of(&run.sandbox.cluster);
    let expected_orders = scenario.apply(&mut run.sandbox)?;
    let orders = run.settle(Stage::Scenario { expected_orders })?;

    let cluster = &run.sandbox.cluster;
    let (mut groups, changes) = baseline.compare(cluster, &orders, &scenario.job_keys());
    contest::mark_contested(cluster, &orders, &mut groups);
    Ok(Forecast {
        nodes: scenario.fates(cluster),
        added_like: scenario.added_like(),
        under_way: (under_way.placed.len() + under_way.ended.len()) as u64,
        groups,
        changes,
    })
}
