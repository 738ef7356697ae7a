//! Turns successive pictures of a job into lines of progress, each said once.

use std::collections::{BTreeMap, BTreeSet};

use super::verdict::Change;
use crate::output::short;
use crate::shapes::{Alloc, Deployment, Eval};
use crate::views;

/// With more allocs than this, progress is told as counts.
const ALLOCS_NAMED: usize = 20;

#[derive(Default)]
pub struct Narrator {
    /// The lines that describe the last picture.
    said: BTreeSet<String>,
}

impl Narrator {
    pub fn news(
        &mut self,
        change: &Change,
        evals: &[Eval],
        deployments: &[Deployment],
        allocs: &[Alloc],
    ) -> Vec<String> {
        let since = change.index(evals);
        let mut involved: Vec<_> =
            allocs.iter().filter(|alloc| !alloc.has_ended() || alloc.modify_index >= since).collect();
        involved.sort_by_key(|alloc| (alloc.create_index, &alloc.name));

        let mut lines = Vec::new();
        if involved.len() <= ALLOCS_NAMED {
            for alloc in involved {
                let (id, node) = (short(&alloc.id), views::node_of(alloc));
                lines.push(format!("alloc {id}: {} on {node} is {}", alloc.name, phase(alloc)));
                lines.extend(views::alloc_waits(alloc));
            }
        } else {
            let mut counts = BTreeMap::<_, usize>::new();
            involved.iter().for_each(|alloc| *counts.entry(phase(alloc)).or_default() += 1);
            let counts: Vec<_> = counts.iter().map(|(phase, count)| format!("{count} {phase}")).collect();
            lines.push(format!("allocs: {}", counts.join(", ")));
        }
        // A wait for room is told with the outcome.
        let waits =
            evals.iter().filter(|eval| eval.is_open() && eval.unplaced.is_empty()).flat_map(|eval| &eval.waiting);
        lines.extend(waits.map(views::group_wait));
        for deployment in change.deployments(evals, deployments).iter().take(2) {
            let is_failing = |it: &&Alloc| {
                it.version() == deployment.job_version && it.task_states.values().any(|task| task.is_in_trouble())
            };
            lines.extend(Change::troubles(allocs.iter().filter(is_failing).take(1)));
            lines.extend(progress(deployment));
        }

        let before = std::mem::replace(&mut self.said, lines.iter().cloned().collect());
        lines.into_iter().filter(|line| !before.contains(line)).map(|line| format!("  {line}")).collect()
    }
}

fn progress(deployment: &Deployment) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, group) in &deployment.task_groups {
        let (wanted, what) = if group.awaits_promotion() {
            (group.desired_canaries, "canaries")
        } else {
            (group.desired_total, "allocs")
        };
        let (healthy, unhealthy) = (group.healthy_allocs, group.unhealthy_allocs);
        lines.push(format!("group {name:?} has {healthy} of {wanted} {what} healthy, and {unhealthy} unhealthy"));
    }
    // The counts say enough about a wait that has a deadline.
    lines.extend(deployment.waiting.iter().filter(|wait| wait.until.is_none()).map(views::group_wait));
    lines.push(deployment.status_description.trim_start_matches("Deployment ").to_owned());
    lines.iter().map(|line| format!("deployment {}: {line}", short(&deployment.id))).collect()
}

fn phase(alloc: &Alloc) -> &str {
    match alloc.client_status.as_str() {
        _ if !alloc.is_wanted() && !alloc.has_ended() => "stopping",
        "complete" if !alloc.is_wanted() => "stopped",
        status => status,
    }
}
