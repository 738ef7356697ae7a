//! `job plan`: forecasts what registering a job would do, over all the rounds that it would take. It appends nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::eval::{Trigger, Waiting};
use orch_model::job::{JobSpec, JobVersion};
use orch_model::live::{DryRun, DryRunResult};
use orch_model::record::{Role, Stamp};
use orch_model::{Actor, Entropy, Index, Name, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Desire, Job, Revision};

use crate::Config;
use crate::placement::Fleet;
use crate::reconcile::{DrainDeadlines, Environment, JobToReconcile, Mode, reconcile, unmet_dependencies};
use crate::round::Round;

/// A dry run needs nothing but the view, so a standby scheduler can do it as well as the active one.
pub fn dry_run(config: &Config, cluster: &Cluster, request: DryRun, now: Timestamp) -> DryRunResult {
    let DryRun { definition, stop, .. } = request;
    let actor = Role::Scheduler.named("dry run");
    let job = runnable_job(&definition, Desire::from_stop_flag(stop), actor.clone());

    let mut fleet = Fleet::of(cluster);
    let env = Environment {
        cluster,
        fleet: &mut fleet,
        entropy: &mut Entropy::from_seed(0),
        now,
        lost_after: config.lost_after,
        drain_deadlines: &DrainDeadlines::default(),
        // A dry run asks no node, and treats every running alloc as confirmed.
        confirmed_by_node: &|_| true,
        confirmation_is_overdue: false,
        mode: Mode::Real,
    };
    let target = JobToReconcile {
        key: job.key(),
        incarnation: job.incarnation(),
        job: Some(&job),
        trigger: &Trigger::JobRegistered,
        repairs: &BTreeMap::new(),
    };
    let mut forecast = reconcile(env, &mut Round::for_dry_run(cluster, actor), &target).forecast;

    let stored = cluster.incarnation(definition.incarnation).and_then(|job| job.revision(definition.version));
    if !stop && !definition.spec.is_parent() && stored.is_none_or(|revision| !revision.may_start()) {
        // The whole job waits, so the entries name no group and count no allocs.
        let unmet = unmet_dependencies(cluster, &job).into_iter();
        forecast.waiting.extend(unmet.map(|reason| Waiting { group: Name::default(), count: 0, reason }));
    }
    forecast
}

/// Builds the job as it would run once its dependencies are met. For a periodic or parameterized job, that is what each
/// of its children would run.
fn runnable_job(definition: &JobVersion, desire: Desire, actor: Actor) -> Job {
    let spec = JobSpec { periodic: None, parameterized: None, ..definition.spec.clone() };
    let latest = Revision {
        definition: Arc::new(JobVersion { job: definition.job.clone(), spec, ..*definition }),
        desire,
        submitted: Stamp::default(),
        actor,
        stable: false,
        released: true,
        source: None,
        tag: None,
    };
    Job { created: Index::ZERO, latest, earlier: BTreeMap::new() }
}
