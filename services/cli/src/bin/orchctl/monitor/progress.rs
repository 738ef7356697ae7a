//! Turns successive snapshots of a job into lines of progress, without repeating those that still hold.

use std::collections::{BTreeMap, BTreeSet};

use orch_nomad::alloc::{Allocation, ClientStatus};
use orch_nomad::deployment::Deployment;

use super::outcome::{JobSnapshot, TrackedChange, failure_lines, has_failing_task};
use crate::views;

/// With more allocs than this, progress is shown as counts.
const MAX_ALLOCS_NAMED: usize = 20;

#[derive(Default)]
pub struct ProgressTracker {
    /// The lines that describe the previous snapshot.
    previous: BTreeSet<String>,
}

impl ProgressTracker {
    pub fn new_lines(&mut self, change: &TrackedChange, snapshot: JobSnapshot<'_>) -> Vec<String> {
        let mut lines = alloc_lines(change, snapshot);
        // An eval that waits for capacity is reported with the outcome instead.
        for eval in snapshot.evals.iter().filter(|eval| eval.is_open() && eval.failed_groups.is_empty()) {
            lines.extend(eval.waiting.iter().map(views::group_wait_line));
        }
        // The second deployment is the revert of the first, if that one failed.
        for deployment in change.tracked_deployments(snapshot).iter().take(2) {
            let is_failing =
                |alloc: &&Allocation| alloc.job_version == deployment.job_version && has_failing_task(alloc);
            lines.extend(failure_lines(snapshot.allocs.iter().find(is_failing).as_slice()));
            lines.extend(deployment_lines(deployment));
        }

        let previous = std::mem::replace(&mut self.previous, lines.iter().cloned().collect());
        lines.into_iter().filter(|line| !previous.contains(line)).map(|line| format!("  {line}")).collect()
    }
}

/// Describes the allocs that are live or have ended since the request.
fn alloc_lines(change: &TrackedChange, snapshot: JobSnapshot<'_>) -> Vec<String> {
    let request_index = change.request_index(snapshot);
    let mut involved: Vec<_> =
        snapshot.allocs.iter().filter(|alloc| !alloc.has_ended() || alloc.modify_index >= request_index).collect();
    if involved.len() > MAX_ALLOCS_NAMED {
        let mut counts = BTreeMap::<_, usize>::new();
        for alloc in involved {
            *counts.entry(status_word(alloc)).or_default() += 1;
        }
        let counts: Vec<_> = counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
        return vec![format!("allocs: {}", counts.join(", "))];
    }
    involved.sort_by_key(|alloc| (alloc.create_index, &alloc.name));
    let mut lines = Vec::new();
    for alloc in involved {
        let node = views::node_label(alloc);
        lines.push(format!("alloc {}: {} on {node} is {}", alloc.id.short(), alloc.name, status_word(alloc)));
        lines.extend(views::alloc_wait_lines(alloc));
    }
    lines
}

fn deployment_lines(deployment: &Deployment) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, group) in &deployment.task_groups {
        let desired = match group.awaits_promotion() {
            true => format!("{} canaries", group.desired_canaries),
            false => format!("{} allocs", group.desired_total),
        };
        lines.push(format!(
            "group {name:?} has {} of {desired} healthy, and {} unhealthy",
            group.healthy_allocs, group.unhealthy_allocs
        ));
    }
    // A wait with a deadline is a wait for healthy allocs, which the counts above already show.
    lines.extend(deployment.waiting.iter().filter(|group| group.wait.until.is_none()).map(views::group_wait_line));
    lines.push(deployment.status_description.trim_start_matches("Deployment ").to_owned());
    lines.iter().map(|line| format!("deployment {}: {line}", deployment.id.short())).collect()
}

fn status_word(alloc: &Allocation) -> String {
    match alloc.client_status {
        _ if !alloc.should_run() && !alloc.has_ended() => "stopping".to_owned(),
        ClientStatus::Complete if !alloc.should_run() => "stopped".to_owned(),
        status => status.to_string(),
    }
}
