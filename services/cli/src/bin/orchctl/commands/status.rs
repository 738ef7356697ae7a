//! `orchctl status`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use orch_model::Index;
use orch_nomad::status::{ClusterStatus, Counts, Process, Severity};

use crate::client::{Client, route};
use crate::output::{self, Format, Sections, counted, row};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    format: Format,
}

impl Command {
    /// Exits with 1 if there is any problem, such as a missing service, so that scripts can use it as a check.
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let reply = client.get_reply(route!["orch", "status"])?;
        let status: ClusterStatus = reply.parse()?;
        if self.format.json {
            reply.print_json()?;
        } else {
            print_status(&status)?;
        }
        let problems = problems(&status);
        let risks = status.faults.iter().filter(|fault| fault.severity == Severity::Risk).map(|fault| &fault.message);
        for warning in problems.iter().chain(risks) {
            output::notice(&format!("warning: {warning}"));
        }
        Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn runs_service(process: &Process, name: &str) -> bool {
    process.services.iter().any(|service| service == name)
}

fn is_active_scheduler(status: &ClusterStatus, process: &Process) -> bool {
    runs_service(process, "scheduler") && status.counts.leader.as_ref() == Some(&process.name)
}

/// Everything that makes the command fail. A fault that is only a risk does not.
fn problems(status: &ClusterStatus) -> Vec<String> {
    let faults = status.faults.iter().filter(|fault| fault.severity != Severity::Risk);
    let faults: Vec<_> = faults.map(|fault| fault.message.clone()).collect();
    let mut problems = faults.clone();
    for process in &status.processes {
        for failure in process.failures.iter().filter(|failure| !faults.contains(failure)) {
            problems.push(format!("{}: {failure}", process.name));
        }
    }
    if status.log.is_none() {
        problems.push("the log does not answer, so these counts may be old and writes are refused".to_owned());
    }
    if !status.processes.iter().any(|process| is_active_scheduler(status, process)) {
        problems.push("no active scheduler answers, so nothing is placed".to_owned());
    }
    if !status.processes.iter().any(|process| runs_service(process, "gc")) {
        problems.push("no gc service answers, so the log only grows".to_owned());
    }
    problems
}

fn print_status(status: &ClusterStatus) -> Result<()> {
    let log = match &status.log {
        None => format!("no answer; folded through index {}", status.index),
        Some(log) => format!("at index {}, {} in {}", log.last_index, counted(log.records, "record"), kib(log.bytes)),
    };
    let archive = match &status.archive {
        None => "no answer".to_owned(),
        Some(archive) if archive.compacted_through == Index::ZERO => "empty".to_owned(),
        Some(archive) => format!("through index {}, {}", archive.compacted_through, kib(archive.bytes)),
    };
    let counts = &status.counts;
    let mut sections = Sections::default();
    sections.fields(
        "",
        &[
            ("Log", &log),
            ("Archive", &archive),
            ("Format level", &describe_format_level(status)),
            ("Nodes", &join_counts(&counts.nodes, "")),
            ("Node versions", &join_counts(&status.node_versions, "at ")),
            ("Jobs", &join_counts(&counts.jobs, "")),
            ("Allocs", &join_counts(&counts.allocs, "")),
            ("Open evals", &counts.open_evals),
            ("Orphans", &counts.orphans),
        ],
    );
    let services = status.processes.iter().map(|process| process_row(status, process));
    sections.table("Services", ["Name", "Runs", "Scheduler", "Lag", "Version"], services);
    let skews = status.clock_skews.iter().map(|(node, &seconds)| {
        let skew = humantime::format_duration(Duration::from_secs(seconds.unsigned_abs()));
        row![node, format!("{skew} {} the scheduler's", if seconds < 0 { "behind" } else { "ahead of" })]
    });
    sections.table("Clock skew", ["Node", "Its clock"], skews);
    let waiting = status
        .waiting
        .iter()
        .map(|group| row![group.namespace, group.job_id, group.task_group, group.count, group.what]);
    sections.table("Pending", ["Namespace", "Job", "Group", "Count", "Waits for"], waiting);
    sections.print()
}

fn process_row(status: &ClusterStatus, process: &Process) -> [String; 5] {
    let scheduler_role = if is_active_scheduler(status, process) {
        "active"
    } else if runs_service(process, "scheduler") {
        "standby"
    } else {
        "-"
    };
    let lag = process.projections.iter().filter_map(|projection| projection.lag).max();
    let lag = lag.map_or("unknown".to_owned(), |lag| lag.to_string());
    row![
        process.name,
        process.services.join(", "),
        scheduler_role,
        lag,
        process.version.as_deref().unwrap_or("unknown")
    ]
}

/// During an upgrade, this also names the processes that keep the level from rising.
fn describe_format_level(status: &ClusterStatus) -> String {
    let level = status.counts.format_level;
    let newest = status.processes.iter().map(|process| process.format_level).max().unwrap_or_default();
    let older = status.processes.iter().filter(|process| process.format_level < newest);
    let older: Vec<_> = older.map(|process| process.name.as_str()).collect();
    if older.is_empty() {
        return level.to_string();
    }
    format!("{level}; it rises to {newest} after the upgrade of {}", older.join(", "))
}

fn kib(bytes: u64) -> String {
    format!("{} KiB", bytes.div_ceil(1024))
}

/// Formats the counts that are not zero, such as `1 down, 3 ready`.
fn join_counts(counts: &Counts, key_prefix: &str) -> String {
    let present = counts.iter().filter(|&(_, &count)| count > 0);
    let parts: Vec<_> = present.map(|(key, count)| format!("{count} {key_prefix}{key}")).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}
