//! What the first plan for a job would be, were it registered. Nothing comes of it.

use std::collections::BTreeMap;

use orch_events::eval::Trigger;
use orch_events::live::{DryRun, Forecast};
use orch_events::record::{Role, Stamp};
use orch_events::{Entropy, Timestamp};
use orch_projections::Cluster;
use orch_projections::cluster::{Desire, Job, Revision};

use super::round::Round;
use crate::fleet::Fleet;
use crate::plan::{self, Matter, Planning};

/// It needs nothing but the view, so a standby can answer as well as the active scheduler.
pub fn dry_run(cluster: &Cluster, DryRun { definition, stop, .. }: DryRun, now: Timestamp) -> Forecast {
    let (key, incarnation, actor) = (definition.job.clone(), definition.incarnation, Role::Scheduler.named("dry run"));
    let desire = if stop { Desire::Stop { purge: false, skip_shutdown_delay: false } } else { Desire::Run };
    let (submitted, stable, released) = (Stamp::default(), false, false);
    let latest = Revision { definition, desire, submitted, actor: actor.clone(), stable, released, source: None };
    let job = Job { created: Default::default(), latest, earlier: BTreeMap::new() };

    let mut fleet = Fleet::default();
    for node in cluster.nodes(..) {
        fleet.refresh(node.id, Some(node));
    }
    let (round, entropy) = (&mut Round::new(cluster, actor), &mut Entropy::from_seed(0));
    let matter = Matter {
        key: &key,
        incarnation,
        job: Some(&job),
        unasked: &Trigger::JobRegistered,
        verdicts: &BTreeMap::new(),
    };
    plan::plan(Planning { cluster, fleet: &mut fleet, round, entropy, now }, &matter).1
}
