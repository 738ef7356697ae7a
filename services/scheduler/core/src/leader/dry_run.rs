//! What would be done for a job, were it registered, however many rounds that took. Nothing comes of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::eval::{Trigger, Waiting};
use orch_model::job::{JobSpec, JobVersion};
use orch_model::live::{DryRun, Forecast};
use orch_model::record::{Role, Stamp};
use orch_model::{Entropy, Name, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Desire, Job, Revision};

use super::drains::Drains;
use crate::Config;
use crate::fleet::Fleet;
use crate::plan::{self, Matter, Planning};
use crate::round::Round;

/// It needs nothing but the view, so a standby can answer as well as the active scheduler.
pub fn dry_run(
    config: &Config,
    cluster: &Cluster,
    DryRun { definition, stop, .. }: DryRun,
    now: Timestamp,
) -> Forecast {
    let (key, incarnation, actor) = (definition.job.clone(), definition.incarnation, Role::Scheduler.named("dry run"));
    let desire = if stop { Desire::Stop { purge: false, skip_shutdown_delay: false } } else { Desire::Run };
    let known = cluster.incarnation(incarnation).and_then(|job| job.revision(definition.version));
    let may_wait = !stop && !definition.spec.is_parent() && known.is_none_or(|revision| !revision.may_start());
    // What is shown is what the job does once nothing holds it, and for a parent that is what each child does.
    let spec = JobSpec { periodic: None, parameterized: None, ..definition.spec.clone() };
    let definition = Arc::new(JobVersion { spec, ..JobVersion::clone(&definition) });
    let (submitted, stable, released) = (Stamp::default(), false, true);
    let latest =
        Revision { definition, desire, submitted, actor: actor.clone(), stable, released, source: None, tag: None };
    let job = Job { created: Default::default(), latest, earlier: BTreeMap::new() };

    let mut fleet = Fleet::default();
    for node in cluster.nodes(..) {
        fleet.refresh(node.id, Some(node));
    }
    let (round, entropy) = (&mut Round::dry(cluster, actor), &mut Entropy::from_seed(0));
    let matter = Matter {
        key: &key,
        incarnation,
        job: Some(&job),
        unasked: &Trigger::JobRegistered,
        verdicts: &BTreeMap::new(),
    };
    let planning = Planning {
        cluster,
        fleet: &mut fleet,
        round,
        entropy,
        now,
        lost_after: config.lost_after,
        drains: &Drains::default(),
        confirms: &|_| true,
        tells_of_silence: false,
    };
    let (_, mut forecast) = plan::plan(planning, &matter);
    let unmet = if may_wait { plan::unmet_dependencies(cluster, &job) } else { Vec::new() };
    forecast.waiting.extend(unmet.into_iter().map(|reason| Waiting { group: Name::default(), count: 0, reason }));
    forecast
}
