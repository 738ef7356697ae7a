//! Works out what one job needs, from nothing but how things stand.
//!
//! This file deals with what is true of any alloc: its node is gone, or nobody wants it. `group` then brings each group
//! that is wanted to its count and version.

mod group;
mod in_place;
mod orders;
mod reschedule;
mod slots;

use std::collections::BTreeMap;

use orch_events::alloc::{LossCause, Resources, StopCause};
use orch_events::eval::Trigger;
use orch_events::{AllocId, Entropy, Incarnation, Name, NodeId, Timestamp};
use orch_projections::Cluster;
use orch_projections::cluster::{Alloc, Desire, Job};

use self::group::GroupPlanner;
use self::orders::Orders;
use crate::core::round::Round;
use crate::fleet::{Fleet, Placer};

pub(crate) struct Planning<'a, 'r> {
    pub cluster: &'a Cluster,
    pub fleet: &'a mut Fleet,
    pub round: &'a mut Round<'r>,
    pub entropy: &'a mut Entropy,
    pub now: Timestamp,
}

/// What an orphan finding demands for an alloc, whatever the rest of planning thinks of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Stop,
    Lose,
}

/// What calls for the job's next plan, besides a change to the job or the end of one of its allocs.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Watch {
    /// The round was full.
    pub unfinished: bool,
    pub alarm: Option<Timestamp>,
    /// A node that comes, goes or changes.
    pub nodes: bool,
    /// A node that gains room for any of these.
    pub room: Vec<Resources>,
}

pub(crate) fn plan(
    Planning { cluster, fleet, round, entropy, now }: Planning,
    incarnation: Incarnation,
    unasked: &Trigger,
    verdicts: &BTreeMap<AllocId, Verdict>,
) -> Watch {
    let mut watch = Watch::default();
    let Some(family) = cluster.family(incarnation) else { return watch };
    let job = cluster.incarnation(incarnation).map(AsRef::as_ref);
    let open = cluster.open_evals(incarnation).map(AsRef::as_ref).collect();
    let mut orders = Orders::new(round, (family.job.clone(), incarnation, job.map(Job::version)), open, entropy);

    let mut groups: BTreeMap<&Name, Vec<&Alloc>> = BTreeMap::new();
    let mut staying: BTreeMap<Name, BTreeMap<NodeId, u32>> = BTreeMap::new();
    for alloc in cluster.allocs_of(incarnation) {
        let name = &alloc.placement.group;
        groups.entry(name).or_default().push(alloc);
        if alloc.is_live() {
            dismiss_if_due(cluster, job, alloc, verdicts.get(&alloc.id()), &mut orders);
            if alloc.stop.is_none() && !orders.has_dismissed(alloc) {
                *staying.entry(name.clone()).or_default().entry(alloc.node()).or_default() += 1;
            }
        }
    }

    if let Some(job) = job.filter(|job| !job.is_stopped()) {
        watch.nodes = job.spec().kind.runs_on_every_node();
        for group in &job.spec().groups {
            let placer = Placer::new(fleet, cluster, job.spec(), group, &staying);
            let planner =
                GroupPlanner { cluster, job, group, placer, orders: &mut orders, watch: &mut watch, entropy, now };
            let copies = planner.plan(groups.remove(&group.name).unwrap_or_default());
            staying.insert(group.name.clone(), copies);
        }
    }
    watch.unfinished = orders.finish(unasked, entropy);
    watch
}

fn dismiss_if_due(cluster: &Cluster, job: Option<&Job>, alloc: &Alloc, verdict: Option<&Verdict>, orders: &mut Orders) {
    if cluster.node(alloc.node()).is_none_or(|node| node.is_down()) {
        orders.lose(alloc, LossCause::NodeDown);
    } else if verdict == Some(&Verdict::Lose) {
        orders.lose(alloc, LossCause::NodeUnresponsive);
    } else if let Some((cause, skip_shutdown_delay)) = reason_to_stop(job, alloc) {
        orders.stop(alloc, cause, skip_shutdown_delay);
    } else if verdict == Some(&Verdict::Stop) {
        orders.stop(alloc, StopCause::Orphaned, false);
    }
}

/// Why nobody wants the alloc, and whether its stop skips the shutdown delay.
fn reason_to_stop(job: Option<&Job>, alloc: &Alloc) -> Option<(StopCause, bool)> {
    let Some(job) = job else { return Some((StopCause::JobPurged, false)) };
    match job.latest.desire {
        Desire::Stop { purge: true, skip_shutdown_delay } => Some((StopCause::JobPurged, skip_shutdown_delay)),
        Desire::Stop { purge: false, skip_shutdown_delay } => Some((StopCause::JobStopped, skip_shutdown_delay)),
        Desire::Run if job.spec().group(&alloc.placement.group).is_none() => Some((StopCause::GroupRemoved, false)),
        Desire::Run => alloc.stop_request.map(|request| (StopCause::Requested, request.skip_shutdown_delay)),
    }
}
