//! The tables and sentences that several commands share.

use std::cmp::Reverse;

use crate::output::{Format, Page, counted, short, time, time_of};
use crate::shapes::{Alloc, Eval, TaskState, Waiting};

/// Rows that a table of allocs has without `--verbose`.
const ALLOCS_SHOWN: usize = 50;

/// Those that have not ended come first, and then the newest.
pub fn allocs(page: &mut Page, mut allocs: Vec<Alloc>, format: &Format) {
    allocs.sort_by(|a, b| {
        let rank = |alloc: &Alloc| (alloc.has_ended(), Reverse(alloc.create_index), alloc.name.len());
        (rank(a), &a.name).cmp(&(rank(b), &b.name))
    });
    let shown = if format.verbose { allocs.len() } else { allocs.len().min(ALLOCS_SHOWN) };
    let row = |alloc: &Alloc| {
        [
            format.id(&alloc.id),
            alloc.name.clone(),
            node_of(alloc).to_owned(),
            alloc.version().to_string(),
            alloc.desired_status.clone(),
            alloc.client_status.clone(),
            time_of(alloc.modify_time),
        ]
    };
    let head = ["ID", "Name", "Node", "Version", "Desired", "Status", "Modified"];
    page.table("Allocs", head, allocs.iter().take(shown).map(row));
    page.lines("", (shown < allocs.len()).then(|| format!("{} more; --verbose shows all", allocs.len() - shown)));
}

/// Newest first.
pub fn evals(page: &mut Page, title: &str, mut evals: Vec<Eval>, format: &Format) {
    evals.sort_by_key(|eval| Reverse(eval.create_index));
    let row = |eval: Eval| [format.id(&eval.id), eval.job, eval.triggered_by, eval.status, time_of(eval.create_time)];
    page.table(title, ["ID", "Job", "Triggered by", "Status", "Created"], evals.into_iter().map(row));
}

pub fn node_of(alloc: &Alloc) -> &str {
    if alloc.node_name.is_empty() { short(&alloc.node) } else { &alloc.node_name }
}

/// What is waited for, and until when.
pub fn wait(waiting: &Waiting) -> String {
    let until = waiting.until.map(|until| format!(", until {}", time(until))).unwrap_or_default();
    format!("waiting for {}{until}", waiting.what)
}

/// A wait that names no group is the whole job's.
pub fn group_wait(waiting: &Waiting) -> String {
    if waiting.task_group.is_empty() {
        return wait(waiting);
    }
    format!("group {:?}: {} {}", waiting.task_group, counted(waiting.count, "alloc"), wait(waiting))
}

pub fn alloc_waits(alloc: &Alloc) -> impl Iterator<Item = String> {
    alloc.waiting.iter().map(|waiting| format!("alloc {}: {}", short(&alloc.id), wait(waiting)))
}

/// Why an eval left allocs without a node.
pub fn unplaced(eval: &Eval) -> Vec<String> {
    if !eval.waiting.is_empty() {
        return eval.waiting.iter().map(group_wait).collect();
    }
    let mut lines = Vec::new();
    for (group, why) in &eval.unplaced {
        let allocs = counted(why.coalesced_failures.saturating_add(1), "alloc");
        lines.push(format!("group {group:?}: {allocs} could not be placed"));
        lines.extend((why.nodes_evaluated == 0).then(|| "  no node is ready in its datacenters and pool".to_owned()));
        let nodes = |count: &u64| counted(*count, "node");
        lines.extend(
            why.constraint_filtered.iter().map(|(rule, count)| format!("  {} ruled out: {rule}", nodes(count))),
        );
        lines.extend(why.dimension_exhausted.iter().map(|(what, count)| format!("  {} short of {what}", nodes(count))));
    }
    lines
}

/// Its time, type and message, oldest first.
pub fn task_events(task: &TaskState) -> impl Iterator<Item = [String; 3]> {
    task.events.iter().map(|event| [time_of(event.time), event.kind.clone(), event.display_message.clone()])
}

/// A status, with its reason if it has one.
pub fn described(status: &str, description: &str) -> String {
    if description.is_empty() { status.to_owned() } else { format!("{status} ({description})") }
}
