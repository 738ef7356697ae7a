//! Works out what one job needs, from nothing but how things stand.
//!
//! `admission` says which version of it is to run, if any.
//! `triage` deals with what is true of any alloc: its node is gone, or nobody wants it. `group` then brings each group
//! that is wanted to its count and version, as fast as `deployment` allows.

mod admission;
mod deployment;
mod filler;
mod group;
mod holders;
mod in_place;
mod orders;
mod pace;
mod reschedule;
mod slots;
mod triage;
mod vacancies;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::Resources;
use orch_model::eval::{Trigger, WaitReason};
use orch_model::live::Forecast;
use orch_model::{AllocId, Entropy, Incarnation, JobKey, Name, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job};

use self::admission::Admission;
pub(crate) use self::admission::unmet_dependencies;
use self::orders::Orders;
pub(crate) use self::triage::has_ordinary_allocs;
use crate::fleet::{Fleet, Staying};
use crate::leader::drains::Drains;
use crate::round::Round;

pub(crate) struct Planning<'a, 'r> {
    pub cluster: &'a Cluster,
    pub fleet: &'a mut Fleet,
    pub round: &'a mut Round<'r>,
    pub entropy: &'a mut Entropy,
    pub now: Timestamp,
    /// How long the allocs of a node that is down are waited for, unless their job says.
    pub lost_after: Duration,
    pub drains: &'a Drains,
    /// Whether the alloc's node has just confirmed what the view says of it.
    pub confirms: &'a dyn Fn(&Alloc) -> bool,
    /// Whether a wait for such a confirmation has lasted long enough to be written down.
    pub tells_of_silence: bool,
}

/// The job to plan for. For a dry run, `job` is one that the cluster does not hold.
pub(crate) struct Matter<'a> {
    pub key: &'a JobKey,
    pub incarnation: Incarnation,
    /// `None` when it has been collected, and an alloc or an eval is left.
    pub job: Option<&'a Job>,
    /// What its eval says, if a plan comes of it and nobody had asked for one.
    pub unasked: &'a Trigger,
    pub verdicts: &'a BTreeMap<AllocId, Verdict>,
}

/// What an orphan finding demands for an alloc, whatever the rest of planning thinks of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Stop,
    Lose,
}

/// What calls for the job's next plan, besides a change to the job, or the health or end of one of its allocs.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Watch {
    /// The round was full, or this plan has made the next one possible.
    pub unfinished: bool,
    pub alarm: Option<Timestamp>,
    /// A node that comes, goes or changes.
    pub nodes: bool,
    /// A node that gains room for any of these.
    pub room: Vec<Resources>,
    /// Any change to one of these.
    pub jobs: Vec<JobKey>,
    /// A confirmation from these.
    pub unconfirmed: BTreeSet<NodeId>,
}

impl Watch {
    fn wake_at(&mut self, time: Timestamp) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }
}

/// What the parts of one plan share.
struct Context<'a, 'r> {
    cluster: &'a Cluster,
    fleet: &'a mut Fleet,
    entropy: &'a mut Entropy,
    now: Timestamp,
    lost_after: Duration,
    drains: &'a Drains,
    confirms: &'a dyn Fn(&Alloc) -> bool,
    orders: Orders<'a, 'r>,
    staying: Staying,
    watch: Watch,
    /// For each group that holds a stop back, one of the nodes that it waits to hear from.
    silences: BTreeMap<Name, NodeId>,
}

impl Context<'_, '_> {
    /// Has the nodes of `allocs` asked whether those still run.
    fn await_confirmation(&mut self, allocs: &[&Alloc]) {
        for alloc in allocs {
            self.watch.unconfirmed.insert(alloc.node());
            self.silences.entry(alloc.placement.group.clone()).or_insert(alloc.node());
        }
    }

    fn tell_of_silences(&mut self) {
        for (group, node) in std::mem::take(&mut self.silences) {
            let reason = self.cluster.node(node).map(|it| WaitReason::Confirmation { node: it.info().name.clone() });
            if let Some(reason) = reason.filter(|reason| reason.level() <= self.cluster.level()) {
                self.orders.wait(&group, 1, reason);
            }
        }
    }
}

pub(crate) fn plan(planning: Planning, matter: &Matter) -> (Watch, Forecast) {
    let Planning { cluster, fleet, round, entropy, now, lost_after, drains, confirms, tells_of_silence } = planning;
    let &Matter { key, incarnation, job: submitted, unasked, verdicts } = matter;
    let admission = Admission::of(cluster, submitted);
    let job = admission.stand_in().or(submitted);
    let open = cluster.open_evals(incarnation).map(AsRef::as_ref).collect();
    let orders = Orders::new(round, (key.clone(), incarnation, job.map(Job::version)), open, entropy);
    let (staying, watch, silences) = Default::default();
    let mut cx =
        Context { cluster, fleet, entropy, now, lost_after, drains, confirms, orders, staying, watch, silences };

    let mut groups: BTreeMap<&Name, Vec<&Alloc>> = BTreeMap::new();
    for alloc in cluster.allocs_of(incarnation) {
        let name = &alloc.placement.group;
        groups.entry(name).or_default().push(alloc);
        if alloc.is_live() {
            triage::triage(&mut cx, job, alloc, verdicts.get(&alloc.id()).copied());
            if !cx.orders.is_leaving(alloc) && !cx.orders.yields(alloc) {
                *cx.staying.entry(name.clone()).or_default().entry(alloc.node()).or_default() += 1;
            }
        }
    }

    deployment::cancel_outdated(&mut cx, incarnation, job);
    submitted.into_iter().for_each(|job| admission.record(&mut cx, job));
    if let Some(job) = job.filter(|_| admission.lets_groups_run()) {
        cx.watch.nodes = job.spec().kind.runs_on_every_node();
        let mut helm = group::take_helm(&mut cx, job, &groups);
        for group in &job.spec().groups {
            group::plan(&mut cx, job, group, groups.remove(&group.name).unwrap_or_default(), &mut helm);
        }
        helm.settle(&mut cx, job);
    }
    if tells_of_silence {
        cx.tell_of_silences();
    }

    let Context { orders, entropy, mut watch, .. } = cx;
    let (unfinished, forecast) = orders.finish(unasked, entropy);
    watch.unfinished |= unfinished;
    (watch, forecast)
}
