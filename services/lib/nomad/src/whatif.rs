//! The request and the reply of `orchctl whatif`. Nomad has no such route.
//!
//! The reply is built here and not in the api service, because `orchctl` also builds it from a backup.

use std::time::Duration;

use orch_model::eval::{WaitReason, Waiting};
use orch_model::forecast::{AllocChange, Forecast, GroupCounts, GroupForecast, NodeFate, Scenario, SubmittedJob};
use orch_model::{AllocId, Index, JobKey, Name};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::node::DrainSpec;

/// The most entries in a reply's list of changes.
const MAX_CHANGES: usize = 1_000;

/// What is supposed to happen, all at once. A node is given by its name, or by a prefix of its ID.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct WhatIfRequest {
    /// The nodes that go down for good.
    pub lose_nodes: Option<Vec<String>>,
    pub drain_nodes: Option<Vec<String>>,
    /// The settings of those drains. The default is a deadline of an hour.
    pub drain_spec: Option<DrainSpec>,
    /// How many nodes join.
    pub add_nodes: Option<u32>,
    /// The node that those are copies of. The default is one of the commonest shape.
    pub like: Option<String>,
    /// The jobs that are registered, in Nomad's JSON job format.
    pub jobs: Option<Vec<Map<String, Value>>>,
}

impl WhatIfRequest {
    /// `jobs` are the request's jobs, as the model has them.
    pub fn into_scenario(self, jobs: Vec<SubmittedJob>, region: Name) -> Scenario {
        Scenario {
            lost_nodes: self.lose_nodes.unwrap_or_default(),
            drained_nodes: self.drain_nodes.unwrap_or_default(),
            drain_time: self.drain_spec.as_ref().map_or(Some(DrainSpec::DEFAULT_TIME), DrainSpec::time_allowed),
            drains_ignore_system_jobs: self.drain_spec.is_some_and(|spec| spec.ignore_system_jobs == Some(true)),
            added_nodes: self.add_nodes.unwrap_or(0),
            added_like: self.like,
            jobs,
            region,
        }
    }
}

/// How the cluster would differ once the scheduler has come to rest.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WhatIfReply {
    /// The index of the state that the forecast starts from.
    pub index: Index,
    /// The answer in a few sentences, for people.
    pub summary: Vec<String>,
    /// The nodes that are lost or drained.
    pub nodes: Vec<WhatIfNode>,
    /// The node that the added nodes are copies of. They are named `added-1` and so on.
    pub added_like: Option<Name>,
    /// The sums over all groups, including those of jobs that the caller may not read.
    pub total: WhatIfCounts,
    /// The groups that are affected, and those that have unplaced allocs anyway.
    pub groups: Vec<WhatIfGroup>,
    /// Up to 1,000 of the allocs that end or are new.
    pub changes: Vec<WhatIfChange>,
    /// How many more there are.
    pub omitted_changes: u64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WhatIfNode {
    pub name: Name,
    /// `lost`, `drained`, `drained-at-deadline`, or `draining` for a drain that does not end by itself.
    pub outcome: Name,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WhatIfGroup {
    pub namespace: Name,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub task_group: Name,
    #[serde(flatten)]
    pub counts: WhatIfCounts,
    /// The jobs that preempt the group's allocs, of those that the caller may read.
    pub preempted_by: Vec<JobKey>,
    /// Whether the group competes with another for the last room, so that its counts depend on which is quicker.
    pub contested: bool,
    /// Why allocs do not fit, and whatever else is worth knowing, for people.
    pub notes: Vec<String>,
}

/// Numbers of allocs. `After` is `Before` plus `Placed`, minus `Stopped` and `Lost`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WhatIfCounts {
    /// These run without the scenario, on nodes that are up.
    pub before: u64,
    pub after: u64,
    /// These are replaced on another node.
    pub moved: u64,
    /// These are replaced on the same node.
    pub replaced: u64,
    /// These are updated in place.
    pub updated: u64,
    /// These are new, and replace no alloc that ran.
    pub placed: u64,
    /// These are stopped, and not replaced.
    pub stopped: u64,
    /// These are on a lost node, and are not replaced.
    pub lost: u64,
    /// These are preempted. Each is also counted as moved, replaced or stopped.
    pub preempted: u64,
    /// These stay on a draining node until its deadline. Each is also counted as moved or stopped.
    pub held_until_deadline: u64,
    /// These fit on no node.
    pub unplaced: u64,
    /// These fit on no node without the scenario.
    pub unplaced_before: u64,
}

/// An alloc that ends, is new, or both if it is replaced.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WhatIfChange {
    pub namespace: Name,
    /// As in `web.app[2]`.
    pub name: String,
    /// The alloc that ends.
    #[serde(rename = "AllocID")]
    pub alloc_id: Option<AllocId>,
    /// The name of its node.
    pub from: Option<Name>,
    /// The name of the node that gets the new alloc.
    pub to: Option<Name>,
    pub cause: Name,
}

impl WhatIfReply {
    /// A job for which `is_visible` is false is never named, and counts only in the total.
    pub fn new(index: Index, forecast: Forecast, is_visible: &dyn Fn(&JobKey) -> bool) -> Self {
        let total = WhatIfCounts::sum(forecast.groups.iter().map(|group| group.counts));
        let summary = summarise(&forecast, total, is_visible);
        let mut changes = forecast.changes.into_iter().filter(|change| is_visible(&change.job));
        let groups = forecast.groups.into_iter().filter(|group| is_visible(&group.job));
        Self {
            index,
            summary,
            nodes: forecast.nodes.into_iter().map(|(name, fate)| WhatIfNode::new(name, fate)).collect(),
            added_like: forecast.added_like,
            total,
            groups: groups.map(|group| WhatIfGroup::new(group, is_visible)).collect(),
            changes: changes.by_ref().take(MAX_CHANGES).map(WhatIfChange::from).collect(),
            omitted_changes: changes.count() as u64,
        }
    }
}

fn allocs(count: u64) -> String {
    format!("{count} alloc{}", if count == 1 { "" } else { "s" })
}

fn summarise(forecast: &Forecast, total: WhatIfCounts, is_visible: &dyn Fn(&JobKey) -> bool) -> Vec<String> {
    let effects = [
        (total.moved, "would move"),
        (total.replaced, "would be replaced on the same node"),
        (total.updated, "would be updated in place"),
        (total.placed, "would be added"),
        (total.stopped, "would stop and not be replaced"),
        (total.lost, "would be lost and not replaced"),
        (total.preempted, "would be preempted"),
    ];
    let mut lines: Vec<String> = effects
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}.", allocs(*count)))
        .collect();
    if lines.is_empty() {
        lines.push("No alloc would start, move or stop.".to_owned());
    }
    lines.push(match (total.unplaced, total.unplaced_before) {
        (0, 0) => "Everything would fit.".to_owned(),
        (0, before) => {
            format!("Everything would fit, including {} for which there is no room without the change.", allocs(before))
        }
        (now, 0) => format!("{} would not fit.", allocs(now)),
        (now, before) if now == before => format!("{} would not fit, as many as without the change.", allocs(now)),
        (now, before) => format!("{} would not fit, against {before} without the change.", allocs(now)),
    });
    for (name, fate) in &forecast.nodes {
        match fate {
            NodeFate::DrainedAtDeadline => lines.push(format!("The drain of {name} would last until its deadline.")),
            NodeFate::StillDraining => lines.push(format!("The drain of {name} would not end by itself.")),
            NodeFate::Lost | NodeFate::Drained => {}
        }
    }
    lines.extend(forecast.added_like.iter().map(|name| format!("The added nodes are copies of {name}.")));
    if forecast.under_way > 0 {
        lines.push(format!("This leaves out {} that had to start or stop anyway.", allocs(forecast.under_way)));
    }
    if forecast.groups.iter().any(|group| !is_visible(&group.job)) {
        lines.push("These numbers include jobs that you may not read.".to_owned());
    }
    lines
}

impl WhatIfNode {
    fn new(name: Name, fate: NodeFate) -> Self {
        let outcome = match fate {
            NodeFate::Lost => "lost",
            NodeFate::Drained => "drained",
            NodeFate::DrainedAtDeadline => "drained-at-deadline",
            NodeFate::StillDraining => "draining",
        };
        Self { name, outcome: Name::new_static(outcome) }
    }
}

impl WhatIfGroup {
    fn new(group: GroupForecast, is_visible: &dyn Fn(&JobKey) -> bool) -> Self {
        let counts = WhatIfCounts::sum([group.counts].into_iter());
        let (preempted_by, hidden): (Vec<_>, Vec<_>) = group.preempted_by.into_iter().partition(is_visible);
        let mut notes: Vec<String> = group.waiting.iter().map(describe_wait).collect();
        if counts.preempted > 0 {
            let named = preempted_by.iter().map(|job| format!("job {job}"));
            let by: Vec<_> =
                named.chain((!hidden.is_empty()).then(|| "a job that you may not read".to_owned())).collect();
            notes.push(format!("{} would be preempted by {}", allocs(counts.preempted), by.join(" and ")));
        }
        if counts.held_until_deadline > 0 {
            notes.push(format!("{} would stay until the drain's deadline", allocs(counts.held_until_deadline)));
        }
        if group.least_drain_time >= Duration::from_secs(1) {
            let (minutes, seconds) = (group.least_drain_time.as_secs() / 60, group.least_drain_time.as_secs() % 60);
            notes.push(format!("its migrate block makes the moves take at least {minutes}m{seconds}s"));
        }
        if group.is_deploying && counts.unplaced == 0 {
            notes.push("its deployment would not finish by itself, as when it waits to be promoted".to_owned());
        }
        if group.is_contested {
            notes.push("it competes with another group for the last room, and the quicker of them gets it".to_owned());
        }
        Self {
            namespace: group.job.namespace().into(),
            job_id: group.job.id().into(),
            task_group: group.group,
            counts,
            preempted_by,
            contested: group.is_contested,
            notes,
        }
    }
}

fn describe_wait(Waiting { count, reason, .. }: &Waiting) -> String {
    match reason {
        WaitReason::NoRoom(shortfall) => format!("{} would not fit: {shortfall}", allocs((*count).into())),
        _ if *count == 0 => format!("the job would wait for {reason}"),
        _ => format!("{} would wait for {reason}", allocs((*count).into())),
    }
}

impl WhatIfCounts {
    fn sum(groups: impl Iterator<Item = GroupCounts> + Clone) -> Self {
        let sum = |field: fn(GroupCounts) -> u32| groups.clone().map(|counts| u64::from(field(counts))).sum();
        Self {
            before: sum(|counts| counts.before),
            after: sum(|counts| counts.after),
            moved: sum(|counts| counts.moved),
            replaced: sum(|counts| counts.replaced),
            updated: sum(|counts| counts.updated),
            placed: sum(|counts| counts.placed),
            stopped: sum(|counts| counts.stopped),
            lost: sum(|counts| counts.lost),
            preempted: sum(|counts| counts.preempted),
            held_until_deadline: sum(|counts| counts.held_until_deadline),
            unplaced: sum(|counts| counts.unplaced),
            unplaced_before: sum(|counts| counts.unplaced_before),
        }
    }
}

impl From<AllocChange> for WhatIfChange {
    fn from(AllocChange { job, group, ordinal, from, to, cause }: AllocChange) -> Self {
        let (alloc_id, from) = from.unzip();
        let name = format!("{}.{group}[{ordinal}]", job.id());
        Self { namespace: job.namespace().into(), name, alloc_id, from, to, cause }
    }
}
