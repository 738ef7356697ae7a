//! The tables and the lines of text that several commands share. A *wait* is orch's addition to Nomad's API: it says
//! what an alloc, a group or a node is waiting for.

use std::cmp::Reverse;
use std::fmt::Display;

use orch_nomad::alloc::Allocation;
use orch_nomad::eval::Evaluation;
use orch_nomad::history::Launch;
use orch_nomad::wait::{GroupWait, Wait};

use crate::output::{self, Format, Sections, counted, row, time, unix_time};

/// The most rows that a table of allocs has without `--verbose`.
const MAX_ALLOCS_SHOWN: usize = 50;

/// Adds a table that has the live allocs first, and the newest first within each part.
pub fn add_allocs(sections: &mut Sections, allocs: &[Allocation], format: &Format) {
    let mut sorted: Vec<_> = allocs.iter().collect();
    // Comparing the names' lengths first puts `web[2]` before `web[10]`.
    sorted.sort_by_key(|alloc| (alloc.has_ended(), Reverse(alloc.create_index), alloc.name.len(), &alloc.name));
    if !format.verbose {
        sorted.truncate(MAX_ALLOCS_SHOWN);
    }
    let rows = sorted.iter().map(|alloc| {
        row![
            format.id(alloc.id),
            alloc.name,
            node_label(alloc),
            alloc.job_version,
            alloc.desired_status,
            alloc.client_status,
            unix_time(alloc.modify_time),
        ]
    });
    sections.table("Allocs", ["ID", "Name", "Node", "Version", "Desired", "Status", "Modified"], rows);
    sections.note_omitted(allocs.len() - sorted.len());
}

/// Adds a table that has the newest eval first.
pub fn add_evals(sections: &mut Sections, title: &str, evals: &[Evaluation], format: &Format) {
    let mut sorted: Vec<_> = evals.iter().collect();
    sorted.sort_by_key(|eval| Reverse(eval.create_index));
    let rows = sorted
        .iter()
        .map(|eval| row![format.id(eval.id), eval.job_id, eval.triggered_by, eval.status, unix_time(eval.create_time)]);
    sections.table(title, ["ID", "Job", "Triggered by", "Status", "Created"], rows);
}

/// The name of an alloc's node, or its short ID once the node has been collected.
pub fn node_label(alloc: &Allocation) -> String {
    if alloc.node_name.is_empty() { alloc.node_id.short() } else { alloc.node_name.to_string() }
}

pub fn wait_line(wait: &Wait) -> String {
    let until = wait.until.map(|until| format!(", until {}", time(until))).unwrap_or_default();
    format!("waiting for {}{until}", wait.what)
}

/// A wait that names no group is that of the whole job.
pub fn group_wait_line(GroupWait { task_group, count, wait }: &GroupWait) -> String {
    if task_group.is_empty() {
        return wait_line(wait);
    }
    format!("group {task_group:?}: {} {}", counted((*count).into(), "alloc"), wait_line(wait))
}

pub fn alloc_wait_lines(alloc: &Allocation) -> impl Iterator<Item = String> {
    alloc.waiting.iter().map(|wait| format!("alloc {}: {}", alloc.id.short(), wait_line(wait)))
}

/// Explains why an eval left allocs without a node.
pub fn unplaced_lines(eval: &Evaluation) -> Vec<String> {
    if !eval.waiting.is_empty() {
        return eval.waiting.iter().map(group_wait_line).collect();
    }
    let mut lines = Vec::new();
    for (group, metrics) in eval.failed_groups.iter() {
        let allocs = counted(u64::from(metrics.coalesced_failures) + 1, "alloc");
        lines.push(format!("group {group:?}: {allocs} could not be placed"));
        if metrics.nodes_evaluated == 0 {
            lines.push("  no node is ready in its datacenters and pool".to_owned());
        }
        for (constraint, &nodes) in metrics.constraint_filtered.iter() {
            lines.push(format!("  {} ruled out: {constraint}", counted(nodes.into(), "node")));
        }
        for (resource, &nodes) in metrics.dimension_exhausted.iter() {
            lines.push(format!("  {} short of {resource}", counted(nodes.into(), "node")));
        }
    }
    lines
}

/// Formats `VALUE (DETAIL)`, or only the value if the detail is empty.
pub fn with_detail(value: impl Display, detail: &str) -> String {
    if detail.is_empty() { value.to_string() } else { format!("{value} ({detail})") }
}

pub fn add_launches(sections: &mut Sections, launches: &[Launch]) {
    let rows = launches.iter().map(|Launch { id, launched, actor, status, ended, cause, .. }| {
        row![id, status, output::time(*launched), ended.map(output::time).unwrap_or_default(), actor, cause]
    });
    sections.table("Launched", ["ID", "Status", "Submitted", "Ended", "By", "Cause"], rows);
}
